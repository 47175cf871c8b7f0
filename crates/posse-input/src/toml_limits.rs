//! The limits that bound the memory of a TOML parse, which holds all tokens and all tables at once.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;
use toml_parser::parser::{Event, EventKind, RecursionGuard, parse_document};

use crate::document::SyntaxError;

/// The parser takes 50 to 100 bytes for each, even for a space or a line end.
const MAX_TOKENS: usize = 10_000_000;
/// The parser takes over 1 KiB for a table, however few keys it has.
const MAX_TABLES_AND_LISTS: usize = 500_000;
/// The parser limits brackets and dots apart. Together they could nest deeply enough to overflow the stack.
const MAX_DEPTH: usize = 64;

/// Syntax errors are left to the parse. It goes on after one, so the count does too.
pub(crate) fn check_counts(text: &str) -> Result<(), SyntaxError> {
    let source = Source::new(text);
    if let Some(token) = source.lex().nth(MAX_TOKENS).filter(|token| token.kind() != TokenKind::Eof) {
        let cause = format!("the file is above the limit of {MAX_TOKENS} tokens (words, signs and spaces)");
        return Err((token.span().start(), cause));
    }
    // A list that had to grow would leave its old copies with the allocator, and raise the peak of the parse.
    let mut tokens = Vec::with_capacity(text.len().min(MAX_TOKENS) + 1);
    tokens.extend(source.lex());
    let (mut counts, mut checked) = (Counts::default(), Ok(()));
    let mut count = |event: Event| {
        if checked.is_ok() {
            checked = counts.add(event.kind()).map_err(|cause| (event.span().start(), cause));
        }
    };
    parse_document(&tokens, &mut RecursionGuard::new(&mut count, MAX_DEPTH as u32 + 1), &mut ());
    checked
}

#[derive(Default)]
struct Counts {
    tables_and_lists: usize,
    depth: usize,
    /// The depth inside each bracket that is open.
    open: Vec<usize>,
}

impl Counts {
    fn add(&mut self, event: EventKind) -> Result<(), String> {
        use EventKind::*;
        match event {
            // A dot in a key may make a table, so each counts as one.
            KeySep | StdTableOpen | ArrayTableOpen | InlineTableOpen | ArrayOpen => {
                self.tables_and_lists += 1;
                self.depth += 1;
                if matches!(event, InlineTableOpen | ArrayOpen) {
                    self.open.push(self.depth);
                }
            }
            InlineTableClose | ArrayClose => self.depth = self.open.pop().map_or(0, |inside| inside - 1),
            ValueSep => self.depth = self.open.last().copied().unwrap_or_default(),
            // Inside brackets, a line may end between a key and its value.
            Newline if self.open.is_empty() => self.depth = 0,
            _ => {}
        }
        if self.tables_and_lists > MAX_TABLES_AND_LISTS {
            return Err(format!("the file is above the limit of {MAX_TABLES_AND_LISTS} tables and lists"));
        }
        if self.depth > MAX_DEPTH {
            return Err(format!("the nesting is above the limit of {MAX_DEPTH} levels"));
        }
        Ok(())
    }
}
