//! Copies the record. Scheduling waits for this, so it shares specs and tasks, and leaves the writing to the host's side.

use posse_model::config::QueueEdits;

use super::{
    SavedChains, SavedClaim, SavedForeign, SavedGang, SavedRecord, SavedReservation, SavedStart, SavedTask,
    SavedTerms, SharedSpec,
};
use crate::ids::{ClaimId, GangId};
use crate::state::claims::Terms;
use crate::state::{ClaimKind, GangRecord, Record, Reservation, Start, TaskState};

/// A drain refers to a takeover, so those come first.
const SAVED_KINDS: [ClaimKind; 7] = [
    ClaimKind::Takeover,
    ClaimKind::Promise,
    ClaimKind::Booking,
    ClaimKind::Repair,
    ClaimKind::BackOff,
    ClaimKind::Reservation,
    ClaimKind::Drain,
];

impl SavedRecord {
    /// `later_takers` wait for their turn in a round that is not over.
    pub(crate) fn of(record: &Record, later_takers: &[GangId]) -> Self {
        let mut gangs: Vec<&GangRecord> = record.gangs.all().collect();
        gangs.sort_unstable_by_key(|gang| gang.sequence);
        let store = &record.nodes.store;
        Self {
            time: record.now,
            is_paused: record.is_paused,
            next_event: record.outbox.events.next_number,
            next_placement: record.outbox.events.next_placement,
            config: record.setup.loaded.clone(),
            queue_edits: QueueEdits::between(&record.setup.loaded, &record.setup.config),
            hosts_queues: record.setup.hosts_queues.clone(),
            layout: store.layout(),
            budgets: store.budgets().map(|(name, left)| (name.clone(), left)).collect(),
            foreign: foreign(record),
            gangs: gangs.into_iter().map(gang).collect(),
            ended: record.gangs.ended.iter().map(|id| number(record, *id)).collect(),
            claims: claims(record),
            takers: record
                .outbox
                .takers
                .iter()
                .chain(later_takers)
                .filter_map(|id| number(record, *id))
                .collect(),
            chains: chains(record),
            reserving: record.reserving,
            maintenance: record.nodes.maintenance.windows_after(record.now).collect(),
            largest: record.nodes.largest.iter().map(|(name, amount)| (name.clone(), *amount)).collect(),
        }
    }
}

fn number(record: &Record, id: GangId) -> Option<u64> {
    record.gangs.get(id).map(|gang| gang.sequence)
}

fn gang(gang: &GangRecord) -> SavedGang {
    let (mut running, mut finished) = (Vec::with_capacity(gang.running_count() as usize), Vec::new());
    for (role, state) in (0..).zip(&gang.roles) {
        for (index, task) in (0..).zip(state.tasks.iter()) {
            match task {
                TaskState::Running(task, since) => running.push((SavedTask::Shared(task.clone()), *since)),
                TaskState::Finished(placement) => finished.push((role, index, *placement)),
                TaskState::Pending => {}
            }
        }
    }
    let named =
        (0..).zip(&gang.spec.roles).filter_map(|(at, role)| Some((at, role.named.as_ref()?.vacant())));
    SavedGang {
        number: gang.sequence,
        spec: SharedSpec(gang.spec.clone()),
        submitted: gang.submitted.clone().map(SharedSpec),
        vacant: named
            .filter(|(_, vacant)| !vacant.is_empty())
            .map(|(at, vacant)| (at, vacant.to_vec()))
            .collect(),
        arrived: gang.arrived,
        life: gang.life,
        running,
        finished,
        last_placed: Some(gang.last_placed).filter(|number| *number != u64::MAX),
        allocations: gang.allocations,
        checkpoint: gang.checkpoint(),
        safe_until: gang.safe_until(),
        holds_in_vain: gang.history.as_ref().map_or(0, |history| history.holds_in_vain),
        moved: gang.history.as_ref().map_or(Vec::new(), |history| history.moved.clone()),
        evicted: gang.evicted().cloned().map(Box::new),
        progress: gang.progress(),
    }
}

fn foreign(record: &Record) -> Vec<SavedForeign> {
    let mut foreign: Vec<_> = record.nodes.foreign.iter().collect();
    foreign.sort_unstable_by_key(|(name, _)| *name);
    let stops_by = |claim: &Option<ClaimId>| Some(record.claims[(*claim)?].drain()?.overdue);
    let saved = foreign.into_iter().map(|(_, (task, claim))| SavedForeign {
        task: SavedTask::Former(task.clone()),
        stops_by: stops_by(claim),
    });
    saved.collect()
}

fn claims(record: &Record) -> Vec<SavedClaim> {
    let mut saved = Vec::new();
    for kind in SAVED_KINDS {
        let mut owners: Vec<GangId> = record.claims.all(kind).filter_map(|claim| claim.owner).collect();
        owners.sort_unstable_by_key(|owner| number(record, *owner));
        owners.dedup();
        let ids = owners.into_iter().flat_map(|owner| record.claims.of(owner, kind));
        saved.extend(ids.filter_map(|id| claim(record, *id)));
    }
    saved
}

fn claim(record: &Record, id: ClaimId) -> Option<SavedClaim> {
    let (claim, claims) = (&record.claims[id], &record.claims);
    let owner = claim.owner?;
    let terms = match &claim.terms {
        Terms::Booking => SavedTerms::Booking,
        Terms::Takeover { placement, .. } => SavedTerms::Takeover { placement: *placement },
        Terms::Promise(promise) => {
            claims.promised_wait(owner)?;
            SavedTerms::Promise { drains_by: promise.drains_by, is_unsettled: promise.is_unsettled }
        }
        Terms::Drain(drain) => SavedTerms::Drain {
            is_stopped: drain.is_stopped,
            overdue: drain.overdue,
            taker: drain
                .taker
                .and_then(|(taker, takeover)| Some((number(record, taker)?, claims.contains(takeover)))),
        },
        Terms::Repair { is_extended } => SavedTerms::Repair { is_extended: *is_extended },
        Terms::BackOff => SavedTerms::BackOff,
        Terms::Reservation(reservation) => SavedTerms::Reservation(self::reservation(record, reservation)),
        Terms::TimeLimit => return None,
    };
    let tasks =
        if let Terms::Reservation(reservation) = &claim.terms { &reservation.tasks } else { &claim.tasks };
    let tasks = tasks.iter().cloned().map(SavedTask::Former).collect();
    Some(SavedClaim { gang: number(record, owner)?, terms, until: claim.until, tasks })
}

fn reservation(record: &Record, reservation: &Reservation) -> SavedReservation {
    let start = match &reservation.start {
        Start::At(time) => SavedStart::At(*time),
        Start::After(awaited, hold) => {
            let mut numbers: Vec<u64> = awaited.iter().filter_map(|id| number(record, *id)).collect();
            numbers.sort_unstable();
            SavedStart::After(numbers, *hold)
        }
    };
    let name = |node| record.nodes.store.node(node).name().clone();
    let spare = reservation.spare.as_ref().map(|spare| spare.iter().map(name).collect());
    SavedReservation { start, spare, validity: reservation.validity, is_first: reservation.is_first }
}

fn chains(record: &Record) -> SavedChains {
    let (chains, number) = (&record.chains, |id: &GangId| number(record, *id));
    let pairs =
        chains.evicted_by.iter().flat_map(|(victim, takers)| takers.iter().map(move |taker| (victim, taker)));
    let mut evictions: Vec<_> =
        pairs.filter_map(|(victim, taker)| number(victim).zip(number(taker))).collect();
    let takeovers = chains.takeovers.iter();
    let mut takeovers: Vec<_> =
        takeovers.filter_map(|(taker, (placed, count))| Some((number(taker)?, *placed, *count))).collect();
    evictions.sort_unstable();
    takeovers.sort_unstable();
    SavedChains { evictions, takeovers }
}
