use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::device::DeviceForm;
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
    /// Devices that differ or overlap, each with a name. What they count as is added to `resources`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<DeviceForm>,
    /// Budgets that the devices draw on, such as the slices of a GPU.
    #[serde(default, skip_serializing_if = "is_default")]
    counters: BTreeMap<Name, Quantity>,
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
        let listed = node.resources().iter().filter(|(name, _)| !node.provides(name));
        Ok(Self {
            name: node.name().clone(),
            count: None,
            at: Seconds::default(),
            resources: listed.map(|(name, amount)| (name.clone(), amount)).collect(),
            devices: node.named_devices().iter().map(DeviceForm::of).collect::<Result<_, _>>()?,
            counters: node.named.as_ref().map(|set| set.counters.clone()).unwrap_or_default(),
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
        let mut node = node.counters(self.counters.clone());
        match DeviceForm::build_all(&self.devices) {
            Ok(devices) => node = node.devices(devices),
            Err(invalid) => node.flaw.note(invalid),
        }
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
