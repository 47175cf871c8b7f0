//! The bodies of requests. The doc comments here are the descriptions in the OpenAPI document.

use std::time::Duration;

use posse::{Gang, Invalid, Name};
use posse_input::decode;
use posse_wire::entries::{GangEntry, NodeEntry};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::nodes::NodeUpdate;

/// That of a gang which states none.
const DEFAULT_GRACE: Duration = Duration::from_secs(30);

/// A node's answer has these keys too. They are passed over, so that the answer can be sent back.
pub(crate) const NODE_STATUS_KEYS: [&str; 2] = ["allocated", "gangs"];

/// Changes that apply as one or not at all: first `changes`, then `nodes`, then `gangs`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Batch {
    #[serde(default)]
    #[schemars(with = "Vec<ChangeEntry>")]
    pub(crate) changes: Vec<Value>,
    /// Each is added, or replaces the one of its name.
    #[serde(default)]
    #[schemars(with = "Vec<NodeEntry>")]
    pub(crate) nodes: Vec<Value>,
    /// Each is submitted.
    #[serde(default)]
    #[schemars(with = "Vec<GangEntry>")]
    pub(crate) gangs: Vec<Value>,
}

/// What a batch held, with each `count` spelled out.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Applied {
    pub(crate) changes: usize,
    pub(crate) nodes: usize,
    pub(crate) gangs: usize,
}

/// The same as the route of its action.
#[derive(Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum ChangeEntry {
    RemoveNode { node: Name },
    Cordon { node: Name },
    Uncordon { node: Name },
    RemoveGang { gang: Name },
    Cancel { gang: Name },
    Checkpoint { gang: Name },
    Finish { gang: Name, task: Option<Name>, placement: Option<u64> },
    Fail { gang: Name, task: Name, placement: Option<u64> },
    Release { gang: Name, task: Option<Name>, placement: Option<u64> },
    Resize { gang: Name, role: Name, replicas: u32, min: Option<u32> },
}

impl ChangeEntry {
    /// serde loses an error's field inside a tagged enum, so the keys are read by themselves first.
    pub(crate) fn read(body: &Value) -> Result<Self, Invalid> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        #[expect(dead_code, reason = "it is read only for its errors")]
        struct Keys {
            action: String,
            gang: Option<Name>,
            node: Option<Name>,
            task: Option<Name>,
            role: Option<Name>,
            placement: Option<u64>,
            replicas: Option<u32>,
            min: Option<u32>,
        }
        decode::<Keys>(body).and_then(|_| decode(body))
    }
}

/// Which of a gang's tasks the news is about.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tasks {
    /// Such as `worker-0`. Default: all.
    pub(crate) task: Option<Name>,
    /// With it, late news of an earlier run changes nothing. Default: the run of now.
    pub(crate) placement: Option<u64>,
}

/// A task that has failed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Failure {
    /// Such as `worker-0`.
    pub(crate) task: Name,
    /// With it, late news of an earlier run changes nothing. Default: the run of now.
    pub(crate) placement: Option<u64>,
}

/// A role's new size.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Size {
    pub(crate) role: Name,
    pub(crate) replicas: u32,
    /// Default: `replicas`.
    pub(crate) min: Option<u32>,
}

/// A node or a gang in the shape that a scenario has for it.
pub(crate) trait Entry: DeserializeOwned + JsonSchema {
    type Built;

    fn names(&self) -> (&Name, Option<u32>);

    fn read(body: &Value) -> Result<(Self, Self::Built), Invalid>;
}

fn only_in_scenarios(key: &str, is_set: bool) -> Result<(), Invalid> {
    if is_set { Err(Invalid::new("only a simulation has this key; leave it out").under(key)) } else { Ok(()) }
}

impl Entry for NodeEntry {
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
        only_in_scenarios("at", !entry.at.0.is_zero())?;
        if body.get("resources").is_none() {
            let cause = "it is missing, and this replaces the whole node; to cordon one, POST to /v1/nodes/{name}/cordon";
            return Err(Invalid::new(cause).under("resources"));
        }
        let update = NodeUpdate { node: entry.build(), states_cordon: body.get("cordoned").is_some() };
        Ok((entry, update))
    }
}

impl Entry for GangEntry {
    type Built = Gang;

    fn names(&self) -> (&Name, Option<u32>) {
        (&self.name, self.count)
    }

    fn read(body: &Value) -> Result<(Self, Gang), Invalid> {
        let entry: Self = decode(body)?;
        only_in_scenarios("at", !entry.at.0.is_zero())?;
        only_in_scenarios("duration", entry.duration.is_some())?;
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
