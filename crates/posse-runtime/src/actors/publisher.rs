//! Makes the record's log visible: in the status table, to tickets and to subscribers.

use std::collections::BTreeMap;
use std::sync::Arc;

use dashmap::DashMap;
use foldhash::{HashMap, HashSet};
use posse_engine::api::{Event, EventKind, GangState, GangStatus, Origin, ReleaseCause};
use posse_engine::{Published, Record};
use posse_model::Name;
use posse_model::cluster::{PlacedTask, PlacementId, Seat};
use posse_model::spec::TaskKey;
use tokio::sync::{mpsc, watch};

use crate::events::{self, Events, Subscriber};
use crate::metrics::Meters;
use crate::ticket::{Fate, Notice};
use crate::usage::UsageLog;

/// What hosts read without a message. Up to half of the table is empty, so the statuses are boxed.
pub(crate) type Statuses = DashMap<Name, Box<Published>, foldhash::fast::RandomState>;

/// The tickets of one gang, and the placements that they have been given.
#[derive(Default)]
struct Watchers {
    tickets: Vec<mpsc::UnboundedSender<Notice>>,
    placements: Vec<Watched>,
}

struct Watched {
    id: PlacementId,
    /// Those that are on their nodes.
    tasks: HashSet<TaskKey>,
    fate: watch::Sender<Fate>,
}

impl Watched {
    fn own<'a>(&self, tasks: &'a [PlacedTask]) -> Vec<&'a PlacedTask> {
        tasks
            .iter()
            .filter(|task| task.placement() == self.id && self.tasks.contains(&Seat::of(task).key))
            .collect()
    }

    /// Tasks that finish interrupt nothing, and their placement is watched until its gang ends.
    fn update(&self, cause: Option<ReleaseCause>, evicted: Vec<&PlacedTask>) {
        self.fate.send_modify(|fate| {
            (fate.interruption, fate.is_over) = (fate.interruption.or(cause), self.tasks.is_empty());
            fate.evicted.extend(evicted.into_iter().cloned());
        });
    }

    fn is_of_use(&self) -> bool {
        (!self.tasks.is_empty() || self.fate.borrow().interruption.is_none()) && !self.fate.is_closed()
    }
}

impl Watchers {
    fn notice(
        &mut self,
        id: PlacementId,
        tasks: Arc<[PlacedTask]>,
        is_new: bool,
        evicted: Vec<PlacedTask>,
    ) -> Notice {
        let interruption = evicted.first().map(|_| ReleaseCause::Evicted);
        let (sender, fate) = watch::channel(Fate { interruption, evicted, is_over: false });
        self.placements.push(Watched {
            id,
            tasks: tasks.iter().map(|task| Seat::of(task).key).collect(),
            fate: sender,
        });
        Notice::Placed { id, tasks, is_new, fate }
    }

    fn tell_to_stop(&self, tasks: &[PlacedTask], cause: ReleaseCause) {
        for watched in &self.placements {
            let mut own = watched.own(tasks);
            let told: HashSet<TaskKey> =
                watched.fate.borrow().evicted.iter().map(|task| Seat::of(task).key).collect();
            own.retain(|task| !told.contains(&Seat::of(task).key));
            watched.update(own.first().map(|_| cause), own);
        }
    }

    /// False once nobody is listening.
    fn follow(&mut self, event: &EventKind) -> bool {
        match event {
            EventKind::Admitted { .. } => self.tickets.retain(|ticket| ticket.send(Notice::Admitted).is_ok()),
            EventKind::Placed { placement, tasks, origin, .. } => {
                let notice = self.notice(
                    *placement,
                    tasks.as_slice().into(),
                    *origin == Origin::Scheduled,
                    Vec::new(),
                );
                self.tickets.retain(|ticket| ticket.send(notice.clone()).is_ok());
            }
            EventKind::Evicted { tasks, .. } => self.tell_to_stop(tasks, ReleaseCause::Evicted),
            EventKind::Stopping { tasks, cause, .. } => self.tell_to_stop(tasks, *cause),
            EventKind::Released { cause, tasks, .. } => {
                for watched in &mut self.placements {
                    let own = watched.own(tasks);
                    own.iter().for_each(|task| _ = watched.tasks.remove(&Seat::of(task).key));
                    watched.update(
                        Some(*cause).filter(|cause| !own.is_empty() && *cause != ReleaseCause::Finished),
                        Vec::new(),
                    );
                }
            }
            EventKind::Ended { state, .. } => {
                let cause = match state {
                    GangState::Finished => ReleaseCause::Finished,
                    GangState::Failed => ReleaseCause::Failed,
                    _ => ReleaseCause::Cancelled,
                };
                self.placements.drain(..).for_each(|watched| {
                    Watched { tasks: HashSet::default(), ..watched }.update(Some(cause), Vec::new())
                });
                self.tickets.drain(..).for_each(|ticket| drop(ticket.send(Notice::Ended)));
            }
            _ => {}
        }
        self.placements.retain(Watched::is_of_use);
        !self.tickets.is_empty() || !self.placements.is_empty()
    }
}

pub(crate) struct Publisher {
    statuses: Arc<Statuses>,
    meters: Meters,
    pub(super) usage: Option<UsageLog>,
    watchers: HashMap<Name, Watchers>,
    subscribers: Vec<Subscriber>,
    event_buffer: usize,
}

impl Publisher {
    pub(crate) fn new(
        statuses: Arc<Statuses>,
        meters: Meters,
        usage: Option<UsageLog>,
        event_buffer: usize,
    ) -> Self {
        Self { statuses, meters, usage, watchers: HashMap::default(), subscribers: Vec::new(), event_buffer }
    }

    /// Statuses go first, so that whoever hears of an event finds its effect.
    pub(crate) fn publish(&mut self, record: &mut Record) {
        record.take_statuses(|gang, status| match status {
            Some(status) => match self.statuses.entry(gang) {
                dashmap::Entry::Occupied(mut known) => **known.get_mut() = status,
                dashmap::Entry::Vacant(vacant) => drop(vacant.insert(Box::new(status))),
            },
            None => drop(self.statuses.remove(&gang)),
        });
        let events = record.take_events();
        self.count(record, &events);
        if let Some(usage) = &mut self.usage {
            events.iter().for_each(|event| usage.follow(event));
        }
        for Event { kind, .. } in &events {
            tracing::trace!(event = ?kind);
            if let EventKind::Admitted { gang, .. }
            | EventKind::Placed { gang, .. }
            | EventKind::Evicted { gang, .. }
            | EventKind::Stopping { gang, .. }
            | EventKind::Released { gang, .. }
            | EventKind::Ended { gang, .. } = kind
                && self.watchers.get_mut(gang).is_some_and(|watchers| !watchers.follow(kind))
            {
                self.watchers.remove(gang);
            }
        }
        if !events.is_empty() && !self.subscribers.is_empty() {
            let events = Arc::new(events);
            self.subscribers.retain(|subscriber| subscriber.send(&events, self.event_buffer));
        }
    }

    fn count(&self, record: &mut Record, events: &[Event]) {
        let mut metrics = self.meters.lock();
        record.take_waits().for_each(|wait| metrics.waits.add(wait));
        for event in events {
            match &event.kind {
                EventKind::Placed { origin: Origin::Scheduled, tasks, .. } => {
                    metrics.placed_tasks += tasks.len() as u64
                }
                EventKind::Evicted { cause, tasks, .. } => {
                    *metrics.evicted_tasks.entry(*cause).or_default() += tasks.len() as u64
                }
                _ => {}
            }
        }
    }

    pub(super) fn subscribe(&mut self) -> Events {
        let (subscriber, events) = events::channel();
        self.subscribers.retain(Subscriber::has_reader);
        self.subscribers.push(subscriber);
        events
    }

    /// Starts a ticket with the placements that the gang has now.
    pub(super) fn watch(
        &mut self,
        gang: Name,
        status: Option<GangStatus>,
        was_admitted: bool,
    ) -> mpsc::UnboundedReceiver<Notice> {
        let (ticket, notices) = mpsc::unbounded_channel();
        let Some(status) = status.filter(|status| !status.state.has_ended()) else {
            let _ = ticket.send(Notice::Ended);
            return notices;
        };
        if was_admitted {
            let _ = ticket.send(Notice::Admitted);
        }
        let mut placements: BTreeMap<PlacementId, Vec<PlacedTask>> = BTreeMap::new();
        status
            .tasks
            .into_iter()
            .chain(status.draining.iter().cloned())
            .for_each(|task| placements.entry(task.placement()).or_default().push(task));
        let watchers = self.watchers.entry(gang).or_default();
        for (id, tasks) in placements {
            let evicted = status.draining.iter().filter(|task| task.placement() == id).cloned().collect();
            let _ = ticket.send(watchers.notice(id, tasks.into(), false, evicted));
        }
        watchers.tickets.retain(|ticket| !ticket.is_closed());
        watchers.placements.retain(Watched::is_of_use);
        watchers.tickets.push(ticket);
        notices
    }
}
