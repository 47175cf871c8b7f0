//! Turns a dump in YAML into the JSON of each object.

use posse::FileError;
use posse_input::Source;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use serde_saphyr::{MessageFormatter, NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use super::list::Document;

const MAX_FILE_MIB: usize = 1024;
const MAX_DEPTH: usize = 100;
/// The parser recurses, and the caller's stack may be small.
const STACK_BYTES: usize = 64 << 20;
const EXPECTED: &str =
    "expected the JSON or YAML that `kubectl get nodes,pods -A -o json` or `-o yaml` prints";

#[derive(Deserialize)]
struct Outer {
    items: Option<Vec<Spanned<Json>>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Each object becomes text as soon as it is read, which takes a fraction of the memory of its tree.
struct Json(String);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(|value| Self(value.to_string()))
    }
}

pub(super) fn documents(source: &Source) -> Result<Vec<Document<'static>>, FileError> {
    if source.text().len() > MAX_FILE_MIB << 20 {
        return Err(source.error(format!("YAML has a limit of {MAX_FILE_MIB} MiB; use `-o json`")));
    }
    std::thread::scope(|scope| {
        let parser =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || parse(source));
        parser.map_err(|error| source.error(error))?.join().map_err(|_| source.error("the parser failed"))?
    })
}

fn parse(source: &Source) -> Result<Vec<Document<'static>>, FileError> {
    let text = source.text();
    // No file has many more parts than bytes, unless its aliases multiply them.
    let most = 2 * text.len() + 100_000;
    let budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH, max_documents: most, max_events: most, max_nodes: most, max_total_scalar_bytes: most,
    };
    // kubectl writes a commit such as `12e45678` with no quotes, since it is too large to be a number.
    let options = serde_saphyr::options! {
        budget: budget, strict_booleans: true, non_finite_float_policy: NonFiniteFloatPolicy::AsString, with_snippet: false,
    };
    let outers: Vec<Spanned<Outer>> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
            let chars = error.location().map_or(0, |location| location.span().offset() as usize);
            let offset = text.chars().take(chars).map(char::len_utf8).sum();
            let cause = UserMessageFormatter.format_message(&error);
            source.error_at(offset, format!("{cause}; {EXPECTED}, with `---` between two outputs"))
        })?;
    if outers.is_empty() {
        return Err(source.error_at(0, EXPECTED));
    }
    let document = |outer: Spanned<Outer>| {
        let (start, Outer { items, rest }) = (offset(&outer), outer.value);
        let items =
            items.map(|items| items.into_iter().map(|item| (offset(&item), item.value.0.into())).collect());
        Document { outer: (start, Value::Object(rest).to_string().into()), items }
    };
    Ok(outers.into_iter().map(document).collect())
}

fn offset<T>(spanned: &Spanned<T>) -> usize {
    spanned.referenced.span().byte_offset().unwrap_or(0) as usize
}
