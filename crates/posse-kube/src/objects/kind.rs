//! The kinds of object that are watched, and where the API serves them.

use std::fmt;

use kube::api::ApiResource;
use kube::core::GroupVersionKind;
use posse::Name;

use super::{Meta, default_namespace, key};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Node,
    Pod,
    Namespace,
    PriorityClass,
    Budget,
    Lease,
    Claim,
    Volume,
    StorageClass,
    CsiNode,
    CsiDriver,
    StorageCapacity,
    PodGroup,
    CoGroup,
    UpstreamGroup,
    Workload,
    Queue,
    HyperNode,
    // Those that only some clusters need begin here.
    DeviceClass,
    ResourceSlice,
    DeviceClaim,
    DeviceTaintRule,
    ProvisioningRequest,
    // The owners of pods begin here.
    Deployment,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
    JobSet,
    LeaderWorkerSet,
    // The owners that only carry keys and a size begin here.
    TrainJob,
    PyTorchJob,
    TfJob,
    MpiJob,
    RayCluster,
    RayJob,
    VolcanoJob,
}

/// Group, versions with the best first, kind, plural, and whether it has namespaces.
type Row = (&'static str, &'static [&'static str], &'static str, &'static str, bool);

#[rustfmt::skip]
const KINDS: [(Kind, Row); 38] = [
    (Kind::Node, ("", &["v1"], "Node", "nodes", false)),
    (Kind::Pod, ("", &["v1"], "Pod", "pods", true)),
    (Kind::Namespace, ("", &["v1"], "Namespace", "namespaces", false)),
    (Kind::PriorityClass, ("scheduling.k8s.io", &["v1"], "PriorityClass", "priorityclasses", false)),
    (Kind::Budget, ("policy", &["v1"], "PodDisruptionBudget", "poddisruptionbudgets", true)),
    (Kind::Lease, ("coordination.k8s.io", &["v1"], "Lease", "leases", true)),
    (Kind::Claim, ("", &["v1"], "PersistentVolumeClaim", "persistentvolumeclaims", true)),
    (Kind::Volume, ("", &["v1"], "PersistentVolume", "persistentvolumes", false)),
    (Kind::StorageClass, ("storage.k8s.io", &["v1"], "StorageClass", "storageclasses", false)),
    (Kind::CsiNode, ("storage.k8s.io", &["v1"], "CSINode", "csinodes", false)),
    (Kind::CsiDriver, ("storage.k8s.io", &["v1"], "CSIDriver", "csidrivers", false)),
    (Kind::StorageCapacity, ("storage.k8s.io", &["v1"], "CSIStorageCapacity", "csistoragecapacities", true)),
    (Kind::PodGroup, ("scheduling.volcano.sh", &["v1beta1"], "PodGroup", "podgroups", true)),
    (Kind::CoGroup, ("scheduling.x-k8s.io", &["v1alpha1"], "PodGroup", "podgroups", true)),
    (Kind::UpstreamGroup, ("scheduling.k8s.io", &["v1beta1", "v1alpha3", "v1alpha2"], "PodGroup", "podgroups", true)),
    (Kind::Workload, ("scheduling.k8s.io", &["v1alpha1"], "Workload", "workloads", true)),
    (Kind::Queue, ("scheduling.volcano.sh", &["v1beta1"], "Queue", "queues", false)),
    (Kind::HyperNode, ("topology.volcano.sh", &["v1alpha1"], "HyperNode", "hypernodes", false)),
    (Kind::DeviceClass, ("resource.k8s.io", &["v1", "v1beta2"], "DeviceClass", "deviceclasses", false)),
    (Kind::ResourceSlice, ("resource.k8s.io", &["v1", "v1beta2"], "ResourceSlice", "resourceslices", false)),
    (Kind::DeviceClaim, ("resource.k8s.io", &["v1", "v1beta2"], "ResourceClaim", "resourceclaims", true)),
    (Kind::DeviceTaintRule, ("resource.k8s.io", &["v1", "v1beta2", "v1alpha3"], "DeviceTaintRule", "devicetaintrules", false)),
    (Kind::ProvisioningRequest, ("autoscaling.x-k8s.io", &["v1"], "ProvisioningRequest", "provisioningrequests", true)),
    (Kind::Deployment, ("apps", &["v1"], "Deployment", "deployments", true)),
    (Kind::ReplicaSet, ("apps", &["v1"], "ReplicaSet", "replicasets", true)),
    (Kind::StatefulSet, ("apps", &["v1"], "StatefulSet", "statefulsets", true)),
    (Kind::DaemonSet, ("apps", &["v1"], "DaemonSet", "daemonsets", true)),
    (Kind::Job, ("batch", &["v1"], "Job", "jobs", true)),
    (Kind::CronJob, ("batch", &["v1"], "CronJob", "cronjobs", true)),
    (Kind::JobSet, ("jobset.x-k8s.io", &["v1alpha2"], "JobSet", "jobsets", true)),
    (Kind::LeaderWorkerSet, ("leaderworkerset.x-k8s.io", &["v1"], "LeaderWorkerSet", "leaderworkersets", true)),
    (Kind::TrainJob, ("trainer.kubeflow.org", &["v1alpha1"], "TrainJob", "trainjobs", true)),
    (Kind::PyTorchJob, ("kubeflow.org", &["v1"], "PyTorchJob", "pytorchjobs", true)),
    (Kind::TfJob, ("kubeflow.org", &["v1"], "TFJob", "tfjobs", true)),
    (Kind::MpiJob, ("kubeflow.org", &["v2beta1", "v1"], "MPIJob", "mpijobs", true)),
    (Kind::RayCluster, ("ray.io", &["v1", "v1alpha1"], "RayCluster", "rayclusters", true)),
    (Kind::RayJob, ("ray.io", &["v1", "v1alpha1"], "RayJob", "rayjobs", true)),
    (Kind::VolcanoJob, ("batch.volcano.sh", &["v1alpha1"], "Job", "jobs", true)),
];

impl Kind {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        KINDS.into_iter().map(|(kind, _)| kind)
    }

    /// With the version that `api_version` names, if it is one that is watched.
    pub(crate) fn find(api_version: &str, name: &str) -> Option<(Self, Option<&'static str>)> {
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        let (kind, _) = KINDS.into_iter().find(|(_, row)| (row.0, row.2) == (group, name))?;
        Some((kind, kind.versions().iter().copied().find(|known| *known == version)))
    }

    pub(crate) fn is_owner(self) -> bool {
        self >= Self::Deployment
    }

    /// Whether posse can do without the right to read it.
    pub(crate) fn is_optional(self) -> bool {
        self >= Self::JobSet || (Self::DeviceClass..Self::Deployment).contains(&self)
    }

    pub(crate) fn has_namespaces(self) -> bool {
        self.row().4
    }

    pub(crate) fn versions(self) -> &'static [&'static str] {
        self.row().1
    }

    pub(crate) fn resource(self, version: &str) -> ApiResource {
        let (group, _, kind, plural, _) = self.row();
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
    }

    /// What the names of its gangs begin with.
    pub(crate) fn prefix(self) -> String {
        match self {
            Self::CoGroup => "coscheduling".to_owned(),
            Self::UpstreamGroup => "schedulinggroup".to_owned(),
            Self::VolcanoJob => "vcjob".to_owned(),
            _ => self.row().2.to_ascii_lowercase(),
        }
    }

    fn row(self) -> Row {
        KINDS[self as usize].1
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.row().2)
    }
}

/// One object, as writes and events name it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Reference {
    pub(crate) kind: Kind,
    pub(crate) namespace: Name,
    pub(crate) name: Name,
    pub(crate) uid: Name,
    /// That of the API.
    pub(crate) version: &'static str,
}

impl Reference {
    pub(crate) fn to(kind: Kind, meta: &Meta) -> Self {
        Self::new(kind, &meta.namespace, &meta.name, &meta.uid)
    }

    pub(crate) fn new(kind: Kind, namespace: &Name, name: &Name, uid: &Name) -> Self {
        let namespace = match kind.has_namespaces() {
            true if namespace.is_empty() => default_namespace(),
            true => namespace.clone(),
            false => Name::default(),
        };
        Self { kind, namespace, name: name.clone(), uid: uid.clone(), version: kind.versions()[0] }
    }

    pub(crate) fn key(&self) -> Name {
        key(&self.namespace, &self.name)
    }

    /// The API server allows only names that need no escaping here.
    pub(crate) fn path(&self, subresource: &str) -> String {
        format!("{}/{}{subresource}", self.collection(), self.name)
    }

    /// The path of the list that it is in.
    pub(crate) fn collection(&self) -> String {
        let (group, _, _, plural, has_namespaces) = self.kind.row();
        let api = if group.is_empty() { "api".to_owned() } else { format!("apis/{group}") };
        let namespace =
            if has_namespaces { format!("namespaces/{}/", self.namespace) } else { String::new() };
        format!("/{api}/{}/{namespace}{plural}", self.version)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, posse_input::printable(&self.key(), 320))
    }
}

#[test]
fn each_kind_is_in_its_own_row() {
    assert!(Kind::all().zip(0..).all(|(kind, at)| kind as usize == at));
}
