use std::collections::HashSet;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast, parse_to_ast};

use crate::tree::Tree;
use crate::walk::{SyntaxError, Walk};

pub(crate) fn parse(text: &str, walk: &mut Walk<'_>) -> Result<Tree, SyntaxError> {
    // Comments and trailing commas have one reading. A missing comma is more likely a slip.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options)
        .map_err(|error| (error.range().start, error.kind().to_string()))?;
    value(&parsed.value.ok_or((0, "the file holds no JSON value".to_owned()))?, walk)
}

fn value(item: &ast::Value<'_>, walk: &mut Walk<'_>) -> Result<Tree, SyntaxError> {
    match item {
        ast::Value::NullKeyword(_) => Ok(Tree::Null),
        ast::Value::BooleanLit(flag) => Ok(Tree::Bool(flag.value)),
        ast::Value::StringLit(text) => Ok(Tree::Text(text.value.to_string())),
        ast::Value::NumberLit(number) => {
            let parsed = number.value.parse().map(Tree::Number);
            parsed.map_err(|_| (item.start(), format!("{} is not a JSON number in range", number.value)))
        }
        ast::Value::Array(list) => {
            let items = list.elements.iter().enumerate();
            items
                .map(|(index, item)| walk.item(index, item.start()..item.end(), |walk| value(item, walk)))
                .collect::<Result<_, _>>()
                .map(Tree::List)
        }
        ast::Value::Object(object) => {
            let (mut table, mut keys) = (Vec::new(), HashSet::new());
            for entry in &object.properties {
                let (key, item) = (entry.name.as_str(), &entry.value);
                let converted =
                    walk.key(key, entry.start(), item.start()..item.end(), |walk| value(item, walk))?;
                table.push((key.to_owned(), converted));
                if !keys.insert(key) {
                    return Err((entry.start(), format!("the key `{key}` is repeated")));
                }
            }
            Ok(Tree::Table(table))
        }
    }
}
