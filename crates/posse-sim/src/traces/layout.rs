//! The ways in which a text is cut into rows and cells.

use std::ops::Range;

use csv::{ReaderBuilder, StringRecord, Trim};

/// A row's cells, with the byte at which the row begins.
pub(super) type Record = (usize, StringRecord);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Layout {
    /// CSV, with this separator.
    Separated(u8),
    /// Bars, and quotes that mean nothing, as `sacct -P` prints.
    Bars,
    /// Runs of spaces, as `sinfo` prints.
    Spaces,
    /// Cells at these bytes of each line, as `sacct` prints by default.
    Fixed(Vec<Range<usize>>),
}

/// The lines that are not blank, each with the byte at which it begins.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let filled = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty());
    filled.map(move |line| (line.as_ptr().addr() - text.as_ptr().addr(), line))
}

/// Whether a line is the dashes under a header.
pub(super) fn is_rule(line: &str) -> bool {
    line.contains("- -") && line.chars().all(|c| c == '-' || c == ' ')
}

impl Layout {
    /// The columns that the dashes under a header mark out.
    pub(super) fn under(rule: &str) -> Self {
        let start = |dashes: &str| dashes.as_ptr().addr() - rule.as_ptr().addr();
        Self::Fixed(
            rule.split_whitespace().map(|dashes| start(dashes)..start(dashes) + dashes.len()).collect(),
        )
    }

    /// The rows that have something in them.
    pub(super) fn records<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Record> + 'a {
        let all: Box<dyn Iterator<Item = Record>> = match self {
            Self::Separated(separator) => Box::new(csv_records(text, *separator)),
            Self::Bars => {
                Box::new(lines(text).map(|(at, line)| (at, line.split('|').map(str::trim).collect())))
            }
            Self::Spaces => Box::new(lines(text).map(|(at, line)| (at, line.split_whitespace().collect()))),
            Self::Fixed(columns) => Box::new(
                lines(text)
                    .filter(|(_, line)| !is_rule(line))
                    .map(|(at, line)| (at, fixed_cells(line, columns))),
            ),
        };
        all.filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()))
    }
}

fn csv_records(text: &str, separator: u8) -> impl Iterator<Item = Record> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).delimiter(separator);
    // Text in memory, with rows of any length, gives the reader no cause for an error.
    builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok).map(move |cells| {
        let from = cells.position().map_or(0, |position| position.byte() as usize);
        (text.len() - text[from..].trim_start_matches(['\r', '\n']).len(), cells)
    })
}

/// A line that does not keep to the columns is one cell, for which its row is then refused.
fn fixed_cells(line: &str, columns: &[Range<usize>]) -> StringRecord {
    // sacct counts bytes, and may cut a character. What it left of that was most likely one byte.
    let narrowed = line.replace('\u{fffd}', "?").replace('\u{a0}', " ");
    let bytes = narrowed.trim_end().as_bytes();
    if columns.iter().any(|column| bytes.get(column.end).is_some_and(|gap| *gap != b' ')) {
        return [line].into_iter().collect();
    }
    let cell = |column: &Range<usize>| {
        String::from_utf8_lossy(&bytes[column.start.min(bytes.len())..column.end.min(bytes.len())])
            .trim()
            .to_owned()
    };
    columns.iter().map(cell).collect()
}
