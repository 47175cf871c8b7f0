//! What the page knows of each gang.

use posse::{GangState, Name, Reason, Seconds};
use posse_model::spec::GangSpec;
use posse_wire::views::seconds;
use serde::Serialize;

use super::amounts::{AmountList, Sum};
use crate::{GangReport, Report, Scenario};

/// Where a gang stands at the end. Each gang has one, so their counts add up.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Finished,
    Running,
    BelowMinimum,
    Waiting,
    Held,
    Cancelled,
    Failed,
}

impl Outcome {
    fn of(gang: &GangReport) -> Self {
        match (gang.state, &gang.reason) {
            (GangState::Finished, _) => Self::Finished,
            (GangState::Cancelled, _) => Self::Cancelled,
            (GangState::Failed, _) => Self::Failed,
            (GangState::Running, None) => Self::Running,
            (GangState::Running, Some(_)) => Self::BelowMinimum,
            (_, Some(Reason::OnHold | Reason::After { .. })) => Self::Held,
            _ => Self::Waiting,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct GangRow<'a> {
    name: &'a Name,
    queue: &'a Name,
    /// Each with the time at which the gang was moved out of it.
    former_queues: Vec<(Seconds, &'a Name)>,
    user: Option<&'a Name>,
    priority: i32,
    /// The level of which it needs one domain.
    within: Option<&'a Name>,
    /// Its tasks as it was submitted, and what they ask for.
    tasks: u32,
    amounts: usize,
    outcome: Outcome,
    arrived: Seconds,
    started: Option<Seconds>,
    ended: Option<Seconds>,
    waited: Seconds,
    /// The beginning and the end of each wait. One that goes on has no end.
    waits: Vec<(Seconds, Option<Seconds>)>,
    /// Why it waits at the end, or else why it last failed.
    why: Option<String>,
    expected_start: Option<Seconds>,
}

/// In the order of arrival.
pub(super) fn rows<'a>(
    scenario: &'a Scenario,
    report: &'a Report,
    amounts: &mut AmountList,
) -> Vec<GangRow<'a>> {
    let mut rows: Vec<GangRow<'a>> = report.gangs.iter().map(|gang| row(gang, report)).collect();
    for batch in &scenario.jobs {
        let info = batch.template.gang.info();
        let spec = GangSpec::from(batch.template.gang.clone());
        let mut asked = Sum::default();
        for role in &spec.roles {
            asked.add(role.needs_of(None).requests(), role.tasks().into());
        }
        let asked = amounts.place_of(asked);
        for name in batch.names(info.name()) {
            let Some(at) = report.positions.get(&name) else { continue };
            let row = &mut rows[*at];
            row.user = info.user();
            row.priority = info.priority();
            row.within = info.required_level();
            row.tasks = spec.tasks();
            row.amounts = asked;
        }
    }
    for change in &report.wait_changes {
        let waits = &mut rows[change.gang].waits;
        let time = seconds(change.time);
        if change.is_waiting {
            waits.push((time, None));
        } else if let Some((from, _)) = waits.pop()
            && from < time
        {
            waits.push((from, Some(time)));
        }
    }
    rows
}

/// What the report tells. The rest comes from the scenario.
fn row<'a>(gang: &'a GangReport, report: &Report) -> GangRow<'a> {
    let reason = gang.reason.as_ref().map(ToString::to_string);
    let forecast = report.forecast.as_ref().filter(|_| reason.is_some());
    GangRow {
        name: &gang.name,
        queue: &gang.queue,
        former_queues: gang.former_queues.iter().map(|(time, queue)| (seconds(*time), queue)).collect(),
        user: None,
        priority: 0,
        within: None,
        tasks: 0,
        amounts: 0,
        outcome: Outcome::of(gang),
        arrived: seconds(gang.arrived),
        started: gang.started.map(seconds),
        ended: gang.ended.map(seconds),
        waited: Seconds(gang.waited),
        waits: Vec::new(),
        why: reason.or_else(|| gang.failure.as_ref().map(ToString::to_string)),
        expected_start: forecast.and_then(|forecast| forecast.gang(&gang.name)?.start).map(seconds),
    }
}
