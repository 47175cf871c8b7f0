use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::document::{Syntax, SyntaxError};
use crate::tree::{Item, Tree};

/// The parser holds a whole file, at 50 to 100 times its size if it is a scenario.
pub(crate) const TOML: Syntax = Syntax {
    name: "TOML",
    max_mib: 24,
    parse: |text| parse(text, &mut |_| {}),
    span: |text, place| {
        let (mut places, mut found) = (0.., None);
        parse(text, &mut |span| found = found.take().or((places.next() == Some(place)).then_some(span)))
            .ok()?;
        found
    },
};

/// Is told where each item is written, in the order of the tree.
type NoteSpan<'a> = dyn FnMut(Range<usize>) + 'a;

fn parse(text: &str, note: &mut NoteSpan<'_>) -> Result<Tree, SyntaxError> {
    let root = DeTable::parse(text)
        .map_err(|error| (error.span().map_or(0, |at| at.start), error.message().to_owned()))?;
    let mut tree = Tree::default();
    note(root.span());
    add_table(&mut tree, root.get_ref(), note).map(|()| tree)
}

fn add_table(tree: &mut Tree, entries: &DeTable<'_>, note: &mut NoteSpan<'_>) -> Result<(), SyntaxError> {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let fill = |tree: &mut Tree| {
        entries.into_iter().try_for_each(|(key, value)| {
            note(key.span());
            tree.push_text(key.get_ref());
            add_value(tree, value, note)
        })
    };
    tree.nest(|end| Item::Table { end }, fill)
}

fn add_value(
    tree: &mut Tree,
    value: &Spanned<DeValue<'_>>,
    note: &mut NoteSpan<'_>,
) -> Result<(), SyntaxError> {
    note(value.span());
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
            let fill = |tree: &mut Tree| items.iter().try_for_each(|item| add_value(tree, item, note));
            tree.nest(|end| Item::List { end }, fill)?;
        }
        DeValue::Table(entries) => add_table(tree, entries, note)?,
    }
    Ok(())
}
