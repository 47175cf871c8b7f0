use std::collections::BTreeMap;
use std::fmt;

use posse_model::config::QueueState;
use posse_model::{Name, Total};
use serde::Serialize;

/// A queue's settings and figures. Those of a parent take in the queues below it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueStatus {
    /// The queue.
    pub name: Name,
    /// The queue above it, unless that is the root.
    pub parent: Option<Name>,
    /// Its own state. A closed ancestor closes it too.
    pub state: QueueState,
    /// Its weight.
    pub weight: u32,
    /// Its priority.
    pub priority: i32,
    /// Whether it lends its guarantee.
    pub lends: bool,
    /// The most gangs that it runs at once.
    pub max_running: Option<u32>,
    /// The gangs that count against `max_running`: those that have tasks on nodes, or hold quota.
    pub running: u32,
    /// The other gangs that have not ended.
    pub waiting: u32,
    /// Each resource that the cluster has, or that the queue has a quota on.
    pub resources: BTreeMap<Name, QueueResource>,
    /// Its quotas on resources that no node has, its guarantees that cannot be met, and what its `order` leaves out.
    pub warnings: Vec<Warning>,
}

/// A setting that cannot do what it seems to be meant for. It displays as the cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Warning {
    /// The resource. It is empty unless the setting is a quota.
    pub resource: Name,
    pub(crate) text: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A queue's figures for one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueResource {
    /// As configured.
    pub guarantee: Total,
    /// The share that its `deserved` key states.
    pub stated: Option<Total>,
    /// As configured.
    pub capability: Option<Total>,
    /// Its fair share now.
    pub deserved: Total,
    /// What its tasks use.
    pub usage: Total,
    /// What is held for gangs that were admitted before they had tasks.
    pub held: Total,
    /// The most that it could use now: its usage, what is held, and what the limits leave for preemptible work.
    pub real_capacity: Total,
    /// What its gangs want and do not have.
    pub backlog: Total,
}
