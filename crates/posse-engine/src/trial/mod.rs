//! What-ifs that undo themselves.
//!
//! A trial changes the real nodes and accounts and logs each step, since a copy would cost more than a decision does.
//! Only the ledgers and the views of room follow it, so it wakes nobody and outdates no verdict.

mod guarded;

use std::cell::Cell;
use std::time::Duration;

use posse_model::cluster::{PlacedTask, Seat};
use posse_model::{NodeId, NodeSet, Time};
use smallvec::SmallVec;

use crate::ids::GangId;
use crate::index::{Index, ShapeId, Shapes};
use crate::plugins::{PluginSet, Plugins};
use crate::quota::{Accounts, Amounts, Payer, QueueId};
use crate::state::{Claims, EvictionChains, GangRecord, Gangs, Nodes, Present, Record};
use guarded::Guarded;

/// Something that a trial adds, or takes away.
enum Step {
    /// Tasks that are charged to a gang.
    Tasks(GangId, SmallVec<[PlacedTask; 1]>),
    /// Tasks that drain.
    Drains(Vec<PlacedTask>),
    /// Tasks that are charged to nobody.
    Uncharged(Vec<PlacedTask>),
    /// Usage, with the number of running gangs that it stands for.
    Usage(Box<(Payer, Amounts, i32)>),
    Want(Box<(QueueId, Amounts)>),
    /// The end of the maintenance of these nodes.
    Reopening(NodeSet),
}

const ADD: i32 = 1;
const TAKE: i32 = -1;

/// The record as it would be. Dropping the trial puts everything back.
pub(crate) struct Trial<'a> {
    pub(crate) now: Time,
    /// A gang with no longer an estimate may use held room.
    pub(crate) short: Duration,
    pub(crate) nodes: Guarded<'a, Nodes>,
    pub(crate) accounts: Guarded<'a, Accounts>,
    /// The gangs, claims and chains stay as they really are, whatever is tried.
    pub(crate) gangs: &'a Gangs,
    pub(crate) claims: &'a Claims,
    pub(crate) chains: &'a EvictionChains,
    examined: &'a Cell<usize>,
    tells_ledgers: bool,
    pub(crate) shapes: &'a mut Shapes,
    pub(crate) plugins: &'a mut Plugins,
    /// A search places and hides far more often than it does anything else, so those two have logs of their own.
    placed: Vec<PlacedTask>,
    /// The shape of each placed task, which knows its footprint.
    placed_shapes: SmallVec<[ShapeId; 2]>,
    hidden: Vec<NodeId>,
    /// Each step with its sign.
    steps: Vec<(Step, i32)>,
}

impl<'a> Trial<'a> {
    #[inline]
    pub(crate) fn new(record: &'a mut Record, index: &'a mut Index) -> Self {
        let Index { shapes, plugins, examined } = index;
        record.nodes.tell_ledgers(plugins);
        Self {
            now: record.now,
            short: record.setup.settings().reserve_after.0,
            nodes: Guarded(&mut record.nodes),
            accounts: Guarded(&mut record.accounts),
            gangs: &record.gangs,
            claims: &record.claims,
            chains: &record.chains,
            tells_ledgers: true,
            examined,
            shapes,
            plugins,
            placed: Vec::new(),
            placed_shapes: SmallVec::new(),
            hidden: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// A trial on top of this one. Dropping it undoes only its own steps.
    #[inline]
    pub(crate) fn nested(&mut self) -> Trial<'_> {
        Trial {
            now: self.now,
            short: self.short,
            nodes: Guarded(self.nodes.0),
            accounts: Guarded(self.accounts.0),
            gangs: self.gangs,
            claims: self.claims,
            chains: self.chains,
            tells_ledgers: self.tells_ledgers,
            examined: self.examined,
            shapes: self.shapes,
            plugins: self.plugins,
            placed: Vec::new(),
            placed_shapes: SmallVec::new(),
            hidden: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// A trial on other nodes, with shapes of their own. The ledgers do not follow it.
    pub(crate) fn elsewhere<'b>(&'b mut self, nodes: &'b mut Nodes, shapes: &'b mut Shapes) -> Trial<'b> {
        let mut trial = self.nested();
        (trial.nodes, trial.shapes, trial.tells_ledgers) = (Guarded(nodes), shapes, false);
        trial
    }

    /// Puts a new task on its node. It is charged to no queue.
    #[inline]
    pub(crate) fn place(&mut self, task: PlacedTask, shape: ShapeId) {
        self.nodes.0.store.add_task(task.clone(), &self.shapes[shape].footprint);
        self.follow(std::slice::from_ref(&task), true);
        self.placed.push(task);
        self.placed_shapes.push(shape);
    }

    /// Puts back a placement that a search has found. Its tasks are not among [`Trial::placed`].
    pub(crate) fn place_all(&mut self, tasks: &[PlacedTask]) {
        self.log(Step::Uncharged(tasks.to_vec()), ADD);
    }

    /// The tasks that this trial has placed, in order.
    #[inline]
    pub(crate) fn placed(&self) -> &[PlacedTask] {
        &self.placed
    }

    /// Takes off all but the first `count` of them.
    #[inline]
    pub(crate) fn unplace_to(&mut self, count: usize) {
        if count < self.placed.len() {
            let mut placed = std::mem::take(&mut self.placed);
            self.take_off(&placed[count..]);
            placed.truncate(count);
            self.placed = placed;
        }
    }

    /// Takes all of them off, and returns them.
    #[inline]
    pub(crate) fn take_placed(&mut self) -> Vec<PlacedTask> {
        let placed = std::mem::take(&mut self.placed);
        self.take_off(&placed);
        placed
    }

    /// Keeps searches off a node.
    pub(crate) fn hide(&mut self, node: NodeId) {
        if !self.nodes.hidden.contains(node) {
            self.mark_hidden(node, true);
            self.hidden.push(node);
        }
    }

    pub(crate) fn hide_all(&mut self, nodes: &NodeSet) {
        nodes.iter().for_each(|node| self.hide(node));
    }

    /// Opens the nodes that are in a maintenance window. It has to come before any other step.
    pub(crate) fn end_maintenance(&mut self) {
        if !self.nodes.maintenance.under_way.is_empty() {
            self.log(Step::Reopening(self.nodes.maintenance.under_way.clone()), ADD);
        }
    }

    /// How many nodes this trial has hidden.
    #[inline]
    pub(crate) fn hidden_count(&self) -> usize {
        self.hidden.len()
    }

    /// Opens all but the first `count` of them again.
    #[inline]
    pub(crate) fn unhide_to(&mut self, count: usize) {
        while self.hidden.len() > count
            && let Some(node) = self.hidden.pop()
        {
            self.mark_hidden(node, false);
        }
    }

    /// Takes a gang's running or promised tasks off their nodes, and off its queue's account.
    pub(crate) fn lift(&mut self, gang: GangId, tasks: &[PlacedTask]) {
        self.log(Step::Tasks(gang, tasks.into()), TAKE);
    }

    /// Lifts all that a gang runs or was promised, unless some of it is lifted already.
    pub(crate) fn lift_whole(&mut self, gang: &GangRecord) {
        let tasks: SmallVec<[PlacedTask; 1]> =
            gang.running().chain(self.claims.promised(gang.id)).cloned().collect();
        if !tasks.is_empty() && !self.nodes.lifted.contains_key(&gang.id) {
            self.count_examined(tasks.len());
            self.log(Step::Tasks(gang.id, tasks), TAKE);
        }
    }

    /// Puts back tasks that this trial, or one around it, has lifted.
    pub(crate) fn put_back(&mut self, gang: GangId, tasks: &[PlacedTask]) {
        self.log(Step::Tasks(gang, tasks.into()), ADD);
    }

    /// The gangs that have lifted tasks, in no order.
    pub(crate) fn lifted_gangs(&self) -> impl Iterator<Item = GangId> {
        self.nodes.lifted.keys().copied()
    }

    /// Takes off the draining tasks that are not overdue. Returns when the last should have gone, if there are any.
    pub(crate) fn end_drains(&mut self) -> Option<Time> {
        let (tasks, until) = self.claims.leaving(self.now)?;
        self.count_examined(tasks.len());
        self.log(Step::Drains(tasks), TAKE);
        Some(until)
    }

    /// Adds to a payer's usage, and to its count of running gangs.
    pub(crate) fn charge(&mut self, payer: &Payer, cost: Amounts, gangs: i32) {
        self.log(Step::Usage(Box::new((payer.clone(), cost, gangs))), ADD);
    }

    pub(crate) fn refund(&mut self, payer: &Payer, cost: Amounts, gangs: i32) {
        self.log(Step::Usage(Box::new((payer.clone(), cost, gangs))), TAKE);
    }

    /// Adds to what a leaf wants, as the arrival of a gang would.
    pub(crate) fn want(&mut self, queue: QueueId, amounts: Amounts) {
        self.log(Step::Want(Box::new((queue, amounts))), ADD);
    }

    /// Whether the ledgers among these plugins would take each of some tasks that are on their nodes, beside all the rest.
    pub(crate) fn ledgers_allow(&mut self, among: PluginSet, tasks: &[PlacedTask]) -> bool {
        let (store, ledgers) = (&self.nodes.store, self.plugins.kinds.ledgers);
        (ledgers & among).is_empty()
            || tasks.iter().all(|task| {
                let node = Seat::of(task).node;
                self.plugins.tell_ledgers(ledgers, store, task, store.node(node), false);
                let refusal = self.plugins.ledger_refusal(among, store, task, node);
                self.plugins.tell_ledgers(ledgers, store, task, store.node(node), true);
                refusal.is_none()
            })
    }

    /// Whether the ledgers among these plugins would take some more tasks, one after another. No node is asked for room.
    pub(crate) fn ledgers_would_take(&mut self, among: PluginSet, tasks: &[PlacedTask]) -> bool {
        let store = &self.nodes.store;
        let on_nodes =
            || tasks.iter().filter_map(|task| Some((task, store.shared_node(Seat::of(task).node)?)));
        let mut taken = 0;
        let takes_all = on_nodes().all(|(task, node)| {
            let is_taken = self.plugins.ledger_refusal(among, store, task, Seat::of(task).node).is_none();
            if is_taken {
                self.plugins.tell_ledgers(among, store, task, node, true);
                taken += 1;
            }
            is_taken
        });
        on_nodes()
            .take(taken)
            .for_each(|(task, node)| self.plugins.tell_ledgers(among, store, task, node, false));
        takes_all
    }

    /// The record, for a reservation to read.
    pub(crate) fn present(&self) -> Present<'_> {
        Present {
            now: self.now,
            nodes: &self.nodes,
            gangs: self.gangs,
            claims: self.claims,
            short: self.short,
        }
    }

    /// Makes every queue's share current. Shares follow from the other figures, so this needs no undoing.
    pub(crate) fn divide_shares(&mut self) {
        self.accounts.0.divide_all();
    }

    /// Counts tasks or nodes that a decider has looked at. Rounds and searches are bounded by that count.
    #[inline]
    pub(crate) fn count_examined(&self, count: usize) {
        self.examined.update(|examined| examined + count);
    }

    /// Takes off the tasks that were placed last.
    fn take_off(&mut self, tasks: &[PlacedTask]) {
        let (first, mut end) = (self.placed_shapes.len() - tasks.len(), tasks.len());
        for alike in self.placed_shapes[first..].chunk_by(|a, b| a == b).rev() {
            self.nodes.0.store.remove_alike(&tasks[end - alike.len()..end], &self.shapes[alike[0]].footprint);
            end -= alike.len();
        }
        self.placed_shapes.truncate(first);
        self.follow(tasks, false);
    }

    fn log(&mut self, step: Step, sign: i32) {
        self.apply(&step, sign);
        // Victims are lifted and put back many times over. A step that undoes the last need not be undone itself.
        let undoes_last = match (self.steps.last(), &step) {
            (Some((Step::Tasks(_, last), last_sign)), Step::Tasks(_, tasks)) => {
                *last_sign == -sign
                    && last.len() == tasks.len()
                    && last.iter().zip(tasks).all(|(a, b)| a.is(b))
            }
            _ => false,
        };
        if undoes_last {
            self.steps.pop();
        } else {
            self.steps.push((step, sign));
        }
    }

    fn apply(&mut self, step: &Step, sign: i32) {
        match step {
            Step::Tasks(gang, tasks) => {
                self.move_tasks(tasks, sign);
                self.move_charges(*gang, tasks, sign);
            }
            Step::Drains(tasks) => {
                self.move_tasks(tasks, sign);
                // What a foreign task holds is no part of the totals until it has gone, nor is a draining task's cluster resource.
                let (foreign, own): (Vec<_>, Vec<_>) =
                    tasks.iter().cloned().partition(|task| task.is_foreign());
                let dimensions = &self.accounts.dimensions;
                let mut cost = self.nodes.cost(&foreign, dimensions);
                if dimensions.has_cluster_resources() {
                    let held = self.nodes.cost(&own, dimensions);
                    held.iter()
                        .filter(|(of, _)| dimensions.is_cluster_resource(*of))
                        .for_each(|(of, amount)| cost.add(of, amount));
                }
                self.accounts.0.shift_total(&cost, (-sign).into());
            }
            Step::Uncharged(tasks) => self.move_tasks(tasks, sign),
            Step::Usage(usage) => {
                let (payer, cost, gangs) = &**usage;
                self.accounts.0.shift_usage(payer, cost, sign.into(), sign * gangs);
            }
            Step::Reopening(nodes) => {
                for node in nodes.iter() {
                    let counted = |trial: &Self| {
                        trial.nodes.amounts(node, trial.claims, &trial.accounts.dimensions).counted
                    };
                    self.accounts.0.shift_total(&counted(self), -1);
                    self.nodes.0.maintenance.under_way.set(node, sign == TAKE);
                    self.accounts.0.shift_total(&counted(self), 1);
                    self.mark_hidden(node, sign == TAKE);
                }
            }
            Step::Want(want) => self.accounts.0.shift_want(want.0, &want.1, sign.into()),
        }
    }

    #[inline]
    fn move_tasks(&mut self, tasks: &[PlacedTask], sign: i32) {
        match sign {
            ADD => self.nodes.0.store.add_tasks(tasks),
            _ => self.nodes.0.store.remove_tasks(tasks),
        }
        self.follow(tasks, sign == ADD);
    }

    fn move_charges(&mut self, id: GangId, tasks: &[PlacedTask], sign: i32) {
        let (gang, nodes, accounts) = (&self.gangs[id], &mut *self.nodes.0, &mut *self.accounts.0);
        let all = gang.running_count() + self.claims.promised(id).len() as u32;
        let before = nodes.lifted.remove(&id).unwrap_or(0);
        let after = before.wrapping_add_signed(-sign * tasks.len() as i32);
        nodes.lifted.extend((after > 0).then_some((id, after)));
        let Some(payer) = accounts.payer(&gang.spec.info, false) else { return };
        let running_gangs = i32::from(before == all) - i32::from(after == all);
        accounts.shift_usage(&payer, &nodes.cost(tasks, &accounts.dimensions), sign.into(), running_gangs);
        // A cordoned node adds to the totals only what runs on it.
        for task in tasks.iter().filter(|task| !nodes.is_open(Seat::of(task).node)) {
            let mut cost = nodes.cost(std::slice::from_ref(task), &accounts.dimensions);
            cost.retain(|of| !accounts.dimensions.is_cluster_resource(of));
            accounts.shift_total(&cost, sign.into());
        }
    }

    /// Has the ledgers and the views follow tasks that came or went.
    #[inline]
    fn follow(&mut self, tasks: &[PlacedTask], are_arrivals: bool) {
        tasks
            .chunk_by(Seat::share_a_node)
            .for_each(|neighbours| self.nodes.0.room.note(Seat::of(&neighbours[0]).node));
        let (store, ledgers) = (&self.nodes.store, self.plugins.kinds.ledgers);
        if self.tells_ledgers && !ledgers.is_empty() {
            for task in tasks {
                self.plugins.tell_ledgers(
                    ledgers,
                    store,
                    task,
                    store.node(Seat::of(task).node),
                    are_arrivals,
                );
            }
        }
    }

    fn mark_hidden(&mut self, node: NodeId, is_hidden: bool) {
        self.nodes.0.hidden.set(node, is_hidden);
        self.nodes.0.room.note(node);
    }
}

impl Drop for Trial<'_> {
    #[inline]
    fn drop(&mut self) {
        self.unplace_to(0);
        self.unhide_to(0);
        while let Some((step, sign)) = self.steps.pop() {
            self.apply(&step, -sign);
        }
    }
}
