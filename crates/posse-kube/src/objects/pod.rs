//! Pods. Their containers are added up as they are read, and not kept.

use posse::{Labels, Name, Port, Time};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::requests::{Container, ContainerAsk, Containers, Requirements};
use super::{
    Amounts, Condition, LabelSelector, Meta, NodeSelector, Object, WorkloadRef, key, labels, nullable,
};

const DEFAULT_GRACE_SECONDS: u64 = 30;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Object<Spec, Status>")]
pub(crate) struct Pod {
    pub(crate) metadata: Meta,
    pub(crate) scheduler: Name,
    pub(crate) node: Option<Name>,
    pub(crate) phase: Name,
    pub(crate) priority: i32,
    pub(crate) priority_class: Name,
    pub(crate) may_preempt: bool,
    pub(crate) grace_seconds: u64,
    pub(crate) requests: Amounts,
    pub(crate) ports: Vec<Port>,
    pub(crate) node_selector: Labels,
    pub(crate) affinity: Option<Box<Affinity>>,
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) spreads: Vec<SpreadConstraint>,
    /// The keys of its volume claims.
    pub(crate) claims: Vec<Name>,
    pub(crate) is_gated: bool,
    /// Its ResourceClaims, each under the name that the pod knows it by.
    pub(crate) device_claims: Box<[(Name, ClaimSource)]>,
    pub(crate) extended: Box<[ContainerAsk]>,
    /// Set once a scheduler has met some of those by a ResourceClaim.
    pub(crate) extended_claim: Option<Box<ExtendedClaim>>,
    pub(crate) nominated: Option<Name>,
    pub(crate) deadline_seconds: Option<u64>,
    /// The name of its PodGroup, if that is of Kubernetes' own kind.
    pub(crate) scheduling_group: Option<Name>,
    pub(crate) workload: Option<Box<WorkloadRef>>,
    /// Its `PodScheduled` condition.
    pub(crate) scheduled: Option<Condition>,
}

/// How a pod comes by a ResourceClaim.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ClaimSource {
    /// It names the claim with this key.
    Named(Name),
    /// The claim with this key was made for it from a template.
    Made(Name),
    /// The claim has yet to be made from this template.
    Awaited(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ExtendedClaim {
    pub(crate) key: Name,
    /// The resources that it meets.
    pub(crate) resources: Vec<Name>,
}

impl Pod {
    pub(crate) fn has_ended(&self) -> bool {
        self.phase == "Succeeded" || self.phase == "Failed"
    }

    pub(crate) fn bound_at(&self) -> Option<Time> {
        self.scheduled.as_ref().filter(|condition| condition.status == "True")?.since
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scheduler_name: Option<Name>,
    node_name: Name,
    priority: i32,
    priority_class_name: Name,
    preemption_policy: Name,
    termination_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "nullable")]
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: Amounts,
    host_network: bool,
    #[serde(deserialize_with = "labels")]
    node_selector: Labels,
    affinity: Option<Box<Affinity>>,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<SpreadConstraint>,
    volumes: Vec<Mount>,
    scheduling_gates: Vec<IgnoredAny>,
    #[serde(deserialize_with = "nullable")]
    resource_claims: Vec<ClaimEntry>,
    active_deadline_seconds: Option<u64>,
    scheduling_group: SchedulingGroup,
    workload_ref: Option<Box<WorkloadRef>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SchedulingGroup {
    pod_group_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Name,
    nominated_node_name: Name,
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
    #[serde(deserialize_with = "nullable")]
    resource_claim_statuses: Vec<ClaimEntry>,
    extended_resource_claim_status: Option<ExtendedStatus>,
}

/// An entry of a pod's `resourceClaims`, or of their statuses.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimEntry {
    name: Name,
    resource_claim_name: Option<Name>,
    resource_claim_template_name: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExtendedStatus {
    resource_claim_name: Name,
    request_mappings: Vec<RequestMapping>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestMapping {
    resource_name: Name,
}

impl ClaimEntry {
    /// `None` if the controller has found that no claim is needed.
    fn source(&self, namespace: &str, statuses: &[Self]) -> Option<(Name, ClaimSource)> {
        let source =
            match (&self.resource_claim_name, statuses.iter().find(|status| status.name == self.name)) {
                (Some(claim), _) => ClaimSource::Named(key(namespace, claim)),
                (None, Some(status)) => {
                    ClaimSource::Made(key(namespace, status.resource_claim_name.as_ref()?))
                }
                (None, None) => ClaimSource::Awaited(self.resource_claim_template_name.clone()),
            };
        Some((self.name.clone(), source))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: Name,
    persistent_volume_claim: Option<VolumeSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeSource {
    claim_name: Name,
}

impl From<Object<Spec, Status>> for Pod {
    fn from(Object { metadata, spec, status }: Object<Spec, Status>) -> Self {
        let condition = |of: &str| status.conditions.iter().find(|condition| condition.r#type == of);
        let containers = Containers {
            init: &spec.init_containers,
            main: &spec.containers,
            statuses: status.container_statuses.iter().chain(&status.init_container_statuses).collect(),
            is_resize_infeasible: condition("PodResizePending")
                .is_some_and(|resize| resize.reason == "Infeasible"),
        };
        let claim = |mount: &Mount| match &mount.persistent_volume_claim {
            Some(source) => Some(key(&metadata.namespace, &source.claim_name)),
            None => mount
                .ephemeral
                .map(|_| key(&metadata.namespace, &format!("{}-{}", metadata.name, mount.name))),
        };
        let mut claims: Vec<Name> = spec.volumes.iter().filter_map(claim).collect();
        claims.sort_unstable();
        claims.dedup();
        let extended = containers.extended();
        Self {
            requests: containers.requests(&spec.resources, &spec.overhead),
            ports: containers.ports(spec.host_network),
            scheduled: condition("PodScheduled").cloned(),
            scheduler: spec.scheduler_name.unwrap_or_else(|| "default-scheduler".into()),
            node: Some(spec.node_name).filter(|node| !node.is_empty()),
            phase: status.phase,
            priority: spec.priority,
            priority_class: spec.priority_class_name,
            may_preempt: spec.preemption_policy != "Never",
            grace_seconds: spec
                .termination_grace_period_seconds
                .map_or(DEFAULT_GRACE_SECONDS, |seconds| seconds.max(1).unsigned_abs()),
            node_selector: spec.node_selector,
            affinity: spec.affinity,
            tolerations: spec.tolerations,
            spreads: spec.topology_spread_constraints,
            is_gated: !spec.scheduling_gates.is_empty(),
            device_claims: spec
                .resource_claims
                .iter()
                .filter_map(|entry| entry.source(&metadata.namespace, &status.resource_claim_statuses))
                .collect(),
            extended,
            extended_claim: status.extended_resource_claim_status.map(|status| {
                Box::new(ExtendedClaim {
                    key: key(&metadata.namespace, &status.resource_claim_name),
                    resources: status
                        .request_mappings
                        .into_iter()
                        .map(|mapping| mapping.resource_name)
                        .collect(),
                })
            }),
            nominated: Some(status.nominated_node_name).filter(|node| !node.is_empty()),
            deadline_seconds: spec.active_deadline_seconds,
            scheduling_group: spec.scheduling_group.pod_group_name,
            workload: spec.workload_ref,
            claims,
            metadata,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Toleration {
    pub(crate) key: Name,
    operator: Name,
    value: Name,
    effect: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    toleration_seconds: Option<i64>,
}

impl Toleration {
    /// In posse's spelling, for taints with this key. The error says what posse lacks.
    pub(crate) fn spelt(&self, key: &str) -> Result<String, String> {
        let value = match self.operator.as_str() {
            "Exists" => String::new(),
            "Equal" | "" => format!("={}", self.value),
            other => return Err(format!("posse does not support the toleration operator {other}")),
        };
        let colon = if self.effect.is_empty() { "" } else { ":" };
        Ok(format!("{key}{value}{colon}{}", self.effect))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Affinity {
    pub(crate) node_affinity: Rules<Option<NodeSelector>, PreferredNodes>,
    pub(crate) pod_affinity: Rules<Vec<PodTerm>, PreferredPods>,
    pub(crate) pod_anti_affinity: Rules<Vec<PodTerm>, PreferredPods>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Rules<Required, Preferred> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub(crate) required: Required,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub(crate) preferred: Vec<Preferred>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct PreferredNodes {
    pub(crate) weight: i32,
    pub(crate) preference: LabelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PreferredPods {
    pub(crate) weight: i32,
    pub(crate) pod_affinity_term: PodTerm,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodTerm {
    /// Without one it matches no pod.
    pub(crate) label_selector: Option<LabelSelector>,
    pub(crate) namespaces: Vec<Name>,
    pub(crate) namespace_selector: Option<LabelSelector>,
    pub(crate) topology_key: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SpreadConstraint {
    pub(crate) max_skew: u32,
    pub(crate) topology_key: Name,
    pub(crate) when_unsatisfiable: Name,
    pub(crate) label_selector: Option<LabelSelector>,
    pub(crate) match_label_keys: Vec<Name>,
    pub(crate) min_domains: Option<u32>,
    pub(crate) node_affinity_policy: Name,
    pub(crate) node_taints_policy: Name,
}
