use std::collections::BTreeMap;

use posse::{GangState, GangStatus, Name, Reason, Seconds};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Outlook, Page, Task, seconds, word};

/// A gang without its tasks. Times are Unix seconds.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GangRow {
    /// Its name.
    pub name: Name,
    /// Its queue.
    pub queue: Name,
    /// Its user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    /// Higher goes first.
    pub priority: i32,
    /// Where it is in its life.
    #[schemars(extend("enum" = ["pending", "admitted", "running", "finished", "cancelled", "failed"]), with = "String")]
    pub state: GangState,
    /// When it arrived.
    pub arrived: Seconds,
    /// When the oldest of its running tasks started. Once it has ended: when its last run started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Seconds>,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Seconds>,
    /// 0 until it starts, and then 1 more than its retries.
    #[serde(default)]
    pub attempts: u32,
    /// Its latest failure. If it has failed, or was cancelled for another gang's sake, this says why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// Its latest eviction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicted: Option<Eviction>,
    /// When it will be evicted, unless what it lost has been placed again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair_by: Option<Seconds>,
    /// How many of its tasks run.
    pub running: usize,
    /// Why it is below its minimum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When it should start.
    #[serde(flatten)]
    pub outlook: Outlook,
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
            user: status.info.user().cloned(),
            ended: status.ended.map(seconds),
            attempts: status.attempts,
            failure: status.failure.as_ref().map(Failure::of),
            evicted: status.evicted.as_ref().map(Eviction::of),
            repair_by: status.repair_by.map(seconds),
            running: status.tasks.len(),
            reason: reason.filter(|_| status.is_waiting).map(Reason::to_string),
            outlook: Outlook::default(),
        }
    }

    /// Adds its expected start, if it waits.
    pub fn foresee(&mut self, forecast: Option<&posse::Forecast>) {
        if let Some(forecast) = forecast.filter(|_| self.reason.is_some()) {
            self.outlook = Outlook::of(&self.name, forecast);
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
    /// How many gangs are below their minimum, whether or not they match. One that is being repaired is `running` too.
    #[serde(default)]
    pub waiting: usize,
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
    /// When its time limit will stop it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stops_at: Option<Seconds>,
    /// When its back-off ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Seconds>,
    /// Once it has ended: the nodes that it ran on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Name>,
}

/// Something that went wrong with a gang.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// When.
    pub t: Seconds,
    /// `task`, `time-limit` or `after`.
    pub cause: String,
    /// The same in words.
    pub message: String,
}

impl Failure {
    fn of(failure: &posse::Failure) -> Self {
        let cause =
            serde_json::to_value(&failure.cause).map(|cause| word(&cause["cause"])).unwrap_or_default();
        Self { t: seconds(failure.time), cause, message: failure.to_string() }
    }
}

/// Who took a gang's room, and why.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Eviction {
    /// When.
    pub t: Seconds,
    /// `preempt`, `reclaim`, `move` or `repair-timeout`.
    pub cause: String,
    /// The gang that took the room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#for: Option<Name>,
    /// The same in words.
    pub message: String,
}

impl Eviction {
    fn of(evicted: &posse::Evicted) -> Self {
        let (t, cause) = (seconds(evicted.time), word(evicted.cause));
        Self { t, cause, r#for: evicted.taker.clone(), message: evicted.to_string() }
    }
}

impl Gang {
    /// As for [`GangRow::of`].
    pub fn of(status: &GangStatus, reason: Option<&Reason>) -> Self {
        Self {
            row: GangRow::of(status, reason),
            reason_detail: reason.filter(|_| status.is_waiting).and_then(|of| serde_json::to_value(of).ok()),
            tasks: Task::all(&status.tasks),
            draining: Task::all(&status.draining),

            stops_at: status.stops_at.map(seconds),
            retry_at: status.retry_at.map(seconds),
            nodes: status.nodes.clone(),
        }
    }
}
