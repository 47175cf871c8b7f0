//! Kubernetes' own ways to state a gang: the Workload of 1.35, and the PodGroup of later versions.

use posse::Name;
use serde::Deserialize;

use super::groups::{GroupStatus, Upstream};
use super::{GroupSpec, Object, PodGroup, Unread};

pub(crate) type Workload = Object<WorkloadSpec>;
pub(crate) type UpstreamGroup = Object<UpstreamSpec, GroupStatus>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WorkloadSpec {
    pub(crate) pod_groups: Vec<WorkloadGroup>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WorkloadGroup {
    pub(crate) name: Name,
    pub(crate) policy: Policy,
}

/// A pod's place in a Workload.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WorkloadRef {
    pub(crate) name: Name,
    pub(crate) pod_group: Name,
    pub(crate) pod_group_replica_key: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Policy {
    /// Without it the pods are no gang.
    pub(crate) gang: Option<GangPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GangPolicy {
    pub(crate) min_count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct UpstreamSpec {
    scheduling_policy: Policy,
    scheduling_constraints: Constraints,
    disruption_mode: Option<DisruptionMode>,
    priority_class_name: Name,
    priority: Option<i32>,
    preemption_policy: Name,
    parent_composite_pod_group_name: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constraints {
    topology: Vec<Level>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Level {
    key: Name,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum DisruptionMode {
    Word(Name),
    Object { all: Option<Unread> },
}

impl From<UpstreamGroup> for PodGroup {
    fn from(Object { metadata, spec, status }: UpstreamGroup) -> Self {
        let upstream = Upstream {
            is_gang: spec.scheduling_policy.gang.is_some(),
            level: spec.scheduling_constraints.topology.into_iter().next().map(|level| level.key),
            is_indivisible: spec.disruption_mode.is_some_and(|mode| match mode {
                DisruptionMode::Word(word) => word == "PodGroup",
                DisruptionMode::Object { all } => all.is_some(),
            }),
            priority: spec.priority,
            never_preempts: spec.preemption_policy == "Never",
            has_parent: !spec.parent_composite_pod_group_name.is_empty(),
        };
        let spec = GroupSpec {
            min_member: spec.scheduling_policy.gang.map_or(1, |gang| gang.min_count),
            priority_class_name: spec.priority_class_name,
            upstream,
            ..GroupSpec::default()
        };
        Self { metadata, spec, status }
    }
}
