//! A heap of nodes by rank, in which any node can be changed or removed.

use posse_model::NodeId;

use crate::plugins::NodeRank;

const ABSENT: u32 = u32::MAX;

/// Where each node is in its heap, so that any can be changed or removed. The heaps of a view share one.
#[derive(Default)]
pub(super) struct Positions(Vec<u32>);

impl Positions {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn grow(&mut self, nodes: usize) {
        self.0.resize(nodes, ABSENT);
    }

    #[inline]
    fn of(&self, node: NodeId) -> Option<usize> {
        Some(self.0[node.index()]).filter(|at| *at != ABSENT).map(|at| at as usize)
    }
}

/// A max-heap of nodes.
#[derive(Default)]
pub(super) struct Heap {
    ranks: Vec<NodeRank>,
    /// Until a rank changes, only the best is in its place. A shape that comes once needs no more.
    is_ordered: bool,
}

impl Heap {
    #[inline]
    pub(super) fn best(&self) -> Option<NodeRank> {
        self.ranks.first().copied()
    }

    #[inline]
    pub(super) fn get(&self, node: NodeId, positions: &Positions) -> Option<NodeRank> {
        positions.of(node).map(|at| self.ranks[at])
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.ranks.iter().map(|rank| rank.node())
    }

    /// Adds a node's rank, or replaces it.
    #[inline]
    pub(super) fn put(&mut self, rank: NodeRank, positions: &mut Positions) {
        if let Some(at) = self.locate(rank.node(), positions) {
            return self.settle(at, rank, positions);
        }
        let last = self.ranks.len();
        self.ranks.push(rank);
        if self.is_ordered {
            self.settle(last, rank, positions);
        } else if rank > self.ranks[0] {
            self.set(last, self.ranks[0], positions);
            self.set(0, rank, positions);
        } else {
            self.set(last, rank, positions);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, node: NodeId, positions: &mut Positions) {
        let Some(at) = self.locate(node, positions) else { return };
        positions.0[node.index()] = ABSENT;
        if let Some(last) = self.ranks.pop().filter(|_| at < self.ranks.len()) {
            self.settle(at, last, positions);
        }
    }

    /// The position of a node that is about to change.
    #[inline]
    fn locate(&mut self, node: NodeId, positions: &mut Positions) -> Option<usize> {
        positions.of(node)?;
        if !self.is_ordered {
            self.order(positions);
        }
        positions.of(node)
    }

    #[cold]
    fn order(&mut self, positions: &mut Positions) {
        let loose =
            std::mem::replace(self, Self { ranks: Vec::with_capacity(self.ranks.len()), is_ordered: true });
        for (at, rank) in loose.ranks.into_iter().enumerate() {
            self.ranks.push(rank);
            self.settle(at, rank, positions);
        }
    }

    #[inline]
    fn settle(&mut self, mut at: usize, rank: NodeRank, positions: &mut Positions) {
        loop {
            let (ranks, parent, left) = (&self.ranks, at.saturating_sub(1) / 2, 2 * at + 1);
            let child = left + usize::from(left + 1 < ranks.len() && ranks[left + 1] > ranks[left]);
            let next = match () {
                () if at > 0 && ranks[parent] < rank => parent,
                () if child < ranks.len() && ranks[child] > rank => child,
                () => break,
            };
            self.set(at, ranks[next], positions);
            at = next;
        }
        self.set(at, rank, positions);
    }

    #[inline]
    fn set(&mut self, at: usize, rank: NodeRank, positions: &mut Positions) {
        self.ranks[at] = rank;
        positions.0[rank.node().index()] = at as u32;
    }
}
