use posse_model::cluster::PlacedTask;
use posse_model::forms::in_seconds;
use posse_model::{Name, Time};
use serde::Serialize;

use super::{GangState, NoEviction, Obstacle, Reason};

/// What posse would do with a gang now, and what each domain has for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The answer.
    pub outcome: Outcome,
    /// The level of the domains: the required one, or else the widest.
    pub level: Option<Name>,
    /// The domains, nearest to holding the gang first. Empty if the gang has nothing to place.
    pub domains: Vec<DomainRoom>,
    /// The tasks that it would evict now, or whose release it waits for.
    pub victims: Vec<PlacedTask>,
    /// If idle room does not hold it and there are no such tasks: why not.
    pub no_eviction: Option<NoEviction>,
    /// For a submitted gang that waits for its minimum: its place among those of its queue, from 1.
    pub place_in_line: Option<usize>,
    /// When the forecast has it start. For a dry run: when running gangs will have made room, by their estimates.
    #[serde(with = "in_seconds")]
    pub expected_start: Option<Time>,
    /// The time of that forecast. `None` if no forecast has the gang yet.
    #[serde(with = "in_seconds")]
    pub forecast_at: Option<Time>,
    /// See [`ExpectedStart::ahead_without_estimates`](super::ExpectedStart::ahead_without_estimates).
    pub ahead_without_estimates: usize,
}

impl Explanation {
    pub(crate) fn of(outcome: Outcome) -> Self {
        Self {
            outcome,
            level: None,
            domains: Vec::new(),
            victims: Vec::new(),
            no_eviction: None,
            place_in_line: None,
            expected_start: None,
            forecast_at: None,
            ahead_without_estimates: 0,
        }
    }

    /// Takes the expected start of the gang that it is about from a forecast.
    #[must_use]
    pub fn with_forecast(self, gang: &str, forecast: &super::Forecast) -> Self {
        let Some(expected) = forecast.gang(gang) else { return self };
        Self {
            expected_start: expected.start,
            forecast_at: Some(forecast.time),
            ahead_without_estimates: expected.ahead_without_estimates,
            ..self
        }
    }

    pub(crate) fn waits(reason: Reason) -> Self {
        Self::of(Outcome::Waits(reason))
    }
}

/// The short answer of an [`Explanation`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// A dry run found these nodes for the gang's minimum. Nothing is held for it, and no confirm was asked.
    Fits(Vec<PlacedTask>),
    /// A dry run found these nodes, with the explanation's `victims` gone. Nobody was evicted.
    Evicts(Vec<PlacedTask>),
    /// Its minimum waits, or, if it has that, its extra replicas do.
    Waits(Reason),
    /// It has nothing to place.
    Settled(GangState),
}

/// One row of an explanation's table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DomainRoom {
    /// The domain. `None` for the nodes that are in none.
    pub name: Option<Name>,
    /// How many nodes it has.
    pub nodes: u32,
    /// Its room for each role that has tasks to place, each taken alone.
    pub roles: Vec<RoleRoom>,
}

/// A domain's room for one role.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RoleRoom {
    /// The role.
    pub role: Name,
    /// How many of its tasks fit.
    pub room: u64,
    /// How many the gang needs.
    pub needed: u64,
    /// The nodes that pass every filter and have room for one of its tasks, whatever the gang's topology says.
    #[serde(skip)]
    pub fitting: Vec<Name>,
    /// Which plugin or resource took the rest.
    pub obstacles: Vec<Obstacle>,
}
