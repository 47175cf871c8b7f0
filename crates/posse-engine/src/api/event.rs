use std::sync::Arc;

use posse_model::cluster::{PlacedTask, PlacementId};
use posse_model::{GangInfo, Name, Time};
use serde::Serialize;

use super::{EvictionCause, GangState};

/// One entry of the runtime's log. With serde it is written as `posse serve` sends it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Counts up from 0, with no gaps.
    pub number: u64,
    /// When it happened.
    pub time: Time,
    /// What happened.
    pub kind: EventKind,
}

/// What an [`Event`] reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A node joined or changed.
    #[non_exhaustive]
    NodeUpdated {
        /// The node.
        node: Name,
    },
    /// A node left.
    #[non_exhaustive]
    NodeRemoved {
        /// The node.
        node: Name,
    },
    /// A gang arrived.
    #[non_exhaustive]
    Submitted {
        /// The gang.
        gang: Name,
        /// Its queue, user and other facts.
        info: Arc<GangInfo>,
    },
    /// A gang's facts changed: by an edit, or because a gang that it comes after finished.
    #[non_exhaustive]
    Edited {
        /// The gang.
        gang: Name,
        /// Its facts now.
        info: Arc<GangInfo>,
    },
    /// The host said that a gang has saved its work.
    #[non_exhaustive]
    Checkpointed {
        /// The gang.
        gang: Name,
    },
    /// The stated resources of a gang that waits for its tasks fit its queue's limits, so the host can create them.
    #[non_exhaustive]
    Admitted {
        /// The gang.
        gang: Name,
    },
    /// An admitted gang's tasks did not come within `admission_hold`, so its quota is no longer held for it.
    #[non_exhaustive]
    HoldLapsed {
        /// The gang.
        gang: Name,
    },
    /// Queues changed, or the configuration was reloaded.
    #[non_exhaustive]
    Reconfigured {},
    /// Tasks were given nodes.
    #[non_exhaustive]
    Placed {
        /// The gang.
        gang: Name,
        /// The id that later news of these tasks must quote.
        placement: PlacementId,
        /// Who chose the nodes.
        origin: Origin,
        /// The tasks.
        tasks: Vec<PlacedTask>,
    },
    /// Tasks have to stop. They no longer count for their gang, and hold their room until they are `Released`.
    #[non_exhaustive]
    Evicted {
        /// The gang.
        gang: Name,
        /// Why.
        cause: EvictionCause,
        /// The gang that takes the room.
        taker: Option<Name>,
        /// The tasks, as they were placed.
        tasks: Vec<PlacedTask>,
    },
    /// The host is stopping tasks. They no longer count for their gang, and hold their room until they are `Released`.
    #[non_exhaustive]
    Stopping {
        /// The gang.
        gang: Name,
        /// `Cancelled`, `Resized`, `Failed` or `TimeLimit`.
        cause: ReleaseCause,
        /// The tasks, as they were placed.
        tasks: Vec<PlacedTask>,
    },
    /// Tasks left their nodes.
    #[non_exhaustive]
    Released {
        /// The gang.
        gang: Name,
        /// Why.
        cause: ReleaseCause,
        /// The tasks, as they were placed.
        tasks: Vec<PlacedTask>,
    },
    /// A gang ended. Its tasks have been released, or are `Stopping`.
    #[non_exhaustive]
    Ended {
        /// The gang.
        gang: Name,
        /// Finished, cancelled or failed.
        state: GangState,
    },
    /// An ended gang is no longer remembered, and its name is free.
    #[non_exhaustive]
    Forgotten {
        /// The gang.
        gang: Name,
    },
    /// A foreign task was put on a node.
    #[non_exhaustive]
    ForeignAdded {
        /// The task.
        task: PlacedTask,
    },
    /// A foreign task left its node.
    #[non_exhaustive]
    ForeignRemoved {
        /// The task.
        task: PlacedTask,
    },
}

impl EventKind {
    /// The tasks that it is about, if any.
    pub fn tasks(&self) -> &[PlacedTask] {
        match self {
            Self::Placed { tasks, .. }
            | Self::Evicted { tasks, .. }
            | Self::Stopping { tasks, .. }
            | Self::Released { tasks, .. } => tasks,
            Self::ForeignAdded { task } | Self::ForeignRemoved { task } => std::slice::from_ref(task),
            _ => &[],
        }
    }
}

/// How tasks came to be on their nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Origin {
    /// posse chose the nodes, and the host should start the tasks.
    Scheduled,
    /// The host said that they already run.
    Adopted,
    /// The task took another's place.
    Swapped,
}

/// Why tasks left their nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ReleaseCause {
    /// They, or their gang, finished.
    Finished,
    /// Their gang was cancelled.
    Cancelled,
    /// They are no longer part of their gang.
    Resized,
    /// Their node was removed.
    NodeLost,
    /// They had been evicted, whatever then took them off their nodes.
    Evicted,
    /// The host said that they failed, or their gang has run out of retries.
    Failed,
    /// Their gang reached its time limit.
    TimeLimit,
    /// The host handed them back, or said that they run elsewhere.
    Returned,
    /// Another task took their place.
    Swapped,
    /// They had been `Stopping`, whatever then took them off their nodes.
    Stopped,
}
