//! The pool of each node, and the nodes of each pool.

use posse_model::cluster::Store;
use posse_model::config::{PoolId, Pools};
use posse_model::{NodeId, NodeSet};

/// Which pool each node is in. It is empty while no pool is configured.
#[derive(Clone, Default)]
pub(crate) struct PoolMap {
    pub(crate) config: Pools,
    of_node: Vec<PoolId>,
    /// By pool.
    nodes: Vec<NodeSet>,
}

impl PoolMap {
    pub(super) fn new(config: Pools, store: &Store) -> Self {
        let mut map = Self { nodes: vec![NodeSet::new(); config.ids().len()], of_node: Vec::new(), config };
        store.nodes().iter().for_each(|node| map.sort(node, store));
        map
    }

    #[inline]
    pub(crate) fn of(&self, node: NodeId) -> PoolId {
        self.of_node.get(node.index()).copied().unwrap_or(PoolId::NONE)
    }

    pub(crate) fn nodes(&self, pool: PoolId) -> &NodeSet {
        &self.nodes[usize::from(pool.0)]
    }

    /// Puts a node that came or changed in its pool, and takes out one that left.
    pub(super) fn sort(&mut self, id: NodeId, store: &Store) {
        if self.config.is_empty() {
            return;
        }
        let pool = store.shared_node(id).map(|node| self.config.of_node(node));
        self.of_node.resize(store.id_bound(), PoolId::NONE);
        let before = std::mem::replace(&mut self.of_node[id.index()], pool.unwrap_or(PoolId::NONE));
        self.nodes[usize::from(before.0)].set(id, false);
        pool.into_iter().for_each(|pool| self.nodes[usize::from(pool.0)].set(id, true));
    }
}
