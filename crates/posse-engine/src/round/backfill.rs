//! The reservation of the first gang in turn that has waited too long, and what it leaves to the others.
//!
//! It comes into force on that gang's turn in each round, so the gangs ahead of it never see it.

use std::time::Duration;

use posse_model::cluster::PlacedTask;
use posse_model::{Entitlement, NodeId, Time};
use posse_plugin::host::Purpose;

use super::rouse::{Stamp, rest_after};
use super::takeover::Applicant;
use super::{Allocator, Timer};
use crate::decide::timeline::Reservation;
use crate::ids::GangId;
use crate::index::Readiness;
use crate::line::lanes::{LaneId, Trigger};
use crate::search::demand::{Demand, demand_of};
use crate::state::Record;
use crate::state::gang::GangRecord;
use crate::trial::Trial;

/// A gang that could not start on an empty cluster is not looked at again for at least this long.
const HOPELESS_FOR: Duration = Duration::from_secs(1);

pub(super) struct Hold {
    pub(super) gang: GangId,
    pub(super) room: Reservation,
    is_in_force: bool,
    /// Until when it will do even if things change.
    fresh_until: Time,
}

#[derive(Default)]
pub(super) struct Backfill {
    pub(super) hold: Option<Hold>,
    /// The record as the last round left it.
    pub(super) settled: Stamp,
    /// When the room that is held with no start in sight has to be given up.
    gives_up_at: Option<Time>,
    /// No room is held with no start in sight before this time.
    waits_blindly_from: Time,
}

impl Backfill {
    /// Gangs that arrived by this time have waited long enough. `None` if no more can reserve.
    pub(super) fn starves_before(&self, now: Time, reserve_after: Option<Duration>) -> Option<Time> {
        let waited = reserve_after.filter(|_| self.in_force().is_none())?;
        now.as_millis().checked_sub(waited.as_millis() as u64).map(Time::from_millis)
    }

    #[inline]
    pub(super) fn in_force(&self) -> Option<&Hold> {
        self.hold.as_ref().filter(|hold| hold.is_in_force)
    }
}

impl Allocator {
    /// Notes that a gang has found room. If that was held for it, it has not been idle in vain.
    #[inline]
    pub(super) fn note_start(&mut self, record: &Record, gang: GangId, demand: &Demand) {
        self.rousing.has_placed_minimums |= !demand.is_growth;
        if self.backfill.hold.take_if(|hold| hold.gang == gang).is_some() {
            (self.backfill.gives_up_at, self.rousing.is_due) = (None, true);
            self.line.fire(Trigger::Reservation, self.tick);
        }
        if self
            .backfill
            .starves_before(record.now, self.settings.reserve_after)
            .is_some_and(|time| record.gangs[gang].arrived <= time)
        {
            self.rousing.note_turn_without_reservation();
        }
    }

    /// Has the reservation wait for its gang's turn again.
    pub(super) fn reopen_reservation(&mut self, record: &Record) {
        let Some(hold) = &mut self.backfill.hold else { return };
        (hold.is_in_force, self.rousing.is_due) = (false, true);
        if hold.fresh_until <= record.now {
            self.line.fire(Trigger::Reservation, self.tick);
        } else {
            self.timers.insert((hold.fresh_until, Timer::Reservation));
        }
    }

    /// Drops a reservation that no gang has claimed in this round. True if there was one.
    pub(super) fn drop_unclaimed_reservation(&mut self) -> bool {
        let is_dropped = self.backfill.hold.take_if(|hold| !hold.is_in_force).is_some();
        self.backfill.gives_up_at.take_if(|_| self.backfill.hold.is_none());
        if is_dropped {
            self.line.fire(Trigger::Reservation, self.tick);
        }
        is_dropped
    }

    /// Reserves room for a gang that found none on its turn, if it is the first that has waited long enough.
    ///
    /// False while that waits for verdicts.
    pub(super) fn reserve(&mut self, record: &mut Record, lane: LaneId, gang: GangId) -> bool {
        let (now, entry, class) = (record.now, &record.gangs[gang], self.line.lanes[lane].class);
        let Some(reserve_after) = self.settings.reserve_after else { return true };
        if self.backfill.starves_before(now, Some(reserve_after)).is_none_or(|time| entry.arrived > time)
            || !entry.is_below_minimum()
            || self.line.lanes[lane].errands.reserves_from > now
        {
            return true;
        }
        if let Some(hold) =
            self.backfill.hold.as_mut().filter(|hold| hold.gang == gang && now < hold.fresh_until)
        {
            hold.is_in_force = true;
            return true;
        }
        let since =
            self.line.lanes[lane].errands.reserving_since.take().unwrap_or(self.line.classes[class].since);
        let key = (class, self.line.lanes[lane].key.payer.clone());
        let is_hopeless = self.rousing.failures(record).to_reserve.contains(&key);
        let foreseen =
            if is_hopeless { Ok((None, 0)) } else { self.foresee(record, Some(gang), None, since) };
        let (found, examined) = match foreseen {
            Ok(found) => found,
            Err(Readiness::Waiting(plugin)) if self.plugins.is_worth_waiting_for(plugin, now) => {
                self.line.classes[class].is_gathering = true;
                return false;
            }
            // The answer will do when it comes, or a slow plugin would be asked anew for ever. Meanwhile the old room is held.
            Err(Readiness::Waiting(_)) => {
                self.line.lanes[lane].errands.reserving_since = Some(since);
                match self.backfill.hold.as_mut().filter(|hold| hold.gang == gang) {
                    Some(hold) => hold.is_in_force = true,
                    None => self.rousing.note_turn_without_reservation(),
                }
                return true;
            }
            Err(_) => (None, 0),
        };
        self.round.work += examined / 64;
        self.rousing.failures(record).to_reserve.extend(found.is_none().then_some(key));
        // Each time that it is worked out, every lane may be tried again.
        let examined = examined + self.line.lanes.len();
        let longest = reserve_after + self.settings.max_hold;
        let later = now + HOPELESS_FOR.max(rest_after(record, examined) * 10);
        let reserves_from = match &found {
            None => later,
            Some(room) if room.start.is_some() => now,
            // Work that never ends must not idle the room for ever, for this gang or for one after another.
            Some(_) if now < self.backfill.waits_blindly_from => later,
            Some(_) if *self.backfill.gives_up_at.get_or_insert(now + longest) <= now => {
                (self.backfill.gives_up_at, self.backfill.waits_blindly_from) = (None, now + longest);
                now + 3 * longest
            }
            Some(_) => now,
        };
        self.line.lanes[lane].errands.reserves_from = reserves_from;
        let Some(room) = found.filter(|_| reserves_from <= now) else {
            self.rousing.note_turn_without_reservation();
            return true;
        };
        self.backfill.gives_up_at.take_if(|_| room.start.is_some());
        let ends = room.start.or(self.backfill.gives_up_at);
        self.timers.retain(|(_, timer)| *timer != Timer::Reservation);
        self.timers.extend(ends.map(|time| (time, Timer::Reservation)));
        let fresh_until = ends.into_iter().fold(now + rest_after(record, examined), Time::min);
        let before = self.backfill.hold.replace(Hold { gang, room, is_in_force: true, fresh_until });
        if before.is_some_and(|before| now < before.fresh_until) {
            self.line.fire(Trigger::Reservation, self.tick);
        }
        true
    }

    /// Where and when running gangs will have made room for a gang, on the filters' verdicts for a reservation.
    pub(super) fn foresee(
        &mut self,
        record: &mut Record,
        gang: Option<GangId>,
        imagined: Option<&GangRecord>,
        since: u64,
    ) -> Result<(Option<Reservation>, usize), Readiness> {
        let Some(entry) = imagined.or(gang.map(|gang| &record.gangs[gang])) else { return Ok((None, 0)) };
        let (nodes, ranks) = (&record.nodes, gang.and_then(|gang| self.task_ranks.get(&gang)));
        let demand = demand_of(entry, nodes, ranks, |task| {
            self.shapes.intern(task, Purpose::Reservation, &self.plugins, nodes)
        });
        let (Ok((demand, picks)), Some(payer)) =
            (demand, record.accounts.payer(&entry.spec.info, !entry.is_running()))
        else {
            return Ok((None, 0));
        };

        match self.prepare(record, &demand, since) {
            Readiness::Ready | Readiness::ReadyInPart => {
                let seeker = Applicant { gang, imagined, demand: &demand, picks: &picks, payer: &payer };
                Ok(self.with_stage(record, &seeker, |mut search| {
                    crate::decide::timeline::reserve(&mut search.trial, search.seeker)
                }))
            }
            other => Err(other),
        }
    }

    /// The reservation that stands in the way of a gang which would still run at its start.
    #[inline]
    pub(super) fn hindrance(&self, entry: &GangRecord, gang: Option<GangId>, now: Time) -> Option<&Hold> {
        let hold = self.backfill.in_force().filter(|hold| Some(hold.gang) != gang)?;
        // A repair passes, since its gang holds room anyway.
        // So does an entitlement by priority, which could take the room back at once.
        let passes = entry.needs_repair() || entry.spec.info.entitlement() == Entitlement::Priority;
        let ends_in_time = entry
            .expected_end(now)
            .zip(hold.room.start)
            .is_some_and(|(end, start)| now < end && end <= start);
        (!passes && !ends_in_time).then_some(hold)
    }

    /// Whether the reservation leaves room for these tasks. If so it counts them in.
    #[inline]
    pub(super) fn passes_reservation(
        &mut self,
        record: &mut Record,
        lane: LaneId,
        gang: GangId,
        tasks: &[PlacedTask],
    ) -> bool {
        let is_hindered = self.hindrance(&record.gangs[gang], Some(gang), record.now).is_some();
        let Some(hold) = self.backfill.hold.as_mut().filter(|hold| hold.is_in_force) else { return true };
        let payer = &self.line.lanes[lane].key.payer;
        if is_hindered {
            return hold.room.make_room_for(
                tasks,
                payer,
                &mut Trial::new(record, &mut self.shapes, &mut self.plugins),
            );
        }
        hold.room.expect_end_of(tasks, payer, &record.nodes, &record.accounts);
        true
    }

    /// Tasks that are on the nodes, if the reservation lets them stay; otherwise any others that it would.
    #[inline]
    pub(super) fn around_reservation(
        &mut self,
        record: &mut Record,
        lane: LaneId,
        gang: GangId,
        demand: &Demand,
        mut tasks: Vec<PlacedTask>,
        step: u32,
    ) -> Option<Vec<PlacedTask>> {
        // First on nodes that it does not count on, and then with fewer extra replicas.
        let mut retries =
            [(true, step)].into_iter().chain((demand.is_growth && step > 1).then_some((false, 1)));
        while !self.passes_reservation(record, lane, gang, &tasks) {
            tasks = retries.find_map(|(avoids, step)| {
                let reserved =
                    self.backfill.hold.iter().filter(|_| avoids).flat_map(|hold| hold.room.nodes());
                let reserved: Vec<NodeId> = reserved.collect();
                self.round.work += reserved.len() / 64;
                self.find_room(record, lane, gang, demand, step, &reserved).ok()
            })?;
        }
        Some(tasks)
    }
}
