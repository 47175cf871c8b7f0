//! A *block* is as many nodes with consecutive ids as a word has bits. A *word* stands for some of them, one bit each.

use std::ops::Range;

use crate::{NodeId, NodeSet};

/// How many nodes a block has.
pub const BLOCK: usize = usize::BITS as usize;

/// A node's block, and the word that has only that node.
#[inline]
pub fn block_and_bit(node: NodeId) -> (usize, usize) {
    (node.index() / BLOCK, 1 << (node.index() % BLOCK))
}

/// The nodes that a set has in a block.
#[inline]
pub fn word_of(nodes: &NodeSet, block: usize) -> usize {
    nodes.0.as_slice().get(block).copied().unwrap_or(0)
}

/// The first node of a word that is not 0.
#[inline]
pub fn first_of(block: usize, word: usize) -> NodeId {
    NodeId((block * BLOCK) as u32 + word.trailing_zeros())
}

/// The nodes of a word, by ascending id.
#[inline]
pub fn nodes_of(block: usize, word: usize) -> impl Iterator<Item = NodeId> {
    bits(word).map(move |bit| NodeId((block * BLOCK + bit) as u32))
}

/// The indices of those nodes, as runs of consecutive ones.
#[inline]
pub fn runs_of(block: usize, mut word: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = (word != 0).then(|| word.trailing_zeros())?;
        let end = start + (word >> start).trailing_ones();
        word &= usize::MAX.unbounded_shl(end);
        Some(block * BLOCK + start as usize..block * BLOCK + end as usize)
    })
}

/// The word of the nodes whose values pass a test.
#[inline(always)]
pub fn word<T>(values: &[T; BLOCK], passes: impl Fn(&T) -> bool) -> usize {
    values.iter().enumerate().fold(0, |word, (bit, value)| word | usize::from(passes(value)) << bit)
}

/// The places of a word's bits, from the lowest.
#[inline]
pub(super) fn bits(mut word: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

/// The values of the block that begins at `start`, in a page's column.
#[inline(always)]
pub(super) fn of<T>(column: &[T; super::PAGE], start: usize) -> &[T; BLOCK] {
    &column.as_chunks().0[start / BLOCK]
}
