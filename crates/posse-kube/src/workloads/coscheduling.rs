//! Coscheduling's PodGroup, which a pod names in a label.

use super::{Lineage, Statement};
use crate::objects::{Kind, Pod};

pub(super) fn statement(pod: &Pod, lineage: &Lineage<'_>) -> Option<Statement> {
    let group = pod.metadata.labels.get("scheduling.x-k8s.io/pod-group").filter(|group| !group.is_empty())?;
    Some(Statement::of_group(Kind::CoGroup, pod, group, lineage))
}
