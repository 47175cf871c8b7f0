//! Numbers, sizes and lengths of time, as people and spreadsheets write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use posse::{Invalid, Quantity};

pub(super) const MINUTE: f64 = 60.0;
pub(super) const HOUR: f64 = 3600.0;
pub(super) const DAY: f64 = 86_400.0;
pub(super) const MIB: f64 = 1_048_576.0;
const MAX_YEARS: f64 = 100.0;

/// The spellings of each unit, with how many seconds or bytes it is.
pub(super) type Units = &'static [(&'static str, f64)];

pub(super) const TIME_UNITS: Units = &[
    ("ms millis milliseconds", 0.001),
    ("s sec secs second seconds", 1.0),
    ("min m mins minute minutes", MINUTE),
    ("h hr hrs hour hours", HOUR),
    ("days d day", DAY),
];

/// Memory is sold and scheduled in powers of 1024, so `GB` is the same as `GiB`.
pub(super) const SIZE_UNITS: Units = &[
    ("bytes b", 1.0),
    ("kib k kb ki", 1024.0),
    ("mib m mb mi", MIB),
    ("gib g gb gi", MIB * 1024.0),
    ("tib t tb ti", MIB * MIB),
    ("pib p pb pi", MIB * MIB * 1024.0),
];

pub(super) fn find_unit(units: Units, name: &str) -> Option<f64> {
    units
        .iter()
        .find(|(names, _)| names.split(' ').any(|own| own.eq_ignore_ascii_case(name)))
        .map(|(_, size)| *size)
}

pub(super) fn unit(units: Units, name: &str) -> Result<f64, Invalid> {
    let choices = units.iter().filter_map(|(names, _)| names.split(' ').next());
    find_unit(units, name).ok_or_else(|| Invalid::unknown("unit", name, choices))
}

/// Which mark comes before a number's fraction. It settles what `1,234` means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

/// Reads the numbers of one file.
#[derive(Clone, Copy, Default)]
pub(super) struct Numbers {
    pub(super) mark: Option<DecimalMark>,
    /// Where commas separate the cells, a point is a decimal point.
    pub(super) trusts_points: bool,
}

impl Numbers {
    /// For what a program printed.
    pub(super) const PLAIN: Self = Self { mark: Some(DecimalMark::Point), trusts_points: true };

    /// Finite, and at least 0.
    pub(super) fn number(self, text: &str) -> Result<f64, Invalid> {
        let malformed = || Invalid::new("expected a number of 0 or more");
        let (digits, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
        let decimal = self.decimal_mark(digits, !exponent.is_empty())?;
        let (whole, fraction) = digits.split_once(decimal).unwrap_or((digits, ""));
        let groups: Vec<&str> = whole.split(|c: char| c.is_whitespace() || ".,'’".contains(c)).collect();
        let is_grouped =
            (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
        if groups.len() > 1 && !is_grouped {
            return Err(malformed());
        }
        let number = format!("{}.{fraction}{exponent}", groups.concat()).parse::<f64>().ok();
        number.filter(|number| number.is_finite() && *number >= 0.0).ok_or_else(malformed)
    }

    fn decimal_mark(self, digits: &str, has_exponent: bool) -> Result<char, Invalid> {
        let other = |mark| if mark == '.' { ',' } else { '.' };
        match (self.mark, digits.rfind(['.', ','])) {
            (Some(DecimalMark::Comma), _) => Ok(','),
            (Some(DecimalMark::Point), _) | (None, None) => Ok('.'),
            (None, Some(at)) => {
                let (before, last, after) =
                    (&digits[..at], char::from(digits.as_bytes()[at]), &digits[at + 1..]);
                let may_be_thousands =
                    after.len() == 3 && matches!(before.parse(), Ok(1..=999_u32)) && !has_exponent;
                if before.contains(last) {
                    Ok(other(last))
                } else if may_be_thousands && !(last == '.' && self.trusts_points) {
                    Err(Invalid::new(
                        "the mark may set off thousands or a fraction; give --decimal point or --decimal comma",
                    ))
                } else {
                    Ok(last)
                }
            }
        }
    }

    pub(super) fn count(self, text: &str) -> Result<u32, Invalid> {
        whole(self.number(text)?)
    }

    /// In bytes. `unit` is that of a bare number, and `field` is how a flag would give it.
    pub(super) fn size(self, text: &str, unit: Option<f64>, field: &str) -> Result<f64, Invalid> {
        let digits = text.trim_end_matches(char::is_alphabetic);
        let number = self.number(digits.trim_end())?;
        match (&text[digits.len()..], unit) {
            ("", Some(unit)) => Ok(number * unit),
            ("", None) if number == 0.0 => Ok(0.0),
            ("", None) => {
                Err(Invalid::new(format!("the size has no unit; give --unit {field}=GiB, or MiB or bytes")))
            }
            (own, _) => Ok(number * self::unit(SIZE_UNITS, own)?),
        }
    }

    /// A bare number is in `unit`, or else in seconds.
    pub(super) fn length(self, text: &str, unit: Option<f64>, field: &str) -> Result<Duration, Invalid> {
        let digits = text.trim_end_matches(char::is_alphabetic);
        let has_parts = digits.chars().any(|c| c == ':' || (c.is_alphabetic() && !"eE".contains(c)));
        let seconds = if has_parts {
            spelt_length(text, unit, field)?
        } else {
            let unit = match &text[digits.len()..] {
                "" => unit.unwrap_or(1.0),
                own => find_unit(TIME_UNITS, own).ok_or_else(not_a_length)?,
            };
            self.number(digits.trim_end())? * unit
        };
        if !(0.0..=MAX_YEARS * 365.0 * DAY).contains(&seconds) {
            return Err(Invalid::new(format!("a length of time is from 0 to {MAX_YEARS} years")));
        }
        Ok(Duration::from_millis((seconds * 1000.0).round() as u64))
    }
}

fn not_a_length() -> Invalid {
    Invalid::new("expected a length of time such as 5400, 1h30m, 01:30:00 or 2-01:30:00")
}

/// The seconds in `1h30m`, `PT1H30M`, `1 day, 1:30:00` or Slurm's `1-01:30:00`.
fn spelt_length(text: &str, unit: Option<f64>, field: &str) -> Result<f64, Invalid> {
    let has_one_colon = text.matches(':').count() == 1;
    let text = match text.split_once('-').filter(|(days, _)| !days.is_empty()) {
        Some((days, clock)) if has_one_colon => format!("{days}d {clock}:00"),
        Some((days, clock)) => format!("{days}d {clock}"),
        None if !has_one_colon => text.to_lowercase(),
        None if unit == Some(HOUR) => format!("{text}:00"),
        None if unit.is_some_and(|unit| unit <= MINUTE) => format!("0:{text}"),
        None => {
            return Err(Invalid::new(format!(
                "this may be hours and minutes, or minutes and seconds; give --unit {field}=h or --unit {field}=min"
            )));
        }
    };
    let length = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    length.map(|length| length.as_secs_f64()).map_err(|_| not_a_length())
}

pub(super) fn whole(number: f64) -> Result<u32, Invalid> {
    match number.fract() == 0.0 && number <= f64::from(u32::MAX) {
        true => Ok(number as u32),
        false => Err(Invalid::new(format!("expected a whole number up to {}", u32::MAX))),
    }
}

/// An amount of a resource, in the thousandths that posse counts in.
pub(super) fn thousandths(amount: f64) -> Result<i64, Invalid> {
    let thousandths = (amount * 1000.0).round();
    match thousandths <= Quantity::MAX.thousandths() as f64 {
        true => Ok(thousandths as i64),
        false => Err(Invalid::new("the amount is above the limit of 8Pi")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_unless_its_mark_could_mean_two_things() {
        for (text, expected) in [
            ("12", Some(12.0)),
            ("12,5", Some(12.5)),
            ("0.125", Some(0.125)),
            ("1.234E+03", Some(1234.0)),
            ("1,234.5", Some(1234.5)),
            ("1.234,5", Some(1234.5)),
            ("1\u{a0}234,5", Some(1234.5)),
            ("1,234,567", Some(1_234_567.0)),
            ("1,234", None),
            ("1.234", None),
            ("1,2,3", None),
            ("-1", None),
            ("inf", None),
            ("1e999", None),
            ("", None),
        ] {
            assert_eq!(Numbers::default().number(text).ok(), expected, "{text}");
        }
        let comma = Numbers { mark: Some(DecimalMark::Comma), trusts_points: true };
        assert_eq!([Numbers::PLAIN.number("1,234"), comma.number("1,234")], [Ok(1234.0), Ok(1.234)]);
    }

    #[test]
    fn a_length_of_time_is_read_in_each_spelling() {
        for (text, unit, expected) in [
            ("5400", None, Some(5400)),
            ("5.4E+03", None, Some(5400)),
            ("1,5", Some(HOUR), Some(5400)),
            ("1.5 Hours", None, Some(5400)),
            ("1h30m", None, Some(5400)),
            ("PT1H30M", None, Some(5400)),
            ("1:30:00", None, Some(5400)),
            ("100:00:00", None, Some(360_000)),
            ("1-01:30:00", None, Some(91_800)),
            ("1 day, 1:30:00", None, Some(91_800)),
            ("0 days 01:30:00", None, Some(5400)),
            ("1:30", Some(HOUR), Some(5400)),
            ("01:30", Some(MINUTE), Some(90)),
            ("1:30", None, None),
            ("-5", None, None),
            ("-1h", None, None),
            ("1e30", None, None),
        ] {
            let read = Numbers::default().length(text, unit, "duration");
            assert_eq!(read.ok().map(|length| length.as_secs()), expected, "{text}");
        }
    }
}
