//! Nodes as requests change them. A cordon lasts until a request says otherwise.

use std::collections::HashMap;

use posse::plugin::Cluster;
use posse::{Name, Node};

/// A node that a request adds or replaces.
#[derive(Clone)]
pub(crate) struct NodeUpdate {
    pub(crate) node: Node,
    /// False if the request leaves `cordoned` out.
    pub(crate) states_cordon: bool,
}

/// The nodes as the changes of one request leave them.
pub(crate) struct Nodes {
    before: Cluster,
    /// `None` for a node that the request has removed.
    changed: HashMap<Name, Option<Node>>,
}

impl Nodes {
    pub(crate) fn new(before: Cluster) -> Self {
        Self { before, changed: HashMap::new() }
    }

    pub(crate) fn put(&mut self, NodeUpdate { node, states_cordon }: NodeUpdate) -> Node {
        let keeps_cordon = !states_cordon && self.get(node.name()).is_some_and(Node::is_cordoned);
        self.set(if keeps_cordon { node.cordoned(true) } else { node })
    }

    /// `None` if there is no such node.
    pub(crate) fn cordon(&mut self, name: &str, is_cordoned: bool) -> Option<Node> {
        let node = self.get(name)?.clone();
        Some(self.set(node.cordoned(is_cordoned)))
    }

    pub(crate) fn remove(&mut self, name: &Name) {
        self.changed.insert(name.clone(), None);
    }

    fn get(&self, name: &str) -> Option<&Node> {
        match self.changed.get(name) {
            Some(changed) => changed.as_ref(),
            None => self.before.find(name).map(|id| self.before.node(id)),
        }
    }

    fn set(&mut self, node: Node) -> Node {
        self.changed.insert(node.name().clone(), Some(node.clone()));
        node
    }
}
