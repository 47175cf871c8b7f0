use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ONLY_IN_LIBRARY, ONLY_IN_LISTS, ONLY_IN_SCENARIOS, is_default, refuse_keys};
use crate::{Invalid, Name, Node, Quantity, Seconds};

/// A machine that runs tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct NodeForm {
    /// Unique among the nodes.
    pub name: Name,
    /// Makes so many nodes, called `name-0`, `name-1` and so on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// When it joins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at: Seconds,
    #[serde(default)]
    resources: BTreeMap<Name, Quantity>,
    #[serde(default, skip_serializing_if = "is_default")]
    labels: BTreeMap<Name, Name>,
    /// Each is `key[=value]:effect`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    taints: Vec<String>,
    /// A cordoned node takes no tasks.
    #[serde(default, skip_serializing_if = "is_default")]
    cordoned: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    ready: Option<bool>,
}

impl NodeForm {
    /// The form of a node.
    pub fn of(node: &Node) -> Result<Self, Invalid> {
        node.flaw.check()?;
        Ok(Self {
            name: node.name().clone(),
            count: None,
            at: Seconds::default(),
            resources: node.resources().iter().map(|(name, amount)| (name.clone(), amount)).collect(),
            labels: node.labels().to_map(),
            taints: node.taints().iter().map(ToString::to_string).collect(),
            cordoned: node.is_cordoned(),
            ready: (!node.is_ready()).then_some(false),
        })
    }

    /// The node, not yet checked.
    pub fn build(&self) -> Node {
        let node = Node::new(&self.name).cordoned(self.cordoned).ready(self.ready.unwrap_or(true));
        let node = self.resources.iter().fold(node, |node, (name, amount)| node.resource(name, *amount));
        let node = self.labels.iter().fold(node, |node, (key, value)| node.label(key, value));
        self.taints.iter().fold(node, |node, taint| node.taint(taint.as_str()))
    }

    /// The same, where the form has to stand for one node that joins now.
    pub fn build_one(&self) -> Result<Node, Invalid> {
        refuse_keys(ONLY_IN_LISTS, [("count", self.count.is_some())])?;
        self.refuse_scenario_keys().map(|()| self.build())
    }

    /// Refuses what only a simulation can do.
    pub fn refuse_scenario_keys(&self) -> Result<(), Invalid> {
        refuse_keys(ONLY_IN_SCENARIOS, [("at", !self.at.0.is_zero())])
    }

    /// Refuses what neither a simulation nor a server can do.
    pub fn refuse_library_keys(&self) -> Result<(), Invalid> {
        refuse_keys(ONLY_IN_LIBRARY, [("ready", self.ready.is_some())])
    }
}
