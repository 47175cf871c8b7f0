//! The JSON shapes, tables and page parts that the simulator, the servers and their clients share.
//!
//! This crate is not an API. The JSON that it reads and writes is.

#[cfg(feature = "client")]
pub mod client;
pub mod page;
pub mod period;
pub mod text;
pub mod usage;
pub mod views;
pub mod what_if;

use std::path::Path;

pub use posse_engine::api::ChangeForm;

use posse::FileError;
use posse_input::{Document, Source};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

/// Reads a file: as JSON if its name ends in `.json`, and otherwise as TOML.
pub fn read_document(path: &Path) -> Result<Document, FileError> {
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let source = Source::read(path)?;
    Ok(if is_json { Document::json(source) } else { Document::toml(source).suggesting_json() })
}

/// The schema of a change that has one of these actions, and perhaps one more key that is required.
pub fn change_schema(
    schemas: &mut SchemaGenerator,
    actions: &[&str],
    more: Option<(&str, Schema)>,
) -> Schema {
    let mut schema = ChangeForm::json_schema(schemas);
    if let Some(Value::Array(choices)) = schema.get_mut("oneOf") {
        choices
            .retain(|choice| actions.iter().any(|action| choice["properties"]["action"]["const"] == *action));
        for (choice, (key, keys_schema)) in
            choices.iter_mut().flat_map(|choice| Some((choice, more.as_ref()?)))
        {
            choice["properties"][key] = keys_schema.clone().into();
            choice["required"].as_array_mut().into_iter().for_each(|required| required.push((*key).into()));
        }
    }
    schema
}
