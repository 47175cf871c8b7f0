//! Runs as one HTML page. The modules here gather the facts, and the files in `script/` show them.

mod amounts;
mod gangs;
mod interruptions;
mod reasons;
mod setup;
mod shares;
mod table;
mod timeline;

use posse::{Posse, Time};
use posse_wire::views::seconds;
use serde_json::{Value, json};

use crate::report::Recorder;
use crate::{Error, Report, Scenario, Simulator};
use amounts::AmountList;
use reasons::Reasons;
use shares::Shares;
use table::table;

/// The block keeps the script's names apart from those of the helpers that all of posse's pages share.
const SCRIPT: &str = concat!(
    "{\n",
    include_str!("script/format.js"),
    include_str!("script/data.js"),
    include_str!("script/view.js"),
    include_str!("script/tables.js"),
    include_str!("script/chart.js"),
    include_str!("script/summary.js"),
    include_str!("script/stacking.js"),
    include_str!("script/timeline.js"),
    include_str!("script/timeline-input.js"),
    include_str!("script/waits.js"),
    include_str!("script/evictions.js"),
    include_str!("script/usage.js"),
    include_str!("script/gang.js"),
    include_str!("script/main.js"),
    "}\n",
);

/// Asks the runtime, while a scenario runs, for what no event tells.
#[derive(Default)]
pub(crate) struct Sampler {
    shares: Shares,
    reasons: Reasons,
}

impl Sampler {
    /// What is found now holds until the `next` instant.
    pub(crate) fn after_instant(
        &mut self,
        now: Time,
        next: Option<Time>,
        recorder: &Recorder,
        posse: &Posse,
    ) -> posse::Result<()> {
        self.shares.after_instant(now, next, posse)?;
        self.reasons.after_instant(now, next, recorder, posse)
    }
}

/// A self-contained page that says what was run, who waited and why, who was evicted, and who used what.
///
/// Several runs are compared, on the same scales.
#[derive(Clone, Debug)]
pub struct Page {
    title: String,
    command: Option<String>,
    runs: Vec<Value>,
}

impl Page {
    /// A page with no run yet.
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), command: None, runs: Vec::new() }
    }

    /// States the command that makes this page, so that a reader can run it again.
    #[must_use]
    pub fn command(self, command: impl Into<String>) -> Self {
        Self { command: Some(command.into()), ..self }
    }

    /// Runs a scenario as [`Simulator::run`] does, and adds it under a label.
    ///
    /// # Errors
    /// As for that.
    pub fn run(&mut self, label: &str, simulator: &Simulator, scenario: &Scenario) -> Result<Report, Error> {
        let mut sampler = Sampler::default();
        let report = simulator.run_sampling(scenario, Some(&mut sampler))?;
        let mut amounts = AmountList::default();
        let interruptions = interruptions::find(&report, &mut amounts);
        self.runs.push(json!({
            "label": label,
            "end": seconds(report.end),
            "notes": report.notes,
            "percentages": [],
            "setup": setup::of(scenario, &report),
            "usage": report.usage,
            "parents": report.queues.iter().map(|queue| (&queue.name, &queue.parent)).collect::<Vec<_>>(),
            "gangs": table(gangs::rows(scenario, &report, &mut amounts)),
            "spans": table(timeline::spans(&report, &interruptions, &mut amounts)),
            "capacity": table(timeline::capacity(scenario, &report, &mut amounts)),
            "interruptions": table(&interruptions),
            "reasons": sampler.reasons.finish(report.end),
            "deserved": sampler.shares.finish(&report),
            "amounts": amounts.into_json(),
        }));
        Ok(report)
    }

    /// Heads the last run's summary with figures in percent, and adds a note.
    pub(crate) fn add_percentages(&mut self, figures: &[(&str, f64)], note: &str) {
        let Some(run) = self.runs.last_mut() else { return };
        run["percentages"] = json!(figures);
        if let Some(notes) = run["notes"].as_array_mut() {
            notes.push(note.into());
        }
    }

    /// The document.
    pub fn html(&self) -> String {
        let data = json!({
            "title": self.title,
            "command": self.command,
            "version": env!("CARGO_PKG_VERSION"),
            "defaults": setup::settings(&posse::Config::default()),
            "runs": self.runs,
        });
        let (body, style) = (include_str!("body.html"), include_str!("style.css"));
        posse_wire::page::page("posse report", body, style, SCRIPT, &data).html
    }
}
