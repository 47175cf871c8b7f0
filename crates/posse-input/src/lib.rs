//! Reading files so that every error names its place and its cause.
//!
//! This crate is not an API. Use what the `posse` crate re-exports.

mod decode;
mod document;
mod invalid;
#[cfg(feature = "json")]
mod json_syntax;
mod source;
mod toml_limits;
mod toml_syntax;
mod tree;

pub use decode::{also_allowing, decode};
pub use document::Document;
pub use invalid::{Invalid, advice, printable};
pub use source::{FileError, Source};
