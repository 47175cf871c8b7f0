//! The one record of nodes, gangs and placements, and its numbered log.

mod charges;
mod check;
mod configure;
mod evictions;
pub(crate) mod gang;
mod gangs;
pub(crate) mod journal;
mod node_changes;
mod nodes;
mod pools;
mod queue_log;
mod tasks;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use posse_model::cluster::{Cluster, PlacedTask};
use posse_model::config::{Config, Settings};
use posse_model::{Invalid, Name, Time};
use slotmap::SlotMap;

pub use check::{Refusal, prepare_changes};
pub use configure::Policies;
pub use gang::Published;

use crate::api::change::{ChangeKind, GangChange};
use crate::api::{Change, Event, EventKind, GangState, GangStatus, Snapshot};
use crate::queue::{Catalog, QueueEntry};
use crate::quota::Accounts;
use configure::Leaves;
use evictions::Deadline;
use gang::GangRecord;
pub(crate) use nodes::Nodes;

use crate::ids::GangId;

pub(crate) type Gangs = SlotMap<GangId, GangRecord>;

/// Everything that is true of the cluster. One actor at a time holds it.
pub struct Record {
    config: Config,
    policies: Policies,
    leaves: Leaves,
    /// The queues that changes made, and that no file has named since.
    hosts_queues: BTreeSet<Name>,
    pub(crate) accounts: Accounts,
    /// Goes up whenever the accounts start over, so that no queue id or dimension keeps its meaning.
    pub(crate) epoch: u64,
    needs_recount: bool,
    /// Gangs whose wants are off the accounts until the batch ends.
    uncounted: Vec<GangId>,
    /// Until when quota is held for each gang that was admitted before it had tasks.
    bookings: HashMap<GangId, Time>,
    lapses: BTreeMap<(Time, u64), GangId>,
    deadlines: BTreeMap<(Time, Deadline, u64), GangId>,
    /// When draining tasks of each gang go even without a release.
    graces: BTreeSet<(Time, GangId)>,
    /// Takers whose last victim has been released.
    pub(crate) drained: VecDeque<GangId>,
    /// Counts the host's changes, other than to the clock and the release of victims.
    pub(crate) inputs: u64,
    /// Those that have been logged, with their queues.
    warnings: Vec<(Name, String)>,
    pub(crate) has_manual_clock: bool,
    pub(crate) now: Time,
    pub(crate) is_paused: bool,
    pub(crate) nodes: Nodes,
    pub(crate) gangs: SlotMap<GangId, GangRecord>,
    by_name: HashMap<Name, GangId>,
    /// Forgotten gangs whose tasks still drain, by the name that they had.
    forgotten_draining: HashMap<Name, Vec<GangId>>,
    foreign: HashMap<Name, PlacedTask>,
    ended: VecDeque<GangId>,
    next_sequence: u64,
    next_placement: u64,
    log: Vec<Event>,
    next_event: u64,
    /// Tasks may still be added to the `Placed` events from this number on.
    open_from: u64,
    /// Gangs that their queue must hear about.
    touched: Vec<GangId>,
    gone: Vec<(Name, QueueEntry)>,
    /// Queues that have other orders than before, or are no longer leaves.
    reordered: Vec<Name>,
    /// Gangs whose published status is out of date.
    dirty: Vec<GangId>,
    forgotten: Vec<Name>,
    pub(crate) invalidated: Vec<Name>,
    /// How long each gang waited that has had its first placement.
    waits: Vec<Duration>,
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
        let catalog = Catalog::new(Vec::new(), |_| Ok(Default::default()));
        let mut record = Self {
            nodes: Nodes::new(&[]),
            config: Config::default(),
            policies: Policies {
                plugin_names: Vec::new(),
                named_queues: Vec::new(),
                catalog,
                orders_users: false,
            },
            leaves: Leaves::default(),
            hosts_queues: BTreeSet::new(),
            accounts: Accounts::new(&Settings::default(), Vec::new(), false),
            epoch: 0,
            needs_recount: false,
            uncounted: Vec::new(),
            bookings: HashMap::default(),
            lapses: BTreeMap::new(),
            deadlines: BTreeMap::new(),
            graces: BTreeSet::new(),
            drained: VecDeque::new(),
            inputs: 0,
            warnings: Vec::new(),
            has_manual_clock: matches!(clock, ClockStart::Manual),
            now,
            is_paused,
            gangs: SlotMap::with_key(),
            by_name: HashMap::default(),
            forgotten_draining: HashMap::default(),
            foreign: HashMap::default(),
            ended: VecDeque::new(),
            next_sequence: 0,
            // Ids start from the time, so that they do not repeat after a restart.
            next_placement: now.as_millis() * 1000 + 1,
            log: Vec::new(),
            next_event: 0,
            open_from: 0,
            touched: Vec::new(),
            gone: Vec::new(),
            reordered: Vec::new(),
            dirty: Vec::new(),
            forgotten: Vec::new(),
            invalidated: Vec::new(),
            waits: Vec::new(),
        };
        record.reconfigure(config, policies).map(|()| record)
    }

    /// The time of the latest change.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Moves the time forward.
    pub fn advance(&mut self, now: Time) {
        // On a manual clock no timer marks the end of the instant in which a task is too young to be evicted.
        self.accounts.version += u64::from(self.has_manual_clock && now > self.now);
        self.now = self.now.max(now);
    }

    /// The cluster, which is cheap to clone.
    pub fn cluster(&self) -> &Cluster {
        &self.nodes.store
    }

    /// Applies all the changes or none. They must have passed [`prepare_changes`].
    pub fn apply(&mut self, changes: Vec<Change>) -> Result<(), Refusal> {
        let tree = self.tree_after(&changes)?;
        self.check(&changes, tree.as_ref())?;
        if let Some(tree) = tree {
            self.note_hosts_queues(&changes);
            self.set_config(tree.config, tree.leaves);
        }
        for Change(change) in changes {
            self.inputs += u64::from(self.is_input(&change));
            match change {
                ChangeKind::PutNode(node) => self.put_node(node),
                ChangeKind::RemoveNode(name) => self.remove_node(name),
                ChangeKind::Submit(spec) => self.submit(spec),
                ChangeKind::AdoptEnded(spec, state) => self.adopt_ended(spec, state),
                ChangeKind::Gang(name, change) => self.change_gang(&name, change),
                ChangeKind::PutForeign(foreign) => self.put_foreign(&foreign.0, &foreign.1),
                ChangeKind::RemoveForeign(name) => self.remove_foreign(&name),
                ChangeKind::Queue(..) => {}
                ChangeKind::Budget(name, left) => {
                    self.nodes.store.set_budget(name, left);
                    self.accounts.version += 1;
                }
                ChangeKind::Invalidate(plugin) => {
                    self.rerank(&plugin);
                    self.invalidated.push(plugin);
                }
                ChangeKind::Pause(is_paused) => self.is_paused = is_paused,
                ChangeKind::Clock(time) => self.advance(time),
            }
        }
        self.forget_oldest();
        self.close_accounts();
        Ok(())
    }

    fn change_gang(&mut self, name: &str, change: GangChange) {
        for id in self.forgotten_as(name) {
            match &change {
                GangChange::Finish(placement) => self.finish(id, *placement),
                GangChange::ReleaseEvicted(placement) => self.release_draining(id, *placement, None),
                GangChange::Release(placement, task, _) => {
                    self.release_draining(id, *placement, task.as_deref())
                }
                _ => {}
            }
        }
        let Some(id) = self.find(name) else { return };
        self.uncount_wants(id);
        match change {
            GangChange::Forget(freed) => self.forget(id, freed),
            GangChange::Cancel(freed) => self.end(id, GangState::Cancelled, freed),
            GangChange::Finish(placement) => self.finish(id, placement),
            GangChange::Release(placement, task, cause) => {
                self.release_placed(id, placement, task.as_deref(), cause)
            }
            GangChange::ReleaseEvicted(placement) => self.release_draining(id, placement, None),
            GangChange::AdoptEviction(evicted) => self.adopt_eviction(id, *evicted),
            GangChange::Adopt(adoption) if adoption.1.is_stopped => {
                self.adopt_stopped(id, &adoption.0, &adoption.1)
            }
            _ if self.gangs[id].ended.is_some() => {}
            GangChange::Edit(edit, freed) => self.edit(id, &edit, freed),
            GangChange::Checkpoint(time) => self.checkpoint(id, time),
            GangChange::TimeRepair(true) => self.expect_repair(id),
            GangChange::TimeRepair(false) => self.waive_repair(id),
            GangChange::AdoptFinished(task, placement) => self.adopt_finished(id, &task, placement),
            GangChange::Adopt(adoption) => self.adopt(id, &adoption.0, &adoption.1),
        }
    }

    pub(crate) fn find(&self, gang: &str) -> Option<GangId> {
        self.by_name.get(gang).copied()
    }

    /// A gang's status, unless it is unknown or forgotten.
    pub fn status(&self, gang: &str) -> Option<GangStatus> {
        self.find(gang).map(|id| self.gangs[id].status())
    }

    /// Whether a gang has been admitted on what it stated, or has started, whatever its state is now.
    pub fn was_admitted(&self, gang: &str) -> bool {
        self.find(gang).is_some_and(|id| self.gangs[id].was_admitted)
    }

    /// A copy of the whole record.
    pub fn snapshot(&self) -> Snapshot {
        let store = &self.nodes.store;
        let mut gangs: Vec<&GangRecord> = self.gangs.values().collect();
        gangs.sort_unstable_by_key(|entry| entry.sequence);
        let forgotten = gangs.extract_if(.., |entry| entry.is_forgotten).flat_map(GangRecord::draining);
        let forgotten = forgotten.map(|drain| drain.task.clone()).collect();
        let mut foreign: Vec<PlacedTask> = self.foreign.values().cloned().collect();
        foreign.sort_unstable_by(|a, b| a.gang().name().cmp(b.gang().name()));
        Snapshot {
            next_event: self.next_event,
            time: self.now,
            nodes: store.nodes().iter().filter_map(|node| store.shared_node(node).cloned()).collect(),
            gangs: gangs.into_iter().map(GangRecord::status).collect(),
            foreign,
            forgotten,
        }
    }

    /// The events since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.close_events();
        std::mem::take(&mut self.log)
    }

    /// The waits of the gangs that have first been placed since the last call.
    pub fn take_waits(&mut self) -> impl Iterator<Item = Duration> {
        self.waits.drain(..)
    }

    /// Reports each status that changed since the last call; `None` for a gang that is now forgotten.
    pub fn take_statuses(&mut self, mut publish: impl FnMut(Name, Option<Published>)) {
        for name in self.forgotten.drain(..).filter(|name| !self.by_name.contains_key(name)) {
            publish(name, None);
        }
        for id in self.dirty.drain(..) {
            if let Some(entry) = self.gangs.get_mut(id).filter(|entry| !entry.is_forgotten) {
                entry.is_dirty = false;
                publish(entry.spec.info.name().clone(), Some(entry.published()));
            }
        }
    }

    /// Lets no more tasks join the `Placed` events so far.
    pub(crate) fn close_events(&mut self) {
        self.open_from = self.next_event;
    }

    fn announce(&mut self, kind: EventKind) {
        self.log.push(Event { number: self.next_event, time: self.now, kind });
        self.next_event += 1;
    }

    /// Announces something that later placements may depend on, so they must come after it.
    fn announce_in_order(&mut self, kind: EventKind) {
        self.announce(kind);
        self.close_events();
    }

    /// Notes that the host changed what a gang has or needs. A placement in the making no longer holds.
    ///
    /// A taker that waits for victims keeps its promise, since it is searched for again once they have gone.
    fn touch(&mut self, id: GangId) {
        if self.gangs[id].promised_wait().is_none() {
            self.break_promise(id);
        }
        self.tell_queue(id);
    }

    pub(crate) fn mark_dirty(&mut self, id: GangId) {
        if !std::mem::replace(&mut self.gangs[id].is_dirty, true) {
            self.dirty.push(id);
        }
    }
}
