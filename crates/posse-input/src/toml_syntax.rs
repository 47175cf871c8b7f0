use toml::Spanned;
use toml::de::{DeTable, DeValue, Error};

use crate::document::{Syntax, SyntaxError};
use crate::printable;
use crate::tree::{Item, Tree};

pub(crate) const TOML: Syntax = Syntax {
    name: "TOML",
    max_mib: 24,
    check_counts: crate::toml_limits::check_counts,
    parse,
    span: |_, tree, place| tree.spans.get(place).cloned(),
};

fn parse(text: &str) -> Result<Tree, SyntaxError> {
    let root = DeTable::parse(text).map_err(|error| explain(text, &error))?;
    let mut tree = Tree::default();
    tree.spans.push(root.span());
    add_table(&mut tree, root.get_ref()).map(|()| tree)
}

/// The parser's errors have no kinds, so only their words tell them apart.
fn explain(text: &str, error: &Error) -> SyntaxError {
    let (span, message) = (error.span().unwrap_or_default(), error.message());
    let cause = match text.get(span.clone()) {
        Some(key) if message == "duplicate key" => format!("the key `{}` is repeated", printable(key, 80)),
        // Only the writer knows which dots of `requests.nvidia.com/gpu` are in the name, so this gives an example.
        Some(found) if message.starts_with("invalid unquoted key") => {
            format!("a key with `{}` in it needs quotes, as in \"nvidia.com/gpu\"", printable(found, 80))
        }
        _ => message.to_owned(),
    };
    (span.start, cause)
}

fn add_table(tree: &mut Tree, entries: &DeTable<'_>) -> Result<(), SyntaxError> {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let fill = |tree: &mut Tree| {
        entries.into_iter().try_for_each(|(key, value)| {
            tree.spans.push(key.span());
            tree.push_text(key.get_ref());
            add_value(tree, value)
        })
    };
    tree.nest(|end| Item::Table { end }, fill)
}

fn add_value(tree: &mut Tree, value: &Spanned<DeValue<'_>>) -> Result<(), SyntaxError> {
    tree.spans.push(value.span());
    let out_of_range = |text: &str| (value.span().start, format!("the number {text} is out of range"));
    match value.get_ref() {
        DeValue::String(text) => tree.push_text(text),
        DeValue::Datetime(date) => tree.push_text(&date.to_string()),
        DeValue::Boolean(flag) => tree.push(Item::Bool(*flag)),
        DeValue::Integer(whole) => {
            let number = i128::from_str_radix(whole.as_str(), whole.radix()).unwrap_or(i128::MAX);
            let item = u64::try_from(number).map(Item::Unsigned).or(i64::try_from(number).map(Item::Signed));
            tree.push(item.map_err(|_| out_of_range(whole.as_str()))?);
        }
        DeValue::Float(real) => {
            let number = real.as_str().parse().ok().filter(|number: &f64| number.is_finite());
            tree.push(Item::Real(number.ok_or_else(|| out_of_range(real.as_str()))?));
        }
        DeValue::Array(items) => {
            let fill = |tree: &mut Tree| items.iter().try_for_each(|item| add_value(tree, item));
            tree.nest(|end| Item::List { end }, fill)?;
        }
        DeValue::Table(entries) => add_table(tree, entries)?,
    }
    Ok(())
}
