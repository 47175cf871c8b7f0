use std::collections::HashSet;
use std::fmt;

use posse::{Name, Seconds, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{seconds, word};
use crate::text::{MAX_ROWS, count, first_names, rest, rounded, table, when};

/// What would happen if every gang ran for just its estimate, those without one for ever, and nothing else changed.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    /// The moment from which it looks ahead.
    pub time: Seconds,
    /// The gangs that waited then, the first to start first.
    pub gangs: Vec<ExpectedStart>,
    /// The evictions until the last of them starts.
    pub evictions: Vec<ExpectedEviction>,
    /// The gangs that ran then with no estimate, or past theirs. They are taken to run for ever.
    pub without_estimates: Vec<Name>,
    /// The plugins that it did not ask. What they had said stands, and the nodes that they had not judged pass.
    pub left_out: Vec<Name>,
}

/// A waiting gang.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ExpectedStart {
    gang: Name,
    queue: Name,
    /// Null if by the estimates it never starts.
    expected_start: Option<Seconds>,
    /// How many gangs run ahead of it with no estimate, or past theirs.
    ahead_without_estimates: usize,
}

/// An eviction that a forecast expects.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ExpectedEviction {
    t: Seconds,
    gang: Name,
    queue: Name,
    /// How many tasks it loses.
    tasks: usize,
    /// `preempt`, `reclaim`, `move` or `repair-timeout`.
    cause: String,
    /// The gang that takes the room.
    r#for: Option<Name>,
}

/// What the latest forecast says of a gang. Its keys are null unless the gang waits and a forecast has it.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Outlook {
    /// When it should start; null if by the estimates never. For a dry run: when running gangs will have made room.
    pub expected_start: Option<Seconds>,
    /// The time of that forecast.
    pub forecast_at: Option<Seconds>,
    /// How many gangs run ahead of it with no estimate, or past theirs. They are taken to run for ever.
    pub ahead_without_estimates: Option<usize>,
}

impl Outlook {
    /// That of a waiting gang.
    pub fn of(gang: &str, forecast: &posse::Forecast) -> Self {
        forecast.gang(gang).map_or_else(Self::default, |expected| Self {
            expected_start: expected.start.map(seconds),
            forecast_at: Some(seconds(forecast.time)),
            ahead_without_estimates: Some(expected.ahead_without_estimates),
        })
    }

    /// Writes it in sentences.
    pub fn write(&self, f: &mut fmt::Formatter<'_>, now: Time) -> fmt::Result {
        let Some(made) = self.forecast_at else {
            let room = self.expected_start.map(|start| when(start, now));
            return room.iter().try_for_each(|when| writeln!(f, "By the estimates, there is room {when}."));
        };
        match self.expected_start {
            Some(start) => write!(f, "It is expected to start {}.", when(start, now))?,
            None => write!(f, "By the estimates, it does not start.")?,
        }
        match self.ahead_without_estimates {
            Some(1) => {
                write!(f, " 1 gang ahead of it has no estimate or is past it, and is taken to run for ever.")?
            }
            Some(gangs @ 2..) => write!(
                f,
                " {gangs} gangs ahead of it have no estimate or are past it, and are taken to run for ever."
            )?,
            _ => {}
        }
        let age = std::time::Duration::from_secs((now - Time::from(made)).as_secs());
        if !age.is_zero() {
            write!(f, " The forecast is {} old.", rounded(age))?;
        }
        writeln!(f)
    }
}

impl Forecast {
    /// The JSON of a forecast.
    pub fn of(forecast: &posse::Forecast) -> Self {
        let mut gangs: Vec<&posse::ExpectedStart> = forecast.gangs.iter().collect();
        gangs.sort_by_key(|gang| (gang.start.is_none(), gang.start));
        let start = |of: &posse::ExpectedStart| ExpectedStart {
            gang: of.gang.clone(),
            queue: of.queue.clone(),
            expected_start: of.start.map(seconds),
            ahead_without_estimates: of.ahead_without_estimates,
        };
        Self {
            time: seconds(forecast.time),
            gangs: gangs.into_iter().map(start).collect(),
            evictions: forecast.evictions.iter().map(ExpectedEviction::of).collect(),
            without_estimates: forecast.without_estimates.clone(),
            left_out: forecast.left_out.clone(),
        }
    }
}

impl ExpectedEviction {
    pub(super) fn of(of: &posse::ExpectedEviction) -> Self {
        let (gang, queue) = (of.gang.clone(), of.queue.clone());
        Self {
            t: seconds(of.time),
            gang,
            queue,
            tasks: of.tasks,
            cause: word(of.cause),
            r#for: of.taker.clone(),
        }
    }

    pub(super) fn write_all(all: &[Self], title: &str, now: Time, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |of: &Self| {
            let why = of
                .r#for
                .as_ref()
                .map_or_else(|| of.cause.clone(), |taker| format!("{} for {taker}", of.cause));
            [of.gang.to_string(), of.queue.to_string(), of.tasks.to_string(), when(of.t, now), why]
        };
        if !all.is_empty() {
            table(f, [title, "QUEUE", "TASKS", "WHEN", "WHY"], all.iter().take(MAX_ROWS).map(row))?;
        }
        rest(f, all.len(), "evictions")
    }
}

pub(super) fn when_or_never(start: Option<Seconds>, now: Time) -> String {
    start.map_or_else(|| "never".to_owned(), |start| when(start, now))
}

pub(super) fn write_left_out(plugins: &[Name], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    if plugins.is_empty() {
        return Ok(());
    }
    let names = first_names(plugins);
    writeln!(f, "\nThe forecast did not ask {}: {names}.", count(plugins.len(), "plugin"))
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let now = self.time.into();
        let victims: HashSet<&Name> = self.evictions.iter().map(|eviction| &eviction.gang).collect();
        let row = |of: &ExpectedStart| {
            let mark = if victims.contains(&of.gang) { ", and is evicted later" } else { "" };
            [
                of.gang.to_string(),
                of.queue.to_string(),
                when_or_never(of.expected_start, now) + mark,
                of.ahead_without_estimates.to_string(),
            ]
        };
        if self.gangs.is_empty() {
            return writeln!(f, "\nNo gang waits, so there is no start to forecast.");
        }
        let header = ["FORECAST", "QUEUE", "STARTS", "AHEAD WITHOUT ESTIMATES"];
        table(f, header, self.gangs.iter().take(MAX_ROWS).map(row))?;
        rest(f, self.gangs.len(), "gangs")?;
        ExpectedEviction::write_all(&self.evictions, "WILL BE EVICTED", now, f)?;
        if !self.without_estimates.is_empty() {
            writeln!(
                f,
                "\nTaken to run for ever, with no estimate or past it: {}.",
                first_names(&self.without_estimates)
            )?;
        }
        write_left_out(&self.left_out, f)
    }
}
