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
    Claim,
    Volume,
    StorageClass,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    Job,
    PodGroup,
    CoGroup,
    Queue,
    HyperNode,
}

/// Group, version, kind, plural, and whether it has namespaces.
type Row = (&'static str, &'static str, &'static str, &'static str, bool);

const KINDS: [(Kind, Row); 16] = [
    (Kind::Node, ("", "v1", "Node", "nodes", false)),
    (Kind::Pod, ("", "v1", "Pod", "pods", true)),
    (Kind::Namespace, ("", "v1", "Namespace", "namespaces", false)),
    (Kind::PriorityClass, ("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses", false)),
    (Kind::Budget, ("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets", true)),
    (Kind::Claim, ("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", true)),
    (Kind::Volume, ("", "v1", "PersistentVolume", "persistentvolumes", false)),
    (Kind::StorageClass, ("storage.k8s.io", "v1", "StorageClass", "storageclasses", false)),
    (Kind::ReplicaSet, ("apps", "v1", "ReplicaSet", "replicasets", true)),
    (Kind::StatefulSet, ("apps", "v1", "StatefulSet", "statefulsets", true)),
    (Kind::DaemonSet, ("apps", "v1", "DaemonSet", "daemonsets", true)),
    (Kind::Job, ("batch", "v1", "Job", "jobs", true)),
    (Kind::PodGroup, ("scheduling.volcano.sh", "v1beta1", "PodGroup", "podgroups", true)),
    (Kind::CoGroup, ("scheduling.x-k8s.io", "v1alpha1", "PodGroup", "podgroups", true)),
    (Kind::Queue, ("scheduling.volcano.sh", "v1beta1", "Queue", "queues", false)),
    (Kind::HyperNode, ("topology.volcano.sh", "v1alpha1", "HyperNode", "hypernodes", false)),
];

impl Kind {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        KINDS.into_iter().map(|(kind, _)| kind)
    }

    pub(crate) fn find(api_version: &str, name: &str) -> Option<Self> {
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        KINDS.into_iter().find(|(_, row)| (row.0, row.2) == (group, name)).map(|(kind, _)| kind)
    }

    pub(crate) fn has_namespaces(self) -> bool {
        self.row().4
    }

    pub(crate) fn resource(self) -> ApiResource {
        let (group, version, kind, plural, _) = self.row();
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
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
}

impl Reference {
    pub(crate) fn to(kind: Kind, meta: &Meta) -> Self {
        Self::new(kind, &meta.namespace, &meta.name, &meta.uid)
    }

    pub(super) fn new(kind: Kind, namespace: &Name, name: &Name, uid: &Name) -> Self {
        let namespace = match kind.has_namespaces() {
            true if namespace.is_empty() => default_namespace(),
            true => namespace.clone(),
            false => Name::default(),
        };
        Self { kind, namespace, name: name.clone(), uid: uid.clone() }
    }

    pub(crate) fn key(&self) -> Name {
        key(&self.namespace, &self.name)
    }

    /// The API server allows only names that need no escaping here.
    pub(crate) fn path(&self, subresource: &str) -> String {
        let (group, version, _, plural, has_namespaces) = self.kind.row();
        let api = if group.is_empty() { "api".to_owned() } else { format!("apis/{group}") };
        let namespace =
            if has_namespaces { format!("namespaces/{}/", self.namespace) } else { String::new() };
        format!("/{api}/{version}/{namespace}{plural}/{}{subresource}", self.name)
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
