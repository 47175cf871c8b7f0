//! One shape's room on every node and in every domain. It follows the journal.

use posse_model::cluster::block::{BLOCK, first_of, nodes_of, runs_of, word_of};
use posse_model::cluster::{DomainId, Footprint, Store, Topology};
use posse_model::{NodeId, NodeSet};
use smallvec::SmallVec;

use super::node_states::NodeState;
use super::ranks::Ranks;
use super::room_by_domain::RoomByDomain;
use super::twins::{Neighbours, Twins};
use crate::state::Nodes;

/// What a view's counts follow from.
#[derive(Clone, Copy)]
pub(super) struct Basis<'a> {
    pub(super) nodes: &'a Nodes,
    pub(super) eligible: &'a NodeSet,
    pub(super) footprint: &'a Footprint,
}

impl Basis<'_> {
    /// The nodes of a block that the shape may use.
    #[inline]
    fn open(&self, block: usize) -> usize {
        word_of(self.eligible, block) & !word_of(&self.nodes.hidden, block)
    }
}

pub(crate) struct View {
    pub(super) nodes: Vec<NodeState>,
    pub(crate) domains: RoomByDomain,
    journal_position: u64,
    topology_sweeps: u64,
    /// Nodes whose verdict changed.
    to_recheck: Option<NodeSet>,
    /// By block, the nodes with slots. On a full cluster most updates end here, without a cache miss in `nodes`.
    has_room: Vec<usize>,
    pub(super) ranks: Ranks,
}

impl View {
    pub(super) fn new(basis: Basis<'_>, twins: &Twins) -> Self {
        let store = &basis.nodes.store;
        let mut view = Self {
            nodes: Vec::new(),
            domains: RoomByDomain::default(),
            journal_position: basis.nodes.room.position(),
            topology_sweeps: store.topology().sweeps(),
            to_recheck: None,
            has_room: Vec::new(),
            ranks: Ranks::default(),
        };
        view.grow(store);
        let mut others: Vec<usize> = (0..view.has_room.len()).map(|block| basis.open(block)).collect();
        for neighbours in twins.large_sets().flatten() {
            others[neighbours.block as usize] &= !neighbours.word;
        }
        // These come first, since counting a node ends what its block knows of twins.
        let mut batch = Batch::new();
        for (block, others) in others.into_iter().enumerate().filter(|(_, others)| *others != 0) {
            view.recount(basis, block, others, &mut batch);
        }
        view.take_in(&mut batch, store.topology());
        twins.large_sets().for_each(|set| view.add_twins(basis, set));
        view
    }

    fn add_twins(&mut self, basis: Basis<'_>, set: &[Neighbours]) {
        let (store, topology) = (&basis.nodes.store, basis.nodes.store.topology());
        let any = first_of(set[0].block as usize, set[0].word);
        let (slots, device_use) = (store.slots(any, basis.footprint), store.device_use(any));
        if slots == 0 {
            return;
        }
        let mut latest = None;
        for Neighbours { block, home, word } in set {
            let (block, state) = (*block as usize, NodeState::new(slots, device_use, *home));
            let open = word & basis.open(block);
            if open != 0 {
                self.domains.add(state, open.count_ones(), topology);
                runs_of(block, open).for_each(|run| self.nodes[run].fill(state));
                self.has_room[block] |= open;
                let cell = state.cell(topology);
                let has_earlier_twin =
                    latest.replace((cell, block)).is_some_and(|(of, at)| of == cell && at < block);
                self.ranks.add_twins(block, open, cell, has_earlier_twin);
            }
        }
    }

    /// Whether its domain ids still mean what they did.
    #[inline]
    pub(super) fn fits(&self, nodes: &Nodes) -> bool {
        self.topology_sweeps == nodes.store.topology().sweeps()
    }

    /// How many tasks fit on a node that passed every filter.
    #[inline]
    pub(crate) fn slots(&self, node: NodeId) -> u32 {
        self.nodes[node.index()].slots()
    }

    /// The nodes on which a task fits.
    pub(crate) fn nodes_with_room(&self) -> impl Iterator<Item = NodeId> {
        self.has_room.iter().enumerate().flat_map(|(block, word)| nodes_of(block, *word))
    }

    /// How many tasks fit in a domain.
    #[inline]
    pub(crate) fn room(&self, domain: DomainId) -> u64 {
        self.domains.all(domain)
    }

    pub(super) fn recheck(&mut self, nodes: NodeSet) {
        match &mut self.to_recheck {
            Some(earlier) => earlier.union_with(&nodes),
            none => *none = Some(nodes).filter(|nodes| !nodes.is_empty()),
        }
    }

    #[inline]
    pub(super) fn refresh(&mut self, basis: Basis<'_>) {
        let since = std::mem::replace(&mut self.journal_position, basis.nodes.room.position());
        if since != self.journal_position || self.to_recheck.is_some() {
            self.catch_up(basis, since);
        }
    }

    fn catch_up(&mut self, basis: Basis<'_>, since: u64) {
        self.grow(&basis.nodes.store);
        self.ranks.part_distant_twins(&self.nodes, basis.nodes.store.topology());
        let mut batch = Batch::new();
        if let Some(nodes) = self.to_recheck.take() {
            let words = (0..self.has_room.len()).map(|block| (block, word_of(&nodes, block)));
            words
                .filter(|(_, word)| *word != 0)
                .for_each(|(block, word)| self.recount(basis, block, word, &mut batch));
        }
        basis.nodes.room.each_block_since(since, |block, word| self.recount(basis, block, word, &mut batch));
        self.take_in(&mut batch, basis.nodes.store.topology());
    }

    #[inline]
    fn grow(&mut self, store: &Store) {
        if self.nodes.len() < store.id_bound() || self.domains.is_behind(store.topology()) {
            self.nodes.resize(store.id_bound(), NodeState::UNSEEN);
            self.domains.grow(store.topology());
            self.has_room.resize(store.id_bound().div_ceil(BLOCK), 0);
        }
        self.ranks.grow(store);
    }

    /// Counts the slots of some nodes of a block again, and adds those that have or had any to the batch.
    #[inline]
    fn recount(&mut self, basis: Basis<'_>, block: usize, changed: usize, batch: &mut Batch) {
        let store = &basis.nodes.store;
        let with_room =
            store.count_block(block, changed & basis.open(block), basis.footprint, &mut batch.slots);
        let concerned = with_room | self.has_room[block] & changed;
        if concerned == 0 {
            return;
        }
        self.has_room[block] = self.has_room[block] & !changed | with_room;
        self.ranks.part_twins(block, &self.nodes, store.topology());
        for node in nodes_of(block, concerned) {
            let bit = node.index() % BLOCK;
            let slots = batch.slots[bit] * (with_room >> bit & 1) as u32;
            batch
                .nodes
                .push((node, NodeState::new(slots, store.device_use(node), store.topology().home(node))));
        }
        if batch.nodes.len() >= BLOCK {
            self.take_in(batch, store.topology());
        }
    }

    /// With many shapes, each of these steps misses the processor's cache. In loops of their own, the misses overlap.
    fn take_in(&mut self, batch: &mut Batch, topology: &Topology) {
        let swap =
            |(node, after): &(NodeId, NodeState)| std::mem::replace(&mut self.nodes[node.index()], *after);
        let mut before: SmallVec<[NodeState; 2 * BLOCK]> = SmallVec::new();
        before.extend(batch.nodes.iter().map(swap));
        for ((_, after), before) in batch.nodes.iter().zip(&before) {
            self.domains.replace(*before, *after, topology);
        }
        for ((node, after), before) in batch.nodes.iter().zip(&before) {
            if (before.home, before.has_devices()) != (after.home, after.has_devices()) {
                self.ranks.remove(*node, before.cell(topology));
            }
            self.ranks.outdate(*node, after.cell(topology));
        }
        batch.nodes.clear();
    }
}

/// Nodes that have been counted again, with their new states.
struct Batch {
    nodes: SmallVec<[(NodeId, NodeState); 2 * BLOCK]>,
    /// The counts of one block.
    slots: [u32; BLOCK],
}

impl Batch {
    #[inline]
    fn new() -> Self {
        Self { nodes: SmallVec::new(), slots: [0; BLOCK] }
    }
}
