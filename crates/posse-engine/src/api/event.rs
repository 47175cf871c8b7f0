use posse_model::cluster::{PlacedTask, PlacementId};
use posse_model::{Name, Time};
use serde::Serialize;

use super::{EvictionCause, GangState};

/// One entry of the runtime's log.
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
        /// `Cancelled` or `Resized`.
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
        /// Finished or cancelled.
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
    /// The host said that they failed.
    Failed,
    /// The host handed them back, or said that they run elsewhere.
    Returned,
    /// Another task took their place.
    Swapped,
    /// They had been `Stopping`, whatever then took them off their nodes.
    Stopped,
}
