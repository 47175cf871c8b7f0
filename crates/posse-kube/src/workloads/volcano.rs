//! Volcano's PodGroup, which a pod names in an annotation.

use super::{Lineage, Statement};
use crate::objects::{Kind, Pod};

/// Volcano's controller makes a PodGroup for any pod that has none, and names it so before a UID.
const AUTOMATIC: &str = "podgroup-";

pub(super) fn statement(pod: &Pod, lineage: &Lineage<'_>) -> Option<Statement> {
    let group =
        pod.metadata.annotations.get("scheduling.k8s.io/group-name").filter(|group| !group.is_empty())?;
    // An automatic one has copies of the owner's keys, and would split a Deployment or a JobSet.
    let is_owner_unread = lineage.owners.is_empty() && lineage.unread.is_some();
    (!is_automatic(group) || is_owner_unread)
        .then(|| Statement::of_group(Kind::PodGroup, pod, group, lineage))
}

pub(crate) fn is_automatic(group: &str) -> bool {
    group.strip_prefix(AUTOMATIC).is_some_and(|uid| uuid::Uuid::try_parse(uid).is_ok())
}
