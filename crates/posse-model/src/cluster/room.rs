//! The one answer to what fits on a node, and on which of its devices.

use std::sync::Arc;

use smallvec::SmallVec;

use super::footprint::Named;
use super::{DeviceAsk, DevicePick, Devices, Footprint, ResourceId};
use crate::devices::NamedRoom;
use crate::{Grants, Needs, limits};

/// A copy of what is free on one node, of some resources. Tasks can be tried on it without touching the cluster.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct NodeRoom {
    /// Free thousandths. They are negative where more has been taken than there is.
    pub(super) amounts: SmallVec<[(ResourceId, i64); 4]>,
    /// The free thousandths of each device. `None` if the devices are pooled, so that only their sum counts.
    pub(super) devices: Option<SmallVec<[i16; 8]>>,
    /// `None` if the node has no named devices, or the tasks seek none.
    pub(super) named: Option<Box<NamedRoom>>,
}

impl Clone for NodeRoom {
    /// The derived clone goes item by item, which showed in the search for victims.
    #[inline]
    fn clone(&self) -> Self {
        let devices = self.devices.as_deref().map(SmallVec::from_slice);
        Self { amounts: SmallVec::from_slice(&self.amounts), devices, named: self.named.clone() }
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
        slots(task, on_devices, || self.named.as_deref(), |resource| self.free(resource))
    }

    /// Whether so many such tasks fit. Where they seldom do, it is quicker than [`NodeRoom::slots`].
    #[inline]
    pub fn holds(&self, task: &Footprint, tasks: u32) -> bool {
        task.amounts().all(|(resource, amount)| self.free(resource) >= amount.saturating_mul(tasks.into()))
            && self.slots(task) >= tasks
    }

    /// The ways to give a task that fits its devices, best first. Devices that are equally free are one way.
    pub fn choices(&self, task: &Footprint) -> SmallVec<[DevicePick; 2]> {
        let alike = self.alike_choices(task);
        let Some((named, needs)) = self.named.as_deref().zip(task.asks()) else {
            return alike.into_iter().map(|devices| DevicePick { devices, grants: None }).collect();
        };
        let with = |grants: Grants| {
            let grants = unless_empty(grants);
            alike.iter().map(move |devices| DevicePick { devices: devices.clone(), grants: grants.clone() })
        };
        named.choices(needs).into_iter().flat_map(with).collect()
    }

    /// Takes the room of up to so many tasks, as many as fit, and returns their devices.
    pub fn fill(&mut self, task: &Footprint, tasks: u32) -> Vec<DevicePick> {
        let tasks = tasks.min(self.slots(task));
        let mut grants = match self.named.as_deref().zip(task.asks()) {
            Some((named, needs)) => named.pack(needs, tasks).into_iter().map(unless_empty).collect(),
            None => vec![None; tasks as usize],
        };
        let take = |grants| {
            let pick = DevicePick {
                devices: self.alike_choices(task).into_iter().next().unwrap_or_default(),
                grants,
            };
            self.take_pick(task, &pick);
            pick
        };
        grants.drain(..).map(take).collect()
    }

    /// Takes the room of a task that has been placed, even if it does not fit.
    #[inline]
    pub fn take(&mut self, task: &Footprint, devices: &[u16]) {
        self.change(task, devices, -1);
    }

    /// Takes the room of a task that is given one of its [choices](NodeRoom::choices).
    pub fn take_pick(&mut self, task: &Footprint, pick: &DevicePick) {
        self.take(task, &pick.devices);
        if let (Some(named), Some(grants)) = (&mut self.named, &pick.grants) {
            named.hold(&grants.list, 1);
        }
    }

    /// Gives a placed task's room back.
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
        empty.named.iter_mut().for_each(|named| **named = NamedRoom::idle(named.set.clone()));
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
        self.amounts.iter().any(|(_, free)| *free < 0)
            || self.devices.iter().flatten().any(|free| *free < 0)
            || self.named.as_ref().is_some_and(|named| named.is_overdrawn())
    }

    /// How far giving back `held` goes toward room for so many tasks: for each resource that is short, the part of
    /// the shortage that it covers, added up.
    #[inline]
    pub fn help_from(&self, held: &Self, task: &Footprint, tasks: u32) -> f64 {
        let covered = |(resource, amount): (ResourceId, i64)| {
            let shortage = amount as f64 * f64::from(tasks) - self.free(resource) as f64;
            if shortage > 0.0 { (held.free(resource) as f64).min(shortage) / shortage } else { 0.0 }
        };
        // The amounts do not show that the wrong devices are free, so any that come back may be of help.
        let devices = held.named.as_ref().map_or(0.0, |named| named.part_touched());
        task.amounts().map(covered).sum::<f64>() + devices
    }

    /// A form that is equal for rooms which differ only in the order of their devices, and so hold the same tasks.
    pub fn without_order(&self) -> Self {
        let mut room = self.clone();
        room.devices.iter_mut().for_each(|devices| devices.sort_unstable());
        room
    }

    /// The choices among the devices that are all alike, tightest first.
    fn alike_choices(&self, task: &Footprint) -> SmallVec<[Devices; 2]> {
        let (DeviceAsk::Share(share), Some(1..)) = (task.devices, self.devices.as_ref().map(SmallVec::len))
        else {
            return [tightest_devices(task.devices, self.free_devices())].into_iter().collect();
        };
        let mut roomy: SmallVec<[(u32, u16); 8]> =
            self.free_devices().zip(0..).filter(|(free, _)| *free >= share).collect();
        roomy.sort_unstable();
        roomy.dedup_by_key(|(free, _)| *free);
        roomy.iter().map(|(_, device)| Devices::from_slice(&[*device])).collect()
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
        if let (Some(named), Some(Named::Holds(grants))) = (&mut self.named, &task.named) {
            named.hold(&grants.list, -i64::from(sign));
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
        if let (Some(named), Some(held)) = (&mut self.named, &held.named) {
            named.add(held, sign.into());
        }
        if let (Some(devices), Some(shares)) = (&mut self.devices, &held.devices) {
            devices
                .iter_mut()
                .zip(shares)
                .for_each(|(free, share)| *free = free.saturating_add(sign * share));
        }
    }
}

/// A task that got no named device is like one that sought none.
pub(super) fn unless_empty(grants: Grants) -> Option<Arc<Grants>> {
    (!grants.list.is_empty()).then(|| Arc::new(grants))
}

/// How many such tasks fit, given how many the devices that are all alike hold. The cluster's columns are read
/// through this too, without a copy.
#[inline]
pub(super) fn slots<'a>(
    task: &Footprint,
    on_devices: u32,
    named: impl FnOnce() -> Option<&'a NamedRoom>,
    free: impl Fn(ResourceId) -> i64,
) -> u32 {
    match task.asks() {
        None => slots_by_amount(task, on_devices, free),
        Some(needs) => slots_with_named((task, needs), on_devices, named(), &free),
    }
}

#[cold]
fn slots_with_named(
    (task, needs): (&Footprint, &Needs),
    on_devices: u32,
    named: Option<&NamedRoom>,
    free: &dyn Fn(ResourceId) -> i64,
) -> u32 {
    match named {
        Some(named) => {
            let on_devices =
                if named.provides_plain_devices(needs) { limits::TASKS_PER_GANG } else { on_devices };
            named.slots(needs, slots_by_amount(task, on_devices, free))
        }
        None if needs.device_requests().is_empty() => slots_by_amount(task, on_devices, free),
        None => 0,
    }
}

#[inline]
fn slots_by_amount(task: &Footprint, on_devices: u32, free: impl Fn(ResourceId) -> i64) -> u32 {
    // Devices are usually the scarcest, and then no other resource needs dividing.
    let mut slots = on_devices.min(limits::TASKS_PER_GANG);
    for line in &task.lines {
        if slots == 0 {
            break;
        }
        let free = free(line.resource);
        if line.amount.checked_mul(slots.into()).is_none_or(|needed| needed > free) {
            slots = line.slots(free.max(0)).min(slots);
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

    use crate::cluster::{Footprint, NodeRoom, Store};
    use crate::{Needs, Node, NodeId, Quantity};

    fn two_gpus() -> (Store, NodeId) {
        let mut store = Store::new(&[]);
        let node = store.put_node(Arc::new(Node::new("n").resource("cpu", 8).resource("gpu", 2)));
        (store, node)
    }

    fn task(store: &Store, cpu: u32, gpu_thousandths: i64) -> Footprint {
        let gpu = Quantity::from_thousandths(gpu_thousandths).unwrap();
        store.footprint_for(&Arc::new(Needs::new().request("cpu", cpu).request("gpu", gpu)))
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
        let choices =
            |room: &NodeRoom| room.choices(&share).iter().map(|pick| pick.devices[0]).collect::<Vec<_>>();
        assert_eq!(choices(&room), [0]);
        room.take(&share, &[1]);
        assert_eq!(choices(&room), [1, 0]);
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
