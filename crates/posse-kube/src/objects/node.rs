//! Nodes.

use posse::Name;
use serde::Deserialize;

use super::{Amounts, Object, nullable};

pub(crate) type Node = Object<NodeSpec, NodeStatus>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    pub(crate) unschedulable: bool,
    #[serde(deserialize_with = "nullable")]
    pub(crate) taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Taint {
    pub(crate) key: Name,
    pub(crate) value: Name,
    pub(crate) effect: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WrittenStatus")]
pub(crate) struct NodeStatus {
    pub(crate) allocatable: Amounts,
    /// The status of its `Ready` condition, if it has one.
    pub(crate) ready: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenStatus {
    allocatable: Option<Amounts>,
    capacity: Amounts,
    #[serde(deserialize_with = "nullable")]
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Name,
    status: Name,
}

impl NodeStatus {
    /// Whether its kubelet has stopped reporting, so that its pods cannot finish terminating.
    pub(crate) fn is_silent(&self) -> bool {
        self.ready.as_deref() == Some("Unknown")
    }
}

impl From<WrittenStatus> for NodeStatus {
    fn from(written: WrittenStatus) -> Self {
        let ready = written.conditions.into_iter().find(|condition| condition.r#type == "Ready");
        Self {
            allocatable: written.allocatable.unwrap_or(written.capacity).rounded(),
            ready: ready.map(|condition| condition.status),
        }
    }
}
