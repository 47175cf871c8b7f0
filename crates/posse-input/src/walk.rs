use std::ops::Range;

use crate::invalid::Step;
use crate::tree::Tree;

/// A syntax error: the byte at which it is, and its cause.
pub(crate) type SyntaxError = (usize, String);

/// Parses a text, telling the walk of each value on the way.
pub(crate) type Syntax = fn(&str, &mut Walk<'_>) -> Result<Tree, SyntaxError>;

/// Follows a parse and notes where a path leads. Only an error needs positions, so none are stored.
#[derive(Default)]
pub(crate) struct Walk<'a> {
    wanted: &'a [Step],
    depth: usize,
    matched: usize,
    /// The start of the deepest key or item on the wanted path, and where its value is.
    pub(crate) found: Option<(usize, Range<usize>)>,
    pub(crate) found_all: bool,
}

impl<'a> Walk<'a> {
    pub(crate) fn towards(wanted: &'a [Step]) -> Self {
        Self { wanted, ..Self::default() }
    }

    pub(crate) fn key<T>(
        &mut self,
        key: &str,
        start: usize,
        value: Range<usize>,
        then: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let is_wanted = matches!(self.wanted.get(self.depth), Some(Step::Key(wanted)) if wanted == key);
        self.descend(is_wanted, start, value, then)
    }

    pub(crate) fn item<T>(
        &mut self,
        index: usize,
        value: Range<usize>,
        then: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.descend(self.wanted.get(self.depth) == Some(&Step::Index(index)), value.start, value, then)
    }

    fn descend<T>(
        &mut self,
        is_wanted: bool,
        start: usize,
        value: Range<usize>,
        then: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if is_wanted && self.matched == self.depth {
            self.matched += 1;
            self.found = Some((start, value));
            self.found_all = self.matched == self.wanted.len();
        }
        self.depth += 1;
        let result = then(self);
        self.depth -= 1;
        self.matched = self.matched.min(self.depth);
        result
    }
}
