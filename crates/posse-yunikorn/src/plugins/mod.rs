//! The plugins that join a resource manager's callbacks and YuniKorn's policies to a runtime.

mod callbacks;
mod fair;
mod preemption;
mod priority;
mod rules;

use std::sync::Arc;

use posse::plugin::{NoArguments, Registry};

pub(crate) use callbacks::{ASKED_ABOUT, DEADLINE, TRIAL};
pub(crate) use fair::APPLICATION;
pub(crate) use priority::{Priorities, SharedPriorities};
pub(crate) use rules::SharedRules;

use crate::ResourceManager;

pub(crate) const FAIR: &str = "application-share";
pub(crate) const CALLBACKS: &str = "resource-manager";
pub(crate) const PREEMPTION: &str = "preemption-policy";
pub(crate) const PRIORITY: &str = "queue-priority";
pub(crate) const ALWAYS_LISTED: [&str; 3] = [CALLBACKS, PREEMPTION, PRIORITY];

pub(crate) fn registry(
    manager: Option<Arc<dyn ResourceManager>>,
    rules: &SharedRules,
    priorities: &SharedPriorities,
) -> Registry {
    let (for_guard, for_order, priorities) = (rules.clone(), rules.clone(), priorities.clone());
    Registry::new()
        .register(FAIR, |_: NoArguments| Ok(fair::plugin()))
        .register(CALLBACKS, move |_: NoArguments| Ok(callbacks::plugin(manager.clone())))
        .register(PREEMPTION, move |_: NoArguments| Ok(preemption::plugin(for_guard.clone())))
        .register(PRIORITY, move |_: NoArguments| Ok(priority::plugin(for_order.clone(), priorities.clone())))
}
