//! Claims that end by themselves: bookings, graces, back-offs, time limits, repairs, and takeovers whose victims are never released.

use posse_model::Time;
use posse_model::cluster::PlacedTask;

use super::claims::{Claim, Terms};
use super::{ClaimKind, Record, changes, charges, drains, maintenance, promises, reservations, retries};
use crate::api::{EventKind, EvictionCause};
use crate::ids::{ClaimId, GangId};

/// Starts the time for a repair, unless it runs already or the gang needs none.
pub(super) fn expect_repair(record: &mut Record, id: GangId) {
    if !record.claims.has(id, ClaimKind::Repair) {
        set_repair_time(record, id, Some(record.now + record.setup.settings().repair_timeout.0));
    }
}

/// Has a gang that needs a repair get one, by this time or with no limit.
pub(super) fn set_repair_time(record: &mut Record, id: GangId, by: Option<Time>) {
    let (gang, before) = (&record.gangs[id], record.claims.find(id, ClaimKind::Repair));
    if gang.needs_repair() && before.is_none_or(|claim| record.claims[claim].until != by) {
        before.map(|claim| record.claims.remove(claim));
        record.claims.add(Claim::new(Some(gang), Terms::Repair { is_extended: false }, by));
        record.outbox.queues.changed.add(id);
        record.outbox.statuses.add(id);
    }
}

/// Stops that time, if the gang has its minimum again or nothing left to lose.
#[inline]
pub(super) fn settle_repair(record: &mut Record, id: GangId) {
    if record.claims.has(id, ClaimKind::Repair) && !record.gangs[id].needs_repair() {
        waive_repair(record, id);
    }
}

/// Makes a repair due, if it had more time only for the sake of a promise that has now ended.
pub(super) fn end_extension(record: &mut Record, id: GangId) {
    if let Some(claim) = record.claims.find(id, ClaimKind::Repair)
        && let Some(Terms::Repair { is_extended }) = record.claims.terms_mut(claim)
        && std::mem::take(is_extended)
    {
        record.claims.set_end(claim, record.now);
        record.outbox.statuses.add(id);
    }
}

pub(super) fn waive_repair(record: &mut Record, id: GangId) {
    if record.claims.remove_of(id, ClaimKind::Repair).is_some() {
        record.outbox.statuses.add(id);
    }
}

/// Follows a change of a gang's time limit, or of whether it runs.
pub(super) fn settle_time_limit(record: &mut Record, id: GangId) {
    record.claims.remove_of(id, ClaimKind::TimeLimit);
    let gang = &record.gangs[id];
    if let Some(time) = gang.stops_at() {
        record.claims.add(Claim::new(Some(gang), Terms::TimeLimit, Some(time)));
    }
}

/// When a claim next needs a round in order to end.
pub(crate) fn next_due(record: &Record) -> Option<Time> {
    let end = |kind| record.claims.next_end(kind).map(|(time, _)| time);
    let timers = [ClaimKind::Drain, ClaimKind::BackOff, ClaimKind::TimeLimit].into_iter().filter_map(end);
    let timer = timers.chain(reservations::next_due(record)).min().filter(|_| !record.is_paused);
    // A deadline that is overdue waits for an answer or for a resume, and either starts a round.
    let deadline = next_deadline(record).map(|(time, _)| time).filter(|time| *time > record.now);
    [end(ClaimKind::Booking), timer, deadline, record.nodes.maintenance.next_change()]
        .into_iter()
        .flatten()
        .min()
}

/// The owner of the first claim of a kind, if its time is up.
fn first_due(record: &Record, kind: ClaimKind) -> Option<GangId> {
    let (_, claim) = record.claims.next_end(kind).filter(|(time, _)| *time <= record.now)?;
    record.claims[claim].owner
}

/// Ends the next booking whose time is up, and returns its gang.
pub(crate) fn lapse_booking(record: &mut Record) -> Option<GangId> {
    let id = first_due(record, ClaimKind::Booking)?;
    promises::end_booking(record, id);
    record.announce(EventKind::HoldLapsed { gang: record.gangs[id].name().clone() });
    Some(id)
}

/// Follows maintenance windows, stops the gangs that have reached their time limits, ends holds and back-offs, and frees the room of the draining tasks
/// that need no release once their grace has ended.
pub(crate) fn end_timers(record: &mut Record) {
    maintenance::follow_clock(record);
    charges::count_nodes(record);
    if record.is_paused {
        return;
    }
    reservations::end_timers(record);
    let now = record.now;
    while let Some(id) = first_due(record, ClaimKind::TimeLimit) {
        changes::stop_at_time_limit(record, id);
    }
    while let Some(id) = first_due(record, ClaimKind::BackOff) {
        retries::end_back_off(record, id);
        charges::count_nodes(record);
    }
    while let Some(id) = first_due(record, ClaimKind::Drain) {
        drains::release(record, id, |freed_at, _| freed_at.is_some_and(|time| time <= now));
        charges::count_nodes(record);
    }
}

/// The first repair or takeover to run out. These wait until the gangs have had their turns.
fn next_deadline(record: &Record) -> Option<(Time, ClaimId)> {
    let firsts =
        [ClaimKind::Repair, ClaimKind::Takeover].into_iter().filter_map(|kind| record.claims.next_end(kind));
    firsts.min_by_key(|(time, _)| *time)
}

pub(crate) fn is_overdue(record: &Record) -> bool {
    next_deadline(record).is_some_and(|(time, _)| time <= record.now)
}

/// Ends the promises whose victims were never released, and evicts one gang whose repair is overdue. Its room may
/// mend the others.
pub(crate) fn enforce(record: &mut Record) {
    while let Some((_, claim)) = next_deadline(record).filter(|(time, _)| *time <= record.now)
        && let Some(id) = record.claims[claim].owner
    {
        if record.claims[claim].kind() == ClaimKind::Takeover {
            tracing::warn!(gang = %record.gangs[id].name(), "its victims were not released in time, so its promise ends");
            record.claims.remove(claim);
            promises::unsettle(record, id);
        } else if let Some(wait) = record.claims.promised_wait(id).filter(|wait| wait.until > record.now) {
            // Its victims have gone for this repair, so it gets the time that they take.
            record.claims.set_end(claim, wait.until);
            if let Some(terms) = record.claims.terms_mut(claim) {
                *terms = Terms::Repair { is_extended: true };
            }
            record.outbox.statuses.add(id);
        } else {
            let id = cheapest_overdue_repair(record).unwrap_or(id);
            waive_repair(record, id);
            let running = record.gangs[id].running().cloned().collect();
            return drains::evict(record, id, running, EvictionCause::RepairTimeout, None);
        }
    }
}

/// The one with the lowest priority, and then with the least work to lose.
fn cheapest_overdue_repair(record: &Record) -> Option<GangId> {
    let overdue = record
        .claims
        .all(ClaimKind::Repair)
        .take_while(|claim| claim.until.is_some_and(|until| until <= record.now));
    let hopeless =
        overdue.filter_map(|claim| claim.owner).filter(|id| record.claims.promised_wait(*id).is_none());
    hopeless.min_by_key(|id| {
        let gang = &record.gangs[*id];
        let work = |(task, since): (&PlacedTask, Time)| {
            let has_run = record.now - since.max(gang.checkpoint());
            record.accounts.dominant_share(task.uses()) * has_run.as_secs_f64()
        };
        // The bits of a number that is not negative sort as it does.
        (gang.spec.info.priority(), gang.running_since().map(work).sum::<f64>().to_bits())
    })
}
