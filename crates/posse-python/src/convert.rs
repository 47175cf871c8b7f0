//! Values and errors between Rust and Python.

use std::path::PathBuf;

use posse::{Config, Invalid, Name, UsageQuery};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pyo3::import_exception!(posse._errors, PosseError);
pyo3::import_exception!(posse._errors, InvalidError);
pyo3::import_exception!(posse._errors, ConflictError);
pyo3::import_exception!(posse._errors, UnknownGangError);
pyo3::import_exception!(posse._errors, LaggedError);
pyo3::import_exception!(posse._errors, StoppedError);

/// A value that holds itself would otherwise overflow the stack.
const MAX_DEPTH: usize = 64;

pub(crate) fn raise(error: posse::Error) -> PyErr {
    use posse::Error;
    let message = error.to_string();
    match error {
        Error::File(_) | Error::Config(_) | Error::Invalid { .. } | Error::Restore(_) => {
            InvalidError::new_err(message)
        }
        Error::Conflict(_) => ConflictError::new_err(message),
        Error::UnknownGang(_) => UnknownGangError::new_err(message),
        Error::Lagged => LaggedError::new_err(message),
        Error::Stopped => StoppedError::new_err(message),
        _ => PosseError::new_err(message),
    }
}

pub(crate) fn refuse(cause: impl std::fmt::Display) -> PyErr {
    InvalidError::new_err(cause.to_string())
}

pub(crate) fn to_python(py: Python<'_>, value: &impl Serialize) -> PyResult<Py<PyAny>> {
    Ok(pythonize::pythonize(py, value)?.unbind())
}

pub(crate) fn to_json(value: &Bound<'_, PyAny>) -> Result<Value, Invalid> {
    check_depth(value, MAX_DEPTH)?;
    pythonize::depythonize(value).map_err(Invalid::new)
}

fn check_depth(value: &Bound<'_, PyAny>, left: usize) -> Result<(), Invalid> {
    use pyo3::types::{PyDict, PyList, PyTuple};
    let left =
        left.checked_sub(1).ok_or_else(|| Invalid::new(format!("it is nested over {MAX_DEPTH} deep")))?;
    if let Ok(table) = value.cast::<PyDict>() {
        table.iter().try_for_each(|(_, inner)| check_depth(&inner, left))
    } else if let Ok(list) = value.cast::<PyList>() {
        list.iter().try_for_each(|inner| check_depth(&inner, left))
    } else if let Ok(tuple) = value.cast::<PyTuple>() {
        tuple.iter().try_for_each(|inner| check_depth(&inner, left))
    } else {
        Ok(())
    }
}

/// An error names its field.
pub(crate) fn decode<T: DeserializeOwned>(value: &Bound<'_, PyAny>) -> Result<T, Invalid> {
    posse_input::decode(&to_json(value)?)
}

/// Reads each item of a list, and names the one that is bad.
pub(crate) fn each(
    key: &str,
    items: &[Bound<'_, PyAny>],
    mut read: impl FnMut(&Bound<'_, PyAny>) -> Result<(), Invalid>,
) -> PyResult<()> {
    items
        .iter()
        .enumerate()
        .try_for_each(|(at, item)| read(item).map_err(|invalid| refuse(invalid.under_item(key, at))))
}

/// A path, or else a dict.
pub(crate) enum ConfigSource {
    File(PathBuf),
    Given(Box<Config>),
}

impl ConfigSource {
    pub(crate) fn read(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        let given = |_| decode(value).map(Self::Given).map_err(|invalid| refuse(invalid.under("config")));
        value.extract().map(Self::File).or_else(given)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct UsageKeys {
    pub(crate) by: posse::UsageBy,
    since: Option<posse::Seconds>,
    until: Option<posse::Seconds>,
    queue: Option<Name>,
    user: Option<Name>,
}

impl UsageKeys {
    pub(crate) fn query(self) -> UsageQuery {
        let mut query = UsageQuery::by(self.by).since(self.since.unwrap_or_default().into());
        query = self.until.into_iter().fold(query, |query, until| query.until(until.into()));
        query = self.queue.into_iter().fold(query, UsageQuery::queue);
        self.user.into_iter().fold(query, UsageQuery::user)
    }
}

/// Flat rows, with the columns of the CSV.
pub(crate) fn usage_rows(usage: &posse::Usage, by: posse::UsageBy) -> Vec<Row> {
    let table = posse_wire::usage::UsageTable::of(usage, by);
    let row = |(names, figures): &(Vec<Option<Name>>, Vec<f64>)| {
        let cells = names
            .iter()
            .map(|name| name.as_deref().into())
            .chain(figures.iter().map(|figure| (*figure).into()));
        let whole = |(key, cell): (String, Value)| match cell.as_f64().filter(|_| key == "gangs") {
            Some(count) => (key, (count as u64).into()),
            None => (key, cell),
        };
        Row(table.header.iter().cloned().zip(cells).map(whole).collect())
    };
    table.rows.iter().map(row).collect()
}

/// A dict that keeps the order of its keys.
pub(crate) struct Row(Vec<(String, Value)>);

impl Serialize for Row {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}
