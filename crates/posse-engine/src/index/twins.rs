//! *Twins* are nodes that are equal in resources, use and taints. All shapes share this index of them, so that a new
//! view counts and scores one node for a whole set.

use foldhash::{HashMap, HashSet};
use posse_model::NodeId;
use posse_model::cluster::block::{block_and_bit, first_of};
use posse_model::cluster::{DomainId, Store};
use smallvec::SmallVec;

use crate::state::Nodes;

/// The nodes of a smaller set are as quick to count one by one.
const FEWEST_TWINS: usize = 8;

/// The twins of one block that have the same narrowest domain.
#[derive(Clone, Copy)]
pub(super) struct Neighbours {
    pub(super) block: u32,
    pub(super) home: DomainId,
    pub(super) word: usize,
}

#[derive(Default)]
struct TwinSet {
    /// By ascending block. None is empty.
    members: SmallVec<[Neighbours; 1]>,
    size: usize,
}

impl TwinSet {
    fn any_node(&self) -> Option<NodeId> {
        self.members.first().map(|first| first_of(first.block as usize, first.word))
    }

    /// The place of the first members of a block that pass a test, or else where such would go.
    fn find(&self, block: usize, passes: impl Fn(&Neighbours) -> bool) -> Result<usize, usize> {
        let start = self.members.partition_point(|members| (members.block as usize) < block);
        let mut in_block = self.members[start..].iter().take_while(|members| members.block as usize == block);
        in_block.position(passes).map(|at| start + at).ok_or(start)
    }

    fn add(&mut self, node: NodeId, home: DomainId) {
        let (block, bit) = block_and_bit(node);
        match self.find(block, |members| members.home == home) {
            Ok(at) => self.members[at].word |= bit,
            Err(at) => self.members.insert(at, Neighbours { block: block as u32, home, word: bit }),
        }
        self.size += 1;
    }

    fn remove(&mut self, node: NodeId) {
        let (block, bit) = block_and_bit(node);
        let Ok(at) = self.find(block, |members| members.word & bit != 0) else { return };
        self.members[at].word &= !bit;
        if self.members[at].word == 0 {
            self.members.remove(at);
        }
        self.size -= 1;
    }
}

#[derive(Default)]
pub(super) struct Twins {
    /// By fingerprint. A node that has a set's fingerprint and is no twin of its members is in no set.
    sets: HashMap<u64, TwinSet>,
    large_sets: HashSet<u64>,
    /// By node, as it was last seen.
    fingerprints: Vec<u64>,
    journal_position: u64,
}

impl Twins {
    /// The sets that are worth counting as one.
    pub(super) fn large_sets(&self) -> impl Iterator<Item = &[Neighbours]> {
        self.large_sets.iter().map(|fingerprint| &self.sets[fingerprint].members[..])
    }

    pub(super) fn follow(&mut self, nodes: &Nodes) {
        let store = &nodes.store;
        self.fingerprints.resize(store.id_bound(), 0);
        let since = std::mem::replace(&mut self.journal_position, nodes.room.position());
        // All leave before any joins, so that none is compared with a member that has changed.
        nodes.room.each_since(since, |node| self.leave(node));
        nodes.room.each_since(since, |node| self.join(node, store));
    }

    fn leave(&mut self, node: NodeId) {
        let fingerprint = self.fingerprints[node.index()];
        let Some(set) = self.sets.get_mut(&fingerprint) else { return };
        set.remove(node);
        if set.size == FEWEST_TWINS - 1 {
            self.large_sets.remove(&fingerprint);
        } else if set.size == 0 {
            self.sets.remove(&fingerprint);
        }
    }

    fn join(&mut self, node: NodeId, store: &Store) {
        if !store.nodes().contains(node) {
            return;
        }
        let fingerprint = store.fingerprint(node);
        self.fingerprints[node.index()] = fingerprint;
        let set = self.sets.entry(fingerprint).or_default();
        if set.any_node().is_none_or(|member| store.are_twins(member, node)) {
            set.add(node, store.topology().home(node));
            if set.size == FEWEST_TWINS {
                self.large_sets.insert(fingerprint);
            }
        }
    }
}
