use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{PlacedTask, Seat};
use crate::resources::DEVICE;
use crate::{Grants, Name, Needs, Resources, limits};

/// A resource's column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResourceId(pub(super) u32);

impl ResourceId {
    /// Stands for a resource that no node has had.
    const UNKNOWN: Self = Self(u32::MAX);

    /// A small number, for indexing tables.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a task takes of a node's devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceAsk {
    /// Nothing.
    None,
    /// So many thousandths of one device.
    Share(u32),
    /// So many unused devices.
    Whole(u32),
}

impl DeviceAsk {
    /// What these requests take.
    #[inline]
    pub fn of(requests: &Resources) -> Self {
        match requests.devices().map(|(_, amount)| amount.thousandths() as u32) {
            None => Self::None,
            Some(share @ ..DEVICE) => Self::Share(share),
            Some(whole) => Self::Whole(whole / DEVICE),
        }
    }

    /// How many devices the task touches, and the thousandths that it takes of each.
    #[inline]
    pub fn count_and_share(self) -> (u32, u32) {
        match self {
            Self::None => (0, 0),
            Self::Share(share) => (1, share),
            Self::Whole(count) => (count, DEVICE),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub(super) resource: ResourceId,
    pub(super) amount: i64,
    reciprocal: f64,
}

impl Line {
    /// `free / amount`, up to the most tasks that a gang can have. `free` is not negative.
    ///
    /// It has no division and no branch, so a loop over it becomes vector instructions.
    #[inline(always)]
    pub(super) fn slots(&self, free: i64) -> u32 {
        /// Adding this to a small number leaves the nearest whole number in the low bits.
        const ROUNDER: f64 = (1_u64 << 52) as f64;
        const MOST: f64 = limits::TASKS_PER_GANG as f64;
        let quotient = free as f64 * self.reciprocal;
        let nearest = ((if quotient < MOST { quotient } else { MOST }) + ROUNDER).to_bits() as u32;
        // The product may wrap, but the difference is small enough to come out right.
        let is_too_many = free.wrapping_sub(self.amount.wrapping_mul(nearest.into())) < 0;
        nearest.wrapping_sub(is_too_many.into())
    }
}

/// What a task has to do with named devices.
#[derive(Clone, Debug)]
pub(super) enum Named {
    /// It looks for some, at least on the nodes that have them.
    Asks(Arc<Needs>),
    /// The same, and some of those that suit it are networked.
    AsksNetworked(Arc<Needs>),
    Holds(Arc<Grants>),
}

/// A task's requests by column. It holds until [`Store::footprints_version`](super::Store::footprints_version) changes.
#[derive(Clone, Debug)]
pub struct Footprint {
    pub(super) lines: SmallVec<[Line; 4]>,
    /// What the task takes of the devices.
    pub devices: DeviceAsk,
    /// 2^32 over the share or the number of devices, rounded up. Multiplying by it divides small numbers exactly.
    device_reciprocal: u64,
    /// The slots on unused devices are their number times the first, over 2^32, plus the second.
    per_unused_device: (u64, u32),
    pub(super) named: Option<Named>,
}

impl Footprint {
    #[inline]
    pub(super) fn of_placed(task: &PlacedTask, columns: &HashMap<Name, ResourceId>) -> Self {
        let named = Seat::of(task).grants.clone().map(Named::Holds);
        Self { named, ..Self::new(task.uses(), task.needs().plain_requests(), columns) }
    }

    /// `plain` is the part of the requests that may ask for devices which are all alike.
    #[inline]
    pub(super) fn new(requests: &Resources, plain: &Resources, columns: &HashMap<Name, ResourceId>) -> Self {
        let mut lines = SmallVec::new();
        for (name, amount) in requests.iter() {
            let (resource, amount) =
                (columns.get(name).copied().unwrap_or(ResourceId::UNKNOWN), amount.thousandths());
            lines.push(Line { resource, amount, reciprocal: 1.0 / amount as f64 });
        }
        let devices = DeviceAsk::of(plain);
        let divisor =
            if let DeviceAsk::Share(divisor) | DeviceAsk::Whole(divisor) = devices { divisor } else { 1 };
        let device_reciprocal = u64::from(u32::MAX / divisor) + 1;
        let per_unused_device = match devices {
            DeviceAsk::None => (0, limits::TASKS_PER_GANG),
            DeviceAsk::Share(_) => ((u64::from(DEVICE) * device_reciprocal) >> 32 << 32, 0),
            DeviceAsk::Whole(_) => (device_reciprocal, 0),
        };
        Self { lines, devices, device_reciprocal, per_unused_device, named: None }
    }

    /// How many such tasks fit on so many devices that nothing uses.
    #[inline(always)]
    pub(super) fn slots_on_unused(&self, devices: u16) -> u32 {
        let (times, plus) = self.per_unused_device;
        ((u64::from(devices) * times) >> 32) as u32 + plus
    }

    /// How many such tasks fit on devices with these free thousandths.
    #[inline]
    pub fn device_slots(&self, free: impl Iterator<Item = u32>) -> u32 {
        let divided = |number: u64| ((number * self.device_reciprocal) >> 32) as u32;
        match self.devices {
            DeviceAsk::None => limits::TASKS_PER_GANG,
            DeviceAsk::Share(_) => free.map(|free| divided(free.into())).sum(),
            DeviceAsk::Whole(_) => divided(free.filter(|free| *free == DEVICE).count() as u64),
        }
    }

    /// Accepts only named devices that count as at most so many thousandths more than the task asks for.
    pub fn with_most_surplus(mut self, thousandths: Option<i64>) -> Self {
        if let (Some(Named::Asks(needs) | Named::AsksNetworked(needs)), Some(most)) =
            (&mut self.named, thousandths)
        {
            *needs = Arc::new(needs.with_most_surplus(most));
        }
        self
    }

    /// Whether it can matter which devices the task gets.
    #[inline]
    pub fn has_choice_of_devices(&self) -> bool {
        matches!(self.devices, DeviceAsk::Share(_)) || self.seeks_named_devices()
    }

    /// Higher for tasks that are harder to find devices for.
    #[inline]
    pub fn device_rank(&self) -> (usize, DeviceAsk) {
        (self.asks().map_or(0, |needs| needs.device_requests().len()), self.devices)
    }

    /// Whether the task may be given named devices.
    #[inline]
    pub fn seeks_named_devices(&self) -> bool {
        self.asks().is_some()
    }

    /// Whether some of those are networked, so that what it takes on one node is missed on others.
    #[inline]
    pub fn seeks_networked_devices(&self) -> bool {
        matches!(self.named, Some(Named::AsksNetworked(_)))
    }

    #[inline]
    pub(super) fn asks(&self) -> Option<&Needs> {
        match &self.named {
            Some(Named::Asks(needs) | Named::AsksNetworked(needs)) => Some(needs),
            _ => None,
        }
    }

    /// Each resource with its thousandths, in the order of the requests.
    #[inline]
    pub fn amounts(&self) -> impl Iterator<Item = (ResourceId, i64)> {
        self.lines.iter().map(|line| (line.resource, line.amount))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Quantity;

    #[test]
    fn counting_devices_by_reciprocal_equals_division() {
        let footprint = |thousandths: u32| {
            let needs =
                crate::Needs::new().request("gpu", Quantity::from_thousandths(thousandths.into()).unwrap());
            Footprint::new(needs.requests(), needs.requests(), &HashMap::default())
        };
        for (share, footprint) in (1..DEVICE).map(|share| (share, footprint(share))) {
            assert!(
                (0..=DEVICE).all(|free| footprint.device_slots([free].into_iter()) == free / share),
                "{share}"
            );
        }
        for (count, idle) in [1, 3, 7, 2049, 4095, 4096]
            .into_iter()
            .flat_map(|count| [count - 1, count, 4095, 4096].map(|idle| (count, idle)))
        {
            assert_eq!(
                footprint(count * DEVICE).device_slots((0..idle).map(|_| DEVICE).chain([999])),
                idle / count
            );
            assert_eq!(footprint(count * DEVICE).slots_on_unused(idle as u16), idle / count);
        }
    }

    #[test]
    fn counting_by_reciprocal_equals_division_at_every_boundary() {
        let largest = Quantity::MAX.thousandths();
        let amounts =
            (0..63).flat_map(|bit| [(1_i64 << bit) - 1, 1 << bit, (1 << bit) + 1]).chain([49, 700, largest]);
        for amount in amounts.filter(|amount| *amount > 0) {
            let line = Line { resource: ResourceId(0), amount, reciprocal: 1.0 / amount as f64 };
            for times in [0, 1, 2, 3, 7, 49, 4097, 999_999, 1_000_000, 1_000_001, i64::MAX] {
                for free in [-1, 0, 1].map(|off| amount.saturating_mul(times).saturating_add(off).max(0)) {
                    let expected = (free / amount).clamp(0, limits::TASKS_PER_GANG.into());
                    assert_eq!(i64::from(line.slots(free)), expected, "{free} / {amount}");
                }
            }
        }
    }
}
