//! Reads the shape of a conf, from its own file, a ConfigMap or Helm values, and places errors in that file.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use posse::FileError;
use posse_input::{Source, printable};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{DuplicateKeyPolicy, MessageFormatter, Spanned, UserMessageFormatter};

pub(super) const TOP_KEYS: [&str; 4] = ["actions", "tiers", "configurations", "metrics"];
const CONFIG_MAP_KEY: &str = "volcano-scheduler.conf";
/// Volcano's chart has this under `custom`.
const HELM_KEY: &str = "scheduler_config_override";
const MAX_FILE_MIB: usize = 1;
/// The YAML crate's own limit of 64 overflows a 2 MiB stack in a debug build.
const MAX_DEPTH: usize = 16;
/// Counted with aliases expanded.
const MAX_VALUES: usize = 20_000;
/// Above any real key, and keeps nested keys from multiplying the file's size.
const MAX_KEY_BYTES: usize = 400;

#[derive(Default)]
pub(super) struct Conf {
    /// Each with the offset of its list.
    pub(super) actions: Vec<(String, usize)>,
    pub(super) plugins: Vec<Entry>,
    pub(super) configurations: Vec<Entry>,
    pub(super) other_keys: Vec<String>,
    pub(super) other_tier_keys: Vec<String>,
}

/// A plugin, or an item of `configurations`. Nested keys are joined with dots.
#[derive(Default)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) switches: BTreeMap<String, String>,
    pub(super) arguments: BTreeMap<String, String>,
}

/// An error at a byte of the conf, which may be only a part of the file.
pub(super) struct Fault {
    offset: usize,
    cause: String,
}

impl Fault {
    pub(super) fn at(offset: usize, cause: impl Display) -> Self {
        Self { offset, cause: cause.to_string() }
    }
}

/// Hands the conf to `then`, whose faults are placed like those of the syntax.
pub(super) fn read<T>(source: &Source, then: impl Fn(&Conf) -> Result<T, Fault>) -> Result<T, FileError> {
    if source.text().len() > MAX_FILE_MIB << 20 {
        return Err(source.error(format!("the file is above the limit of {MAX_FILE_MIB} MiB")));
    }
    let locate = |fault: Fault| source.error_at(fault.offset, fault.cause);
    let documents = parse(source.text()).map_err(locate)?;
    let Some((key, held)) = documents.iter().find_map(Node::held_conf) else {
        return conf(&documents).and_then(|conf| then(&conf)).map_err(locate);
    };
    let text = held.text(&format!("`{key}`")).map_err(locate)?;
    let converted = parse(text).and_then(|documents| then(&conf(&documents)?));
    converted.map_err(|fault| source.error_inside(key, held.offset, text, fault.offset, fault.cause))
}

fn parse(text: &str) -> Result<Vec<Node>, Fault> {
    let budget = serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_VALUES };
    // Volcano lets the last of two equal keys win.
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, budget: budget };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        // Errors of syntax count characters, and have no byte offset.
        let chars = error.location().map_or(0, |location| location.span().offset() as usize);
        let offset = text.chars().take(chars).map(char::len_utf8).sum();
        Fault::at(offset, UserMessageFormatter.format_message(&error))
    })
}

fn conf(documents: &[Node]) -> Result<Conf, Fault> {
    if let Some(second) = documents.get(1) {
        return Err(Fault::at(
            second.offset,
            format!("expected one document, or a ConfigMap with `{CONFIG_MAP_KEY}`"),
        ));
    }
    let is_conf = |top: &&Node| top.get("actions").or(top.get("tiers")).is_some();
    let Some(top) = documents.first().filter(is_conf) else {
        let cause = format!(
            "expected `actions` or `tiers`, or a ConfigMap with `{CONFIG_MAP_KEY}` in its `data`, or Helm values that set `custom.{HELM_KEY}`"
        );
        return Err(Fault::at(documents.first().map_or(0, |top| top.offset), cause));
    };
    let mut conf = Conf::default();
    for (key, node) in top.map("the conf")? {
        match key.as_str() {
            "actions" => {
                let names = node.text("`actions`")?.split(',').map(str::trim).filter(|name| !name.is_empty());
                conf.actions = names.map(|name| (name.to_owned(), node.offset)).collect();
            }
            "tiers" => {
                for tier in node.list("`tiers`")? {
                    for (key, node) in tier.map("a tier")? {
                        match key.as_str() {
                            "plugins" => conf.plugins.extend(entries(node, "`plugins`")?),
                            _ => conf.other_tier_keys.push(key.clone()),
                        }
                    }
                }
            }
            "configurations" => conf.configurations = entries(node, "`configurations`")?,
            _ => conf.other_keys.push(key.clone()),
        }
    }
    Ok(conf)
}

fn entries(list: &Node, what: &str) -> Result<Vec<Entry>, Fault> {
    let entry = |item: &Node| {
        let name = item
            .get("name")
            .ok_or_else(|| Fault::at(item.offset, format!("an item of {what} needs `name:`")))?;
        let mut entry = Entry { name: name.text("`name`")?.to_owned(), ..Entry::default() };
        for (key, node) in item.map(what)? {
            match key.as_str() {
                "name" => {}
                "arguments" => {
                    node.map("`arguments`")?.for_each(|(key, node)| node.flatten(key, &mut entry.arguments))
                }
                _ if matches!(node.value, Value::Null) => {}
                _ => drop(entry.switches.insert(key.clone(), node.text(key).unwrap_or("...").to_owned())),
            }
        }
        Ok(entry)
    };
    list.list(what)?.iter().map(entry).collect()
}

struct Node {
    value: Value,
    offset: usize,
}

/// Every scalar is text, so `10` and `"10"` are the same. Null stands for the empty value of any kind.
enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

impl Node {
    fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(map) = &self.value else { return None };
        map.get(key).filter(|node| !matches!(node.value, Value::Null))
    }

    /// A conf that is kept under a key. It may be at any depth, since one chart's values can be part of another's.
    fn held_conf(&self) -> Option<(&'static str, &Node)> {
        match &self.value {
            Value::Map(map) => {
                let is_set = |(_, node): &(&str, &Node)| !matches!(node.text(""), Ok(""));
                let mut own =
                    [CONFIG_MAP_KEY, HELM_KEY].into_iter().filter_map(|key| Some((key, self.get(key)?)));
                own.find(is_set).or_else(|| map.values().find_map(Self::held_conf))
            }
            Value::List(items) => items.iter().find_map(Self::held_conf),
            Value::Null | Value::Text(_) => None,
        }
    }

    fn text(&self, what: &str) -> Result<&str, Fault> {
        match &self.value {
            Value::Null => Ok(""),
            Value::Text(text) => Ok(text),
            _ => Err(Fault::at(self.offset, format!("{what} must be one string"))),
        }
    }

    fn list(&self, what: &str) -> Result<&[Node], Fault> {
        match &self.value {
            Value::Null => Ok(&[]),
            Value::List(items) => Ok(items),
            _ => Err(Fault::at(self.offset, format!("{what} must be a list, with `- ` before each item"))),
        }
    }

    fn map(&self, what: &str) -> Result<impl Iterator<Item = (&String, &Node)>, Fault> {
        match &self.value {
            Value::Null => Ok(None.into_iter().flatten()),
            Value::Map(map) => Ok(Some(map).into_iter().flatten()),
            _ => Err(Fault::at(self.offset, format!("{what} must be lines of `key: value`"))),
        }
    }

    fn flatten(&self, key: &str, into: &mut BTreeMap<String, String>) {
        let key = printable(key, MAX_KEY_BYTES);
        match &self.value {
            Value::Null => {}
            Value::Map(map) => {
                map.iter().for_each(|(inner, node)| node.flatten(&format!("{key}.{inner}"), into))
            }
            Value::Text(text) => drop(into.insert(key, text.clone())),
            Value::List(items) => {
                let texts: Vec<&str> = items.iter().filter_map(|item| item.text("").ok()).collect();
                into.insert(key, texts.join(","));
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { value, offset: referenced.span().byte_offset().unwrap_or(0) as usize })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! as_text {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(Value::Text(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, number, list or mapping")
    }

    as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(items)).map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Value, A::Error> {
        BTreeMap::deserialize(serde::de::value::MapAccessDeserializer::new(map)).map(Value::Map)
    }
}
