use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::block::BLOCK;
use super::footprint::Named;
use super::inventory::{NameIndex, NodePage};
use super::usage::UsagePage;
use super::{
    Cluster, DevicePick, DeviceUse, Devices, Footprint, Layout, NodeRoom, PlacedTask, ResourceId, Seat,
    Topology, locate, room,
};
use crate::devices::{DeviceSet, NamedRoom};
use crate::{Cause, Grant, Grants, Name, Needs, Node, NodeId, Taint, TaskInfo};

/// The one writable copy of the cluster. It dereferences to the view that plugins read.
#[derive(Debug)]
pub struct Store {
    cluster: Cluster,
    vacant: Vec<NodeId>,
    id_bound: u32,
    /// How often named devices have changed what a footprint says.
    device_changes: usize,
}

impl Deref for Store {
    type Target = Cluster;
    #[inline]
    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Store {
    /// A cluster with no nodes.
    pub fn new(levels: &[Name]) -> Self {
        let (nodes, usage, resources, present, uncordoned, tainted, budgets, revision) = Default::default();
        let (names, topology) = (NameIndex::new(), Arc::new(Topology::new(levels.to_vec())));
        let cluster = Cluster {
            nodes,
            usage,
            names,
            resources,
            unbounded: Arc::default(),
            named_resources: Arc::default(),
            network: Arc::default(),
            topology,
            present,
            uncordoned,
            tainted,
            budgets,
            revision,
        };
        Self { cluster, vacant: Vec::new(), id_bound: 0, device_changes: 0 }
    }

    /// A cluster with the nodes of a checked layout, and no tasks.
    pub fn from_layout(levels: &[Name], layout: &Layout) -> Self {
        let mut store = Self::new(levels);
        layout.resources.iter().for_each(|name| _ = store.open_column(name));
        let topology = Arc::make_mut(&mut store.cluster.topology);
        layout.domains.iter().for_each(|values| topology.open(values));
        store.id_bound = (layout.nodes.len() + layout.vacant.len()) as u32;
        while store.cluster.nodes.len() * super::PAGE < store.id_bound() {
            store.add_page();
        }
        for (id, node) in &layout.nodes {
            store.vacant = vec![NodeId(*id)];
            store.put_node(node.clone());
        }
        store.vacant = layout.vacant.iter().copied().map(NodeId).collect();
        store
    }

    /// The nodes and their order.
    pub fn layout(&self) -> Layout {
        let mut nodes = Vec::new();
        self.topology().each_node(super::DomainId::ROOT, &mut |id| {
            nodes.extend(self.shared_node(id).map(|node| (id.0, node.clone())));
        });
        let vacant = self.vacant.iter().map(|id| id.0).collect();
        Layout { resources: self.resource_names(), domains: self.topology().paths(), nodes, vacant }
    }

    /// A copy of a cluster that lacks these tasks.
    pub fn without(cluster: &Cluster, tasks: &[PlacedTask]) -> Cluster {
        let mut store = Self { cluster: cluster.clone(), vacant: Vec::new(), id_bound: 0, device_changes: 0 };
        store.remove_tasks(tasks);
        store.cluster
    }

    /// A copy, to try other nodes on.
    pub fn copy(&self) -> Self {
        Self { cluster: self.cluster.clone(), vacant: self.vacant.clone(), ..*self }
    }

    /// A copy with no task on any node.
    pub fn emptied(&self) -> Self {
        let mut store = self.copy();
        Arc::make_mut(&mut store.cluster.network).forget_holders();
        store.cluster.usage.iter_mut().for_each(|page| *page = Arc::new(UsagePage::new()));
        self.nodes().iter().for_each(|node| store.recount(node));
        store
    }

    /// Every disruption budget, with what is left of it.
    pub fn budgets(&self) -> impl Iterator<Item = (&Name, u32)> {
        self.cluster.budgets.iter().map(|(name, left)| (name, *left))
    }

    /// Sets a disruption budget, or with `None` removes it.
    pub fn set_budget(&mut self, name: Name, left: Option<u32>) {
        let budgets = Arc::make_mut(&mut self.cluster.budgets);
        budgets.remove(&name);
        budgets.extend(left.map(|left| (name, left)));
    }

    /// Takes an evicted task off its disruption budget.
    pub fn spend_disruption(&mut self, task: &PlacedTask) {
        if let Some((name, left)) = task.budget().and_then(|name| Some((name, self.budget(name)?))) {
            self.set_budget(name.clone(), Some(left.saturating_sub(1)));
        }
    }

    /// The tree of domains.
    #[inline]
    pub fn topology(&self) -> &Topology {
        &self.cluster.topology
    }

    /// One more than the highest node index so far.
    #[inline]
    pub fn id_bound(&self) -> usize {
        self.id_bound as usize
    }

    /// The id with this index, which came from [`NodeId::index`].
    #[inline]
    pub fn node_id(index: u32) -> NodeId {
        NodeId(index)
    }

    /// Whether two nodes are equal in resources, free room and taints.
    #[inline]
    pub fn are_twins(&self, one: NodeId, other: NodeId) -> bool {
        let ((page, at), (other_page, other_at)) = (locate(one), locate(other));
        self.cluster.usage[page].has_equal(at, &self.cluster.usage[other_page], other_at)
            && self.taints(one) == self.taints(other)
    }

    /// A number that is equal for twins, and seldom for other nodes.
    #[inline]
    pub fn fingerprint(&self, node: NodeId) -> u64 {
        let ((page, at), mut hasher) = (locate(node), FixedState::default().build_hasher());
        self.taints(node).hash(&mut hasher);
        self.cluster.usage[page].hash_node(at, &mut hasher);
        hasher.finish()
    }

    /// Most nodes have none, and then the node itself is not read.
    #[inline]
    fn taints(&self, node: NodeId) -> &[Taint] {
        if self.tainted().contains(node) { self.node(node).taints() } else { &[] }
    }

    /// How many resource names nodes have brought so far.
    #[inline]
    pub fn resource_count(&self) -> usize {
        self.cluster.resources.len()
    }

    /// The column of a resource, if a node has brought its name.
    #[inline]
    pub fn resource(&self, name: &str) -> Option<ResourceId> {
        self.cluster.resources.get(name).copied()
    }

    /// The resource names that nodes have brought, by column.
    pub fn resource_names(&self) -> Vec<Name> {
        let mut names = vec![Name::default(); self.resource_count()];
        self.cluster.resources.iter().for_each(|(name, resource)| names[resource.index()] = name.clone());
        names
    }

    /// Sorts the nodes into the domains of other levels. No domain id keeps its meaning.
    pub fn set_levels(&mut self, levels: &[Name]) {
        let mut topology = Topology::new(levels.to_vec());
        self.nodes().iter().for_each(|id| topology.join(id, self.node(id)));
        self.cluster.topology = Arc::new(topology);
    }

    /// Names the resources that belong to no node, so that no node runs out of them. False if they are the same as before.
    pub fn set_unbounded<'a>(&mut self, names: impl Iterator<Item = &'a Name>) -> bool {
        let unbounded: Arc<[ResourceId]> = names.map(|name| self.open_column(name)).collect();
        let has_changed = unbounded != self.cluster.unbounded;
        if has_changed {
            self.cluster.unbounded = unbounded;
            self.cluster.revision += 1;
            self.nodes().clone().iter().for_each(|node| self.recount(node));
        }
        has_changed
    }

    /// The node with this id, if it is there.
    pub fn shared_node(&self, node: NodeId) -> Option<&Arc<Node>> {
        let (page, at) = locate(node);
        self.cluster.nodes[page].get(at)
    }

    /// Goes up whenever a footprint may no longer hold.
    #[inline]
    pub fn footprints_version(&self) -> usize {
        self.resource_count() + self.device_changes
    }

    /// The resources that named devices have been counted as.
    pub fn named_resources(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.cluster.named_resources.iter()
    }

    /// What a task that looks for room asks for.
    #[inline]
    pub fn footprint(&self, task: &TaskInfo) -> Footprint {
        self.footprint_for(&task.needs)
    }

    /// The same for any task with these needs.
    #[inline]
    pub fn footprint_for(&self, needs: &Arc<Needs>) -> Footprint {
        let Cluster { resources, named_resources, network, .. } = &self.cluster;
        let (plain, has_named) = (needs.plain_requests(), !named_resources.is_empty());
        let seeks_named = !needs.device_requests().is_empty()
            || (has_named && plain.iter().any(|(resource, _)| named_resources.contains(resource)));
        let named = seeks_named.then(|| match network.may_serve(needs) {
            true => Named::AsksNetworked(needs.clone()),
            false => Named::Asks(needs.clone()),
        });
        let mut footprint = Footprint::new(needs.requests(), plain, resources);
        footprint.named = named;
        footprint
    }

    /// What a task that has its devices holds.
    #[inline]
    pub fn placed_footprint(&self, task: &PlacedTask) -> Footprint {
        Footprint::of_placed(task, &self.cluster.resources)
    }

    /// How many more such tasks fit on a node, whatever the filters say.
    // A view calls it for node after node. As a call of its own it was a tenth of a new shape's cost.
    #[inline(always)]
    pub fn slots(&self, node: NodeId, footprint: &Footprint) -> u32 {
        let (page, at) = locate(node);
        self.cluster.usage[page].slots(at, footprint)
    }

    /// Counts the slots of some nodes of a block, and returns those that have any. The counts of the others mean nothing.
    #[inline]
    pub fn count_block(
        &self,
        block: usize,
        among: usize,
        footprint: &Footprint,
        slots: &mut [u32; BLOCK],
    ) -> usize {
        let (page, start) = locate(NodeId((block * BLOCK) as u32));
        self.cluster.usage[page].count_block(start, among, footprint, slots)
    }

    /// What is free on a node, of all that these tasks ask for, whether or not it takes tasks now.
    #[inline]
    pub fn room<'a>(&self, node: NodeId, tasks: impl IntoIterator<Item = &'a Footprint>) -> NodeRoom {
        let devices = self.free_devices(node).map(|free| free as i16).collect();
        let mut room = self.pooled_room(node, tasks);
        room.devices = Some(devices);
        room
    }

    /// The same with the devices that are all alike as one sum. That is quicker, and counts too many where shares split devices.
    #[inline]
    pub fn pooled_room<'a>(&self, node: NodeId, tasks: impl IntoIterator<Item = &'a Footprint>) -> NodeRoom {
        let mut room = NodeRoom { amounts: Default::default(), devices: None, named: None };
        for task in tasks {
            if task.seeks_named_devices() && room.named.is_none() {
                room.named = self.named(node).cloned().map(Box::new);
            }
            for (resource, _) in task.amounts() {
                if room.amounts.iter().all(|(known, _)| *known != resource) {
                    room.amounts.push((resource, self.free(node, resource)));
                }
            }
        }
        room
    }

    /// The free thousandths of a resource on a node.
    #[inline]
    pub fn free(&self, node: NodeId, resource: ResourceId) -> i64 {
        let (page, at) = locate(node);
        self.cluster.usage[page].account(resource, at).free
    }

    /// Whether a node has devices, and whether some task uses one.
    #[inline]
    pub fn device_use(&self, node: NodeId) -> DeviceUse {
        let (page, at) = locate(node);
        self.cluster.usage[page].device_use(at)
    }

    /// What keeps one more such task off a node's named devices, if anything does.
    pub fn device_obstacle(&self, node: NodeId, footprint: &Footprint) -> Option<Cause> {
        let needs = footprint.asks()?;
        match self.named(node) {
            Some(named) => self.cluster.network.room(node, named).obstacle(needs),
            None if needs.device_requests().is_empty() => None,
            None => NamedRoom::idle(Arc::default()).obstacle(needs),
        }
    }

    /// Whether a task holds a networked device that tasks on other nodes leave no room for.
    pub fn overdraws_network(&self, task: &PlacedTask) -> bool {
        let node = Seat::of(task).node;
        task.grants().iter().any(|grant| grant.networked)
            && self.named(node).is_some_and(|named| self.cluster.network.room(node, named).is_overdrawn())
    }

    /// Whether a node holds more than it has.
    pub fn is_overfull(&self, node: NodeId) -> bool {
        let (page, at) = locate(node);
        self.cluster.usage[page].is_overfull(at)
    }

    /// The best devices for a task. `None` if the node's named devices do not hold it.
    #[inline]
    pub fn pick_devices(&self, node: NodeId, footprint: &Footprint) -> Option<DevicePick> {
        let grants = match footprint.asks().zip(self.named(node)) {
            Some((needs, named)) => room::unless_empty(self.cluster.network.room(node, named).pick(needs)?),
            None => None,
        };
        Some(DevicePick { devices: self.pick_alike(node, footprint), grants })
    }

    /// The devices of a task that the host says is running. Those that it does not name are picked.
    pub fn adopt_devices(
        &self,
        node: NodeId,
        task: &TaskInfo,
        devices: &Devices,
        grants: Option<&[Grant]>,
    ) -> DevicePick {
        let footprint = self.footprint(task);
        let mut pick = DevicePick { devices: devices.clone(), grants: None };
        if devices.is_empty() {
            pick.devices = self.pick_alike(node, &footprint);
        }
        pick.grants = match grants {
            Some(grants) => {
                let mut grants = grants.to_vec();
                self.named(node)
                    .iter()
                    .for_each(|named| grants.iter_mut().for_each(|grant| named.set.complete(grant)));
                Some(Arc::new(Grants::new(grants, task.needs())))
            }
            None => {
                footprint.seeks_named_devices().then(|| self.pick_devices(node, &footprint)?.grants).flatten()
            }
        };
        pick
    }

    /// The tightest of the devices that are all alike. Where too few hold the task, which only a host can cause, the emptiest.
    #[inline]
    fn pick_alike(&self, node: NodeId, footprint: &Footprint) -> Devices {
        let named = footprint.asks().zip(self.named(node));
        if named.is_some_and(|(needs, named)| named.provides_plain_devices(needs)) {
            return Devices::new();
        }
        let (count, _) = footprint.devices.count_and_share();
        let picked = room::tightest_devices(footprint.devices, self.free_devices(node));
        if picked.len() == count as usize {
            return picked;
        }
        let mut emptiest: Vec<_> = self.free_devices(node).zip(0_u16..).collect();
        emptiest.sort_by_key(|(free, _)| std::cmp::Reverse(*free));
        let absent = emptiest.len() as u16..;
        emptiest.iter().map(|(_, device)| *device).chain(absent).take(count as usize).collect()
    }

    /// Adds a node, or replaces the one of its name and keeps that one's tasks.
    pub fn put_node(&mut self, node: Arc<Node>) -> NodeId {
        let id = self.find(node.name()).unwrap_or_else(|| self.new_id(node.name()));
        let before = self.shared_node(id).cloned();
        node.resources().iter().for_each(|(name, _)| _ = self.open_column(name));
        let cluster = &mut self.cluster;
        if !before.as_ref().is_some_and(|before| cluster.topology.is_same_place(before, &node)) {
            let topology = Arc::make_mut(&mut cluster.topology);
            if before.is_some() {
                topology.leave(id);
            }
            topology.join(id, &node);
        }
        self.replace(id, Some(node));
        id
    }

    /// Removes a node whose tasks have been removed.
    pub fn remove_node(&mut self, id: NodeId) {
        let name = self.node(id).name().clone();
        self.cluster.names.shard_mut(&name).remove(&name);
        Arc::make_mut(&mut self.cluster.topology).leave(id);
        self.replace(id, None);
        self.vacant.push(id);
    }

    /// Puts a task on its node, even if it does not fit.
    #[inline]
    pub fn add_task(&mut self, task: PlacedTask, footprint: &Footprint) {
        if Seat::of(&task).grants.is_some() {
            return self.add_tasks(&[task]);
        }
        let (page, at) = locate(Seat::of(&task).node);
        Arc::make_mut(&mut self.cluster.usage[page]).add(at, task, footprint);
    }

    /// Puts tasks on their nodes, even if they do not fit.
    pub fn add_tasks(&mut self, tasks: &[PlacedTask]) {
        for alike in tasks.chunk_by(Seat::use_the_same) {
            let footprint = self.placed_footprint(&alike[0]);
            if is_networked(&alike[0]) {
                alike.iter().for_each(|task| Arc::make_mut(&mut self.cluster.network).add(task));
            }
            for neighbours in alike.chunk_by(Seat::share_a_node) {
                let (page, at) = locate(Seat::of(&neighbours[0]).node);
                let page = Arc::make_mut(&mut self.cluster.usage[page]);
                neighbours.iter().for_each(|task| page.add(at, task.clone(), &footprint));
            }
        }
    }

    /// Takes tasks off their nodes.
    pub fn remove_tasks(&mut self, tasks: &[PlacedTask]) {
        for alike in tasks.chunk_by(Seat::use_the_same).rev() {
            if is_networked(&alike[0]) {
                alike.iter().for_each(|task| Arc::make_mut(&mut self.cluster.network).remove(task));
            }
            self.remove_from_pages(alike, &self.placed_footprint(&alike[0]));
        }
    }

    /// The same for tasks that were placed with one footprint.
    #[inline]
    pub fn remove_alike(&mut self, tasks: &[PlacedTask], footprint: &Footprint) {
        if footprint.seeks_named_devices() {
            self.remove_tasks(tasks)
        } else {
            self.remove_from_pages(tasks, footprint)
        }
    }

    /// The last goes first, because a node finds its newest task soonest.
    #[inline]
    fn remove_from_pages(&mut self, tasks: &[PlacedTask], footprint: &Footprint) {
        for neighbours in tasks.chunk_by(Seat::share_a_node).rev() {
            let node = Seat::of(&neighbours[0]).node;
            let (page, at) = locate(node);
            let page = Arc::make_mut(&mut self.cluster.usage[page]);
            neighbours.iter().rev().for_each(|task| page.remove(at, task, footprint));
            if self.is_overfull(node) {
                self.recount(node);
            }
        }
    }

    fn open_column(&mut self, name: &Name) -> ResourceId {
        self.resource(name).unwrap_or_else(|| {
            let resource = ResourceId(self.resource_count() as u32);
            Arc::make_mut(&mut self.cluster.resources).insert(name.clone(), resource);
            resource
        })
    }

    fn add_page(&mut self) {
        self.cluster.nodes.push(Arc::new(NodePage::new()));
        self.cluster.usage.push(Arc::new(UsagePage::new()));
    }

    fn new_id(&mut self, name: &Name) -> NodeId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.id_bound += 1;
            NodeId(self.id_bound - 1)
        });
        if locate(id).0 == self.cluster.nodes.len() {
            self.add_page();
        }
        self.cluster.names.shard_mut(name).insert(name.clone(), id);
        id
    }

    fn replace(&mut self, id: NodeId, node: Option<Arc<Node>>) {
        self.cluster.revision += 1;
        let before = self.shared_node(id).and_then(|before| before.named.clone());
        node.iter().flat_map(|node| &node.named).for_each(|set| self.list_devices(set, 1));
        before.iter().for_each(|set| self.list_devices(set, -1));
        let cluster = &mut self.cluster;
        cluster.present.set(id, node.is_some());
        cluster.uncordoned.set(id, node.as_ref().is_some_and(|node| node.takes_tasks()));
        cluster.tainted.set(id, node.as_ref().is_some_and(|node| !node.taints().is_empty()));
        let (page, at) = locate(id);
        Arc::make_mut(&mut cluster.nodes[page]).replace(at, node);
        self.recount(id);
    }

    fn list_devices(&mut self, set: &DeviceSet, sign: i32) {
        let Cluster { named_resources, network, .. } = &mut self.cluster;
        for (resource, _) in set.totals.iter() {
            if !named_resources.contains(resource) {
                Arc::make_mut(named_resources).insert(resource.clone());
                self.device_changes += 1;
            }
        }
        if set.networked().next().is_some() {
            self.device_changes += usize::from(Arc::make_mut(network).list(set, sign));
        }
    }

    fn recount(&mut self, id: NodeId) {
        let (page, at) = locate(id);
        let Cluster { nodes, usage, resources, unbounded, .. } = &mut self.cluster;
        Arc::make_mut(&mut usage[page]).recount(
            at,
            nodes[page].get(at).map(Arc::as_ref),
            resources,
            unbounded,
        );
    }
}

#[inline]
fn is_networked(task: &PlacedTask) -> bool {
    task.grants().iter().any(|grant| grant.networked)
}
