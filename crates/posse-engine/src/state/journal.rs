//! Lets each cache find the nodes that have changed since it last looked.

use multiversion::multiversion;
use posse_model::NodeId;
use posse_model::cluster::block::{self, BLOCK, block_and_bit};

const MIN_ENTRIES_KEPT: usize = 4096;

/// Which nodes changed, in order. Each cache keeps its own position, so its work follows change.
#[derive(Debug, Default)]
pub(crate) struct Journal {
    entries: Vec<NodeId>,
    /// The position of the first entry that is still kept.
    start: u64,
    /// For each node, the position after its latest entry. It has whole blocks.
    latest: Vec<u64>,
}

impl Journal {
    #[inline]
    pub(crate) fn position(&self) -> u64 {
        self.start + self.entries.len() as u64
    }

    #[inline]
    pub(crate) fn note(&mut self, node: NodeId) {
        if self.latest.len() <= node.index() {
            self.latest.resize((node.index() + 1).next_multiple_of(BLOCK), 0);
        }
        self.entries.push(node);
        self.latest[node.index()] = self.position();
        let kept = self.latest.len().max(MIN_ENTRIES_KEPT);
        if self.entries.len() > 2 * kept {
            self.entries.drain(..kept);
            self.start += kept as u64;
        }
    }

    #[inline]
    pub(crate) fn has_changed(&self, node: NodeId, since: u64) -> bool {
        self.latest.get(node.index()).is_some_and(|latest| *latest > since)
    }

    /// Visits each node that changed after `since`, once.
    #[inline]
    pub(crate) fn each_since(&self, since: u64, mut visit: impl FnMut(NodeId)) {
        match since.checked_sub(self.start) {
            Some(skipped) => {
                for (node, after) in self.entries[skipped as usize..].iter().zip(since + 1..) {
                    if self.latest[node.index()] == after {
                        visit(*node);
                    }
                }
            }
            None => {
                let changed = (0..).zip(&self.latest).filter(|(_, latest)| **latest > since);
                changed.for_each(|(index, _)| visit(posse_model::cluster::Store::node_id(index)));
            }
        }
    }

    /// The same by block and word. A block may come more than once, with other nodes.
    #[inline]
    pub(crate) fn each_block_since(&self, since: u64, mut visit: impl FnMut(usize, usize)) {
        let blocks = self.latest.as_chunks().0;
        if self.position() - since <= blocks.len() as u64 {
            return self.each_since(since, |node| {
                let (block, bit) = block_and_bit(node);
                visit(block, bit);
            });
        }
        // A look at a whole block takes about as long as one entry does.
        for (block, latest) in blocks.iter().enumerate() {
            match changed_since(latest, since) {
                0 => {}
                word => visit(block, word),
            }
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn changed_since(latest: &[u64; BLOCK], since: u64) -> usize {
    block::word(latest, |latest| *latest > since)
}

#[cfg(test)]
mod tests {
    use super::*;
    use posse_model::cluster::Store;

    #[test]
    fn a_reader_that_fell_behind_the_kept_entries_still_sees_each_change_once() {
        let mut journal = Journal::default();
        journal.note(Store::node_id(9));
        let since = journal.position();
        journal.note(Store::node_id(5));
        for noise in [0, 3 * MIN_ENTRIES_KEPT] {
            (0..=noise).for_each(|_| journal.note(Store::node_id(7)));
            let mut seen = Vec::new();
            journal.each_since(since, |node| seen.push(node.index()));
            assert_eq!(seen, [5, 7]);
            let mut word = 0;
            journal.each_block_since(since, |_, nodes| word += nodes);
            assert_eq!(word, 1 << 5 | 1 << 7);
        }
        assert!(journal.entries.len() <= 2 * MIN_ENTRIES_KEPT);
    }
}
