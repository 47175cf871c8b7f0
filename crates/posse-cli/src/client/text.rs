//! A server's answers for a terminal.

use std::fmt::{Formatter, Result};
use std::time::Duration;

use posse::Seconds;
use posse_input::printable;
use posse_wire::text::{MAX_ROWS, count, rest, table};
use posse_wire::views::{Amounts, Explanation, Forecast, Gang, GangRow, NamedQueue, Task};

use super::{Overview, Submitted};

fn line(f: &mut Formatter<'_>, text: &str) -> Result {
    writeln!(f, "{}", printable(text, 2000))
}

fn now() -> Duration {
    Seconds::from(posse::Time::now()).0
}

fn between(earlier: Duration, later: Duration) -> Seconds {
    Seconds(Duration::from_secs(later.saturating_sub(earlier).as_secs()))
}

fn gang_table<'a>(
    f: &mut Formatter<'_>,
    gangs: impl ExactSizeIterator<Item = &'a GangRow>,
    total: usize,
) -> Result {
    let row = |gang: &GangRow| {
        let (age, reason) = (between(gang.arrived.0, now()), gang.reason.clone().unwrap_or_default());
        [
            printable(&gang.name, 80),
            printable(&gang.queue, 80),
            gang.state.to_string(),
            age.to_string(),
            gang.running.to_string(),
            match (gang.outlook.expected_start, gang.outlook.forecast_at) {
                (Some(start), _) => format!("in {}", between(now(), start.0)),
                (None, Some(_)) => "not in sight".to_owned(),
                (None, None) => String::new(),
            },
            reason,
        ]
    };
    if gangs.len() > 0 {
        table(f, ["GANG", "QUEUE", "STATE", "AGE", "TASKS", "STARTS", "WHY IT WAITS"], gangs.map(row))?;
    }
    rest(f, total, "gangs")
}

fn task_table(f: &mut Formatter<'_>, title: &str, tasks: &[Task]) -> Result {
    let row = |task: &Task| {
        let named = task.grants.iter().map(|grant| grant.device.to_string());
        let devices: Vec<String> =
            task.devices.values().flatten().map(ToString::to_string).chain(named).collect();
        [task.name.to_string(), task.node.to_string(), devices.join(",")]
    };
    if !tasks.is_empty() {
        table(f, [title, "NODE", "DEVICES"], tasks.iter().take(MAX_ROWS).map(row))?;
    }
    rest(f, tasks.len(), "tasks")
}

pub(super) fn overview(overview: &Overview, f: &mut Formatter<'_>) -> Result {
    let states: Vec<String> =
        overview.states.iter().map(|(state, count)| format!("{count} {state}")).collect();
    line(
        f,
        &if states.is_empty() {
            "There are no gangs.".to_owned()
        } else {
            format!("Gangs: {}.", states.join(", "))
        },
    )?;
    gang_table(f, overview.gangs.iter(), overview.totals[0])?;
    let outlooks = || overview.gangs.iter().map(|gang| &gang.outlook);
    if let Some(made) = outlooks().find_map(|outlook| outlook.forecast_at) {
        let unknown = outlooks().filter_map(|outlook| outlook.ahead_without_estimates).max().unwrap_or(0);
        let unknown = if unknown > 0 {
            format!(", which takes up to {} with no estimate to run for ever", count(unknown, "gang"))
        } else {
            String::new()
        };
        writeln!(f, "The starts are from a forecast of {} ago{unknown}.", between(made.0, now()))?;
    }
    let listed = |amounts: &Amounts| {
        amounts.iter().map(|(name, amount)| format!("{name}={amount}")).collect::<Vec<_>>().join(" ")
    };
    let row = |NamedQueue { name, depth, figures, .. }: &NamedQueue| {
        let name = format!("{}{name}", "  ".repeat((*depth).min(32)));
        [
            name,
            figures.running.to_string(),
            figures.waiting.to_string(),
            listed(&figures.deserved),
            listed(&figures.allocated),
        ]
    };
    table(f, ["QUEUE", "RUNNING", "WAITING", "DESERVED", "USAGE"], overview.queues.iter().map(row))?;
    rest(f, overview.totals[1], "queues")?;
    overview.queues.iter().try_for_each(|queue| {
        queue.warnings.iter().try_for_each(|text| line(f, &format!("Warning: queue {}: {text}", queue.name)))
    })
}

pub(super) fn submitted(Submitted { nodes, gangs, first }: &Submitted, f: &mut Formatter<'_>) -> Result {
    let taken = [(*nodes, "node"), (*gangs, "gang")].into_iter().filter(|(number, _)| *number > 0);
    let taken: Vec<String> = taken.map(|(number, noun)| count(number, noun)).collect();
    writeln!(f, "The server has taken {}.", taken.join(" and "))?;
    gang_table(f, first.iter().map(|gang| &gang.row), first.len())?;
    if *gangs > first.len() {
        writeln!(f, "... and {} more; see `posse status`", gangs - first.len())
    } else {
        Ok(())
    }
}

pub(super) fn gang(
    Gang { row, tasks, draining, stops_at, retry_at, nodes, .. }: &Gang,
    f: &mut Formatter<'_>,
) -> Result {
    line(
        f,
        &format!(
            "{} in {} is {}. It arrived {} ago.",
            row.name,
            row.queue,
            row.state,
            between(row.arrived.0, now())
        ),
    )?;
    if let Some((started, ended)) = row.started.zip(row.ended) {
        let nodes = nodes.iter().map(|node| node.as_str()).collect::<Vec<_>>().join(", ");
        let (length, ago) = (between(started.0, ended.0), between(ended.0, now()));
        line(f, &format!("It ended {ago} ago, after a run of {length} on {}.", printable(&nodes, 400)))?;
    }
    if let Some(failure) = &row.failure {
        let attempts =
            if row.attempts > 1 { format!(" It has had {} attempts.", row.attempts) } else { String::new() };
        line(
            f,
            &format!(
                "Its last failure was {} ago: {}.{attempts}",
                between(failure.t.0, now()),
                failure.message
            ),
        )?;
    }
    let evicted = "Unless it is repaired, it is evicted";
    for (time, what) in
        [(stops_at, "Its time limit stops it"), (retry_at, "It is retried"), (&row.repair_by, evicted)]
    {
        time.iter().try_for_each(|time| line(f, &format!("{what} in {}.", between(now(), time.0))))?;
    }
    row.evicted.iter().try_for_each(|of| {
        line(f, &format!("It was last evicted {} ago: {}.", between(of.t.0, now()), of.message))
    })?;
    row.reason.iter().try_for_each(|reason| line(f, &format!("It waits: {reason}")))?;
    row.outlook.write(f, posse::Time::now())?;
    task_table(f, "TASK", tasks)?;
    task_table(f, "DRAINING TASK", draining)
}

pub(super) fn forecast(of: &Forecast, f: &mut Formatter<'_>) -> Result {
    writeln!(f, "This forecast is from {} ago, and knows of no later change.", between(of.time.0, now()))?;
    write!(f, "{of}")
}

pub(super) fn explanation(of: &Explanation, f: &mut Formatter<'_>) -> Result {
    let verdict = match (of.outcome.as_str(), &of.reason) {
        (_, Some(reason)) => format!("waits: {reason}"),
        ("fits", _) => "fits.".to_owned(),
        ("evicts", _) => "fits if others are evicted.".to_owned(),
        _ => "has nothing to place.".to_owned(),
    };
    line(f, &format!("{} {verdict}", of.gang))?;
    of.write_prospects(f, posse::Time::now())?;
    task_table(f, "TASK", &of.tasks)?;
    of.write_tables(f)
}
