//! The numbered log, until hosts are given it.

use posse_model::Time;
use posse_model::cluster::{PlacedTask, PlacementId};

use super::GangRecord;
use crate::api::{Event, EventKind, Origin};

/// Placement ids stay exact in JSON, and far from overflow.
pub(super) const MAX_PLACEMENT_ID: u64 = 1 << 53;

pub(crate) struct EventLog {
    events: Vec<Event>,
    pub(super) next_number: u64,
    /// Tasks may still join the `Placed` events from this number on.
    open_from: u64,
    pub(super) next_placement: u64,
}

impl EventLog {
    pub(super) fn new(now: Time) -> Self {
        // Placement ids start from the time, so that they do not repeat after a restart.
        Self { events: Vec::new(), next_number: 0, open_from: 0, next_placement: now.as_millis() * 1000 + 1 }
    }

    /// Goes on where a saved log left off.
    pub(super) fn go_on_from(&mut self, number: u64, placement: u64) {
        (self.next_number, self.open_from) = (number, number);
        self.next_placement = self.next_placement.max(placement);
    }

    pub(super) fn push(&mut self, time: Time, kind: EventKind) {
        self.events.push(Event { number: self.next_number, time, kind });
        self.next_number += 1;
    }

    /// Announces tasks of one placement. They join the gang's last `Placed` event if that is still open.
    pub(super) fn push_placed(
        &mut self,
        time: Time,
        gang: &mut GangRecord,
        origin: Origin,
        mut tasks: Vec<PlacedTask>,
    ) {
        let placement = tasks[0].placement();
        self.use_placement(placement);
        if let Some((at, open)) = self.open_event(gang, origin)
            && open == placement
            && let EventKind::Placed { tasks: announced, .. } = &mut self.events[at].kind
        {
            return announced.append(&mut tasks);
        }
        gang.last_placed = self.next_number;
        self.push(time, EventKind::Placed { gang: gang.name().clone(), placement, origin, tasks });
    }

    /// Lets no more tasks join the `Placed` events so far.
    pub(super) fn close(&mut self) {
        self.open_from = self.next_number;
    }

    pub(super) fn take(&mut self) -> Vec<Event> {
        self.close();
        std::mem::take(&mut self.events)
    }

    /// An id that no placement has.
    pub(crate) fn fresh_placement(&self) -> PlacementId {
        PlacementId(self.next_placement)
    }

    /// The id of the gang's placement that hosts have not seen yet, if more tasks can join it; else a fresh one.
    pub(crate) fn open_placement(&self, gang: &GangRecord, origin: Origin) -> PlacementId {
        self.open_event(gang, origin).map_or(self.fresh_placement(), |(_, placement)| placement)
    }

    /// Notes that an id is no longer fresh.
    pub(super) fn use_placement(&mut self, placement: PlacementId) {
        self.next_placement = self.next_placement.max(placement.0 + 1);
    }

    /// Its place among the events, and its placement.
    fn open_event(&self, gang: &GangRecord, wanted: Origin) -> Option<(usize, PlacementId)> {
        if !(self.open_from..self.next_number).contains(&gang.last_placed) {
            return None;
        }
        let at = self.events.len() - (self.next_number - gang.last_placed) as usize;
        match self.events[at].kind {
            EventKind::Placed { placement, origin, .. } if origin == wanted => Some((at, placement)),
            _ => None,
        }
    }
}
