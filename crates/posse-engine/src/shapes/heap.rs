use posse_model::NodeId;

use crate::plugins::NodeRank;

/// A max-heap of nodes that reports where each one moves, so that any can be changed or removed.
#[derive(Default)]
pub(super) struct Heap(Vec<NodeRank>);

impl Heap {
    #[inline]
    pub(super) fn best(&self) -> Option<NodeRank> {
        self.0.first().copied()
    }

    #[inline]
    pub(super) fn get(&self, at: u32) -> NodeRank {
        self.0[at as usize]
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().map(|rank| rank.node())
    }

    /// Replaces the rank at a position, or adds it.
    #[inline]
    pub(super) fn put(&mut self, at: Option<u32>, rank: NodeRank, moved: impl FnMut(NodeId, u32)) {
        let at = at.map_or(self.0.len(), |at| at as usize);
        if at == self.0.len() {
            self.0.push(rank);
        }
        self.settle(at, rank, moved);
    }

    #[inline]
    pub(super) fn remove(&mut self, at: u32, moved: impl FnMut(NodeId, u32)) {
        if let Some(last) = self.0.pop().filter(|_| (at as usize) < self.0.len()) {
            self.settle(at as usize, last, moved);
        }
    }

    #[inline]
    fn settle(&mut self, mut at: usize, rank: NodeRank, mut moved: impl FnMut(NodeId, u32)) {
        let ranks = &mut self.0[..];
        loop {
            let (parent, left) = (at.saturating_sub(1) / 2, 2 * at + 1);
            let child = left + usize::from(left + 1 < ranks.len() && ranks[left + 1] > ranks[left]);
            let next = match () {
                () if at > 0 && ranks[parent] < rank => parent,
                () if child < ranks.len() && ranks[child] > rank => child,
                () => break,
            };
            ranks[at] = ranks[next];
            moved(ranks[at].node(), at as u32);
            at = next;
        }
        ranks[at] = rank;
        moved(rank.node(), at as u32);
    }
}
