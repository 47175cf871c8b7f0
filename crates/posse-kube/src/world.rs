//! The objects that pods are read against.

use std::collections::BTreeMap;

use foldhash::HashMap;
use posse::{Labels, Name};

use crate::objects::{Budget, HyperNode, Kind, Node, PodGroup, PriorityClass, Queue};
use crate::storage::SharedStorage;

#[derive(Default)]
pub(crate) struct World {
    pub(crate) nodes: HashMap<Name, Node>,
    pub(crate) namespaces: HashMap<Name, Labels>,
    pub(crate) priority_classes: HashMap<Name, PriorityClass>,
    pub(crate) budgets: BTreeMap<Name, Budget>,
    pub(crate) storage: SharedStorage,
    /// Of both kinds, by the name of their gang.
    pub(crate) groups: HashMap<Name, PodGroup>,
    pub(crate) queues: BTreeMap<Name, Queue>,
    pub(crate) hyper_nodes: BTreeMap<Name, HyperNode>,
    /// The UIDs of the workloads that state a gang size.
    pub(crate) owners: HashMap<(Kind, Name), Name>,
    /// By those UIDs.
    pub(crate) gang_sizes: HashMap<Name, u32>,
}

impl World {
    /// The disruption budgets of a namespace, each with its key.
    pub(crate) fn budgets_in(&self, namespace: &str) -> impl Iterator<Item = (&Name, &Budget)> {
        let budgets = self.budgets.range(Name::from(format!("{namespace}/"))..);
        budgets.take_while(move |(_, budget)| budget.metadata.namespace == namespace)
    }

    /// The class of this name, or else the global default.
    pub(crate) fn priority_class(&self, name: &str) -> Option<&PriorityClass> {
        let defaults = || self.priority_classes.values().filter(|class| class.global_default);
        self.priority_classes.get(name).or_else(|| defaults().min_by_key(|class| class.value))
    }
}
