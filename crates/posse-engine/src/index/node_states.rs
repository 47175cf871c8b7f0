//! What a view knows of each node. There is a view for each shape, so this is kept small enough to stay in the processor's cache.

use std::ops::Range;

use posse_model::NodeId;
use posse_model::cluster::{DomainId, Store};

const HAS_DEVICES: u32 = 1 << 31;
const HAS_USED_DEVICES: u32 = 1 << 30;
const SLOTS: u32 = HAS_USED_DEVICES - 1;

#[derive(Clone, Copy)]
#[repr(align(8))]
pub(super) struct NodeState {
    /// The slots, and the two flags above them.
    bits: u32,
    pub(super) home: DomainId,
}

impl NodeState {
    const UNSEEN: Self = Self { bits: 0, home: DomainId::ROOT };

    #[inline]
    pub(super) fn of(store: &Store, node: NodeId, slots: u32) -> Self {
        let flag = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
        let flags =
            flag(store.has_devices(node), HAS_DEVICES) | flag(store.has_used_devices(node), HAS_USED_DEVICES);
        Self { bits: flags | slots.min(SLOTS), home: store.topology().home(node) }
    }

    /// The same node with no room.
    #[inline]
    pub(super) fn full(self) -> Self {
        Self { bits: self.bits & !SLOTS, ..self }
    }

    #[inline]
    pub(super) fn slots(self) -> u32 {
        self.bits & SLOTS
    }

    #[inline]
    pub(super) fn has_devices(self) -> bool {
        self.bits & HAS_DEVICES != 0
    }

    #[inline]
    pub(super) fn has_used_devices(self) -> bool {
        self.bits & HAS_USED_DEVICES != 0
    }

    /// Whether the two are in the same domains and the same cell.
    #[inline]
    pub(super) fn has_same_place(self, other: Self) -> bool {
        (self.home, self.has_devices()) == (other.home, other.has_devices())
    }
}

#[derive(Default)]
pub(super) struct NodeStates {
    nodes: Vec<NodeState>,
    /// By narrowest domain: the cell of its nodes without devices, and of those with. It is 0 until one has had room.
    cells: Vec<[u32; 2]>,
}

impl NodeStates {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn grow(&mut self, store: &Store) {
        self.nodes.resize(store.id_bound(), NodeState::UNSEEN);
        self.cells.resize(store.topology().id_bound(), [0; 2]);
    }

    #[inline]
    pub(super) fn get(&self, node: NodeId) -> NodeState {
        self.nodes[node.index()]
    }

    #[inline]
    pub(super) fn set(&mut self, nodes: Range<usize>, state: NodeState) {
        self.nodes[nodes].fill(state);
    }

    #[inline]
    pub(super) fn cell(&self, state: NodeState) -> u32 {
        self.cells[state.home.index()][usize::from(state.has_devices())]
    }

    #[inline]
    pub(super) fn cell_of(&self, node: NodeId) -> u32 {
        self.cell(self.get(node))
    }

    pub(super) fn set_cell(&mut self, state: NodeState, cell: u32) {
        self.cells[state.home.index()][usize::from(state.has_devices())] = cell;
    }
}
