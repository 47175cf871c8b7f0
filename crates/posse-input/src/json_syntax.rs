use std::ops::Range;

use jsonc_parser::errors::{ParseError, ParseErrorKind};
use jsonc_parser::tokens::Token;
use jsonc_parser::{ParseOptions, Scanner, ScannerOptions, parse_to_serde_value};

use crate::document::{Syntax, SyntaxError};
use crate::printable;
use crate::tree::Tree;

/// Each takes 16 bytes, and a key takes more while its table is searched for a repeat.
const MAX_ITEMS: usize = 25_000_000;

pub(crate) const JSON: Syntax =
    Syntax { name: "JSON", max_mib: 256, check_counts, parse, span: |text, _, place| span(text, place) };

fn check_counts(text: &str) -> Result<(), SyntaxError> {
    // An item takes at least a byte, so most texts need no count.
    match (text.len() > MAX_ITEMS).then(|| span(text, MAX_ITEMS)).flatten() {
        Some(over) => {
            Err((over.start, format!("the file is above the limit of {MAX_ITEMS} keys and values")))
        }
        None => Ok(()),
    }
}

fn parse(text: &str) -> Result<Tree, SyntaxError> {
    // Comments and trailing commas have one reading. A missing comma is more likely a slip.
    let options = ParseOptions {
        allow_missing_commas: false,
        allow_bare_decimal_point_numbers: false,
        allow_hexadecimal_numbers: false,
        allow_non_finite_numbers: false,
        allow_unary_plus_numbers: false,
        ..ParseOptions::default()
    };
    let tree: Tree = parse_to_serde_value(text, &options).map_err(|error| explain(text, &error))?;
    span(text, 0).ok_or((0, "the file holds no JSON value".to_owned()))?;
    match tree.repeated_key() {
        Some(key) => Err((
            span(text, key).unwrap_or_default().start,
            format!("the key `{}` is repeated", tree.text(key)),
        )),
        None => Ok(tree),
    }
}

fn explain(text: &str, error: &ParseError) -> SyntaxError {
    use ParseErrorKind::*;
    let (start, end) = (error.range().start, error.range().end);
    // The error's range may end before the word does.
    let rest = text.get(start..).unwrap_or_default();
    let word = rest.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).next().unwrap_or_default();
    let token = text.get(start..end).unwrap_or_default();
    let cause = match error.kind() {
        NonFiniteNumbersNotAllowed | UnexpectedWord | UnexpectedToken if !word.is_empty() => {
            let hint = match word.to_lowercase().trim_start_matches('-') {
                "true" => "write `true`",
                "false" => "write `false`",
                "none" | "null" => "write `null`",
                "nan" | "inf" | "infinity" => "a number has to be finite",
                _ => "text needs quotes",
            };
            format!("`{}` is not valid JSON; {hint}", printable(word, 80))
        }
        _ if token.parse().is_ok_and(f64::is_infinite) => format!("the number {token} is out of range"),
        NestingDepthExceeded => "the nesting depth is above the limit of 512 levels for JSON".to_owned(),
        kind => kind.to_string(),
    };
    (start, cause)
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
