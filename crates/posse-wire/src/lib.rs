//! The JSON shapes, tables and page parts that the simulator, the servers and their clients share.
//!
//! This crate is not an API. The JSON that it reads and writes is.

#[cfg(feature = "client")]
pub mod client;
pub mod entries;
pub mod page;
pub mod text;
pub mod views;

use std::path::Path;

use posse::FileError;
use posse_input::{Document, Source};

/// Reads a file: as JSON if its name ends in `.json`, and otherwise as TOML.
pub fn read_document(path: &Path) -> Result<Document, FileError> {
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    Source::read(path).map(if is_json { Document::json } else { Document::toml })
}
