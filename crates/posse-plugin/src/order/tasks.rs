use std::ops::Deref;

use posse_model::spec::TaskKey;
use posse_model::{Name, TaskInfo};

use super::OrderContext;
use crate::PluginResult;

/// Says which of a gang's tasks are placed first, where not all fit. The queue calls it directly: never block.
///
/// Where the key follows from the task alone, [`Plugin::task_key`](crate::Plugin::task_key) is simpler and faster.
pub trait TaskOrder: Send + 'static {
    /// The key of a waiting task; lower goes first. It is asked again whenever the gang changes.
    fn key(&mut self, cx: &mut OrderContext<'_>, task: &QueuedTask) -> PluginResult<i64>;

    /// A task came to the queue, or was there when this order took over.
    fn add(&mut self, _cx: &mut OrderContext<'_>, _task: &QueuedTask) -> PluginResult {
        Ok(())
    }

    /// It was placed, lost its node or finished.
    fn update(&mut self, _cx: &mut OrderContext<'_>, _task: &QueuedTask) -> PluginResult {
        Ok(())
    }

    /// It left its gang, its gang ended, or this order is being replaced.
    fn remove(&mut self, _cx: &mut OrderContext<'_>, _task: &QueuedTask) -> PluginResult {
        Ok(())
    }
}

/// A task of a gang that has not ended. It dereferences to the task's [`TaskInfo`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueuedTask(pub(crate) TaskFacts);

/// The inside of a [`QueuedTask`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskFacts {
    /// Where it is in its gang.
    pub key: TaskKey,
    /// The task.
    pub info: TaskInfo,
    /// See [`QueuedTask::node`].
    pub node: Option<Name>,
    /// See [`QueuedTask::is_waiting`].
    pub is_waiting: bool,
}

#[doc(hidden)]
impl From<TaskFacts> for QueuedTask {
    fn from(facts: TaskFacts) -> Self {
        Self(facts)
    }
}

impl TaskFacts {
    /// The inside of a task.
    pub fn of(task: &QueuedTask) -> &Self {
        &task.0
    }
}

impl QueuedTask {
    /// Its node, while it runs.
    pub fn node(&self) -> Option<&Name> {
        self.0.node.as_ref()
    }

    /// Whether it neither runs nor has finished.
    pub fn is_waiting(&self) -> bool {
        self.0.is_waiting
    }
}

impl Deref for QueuedTask {
    type Target = TaskInfo;
    fn deref(&self) -> &TaskInfo {
        &self.0.info
    }
}
