//! The bodies of requests. The doc comments here are the descriptions in the OpenAPI document.

use std::time::Duration;

use posse::{Gang, Invalid, Name};
use posse_input::decode;
use posse_model::forms::{GangForm, NodeForm};
use posse_wire::ChangeForm;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::nodes::NodeUpdate;

/// That of a gang which states none.
const DEFAULT_GRACE: Duration = Duration::from_secs(30);

/// A node's answer has these keys too. They are passed over, so that the answer can be sent back.
pub(crate) const NODE_STATUS_KEYS: [&str; 3] = ["allocated", "gangs", "ready"];

const ACTIONS: [&str; 20] = [
    "remove-node",
    "cordon",
    "uncordon",
    "label",
    "taint",
    "maintain",
    "cancel-maintenance",
    "cancel",
    "remove-gang",
    "resize",
    "edit",
    "hold",
    "release-hold",
    "checkpoint",
    "finish",
    "fail",
    "release",
    "put-queue",
    "set-queue",
    "remove-queue",
];

/// Changes that apply as one or not at all: first `changes`, then `nodes`, then `gangs`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Batch {
    #[serde(default)]
    #[schemars(schema_with = "changes_schema")]
    pub(crate) changes: Vec<Value>,
    /// Each is added, or replaces the one of its name.
    #[serde(default)]
    #[schemars(with = "Vec<NodeForm>")]
    pub(crate) nodes: Vec<Value>,
    /// Each is submitted.
    #[serde(default)]
    #[schemars(with = "Vec<GangForm>")]
    pub(crate) gangs: Vec<Value>,
}

/// What a batch held, with each `count` spelled out.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Applied {
    pub(crate) changes: usize,
    pub(crate) nodes: usize,
    pub(crate) gangs: usize,
}

pub(crate) fn read_change(body: Value) -> Result<ChangeForm, Invalid> {
    ChangeForm::read(body, Some(&ACTIONS))
}

/// Reads the body of a route whose path has the action, and the name under `key`.
pub(crate) fn read_routed(action: &str, key: &str, name: &Name, body: Value) -> Result<ChangeForm, Invalid> {
    read_action(&[("action", action), (key, name)], body)
}

/// Reads the body of a route whose path has these keys.
pub(crate) fn read_action(in_path: &[(&str, &str)], body: Value) -> Result<ChangeForm, Invalid> {
    let mut keys: serde_json::Map<String, Value> = decode(&body)?;
    for (key, value) in in_path.iter().copied() {
        if keys.insert(key.to_owned(), value.into()).is_some_and(|own| own != value) {
            return Err(Invalid::new("it is not the one in the path").under(key));
        }
    }
    read_change(keys.into())
}

fn changes_schema(schemas: &mut SchemaGenerator) -> Schema {
    schemars::json_schema!({"type": "array", "items": posse_wire::change_schema(schemas, &ACTIONS, None)})
}

/// The schema of what [`read_routed`] reads.
pub(crate) fn routed_schema(schemas: &mut SchemaGenerator, action: &str, key: &str) -> Schema {
    let mut schema = posse_wire::change_schema(schemas, &[action], None).to_value()["oneOf"][0].take();
    let is_in_path = |own: &str| own == "action" || own == key;
    schema["properties"].as_object_mut().into_iter().for_each(|keys| keys.retain(|own, _| !is_in_path(own)));
    let is_required = |own: &Value| !own.as_str().is_some_and(is_in_path);
    schema["required"].as_array_mut().into_iter().for_each(|keys| keys.retain(is_required));
    schema.try_into().unwrap_or_default()
}

/// A gang as it was submitted.
pub(crate) fn stored_gang(body: &Value, name: &Name) -> Result<Gang, Invalid> {
    Ok(GangForm::read(body)?.1.renamed(name))
}

/// A node or a gang in the shape that a scenario has for it.
pub(crate) trait Entry: DeserializeOwned + JsonSchema {
    type Built;

    fn names(&self) -> (&Name, Option<u32>);

    fn read(body: &Value) -> Result<(Self, Self::Built), Invalid>;
}

impl Entry for NodeForm {
    type Built = NodeUpdate;

    fn names(&self) -> (&Name, Option<u32>) {
        (&self.name, self.count)
    }

    fn read(body: &Value) -> Result<(Self, NodeUpdate), Invalid> {
        let mut body = body.clone();
        if let Some(keys) = body.as_object_mut() {
            keys.retain(|key, _| !NODE_STATUS_KEYS.contains(&key.as_str()));
        }
        let entry: Self = decode(&body)?;
        entry.refuse_scenario_keys()?;
        if body.get("resources").is_none() && body.get("devices").is_none() {
            let cause = "it is missing, and this replaces the whole node; to cordon one, POST to /v1/nodes/{name}/cordon";
            return Err(Invalid::new(cause).under("resources"));
        }
        let update = NodeUpdate { node: entry.build(), states_cordon: body.get("cordoned").is_some() };
        Ok((entry, update))
    }
}

impl Entry for GangForm {
    type Built = Gang;

    fn names(&self) -> (&Name, Option<u32>) {
        (&self.name, self.count)
    }

    fn read(body: &Value) -> Result<(Self, Gang), Invalid> {
        let entry: Self = decode(body)?;
        entry.refuse_scenario_keys().and_then(|()| entry.refuse_library_keys())?;
        let gang = match entry.grace {
            Some(_) => entry.build()?,
            // A client that knows nothing of graces may never release.
            None => entry.build()?.grace(DEFAULT_GRACE).freed_after_grace(true),
        };
        Ok((entry, gang))
    }
}

/// Reads an entry whose name is in the path. The body may repeat that.
pub(crate) fn named<E: Entry>(name: &Name, mut body: Value) -> Result<(E::Built, Value), Invalid> {
    if let Some(table) = body.as_object_mut() {
        table.entry("name").or_insert(name.as_str().into());
    }
    let (entry, built) = E::read(&body)?;
    match entry.names() {
        (own, _) if own != name => Err(Invalid::new("it is not the name in the path").under("name")),
        (_, Some(_)) => Err(Invalid::new("only a batch takes a count").under("count")),
        _ => Ok((built, body)),
    }
}
