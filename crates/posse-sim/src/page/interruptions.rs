//! The times when a gang lost tasks: evictions, and the other events that can cost it its work.

use posse::{EventKind, Name, ReleaseCause, Seconds};
use posse_wire::views::seconds;
use serde::Serialize;
use serde_json::{Value, json};

use super::amounts::{AmountList, Sum};
use crate::Report;
use crate::report::taken;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Interruption<'a> {
    /// The places of its events in the report.
    #[serde(skip)]
    pub(super) events: Vec<usize>,
    time: Seconds,
    /// Gangs are given by their places in the order of arrival.
    gang: usize,
    taker: Option<usize>,
    is_eviction: bool,
    /// The word that the JSON output has for it.
    cause: Value,
    /// The tasks that went, and what they held.
    tasks: usize,
    amounts: usize,
    tasks_left: usize,
    /// By resource, the work of the run that this ended. It is empty if the gang ran on.
    lost_hours: Vec<(&'a Name, f64)>,
    /// When the gang next got tasks.
    placed_again: Option<Seconds>,
}

/// What has to be remembered of a gang from one event to the next.
#[derive(Clone, Default)]
struct Followed {
    tasks: usize,
    lost_runs: usize,
    /// Its interruptions since it last got tasks.
    unanswered: Vec<usize>,
}

/// In order of time.
pub(super) fn find<'a>(report: &'a Report, amounts: &mut AmountList) -> Vec<Interruption<'a>> {
    let mut found: Vec<Interruption<'a>> = Vec::new();
    let mut gangs = vec![Followed::default(); report.gangs.len()];
    for (at, event) in report.events.iter().enumerate() {
        if let EventKind::Placed { gang, tasks, .. } = &event.kind {
            let followed = &mut gangs[report.positions[gang]];
            followed.tasks += tasks.len();
            for earlier in followed.unanswered.drain(..) {
                found[earlier].placed_again = Some(seconds(event.time));
            }
        }
        let Some((name, tasks)) = taken(&event.kind) else { continue };
        let gang = report.positions[name];
        let followed = &mut gangs[gang];
        followed.tasks = followed.tasks.saturating_sub(tasks.len());
        let mut lost_hours = Vec::new();
        if followed.tasks == 0
            && let Some(run) = report.gangs[gang].lost_runs.get(followed.lost_runs)
        {
            followed.lost_runs += 1;
            lost_hours.extend(run.hours.iter().map(|(resource, hours)| (resource, *hours)));
        }
        let (cause, taker) = match &event.kind {
            EventKind::Evicted { cause, taker, .. } => (json!(cause), taker.as_ref()),
            EventKind::Released { cause, .. } | EventKind::Stopping { cause, .. } => {
                // A gang that is made smaller and runs on has come to no harm.
                if *cause == ReleaseCause::Resized && followed.tasks > 0 {
                    continue;
                }
                (json!(cause), None)
            }
            _ => continue,
        };
        let time = seconds(event.time);
        let is_eviction = matches!(event.kind, EventKind::Evicted { .. });
        // Nodes that are lost together are told of one by one, and are one blow to the gang.
        if let Some(earlier) = followed.unanswered.last().map(|last| &mut found[*last])
            && !is_eviction
            && (earlier.time, &earlier.cause) == (time, &cause)
        {
            earlier.events.push(at);
            earlier.tasks += tasks.len();
            earlier.tasks_left = followed.tasks;
            earlier.lost_hours = lost_hours;
            continue;
        }
        followed.unanswered.push(found.len());
        found.push(Interruption {
            events: vec![at],
            time,
            gang,
            taker: taker.and_then(|taker| report.positions.get(taker).copied()),
            is_eviction,
            cause,
            tasks: tasks.len(),
            amounts: 0,
            tasks_left: followed.tasks,
            lost_hours,
            placed_again: None,
        });
    }
    for interruption in &mut found {
        let tasks = interruption.events.iter().flat_map(|at| report.events[*at].kind.tasks());
        interruption.amounts = amounts.place_of(Sum::of_tasks(tasks));
    }
    found
}
