//! Each replica of a LeaderWorkerSet is a gang: a leader and its workers.

use super::{Lineage, Size, Statement, name};
use crate::objects::{Kind, Pod};

pub(super) const NAME: &str = "leaderworkerset.sigs.k8s.io/name";
pub(super) const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";

pub(super) fn statement(pod: &Pod, lineage: &Lineage<'_>) -> Option<Statement> {
    let meta = &pod.metadata;
    let set = meta.labels.get(NAME)?;
    let stated = |key: &str| meta.marking(&format!("leaderworkerset.sigs.k8s.io/{key}"));
    // A new revision of a replica replaces the old one, so it is the same gang, and gets its room.
    let index = stated("group-index").map_or("", |index| index);
    let size = stated("size").and_then(|size| size.parse().ok());
    let owner = lineage.find(Kind::LeaderWorkerSet);
    // An owner that cannot be read may be one that waits for its leader.
    let are_workers_late = stated("exclusive-topology").is_some()
        || owner.is_none_or(|owner| owner.spec.startup_policy == "LeaderReady");
    Some(Statement {
        gang: name(&Kind::LeaderWorkerSet.prefix(), &meta.namespace, set, &[index]),
        is_surplus: owner.is_some_and(|owner| {
            index.parse().is_ok_and(|index: u32| index >= owner.spec.replicas.unwrap_or(1))
        }),
        minimum: size.unwrap_or(1),
        first_minimum: are_workers_late.then_some(1),
        size: size.map(|pods| Size { pods, field: "spec.leaderWorkerTemplate.size" }),
        flaw: size
            .is_none()
            .then(|| "annotation leaderworkerset.sigs.k8s.io/size is missing, or no number".to_owned()),
        ..Statement::default()
    })
}
