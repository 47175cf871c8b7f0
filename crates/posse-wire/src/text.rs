//! Tables for a terminal.

use std::fmt;
use std::time::Duration;

use posse::Seconds;
use posse_input::printable;

/// Rows past this are counted and not listed. The JSON output has them all.
pub const MAX_ROWS: usize = 20;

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
