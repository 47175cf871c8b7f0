//! A change as scenarios, requests, Python and serde spell it. The doc comments here are the schemas' descriptions.

use std::collections::BTreeMap;

use posse_model::cluster::PlacementId;
use posse_model::config::{Queue, QueueKeys};
use posse_model::forms::is_default;
use posse_model::spec::{Edit, GangSpec, Setting};
use posse_model::{Gang, Invalid, Name, Needs, Node, Seconds, Serviced, Taint, Task, Time, Window};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::{Map, Value};

use super::change::{
    Arrival, ChangeKind, FOREIGN_TASK, Freed, GangChange, NEVER, NodeEdit, QueueChange, RepairTime, TaskNews,
    Which,
};
use super::{Change, Evicted, GangState, Progress, Running};

const ACTION: &str = "action";

/// One change, named by its `action`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(tag = "action", rename = "Change"))]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[expect(missing_docs, reason = "each key is named for what it is")]
pub enum ChangeForm {
    /// Removes a node. Its tasks are lost, and their gangs are repaired.
    RemoveNode { node: Name },
    /// Keeps new tasks off a node.
    Cordon { node: Name },
    /// Lets a node take tasks again.
    Uncordon { node: Name },
    /// Adds a maintenance window for a `node`, or for each that has the `labels`.
    Maintain {
        #[serde(skip_serializing_if = "Option::is_none")]
        node: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        labels: Option<BTreeMap<Name, Name>>,
        /// When it begins.
        from: Seconds,
        /// When the nodes take tasks again.
        until: Seconds,
    },
    /// Removes the windows of that `node`, or of just those `labels`: all, or those that overlap a time.
    CancelMaintenance {
        #[serde(skip_serializing_if = "Option::is_none")]
        node: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        labels: Option<BTreeMap<Name, Name>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        from: Option<Seconds>,
        #[serde(skip_serializing_if = "Option::is_none")]
        until: Option<Seconds>,
    },
    /// Merges labels into a node's.
    Label { node: Name, labels: BTreeMap<Name, Name> },
    /// Replaces a node's taints. Each is `key[=value]:effect`.
    Taint { node: Name, taints: Vec<String> },
    /// Ends a gang as cancelled.
    Cancel {
        gang: Name,
        /// Whether its tasks keep their room until they are released. Default: true, and in a scenario false.
        #[serde(skip_serializing_if = "Option::is_none")]
        drain: Option<bool>,
    },
    /// Cancels a gang if it is live, and frees its name.
    RemoveGang {
        gang: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        drain: Option<bool>,
    },
    /// Changes a role's size.
    Resize {
        gang: Name,
        role: Name,
        replicas: u32,
        /// Default: `replicas`.
        #[serde(skip_serializing_if = "Option::is_none")]
        min: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        drain: Option<bool>,
    },
    /// Changes a gang in place.
    Edit {
        gang: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        priority: Option<i32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        queue: Option<Name>,
        /// 0 stands for none.
        #[serde(skip_serializing_if = "Option::is_none")]
        estimate: Option<Seconds>,
        /// It counts from the gang's start. 0 stands for none.
        #[serde(skip_serializing_if = "Option::is_none")]
        time_limit: Option<Seconds>,
        #[serde(skip_serializing_if = "Option::is_none")]
        done_with_running: Option<bool>,
    },
    /// Keeps a gang from starting.
    Hold { gang: Name },
    /// Ends a hold.
    ReleaseHold { gang: Name },
    /// Says that a gang has saved its work.
    Checkpoint {
        gang: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        #[cfg_attr(feature = "schema", schemars(skip))]
        time: Option<Seconds>,
    },
    /// Says that a gang, or one task, has ended well.
    Finish {
        gang: Name,
        /// Such as `worker-0`.
        #[serde(skip_serializing_if = "Option::is_none")]
        task: Option<Name>,
        /// With it, late news of an earlier run changes nothing. Default: the run of now.
        #[serde(skip_serializing_if = "Option::is_none")]
        placement: Option<u64>,
    },
    /// Says that a task, or all of them, has failed.
    Fail {
        gang: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        task: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        placement: Option<u64>,
        /// Why, such as "exit code 1".
        #[serde(skip_serializing_if = "Option::is_none")]
        message: Option<Name>,
    },
    /// Says that draining tasks, or one of them, have stopped.
    Release {
        gang: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        task: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        placement: Option<u64>,
    },
    /// Adds a queue, or replaces the one of its name.
    PutQueue {
        queue: Name,
        #[serde(default)]
        spec: Box<Queue>,
    },
    /// Replaces some keys of a queue.
    SetQueue(Box<QueueKeys>),
    /// Removes a queue that has no children, and no gang that has not ended.
    RemoveQueue { queue: Name },
    /// Says how many more tasks with the annotation `disruption-budget` set to `budget` may be evicted.
    SetBudget { budget: Name, evictions: u32 },
    #[cfg_attr(feature = "schema", schemars(skip))]
    RemoveBudget { budget: Name },
    #[cfg_attr(feature = "schema", schemars(skip))]
    PutNode { spec: Node },
    #[cfg_attr(feature = "schema", schemars(skip))]
    SetReady { node: Name, ready: bool },
    #[cfg_attr(feature = "schema", schemars(skip))]
    Submit { spec: Box<Gang> },
    #[cfg_attr(feature = "schema", schemars(skip))]
    Amend { spec: Box<Gang> },
    #[cfg_attr(feature = "schema", schemars(skip))]
    HandBack {
        gang: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        task: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        placement: Option<u64>,
    },
    #[cfg_attr(feature = "schema", schemars(skip))]
    AddTask { gang: Name, role: Name, spec: Task },
    #[cfg_attr(feature = "schema", schemars(skip))]
    RemoveTask {
        gang: Name,
        task: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        drain: Option<bool>,
    },
    #[cfg_attr(feature = "schema", schemars(skip))]
    SwapTask { gang: Name, task: Name, spec: Task },
    #[cfg_attr(feature = "schema", schemars(skip))]
    ExpectRepair { gang: Name },
    #[cfg_attr(feature = "schema", schemars(skip))]
    WaiveRepair { gang: Name },
    #[cfg_attr(feature = "schema", schemars(skip))]
    RepairBy { gang: Name, time: Option<Seconds> },
    #[cfg_attr(feature = "schema", schemars(skip))]
    AdoptGang { spec: Box<Gang> },
    #[cfg_attr(feature = "schema", schemars(skip))]
    AdoptEnded { spec: Box<Gang>, state: GangState },
    #[cfg_attr(feature = "schema", schemars(skip))]
    Adopt { gang: Name, task: Name, running: Running },
    #[cfg_attr(feature = "schema", schemars(skip))]
    AdoptFinished {
        gang: Name,
        task: Name,
        #[serde(default, skip_serializing_if = "is_default")]
        placement: u64,
    },
    #[cfg_attr(feature = "schema", schemars(skip))]
    AdoptPromise { gang: Name, tasks_and_nodes: Vec<(Name, Name)> },
    #[cfg_attr(feature = "schema", schemars(skip))]
    AdoptEviction { gang: Name, evicted: Evicted },
    #[cfg_attr(feature = "schema", schemars(skip))]
    AdoptProgress { gang: Name, progress: Progress },
    #[cfg_attr(feature = "schema", schemars(skip))]
    PutForeign { task: Name, needs: Box<Needs>, running: Running },
    #[cfg_attr(feature = "schema", schemars(skip))]
    RemoveForeign { task: Name },
    #[cfg_attr(feature = "schema", schemars(skip))]
    Invalidate { plugin: Name },
    #[cfg_attr(feature = "schema", schemars(skip))]
    Pause {},
    #[cfg_attr(feature = "schema", schemars(skip))]
    Resume {},
    #[cfg_attr(feature = "schema", schemars(skip))]
    AdvanceClock { time: Seconds },
}

impl ChangeForm {
    /// Reads a table with an `action`, which has to be one of `actions` if those are given.
    ///
    /// serde loses an error's field inside such a table, so its other keys are first moved below the action.
    pub fn read(table: Value, actions: Option<&[&str]>) -> Result<Self, Invalid> {
        let Value::Object(mut keys) = table else {
            return Err(Invalid::new("expected a table with an `action`"));
        };
        let action = keys.remove(ACTION).ok_or_else(|| Invalid::new("the key `action` is missing"))?;
        let action: String = posse_input::decode(&action).map_err(|invalid| invalid.under(ACTION))?;
        if let Some(actions) = actions.filter(|actions| !actions.contains(&action.as_str())) {
            return Err(Invalid::unknown("action", &action, actions).under(ACTION));
        }
        let is_unknown =
            |invalid: &Invalid| invalid.field().is_empty() && invalid.cause().starts_with("unknown");
        posse_input::decode(&Map::from_iter([(action, keys.into())]).into())
            .map_err(Invalid::inside)
            .map_err(|invalid| if is_unknown(&invalid) { invalid.under(ACTION) } else { invalid })
    }

    /// The table that [`ChangeForm::read`] reads.
    pub fn write(&self) -> serde_json::Result<Value> {
        let below_action: BTreeMap<String, Map<String, Value>> =
            serde_json::from_value(serde_json::to_value(self)?)?;
        let keys = below_action
            .into_iter()
            .flat_map(|(action, keys)| [(ACTION.to_owned(), action.into())].into_iter().chain(keys));
        Ok(Value::Object(keys.collect()))
    }

    /// The change. `drains` stands in for a `drain` that is left out.
    pub fn build(self, drains: bool) -> Result<Change, Invalid> {
        let freed =
            |drain: Option<bool>| if drain.unwrap_or(drains) { Freed::OnceStopped } else { Freed::AtOnce };
        let which = |task, placement: Option<u64>| Which { task, placement: placement.map(PlacementId) };
        let length = |seconds: Seconds| Some(seconds.0).filter(|length| !length.is_zero());
        let edit = |gang, edit, drain| Change::gang(gang, GangChange::Edit(Box::new(edit), freed(drain)));
        Ok(match self {
            Self::PutNode { spec } => Change::upsert_node(spec),
            Self::RemoveNode { node } => Change::remove_node(node),
            Self::Cordon { node } => Change::cordon(node, true),
            Self::Uncordon { node } => Change::cordon(node, false),
            Self::Maintain { node, labels, from, until } => {
                let window = Window::new(serviced(node, labels)?, from.into(), until.into());
                window.check().map(|()| Change::maintain(window))?
            }
            Self::CancelMaintenance { node, labels, from, until } => {
                let (from, until) = (from.unwrap_or_default().into(), until.map_or(NEVER, Time::from));
                Change::cancel_window(Window::new(serviced(node, labels)?, from, until))
            }
            Self::SetReady { node, ready } => Change::set_ready(node, ready),
            Self::Label { node, labels } => {
                let edit = NodeEdit::Labels(labels.into_iter().collect());
                edit.apply_to(Node::new("node")).check()?;
                Change(ChangeKind::EditNode(node, edit))
            }
            Self::Taint { node, taints } => {
                let read = |(at, taint): (usize, &String)| {
                    Taint::try_from(taint.as_str()).map_err(|invalid| invalid.under_item("taints", at))
                };
                let taints = taints.iter().enumerate().map(read).collect::<Result<_, _>>()?;
                Change(ChangeKind::EditNode(node, NodeEdit::Taints(taints)))
            }
            Self::Submit { spec } => Change::submit(*spec),
            Self::Amend { spec } => Change::amend(*spec),
            Self::Cancel { gang, drain } => Change::gang(gang, GangChange::Cancel(freed(drain))),
            Self::RemoveGang { gang, drain } => Change::gang(gang, GangChange::Forget(freed(drain))),
            Self::Resize { gang, role, replicas, min, drain } => {
                edit(gang, Edit::Resize { role, replicas, min: min.unwrap_or(replicas) }, drain)
            }
            Self::Edit { gang, priority, queue, estimate, time_limit, done_with_running } => {
                let (estimate, time_limit) = (estimate.map(length), time_limit.map(length));
                let is_done_with_running = done_with_running;
                Change::set(
                    gang,
                    Setting { priority, queue, estimate, time_limit, is_held: None, is_done_with_running },
                )
            }
            Self::Hold { gang } => Change::hold(gang),
            Self::ReleaseHold { gang } => Change::release_hold(gang),
            Self::Checkpoint { gang, time } => {
                Change::gang(gang, GangChange::Checkpoint(time.map(Time::from)))
            }
            Self::Finish { gang, task: None, placement } => {
                Change::gang(gang, GangChange::Finish(placement.map(PlacementId)))
            }
            Self::Finish { gang, task, placement } => {
                Change::tasks(gang, which(task, placement), TaskNews::Finished)
            }
            Self::Fail { gang, task, placement, message } => {
                Change::tasks(gang, which(task, placement), TaskNews::Failed(message))
            }
            Self::Release { gang, task, placement } => {
                Change::tasks(gang, which(task, placement), TaskNews::Drained)
            }
            Self::HandBack { gang, task, placement } => {
                Change::tasks(gang, which(task, placement), TaskNews::HandedBack)
            }
            Self::AddTask { gang, role, spec } => Change::add_task(gang, role, spec),
            Self::RemoveTask { gang, task, drain } => edit(gang, Edit::Remove(task), drain),
            Self::SwapTask { gang, task, spec } => Change::swap_task(gang, task, spec),
            Self::ExpectRepair { gang } => Change::expect_repair(gang),
            Self::WaiveRepair { gang } => Change::waive_repair(gang),
            Self::RepairBy { gang, time } => Change::repair_by(gang, time.map(Time::from)),
            Self::AdoptGang { spec } => Change::adopt_gang(*spec),
            Self::AdoptEnded { spec, state } => Change::adopt_ended(*spec, state),
            Self::Adopt { gang, task, running } => Change::adopt(gang, task, running),
            Self::AdoptFinished { gang, task, placement } => {
                Change::adopt_finished_in(gang, PlacementId(placement), task)
            }
            Self::AdoptPromise { gang, tasks_and_nodes } => Change::adopt_promise(gang, tasks_and_nodes),
            Self::AdoptEviction { gang, evicted } => Change::adopt_eviction(gang, evicted),
            Self::AdoptProgress { gang, progress } => Change::adopt_progress(gang, progress),
            Self::PutForeign { task, needs, running } => Change::upsert_foreign(task, *needs, running),
            Self::RemoveForeign { task } => Change::remove_foreign(task),
            Self::PutQueue { queue, spec } => Change::upsert_queue(queue, *spec),
            Self::SetQueue(keys) => Change(ChangeKind::Queue(keys.queue.clone(), QueueChange::SetKeys(keys))),
            Self::RemoveQueue { queue } => Change::remove_queue(queue),
            Self::SetBudget { budget, evictions } => Change::set_budget(budget, evictions),
            Self::RemoveBudget { budget } => Change::remove_budget(budget),
            Self::Invalidate { plugin } => Change::invalidate(plugin),
            Self::Pause {} => Change::pause(),
            Self::Resume {} => Change::resume(),
            Self::AdvanceClock { time } => Change::advance_clock(time.into()),
        })
    }

    fn of(Change(change): Change) -> Self {
        let gang = |spec: &GangSpec| Box::new(Gang::from(spec.clone()));
        match change {
            ChangeKind::PutNode(node) => Self::PutNode { spec: (*node).clone() },
            ChangeKind::EditNode(node, NodeEdit::Cordon(true)) => Self::Cordon { node },
            ChangeKind::EditNode(node, NodeEdit::Cordon(false)) => Self::Uncordon { node },
            ChangeKind::EditNode(node, NodeEdit::Ready(ready)) => Self::SetReady { node, ready },
            ChangeKind::EditNode(node, NodeEdit::Labels(labels)) => {
                Self::Label { node, labels: labels.into_iter().collect() }
            }
            ChangeKind::EditNode(node, NodeEdit::Taints(taints)) => {
                Self::Taint { node, taints: taints.iter().map(Taint::to_string).collect() }
            }
            ChangeKind::RemoveNode(node) => Self::RemoveNode { node },
            ChangeKind::Submit(spec, Arrival::New) => Self::Submit { spec: gang(&spec) },
            ChangeKind::Submit(spec, Arrival::Adopted) => Self::AdoptGang { spec: gang(&spec) },
            ChangeKind::AdoptEnded(spec, state) => Self::AdoptEnded { spec: gang(&spec), state },
            ChangeKind::Gang(gang, change) => Self::of_gang_change(gang, change),
            ChangeKind::PutForeign(foreign) => {
                let (task, running) = (foreign.0.task(FOREIGN_TASK), foreign.1);
                Self::PutForeign { task: task.name(), needs: Box::new(task.needs().clone()), running }
            }
            ChangeKind::RemoveForeign(task) => Self::RemoveForeign { task },
            ChangeKind::Queue(queue, QueueChange::Put(spec)) => Self::PutQueue { queue, spec },
            ChangeKind::Queue(_, QueueChange::SetKeys(keys)) => Self::SetQueue(keys),
            ChangeKind::Queue(queue, QueueChange::Remove) => Self::RemoveQueue { queue },
            ChangeKind::Budget(budget, Some(evictions)) => Self::SetBudget { budget, evictions },
            ChangeKind::Budget(budget, None) => Self::RemoveBudget { budget },
            ChangeKind::Maintain(window) => {
                let (node, labels) = node_or_labels(window.nodes);
                Self::Maintain { node, labels, from: window.from.into(), until: window.until.into() }
            }
            ChangeKind::CancelMaintenance(window) => {
                let (node, labels) = node_or_labels(window.nodes);
                let until = (window.until < NEVER).then(|| window.until.into());
                Self::CancelMaintenance { node, labels, from: Some(window.from.into()), until }
            }
            ChangeKind::Invalidate(plugin) => Self::Invalidate { plugin },
            ChangeKind::Pause(true) => Self::Pause {},
            ChangeKind::Pause(false) => Self::Resume {},
            ChangeKind::Clock(time) => Self::AdvanceClock { time: time.into() },
        }
    }

    fn of_gang_change(gang: Name, change: GangChange) -> Self {
        let drain = |freed| Some(freed == Freed::OnceStopped);
        match change {
            GangChange::Cancel(freed) => Self::Cancel { gang, drain: drain(freed) },
            GangChange::Forget(freed) => Self::RemoveGang { gang, drain: drain(freed) },
            GangChange::Finish(placement) => {
                Self::Finish { gang, task: None, placement: placement.map(|id| id.0) }
            }
            GangChange::Edit(edit, freed) => Self::of_edit(gang, *edit, drain(freed)),
            GangChange::Tasks(news) => {
                let (task, placement) = (news.0.task, news.0.placement.map(|id| id.0));
                match news.1 {
                    TaskNews::Finished => Self::Finish { gang, task, placement },
                    TaskNews::Failed(message) => Self::Fail { gang, task, placement, message },
                    TaskNews::HandedBack => Self::HandBack { gang, task, placement },
                    TaskNews::Drained => Self::Release { gang, task, placement },
                }
            }
            GangChange::Checkpoint(time) => Self::Checkpoint { gang, time: time.map(Seconds::from) },
            GangChange::TimeRepair(RepairTime::Usual) => Self::ExpectRepair { gang },
            GangChange::TimeRepair(RepairTime::Waived) => Self::WaiveRepair { gang },
            GangChange::TimeRepair(RepairTime::Until(time)) => {
                Self::RepairBy { gang, time: time.map(Seconds::from) }
            }
            GangChange::AdoptPromise(tasks_and_nodes) => Self::AdoptPromise { gang, tasks_and_nodes },
            GangChange::Adopt(adoption) => Self::Adopt { gang, task: adoption.0, running: adoption.1 },
            GangChange::AdoptFinished(task, placement) => {
                Self::AdoptFinished { gang, task, placement: placement.0 }
            }
            GangChange::AdoptEviction(evicted) => Self::AdoptEviction { gang, evicted: *evicted },
            GangChange::AdoptProgress(progress) => Self::AdoptProgress { gang, progress: *progress },
        }
    }

    fn of_edit(gang: Name, edit: Edit, drain: Option<bool>) -> Self {
        let length = |length: Option<_>| Seconds(length.unwrap_or_default());
        match edit {
            Edit::Resize { role, replicas, min } => {
                Self::Resize { gang, role, replicas, min: Some(min), drain }
            }
            Edit::Add(role, spec) => Self::AddTask { gang, role, spec: spec.into() },
            Edit::Remove(task) => Self::RemoveTask { gang, task, drain },
            Edit::Swap(old, spec) => Self::SwapTask { gang, task: old, spec: spec.into() },
            Edit::Amend(spec) => Self::Amend { spec: Box::new(spec.into()) },
            Edit::Set(Setting { is_held: Some(true), .. }) => Self::Hold { gang },
            Edit::Set(Setting { is_held: Some(false), .. }) => Self::ReleaseHold { gang },
            Edit::Set(setting) => Self::Edit {
                gang,
                priority: setting.priority,
                queue: setting.queue,
                estimate: setting.estimate.map(length),
                time_limit: setting.time_limit.map(length),
                done_with_running: setting.is_done_with_running,
            },
        }
    }
}

impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ChangeForm::of(self.clone()).write().map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Change {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let form = ChangeForm::read(Value::deserialize(deserializer)?, None);
        form.and_then(|form| form.build(true)).map_err(de::Error::custom)
    }
}

fn serviced(node: Option<Name>, labels: Option<BTreeMap<Name, Name>>) -> Result<Serviced, Invalid> {
    match (node, labels) {
        (Some(node), None) => Ok(Serviced::Node(node)),
        (None, Some(labels)) => Ok(Serviced::Labels(labels)),
        _ => Err(Invalid::new("expected one of the keys `node` and `labels`")),
    }
}

fn node_or_labels(nodes: Serviced) -> (Option<Name>, Option<BTreeMap<Name, Name>>) {
    match nodes {
        Serviced::Node(node) => (Some(node), None),
        Serviced::Labels(labels) => (None, Some(labels)),
    }
}
