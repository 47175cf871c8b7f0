//! A table whose columns are found by name.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;

use csv::StringRecord;
use posse::{FileError, Invalid};
use posse_input::{Source, printable};
use posse_wire::text::count;

use super::layout::{Layout, Record, lines};
use super::{read_source, whole_number};

/// Rows above the header, such as a title, are skipped up to this many.
pub(super) const MAX_ROWS_ABOVE_HEADER: usize = 20;
const MAX_COLUMNS: usize = 16_384;
const MAX_ROWS: usize = 10_000_000;

/// What spreadsheets call the row that they add at the bottom.
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];
const TOTALS_ADVICE: &str = "this looks like a row of totals; remove it, or rename it if it is not";

pub(super) fn csv_layouts() -> Vec<Layout> {
    b",;\t|".map(Layout::Separated).into()
}

/// A name without what people vary in it, so that `Job ID` and `job_id` are the same.
pub(super) fn key(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub(super) struct Sheet<'a> {
    source: &'a Source,
    pub(super) layout: Layout,
    pub(super) header: StringRecord,
    /// The [`key`] of each column.
    pub(super) keys: Vec<String>,
    /// The byte at which the header begins, unless the file has none.
    header_at: Option<usize>,
    /// The column whose text may hold the separator, in a layout that has no quotes.
    pub(super) free_text: Option<usize>,
}

impl<'a> Sheet<'a> {
    /// The header is the first row that has the most known keys, in any of the layouts.
    pub(super) fn find(
        source: &'a Source,
        layouts: &[Layout],
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Self, FileError> {
        let rows = layouts.iter().flat_map(|layout| {
            layout.records(source.text()).take(MAX_ROWS_ABOVE_HEADER).map(move |record| (layout, record))
        });
        let rank = |(_, (at, cells)): &(&Layout, Record)| {
            let known: HashSet<String> =
                cells.iter().take(MAX_COLUMNS).map(key).filter(|key| is_known(key)).collect();
            (Reverse(known.len()), *at, Reverse(cells.len()))
        };
        let (layout, (at, header)) =
            rows.min_by_key(rank).ok_or_else(|| source.error("the file is empty"))?;
        Self::new(source, layout, header, Some(at))
    }

    /// For a file without a header. The layout is the one that cuts its first row into as many cells as there are names.
    pub(super) fn with_header(
        source: &'a Source,
        layouts: &[Layout],
        names: &[String],
    ) -> Result<Self, FileError> {
        let (first, _) = lines(source.text()).next().ok_or_else(|| source.error("the file is empty"))?;
        let cells =
            |layout: &Layout| layout.records(source.text()).next().map_or(0, |(_, cells)| cells.len());
        let layout =
            layouts.iter().filter(|layout| cells(layout) >= names.len()).min_by_key(|layout| cells(layout));
        let cause = || {
            format!("--header has {} names, and no separator cuts this row into so many cells", names.len())
        };
        Self::new(
            source,
            layout.ok_or_else(|| source.error_at(first, cause()))?,
            names.iter().collect(),
            None,
        )
    }

    fn new(
        source: &'a Source,
        layout: &Layout,
        header: StringRecord,
        header_at: Option<usize>,
    ) -> Result<Self, FileError> {
        if header.len() > MAX_COLUMNS {
            return Err(
                source.error_at(header_at.unwrap_or(0), format!("a table has at most {MAX_COLUMNS} columns"))
            );
        }
        let keys = header.iter().map(key).collect();
        Ok(Self { source, layout: layout.clone(), header, keys, header_at, free_text: None })
    }

    pub(super) fn refuse_header(&self, cause: impl Display) -> FileError {
        self.source.error_at(self.header_at.unwrap_or(0), cause)
    }

    /// The place of the column with this name.
    pub(super) fn column(&self, name: &str) -> Result<Option<usize>, FileError> {
        let wanted = key(name);
        let mut places = (0..self.keys.len()).filter(|at| self.keys[*at] == wanted);
        match (places.next(), places.next()) {
            (_, Some(_)) => Err(self.refuse_header(format!("the column `{name}` is repeated"))),
            (first, None) => Ok(first),
        }
    }

    /// The rows under the header. Files that were joined repeat their header, so such rows are passed over.
    pub(super) fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let is_body = |(at, cells): &Record| Some(*at) > self.header_at && *cells != self.header;
        let records = self.layout.records(self.source.text()).filter(is_body);
        records.map(|(at, cells)| Row { sheet: self, at, cells: self.rejoined(cells) })
    }

    /// Hands over each row, and places a refusal at its line.
    pub(super) fn each(
        &self,
        mut take: impl FnMut(&Row<'_>) -> Result<(), Invalid>,
    ) -> Result<(), FileError> {
        let (mut rows, mut count) = (self.rows().peekable(), 0);
        while let Some(row) = rows.next() {
            count += 1;
            let checked = if count > MAX_ROWS {
                Err(Invalid::new(format!("a table has at most {MAX_ROWS} rows")))
            } else if rows.peek().is_none()
                && row.cells.iter().find(|cell| !cell.is_empty()).is_some_and(is_total)
            {
                row.check_shape().and(Err(Invalid::new(TOTALS_ADVICE)))
            } else {
                row.check_shape()
            };
            checked.and_then(|()| take(&row)).map_err(|invalid| self.source.error_at(row.at, invalid))?;
        }
        if count == 0 { Err(self.refuse_header("there are no rows under the header")) } else { Ok(()) }
    }

    /// Drops the cells that separators inside the free text have made. No reader uses that text.
    fn rejoined(&self, cells: StringRecord) -> StringRecord {
        // `sacct -p` ends each line with a bar, which a header from a flag lacks.
        let has_last_bar =
            self.header_at.is_none() && cells.iter().next_back() == Some("") && self.ends_lines_with_bar();
        let surplus = cells.len().saturating_sub(self.header.len() + usize::from(has_last_bar));
        let Some(text) = self.free_text.filter(|_| surplus > 0) else { return cells };
        cells.iter().take(text + 1).chain(cells.iter().skip(text + 1 + surplus)).collect()
    }

    fn ends_lines_with_bar(&self) -> bool {
        lines(self.source.text())
            .next()
            .is_some_and(|(_, line)| line.ends_with('|') && line.matches('|').count() >= self.header.len())
    }
}

fn is_total(cell: &str) -> bool {
    TOTALS.iter().any(|total| cell.trim_end_matches(':').eq_ignore_ascii_case(total))
}

/// How many cells there are up to the last that has something in it.
fn filled(cells: &StringRecord) -> usize {
    cells.len() - cells.iter().rev().take_while(|cell| cell.is_empty()).count()
}

pub(super) struct Row<'a> {
    pub(super) sheet: &'a Sheet<'a>,
    at: usize,
    pub(super) cells: StringRecord,
}

impl Row<'_> {
    fn check_shape(&self) -> Result<(), Invalid> {
        let Sheet { layout, header, .. } = self.sheet;
        // A quote that is never closed takes in the rows after it, which would be lost.
        let holds_rows = |separator: u8| {
            let is_row =
                |line: &str| line.matches(char::from(separator)).count() + 1 >= filled(header).max(2);
            self.cells.iter().any(|cell| cell.split(['\n', '\r']).skip(1).any(is_row))
        };
        match layout {
            Layout::Separated(separator) if holds_rows(*separator) => {
                Err(Invalid::new("a quote opens in this row, and takes in the next rows"))
            }
            Layout::Fixed(_) if self.cells.len() < header.len() => {
                Err(Invalid::new("this row does not line up with the header; run sacct with -P"))
            }
            _ if filled(&self.cells) > filled(header) => Err(self.wrong_length(filled(&self.cells))),
            _ => Ok(()),
        }
    }

    pub(super) fn wrong_length(&self, cells: usize) -> Invalid {
        Invalid::new(format!(
            "the row has {}, and the header has {}",
            count(cells, "cell"),
            filled(&self.sheet.header)
        ))
    }

    /// Empty if the file has no such column.
    pub(super) fn text(&self, column: &str) -> &str {
        let wanted = key(column);
        self.sheet
            .keys
            .iter()
            .position(|key| *key == wanted)
            .and_then(|at| self.cells.get(at))
            .unwrap_or_default()
    }

    pub(super) fn name(&self, column: &str) -> Result<&str, Invalid> {
        Some(self.text(column))
            .filter(|text| !text.is_empty())
            .ok_or_else(|| self.refuse(column, "the cell is empty"))
    }

    pub(super) fn number(&self, column: &str) -> Result<u64, Invalid> {
        whole_number(self.text(column)).map_err(|invalid| self.refuse(column, invalid))
    }

    pub(super) fn refuse(&self, column: &str, cause: impl Display) -> Invalid {
        Invalid::new(format!("{column} = \"{}\": {cause}", printable(self.text(column), 80)))
    }
}

/// Reads each row of a CSV file that has all these `columns`. The first of them is unique.
pub(super) fn read<T>(
    path: &Path,
    columns: &[&str],
    mut convert: impl FnMut(&Row<'_>) -> Result<T, Invalid>,
) -> Result<Vec<T>, FileError> {
    let (source, keys): (_, Vec<String>) = (read_source(path)?, columns.iter().copied().map(key).collect());
    let sheet = Sheet::find(&source, &csv_layouts(), |found| keys.iter().any(|key| key == found))?;
    let mut missing = Vec::new();
    for column in columns {
        missing.extend(sheet.column(column)?.is_none().then_some(*column));
    }
    if !missing.is_empty() {
        return Err(sheet.refuse_header(format!("the header lacks the columns `{}`", missing.join("`, `"))));
    }
    let (mut seen, mut rows) = (HashSet::new(), Vec::new());
    sheet.each(|row| {
        let name = row.name(columns[0])?;
        if is_total(name) {
            return Err(row.refuse(columns[0], TOTALS_ADVICE));
        }
        if !seen.insert(name.to_owned()) {
            return Err(row.refuse(columns[0], "this name is repeated"));
        }
        convert(row).map(|converted| rows.push(converted))
    })?;
    Ok(rows)
}
