//! What a host says is already so, as after a restart: tasks that run, drain or have finished, and gangs that have ended.

use std::sync::Arc;

use crate::state::claims::Promise;
use foldhash::HashSet;
use posse_model::cluster::{DevicePick, PlacedTask, PlacementId, Seat};
use posse_model::spec::{GangSpec, TaskKey};
use posse_model::{Name, Time};

use super::endings;
use crate::api::{EventKind, Evicted, EvictionCause, GangState, Origin, Progress, ReleaseCause, Running};
use crate::ids::GangId;
use crate::state::events::MAX_PLACEMENT_ID;
use crate::state::{ClaimKind, Record, TaskState, charges, deadlines, drains, promises, retries, tasks};

pub(super) fn adopt(record: &mut Record, id: GangId, task: &str, running: &Running) {
    let gang = &record.gangs[id];
    let Some(key) = gang.spec.find_task(task) else { return };
    retries::free_kept_room(record, id, |kept| Seat::of(kept).key == key);
    match record.gangs[id].task_state(key) {
        TaskState::Finished(_) => return,
        TaskState::Running(task, _) if running.describes(task) => return,
        TaskState::Running(task, _) => {
            let elsewhere = vec![task.clone()];
            tasks::take_off(record, id, elsewhere, ReleaseCause::Returned);
        }
        TaskState::Pending => {}
    }
    if record.nodes.store.find(&running.node).is_none() {
        tracing::warn!(gang = %record.gangs[id].name(), task, node = %running.node, "its node is gone, so the task is lost");
        record.lost_on_adoption.push(id);
        return;
    }
    // A host that lists what runs lists what is stopping too.
    if is_draining(record, id, key, running) {
        return;
    }
    promises::unsettle(record, id);
    start_where_it_runs(record, id, key, running, Origin::Adopted);
    if let Some(overdue) = running.stops_by {
        drain_with_no_taker(record, id, key, overdue);
    }
}

pub(super) fn adopt_stopped(record: &mut Record, id: GangId, task: &str, running: &Running) {
    let gang = &record.gangs[id];
    let key = gang.spec.find_former_task(task).filter(|key| !is_draining(record, id, *key, running));
    let Some(key) = key else { return };
    let cause = if gang.has_ended() { ReleaseCause::Cancelled } else { ReleaseCause::Resized };
    let (spec, placement) =
        (gang.spec.clone(), running.placement.unwrap_or(record.outbox.events.fresh_placement()));
    if let Some(task) = seat(record, &spec, key, running, placement).map(PlacedTask::from) {
        record.outbox.events.use_placement(placement);
        record.nodes.add_task(&task);
        promises::unsettle(record, id);
        drains::drain_stopped(record, id, vec![task], cause);
    }
}

pub(super) fn adopt_finished(record: &mut Record, id: GangId, task: &str, placement: PlacementId) {
    let gang = &mut record.gangs[id];
    let key = gang.spec.find_task(task).filter(|key| matches!(gang.task_state(*key), TaskState::Pending));
    let Some(key) = key else { return };
    gang.set_task_state(key, TaskState::Finished(placement));
    record.outbox.statuses.add(id);
    promises::unsettle(record, id);
    charges::count_running(record, id);
    deadlines::settle_repair(record, id);
    endings::end_if_all_finished(record, id, false);
}

pub(super) fn adopt_promise(record: &mut Record, id: GangId, seats: &[(Name, Name)]) {
    if record.claims.has(id, ClaimKind::Takeover) || record.gangs[id].standby().is_some() {
        return;
    }
    promises::unsettle(record, id);
    let (spec, placement) = (record.gangs[id].spec.clone(), record.outbox.events.fresh_placement());
    let mut seen: HashSet<TaskKey> = record.claims.draining(id).map(|task| Seat::of(task).key).collect();
    let mut tasks = Vec::new();
    for (task, node) in seats {
        if let Some(key) = spec.find_task(task)
            && matches!(record.gangs[id].task_state(key), TaskState::Pending)
            && seen.insert(key)
            && let Some(task) = seat(record, &spec, key, &Running::on(node), placement).map(PlacedTask::from)
        {
            record.nodes.add_task(&task);
            tasks.push(task);
        }
    }
    if tasks.is_empty() {
        return;
    }
    let draining = tasks.iter().flat_map(|task| record.claims.on(Seat::of(task).node, ClaimKind::Drain));
    let until = draining
        .filter_map(|(claim, _)| claim.drain())
        .map(|drain| drain.overdue)
        .fold(record.now, Time::max);
    // No filter has seen it, so it is searched for again before it starts.
    promises::promise(
        record,
        id,
        tasks,
        Promise { evictions: Vec::new(), drains_by: None, is_unsettled: true, made_at: 0 },
    );
    drains::await_victims(record, id, placement, 0, until);
    record.outbox.takers.push_back(id);
}

pub(super) fn adopt_eviction(record: &mut Record, id: GangId, evicted: Evicted) {
    record.gangs[id].history.get_or_insert_default().evicted = Some(evicted);
    record.outbox.statuses.add(id);
}

pub(super) fn adopt_progress(record: &mut Record, id: GangId, progress: Progress) {
    retries::end_back_off(record, id);
    let gang = &mut record.gangs[id];
    gang.set_progress(progress);
    if let Some(until) = gang.failures().and_then(|failures| failures.retry_at) {
        gang.failures_mut().retry_at = None;
        // The room of its failed tasks is no longer kept, so a repair cannot wait.
        if !gang.has_ended() && !gang.needs_repair() {
            retries::back_off(record, id, until, &[]);
        }
    }
    let next_placement = record.gangs[id].failures().map_or(0, |failures| failures.next_placement);
    record.outbox.events.use_placement(PlacementId(next_placement.min(MAX_PLACEMENT_ID).saturating_sub(1)));
    record.gangs.list_end(id);
    deadlines::settle_time_limit(record, id);
    record.outbox.statuses.add(id);
}

pub(super) fn adopt_ended(record: &mut Record, spec: Arc<GangSpec>, state: GangState) {
    let Some(id) = record.gangs.add(spec, record.now) else { return };
    record.gangs.end(id, state, record.now);
    // Only the host knows when and where it ended.
    record.gangs[id].ending = None;
    record.outbox.statuses.add(id);
    let gang = record.gangs[id].name().clone();
    record.announce(EventKind::Submitted { gang: gang.clone(), info: record.gangs[id].spec.info.clone() });
    record.announce(EventKind::Ended { gang, state });
}

pub(super) fn start_where_it_runs(
    record: &mut Record,
    id: GangId,
    key: TaskKey,
    running: &Running,
    origin: Origin,
) {
    let gang = &record.gangs[id];
    let placement = running.placement.unwrap_or_else(|| record.outbox.events.open_placement(gang, origin));
    let spec = gang.spec.clone();
    if let Some(task) = seat(record, &spec, key, running, placement).map(PlacedTask::from) {
        record.nodes.add_task(&task);
        tasks::start(record, id, vec![task], origin, running.since.unwrap_or(record.now));
    }
}

/// A seat where the host says that a task runs. It comes before anything that was promised there.
pub(super) fn seat(
    record: &mut Record,
    spec: &GangSpec,
    key: TaskKey,
    running: &Running,
    placement: PlacementId,
) -> Option<Seat> {
    let node = record.nodes.store.find(&running.node)?;
    record
        .claims
        .owners_on(node, ClaimKind::Promise)
        .into_iter()
        .for_each(|gang| promises::unsettle(record, gang));
    let (task, store) = (spec.task(key), &record.nodes.store);
    let DevicePick { devices, grants } =
        store.adopt_devices(node, &task, &running.devices, running.grants.as_deref());
    Some(Seat {
        task,
        key,
        node,
        node_name: running.node.clone(),
        devices,
        grants,
        placement,
        is_foreign: false,
    })
}

fn is_draining(record: &Record, id: GangId, key: TaskKey, running: &Running) -> bool {
    record.claims.draining(id).any(|task| Seat::of(task).key == key && running.describes(task))
}

/// Has a task that was just adopted drain, as it did before the restart.
fn drain_with_no_taker(record: &mut Record, id: GangId, key: TaskKey, overdue: Time) {
    let gang = &record.gangs[id];
    let Some(task) = gang.running_at(key).cloned() else { return };
    let (cause, taker) =
        gang.evicted().map_or((EvictionCause::Preempt, None), |of| (of.cause, of.taker.clone()));
    let event = EventKind::Evicted { gang: gang.name().clone(), cause, taker, tasks: vec![task.clone()] };
    record.announce_in_order(event);
    drains::drain_evicted(record, id, vec![task], None, overdue);
}
