//! The nodes, their indexes and what runs on them.
//!
//! Everything sits in pages that are copied on write, so a snapshot costs a pointer per page.

pub mod block;
mod device_page;
mod footprint;
mod inventory;
mod layout;
mod network;
mod placed;
mod room;
mod store;
mod topology;
mod usage;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

pub use footprint::{DeviceAsk, Footprint, ResourceId};
pub use layout::Layout;
pub use placed::{DevicePick, Devices, PlacedTask, PlacementId, Seat};
pub use room::NodeRoom;
pub use store::Store;
pub use topology::{Domain, DomainId, Topology};
pub use usage::DeviceUse;

use crate::devices::NamedRoom;
use crate::{Name, Needs, Node, NodeId, NodeSet, Quantity, Requirement};
use inventory::{NameIndex, NodePage};
use network::Network;
use usage::{Account, UsagePage};

const PAGE: usize = 256;

#[inline]
fn locate(node: NodeId) -> (usize, usize) {
    (node.index() / PAGE, node.index() % PAGE)
}

/// A read-only view of the cluster at one moment.
#[derive(Clone)]
pub struct Cluster {
    nodes: Vec<Arc<NodePage>>,
    usage: Vec<Arc<UsagePage>>,
    names: NameIndex,
    resources: Arc<HashMap<Name, ResourceId>>,
    /// The resources that belong to no node. A node that does not list one has it without bound.
    unbounded: Arc<[ResourceId]>,
    /// The resources that named devices have been counted as.
    named_resources: Arc<HashSet<Name>>,
    network: Arc<Network>,
    topology: Arc<Topology>,
    present: NodeSet,
    uncordoned: NodeSet,
    tainted: NodeSet,
    budgets: Arc<HashMap<Name, u32>>,
    revision: u64,
}

impl Cluster {
    /// Every node.
    pub fn nodes(&self) -> &NodeSet {
        &self.present
    }

    /// Goes up whenever a node joins, changes or leaves. What a plugin worked out from the nodes holds until then.
    #[doc(hidden)]
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The topology levels, widest first.
    pub fn levels(&self) -> &[Name] {
        self.topology.levels()
    }

    /// The nodes that are not cordoned.
    pub fn uncordoned(&self) -> &NodeSet {
        &self.uncordoned
    }

    /// The nodes that have a taint.
    #[inline]
    pub fn tainted(&self) -> &NodeSet {
        &self.tainted
    }

    /// The node with this id.
    ///
    /// # Panics
    /// If it is not among [`Cluster::nodes`]. Every id that posse hands to a plugin is.
    #[inline]
    pub fn node(&self, node: NodeId) -> &Node {
        let (page, at) = locate(node);
        self.nodes[page].get(at).expect("the node is in the cluster")
    }

    /// Finds a node by name.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.names.get(name)
    }

    /// Those of `among` that meet a requirement. It reads an index, not each node.
    pub fn matching(&self, requirement: &Requirement, among: &NodeSet) -> NodeSet {
        let mut picked = among.clone();
        for (words, page) in picked.0.as_mut_slice().chunks_mut(inventory::WORDS).zip(&self.nodes) {
            if words.iter().any(|word| *word != 0) {
                words.iter_mut().zip(page.picked_by(requirement)).for_each(|(word, bits)| *word &= bits);
            }
        }
        if requirement.is_negated() { among.without(&picked) } else { picked }
    }

    /// One resource over all nodes. Look it up once, outside a loop over nodes.
    #[inline]
    pub fn column(&self, resource: &str) -> Column<'_> {
        Column { usage: &self.usage, resource: self.resources.get(resource).copied() }
    }

    /// The free thousandths of each device of a node.
    #[inline]
    pub fn free_devices(&self, node: NodeId) -> impl ExactSizeIterator<Item = u32> {
        let (page, at) = locate(node);
        self.usage[page].free_devices(at)
    }

    /// Whether a node has devices of its own: a count of `gpu`, or named ones.
    #[inline]
    pub fn has_devices(&self, node: NodeId) -> bool {
        let (page, at) = locate(node);
        self.usage[page].device_use(at) != DeviceUse::NoDevices
    }

    /// Whether any node has had named devices that count as something.
    #[inline]
    pub fn has_named_devices(&self) -> bool {
        !self.named_resources.is_empty()
    }

    /// Whether a task could take a part of a named device that others have a part of already, and so spare a whole one.
    #[inline]
    pub fn has_opened_device_for(&self, node: NodeId, needs: &Needs) -> bool {
        self.named(node).is_some_and(|named| named.has_opened_device_for(needs))
    }

    /// How well a node's named devices suit a task. `None` if it has none, or they do not hold the task.
    #[doc(hidden)]
    pub fn device_fit(&self, node: NodeId, needs: &Needs) -> Option<crate::devices::DeviceFit> {
        self.named(node)?.fit(needs)
    }

    #[inline]
    fn named(&self, node: NodeId) -> Option<&NamedRoom> {
        let (page, at) = locate(node);
        self.usage[page].named(at)
    }

    /// How many more tasks of a disruption budget may be evicted. `None` if the host has not set it.
    pub fn budget(&self, name: &str) -> Option<u32> {
        self.budgets.get(name).copied()
    }

    /// The tasks on a node, with those that are being placed and those that drain.
    pub fn tasks_on(&self, node: NodeId) -> &[PlacedTask] {
        let (page, at) = locate(node);
        self.usage[page].tasks(at)
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").field("nodes", &self.present.len()).finish_non_exhaustive()
    }
}

/// One resource's capacity and free amount on every node.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    usage: &'a [Arc<UsagePage>],
    resource: Option<ResourceId>,
}

impl Column<'_> {
    /// What the node has in all.
    #[inline]
    pub fn capacity(&self, node: NodeId) -> Quantity {
        Quantity::at_least_zero(self.account(node).capacity)
    }

    /// What no task on the node uses.
    #[inline]
    pub fn free(&self, node: NodeId) -> Quantity {
        Quantity::at_least_zero(self.account(node).free)
    }

    #[inline]
    fn account(&self, node: NodeId) -> Account {
        let (page, at) = locate(node);
        self.resource.map_or_else(Account::default, |resource| self.usage[page].account(resource, at))
    }
}
