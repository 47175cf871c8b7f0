use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast, parse_to_ast};
use serde_json::{Map, Value};

use crate::walk::{SyntaxError, Walk};

pub(crate) fn parse(text: &str, walk: &mut Walk<'_>) -> Result<Value, SyntaxError> {
    // Comments and trailing commas have one reading. A missing comma is more likely a slip.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options)
        .map_err(|error| (error.range().start, error.kind().to_string()))?;
    value(&parsed.value.ok_or((0, "the file holds no JSON value".to_owned()))?, walk)
}

fn value(item: &ast::Value<'_>, walk: &mut Walk<'_>) -> Result<Value, SyntaxError> {
    match item {
        ast::Value::NullKeyword(_) => Ok(Value::Null),
        ast::Value::BooleanLit(flag) => Ok(Value::from(flag.value)),
        ast::Value::StringLit(text) => Ok(Value::from(text.value.as_ref())),
        ast::Value::NumberLit(number) => {
            let parsed = number.value.parse().map(Value::Number);
            parsed.map_err(|_| (item.start(), format!("{} is not a JSON number in range", number.value)))
        }
        ast::Value::Array(list) => {
            let items = list.elements.iter().enumerate();
            items
                .map(|(index, item)| walk.item(index, item.start()..item.end(), |walk| value(item, walk)))
                .collect()
        }
        ast::Value::Object(object) => {
            let mut table = Map::new();
            for entry in &object.properties {
                let (key, item) = (entry.name.as_str(), &entry.value);
                let converted =
                    walk.key(key, entry.start(), item.start()..item.end(), |walk| value(item, walk))?;
                if table.insert(key.to_owned(), converted).is_some() {
                    return Err((entry.start(), format!("the key `{key}` is repeated")));
                }
            }
            Ok(Value::Object(table))
        }
    }
}
