//! Networked devices: those that several nodes list, and that tasks on any of them may hold.
//!
//! A node's own room counts only its own tasks, so it is an upper bound. Each pick is held against the whole cluster.

use foldhash::HashMap;

use super::{PlacedTask, Seat};
use crate::devices::{DeviceSet, NamedRoom};
use crate::{Device, Name, Needs, NodeId};

#[derive(Clone, Default)]
pub(super) struct Network {
    /// Each way in which a device is described, with the number of nodes that list it so.
    devices: HashMap<Name, Vec<(Device, u32)>>,
    holders: HashMap<Name, Vec<PlacedTask>>,
}

impl Network {
    /// Follows a node that is added or, with a negative sign, removed. True if that changes which devices there are.
    pub(super) fn list(&mut self, set: &DeviceSet, sign: i32) -> bool {
        let mut has_changed = false;
        for device in set.networked() {
            let known = self.devices.entry(device.name().clone()).or_default();
            let kinds_before = known.len();
            match known.iter_mut().find(|(other, _)| other == device) {
                Some((_, nodes)) => *nodes = nodes.saturating_add_signed(sign),
                None => known.push((device.clone(), 1)),
            }
            known.retain(|(_, nodes)| *nodes > 0);
            has_changed |= known.len() != kinds_before;
            if known.is_empty() {
                self.devices.remove(device.name());
            }
        }
        has_changed
    }

    pub(super) fn may_serve(&self, needs: &Needs) -> bool {
        self.devices.values().flatten().any(|(device, _)| device.may_serve(needs))
    }

    pub(super) fn add(&mut self, task: &PlacedTask) {
        for grant in task.grants().iter().filter(|grant| grant.networked) {
            let holders = self.holders.entry(grant.device.clone()).or_default();
            if !holders.last().is_some_and(|last| last.is(task)) {
                holders.push(task.clone());
            }
        }
    }

    pub(super) fn remove(&mut self, task: &PlacedTask) {
        for grant in task.grants() {
            let Some(holders) = self.holders.get_mut(&grant.device) else { continue };
            holders.retain(|holder| !holder.is(task));
            if holders.is_empty() {
                self.holders.remove(&grant.device);
            }
        }
    }

    pub(super) fn forget_holders(&mut self) {
        self.holders.clear();
    }

    /// A node's room, less what tasks on other nodes hold of it.
    pub(super) fn room(&self, node: NodeId, own: &NamedRoom) -> NamedRoom {
        let mut room = own.clone();
        for name in own.set.networked().map(Device::name) {
            let others =
                self.holders.get(name).into_iter().flatten().filter(|task| Seat::of(task).node != node);
            room.hold(others.flat_map(PlacedTask::grants).filter(|grant| grant.device == *name), 1);
        }
        room
    }
}
