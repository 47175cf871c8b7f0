//! The nodes as hosts describe them, indexed by label and by name.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::PAGE;
use crate::{Name, Node, NodeId, Requirement};

const WORD_BITS: usize = usize::BITS as usize;
pub(super) const WORDS: usize = PAGE / WORD_BITS;
type Bits = [usize; WORDS];

#[derive(Clone)]
pub(super) struct NodePage {
    nodes: Vec<Option<Arc<Node>>>,
    by_label: HashMap<Name, HashMap<Name, Bits>>,
}

impl NodePage {
    pub(super) fn new() -> Self {
        Self { nodes: vec![None; PAGE], by_label: HashMap::default() }
    }

    #[inline]
    pub(super) fn get(&self, at: usize) -> Option<&Arc<Node>> {
        self.nodes[at].as_ref()
    }

    pub(super) fn replace(&mut self, at: usize, node: Option<Arc<Node>>) {
        let (word, bit) = (at / WORD_BITS, 1 << (at % WORD_BITS));
        for (key, value) in self.nodes[at].iter().flat_map(|old| old.labels().iter()) {
            let Some(values) = self.by_label.get_mut(key) else { continue };
            if let Some(bits) = values.get_mut(value) {
                bits[word] &= !bit;
                if *bits == Bits::default() {
                    values.remove(value);
                }
            }
            if values.is_empty() {
                self.by_label.remove(key);
            }
        }
        for (key, value) in node.iter().flat_map(|new| new.labels().iter()) {
            self.by_label.entry(key.clone()).or_default().entry(value.clone()).or_default()[word] |= bit;
        }
        self.nodes[at] = node;
    }

    pub(super) fn picked_by(&self, requirement: &Requirement) -> Bits {
        let union = |all: Bits, bits: &Bits| std::array::from_fn(|word| all[word] | bits[word]);
        let Some(values) = self.by_label.get(requirement.key()) else { return Bits::default() };
        match requirement.listed() {
            Some(listed) => listed.iter().filter_map(|value| values.get(value)).fold(Bits::default(), union),
            None => values
                .iter()
                .filter(|(value, _)| requirement.picks(value))
                .map(|(_, bits)| bits)
                .fold(Bits::default(), union),
        }
    }
}

/// Ids by name, in shards so that adding a node under a snapshot copies only one.
#[derive(Clone)]
pub(super) struct NameIndex(Arc<[Arc<HashMap<Name, NodeId>>; Self::SHARDS]>);

impl NameIndex {
    const SHARDS: usize = 64;

    pub(super) fn new() -> Self {
        Self(Arc::new(std::array::from_fn(|_| Arc::default())))
    }

    pub(super) fn get(&self, name: &str) -> Option<NodeId> {
        self.0[Self::shard(name)].get(name).copied()
    }

    pub(super) fn shard_mut(&mut self, name: &str) -> &mut HashMap<Name, NodeId> {
        Arc::make_mut(&mut Arc::make_mut(&mut self.0)[Self::shard(name)])
    }

    fn shard(name: &str) -> usize {
        FixedState::default().hash_one(name) as usize % Self::SHARDS
    }
}
