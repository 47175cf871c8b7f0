//! Tables for a terminal.

use std::fmt;
use std::time::Duration;

use posse::{Name, Seconds, Time};
use posse_input::printable;

/// Rows past this are counted and not listed. The JSON output has them all.
pub const MAX_ROWS: usize = 20;
/// No manual clock runs for as long as it takes to reach the year 2001.
const WALL_CLOCK_FROM: Duration = Duration::from_secs(1_000_000_000);

/// Writes aligned columns with no borders.
pub fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    wide_table(f, header.map(str::to_owned), rows)
}

/// The same for any number of columns.
pub(crate) fn wide_table(
    f: &mut fmt::Formatter<'_>,
    header: impl IntoIterator<Item = String>,
    rows: impl Iterator<Item = impl IntoIterator<Item = String>>,
) -> fmt::Result {
    let (mut table, shown) = (comfy_table::Table::new(), |cell: String| printable(&cell, usize::MAX));
    table.load_style(comfy_table::presets::NOTHING).set_header(header.into_iter().map(shown));
    table.add_rows(rows.map(|row| row.into_iter().map(shown).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    writeln!(f, "\n{}", table.trim_fmt())
}

/// Says how many rows were not listed.
pub fn rest(f: &mut fmt::Formatter<'_>, rows: usize, what: &str) -> fmt::Result {
    if rows > MAX_ROWS {
        writeln!(f, "... and {} more {what}; --output json lists them all", rows - MAX_ROWS)
    } else {
        Ok(())
    }
}

/// To the second from a minute up, where milliseconds are noise.
pub fn rounded(time: Duration) -> Seconds {
    Seconds(if time.as_secs() >= 60 { Duration::from_secs(time.as_secs_f64().round() as u64) } else { time })
}

/// A number with its noun.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A few names, and how many more there are.
pub fn first_names(names: &[Name]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<String> = names.iter().take(SHOWN).map(|name| printable(name, 80)).collect();
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    shown.join(", ") + &more
}

/// A time to come: on the wall clock as a wait and a date, and on a clock that began at zero as its reading.
pub fn when(time: Seconds, now: Time) -> String {
    let wait = Duration::from_secs((Time::from(time) - now).as_secs_f64().round() as u64);
    if time.0 < WALL_CLOCK_FROM {
        format!("at {time}")
    } else if wait.is_zero() {
        "now".to_owned()
    } else {
        format!("in {} ({})", Seconds(wait), crate::period::show_instant(time.into()))
    }
}
