//! How many tasks of one shape fit in each domain.

use posse_model::cluster::{DeviceUse, DomainId, Topology};

use super::node_states::{Cell, NodeState};

/// Slots, by the [`DeviceUse`] of their nodes. The fourth is always 0, and spares a bounds check.
type Slots = [u64; 4];

#[derive(Default)]
pub(crate) struct RoomByDomain {
    by_domain: Vec<Slots>,
    /// On the nodes that are in no domain.
    loose: Slots,
}

impl RoomByDomain {
    #[inline]
    pub(super) fn is_behind(&self, topology: &Topology) -> bool {
        self.by_domain.len() < topology.id_bound()
    }

    pub(super) fn grow(&mut self, topology: &Topology) {
        self.by_domain.resize(topology.id_bound(), Slots::default());
    }

    #[inline]
    pub(crate) fn all(&self, domain: DomainId) -> u64 {
        self.by_domain[domain.index()].iter().sum()
    }

    #[inline]
    pub(crate) fn without_devices(&self, domain: DomainId) -> u64 {
        self.by_domain[domain.index()][DeviceUse::NoDevices as usize]
    }

    /// Whether a cell has room on a node whose devices are not all free.
    #[inline]
    pub(crate) fn has_some_beside_others(&self, cell: Cell, topology: &Topology) -> bool {
        cell.has_devices() && self.of_branch(cell, topology)[DeviceUse::Used as usize] > 0
    }

    /// The cells that have room, in a widest-level domain or in the whole cluster.
    #[inline]
    pub(crate) fn cells_in(&self, domain: DomainId, topology: &Topology) -> impl Iterator<Item = Cell> {
        let first = Cell::new(topology.domain(domain).branch, false).index();
        let count = if domain == DomainId::ROOT { usize::MAX } else { 2 };
        Cell::all(topology).skip(first).take(count).filter(|cell| {
            let [without_devices, unused, used, _] = self.of_branch(*cell, topology);
            (if cell.has_devices() { unused + used } else { without_devices }) > 0
        })
    }

    #[inline]
    fn of_branch(&self, cell: Cell, topology: &Topology) -> Slots {
        match cell.domain(topology) {
            DomainId::ROOT => self.loose,
            domain => self.by_domain[domain.index()],
        }
    }

    /// Adds the room of so many nodes with this state.
    #[inline]
    pub(super) fn add(&mut self, state: NodeState, nodes: u32, topology: &Topology) {
        let room = u64::from(state.slots()) * u64::from(nodes);
        self.each_above(state.home, topology, |slots| slots[state.device_use()] += room);
    }

    /// Follows a change of one node.
    #[inline(always)]
    pub(super) fn replace(&mut self, before: NodeState, after: NodeState, topology: &Topology) {
        let take = |slots: &mut Slots| slots[before.device_use()] -= u64::from(before.slots());
        if before.home == after.home {
            self.each_above(after.home, topology, |slots| {
                take(slots);
                slots[after.device_use()] += u64::from(after.slots());
            });
        } else {
            self.each_above(before.home, topology, take);
            self.add(after, 1, topology);
        }
    }

    #[inline(always)]
    fn each_above(&mut self, home: DomainId, topology: &Topology, change: impl Fn(&mut Slots)) {
        change(&mut self.by_domain[DomainId::ROOT.index()]);
        if home == DomainId::ROOT {
            change(&mut self.loose);
        } else {
            topology.domain(home).path.iter().for_each(|domain| change(&mut self.by_domain[domain.index()]));
        }
    }
}
