//! What is free on the devices of a page's nodes, where those are all alike.

use smallvec::SmallVec;

use super::{DeviceAsk, Footprint, PAGE};
use crate::resources::DEVICE;

/// The counts follow from `free`. They spare most readers a loop over a node's devices.
#[derive(Clone)]
pub(super) struct DevicePage {
    /// By node and device, in thousandths.
    free: Vec<SmallVec<[u16; 8]>>,
    counts: [u16; PAGE],
    pub(super) unused: [u16; PAGE],
    /// The devices that are neither unused nor full.
    pub(super) partly_used: [u16; PAGE],
}

impl DevicePage {
    pub(super) fn new() -> Self {
        Self {
            free: vec![SmallVec::new(); PAGE],
            counts: [0; PAGE],
            unused: [0; PAGE],
            partly_used: [0; PAGE],
        }
    }

    #[inline]
    pub(super) fn free(&self, at: usize) -> impl ExactSizeIterator<Item = u32> {
        self.free[at].iter().map(|free| u32::from(*free))
    }

    #[inline]
    pub(super) fn count(&self, at: usize) -> u16 {
        self.counts[at]
    }

    #[inline]
    pub(super) fn is_any_used(&self, at: usize) -> bool {
        self.unused[at] < self.counts[at]
    }

    /// How many such tasks fit on a node's devices.
    #[inline(always)]
    pub(super) fn slots(&self, at: usize, footprint: &Footprint) -> u32 {
        match footprint.devices {
            DeviceAsk::Share(_) if self.partly_used[at] > 0 => footprint.device_slots(self.free(at)),
            _ => footprint.slots_on_unused(self.unused[at]),
        }
    }

    /// Gives a node so many devices, all unused.
    pub(super) fn reset(&mut self, at: usize, count: u16) {
        self.free[at].clear();
        self.free[at].resize(count.into(), DEVICE as u16);
        (self.counts[at], self.unused[at], self.partly_used[at]) = (count, count, 0);
    }

    /// Takes thousandths of a device, or gives them back if they are negative. False if the device does not hold them.
    #[inline]
    pub(super) fn take(&mut self, at: usize, device: u16, thousandths: i64) -> bool {
        let Some(free) = self.free[at].get_mut(usize::from(device)) else { return false };
        let left = i64::from(*free) - thousandths;
        let (before, after) = (std::mem::replace(free, left.max(0) as u16), *free);
        let is_unused = |free: u16| u16::from(free == DEVICE as u16);
        let is_partly_used = |free: u16| u16::from((1..DEVICE as u16).contains(&free));
        self.unused[at] = self.unused[at] + is_unused(after) - is_unused(before);
        self.partly_used[at] = self.partly_used[at] + is_partly_used(after) - is_partly_used(before);
        left >= 0
    }
}
