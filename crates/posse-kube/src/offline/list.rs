//! Finds the objects in a `List`, or in several lists and objects one after another.

use foldhash::HashSet;
use posse::FileError;
use posse_input::Source;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::objects::{Head, Kind, Reference, decode};

pub(super) struct Item<'a> {
    pub(super) object: Reference,
    pub(super) json: &'a str,
    /// Where it begins in the file.
    pub(super) offset: usize,
}

#[derive(Deserialize)]
struct List<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// Objects of other kinds are passed over.
pub(super) fn items(source: &Source) -> Result<Vec<Item<'_>>, FileError> {
    let text = source.text();
    let offset = |json: &str| json.as_ptr().addr() - text.as_ptr().addr();
    let head = |json| decode::<Head>(json).map_err(|cause| source.error_at(offset(json), cause));
    if !text.trim_start().starts_with('{') {
        return Err(source.error_at(0, "expected the JSON that `kubectl get nodes,pods -A -o json` prints"));
    }
    let (mut items, mut seen) = (Vec::new(), HashSet::default());
    for document in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let document = document.map_err(|error| syntax_error(source, &error))?.get();
        let (outer, list) = (head(document)?, serde_json::from_str::<List<'_>>(document));
        let list =
            list.map_err(|_| source.error_at(offset(document), "items: expected a list of objects"))?;
        let listed =
            list.items.map_or(vec![document], |items| items.into_iter().map(RawValue::get).collect());
        for json in listed {
            let mut own = head(json)?;
            // The API server's own lists name the kind only once, as in `PodList`.
            if own.kind.is_empty() {
                (own.kind, own.api_version) =
                    (outer.kind.trim_end_matches("List").into(), outer.api_version.clone());
            }
            if own.kind.is_empty() {
                return Err(source.error_at(offset(json), "this object has no kind"));
            }
            let Some((kind, version)) = Kind::find(&own.api_version, &own.kind) else { continue };
            let object = own.reference(kind, version.unwrap_or(kind.versions()[0]));
            let fault = if object.name.is_empty() { "has no name" } else { "is there twice" };
            if object.name.is_empty() || !seen.insert((kind, object.key())) {
                return Err(source.error_at(offset(json), format!("{object} {fault}")));
            }
            items.push(Item { object, json, offset: offset(json) });
        }
    }
    Ok(items)
}

fn syntax_error(source: &Source, error: &serde_json::Error) -> FileError {
    let lines: usize =
        source.text().split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    source.error_at(lines + error.column().saturating_sub(1), crate::objects::without_place(error))
}
