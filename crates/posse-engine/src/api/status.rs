use std::fmt;
use std::sync::Arc;

use posse_model::cluster::PlacedTask;
use posse_model::forms::in_seconds;
use posse_model::{GangInfo, Name, Node, Time};
use serde::{Deserialize, Serialize};

use super::{Evicted, Failure, Progress};

/// Where a gang is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum GangState {
    /// It has no running task, and its minimum does not fit its queue's limits, or `actions` lacks `enqueue`.
    Pending,
    /// It has no running task, and its minimum fits its queue's limits.
    Admitted,
    /// It has running tasks.
    Running,
    /// It ended well.
    Finished,
    /// The host cancelled it, or a gang that it comes after did not finish.
    Cancelled,
    /// It ran out of retries, or reached its time limit.
    Failed,
}

impl GangState {
    /// Whether the gang is finished, cancelled or failed.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Cancelled | Self::Failed)
    }
}

impl fmt::Display for GangState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A gang's state and running tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GangStatus {
    /// The gang.
    pub name: Name,
    /// Its queue, priority and other facts.
    pub info: Arc<GangInfo>,
    /// Where it is in its life.
    pub state: GangState,
    /// When it arrived.
    #[serde(with = "in_seconds")]
    pub arrived: Time,
    /// Whether it is below its minimum and has not ended, so that it has a reason.
    pub is_waiting: bool,
    /// When the oldest of its running tasks started. Once it has ended: when its last run started.
    #[serde(with = "in_seconds")]
    pub started: Option<Time>,
    /// Its running tasks, by role and index.
    pub tasks: Vec<PlacedTask>,
    /// Its evicted and stopped tasks, which still hold their room.
    pub draining: Vec<PlacedTask>,
    /// Its tasks that have been promised room which others still drain from.
    pub promised: Vec<PlacedTask>,
    /// Who last took its room, and why.
    pub evicted: Option<Evicted>,
    /// While it runs below its minimum after a loss: when it will be evicted, unless it is repaired.
    #[serde(with = "in_seconds")]
    pub repair_by: Option<Time>,
    /// While it runs with a time limit: when it will be stopped.
    #[serde(with = "in_seconds")]
    pub stops_at: Option<Time>,
    /// While it backs off: when it will be retried.
    #[serde(with = "in_seconds")]
    pub retry_at: Option<Time>,
    /// 0 until it starts, and then 1 more than its retries. Tasks that fail together make one retry.
    pub attempts: u32,
    /// Its latest failure. If it has failed, or was cancelled for another gang's sake, this says why.
    pub failure: Option<Failure>,
    /// When it ended.
    #[serde(with = "in_seconds")]
    pub ended: Option<Time>,
    /// Once it has ended: the nodes of its last tasks and of those that had finished, by name.
    pub nodes: Vec<Name>,
    #[serde(skip)]
    pub(crate) progress: Progress,
}

impl GangStatus {
    /// For [`Change::adopt_progress`](super::Change::adopt_progress).
    pub fn progress(&self) -> &Progress {
        &self.progress
    }
}

/// A gang's status without its tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GangSummary {
    /// Its name, queue and other facts.
    pub info: Arc<GangInfo>,
    /// Where it is in its life.
    pub state: GangState,
    /// When it arrived.
    #[serde(with = "in_seconds")]
    pub arrived: Time,
    /// Whether it is below its minimum and has not ended, so that it has a reason.
    pub is_waiting: bool,
}

/// The whole record at one point of the log.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The number of the first event that this does not include.
    pub next_event: u64,
    /// The time on the runtime's clock.
    #[serde(with = "in_seconds")]
    pub time: Time,
    /// The nodes.
    pub nodes: Vec<Arc<Node>>,
    /// The live and the remembered gangs, in the order of submission.
    pub gangs: Vec<GangStatus>,
    /// The foreign tasks, by name.
    pub foreign: Vec<PlacedTask>,
    /// The tasks that still drain after their gangs were forgotten.
    pub forgotten: Vec<PlacedTask>,
}
