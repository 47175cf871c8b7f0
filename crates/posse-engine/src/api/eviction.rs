use std::fmt;

use posse_model::forms::in_seconds;
use posse_model::{Cause, Name, Time};
use serde::{Deserialize, Serialize};

use super::reason::short;

/// Why tasks were evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EvictionCause {
    /// A gang of the same queue needed the room: one of higher priority, or for extra replicas a minimum of equal priority.
    Preempt,
    /// Another queue needed the room for its guarantee or its share.
    Reclaim,
    /// Their gang was still below its minimum `repair_timeout` after a loss.
    RepairTimeout,
    /// `defragment` has moved their gang, so that a larger one could start. It has been given other room.
    Move,
}

/// The latest eviction of a gang's tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evicted {
    /// Why.
    pub cause: EvictionCause,
    /// The gang that took the room.
    pub taker: Option<Name>,
    /// When.
    #[serde(with = "in_seconds")]
    pub time: Time,
}

impl Evicted {
    /// For [`Change::adopt_eviction`](super::Change::adopt_eviction).
    pub fn new(cause: EvictionCause, taker: Option<Name>, time: Time) -> Self {
        Self { cause, taker, time }
    }
}

impl fmt::Display for Evicted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let taker = self.taker.as_deref().map(short).unwrap_or_default();
        match self.cause {
            EvictionCause::Preempt => write!(f, "preempted by {taker}, which comes first in its queue"),
            EvictionCause::Reclaim => {
                write!(f, "reclaimed for {taker}, for the guarantee or share of its queue")
            }
            EvictionCause::Move => write!(f, "moved to make room for {taker}"),
            EvictionCause::RepairTimeout => f.write_str("not repaired within repair_timeout"),
        }
    }
}

/// Why a gang that waits does not evict others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "code", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NoEviction {
    /// `actions` has neither `preempt` nor `reclaim`.
    Off,
    /// Other queues run work, and `actions` lacks `reclaim`.
    ReclaimIsOff,
    /// The gang said that it evicts nobody.
    OptedOut,
    /// Its earlier victims have not been released, or tasks that drain for others will leave it room.
    Draining,
    /// It has evicted three times in a row and not been placed, and the host has changed nothing since.
    InVain,
    /// Nothing preemptible runs at a lower priority in its queue, or in a reclaimable queue above its share.
    NoVictims,
    /// Only its extra replicas wait, and the gangs that it could take from have none.
    NoExtras,
    /// Victims have not run for `min_runtime`, or were placed at this instant.
    TooYoung,
    /// Its own queue would end above its share and its guarantee.
    AboveShare,
    /// The gangs in its way are within their queues' guarantees, or shares, of their main resources.
    WithinShare,
    /// A gang that it could reclaim from holds over `reclaim_ratio` times what the taker's queue lacks of its share.
    VictimTooLarge,
    /// A gang that it could reclaim from would lose more work than the taker's wait is worth.
    TooMuchWork,
    /// A gang that it could reclaim from has started on its reservation, and may run for its estimate.
    VictimHadReservation,
    /// The queues that are above their shares come before its own, by their `priority` or by `fairshare`.
    QueueComesLater,
    /// By the estimates, idle room will hold it very soon.
    RoomIsComing,
    /// A victim guard refuses.
    #[non_exhaustive]
    Guarded {
        /// The plugin.
        plugin: Name,
        /// Why.
        cause: Cause,
    },
    /// All that it may evict would not make room.
    NotEnough,
}

impl fmt::Display for NoEviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Off => "the actions preempt and reclaim are off",
            Self::ReclaimIsOff => "the action reclaim is off, so it takes nothing from other queues",
Self::WithinShare => "the gangs in its way are within their queues' guarantees, or shares, of their main resources",
Self::OptedOut => "it has opted out of evicting others",
            Self::Draining => "it waits for draining tasks to be released",
            Self::InVain => "it has evicted three times in vain, and waits for a release or another change",
            Self::NoVictims => "nothing preemptible runs at a lower priority in its queue, or in a reclaimable queue above its share",
            Self::NoExtras => "extra replicas take only other gangs' extra replicas, and there are none to take",
            Self::TooYoung => "what it could evict has not run for min_runtime, or was placed at this instant",
            Self::AboveShare => "its queue would end above its share and its guarantee",
            Self::VictimTooLarge => "a gang that it could reclaim from holds over reclaim_ratio times what its queue lacks",
            Self::TooMuchWork => "a gang that it could reclaim from would lose more work than its wait is worth",
            Self::VictimHadReservation => "a gang that it could reclaim from has started on a reservation, and may finish",
            Self::QueueComesLater => "the queues that are above their shares come before its own",
            Self::RoomIsComing => "by the estimates, idle room will hold it very soon",
            Self::Guarded { plugin, cause } => return write!(f, "{} refuses: {cause}", short(plugin)),
            Self::NotEnough => "all that it may evict would not make room",
        })
    }
}
