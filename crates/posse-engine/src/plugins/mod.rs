//! The allocator's side of each plugin: its health, its calls under way and its local objects.

mod calls;
mod local;
mod reload;
mod set;

use std::collections::BTreeMap;
use std::time::Duration;

use posse_model::{Name, Time};
use posse_plugin::host::{Jobs, Local, Scope, Shielded};
use posse_plugin::{Depends, Waker};

pub(crate) use calls::Topic;
pub use calls::{Call, Calls, Reply};
pub(crate) use local::{GivenScores, GroupScores, NodeRank, Scorers};
pub use set::PluginId;
pub(crate) use set::PluginSet;

use crate::api::Reason;
use crate::backoff::Backoff;

/// A plugin that wakes itself on every call would otherwise keep the runtime busy for ever.
const WAKES_PER_WINDOW: u32 = 100;
const WAKE_WINDOW: Duration = Duration::from_secs(1);

/// A started plugin, as the runtime hands it to the allocator.
pub struct PluginSetup {
    /// Its name.
    pub name: Name,
    /// Its tier's place among the tiers that hold a score plugin.
    pub score_tier: usize,
    /// Its tier, and its place in that tier.
    pub place: (usize, usize),
    /// What its scores are multiplied by.
    pub weight: u16,
    /// Whether gangs go on without it when it fails.
    pub is_ignorable: bool,
    /// How long an answer may take. Built-in plugins have no deadline.
    pub deadline: Option<Duration>,
    /// Which jobs it does.
    pub jobs: Jobs,
    /// Which tasks it is asked about.
    pub scope: Shielded<Scope>,
    /// Its local objects. They are dropped when it fails. In a reload, `None` keeps the running instance.
    pub local: Option<Shielded<Local>>,
    /// Its way to ask for a wake-up.
    pub waker: Waker,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Up,
    DownUntil(Time),
    Starting,
}

struct PluginState {
    setup: PluginSetup,
    health: Health,
    failure: String,
    backoff: Backoff,
    /// Whether its thread may be stuck.
    is_hung: bool,
    /// Calls under way, by serial number, with the time at which each was made.
    outstanding: BTreeMap<u64, (Time, Topic)>,
    /// When the oldest of them became the oldest. Only that one's deadline runs.
    oldest_since: Time,
    unsent: Vec<(u64, Call)>,
    wake_now: bool,
    wake_later: Option<Time>,
    wake_window: (Time, u32),
}

/// The plugins that have each trait.
#[derive(Default)]
pub(crate) struct PluginKinds {
    pub(crate) pre_filters: PluginSet,
    pub(crate) filters: PluginSet,
    /// The filters that are asked only about the nodes which passed the others.
    pub(crate) second_stage: PluginSet,
    pub(crate) confirms: PluginSet,
    pub(crate) ledgers: PluginSet,
    pub(crate) group_filters: PluginSet,
    pub(crate) node_scores: PluginSet,
    pub(crate) group_scores: PluginSet,
    /// Those with any of the jobs above.
    pub(crate) placing: PluginSet,
    pub(crate) guards: PluginSet,
    /// Those that the search calls directly.
    pub(crate) local: PluginSet,
    /// Those and the confirms: no cached answer can stand in for them.
    pub(crate) called_on_placing: PluginSet,
    pub(crate) ignorable: PluginSet,
    /// Those whose answers depend on tasks.
    pub(crate) watch_tasks: PluginSet,
    /// Those whose answers depend on more than one node.
    pub(crate) watch_domains: PluginSet,
    pub(crate) outside: PluginSet,
    /// In the order in which the tiers list them.
    pub(crate) queue_orders: Vec<PluginId>,
    /// The queue orders that hear of every change.
    pub(crate) follow_queues: PluginSet,
}

pub(crate) struct Plugins {
    states: Vec<PluginState>,
    pub(crate) kinds: PluginKinds,
    not_up: PluginSet,
    pub(crate) now: Time,
    patience: Duration,
    next_serial: u64,
    /// Goes up when cached scores no longer hold.
    pub(crate) score_epoch: u64,
    /// Goes up when the keys of queues no longer hold.
    pub(crate) turn_epoch: u64,
    inbox: Vec<(PluginId, u64, Topic, Reply)>,
    has_late_reply: bool,
    /// A name for each failure since the last round.
    pub(crate) failed: Vec<Name>,
}

impl Plugins {
    pub(crate) fn new(setups: Vec<PluginSetup>, patience: Duration) -> Self {
        let mut kinds = PluginKinds::default();
        for (id, setup) in (0..).map(PluginId).zip(&setups) {
            let (jobs, depends) = (setup.jobs, &setup.scope.depends);
            kinds.pre_filters.set(id, jobs.pre_filter);
            kinds.filters.set(id, jobs.filter);
            kinds.second_stage.set(id, jobs.filter && setup.scope.is_second_stage);
            kinds.confirms.set(id, jobs.confirm);
            kinds.ledgers.set(id, jobs.ledger);
            kinds.group_filters.set(id, jobs.group_filter);
            kinds.node_scores.set(id, jobs.node_score);
            kinds.group_scores.set(id, jobs.group_score);
            kinds.guards.set(id, jobs.victim_guard);
            kinds.placing.set(id, Jobs { queue_order: None, victim_guard: false, ..jobs } != Jobs::default());
            kinds.queue_orders.extend(jobs.queue_order.map(|_| id));
            kinds.follow_queues.set(id, jobs.queue_order.is_some_and(|turns| turns.has_state));
            kinds.ignorable.set(id, setup.is_ignorable);
            kinds.watch_tasks.set(id, matches!(depends, Depends::NodeTasks | Depends::DomainTasks(_)));
            kinds.watch_domains.set(id, matches!(depends, Depends::DomainTasks(_)));
            kinds.outside.set(id, *depends == Depends::Outside);
        }
        kinds.queue_orders.sort_by_key(|id| setups[id.0].place);
        kinds.local = kinds.ledgers | kinds.group_filters | kinds.node_scores | kinds.group_scores;
        kinds.called_on_placing = kinds.local | kinds.confirms;
        let state = |setup| PluginState {
            setup,
            health: Health::Up,
            failure: String::new(),
            backoff: Backoff::default(),
            is_hung: false,
            outstanding: BTreeMap::new(),
            oldest_since: Time::ZERO,
            unsent: Vec::new(),
            wake_now: false,
            wake_later: None,
            wake_window: (Time::ZERO, 0),
        };
        let (states, not_up) = (setups.into_iter().map(state).collect(), PluginSet::default());
        Self {
            states,
            kinds,
            not_up,
            now: Time::ZERO,
            patience,
            next_serial: 1,
            score_epoch: 0,
            turn_epoch: 0,
            inbox: Vec::new(),
            has_late_reply: false,
            failed: Vec::new(),
        }
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = PluginId> + use<> {
        (0..self.states.len()).map(PluginId)
    }

    #[inline]
    pub(crate) fn setup(&self, plugin: PluginId) -> &PluginSetup {
        &self.states[plugin.0].setup
    }

    pub(crate) fn find(&self, name: &str) -> Option<PluginId> {
        self.ids().find(|plugin| self.setup(*plugin).name == name)
    }

    pub(crate) fn name(&self, plugin: PluginId) -> Name {
        self.setup(plugin).name.clone()
    }

    #[inline]
    pub(crate) fn not_up(&self) -> PluginSet {
        self.not_up
    }

    pub(crate) fn is_starting(&self, plugin: PluginId) -> bool {
        self.states[plugin.0].health == Health::Starting
    }

    /// Why a gang that needs the plugin cannot go on: its failure if it has one, or else its silence.
    pub(crate) fn reason(&self, plugin: PluginId, failure: Option<&str>) -> Reason {
        let own = self.not_up.contains(plugin).then_some(self.states[plugin.0].failure.as_str());
        match failure.or(own) {
            Some(failure) => Reason::PluginFailed { plugin: self.name(plugin), failure: failure.to_owned() },
            None => Reason::AwaitingPlugin { plugin: self.name(plugin) },
        }
    }

    /// Takes a plugin out of service. After a first failure it is re-created at once, and then with back-off.
    pub(crate) fn fail(&mut self, plugin: PluginId, failure: &str) {
        let state = &mut self.states[plugin.0];
        tracing::warn!(plugin = %state.setup.name, failure, "a plugin failed and will be created anew");
        self.failed.push(state.setup.name.clone());
        let is_first = state.backoff.is_fresh();
        let delay = state.backoff.next();
        state.health = Health::DownUntil(if is_first { self.now } else { self.now + delay });
        state.failure = failure.to_owned();
        state.setup.local = None;
        self.not_up.set(plugin, true);
        self.drop_answers(plugin);
    }

    /// Forgets the scores and keys that a plugin's local objects gave.
    pub(crate) fn drop_answers(&mut self, plugin: PluginId) {
        self.score_epoch += u64::from(self.kinds.node_scores.contains(plugin));
        self.turn_epoch += u64::from(self.kinds.queue_orders.contains(&plugin));
    }

    /// Notes that these plugins did useful work, so that their next failure counts as a first.
    #[inline]
    pub(crate) fn succeed(&mut self, plugins: PluginSet) {
        (plugins & !self.not_up).for_each(|plugin| self.states[plugin.0].backoff.reset());
    }

    pub(crate) fn restore(&mut self, plugin: PluginId, local: Shielded<Local>) {
        let state = &mut self.states[plugin.0];
        (state.health, state.setup.local) = (Health::Up, Some(local));
        self.not_up.set(plugin, false);
        self.drop_answers(plugin);
    }

    pub(crate) fn wake_at(&mut self, plugin: PluginId, time: Time) {
        let state = &mut self.states[plugin.0];
        if time <= self.now {
            state.wake_now = true;
        } else {
            state.wake_later = Some(state.wake_later.map_or(time, |known| known.min(time)));
        }
    }

    /// Whether the plugin asked for its answers to be dropped by now.
    pub(crate) fn take_wake(&mut self, plugin: PluginId) -> bool {
        let (state, now) = (&mut self.states[plugin.0], self.now);
        state.wake_now |= state.wake_later.take_if(|time| *time <= now).is_some();
        if state.wake_now && now >= state.wake_window.0 {
            state.wake_window = (now + WAKE_WINDOW, 0);
        }
        let is_due = state.wake_now && state.wake_window.1 < WAKES_PER_WINDOW;
        if is_due {
            state.wake_now = false;
            state.wake_window.1 += 1;
        }
        is_due
    }

    /// When a plugin next needs a round: for a wake-up, a restart, a deadline or the end of patience.
    pub(crate) fn next_due(&self) -> Option<Time> {
        let times = |state: &PluginState| {
            let restart = if let Health::DownUntil(time) = state.health { Some(time) } else { None };
            let patience = state.patient_until(self.patience).filter(|time| *time > self.now);
            [
                restart,
                patience,
                state.overdue_at(),
                state.wake_later,
                state.wake_now.then_some(state.wake_window.0),
            ]
        };
        self.states.iter().flat_map(times).flatten().min()
    }
}
