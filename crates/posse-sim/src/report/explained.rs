use std::collections::BTreeMap;
use std::fmt;

use posse::{DomainRoom, Explanation, Name, NoEviction, Outcome, Seconds, Time};
use posse_wire::views;
use serde::{Serialize, Serializer};

use super::json::{GangJson, TaskJson, gang_json, task_json};
use super::losses::shown_work;
use super::{GangReport, Report, seconds};

/// One gang of a scenario, with a table of what each domain has for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explained {
    /// How the gang fared.
    pub gang: GangReport,
    /// The runtime's explanation. `None` for a gang that ended without starting.
    pub explanation: Option<Explanation>,
    /// If the gang does not wait at the end, the instant at which it started: the table is from just before.
    pub before_start: Option<Time>,
    end: Time,
    whereabouts: String,
}

impl Explained {
    pub(crate) fn new(
        report: &Report,
        gang: &GangReport,
        before_start: Option<Time>,
        explanation: Option<Explanation>,
    ) -> Self {
        let mut gang = gang.clone();
        // The report has reasons only for minimums, and extra replicas can wait too.
        if let (None, Some(Outcome::Waits(reason))) =
            (before_start, explanation.as_ref().map(|explanation| &explanation.outcome))
        {
            gang.reason = Some(reason.clone());
        }
        Self { whereabouts: report.whereabouts(&gang), gang, explanation, before_start, end: report.end }
    }

    /// The explanation, if it is of the last instant.
    fn at_end(&self) -> Option<&Explanation> {
        self.explanation.as_ref().filter(|_| self.before_start.is_none())
    }
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gang = &self.gang;
        writeln!(f, "At {}, {} is {}.", seconds(self.end), gang.name, gang.state)?;
        if let Some(started) = gang.started.filter(|_| !gang.tasks.is_empty()) {
            writeln!(
                f,
                "It first started at {}. Its {}tasks: {}.",
                seconds(started),
                if gang.state.has_ended() { "last " } else { "" },
                posse_input::printable(&self.whereabouts, usize::MAX)
            )?;
        }
        if let Some(evicted) = &gang.evicted {
            writeln!(f, "It was last evicted at {}: {evicted}.", seconds(evicted.time))?;
        }
        if let count @ 1.. = gang.lost_runs.len() {
            let work = posse_input::printable(&shown_work(&gang.lost_runs), usize::MAX);
            writeln!(f, "It lost {count} run{}: {work}.", if count == 1 { "" } else { "s" })?;
        }
        if let Some(reason) = &gang.reason {
            writeln!(
                f,
                "{} {reason}",
                if gang.tasks.is_empty() { "It waits:" } else { "More of its tasks wait:" }
            )?;
        }
        let Some(explanation) = &self.explanation else { return Ok(()) };
        let explanation = views::Explanation::of(&gang.name, explanation);
        match self.before_start {
            None => explanation.write_prospects(f, self.end)?,
            Some(started) if !explanation.domains.is_empty() => {
                writeln!(f, "This was the room at {}, before that instant's placements.", seconds(started))?
            }
            Some(_) => {}
        }
        explanation.write_tables(f)
    }
}

#[derive(Serialize)]
struct ExplainedJson<'a> {
    gang: &'a Name,
    #[serde(flatten)]
    status: GangJson<'a>,
    tasks: Vec<TaskJson<'a>>,
    victims: BTreeMap<Name, usize>,
    no_eviction: Option<&'a NoEviction>,
    place_in_line: Option<usize>,
    expected_start: Option<Seconds>,
    ahead_without_estimates: Option<usize>,
    level: Option<&'a Name>,
    domains: &'a [DomainRoom],
}

impl Serialize for Explained {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (gang, explanation) = (&self.gang, self.explanation.as_ref());
        let json = ExplainedJson {
            gang: &gang.name,
            status: gang_json(gang),
            tasks: gang.tasks.iter().map(task_json).collect(),
            victims: explanation.map(|of| views::count_by_gang(&of.victims)).unwrap_or_default(),
            no_eviction: self.at_end().and_then(|explanation| explanation.no_eviction.as_ref()),
            place_in_line: self.at_end().and_then(|explanation| explanation.place_in_line),
            expected_start: self.at_end().and_then(|explanation| explanation.expected_start.map(seconds)),
            ahead_without_estimates: self
                .at_end()
                .filter(|of| of.forecast_at.is_some())
                .map(|of| of.ahead_without_estimates),
            level: explanation.and_then(|explanation| explanation.level.as_ref()),
            domains: explanation.map_or(&[], |explanation| &explanation.domains),
        };
        json.serialize(serializer)
    }
}
