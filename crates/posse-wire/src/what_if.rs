//! A what-if as files, requests and Python spell it. The doc comments here are the schema's descriptions.

use posse::{Change, Config, Invalid, Name, Seconds, WhatIf};
use posse_model::forms::{GangForm, NodeForm, names};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ChangeForm;

/// With each `count` spelled out.
const MAX_ENTRIES: usize = 200_000;

const ACTIONS: [&str; 16] = [
    "remove-node",
    "cordon",
    "uncordon",
    "label",
    "taint",
    "maintain",
    "cancel-maintenance",
    "cancel",
    "resize",
    "edit",
    "hold",
    "release-hold",
    "finish",
    "put-queue",
    "set-queue",
    "remove-queue",
];

/// Changes to try on a copy of the cluster: first `config`, then `changes`, `nodes` and `gangs`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "WhatIf")]
pub struct WhatIfForm {
    /// A whole configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Config>")]
    pub config: Option<Value>,
    /// Each has an `action`.
    #[schemars(schema_with = "changes_schema")]
    pub changes: Vec<Value>,
    /// Each is added, or replaces the one of its name.
    #[schemars(with = "Vec<NodeForm>")]
    pub nodes: Vec<Value>,
    /// More nodes like some that are there.
    pub nodes_like: Vec<NodesLike>,
    /// Each is submitted.
    #[schemars(with = "Vec<GangForm>")]
    pub gangs: Vec<Value>,
    /// Also adds the fewest nodes with which a gang starts in time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes_for: Option<NodesFor>,
}

/// Nodes with the resources, labels and taints of another.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodesLike {
    /// That other.
    pub node: Name,
    /// How many.
    pub count: u32,
}

/// A gang that should start by some time.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodesFor {
    /// The gang.
    pub gang: Name,
    /// The node that the new ones are like.
    pub like: Name,
    /// The time, on the scheduler's clock.
    pub by: Seconds,
}

fn changes_schema(schemas: &mut SchemaGenerator) -> Schema {
    schemars::json_schema!({"type": "array", "items": crate::change_schema(schemas, &ACTIONS, None)})
}

impl WhatIfForm {
    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        let Self { config, changes, nodes, nodes_like, gangs, nodes_for } = self;
        config.is_none()
            && nodes_for.is_none()
            && changes.len() + nodes.len() + nodes_like.len() + gangs.len() == 0
    }

    /// The question. `drains` stands in for a `drain` that is left out.
    pub fn build(&self, drains: bool) -> Result<WhatIf, Invalid> {
        let mut changes = Vec::new();
        add_each(&mut changes, "changes", &self.changes, |change| {
            Ok(std::iter::once(ChangeForm::read(change.clone(), Some(&ACTIONS))?.build(drains)?))
        })?;
        add_each(&mut changes, "nodes", &self.nodes, |node| {
            let form: NodeForm = posse_input::decode(node)?;
            let node = form.refuse_scenario_keys().map(|()| form.build())?;
            Ok(copies(&form.name, form.count)?
                .map(move |name| Change::upsert_node(node.clone().renamed(name))))
        })?;
        add_each(&mut changes, "gangs", &self.gangs, |gang| {
            let form: GangForm = posse_input::decode(gang)?;
            let gang = form.refuse_scenario_keys().and_then(|()| form.build())?;
            Ok(copies(&form.name, form.count)?.map(move |name| Change::submit(gang.clone().renamed(name))))
        })?;
        let config = self.config.as_ref().map(posse_input::decode::<Config>).transpose();
        let mut question = WhatIf::new().changes(changes);
        question =
            config.map_err(|invalid| invalid.under("config"))?.into_iter().fold(question, WhatIf::config);
        question =
            self.nodes_like.iter().fold(question, |question, of| question.nodes_like(&of.node, of.count));
        Ok(self
            .nodes_for
            .iter()
            .fold(question, |question, of| question.nodes_for(&of.gang, &of.like, of.by.into())))
    }
}

fn too_many() -> Invalid {
    Invalid::new(format!("with each count spelled out, a what-if has at most {MAX_ENTRIES} entries"))
}

fn copies(name: &Name, count: Option<u32>) -> Result<std::vec::IntoIter<Name>, Invalid> {
    if count.is_some_and(|count| count as usize > MAX_ENTRIES) {
        return Err(too_many().under("count"));
    }
    Ok(names(name, count).collect::<Vec<_>>().into_iter())
}

fn add_each<I: Iterator<Item = Change>>(
    changes: &mut Vec<Change>,
    key: &str,
    entries: &[Value],
    read: impl Fn(&Value) -> Result<I, Invalid>,
) -> Result<(), Invalid> {
    for (at, entry) in entries.iter().enumerate() {
        changes.extend(read(entry).map_err(|invalid| invalid.under_item(key, at))?);
        if changes.len() > MAX_ENTRIES {
            return Err(too_many().under_item(key, at));
        }
    }
    Ok(())
}
