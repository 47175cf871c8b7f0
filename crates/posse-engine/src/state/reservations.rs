//! How reservations begin, age and end, and what a hold may cost.

use std::time::Duration;

use posse_model::cluster::{PlacedTask, Seat};
use posse_model::{NodeId, Time};
use serde::{Deserialize, Serialize};

use super::claims::{Claim, Terms};
use super::{ClaimKind, Hold, Record, Reservation, Start, Validity};
use crate::ids::GangId;

const MILLIONTHS: u64 = 1_000_000;
/// What a gang's first hold may idle, in time of the whole cluster. It doubles with each that was in vain.
const FIRST_ALLOWANCE: Duration = Duration::from_hours(1);
const MOST_DOUBLINGS: u32 = 16;
/// After a hold, none begins for so many times what it idled. So holds idle at most a quarter of the cluster's time.
const PAUSE_AFTER_ANY: u64 = 3;
const PAUSE_AFTER_VAIN: u64 = 10;

/// What holds for all reservations.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reserving {
    /// No hold begins before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) holds_from: Option<Time>,
    /// Up to this time, the gangs that have overrun their estimates have been noted.
    checked_at: Time,
    /// Goes up when a reservation ends or is due, and when holds may begin again.
    #[serde(skip)]
    pub(super) changes: u64,
}

/// Gives a gang a reservation, in place of any that it has. Those that had some of its nodes lose them.
pub(super) fn put(record: &mut Record, id: GangId, reservation: Box<Reservation>) {
    record.claims.remove_of(id, ClaimKind::Reservation);
    record.claims.edit_reservations(|_, other| {
        other.spare.iter_mut().for_each(|spare| spare.subtract(&reservation.nodes));
        if other.nodes.meets(&reservation.nodes) {
            other.validity = Validity::Void;
        }
    });
    let until = reservation.time().filter(|start| *start > record.now);
    record.claims.add(Claim::new(Some(&record.gangs[id]), Terms::Reservation(reservation), until));
    record.nodes.surprises.get_or_insert_default();
}

/// False if the gang had none.
#[inline]
pub(crate) fn end(record: &mut Record, id: GangId) -> bool {
    if let Some(hold) = record.claims.reservation(id).and_then(Reservation::hold) {
        pause_holds(record, hold, record.now, PAUSE_AFTER_ANY);
    }
    let had_one =
        record.claims.has_reservations() && record.claims.remove_of(id, ClaimKind::Reservation).is_some();
    if had_one {
        tracing::debug!(gang = %record.gangs[id].name(), "its reservation ends");
        record.claims.edit_reservations(|_, other| other.validity = other.validity.max(Validity::Improvable));
        record.reserving.changes += 1;
        // It no longer waits in a lane of its own.
        record.outbox.queues.changed.add(id);
    }
    had_one
}

fn pause_holds(record: &mut Record, hold: Hold, ended: Time, times: u64) {
    let pause = Duration::from_millis(hold.idled_by(ended).saturating_mul(times) / MILLIONTHS);
    if !pause.is_zero() {
        record.reserving.holds_from = record.reserving.holds_from.max(Some(ended + pause));
    }
}

#[inline]
pub(super) fn outdate(record: &mut Record, id: GangId, validity: Validity) {
    if let Some(reservation) = record.claims.reservation_mut(id) {
        reservation.validity = reservation.validity.max(validity);
    }
}

/// For a change of the configuration, or of a plugin's mind.
pub(crate) fn outdate_all(record: &mut Record) {
    record.claims.edit_reservations(|_, reservation| {
        reservation.validity = Validity::Void;
        reservation.refunds.take();
    });
}

pub(super) fn lose_node(record: &mut Record, node: NodeId) {
    let mut emptied = Vec::new();
    record.claims.edit_reservations(|owner, reservation| {
        reservation.spare.iter_mut().for_each(|spare| spare.set(node, false));
        if reservation.nodes.contains(node) {
            reservation.nodes.set(node, false);
            reservation.tasks.retain(|task| Seat::of(task).node != node);
            reservation.validity = Validity::Void;
            emptied.extend(reservation.tasks.is_empty().then_some(owner));
        }
    });
    emptied.into_iter().for_each(|owner| _ = end(record, owner));
}

/// Marks the reservations by what has happened that they did not foresee.
#[inline]
pub(crate) fn follow_surprises(record: &mut Record) {
    let since = std::mem::replace(&mut record.reserving.checked_at, record.now);
    let Some(mut nodes) = record.nodes.surprises.take() else { return };
    let overrun = record.gangs.ending(since, record.now).flat_map(|(_, gang)| gang.running());
    nodes.extend(overrun.map(|task| Seat::of(task).node));
    if !nodes.is_empty() {
        record.claims.edit_reservations(|_, reservation| {
            let is_own = nodes.iter().any(|node| reservation.nodes.contains(*node));
            let validity = if is_own { Validity::Outdated } else { Validity::Improvable };
            reservation.validity = reservation.validity.max(validity);
        });
    }
    nodes.clear();
    record.nodes.surprises = record.claims.has_reservations().then_some(nodes);
}

pub(super) fn next_due(record: &Record) -> Option<Time> {
    let end = record.claims.next_end(ClaimKind::Reservation).map(|(time, _)| time);
    end.into_iter().chain(record.reserving.holds_from).min()
}

/// Ends the holds that have used up their time or their allowance, and notes the starts that have come.
#[inline]
pub(super) fn end_timers(record: &mut Record) {
    let now = record.now;
    while let Some((time, claim)) =
        record.claims.next_end(ClaimKind::Reservation).filter(|(time, _)| *time <= now)
        && let Some(id) = record.claims[claim].owner
    {
        let Some(hold) = record.claims.reservation(id).and_then(Reservation::hold) else {
            record.claims.set_end(claim, None);
            outdate(record, id, Validity::Void);
            record.reserving.changes += 1;
            continue;
        };
        pause_holds(record, hold, time, PAUSE_AFTER_VAIN);
        let history = record.gangs[id].history.get_or_insert_default();
        history.holds_in_vain = history.holds_in_vain.saturating_add(1);
        end(record, id);
    }
    if record.reserving.holds_from.take_if(|time| *time <= now).is_some() {
        record.reserving.changes += 1;
    }
}

/// Notes how much each hold idles from now on, and so when it has to end.
#[inline]
pub(crate) fn time_holds(record: &mut Record) {
    let holds = record
        .claims
        .reservations()
        .filter_map(|(id, of)| Some((id, of.hold()?, idle_millionths(record, of))));
    for (id, hold, rate) in holds.collect::<Vec<_>>() {
        let (now, settings) = (record.now, record.setup.settings());
        let hold = if rate == hold.rate {
            hold
        } else {
            Hold { idled: hold.idled_by(now), counted_at: now, rate, ..hold }
        };
        let in_vain = record.gangs[id].history.as_ref().map_or(0, |history| history.holds_in_vain);
        let allowance = (FIRST_ALLOWANCE.as_millis() as u64 * MILLIONTHS) << in_vain.min(MOST_DOUBLINGS);
        let left = allowance.saturating_sub(hold.idled);
        let used_up = (rate > 0 || left == 0)
            .then(|| hold.counted_at + Duration::from_millis(left.div_ceil(rate.max(1))));
        // One of no length would begin again in the same instant.
        let earliest = hold.since + settings.reserve_after.0.max(Duration::from_secs(1));
        let latest = earliest.max(hold.since + settings.reserve_after.0 + settings.max_hold.0);
        let until = used_up.map_or(latest, |time| time.clamp(earliest, latest));
        if let Some(claim) = record.claims.find(id, ClaimKind::Reservation) {
            record.claims.set_end(claim, Some(until));
        }
        if let Some(Reservation { start: Start::After(_, own), .. }) = record.claims.reservation_mut(id) {
            *own = hold;
        }
    }
}

/// The part of the cluster that a reservation counts on, and that nobody uses.
fn idle_millionths(record: &Record, reservation: &Reservation) -> u64 {
    let mut tasks: Vec<&PlacedTask> = reservation.tasks.iter().collect();
    tasks.sort_by_key(|task| Seat::of(task).node);
    let idle_part = |on_node: &[&PlacedTask]| {
        let asks = || on_node.iter().map(|task| task.uses());
        let devices = on_node.iter().find_map(|task| task.needs().main_devices());
        let main = devices
            .into_iter()
            .chain(asks().flat_map(|requests| requests.iter()).filter(|_| devices.is_none()));
        let idle = main.map(|(name, _)| {
            let asked: i128 = asks().map(|requests| i128::from(requests.get(name).thousandths())).sum();
            let free = record.nodes.store.column(name).free(Seat::of(on_node[0]).node).thousandths();
            record.accounts.part_of_total(name, asked.min(free.into()))
        });
        idle.fold(0.0, f64::max)
    };
    let part: f64 = tasks.chunk_by(|a, b| Seat::share_a_node(a, b)).map(idle_part).sum();
    (part.min(1.0) * MILLIONTHS as f64).round() as u64
}

impl Hold {
    fn idled_by(&self, time: Time) -> u64 {
        self.idled.saturating_add(self.rate.saturating_mul((time - self.counted_at).as_millis() as u64))
    }
}
