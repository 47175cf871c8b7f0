//! A job as a log has it, whatever the log's format.

use std::time::Duration;

use posse::Invalid;

use super::JobLog;
use super::columns::{Cells, Columns};
use super::dates::{Dates, Evidence};
use super::notes::Notes;
use super::numbers::Numbers;
use crate::traces::sheet::Sheet;

/// The resources that a log can speak of. `node` is for logs that only count nodes.
pub(super) const RESOURCES: [&str; 4] = ["cpu", "gpu", "memory", "node"];
pub(super) const CPU: usize = 0;
pub(super) const GPU: usize = 1;
pub(super) const MEMORY: usize = 2;
pub(super) const NODE: usize = 3;
/// One of anything, in thousandths.
pub(super) const ONE: i64 = 1000;

/// The thousandths of each of the [`RESOURCES`].
pub(super) type Amounts = [i64; 4];

const NO_LIMIT: [&str; 6] = ["unlimited", "infinite", "inf", "partition_limit", "invalid", "-1"];

/// What a job needs, in all.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Demand {
    pub(super) amounts: Amounts,
    pub(super) nodes: Option<u32>,
    /// This and `model` are in small letters.
    pub(super) partition: Option<String>,
    pub(super) model: Option<String>,
}

pub(super) struct LoggedJob {
    pub(super) name: String,
    pub(super) times: Times,
    pub(super) demand: Demand,
    pub(super) queue: Option<String>,
    pub(super) user: Option<String>,
    pub(super) priority: i32,
}

pub(super) struct Times {
    /// In milliseconds from any origin.
    pub(super) arrived: i64,
    /// How long it really waited, if the log tells.
    pub(super) waited: Option<Duration>,
    pub(super) ran: Duration,
    pub(super) limit: Option<Duration>,
}

/// Reads the fields `submit`, `eligible`, `start`, `end`, `wait`, `duration` and `limit`.
pub(super) struct TimeReader {
    dates: Dates,
    numbers: Numbers,
    /// That of `submit`, which the other instants share unless they have their own.
    unit: Option<f64>,
}

impl TimeReader {
    pub(super) fn new(
        log: &JobLog,
        sheet: &Sheet<'_>,
        columns: &Columns,
        numbers: Numbers,
    ) -> Result<Self, Invalid> {
        let mut evidence = Evidence::default();
        for row in sheet.rows() {
            for field in ["submit", "eligible", "start", "end"] {
                let text = columns.of(&row).text(field);
                if field == "submit" || text != "0" {
                    evidence.add(text, numbers);
                }
            }
        }
        Ok(Self {
            dates: Dates::new(evidence, log.date_order, numbers, log.zone()?),
            numbers,
            unit: columns.unit("submit"),
        })
    }

    /// `None` if the job cannot be replayed, which is then noted.
    pub(super) fn read(
        &self,
        cells: &Cells<'_>,
        name: &str,
        notes: &mut Notes,
    ) -> Result<Option<Times>, Invalid> {
        // Logs of numbers write -1 for what is not known.
        let known = |field| cells.text(field) != "-1";
        let instant = |field| match known(field) {
            true => cells.read(field, |text, unit| self.dates.read(text, unit.or(self.unit), field)),
            false => Ok(None),
        };
        let length = |field| match known(field) {
            true => cells.read(field, |text, unit| self.numbers.length(text, unit, field)),
            false => Ok(None),
        };
        let Some(submitted) = instant("submit")? else {
            notes.leave_out(name, "with no time of submission");
            return Ok(None);
        };
        // A database writes 0 for a time that has not come.
        let later = |field| instant(field).map(|time| time.filter(|time| *time != 0 || submitted == 0));
        let (start, end) = (later("start")?, later("end")?);
        let eligible = later("eligible")?.filter(|eligible| start.is_none_or(|start| *eligible <= start));
        let arrived = eligible.unwrap_or(submitted).max(submitted);
        let between = |from: i64, to: i64| Duration::from_millis((to - from).max(0).unsigned_abs());
        let ran = length("duration")?.or(start.zip(end).map(|(start, end)| between(start, end)));
        let Some(ran) = ran.filter(|ran| !ran.is_zero()) else {
            let why = match (start, end) {
                (Some(start), Some(end)) if end < start => "ending before the start",
                (Some(_), None) if ran.is_none() => "with no end",
                _ => "with no run time",
            };
            notes.leave_out(name, why);
            return Ok(None);
        };
        if start.is_some_and(|start| start < arrived) {
            notes.job(name, "Started before the submission, so the recorded wait is taken as 0");
        }
        let waited = start
            .map(|start| between(arrived, start))
            .map_or_else(|| length("wait"), |wait| Ok(Some(wait)))?;
        let is_unlimited = NO_LIMIT.iter().any(|word| cells.text("limit").eq_ignore_ascii_case(word));
        let limit = if is_unlimited { None } else { length("limit")?.filter(|limit| !limit.is_zero()) };
        Ok(Some(Times { arrived, waited, ran, limit }))
    }
}
