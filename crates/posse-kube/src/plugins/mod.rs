//! The filters that only Kubernetes needs. They learn of a pod's volumes from annotations on its task.

mod attachments;
mod claims;
mod node_rules;

use posse::plugin::{NoArguments, Registry};

pub(crate) use attachments::{ATTACH_LIMIT, ATTACHED};
pub(crate) use claims::OPEN_CLAIMS;
pub(crate) use node_rules::{BOUND_VOLUMES, NOMINATED, OVERUSED, UNSCHEDULABLE, tolerates_cordon};

use crate::storage::SharedStorage;

pub(crate) const NAMES: [&str; 3] = ["node-rules", "volume-claims", "attach-limits"];

pub(crate) fn registry(storage: &SharedStorage) -> Registry {
    let (for_rules, for_claims) = (storage.clone(), storage.clone());
    Registry::new()
        .register(NAMES[0], move |_: NoArguments| Ok(node_rules::plugin(for_rules.clone())))
        .register(NAMES[1], move |_: NoArguments| Ok(claims::plugin(for_claims.clone())))
        .register(NAMES[2], |_: NoArguments| Ok(attachments::plugin()))
}

/// The names in an annotation that lists them with spaces between.
fn listed<'a>(task: &'a posse::TaskInfo, annotation: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    task.needs().annotations().get(annotation).into_iter().flat_map(|names| names.split(' '))
}
