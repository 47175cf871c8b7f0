//! Runs as one HTML page.

mod shares;
mod timeline;

use posse::{GangState, Seconds};
use serde_json::{Value, json};

pub(crate) use shares::Shares;

use crate::{Error, Report, Scenario, Simulator};

const MAX_WAITING_LISTED: usize = 20;

/// A self-contained page with a timeline of gangs by node group, utilisation, lost work, queue shares and waits.
///
/// Several runs stand side by side, on the same scales.
#[derive(Clone, Debug)]
pub struct Page {
    title: String,
    runs: Vec<Value>,
}

impl Page {
    /// A page with no run yet.
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), runs: Vec::new() }
    }

    /// Runs a scenario as [`Simulator::run`] does, and adds it under a label.
    ///
    /// # Errors
    /// As for that.
    pub fn run(&mut self, label: &str, simulator: &Simulator, scenario: &Scenario) -> Result<Report, Error> {
        let mut shares = Shares::default();
        let report = simulator.run_sampling(scenario, Some(&mut shares))?;
        let resources = timeline::resources(scenario, &report);
        let count = |state| report.gangs.iter().filter(|gang| gang.state == state).count();
        let waiting =
            report.gangs.iter().filter_map(|gang| Some((&gang.name, gang.reason.as_ref()?.to_string())));
        let seconds = posse_wire::views::seconds;
        let gangs = report.gangs.iter().map(|gang| {
            let waited = gang.started.map(|_| Seconds(gang.waited));
            let lost: Vec<_> =
                gang.lost_runs.iter().map(|run| [run.started, run.ended].map(seconds)).collect();
            json!([gang.name, gang.queue, seconds(gang.arrived), waited, lost])
        });
        self.runs.push(json!({
            "label": label,
            "end": seconds(report.end),
            "notes": report.notes,
            "percentages": [],
            "finished": count(GangState::Finished),
            "running": count(GangState::Running),
            "waiting": count(GangState::Pending) + count(GangState::Admitted),
            "evictions": report.gangs.iter().map(|gang| u64::from(gang.evictions)).sum::<u64>(),
            "lost_runs": report.gangs.iter().map(|gang| gang.lost_runs.len()).sum::<usize>(),
            "usage": report.usage,
            "waits": report.waits(),
            "reasons": waiting.take(MAX_WAITING_LISTED).collect::<Vec<_>>(),
            "gangs": gangs.collect::<Value>(),
            "timeline": timeline::of(scenario, &report, &resources),
            "shares": shares.into_json(&report, &resources),
            "resources": resources,
        }));
        Ok(report)
    }

    /// Heads the last run's summary with figures in percent, and adds a note.
    pub(crate) fn add_percentages(&mut self, figures: &[(&str, f64)], note: &str) {
        if let Some(run) = self.runs.last_mut() {
            (run["percentages"], run["notes"]) = (json!(figures), json!([note]));
        }
    }

    /// The document.
    pub fn html(&self) -> String {
        const SCRIPT: &str =
            concat!(include_str!("chart.js"), include_str!("timeline.js"), include_str!("main.js"));
        let data = json!({"title": self.title, "runs": self.runs});
        posse_wire::page::page(
            "posse report",
            include_str!("body.html"),
            include_str!("style.css"),
            SCRIPT,
            &data,
        )
        .html
    }
}
