//! What a host does to a live gang: submit it, edit it, and tell of its tasks.

use std::sync::Arc;

use posse_model::cluster::{DeviceAsk, PlacedTask, Seat};
use posse_model::spec::{Caps, Edit, GangSpec};
use posse_model::{GangInfo, Invalid, Name};

use super::{adoption, endings};
use crate::api::change::{Arrival, Freed, TaskNews, Which};
use crate::api::{EventKind, GangState, Origin, ReleaseCause, Running};
use crate::ids::GangId;
use crate::state::gang::Standby;
use crate::state::{ClaimKind, Record, TaskState, charges, deadlines, drains, promises, retries, tasks};

pub(super) fn submit(record: &mut Record, submitted: Arc<GangSpec>, arrival: Arrival) {
    let Some(id) = record.gangs.add(submitted, record.now) else { return };
    let gang = &mut record.gangs[id];
    let caps = record.setup.caps(gang.spec.info.queue());
    if caps != Caps::default() {
        gang.submitted = Some(gang.spec.clone());
        // The batch has passed this check.
        _ = take_caps(Arc::make_mut(&mut gang.spec), &caps, arrival);
    }
    let info = gang.spec.info.clone();
    let has_earlier_gangs = !info.after().is_empty();
    record.charges.uncounted.push(id);
    record.outbox.queues.changed.add(id);
    record.outbox.statuses.add(id);
    record.announce(EventKind::Submitted { gang: info.name().clone(), info });
    if has_earlier_gangs {
        endings::follow_earlier_gangs(record, id);
    }
}

pub(super) fn take_caps(spec: &mut GangSpec, caps: &Caps, arrival: Arrival) -> Result<(), Invalid> {
    spec.cap_priority(caps);
    if arrival == Arrival::New { spec.take_time_limits(caps) } else { Ok(()) }
}

/// Changes a gang's spec, and follows what that does to its facts. Its wants have to be off the accounts.
pub(super) fn change_spec(record: &mut Record, id: GangId, change: impl FnOnce(&mut GangSpec)) {
    let gang = &mut record.gangs[id];
    gang.submitted.get_or_insert_with(|| gang.spec.clone());
    let old = gang.spec.info.clone();
    change(Arc::make_mut(&mut gang.spec));
    gang.roles.resize_with(gang.spec.roles.len(), Default::default);
    if *old == *gang.spec.info {
        Arc::make_mut(&mut gang.spec).info = old;
        return;
    }
    follow_new_info(record, id, old);
    deadlines::settle_time_limit(record, id);
    if matches!(record.gangs[id].standby(), Some(Standby::Held | Standby::After)) {
        promises::give_up(record, id);
        promises::end_booking(record, id);
        record.gangs[id].fits_limits = None;
    }
    promises::unsettle(record, id);
    record.outbox.statuses.add(id);
    let info = record.gangs[id].spec.info.clone();
    record.announce_in_order(EventKind::Edited { gang: info.name().clone(), info });
}

pub(super) fn edit(record: &mut Record, id: GangId, edit: &Edit, freed: Freed) {
    let gang = &record.gangs[id];
    let (leaving, cause) = match edit {
        Edit::Swap(old, _) => (gang.spec.find_task(old).into_iter().collect(), ReleaseCause::Swapped),
        Edit::Remove(task) => (gang.spec.find_task(task).into_iter().collect(), ReleaseCause::Resized),
        Edit::Resize { role, replicas, .. } => (gang.replicas_from(role, *replicas), ReleaseCause::Resized),
        _ => (Vec::new(), ReleaseCause::Resized),
    };
    let caps = record.setup.caps(edit.queue().unwrap_or(gang.spec.info.queue()));
    let (old, mut has_changed_tasks) = (gang.spec.info.clone(), false);
    change_spec(record, id, |spec| {
        has_changed_tasks = spec.edit(edit) == Ok(true) && !matches!(edit, Edit::Set(_));
        // The batch has passed this check.
        _ = spec.cap_after(edit, &caps);
    });
    // A host that repeats itself must not keep breaking a promise.
    if !has_changed_tasks && Arc::ptr_eq(&old, &record.gangs[id].spec.info) {
        return;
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
            DeviceAsk::of(record.gangs[id].spec.task(leaving[0]).needs().plain_requests()).count_and_share();
        let mut running = Running::on(old.node()).devices(old.devices().iter().copied().take(count as usize));
        running.grants = Running::from(&old).grants;
        adoption::start_where_it_runs(record, id, leaving[0], &running, Origin::Swapped);
    }
    charges::count_running(record, id);
    deadlines::settle_repair(record, id);
    if is_loss {
        deadlines::expect_repair(record, id);
    }
    endings::end_if_all_finished(record, id, !old.is_done_with_running());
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
    record.nodes.victim_bounds.outdate(record.gangs[id].running());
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

pub(super) fn follow_news(record: &mut Record, id: GangId, which: &Which, news: &TaskNews) {
    release_draining(record, id, which);
    let gang = &record.gangs[id];
    let is_meant = |task: &&PlacedTask| which.has_placement_of(task);
    let running: Vec<PlacedTask> = match (&which.task, news) {
        (_, TaskNews::Drained) => return,
        (Some(name), _) => {
            let named = gang.spec.find_task(name).and_then(|key| gang.running_at(key));
            named.filter(is_meant).cloned().into_iter().collect()
        }
        (None, _) => gang.running().filter(is_meant).cloned().collect(),
    };
    match news {
        _ if running.is_empty() => {}
        TaskNews::Finished => {
            endings::note_nodes(record, id, &running);
            release(record, id, running, ReleaseCause::Finished);
        }
        TaskNews::Failed(message) => fail(record, id, running, message.as_ref()),
        TaskNews::HandedBack | TaskNews::Drained => release(record, id, running, ReleaseCause::Returned),
    }
}

fn fail(record: &mut Record, id: GangId, failed: Vec<PlacedTask>, message: Option<&Name>) {
    let is_new = retries::count_failure(record, id, &failed, message);
    release(record, id, failed.clone(), ReleaseCause::Failed);
    if retries::has_run_out(record, id) {
        // This failure gets no retry.
        let failures = record.gangs[id].failures_mut();
        failures.retries = failures.retries.saturating_sub(1);
        endings::note_nodes(record, id, &failed);
        return endings::end(record, id, GangState::Failed, Freed::OnceStopped);
    }
    let under_way = record.gangs[id].failures().and_then(|failures| failures.retry_at);
    if let Some(until) = retries::retry_time(record, id).filter(|_| is_new).or(under_way) {
        retries::back_off(record, id, until, &failed);
    }
}

/// Frees the room of the draining tasks that news is about.
pub(super) fn release_draining(record: &mut Record, id: GangId, which: &Which) {
    if !record.claims.has(id, ClaimKind::Drain) {
        return;
    }
    // An edit may have taken a draining task out of the spec.
    let key = which.task.as_ref().and_then(|name| record.gangs[id].spec.find_task(name));
    let is_named = |draining: &PlacedTask, name: &str| {
        key.is_none_or(|key| key == Seat::of(draining).key) && draining.name() == name
    };
    drains::release(record, id, |_, draining| {
        which.has_placement_of(draining) && which.task.as_ref().is_none_or(|name| is_named(draining, name))
    });
}

/// Takes running tasks that have ended, or were lost, off their nodes.
pub(super) fn release(record: &mut Record, id: GangId, running: Vec<PlacedTask>, cause: ReleaseCause) {
    promises::unsettle(record, id);
    tasks::take_off(record, id, running, cause);
    if cause != ReleaseCause::Finished {
        deadlines::expect_repair(record, id);
    }
    endings::end_if_all_finished(record, id, cause == ReleaseCause::Finished);
}

/// Takes tasks that may still run from their gang.
pub(super) fn take_from_gang(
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
