//! The one answer to what fits on a node, and on which of its devices.

use smallvec::SmallVec;

use super::{DeviceAsk, Devices, Footprint, ResourceId};
use crate::limits;

/// A copy of what is free on one node, of some resources. Tasks can be tried on it without touching the cluster.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct NodeRoom {
    /// Free thousandths. They are negative where more has been taken than there is.
    pub(super) amounts: SmallVec<[(ResourceId, i64); 4]>,
    /// The free thousandths of each device. `None` if the devices are pooled, so that only their sum counts.
    pub(super) devices: Option<SmallVec<[i16; 8]>>,
}

impl Clone for NodeRoom {
    /// The derived clone goes item by item, which showed in the search for victims.
    #[inline]
    fn clone(&self) -> Self {
        let devices = self.devices.as_deref().map(SmallVec::from_slice);
        Self { amounts: SmallVec::from_slice(&self.amounts), devices }
    }
}

impl NodeRoom {
    /// How many more such tasks fit.
    #[inline]
    pub fn slots(&self, task: &Footprint) -> u32 {
        let on_devices = match self.devices {
            Some(_) => task.device_slots(self.free_devices()),
            None => limits::TASKS_PER_GANG,
        };
        slots(task, on_devices, |resource| self.free(resource))
    }

    /// Whether so many such tasks fit. Where they seldom do, it is quicker than [`NodeRoom::slots`].
    #[inline]
    pub fn holds(&self, task: &Footprint, tasks: u32) -> bool {
        task.amounts().all(|(resource, amount)| self.free(resource) >= amount.saturating_mul(tasks.into()))
            && self.slots(task) >= tasks
    }

    /// The ways to give a task that fits its devices, tightest first. Devices that are equally free are one way.
    pub fn choices(&self, task: &Footprint) -> SmallVec<[Devices; 2]> {
        let DeviceAsk::Share(share) = task.devices else {
            return [tightest_devices(task.devices, self.free_devices())].into_iter().collect();
        };
        let mut roomy: SmallVec<[(u32, u16); 8]> =
            self.free_devices().zip(0..).filter(|(free, _)| *free >= share).collect();
        roomy.sort_unstable();
        roomy.dedup_by_key(|(free, _)| *free);
        roomy.iter().map(|(_, device)| Devices::from_slice(&[*device])).collect()
    }

    /// Takes a task's room, even if it does not fit.
    #[inline]
    pub fn take(&mut self, task: &Footprint, devices: &[u16]) {
        self.change(task, devices, -1);
    }

    /// Gives a task's room back.
    #[inline]
    pub fn give(&mut self, task: &Footprint, devices: &[u16]) {
        self.change(task, devices, 1);
    }

    /// The same node with nothing free. Giving tasks to it adds up what they hold.
    #[inline]
    pub fn emptied(&self) -> Self {
        let mut empty = self.clone();
        empty.amounts.iter_mut().for_each(|(_, free)| *free = 0);
        empty.devices.iter_mut().for_each(|devices| devices.fill(0));
        empty
    }

    /// Gives back all of `held`, which was made by [`NodeRoom::emptied`].
    #[inline]
    pub fn give_all(&mut self, held: &Self) {
        self.change_by(held, 1);
    }

    /// Undoes [`NodeRoom::give_all`].
    #[inline]
    pub fn take_all(&mut self, held: &Self) {
        self.change_by(held, -1);
    }

    /// Whether more has been taken than there is.
    pub fn is_overdrawn(&self) -> bool {
        self.amounts.iter().any(|(_, free)| *free < 0) || self.devices.iter().flatten().any(|free| *free < 0)
    }

    /// How far giving back `held` goes toward room for so many tasks: for each resource that is short, the part of
    /// the shortage that it covers, added up.
    #[inline]
    pub fn help_from(&self, held: &Self, task: &Footprint, tasks: u32) -> f64 {
        let covered = |(resource, amount): (ResourceId, i64)| {
            let shortage = amount as f64 * f64::from(tasks) - self.free(resource) as f64;
            if shortage > 0.0 { (held.free(resource) as f64).min(shortage) / shortage } else { 0.0 }
        };
        task.amounts().map(covered).sum()
    }

    /// A form that is equal for rooms which differ only in the order of their devices, and so hold the same tasks.
    pub fn without_order(&self) -> Self {
        let mut room = self.clone();
        room.devices.iter_mut().for_each(|devices| devices.sort_unstable());
        room
    }

    #[inline]
    fn free(&self, resource: ResourceId) -> i64 {
        self.amounts.iter().find(|(known, _)| *known == resource).map_or(0, |(_, free)| *free)
    }

    #[inline]
    fn free_devices(&self) -> impl Iterator<Item = u32> {
        self.devices.as_deref().unwrap_or_default().iter().map(|free| (*free).max(0) as u32)
    }

    #[inline]
    fn change(&mut self, task: &Footprint, devices: &[u16], sign: i16) {
        for (resource, amount) in task.amounts() {
            if let Some((_, free)) = self.amounts.iter_mut().find(|(known, _)| *known == resource) {
                *free = free.saturating_add(i64::from(sign) * amount);
            }
        }
        let Some(free_devices) = &mut self.devices else { return };
        let share = sign * task.devices.count_and_share().1 as i16;
        for device in devices {
            if let Some(free) = free_devices.get_mut(usize::from(*device)) {
                *free = free.saturating_add(share);
            }
        }
    }

    #[inline]
    fn change_by(&mut self, held: &Self, sign: i16) {
        for ((_, free), (_, amount)) in self.amounts.iter_mut().zip(&held.amounts) {
            *free = free.saturating_add(i64::from(sign) * amount);
        }
        if let (Some(devices), Some(shares)) = (&mut self.devices, &held.devices) {
            devices
                .iter_mut()
                .zip(shares)
                .for_each(|(free, share)| *free = free.saturating_add(sign * share));
        }
    }
}

/// How many such tasks fit in these free amounts, given how many the devices hold. The cluster's columns are read
/// through this too, without a copy.
#[inline]
pub(super) fn slots(task: &Footprint, on_devices: u32, free: impl Fn(ResourceId) -> i64) -> u32 {
    // Devices are usually the scarcest, and then no other resource needs dividing.
    let mut slots = on_devices.min(limits::TASKS_PER_GANG);
    for line in &task.lines {
        if slots == 0 {
            break;
        }
        let free = free(line.resource);
        if line.amount.checked_mul(slots.into()).is_none_or(|needed| needed > free) {
            slots = line.slots(free).min(slots);
        }
    }
    slots
}

/// The first of [`NodeRoom::choices`]. It has too few devices if the task does not fit.
#[inline]
pub(super) fn tightest_devices(ask: DeviceAsk, free: impl Iterator<Item = u32>) -> Devices {
    let (count, share) = ask.count_and_share();
    let roomy = free.zip(0_u16..).filter(|(free, _)| *free >= share);
    match count {
        1 => roomy.min().map(|(_, device)| device).into_iter().collect(),
        _ => roomy.take(count as usize).map(|(_, device)| device).collect(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::cluster::{Footprint, Store};
    use crate::{Needs, Node, NodeId, Quantity};

    fn two_gpus() -> (Store, NodeId) {
        let mut store = Store::new(&[]);
        let node = store.put_node(Arc::new(Node::new("n").resource("cpu", 8).resource("gpu", 2)));
        (store, node)
    }

    fn task(store: &Store, cpu: u32, gpu_thousandths: i64) -> Footprint {
        let gpu = Quantity::from_thousandths(gpu_thousandths).unwrap();
        store.footprint(Needs::new().request("cpu", cpu).request("gpu", gpu).requests())
    }

    #[test]
    fn shares_on_two_devices_leave_no_whole_one_unless_the_devices_are_pooled() {
        let (store, node) = two_gpus();
        let (half, whole) = (task(&store, 1, 500), task(&store, 1, 1000));
        for (mut room, expected) in [(store.room(node, [&half]), 0), (store.pooled_room(node, [&half]), 1)] {
            room.take(&half, &[0]);
            room.take(&half, &[1]);
            assert_eq!((room.slots(&half), room.slots(&whole)), (2, expected));
            room.give(&half, &[1]);
            assert_eq!(room.slots(&whole), 1);
        }
    }

    #[test]
    fn the_tightest_device_comes_first_and_equal_ones_are_one_choice() {
        let (store, node) = two_gpus();
        let share = task(&store, 1, 300);
        let mut room = store.room(node, [&share]);
        assert_eq!(room.choices(&share).concat(), [0]);
        room.take(&share, &[1]);
        assert_eq!(room.choices(&share).concat(), [1, 0]);
    }

    #[test]
    fn what_tasks_hold_is_given_back_at_once() {
        let (store, node) = two_gpus();
        let large = task(&store, 5, 1000);
        let idle = store.room(node, [&large]);
        let (mut room, mut held) = (idle.clone(), idle.emptied());
        for device in 0..2 {
            assert!(!room.is_overdrawn());
            room.take(&large, &[device]);
            held.give(&large, &[device]);
        }
        assert!(room.is_overdrawn());
        room.give_all(&held);
        assert_eq!(room, idle);
    }
}
