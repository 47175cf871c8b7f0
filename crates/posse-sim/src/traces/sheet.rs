//! A CSV file whose columns are found by name.

use std::collections::HashSet;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use posse::{FileError, Invalid};
use posse_input::{Source, printable};

use super::whole_number;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// Rows above the header, such as a title, are skipped up to this many.
const MAX_ROWS_ABOVE_HEADER: usize = 20;

/// What spreadsheets call the row that they add at the bottom.
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

pub(super) struct Row<'a> {
    header: &'a [String],
    cells: &'a StringRecord,
}

impl Row<'_> {
    /// Empty if the file has no such column.
    pub(super) fn text(&self, column: &str) -> &str {
        self.header
            .iter()
            .position(|name| name == column)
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

    pub(super) fn refuse(&self, column: &str, cause: impl std::fmt::Display) -> Invalid {
        Invalid::new(format!("{column} = \"{}\": {cause}", printable(self.text(column), 80)))
    }
}

/// Reads each row under the header, which is the first row to name all `columns`. The first of them is unique.
pub(super) fn read<T>(
    path: &Path,
    columns: &[&str],
    mut convert: impl FnMut(&Row<'_>) -> Result<T, Invalid>,
) -> Result<Vec<T>, FileError> {
    let source = Source::read(path)?;
    let records = |separator| {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).trim(Trim::All).delimiter(separator);
        builder.from_reader(source.text().as_bytes()).into_records().map_while(Result::ok)
    };
    let names = |record: &StringRecord| -> Vec<String> {
        record.iter().map(|name| name.to_lowercase().replace([' ', '-'], "_")).collect()
    };
    let locate = |record: &StringRecord, cause: Invalid| {
        let from = record.position().map_or(0, |position| position.byte() as usize);
        source.error_at(
            source.text().len() - source.text()[from..].trim_start_matches(['\r', '\n']).len(),
            cause,
        )
    };
    let candidates = SEPARATORS.iter().flat_map(|separator| {
        records(*separator).take(MAX_ROWS_ABOVE_HEADER).enumerate().map(move |row| (*separator, row))
    });
    let missing = |record: &StringRecord| {
        columns
            .iter()
            .filter(|column| !names(record).iter().any(|name| name == *column))
            .copied()
            .collect::<Vec<_>>()
    };
    let Some((separator, (header_at, header_row))) =
        candidates.min_by_key(|(_, (_, record))| missing(record).len())
    else {
        return Err(source.error("the file is empty"));
    };
    let (header, missing) = (names(&header_row), missing(&header_row));
    if !missing.is_empty() {
        return Err(locate(
            &header_row,
            Invalid::new(format!("the header lacks the columns `{}`", missing.join("`, `"))),
        ));
    }
    if let Some(repeated) =
        header.iter().find(|name| !name.is_empty() && header.iter().filter(|other| other == name).count() > 1)
    {
        return Err(locate(&header_row, Invalid::new(format!("the column `{repeated}` is repeated"))));
    }

    let filled = |record: &StringRecord| {
        record
            .iter()
            .enumerate()
            .filter(|(_, cell)| !cell.is_empty())
            .map(|(at, _)| at + 1)
            .last()
            .unwrap_or(0)
    };
    let mut seen = HashSet::new();
    let mut check = |cells: &StringRecord| {
        let row = Row { header: &header, cells };
        if filled(cells) > filled(&header_row) {
            return Err(Invalid::new(format!(
                "the row has {} cells, and the header has {}",
                filled(cells),
                filled(&header_row)
            )));
        }
        if TOTALS.iter().any(|total| row.text(columns[0]).trim_end_matches(':').eq_ignore_ascii_case(total)) {
            return Err(row.refuse(
                columns[0],
                "this looks like a row of totals; remove it, or rename it if it is not",
            ));
        }
        if !seen.insert(row.name(columns[0])?.to_owned()) {
            return Err(row.refuse(columns[0], "this name is repeated"));
        }
        convert(&row)
    };
    let rows = records(separator).skip(header_at + 1).filter(|cells| filled(cells) > 0);
    let rows = rows
        .map(|cells| check(&cells).map_err(|invalid| locate(&cells, invalid)))
        .collect::<Result<Vec<T>, _>>()?;
    if rows.is_empty() {
        Err(locate(&header_row, Invalid::new("there are no rows under the header")))
    } else {
        Ok(rows)
    }
}
