//! Kubernetes objects, cut down to the fields that scheduling reads.

pub(crate) mod devices;
mod groups;
mod kind;
mod lease;
mod node;
mod owner;
mod pod;
pub(crate) mod provisioning;
mod requests;
mod selector;
mod storage;
mod upstream;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1;
use k8s_openapi::jiff::Timestamp;
use posse::{Labels, Name, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

pub(crate) use groups::{
    Budget, Condition, GroupSpec, HyperNode, HyperNodeMember, NetworkTopology, PodGroup, PriorityClass,
    Queue, QueueAffinity,
};
pub(crate) use kind::{Kind, Reference};
pub(crate) use lease::{Lease, VOLCANO};
pub(crate) use node::{Node, Taint};
pub(crate) use owner::{Controller, Owner, OwnerKey, OwnerSpec, ReplicatedJob};
pub(crate) use pod::{ClaimSource, Pod, PodTerm, SpreadConstraint, Toleration};
pub(crate) use requests::{Amounts, ContainerAsk};
pub(crate) use selector::{LabelSelector, NODE_NAME, NodeSelector};
pub(crate) use storage::{Claim, ClaimRef, CsiDriver, CsiNode, StorageCapacity, StorageClass, Volume};
pub(crate) use upstream::{UpstreamGroup, Workload, WorkloadRef};

/// Other annotations are dropped as an object is read, since some are very long.
const KEPT_ANNOTATIONS: [&str; 9] = [
    "volcano.sh/",
    "scheduling.",
    "posse.dev/",
    "volume.",
    "sla-waiting-time",
    "kueue.x-k8s.io/",
    "leaderworkerset.sigs.k8s.io/",
    "alpha.jobset.sigs.k8s.io/",
    "gpu-",
];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Object<Spec, Status = Unread> {
    pub(crate) metadata: Meta,
    pub(crate) spec: Spec,
    pub(crate) status: Status,
}

/// An object of which only the metadata matters.
pub(crate) type Bare = Object<Unread>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub(crate) struct Unread {}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Meta {
    pub(crate) name: Name,
    /// That of a cluster's own object is not read.
    #[serde(default = "default_namespace")]
    pub(crate) namespace: Name,
    pub(crate) uid: Name,
    pub(crate) resource_version: Version,
    pub(crate) generation: i64,
    #[serde(deserialize_with = "labels")]
    pub(crate) labels: Labels,
    #[serde(deserialize_with = "annotations")]
    pub(crate) annotations: Labels,
    #[serde(rename = "creationTimestamp", deserialize_with = "time")]
    pub(crate) created: Option<Time>,
    /// When its grace period ends, if it is being deleted.
    #[serde(rename = "deletionTimestamp", deserialize_with = "time")]
    pub(crate) deleted_by: Option<Time>,
    /// The owner that controls it.
    #[serde(rename = "ownerReferences", deserialize_with = "owner::controller")]
    pub(crate) controller: Option<Box<Controller>>,
}

impl Meta {
    /// A key that Volcano takes as an annotation or else as a label.
    pub(crate) fn marking(&self, key: &str) -> Option<&Name> {
        self.annotations.get(key).or_else(|| self.labels.get(key))
    }
}

/// What an object is, read before the rest.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub(crate) struct Head {
    pub(crate) api_version: Name,
    pub(crate) kind: Name,
    pub(crate) metadata: Identity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub(crate) struct Identity {
    name: Name,
    namespace: Name,
    uid: Name,
    pub(crate) resource_version: Name,
}

impl Head {
    pub(crate) fn reference(&self, kind: Kind, version: &'static str) -> Reference {
        let Identity { name, namespace, uid, .. } = &self.metadata;
        Reference { version, ..Reference::new(kind, namespace, name, uid) }
    }
}

/// All versions are equal, so that an update to nothing that is read changes nothing.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Version(pub(crate) Name);

impl PartialEq for Version {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// What an object is stored under: `namespace/name`, or the name alone.
pub(crate) fn key(namespace: &str, name: &str) -> Name {
    if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}").into() }
}

/// The error names the field.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
        .map_err(|error| format!("{}: {}", error.path(), without_place(error.inner())))
}

/// The line and column mean nothing to one who has not seen that text.
pub(crate) fn without_place(error: &serde_json::Error) -> String {
    let place = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&place).to_owned()
}

pub(crate) fn now() -> Time {
    time_of(Timestamp::now())
}

/// In the form that objects hold it.
pub(crate) fn timestamp(time: Time) -> v1::Time {
    v1::Time(Timestamp::from_second((time.as_millis() / 1000) as i64).unwrap_or_default())
}

fn default_namespace() -> Name {
    "default".into()
}

/// Reads an RFC 3339 time.
pub(crate) fn parse_time(text: &str) -> Option<Time> {
    text.parse().ok().map(time_of)
}

fn time_of(timestamp: Timestamp) -> Time {
    Time::from_millis(timestamp.as_millisecond().max(0).unsigned_abs())
}

fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Time>, D::Error> {
    Ok(Option::<v1::Time>::deserialize(deserializer)?.map(|time| time_of(time.0)))
}

/// Go writes `null` for some empty lists and maps.
fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn labels<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    Ok(nullable::<_, BTreeMap<Name, Name>>(deserializer)?.into_iter().collect())
}

fn annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    let is_kept = |(key, _): &(&Name, &Name)| KEPT_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix));
    Ok(labels(deserializer)?.iter().filter(is_kept).collect())
}
