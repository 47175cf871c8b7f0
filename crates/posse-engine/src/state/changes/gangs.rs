//! What a host does to a gang: submit, edit, release, end and forget it.

use std::sync::Arc;

use posse_model::GangInfo;
use posse_model::cluster::{DeviceAsk, PlacedTask, PlacementId, Seat};
use posse_model::spec::{Edit, GangSpec};

use super::adoption;
use crate::api::change::Freed;
use crate::api::{EventKind, GangState, Origin, ReleaseCause, Running};
use crate::ids::GangId;
use crate::state::{ClaimKind, Life, Record, TaskState, charges, deadlines, drains, promises, tasks};

pub(super) fn submit(record: &mut Record, spec: Arc<GangSpec>) {
    let Some(id) = record.gangs.add(spec, record.now) else { return };
    record.charges.uncounted.push(id);
    record.outbox.queues.changed.add(id);
    record.outbox.statuses.add(id);
    record.announce(EventKind::Submitted { gang: record.gangs[id].name().clone() });
}

pub(super) fn finish(record: &mut Record, id: GangId, placement: PlacementId) {
    let drains = record.claims.draining(id).any(|task| task.placement() == placement);
    if drains || record.gangs[id].has_placement(placement) {
        end(record, id, GangState::Finished, Freed::AtOnce);
    }
}

pub(super) fn end(record: &mut Record, id: GangId, state: GangState, freed: Freed) {
    charges::uncount_wants(record, id);
    if record.gangs[id].has_ended() {
        return drains::release(record, id, |_, _| freed == Freed::AtOnce);
    }
    record.gangs.end(id, state);
    promises::break_promise(record, id);
    promises::end_booking(record, id);
    record.claims.remove_of(id, ClaimKind::Takeover);
    let is_finished = state == GangState::Finished;
    match freed {
        Freed::AtOnce => drains::release(record, id, |_, _| true),
        Freed::OnceStopped if is_finished => drains::stop_evicted(record, id, ReleaseCause::Resized),
        Freed::OnceStopped => drains::stop_evicted(record, id, ReleaseCause::Cancelled),
    }
    let cause = if is_finished { ReleaseCause::Finished } else { ReleaseCause::Cancelled };
    take_from_gang(record, id, record.gangs[id].running().cloned().collect(), cause, freed);
    record.gangs[id].roles.iter_mut().for_each(|role| *role = Default::default());
    record.outbox.statuses.add(id);
    record.outbox.queues.note_ended(&record.gangs[id]);
    record.announce_in_order(EventKind::Ended { gang: record.gangs[id].name().clone(), state });
}

/// A gang of named tasks may get more of them, so only its host can end it.
pub(super) fn end_if_all_finished(record: &mut Record, id: GangId) {
    let gang = &record.gangs[id];
    if !gang.spec.is_open() && !gang.is_running() && gang.present() >= gang.spec.tasks().max(1) {
        // Replicas that a role has shrunk past may still drain.
        end(record, id, GangState::Finished, Freed::OnceStopped);
    }
}

pub(super) fn forget_oldest(record: &mut Record) {
    while let Some(oldest) = record.gangs.take_oldest_ended(record.setup.settings().remember_ended) {
        forget(record, oldest, Freed::OnceStopped);
    }
}

pub(super) fn forget(record: &mut Record, id: GangId, freed: Freed) {
    if record.gangs.get(id).is_none_or(|gang| gang.life == Life::Forgotten) {
        return;
    }
    end(record, id, GangState::Cancelled, freed);
    let gang = record.gangs[id].name().clone();
    record.gangs.forget(id, record.claims.has(id, ClaimKind::Drain));
    record.outbox.forgotten.push(gang.clone());
    record.announce(EventKind::Forgotten { gang });
}

pub(super) fn edit(record: &mut Record, id: GangId, edit: &Edit, freed: Freed) {
    let gang = &mut record.gangs[id];
    let (leaving, cause) = match edit {
        Edit::Swap(old, _) => (gang.spec.find_task(old).into_iter().collect(), ReleaseCause::Swapped),
        Edit::Remove(task) => (gang.spec.find_task(task).into_iter().collect(), ReleaseCause::Resized),
        Edit::Resize { role, replicas, .. } => (gang.replicas_from(role, *replicas), ReleaseCause::Resized),
        _ => (Vec::new(), ReleaseCause::Resized),
    };
    gang.submitted.get_or_insert_with(|| gang.spec.clone());
    let info = gang.spec.info.clone();
    // A host that repeats itself must not keep breaking a promise.
    if Arc::make_mut(&mut gang.spec).edit(edit) != Ok(true) {
        return;
    }
    gang.roles.resize_with(gang.spec.roles.len(), Default::default);
    if !Arc::ptr_eq(&info, &gang.spec.info) {
        follow_new_info(record, id, info);
    }
    let gang = &record.gangs[id];
    let running: Vec<PlacedTask> = leaving.iter().filter_map(|key| gang.running_at(*key).cloned()).collect();
    let swapped = running.first().filter(|_| cause == ReleaseCause::Swapped).cloned();
    let is_loss = matches!(edit, Edit::Remove(_)) && !running.is_empty();
    promises::unsettle(record, id);
    record.outbox.statuses.add(id);
    take_from_gang(record, id, running, cause, freed);
    leaving.iter().for_each(|key| record.gangs[id].set_task_state(*key, TaskState::Pending));
    if let Some(old) = swapped {
        let (count, _) =
            DeviceAsk::of(record.gangs[id].spec.task(leaving[0]).needs().requests()).count_and_share();
        let running = Running::on(old.node()).devices(old.devices().iter().copied().take(count as usize));
        adoption::start_where_it_runs(record, id, leaving[0], &running, Origin::Swapped);
    }
    charges::count_running(record, id);
    deadlines::settle_repair(record, id);
    if is_loss {
        deadlines::expect_repair(record, id);
    }
    end_if_all_finished(record, id);
}

/// Moves a gang's charges from what it was to what it is, and has its running tasks say the same.
fn follow_new_info(record: &mut Record, id: GangId, old: Arc<GangInfo>) {
    let new = std::mem::replace(&mut Arc::make_mut(&mut record.gangs[id].spec).info, old);
    charges::post_all(record, id, -1);
    if new.queue() != record.gangs[id].spec.info.queue() {
        record.outbox.queues.note_ended(&record.gangs[id]);
    }
    Arc::make_mut(&mut record.gangs[id].spec).info = new;
    charges::post_all(record, id, 1);
    record.gangs.list_end(id);
    let running: Vec<_> =
        record.gangs[id].running_since().map(|(task, since)| (task.clone(), since)).collect();
    for (old, since) in running {
        let (gang, key) = (&mut record.gangs[id], Seat::of(&old).key);
        let new = PlacedTask::from(Seat { task: gang.spec.task(key), ..Seat::of(&old).clone() });
        record.nodes.remove_tasks(&[old]);
        record.nodes.add_task(&new);
        gang.set_task_state(key, TaskState::Running(new, since));
    }
}

/// Releases a placement's running and draining tasks, or one of them.
pub(super) fn release_placed(
    record: &mut Record,
    id: GangId,
    placement: PlacementId,
    task: Option<&str>,
    cause: ReleaseCause,
) {
    release_draining(record, id, placement, task);
    let gang = &record.gangs[id];
    let is_current = |task: &&PlacedTask| task.placement() == placement;
    let running: Vec<PlacedTask> = match task {
        Some(name) => {
            let named = gang.spec.find_task(name).and_then(|key| gang.running_at(key));
            named.filter(is_current).cloned().into_iter().collect()
        }
        None => gang.running().filter(is_current).cloned().collect(),
    };
    if !running.is_empty() {
        release(record, id, running, cause);
    }
}

/// The same for draining tasks alone.
pub(super) fn release_draining(record: &mut Record, id: GangId, placement: PlacementId, task: Option<&str>) {
    if !record.claims.has(id, ClaimKind::Drain) {
        return;
    }
    // An edit may have taken a draining task out of the spec.
    let key = task.and_then(|name| record.gangs[id].spec.find_task(name));
    let is_named = |draining: &PlacedTask, name: &str| {
        key.is_none_or(|key| key == Seat::of(draining).key) && draining.name() == name
    };
    drains::release(record, id, |_, draining| {
        draining.placement() == placement && task.is_none_or(|name| is_named(draining, name))
    });
}

/// Takes running tasks that have ended, or were lost, off their nodes.
pub(super) fn release(record: &mut Record, id: GangId, running: Vec<PlacedTask>, cause: ReleaseCause) {
    promises::unsettle(record, id);
    tasks::take_off(record, id, running, cause);
    if cause != ReleaseCause::Finished {
        deadlines::expect_repair(record, id);
    }
    end_if_all_finished(record, id);
}

/// Takes tasks that may still run from their gang.
fn take_from_gang(
    record: &mut Record,
    id: GangId,
    running: Vec<PlacedTask>,
    cause: ReleaseCause,
    freed: Freed,
) {
    if freed == Freed::AtOnce || running.is_empty() || record.gangs[id].spec.info.grace().is_zero() {
        return tasks::take_off(record, id, running, cause);
    }
    tasks::leave_gang(record, id, &running, |_| TaskState::Pending);
    drains::drain_stopped(record, id, running, cause);
}
