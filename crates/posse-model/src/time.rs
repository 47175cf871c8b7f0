use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use posse_input::printable;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Invalid;
use crate::name::{Scalar, scalar_schema};

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const MAX_YEARS: u64 = 10_000;
const MAX_MILLIS: u64 = MAX_YEARS * 365 * 86_400_000;

/// An instant on the runtime's clock, in milliseconds.
///
/// The clock's zero is the Unix epoch, 1970-01-01 00:00 UTC. A manual clock starts at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(u64);

impl Time {
    /// Where a manual clock starts.
    pub const ZERO: Self = Self(0);

    /// The system's time. A runtime on the wall clock starts from it, and then never goes back.
    pub fn now() -> Self {
        Self::ZERO + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// The instant so many milliseconds after zero.
    #[inline]
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    /// Milliseconds since zero.
    #[inline]
    pub const fn as_millis(self) -> u64 {
        self.0
    }
}

impl Add<Duration> for Time {
    type Output = Self;
    /// Saturates.
    #[inline]
    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Time {
    type Output = Duration;
    /// Zero if `earlier` is later.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// A length of time as files write it: seconds as a number, or text such as `"90s"` or `"1h30m"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seconds(pub Duration);

impl Seconds {
    /// The nearest length below that a file can state: whole milliseconds, up to 10,000 years.
    pub(crate) fn rounded(length: Duration) -> Duration {
        Duration::from_millis(length.as_millis().min(MAX_MILLIS.into()) as u64)
    }
}

/// The time since the clock's zero.
impl From<Time> for Seconds {
    fn from(time: Time) -> Self {
        Self(time - Time::ZERO)
    }
}

/// The instant so long after the clock's zero.
impl From<Seconds> for Time {
    fn from(seconds: Seconds) -> Self {
        Self::ZERO + seconds.0
    }
}

impl FromStr for Seconds {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let shown = printable(text, 40);
        let malformed = || Invalid::new(format!("`{shown}` is not a time such as 90, \"15m\" or \"1h30m\""));
        let mut rest = text.trim();
        let mut millis = 0.0;
        if let Ok(seconds) = rest.parse::<f64>() {
            (millis, rest) = (seconds * 1000.0, "");
        } else if rest.is_empty() {
            return Err(malformed());
        }
        while !rest.is_empty() {
            let (number, tail) = rest.split_at(rest.find(char::is_alphabetic).ok_or_else(malformed)?);
            let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
            let count =
                number.trim().parse::<f64>().ok().filter(|count| *count >= 0.0).ok_or_else(malformed)?;
            let found = UNITS.iter().find(|(name, _)| *name == unit);
            let (_, length) =
                found.ok_or_else(|| Invalid::unknown("time unit", unit, UNITS.map(|(name, _)| name)))?;
            (millis, rest) = (millis + count * *length as f64, tail);
        }
        if !(0.0..=MAX_MILLIS as f64).contains(&millis) {
            return Err(Invalid::new(format!("the time {shown} is not between 0 and {MAX_YEARS} years")));
        }
        Ok(Self(Duration::from_millis(millis.round() as u64)))
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = self.0.as_millis();
        let mut text = String::from(if left == 0 { "0s" } else { "" });
        for (unit, length) in UNITS.map(|(unit, length)| (unit, u128::from(length))) {
            if left >= length {
                text += &format!("{}{unit}", left / length);
                left %= length;
            }
        }
        f.pad(&text)
    }
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.subsec_millis() {
            0 => serializer.serialize_u64(self.0.as_secs()),
            _ => serializer.serialize_f64(self.0.as_millis() as f64 / 1000.0),
        }
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Scalar::parse(deserializer, "a time such as 90, \"15m\" or \"1h30m\"")
    }
}

scalar_schema!(Seconds, {
    "description": "Seconds as a number, or text such as \"90s\", \"15m\" or \"1h30m\".",
    "type": ["number", "string"],
    "minimum": 0
});
