//! What a view knows of each node. There is a view for each shape, so this is kept small enough to stay in the processor's cache.

use posse_model::cluster::{DeviceUse, DomainId, Topology};

/// The nodes of one widest-level domain, or of none, that have devices or lack them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cell(u32);

impl Cell {
    #[inline]
    pub(super) fn new(branch: u32, has_devices: bool) -> Self {
        Self(2 * branch + u32::from(has_devices))
    }

    /// All that a topology has.
    #[inline]
    pub(super) fn all(topology: &Topology) -> impl ExactSizeIterator<Item = Self> + use<> {
        (0..2 * topology.branches() as u32).map(Self)
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }

    /// See [`Domain::branch`](posse_model::cluster::Domain::branch).
    #[inline]
    pub(super) fn branch(self) -> usize {
        self.index() / 2
    }

    #[inline]
    pub(crate) fn has_devices(self) -> bool {
        self.0 % 2 == 1
    }

    /// The root stands for no domain.
    #[inline]
    pub(crate) fn domain(self, topology: &Topology) -> DomainId {
        let widest = &topology.domain(DomainId::ROOT).children;
        self.branch().checked_sub(1).map_or(DomainId::ROOT, |at| widest[at])
    }
}

#[derive(Clone, Copy)]
#[repr(align(8))]
pub(super) struct NodeState {
    /// The slots, above two bits for the use of its devices.
    bits: u32,
    pub(super) home: DomainId,
}

impl NodeState {
    pub(super) const UNSEEN: Self = Self { bits: 0, home: DomainId::ROOT };

    #[inline]
    pub(super) fn new(slots: u32, device_use: DeviceUse, home: DomainId) -> Self {
        Self { bits: slots << 2 | device_use as u32, home }
    }

    #[inline]
    pub(super) fn slots(self) -> u32 {
        self.bits >> 2
    }

    /// Its [`DeviceUse`], as a number.
    #[inline]
    pub(super) fn device_use(self) -> usize {
        self.bits as usize & 3
    }

    #[inline]
    pub(super) fn has_devices(self) -> bool {
        self.device_use() != DeviceUse::NoDevices as usize
    }

    #[inline]
    pub(super) fn cell(self, topology: &Topology) -> Cell {
        Cell::new(topology.domain(self.home).branch, self.has_devices())
    }
}
