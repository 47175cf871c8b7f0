use serde::de::DeserializeOwned;

use crate::decode::Reader;
use crate::tree::Tree;
use crate::walk::{Syntax, Walk};
use crate::{FileError, Invalid, Source, printable};

/// A TOML or JSON file, which can say on which line a refused field is.
#[derive(Clone, Debug)]
pub struct Document {
    source: Source,
    syntax: Syntax,
}

impl Document {
    /// Treats the source as TOML.
    pub fn toml(source: Source) -> Self {
        Self { source, syntax: crate::toml_syntax::parse }
    }

    /// Treats the source as JSON.
    #[cfg(feature = "json")]
    pub fn json(source: Source) -> Self {
        Self { source, syntax: crate::json_syntax::parse }
    }

    /// Parses the file into a typed value.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        if let Some(offset) = self.source.text().find('\u{fffd}') {
            return Err(self.source.error_at(offset, "this is not UTF-8 text; save the file as UTF-8"));
        }
        T::deserialize(Reader(&self.parse(&mut Walk::default())?)).map_err(|invalid| self.locate(&invalid))
    }

    /// Points a refusal at its field, or at the nearest enclosing one that the file spells out.
    pub fn locate(&self, invalid: &Invalid) -> FileError {
        let mut walk = Walk::towards(&invalid.path);
        if let Err(error) = self.parse(&mut walk) {
            return error;
        }
        let (start, value) = walk.found.unwrap_or_default();
        match self.source.text().get(value) {
            Some(text) if walk.found_all && !text.is_empty() && !text.starts_with(['[', '{']) => {
                let (field, value) = (invalid.field(), printable(text, 80));
                self.source.error_at(start, format!("{field} = {value}: {}", invalid.cause()))
            }
            _ => self.source.error_at(start, invalid),
        }
    }

    fn parse(&self, walk: &mut Walk<'_>) -> Result<Tree, FileError> {
        (self.syntax)(self.source.text(), walk).map_err(|(offset, cause)| self.source.error_at(offset, cause))
    }
}
