use std::collections::BTreeMap;
use std::fmt;

use posse::{Name, Outcome, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Outlook, Task, count_by_gang, seconds};
use crate::text::{MAX_ROWS, rest, table};

const MAX_DOMAINS: usize = 1000;
const MAX_TASKS: usize = 10_000;
const MAX_OBSTACLES_LISTED: usize = 6;

/// What posse would do with a gang now, and what each domain has for it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    /// The gang.
    pub gang: Name,
    /// `waits`, or `settled` if it has nothing to place. For a dry run, also `fits` or `evicts`.
    pub outcome: String,
    /// Why it waits.
    pub reason: Option<String>,
    /// Where a dry run would put its minimum, up to 10,000 tasks.
    pub tasks: Vec<Task>,
    /// How many tasks of each gang it would evict, or waits for.
    pub victims: BTreeMap<Name, usize>,
    /// Why it evicts nobody.
    pub no_eviction: Option<String>,
    /// Its place among the waiting gangs of its queue, from 1.
    pub place_in_line: Option<usize>,
    /// When it should start.
    #[serde(flatten)]
    pub outlook: Outlook,
    /// The topology level of the domains.
    pub level: Option<Name>,
    /// The 1,000 domains that come nearest to holding it.
    pub domains: Vec<Domain>,
    /// How many there are.
    pub total_domains: usize,
}

/// A node group.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Domain {
    /// Null for the nodes that are in none.
    name: Option<Name>,
    nodes: u32,
    roles: Vec<Room>,
}

/// A domain's room for one role, taken alone.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Room {
    role: Name,
    /// How many of its tasks fit.
    room: u64,
    /// How many the gang needs.
    needed: u64,
    /// What took the rest, each with its number of nodes.
    obstacles: Vec<String>,
}

impl Explanation {
    /// The JSON of an explanation.
    pub fn of(gang: &Name, of: &posse::Explanation) -> Self {
        let (outcome, reason, tasks) = match &of.outcome {
            Outcome::Fits(tasks) => ("fits", None, Task::all(&tasks[..tasks.len().min(MAX_TASKS)])),
            Outcome::Evicts(tasks) => ("evicts", None, Task::all(&tasks[..tasks.len().min(MAX_TASKS)])),
            Outcome::Waits(reason) => ("waits", Some(reason.to_string()), Vec::new()),
            _ => ("settled", None, Vec::new()),
        };
        let room = |role: &posse::RoleRoom| Room {
            role: role.role.clone(),
            room: role.room,
            needed: role.needed,
            obstacles: role.obstacles.iter().map(ToString::to_string).collect(),
        };
        let domain = |domain: &posse::DomainRoom| Domain {
            name: domain.name.clone(),
            nodes: domain.nodes,
            roles: domain.roles.iter().map(room).collect(),
        };
        Self {
            gang: gang.clone(),
            outcome: outcome.to_owned(),
            reason,
            tasks,
            victims: count_by_gang(&of.victims),
            no_eviction: of.no_eviction.as_ref().map(ToString::to_string),
            place_in_line: of.place_in_line,
            outlook: Outlook {
                expected_start: of.expected_start.map(seconds),
                forecast_at: of.forecast_at.map(seconds),
                ahead_without_estimates: of.forecast_at.map(|_| of.ahead_without_estimates),
            },
            level: of.level.clone(),
            domains: of.domains.iter().take(MAX_DOMAINS).map(domain).collect(),
            total_domains: of.domains.len(),
        }
    }

    /// Writes why it evicts nobody, its place in line, and its start.
    pub fn write_prospects(&self, f: &mut fmt::Formatter<'_>, now: Time) -> fmt::Result {
        self.no_eviction.iter().try_for_each(|why| writeln!(f, "It evicts nobody: {why}."))?;
        self.place_in_line.iter().try_for_each(|place| writeln!(f, "It is number {place} in its queue."))?;
        self.outlook.write(f, now)
    }

    /// Writes the victims and the domains.
    pub fn write_tables(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.victims.is_empty() {
            let rows =
                self.victims.iter().take(MAX_ROWS).map(|(gang, tasks)| [gang.to_string(), tasks.to_string()]);
            // A gang that evicts nobody may still wait for room that others are leaving.
            let title = if self.no_eviction.is_some() { "STILL STOPPING" } else { "VICTIM" };
            table(f, [title, "TASKS"], rows)?;
        }
        rest(f, self.victims.len(), "victims")?;
        if self.domains.is_empty() {
            return Ok(());
        }
        let rows = self.domains.iter().take(MAX_ROWS).flat_map(|domain| {
            let name =
                domain.name.as_deref().unwrap_or(if self.level.is_some() { "(none)" } else { "(all)" });
            domain.roles.iter().take(MAX_ROWS).map(move |Room { role, room, needed, obstacles }| {
                let listed = obstacles[..obstacles.len().min(MAX_OBSTACLES_LISTED)].join(", ");
                let more = if obstacles.len() > MAX_OBSTACLES_LISTED { ", ..." } else { "" };
                [
                    name.to_owned(),
                    domain.nodes.to_string(),
                    role.to_string(),
                    format!("{room} of {needed}"),
                    listed + more,
                ]
            })
        });
        let level = self.level.as_deref().unwrap_or("domain").to_uppercase();
        table(f, [&level, "NODES", "ROLE", "ROOM", "WHAT TOOK THE REST (NODES)"], rows)?;
        rest(f, self.total_domains, "domains")
    }
}
