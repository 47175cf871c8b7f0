//! Who gets a reservation, and when each is worked out again.
//!
//! After each change the gangs have their turns anew, which is a *pass*. A reservation is *in force* from its own gang's
//! turn on, so a gang whose turn comes earlier in the pass is ahead of it. One whose gang gets no turn ends.

use std::time::Duration;

use foldhash::HashSet;
use posse_model::Time;
use posse_plugin::host::Purpose;
use smallvec::SmallVec;

use super::Line;
use super::allowance::{Allowance, Credit};
use super::lane::{ClassId, LaneId};
use super::lanes::Alarm;
use crate::decide::timeline::{self, Constraints};
use crate::decide::{Blocked, Help, Precedence, Rules, passing};
use crate::explain::Examinee;
use crate::ids::GangId;
use crate::index::{Freshness, Index, Readiness};
use crate::plugins::PluginId;
use crate::quota::Payer;
use crate::search::demand::demand_of;
use crate::state::{Hold, Plan, Record, Reservation, Validity, reservations};
use crate::trial::Trial;

/// After a lane has failed to get a reservation though no other was in its way, it does not try again for so long.
const HOPELESS_FOR: Duration = Duration::from_secs(1);
/// In one pass, no more gangs get a reservation once so many have failed to beside the others.
const FAILURES_PER_PASS: usize = 8;

/// Gangs may keep ending each other's reservations. So while nothing else happens, one that has got or taken so many
/// takes no more from others, and after twice as many it gets none.
const MOST_TAKINGS: usize = 4;

/// Gangs that have reservations.
pub(crate) type Holders = SmallVec<[GangId; 8]>;

pub(crate) struct Backfill {
    /// The gangs whose reservations are not in force yet.
    pub(super) later: Holders,
    /// Whether those reservations have been brought up to date in this pass.
    is_renewed: bool,
    /// The lanes that have failed in this pass, and the classes and payers of those that were searched for.
    failed_lanes: HashSet<LaneId>,
    failed_searches: HashSet<(ClassId, Payer)>,
    /// Whether no more gangs get a reservation in this pass.
    is_closed: bool,
    /// Whether a reservation was kept as it is, because the allowance was overdrawn.
    has_put_off: bool,
    /// Whether this pass makes up for that. Nothing is put off in it, or the same first searches could use it up for ever.
    is_owed: bool,
    /// A gang for each time that it has got a reservation, or taken nodes from one, since the event of this number, at this time.
    takings: Vec<GangId>,
    takings_since: (u64, Time),
    pub(super) allowance: Allowance,
    pub(super) credit: Credit,
}

/// What came of a turn's try for a reservation.
#[derive(PartialEq)]
pub(crate) enum Reserved {
    /// The gang has got one, and now waits in a lane of its own.
    Newly,
    /// It has what it had.
    AsBefore,
    /// The turn has to be taken again once verdicts have come.
    Unanswered,
}

impl Backfill {
    pub(super) fn new(allowance: Allowance) -> Self {
        Self {
            later: Holders::new(),
            is_renewed: false,
            failed_lanes: HashSet::default(),
            failed_searches: HashSet::default(),
            is_closed: false,
            has_put_off: false,
            is_owed: false,
            takings: Vec::new(),
            takings_since: Default::default(),
            allowance,
            credit: Credit::default(),
        }
    }

    /// Where the gang whose turn it is stands.
    #[inline]
    pub(crate) fn precedence(&self) -> Precedence<'_> {
        Precedence::AheadOf(&self.later)
    }

    /// Gangs that arrived by this time have waited long enough. `None` if no more can reserve.
    #[inline]
    pub(super) fn starves_before(&self, record: &Record, rules: &Rules) -> Option<Time> {
        let in_force = self.in_force(record);
        let has_place = in_force == 0 || (in_force < rules.max_reservations && self.credit.is_left(record));
        let waited =
            rules.reserve_after.filter(|_| has_place && !self.is_closed && !self.is_futile(record))?;
        record.now.as_millis().checked_sub(waited.as_millis() as u64).map(Time::from_millis)
    }

    /// Whether no start is in sight for anyone, and no further hold may begin.
    fn is_futile(&self, record: &Record) -> bool {
        let is_in_force =
            |(gang, of): (GangId, &Reservation)| of.hold().is_some() && !self.later.contains(&gang);
        let may_not_hold = record.reserving.holds_from.is_some()
            || (!record.accounts.has_guarantees() && record.claims.reservations().any(is_in_force));
        may_not_hold && !record.expects_room()
    }

    fn takings_of(&self, gang: GangId) -> usize {
        self.takings.iter().filter(|taker| **taker == gang).count()
    }

    pub(super) fn has_failed(&self, lane: LaneId) -> bool {
        self.failed_lanes.contains(&lane)
    }

    #[inline]
    fn in_force(&self, record: &Record) -> usize {
        record.claims.reservation_count().saturating_sub(self.later.len())
    }

    /// Takes every reservation out of force.
    #[inline]
    pub(super) fn begin_pass(&mut self, record: &Record) {
        self.later = record.claims.reservations().map(|(gang, _)| gang).collect();
        (self.is_renewed, self.is_closed, self.is_owed) = (false, false, false);
        let moment = (record.event_count(), record.now);
        if std::mem::replace(&mut self.takings_since, moment) != moment {
            self.takings.clear();
        }
        if !self.failed_lanes.is_empty() {
            (self.failed_lanes, self.failed_searches) = Default::default();
        }
    }

    /// Leaves things as they are at the end of a pass.
    pub(crate) fn skip_pass(&mut self) {
        self.later.clear();
        self.is_closed = true;
    }
}

/// Begins a pass, and wakes the gangs that reservations hold back. They sleep on while the allowance is overdrawn.
#[inline]
pub(crate) fn reopen(line: &mut Line, record: &mut Record) {
    reservations::follow_surprises(record);
    line.backfill.begin_pass(record);
    line.review.roster.take_back(&mut line.lanes);
    if record.claims.has_reservations() {
        record.claims.edit_reservations(|_, reservation| _ = reservation.refunds.take());
        line.review.outdate();
        line.review.hurry();
    }
    if line.lanes.is_waiting_for(Help::Reservation) && !is_put_off(line, record) {
        line.backfill.allowance.spend(record.now, line.lanes.sleepers_for(Help::Reservation));
        wake_those_held_back(line);
    }
}

/// Whether the reservations stay as they are for now. An alarm then begins another pass.
fn is_put_off(line: &mut Line, record: &Record) -> bool {
    let may_wait = record.claims.has_reservations() && !line.backfill.is_owed;
    let until = line.backfill.allowance.overdrawn_until(record.now).filter(|_| may_wait);
    line.lanes.alarms.extend(until.map(|until| (until, Alarm::Allowance)));
    line.backfill.has_put_off |= until.is_some();
    until.is_some()
}

pub(super) fn reopen_if_put_off(line: &mut Line, record: &mut Record) {
    if std::mem::take(&mut line.backfill.has_put_off) {
        // It is owed one pass, or other gangs' searches could put it off for ever.
        line.backfill.allowance.refill();
        reopen(line, record);
        line.backfill.is_owed = true;
    }
}

/// Brings the reservations up to date before the turn of a gang that is ahead of them, and may have to allow for them.
#[inline]
pub(crate) fn renew_before(line: &mut Line, record: &mut Record, index: &mut Index, gang: GangId) {
    if line.backfill.later.is_empty() || line.backfill.is_renewed || line.backfill.later.contains(&gang) {
        return;
    }
    line.backfill.is_renewed = true;
    for holder in line.backfill.later.clone() {
        // One whose start has come lets nobody pass, and its gang may be about to start.
        let is_due = record
            .claims
            .reservation(holder)
            .and_then(Reservation::time)
            .is_some_and(|start| start <= record.now);
        if !is_due
            && needs_renewal(line, record, holder)
            && let Some((lane, _)) = line.lane_of(holder)
        {
            let later = line.later_holders(record, holder);
            if let Ok(reservation) = work_out(line, record, index, (lane, holder), &later) {
                commit(line, record, holder, reservation);
            }
        }
    }
}

/// The first reservation follows every change that could give it an earlier start. The rest is done as credit allows.
fn needs_renewal(line: &mut Line, record: &Record, gang: GangId) -> bool {
    let Some(reservation) = record.claims.reservation(gang) else { return false };
    let has_credit = line.backfill.credit.is_left(record);
    let is_needed = match reservation.validity {
        Validity::Current => false,
        Validity::Improvable => reservation.is_first && (has_credit || reservation.time().is_some()),
        Validity::Outdated => reservation.is_first || has_credit,
        Validity::Void => true,
    };
    is_needed && !is_put_off(line, record)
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

/// The holders whose nodes a gang may not take, given that it is ahead of `later`.
fn respected(
    line: &Line,
    trial: &mut Trial<'_>,
    (lane, gang): (LaneId, GangId),
    later: &[GangId],
) -> Holders {
    let (lane, gangs) = (&line.lanes.lanes[lane], trial.gangs);
    let ask = line.lanes.classes[lane.class].demand.least(trial.shapes, &trial.accounts.dimensions);
    let others =
        trial.claims.reservations().filter(|(owner, _)| *owner != gang && gangs[*owner].is_below_minimum());
    let seeker = (lane.key.payer.queue, &ask);
    let may_take = line.backfill.takings_of(gang) < MOST_TAKINGS;
    others
        .filter(|(owner, of)| {
            let owner = &gangs[*owner];
            !may_take
                || passing::would_take_back(trial, seeker, owner, of)
                || !passing::outranks(trial, seeker, Precedence::AheadOf(later), owner, of)
        })
        .map(|(owner, _)| owner)
        .collect()
}

fn work_out(
    line: &mut Line,
    record: &mut Record,
    index: &mut Index,
    turn: (LaneId, GangId),
    later: &[GangId],
) -> Result<Box<Reservation>, Blocked> {
    let respected = respected(line, &mut Trial::new(record, index), turn, later);
    work_out_beside(line, record, index, turn, &respected)
}

fn work_out_beside(
    line: &mut Line,
    record: &mut Record,
    index: &mut Index,
    (lane, gang): (LaneId, GangId),
    respected: &[GangId],
) -> Result<Box<Reservation>, Blocked> {
    let own = &mut line.lanes.lanes[lane];
    let since = own.reserving_since.take().unwrap_or(line.lanes.classes[own.class].since);
    // No hold begins behind another. Several would idle more room, and start no gang sooner.
    let is_holding = || {
        respected.iter().any(|other| record.claims.reservation(*other).and_then(Reservation::hold).is_some())
    };
    let new_hold =
        || (record.reserving.holds_from.is_none() && !is_holding()).then(|| Hold::starting_at(record.now));
    let hold = record.claims.reservation(gang).and_then(Reservation::hold).or_else(new_hold);
    let (examined_before, freshness) = (index.examined.get(), Freshness { since, now: line.lanes.tick });
    let mut trial = Trial::new(record, index);
    let Examinee { gang, ranks, refusals } = line.examinee(&trial.gangs[gang]);
    let decided =
        timeline::reserve(&mut trial, (gang, ranks, refusals), Constraints { respected, hold }, freshness);
    drop(trial);
    let examined = index.examined.get() - examined_before;
    line.backfill.allowance.spend(record.now, examined);
    line.backfill.credit.spend(record, examined);
    if matches!(decided, Err(Blocked::Unanswered(_))) {
        // The answer will do when it comes, or a slow plugin would be asked anew for ever.
        line.lanes.lanes[lane].reserving_since = Some(since);
    }
    decided
}

/// Ends the reservations that no gang has brought into force in this pass. True if there were any.
pub(crate) fn end_unclaimed(line: &mut Line, record: &mut Record) -> bool {
    let mut has_ended = false;
    for gang in std::mem::take(&mut line.backfill.later) {
        has_ended |= reservations::end(record, gang);
    }
    if has_ended {
        reopen(line, record);
        line.review.outdate();
    }
    has_ended
}

/// Whether the reservations that keep a lane's first gang from idle room do the same to all of its class.
///
/// Where users take turns there is a lane for each, and a try for each would cost too much.
pub(super) fn holds_back_class(line: &Line, record: &Record, lane: LaneId) -> bool {
    let (lane, accounts) = (&line.lanes.lanes[lane], &record.accounts);
    let class = &line.lanes.classes[lane.class];
    let needs_quota = |(holder, _): (GangId, _)| {
        accounts.payer(&record.gangs[holder].spec.info, true).is_none_or(|payer| accounts.is_limited(&payer))
    };
    // It passes the later reservations of its own queue, so those in force are what holds it back.
    let is_in_own_queue = |holder: &GangId| {
        record
            .gangs
            .get(*holder)
            .is_none_or(|gang| *gang.spec.info.queue() == accounts[lane.key.payer.queue].name)
    };
    let only_estimates_matter = line.backfill.later.iter().all(is_in_own_queue)
        && lane.key.payer.starts
        && lane.key.holder.is_none()
        && record.nodes.maintenance.is_empty()
        && !accounts.is_limited(&lane.key.payer)
        && !record.claims.reservations().any(needs_quota);
    let own = lane.first().and_then(|gang| record.gangs[gang].spec.info.estimate());
    let short_enough =
        || passing::next_shorter(record.present(), own.unwrap_or(Duration::MAX)).unwrap_or_default();
    only_estimates_matter && class.shortest_estimate().is_none_or(|shortest| shortest > short_enough())
}

fn wake_those_held_back(line: &mut Line) {
    if line.lanes.is_waiting_for(Help::Reservation) {
        line.lanes.wake_all(Help::Reservation);
        line.review.outdate();
    }
}

/// Notes that a gang is about to be placed. True if it has a reservation, so that a new pass has to follow.
#[inline]
pub(crate) fn note_start(line: &mut Line, record: &Record, gang: GangId, is_growth: bool) -> bool {
    if !is_growth {
        line.review.note_placed_minimum();
    }
    if is_starving(line, record, gang) {
        line.review.note_starving_turn();
    }
    record.claims.reservation(gang).is_some()
}

#[inline]
fn is_starving(line: &Line, record: &Record, gang: GangId) -> bool {
    line.backfill.starves_before(record, &line.rules).is_some_and(|time| record.gangs[gang].arrived <= time)
}

/// For a gang that its turn has not placed: brings its reservation into force, or gives it one if it has waited long enough.
pub(crate) fn reserve(
    line: &mut Line,
    record: &mut Record,
    index: &mut Index,
    lane: LaneId,
    gang: GangId,
) -> Reserved {
    if !record.gangs[gang].is_below_minimum() || line.rules.reserve_after.is_none() {
        return Reserved::AsBefore;
    }
    let decided = match record.claims.reservation(gang) {
        Some(_) => keep(line, record, index, (lane, gang)),
        None => begin(line, record, index, (lane, gang)),
    };
    match decided {
        Err(plugin) if index.plugins.is_worth_waiting_for(plugin, record.now) => {
            line.lanes.classes[line.lanes.lanes[lane].class].is_gathering = true;
            Reserved::Unanswered
        }
        // Meanwhile the old room is held.
        Err(_) => {
            line.backfill.later.retain(|holder| *holder != gang);
            Reserved::AsBefore
        }
        Ok(reserved) => reserved,
    }
}

/// The error is the plugin whose verdicts are missing.
fn keep(
    line: &mut Line,
    record: &mut Record,
    index: &mut Index,
    (lane, gang): (LaneId, GangId),
) -> Result<Reserved, PluginId> {
    let in_force = line.backfill.in_force(record);
    if !line.backfill.later.contains(&gang) || in_force >= line.rules.max_reservations {
        return Ok(Reserved::AsBefore);
    }
    record.claims.reservation_mut(gang).into_iter().for_each(|own| own.is_first = in_force == 0);
    if needs_renewal(line, record, gang) {
        let later = line.backfill.later.clone();
        match work_out(line, record, index, (lane, gang), &later) {
            Ok(reservation) => commit(line, record, gang, reservation),
            Err(Blocked::Unanswered(plugin)) => return Err(plugin),
            Err(_) => return Ok(Reserved::AsBefore),
        }
    }
    line.backfill.later.retain(|holder| *holder != gang);
    Ok(Reserved::AsBefore)
}

fn begin(
    line: &mut Line,
    record: &mut Record,
    index: &mut Index,
    (lane, gang): (LaneId, GangId),
) -> Result<Reserved, PluginId> {
    let own = &line.lanes.lanes[lane];
    let (search, may_try) = ((own.class, own.key.payer.clone()), own.reserves_from <= record.now);
    if !may_try
        || !is_starving(line, record, gang)
        || line.backfill.has_failed(lane)
        || is_put_off(line, record)
    {
        return Ok(Reserved::AsBefore);
    }
    let later = line.backfill.later.clone();
    let respected = respected(line, &mut Trial::new(record, index), (lane, gang), &later);
    let is_full = record.claims.reservation_count() >= line.rules.max_reservations;
    let displaced = is_full
        .then(|| line.last_in_turn(later.iter().copied().filter(|holder| !respected.contains(holder))));
    let is_in_a_cycle = line.backfill.takings_of(gang) >= 2 * MOST_TAKINGS;
    let decided =
        if is_in_a_cycle || displaced == Some(None) || line.backfill.failed_searches.contains(&search) {
            Err(Blocked::no_room())
        } else {
            work_out_beside(line, record, index, (lane, gang), &respected)
        };
    match decided {
        Err(Blocked::Unanswered(plugin)) => Err(plugin),
        // Its room is idle, and what keeps it back is what another reservation needs beside nodes.
        Ok(reservation) if !respected.is_empty() && reservation.time() == Some(record.now) => {
            Ok(note_failure(line, record, lane))
        }
        Ok(mut reservation) => {
            reservation.is_first = line.backfill.in_force(record) == 0;
            if let Some(holder) = displaced.flatten() {
                reservations::end(record, holder);
                line.backfill.later.retain(|other| *other != holder);
            }
            commit(line, record, gang, reservation);
            line.backfill.takings.push(gang);
            line.review.note_starving_turn();
            Ok(Reserved::Newly)
        }
        Err(_) => {
            let earlier: Holders =
                respected.iter().copied().filter(|holder| !later.contains(holder)).collect();
            // A gang that needs the nodes of later ones would starve if each of those had a successor.
            if line.backfill.failed_searches.insert(search) && earlier.len() < respected.len() {
                line.backfill.is_closed =
                    work_out_beside(line, record, index, (lane, gang), &earlier).is_ok();
            }
            Ok(note_failure(line, record, lane))
        }
    }
}

fn note_failure(line: &mut Line, record: &Record, lane: LaneId) -> Reserved {
    line.backfill.failed_lanes.insert(lane);
    if record.claims.has_reservations() {
        line.backfill.is_closed |= line.backfill.failed_lanes.len() >= FAILURES_PER_PASS;
    } else {
        let rested = line.backfill.allowance.overdrawn_until(record.now).unwrap_or(record.now);
        let next_look = rested.max(record.now + HOPELESS_FOR);
        line.lanes.lanes[lane].reserves_from =
            next_look.min(record.reserving.holds_from.unwrap_or(next_look));
        line.lanes.changed.push(lane);
    }
    line.review.note_starving_turn();
    Reserved::AsBefore
}

fn commit(line: &mut Line, record: &mut Record, gang: GangId, mut reservation: Box<Reservation>) {
    tracing::debug!(gang = %record.gangs[gang].name(), start = ?reservation.time(), nodes = reservation.nodes.len(), "reserved");
    let before = record.claims.reservation(gang);
    reservation.is_first |= before.is_some_and(|before| before.is_first);
    let has_moved = before.is_some_and(|before| {
        before.time() != reservation.time() || !before.all_nodes().iter().eq(reservation.all_nodes().iter())
    });
    if record.claims.reservations().any(|(other, of)| other != gang && of.nodes.meets(&reservation.nodes)) {
        line.backfill.takings.push(gang);
    }
    // A guarantee takes nodes from reservations that are in force, and those need another turn.
    for (other, _) in record
        .claims
        .reservations()
        .filter(|(other, of)| *other != gang && of.nodes.meets(&reservation.nodes))
    {
        if !line.backfill.later.contains(&other) {
            line.backfill.later.push(other);
            line.review.outdate();
        }
    }
    record.commit(Plan::Reserve(gang, reservation));
    if has_moved {
        wake_those_held_back(line);
    }
}
