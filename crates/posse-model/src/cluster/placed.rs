use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::spec::TaskKey;
use crate::{Grant, Grants, Name, NodeId, Resources, TaskInfo};

/// The indices of a task's devices on its node.
pub type Devices = SmallVec<[u16; 8]>;

/// The devices that are chosen for a task.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DevicePick {
    /// Those that are all alike.
    pub devices: Devices,
    /// The named ones.
    pub grants: Option<Arc<Grants>>,
}

/// Tells one placement from every other, so that late news of an old one cannot free a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PlacementId(pub u64);

impl fmt::Display for PlacementId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The inside of a [`PlacedTask`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    /// The task.
    pub task: TaskInfo,
    /// Where the task is in its gang.
    pub key: TaskKey,
    /// The node.
    pub node: NodeId,
    /// The node's name.
    pub node_name: Name,
    /// The devices.
    pub devices: Devices,
    /// The named devices.
    pub grants: Option<Arc<Grants>>,
    /// The placement that it is part of.
    pub placement: PlacementId,
    /// Whether the host runs it outside any gang.
    pub is_foreign: bool,
}

impl Seat {
    /// The inside of a placed task.
    #[inline]
    pub fn of(task: &PlacedTask) -> &Self {
        &task.0
    }

    /// Whether two tasks surely use the same amounts. Replicas of one role without named devices do.
    #[inline]
    pub fn use_the_same(one: &PlacedTask, other: &PlacedTask) -> bool {
        std::ptr::eq(one.uses(), other.uses())
    }

    /// Its devices of both kinds.
    pub fn pick(&self) -> DevicePick {
        DevicePick { devices: self.devices.clone(), grants: self.grants.clone() }
    }

    /// Whether two tasks are on one node.
    #[inline]
    pub fn share_a_node(one: &PlacedTask, other: &PlacedTask) -> bool {
        one.0.node == other.0.node
    }
}

#[doc(hidden)]
impl From<Seat> for PlacedTask {
    #[inline]
    fn from(seat: Seat) -> Self {
        Self(Arc::new(seat))
    }
}

/// A task on a node. It dereferences to the task's [`TaskInfo`], and is cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct PlacedTask(Arc<Seat>);

impl PlacedTask {
    /// The node's name.
    pub fn node(&self) -> &Name {
        &self.0.node_name
    }

    /// The indices of the node's devices that the task uses, whole or as a share of one.
    #[inline]
    pub fn devices(&self) -> &[u16] {
        &self.0.devices
    }

    /// The resource that [`PlacedTask::devices`] are of, if it has any.
    pub fn device_resource(&self) -> Option<&Name> {
        self.needs().plain_requests().devices().map(|(name, _)| name).filter(|_| !self.devices().is_empty())
    }

    /// The named devices that it has been given.
    pub fn grants(&self) -> &[Grant] {
        self.0.grants.as_ref().map_or(&[], |grants| &grants.list)
    }

    /// What it uses of its node, and is charged: its requests, with what its named devices count as.
    #[inline]
    pub fn uses(&self) -> &Resources {
        self.0.grants.as_ref().map_or_else(|| self.needs().requests(), |grants| &grants.uses)
    }

    /// The placement that it is part of.
    pub fn placement(&self) -> PlacementId {
        self.0.placement
    }

    /// Whether it is someone else's task, which only takes up room.
    pub fn is_foreign(&self) -> bool {
        self.0.is_foreign
    }

    /// Whether the two are clones of one placed task, and not just equal.
    #[doc(hidden)]
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Deref for PlacedTask {
    type Target = TaskInfo;
    #[inline]
    fn deref(&self) -> &TaskInfo {
        &self.0.task
    }
}

impl fmt::Debug for PlacedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} on {} {:?}", self.gang().name(), self.name(), self.node(), self.devices())?;
        self.grants().iter().try_for_each(|grant| write!(f, " {}", grant.device))
    }
}
