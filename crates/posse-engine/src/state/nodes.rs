//! The nodes and what is on them.

use std::sync::Arc;

use foldhash::HashMap;
use posse_model::cluster::{PlacedTask, Seat, Store};
use posse_model::{Name, Node, NodeId, NodeSet, Resources};

use super::journal::Journal;
use super::maintenance::Maintenance;
use super::pools::PoolMap;
use super::victim_bounds::VictimBounds;
use super::{ClaimKind, Claims};
use crate::ids::{ClaimId, GangId};
use crate::plugins::Plugins;
use crate::quota::{Amounts, Dimensions, NodeAmounts};

/// A task that came or went for good. The ledgers hear of it before the next trial.
pub(crate) struct Move {
    pub(crate) task: PlacedTask,
    pub(crate) node: Arc<Node>,
    pub(crate) is_arrival: bool,
}

/// The cluster, with the journals that tell the allocator's caches what changed.
pub(crate) struct Nodes {
    pub(crate) store: Store,
    pub(crate) pools: PoolMap,
    /// Nodes that may add something else to the queues' totals than they did.
    pub(super) to_count: Vec<NodeId>,
    /// The nodes that the host has changed.
    pub(crate) specs: Journal,
    /// The nodes of `specs`, and those whose tasks have changed for good.
    pub(crate) tasks: Journal,
    /// The position in `tasks` after the latest node that left its domain.
    pub(crate) last_departure: u64,
    /// The nodes of `tasks`, and those that a trial touched.
    pub(crate) room: Journal,
    /// Nodes that may now take a task which they could not take before.
    pub(crate) gains: Journal,
    pub(crate) maintenance: Maintenance,
    pub(crate) victim_bounds: VictimBounds,
    /// Nodes that have changed in a way that no reservation has foreseen. Kept only while there are reservations.
    pub(super) surprises: Option<Vec<NodeId>>,
    /// Nodes that searches keep off: those in a maintenance window, and those that the trials under way have hidden.
    pub(crate) hidden: NodeSet,
    /// Number of tasks that those trials have lifted, by gang.
    pub(crate) lifted: HashMap<GangId, u32>,
    /// How often the host has set a disruption budget.
    pub(super) budget_changes: u64,
    /// Kept only while some plugin has a ledger.
    pub(crate) moves: Option<Vec<Move>>,
    /// Tasks that the host runs outside any gang, by name, each with its claim if it drains.
    pub(super) foreign: HashMap<Name, (PlacedTask, Option<ClaimId>)>,
    /// The most that any node has ever had of each resource, in thousandths.
    pub(super) largest: HashMap<Name, i64>,
}

impl Nodes {
    pub(super) fn new() -> Self {
        Self {
            store: Store::new(&[]),
            pools: PoolMap::default(),
            to_count: Vec::new(),
            specs: Journal::default(),
            tasks: Journal::default(),
            last_departure: 0,
            room: Journal::default(),
            gains: Journal::default(),
            maintenance: Maintenance::default(),
            victim_bounds: VictimBounds::default(),
            surprises: None,
            hidden: NodeSet::new(),
            lifted: HashMap::default(),
            budget_changes: 0,
            moves: None,
            foreign: HashMap::default(),
            largest: HashMap::default(),
        }
    }

    /// A copy with no task on any node, and no cordon on these.
    pub(crate) fn emptied(&self, uncordoned: &NodeSet) -> Self {
        let mut empty = Self { store: self.store.emptied(), pools: self.pools.clone(), ..Self::new() };
        for node in uncordoned.iter() {
            empty.store.put_node(Arc::new(self.store.node(node).clone().cordoned(false)));
        }
        for node in self.store.nodes().iter() {
            empty.room.note(node);
            empty.victim_bounds.open(node, true);
        }
        empty
    }

    /// Replaces nodes that have no tasks by those of a saved record. The configuration has to be applied again.
    pub(super) fn restore(&mut self, store: Store) {
        self.store = store;
        for id in self.store.nodes().clone().iter() {
            self.note_largest(&self.store.node(id).clone());
            self.victim_bounds.open(id, false);
            self.note_spec(id);
        }
    }

    fn note_largest(&mut self, node: &Node) {
        for (name, amount) in node.resources().iter() {
            let largest = self.largest.entry(name.clone()).or_default();
            *largest = amount.thousandths().max(*largest);
        }
    }

    pub(super) fn set_cluster_resources(&mut self, names: Vec<Name>) {
        if self.store.set_unbounded(names.iter()) {
            self.largest.extend(names.iter().map(|name| (name.clone(), i64::MAX)));
            self.store.nodes().clone().iter().for_each(|node| self.note_spec(node));
        }
    }

    pub(super) fn put_node(&mut self, node: Arc<Node>) -> NodeId {
        let home = self.store.find(node.name()).map(|id| {
            self.note_moves_on(id, false);
            self.store.topology().home(id)
        });
        self.note_largest(&node);
        let id = self.store.put_node(node);
        if home.is_none() {
            self.victim_bounds.open(id, true);
        }
        self.note_moves_on(id, true);
        self.note_spec(id);
        if home.is_some_and(|home| home != self.store.topology().home(id)) {
            self.last_departure = self.tasks.position();
        }
        id
    }

    pub(super) fn remove_node(&mut self, id: NodeId) {
        self.store.remove_node(id);
        self.note_spec(id);
        self.last_departure = self.tasks.position();
    }

    pub(super) fn add_task(&mut self, task: &PlacedTask) {
        self.store.add_tasks(std::slice::from_ref(task));
        self.note_tasks(std::slice::from_ref(task), true);
        self.note_surprise(std::slice::from_ref(task));
        self.note_totals(task);
    }

    pub(super) fn remove_tasks(&mut self, tasks: &[PlacedTask]) {
        self.note_surprise(tasks);
        self.remove_on_time(tasks);
    }

    #[inline]
    pub(super) fn note_surprise(&mut self, tasks: &[PlacedTask]) {
        self.surprises
            .iter_mut()
            .for_each(|nodes| nodes.extend(tasks.iter().map(|task| Seat::of(task).node)));
    }

    /// Whether a node takes tasks now.
    #[inline]
    pub(crate) fn is_open(&self, node: NodeId) -> bool {
        self.store.uncordoned().contains(node) && !self.maintenance.under_way.contains(node)
    }

    /// Notes a change of a node, or of its windows, for all but the verdicts that depend on the node alone.
    pub(super) fn note_for_deciders(&mut self, id: NodeId) {
        self.to_count.push(id);
        self.surprises.iter_mut().for_each(|nodes| nodes.push(id));
        for journal in [&mut self.tasks, &mut self.room, &mut self.gains] {
            journal.note(id);
        }
    }

    /// Takes off tasks that have ended just when their gang's estimate said.
    pub(super) fn remove_on_time(&mut self, tasks: &[PlacedTask]) {
        tasks.iter().for_each(|task| self.note_totals(task));
        self.store.remove_tasks(tasks);
        self.note_tasks(tasks, false);
    }

    /// Tells the ledgers of the tasks that have come and gone since they were last told.
    #[inline]
    pub(crate) fn tell_ledgers(&mut self, plugins: &mut Plugins) {
        let Some(moves) = self.moves.as_mut().filter(|moves| !moves.is_empty()) else { return };
        for Move { task, node, is_arrival } in moves.drain(..) {
            plugins.tell_ledgers(plugins.kinds.ledgers, &self.store, &task, &node, is_arrival);
        }
    }

    /// Puts on their nodes the tasks that a trial has found room for.
    pub(super) fn add_scheduled(&mut self, tasks: &[PlacedTask]) {
        self.store.add_tasks(tasks);
        self.note_tasks(tasks, true);
    }

    /// Notes tasks that have begun or ceased to drain. On a cordoned node they are no part of the totals meanwhile.
    pub(super) fn note_draining(&mut self, tasks: &[PlacedTask]) {
        self.to_count.extend(tasks.iter().map(|task| Seat::of(task).node));
    }

    /// No node holds more tasks with these requests, even when it is empty.
    pub(crate) fn most_on_a_node(&self, requests: &Resources) -> u64 {
        let most = requests.iter().filter_map(|(name, asked)| {
            self.largest.get(name).unwrap_or(&0).checked_div(asked.thousandths())
        });
        most.min().map_or(u64::MAX, i64::unsigned_abs)
    }

    /// Goes up whenever [`Nodes::most_on_a_node`] may have another answer.
    pub(crate) fn sum_of_largest(&self) -> i128 {
        self.largest.values().map(|amount| i128::from(*amount)).sum()
    }

    /// What tasks use, in the whole cluster and in the pools of their nodes.
    pub(crate) fn cost(&self, tasks: &[PlacedTask], dimensions: &Dimensions) -> Amounts {
        let (pool, mut cost) = (|task: &PlacedTask| self.pools.of(Seat::of(task).node), Amounts::default());
        for alike in tasks.chunk_by(|a, b| Seat::use_the_same(a, b) && pool(a) == pool(b)) {
            dimensions.charge(&mut cost, alike[0].uses(), alike.len() as u32, &[pool(&alike[0])]);
        }
        cost
    }

    /// How much more these tasks use than they asked for, since their named devices count as more than the least.
    pub(crate) fn surplus(&self, tasks: &[PlacedTask], dimensions: &Dimensions) -> Amounts {
        let mut surplus = Amounts::default();
        for task in tasks.iter().filter(|task| Seat::of(task).grants.is_some()) {
            for (resource, used) in task.uses().iter() {
                let more = used.thousandths() - task.needs().requests().get(resource).thousandths();
                dimensions.add(
                    &mut surplus,
                    resource,
                    more.max(0).into(),
                    &[self.pools.of(Seat::of(task).node)],
                );
            }
        }
        surplus
    }

    pub(crate) fn amounts(&self, id: NodeId, claims: &Claims, dimensions: &Dimensions) -> NodeAmounts {
        let (pool, mut amounts) = ([self.pools.of(id)], NodeAmounts::default());
        let Some(node) = self.store.shared_node(id) else { return amounts };
        let mut foreign = Amounts::default();
        for task in self.store.tasks_on(id) {
            let sum = if task.is_foreign() { &mut foreign } else { &mut amounts.counted };
            dimensions.charge(sum, task.uses(), 1, &pool);
        }
        // Draining and promised tasks may stand in the same room, so neither can raise a node above what it has.
        let promised = claims.on(id, ClaimKind::Promise).filter(|_| self.is_open(id));
        for task in claims.left_on(id).chain(promised.map(|(_, task)| task)).filter(|task| !task.is_foreign())
        {
            dimensions
                .price(task.uses(), pool[0])
                .iter()
                .for_each(|(of, amount)| amounts.counted.add(of, -amount));
        }
        dimensions.charge(&mut amounts.capacity, node.resources(), 1, &pool);
        if self.is_open(id) {
            let mut for_gangs = amounts.capacity.clone();
            foreign.iter().for_each(|(of, amount)| for_gangs.add(of, -amount));
            amounts.counted.raise_to(&for_gangs);
        }
        if dimensions.has_cluster_resources() {
            // A node adds nothing to these. Its draining and foreign tasks hold them, and are charged to no queue.
            amounts.counted.retain(|of| !dimensions.is_cluster_resource(of));
            let draining = claims.left_on(id).filter(|task| !task.is_foreign());
            let draining = self.cost(&draining.cloned().collect::<Vec<_>>(), dimensions);
            let held =
                draining.iter().chain(foreign.iter()).filter(|(of, _)| dimensions.is_cluster_resource(*of));
            held.for_each(|(of, amount)| amounts.counted.add(of, -amount));
        }
        amounts
    }

    /// A gang's task usually turns free room into usage, which leaves the total as it is. These are the other cases.
    fn note_totals(&mut self, task: &PlacedTask) {
        let node = Seat::of(task).node;
        if task.is_foreign() || self.store.is_overfull(node) || !self.is_open(node) {
            self.to_count.push(node);
        }
    }

    fn note_spec(&mut self, id: NodeId) {
        self.pools.sort(id, &self.store);
        self.maintenance.follow_node(id, self.store.shared_node(id).map(Arc::as_ref));
        self.specs.note(id);
        self.note_for_deciders(id);
    }

    fn note_tasks(&mut self, tasks: &[PlacedTask], is_arrival: bool) {
        for neighbours in tasks.chunk_by(Seat::share_a_node) {
            let id = Seat::of(&neighbours[0]).node;
            self.tasks.note(id);
            self.room.note(id);
            if !is_arrival {
                self.gains.note(id);
            }
            if let (Some(moves), Some(node)) = (&mut self.moves, self.store.shared_node(id)) {
                moves.extend(neighbours.iter().map(|task| Move {
                    task: task.clone(),
                    node: node.clone(),
                    is_arrival,
                }));
            }
        }
    }

    /// Ledgers may count by label, so a changed node's tasks leave the old node and join the new one.
    fn note_moves_on(&mut self, id: NodeId, is_arrival: bool) {
        if let (Some(moves), Some(node)) = (&mut self.moves, self.store.shared_node(id)) {
            moves.extend(self.store.tasks_on(id).iter().map(|task| Move {
                task: task.clone(),
                node: node.clone(),
                is_arrival,
            }));
        }
    }
}
