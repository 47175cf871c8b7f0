//! One small trait per job.

use std::error::Error;

use posse_model::cluster::PlacedTask;
use posse_model::{GangInfo, Node, NodeId, NodeSet, TaskInfo};

use crate::{Candidates, Context, Group, Verdict, Verdicts};

/// An error means that the plugin is broken, not that a task does not fit: posse creates the plugin anew.
pub type PluginResult<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// A question about one task on many nodes. The task stands for all that have the same key.
#[derive(Clone, Debug)]
pub struct Ask {
    pub(crate) task: TaskInfo,
    pub(crate) nodes: NodeSet,
}

impl Ask {
    /// The task.
    pub fn task(&self) -> &TaskInfo {
        &self.task
    }

    /// The nodes to judge: those that are candidates and have no verdict yet.
    pub fn nodes(&self) -> &NodeSet {
        &self.nodes
    }
}

/// A placement that has its room set aside and has not been announced.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub(crate) tasks: Vec<PlacedTask>,
    pub(crate) victims: Vec<PlacedTask>,
}

impl Proposal {
    /// The tasks with their nodes. They are all of one gang.
    pub fn tasks(&self) -> &[PlacedTask] {
        &self.tasks
    }

    /// The tasks that would be evicted for it. They still run.
    pub fn victims(&self) -> &[PlacedTask] {
        &self.victims
    }
}

/// Narrows down the nodes before any filter runs. It runs in the plugin's actor, under its deadline.
pub trait PreFilter: 'static {
    /// The nodes that are worth judging for the task.
    fn candidates(&self, cx: &Context<'_>, task: &TaskInfo)
    -> impl Future<Output = PluginResult<Candidates>>;
}

/// Judges nodes for a task. It runs in the plugin's actor, under its deadline, at the same time as all others.
pub trait Filter: 'static {
    /// Refuses those of the asked nodes on which the task may not run.
    fn filter(&mut self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult;
}

/// A [`Filter`] that waits for I/O or timers, on tokio. Several of its calls may be under way at once.
pub trait AsyncFilter: 'static {
    /// Refuses those of the asked nodes on which the task may not run.
    fn filter(
        &self,
        cx: &Context<'_>,
        ask: &Ask,
        verdicts: &mut Verdicts,
    ) -> impl Future<Output = PluginResult>;
}

/// Has the last word on a placement, for checks too dear to run on every node. It runs in the plugin's actor.
pub trait Confirm: 'static {
    /// Refuses nodes of the proposal, and the search is repeated without them. No refusal is a yes.
    fn confirm(
        &self,
        cx: &Context<'_>,
        proposal: &Proposal,
        verdicts: &mut Verdicts,
    ) -> impl Future<Output = PluginResult>;
}

/// A filter that depends on other tasks, the gang's own included. The allocator calls it directly: never block.
///
/// It hears of every task, running or only being tried. Each `remove` repeats the arguments of an `add`.
pub trait Ledger: Send + 'static {
    /// A task is on a node.
    fn add(&mut self, task: &PlacedTask, node: &Node);

    /// It no longer is.
    fn remove(&mut self, task: &PlacedTask, node: &Node);

    /// Whether one more task may go on a node.
    fn check(&self, cx: &Context<'_>, task: &TaskInfo, node: NodeId) -> Verdict;
}

/// Keeps running tasks from being evicted for another gang. The allocator calls it directly: never block.
///
/// It is asked about every task, whatever [`Plugin::only`](crate::Plugin::only) says.
pub trait VictimGuard: Send + 'static {
    /// Whether these tasks, which are of one gang, may go for `taker`, on top of those that have been added.
    fn check(&mut self, cx: &Context<'_>, taker: &GangInfo, victims: &[PlacedTask]) -> PluginResult<Verdict>;

    /// The search counts these tasks among its victims, for now.
    fn add(&mut self, _victims: &[PlacedTask]) {}

    /// It no longer does. Every task is removed before the search ends, whether or not it is then evicted.
    fn remove(&mut self, _victims: &[PlacedTask]) {}
}

/// Judges a domain of a gang's required level. The allocator calls it directly: never block.
pub trait GroupFilter: Send + 'static {
    /// Whether the gang may run in the group.
    fn check(&mut self, cx: &Context<'_>, task: &TaskInfo, group: &Group<'_>) -> PluginResult<Verdict>;
}

/// Ranks the nodes that fit. The allocator calls it directly: never block.
pub trait NodeScore: Send + 'static {
    /// Writes a score for each node; higher is better. A full node is worth 1,000,000 to `binpack`.
    fn score(
        &mut self,
        cx: &Context<'_>,
        task: &TaskInfo,
        nodes: &[NodeId],
        scores: &mut [i32],
    ) -> PluginResult;

    /// For a task that asks for a share of a device: which one on the node that was chosen. By default, the tightest.
    ///
    /// One without room for it is passed over. So may any be, where only another lets a gang of several shapes fit.
    fn device(&mut self, _cx: &Context<'_>, _task: &TaskInfo, _node: NodeId) -> Option<u16> {
        None
    }

    /// Whether the task's scores follow from a node's resources, free room and taints alone.
    ///
    /// It only saves time: of nodes that are equal in those, one may then be scored for all.
    fn reads_only_room(&self, _task: &TaskInfo) -> bool {
        false
    }

    /// The highest score that the task can get. It only saves time: groups that cannot win are not scored.
    fn ceiling(&self, _task: &TaskInfo) -> i32 {
        i32::MAX
    }
}

/// Ranks the groups that are otherwise equally good. The allocator calls it directly: never block.
pub trait GroupScore: Send + 'static {
    /// Writes a score for each group; higher is better. A task's worth of room is worth -1 to `binpack`.
    fn score(
        &mut self,
        cx: &Context<'_>,
        task: &TaskInfo,
        groups: &[Group<'_>],
        scores: &mut [i64],
    ) -> PluginResult;
}
