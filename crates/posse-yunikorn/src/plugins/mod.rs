//! The plugins that join a resource manager's callbacks and YuniKorn's policies to a runtime.

mod callbacks;
mod fair;
mod preemption;

use std::sync::Arc;

use posse::plugin::{NoArguments, Registry};

pub(crate) use callbacks::{ASKED_ABOUT, DEADLINE};
pub(crate) use fair::APPLICATION;
pub(crate) use preemption::SharedRules;

use crate::ResourceManager;

pub(crate) const FAIR: &str = "application-share";
pub(crate) const CALLBACKS: &str = "resource-manager";
pub(crate) const PREEMPTION: &str = "preemption-policy";
pub(crate) const ALWAYS_LISTED: [&str; 2] = [CALLBACKS, PREEMPTION];

pub(crate) fn registry(manager: Option<Arc<dyn ResourceManager>>, rules: &SharedRules) -> Registry {
    let rules = rules.clone();
    Registry::new()
        .register(FAIR, |_: NoArguments| Ok(fair::plugin()))
        .register(CALLBACKS, move |_: NoArguments| Ok(callbacks::plugin(manager.clone())))
        .register(PREEMPTION, move |_: NoArguments| Ok(preemption::plugin(rules.clone())))
}
