use std::ops::Range;

use jsonc_parser::tokens::Token;
use jsonc_parser::{ParseOptions, Scanner, ScannerOptions, parse_to_serde_value};

use crate::document::{Syntax, SyntaxError};
use crate::tree::Tree;

/// Its densest text, a list of zeros, takes ten times its size in memory.
pub(crate) const JSON: Syntax = Syntax { name: "JSON", max_mib: 256, parse, span };

fn parse(text: &str) -> Result<Tree, SyntaxError> {
    // Comments and trailing commas have one reading. A missing comma is more likely a slip.
    let options = ParseOptions {
        allow_missing_commas: false,
        allow_bare_decimal_point_numbers: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        ..ParseOptions::default()
    };
    let tree: Tree = parse_to_serde_value(text, &options).map_err(|error| {
        let (start, end) = (error.range().start, error.range().end);
        match text.get(start..end).filter(|token| token.parse().is_ok_and(f64::is_infinite)) {
            Some(number) => (start, format!("the number {number} is out of range")),
            None => (start, error.kind().to_string()),
        }
    })?;
    span(text, 0).ok_or((0, "the file holds no JSON value".to_owned()))?;
    match tree.repeated_key() {
        Some(key) => Err((
            span(text, key).unwrap_or_default().start,
            format!("the key `{}` is repeated", tree.text(key)),
        )),
        None => Ok(tree),
    }
}

/// Each item of the tree begins with one token, and they are in the same order.
fn span(text: &str, place: usize) -> Option<Range<usize>> {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    let tokens =
        std::iter::from_fn(|| Some((scanner.scan().ok()??, scanner.token_start()..scanner.token_end())));
    let begins_item = |(token, _): &(Token<'_>, _)| {
        let is_punctuation =
            matches!(token, Token::CloseBrace | Token::CloseBracket | Token::Comma | Token::Colon);
        !is_punctuation && !matches!(token, Token::CommentLine(_) | Token::CommentBlock(_))
    };
    tokens.filter(begins_item).nth(place).map(|(_, span)| span)
}
