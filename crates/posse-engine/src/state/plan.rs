//! What a decision returns, and how it becomes true.

use std::time::Duration;

use posse_model::NodeSet;
use posse_model::cluster::{PlacedTask, Seat};

use super::claims::{Claim, Terms};
use super::{ClaimKind, GangRecord, Record, Reservation, drains, promises, tasks};
use crate::api::{EvictionCause, Origin};
use crate::ids::GangId;
use crate::plugins::{PluginId, PluginSet};

/// A lasting change that the allocator has decided on. Until [`Record::commit`], it is only data.
pub(crate) enum Plan {
    /// Admits a gang that waits for its tasks. With `hold`, what it stated is booked for so long.
    Admit { gang: GangId, hold: Option<Duration> },
    /// Starts tasks, or promises them their room if plugins or victims have to be heard first.
    Place(Placement),
    /// Goes on with a gang's promised placement, now that the plugins have agreed to it.
    Proceed(GangId),
    /// Replaces the reservation.
    Reserve(GangId, Box<Reservation>),
}

/// New tasks of one gang, with all that has to happen for them.
pub(crate) struct Placement {
    pub(crate) gang: GangId,
    pub(crate) tasks: Vec<PlacedTask>,
    pub(crate) evictions: Vec<Eviction>,
    /// The confirms that have to agree first.
    pub(crate) confirms: PluginSet,
    pub(crate) doubts: Vec<Doubt>,
    pub(crate) passage: Passage,
}

/// How a placement gets past the reservation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Passage {
    /// It meets none.
    Free,
    /// The reservation need not allow for it, as when it ends before the reserved gang starts.
    Exempt,
    /// The reserved gang can start on time beside it.
    Beside,
}

/// A filter's "not now" of some nodes of a placement. The filter has to take it back before any victim goes.
pub(crate) struct Doubt {
    pub(crate) filter: PluginId,
    /// A task that is to go on one of the nodes.
    pub(crate) task: PlacedTask,
    pub(crate) nodes: NodeSet,
}

/// Tasks of one gang that have to go.
pub(crate) struct Eviction {
    gang: GangId,
    tasks: Vec<PlacedTask>,
    cause: EvictionCause,
    /// The gang's [`tally`] when they were chosen.
    chosen_at: (u32, u32, u32),
}

/// How often a gang has been given tasks, how many it has, and how many it needs.
fn tally(gang: &GangRecord) -> (u32, u32, u32) {
    (gang.allocations, gang.present(), gang.spec.least_tasks())
}

impl Eviction {
    pub(crate) fn new(gang: &GangRecord, tasks: Vec<PlacedTask>, cause: EvictionCause) -> Self {
        Self { gang: gang.id, tasks, cause, chosen_at: tally(gang) }
    }

    /// Whether the victims' gang is still as it was when they were chosen.
    fn still_holds(&self, record: &Record) -> bool {
        record.gangs.get(self.gang).is_some_and(|gang| {
            tally(gang) == self.chosen_at
                && self
                    .tasks
                    .iter()
                    .all(|task| gang.running_at(Seat::of(task).key).is_some_and(|running| running.is(task)))
        })
    }
}

impl Placement {
    pub(crate) fn victims(&self) -> Vec<PlacedTask> {
        self.evictions.iter().flat_map(|eviction| &eviction.tasks).cloned().collect()
    }

    #[inline]
    pub(crate) fn awaits_plugins(&self) -> bool {
        !(self.confirms.is_empty() && self.doubts.is_empty())
    }
}

/// Whether a gang's promise can [proceed](Plan::Proceed). Its victims may have changed while the plugins answered.
pub(crate) fn can_proceed(record: &Record, id: GangId) -> bool {
    let terms = record.claims.find(id, ClaimKind::Promise).map(|claim| &record.claims[claim].terms);
    matches!(terms, Some(Terms::Promise(evictions)) if evictions.iter().all(|of| of.still_holds(record)))
}

/// Returns whether anyone was evicted.
pub(super) fn commit(record: &mut Record, plan: Plan) -> bool {
    match plan {
        Plan::Admit { gang, hold } => promises::admit(record, gang, hold),
        Plan::Place(placement) => return place(record, placement),
        Plan::Proceed(gang) => return proceed(record, gang),
        Plan::Reserve(gang, reservation) => {
            record.end_reservation();
            record.claims.add(Claim::new(Some(&record.gangs[gang]), Terms::Reservation(reservation), None));
        }
    }
    false
}

fn place(record: &mut Record, placement: Placement) -> bool {
    let awaits_plugins = placement.awaits_plugins();
    pass_reservation(record, &placement);
    let Placement { gang, tasks, evictions, .. } = placement;
    record.nodes.add_scheduled(&tasks);
    if !awaits_plugins && evictions.is_empty() {
        start(record, gang, tasks);
        return false;
    }
    promises::promise(record, gang, tasks, evictions);
    !awaits_plugins && proceed(record, gang)
}

/// Evicts for a promise. Its tasks start now, unless the victims take time to drain.
fn proceed(record: &mut Record, id: GangId) -> bool {
    debug_assert!(can_proceed(record, id));
    let Some(claim) = record.claims.find(id, ClaimKind::Promise) else { return false };
    let placement = record.claims[claim].tasks[0].placement();
    let Some(Terms::Promise(evictions)) = record.claims.terms_mut(claim) else { return false };
    let evictions = std::mem::take(evictions);
    let has_victims = !evictions.is_empty();
    if has_victims {
        record.chains.note(&record.gangs[id], evictions.iter().map(|eviction| eviction.gang));
    }
    for Eviction { gang, tasks, cause, .. } in evictions {
        drains::evict(record, gang, tasks, cause, Some((id, placement)));
    }
    let must_wait = has_victims && record.claims.has(id, ClaimKind::Takeover);
    if !must_wait && let Some(tasks) = promises::take_promise(record, id) {
        // What plugins said of these nodes while the tasks were only promised may no longer hold.
        tasks.iter().for_each(|task| record.nodes.tasks.note(Seat::of(task).node));
        start(record, id, tasks);
    }
    if has_victims {
        // Extra replicas are no part of what the victims went for, so they get an event of their own.
        record.outbox.events.close();
    }
    has_victims
}

fn start(record: &mut Record, id: GangId, tasks: Vec<PlacedTask>) {
    tasks::start(record, id, tasks, Origin::Scheduled, record.now);
    record.outbox.queues.note_placed(&record.gangs[id], &record.setup);
}

/// Has the reservation allow for a placement. If that is its own gang's, it has served its purpose.
#[inline]
fn pass_reservation(record: &mut Record, Placement { gang, tasks, passage, .. }: &Placement) {
    record.claims.remove_of(*gang, ClaimKind::Reservation);
    let claim =
        record.claims.reservation().and_then(|(owner, _)| record.claims.find(owner, ClaimKind::Reservation));
    let Some(Terms::Reservation(reservation)) = claim.and_then(|claim| record.claims.terms_mut(claim)) else {
        return;
    };
    let gang = &record.gangs[*gang];
    match (passage, &mut reservation.quota) {
        (Passage::Beside, _) => reservation.give_way_to(tasks, &record.nodes.store),
        (Passage::Exempt, Some(quota)) => {
            let (cost, starts) = (record.nodes.cost(tasks, &record.accounts.dimensions), !gang.is_running());
            quota.refunds.extend(
                record.accounts.payer(&gang.spec.info, starts).map(|payer| (payer, cost, starts.into())),
            );
        }
        (Passage::Exempt | Passage::Free, _) => {}
    }
}
