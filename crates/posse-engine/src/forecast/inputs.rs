//! What a host would tell the record, if all went as it is expected to.

use posse_model::cluster::PlacedTask;
use posse_model::{Name, Time};

use crate::api::Change;
use crate::api::change::{GangChange, NEVER};
use crate::state::{ClaimKind, Record};

/// The first time from `now` on at which a gang ends, a task has stopped, or a timer does either.
///
/// What was overdue at `present` is not expected to happen at all.
pub(super) fn next_time(record: &Record, now: Time, present: Time) -> Option<Time> {
    let finish = record.gangs.ending(now, NEVER).next().map(|(end, _)| end);
    let release = drains(record, present).map(|(time, _)| time.max(now)).min();
    let timers = [ClaimKind::TimeLimit, ClaimKind::BackOff, ClaimKind::Repair].into_iter();
    let timers = timers.filter_map(|kind| record.claims.next_end(kind)).map(|(time, _)| time);
    let timers = timers.chain(record.nodes.maintenance.next_change()).filter(|time| *time > now);
    finish.into_iter().chain(release).chain(timers).min()
}

/// The changes that come after `now` and by `time`, and whether they release any task.
pub(super) fn at(record: &Record, now: Time, time: Time, present: Time) -> (Vec<Change>, bool) {
    // The record itself stops a gang that reaches its time limit.
    let finished = record.gangs.ending(now, time).filter(|(_, gang)| !gang.spec.info.outlasts_time_limit());
    let mut changes: Vec<Change> =
        finished.map(|(_, gang)| Change::gang(gang.name().clone(), GangChange::Finish(None))).collect();
    let mut stopped: Vec<&PlacedTask> =
        drains(record, present).filter(|(stops, _)| *stops <= time).flat_map(|(_, tasks)| tasks).collect();
    stopped.sort_by_key(|task| task.gang().name());
    let release = |task: &&PlacedTask| {
        let gang: &Name = task.gang().name();
        if task.is_foreign() {
            Change::remove_foreign(gang)
        } else {
            Change::release_task(gang, task.placement(), task.name())
        }
    };
    changes.extend(stopped.iter().map(release));
    (changes, !stopped.is_empty())
}

/// Draining tasks, with the end of their grace.
fn drains(record: &Record, present: Time) -> impl Iterator<Item = (Time, &[PlacedTask])> {
    let release_timeout = record.setup.settings().release_timeout;
    record.claims.all(ClaimKind::Drain).filter_map(move |claim| {
        let overdue = claim.drain()?.overdue;
        let is_expected = claim.until.is_some() || overdue > present;
        let end_of_grace = match claim.owner {
            Some(_) => claim.until.unwrap_or(Time::ZERO + (overdue - Time::from(release_timeout))),
            None => overdue,
        };
        is_expected.then_some((end_of_grace, &claim.tasks[..]))
    })
}
