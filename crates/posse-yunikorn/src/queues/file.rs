//! The shape of a `queues.yaml`.

use std::collections::BTreeMap;

use posse::FileError;
use posse_input::Source;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::{MessageFormatter, UserMessageFormatter};

const MAX_FILE_MIB: usize = 16;
/// Two levels for each of posse's 32 levels of queues, and some around them.
const MAX_DEPTH: usize = 80;
const MAX_VALUES: usize = 2_000_000;
/// The parser recurses, and the caller's stack may be small.
const STACK_BYTES: usize = 64 << 20;
const CONFIG_MAP_KEY: &str = "queues.yaml";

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

#[derive(Deserialize)]
struct ConfigMap {
    data: BTreeMap<String, String>,
}

/// Whether a text is a `queues.yaml` or the ConfigMap that holds one, and no other configuration.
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
        let held = source.text().contains(CONFIG_MAP_KEY).then(|| parse::<ConfigMap>(source).ok()).flatten();
        match held.and_then(|mut map| map.data.remove(CONFIG_MAP_KEY)) {
            Some(text) => parse(&Source::new("the ConfigMap's queues.yaml", &text)),
            None => parse(source),
        }
    };
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, read);
        parser.map_err(|error| source.error(error))?.join().map_err(|_| source.error("the parser failed"))?
    })
}

fn parse<T: DeserializeOwned>(source: &Source) -> Result<T, FileError> {
    let budget =
        serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_VALUES, max_events: 2 * MAX_VALUES };
    serde_saphyr::from_str_with_options(
        source.text(),
        serde_saphyr::options! { budget: budget, with_snippet: false },
    )
    .map_err(|error| {
        let chars = error.location().map_or(0, |location| location.span().offset() as usize);
        let offset = source.text().chars().take(chars).map(char::len_utf8).sum();
        source.error_at(offset, UserMessageFormatter.format_message(&error))
    })
}
