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
    /// Size alone does not bound the memory of a parse, so this refuses a text that has too many parts.
    pub(crate) check_counts: fn(&str) -> Result<(), SyntaxError>,
    pub(crate) parse: fn(&str) -> Result<Tree, SyntaxError>,
    /// Where the item at a place of the tree is written. It does not parse the text again.
    pub(crate) span: fn(&str, &Tree, usize) -> Option<Range<usize>>,
}

/// A TOML or JSON file, which can say on which line a refused field is.
#[derive(Clone, Debug)]
pub struct Document {
    source: Source,
    syntax: Syntax,
    suggests_json: bool,
}

impl Document {
    /// Treats the source as TOML.
    pub fn toml(source: Source) -> Self {
        Self { source, syntax: crate::toml_syntax::TOML, suggests_json: false }
    }

    /// Treats the source as JSON.
    #[cfg(feature = "json")]
    pub fn json(source: Source) -> Self {
        Self { source, syntax: crate::json_syntax::JSON, suggests_json: false }
    }

    /// For TOML whose reader takes JSON too: a refusal at a limit then says so.
    #[must_use]
    pub fn suggesting_json(self) -> Self {
        Self { suggests_json: true, ..self }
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
        let span = |place| (self.syntax.span)(text, tree, place);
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
        let (text, Syntax { name, max_mib, check_counts, parse, .. }) = (self.source.text(), &self.syntax);
        let within_limits = match text.len() > max_mib << 20 {
            true => Err((max_mib << 20, format!("the file is above the limit of {max_mib} MiB"))),
            false => check_counts(text),
        };
        let hint = if self.suggests_json { "; write it as JSON, which has higher limits" } else { "" };
        within_limits
            .map_err(|(offset, cause)| (offset, format!("{cause} for {name}{hint}")))
            .and_then(|()| parse(text))
            .map_err(|(offset, cause)| self.source.error_at(offset, cause))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeMap;

    use super::*;
    use crate::toml_syntax::TOML;

    thread_local!(static PARSES: Cell<usize> = const { Cell::new(0) });

    #[test]
    fn locating_an_error_in_toml_takes_at_most_one_more_parse() {
        let syntax = Syntax {
            parse: |text| {
                PARSES.set(PARSES.get() + 1);
                (TOML.parse)(text)
            },
            // Without the text, `span` cannot hide a parse of its own.
            span: |_, tree, place| (TOML.span)("", tree, place),
            ..TOML
        };
        let document = Document { syntax, ..Document::toml(Source::new("f", "a = 1\nb = 'x'")) };
        let error = document.decode::<BTreeMap<String, u64>>().unwrap_err().to_string();
        assert!(error.starts_with("f:2:1: b = 'x': expected a whole number"), "{error}");
        assert_eq!(PARSES.get(), 1);
        let error = document.locate(&Invalid::new("too few").under("a")).to_string();
        assert!(error.starts_with("f:1:1: a = 1: too few"), "{error}");
        assert_eq!(PARSES.get(), 2);
    }
}
