//! What follows when tasks fail: the count of quick failures in a row, and the back-off before a retry.

use std::time::Duration;

use posse_input::printable;
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::{Name, Time};

use super::claims::{Claim, Terms};
use super::{ClaimKind, Record, TaskState, deadlines};
use crate::api::{Failure, FailureCause};
use crate::ids::GangId;

/// A task that has run for so long has not failed quickly, and resets the count.
const STEADY_AFTER: Duration = Duration::from_mins(10);
/// The back-off doubles at most so many times.
const MAX_DOUBLINGS: u32 = 5;
const MAX_MESSAGE_BYTES: usize = 256;

/// Resets the count if a task that was placed after the latest failure has run steadily.
#[inline]
pub(super) fn forgive_if_steady(record: &mut Record, id: GangId) {
    let (now, gang) = (record.now, &mut record.gangs[id]);
    let Some(failures) = gang.failures().filter(|failures| !failures.nodes.is_empty()) else { return };
    let is_steady = |(task, since): (&PlacedTask, Time)| {
        task.placement().0 >= failures.next_placement && now - since >= STEADY_AFTER
    };
    if gang.running_since().any(is_steady) {
        let failures = gang.failures_mut();
        failures.quick_in_a_row = 0;
        failures.nodes.clear();
        failures.first_nodes.clear();
    }
}

/// Counts the failure of tasks that have not left their gang yet. False if they fail together with earlier ones.
pub(super) fn count_failure(
    record: &mut Record,
    id: GangId,
    tasks: &[PlacedTask],
    message: Option<&Name>,
) -> bool {
    forgive_if_steady(record, id);
    let (now, next_placement) = (record.now, record.outbox.events.fresh_placement().0);
    let gang = &mut record.gangs[id];
    let is_quick = tasks.iter().any(|task| {
        matches!(gang.task_state(Seat::of(task).key), TaskState::Running(_, since) if now - *since < STEADY_AFTER)
    });
    let failures = gang.failures_mut();
    let is_recent = failures.latest.as_ref().is_some_and(|latest| now - latest.time < STEADY_AFTER);
    let is_together = is_recent && tasks.iter().all(|task| task.placement().0 < failures.next_placement);
    if !is_together {
        if !is_quick {
            failures.nodes.clear();
            failures.first_nodes.clear();
        }
        let (task, node) = (tasks[0].name(), tasks[0].node().clone());
        let message = message.map(|words| printable(words, MAX_MESSAGE_BYTES).into());
        failures.first_nodes.insert(node.clone());
        failures.latest = Some(Failure { time: now, cause: FailureCause::Task { task, node, message } });
        failures.quick_in_a_row = if is_quick { failures.quick_in_a_row.saturating_add(1) } else { 0 };
        failures.next_placement = next_placement;
        failures.retries = failures.retries.saturating_add(1);
    }
    failures.nodes.extend(tasks.iter().map(|task| task.node().clone()));
    !is_together
}

/// Whether a gang whose failed tasks have left it has to end. One that still runs with its minimum never does.
pub(super) fn has_run_out(record: &Record, id: GangId) -> bool {
    let gang = &record.gangs[id];
    let is_past = |limit: u32| limit == 0 || gang.failures().is_some_and(|of| of.quick_in_a_row > limit);
    gang.spec.info.retries().is_some_and(is_past) && (gang.is_below_minimum() || !gang.is_running())
}

/// When a gang that has just failed is retried, unless that is at once.
pub(super) fn retry_time(record: &Record, id: GangId) -> Option<Time> {
    let gang = &record.gangs[id];
    let doublings = gang.spec.info.retries().and(gang.failures())?.quick_in_a_row.checked_sub(1)?;
    let wait = record.setup.settings().retry_backoff.0 * (1 << doublings.min(MAX_DOUBLINGS));
    Some(record.now + wait).filter(|time| *time > record.now)
}

/// Has a gang wait until a time. If it needs a repair, it keeps the room of these failed tasks meanwhile.
///
/// Otherwise a small gang could take that room, and the repair would fail for want of it.
pub(super) fn back_off(record: &mut Record, id: GangId, until: Time, failed: &[PlacedTask]) {
    let mut kept = record.claims.remove_of(id, ClaimKind::BackOff).map_or(Vec::new(), |claim| claim.tasks);
    if record.gangs[id].needs_repair() {
        failed.iter().for_each(|task| record.nodes.add_task(task));
        record.nodes.note_draining(failed);
        kept.extend_from_slice(failed);
    }
    record.claims.add(Claim::new(Some(&record.gangs[id]), Terms::BackOff, Some(until)).holding(kept));
    record.gangs[id].failures_mut().retry_at = Some(until);
    if let Some(repair_by) = record.claims.repair_by(id) {
        let after_back_off = until + record.setup.settings().repair_timeout.0;
        deadlines::set_repair_time(record, id, Some(repair_by.max(after_back_off)));
    }
    super::promises::unsettle(record, id);
    record.outbox.statuses.add(id);
}

/// Frees some of the room that a gang keeps while it backs off. The back-off goes on.
#[inline]
pub(super) fn free_kept_room(record: &mut Record, id: GangId, is_freed: impl Fn(&PlacedTask) -> bool) {
    if record.gangs[id].failures().is_some()
        && let Some(mut claim) = record.claims.remove_of(id, ClaimKind::BackOff)
    {
        let freed: Vec<PlacedTask> = claim.tasks.extract_if(.., |task| is_freed(task)).collect();
        record.nodes.remove_tasks(&freed);
        record.nodes.note_draining(&freed);
        record.claims.add(claim);
    }
}

#[inline]
pub(super) fn end_back_off(record: &mut Record, id: GangId) {
    if record.gangs[id].failures().is_some_and(|failures| failures.retry_at.is_some()) {
        free_kept_room(record, id, |_| true);
        record.claims.remove_of(id, ClaimKind::BackOff);
        record.gangs[id].failures_mut().retry_at = None;
        record.outbox.queues.changed.add(id);
        record.outbox.statuses.add(id);
    }
}
