//! A search's way to a shape's best nodes.

use posse_model::NodeId;
use posse_model::cluster::Topology;
use posse_model::cluster::block::block_and_bit;

use super::Shape;
use super::node_states::{Cell, NodeState};
use super::ranks::Ranks;
use crate::plugins::{NodeRank, Plugins, Scorers};
use crate::state::Nodes;

pub(crate) struct NodeRanker<'a> {
    ranks: &'a mut Ranks,
    nodes: &'a [NodeState],
    topology: &'a Topology,
    plugins: &'a mut Plugins,
    scorers: Scorers<'a>,
    /// No node ranks higher.
    pub(crate) ceiling: NodeRank,
}

impl Shape {
    /// Brings the room up to date. [`Shapes::open_view`](super::Shapes::open_view) must have been called in this search.
    #[inline]
    pub(crate) fn ranker<'a>(&'a mut self, nodes: &'a Nodes, plugins: &'a mut Plugins) -> NodeRanker<'a> {
        self.refresh(nodes);
        let view = self.view.as_deref_mut().expect("the search opened the view");
        let scorers =
            Scorers { plugins: self.plugins, given: &self.given, cluster: &nodes.store, task: &self.task };
        let topology = nodes.store.topology();
        let ceiling = view.ranks.renew(plugins, &scorers, &view.nodes, topology);
        NodeRanker { ranks: &mut view.ranks, nodes: &view.nodes, topology, plugins, scorers, ceiling }
    }

    /// The rank that a [`NodeRanker`] gave to a node with room.
    #[inline]
    pub(crate) fn rank_of(&self, node: NodeId, topology: &Topology) -> Option<NodeRank> {
        self.view().ranks.of(node, self.view().nodes[node.index()].cell(topology))
    }
}

impl NodeRanker<'_> {
    /// Whether a cell's best node is known without a call to a scorer.
    #[inline]
    pub(crate) fn knows(&self, cell: Cell) -> bool {
        self.ranks.is_current(cell)
    }

    #[inline]
    pub(crate) fn best_in(&mut self, cell: Cell) -> Option<NodeRank> {
        if !self.knows(cell) {
            self.ranks.score(cell, self.plugins, &self.scorers, self.nodes);
        }
        self.ranks.best(cell)
    }

    /// `None` if the node has no room.
    #[inline]
    pub(crate) fn rank(&mut self, node: NodeId) -> Option<NodeRank> {
        let cell = Some(self.nodes[node.index()]).filter(|state| state.slots() > 0)?.cell(self.topology);
        self.ranks.part_twins(block_and_bit(node).0, self.nodes, self.topology);
        self.best_in(cell);
        self.ranks.of(node, cell)
    }

    pub(crate) fn rank_all(&mut self) {
        self.ranks.part_all_twins(self.nodes, self.topology);
        for cell in Cell::all(self.topology) {
            self.best_in(cell);
        }
    }
}
