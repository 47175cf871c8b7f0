//! What the record tells a queue, and what the queue tells the allocator.

use std::sync::Arc;

use posse_model::{Name, Time};
use posse_plugin::QueuedGang;
use smallvec::SmallVec;

use super::{Orders, TaskRanks};
use crate::api::Reason;
use crate::ids::GangId;

pub(crate) enum QueueEntry {
    /// The gang is new to the queue, or its tasks changed.
    Live(GangId, QueuedGang),
    /// The gang of this number is no longer of concern: it has ended, or has all its tasks and no order has state.
    Gone(GangId, u64),
}

/// The record's news for one queue.
pub struct QueueLog {
    /// The queue.
    pub queue: Name,
    /// Whether the queue has left the tree, so that this is its last news.
    pub is_last: bool,
    /// `None` if they are as they were.
    pub(crate) orders: Option<Arc<Orders>>,
    pub(crate) entries: Vec<QueueEntry>,
}

impl QueueLog {
    /// No news but the time.
    pub fn empty(queue: Name) -> Self {
        Self { queue, is_last: false, orders: None, entries: Vec::new() }
    }
}

/// A gang's place in its queue. Lower goes first.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    pub(super) keys: SmallVec<[i64; 2]>,
    /// When it arrived, and its place in the order of submission. This settles ties between queues too.
    pub(crate) arrival: (Time, u64),
}

impl Clone for Turn {
    /// It is cloned several times for each gang, and the derived clone goes key by key.
    #[inline]
    fn clone(&self) -> Self {
        Self { keys: SmallVec::from_slice(&self.keys), arrival: self.arrival }
    }
}

/// The turn of the first gang that keeps those behind it waiting.
#[derive(PartialEq)]
pub(crate) struct Barrier {
    pub(crate) turn: Turn,
    pub(crate) plugin: Name,
}

/// What a queue tells the allocator about one gang.
pub(crate) enum Standing {
    /// It may be placed in this turn, and its tasks in this order unless they all tie.
    Ready(Turn, Option<TaskRanks>),
    /// It may not be placed for now.
    Held(Box<Reason>),
    /// It has nothing to place.
    Settled,
}

/// A queue's answer to a [`QueueLog`].
pub struct Report {
    pub(crate) queue: Name,
    pub(crate) gangs: Vec<(GangId, Standing)>,
    pub(crate) barrier: Option<Barrier>,
    /// The order of each call that failed.
    pub(crate) failed: Vec<Name>,
    /// When the queue next has to hear the time, without any news.
    pub next_due: Option<Time>,
}
