//! Tasks that join their gang as running, and that leave it.

use posse_model::Time;
use posse_model::cluster::{PlacedTask, Seat};

use super::{Life, Record, TaskState, charges, deadlines, promises, retries};
use crate::api::{EventKind, Origin, ReleaseCause};
use crate::ids::GangId;

/// Announces tasks of one placement that are on their nodes, and charges them.
pub(super) fn start(
    record: &mut Record,
    id: GangId,
    mut tasks: Vec<PlacedTask>,
    origin: Origin,
    since: Time,
) {
    debug_assert!(!tasks.is_empty(), "a placement has tasks");
    if tasks.is_empty() {
        return;
    }
    let gang = &mut record.gangs[id];
    // A gang that a host has restored may have run before, though this record never saw it start.
    let is_first_start = gang.life != Life::Started && gang.evicted().is_none() && gang.present() == 0;
    if is_first_start && origin == Origin::Scheduled {
        record.outbox.waits.push(record.now - gang.arrived);
    }
    tasks.sort_unstable_by_key(|task| Seat::of(task).key);
    gang.run_started =
        Some(gang.run_started.filter(|_| gang.is_running()).map_or(since, |first| first.min(since)));
    charges::change_tasks(record, id, |gang| {
        // The highest index goes first, so that each role's list grows only once.
        for task in tasks.iter().rev() {
            gang.set_task_state(Seat::of(task).key, TaskState::Running(task.clone(), since));
        }
    });
    let gang = &mut record.gangs[id];
    gang.life = Life::Started;
    gang.allocations = gang.allocations.saturating_add(1);
    gang.fits_limits = None;
    record.nodes.victim_bounds.add(gang, &tasks, since);
    record.gangs.list_end(id);
    charges::post_usage(record, id, &tasks, 1);
    promises::end_booking(record, id);
    charges::count_running(record, id);
    deadlines::settle_repair(record, id);
    if record.gangs[id].spec.info.time_limit().is_some() {
        deadlines::settle_time_limit(record, id);
    }
    record.outbox.statuses.add(id);
    record.outbox.events.push_placed(record.now, &mut record.gangs[id], origin, tasks);
}

/// Takes running tasks from their gang and off their nodes.
pub(super) fn take_off(record: &mut Record, id: GangId, mut tasks: Vec<PlacedTask>, cause: ReleaseCause) {
    if tasks.is_empty() {
        return;
    }
    tasks.sort_unstable_by_key(|task| Seat::of(task).key);
    let is_on_time = record.gangs[id].listed_end == Some(record.now);
    leave_gang(record, id, &tasks, |task| match cause {
        ReleaseCause::Finished => TaskState::Finished(task.placement()),
        _ => TaskState::Pending,
    });
    if is_on_time {
        record.nodes.remove_on_time(&tasks)
    } else {
        record.nodes.remove_tasks(&tasks)
    }
    record.announce_in_order(EventKind::Released { gang: record.gangs[id].name().clone(), cause, tasks });
}

/// Takes running tasks from their gang and off its queue's account. They stay on their nodes.
pub(super) fn leave_gang(
    record: &mut Record,
    id: GangId,
    tasks: &[PlacedTask],
    state: impl Fn(&PlacedTask) -> TaskState,
) {
    charges::post_usage(record, id, tasks, -1);
    record.nodes.victim_bounds.outdate(tasks);
    retries::forgive_if_steady(record, id);
    charges::change_tasks(record, id, |gang| {
        tasks.iter().for_each(|task| gang.set_task_state(Seat::of(task).key, state(task)));
    });
    let gang = &mut record.gangs[id];
    if !gang.is_running() {
        gang.allocations = 0;
        gang.history.iter_mut().for_each(|history| history.safe_until = Time::ZERO);
        retries::free_kept_room(record, id, |_| true);
    }
    record.gangs.list_end(id);
    charges::count_running(record, id);
    deadlines::settle_repair(record, id);
    if record.gangs[id].spec.info.time_limit().is_some() {
        deadlines::settle_time_limit(record, id);
    }
    record.outbox.statuses.add(id);
}
