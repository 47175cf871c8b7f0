use std::time::Duration;

use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::name::scalar_schema;
use crate::{Name, Seconds};

/// A plugin as a tier lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct PluginEntry {
    /// Its name in the registry.
    pub name: Name,
    /// What its scores are multiplied by.
    pub weight: u16,
    /// Whether gangs go on without it when it fails.
    pub ignorable: bool,
    /// How long one answer may take.
    pub deadline: Duration,
    /// A table of the keys that are the plugin's own.
    pub arguments: Value,
}

impl PluginEntry {
    /// The keys that every plugin takes.
    pub const COMMON_KEYS: [&str; 4] = ["name", "weight", "ignorable", "deadline"];
    const MAX_WEIGHT: u32 = 1000;

    /// Whether a queue that lists this means the plugin that a tier lists as `listed`. A bare name does.
    pub fn stands_for(&self, listed: &Self) -> bool {
        self == listed || *self == Self::named(listed.name.clone())
    }

    /// The plugin with its defaults.
    pub fn named(name: Name) -> Self {
        Self {
            name,
            weight: 1,
            ignorable: false,
            deadline: Duration::from_secs(10),
            arguments: Map::new().into(),
        }
    }
}

impl Serialize for PluginEntry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if *self == Self::named(self.name.clone()) {
            return self.name.serialize(serializer);
        }
        let mut table = self.arguments.clone();
        table["name"] = self.name.as_str().into();
        table["weight"] = self.weight.into();
        table["ignorable"] = self.ignorable.into();
        table["deadline"] = self.deadline.as_secs_f64().into();
        table.serialize(serializer)
    }
}

struct Weight(u16);

impl<'de> Deserialize<'de> for Weight {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            weight @ 1..=PluginEntry::MAX_WEIGHT => Ok(Self(weight as u16)),
            _ => Err(de::Error::custom(format!("a weight is from 1 to {}", PluginEntry::MAX_WEIGHT))),
        }
    }
}

impl<'de> Deserialize<'de> for PluginEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EntryVisitor)
    }
}

struct EntryVisitor;

impl<'de> de::Visitor<'de> for EntryVisitor {
    type Value = PluginEntry;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a plugin's name, or a table with its name and arguments")
    }

    fn visit_str<E>(self, name: &str) -> Result<PluginEntry, E> {
        Ok(PluginEntry::named(name.into()))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut table: A) -> Result<PluginEntry, A::Error> {
        let mut entry = PluginEntry::named(Name::default());
        while let Some(key) = table.next_key::<String>()? {
            match key.as_str() {
                "name" => entry.name = table.next_value()?,
                "weight" => entry.weight = table.next_value::<Weight>()?.0,
                "ignorable" => entry.ignorable = table.next_value()?,
                "deadline" => entry.deadline = table.next_value::<Seconds>()?.0,
                _ => entry.arguments[key] = table.next_value()?,
            }
        }
        if entry.name.is_empty() { Err(de::Error::missing_field("name")) } else { Ok(entry) }
    }
}

scalar_schema!(PluginEntry, {
    "description": "A plugin's name, or a table with its name and arguments.",
    "type": ["string", "object"],
    "examples": ["priority", "fifo", "predicates", "proportion", "fairshare", "tight-fit", "binpack", "spread"],
    "required": ["name"],
    "properties": {
        "name": { "type": "string" },
        "weight": { "description": "What its scores are multiplied by.", "type": "integer", "minimum": 1, "maximum": 1000 },
        "ignorable": { "description": "Whether gangs go on without it when it fails.", "type": "boolean" },
        "deadline": { "description": "How long one answer may take.", "type": ["number", "string"] }
    }
});
