//! Nodes as requests change them. A cordon lasts until a request says otherwise.

use std::collections::HashMap;

use posse::plugin::Cluster;
use posse::{Name, Node, Serviced};

use crate::leases::Leases;

/// A node that a request adds or replaces.
#[derive(Clone)]
pub(crate) struct NodeUpdate {
    pub(crate) node: Node,
    /// False if the request leaves `cordoned` out.
    pub(crate) states_cordon: bool,
}

/// The nodes as the changes of one request leave them.
pub(crate) struct Nodes<'a> {
    leases: &'a Leases,
    before: Cluster,
    /// `None` for a node that the request has removed.
    changed: HashMap<Name, Option<Node>>,
}

impl<'a> Nodes<'a> {
    pub(crate) fn new(before: Cluster, leases: &'a Leases) -> Self {
        Self { leases, before, changed: HashMap::new() }
    }

    pub(crate) fn put(&mut self, NodeUpdate { node, states_cordon }: NodeUpdate) -> Node {
        let keeps_cordon = !states_cordon
            && self.get(node.name()).or(self.leases.lost(node.name())).is_some_and(Node::is_cordoned);
        // A lost node that comes back takes no work until its agent has renewed its lease.
        let is_ready = self.get(node.name()).map_or(self.leases.lost(node.name()).is_none(), Node::is_ready);
        self.set(if keeps_cordon { node.cordoned(true) } else { node }.ready(is_ready))
    }

    pub(crate) fn cordon(&mut self, name: &str, is_cordoned: bool) {
        self.get(name).cloned().map(|node| self.set(node.cordoned(is_cordoned)));
    }

    pub(crate) fn remove(&mut self, name: &Name) {
        self.changed.insert(name.clone(), None);
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Node> {
        match self.changed.get(name) {
            Some(changed) => changed.as_ref(),
            None => self.before.find(name).map(|id| self.before.node(id)),
        }
    }

    pub(crate) fn has_any(&self, serviced: &Serviced) -> bool {
        let known = self.before.nodes().iter().map(|id| self.before.node(id).name());
        known.chain(self.changed.keys()).filter_map(|name| self.get(name)).any(|node| serviced.includes(node))
    }

    fn set(&mut self, node: Node) -> Node {
        self.changed.insert(node.name().clone(), Some(node.clone()));
        node
    }
}
