//! Long lists in a compact form.

use serde::Serialize;
use serde_json::{Value, json};

/// Writes structs as `keys` and `rows`, so that the page does not repeat each key for each gang.
pub(super) fn table(items: impl IntoIterator<Item = impl Serialize>) -> Value {
    let mut keys: Vec<String> = Vec::new();
    let mut rows: Vec<Value> = Vec::new();
    for item in items {
        let Value::Object(fields) = json!(item) else { continue };
        if keys.is_empty() {
            keys = fields.keys().cloned().collect();
        }
        rows.push(fields.into_values().collect());
    }
    let mut table = json!({ "keys": keys });
    table["rows"] = Value::Array(rows);
    table
}
