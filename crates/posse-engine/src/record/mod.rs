//! The one record of nodes, gangs and placements, and its numbered log.

pub(crate) mod board;
mod check;
pub(crate) mod entry;
mod gangs;
mod nodes;
mod tasks;

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use posse_model::cluster::{Cluster, PlacedTask};
use posse_model::config::{Config, Settings};
use posse_model::{Name, Time};
use slotmap::SlotMap;

pub use check::{Refusal, prepare_changes};
pub use entry::Published;

use crate::api::change::{GangChange, Kind};
use crate::api::{Change, Event, EventKind, GangState, GangStatus, Snapshot};
use crate::queue::{Arrival, QueueEntry};
use board::Board;
use entry::Entry;

slotmap::new_key_type! {
    /// A gang's place in the record. It is never used for another gang.
    pub struct GangId;
}

/// Everything that is true of the cluster. One actor at a time holds it.
pub struct Record {
    config: Arc<Config>,
    plugin_names: Vec<Name>,
    has_manual_clock: bool,
    pub(crate) now: Time,
    pub(crate) is_paused: bool,
    pub(crate) board: Board,
    pub(crate) gangs: SlotMap<GangId, Entry>,
    by_name: HashMap<Name, GangId>,
    foreign: HashMap<Name, PlacedTask>,
    ended: VecDeque<GangId>,
    next_sequence: u64,
    next_placement: u64,
    log: Vec<Event>,
    next_event: u64,
    /// Tasks may still be added to the `Placed` events from this number on.
    open_from: u64,
    /// Gangs that their queue must hear about.
    touched: Vec<GangId>,
    settled: Vec<QueueEntry>,
    /// Gangs whose published status is out of date.
    dirty: Vec<GangId>,
    forgotten: Vec<Name>,
    pub(crate) invalidated: Vec<Name>,
}

/// How the runtime keeps time.
#[derive(Clone, Copy, Debug)]
pub enum ClockStart {
    /// The host moves the clock, from zero.
    Manual,
    /// The wall clock, which shows this time.
    Real(Time),
}

impl Record {
    /// An empty record.
    pub fn new(config: Arc<Config>, plugin_names: Vec<Name>, clock: ClockStart, is_paused: bool) -> Self {
        let now = if let ClockStart::Real(now) = clock { now } else { Time::ZERO };
        Self {
            board: Board::new(config.levels()),
            config,
            plugin_names,
            has_manual_clock: matches!(clock, ClockStart::Manual),
            now,
            is_paused,
            gangs: SlotMap::with_key(),
            by_name: HashMap::default(),
            foreign: HashMap::default(),
            ended: VecDeque::new(),
            next_sequence: 0,
            // Ids start from the time, so that they do not repeat after a restart.
            next_placement: now.as_millis() * 1000 + 1,
            log: Vec::new(),
            next_event: 0,
            open_from: 0,
            touched: Vec::new(),
            settled: Vec::new(),
            dirty: Vec::new(),
            forgotten: Vec::new(),
            invalidated: Vec::new(),
        }
    }

    /// The time of the latest change.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Moves the time forward.
    pub fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// The cluster, which is cheap to clone.
    pub fn cluster(&self) -> &Cluster {
        &self.board.store
    }

    /// Applies all the changes or none. They must have passed [`prepare_changes`].
    pub fn apply(&mut self, changes: Vec<Change>) -> Result<(), Refusal> {
        self.check(&changes)?;
        for Change(change) in changes {
            match change {
                Kind::PutNode(node) => self.put_node(node),
                Kind::RemoveNode(name) => self.remove_node(name),
                Kind::Submit(spec) => self.submit(spec),
                Kind::Gang(name, change) => self.change_gang(&name, change),
                Kind::PutForeign(foreign) => self.put_foreign(&foreign.0, &foreign.1),
                Kind::RemoveForeign(name) => self.remove_foreign(&name),
                Kind::Invalidate(plugin) => self.invalidated.push(plugin),
                Kind::Pause(is_paused) => self.is_paused = is_paused,
                Kind::Clock(time) => self.advance(time),
            }
        }
        while self.ended.len() > Settings::of(&self.config).remember_ended
            && let Some(oldest) = self.ended.pop_front()
        {
            self.forget(oldest);
        }
        Ok(())
    }

    fn change_gang(&mut self, name: &str, change: GangChange) {
        let Some(id) = self.find(name) else { return };
        match change {
            GangChange::Forget => self.forget(id),
            _ if self.gangs[id].ended.is_some() => {}
            GangChange::Cancel => self.end(id, GangState::Cancelled),
            GangChange::Finish(placement) => self.finish(id, placement),
            GangChange::Edit(edit) => self.edit(id, &edit),
            GangChange::Release(placement, task, cause) => {
                self.release_placed(id, placement, task.as_deref(), cause)
            }
            GangChange::AdoptFinished(task) => self.adopt_finished(id, &task),
            GangChange::Adopt(adoption) => self.adopt(id, &adoption.0, &adoption.1),
        }
    }

    pub(crate) fn find(&self, gang: &str) -> Option<GangId> {
        self.by_name.get(gang).copied()
    }

    /// A gang's status, unless it is unknown or forgotten.
    pub fn status(&self, gang: &str) -> Option<GangStatus> {
        self.find(gang).map(|id| self.gangs[id].status())
    }

    /// A copy of the whole record.
    pub fn snapshot(&self) -> Snapshot {
        let store = &self.board.store;
        let mut gangs: Vec<&Entry> = self.gangs.values().collect();
        gangs.sort_unstable_by_key(|entry| entry.sequence);
        let mut foreign: Vec<PlacedTask> = self.foreign.values().cloned().collect();
        foreign.sort_unstable_by(|a, b| a.gang().name().cmp(b.gang().name()));
        Snapshot {
            next_event: self.next_event,
            time: self.now,
            nodes: store.nodes().iter().filter_map(|node| store.shared_node(node).cloned()).collect(),
            gangs: gangs.into_iter().map(Entry::status).collect(),
            foreign,
        }
    }

    /// The events since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.open_from = self.next_event;
        std::mem::take(&mut self.log)
    }

    /// Reports each status that changed since the last call; `None` for a gang that is now forgotten.
    pub fn take_statuses(&mut self, mut publish: impl FnMut(Name, Option<Published>)) {
        for name in self.forgotten.drain(..).filter(|name| !self.by_name.contains_key(name)) {
            publish(name, None);
        }
        for id in self.dirty.drain(..) {
            if let Some(entry) = self.gangs.get_mut(id) {
                entry.is_dirty = false;
                publish(entry.spec.info.name().clone(), Some(entry.published()));
            }
        }
    }

    /// Whether a queue has news waiting.
    pub fn has_queue_log(&self) -> bool {
        !self.touched.is_empty() || !self.settled.is_empty()
    }

    /// The gangs that began or ceased to wait, or whose tasks changed, since the last call.
    pub fn take_queue_log(&mut self) -> Vec<QueueEntry> {
        let mut log = std::mem::take(&mut self.settled);
        log.reserve(self.touched.len());
        for id in self.touched.drain(..) {
            let Some(entry) = self.gangs.get_mut(id) else { continue };
            let is_waiting = entry.is_waiting();
            if is_waiting {
                let info = entry.spec.info.clone();
                log.push(QueueEntry::Waiting(
                    id,
                    Arrival { info, time: entry.arrived, sequence: entry.sequence },
                ));
            } else if entry.is_queued {
                log.push(QueueEntry::Settled(id));
            }
            (entry.is_touched, entry.is_queued) = (false, is_waiting);
        }
        log
    }

    fn announce(&mut self, kind: EventKind) {
        self.log.push(Event { number: self.next_event, time: self.now, kind });
        self.next_event += 1;
    }

    /// Announces something that later placements may depend on, so they must come after it.
    fn announce_in_order(&mut self, kind: EventKind) {
        self.announce(kind);
        self.open_from = self.next_event;
    }

    /// Notes that the host changed what a gang has or needs. A placement in the making no longer holds.
    fn touch(&mut self, id: GangId) {
        self.break_promise(id);
        if !std::mem::replace(&mut self.gangs[id].is_touched, true) {
            self.touched.push(id);
        }
    }

    fn mark_dirty(&mut self, id: GangId) {
        if !std::mem::replace(&mut self.gangs[id].is_dirty, true) {
            self.dirty.push(id);
        }
    }
}
