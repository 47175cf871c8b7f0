//! Sums of what gangs have used, lost and waited.

use std::collections::BTreeMap;

use foldhash::HashSet;
use posse_model::forms::in_seconds;
use posse_model::{Name, Time};
use serde::{Deserialize, Serialize};

use super::meter::SECONDS_PER_HOUR;
use super::{QueueStatus, Spell};

/// What each row of a [`Usage`] stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum UsageBy {
    /// A leaf queue.
    #[default]
    Queue,
    /// A user, in all queues.
    User,
    /// A gang's name, in one queue and for one user.
    Gang,
}

/// A question about usage.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct UsageQuery {
    by: UsageBy,
    from: Time,
    to: Option<Time>,
    /// The queue that is asked for and those below it, by name. Empty for all.
    queues: Vec<Name>,
    user: Option<Name>,
}

impl UsageQuery {
    /// For all that is kept, up to now.
    pub fn by(by: UsageBy) -> Self {
        Self { by, ..Self::default() }
    }

    /// Starts the period at this time.
    pub fn since(self, from: Time) -> Self {
        Self { from, ..self }
    }

    /// Ends the period just before this time.
    pub fn until(self, to: Time) -> Self {
        Self { to: Some(to), ..self }
    }

    /// Counts only this queue, and those that are below it now.
    pub fn queue(self, queue: impl Into<Name>) -> Self {
        Self { queues: vec![queue.into()], ..self }
    }

    /// Whether [`UsageQuery::within`] is needed.
    #[doc(hidden)]
    pub fn is_for_one_queue(&self) -> bool {
        !self.queues.is_empty()
    }

    /// Takes in the queues below the one that is asked for. Each queue is followed by those below it.
    #[doc(hidden)]
    pub fn within(mut self, tree: &[QueueStatus]) -> Self {
        let mut queues: HashSet<Name> = self.queues.drain(..).collect();
        for queue in tree {
            if queue.parent.as_ref().is_some_and(|parent| queues.contains(parent)) {
                queues.insert(queue.name.clone());
            }
        }
        self.queues.extend(queues);
        self.queues.sort_unstable();
        self
    }

    /// Counts only this user.
    pub fn user(self, user: impl Into<Name>) -> Self {
        Self { user: Some(user.into()), ..self }
    }
}

/// What was used, lost and waited in a period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Usage {
    /// The start of the period. It is later than was asked for if nothing is kept from before.
    #[serde(with = "in_seconds")]
    #[cfg_attr(feature = "schema", schemars(with = "f64"))]
    pub from: Time,
    /// Its end, which is now at the latest.
    #[serde(with = "in_seconds")]
    #[cfg_attr(feature = "schema", schemars(with = "f64"))]
    pub to: Time,
    /// In the order of their names.
    pub rows: Vec<UsageRow>,
}

/// The usage of one queue, user or gang.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct UsageRow {
    /// The gang, if the rows are by gang.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gang: Option<Name>,
    /// The queue, unless they are by user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Name>,
    /// The user, unless they are by queue or the gangs name none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    /// How many gangs ran or waited.
    pub gangs: u64,
    /// For each resource, what running tasks asked for times the hours that they ran.
    pub used_hours: BTreeMap<Name, f64>,
    /// The resource-hours that gangs had not saved when they lost all their tasks. They count at that instant.
    pub lost_hours: BTreeMap<Name, f64>,
    /// The hours for which gangs had no running task, unless they were held or came after another gang.
    pub wait_hours: f64,
}

impl UsageRow {
    /// Counts a spell, of which so many hours are in the period.
    #[doc(hidden)]
    pub fn add(&mut self, spell: &Spell, hours: f64) {
        self.wait_hours += if spell.is_wait { hours } else { 0.0 };
        for (resource, thousandths) in &spell.uses {
            *self.used_hours.entry(resource.clone()).or_default() += thousandths / 1000.0 * hours;
        }
        for (resource, lost) in &spell.lost {
            *self.lost_hours.entry(resource.clone()).or_default() += lost;
        }
    }
}

/// A gang, a queue and a user, as far as a row stands for each.
type RowKey = (Option<Name>, Option<Name>, Option<Name>);

/// Adds up spells.
pub struct UsageSum {
    query: UsageQuery,
    now: Time,
    rows: BTreeMap<RowKey, (UsageRow, HashSet<Name>)>,
}

impl UsageSum {
    /// Nothing counts from before `kept_from`, since it may be kept only in part.
    pub fn new(query: UsageQuery, kept_from: Time, now: Time) -> Self {
        let query = UsageQuery { from: query.from.max(kept_from), ..query };
        Self { query, now, rows: BTreeMap::new() }
    }

    /// Spells that end before the first time, or start after the second, count for nothing.
    pub fn period(&self) -> (Time, Time) {
        (self.query.from, self.query.to.unwrap_or(self.now).min(self.now))
    }

    /// Counts the part of a spell that is in the period.
    pub fn add(&mut self, spell: &Spell) {
        let (UsageQuery { by, queues, user, .. }, (from, to)) = (&self.query, self.period());
        let length = spell.to.min(to) - spell.from.max(from);
        let is_loss_inside =
            !spell.lost.is_empty() && spell.to >= from && self.query.to.is_none_or(|to| spell.to < to);
        let is_asked_for = (queues.is_empty() || queues.binary_search(&spell.queue).is_ok())
            && (user.is_none() || *user == spell.user);
        if !is_asked_for || (length.is_zero() && !is_loss_inside) {
            return;
        }
        let key = (
            (*by == UsageBy::Gang).then(|| spell.gang.clone()),
            (*by != UsageBy::User).then(|| spell.queue.clone()),
            spell.user.clone().filter(|_| *by != UsageBy::Queue),
        );
        let (row, gangs) = self.rows.entry(key).or_default();
        row.add(spell, length.as_secs_f64() / SECONDS_PER_HOUR);
        gangs.insert(spell.gang.clone());
    }

    /// The sum.
    pub fn finish(self) -> Usage {
        let (from, to) = self.period();
        let row = |((gang, queue, user), (row, gangs)): (RowKey, (UsageRow, HashSet<Name>))| UsageRow {
            gang,
            queue,
            user,
            gangs: gangs.len() as u64,
            ..row
        };
        Usage { from: from.min(to), to, rows: self.rows.into_iter().map(row).collect() }
    }
}
