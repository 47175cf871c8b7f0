//! Twins: nodes of one block that are equal in resources, use, taints and place. A new view counts one for all.

use std::ops::Range;

use posse_model::NodeId;
use posse_model::cluster::{DeviceAsk, Store};

use crate::state::Nodes;

/// Nodes with consecutive ids, as many as a word has bits.
pub(super) const BLOCK: usize = usize::BITS as usize;

#[inline]
pub(super) fn block_and_bit(node: NodeId) -> (usize, usize) {
    (node.index() / BLOCK, 1 << (node.index() % BLOCK))
}

/// The nodes of a block's word, by ascending id.
#[inline]
pub(super) fn nodes_of(block: usize, mut word: usize) -> impl Iterator<Item = NodeId> {
    std::iter::from_fn(move || {
        let node = (word != 0).then(|| first_of(block, word));
        word &= word.wrapping_sub(1);
        node
    })
}

/// The indices of those nodes, as runs of consecutive ones.
#[inline]
pub(super) fn runs_of(block: usize, mut word: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = (word != 0).then(|| word.trailing_zeros())?;
        let end = start + (word >> start).trailing_ones();
        word &= usize::MAX.unbounded_shl(end);
        Some(block * BLOCK + start as usize..block * BLOCK + end as usize)
    })
}

#[inline]
pub(super) fn first_of(block: usize, word: usize) -> NodeId {
    Store::node_id((block * BLOCK) as u32 + word.trailing_zeros())
}

struct TwinSet {
    nodes: usize,
    fingerprint: u64,
}

#[derive(Default)]
struct TwinBlock {
    sets: Vec<TwinSet>,
    /// The nodes with something free on a device. On a busy cluster most have nothing.
    with_free_devices: usize,
}

#[derive(Default)]
pub(super) struct Twins {
    blocks: Vec<TwinBlock>,
    journal_position: u64,
}

impl Twins {
    /// The sets of twins, as words, among those of a block's nodes that may have room on their devices.
    #[inline]
    pub(super) fn sets(&self, block: usize, among: usize, ask: DeviceAsk) -> impl Iterator<Item = usize> {
        let TwinBlock { sets, with_free_devices } = &self.blocks[block];
        let among = if ask == DeviceAsk::None { among } else { among & with_free_devices };
        let sets = if among == 0 { &[] } else { &sets[..] };
        sets.iter().map(move |set| set.nodes & among).filter(|set| *set != 0)
    }

    pub(super) fn follow(&mut self, nodes: &Nodes) {
        let store = &nodes.store;
        self.blocks.resize_with(store.id_bound().div_ceil(BLOCK), TwinBlock::default);
        let mut changed = vec![0; self.blocks.len()];
        let since = std::mem::replace(&mut self.journal_position, nodes.room.position());
        nodes.room.each_since(since, |node| {
            let (block, bit) = block_and_bit(node);
            changed[block] |= bit;
        });
        for (block, (TwinBlock { sets, with_free_devices }, changed)) in
            self.blocks.iter_mut().zip(changed).enumerate()
        {
            if changed == 0 {
                continue;
            }
            *with_free_devices &= !changed;
            sets.retain_mut(|set| {
                set.nodes &= !changed;
                set.nodes != 0
            });
            for node in nodes_of(block, changed & Store::word(store.nodes(), block)) {
                let (fingerprint, (_, bit)) = (store.fingerprint(node), block_and_bit(node));
                *with_free_devices |= if store.may_have_free_devices(node) { bit } else { 0 };
                let is_twin = |set: &&mut TwinSet| {
                    set.fingerprint == fingerprint && store.are_twins(first_of(block, set.nodes), node)
                };
                match sets.iter_mut().find(is_twin) {
                    Some(set) => set.nodes |= bit,
                    None => sets.push(TwinSet { nodes: bit, fingerprint }),
                }
            }
        }
    }
}
