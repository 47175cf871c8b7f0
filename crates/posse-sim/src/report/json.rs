use std::collections::BTreeMap;

use posse::{Event, EventKind, EvictionCause, GangState, Name, PlacedTask, Reason, ReleaseCause, Seconds};
use posse_wire::views;
use serde::{Serialize, Serializer};

use super::{GangReport, LostRun, Report, Usage, Waits, seconds};

/// Serializes as a list without being collected first.
struct List<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for List<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

#[derive(Serialize)]
pub(super) struct TaskJson<'a> {
    role: &'a Name,
    index: u32,
    node: &'a Name,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    devices: BTreeMap<&'a Name, &'a [u16]>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    grants: &'a [posse::Grant],
}

pub(super) fn task_json(task: &PlacedTask) -> TaskJson<'_> {
    let devices = task.device_resource().map(|resource| (resource, task.devices()));
    TaskJson {
        role: task.role(),
        index: task.index(),
        node: task.node(),
        devices: devices.into_iter().collect(),
        grants: task.grants(),
    }
}

#[derive(Serialize)]
struct EventJson<'a, T> {
    t: Seconds,
    r#type: &'static str,
    gang: &'a Name,
    tasks: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<CauseJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#for: Option<&'a Name>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum CauseJson {
    Evicted(EvictionCause),
    Released(ReleaseCause),
}

fn event_json(event: &Event) -> Option<impl Serialize> {
    let (r#type, gang, tasks, cause, r#for) = match &event.kind {
        EventKind::Placed { gang, tasks, .. } => ("placed", gang, tasks, None, None),
        EventKind::Evicted { gang, tasks, cause, taker, .. } => {
            ("evicted", gang, tasks, Some(CauseJson::Evicted(*cause)), taker.as_ref())
        }
        EventKind::Released { gang, tasks, cause: ReleaseCause::Evicted | ReleaseCause::Stopped, .. } => {
            ("drained", gang, tasks, None, None)
        }
        EventKind::Released { gang, tasks, cause, .. } | EventKind::Stopping { gang, tasks, cause, .. } => {
            ("released", gang, tasks, Some(CauseJson::Released(*cause)), None)
        }
        _ => return None,
    };
    Some(EventJson {
        t: seconds(event.time),
        r#type,
        gang,
        tasks: List(tasks.iter().map(task_json)),
        cause,
        r#for,
    })
}

#[derive(Serialize)]
pub(super) struct GangJson<'a> {
    state: GangState,
    arrived: Seconds,
    #[serde(skip_serializing_if = "Option::is_none")]
    started: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended: Option<Seconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason_detail: Option<&'a Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<String>,
    /// Left out without a forecast, and null for never.
    #[serde(skip_serializing_if = "Option::is_none")]
    expected_start: Option<Option<Seconds>>,
    evictions: u32,
    waited: Seconds,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lost_runs: Vec<LostRunJson<'a>>,
}

#[derive(Serialize)]
struct LostRunJson<'a> {
    started: Seconds,
    ended: Seconds,
    hours: &'a BTreeMap<Name, f64>,
}

fn lost_run_json(run: &LostRun) -> LostRunJson<'_> {
    LostRunJson { started: seconds(run.started), ended: seconds(run.ended), hours: &run.hours }
}

pub(super) fn gang_json(gang: &GangReport) -> GangJson<'_> {
    GangJson {
        state: gang.state,
        arrived: seconds(gang.arrived),
        started: gang.started.map(seconds),
        ended: gang.ended.map(seconds),
        reason: gang.reason.as_ref().map(Reason::to_string),
        reason_detail: gang.reason.as_ref(),
        failure: gang.failure.as_ref().map(ToString::to_string),
        expected_start: None,
        evictions: gang.evictions,
        waited: Seconds(gang.waited),
        lost_runs: gang.lost_runs.iter().map(lost_run_json).collect(),
    }
}

fn gangs_by_name<S: Serializer>(report: &Report, serializer: S) -> Result<S::Ok, S::Error> {
    let with_start = |gang: &'_ GangReport| {
        report
            .forecast
            .as_ref()
            .and_then(|forecast| forecast.gang(&gang.name))
            .map(|of| of.start.map(seconds))
    };
    serializer.collect_map(
        report
            .gangs
            .iter()
            .map(|gang| (&gang.name, GangJson { expected_start: with_start(gang), ..gang_json(gang) })),
    )
}

#[derive(Serialize)]
struct Summary<'a> {
    end: Seconds,
    waits: Option<Waits>,
    usage: &'a [Usage],
    notes: &'a [String],
}

#[derive(Serialize)]
struct Stats {
    schedule_seconds: f64,
}

#[derive(Serialize)]
struct ReportJson<'a, E> {
    events: E,
    #[serde(serialize_with = "gangs_by_name")]
    gangs: &'a Report,
    queues: BTreeMap<&'a Name, views::Queue>,
    summary: Summary<'a>,
    stats: Stats,
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = ReportJson {
            events: List(self.events.iter().filter_map(event_json)),
            gangs: self,
            queues: self.queues.iter().map(|queue| (&queue.name, views::Queue::of(queue))).collect(),
            summary: Summary {
                end: seconds(self.end),
                waits: self.waits(),
                usage: &self.usage,
                notes: &self.notes,
            },
            stats: Stats { schedule_seconds: self.scheduling.as_secs_f64() },
        };
        json.serialize(serializer)
    }
}
