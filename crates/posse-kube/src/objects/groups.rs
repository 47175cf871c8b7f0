//! PodGroups, and what else says how gangs are ranked, queued, placed and spared.

use std::collections::BTreeMap;

use posse::{Name, Time};
use serde::Deserialize;

use super::{Amounts, LabelSelector, Object, time};

/// Volcano's. The other kinds are read as one too.
pub(crate) type PodGroup = Object<GroupSpec, GroupStatus>;
pub(crate) type Queue = Object<QueueSpec, QueueStatus>;
pub(crate) type HyperNode = Object<HyperNodeSpec>;
pub(crate) type Budget = Object<BudgetSpec, BudgetStatus>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupSpec {
    pub(crate) min_member: u32,
    pub(crate) min_task_member: BTreeMap<Name, u32>,
    pub(crate) min_resources: Amounts,
    pub(crate) queue: Name,
    pub(crate) priority_class_name: Name,
    pub(crate) network_topology: Option<NetworkTopology>,
    pub(crate) sub_group_policy: Vec<SubGroupPolicy>,
    #[serde(skip)]
    pub(crate) upstream: Upstream,
}

/// What only Kubernetes' own PodGroup says.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Upstream {
    pub(crate) is_gang: bool,
    /// The topology level that it requires.
    pub(crate) level: Option<Name>,
    /// Whether its pods are evicted only all together.
    pub(crate) is_indivisible: bool,
    pub(crate) priority: Option<i32>,
    pub(crate) never_preempts: bool,
    /// Whether it is part of a CompositePodGroup.
    pub(crate) has_parent: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NetworkTopology {
    pub(crate) mode: Name,
    pub(crate) highest_tier_allowed: Option<u32>,
    pub(crate) highest_tier_name: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SubGroupPolicy {
    pub(crate) name: Name,
    pub(crate) label_selector: LabelSelector,
    pub(crate) match_label_keys: Vec<Name>,
    pub(crate) sub_group_size: u32,
    pub(crate) min_sub_groups: u32,
    pub(crate) network_topology: Option<NetworkTopology>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct GroupStatus {
    pub(crate) phase: Name,
    pub(crate) running: u32,
    pub(crate) succeeded: u32,
    pub(crate) failed: u32,
    pub(crate) conditions: Vec<Condition>,
}

/// A condition of a pod or a PodGroup.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    pub(crate) r#type: Name,
    pub(crate) status: Name,
    pub(crate) reason: Name,
    pub(crate) message: Name,
    #[serde(rename = "lastTransitionTime", deserialize_with = "time")]
    pub(crate) since: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct QueueSpec {
    pub(crate) weight: Option<u32>,
    pub(crate) capability: Amounts,
    pub(crate) deserved: Amounts,
    pub(crate) guarantee: Guarantee,
    pub(crate) reclaimable: Option<bool>,
    pub(crate) priority: i32,
    pub(crate) parent: Name,
    pub(crate) affinity: QueueAffinity,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Guarantee {
    pub(crate) resource: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct QueueAffinity {
    pub(crate) node_group_affinity: NodeGroups,
    pub(crate) node_group_anti_affinity: NodeGroups,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct NodeGroups {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub(crate) required: Vec<Name>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub(crate) preferred: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct QueueStatus {
    pub(crate) state: Name,
    /// As text, since a sum may be larger than any quantity.
    pub(crate) allocated: BTreeMap<Name, Name>,
    /// What `kubectl get queue` shows. Volcano's own CRD does not keep these.
    pub(crate) usage: Name,
    pub(crate) backlog: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HyperNodeSpec {
    pub(crate) tier: u32,
    pub(crate) tier_name: Name,
    pub(crate) members: Vec<HyperNodeMember>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct HyperNodeMember {
    pub(crate) r#type: Name,
    pub(crate) selector: MemberSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MemberSelector {
    pub(crate) exact_match: Option<ExactMatch>,
    pub(crate) regex_match: Option<RegexMatch>,
    pub(crate) label_match: Option<LabelSelector>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct ExactMatch {
    pub(crate) name: Name,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct RegexMatch {
    pub(crate) pattern: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PriorityClass {
    pub(crate) value: i32,
    pub(crate) global_default: bool,
    pub(crate) preemption_policy: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct BudgetSpec {
    /// Without one it covers no pod.
    pub(crate) selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BudgetStatus {
    pub(crate) disruptions_allowed: i32,
    pub(crate) observed_generation: i64,
}

impl Budget {
    /// How many pods may be evicted. The API server refuses all until the count is for the spec as it is.
    pub(crate) fn allowance(&self) -> u32 {
        let is_current = self.status.observed_generation >= self.metadata.generation;
        if is_current { self.status.disruptions_allowed.max(0).unsigned_abs() } else { 0 }
    }
}
