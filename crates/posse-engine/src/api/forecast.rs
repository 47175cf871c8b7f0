use foldhash::{HashMap, HashSet};
use posse_model::forms::in_seconds;
use posse_model::{Name, Time};
use serde::Serialize;

use super::{EvictionCause, WindowStatus};

/// What would happen if every gang ran for just its estimate, those without one for ever, and nothing else changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Forecast {
    /// The moment from which it looks ahead.
    #[serde(with = "in_seconds")]
    pub time: Time,
    /// Each gang that was below its minimum then, in the order of submission.
    pub gangs: Vec<ExpectedStart>,
    /// The evictions until the last of those starts, in order.
    pub evictions: Vec<ExpectedEviction>,
    /// The gangs that run at its time with no estimate, or past theirs. They are taken to run for ever.
    pub without_estimates: Vec<Name>,
    /// The maintenance windows at its time.
    pub maintenance: Vec<WindowStatus>,
    /// Quotas on resources that no node has.
    pub warnings: Vec<String>,
    /// The plugins that it did not ask. What they had said stands, and the nodes that they had not judged pass.
    pub left_out: Vec<Name>,
    #[serde(skip)]
    pub(crate) positions: HashMap<Name, usize>,
}

impl Forecast {
    /// One gang, if it waited at the forecast's time.
    pub fn gang(&self, name: &str) -> Option<&ExpectedStart> {
        self.gangs.get(*self.positions.get(name)?)
    }
}

/// When a waiting gang is expected to start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExpectedStart {
    /// The gang.
    pub gang: Name,
    /// Its queue.
    pub queue: Name,
    /// Whether a what-if submits it.
    pub is_new: bool,
    /// How many tasks it has.
    pub tasks: u32,
    /// `None` if by the estimates it never starts.
    #[serde(with = "in_seconds")]
    pub start: Option<Time>,
    /// How many gangs run ahead of it with no estimate, or past theirs. For a gang that is held it is 0.
    pub ahead_without_estimates: usize,
}

/// An eviction that a forecast expects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExpectedEviction {
    /// When.
    #[serde(with = "in_seconds")]
    pub time: Time,
    /// The victim.
    pub gang: Name,
    /// Its queue.
    pub queue: Name,
    /// How many tasks it loses.
    pub tasks: usize,
    /// Why.
    pub cause: EvictionCause,
    /// The gang that takes the room.
    pub taker: Option<Name>,
}

/// The answer to a what-if: two forecasts from the same moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// With nothing changed.
    pub before: Forecast,
    /// With the changes, and with the nodes that are needed.
    pub after: Forecast,
    /// The fewest nodes that start a gang in time. `None` if that was not asked, or if no number of them does.
    pub nodes_needed: Option<u32>,
}

impl Comparison {
    /// Compares any two forecasts.
    pub fn of(before: Forecast, after: Forecast) -> Self {
        Self { before, after, nodes_needed: None }
    }

    /// Each gang whose start differs, as it is before and after. One that the changes submit, or take below its minimum,
    /// has no `before`.
    pub fn moved(&self) -> impl Iterator<Item = (Option<&ExpectedStart>, &ExpectedStart)> {
        let pairs = self.after.gangs.iter().map(|after| (self.before.gang(&after.gang), after));
        pairs.filter(|(before, after)| before.is_none_or(|before| before.start != after.start))
    }

    /// The evictions of gangs that are evicted only with the changes.
    pub fn added_evictions(&self) -> impl Iterator<Item = &ExpectedEviction> {
        evictions_only_in(&self.after, &self.before)
    }

    /// The evictions of gangs that the changes spare.
    pub fn spared_evictions(&self) -> impl Iterator<Item = &ExpectedEviction> {
        evictions_only_in(&self.before, &self.after)
    }
}

fn evictions_only_in<'a>(
    one: &'a Forecast,
    other: &'a Forecast,
) -> impl Iterator<Item = &'a ExpectedEviction> {
    let loss = |eviction: &'a ExpectedEviction| (&eviction.gang, eviction.tasks);
    let in_both: HashSet<_> = other.evictions.iter().map(loss).collect();
    one.evictions.iter().filter(move |eviction| !in_both.contains(&loss(eviction)))
}
