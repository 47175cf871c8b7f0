//! Claims that count as their queue's usage: promises of room, and bookings of quota.

use std::time::Duration;

use posse_model::cluster::PlacedTask;

use super::claims::{Claim, Promise, Terms};
use super::{ClaimKind, Life, Record, Validity, charges, reservations};
use crate::api::EventKind;
use crate::ids::GangId;

/// Charges tasks that are on their nodes, and holds their room. Hosts do not hear of them yet.
pub(super) fn promise(record: &mut Record, id: GangId, tasks: Vec<PlacedTask>, terms: Promise) {
    tasks.iter().take(1).for_each(|task| record.outbox.events.use_placement(task.placement()));
    charges::post_usage(record, id, &tasks, 1);
    record.claims.add(Claim::new(Some(&record.gangs[id]), Terms::Promise(terms), None).holding(tasks));
    charges::count_running(record, id);
}

/// Ends a gang's promise, if it has one, and returns the tasks. They stay on their nodes.
#[inline]
pub(super) fn take_promise(record: &mut Record, id: GangId) -> Option<Vec<PlacedTask>> {
    let Claim { tasks, .. } = record.claims.remove_of(id, ClaimKind::Promise)?;
    if record.claims.victim_wait(id).is_some_and(|wait| wait.victims == 0) {
        record.claims.remove_of(id, ClaimKind::Takeover);
    }
    super::deadlines::end_extension(record, id);
    record.outbox.statuses.add(id);
    charges::post_usage(record, id, &tasks, -1);
    charges::count_running(record, id);
    Some(tasks)
}

/// Frees the room that a gang has been promised, if any.
#[inline]
pub(crate) fn break_promise(record: &mut Record, id: GangId) {
    if let Some(tasks) = take_promise(record, id) {
        record.nodes.remove_tasks(&tasks);
    }
}

/// Frees a taker's promised room and ends its wait. Its victims drain on, for whoever wants their room.
pub(crate) fn give_up(record: &mut Record, id: GangId) {
    break_promise(record, id);
    record.claims.remove_of(id, ClaimKind::Takeover);
}

/// Notes that what a gang has or needs has changed, so that its queue has to hear of it and its promise is void.
///
/// A taker that waits for victims keeps its promise, since it is searched for again once they have gone.
pub(super) fn unsettle(record: &mut Record, id: GangId) {
    if record.claims.promised_wait(id).is_none() {
        break_promise(record, id);
    } else if let Some(Terms::Promise(promise)) =
        record.claims.find(id, ClaimKind::Promise).and_then(|claim| record.claims.terms_mut(claim))
    {
        promise.is_unsettled = true;
    }
    reservations::outdate(record, id, Validity::Void);
    record.outbox.queues.changed.add(id);
}

/// Admits a gang that waits for its tasks. With `hold`, what it stated is booked for so long.
pub(super) fn admit(record: &mut Record, id: GangId, hold: Option<Duration>) {
    let gang = &mut record.gangs[id];
    gang.life = Life::Admitted;
    if record.setup.is_followed(gang) {
        record.outbox.queues.changed.add(id);
    }
    if let Some(hold) = hold {
        record.claims.add(Claim::new(Some(gang), Terms::Booking, Some(record.now + hold)));
        charges::post_booking(record, id, 1);
    }
    record.outbox.statuses.add(id);
    record.announce(EventKind::Admitted { gang: record.gangs[id].name().clone() });
}

/// Gives back the quota that is booked for a gang. False if none is.
#[inline]
pub(crate) fn end_booking(record: &mut Record, id: GangId) -> bool {
    let was_booked = record.claims.remove_of(id, ClaimKind::Booking).is_some();
    if was_booked {
        charges::post_booking(record, id, -1);
        record.outbox.statuses.add(id);
    }
    was_booked
}
