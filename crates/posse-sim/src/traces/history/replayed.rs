//! Runs a log that has been read.

use std::fmt;

use posse_wire::text::rounded;
use serde::Serialize;

use super::waits::{ComparedWaits, Recorded};
use crate::{Error, Page, Report, Scenario, Simulator, Waits};

/// A log as a scenario, with the waits that its jobs really had.
#[derive(Clone, Debug)]
pub struct History {
    pub(super) scenario: Scenario,
    pub(super) recorded: Vec<Recorded>,
}

/// The outcome of a replay. It displays and serializes as its report does, with the waits added.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    /// What posse did.
    #[serde(flatten)]
    pub report: Report,
    /// The recorded waits beside posse's, if the log has any.
    pub compared_waits: Option<ComparedWaits>,
}

impl History {
    /// The jobs and the nodes, for any other use of a scenario.
    pub fn scenario(&self) -> &Scenario {
        &self.scenario
    }

    /// Runs the jobs under posse.
    ///
    /// # Errors
    /// As for [`Simulator::run`].
    pub fn replay(&self, simulator: &Simulator) -> Result<Replayed, Error> {
        simulator.run(&self.scenario).map(|report| self.compare(report))
    }

    /// The same, with the run added to a page under a label. A note there has the recorded waits.
    ///
    /// # Errors
    /// As for [`Simulator::run`].
    pub fn replay_onto(
        &self,
        page: &mut Page,
        label: &str,
        simulator: &Simulator,
    ) -> Result<Replayed, Error> {
        let mut scenario = self.scenario.clone();
        scenario.notes.extend(Waits::of(self.recorded.iter().map(|job| job.waited)).map(|waits| {
            let [mean, p50, p90, max] =
                [waits.mean, waits.p50, waits.p90, waits.max].map(|wait| rounded(wait.0));
            format!("Waits that the log recorded: mean {mean}, p50 {p50}, p90 {p90}, max {max}.")
        }));
        page.run(label, simulator, &scenario).map(|report| self.compare(report))
    }

    fn compare(&self, report: Report) -> Replayed {
        Replayed { compared_waits: ComparedWaits::of(&self.recorded, &report), report }
    }
}

impl fmt::Display for Replayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.report)?;
        self.compared_waits.iter().try_for_each(|waits| write!(f, "{waits}"))
    }
}
