//! Finds the objects in a `List`, or in several lists and objects one after another.

use std::borrow::Cow;

use foldhash::HashSet;
use posse::FileError;
use posse_input::Source;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::objects::{Head, Kind, Reference, decode};

pub(super) struct Item<'a> {
    pub(super) object: Reference,
    pub(super) json: Cow<'a, str>,
    /// Where it begins in the file.
    pub(super) offset: usize,
}

#[derive(Deserialize)]
struct List<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// An object's JSON, with where the object begins in the file.
pub(super) type Placed<'a> = (usize, Cow<'a, str>);

/// A list, or an object by itself.
pub(super) struct Document<'a> {
    pub(super) outer: Placed<'a>,
    pub(super) items: Option<Vec<Placed<'a>>>,
}

/// Objects of other kinds are passed over.
pub(super) fn items(source: &Source) -> Result<Vec<Item<'_>>, FileError> {
    let is_json = source.text().trim_start().starts_with('{');
    let documents = if is_json { json_documents(source)? } else { super::yaml::documents(source)? };
    let head =
        |(offset, json): &Placed<'_>| decode::<Head>(json).map_err(|cause| source.error_at(*offset, cause));
    let (mut items, mut seen) = (Vec::new(), HashSet::default());
    for document in documents {
        let outer = head(&document.outer)?;
        for placed in document.items.unwrap_or_else(|| vec![document.outer]) {
            let mut own = head(&placed)?;
            let (offset, json) = placed;
            // The API server's own lists name the kind only once, as in `PodList`.
            if own.kind.is_empty() {
                (own.kind, own.api_version) =
                    (outer.kind.trim_end_matches("List").into(), outer.api_version.clone());
            }
            if own.kind.is_empty() {
                return Err(source.error_at(offset, "this object has no kind"));
            }
            let Some((kind, version)) = Kind::find(&own.api_version, &own.kind) else { continue };
            let object = own.reference(kind, version.unwrap_or(kind.versions()[0]));
            let fault = if object.name.is_empty() { "has no name" } else { "is there twice" };
            if object.name.is_empty() || !seen.insert((kind, object.key())) {
                return Err(source.error_at(offset, format!("{object} {fault}")));
            }
            items.push(Item { object, json, offset });
        }
    }
    Ok(items)
}

fn json_documents(source: &Source) -> Result<Vec<Document<'_>>, FileError> {
    let text = source.text();
    let offset = |json: &RawValue| json.get().as_ptr().addr() - text.as_ptr().addr();
    let mut documents = Vec::new();
    for whole in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let whole = whole.map_err(|error| syntax_error(source, &error))?;
        let list = serde_json::from_str::<List<'_>>(whole.get())
            .map_err(|_| source.error_at(offset(whole), "items: expected a list of objects"))?;
        let items =
            list.items.map(|items| items.into_iter().map(|item| (offset(item), item.get().into())).collect());
        documents.push(Document { outer: (offset(whole), whole.get().into()), items });
    }
    Ok(documents)
}

fn syntax_error(source: &Source, error: &serde_json::Error) -> FileError {
    let lines: usize =
        source.text().split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    source.error_at(lines + error.column().saturating_sub(1), crate::objects::without_place(error))
}
