use std::collections::BTreeMap;

use posse::{GangState, GangStatus, Name, PlacedTask, Reason, Seconds};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Page, seconds, word};

/// A task on its node.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Task {
    /// Its own name, or `role-index`.
    pub name: Name,
    /// Its role.
    pub role: Name,
    /// Its place in that role, from 0.
    pub index: u32,
    /// Its node.
    pub node: Name,
    /// The indices of its devices, by resource.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: BTreeMap<Name, Vec<u16>>,
    /// The id that news of this run of the task quotes.
    pub placement: u64,
}

impl Task {
    pub(super) fn all(tasks: &[PlacedTask]) -> Vec<Self> {
        let of = |task: &PlacedTask| Self {
            name: task.name(),
            role: task.role().clone(),
            index: task.index(),
            node: task.node().clone(),
            devices: task
                .needs()
                .requests()
                .devices()
                .iter()
                .map(|(name, _)| ((*name).clone(), task.devices().to_vec()))
                .collect(),
            placement: task.placement().0,
        };
        tasks.iter().map(of).collect()
    }
}

/// A gang without its tasks. Times are Unix seconds.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GangRow {
    /// Its name.
    pub name: Name,
    /// Its queue.
    pub queue: Name,
    /// Higher goes first.
    pub priority: i32,
    /// Where it is in its life.
    #[schemars(extend("enum" = ["pending", "admitted", "running", "finished", "cancelled"]), with = "String")]
    pub state: GangState,
    /// When it arrived.
    pub arrived: Seconds,
    /// When the oldest of its running tasks started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Seconds>,
    /// How many of its tasks run.
    pub running: usize,
    /// Why it is below its minimum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl GangRow {
    /// The reason is left out if the gang no longer waits.
    pub fn of(status: &GangStatus, reason: Option<&Reason>) -> Self {
        Self {
            name: status.name.clone(),
            queue: status.info.queue().clone(),
            priority: status.info.priority(),
            state: status.state,
            arrived: seconds(status.arrived),
            started: status.started.map(seconds),
            running: status.tasks.len(),
            reason: reason.filter(|_| status.is_waiting).map(Reason::to_string),
        }
    }
}

/// Gangs in the order of arrival.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GangPage {
    /// Those that match.
    #[serde(flatten)]
    pub page: Page<GangRow>,
    /// How many gangs are in each state, whether or not they match.
    #[schemars(with = "BTreeMap<String, usize>")]
    pub states: BTreeMap<GangState, usize>,
}

/// A gang with its tasks.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Gang {
    /// What a list says of it.
    #[serde(flatten)]
    pub row: GangRow,
    /// The reason as data, with a `code`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason_detail: Option<serde_json::Value>,
    /// Its running tasks.
    pub tasks: Vec<Task>,
    /// Its evicted, cancelled and shrunk tasks, which still hold their room.
    pub draining: Vec<Task>,
    /// Its latest eviction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicted: Option<Eviction>,
    /// When it will be evicted, unless what it lost has been placed again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair_by: Option<Seconds>,
}

/// Who took a gang's room, and why.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Eviction {
    /// When.
    pub t: Seconds,
    /// `preempt`, `reclaim` or `repair-timeout`.
    pub cause: String,
    /// The gang that took the room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#for: Option<Name>,
    /// The same in words.
    pub message: String,
}

impl Gang {
    /// As for [`GangRow::of`].
    pub fn of(status: &GangStatus, reason: Option<&Reason>) -> Self {
        let evicted = status.evicted.as_ref().map(|evicted| Eviction {
            t: seconds(evicted.time),
            cause: word(evicted.cause),
            r#for: evicted.taker.clone(),
            message: evicted.to_string(),
        });
        Self {
            row: GangRow::of(status, reason),
            reason_detail: reason.filter(|_| status.is_waiting).and_then(|of| serde_json::to_value(of).ok()),
            tasks: Task::all(&status.tasks),
            draining: Task::all(&status.draining),
            evicted,
            repair_by: status.repair_by.map(seconds),
        }
    }
}
