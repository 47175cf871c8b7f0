use std::collections::{HashMap, HashSet};

use std::time::Duration;

use posse::{Event, EventKind, GangState, Name, Posse, ReleaseCause, Time};

use super::{GangReport, Meter, NodeHistory, Report, losses};
use crate::{Error, Scenario};

/// A gang fell below its minimum, or stopped being below it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitChange {
    pub(crate) time: Time,
    /// The gang's place in the order of arrival.
    pub(crate) gang: usize,
    pub(crate) is_waiting: bool,
}

/// Builds a report from the event stream.
#[derive(Default)]
pub(crate) struct Recorder {
    events: Vec<Event>,
    pub(crate) gangs: Vec<GangReport>,
    positions: HashMap<Name, usize>,
    /// For each gang that is below its minimum, since when.
    waiting_since: Vec<Option<Time>>,
    pub(crate) wait_changes: Vec<WaitChange>,
    nodes: NodeHistory,
    /// The nodes that have joined, changed or left in this instant.
    changed_nodes: Vec<Name>,
}

impl Recorder {
    /// False if the gang is recorded already.
    pub(crate) fn add(&mut self, name: &Name, queue: &Name, now: Time, state: GangState) -> bool {
        let is_new = *self.positions.entry(name.clone()).or_insert(self.gangs.len()) == self.gangs.len();
        if is_new {
            let ended = state.has_ended().then_some(now);
            self.gangs.push(GangReport {
                name: name.clone(),
                queue: queue.clone(),
                state,
                arrived: now,
                started: None,
                ended,
                tasks: Vec::new(),
                reason: None,
                failure: None,
                evictions: 0,
                evicted: None,
                waited: Duration::ZERO,
                lost_runs: Vec::new(),
                former_queues: Vec::new(),
            });
            self.waiting_since.push(None);
            self.set_waiting(name, now, ended.is_none());
        }
        is_new
    }

    pub(crate) fn state_of(&self, gang: &Name) -> Option<GangState> {
        Some(self.gangs[*self.positions.get(gang)?].state)
    }

    /// Notes whether a gang is below its minimum from now on.
    pub(crate) fn set_waiting(&mut self, gang: &Name, now: Time, is_waiting: bool) {
        let at = self.positions[gang];
        if self.waiting_since[at].is_some() != is_waiting {
            self.wait_changes.push(WaitChange { time: now, gang: at, is_waiting });
        }
        if let Some(since) = std::mem::replace(&mut self.waiting_since[at], is_waiting.then_some(now)) {
            self.gangs[at].waited += now - since;
        }
    }

    /// Events name a node and do not tell its labels, so the runtime is asked at the end of the instant.
    pub(crate) fn note_nodes(&mut self, now: Time, posse: &Posse) -> Result<(), Error> {
        if self.changed_nodes.is_empty() {
            return Ok(());
        }
        let cluster = posse.cluster().wait()?;
        for name in self.changed_nodes.drain(..) {
            let node = cluster.find(&name).map(|id| cluster.node(id));
            self.nodes.note(now, name, node, cluster.levels());
        }
        Ok(())
    }

    pub(crate) fn follow(&mut self, event: Event) {
        match &event.kind {
            EventKind::Placed { gang, tasks, .. } => {
                let gang = &mut self.gangs[self.positions[gang]];

                gang.started.get_or_insert(event.time);
                gang.tasks.extend_from_slice(tasks);
            }
            EventKind::Released {
                cause:
                    ReleaseCause::Finished
                    | ReleaseCause::Cancelled
                    | ReleaseCause::TimeLimit
                    | ReleaseCause::Stopped,
                ..
            }
            | EventKind::Stopping { .. } => {}
            EventKind::Edited { gang, info, .. } => {
                let gang = &mut self.gangs[self.positions[gang]];
                if gang.queue != *info.queue() {
                    let former = std::mem::replace(&mut gang.queue, info.queue().clone());
                    gang.former_queues.push((event.time, former));
                }
                return;
            }
            EventKind::NodeUpdated { node, .. } | EventKind::NodeRemoved { node, .. } => {
                self.changed_nodes.push(node.clone());
                return;
            }
            EventKind::Released { cause: ReleaseCause::Evicted, gang, tasks, .. } => {
                // With no grace time, the eviction has said it all.
                if tasks.iter().all(|task| task.gang().grace().is_zero()) {
                    return;
                }
                // Tasks that stop together are released one by one.
                if let Some(Event {
                    time,
                    kind: EventKind::Released { cause: ReleaseCause::Evicted, gang: of, tasks: earlier, .. },
                    ..
                }) = self.events.last_mut()
                    && (*time, &*of) == (event.time, gang)
                {
                    return earlier.extend_from_slice(tasks);
                }
            }
            EventKind::Evicted { gang, tasks, .. } | EventKind::Released { gang, tasks, .. } => {
                let gang = &mut self.gangs[self.positions[gang]];
                gang.evictions += u32::from(matches!(event.kind, EventKind::Evicted { .. }));
                let released: HashSet<_> =
                    tasks.iter().map(|task| (task.role().clone(), task.index())).collect();
                gang.tasks.retain(|task| !released.contains(&(task.role().clone(), task.index())));
            }
            EventKind::Ended { gang, state, .. } => {
                self.set_waiting(gang, event.time, false);
                let gang = &mut self.gangs[self.positions[gang]];
                (gang.state, gang.ended) = (*state, gang.ended.or(Some(event.time)));
                return;
            }
            _ => return,
        }
        self.events.push(event);
    }

    /// Asks the runtime for what no event tells.
    pub(crate) fn into_report(
        self,
        scenario: &Scenario,
        posse: &Posse,
        end: Time,
        meter: &Meter,
        scheduling: Duration,
    ) -> Result<Report, Error> {
        let Self { events, mut gangs, positions, waiting_since, wait_changes, nodes, .. } = self;
        for (gang, since) in gangs.iter_mut().zip(waiting_since) {
            gang.waited += end - since.unwrap_or(end);
        }
        let lost = losses::find(&events, |gang, run| gangs[positions[gang]].lost_runs.push(run));
        posse
            .reasons()
            .wait()?
            .into_iter()
            .for_each(|(gang, reason)| gangs[positions[&gang]].reason = Some(reason));
        let snapshot = posse.snapshot().wait()?;
        for status in snapshot.gangs {
            let gang = &mut gangs[positions[&status.name]];
            (gang.state, gang.evicted, gang.failure) = (status.state, status.evicted, status.failure);
        }
        let queues = posse.queues().wait()?;
        let warnings = queues.iter().flat_map(|queue| {
            queue.warnings.iter().map(|warning| format!("Warning: queue {}: {warning}", queue.name))
        });
        Ok(Report {
            end,
            events,
            gangs,
            usage: meter.usage(&lost),
            scheduling,
            forecast: None,
            notes: scenario.notes.iter().cloned().chain(warnings).collect(),
            queues,
            positions,
            levels: scenario.config.levels().to_vec(),
            nodes,
            wait_changes,
        })
    }
}
