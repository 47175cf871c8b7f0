//! How a gang ends, what that means for the gangs that come after it, and when it is forgotten.

use std::collections::VecDeque;
use std::sync::Arc;

use posse_model::cluster::{PlacedTask, PlacementId};

use super::gangs;
use crate::api::change::Freed;
use crate::api::{EventKind, Failure, FailureCause, GangState, ReleaseCause};
use crate::ids::GangId;
use crate::state::{ClaimKind, Life, Record, charges, drains, promises, reservations, retries};

pub(super) fn finish(record: &mut Record, id: GangId, placement: Option<PlacementId>) {
    let drains = record
        .claims
        .draining(id)
        .any(|task| placement.is_none_or(|placement| task.placement() == placement));
    if drains || record.gangs[id].has_placement(placement) {
        end(record, id, GangState::Finished, Freed::AtOnce);
    }
}

pub(super) fn end(record: &mut Record, id: GangId, state: GangState, freed: Freed) {
    charges::uncount_wants(record, id);
    if record.gangs[id].has_ended() {
        return drains::release(record, id, |_, _| freed == Freed::AtOnce);
    }
    end_alone(record, id, state, freed);
    // A chain of gangs may be too long for the stack.
    let mut ended = VecDeque::new();
    let mut next = Some((id, state));
    while let Some((id, state)) = next {
        for follower in record.gangs.take_followers(id) {
            if record.gangs.get(follower).is_some_and(|follower| !follower.has_ended()) {
                ended.extend(
                    tell_follower(record, follower, id, state).then_some((follower, GangState::Cancelled)),
                );
            }
        }
        next = ended.pop_front();
    }
}

/// Has a gang that has just come wait for those that it comes after.
pub(in crate::state) fn follow_earlier_gangs(record: &mut Record, id: GangId) {
    let info = record.gangs[id].spec.info.clone();
    for name in info.after() {
        match record.gangs.find(name).map(|earlier| (earlier, record.gangs[earlier].life)) {
            Some((earlier, Life::Ended { state, .. })) if tell_follower(record, id, earlier, state) => return,
            Some((_, Life::Ended { .. })) => {}
            Some((earlier, _)) => record.gangs.add_follower(earlier, id),
            None => gangs::change_spec(record, id, |spec| spec.stop_waiting_for(name)),
        }
    }
}

/// Tells a gang how one that it comes after has ended. True if it is cancelled for that.
fn tell_follower(record: &mut Record, id: GangId, earlier: GangId, state: GangState) -> bool {
    let gang = record.gangs[earlier].name().clone();
    charges::uncount_wants(record, id);
    if state == GangState::Finished {
        gangs::change_spec(record, id, |spec| spec.stop_waiting_for(&gang));
        return false;
    }
    note_failure(record, id, FailureCause::After { gang });
    end_alone(record, id, GangState::Cancelled, Freed::OnceStopped);
    true
}

pub(super) fn note_failure(record: &mut Record, id: GangId, cause: FailureCause) {
    record.gangs[id].failures_mut().latest = Some(Failure { time: record.now, cause });
}

pub(super) fn note_nodes(record: &mut Record, id: GangId, tasks: &[PlacedTask]) {
    Arc::make_mut(record.gangs[id].ending.get_or_insert_default()).add_nodes(tasks);
}

fn end_alone(record: &mut Record, id: GangId, state: GangState, freed: Freed) {
    let running: Vec<PlacedTask> = record.gangs[id].running().cloned().collect();
    note_nodes(record, id, &running);
    record.gangs.end(id, state, record.now);
    promises::break_promise(record, id);
    promises::end_booking(record, id);
    retries::end_back_off(record, id);
    record.claims.remove_of(id, ClaimKind::Takeover);
    reservations::end(record, id);
    let failure = record.gangs[id].failures().and_then(|failures| failures.latest.as_ref());
    let cause = match (state, failure.map(|failure| &failure.cause)) {
        (GangState::Finished, _) => ReleaseCause::Finished,
        (GangState::Failed, Some(FailureCause::TimeLimit { .. })) => ReleaseCause::TimeLimit,
        (GangState::Failed, _) => ReleaseCause::Failed,
        _ => ReleaseCause::Cancelled,
    };
    match (freed, cause) {
        (Freed::AtOnce, _) => drains::release(record, id, |_, _| true),
        (Freed::OnceStopped, ReleaseCause::Finished) => {
            drains::stop_evicted(record, id, ReleaseCause::Resized)
        }
        (Freed::OnceStopped, cause) => drains::stop_evicted(record, id, cause),
    }
    gangs::take_from_gang(record, id, running, cause, freed);
    record.gangs[id].roles.iter_mut().for_each(|role| *role = Default::default());
    record.outbox.statuses.add(id);
    record.outbox.queues.note_ended(&record.gangs[id]);
    record.announce_in_order(EventKind::Ended { gang: record.gangs[id].name().clone(), state });
}

/// A gang of named tasks may get more of them, so only its host can end it, unless it is done with its running tasks.
pub(super) fn end_if_all_finished(record: &mut Record, id: GangId, has_finished_task: bool) {
    let gang = &record.gangs[id];
    let has_finished_all = !gang.spec.is_open() && gang.present() >= gang.spec.tasks().max(1);
    if !gang.is_running() && (has_finished_all || (has_finished_task && gang.is_winding_down())) {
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
