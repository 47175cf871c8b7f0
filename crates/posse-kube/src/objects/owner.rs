//! The owners of pods. All kinds are read as one type, and each has only some of its fields.

use std::collections::BTreeMap;

use posse::Name;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::{Condition, Kind, Object, nullable};

pub(crate) type Owner = Object<OwnerSpec, OwnerStatus>;

/// An object's kind, and what it is stored under.
pub(crate) type OwnerKey = (Kind, Name);

/// The owner that controls an object, as that names it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Controller {
    /// `None` unless it is of a kind and version that posse reads.
    pub(crate) kind: Option<Kind>,
    pub(crate) kind_name: Name,
    pub(crate) name: Name,
    pub(crate) uid: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct OwnerSpec {
    pub(crate) replicas: Option<u32>,
    pub(crate) pod_management_policy: Name,
    pub(crate) parallelism: Option<u32>,
    pub(crate) completions: Option<u32>,
    pub(crate) active_deadline_seconds: Option<u64>,
    pub(crate) backoff_limit: Option<u32>,
    pub(crate) backoff_limit_per_index: Option<u32>,
    pub(crate) pod_failure_policy: Option<Box<FailurePolicy>>,
    pub(crate) pod_replacement_policy: Name,
    #[serde(deserialize_with = "nullable")]
    pub(crate) suspend: bool,
    pub(crate) managed_by: Option<Name>,
    pub(crate) replicated_jobs: Vec<ReplicatedJob>,
    /// A word for a LeaderWorkerSet, and an object for a JobSet.
    pub(crate) startup_policy: serde_json::Value,
    #[serde(alias = "tfReplicaSpecs", alias = "mpiReplicaSpecs", rename = "pytorchReplicaSpecs")]
    pub(crate) replica_specs: BTreeMap<Name, Replicas>,
    pub(crate) launcher_creation_policy: Name,
    #[serde(deserialize_with = "nullable")]
    pub(crate) worker_group_specs: Vec<Replicas>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) enable_in_tree_autoscaling: bool,
}

/// One role of a Kubeflow job, or one group of Ray's workers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Replicas {
    pub(crate) replicas: Option<u32>,
    pub(crate) min_replicas: Option<u32>,
    pub(crate) num_of_hosts: Option<u32>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) suspend: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ReplicatedJob {
    pub(crate) name: Name,
    pub(crate) replicas: Option<u32>,
    pub(crate) depends_on: Vec<serde_json::Value>,
    pub(crate) template: Object<OwnerSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct FailurePolicy {
    pub(crate) rules: Vec<FailureRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct FailureRule {
    pub(crate) action: Name,
    #[serde(deserialize_with = "nullable")]
    pub(crate) on_pod_conditions: Vec<Condition>,
    pub(crate) on_exit_codes: Option<ExitCodes>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ExitCodes {
    pub(crate) operator: Name,
    pub(crate) values: Vec<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WrittenStatus")]
pub(crate) struct OwnerStatus {
    /// How many of a Job's completions need no more pods.
    pub(crate) completed: u32,
    /// How many of its retries a Job has used.
    pub(crate) failed: u32,
    /// Whether it has succeeded or failed, or is about to.
    pub(crate) has_ended: bool,
    /// Whether its controller has acted on `suspend`.
    pub(crate) is_suspended: bool,
    pub(crate) has_start_time: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenStatus {
    succeeded: u32,
    failed: u32,
    uncounted_terminated_pods: Uncounted,
    /// As in `1,3-5`.
    failed_indexes: Name,
    #[serde(deserialize_with = "nullable")]
    conditions: Vec<Condition>,
    start_time: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Uncounted {
    succeeded: Vec<IgnoredAny>,
    failed: Vec<IgnoredAny>,
}

impl From<WrittenStatus> for OwnerStatus {
    fn from(written: WrittenStatus) -> Self {
        let holds = |name: &str| written.conditions.iter().any(|of| of.r#type == name && of.status == "True");
        let length = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
        };
        let uncounted = written.uncounted_terminated_pods.succeeded.len() as u32;
        let failed = written.failed_indexes.split(',').filter_map(length);
        Self {
            completed: failed.chain([uncounted]).fold(written.succeeded, u32::saturating_add),
            failed: written.failed.saturating_add(written.uncounted_terminated_pods.failed.len() as u32),
            has_ended: [
                "Complete",
                "Completed",
                "Succeeded",
                "SuccessCriteriaMet",
                "Failed",
                "FailureTarget",
            ]
            .into_iter()
            .any(holds),
            is_suspended: holds("Suspended"),
            has_start_time: written.start_time.is_some(),
        }
    }
}

pub(super) fn controller<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Box<Controller>>, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Written {
        api_version: Name,
        kind: Name,
        name: Name,
        uid: Name,
        controller: bool,
    }
    let owners: Vec<Written> = nullable(deserializer)?;
    Ok(owners.into_iter().find(|owner| owner.controller).map(
        |Written { api_version, kind, name, uid, .. }| {
            let known = Kind::find(&api_version, &kind)
                .filter(|(kind, version)| kind.is_owner() && version.is_some());
            Box::new(Controller { kind: known.map(|(kind, _)| kind), kind_name: kind, name, uid })
        },
    ))
}
