use serde_json::Number;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::tree::Tree;
use crate::walk::{SyntaxError, Walk};

pub(crate) fn parse(text: &str, walk: &mut Walk<'_>) -> Result<Tree, SyntaxError> {
    let root = DeTable::parse(text)
        .map_err(|error| (error.span().map_or(0, |at| at.start), error.message().to_owned()))?;
    table(root.get_ref(), walk)
}

fn table(entries: &DeTable<'_>, walk: &mut Walk<'_>) -> Result<Tree, SyntaxError> {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let entries = entries.into_iter().map(|(key, item)| {
        // The span of a dotted table is that of its key, which is no value to show.
        let span = if item.get_ref().is_table() { 0..0 } else { item.span() };
        let converted = walk.key(key.get_ref(), key.span().start, span, |walk| value(item, walk))?;
        Ok((key.get_ref().to_string(), converted))
    });
    entries.collect::<Result<_, _>>().map(Tree::Table)
}

fn value(item: &Spanned<DeValue<'_>>, walk: &mut Walk<'_>) -> Result<Tree, SyntaxError> {
    let number = |parsed: Option<Number>, text: &str| {
        parsed
            .map(Tree::Number)
            .ok_or_else(|| (item.span().start, format!("the number {text} is out of range")))
    };
    match item.get_ref() {
        DeValue::String(text) => Ok(Tree::Text(text.to_string())),
        DeValue::Boolean(flag) => Ok(Tree::Bool(*flag)),
        DeValue::Datetime(date) => Ok(Tree::Text(date.to_string())),
        DeValue::Integer(whole) => number(
            i128::from_str_radix(whole.as_str(), whole.radix()).ok().and_then(Number::from_i128),
            whole.as_str(),
        ),
        DeValue::Float(real) => number(real.as_str().parse().ok().and_then(Number::from_f64), real.as_str()),
        DeValue::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| walk.item(index, item.span(), |walk| value(item, walk)))
            .collect::<Result<_, _>>()
            .map(Tree::List),
        DeValue::Table(entries) => table(entries, walk),
    }
}
