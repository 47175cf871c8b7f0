//! One shape's room on every node and in every domain, and its best nodes. It follows the journal.

use foldhash::HashMap;
use posse_model::cluster::{DomainId, Footprint, Store};
use posse_model::{NodeId, NodeSet, TaskInfo};

use super::heap::Heap;
use crate::plugins::{NodeRank, Plugins, Scorers};
use crate::record::board::Board;

const UNRANKED: u32 = u32::MAX;
/// Nodes per call to a scorer, so that its scratch space stays in the processor's cache.
const SCORE_BATCH: usize = 1024;

#[derive(Clone, Copy)]
struct NodeState {
    slots: u32,
    home: DomainId,
    cell: u32,
    /// Its position in its cell's heap.
    position: u32,
}

/// The nodes of one widest-level domain, or of none, that have devices or lack them.
pub(crate) struct Cell {
    pub(crate) domain: DomainId,
    pub(crate) has_devices: bool,
    /// The room on these nodes.
    room: u64,
    heap: Heap,
}

impl Cell {
    #[inline]
    pub(crate) fn best(&self) -> Option<NodeRank> {
        self.heap.best()
    }
}

pub(crate) struct View {
    nodes: Vec<NodeState>,
    /// By domain: on nodes without devices, and on those with.
    room: Vec<[u64; 2]>,
    cells: Vec<Cell>,
    cell_ids: HashMap<(DomainId, bool), u32>,
    journal_position: u64,
    topology_sweeps: u64,
    /// Nodes whose verdict changed.
    to_recheck: Vec<NodeId>,
    /// Scoring waits until a search gets far enough to need it.
    to_score: Vec<NodeId>,
    is_to_score: NodeSet,
    /// The nodes with slots. On a full cluster most updates end here, without a cache miss in `nodes`.
    has_room: NodeSet,
    score_epoch: Option<u64>,
}

impl View {
    pub(super) fn new(board: &Board, eligible: &NodeSet, footprint: &Footprint) -> Self {
        let (nodes, room, cells, cell_ids, to_recheck, to_score, is_to_score, has_room, score_epoch) =
            Default::default();
        let (journal_position, topology_sweeps) = (board.room.position(), board.store.topology().sweeps());
        let mut view = Self {
            nodes,
            room,
            cells,
            cell_ids,
            journal_position,
            topology_sweeps,
            to_recheck,
            to_score,
            is_to_score,
            has_room,
            score_epoch,
        };
        view.grow(&board.store);
        eligible.iter().for_each(|node| view.update(node, board, eligible, footprint));
        view
    }

    /// Whether its domain ids still mean what they did.
    #[inline]
    pub(super) fn fits(&self, board: &Board) -> bool {
        self.topology_sweeps == board.store.topology().sweeps()
    }

    /// How many tasks fit on a node that passed every filter.
    #[inline]
    pub(crate) fn slots(&self, node: NodeId) -> u32 {
        self.nodes[node.index()].slots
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

    /// The rank of a node that has room.
    #[inline]
    pub(crate) fn rank_of(&self, node: NodeId) -> Option<NodeRank> {
        let state = self.nodes[node.index()];
        (state.position != UNRANKED).then(|| self.cells[state.cell as usize].heap.get(state.position))
    }

    pub(super) fn recheck(&mut self, nodes: &NodeSet) {
        self.to_recheck.extend(nodes.iter());
        // A shape can be folded many times without being searched.
        if self.to_recheck.len() > 2 * self.nodes.len() {
            self.to_recheck.sort_unstable();
            self.to_recheck.dedup();
        }
    }

    pub(super) fn forget_scores(&mut self) {
        self.score_epoch = None;
    }

    #[inline]
    pub(super) fn refresh(&mut self, board: &Board, eligible: &NodeSet, footprint: &Footprint) {
        self.grow(&board.store);
        while let Some(node) = self.to_recheck.pop() {
            self.update(node, board, eligible, footprint);
        }
        let since = std::mem::replace(&mut self.journal_position, board.room.position());
        board.room.each_since(since, |node| self.update(node, board, eligible, footprint));
    }

    pub(super) fn rank(
        &mut self,
        plugins: &mut Plugins,
        scorers: &Scorers<'_>,
        store: &Store,
        task: &TaskInfo,
    ) {
        if self.score_epoch.replace(plugins.score_epoch) != Some(plugins.score_epoch) {
            let ranked = self.cells.iter().flat_map(|cell| cell.heap.nodes());
            self.to_score.extend(ranked.filter(|node| !self.is_to_score.contains(*node)));
        }
        let Self { nodes, cells, to_score, is_to_score, .. } = self;
        to_score.retain(|node| {
            is_to_score.set(*node, false);
            nodes[node.index()].slots > 0
        });
        for batch in to_score.chunks(SCORE_BATCH) {
            plugins.rank_nodes(scorers, store, task, batch, |rank| {
                let NodeState { cell, position, .. } = nodes[rank.node().index()];
                let at = (position != UNRANKED).then_some(position);
                cells[cell as usize].heap.put(at, rank, |node, at| nodes[node.index()].position = at);
            });
        }
        to_score.clear();
        to_score.shrink_to(SCORE_BATCH);
    }

    #[inline]
    fn grow(&mut self, store: &Store) {
        if self.nodes.len() < store.id_bound() || self.room.len() < store.topology().id_bound() {
            self.nodes.resize(
                store.id_bound(),
                NodeState { slots: 0, home: DomainId::ROOT, cell: 0, position: UNRANKED },
            );
            self.room.resize(store.topology().id_bound(), [0; 2]);
        }
    }

    #[inline]
    fn update(&mut self, node: NodeId, board: &Board, eligible: &NodeSet, footprint: &Footprint) {
        let store = &board.store;
        let slots = if eligible.contains(node) && !board.hidden.contains(node) {
            store.slots(node, footprint)
        } else {
            0
        };
        if slots == 0 && !self.has_room.contains(node) {
            return;
        }
        self.has_room.set(node, slots > 0);
        let before = self.nodes[node.index()];
        if before.slots > 0 {
            self.add_room(store, before, -i64::from(before.slots));
        }
        let mut after = NodeState { slots, ..before };
        if slots > 0 {
            after.home = store.topology().home(node);
            after.cell = self.cell_of(store, node, after.home, before.cell);
            self.add_room(store, after, slots.into());
            if !self.is_to_score.contains(node) {
                self.is_to_score.set(node, true);
                self.to_score.push(node);
            }
        }
        if before.position != UNRANKED && (slots == 0 || after.cell != before.cell) {
            let nodes = &mut self.nodes;
            self.cells[before.cell as usize]
                .heap
                .remove(before.position, |node, at| nodes[node.index()].position = at);
            after.position = UNRANKED;
        }
        self.nodes[node.index()] = after;
    }

    #[inline]
    fn add_room(&mut self, store: &Store, state: NodeState, change: i64) {
        let add = |room: &mut u64| *room = room.wrapping_add_signed(change);
        let cell = &mut self.cells[state.cell as usize];
        let half = usize::from(cell.has_devices);
        add(&mut cell.room);
        add(&mut self.room[DomainId::ROOT.index()][half]);
        store
            .topology()
            .domain(state.home)
            .path
            .iter()
            .for_each(|domain| add(&mut self.room[domain.index()][half]));
    }

    #[inline]
    fn cell_of(&mut self, store: &Store, node: NodeId, home: DomainId, guess: u32) -> u32 {
        let domain = store.topology().ancestor(home, 1).unwrap_or(DomainId::ROOT);
        let has_devices = store.free_devices(node).len() > 0;
        if self
            .cells
            .get(guess as usize)
            .is_some_and(|cell| (cell.domain, cell.has_devices) == (domain, has_devices))
        {
            return guess;
        }
        *self.cell_ids.entry((domain, has_devices)).or_insert_with(|| {
            self.cells.push(Cell { domain, has_devices, room: 0, heap: Heap::default() });
            self.cells.len() as u32 - 1
        })
    }
}
