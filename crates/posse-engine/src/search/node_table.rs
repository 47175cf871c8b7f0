//! Every mix of a gang's tasks that one node can hold, device by device.

use std::ops::ControlFlow;

use foldhash::HashSet;
use posse_model::NodeId;
use posse_model::cluster::{NodeRoom, Store};
use smallvec::SmallVec;

use super::Spot;
use super::budget::spend;
use super::mix::{Counted, Mix};

fn slots(room: &NodeRoom, part: &Counted) -> u32 {
    room.slots(&part.footprint).min(part.cap)
}

/// A walk over the mixes of `small` parts on one node. The `bulk` part fills whatever each mix leaves.
pub(super) struct NodeWalk<'a> {
    node: NodeId,
    small: SmallVec<[&'a Counted; 4]>,
    bulk: Option<&'a Counted>,
    start: NodeRoom,
    path: Vec<Spot>,
    seen: HashSet<(Mix, NodeRoom)>,
}

impl<'a> NodeWalk<'a> {
    pub(super) fn new(store: &Store, node: NodeId, parts: impl Iterator<Item = &'a Counted>) -> Self {
        let (bulk, small): (SmallVec<[_; 4]>, SmallVec<[_; 4]>) =
            parts.partition(|part| part.field.is_none());
        let start = store.room(node, small.iter().chain(&bulk).map(|part| &part.footprint));
        Self { node, small, bulk: bulk.first().copied(), start, path: Vec::new(), seen: HashSet::default() }
    }

    /// Each mix with the most bulk tasks that fit beside it, by ascending mix. `None` if it takes too many steps.
    pub(super) fn table(mut self, budget: &mut u64) -> Option<Vec<(Mix, u32)>> {
        const STEPS_PER_MIX: u64 = 30;
        const STEPS_WITH_NAMED_DEVICES: u64 = 1000;
        let seeks_named =
            self.small.iter().chain(&self.bulk).any(|part| part.footprint.seeks_named_devices());
        let steps = if seeks_named { STEPS_WITH_NAMED_DEVICES } else { STEPS_PER_MIX };
        let mut table = Vec::new();
        let walked = self.walk(0, 0, &self.start.clone(), &mut |walk, mix, free| {
            table.push((mix, walk.bulk.map_or(0, |bulk| slots(free, bulk))));
            if spend(budget, steps) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        table.sort_unstable_by_key(|(mix, bulk)| (*mix, std::cmp::Reverse(*bulk)));
        table.dedup_by_key(|(mix, _)| *mix);
        walked.is_continue().then_some(table)
    }

    /// Adds the tasks for one entry of the table to a layout.
    pub(super) fn lay_out(mut self, wanted: Mix, bulk_tasks: u32, layout: &mut Vec<Spot>) {
        let _ = self.walk(0, 0, &self.start.clone(), &mut |walk, mix, free| {
            if mix != wanted || walk.bulk.map_or(0, |bulk| slots(free, bulk)) < bulk_tasks {
                return ControlFlow::Continue(());
            }
            layout.extend_from_slice(&walk.path);
            if let Some(bulk) = walk.bulk {
                let picks = free.clone().fill(&bulk.footprint, bulk_tasks).into_iter();
                layout.extend(picks.map(|devices| Spot { part: bulk.part, node: walk.node, devices }));
            }
            ControlFlow::Break(())
        });
    }

    fn walk(
        &mut self,
        from: usize,
        mix: Mix,
        free: &NodeRoom,
        visit: &mut impl FnMut(&Self, Mix, &NodeRoom) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        visit(self, mix, free)?;
        for at in from..self.small.len() {
            let part = self.small[at];
            let Some(field) = part.field.filter(|field| field.get(mix) < part.cap && slots(free, part) > 0)
            else {
                continue;
            };
            for devices in free.choices(&part.footprint) {
                let (next, mut left) = (mix + field.of(1), free.clone());
                left.take_pick(&part.footprint, &devices);
                // Only a choice of devices can lead to the same room by two roads.
                if part.footprint.has_choice_of_devices() && !self.seen.insert((next, left.without_order())) {
                    continue;
                }
                self.path.push(Spot { part: part.part, node: self.node, devices });
                self.walk(at, next, &left, visit)?;
                self.path.pop();
            }
        }
        ControlFlow::Continue(())
    }
}
