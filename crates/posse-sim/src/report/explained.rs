use std::collections::BTreeMap;
use std::fmt;

use posse::{DomainRoom, Explanation, Name, NoEviction, Obstacle, Outcome, Seconds, Time};
use serde::{Serialize, Serializer};

use super::json::{GangJson, TaskJson, gang_json, task_json};
use super::text::{MAX_ROWS, rest, table};
use super::{GangReport, Report, seconds};

const MAX_OBSTACLES_LISTED: usize = 6;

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
        Self {
            whereabouts: report.whereabouts(&gang.tasks),
            gang,
            explanation,
            before_start,
            end: report.end,
        }
    }

    /// How many tasks of each gang it would evict.
    fn victims(&self) -> BTreeMap<&Name, usize> {
        let mut victims = BTreeMap::new();
        let tasks = self.explanation.iter().flat_map(|explanation| &explanation.victims);
        tasks.for_each(|task| *victims.entry(task.gang().name()).or_default() += 1);
        victims
    }

    /// The explanation, if it is of the last instant.
    fn at_end(&self) -> Option<&Explanation> {
        self.explanation.as_ref().filter(|_| self.before_start.is_none())
    }

    fn write_prospects(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(explanation) = self.at_end() {
            explanation.no_eviction.iter().try_for_each(|why| writeln!(f, "It evicts nobody: {why}."))?;
            explanation
                .place_in_line
                .iter()
                .try_for_each(|place| writeln!(f, "It is number {place} in its queue."))?;
            explanation.expected_start.iter().try_for_each(|start| {
                writeln!(f, "By the estimates, there is room at {}.", seconds(*start))
            })?;
        }
        let victims = self.victims();
        if !victims.is_empty() {
            let rows =
                victims.iter().take(MAX_ROWS).map(|(gang, tasks)| [gang.to_string(), tasks.to_string()]);
            table(f, ["VICTIM", "TASKS"], rows)?;
        }
        rest(f, victims.len(), "victims")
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
        if let Some(reason) = &gang.reason {
            writeln!(
                f,
                "{} {reason}",
                if gang.tasks.is_empty() { "It waits:" } else { "More of its tasks wait:" }
            )?;
        }
        self.write_prospects(f)?;
        let Some(Explanation { level, domains, .. }) =
            self.explanation.as_ref().filter(|explanation| !explanation.domains.is_empty())
        else {
            return Ok(());
        };
        if let Some(started) = self.before_start {
            writeln!(f, "This was the room at {}, before that instant's placements.", seconds(started))?;
        }
        let rows = domains.iter().take(MAX_ROWS).flat_map(|domain| {
            let name = domain.name.as_deref().unwrap_or(if level.is_some() { "(none)" } else { "(all)" });
            domain.roles.iter().take(MAX_ROWS).map(move |role| {
                let obstacles: Vec<String> =
                    role.obstacles.iter().take(MAX_OBSTACLES_LISTED).map(Obstacle::to_string).collect();
                let more = if role.obstacles.len() > MAX_OBSTACLES_LISTED { ", ..." } else { "" };
                let room = format!("{} of {}", role.room, role.needed);
                [
                    name.to_owned(),
                    domain.nodes.to_string(),
                    role.role.to_string(),
                    room,
                    obstacles.join(", ") + more,
                ]
            })
        });
        let level = level.as_deref().unwrap_or("domain").to_uppercase();
        table(f, [&level, "NODES", "ROLE", "ROOM", "WHAT TOOK THE REST (NODES)"], rows)?;
        rest(f, domains.len(), "domains")
    }
}

#[derive(Serialize)]
struct ExplainedJson<'a> {
    gang: &'a Name,
    #[serde(flatten)]
    status: GangJson<'a>,
    tasks: Vec<TaskJson<'a>>,
    victims: BTreeMap<&'a Name, usize>,
    no_eviction: Option<&'a NoEviction>,
    place_in_line: Option<usize>,
    expected_start: Option<Seconds>,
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
            victims: self.victims(),
            no_eviction: self.at_end().and_then(|explanation| explanation.no_eviction.as_ref()),
            place_in_line: self.at_end().and_then(|explanation| explanation.place_in_line),
            expected_start: self.at_end().and_then(|explanation| explanation.expected_start.map(seconds)),
            level: explanation.and_then(|explanation| explanation.level.as_ref()),
            domains: explanation.map_or(&[], |explanation| &explanation.domains),
        };
        json.serialize(serializer)
    }
}
