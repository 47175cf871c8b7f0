//! One shape's room on every node and in every domain. It follows the journal.

use foldhash::HashMap;
use posse_model::cluster::{DomainId, Footprint, Store};
use posse_model::{NodeId, NodeSet};
use smallvec::SmallVec;

use super::node_states::{NodeState, NodeStates};
use super::ranks::Ranks;
use super::twins::{BLOCK, Twins, block_and_bit, first_of, runs_of};
use crate::state::Nodes;

/// Nodes whose states are read together.
const RUN: usize = 32;

/// The nodes of one widest-level domain, or of none, that have devices or lack them.
pub(crate) struct Cell {
    pub(crate) domain: DomainId,
    pub(crate) has_devices: bool,
    /// The room on these nodes.
    room: u64,
    /// The part of it that is on nodes whose devices are not all free.
    pub(crate) room_beside_others: u64,
}

pub(crate) struct View {
    pub(super) nodes: NodeStates,
    /// By domain: on nodes without devices, and on those with.
    room: Vec<[u64; 2]>,
    cells: Vec<Cell>,
    cell_ids: HashMap<(DomainId, bool), u32>,
    journal_position: u64,
    topology_sweeps: u64,
    /// Nodes whose verdict changed.
    to_recheck: Vec<NodeId>,
    /// By block, the nodes with slots. On a full cluster most updates end here, without a cache miss in `nodes`.
    has_room: Vec<usize>,
    pub(super) ranks: Ranks,
}

impl View {
    pub(super) fn new(nodes: &Nodes, twins: &Twins, eligible: &NodeSet, footprint: &Footprint) -> Self {
        let store = &nodes.store;
        let (journal_position, topology_sweeps) = (nodes.room.position(), store.topology().sweeps());
        let mut view = Self {
            nodes: NodeStates::default(),
            room: Vec::new(),
            cells: Vec::new(),
            cell_ids: HashMap::default(),
            journal_position,
            topology_sweeps,
            to_recheck: Vec::new(),
            has_room: Vec::new(),
            ranks: Ranks::default(),
        };
        view.grow(store);

        for block in 0..view.has_room.len() {
            let open = Store::word(eligible, block) & !Store::word(&nodes.hidden, block);
            for set in twins.sets(block, open, footprint.devices) {
                let first = first_of(block, set);
                let slots = store.slots(first, footprint);
                if slots > 0 {
                    let state = NodeState::of(store, first, slots);
                    let cell = view.open_cell(store, state);
                    view.add_room(store, state, i64::from(slots) * i64::from(set.count_ones()));
                    runs_of(block, set).for_each(|run| view.nodes.set(run, state));
                    view.has_room[block] |= set;
                    view.ranks.add_twins(block, set, cell);
                }
            }
        }
        view
    }

    /// Whether its domain ids still mean what they did.
    #[inline]
    pub(super) fn fits(&self, nodes: &Nodes) -> bool {
        self.topology_sweeps == nodes.store.topology().sweeps()
    }

    /// How many tasks fit on a node that passed every filter.
    #[inline]
    pub(crate) fn slots(&self, node: NodeId) -> u32 {
        self.nodes.get(node).slots()
    }

    /// The nodes on which a task fits.
    pub(crate) fn nodes_with_room(&self) -> impl Iterator<Item = NodeId> {
        self.has_room.iter().enumerate().flat_map(|(block, word)| {
            let rests = std::iter::successors(Some(*word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|rest| *rest != 0).map(move |rest| first_of(block, rest))
        })
    }

    /// How many tasks fit in a domain.
    #[inline]
    pub(crate) fn room(&self, domain: DomainId) -> u64 {
        self.room[domain.index()].iter().sum()
    }

    #[inline]
    pub(crate) fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// The cells that have room, in a widest-level domain or in the whole cluster.
    #[inline]
    pub(crate) fn cells_in(&self, domain: DomainId) -> impl Iterator<Item = u32> {
        let (all, halves) =
            if domain == DomainId::ROOT { (self.cells.len(), &[][..]) } else { (0, &[false, true][..]) };
        let own =
            halves.iter().filter_map(move |has_devices| self.cell_ids.get(&(domain, *has_devices)).copied());
        (0..all as u32).chain(own).filter(|cell| self.cells[*cell as usize].room > 0)
    }

    /// How many tasks fit on a domain's nodes that have no devices.
    #[inline]
    pub(crate) fn room_without_devices(&self, domain: DomainId) -> u64 {
        self.room[domain.index()][0]
    }

    pub(super) fn recheck(&mut self, nodes: &NodeSet) {
        self.to_recheck.extend(nodes.iter());
        // A shape can be folded many times without being searched.
        if self.to_recheck.len() > 2 * self.nodes.len() {
            self.to_recheck.sort_unstable();
            self.to_recheck.dedup();
        }
    }

    #[inline]
    pub(super) fn refresh(&mut self, nodes: &Nodes, eligible: &NodeSet, footprint: &Footprint) {
        self.grow(&nodes.store);
        while let Some(node) = self.to_recheck.pop() {
            self.update(&nodes.store, self.recount(node, nodes, eligible, footprint).as_slice());
        }
        let since = std::mem::replace(&mut self.journal_position, nodes.room.position());
        let mut run: SmallVec<[_; RUN]> = SmallVec::new();
        nodes.room.each_since(since, |node| {
            if let Some(count) = self.recount(node, nodes, eligible, footprint) {
                run.push(count);
                if run.len() == RUN {
                    self.update(&nodes.store, &run);
                    run.clear();
                }
            }
        });
        if !run.is_empty() {
            self.update(&nodes.store, &run);
        }
    }

    #[inline]
    fn grow(&mut self, store: &Store) {
        if self.nodes.len() < store.id_bound() || self.room.len() < store.topology().id_bound() {
            self.nodes.grow(store);
            self.room.resize(store.topology().id_bound(), [0; 2]);
            self.has_room.resize(store.id_bound().div_ceil(BLOCK), 0);
            self.ranks.grow(store.id_bound());
        }
    }

    /// Counts a node's slots again. `None` if it had none and still has none, so that nothing changes.
    #[inline]
    fn recount(
        &self,
        node: NodeId,
        nodes: &Nodes,
        eligible: &NodeSet,
        footprint: &Footprint,
    ) -> Option<(NodeId, u32)> {
        let is_open = eligible.contains(node) && !nodes.hidden.contains(node);
        let (slots, (block, bit)) =
            (if is_open { nodes.store.slots(node, footprint) } else { 0 }, block_and_bit(node));
        (slots > 0 || self.has_room[block] & bit != 0).then_some((node, slots))
    }

    /// Takes in the counts of up to [`RUN`] different nodes.
    #[inline]
    fn update(&mut self, store: &Store, counts: &[(NodeId, u32)]) {
        // With many shapes these reads miss the processor's cache. In a loop of their own, the misses overlap.
        let states: SmallVec<[_; RUN]> = counts.iter().map(|(node, _)| self.nodes.get(*node)).collect();
        for ((node, slots), before) in counts.iter().zip(states) {
            self.set_slots(store, *node, *slots, before);
        }
    }

    #[inline]
    fn set_slots(&mut self, store: &Store, node: NodeId, slots: u32, before: NodeState) {
        let (block, bit) = block_and_bit(node);
        self.has_room[block] = self.has_room[block] & !bit | if slots > 0 { bit } else { 0 };
        self.ranks.part_twins(block, &self.nodes);
        let after = if slots == 0 { before.full() } else { NodeState::of(store, node, slots) };
        let (cell_before, has_moved) = (self.nodes.cell(before), !before.has_same_place(after));
        let cell = if before.slots() > 0 && !has_moved { cell_before } else { self.open_cell(store, after) };
        if !has_moved && before.has_used_devices() == after.has_used_devices() {
            self.add_room(store, after, i64::from(slots) - i64::from(before.slots()));
        } else {
            self.add_room(store, before, -i64::from(before.slots()));
            self.add_room(store, after, slots.into());
        }
        if has_moved {
            self.ranks.remove(node, cell_before);
        }
        self.ranks.outdate(node, cell);
        self.nodes.set(node.index()..node.index() + 1, after);
    }

    #[inline]
    fn add_room(&mut self, store: &Store, state: NodeState, change: i64) {
        if change == 0 {
            return;
        }
        let add = |room: &mut u64| *room = room.wrapping_add_signed(change);
        let cell = &mut self.cells[self.nodes.cell(state) as usize];
        let half = usize::from(cell.has_devices);
        add(&mut cell.room);
        if state.has_used_devices() {
            add(&mut cell.room_beside_others);
        }
        add(&mut self.room[DomainId::ROOT.index()][half]);
        let path = &store.topology().domain(state.home).path;
        path.iter().for_each(|domain| add(&mut self.room[domain.index()][half]));
    }

    /// The cell of a node that has room. It is made if no other node has needed it.
    #[inline]
    fn open_cell(&mut self, store: &Store, state: NodeState) -> u32 {
        let (known, has_devices) = (self.nodes.cell(state), state.has_devices());
        let domain = store.topology().ancestor(state.home, 1).unwrap_or(DomainId::ROOT);
        let is_right = |cell: &Cell| (cell.domain, cell.has_devices) == (domain, has_devices);
        if self.cells.get(known as usize).is_some_and(is_right) {
            return known;
        }
        let cell = *self.cell_ids.entry((domain, has_devices)).or_insert_with(|| {
            self.cells.push(Cell { domain, has_devices, room: 0, room_beside_others: 0 });
            self.ranks.add_cell();
            self.cells.len() as u32 - 1
        });
        self.nodes.set_cell(state, cell);
        cell
    }
}
