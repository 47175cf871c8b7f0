//! A view's nodes in score order, cell by cell. Scoring waits until a search needs the cell.

use posse_model::NodeId;

use super::heap::{Heap, Positions};
use super::node_states::NodeStates;
use super::twins::{BLOCK, block_and_bit, first_of, nodes_of};
use crate::plugins::{NodeRank, Plugins, Scorers};

/// Nodes per call to a scorer, so that its scratch space stays in the processor's cache.
const SCORE_BATCH: usize = 1024;

#[derive(Default)]
struct CellOrder {
    heap: Heap,
    to_score: Vec<NodeId>,
    /// Whether every score in the heap is outdated.
    is_stale: bool,
}

#[derive(Clone, Copy, Default)]
struct RankBlock {
    to_score: usize,
    /// Nodes that cannot be their cell's best, since a twin with a lower id is ranked.
    shadowed: usize,
}

#[derive(Default)]
pub(super) struct Ranks {
    /// By cell.
    orders: Vec<CellOrder>,
    blocks: Vec<RankBlock>,
    positions: Positions,
    /// The plugins' score epoch, and a rank that no node exceeds in it.
    epoch: Option<(u64, NodeRank)>,
}

impl Ranks {
    pub(super) fn grow(&mut self, nodes: usize) {
        self.blocks.resize(nodes.div_ceil(BLOCK), RankBlock::default());
        self.positions.grow(nodes);
    }

    pub(super) fn cells(&self) -> u32 {
        self.orders.len() as u32
    }

    pub(super) fn add_cell(&mut self) {
        self.orders.push(CellOrder::default());
    }

    #[inline]
    pub(super) fn add_twins(&mut self, block: usize, twins: usize, cell: u32) {
        self.outdate(first_of(block, twins), cell);
        self.blocks[block].shadowed |= twins & (twins - 1);
    }

    /// Gives each node of a block a rank of its own from now on.
    #[inline]
    pub(super) fn part_twins(&mut self, block: usize, nodes: &NodeStates) {
        if self.blocks[block].shadowed != 0 {
            self.part(block, nodes);
        }
    }

    #[cold]
    fn part(&mut self, block: usize, nodes: &NodeStates) {
        for node in nodes_of(block, std::mem::take(&mut self.blocks[block].shadowed)) {
            self.outdate(node, nodes.cell_of(node));
        }
    }

    pub(super) fn part_all_twins(&mut self, nodes: &NodeStates) {
        (0..self.blocks.len()).for_each(|block| self.part_twins(block, nodes));
    }

    #[inline]
    pub(super) fn outdate(&mut self, node: NodeId, cell: u32) {
        let (block, bit) = block_and_bit(node);
        if self.blocks[block].to_score & bit == 0 {
            self.blocks[block].to_score |= bit;
            self.orders[cell as usize].to_score.push(node);
        }
    }

    /// Takes a node out of a cell that it may be in.
    pub(super) fn remove(&mut self, node: NodeId, cell: u32) {
        let (block, bit) = block_and_bit(node);
        if self.blocks[block].to_score & bit != 0 {
            self.blocks[block].to_score &= !bit;
            self.orders[cell as usize].to_score.retain(|other| *other != node);
        }
        self.orders[cell as usize].heap.remove(node, &mut self.positions);
    }

    pub(super) fn forget_scores(&mut self) {
        self.epoch = None;
    }

    /// Takes in what has changed of the scorers, and returns a rank that no node exceeds.
    #[inline]
    pub(super) fn renew(
        &mut self,
        plugins: &mut Plugins,
        scorers: &Scorers<'_>,
        nodes: &NodeStates,
    ) -> NodeRank {
        if let Some((_, ceiling)) = self.epoch.filter(|(epoch, _)| *epoch == plugins.score_epoch) {
            return ceiling;
        }
        let (epoch, (ceiling, tells_twins_apart)) = (plugins.score_epoch, plugins.score_outlook(scorers));
        if tells_twins_apart {
            self.part_all_twins(nodes);
        }
        self.orders.iter_mut().for_each(|order| order.is_stale = true);
        self.epoch.insert((epoch, ceiling)).1
    }

    #[inline]
    pub(super) fn is_current(&self, cell: u32) -> bool {
        let order = &self.orders[cell as usize];
        !order.is_stale && order.to_score.is_empty()
    }

    pub(super) fn score(
        &mut self,
        cell: u32,
        plugins: &mut Plugins,
        scorers: &Scorers<'_>,
        nodes: &NodeStates,
    ) {
        let order = &mut self.orders[cell as usize];
        let mut to_score = std::mem::take(&mut order.to_score);
        if std::mem::take(&mut order.is_stale) {
            to_score.extend(order.heap.nodes().filter(|node| {
                let (block, bit) = block_and_bit(*node);
                self.blocks[block].to_score & bit == 0
            }));
        }
        to_score.retain(|node| {
            let ((block, bit), has_room) = (block_and_bit(*node), nodes.get(*node).slots() > 0);
            self.blocks[block].to_score &= !bit;
            if !has_room {
                order.heap.remove(*node, &mut self.positions);
            }
            has_room
        });
        for batch in to_score.chunks(SCORE_BATCH) {
            plugins.rank_nodes(scorers, batch, |rank| order.heap.put(rank, &mut self.positions));
        }
        to_score.clear();
        to_score.shrink_to(SCORE_BATCH);
        order.to_score = to_score;
    }

    #[inline]
    pub(super) fn best(&self, cell: u32) -> Option<NodeRank> {
        self.orders[cell as usize].heap.best()
    }

    #[inline]
    pub(super) fn of(&self, node: NodeId, cell: u32) -> Option<NodeRank> {
        self.orders[cell as usize].heap.get(node, &self.positions)
    }
}
