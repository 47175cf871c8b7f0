//! Leases: a node that has one has to renew it, or it takes no new work and is lost in the end.

use std::collections::HashMap;
use std::time::Duration;

use posse::plugin::Cluster;
use posse::{Change, Invalid, Name, Node, Seconds};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::store::{StoredLease, StoredTask};

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_hours(24);
const MAX_RUNNING: usize = 100_000;
const CHECK_EVERY: Duration = Duration::from_millis(250);

/// An agent's word that its node is alive.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Renewal {
    /// How long the lease lasts from now: from a second to a day.
    pub(crate) length: Seconds,
    /// Every task that has a process on the node.
    pub(crate) running: Vec<TaskRun>,
}

/// One run of a task.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TaskRun {
    pub(crate) gang: Name,
    /// Such as `worker-0`.
    pub(crate) task: Name,
    pub(crate) placement: u64,
}

impl TaskRun {
    pub(crate) fn of(task: &StoredTask) -> Self {
        Self { gang: task.gang.clone(), task: task.name(), placement: task.placement.0 }
    }
}

impl Renewal {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        if !(SHORTEST..=LONGEST).contains(&self.length.0) {
            return Err(Invalid::new("a lease lasts from a second to a day").under("length"));
        }
        if self.running.len() > MAX_RUNNING {
            return Err(Invalid::new(format!("a node runs at most {MAX_RUNNING} tasks")).under("running"));
        }
        Ok(())
    }

    /// The tasks that still run, though their room has been given up.
    pub(crate) fn strays(&self, on_node: &[StoredTask]) -> Vec<TaskRun> {
        let known: std::collections::HashSet<TaskRun> = on_node.iter().map(TaskRun::of).collect();
        self.running.iter().filter(|run| !known.contains(run)).cloned().collect()
    }
}

/// Where a lease stands.
#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LeaseState {
    Current,
    Late,
    Lost,
}

/// A node's lease.
#[derive(Serialize, JsonSchema)]
pub(crate) struct LeaseStatus {
    node: Name,
    length: Seconds,
    state: LeaseState,
}

struct Lease {
    length: Duration,
    ends: Instant,
    /// The node as it was, while it is lost.
    lost: Option<Node>,
}

impl Lease {
    fn state(&self, now: Instant) -> LeaseState {
        match self.lost {
            Some(_) => LeaseState::Lost,
            None if self.ends <= now => LeaseState::Late,
            None => LeaseState::Current,
        }
    }
}

pub(crate) struct Leases {
    by_node: HashMap<Name, Lease>,
    /// No node's time to be lost runs from before this.
    calm_since: Instant,
    next_check: Instant,
    /// The nodes whose leases have to be stored again.
    changed: Vec<Name>,
}

impl Leases {
    /// Every lease starts over, since no agent could renew it while the server was down.
    pub(crate) fn new(stored: Vec<StoredLease>, now: Instant) -> Self {
        let lease = |StoredLease { node, length, lost }| (node, Lease { length, ends: now + length, lost });
        Self {
            by_node: stored.into_iter().map(lease).collect(),
            calm_since: now,
            next_check: now,
            changed: Vec::new(),
        }
    }

    pub(crate) fn lost(&self, node: &str) -> Option<&Node> {
        self.by_node.get(node)?.lost.as_ref()
    }

    /// By node.
    pub(crate) fn statuses(&self, now: Instant) -> Vec<LeaseStatus> {
        let status = |(node, lease): (&Name, &Lease)| LeaseStatus {
            node: node.clone(),
            length: Seconds(lease.length),
            state: lease.state(now),
        };
        let mut statuses: Vec<LeaseStatus> = self.by_node.iter().map(status).collect();
        statuses.sort_unstable_by(|one, other| one.node.cmp(&other.node));
        statuses
    }

    pub(crate) fn renew(&mut self, node: &Name, length: Duration, now: Instant) {
        let before = self.by_node.insert(node.clone(), Lease { length, ends: now + length, lost: None });
        if before.is_none_or(|before| before.length != length || before.lost.is_some()) {
            self.changed.push(node.clone());
        }
    }

    /// Notes that a request has added a node. If that was lost, its lease starts over.
    pub(crate) fn note_added(&mut self, node: &Name, now: Instant) {
        if let Some(length) =
            self.by_node.get(node).filter(|lease| lease.lost.is_some()).map(|lease| lease.length)
        {
            self.renew(node, length, now);
        }
    }

    pub(crate) fn remove(&mut self, node: &Name) {
        self.changed.extend(self.by_node.remove(node).map(|_| node.clone()));
    }

    /// Each node whose lease has changed, with that lease unless it is gone.
    pub(crate) fn take_changed(&mut self) -> Vec<(Name, Option<StoredLease>)> {
        let stored = |node: Name| {
            let lease = self.by_node.get(&node);
            let stored = lease.map(|lease| StoredLease {
                node: node.clone(),
                length: lease.length,
                lost: lease.lost.clone(),
            });
            (node, stored)
        };
        self.changed.drain(..).map(stored).collect()
    }

    pub(crate) fn longest(&self) -> Option<Duration> {
        self.by_node.values().map(|lease| lease.length).max()
    }

    pub(crate) fn next_check(&self) -> Option<Instant> {
        (!self.by_node.is_empty()).then_some(self.next_check)
    }

    /// What has to happen to the nodes whose leases are late.
    ///
    /// While most are late together, the fault is more likely the network's or the server's, and their tasks run on.
    /// So none is lost then, and each gets the whole of `lost_after` once that is over.
    pub(crate) fn check(&mut self, cluster: &Cluster, lost_after: Duration, now: Instant) -> Vec<Change> {
        let count = |state| self.by_node.values().filter(|lease| lease.state(now) == state).count();
        let (late, current) = (count(LeaseState::Late), count(LeaseState::Current));
        let is_outage = late > current.max(1);
        // A server that has stalled has not read the renewals that wait for it.
        let has_stalled = now > self.next_check + SHORTEST;
        if is_outage || has_stalled {
            self.calm_since = now;
        }
        self.next_check = now + CHECK_EVERY;
        let mut changes = Vec::new();
        for (name, lease) in self.by_node.iter_mut().filter(|(_, lease)| lease.state(now) == LeaseState::Late)
        {
            let Some(node) = cluster.find(name).map(|id| cluster.node(id)) else { continue };
            if now > lease.ends.max(self.calm_since) + lost_after {
                tracing::warn!(node = %name, "its lease is over {} late, so it is lost", Seconds(lost_after));
                lease.lost = Some(node.clone());
                self.changed.push(name.clone());
                changes.push(Change::remove_node(name));
            } else if node.is_ready() {
                tracing::warn!(node = %name, "its lease is late, so it takes no new work");
                changes.push(Change::set_ready(name, false));
            }
        }
        changes
    }
}
