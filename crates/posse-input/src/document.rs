use std::ops::Range;

use serde::de::DeserializeOwned;

use crate::decode::Reader;
use crate::tree::Tree;
use crate::{FileError, Invalid, Source, printable};

/// A syntax error: the byte at which it is, and its cause.
pub(crate) type SyntaxError = (usize, String);

#[derive(Clone, Debug)]
pub(crate) struct Syntax {
    pub(crate) name: &'static str,
    pub(crate) max_mib: usize,
    pub(crate) parse: fn(&str) -> Result<Tree, SyntaxError>,
    /// Where the item at a place of the tree is written. Only an error needs that, so the tree does not keep it.
    pub(crate) span: fn(&str, usize) -> Option<Range<usize>>,
}

/// A TOML or JSON file, which can say on which line a refused field is.
#[derive(Clone, Debug)]
pub struct Document {
    source: Source,
    syntax: Syntax,
}

impl Document {
    /// Treats the source as TOML.
    pub fn toml(source: Source) -> Self {
        Self { source, syntax: crate::toml_syntax::TOML }
    }

    /// Treats the source as JSON.
    #[cfg(feature = "json")]
    pub fn json(source: Source) -> Self {
        Self { source, syntax: crate::json_syntax::JSON }
    }

    /// Parses the file into a typed value.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        if let Some(offset) = self.source.text().find('\u{fffd}') {
            return Err(self.source.error_at(offset, "this is not UTF-8 text; save the file as UTF-8"));
        }
        let tree = self.parse()?;
        T::deserialize(Reader(&tree, 0)).map_err(|invalid| self.locate_in(&tree, &invalid))
    }

    /// Points a refusal at its field, or at the nearest enclosing one that the file spells out.
    pub fn locate(&self, invalid: &Invalid) -> FileError {
        self.parse().map_or_else(|error| error, |tree| self.locate_in(&tree, invalid))
    }

    fn locate_in(&self, tree: &Tree, invalid: &Invalid) -> FileError {
        let (text, found) = (self.source.text(), tree.find(&invalid.path));
        let span = |place| (self.syntax.span)(text, place);
        let start = found.as_ref().and_then(|found| span(found.start)).unwrap_or_default().start;
        match found.and_then(|found| text.get(span(found.plain_value?)?)) {
            Some(value) => {
                let (field, value) = (invalid.field(), printable(value, 80));
                self.source.error_at(start, format!("{field} = {value}: {}", invalid.cause()))
            }
            None => self.source.error_at(start, invalid),
        }
    }

    fn parse(&self) -> Result<Tree, FileError> {
        let Syntax { name, max_mib, parse, .. } = self.syntax;
        if self.source.text().len() > max_mib << 20 {
            return Err(self
                .source
                .error(format!("the file is above the limit of {max_mib} MiB for {name}")));
        }
        parse(self.source.text()).map_err(|(offset, cause)| self.source.error_at(offset, cause))
    }
}
