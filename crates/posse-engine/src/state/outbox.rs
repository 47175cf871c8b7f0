//! What the record has yet to tell hosts, queues and the allocator.

use std::collections::VecDeque;
use std::time::Duration;

use posse_model::{Name, Time};
use slotmap::SecondaryMap;

use super::events::EventLog;
use super::queue_news::QueueNews;
use crate::ids::GangId;

pub(crate) struct Outbox {
    pub(crate) events: EventLog,
    /// Gangs whose published status is out of date.
    pub(crate) statuses: GangList,
    /// The names of gangs that have no status any more.
    pub(super) forgotten: Vec<Name>,
    /// How long each gang waited that has had its first placement.
    pub(super) waits: Vec<Duration>,
    pub(crate) queues: QueueNews,
    /// Plugins whose answers the host has called outdated.
    pub(crate) invalidated: Vec<Name>,
    /// Takers whose wait may be over.
    pub(crate) takers: VecDeque<GangId>,
}

impl Outbox {
    pub(super) fn new(now: Time) -> Self {
        Self {
            events: EventLog::new(now),
            statuses: GangList::default(),
            forgotten: Vec::new(),
            waits: Vec::new(),
            queues: QueueNews::default(),
            invalidated: Vec::new(),
            takers: VecDeque::new(),
        }
    }
}

/// Gangs in the order in which they were added, each once. Some may have left the record since.
#[derive(Default)]
pub(crate) struct GangList {
    order: Vec<GangId>,
    members: SecondaryMap<GangId, ()>,
}

impl GangList {
    #[inline]
    pub(crate) fn add(&mut self, id: GangId) {
        if self.members.insert(id, ()).is_none() {
            self.order.push(id);
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// Empties the list. The caller has to run the iterator to its end.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = GangId> {
        self.order.drain(..).inspect(|id| _ = self.members.remove(*id))
    }
}
