//! A scenario's outcome as flat rows.

use std::collections::HashMap;
use std::path::PathBuf;

use posse::{Config, GangState, Name, Seconds, Time, UsageBy, UsageQuery};
use posse_sim::{GangReport, Report, Simulator};
use posse_wire::views;
use pyo3::prelude::*;
use serde::Serialize;
use serde_json::Value;

use crate::convert::{ConfigSource, Row, refuse, to_json, to_python, usage_rows};

/// Times are seconds from the start.
#[derive(Serialize)]
struct GangRow<'a> {
    gang: &'a Name,
    queue: &'a Name,
    state: GangState,
    arrived: f64,
    started: Option<f64>,
    ended: Option<f64>,
    waited: f64,
    tasks: usize,
    evictions: u32,
    lost_runs: usize,
    reason: Option<String>,
    failure: Option<String>,
}

/// One task of one event.
#[derive(Serialize)]
struct EventRow {
    t: f64,
    r#type: Value,
    gang: Name,
    task: Name,
    role: Name,
    index: u32,
    node: Name,
    devices: Vec<u16>,
    named_devices: Vec<Name>,
    cause: Value,
    taker: Value,
}

#[derive(Serialize)]
struct ResourceRow<'a> {
    resource: &'a Name,
    capacity: f64,
    utilisation: f64,
    occupancy: f64,
    lost: f64,
    lost_hours: f64,
}

#[derive(Serialize)]
struct Tables<'a> {
    end: f64,
    gangs: Vec<GangRow<'a>>,
    events: Vec<EventRow>,
    usage: Vec<Row>,
    resources: Vec<ResourceRow<'a>>,
}

fn seconds(time: Time) -> f64 {
    Seconds::from(time).0.as_secs_f64()
}

fn gang_row(gang: &GangReport) -> GangRow<'_> {
    GangRow {
        gang: &gang.name,
        queue: &gang.queue,
        state: gang.state,
        arrived: seconds(gang.arrived),
        started: gang.started.map(seconds),
        ended: gang.ended.map(seconds),
        waited: gang.waited.as_secs_f64(),
        tasks: gang.tasks.len(),
        evictions: gang.evictions,
        lost_runs: gang.lost_runs.len(),
        reason: gang.reason.as_ref().map(ToString::to_string),
        failure: gang.failure.as_ref().map(ToString::to_string),
    }
}

fn event_rows(event: &posse::Event) -> impl Iterator<Item = EventRow> {
    let words = serde_json::to_value(views::Event::without_tasks(event)).unwrap_or_default();
    event.kind.tasks().iter().map(move |task| EventRow {
        t: seconds(event.time),
        r#type: words["type"].clone(),
        gang: task.gang().name().clone(),
        task: task.name(),
        role: task.role().clone(),
        index: task.index(),
        node: task.node().clone(),
        devices: task.devices().to_vec(),
        named_devices: task.grants().iter().map(|grant| grant.device.clone()).collect(),
        cause: words["cause"].clone(),
        taker: words["for"].clone(),
    })
}

fn resource_row(usage: &posse_sim::Usage) -> ResourceRow<'_> {
    ResourceRow {
        resource: &usage.resource,
        capacity: usage.capacity.thousandths() as f64 / 1000.0,
        utilisation: usage.utilisation,
        occupancy: usage.occupancy,
        lost: usage.lost,
        lost_hours: usage.lost_hours,
    }
}

fn raise(error: posse_sim::Error) -> PyErr {
    match error {
        posse_sim::Error::Runtime(error) => crate::convert::raise(error),
        bad_input => refuse(bad_input),
    }
}

/// The scenario is a path or a dict.
#[pyfunction]
pub(crate) fn simulate(
    py: Python<'_>,
    scenario: Bound<'_, PyAny>,
    config: Option<Bound<'_, PyAny>>,
    filters: HashMap<String, Py<PyAny>>,
) -> PyResult<Py<PyAny>> {
    let mut names: Vec<String> = filters.keys().cloned().collect();
    names.sort_unstable();
    let mut simulator = Simulator::new().registry(crate::filter::registry(filters));
    simulator = match config.as_ref().map(ConfigSource::read).transpose()? {
        Some(ConfigSource::File(path)) => simulator.config_file(&path).map_err(raise)?,
        Some(ConfigSource::Given(config)) => simulator.config(*config),
        None => simulator,
    };
    let scenario = match scenario.extract::<PathBuf>() {
        Ok(path) => simulator.scenario(&path),
        Err(_) => simulator.scenario_from_json(&to_json(&scenario).map_err(refuse)?.to_string()),
    };
    let scenario = scenario
        .map_err(raise)?
        .configured(|config| names.iter().map(String::as_str).fold(config, Config::plugin));
    let run = || simulator.run_with_usage(&scenario, UsageQuery::by(UsageBy::Gang));
    let (Report { end, gangs, events, usage: resources, .. }, usage) = py.detach(run).map_err(raise)?;
    let tables = Tables {
        end: seconds(end),
        gangs: gangs.iter().map(gang_row).collect(),
        events: events.iter().flat_map(event_rows).collect(),
        usage: usage_rows(&usage, UsageBy::Gang),
        resources: resources.iter().map(resource_row).collect(),
    };
    to_python(py, &tables)
}
