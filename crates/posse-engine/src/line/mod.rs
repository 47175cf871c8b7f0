//! The waiting gangs: where each waits, what wakes it, and whose turn it is.

mod admission;
mod allowance;
pub(crate) mod backfill;
mod lane;
mod lanes;
mod leaders;
mod members;
mod node_masks;
mod retries;
pub(crate) mod review;
mod roster;
mod saved;
mod size_limits;
mod turns;
pub(crate) mod waking;

use std::collections::BTreeSet;

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use posse_model::spec::GangSpec;
use posse_model::{Cause, Name, Time};
use posse_plugin::host::Purpose;

pub(crate) use allowance::DEFAULT_ALLOWANCE;
pub(crate) use lane::{ClassId, LaneId};
pub(crate) use saved::SavedLine;

use crate::api::Reason;
use crate::decide::Rules;
use crate::explain::Examinee;
use crate::ids::GangId;
use crate::index::Index;
use crate::queue::{Barrier, Report, Standing, TaskRanks, Turn};
use crate::quota::{Accounts, IdleRoom, QueueId};
use crate::search::demand::{Demand, Picks, demand_of};
use crate::state::{ClaimKind, GangRecord, Gangs, Plan, Record, charges, promises};
use crate::trial::Trial;
use admission::Admission;
use allowance::Allowance;
use backfill::{Backfill, Holders};
use lane::LaneKey;
use lanes::Lanes;
use node_masks::NodeMasks;
use retries::Retries;
use review::Review;
use turns::KeyReader;
use waking::Seen;

/// Where a waiting gang is.
enum Place {
    InLane(LaneId, Picks),
    /// It has no lane, because `allocate` is off or all gangs are being filed again.
    Aside,
    /// It cannot be placed until it changes, or an alarm files it again.
    Held(Box<Reason>),
    /// Its room is promised, while plugins are asked or its victims drain.
    Promised,
}

struct Waiter {
    /// `None` while its queue holds it back.
    turn: Option<Turn>,
    place: Place,
}

impl Waiter {
    fn lane(&self) -> Option<LaneId> {
        if let Place::InLane(lane, _) = self.place { Some(lane) } else { None }
    }
}

pub(crate) struct Line {
    pub(crate) rules: Rules,
    waiters: HashMap<GangId, Waiter>,
    /// For the gangs whose tasks do not all tie.
    task_ranks: HashMap<GangId, TaskRanks>,
    /// The lanes of extra replicas whose queue, or an ancestor, has a guarantee. Some may have gone.
    guaranteed_growth: BTreeSet<LaneId>,
    /// By queue.
    barriers: HashMap<Name, Barrier>,
    pub(crate) lanes: Lanes,
    pub(crate) retries: Retries,
    pub(crate) review: Review,
    pub(crate) backfill: Backfill,
    admission: Admission,
    seen: Seen,
    masks: NodeMasks,
    /// By gang number, until those gangs have joined their lanes.
    saved_lanes: HashMap<u64, saved::SavedLane>,
}

impl Line {
    /// Searches for victims and for reservations each get the `allowance`.
    pub(crate) fn new(rules: Rules, allowance: u32) -> Self {
        Self {
            rules,
            waiters: HashMap::default(),
            task_ranks: HashMap::default(),
            guaranteed_growth: BTreeSet::new(),
            barriers: HashMap::default(),
            lanes: Lanes::default(),
            retries: Retries::default(),
            review: Review::new(Allowance::of(allowance)),
            backfill: Backfill::new(Allowance::of(allowance)),
            admission: Admission::default(),
            seen: Seen::default(),
            masks: NodeMasks::default(),
            saved_lanes: HashMap::default(),
        }
    }

    /// Takes on new rules and plugins. [`Line::refile_all`] has to follow.
    pub(crate) fn reload(&mut self, rules: Rules) {
        (self.rules, self.retries) = (rules, Retries::default());
        self.lanes.alarms.clear();
    }

    /// Files every gang anew, after the accounts have started over.
    pub(crate) fn refile_all(&mut self, record: &mut Record, index: &mut Index) {
        self.lanes.start_over(&record.accounts);
        self.guaranteed_growth.clear();
        self.masks = NodeMasks::default();
        self.admission = Admission::default();
        self.review.start_over(&record.accounts);
        self.backfill.begin_pass(record);
        let mut gangs: Vec<GangId> = self.waiters.keys().copied().collect();
        gangs.sort_by_cached_key(|gang| record.gangs.get(*gang).map(|gang| gang.sequence));
        for gang in gangs {
            self.admission.newcomers.push(gang);
            // Its lane is gone, so it has none to leave.
            if let Some(Waiter { place: place @ Place::InLane(..), .. }) = self.waiters.get_mut(&gang) {
                *place = Place::Aside;
            }
            self.refile(record, index, gang);
        }
    }

    /// Takes in what a queue says of its gangs.
    pub(crate) fn follow_report(&mut self, record: &mut Record, index: &mut Index, report: Report) {
        let Report { queue, gangs, barrier, .. } = report;
        for (gang, standing) in gangs {
            // The queue that a gang has left calls it settled.
            let is_elsewhere = |gang: &GangRecord| !gang.has_ended() && *gang.spec.info.queue() != queue;
            if !(matches!(standing, Standing::Settled) && record.gangs.get(gang).is_some_and(is_elsewhere)) {
                self.follow_standing(record, index, gang, standing);
            }
        }
        if self.barriers.get(&queue) != barrier.as_ref() {
            if let Some(id) = record.accounts.find(&queue) {
                self.lanes.move_barrier(id, barrier.as_ref().map(|barrier| &barrier.turn));
            }
            self.barriers.remove(&queue);
            self.barriers.extend(barrier.map(|barrier| (queue, barrier)));
        }
    }

    fn follow_standing(&mut self, record: &mut Record, index: &mut Index, gang: GangId, standing: Standing) {
        // A gang that still has its promise waits for that, and in no lane.
        if let Standing::Ready(turn, _) = &standing
            && record.claims.has(gang, ClaimKind::Promise)
        {
            let before =
                self.waiters.insert(gang, Waiter { turn: Some(turn.clone()), place: Place::Promised });
            if let Some(Waiter { turn: Some(turn), place: Place::InLane(lane, _) }) = before {
                self.lanes.leave(lane, &turn);
            }
            self.admission.newcomers.extend(record.claims.promised_wait(gang).map(|_| gang));
            return;
        }
        self.withdraw(record, gang);
        self.forget_ranks(gang);
        match standing {
            Standing::Ready(turn, ranks) => {
                self.task_ranks.extend(ranks.map(|ranks| (gang, ranks)));
                self.admission.newcomers.push(gang);
                self.file(record, index, gang, turn);
            }
            Standing::Held(reason) => {
                promises::break_promise(record, gang);
                self.admission.newcomers.push(gang);
                self.waiters.insert(gang, Waiter { turn: None, place: Place::Held(reason) });
            }
            Standing::Settled => self.retries.forget(gang),
        }
    }

    /// Files a gang again for what it now lacks, unless its queue holds it back or its room is promised.
    pub(crate) fn refile(&mut self, record: &mut Record, index: &mut Index, gang: GangId) {
        if self.waiters.get(&gang).is_some_and(|waiter| !matches!(waiter.place, Place::Promised)) {
            self.refile_without_promise(record, index, gang);
        }
    }

    /// The same, and breaks its promise if it has one. False if the gang has no turn.
    pub(crate) fn refile_without_promise(
        &mut self,
        record: &mut Record,
        index: &mut Index,
        gang: GangId,
    ) -> bool {
        let has_turn = self.waiters.get(&gang).is_some_and(|waiter| waiter.turn.is_some());
        if has_turn && let Some(turn) = self.withdraw(record, gang) {
            self.admission.newcomers.push(gang);
            self.file(record, index, gang, turn);
        }
        has_turn
    }

    /// Follows a plan that has started a gang's tasks, or promised them their room.
    pub(crate) fn follow_plan(
        &mut self,
        record: &mut Record,
        index: &mut Index,
        gang: GangId,
        was_promised: bool,
    ) {
        let Some(Waiter { turn: Some(turn), place }) = self.waiters.remove(&gang) else { return };
        if let Place::InLane(lane, _) = place {
            self.lanes.leave(lane, &turn);
        }
        if record.claims.has(gang, ClaimKind::Promise) {
            self.admission.newcomers.extend(record.claims.promised_wait(gang).map(|_| gang));
            self.waiters.insert(gang, Waiter { turn: Some(turn), place: Place::Promised });
            return;
        }
        if was_promised {
            self.retries.forget(gang);
        }
        self.file(record, index, gang, turn);
    }

    /// Breaks a gang's promise, and holds the gang back until its next try.
    pub(crate) fn hold_for_retry(&mut self, record: &mut Record, gang: GangId, reason: Reason) {
        if let Some(turn) = self.withdraw(record, gang) {
            self.waiters.insert(gang, Waiter { turn: Some(turn), place: Place::Held(Box::new(reason)) });
            self.retries.retry_later(gang, record.now, &mut self.lanes);
        }
    }

    /// A gang that has tasks to place gives up its booking, so that it keeps nobody from starting if no nodes hold it.
    #[inline]
    pub(crate) fn end_booking(&mut self, record: &mut Record, gang: GangId) {
        if promises::end_booking(record, gang) {
            self.admission.newcomers.push(gang);
        }
    }

    #[inline]
    fn forget_ranks(&mut self, gang: GangId) {
        if !self.task_ranks.is_empty() {
            self.task_ranks.remove(&gang);
        }
    }

    /// Takes a gang out of wherever it waits, and returns its turn.
    fn withdraw(&mut self, record: &mut Record, gang: GangId) -> Option<Turn> {
        let Waiter { turn, place } = self.waiters.remove(&gang)?;
        let turn = turn?;
        match place {
            Place::InLane(lane, _) => self.lanes.leave(lane, &turn),
            Place::Promised => promises::break_promise(record, gang),
            Place::Held(_) | Place::Aside => {}
        }
        Some(turn)
    }

    /// Puts a gang in a lane for whatever it still lacks.
    fn file(&mut self, record: &mut Record, index: &mut Index, id: GangId, turn: Turn) {
        let Some(gang) = record.gangs.get(id).filter(|gang| gang.is_waiting()) else {
            self.retries.forget(id);
            self.forget_ranks(id);
            return;
        };
        let asks_admission = gang.awaits_admission() && gang.lacks_tasks();
        let payer = record.accounts.payer(&gang.spec.info, !gang.is_running());
        debug_assert!(payer.is_some(), "a queue cannot be removed while it has gangs");
        let Some(payer) = payer else { return };
        let estimate = gang.spec.info.estimate().filter(|estimate| !gang.is_running() && !estimate.is_zero());
        let key = LaneKey {
            payer,
            priority: gang.spec.info.priority(),
            end: if gang.is_running() { gang.expected_end(Time::ZERO) } else { estimate.map(|_| Time::ZERO) },
            holder: record.claims.reservation(id).map(|_| id),
            evicts: gang.spec.info.evicts() && !record.claims.has(id, ClaimKind::Takeover),
            entitlement: gang.spec.info.entitlement(),
        };
        let found = self.demand(&mut Trial::new(record, index), id, asks_admission);
        let place = match found {
            Ok((demand, _)) if !self.rules.allocates && demand.stated.is_none() => Place::Aside,
            Ok((demand, picks)) => {
                let accounts = &record.accounts;
                let is_guaranteed = demand.is_growth
                    && accounts.path(key.payer.queue).any(|queue| accounts.has_guarantee(queue));
                let lane = self.lanes.join((id, estimate), turn.clone(), demand, key);
                self.review.outdate();
                self.guaranteed_growth.extend(is_guaranteed.then_some(lane));
                saved::restore_lane(self, lane, record.gangs[id].sequence);
                Place::InLane(lane, picks)
            }
            Err(reason) => {
                if matches!(reason, Reason::PluginFailed { .. }) {
                    self.retries.retry_later(id, record.now, &mut self.lanes);
                }
                Place::Held(Box::new(reason))
            }
        };
        if asks_admission && !self.rules.enqueues {
            record.commit(Plan::Admit { gang: id, hold: None });
        }
        self.waiters.insert(id, Waiter { turn: Some(turn), place });
    }

    fn demand(
        &self,
        trial: &mut Trial<'_>,
        id: GangId,
        asks_admission: bool,
    ) -> Result<(Demand, Picks), Reason> {
        let (gang, claims) = (&trial.gangs[id], trial.claims);
        // An evicted gang waits until its tasks have stopped. A repair cannot wait for that.
        if claims.drains_evicted(id) && !gang.needs_repair() {
            return Err(Reason::Draining { tasks: claims.draining(id).count() as u32 });
        }
        let (mut demand, picks) = if asks_admission && self.rules.enqueues {
            let stated = Some(Box::new(charges::stated(gang, &trial.accounts)));
            (Demand { stated, ..Demand::default() }, Picks::default())
        } else {
            demand_of(trial, gang, self.task_ranks.get(&id), Purpose::Allocation)?
        };
        let is_unlike_others = claims.has(id, ClaimKind::Booking) || self.retries.refusals(id).is_some();
        demand.owner = is_unlike_others.then_some(id);
        Ok((demand, picks))
    }

    /// Notes that the figures of a queue, or of a user in it, have changed.
    #[inline]
    pub(crate) fn touch(&mut self, queue: QueueId, user: Option<&Name>) {
        self.lanes.touch(queue, user);
        self.review.roster.touch(queue);
    }

    /// The lane whose turn it is, or would be but for a barrier.
    pub(crate) fn head(&mut self, record: &mut Record, index: &mut Index) -> Option<LaneId> {
        let (accounts, cluster) = (&mut record.accounts, &record.nodes.store);
        self.lanes.head(&mut KeyReader { accounts, plugins: &mut index.plugins, cluster })
    }

    /// The lane that goes before this minimum, if extra replicas could evict it by a guarantee: those, or first a
    /// minimum that they could not evict.
    pub(crate) fn guaranteed_before(
        &mut self,
        record: &Record,
        index: &Index,
        head: LaneId,
    ) -> Option<LaneId> {
        if self.guaranteed_growth.is_empty() || !self.rules.eviction.reclaims {
            return None;
        }
        let (lanes, accounts) = (&self.lanes, &record.accounts);
        self.guaranteed_growth.retain(|lane| lanes.lanes.contains_key(*lane));
        let demand = |lane: LaneId| &lanes.classes[lanes.lanes[lane].class].demand;
        if demand(head).is_growth || demand(head).is_repair {
            return None;
        }
        let is_covered = |lane: LaneId, other: LaneId| {
            let side = accounts.side(lanes.lanes[lane].key.payer.queue, lanes.lanes[other].key.payer.queue);
            accounts.ends_covered(&side, &demand(lane).least(&index.shapes, &accounts.dimensions))
        };
        let could_evict = |growing: LaneId, minimum: LaneId| {
            lanes.lanes[growing].key.evicts
                && !lanes.lanes[minimum].key.payer.is_pinned
                && is_covered(growing, minimum)
                && !is_covered(minimum, growing)
        };
        let ready = self.guaranteed_growth.iter().copied().filter(|growing| lanes.is_ready(*growing));
        let growing = ready
            .filter(|growing| could_evict(*growing, head))
            .min_by_key(|lane| lanes.lanes[*lane].first_turn())?;
        let safe = lanes.first_minimums().filter(|minimum| !could_evict(growing, *minimum));
        safe.min_by_key(|lane| lanes.lanes[*lane].first_turn()).or(Some(growing))
    }

    /// The gangs with reservations that one which is served out of turn is ahead of.
    pub(crate) fn later_holders(&self, record: &Record, gang: GangId) -> Holders {
        let holders = record.claims.reservations().map(|(holder, _)| holder);
        holders.filter(|holder| self.is_ahead_in_queue(record, gang, *holder)).collect()
    }

    fn last_in_turn(&self, gangs: impl Iterator<Item = GangId>) -> Option<GangId> {
        gangs.max_by_key(|gang| self.waiters.get(gang).map(|waiter| &waiter.turn))
    }

    /// Whether two gangs wait in the same queue, and the first has the earlier turn.
    pub(crate) fn is_ahead_in_queue(&self, record: &Record, first: GangId, second: GangId) -> bool {
        let place =
            |gang| Some((record.gangs.get(gang)?.spec.info.queue(), self.waiters.get(&gang)?.turn.as_ref()?));
        place(first)
            .zip(place(second))
            .is_some_and(|(first, second)| first.0 == second.0 && first.1 < second.1)
    }

    /// Puts a lane to sleep if its first gang is behind its queue's barrier.
    pub(crate) fn stops_at_barrier(&mut self, record: &Record, lane: LaneId) -> bool {
        let barrier = self.barrier_of(&record.accounts, lane).map(|barrier| barrier.turn.clone());
        barrier.is_some_and(|barrier| self.lanes.bar(lane, &barrier))
    }

    /// The barrier that a lane's gangs have to be ahead of. A repair passes it, since its gang holds room anyway.
    #[inline]
    fn barrier_of(&self, accounts: &Accounts, lane: LaneId) -> Option<&Barrier> {
        let lane = &self.lanes.lanes[lane];
        let barrier = self.barriers.get(&accounts[lane.key.payer.queue].name)?;
        (lane.key.payer.starts || self.lanes.classes[lane.class].demand.is_growth).then_some(barrier)
    }

    /// A gang's lane, and which of its tasks the lane's demand stands for.
    #[inline]
    pub(crate) fn lane_of(&self, gang: GangId) -> Option<(LaneId, &Picks)> {
        if let Place::InLane(lane, picks) = &self.waiters.get(&gang)?.place {
            Some((*lane, picks))
        } else {
            None
        }
    }

    pub(crate) fn examinee<'a>(&'a self, gang: &'a GangRecord) -> Examinee<'a> {
        Examinee { gang, ranks: self.task_ranks.get(&gang.id), refusals: self.retries.refusals(gang.id) }
    }

    /// Says which waiting gangs are admitted. While more placements are about to follow, the answer would not last.
    pub(crate) fn update_admission(&mut self, record: &mut Record, is_settled: bool) {
        if is_settled || self.admission.newcomers.len() > 2 * record.gangs.len() {
            let waiters = &self.waiters;
            let lane_of = |gang| waiters.get(&gang)?.lane();
            self.admission.run(record, self.rules.enqueues, lane_of);
        }
    }

    /// Why a gang waits, if that is known without a search.
    pub(crate) fn known_reason(&self, trial: &Trial<'_>, gang: &GangRecord) -> Option<Reason> {
        let waiter = self.waiters.get(&gang.id)?;
        let id = match &waiter.place {
            Place::InLane(lane, _) => *lane,
            Place::Held(reason) => return Some((**reason).clone()),
            Place::Promised | Place::Aside => return None,
        };
        if let Some(barrier) = self.barrier_of(&trial.accounts, id)
            && waiter.turn.as_ref().is_some_and(|turn| *turn > barrier.turn)
        {
            let cause = Cause::new("a gang ahead of it has not started");
            return Some(Reason::Held { plugin: barrier.plugin.clone(), cause });
        }
        let (lane, accounts) = (&self.lanes.lanes[id], &trial.accounts);
        let (class, payer) = (&self.lanes.classes[lane.class], &lane.key.payer);
        let breach =
            class.demand.stated.as_ref().and_then(|stated| accounts.refusal(payer, stated, IdleRoom::Counts));
        let refused = breach.map(|breach| accounts.reason(&breach, payer, gang.spec.info.stated_resources()));
        refused.or_else(|| class.failure.as_deref().cloned())
    }

    /// The gangs that wait for their minimum, by their queues' priorities and then by their turns.
    pub(crate) fn in_order(&self, record: &Record) -> Vec<Arc<GangSpec>> {
        let waiting = self.waiters.iter().filter_map(|(id, waiter)| {
            let gang = record.gangs.get(*id).filter(|gang| gang.is_below_minimum())?;
            let queue = record.accounts.find(gang.spec.info.queue())?;
            Some((Reverse(record.accounts[queue].settings.priority), waiter.turn.as_ref()?, &gang.spec))
        });
        let mut waiting: Vec<_> = waiting.collect();
        waiting.sort_unstable_by_key(|(priority, turn, _)| (*priority, *turn));
        waiting.into_iter().map(|(.., spec)| spec.clone()).collect()
    }

    /// A gang's place, from 1, among those of its queue that wait for their minimum.
    pub(crate) fn position(&self, gangs: &Gangs, gang: &GangRecord) -> Option<usize> {
        let turn = self.waiters.get(&gang.id)?.turn.as_ref().filter(|_| gang.is_below_minimum())?;
        let ahead = self
            .waiters
            .iter()
            .filter(|(_, waiter)| waiter.turn.as_ref().is_some_and(|theirs| theirs < turn));
        let ahead = ahead.filter_map(|(other, _)| gangs.get(*other));
        Some(
            1 + ahead
                .filter(|other| other.is_below_minimum() && other.spec.info.queue() == gang.spec.info.queue())
                .count(),
        )
    }
}
