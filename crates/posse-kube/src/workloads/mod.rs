//! How each kind of workload states a gang. Each has a file, and [`statement`] asks them in order.

mod coscheduling;
pub(crate) mod job;
mod job_set;
pub(crate) mod keys;
mod kubeflow;
mod kueue;
mod leader_worker_set;
mod lineage;
mod owner;
mod ray;
pub(crate) mod upkeep;
mod upstream;
pub(crate) mod volcano;

use posse::Name;

pub(crate) use lineage::Lineage;

use crate::objects::{Kind, Meta, Owner, Pod, key};
use crate::translate::digest;
use crate::world::World;

/// Longer names of a gang's parts are replaced by their digest, to stay within posse's limit on names.
const MAX_PARTS_BYTES: usize = 128;

/// The labels that controllers state a pod's role in.
const ROLE_KEYS: [&str; 5] =
    ["volcano.sh/task-spec", job_set::ROLE, kubeflow::ROLE, "ray.io/group", "kueue.x-k8s.io/role-hash"];

/// The labels, with their values, of pods that the rest cannot do without.
const HEADS: [(&str, &str); 8] = [
    ("ray.io/node-type", "head"),
    ("spark-role", "driver"),
    (leader_worker_set::WORKER_INDEX, "0"),
    ("training.kubeflow.org/job-role", "launcher"),
    ("training.kubeflow.org/job-role", "master"),
    (kubeflow::ROLE, "launcher"),
    (job_set::ROLE, "launcher"),
    ("volcano.sh/task-spec", "launcher"),
];

/// What a pod's workload says of its gang. The keys come on top of it.
#[derive(Debug, Default)]
pub(crate) struct Statement {
    pub(crate) gang: Name,
    /// The kind of its PodGroup, if it has one. That then states the minimum.
    pub(crate) group: Option<Kind>,
    pub(crate) minimum: u32,
    /// The minimum until the gang has started, if its controller makes the other pods only then.
    pub(crate) first_minimum: Option<u32>,
    pub(crate) size: Option<Size>,
    /// Whether the pod is a gang by itself.
    pub(crate) is_alone: bool,
    /// Whether it is all the pods of one Job, and no others.
    pub(crate) is_of_job: bool,
    /// Whether its owner no longer has a use for it.
    pub(crate) is_surplus: bool,
    /// Why the gang cannot be scheduled as it is stated.
    pub(crate) flaw: Option<String>,
}

/// How many pods of a gang its owner runs at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub(crate) pods: u32,
    /// What to change for more.
    pub(crate) field: &'static str,
}

impl Statement {
    /// For the pods of a PodGroup.
    fn of_group(kind: Kind, pod: &Pod, group: &str, lineage: &Lineage<'_>) -> Self {
        let size = lineage.main().and_then(|(kind, owner)| size(kind, owner));
        Self {
            gang: group_name(kind, &key(&pod.metadata.namespace, group)),
            group: Some(kind),
            size,
            ..Self::default()
        }
    }
}

/// `lineage` gains the links of any other object that the answer rests on.
pub(crate) fn statement(pod: &Pod, lineage: &mut Lineage<'_>, world: &World) -> Statement {
    volcano::statement(pod, lineage)
        .or_else(|| coscheduling::statement(pod, lineage))
        .or_else(|| upstream::statement(pod, lineage, world))
        .or_else(|| kueue::statement(pod))
        .or_else(|| leader_worker_set::statement(pod, lineage))
        .or_else(|| job_set::statement(pod, lineage))
        .or_else(|| owner::statement(pod, lineage))
        .unwrap_or_else(|| Statement {
            gang: lineage.gang_name(&pod.metadata, &[&pod.metadata.name]),
            minimum: 1,
            is_alone: true,
            ..Statement::default()
        })
}

/// The gang of the PodGroup that is stored under `key`.
pub(crate) fn group_name(kind: Kind, key: &str) -> Name {
    format!("{}/{key}", kind.prefix()).into()
}

pub(crate) fn role(pod: &Meta) -> Option<&Name> {
    ROLE_KEYS.iter().filter_map(|key| pod.marking(key)).find(|role| !role.is_empty())
}

/// Whether a pod is a Ray head, a Spark driver, a launcher or a leader.
pub(crate) fn is_head(pod: &Meta) -> bool {
    HEADS.iter().any(|(key, value)| pod.marking(key).is_some_and(|own| own == value))
}

fn size(kind: Kind, owner: &Owner) -> Option<Size> {
    match kind {
        Kind::Job => Some(job::size(&owner.spec)),
        Kind::JobSet => Some(job_set::size(owner)),
        Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet => Some(owner::replicas(owner)),
        Kind::PyTorchJob | Kind::TfJob | Kind::MpiJob => Some(kubeflow::size(owner)),
        Kind::RayCluster => Some(ray::size(owner)),
        _ => None,
    }
}

fn name(prefix: &str, namespace: &str, object: &str, parts: &[&str]) -> Name {
    match parts.join("/") {
        parts if parts.is_empty() => format!("{prefix}/{namespace}/{object}"),
        parts if parts.len() > MAX_PARTS_BYTES => {
            format!("{prefix}/{namespace}/{object}/{:x}", digest(parts))
        }
        parts => format!("{prefix}/{namespace}/{object}/{parts}"),
    }
    .into()
}

fn sum(counts: impl Iterator<Item = u32>) -> u32 {
    counts.fold(0, u32::saturating_add)
}
