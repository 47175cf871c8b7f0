//! Tasks that are evicted or stopped, and that drain until their host releases them.

use posse_model::Time;
use posse_model::cluster::{PlacedTask, PlacementId, Seat};

use super::claims::{Claim, Drain, Terms};
use super::{ClaimKind, Life, Record, TaskState, promises, tasks};
use crate::api::{EventKind, Evicted, EvictionCause, ReleaseCause};
use crate::ids::{ClaimId, GangId};

/// Evicts running tasks. If they take time to stop, the taker begins to wait for them with its promised placement.
pub(super) fn evict(
    record: &mut Record,
    id: GangId,
    mut victims: Vec<PlacedTask>,
    cause: EvictionCause,
    taker: Option<(GangId, PlacementId)>,
) {
    victims.sort_unstable_by_key(|task| Seat::of(task).key);
    let taker_name = taker.map(|(taker, _)| record.gangs[taker].name().clone());
    let gang = &mut record.gangs[id];
    let (name, grace) = (gang.name().clone(), gang.spec.info.grace());
    gang.history.get_or_insert_default().evicted =
        Some(Evicted { cause, taker: taker_name.clone(), time: record.now });
    victims.iter().for_each(|task| record.nodes.store.spend_disruption(task));
    record.announce_in_order(EventKind::Evicted {
        gang: name,
        cause,
        taker: taker_name,
        tasks: victims.clone(),
    });
    promises::break_promise(record, id);
    record.outbox.queues.changed.add(id);
    if grace.is_zero() {
        return tasks::take_off(record, id, victims, ReleaseCause::Evicted);
    }
    let overdue = record.now + grace + record.setup.settings().release_timeout.0;
    let count = victims.len() as u32;
    let taker =
        taker.map(|(taker, placement)| (taker, await_victims(record, taker, placement, count, overdue)));
    drain_evicted(record, id, victims, taker, overdue);
}

/// Adds victims to those that a taker waits for.
pub(super) fn await_victims(
    record: &mut Record,
    taker: GangId,
    placement: PlacementId,
    more: u32,
    overdue: Time,
) -> ClaimId {
    record.outbox.statuses.add(taker);
    let Some(wait) = record.claims.victim_wait(taker).filter(|wait| wait.placement == placement) else {
        record.claims.remove_of(taker, ClaimKind::Takeover);
        let terms = Terms::Takeover { placement, victims: more };
        return record.claims.add(Claim::new(Some(&record.gangs[taker]), terms, Some(overdue)));
    };
    if let Some(Terms::Takeover { victims, .. }) = record.claims.terms_mut(wait.claim) {
        *victims += more;
    }
    record.claims.set_end(wait.claim, wait.until.max(overdue));
    wait.claim
}

/// Takes running tasks from their gang, and has them drain.
pub(super) fn drain_evicted(
    record: &mut Record,
    id: GangId,
    victims: Vec<PlacedTask>,
    taker: Option<(GangId, ClaimId)>,
    overdue: Time,
) {
    tasks::leave_gang(record, id, &victims, |_| TaskState::Pending);
    let info = &record.gangs[id].spec.info;
    let freed_at = info.is_freed_after_grace().then(|| record.now + info.grace());
    add_drain(record, id, victims, Drain { is_stopped: false, overdue, taker }, freed_at);
}

/// Has tasks that are on their nodes, and no longer in their gang, drain until the gang's grace ends.
pub(super) fn drain_stopped(record: &mut Record, id: GangId, tasks: Vec<PlacedTask>, cause: ReleaseCause) {
    let freed_at = record.now + record.gangs[id].spec.info.grace();
    let drain = Drain { is_stopped: true, overdue: freed_at, taker: None };
    add_drain(record, id, tasks.clone(), drain, Some(freed_at));
    record.outbox.statuses.add(id);
    record.announce_in_order(EventKind::Stopping { gang: record.gangs[id].name().clone(), cause, tasks });
}

fn add_drain(record: &mut Record, id: GangId, tasks: Vec<PlacedTask>, drain: Drain, freed_at: Option<Time>) {
    record.nodes.note_draining(&tasks);
    record.claims.add(Claim::new(Some(&record.gangs[id]), Terms::Drain(drain), freed_at).holding(tasks));
}

/// The host of a gang that has ended may never release its evicted tasks, so they too go when its grace ends.
pub(super) fn stop_evicted(record: &mut Record, id: GangId, cause: ReleaseCause) {
    let (end_of_grace, mut tasks) = (record.now + record.gangs[id].spec.info.grace(), Vec::new());
    for claim in record.claims.of(id, ClaimKind::Drain).to_vec() {
        if let Some(Terms::Drain(drain)) = record.claims.terms_mut(claim)
            && !drain.is_stopped
        {
            drain.is_stopped = true;
            record.claims.set_end(claim, record.claims[claim].until.unwrap_or(end_of_grace));
            tasks.extend_from_slice(&record.claims[claim].tasks);
        }
    }
    if !tasks.is_empty() {
        record.announce_in_order(EventKind::Stopping { gang: record.gangs[id].name().clone(), cause, tasks });
    }
}

/// Frees the room of those of a gang's draining tasks that `is_released` picks, given when their grace frees them.
pub(super) fn release(
    record: &mut Record,
    id: GangId,
    is_released: impl Fn(Option<Time>, &PlacedTask) -> bool,
) {
    // The newest claim goes first, since it is the quickest to remove.
    let mut taken = Vec::new();
    for claim in record.claims.of(id, ClaimKind::Drain).to_vec().into_iter().rev() {
        let (freed_at, Some(drain)) = (record.claims[claim].until, record.claims[claim].drain()) else {
            continue;
        };
        let tasks = record.claims.take_tasks(claim, |task| is_released(freed_at, task));
        taken.extend((!tasks.is_empty()).then_some((drain, tasks)));
    }
    let mut released: Vec<(ReleaseCause, Vec<PlacedTask>)> = Vec::new();
    for (drain, mut tasks) in taken.into_iter().rev() {
        record.nodes.remove_tasks(&tasks);
        record.nodes.note_draining(&tasks);
        drain.taker.into_iter().for_each(|taker| count_released(record, taker, tasks.len() as u32));
        let cause = if drain.is_stopped { ReleaseCause::Stopped } else { ReleaseCause::Evicted };
        match released.last_mut() {
            Some((last, alike)) if *last == cause => alike.append(&mut tasks),
            _ => released.push((cause, tasks)),
        }
    }
    if released.is_empty() {
        return;
    }
    for (cause, tasks) in released {
        record.announce_in_order(EventKind::Released { gang: record.gangs[id].name().clone(), cause, tasks });
    }
    record.outbox.queues.changed.add(id);
    record.outbox.statuses.add(id);
    if record.gangs[id].life == Life::Forgotten && !record.claims.has(id, ClaimKind::Drain) {
        record.gangs.drop_forgotten(id);
    }
}

/// With its last victim a taker gets the next turn. If its promise has ended, so does its wait.
fn count_released(record: &mut Record, (taker, takeover): (GangId, ClaimId), released: u32) {
    let Some(Terms::Takeover { victims, .. }) = record.claims.terms_mut(takeover) else { return };
    *victims -= released;
    if *victims == 0 {
        if record.claims.promised_wait(taker).is_none() {
            record.claims.remove(takeover);
            // It may evict again, so it belongs in another lane.
            record.outbox.queues.changed.add(taker);
        } else {
            record.outbox.takers.push_back(taker);
        }
    }
}
