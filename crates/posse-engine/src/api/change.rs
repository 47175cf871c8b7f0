use std::sync::Arc;
use std::time::Duration;

use posse_model::cluster::{PlacedTask, PlacementId};
use posse_model::config::{Queue, QueueKeys};
use posse_model::spec::{Edit, GangSpec, Setting, TaskKey};
use posse_model::{Gang, Name, Needs, Node, Role, Serviced, Taint, Task, Time, Window};

use super::{Evicted, GangState, Progress, Running};

/// Later than any time that a clock shows.
pub(crate) const NEVER: Time = Time::from_millis(u64::MAX);

/// A foreign task is kept as the only task of a gang that is in no queue.
pub(crate) const FOREIGN_TASK: TaskKey = TaskKey { role: 0, index: 0 };

/// One thing that a host tells the runtime. Making the same change twice is harmless.
///
/// News about a node, gang, task or placement that is no longer there does nothing.
///
/// With serde it is a table with an `action`, as in a scenario's events and a server's batches.
#[derive(Clone, Debug)]
#[must_use]
pub struct Change(pub(crate) ChangeKind);

#[derive(Clone, Debug)]
pub(crate) enum ChangeKind {
    PutNode(Arc<Node>),
    EditNode(Name, NodeEdit),
    RemoveNode(Name),
    Submit(Arc<GangSpec>, Arrival),
    AdoptEnded(Arc<GangSpec>, GangState),
    Gang(Name, GangChange),
    PutForeign(Box<(GangSpec, Running)>),
    RemoveForeign(Name),
    Queue(Name, QueueChange),
    /// `None` removes it.
    Budget(Name, Option<u32>),
    Maintain(Box<Window>),
    /// Those that overlap it go.
    CancelMaintenance(Box<Window>),
    Invalidate(Name),
    Pause(bool),
    Clock(Time),
}

#[derive(Clone, Debug)]
pub(crate) enum NodeEdit {
    Cordon(bool),
    Ready(bool),
    /// They are merged into the node's.
    Labels(Vec<(Name, Name)>),
    /// They replace the node's.
    Taints(Vec<Taint>),
}

impl NodeEdit {
    pub(crate) fn apply_to(&self, node: Node) -> Node {
        match self {
            Self::Cordon(is_cordoned) => node.cordoned(*is_cordoned),
            Self::Ready(is_ready) => node.ready(*is_ready),
            Self::Labels(labels) => labels.iter().fold(node, |node, (key, value)| node.label(key, value)),
            Self::Taints(taints) => taints.iter().cloned().fold(node.untainted(), Node::taint),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum QueueChange {
    Put(Box<Queue>),
    SetKeys(Box<QueueKeys>),
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    New,
    /// It was accepted before, and keeps the time limit that it had.
    Adopted,
}

/// The tasks that news is about. `None` stands for any.
#[derive(Clone, Debug)]
pub(crate) struct Which {
    pub(crate) placement: Option<PlacementId>,
    pub(crate) task: Option<Name>,
}

impl Which {
    fn all(placement: PlacementId) -> Self {
        Self { placement: Some(placement), task: None }
    }

    fn one(placement: PlacementId, task: impl Into<Name>) -> Self {
        Self { placement: Some(placement), task: Some(task.into()) }
    }

    pub(crate) fn has_placement_of(&self, task: &PlacedTask) -> bool {
        self.placement.is_none_or(|placement| placement == task.placement())
    }
}

/// What a host says of tasks that have ended. It frees the room of those that drain in any case.
#[derive(Clone, Debug)]
pub(crate) enum TaskNews {
    Finished,
    /// With the host's words.
    Failed(Option<Name>),
    HandedBack,
    /// It leaves those that run alone.
    Drained,
}

/// When the room of tasks that the host takes from their gang is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freed {
    AtOnce,
    /// They drain until the host releases them, or until their gang's grace ends.
    OnceStopped,
}

#[derive(Clone, Debug)]
pub(crate) enum GangChange {
    Cancel(Freed),
    Forget(Freed),
    Finish(Option<PlacementId>),
    Edit(Box<Edit>, Freed),
    Tasks(Box<(Which, TaskNews)>),
    /// At this time, or now.
    Checkpoint(Option<Time>),
    TimeRepair(RepairTime),
    /// Tasks with their nodes.
    AdoptPromise(Vec<(Name, Name)>),
    Adopt(Box<(Name, Running)>),
    AdoptFinished(Name, PlacementId),
    AdoptEviction(Box<Evicted>),
    AdoptProgress(Box<Progress>),
}

/// How long a gang may run below its minimum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RepairTime {
    /// For `repair_timeout`, unless its time runs already.
    Usual,
    /// Until then, or with no limit.
    Until(Option<Time>),
    /// It is not repaired, and waits for the rest like any other gang.
    Waived,
}

impl Change {
    /// Adds a node, or replaces the one of its name. Tasks on it stay; if they no longer fit, it takes no more.
    pub fn upsert_node(node: Node) -> Self {
        Self(ChangeKind::PutNode(Arc::new(node)))
    }

    /// Keeps new tasks off a node, or ends that.
    pub fn cordon(node: impl Into<Name>, is_cordoned: bool) -> Self {
        Self(ChangeKind::EditNode(node.into(), NodeEdit::Cordon(is_cordoned)))
    }

    /// Adds a maintenance window. Until it begins, its nodes take only gangs whose estimates end in time, and those with no
    /// estimate that have no other room. In it they count as cordoned. Nothing is evicted for it.
    pub fn maintain(window: Window) -> Self {
        Self(ChangeKind::Maintain(Box::new(window)))
    }

    /// Removes the windows that were added for just these nodes, and that overlap this one.
    pub fn cancel_window(window: Window) -> Self {
        Self(ChangeKind::CancelMaintenance(Box::new(window)))
    }

    /// Removes every window that was added for just these nodes.
    pub fn cancel_maintenance(nodes: Serviced) -> Self {
        Self::cancel_window(Window::new(nodes, Time::ZERO, NEVER))
    }

    /// Says whether a node is [ready](Node::ready).
    pub fn set_ready(node: impl Into<Name>, is_ready: bool) -> Self {
        Self(ChangeKind::EditNode(node.into(), NodeEdit::Ready(is_ready)))
    }

    /// Removes a node. Its tasks are lost, and their gangs are repaired.
    pub fn remove_node(node: impl Into<Name>) -> Self {
        Self(ChangeKind::RemoveNode(node.into()))
    }

    /// Submits a gang. The name of a gang that is live or remembered is a conflict, unless the two are equal.
    pub fn submit(gang: Gang) -> Self {
        Self(ChangeKind::Submit(Arc::new(gang.into()), Arrival::New))
    }

    /// Submits a gang that was accepted before a restart, or by another system. Its queue's time limits do not apply.
    ///
    /// It does not wait for a gang that is unknown.
    pub fn adopt_gang(gang: Gang) -> Self {
        Self(ChangeKind::Submit(Arc::new(gang.into()), Arrival::Adopted))
    }

    /// Ends a gang, running or not, as cancelled. Its room is free at once; see [`Change::stop`].
    pub fn cancel(gang: impl Into<Name>) -> Self {
        Self::gang(gang, GangChange::Cancel(Freed::AtOnce))
    }

    /// Cancels a gang if it is live, and frees its name and its room.
    pub fn forget(gang: impl Into<Name>) -> Self {
        Self::gang(gang, GangChange::Forget(Freed::AtOnce))
    }

    /// Ends a gang as cancelled, while its tasks still run.
    ///
    /// They drain: they keep their room until the host releases them, or until the gang's grace ends.
    pub fn stop(gang: impl Into<Name>) -> Self {
        Self::gang(gang, GangChange::Cancel(Freed::OnceStopped))
    }

    /// [`Change::stop`], and frees the gang's name at once. Its tasks are still released under that name.
    pub fn stop_and_forget(gang: impl Into<Name>) -> Self {
        Self::gang(gang, GangChange::Forget(Freed::OnceStopped))
    }

    /// [`Change::resize`], but the replicas from `replicas` up drain, as after [`Change::stop`].
    pub fn stop_replicas(gang: impl Into<Name>, role: impl Into<Name>, replicas: u32, min: u32) -> Self {
        let edit = Edit::Resize { role: role.into(), replicas, min };
        Self::gang(gang, GangChange::Edit(Box::new(edit), Freed::OnceStopped))
    }

    /// [`Change::remove_task`], but the task drains, as after [`Change::stop`].
    pub fn stop_task(gang: impl Into<Name>, task: impl Into<Name>) -> Self {
        Self::gang(gang, GangChange::Edit(Box::new(Edit::Remove(task.into())), Freed::OnceStopped))
    }

    /// Ends a gang as finished, unless every task of `placement` has been lost or handed back.
    pub fn finish(gang: impl Into<Name>, placement: PlacementId) -> Self {
        Self::gang(gang, GangChange::Finish(Some(placement)))
    }

    /// Hands back what is left of a placement, evicted or not. Its tasks wait again.
    pub fn release(gang: impl Into<Name>, placement: PlacementId) -> Self {
        Self::tasks(gang, Which::all(placement), TaskNews::HandedBack)
    }

    /// Says that the draining tasks of a placement, evicted or stopped, have ended. Its other tasks run on.
    pub fn release_evicted(gang: impl Into<Name>, placement: PlacementId) -> Self {
        Self::tasks(gang, Which::all(placement), TaskNews::Drained)
    }

    /// Says that a gang has just saved its work. Victims are chosen by the work that they would lose.
    pub fn checkpoint(gang: impl Into<Name>) -> Self {
        Self::gang(gang, GangChange::Checkpoint(None))
    }

    /// Starts `repair_timeout` for a gang that runs below its minimum, as a loss does, unless that time runs already.
    ///
    /// It is for a gang that is adopted in part.
    pub fn expect_repair(gang: impl Into<Name>) -> Self {
        Self::gang(gang, GangChange::TimeRepair(RepairTime::Usual))
    }

    /// Stops `repair_timeout`, so that a gang runs on below its minimum. Its next loss starts that time again.
    pub fn waive_repair(gang: impl Into<Name>) -> Self {
        Self::gang(gang, GangChange::TimeRepair(RepairTime::Waived))
    }

    /// Has a gang that runs below its minimum repaired, and evicted at `time` if it has not been. With `None` it runs on.
    pub fn repair_by(gang: impl Into<Name>, time: Option<Time>) -> Self {
        Self::gang(gang, GangChange::TimeRepair(RepairTime::Until(time)))
    }

    /// Sets a gang's priority. Its tasks, its promise and its arrival stay.
    pub fn set_priority(gang: impl Into<Name>, priority: i32) -> Self {
        Self::set(gang, Setting { priority: Some(priority), ..Setting::default() })
    }

    /// Moves a gang to another leaf queue, with its usage. What runs is left running, whatever the limits.
    pub fn set_queue(gang: impl Into<Name>, queue: impl Into<Name>) -> Self {
        Self::set(gang, Setting { queue: Some(queue.into()), ..Setting::default() })
    }

    /// Sets how long a gang is expected to run, from its start.
    pub fn set_estimate(gang: impl Into<Name>, estimate: Option<Duration>) -> Self {
        Self::set(gang, Setting { estimate: Some(estimate), ..Setting::default() })
    }

    /// Sets a gang's [time limit](Gang::time_limit), from its start. One that has run for longer is stopped now.
    pub fn set_time_limit(gang: impl Into<Name>, limit: Option<Duration>) -> Self {
        Self::set(gang, Setting { time_limit: Some(limit), ..Setting::default() })
    }

    /// Keeps a gang from starting, and out of its queue's share. One that runs goes on, and is held if it has to start over.
    pub fn hold(gang: impl Into<Name>) -> Self {
        Self::set(gang, Setting { is_held: Some(true), ..Setting::default() })
    }

    /// Ends a hold. The gang has kept its arrival.
    pub fn release_hold(gang: impl Into<Name>) -> Self {
        Self::set(gang, Setting { is_held: Some(false), ..Setting::default() })
    }

    /// Says that an elastic gang is [done when its running tasks are](Gang::done_with_running).
    pub fn done_with_running(gang: impl Into<Name>) -> Self {
        Self::set(gang, Setting { is_done_with_running: Some(true), ..Setting::default() })
    }

    /// Gives the gang of this name all else that `gang` says, in place. Its tasks, its promise, its arrival, its time
    /// limit, its hold and whom it comes after stay.
    ///
    /// Of each role that `gang` lists, only `min` and `anywhere` are read. A new name makes a role of named tasks.
    pub fn amend(gang: Gang) -> Self {
        Self::edit(gang.info().name().clone(), Edit::Amend(gang.into()))
    }

    /// Holds room on these nodes for these waiting tasks, as a promise from before a restart did.
    ///
    /// The gang is placed once the tasks that drain there have gone, so send those first. Unknown names are passed over.
    pub fn adopt_promise<N: Into<Name>>(
        gang: impl Into<Name>,
        tasks_and_nodes: impl IntoIterator<Item = (N, N)>,
    ) -> Self {
        let seats = tasks_and_nodes.into_iter().map(|(task, node)| (task.into(), node.into()));
        Self::gang(gang, GangChange::AdoptPromise(seats.collect()))
    }

    /// Says how many more tasks with the annotation `disruption-budget = name` may be evicted for other gangs.
    ///
    /// Each eviction takes one off, and only the host adds to it.
    pub fn set_budget(name: impl Into<Name>, evictions: u32) -> Self {
        Self(ChangeKind::Budget(name.into(), Some(evictions)))
    }

    /// Removes a disruption budget, so that it limits nothing.
    pub fn remove_budget(name: impl Into<Name>) -> Self {
        Self(ChangeKind::Budget(name.into(), None))
    }

    /// Hands back one task of a placement, evicted or not. It waits again.
    pub fn release_task(gang: impl Into<Name>, placement: PlacementId, task: impl Into<Name>) -> Self {
        Self::tasks(gang, Which::one(placement, task), TaskNews::HandedBack)
    }

    /// Frees a task's room. It still counts toward the minimum. A gang of replicas ends with its last task.
    pub fn finish_task(gang: impl Into<Name>, placement: PlacementId, task: impl Into<Name>) -> Self {
        Self::tasks(gang, Which::one(placement, task), TaskNews::Finished)
    }

    /// Says that a task has failed. It is placed again, within the gang's [`retries`](Gang::retries).
    pub fn fail_task(gang: impl Into<Name>, placement: PlacementId, task: impl Into<Name>) -> Self {
        Self::tasks(gang, Which::one(placement, task), TaskNews::Failed(None))
    }

    /// [`Change::fail_task`] with words for the gang's status, such as "exit code 1". They are cut to 256 bytes.
    pub fn fail_task_with(
        gang: impl Into<Name>,
        placement: PlacementId,
        task: impl Into<Name>,
        message: &str,
    ) -> Self {
        Self::tasks(gang, Which::one(placement, task), TaskNews::Failed(Some(message.into())))
    }

    /// [`Change::fail_task_with`] for every task of a placement.
    pub fn fail(gang: impl Into<Name>, placement: PlacementId, message: &str) -> Self {
        Self::tasks(gang, Which::all(placement), TaskNews::Failed(Some(message.into())))
    }

    /// Sets a role's replicas and minimum, releasing indices from `replicas` up. Named tasks take only `min`.
    pub fn resize(gang: impl Into<Name>, role: impl Into<Name>, replicas: u32, min: u32) -> Self {
        Self::edit(gang, Edit::Resize { role: role.into(), replicas, min })
    }

    /// Adds a task to a role made by [`Role::of_tasks`]. A new role name makes such a role, with a minimum of 0.
    pub fn add_task(gang: impl Into<Name>, role: impl Into<Name>, task: Task) -> Self {
        Self::edit(gang, Edit::Add(role.into(), task.into()))
    }

    /// Removes a named task from its gang, and from its node if it runs.
    pub fn remove_task(gang: impl Into<Name>, task: impl Into<Name>) -> Self {
        Self::edit(gang, Edit::Remove(task.into()))
    }

    /// Puts `new` in the role, subgroup and node of the named task `old`. It may not ask for more than `old`.
    pub fn swap_task(gang: impl Into<Name>, old: impl Into<Name>, new: Task) -> Self {
        Self::edit(gang, Edit::Swap(old.into(), new.into()))
    }

    /// Records that a task of a submitted gang already runs. No filter is asked, and it need not fit.
    ///
    /// If its node is gone, the task counts as lost.
    pub fn adopt(gang: impl Into<Name>, task: impl Into<Name>, running: Running) -> Self {
        Self::gang(gang, GangChange::Adopt(Box::new((task.into(), running))))
    }

    /// Records that a task of a submitted gang finished before a restart, so that it is not run again.
    pub fn adopt_finished(gang: impl Into<Name>, task: impl Into<Name>) -> Self {
        Self::gang(gang, GangChange::AdoptFinished(task.into(), PlacementId(0)))
    }

    /// The same, for a host that may still quote the task's placement to end the gang.
    pub fn adopt_finished_in(gang: impl Into<Name>, placement: PlacementId, task: impl Into<Name>) -> Self {
        Self::gang(gang, GangChange::AdoptFinished(task.into(), placement))
    }

    /// Records the latest eviction that a gang had before a restart, for its status. Send it before its draining tasks.
    pub fn adopt_eviction(gang: impl Into<Name>, evicted: Evicted) -> Self {
        Self::gang(gang, GangChange::AdoptEviction(Box::new(evicted)))
    }

    /// Records what [`GangStatus::progress`](super::GangStatus::progress) was before a restart. Send it after the gang's tasks.
    pub fn adopt_progress(gang: impl Into<Name>, progress: Progress) -> Self {
        Self::gang(gang, GangChange::AdoptProgress(Box::new(progress)))
    }

    /// Records when a gang last saved its work before a restart.
    pub fn adopt_checkpoint(gang: impl Into<Name>, time: Time) -> Self {
        Self::gang(gang, GangChange::Checkpoint(Some(time)))
    }

    /// Remembers a gang that ended before a restart. Its queue need not be there.
    pub fn adopt_ended(gang: Gang, state: GangState) -> Self {
        Self(ChangeKind::AdoptEnded(Arc::new(gang.into()), state))
    }

    /// Adds or replaces a task that uses a node and belongs to no gang or queue. It need not fit.
    pub fn upsert_foreign(task: impl Into<Name>, needs: Needs, running: Running) -> Self {
        let task = task.into();
        let role = Role::of_tasks("foreign", [Task::new(&task).needs(needs)]);
        Self(ChangeKind::PutForeign(Box::new((
            Gang::new(task).preemptible(false).role(role).into(),
            running,
        ))))
    }

    /// Removes a foreign task.
    pub fn remove_foreign(task: impl Into<Name>) -> Self {
        Self(ChangeKind::RemoveForeign(task.into()))
    }

    /// Adds a queue, or replaces the one of its name; another parent moves it. What runs is left running.
    ///
    /// The tree is checked as the whole batch leaves it, so changes to queues may come in any order.
    pub fn upsert_queue(name: impl Into<Name>, queue: Queue) -> Self {
        Self(ChangeKind::Queue(name.into(), QueueChange::Put(Box::new(queue))))
    }

    /// Removes a queue that has no children, and no gang that has not ended. `default` goes back to its defaults.
    pub fn remove_queue(name: impl Into<Name>) -> Self {
        Self(ChangeKind::Queue(name.into(), QueueChange::Remove))
    }

    /// Drops a plugin's cached verdicts and scores, and wakes the gangs that wait on them.
    pub fn invalidate(plugin: impl Into<Name>) -> Self {
        Self(ChangeKind::Invalidate(plugin.into()))
    }

    /// Stops placing gangs. Every other change still applies.
    pub fn pause() -> Self {
        Self(ChangeKind::Pause(true))
    }

    /// Starts placing gangs again.
    pub fn resume() -> Self {
        Self(ChangeKind::Pause(false))
    }

    /// Moves a manual clock forward to `time`, for the changes that follow.
    pub fn advance_clock(time: Time) -> Self {
        Self(ChangeKind::Clock(time))
    }

    pub(crate) fn gang(gang: impl Into<Name>, change: GangChange) -> Self {
        Self(ChangeKind::Gang(gang.into(), change))
    }

    pub(super) fn tasks(gang: impl Into<Name>, which: Which, news: TaskNews) -> Self {
        Self::gang(gang, GangChange::Tasks(Box::new((which, news))))
    }

    pub(super) fn set(gang: impl Into<Name>, setting: Setting) -> Self {
        Self::edit(gang, Edit::Set(setting))
    }

    fn edit(gang: impl Into<Name>, edit: Edit) -> Self {
        Self::gang(gang, GangChange::Edit(Box::new(edit), Freed::AtOnce))
    }
}
