use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::Duration;

use posse::{EventKind, EvictionCause, GangState, Name, PlacedTask, Time};
use posse_input::printable;
use posse_wire::text::{MAX_ROWS, rest, rounded, table};

use super::losses::{shown_hours, shown_work};
use super::{GangReport, Report, seconds};

const MAX_NODES_LISTED: usize = 4;

impl Report {
    /// The narrowest domain that holds all of a gang's latest tasks, their nodes, and any named devices.
    pub(super) fn whereabouts(&self, gang: &GangReport) -> String {
        let tasks = &gang.tasks;
        // A node that gets other labels once the gang has ended does not change where the gang ran.
        let last_ran = match gang.ended {
            Some(ended) => Time::ZERO + seconds(ended).0.saturating_sub(Duration::from_millis(1)),
            None => self.end,
        };
        let last_ran = last_ran.max(gang.started.unwrap_or_default());
        let mut seen = HashSet::new();
        let nodes: Vec<&Name> =
            tasks.iter().map(PlacedTask::node).filter(|node| seen.insert(*node)).collect();
        let shared = self.levels.iter().enumerate().map_while(|(depth, level)| {
            let mut values = nodes.iter().map(|node| self.nodes.label(node, depth, last_ran));
            let first = values.next()??;
            values.all(|value| value == Some(first)).then(|| format!("{level}={first}"))
        });
        let domain = shared.collect::<Vec<_>>().join(" ");
        let listed = nodes
            .iter()
            .take(MAX_NODES_LISTED)
            .map(|node| printable(node, 24))
            .collect::<Vec<_>>()
            .join(", ");
        let more = if nodes.len() > MAX_NODES_LISTED {
            format!(" and {} more", nodes.len() - MAX_NODES_LISTED)
        } else {
            String::new()
        };
        let granted: Vec<&Name> =
            tasks.iter().flat_map(PlacedTask::grants).map(|grant| &grant.device).collect();
        let devices = match granted.len() {
            0 => String::new(),
            1..=MAX_NODES_LISTED => {
                format!(
                    " ({})",
                    granted.iter().map(|name| printable(name, 24)).collect::<Vec<_>>().join(", ")
                )
            }
            many => format!(" ({many} devices)"),
        };
        format!("{domain}{}{listed}{more}{devices}", if domain.is_empty() { "" } else { ": " })
    }

    fn write_headline(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut states: BTreeMap<GangState, usize> = BTreeMap::new();
        self.gangs.iter().for_each(|gang| *states.entry(gang.state).or_default() += 1);
        let states: Vec<String> = states.iter().map(|(state, count)| format!("{count} {state}")).collect();
        let gangs = if states.is_empty() { "no gangs".to_owned() } else { states.join(", ") };
        let nodes = self.nodes.present();
        writeln!(
            f,
            "At {}, on {nodes} node{}: {gangs}.",
            seconds(self.end),
            if nodes == 1 { "" } else { "s" }
        )?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }

    fn write_started(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let started: Vec<_> = self.gangs.iter().filter(|gang| gang.started.is_some()).collect();
        let row = |gang: &&GangReport| {
            let [arrived, waited] =
                [seconds(gang.arrived).0, gang.waited].map(|time| rounded(time).to_string());
            [
                gang.name.to_string(),
                gang.state.to_string(),
                arrived,
                waited,
                gang.tasks.len().to_string(),
                self.whereabouts(gang),
            ]
        };
        if !started.is_empty() {
            table(
                f,
                ["GANG", "STATE", "ARRIVED", "WAITED", "TASKS", "WHERE"],
                started.iter().take(MAX_ROWS).map(row),
            )?;
        }
        rest(f, started.len(), "gangs")
    }

    fn write_evictions(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let evictions = self.events.iter().filter_map(|event| {
            let EventKind::Evicted { gang, cause, taker, tasks, .. } = &event.kind else { return None };
            let why = match (cause, taker) {
                (EvictionCause::Preempt, Some(taker)) => format!("preempted by {taker}"),
                (EvictionCause::Move, Some(taker)) => format!("moved for {taker}"),
                (_, Some(taker)) => format!("reclaimed for {taker}"),
                (_, None) => "not repaired in time".to_owned(),
            };
            Some([gang.to_string(), rounded(seconds(event.time).0).to_string(), tasks.len().to_string(), why])
        });
        let count = evictions.clone().count();
        if count > 0 {
            table(f, ["EVICTED", "AT", "TASKS", "WHY"], evictions.take(MAX_ROWS))?;
        }
        rest(f, count, "evictions")
    }

    fn write_failures(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ended =
            self.gangs.iter().filter(|gang| matches!(gang.state, GangState::Failed | GangState::Cancelled));
        let rows: Vec<_> = ended
            .filter_map(|gang| Some([gang.name.to_string(), gang.failure.as_ref()?.to_string()]))
            .collect();
        if !rows.is_empty() {
            table(f, ["DID NOT FINISH", "WHY"], rows.iter().take(MAX_ROWS).cloned())?;
        }
        rest(f, rows.len(), "gangs that did not finish")
    }

    fn write_losses(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gangs: Vec<_> = self.gangs.iter().filter(|gang| !gang.lost_runs.is_empty()).collect();
        let row = |gang: &&GangReport| {
            [gang.name.to_string(), gang.lost_runs.len().to_string(), shown_work(&gang.lost_runs)]
        };
        if !gangs.is_empty() {
            table(f, ["STARTS OVER", "TIMES", "LOST WORK"], gangs.iter().take(MAX_ROWS).map(row))?;
        }
        rest(f, gangs.len(), "gangs that lost work")
    }

    /// Gangs of one queue with the same reason share a row.
    fn write_waiting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut by_reason: BTreeMap<(String, &Name), (usize, usize)> = BTreeMap::new();
        for (at, reason) in
            self.gangs.iter().enumerate().filter_map(|(at, gang)| Some((at, gang.reason.as_ref()?)))
        {
            by_reason.entry((reason.to_string(), &self.gangs[at].queue)).or_insert((at, 0)).1 += 1;
        }
        let mut rows: Vec<_> =
            by_reason.into_iter().map(|((reason, _), (first, count))| (first, count, reason)).collect();
        rows.sort_unstable();
        let row = |(first, count, reason): &(usize, usize, String)| {
            let others = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            let GangReport { name, queue, .. } = &self.gangs[*first];
            let queue = if self.queues.len() > 1 { format!(" in {queue}") } else { String::new() };
            [format!("{name}{others}{queue}"), reason.clone()]
        };
        if !rows.is_empty() {
            table(f, ["WAITING", "WHY"], rows.iter().take(MAX_ROWS).map(row))?;
        }
        rest(f, rows.len(), "reasons")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_headline(f)?;
        self.write_started(f)?;
        self.write_evictions(f)?;
        self.write_failures(f)?;
        self.write_losses(f)?;
        self.write_waiting(f)?;
        self.forecast
            .iter()
            .try_for_each(|forecast| write!(f, "{}", posse_wire::views::Forecast::of(forecast)))?;
        self.write_queues(f)?;
        if !self.usage.is_empty() {
            let rows = self.usage.iter().map(|usage| {
                let in_use = format!("{:#} of {:#}", usage.allocated, usage.capacity);
                let [kept, lost] =
                    [usage.utilisation, usage.lost].map(|part| format!("{:.1}%", part * 100.0));
                let hours = format!("{} {}-hours", shown_hours(usage.lost_hours), usage.resource);
                [usage.resource.to_string(), kept, format!("{lost} ({hours})"), in_use]
            });
            table(f, ["RESOURCE", "UTILISATION", "LOST WORK", "IN USE AT THE END"], rows)?;
        }
        let Some(waits) = self.waits() else { return Ok(()) };
        let [mean, p50, p90, p99, max] =
            [waits.mean, waits.p50, waits.p90, waits.p99, waits.max].map(|wait| rounded(wait.0));
        writeln!(
            f,
            "\nWaits of the {} that started: mean {mean}, p50 {p50}, p90 {p90}, p99 {p99}, max {max}.",
            waits.gangs
        )
    }
}
