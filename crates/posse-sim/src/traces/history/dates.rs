//! Instants, as people, spreadsheets and programs write them.

use std::cell::Cell;
use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use posse::Invalid;

use super::numbers::{DAY, Numbers};

/// These have one meaning everywhere.
const CLEAR_DATES: [&str; 11] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%a %d %b %Y",
    "%a %b %d %Y",
];
const TIMES: [&str; 5] = [" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""];
const OFFSETS: [&str; 3] = ["", " %:z", " %z"];
/// What `date` and C's `ctime` print, and Slurm with them.
const CTIME: &str = "%a %b %d %H:%M:%S %Y";
/// A year such as 26 means that the wrong format was tried.
const FIRST_YEAR: i16 = 1900;
/// The years 2000 to 2099, in the days by which spreadsheets count.
const SERIAL_DAYS: Range<f64> = 36_526.0..73_051.0;
const SERIAL_DAY_OF_1970: f64 = 25_569.0;
/// The year 5138. A larger number counts something finer than seconds.
const MAX_SECONDS: f64 = 1e11;
const MAX_TEXT_BYTES: usize = 100;

/// What comes first in a date such as `01/02/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DateOrder {
    /// It is 1 February.
    DayFirst,
    /// It is 2 January.
    MonthFirst,
}

/// What the times of a whole file tell of how to read each.
#[derive(Default)]
pub(super) struct Evidence {
    order: Option<DateOrder>,
    has_other_than_serial: bool,
    has_other_than_compact: bool,
}

impl Evidence {
    pub(super) fn add(&mut self, text: &str, numbers: Numbers) {
        if let Some((first, second)) = two_small_numbers(text) {
            let shown = [(first, DateOrder::DayFirst), (second, DateOrder::MonthFirst)];
            self.order =
                self.order.or(shown.into_iter().find(|(part, _)| *part > 12).map(|(_, order)| order));
        } else if !(self.has_other_than_serial && self.has_other_than_compact)
            && let Ok(number) = numbers.number(text)
        {
            self.has_other_than_serial |= !SERIAL_DAYS.contains(&number);
            self.has_other_than_compact |= compact(text).is_none();
        }
    }
}

/// The day and the month, in either order, of a date that begins with them.
fn two_small_numbers(text: &str) -> Option<(u8, u8)> {
    let mut parts = text.splitn(3, ['/', '-', '.']);
    let mut small = || parts.next().filter(|part| part.len() <= 2)?.parse().ok();
    let pair = (small()?, small()?);
    parts.next().map(|_| pair)
}

/// `20260302`, or that with hours and minutes, and perhaps seconds.
fn compact(text: &str) -> Option<DateTime> {
    let is_digits = [8, 12, 14].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    let padded = is_digits.then(|| format!("{text:0<14}"))?;
    DateTime::strptime("%Y%m%d%H%M%S", padded).ok().filter(|time| (1990..2100).contains(&time.year()))
}

/// Reads the times of one file, as milliseconds since 1970.
pub(super) struct Dates {
    evidence: Evidence,
    numbers: Numbers,
    zone: TimeZone,
    formats: Vec<String>,
    /// A file keeps to one format, so the last that worked is tried first.
    last_format: Cell<usize>,
}

impl Dates {
    /// A stated `order` goes before the evidence.
    pub(super) fn new(
        mut evidence: Evidence,
        order: Option<DateOrder>,
        numbers: Numbers,
        zone: TimeZone,
    ) -> Self {
        evidence.order = order.or(evidence.order);
        let [first, second] =
            if evidence.order == Some(DateOrder::MonthFirst) { ["%m", "%d"] } else { ["%d", "%m"] };
        let mut dates: Vec<String> = CLEAR_DATES.map(str::to_owned).into();
        for mark in ['/', '.', '-'] {
            dates.extend(["%Y", "%y"].map(|year| format!("{first}{mark}{second}{mark}{year}")));
        }
        let mut formats = vec![CTIME.to_owned()];
        for offset in OFFSETS {
            formats.extend(dates.iter().flat_map(|date| TIMES.map(|time| format!("{date}{time}{offset}"))));
        }
        Self { evidence, numbers, zone, formats, last_format: Cell::new(0) }
    }

    /// `unit` is that of a bare number, and `field` is how a flag would give it.
    pub(super) fn read(&self, text: &str, unit: Option<f64>, field: &str) -> Result<i64, Invalid> {
        let malformed = || {
            let order = match self.evidence.order.filter(|_| two_small_numbers(text).is_some()) {
                Some(DateOrder::DayFirst) => ", or a date with the day first as in the rest of the file",
                Some(DateOrder::MonthFirst) => ", or a date with the month first as in the rest of the file",
                None => "",
            };
            Invalid::new(format!("expected a time such as 2026-03-02 14:30:00, or seconds{order}"))
        };
        if text.len() > MAX_TEXT_BYTES {
            return Err(malformed());
        }
        if let Some(time) = compact(text).filter(|_| unit.is_none() && !self.evidence.has_other_than_compact)
        {
            return self.in_zone(time).ok_or_else(malformed);
        }
        let pair = two_small_numbers(text);
        if pair.is_none() && !text.contains([':', '/']) {
            match self.numbers.number(text) {
                Ok(number) => return self.counted(number, unit, field),
                Err(unclear) if Numbers::PLAIN.number(text).is_ok() => return Err(unclear),
                Err(_) => {}
            }
        }
        // Nobody writes the month first with dots.
        let has_dots = text.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('.');
        if self.evidence.order.is_none() && !has_dots && pair.is_some_and(|(first, second)| first != second) {
            return Err(Invalid::new(
                "no date in the file tells whether the day or the month is first; give --dates day-first or --dates month-first",
            ));
        }
        let iso =
            || text.parse().ok().map(Timestamp::as_millisecond).or_else(|| self.in_zone(text.parse().ok()?));
        iso().or_else(|| self.spelt(text)).ok_or_else(malformed)
    }

    fn counted(&self, number: f64, unit: Option<f64>, field: &str) -> Result<i64, Invalid> {
        let seconds = match unit {
            // A spreadsheet's fraction of a day is not exact.
            Some(unit) if unit == DAY && !self.evidence.has_other_than_serial => {
                let local = Timestamp::from_second(((number - SERIAL_DAY_OF_1970) * DAY).round() as i64).ok();
                let instant = local.and_then(|local| self.in_zone(TimeZone::UTC.to_datetime(local)));
                instant.map_or(f64::INFINITY, |millis| millis as f64 / 1000.0)
            }
            Some(unit) => number * unit,
            None if !self.evidence.has_other_than_serial => {
                return Err(Invalid::new(format!(
                    "these may be seconds, or a spreadsheet's dates; give --unit {field}=s or --unit {field}=days"
                )));
            }
            None => [1.0, 1e3, 1e6, 1e9]
                .iter()
                .map(|parts| number / parts)
                .find(|s| *s < MAX_SECONDS)
                .unwrap_or(number),
        };
        if seconds < MAX_SECONDS {
            Ok((seconds * 1000.0).round() as i64)
        } else {
            Err(Invalid::new("the time is too far off"))
        }
    }

    fn spelt(&self, text: &str) -> Option<i64> {
        let text = text.replace([',', '\u{a0}', '\u{202f}'], " ");
        let text = match ["UTC", "GMT", "Z"].iter().find_map(|name| text.strip_suffix(name)) {
            Some(local) => format!("{local} +00:00"),
            None => text,
        };
        std::iter::once(self.last_format.get()).chain(0..self.formats.len()).find_map(|at| {
            let parts = strtime::parse(&self.formats[at], &text).ok()?;
            let time = parts.to_datetime().ok().filter(|time| time.year() >= FIRST_YEAR)?;
            self.last_format.set(at);
            match parts.offset() {
                Some(offset) => offset.to_timestamp(time).ok().map(Timestamp::as_millisecond),
                None => self.in_zone(time),
            }
        })
    }

    fn in_zone(&self, time: DateTime) -> Option<i64> {
        self.zone.to_timestamp(time).ok().map(Timestamp::as_millisecond)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, unit: Option<f64>) -> Result<String, String> {
        let (mut evidence, numbers) = (Evidence::default(), Numbers::default());
        evidence.add(text, numbers);
        let millis = Dates::new(evidence, None, numbers, TimeZone::UTC).read(text, unit, "submit");
        millis
            .map(|millis| Timestamp::from_millisecond(millis).unwrap().to_string())
            .map_err(|invalid| invalid.to_string())
    }

    #[test]
    fn every_spelling_of_an_instant_gives_the_same() {
        for text in [
            "2026-03-14T15:09:00",
            "2026-03-14 16:09:00+01:00",
            "2026-03-14 16:09:00 +0100",
            "2026-03-14 15:09:00.000 UTC",
            "2026/03/14 15:09",
            "14/03/2026 15:09:00",
            "3/14/26 3:09 PM",
            "3/14/2026, 3:09:00\u{202f}pm",
            "14.03.2026 15:09",
            "14-03-2026 15:09",
            "14 Mar 2026 15:09",
            "14-MAR-26 15:09",
            "March 14, 2026 3:09 PM",
            "Sat, 14 Mar 2026 15:09:00 GMT",
            "Sat Mar 14 15:09:00 2026",
            "20260314150900",
            "1773500940",
            "1773500940000",
            "1773500940000000000",
        ] {
            assert_eq!(read(text, None).as_deref(), Ok("2026-03-14T15:09:00Z"), "{text}");
        }
        assert_eq!(read("46095.63125", Some(DAY)).as_deref(), Ok("2026-03-14T15:09:00Z"));
        assert_eq!(read("02.03.2026", None).as_deref(), Ok("2026-03-02T00:00:00Z"));
    }

    #[test]
    fn what_could_be_two_instants_or_none_is_refused() {
        for (text, expected) in [
            ("02/03/2026 09:00", "--dates day-first"),
            ("46095.63125", "--unit submit=days"),
            ("1,234", "--decimal"),
            ("2026-02-30", "expected a time"),
            ("09:00:00", "expected a time"),
            ("2026-03-14 15:09:00 PST", "expected a time"),
            ("1e300", "too far off"),
        ] {
            assert!(
                read(text, None).is_err_and(|error| error.contains(expected)),
                "{text}: {:?}",
                read(text, None)
            );
        }
    }
}
