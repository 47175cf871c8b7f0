//! Finds a `queues.yaml` that is kept as a string in a ConfigMap or in Helm values.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

pub(super) const CONFIG_MAP_KEY: &str = "queues.yaml";
/// Where early charts have it.
const OLD_HELM_KEY: &str = "configuration";
/// With this setting at `group`, the key beside it is `group.yaml`.
const POLICY_GROUP_KEY: &str = "service.policyGroup";

/// A byte of the text, and what is wrong there.
pub(super) type Fault = (usize, String);

pub(super) struct Held<'a> {
    pub(super) key: &'a str,
    /// Where the string begins in the file.
    pub(super) start: usize,
    pub(super) text: &'a str,
}

/// Any YAML, of which only the strings are kept.
pub(super) enum Part {
    Text(String),
    List(Vec<Part>),
    Map(BTreeMap<String, Spanned<Part>>),
    Other,
}

/// Spares a plain `queues.yaml` a second parse.
pub(super) fn may_be_in(text: &str) -> bool {
    [CONFIG_MAP_KEY, OLD_HELM_KEY, POLICY_GROUP_KEY].iter().any(|key| text.contains(key))
}

/// It may be at any depth, since one chart's values can be part of another's.
pub(super) fn find(documents: &[Part]) -> Result<Option<Held<'_>>, Fault> {
    let mut found = Vec::new();
    documents.iter().try_for_each(|document| document.search(&mut found))?;
    match found.iter().find(|other| other.text != found[0].text) {
        Some(other) => Err((other.start, "the file has two configurations that differ; keep one".into())),
        None => Ok(found.into_iter().next()),
    }
}

impl Part {
    fn search<'a>(&'a self, found: &mut Vec<Held<'a>>) -> Result<(), Fault> {
        let map = match self {
            Self::Map(map) if !map.contains_key("partitions") => map,
            Self::List(items) => return items.iter().try_for_each(|item| item.search(found)),
            _ => return Ok(()),
        };
        let own_key = match map.get(POLICY_GROUP_KEY).map(|group| &group.value) {
            Some(Self::Text(group)) => format!("{group}.yaml"),
            _ => CONFIG_MAP_KEY.to_owned(),
        };
        for (key, part) in map {
            let start = part.referenced.span().byte_offset().unwrap_or(0) as usize;
            match &part.value {
                Self::Text(text)
                    if *key == own_key || (key == OLD_HELM_KEY && text.contains("partitions")) =>
                {
                    found.push(Held { key, start, text });
                }
                Self::Map(_) if *key == own_key => {
                    return Err((start, format!("`{key}` must be one string; write `{key}: |`")));
                }
                other => other.search(found)?,
            }
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Part {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyPart)
    }
}

struct AnyPart;

macro_rules! passed_over {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Part, E> {
            Ok(Part::Other)
        }
    )*};
}

impl<'de> Visitor<'de> for AnyPart {
    type Value = Part;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, number, list or mapping")
    }

    passed_over!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_str<E>(self, text: &str) -> Result<Part, E> {
        Ok(Part::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Part, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Part::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Part, A::Error> {
        BTreeMap::deserialize(MapAccessDeserializer::new(map)).map(Part::Map)
    }
}
