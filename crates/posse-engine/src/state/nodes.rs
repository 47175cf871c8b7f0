use std::sync::Arc;

use foldhash::HashMap;
use posse_model::cluster::{PlacedTask, Seat, Store};
use posse_model::{Name, Node, NodeId, NodeSet, Resources, Time};

use super::journal::Journal;
use super::pools::PoolMap;
use crate::ids::GangId;
use crate::plugins::Plugins;
use crate::quota::{Amounts, Dimensions, NodeAmounts};

/// A task that came or went outside a search. Ledgers hear of it at the next round.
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
    /// Nodes that the host changed.
    pub(crate) specs: Journal,
    /// Those, and nodes whose tasks changed for good.
    pub(crate) tasks: Journal,
    /// The position in `tasks` after the latest node that left its domain.
    pub(crate) last_departure: u64,
    /// The nodes of `tasks`, and those that a search touched.
    pub(crate) room: Journal,
    /// Nodes that may now take a task which they could not take before.
    pub(crate) gains: Journal,
    /// Nodes that the trials under way keep searches off.
    pub(crate) hidden: NodeSet,
    /// Number of tasks that those trials have lifted, by gang.
    pub(crate) lifted: HashMap<GangId, u32>,
    /// Kept only while some plugin has a ledger.
    pub(crate) moves: Option<Vec<Move>>,
    /// The evicted tasks that still hold room, by address, each with the time at which its release is overdue.
    draining: HashMap<usize, (Time, PlacedTask)>,
    /// The most that any node has ever had of each resource, in thousandths.
    largest: HashMap<Name, i64>,
}

impl Nodes {
    pub(crate) fn new(levels: &[Name]) -> Self {
        let (pools, to_count, specs, tasks, last_departure, room, gains, hidden, moves) = Default::default();
        Self {
            store: Store::new(levels),
            pools,
            to_count,
            specs,
            tasks,
            last_departure,
            room,
            gains,
            hidden,
            lifted: HashMap::default(),
            moves,
            draining: HashMap::default(),
            largest: HashMap::default(),
        }
    }

    pub(crate) fn put_node(&mut self, node: Arc<Node>) -> NodeId {
        let home = self.store.find(node.name()).map(|id| {
            self.note_moves_on(id, false);
            self.store.topology().home(id)
        });
        for (name, amount) in node.resources().iter() {
            let largest = self.largest.entry(name.clone()).or_default();
            *largest = amount.thousandths().max(*largest);
        }
        let id = self.store.put_node(node);
        self.note_moves_on(id, true);
        self.note_spec(id);
        if home.is_some_and(|home| home != self.store.topology().home(id)) {
            self.last_departure = self.tasks.position();
        }
        id
    }

    pub(crate) fn remove_node(&mut self, id: NodeId) {
        self.store.remove_node(id);
        self.note_spec(id);
        self.last_departure = self.tasks.position();
    }

    pub(crate) fn add_task(&mut self, task: &PlacedTask) {
        let footprint = self.store.footprint(task.needs().requests());
        self.store.add_task(task.clone(), &footprint);
        self.note_task(task, true);
        self.note_totals(task);
    }

    pub(crate) fn remove_task(&mut self, task: &PlacedTask) {
        self.note_totals(task);
        self.store.remove_tasks(std::slice::from_ref(task));
        self.gains.note(Seat::of(task).node);
        self.note_task(task, false);
    }

    /// Tells the ledgers of the tasks that have come and gone since they were last told.
    #[inline]
    pub(crate) fn tell_ledgers(&mut self, plugins: &mut Plugins) {
        for Move { task, node, is_arrival } in self.moves.iter_mut().flat_map(|moves| moves.drain(..)) {
            plugins.tell_ledgers(plugins.kinds.ledgers, &self.store, &task, &node, is_arrival);
        }
    }

    /// Puts on their nodes the tasks that a trial has found room for.
    pub(super) fn add_scheduled(&mut self, tasks: &[PlacedTask]) {
        self.store.add_tasks(tasks);
        tasks.iter().for_each(|task| self.note_task(task, true));
    }

    /// A draining task is charged to no queue, so its room is no part of the totals either.
    pub(super) fn set_draining(&mut self, task: &PlacedTask, until: Option<Time>) {
        let address = std::ptr::from_ref(Seat::of(task)).addr();
        self.draining.remove(&address);
        self.draining.extend(until.map(|until| (address, (until, task.clone()))));
        self.to_count.push(Seat::of(task).node);
    }

    /// The draining tasks that are not overdue, and when the last will be.
    pub(crate) fn leaving(&self, now: Time) -> Option<(Vec<PlacedTask>, Time)> {
        let leaving = || self.draining.values().filter(|(until, _)| *until > now);
        let mut tasks: Vec<PlacedTask> = leaving().map(|(_, task)| task.clone()).collect();
        tasks.sort_unstable_by_key(|task| (Seat::of(task).node, task.placement(), Seat::of(task).key));
        Some((tasks, leaving().map(|(until, _)| *until).max()?))
    }

    /// Whether a task runs for a gang, or is promised to one.
    #[inline]
    pub(crate) fn is_charged(&self, task: &PlacedTask) -> bool {
        !task.is_foreign() && !self.draining.contains_key(&std::ptr::from_ref(Seat::of(task)).addr())
    }

    /// No node holds more tasks with these requests, even when it is empty.
    pub(crate) fn most_on_a_node(&self, requests: &Resources) -> u64 {
        let most = requests.iter().filter_map(|(name, asked)| {
            self.largest.get(name).unwrap_or(&0).checked_div(asked.thousandths())
        });
        most.min().map_or(u64::MAX, i64::unsigned_abs)
    }

    /// What tasks use, in the whole cluster and in the pools of their nodes.
    pub(crate) fn cost(&self, tasks: &[PlacedTask], dimensions: &Dimensions) -> Amounts {
        let (pool, mut cost) = (|task: &PlacedTask| self.pools.of(Seat::of(task).node), Amounts::default());
        for alike in tasks.chunk_by(|a, b| std::ptr::eq(a.needs(), b.needs()) && pool(a) == pool(b)) {
            dimensions.charge(&mut cost, alike[0].needs().requests(), alike.len() as u32, &[pool(&alike[0])]);
        }
        cost
    }

    pub(super) fn amounts(&self, id: NodeId, dimensions: &Dimensions) -> NodeAmounts {
        let (pool, mut amounts) = ([self.pools.of(id)], NodeAmounts::default());
        let Some(node) = self.store.shared_node(id) else { return amounts };
        for task in self.store.tasks_on(id).iter().filter(|task| self.is_charged(task)) {
            dimensions.charge(&mut amounts.counted, task.needs().requests(), 1, &pool);
        }
        if !node.is_cordoned() {
            for (name, _) in node.resources().iter() {
                let free = self.store.column(name).free(id).thousandths();
                dimensions.add(&mut amounts.counted, name, free.into(), &pool);
            }
        }
        dimensions.charge(&mut amounts.capacity, node.resources(), 1, &pool);
        amounts
    }

    /// On a node in good order, what a gang's task takes of the free room stays in the total as usage.
    fn note_totals(&mut self, task: &PlacedTask) {
        let node = Seat::of(task).node;
        if task.is_foreign() || self.store.is_overfull(node) || !self.store.uncordoned().contains(node) {
            self.to_count.push(node);
        }
    }

    fn note_spec(&mut self, id: NodeId) {
        self.pools.sort(id, &self.store);
        self.to_count.push(id);
        for journal in [&mut self.specs, &mut self.tasks, &mut self.room, &mut self.gains] {
            journal.note(id);
        }
    }

    fn note_task(&mut self, task: &PlacedTask, is_arrival: bool) {
        let id = Seat::of(task).node;
        self.tasks.note(id);
        self.room.note(id);
        if let Some(moves) = &mut self.moves
            && let Some(node) = self.store.shared_node(id)
        {
            moves.push(Move { task: task.clone(), node: node.clone(), is_arrival });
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
