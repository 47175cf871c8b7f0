//! Which column of a table holds which field.

use std::collections::{BTreeMap, HashMap};

use posse::{FileError, Invalid, Name};
use posse_input::printable;

use super::numbers::{Units, find_unit, unit};
use crate::traces::layout::Layout;
use crate::traces::sheet::{Row, Sheet, key};

/// What programs and people write for no value.
const BLANKS: [&str; 10] = ["", "-", "n/a", "na", "nan", "nat", "none", "null", "(null)", "unknown"];
const MAX_NAME_BYTES: usize = 400;
const MAX_LISTED: usize = 30;

pub(super) fn is_blank(text: &str) -> bool {
    BLANKS.iter().any(|blank| blank.eq_ignore_ascii_case(text))
}

/// Something that a reader can take from a table.
#[derive(Clone, Copy)]
pub(super) struct Field {
    /// What flags call it.
    pub(super) name: &'static str,
    /// The keys of the columns that usually hold it, best first. `key=unit` gives the unit of a bare number.
    usual: &'static str,
    /// The units that may end its column's name, as in `memory_gb`.
    units: Units,
}

impl Field {
    pub(super) const fn new(name: &'static str, usual: &'static str) -> Self {
        Self { name, usual, units: &[] }
    }

    pub(super) const fn measured(name: &'static str, usual: &'static str, units: Units) -> Self {
        Self { name, usual, units }
    }

    /// Each key that a column of this field may have, with the unit that the key implies.
    fn keys(&self) -> Vec<(String, Option<f64>)> {
        let (mut keys, mut with_units) = (Vec::new(), Vec::new());
        for usual in self.usual.split_whitespace() {
            let (base, implied) = usual.split_once('=').unwrap_or((usual, ""));
            keys.push((base.to_owned(), find_unit(self.units, implied)));
            for (names, size) in self.units {
                let endings = names.split(' ').flat_map(|name| [name.to_owned(), format!("in{name}")]);
                with_units.extend(endings.map(|ending| (format!("{base}{ending}"), Some(*size))));
            }
        }
        // A file that has `submit_time` may have `submit_hour` too, for the hour of the day.
        [keys, with_units].concat()
    }

    /// The unit that is the last word of a column's name, as in `Used (GB)`.
    fn unit_in(&self, column: &str) -> Option<f64> {
        let last = column.rsplit(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty())?;
        find_unit(self.units, last)
    }
}

/// What the user has said of the columns, by field.
#[derive(Clone, Debug, Default)]
pub(super) struct Choices {
    /// An empty name means that the field is not read.
    pub(super) columns: BTreeMap<String, String>,
    pub(super) units: BTreeMap<String, String>,
}

impl Choices {
    pub(super) fn check(&self, fields: &[Field]) -> Result<(), Invalid> {
        let find = |name: &str, fields: &[Field]| {
            let found = fields.iter().find(|field| field.name == name).copied();
            found.ok_or_else(|| Invalid::unknown("field", name, fields.iter().map(|field| field.name)))
        };
        let measured: Vec<Field> = fields.iter().filter(|field| !field.units.is_empty()).copied().collect();
        for name in self.columns.keys() {
            find(name, fields).map_err(|invalid| invalid.under("--column"))?;
        }
        for (name, chosen) in &self.units {
            find(name, &measured)
                .and_then(|field| unit(field.units, chosen))
                .map_err(|invalid| invalid.under("--unit"))?;
        }
        Ok(())
    }

    /// Tells whether a key is that of a column which these fields would take.
    pub(super) fn recogniser(&self, fields: &[Field]) -> impl Fn(&str) -> bool + use<> {
        let chosen = fields.iter().filter_map(|field| Some((key(self.columns.get(field.name)?), None)));
        let keys: HashMap<String, _> = fields.iter().flat_map(Field::keys).chain(chosen).collect();
        move |key| !key.is_empty() && keys.contains_key(key)
    }
}

struct Column {
    field: &'static str,
    at: usize,
    unit: Option<f64>,
}

pub(super) struct Columns(Vec<Column>);

impl Columns {
    pub(super) fn find(sheet: &Sheet<'_>, fields: &[Field], choices: &Choices) -> Result<Self, FileError> {
        let is_chosen = |found: &str| {
            fields.iter().filter_map(|field| choices.columns.get(field.name)).any(|name| key(name) == found)
        };
        let mut columns = Vec::new();
        for field in fields {
            let (keys, chosen) = (field.keys(), choices.columns.get(field.name));
            let (name, implied) = match chosen {
                Some(name) if name.is_empty() => continue,
                Some(name) => {
                    let usual = keys.iter().find(|(usual, _)| *usual == key(name));
                    (name.clone(), usual.and_then(|(_, unit)| *unit).or_else(|| field.unit_in(name)))
                }
                None => {
                    match keys.into_iter().find(|(usual, _)| sheet.keys.contains(usual) && !is_chosen(usual))
                    {
                        Some(found) => found,
                        None => continue,
                    }
                }
            };
            // A name of signs alone, such as `#`, has no key.
            let at = match key(&name).is_empty() {
                true => sheet.header.iter().position(|own| own == name),
                false => sheet.column(&name)?,
            };
            let unknown =
                || sheet.refuse_header(Invalid::unknown("column", &name, &sheet.header).under("--column"));
            let stated = choices.units.get(field.name).and_then(|name| unit(field.units, name).ok());
            columns.push(Column { field: field.name, at: at.ok_or_else(unknown)?, unit: stated.or(implied) });
        }
        Ok(Self(columns))
    }

    /// The unit of a field's bare numbers, if its name or a flag gives one.
    pub(super) fn unit(&self, field: &str) -> Option<f64> {
        self.0.iter().find(|column| column.field == field)?.unit
    }

    pub(super) fn has(&self, field: &str) -> bool {
        self.0.iter().any(|column| column.field == field)
    }

    pub(super) fn places(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|column| column.at)
    }

    /// Says which columns were taken for what, so that a wrong guess shows.
    pub(super) fn describe(&self, sheet: &Sheet<'_>, what: &str, levels: &[Name]) -> String {
        let name = |at: usize| format!("`{}`", printable(&sheet.header[at], 40));
        let read = self.0.iter().map(|column| {
            match sheet.keys[column.at] == key(column.field.trim_start_matches("node-")) {
                true => name(column.at),
                false => format!("{} as {}", name(column.at), column.field),
            }
        });
        let read = read.chain(levels.iter().map(|level| format!("`{level}` as a topology level")));
        let is_level = |at: usize| levels.iter().any(|level| key(level) == sheet.keys[at]);
        let is_unread = |at: &usize| {
            !sheet.header[*at].is_empty() && !is_level(*at) && self.places().all(|place| place != *at)
        };
        let unread: Vec<String> = (0..sheet.keys.len()).filter(is_unread).map(name).collect();
        let rest = match unread.len() {
            0 => String::new(),
            1..=MAX_LISTED => format!(" Not read: {}.", unread.join(", ")),
            many => format!(" {many} other columns are not read."),
        };
        format!("Columns of the {what}: {}.{rest}", read.collect::<Vec<_>>().join(", "))
    }

    pub(super) fn of<'a>(&'a self, row: &'a Row<'a>) -> Cells<'a> {
        Cells { columns: self, row }
    }
}

/// One row, by field.
pub(super) struct Cells<'a> {
    columns: &'a Columns,
    row: &'a Row<'a>,
}

impl<'a> Cells<'a> {
    fn column(&self, field: &str) -> Option<&'a Column> {
        self.columns.0.iter().find(|column| column.field == field)
    }

    /// Refuses a row that ends before a column that is read, as the last of a file that was cut off does.
    pub(super) fn check_length(&self) -> Result<(), Invalid> {
        let cells = self.row.cells.len();
        if self.columns.places().any(|at| at >= cells) { Err(self.row.wrong_length(cells)) } else { Ok(()) }
    }

    /// Empty if there is no such column.
    pub(super) fn text(&self, field: &str) -> &'a str {
        self.column(field).and_then(|column| self.row.cells.get(column.at)).unwrap_or_default()
    }

    /// Someone's text as a name: on one line, and short enough to take a number at its end.
    pub(super) fn name(&self, field: &str) -> Option<String> {
        Some(self.text(field)).filter(|text| !text.is_empty()).map(|text| printable(text, MAX_NAME_BYTES))
    }

    /// `parse` gets the text and the unit of a bare number. It is not called for a blank cell.
    pub(super) fn read<T>(
        &self,
        field: &str,
        parse: impl FnOnce(&'a str, Option<f64>) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        let Some(column) = self.column(field).filter(|_| !is_blank(self.text(field))) else {
            return Ok(None);
        };
        self.check_whole(field)?;
        parse(self.text(field), column.unit).map(Some).map_err(|invalid| self.refuse(field, invalid))
    }

    /// sacct ends a cell with `+` where it is too wide for its column.
    pub(super) fn check_whole(&self, field: &str) -> Result<(), Invalid> {
        if matches!(self.row.sheet.layout, Layout::Fixed(_)) && self.text(field).ends_with('+') {
            return Err(self.refuse(field, "sacct has cut this cell short; run it with -P"));
        }
        Ok(())
    }

    pub(super) fn refuse(&self, field: &str, cause: impl std::fmt::Display) -> Invalid {
        let name = self.column(field).map_or(field, |column| &self.row.sheet.header[column.at]);
        Invalid::new(format!("{} = \"{}\": {cause}", printable(name, 80), printable(self.text(field), 80)))
    }
}
