//! Every mix of a gang's tasks that one node can hold, device by device.

use std::ops::ControlFlow;

use foldhash::HashSet;
use posse_model::NodeId;
use posse_model::cluster::{DeviceAsk, Devices, ResourceId, Store};
use smallvec::SmallVec;

use super::Spot;
use super::budget::spend;
use super::mix::{Counted, Mix};

/// What is free on the node as tasks are tried on it.
#[derive(Clone)]
struct Free {
    amounts: SmallVec<[(ResourceId, i64); 4]>,
    devices: SmallVec<[u32; 8]>,
}

impl Free {
    fn slots(&self, part: &Counted) -> u32 {
        let free =
            |resource| self.amounts.iter().find(|(known, _)| *known == resource).map_or(0, |(_, free)| *free);
        let most = part.footprint.device_slots(self.devices.iter().copied()).min(part.cap);
        part.footprint
            .amounts()
            .fold(most, |most, (resource, amount)| (free(resource) / amount).clamp(0, most.into()) as u32)
    }

    /// The ways to give a task that fits its devices, tightest first. Devices that are equally free are one way.
    fn device_choices(&self, ask: DeviceAsk) -> SmallVec<[Devices; 2]> {
        let (count, share) = ask.count_and_share();
        let mut roomy: SmallVec<[(u32, u16); 8]> =
            self.devices.iter().copied().zip(0..).filter(|(free, _)| *free >= share).collect();
        if !matches!(ask, DeviceAsk::Share(_)) {
            return [roomy.iter().take(count as usize).map(|(_, device)| *device).collect()]
                .into_iter()
                .collect();
        }
        roomy.sort_unstable();
        roomy.dedup_by_key(|(free, _)| *free);
        roomy.iter().map(|(_, device)| Devices::from_slice(&[*device])).collect()
    }

    fn after(&self, part: &Counted, devices: &Devices) -> Self {
        let mut left = self.clone();
        for (resource, amount) in part.footprint.amounts() {
            left.amounts
                .iter_mut()
                .filter(|(known, _)| *known == resource)
                .for_each(|(_, free)| *free -= amount);
        }
        devices.iter().for_each(|device| {
            left.devices[usize::from(*device)] -= part.footprint.devices.count_and_share().1
        });
        left
    }
}

/// A walk over the mixes of `small` parts on one node. The `bulk` part fills whatever each mix leaves.
pub(super) struct NodeWalk<'a> {
    node: NodeId,
    small: SmallVec<[&'a Counted; 4]>,
    bulk: Option<&'a Counted>,
    start: Free,
    path: Vec<Spot>,
    seen: HashSet<(Mix, SmallVec<[u32; 8]>)>,
}

impl<'a> NodeWalk<'a> {
    pub(super) fn new(store: &Store, node: NodeId, parts: impl Iterator<Item = &'a Counted>) -> Self {
        let (bulk, small): (SmallVec<[_; 4]>, SmallVec<[_; 4]>) =
            parts.partition(|part| part.field.is_none());
        let resources = small.iter().chain(&bulk).flat_map(|part| part.footprint.amounts());
        let mut start = Free { amounts: SmallVec::new(), devices: store.free_devices(node).collect() };
        for (resource, _) in resources {
            if start.amounts.iter().all(|(known, _)| *known != resource) {
                start.amounts.push((resource, store.free(node, resource)));
            }
        }
        Self { node, small, bulk: bulk.first().copied(), start, path: Vec::new(), seen: HashSet::default() }
    }

    /// Each mix with the most bulk tasks that fit beside it, by ascending mix. `None` if it takes too many steps.
    pub(super) fn table(mut self, budget: &mut u64) -> Option<Vec<(Mix, u32)>> {
        const STEPS_PER_MIX: u64 = 30;
        let mut table = Vec::new();
        let walked = self.walk(0, 0, &self.start.clone(), &mut |walk, mix, free| {
            table.push((mix, walk.bulk.map_or(0, |bulk| free.slots(bulk))));
            if spend(budget, STEPS_PER_MIX) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        table.sort_unstable_by_key(|(mix, bulk)| (*mix, std::cmp::Reverse(*bulk)));
        table.dedup_by_key(|(mix, _)| *mix);
        walked.is_continue().then_some(table)
    }

    /// Adds the tasks for one entry of the table to a layout.
    pub(super) fn lay_out(mut self, wanted: Mix, bulk_tasks: u32, layout: &mut Vec<Spot>) {
        let _ = self.walk(0, 0, &self.start.clone(), &mut |walk, mix, free| {
            if mix != wanted || walk.bulk.map_or(0, |bulk| free.slots(bulk)) < bulk_tasks {
                return ControlFlow::Continue(());
            }
            layout.extend_from_slice(&walk.path);
            let mut free = free.clone();
            for bulk in walk.bulk.iter().cycle().take(bulk_tasks as usize) {
                let devices = free.device_choices(bulk.footprint.devices).swap_remove(0);
                free = free.after(bulk, &devices);
                layout.push(Spot { part: bulk.part, node: walk.node, devices });
            }
            ControlFlow::Break(())
        });
    }

    fn walk(
        &mut self,
        from: usize,
        mix: Mix,
        free: &Free,
        visit: &mut impl FnMut(&Self, Mix, &Free) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        visit(self, mix, free)?;
        for at in from..self.small.len() {
            let part = self.small[at];
            let Some(field) = part.field.filter(|field| field.get(mix) < part.cap && free.slots(part) > 0)
            else {
                continue;
            };
            for devices in free.device_choices(part.footprint.devices) {
                let (next, left) = (mix + field.of(1), free.after(part, &devices));
                // Only shares can reach the same state by two roads.
                if matches!(part.footprint.devices, DeviceAsk::Share(_)) {
                    let mut sorted = left.devices.clone();
                    sorted.sort_unstable();
                    if !self.seen.insert((next, sorted)) {
                        continue;
                    }
                }
                self.path.push(Spot { part: part.part, node: self.node, devices });
                self.walk(at, next, &left, visit)?;
                self.path.pop();
            }
        }
        ControlFlow::Continue(())
    }
}
