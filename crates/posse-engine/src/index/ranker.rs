//! A search's way to a shape's best nodes.

use posse_model::NodeId;

use super::Shape;
use super::node_states::NodeStates;
use super::ranks::Ranks;
use super::twins::block_and_bit;
use crate::plugins::{NodeRank, Plugins, Scorers};
use crate::state::Nodes;

pub(crate) struct NodeRanker<'a> {
    ranks: &'a mut Ranks,
    nodes: &'a NodeStates,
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
        let ceiling = view.ranks.renew(plugins, &scorers, &view.nodes);
        NodeRanker { ranks: &mut view.ranks, nodes: &view.nodes, plugins, scorers, ceiling }
    }

    /// The rank that a [`NodeRanker`] gave to a node with room.
    #[inline]
    pub(crate) fn rank_of(&self, node: NodeId) -> Option<NodeRank> {
        self.view().ranks.of(node, self.view().nodes.cell_of(node))
    }
}

impl NodeRanker<'_> {
    /// Whether a cell's best node is known without a call to a scorer.
    #[inline]
    pub(crate) fn knows(&self, cell: u32) -> bool {
        self.ranks.is_current(cell)
    }

    #[inline]
    pub(crate) fn best_in(&mut self, cell: u32) -> Option<NodeRank> {
        if !self.knows(cell) {
            self.ranks.score(cell, self.plugins, &self.scorers, self.nodes);
        }
        self.ranks.best(cell)
    }

    /// `None` if the node has no room.
    #[inline]
    pub(crate) fn rank(&mut self, node: NodeId) -> Option<NodeRank> {
        let cell = self.nodes.cell(Some(self.nodes.get(node)).filter(|state| state.slots() > 0)?);
        self.ranks.part_twins(block_and_bit(node).0, self.nodes);
        self.best_in(cell);
        self.ranks.of(node, cell)
    }

    pub(crate) fn rank_all(&mut self) {
        self.ranks.part_all_twins(self.nodes);
        for cell in 0..self.ranks.cells() {
            self.best_in(cell);
        }
    }
}
