//! What a decision returns, and how it becomes true.

use std::time::Duration;

use posse_model::cluster::{PlacedTask, Seat};
use posse_model::{NodeSet, Time};

use super::claims::{Promise, Terms};
use super::{ClaimKind, GangRecord, Record, Reservation, drains, moves, promises, reservations, tasks};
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
    /// Starts a taker's promised tasks as they are, now that their room is free.
    Redeem(GangId),
    /// Gives a gang a reservation, in place of any that it has.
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
    /// Set if it may count on the room of tasks that already drain: when the last of those will be overdue.
    pub(crate) drains_by: Option<Time>,
}

/// How a placement gets past the reservations.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Passage {
    /// Their gangs can start on time all the same.
    Beside,
    /// It may take room that one of them counts on.
    Over,
}

/// A filter's "not now" of some nodes of a placement. The filter has to take it back before any victim goes.
pub(crate) struct Doubt {
    pub(crate) filter: PluginId,
    /// A task that is to go on one of the nodes.
    pub(crate) task: PlacedTask,
    pub(crate) nodes: NodeSet,
}

/// Tasks of one gang that have to go. If the gang does not run, they are its promise.
pub(crate) struct Eviction {
    pub(crate) gang: GangId,
    pub(crate) tasks: Vec<PlacedTask>,
    cause: EvictionCause,
    /// The gang's [`tally`] when they were chosen.
    chosen_at: (u32, u32, u32),
    is_promise: bool,
    /// For a move: the gang's new tasks.
    pub(crate) destination: Vec<PlacedTask>,
}

/// How often a gang has been given tasks, how many it has, and how many it needs.
fn tally(gang: &GangRecord) -> (u32, u32, u32) {
    (gang.allocations, gang.present(), gang.spec.least_tasks())
}

impl Eviction {
    pub(crate) fn new(gang: &GangRecord, tasks: Vec<PlacedTask>, cause: EvictionCause) -> Self {
        Self {
            gang: gang.id,
            tasks,
            cause,
            chosen_at: tally(gang),
            is_promise: !gang.is_running(),
            destination: Vec::new(),
        }
    }

    /// Whether the victims' gang is still as it was when they were chosen, at this position in the journal of tasks.
    fn still_holds(&self, record: &Record, since: u64) -> bool {
        if self.is_promise {
            return record.claims.promised(self.gang).iter().any(|task| task.is(&self.tasks[0]));
        }
        record.gangs.get(self.gang).is_some_and(|gang| {
            tally(gang) == self.chosen_at
                && moves::is_still_free(record, self, since)
                && self
                    .tasks
                    .iter()
                    .all(|task| gang.running_at(Seat::of(task).key).is_some_and(|running| running.is(task)))
        })
    }
}

impl Placement {
    /// The running tasks that it evicts.
    pub(crate) fn victims(&self) -> Vec<PlacedTask> {
        self.evictions
            .iter()
            .filter(|eviction| !eviction.is_promise)
            .flat_map(|eviction| &eviction.tasks)
            .cloned()
            .collect()
    }

    #[inline]
    pub(crate) fn starts_at_once(&self) -> bool {
        !self.awaits_plugins() && self.evictions.is_empty() && self.drains_by.is_none()
    }

    #[inline]
    pub(crate) fn awaits_plugins(&self) -> bool {
        !(self.confirms.is_empty() && self.doubts.is_empty())
    }
}

/// Whether a gang's promise can [proceed](Plan::Proceed). Its victims may have changed while the plugins answered.
pub(crate) fn can_proceed(record: &Record, id: GangId) -> bool {
    let terms = record.claims.find(id, ClaimKind::Promise).map(|claim| &record.claims[claim].terms);
    matches!(terms, Some(Terms::Promise(Promise { evictions, made_at, .. })) if evictions.iter().all(|of| of.still_holds(record, *made_at)))
}

/// Returns whether anyone was evicted.
pub(super) fn commit(record: &mut Record, plan: Plan) -> bool {
    match plan {
        Plan::Admit { gang, hold } => promises::admit(record, gang, hold),
        Plan::Place(placement) => return place(record, placement),
        Plan::Proceed(gang) => return proceed(record, gang),
        Plan::Redeem(gang) => {
            record.claims.remove_of(gang, ClaimKind::Takeover);
            redeem(record, gang);
        }
        Plan::Reserve(gang, reservation) => {
            reservations::put(record, gang, reservation);
        }
    }
    false
}

fn place(record: &mut Record, placement: Placement) -> bool {
    let (awaits_plugins, starts_at_once) = (placement.awaits_plugins(), placement.starts_at_once());
    pass_reservations(record, &placement);
    let Placement { gang, tasks, evictions, drains_by, .. } = placement;
    record.nodes.add_scheduled(&tasks);
    if starts_at_once {
        start(record, gang, tasks);
        return false;
    }
    promises::promise(
        record,
        gang,
        tasks,
        Promise { evictions, drains_by, is_unsettled: false, made_at: record.nodes.tasks.position() },
    );
    !awaits_plugins && proceed(record, gang)
}

/// Evicts for a promise. Its tasks start now, unless it has to wait for tasks that drain.
fn proceed(record: &mut Record, id: GangId) -> bool {
    debug_assert!(can_proceed(record, id));
    let Some(claim) = record.claims.find(id, ClaimKind::Promise) else { return false };
    let placement = record.claims[claim].tasks[0].placement();
    let Some(Terms::Promise(promise)) = record.claims.terms_mut(claim) else { return false };
    let (evictions, drains_by) = (std::mem::take(&mut promise.evictions), promise.drains_by);
    let takes_room = !evictions.is_empty() || drains_by.is_some();
    if takes_room {
        // A gang that counts on the room of evicted tasks is why they stay out, whoever evicted them.
        let nodes =
            record.claims[claim].tasks.iter().map(|task| Seat::of(task).node).filter(|_| drains_by.is_some());
        let draining = nodes
            .flat_map(|node| record.claims.on(node, ClaimKind::Drain))
            .filter_map(|(claim, _)| claim.owner);
        let evicted = evictions.iter().filter(|eviction| !eviction.is_promise).map(|eviction| eviction.gang);
        record.chains.note(&record.gangs[id], evicted.chain(draining).filter(|victim| *victim != id));
    }
    let mut moved = Vec::new();
    for Eviction { gang, tasks, cause, is_promise, destination, .. } in evictions {
        moved.extend((!destination.is_empty()).then_some((gang, destination)));

        if is_promise {
            promises::give_up(record, gang);
            record.outbox.queues.changed.add(gang);
        } else {
            drains::evict(record, gang, tasks, cause, Some((id, placement)));
        }
    }
    if let Some(overdue) = drains_by {
        drains::await_victims(record, id, placement, 0, overdue);
        // It may need none of those tasks to go.
        record.outbox.takers.push_back(id);
    }
    if record.claims.promised_wait(id).is_none() {
        redeem(record, id);
    }
    if takes_room {
        // Extra replicas are no part of what the victims went for, so they get an event of their own.
        record.outbox.events.close();
    }
    moved.into_iter().for_each(|(gang, tasks)| moves::arrive(record, gang, tasks, id));

    takes_room
}

fn redeem(record: &mut Record, id: GangId) {
    if let Some(tasks) = promises::take_promise(record, id) {
        // What plugins said of these nodes while the tasks were only promised may no longer hold.
        tasks.iter().for_each(|task| record.nodes.tasks.note(Seat::of(task).node));
        start(record, id, tasks);
    }
}

pub(super) fn start(record: &mut Record, id: GangId, tasks: Vec<PlacedTask>) {
    tasks::start(record, id, tasks, Origin::Scheduled, record.now);
    record.outbox.queues.note_placed(&record.gangs[id], &record.setup);
}

/// Has the reservations allow for a placement. That of its own gang has served its purpose.
#[inline]
fn pass_reservations(record: &mut Record, Placement { gang, tasks, passage, .. }: &Placement) {
    if reservations::end(record, *gang) {
        protect_if_above_share(record, *gang, tasks);
    }
    if *passage == Passage::Over {
        record.nodes.note_surprise(tasks);
    }
    if record.gangs[*gang].spec.info.estimate().is_some() {
        record.claims.edit_reservations(|_, reservation| _ = reservation.refunds.take());
    }
}

/// A gang that is larger than its queue's share would be reclaimed as soon as its reservation had let it start.
fn protect_if_above_share(record: &mut Record, id: GangId, tasks: &[PlacedTask]) {
    let (gang, accounts) = (&mut record.gangs[id], &mut record.accounts);
    let Some(queue) = accounts.find(gang.spec.info.queue()) else { return };
    accounts.divide_all();
    let main = accounts.dimensions.main(&record.nodes.cost(tasks, &accounts.dimensions));
    let was_within = main.iter().all(|(of, _)| accounts.excess(queue, of) <= 0);
    if was_within && main.iter().any(|(of, amount)| accounts.excess(queue, of) + amount > 0) {
        let until = record.now + gang.spec.info.estimate().unwrap_or(record.setup.settings().max_hold.0);
        gang.history.get_or_insert_default().safe_until = until;
    }
}
