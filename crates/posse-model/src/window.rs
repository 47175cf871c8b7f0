use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::forms::in_seconds;
use crate::{Invalid, Name, Node, Time, limits};

/// The nodes that a maintenance window is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Serviced {
    /// The node of this name.
    Node(Name),
    /// Each node that has all these labels, whenever it joins.
    Labels(BTreeMap<Name, Name>),
}

impl Serviced {
    /// The node of this name.
    pub fn node(name: impl Into<Name>) -> Self {
        Self::Node(name.into())
    }

    /// Each node that has all these labels. With none, that is every node.
    pub fn labels(labels: impl IntoIterator<Item = (impl Into<Name>, impl Into<Name>)>) -> Self {
        Self::Labels(labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// Whether it stands for this node.
    pub fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => name == node.name(),
            Self::Labels(labels) => labels.iter().all(|(key, value)| node.labels().get(key) == Some(value)),
        }
    }
}

/// A time in which nodes take no tasks. With serde its times are seconds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// Which nodes.
    #[serde(flatten)]
    pub nodes: Serviced,
    /// When it begins.
    #[serde(with = "in_seconds")]
    pub from: Time,
    /// When the nodes take tasks again.
    #[serde(with = "in_seconds")]
    pub until: Time,
}

impl Window {
    /// A window for these nodes.
    pub fn new(nodes: Serviced, from: Time, until: Time) -> Self {
        Self { nodes, from, until }
    }

    /// Checks the window as adding it would.
    ///
    /// # Errors
    /// Names the first bad field.
    pub fn check(&self) -> Result<(), Invalid> {
        if self.until <= self.from {
            return Err(Invalid::new("it has to be after `from`").under("until"));
        }
        match &self.nodes {
            Serviced::Node(name) => name.check().map_err(|invalid| invalid.under("node")),
            Serviced::Labels(labels) => limits::at_most(limits::ENTRIES, labels.len(), "labels"),
        }
    }

    /// Refuses a window that is over, which most likely has a length where a time should be.
    #[doc(hidden)]
    pub fn check_ends_after(&self, now: Time) -> Result<(), Invalid> {
        let cause = format!(
            "it has passed; times are seconds on the scheduler's clock, which shows {}",
            now.as_millis() / 1000
        );
        if self.until > now { Ok(()) } else { Err(Invalid::new(cause).under("until")) }
    }
}
