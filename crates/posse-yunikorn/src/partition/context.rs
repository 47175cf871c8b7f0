//! What a partition's applications read and write.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};
use posse::{Change, Config, Name, Time};
use tokio::task::JoinSet;

use super::Outbox;
use super::nodes::KnownNode;
use super::placeholders::Check;
use super::rechecks::Rechecks;
use crate::ResourceManager;
use crate::plugins::SharedPriorities;
use crate::queues::QueueTree;
use crate::settings::Settings;

/// Leaves room in posse's names for what is added to them.
const MAX_ID_BYTES: usize = 400;
/// Alarms are rounded up to this, so that many asks share one.
const ALARM_MILLIS: u64 = 20;

pub(super) struct Context {
    /// The partition's, as `[rmID]name`.
    pub(super) name: String,
    pub(super) now: Time,
    pub(super) tree: QueueTree,
    /// For its topology levels.
    pub(super) config: Config,
    pub(super) settings: Arc<Settings>,
    pub(super) manager: Arc<dyn ResourceManager>,
    pub(super) nodes: HashMap<Name, KnownNode>,
    /// All that nodes have had.
    pub(super) resource_names: HashSet<String>,
    /// The node of each foreign allocation.
    pub(super) foreign: HashMap<Name, Name>,
    pub(super) changes: Vec<Change>,
    /// The nodes that may have less room with those changes. A seat that posse has just found there may not hold.
    pub(super) unsettled_nodes: HashSet<Name>,
    pub(super) outbox: Outbox,
    /// When to look at an application again.
    pub(super) alarms: BTreeSet<(Time, u64)>,
    pub(super) checks: JoinSet<Check>,
    pub(super) rechecks: Rechecks,
    /// The applications whose timeouts wait for a trial.
    pub(super) trials: BTreeSet<u64>,
    pub(super) priorities: SharedPriorities,
    /// Whether the order of queues has to be worked out again.
    pub(super) has_new_priorities: bool,
    /// The nodes that have lost devices with those changes.
    pub(super) nodes_with_fewer_devices: HashSet<Name>,
    /// The nodes that hold more than they have.
    pub(super) overbooked_nodes: HashSet<Name>,
}

impl Context {
    pub(super) fn new(
        name: String,
        tree: QueueTree,
        config: Config,
        settings: Arc<Settings>,
        manager: Arc<dyn ResourceManager>,
        outbox: Outbox,
        priorities: SharedPriorities,
    ) -> Self {
        let (nodes, resource_names, foreign, changes, unsettled_nodes, alarms, checks) = Default::default();
        Self {
            name,
            now: now(),
            tree,
            config,
            settings,
            manager,
            nodes,
            resource_names,
            foreign,
            changes,
            unsettled_nodes,
            outbox,
            alarms,
            checks,
            rechecks: Rechecks::default(),
            trials: BTreeSet::new(),
            priorities,
            has_new_priorities: false,
            nodes_with_fewer_devices: HashSet::default(),
            overbooked_nodes: HashSet::default(),
        }
    }

    /// Whether a time has come. If it has not, the application is looked at again when it does.
    pub(super) fn is_due(&mut self, time: Time, application: u64) -> bool {
        if self.now < time {
            let rounded = time.as_millis().checked_next_multiple_of(ALARM_MILLIS).unwrap_or(u64::MAX);
            self.alarms.insert((Time::from_millis(rounded), application));
        }
        time <= self.now
    }
}

pub(super) fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(super) fn now() -> Time {
    Time::ZERO + since_epoch()
}

/// A tag's time, which is in Unix seconds.
pub(super) fn time_of(tag: Option<&String>) -> Option<Time> {
    Some(Time::ZERO + Duration::from_secs(tag?.parse().ok()?))
}

pub(super) fn check_id(field: &str, id: &str) -> Result<(), String> {
    match (1..=MAX_ID_BYTES).contains(&id.len()) && !id.chars().any(char::is_control) {
        true => Ok(()),
        false => Err(format!("{field} has to be 1 to {MAX_ID_BYTES} bytes, with no control characters")),
    }
}
