//! The one record of nodes, gangs, claims and accounts.
//!
//! Each part of the [`Record`] looks after its own indexes. What spans several parts, such as an eviction, is a
//! function in the module of its subject.

mod chains;
mod changes;
pub(crate) mod charges;
mod claims;
pub(crate) mod deadlines;
mod drains;
mod events;
mod gang;
mod gangs;
#[cfg(debug_assertions)]
mod invariants;
mod journal;
mod maintenance;
mod moves;
mod nodes;
mod outbox;
mod plan;
mod pools;
pub(crate) mod promises;
mod queue_news;
mod reservation;
pub(crate) mod reservations;
mod retries;
mod saved;
mod setup;
mod status;
mod task_states;
mod tasks;
mod victim_bounds;

use std::collections::BTreeSet;
use std::time::Duration;

use posse_model::cluster::{Cluster, PlacedTask};
use posse_model::config::{Config, Settings};
use posse_model::spec::GangSpec;
use posse_model::{Invalid, Name, Time};

pub(crate) use chains::EvictionChains;
pub use changes::{Refusal, prepare_changes};
pub(crate) use claims::{ClaimKind, Claims};
pub(crate) use gang::{GangRecord, Life, TaskPhase, TaskState};
pub(crate) use gangs::Gangs;
pub(crate) use nodes::Nodes;
pub(crate) use plan::{Doubt, Eviction, Passage, Placement, Plan, can_proceed};
pub(crate) use reservation::{Hold, Present, Reservation, Start, Validity};
pub use saved::SavedRecord;
pub use setup::Policies;
pub use status::Published;
pub(crate) use victim_bounds::Severity;

use crate::api::{Change, Event, EventKind, GangStatus, Occupancy, ReservedRoom, Snapshot};
use crate::ids::GangId;
use crate::queue::QueueLog;
use crate::quota::Accounts;
use charges::Charges;
use outbox::Outbox;
use setup::Setup;

/// Everything that is true of the cluster. One actor at a time holds it.
pub struct Record {
    pub(crate) setup: Setup,
    pub(crate) nodes: Nodes,
    pub(crate) gangs: Gangs,
    pub(crate) claims: Claims,
    pub(crate) accounts: Accounts,
    pub(crate) charges: Charges,
    pub(crate) chains: EvictionChains,
    pub(crate) reserving: reservations::Reserving,
    pub(crate) outbox: Outbox,
    pub(crate) now: Time,
    pub(crate) has_manual_clock: bool,
    pub(crate) is_paused: bool,
    /// Gangs of the batch under way that had a task on a node which is gone. Their other tasks may come later in it.
    lost_on_adoption: Vec<GangId>,
}

/// How the runtime keeps time.
#[derive(Clone, Copy, Debug)]
pub enum ClockStart {
    /// The host moves the clock, from zero.
    Manual,
    /// The wall clock, which shows this time.
    Real(Time),
}

impl Record {
    /// An empty record. It refuses a queue that lists an order which the catalog does not have.
    pub fn new(
        config: Config,
        policies: Policies,
        clock: ClockStart,
        is_paused: bool,
    ) -> Result<Self, Invalid> {
        let now = if let ClockStart::Real(now) = clock { now } else { Time::ZERO };
        let (setup, nodes) = (Setup::empty(), Nodes::new());
        let mut record = Self {
            accounts: setup.empty_accounts(&nodes),
            setup,
            nodes,
            gangs: Gangs::default(),
            claims: Claims::default(),
            charges: Charges::default(),
            chains: EvictionChains::default(),
            reserving: reservations::Reserving::default(),
            outbox: Outbox::new(now),
            now,
            has_manual_clock: matches!(clock, ClockStart::Manual),
            is_paused,
            lost_on_adoption: Vec::new(),
        };
        record.reconfigure(config, policies).map(|()| record)
    }

    /// The time of the latest change.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Moves the time forward.
    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// Applies all the changes or none. They must have passed [`prepare_changes`].
    pub fn apply(&mut self, changes: Vec<Change>) -> Result<(), Refusal> {
        changes::apply(self, changes)
    }

    /// Makes a decision true. Returns whether anyone was evicted for it.
    pub(crate) fn commit(&mut self, plan: Plan) -> bool {
        plan::commit(self, plan)
    }

    /// Takes on a whole checked configuration, unless a gang that has not ended would lose its queue or level.
    pub fn reconfigure(&mut self, config: Config, policies: Policies) -> Result<(), Invalid> {
        changes::reconfigure(self, config, policies)
    }

    /// Takes on a file's checked configuration, and keeps the queues that the host made and the file does not name.
    pub fn reconfigure_from_file(
        &mut self,
        mut config: Config,
        named: &BTreeSet<Name>,
        policies: Policies,
    ) -> Result<(), Invalid> {
        let loaded = config.clone();
        let settings = Settings::of_mut(&mut config);
        let kept = self.setup.keep_hosts_queues(settings, named)?;
        settings.check()?;
        policies.check_named_queues(&settings.queues).map_err(|invalid| invalid.under("queues"))?;
        self.reconfigure(config, policies)?;
        (self.setup.hosts_queues, self.setup.loaded) = (kept, loaded);
        Ok(())
    }

    /// The configuration as it is now, with the queues that changes have added.
    pub fn config(&self) -> &Config {
        &self.setup.config
    }

    /// The cluster, which is cheap to clone.
    pub fn cluster(&self) -> &Cluster {
        &self.nodes.store
    }

    /// The cluster with the claims on it.
    pub fn occupancy(&self) -> Occupancy {
        let tasks = |kind| self.claims.all(kind).flat_map(|claim| &claim.tasks).cloned();
        let reserved = |(gang, reservation): (GangId, &Reservation)| ReservedRoom {
            gang: self.gangs[gang].name().clone(),
            start: if let Start::At(time) = reservation.start { Some(time) } else { None },
            nodes: reservation.nodes.iter().collect(),
        };
        Occupancy {
            time: self.now,
            cluster: self.cluster().clone(),
            draining: tasks(ClaimKind::Drain).collect(),
            promised: tasks(ClaimKind::Promise).chain(tasks(ClaimKind::BackOff)).collect(),
            in_maintenance: self.nodes.maintenance.under_way.clone(),
            overfull: self
                .cluster()
                .nodes()
                .iter()
                .filter(|node| self.nodes.store.is_overfull(*node))
                .collect(),
            reservations: self.claims.reservations().map(reserved).collect(),
        }
    }

    /// The maintenance windows that have not ended.
    pub fn maintenance(&self) -> Vec<crate::api::WindowStatus> {
        self.nodes
            .maintenance
            .windows_after(self.now)
            .map(|window| maintenance::status(self, window))
            .collect()
    }

    /// A gang as its queue would take it now.
    pub fn as_accepted(&self, spec: &GangSpec) -> Result<GangSpec, Invalid> {
        let (mut spec, caps) = (spec.clone(), self.setup.caps(spec.info.queue()));
        setup::check_names(&spec, &self.setup.config, &self.setup.leaves)?;
        spec.cap_priority(&caps);
        spec.take_time_limits(&caps).map(|()| spec)
    }

    /// A gang as it is now, with its edits, unless it is unknown or forgotten.
    pub fn spec(&self, gang: &str) -> Option<std::sync::Arc<GangSpec>> {
        self.gangs.find(gang).map(|id| self.gangs[id].spec.clone())
    }

    /// A gang's status, unless it is unknown or forgotten.
    pub fn status(&self, gang: &str) -> Option<GangStatus> {
        self.gangs.find(gang).map(|id| Published::of(&self.gangs[id], &self.claims).status())
    }

    /// Whether a gang has been admitted on what it stated, or has started, whatever its state is now.
    pub fn was_admitted(&self, gang: &str) -> bool {
        self.gangs.find(gang).is_some_and(|id| self.gangs[id].was_admitted())
    }

    /// A copy of the whole record.
    pub fn snapshot(&self) -> Snapshot {
        let store = &self.nodes.store;
        let mut gangs: Vec<&GangRecord> = self.gangs.all().collect();
        gangs.sort_unstable_by_key(|gang| gang.sequence);
        let forgotten = gangs.extract_if(.., |gang| gang.life == Life::Forgotten);
        let forgotten = forgotten.flat_map(|gang| self.claims.draining(gang.id)).cloned().collect();
        let mut foreign: Vec<PlacedTask> =
            self.nodes.foreign.values().map(|(task, _)| task.clone()).collect();
        foreign.sort_unstable_by(|a, b| a.gang().name().cmp(b.gang().name()));
        Snapshot {
            next_event: self.outbox.events.next_number,
            time: self.now,
            nodes: store.nodes().iter().filter_map(|node| store.shared_node(node).cloned()).collect(),
            gangs: gangs.into_iter().map(|gang| Published::of(gang, &self.claims).status()).collect(),
            foreign,
            forgotten,
        }
    }

    /// The events since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.outbox.events.take()
    }

    /// The waits of the gangs that have first been placed since the last call.
    pub fn take_waits(&mut self) -> impl Iterator<Item = Duration> {
        self.outbox.waits.drain(..)
    }

    /// Reports each status that changed since the last call; `None` for a gang that is now forgotten.
    pub fn take_statuses(&mut self, mut publish: impl FnMut(Name, Option<Published>)) {
        for name in self.outbox.forgotten.drain(..).filter(|name| self.gangs.find(name).is_none()) {
            publish(name, None);
        }
        let changed = self.outbox.statuses.drain().filter_map(|id| self.gangs.get(id));
        for gang in changed.filter(|gang| gang.life != Life::Forgotten) {
            publish(gang.name().clone(), Some(Published::of(gang, &self.claims)));
        }
    }

    /// For a copy whose statuses and waits nobody reads.
    pub(crate) fn drop_statuses(&mut self) {
        self.outbox.forgotten.clear();
        self.outbox.waits.clear();
        self.outbox.statuses.drain().for_each(drop);
    }

    /// Whether a queue has news waiting.
    #[inline]
    pub fn has_queue_log(&self) -> bool {
        !self.outbox.queues.is_empty()
    }

    /// The news since the last call, for each queue that has any.
    pub fn take_queue_logs(&mut self) -> Vec<QueueLog> {
        self.outbox.queues.take(&self.gangs, &self.setup, &self.accounts)
    }

    /// Whether any room is known to come free: by an estimate, a grace or the end of a maintenance window.
    pub(crate) fn expects_room(&self) -> bool {
        self.gangs.ending(self.now, crate::api::change::NEVER).next().is_some()
            || self.claims.all(ClaimKind::Drain).next().is_some()
            || !self.nodes.maintenance.is_empty()
    }

    pub(crate) fn present(&self) -> Present<'_> {
        Present {
            now: self.now,
            nodes: &self.nodes,
            gangs: &self.gangs,
            claims: &self.claims,
            short: self.setup.settings().reserve_after.0,
        }
    }

    /// How many events there have been.
    #[inline]
    pub fn event_count(&self) -> u64 {
        self.outbox.events.next_number
    }

    /// Goes up with any change to the nodes, their tasks, the budgets, the accounts or what may be reserved.
    #[inline]
    pub(crate) fn revision(&self) -> u64 {
        self.accounts.version
            + self.nodes.tasks.position()
            + self.nodes.budget_changes
            + self.reserving.changes
    }

    /// Recounts everything from the gangs, the claims and the nodes. Panics where the record says otherwise.
    #[cfg(debug_assertions)]
    pub(crate) fn check_invariants(&self) {
        invariants::check(self);
    }

    fn announce(&mut self, kind: EventKind) {
        self.outbox.events.push(self.now, kind);
    }

    /// Announces something that later placements may depend on, so they must come after it.
    fn announce_in_order(&mut self, kind: EventKind) {
        self.announce(kind);
        self.outbox.events.close();
    }
}
