//! The kinds of node that an autoscaler can add.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Config;
use crate::forms::{DeviceForm, is_default};
use crate::{Invalid, Name, Node, Quantity, limits};

/// A kind of node that can be added. Where a node has all its labels, new ones are like that one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct NodeTemplate {
    /// The labels that tell its nodes from others. A topology level's label puts them all in that domain.
    labels: BTreeMap<Name, Name>,
    /// What tasks may use of a new node.
    #[serde(skip_serializing_if = "is_default")]
    resources: BTreeMap<Name, Quantity>,
    /// Each is `key[=value]:effect`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    taints: Vec<String>,
    /// As a node's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    devices: Vec<DeviceForm>,
    /// As a node's.
    #[serde(skip_serializing_if = "is_default")]
    counters: BTreeMap<Name, Quantity>,
    /// By topology level, the most nodes that a domain can have. At these levels, new nodes may open a new domain.
    #[serde(skip_serializing_if = "is_default")]
    domain_nodes: BTreeMap<Name, u32>,
    /// The most nodes with these labels, with those that there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_nodes: Option<u32>,
    /// Labels whose value is each node's own name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    name_labels: Vec<Name>,
    /// What an adapter gives every node.
    #[serde(skip)]
    base: Option<Node>,
}

impl NodeTemplate {
    /// With this node's labels, resources, taints and devices.
    ///
    /// # Errors
    /// If the node has a bad value.
    pub fn like(node: &Node) -> Result<Self, Invalid> {
        node.check()?;
        let listed = node.resources().iter().filter(|(name, _)| !node.provides(name));
        Ok(Self {
            labels: node.labels().to_map(),
            resources: listed.map(|(name, amount)| (name.clone(), amount)).collect(),
            taints: node.taints().iter().map(ToString::to_string).collect(),
            devices: node.named_devices().iter().map(DeviceForm::of).collect::<Result<_, _>>()?,
            counters: node.named.as_ref().map(|set| set.counters.clone()).unwrap_or_default(),
            ..Self::default()
        })
    }

    /// Sets the most nodes that a domain of a level can have, and lets new nodes open new domains of it.
    pub fn domain_nodes(mut self, level: impl Into<Name>, nodes: u32) -> Self {
        self.domain_nodes.insert(level.into(), nodes);
        self
    }

    /// Sets the most nodes with its labels, with those that there are.
    pub fn max_nodes(self, nodes: u32) -> Self {
        Self { max_nodes: Some(nodes), ..self }
    }

    /// Names a label whose value is each node's own name.
    pub fn name_label(mut self, key: impl Into<Name>) -> Self {
        self.name_labels.push(key.into());
        self
    }

    /// The labels that tell its nodes from others.
    pub fn labels(&self) -> &BTreeMap<Name, Name> {
        &self.labels
    }

    /// Sets what a new node starts from where no node has the template's labels.
    #[doc(hidden)]
    pub fn based_on(self, base: Node) -> Self {
        Self { base: Some(base), ..self }
    }

    /// See [`NodeTemplate::domain_nodes`] and [`NodeTemplate::max_nodes`].
    #[doc(hidden)]
    pub fn limits(&self) -> (&BTreeMap<Name, u32>, Option<u32>) {
        (&self.domain_nodes, self.max_nodes)
    }

    /// A new node with no name and in no domain but those of its labels. `model` is a node that has those labels.
    #[doc(hidden)]
    pub fn blank(&self, model: Option<&Node>, levels: &[Name]) -> Node {
        let mut node = model
            .or(self.base.as_ref())
            .map_or_else(|| Node::new("template"), |model| model.unlabelled(levels).with_sound_devices());
        node = self.labels.iter().fold(node, |node, (key, value)| node.label(key, value));
        if !self.devices.is_empty() && node.named_devices().is_empty() {
            match DeviceForm::build_all(&self.devices) {
                Ok(devices) => node = node.counters(self.counters.clone()).devices(devices),
                Err(invalid) => node.flaw.note(invalid),
            }
        }
        for (name, amount) in &self.resources {
            if !(model.is_some() && node.provides(name)) {
                node = node.resource(name, *amount);
            }
        }
        self.taints.iter().fold(node, |node, taint| node.taint(taint.as_str())).cordoned(false).ready(true)
    }

    /// A blank node under a name of its own.
    #[doc(hidden)]
    pub fn named(&self, blank: &Node, name: &Name) -> Node {
        let naming = blank.labels().iter().filter(|(_, value)| *value == blank.name()).map(|(key, _)| key);
        naming.chain(&self.name_labels).fold(blank.clone().renamed(name), |node, key| node.label(key, name))
    }

    pub(super) fn check(&self, levels: &[Name]) -> Result<(), Invalid> {
        self.named(&self.blank(None, &[]), &"template".into()).check()?;
        if self.labels.is_empty() && self.resources.is_empty() && self.devices.is_empty() {
            return Err(Invalid::new(
                "expected the `labels` of the nodes that it stands for, or their `resources`",
            ));
        }
        if self.max_nodes.is_some() && self.labels.is_empty() {
            return Err(Invalid::new("it needs `labels`, which say what nodes count").under("max_nodes"));
        }
        limits::at_most(limits::LEVELS, self.domain_nodes.len(), "domain_nodes")?;
        for (level, nodes) in &self.domain_nodes {
            let has_nodes = if *nodes > 0 { Ok(()) } else { Err(Invalid::new("expected at least 1")) };
            let checked = Config::check_among(levels, Some(level)).and(has_nodes);
            checked.map_err(|invalid| invalid.under(level).under("domain_nodes"))?;
        }
        Ok(())
    }
}
