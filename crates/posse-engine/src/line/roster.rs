//! Sorts the lanes for reviews, so that a review reads only those that it could give a turn.
//!
//! A lane is *starving* once its first gang has waited long enough for a reservation, and *young* before that.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use posse_model::{Entitlement, Time};

use super::lane::{LaneId, LaneKey};
use super::lanes::Lanes;
use super::size_limits::SizeLimits;
use super::turns::{KeyReader, Turns};
use crate::index::Shapes;
use crate::queue::Turn;
use crate::quota::{Accounts, QueueId};
use crate::state::Record;

/// How far a lane is from a reservation.
enum Age {
    /// With the time at which it starves.
    Young(Time),
    /// It has starved, and has failed to get a reservation. With the time at which it may try again.
    Resting(Time),
    /// With its place among the starving lanes.
    Starving(QueueId, Turn),
}

/// Bounds on the gangs in the hopeful lanes, by which most reviews end at once.
pub(super) struct Bounds {
    /// No gang has a higher priority.
    pub(super) top_priority: i32,
    /// Whether a gang may have an entitlement that holds even while no queue is above its share.
    pub(super) has_other_entitlements: bool,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { top_priority: i32::MIN, has_other_entitlements: false }
    }
}

impl Bounds {
    #[inline]
    pub(super) fn include(&mut self, key: &LaneKey) {
        self.top_priority = self.top_priority.max(key.priority);
        self.has_other_entitlements |= key.entitlement != Entitlement::Share;
    }
}

#[derive(Default)]
pub(super) struct Roster {
    pub(super) bounds: Bounds,
    /// The lanes that the nodes might hold if they were empty.
    hopeful: BTreeSet<LaneId>,
    too_large: BTreeSet<LaneId>,
    limits: SizeLimits,
    /// For the hopeful lanes that lack their minimum.
    ages: HashMap<LaneId, Age>,
    young: BTreeSet<(Time, LaneId)>,
    resting: BTreeSet<(Time, LaneId)>,
    /// Those that have no reservation yet, and are behind no barrier.
    starving: Turns,
    starving_count: usize,
    /// Starving lanes that cannot try for a reservation in this pass.
    set_aside: BTreeSet<LaneId>,
}

impl Roster {
    pub(super) fn new(accounts: &Accounts) -> Self {
        Self { starving: Turns::of_queues(accounts), ..Self::default() }
    }

    /// Takes in the lanes that have changed, the nodes and the time. `wait` is how long a lane is young, if it ever starves.
    pub(super) fn update(
        &mut self,
        lanes: &mut Lanes,
        record: &Record,
        shapes: &Shapes,
        wait: Option<Duration>,
    ) {
        if self.limits.follow(&record.nodes) {
            lanes.changed.extend(self.hopeful.iter().chain(&self.too_large));
        }
        for timed in [&mut self.young, &mut self.resting] {
            while let Some((_, id)) = timed.first().copied().filter(|(time, _)| *time <= record.now) {
                timed.pop_first();
                lanes.changed.push(id);
            }
        }
        lanes.changed.sort_unstable();
        lanes.changed.dedup();
        for id in lanes.changed.drain(..) {
            self.forget_age(id);
            self.set_aside.remove(&id);
            let Some((lane, (turn, _))) = lanes.lanes.get(id).and_then(|lane| Some((lane, lane.earliest()?)))
            else {
                self.hopeful.remove(&id);
                self.too_large.remove(&id);
                continue;
            };
            let demand = &lanes.classes[lane.class].demand;
            if self.limits.rule_out(demand, shapes, &record.nodes) {
                self.hopeful.remove(&id);
                self.too_large.insert(id);
                continue;
            }
            self.too_large.remove(&id);
            self.hopeful.insert(id);
            self.bounds.include(&lane.key);
            match wait.filter(|_| demand.lacks_minimum()).map(|wait| turn.arrival.0 + wait) {
                Some(time) if time > record.now => {
                    self.young.insert((time, id));
                    self.ages.insert(id, Age::Young(time));
                }
                Some(_) if lane.reserves_from > record.now => {
                    self.resting.insert((lane.reserves_from, id));
                    self.ages.insert(id, Age::Resting(lane.reserves_from));
                }
                Some(_) if lane.key.holder.is_none() && lane.barred.is_none() => {
                    let queue = lane.key.payer.queue;
                    self.starving.shift(id, queue, None, None, Some(turn.clone()));
                    self.starving_count += 1;
                    self.ages.insert(id, Age::Starving(queue, turn.clone()));
                }
                _ => {}
            }
        }
    }

    fn forget_age(&mut self, id: LaneId) {
        match self.ages.remove(&id) {
            Some(Age::Young(time)) => _ = self.young.remove(&(time, id)),
            Some(Age::Resting(time)) => _ = self.resting.remove(&(time, id)),
            Some(Age::Starving(queue, turn)) => {
                self.starving.shift(id, queue, None, Some(turn), None);
                self.starving_count -= 1;
            }
            None => {}
        }
    }

    /// Passes a lane over until it changes, or until [`Roster::take_back`]. False if it was not starving.
    pub(super) fn set_aside(&mut self, id: LaneId) -> bool {
        let is_starving = matches!(self.ages.get(&id), Some(Age::Starving(..)));
        if is_starving {
            self.forget_age(id);
            self.set_aside.insert(id);
        }
        is_starving
    }

    /// Has the lanes that were set aside sorted again.
    #[inline]
    pub(super) fn take_back(&mut self, lanes: &mut Lanes) {
        if !self.set_aside.is_empty() {
            lanes.changed.extend(std::mem::take(&mut self.set_aside));
        }
    }

    /// Notes that a queue's figures have changed, and so perhaps its turn.
    #[inline]
    pub(super) fn touch(&mut self, queue: QueueId) {
        if self.starving_count > 0 {
            self.starving.touch(queue, None);
        }
    }

    pub(super) fn begin_round(&mut self) {
        self.starving.begin_round();
    }

    pub(super) fn hopeful(&self) -> impl Iterator<Item = LaneId> {
        self.hopeful.iter().copied()
    }

    /// When the next young lane starves.
    pub(super) fn next_starving(&self) -> Option<Time> {
        self.young.first().map(|(time, _)| *time)
    }

    /// The first `count` starving lanes that may try for a reservation, in the order of their turns. Those before them are set aside.
    pub(super) fn first_starving(
        &mut self,
        count: usize,
        reader: &mut KeyReader<'_>,
        may_try: impl Fn(LaneId) -> bool,
    ) -> Vec<LaneId> {
        let mut first = Vec::new();
        while first.len() < count.min(self.starving_count)
            && let Some(id) = self.starving.head(reader)
            && let Some(Age::Starving(queue, turn)) = self.ages.get(&id)
        {
            if may_try(id) {
                self.starving.shift(id, *queue, None, Some(turn.clone()), None);
                first.push((id, *queue, turn.clone()));
            } else {
                self.set_aside(id);
            }
        }
        for (id, queue, turn) in &first {
            self.starving.shift(*id, *queue, None, None, Some(turn.clone()));
        }
        first.into_iter().map(|(id, ..)| id).collect()
    }
}
