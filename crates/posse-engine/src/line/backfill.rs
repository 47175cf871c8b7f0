//! Who gets the reservation, and for how long: the first gang in turn that has waited `reserve_after`.
//!
//! After each change it is worked out again on that gang's turn, and from then on it is *in force*. So a gang whose turn
//! comes while it is not in force is ahead of the reserved gang. It is renewed for the first of those too.

use std::time::Duration;

use posse_model::Time;
use posse_plugin::host::Purpose;

use super::Line;
use super::allowance::Allowance;
use super::lane::LaneId;
use super::lanes::Alarm;

use crate::decide::{Blocked, Help, Precedence, Rules, timeline};
use crate::explain::Examinee;
use crate::ids::GangId;
use crate::index::{Freshness, Index, Readiness};
use crate::search::demand::demand_of;
use crate::state::{ClaimKind, Plan, Record, Reservation};
use crate::trial::Trial;

/// After a lane has failed to get a reservation, it does not try again for at least this long.
const HOPELESS_FOR: Duration = Duration::from_secs(1);

pub(crate) struct Backfill {
    is_in_force: bool,
    /// Whether it has been worked out since it was last taken out of force.
    is_renewed: bool,
    /// When a reservation that was kept unchanged, to save work, has to be worked out again.
    stale_until: Option<Time>,
    /// When the room that is held with no start in sight has to be given up.
    pub(super) gives_up_at: Option<Time>,
    /// No room is held with no start in sight before this time.
    pub(super) holds_blindly_from: Time,
    pub(super) allowance: Allowance,
}

impl Backfill {
    pub(super) fn new(allowance: Allowance) -> Self {
        Self {
            is_in_force: false,
            is_renewed: false,
            stale_until: None,
            gives_up_at: None,
            holds_blindly_from: Time::ZERO,
            allowance,
        }
    }

    /// Where the gang whose turn it is stands. The reservation comes into force on its own gang's turn.
    #[inline]
    pub(crate) fn precedence(&self) -> Precedence {
        if self.is_in_force { Precedence::Behind } else { Precedence::Ahead }
    }

    /// Gangs that arrived by this time have waited long enough. `None` if no more can reserve.
    #[inline]
    pub(super) fn starves_before(&self, now: Time, rules: &Rules) -> Option<Time> {
        let waited = rules.reserve_after.filter(|_| !self.is_in_force)?;
        now.as_millis().checked_sub(waited.as_millis() as u64).map(Time::from_millis)
    }

    /// Takes the reservation out of force. The time for which room has been held goes on.
    pub(super) fn suspend(&mut self) {
        (self.is_in_force, self.is_renewed) = (false, false);
    }

    /// Until when the reservation may stay as it is, whatever changes: while the allowance is overdrawn, and up to its end.
    fn may_be_kept_until(&self, record: &Record) -> Option<Time> {
        let (_, reservation) = record.claims.reservation()?;
        let is_ahead = reservation.start.or(self.gives_up_at).is_none_or(|end| end > record.now);
        // The time does not move once it is set, or other gangs' searches could keep it stale for ever.
        let until = self.stale_until.or_else(|| self.allowance.overdrawn_until(record.now))?;
        (is_ahead && until > record.now).then_some(until)
    }

    /// From when room may be held with no start in sight, given that one hold may last `longest`.
    ///
    /// Work that never ends must not idle the room for ever, for one gang or for one after another.
    fn may_hold_blindly_from(&mut self, now: Time, longest: Duration, next_look: Time) -> Time {
        if now < self.holds_blindly_from {
            next_look
        } else if *self.gives_up_at.get_or_insert(now + longest) <= now {
            (self.gives_up_at, self.holds_blindly_from) = (None, now + longest);
            now + 3 * longest
        } else {
            now
        }
    }
}

/// Takes the reservation out of force until its gang's next turn, and wakes the gangs that it holds back. They sleep
/// on if it may be kept unchanged.
pub(crate) fn reopen(line: &mut Line, record: &Record) {
    if record.claims.reservation().is_none() {
        return;
    }
    line.backfill.suspend();
    if line.backfill.may_be_kept_until(record).is_none() {
        line.lanes.wake_all(Help::Reservation);
    }
    line.review.outdate();
    line.review.hurry();
}

pub(super) fn reopen_if_stale(line: &mut Line, record: &Record) {
    if let Some(until) = &mut line.backfill.stale_until {
        *until = record.now;
        reopen(line, record);
    }
}

/// Works the reservation out again before the turn of a gang that is ahead of its own, which has to allow for it too.
///
/// False while a restored one waits for verdicts, since nothing says yet which room is its own.
#[inline]
pub(crate) fn renew_before(line: &mut Line, record: &mut Record, index: &mut Index, gang: GangId) -> bool {
    let is_outdated = !line.backfill.is_in_force && !line.backfill.is_renewed;
    if is_outdated
        && let Some((holder, old)) = record.claims.reservation().filter(|(holder, _)| *holder != gang)
        && let Some((lane, _)) = line.lane_of(holder)
        && line.backfill.may_be_kept_until(record).is_none()
    {
        let is_worked_out = old.is_worked_out();
        let (since, examined_before) =
            (line.lanes.classes[line.lanes.lanes[lane].class].since, index.examined.get());
        let decided = work_out(line, record, index, holder, since);
        line.backfill.allowance.spend(record.now, index.examined.get() - examined_before);
        if let Err(Blocked::Unanswered(plugin)) = decided
            && !is_worked_out
            && index.plugins.is_worth_waiting_for(plugin, record.now)
        {
            return false;
        }
        line.backfill.is_renewed = true;
        decided.into_iter().for_each(|reservation| _ = record.commit(Plan::Reserve(holder, reservation)));
    }
    true
}

/// Works out the room of a reservation that was restored, without a turn.
pub(crate) fn work_out_restored(line: &mut Line, record: &mut Record, index: &mut Index) {
    if record.claims.reservation().is_some_and(|(_, reservation)| !reservation.is_worked_out()) {
        renew_before(line, record, index, GangId::default());
    }
}

/// Asks for the verdicts that a gang's reservation would need. Waiting for them later would split a round.
///
/// False while they are awaited.
pub(crate) fn gather_for_reservation(
    line: &Line,
    record: &mut Record,
    index: &mut Index,
    gang: GangId,
) -> bool {
    let mut trial = Trial::new(record, index);
    let Examinee { gang, ranks, .. } = line.examinee(&trial.gangs[gang]);
    if line.rules.reserve_after.is_some()
        && let Ok((demand, _)) = demand_of(&mut trial, gang, ranks, Purpose::Reservation)
        && let Readiness::Waiting(plugin) =
            demand.gather_verdicts(&mut trial, Freshness { since: 1, now: line.lanes.tick })
    {
        return !trial.plugins.is_worth_waiting_for(plugin, trial.now);
    }
    true
}

fn work_out(
    line: &Line,
    record: &mut Record,
    index: &mut Index,
    gang: GangId,
    since: u64,
) -> Result<Box<Reservation>, Blocked> {
    let mut trial = Trial::new(record, index);
    let Examinee { gang, ranks, refusals } = line.examinee(&trial.gangs[gang]);
    timeline::reserve(&mut trial, gang, ranks, refusals, Freshness { since, now: line.lanes.tick })
}

/// Ends a reservation that no gang has brought into force in this round. True if there was one.
pub(crate) fn end_if_unclaimed(line: &mut Line, record: &mut Record) -> bool {
    if line.backfill.is_in_force {
        return false;
    }
    line.backfill.gives_up_at = None;
    let has_ended = record.end_reservation();
    if has_ended {
        wake_those_held_back(line);
        // Another gang may now have it.
        line.review.outdate();
    }
    has_ended
}

fn wake_those_held_back(line: &mut Line) {
    if line.lanes.is_waiting_for(Help::Reservation) {
        line.lanes.wake_all(Help::Reservation);
        line.review.outdate();
    }
}

/// Notes that a gang is about to be placed. If the reservation is its own, the room has not been idle in vain.
#[inline]
pub(crate) fn note_start(line: &mut Line, record: &Record, gang: GangId, is_growth: bool) {
    if !is_growth {
        line.review.note_placed_minimum();
    }
    if record.claims.has(gang, ClaimKind::Reservation) {
        line.backfill.gives_up_at = None;
        reopen(line, record);
        wake_those_held_back(line);
    }
    if is_starving(line, record, gang) {
        line.review.note_starving_turn();
    }
}

#[inline]
fn is_starving(line: &Line, record: &Record, gang: GangId) -> bool {
    line.backfill
        .starves_before(record.now, &line.rules)
        .is_some_and(|time| record.gangs[gang].arrived <= time)
}

/// Reserves room for a gang that found none on its turn, if it is the first that has waited long enough.
///
/// False while that waits for verdicts.
pub(crate) fn reserve(
    line: &mut Line,
    record: &mut Record,
    index: &mut Index,
    id: LaneId,
    gang: GangId,
) -> bool {
    let (now, lane) = (record.now, &line.lanes.lanes[id]);
    if !is_starving(line, record, gang) || !record.gangs[gang].is_below_minimum() || lane.reserves_from > now
    {
        return true;
    }
    let is_holder = record.claims.has(gang, ClaimKind::Reservation);
    if !is_holder && !may_take_reservation(line, record, index, id) {
        return true;
    }
    let lane = &line.lanes.lanes[id];
    if is_holder && let Some(until) = line.backfill.may_be_kept_until(record) {
        (line.backfill.is_in_force, line.backfill.stale_until) = (true, Some(until));
        line.lanes.alarms.insert((until, Alarm::Allowance));
        return true;
    }
    let (class, key) = (lane.class, (lane.class, lane.key.payer.clone()));
    let since = line.lanes.lanes[id].reserving_since.take().unwrap_or(line.lanes.classes[class].since);
    let examined_before = index.examined.get();
    let decided = if line.review.failures.to_reserve.contains(&key) {
        Err(Blocked::no_room())
    } else {
        work_out(line, record, index, gang, since)
    };
    if let Err(Blocked::Unanswered(plugin)) = decided {
        if index.plugins.is_worth_waiting_for(plugin, now) {
            line.lanes.classes[class].is_gathering = true;
            return false;
        }
        // The answer will do when it comes, or a slow plugin would be asked anew for ever. Meanwhile the old room is held.
        line.lanes.lanes[id].reserving_since = Some(since);
        line.backfill.is_in_force = is_holder;
        return true;
    }
    // Each time that it is worked out, every lane may be tried again.
    line.backfill.allowance.spend(now, index.examined.get() - examined_before + line.lanes.lanes.len());
    let next_look = line.backfill.allowance.overdrawn_until(now).unwrap_or(now).max(now + HOPELESS_FOR);
    if let Ok(reservation) = decided {
        keep(line, record, (id, gang), reservation, next_look);
    } else {
        line.review.failures.to_reserve.insert(key);
        line.lanes.lanes[id].reserves_from = next_look;
    }
    if !line.backfill.is_in_force {
        line.review.note_starving_turn();
    }
    true
}

/// A gang keeps its reservation until it starts, unless one that may take its room comes for it.
fn may_take_reservation(line: &Line, record: &mut Record, index: &mut Index, lane: LaneId) -> bool {
    let (mut trial, lane) = (Trial::new(record, index), &line.lanes.lanes[lane]);
    let Some((owner, reservation)) = trial.claims.reservation() else { return true };
    let Some(owner) = trial.gangs.get(owner).filter(|owner| owner.is_below_minimum()) else { return true };
    let ask = line.lanes.classes[lane.class].demand.least(trial.shapes, &trial.accounts.dimensions);
    timeline::outranks(&mut trial, (lane.key.payer.queue, &ask), Precedence::Ahead, owner, reservation)
}

/// Commits a reservation, unless it would hold room blindly and that is not allowed now.
fn keep(
    line: &mut Line,
    record: &mut Record,
    (lane, gang): (LaneId, GangId),
    reservation: Box<Reservation>,

    next_look: Time,
) {
    let (now, backfill) = (record.now, &mut line.backfill);
    if reservation.start.is_some() {
        backfill.gives_up_at = None;
    } else {
        let longest = line.rules.reserve_after.unwrap_or_default() + line.rules.max_hold;
        let from = backfill.may_hold_blindly_from(now, longest, next_look);
        if from > now {
            line.lanes.lanes[lane].reserves_from = from;
            return;
        }
    }
    let ends = reservation.start.or(backfill.gives_up_at);
    line.lanes.alarms.retain(|(_, alarm)| *alarm != Alarm::Reservation);
    line.lanes.alarms.extend(ends.map(|time| (time, Alarm::Reservation)));
    (backfill.is_in_force, backfill.stale_until) = (true, None);
    // `reopen` may have left them asleep.
    wake_those_held_back(line);
    record.commit(Plan::Reserve(gang, reservation));
}
