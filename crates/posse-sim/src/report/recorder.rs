use std::collections::{HashMap, HashSet};

use std::time::Duration;

use posse::{Event, EventKind, GangState, Name, Posse, ReleaseCause, Time};

use super::{GangReport, Report, Usage};
use crate::{Error, Scenario};

/// Builds a report from the event stream.
#[derive(Default)]
pub(crate) struct Recorder {
    events: Vec<Event>,
    pub(crate) gangs: Vec<GangReport>,
    positions: HashMap<Name, usize>,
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
                evictions: 0,
                evicted: None,
            });
        }
        is_new
    }

    pub(crate) fn follow(&mut self, event: Event) {
        match &event.kind {
            EventKind::Placed { gang, tasks, .. } => {
                let gang = &mut self.gangs[self.positions[gang]];

                gang.started.get_or_insert(event.time);
                gang.tasks.extend_from_slice(tasks);
            }
            EventKind::Released { cause: ReleaseCause::Finished | ReleaseCause::Cancelled, .. } => {}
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
                let gang = &mut self.gangs[self.positions[gang]];
                (gang.state, gang.ended) = (*state, Some(event.time));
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
        usage: Vec<Usage>,
        scheduling: Duration,
    ) -> Result<Report, Error> {
        let Self { events, mut gangs, positions } = self;
        posse
            .reasons()
            .wait()?
            .into_iter()
            .for_each(|(gang, reason)| gangs[positions[&gang]].reason = Some(reason));
        let snapshot = posse.snapshot().wait()?;
        for status in snapshot.gangs {
            let gang = &mut gangs[positions[&status.name]];
            (gang.state, gang.evicted) = (status.state, status.evicted);
        }
        let queues = posse.queues().wait()?;
        let warnings = queues.iter().flat_map(|queue| {
            queue.warnings.iter().map(|warning| format!("Warning: queue {}: {warning}", queue.name))
        });
        Ok(Report {
            end,
            events,
            gangs,
            usage,
            scheduling,
            notes: scenario.notes.iter().cloned().chain(warnings).collect(),
            queues,
            positions,
            levels: scenario.config.levels().to_vec(),
            nodes: snapshot.nodes.into_iter().map(|node| (node.name().clone(), node)).collect(),
        })
    }
}
