//! A view's nodes in score order, cell by cell. Scoring waits until a search needs the cell.

use posse_model::NodeId;
use posse_model::cluster::block::{BLOCK, block_and_bit, first_of, nodes_of};
use posse_model::cluster::{Store, Topology};

use super::heap::{Heap, Positions};
use super::node_states::{Cell, NodeState};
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
    /// Those of them whose ranked twin is in another block.
    distant: usize,
}

#[derive(Default)]
pub(super) struct Ranks {
    /// By cell.
    orders: Vec<CellOrder>,
    blocks: Vec<RankBlock>,
    positions: Positions,
    has_distant_twins: bool,
    /// The plugins' score epoch, and a rank that no node exceeds in it.
    epoch: Option<(u64, NodeRank)>,
}

impl Ranks {
    #[inline]
    pub(super) fn grow(&mut self, store: &Store) {
        let cells = Cell::all(store.topology()).len();
        if self.positions.len() < store.id_bound() || self.orders.len() < cells {
            self.orders.resize_with(cells, CellOrder::default);
            self.blocks.resize(store.id_bound().div_ceil(BLOCK), RankBlock::default());
            self.positions.grow(store.id_bound());
        }
    }

    /// Has the first of some twins scored for all. `has_earlier_twin` says that one in an earlier block stands for that too.
    #[inline]
    pub(super) fn add_twins(&mut self, block: usize, twins: usize, cell: Cell, has_earlier_twin: bool) {
        let later = twins & (twins - 1);
        if has_earlier_twin {
            self.blocks[block].shadowed |= twins;
            self.blocks[block].distant |= twins & !later;
            self.has_distant_twins = true;
        } else {
            self.blocks[block].shadowed |= later;
            self.outdate(first_of(block, twins), cell);
        }
    }

    /// Has no node stand for one in another block from now on. It comes before any node changes.
    #[inline]
    pub(super) fn part_distant_twins(&mut self, nodes: &[NodeState], topology: &Topology) {
        if std::mem::take(&mut self.has_distant_twins) {
            (0..self.blocks.len())
                .for_each(|block| self.part(block, self.blocks[block].distant, nodes, topology));
        }
    }

    /// Gives each node of a block a rank of its own from now on.
    #[inline]
    pub(super) fn part_twins(&mut self, block: usize, nodes: &[NodeState], topology: &Topology) {
        if self.blocks[block].shadowed != 0 {
            self.part(block, usize::MAX, nodes, topology);
        }
    }

    pub(super) fn part_all_twins(&mut self, nodes: &[NodeState], topology: &Topology) {
        (0..self.blocks.len()).for_each(|block| self.part_twins(block, nodes, topology));
    }

    #[cold]
    fn part(&mut self, block: usize, among: usize, nodes: &[NodeState], topology: &Topology) {
        let parted = self.blocks[block].shadowed & among;
        self.blocks[block].shadowed &= !parted;
        nodes_of(block, parted).for_each(|node| self.outdate(node, nodes[node.index()].cell(topology)));
    }

    #[inline]
    pub(super) fn outdate(&mut self, node: NodeId, cell: Cell) {
        let (block, bit) = block_and_bit(node);
        if self.blocks[block].to_score & bit == 0 {
            self.blocks[block].to_score |= bit;
            self.orders[cell.index()].to_score.push(node);
        }
    }

    /// Takes a node out of a cell that it may be in.
    pub(super) fn remove(&mut self, node: NodeId, cell: Cell) {
        let (block, bit) = block_and_bit(node);
        if self.blocks[block].to_score & bit != 0 {
            self.blocks[block].to_score &= !bit;
            self.orders[cell.index()].to_score.retain(|other| *other != node);
        }
        self.orders[cell.index()].heap.remove(node, &mut self.positions);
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
        nodes: &[NodeState],
        topology: &Topology,
    ) -> NodeRank {
        if let Some((_, ceiling)) = self.epoch.filter(|(epoch, _)| *epoch == plugins.score_epoch) {
            return ceiling;
        }
        let (epoch, (ceiling, tells_twins_apart)) = (plugins.score_epoch, plugins.score_outlook(scorers));
        if tells_twins_apart {
            self.part_all_twins(nodes, topology);
        }
        self.orders.iter_mut().for_each(|order| order.is_stale = true);
        self.epoch.insert((epoch, ceiling)).1
    }

    #[inline]
    pub(super) fn is_current(&self, cell: Cell) -> bool {
        let order = &self.orders[cell.index()];
        !order.is_stale && order.to_score.is_empty()
    }

    pub(super) fn score(
        &mut self,
        cell: Cell,
        plugins: &mut Plugins,
        scorers: &Scorers<'_>,
        nodes: &[NodeState],
    ) {
        let order = &mut self.orders[cell.index()];
        let mut to_score = std::mem::take(&mut order.to_score);
        if std::mem::take(&mut order.is_stale) {
            to_score.extend(order.heap.nodes().filter(|node| {
                let (block, bit) = block_and_bit(*node);
                self.blocks[block].to_score & bit == 0
            }));
        }
        to_score.retain(|node| {
            let ((block, bit), has_room) = (block_and_bit(*node), nodes[node.index()].slots() > 0);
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
    pub(super) fn best(&self, cell: Cell) -> Option<NodeRank> {
        self.orders[cell.index()].heap.best()
    }

    #[inline]
    pub(super) fn of(&self, node: NodeId, cell: Cell) -> Option<NodeRank> {
        self.orders[cell.index()].heap.get(node, &self.positions)
    }
}
