//! The objects that pods are read against.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use posse::{Labels, Name, Time};

use crate::dra::Catalog;
use crate::objects::provisioning::ProvisioningRequest;
use crate::objects::{
    Budget, CsiNode, HyperNode, Kind, Lease, Meta, Node, Owner, OwnerKey, PodGroup, PriorityClass, Queue,
    Reference, Workload,
};
use crate::storage::SharedStorage;
use crate::translate::topology::Topology;

#[derive(Default)]
pub(crate) struct World {
    /// The values of `schedulerName` that mean posse. The first signs its events.
    pub(crate) scheduler_names: Vec<Name>,
    pub(crate) nodes: HashMap<Name, Node>,
    pub(crate) csi_nodes: HashMap<Name, CsiNode>,
    pub(crate) namespaces: HashMap<Name, Labels>,
    /// The metadata of the namespaces that have keys of a gang.
    pub(crate) namespace_keys: HashMap<Name, Meta>,
    pub(crate) priority_classes: HashMap<Name, PriorityClass>,
    pub(crate) budgets: BTreeMap<Name, Budget>,
    pub(crate) storage: SharedStorage,
    pub(crate) devices: Catalog,
    /// PodGroups of all kinds, by the name of their gang.
    pub(crate) groups: HashMap<Name, (Reference, PodGroup)>,
    pub(crate) workloads: HashMap<Name, Workload>,
    pub(crate) queues: BTreeMap<Name, Queue>,
    pub(crate) hyper_nodes: BTreeMap<Name, HyperNode>,
    pub(crate) topology: Topology,
    /// Only those that posse has made.
    pub(crate) provisioning: BTreeMap<Name, ProvisioningRequest>,
    pub(crate) owners: HashMap<OwnerKey, Owner>,
    /// The kinds that posse may not list, and the kinds of owner that a dump lacks.
    pub(crate) unread: HashSet<Kind>,
    /// Volcano's scheduler has at most one in each namespace.
    pub(crate) volcano_leases: HashMap<Name, Lease>,
}

impl World {
    /// The disruption budgets that cover a pod, each with its key.
    pub(crate) fn budgets_of<'a>(&'a self, pod: &'a Meta) -> impl Iterator<Item = (&'a Name, &'a Budget)> {
        let budgets = self.budgets.range(Name::from(format!("{}/", pod.namespace))..);
        let local = budgets.take_while(|(_, budget)| budget.metadata.namespace == pod.namespace);
        local.filter(|(_, budget)| {
            budget.spec.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
        })
    }

    /// The class of this name, or else the global default.
    pub(crate) fn priority_class(&self, name: &str) -> Option<&PriorityClass> {
        let defaults = || self.priority_classes.values().filter(|class| class.global_default);
        self.priority_classes.get(name).or_else(|| defaults().min_by_key(|class| class.value))
    }

    pub(crate) fn is_silent(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| node.status.is_silent())
    }

    /// Whether Volcano's scheduler runs too, so that PodGroups and Queues with no pod of ours may be its.
    pub(crate) fn is_shared_with_volcano(&self, now: Time) -> bool {
        !self.scheduler_names.iter().any(|name| name == crate::objects::VOLCANO)
            && self.volcano_leases.values().any(|lease| lease.spec.is_held(now))
    }
}
