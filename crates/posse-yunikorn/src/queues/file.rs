//! The shape of a `queues.yaml`.

use std::collections::BTreeMap;
use std::fmt;

use posse::FileError;
use posse_input::Source;
use serde::Deserialize;
use serde::de::{self, Deserializer, Unexpected, Visitor};
use serde_saphyr::{MessageFormatter, UserMessageFormatter};

use super::held::{self, CONFIG_MAP_KEY, Fault, Held};

const MAX_FILE_MIB: usize = 16;
/// Two levels for each of posse's 32 levels of queues, and some around them.
const MAX_DEPTH: usize = 80;
const MAX_VALUES: usize = 2_000_000;
/// The parser recurses, and the caller's stack may be small.
const STACK_BYTES: usize = 64 << 20;

/// A key with nothing after it is the same as no key.
pub(super) type List<T> = Option<Vec<T>>;
pub(super) type Map = Option<BTreeMap<String, Option<String>>>;

pub(super) fn items<T>(list: &List<T>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

pub(super) fn entries(map: &Map) -> impl Iterator<Item = (&String, &str)> {
    map.iter().flatten().map(|(key, value)| (key, value.as_deref().unwrap_or_default()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub(super) partitions: Vec<Partition>,
    #[serde(default, rename = "checksum")]
    _checksum: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Partition {
    pub(super) name: Option<String>,
    pub(super) queues: List<Queue>,
    pub(super) placementrules: List<Rule>,
    pub(super) limits: List<Limit>,
    pub(super) nodesortpolicy: Option<NodeSort>,
    pub(super) preemption: Option<Preemption>,
    pub(super) usergroupresolver: Option<Resolver>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Resolver {
    pub(super) r#type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Queue {
    pub(super) name: String,
    pub(super) parent: bool,
    pub(super) queues: List<Queue>,
    pub(super) resources: Option<Resources>,
    #[serde(deserialize_with = "count")]
    pub(super) maxapplications: u32,
    pub(super) properties: Map,
    pub(super) submitacl: Option<String>,
    pub(super) adminacl: Option<String>,
    pub(super) limits: List<Limit>,
    pub(super) childtemplate: Option<Template>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Template {
    #[serde(deserialize_with = "count")]
    pub(super) maxapplications: u32,
    pub(super) properties: Map,
    pub(super) resources: Option<Resources>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Resources {
    pub(super) guaranteed: Map,
    pub(super) max: Map,
}

impl Template {
    /// One that sets nothing does not hide the template of a queue above it.
    pub(super) fn is_empty(&self) -> bool {
        let amounts = self.resources.iter().flat_map(|resources| [&resources.guaranteed, &resources.max]);
        let mut settings = amounts.chain([&self.properties]).flat_map(entries);
        self.maxapplications == 0 && settings.all(|(key, value)| key.is_empty() || value.is_empty())
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limit {
    pub(super) limit: Option<String>,
    pub(super) users: List<String>,
    pub(super) groups: List<String>,
    pub(super) maxresources: Map,
    #[serde(deserialize_with = "count")]
    pub(super) maxapplications: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Rule {
    pub(super) name: String,
    pub(super) create: bool,
    pub(super) value: Option<String>,
    pub(super) parent: Option<Box<Rule>>,
    pub(super) filter: Option<Filter>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Filter {
    pub(super) r#type: Option<String>,
    pub(super) users: List<String>,
    pub(super) groups: List<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NodeSort {
    pub(super) r#type: Option<String>,
    pub(super) resourceweights: Option<BTreeMap<String, f64>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Preemption {
    pub(super) enabled: Option<bool>,
    pub(super) quotapreemptionenabled: bool,
}

/// Templates put numbers in quotes, so `"20"` is taken as 20.
fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    struct Count;

    impl Visitor<'_> for Count {
        type Value = u32;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "a whole number from 0 to {} for `maxapplications`", u32::MAX)
        }

        fn visit_u64<E: de::Error>(self, number: u64) -> Result<u32, E> {
            number.try_into().map_err(|_| E::invalid_value(Unexpected::Unsigned(number), &self))
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<u32, E> {
            number.try_into().map_err(|_| E::invalid_value(Unexpected::Signed(number), &self))
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<u32, E> {
            text.trim().parse().map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
        }

        fn visit_unit<E>(self) -> Result<u32, E> {
            Ok(0)
        }
    }

    deserializer.deserialize_any(Count)
}

/// Whether a text is a `queues.yaml` or a ConfigMap or Helm values that hold one, and no other configuration.
pub fn is_queues_file(text: &str) -> bool {
    let has_key = |line: &str, key| {
        line.trim_start_matches([' ', '{', '"'])
            .strip_prefix(key)
            .is_some_and(|rest| rest.trim_start_matches('"').starts_with(':'))
    };
    text.split(['\n', '\r']).any(|line| has_key(line, "partitions") || has_key(line, CONFIG_MAP_KEY))
}

pub(super) fn read(source: &Source) -> Result<File, FileError> {
    if source.text().len() > MAX_FILE_MIB << 20 {
        return Err(source.error(format!("the file is above the limit of {MAX_FILE_MIB} MiB")));
    }
    let read = || {
        let locate = |(offset, cause)| source.error_at(offset, cause);
        let text = source.text();
        let documents = match held::may_be_in(text) {
            true => serde_saphyr::from_multiple_with_options(text, options())
                .map_err(|error| locate(fault(text, &error)))?,
            false => Vec::new(),
        };
        match held::find(&documents).map_err(locate)? {
            Some(Held { key, start, text }) => {
                parse(text).map_err(|(offset, cause)| source.error_inside(key, start, text, offset, cause))
            }
            None => parse(text).map_err(locate),
        }
    };
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, read);
        parser.map_err(|error| source.error(error))?.join().map_err(|_| source.error("the parser failed"))?
    })
}

fn parse(text: &str) -> Result<File, Fault> {
    serde_saphyr::from_str_with_options(text, options()).map_err(|error| fault(text, &error))
}

fn options() -> serde_saphyr::Options {
    let budget =
        serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_VALUES, max_events: 2 * MAX_VALUES };
    serde_saphyr::options! { budget: budget, with_snippet: false }
}

fn fault(text: &str, error: &serde_saphyr::Error) -> Fault {
    let chars = error.location().map_or(0, |location| location.span().offset() as usize);
    let cause = match error {
        // The crate's own words are the names of Rust's types.
        serde_saphyr::Error::InvalidScalar { ty, .. } if ty.starts_with("bool") => {
            "expected true or false, with no quotes".into()
        }
        serde_saphyr::Error::InvalidScalar { ty, .. } if ty.starts_with('f') => {
            "expected a number, with no quotes".into()
        }
        _ => UserMessageFormatter.format_message(error).into_owned(),
    };
    (text.chars().take(chars).map(char::len_utf8).sum(), cause)
}
