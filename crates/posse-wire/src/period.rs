//! The ends of a period as people write them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use posse::{Invalid, Seconds, Time};
use posse_input::printable;

/// A date or a time in ISO 8601, which is in UTC unless it has an offset; Unix seconds; or a length such as `7d`, ago.
pub fn parse_instant(text: &str, now: Time) -> Result<Time, Invalid> {
    parse(text, "7d for a week ago", |ago| Time::ZERO + (now - Time::from(ago)))
}

/// The same, where a length counts from now on.
pub fn parse_future(text: &str, now: Time) -> Result<Time, Invalid> {
    parse(text, "2h for two hours from now", |length| now + length.0)
}

/// The start of something that is being planned. One that is long past is a slip, such as last year or `0800`.
pub fn parse_start(text: &str, now: Time) -> Result<Time, Invalid> {
    let start = parse_future(text, now)?;
    if now - start > std::time::Duration::from_hours(1) {
        return Err(Invalid::new(format!(
            "`{}` is {}, which has passed",
            printable(text, 40),
            show_instant(start)
        )));
    }
    Ok(start)
}

fn parse(text: &str, example: &str, from_length: impl Fn(Seconds) -> Time) -> Result<Time, Invalid> {
    let text = text.trim();
    let in_utc = || text.parse::<DateTime>().and_then(|civil| TimeZone::UTC.to_timestamp(civil));
    if let Ok(stamp) = text.parse::<Timestamp>().or_else(|_| in_utc()) {
        return Ok(Time::from_millis(stamp.as_millisecond().try_into().unwrap_or(0)));
    }
    match text.parse::<Seconds>() {
        Ok(seconds) if text.parse::<f64>().is_ok() => Ok(seconds.into()),
        Ok(length) => Ok(from_length(length)),
        Err(_) => Err(Invalid::new(format!(
            "`{}` is not a time such as 2026-03-01, 2026-03-01T12:00:00+01:00, Unix seconds, or {example}",
            printable(text, 40)
        ))),
    }
}

/// An instant in UTC, to the second.
pub fn show_instant(time: Time) -> String {
    let seconds = i64::try_from(time.as_millis() / 1000).unwrap_or(i64::MAX);
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_instant_is_read_or_refused() {
        let march = 1_772_323_200;
        for (text, seconds) in [
            ("2026-03-01", Some(march)),
            ("20260301", Some(march)),
            ("2026-03-01 00:01", Some(march + 60)),
            ("2026-03-01t01:00:00+01:00", Some(march)),
            (" 1772323200 ", Some(march)),
            ("1d", Some(march - 86_400)),
            ("0", Some(0)),
            ("03/01/2026", None),
            ("2026-02-30", None),
        ] {
            let read = parse_instant(text, Time::from_millis(march * 1000));
            assert_eq!(read.ok(), seconds.map(|seconds| Time::from_millis(seconds * 1000)), "{text}");
        }
    }
}
