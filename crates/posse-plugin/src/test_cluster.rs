//! What a plugin's unit tests need in place of a runtime.

use std::sync::{Arc, Mutex, PoisonError};

use posse_model::cluster::{Cluster, DevicePick, PlacedTask, PlacementId, Seat, Store};
use posse_model::spec::GangSpec;
use posse_model::{Gang, Invalid, Name, Node, TaskInfo, Time};

use crate::{Ask, Context, Proposal, Waker, host};

/// Nodes and tasks from which a unit test makes a plugin's arguments. It starts no thread.
#[derive(Debug)]
pub struct TestCluster {
    store: Store,
    now: Time,
    waker: Waker,
    wakes: Arc<Mutex<Vec<Time>>>,
}

impl TestCluster {
    /// These nodes with no tasks and no topology, at time zero.
    ///
    /// # Errors
    /// Names the first bad field of a node.
    pub fn new(nodes: impl IntoIterator<Item = Node>) -> Result<Self, Invalid> {
        let (mut store, wakes) = (Store::new(&[]), Arc::new(Mutex::new(Vec::new())));
        for node in nodes {
            node.check()?;
            store.put_node(Arc::new(node));
        }
        let noted = wakes.clone();
        let waker = host::waker(move |time| noted.lock().unwrap_or_else(PoisonError::into_inner).push(time));
        Ok(Self { store, now: Time::ZERO, waker, wakes })
    }

    /// Sets the node label keys that make the topology, widest first.
    #[must_use]
    pub fn topology<L: Into<Name>>(mut self, levels: impl IntoIterator<Item = L>) -> Self {
        self.store.set_levels(&levels.into_iter().map(Into::into).collect::<Vec<_>>());
        self
    }

    /// Sets the time.
    #[must_use]
    pub fn at(self, now: Time) -> Self {
        Self { now, ..self }
    }

    /// Puts a task of a gang, such as `worker-0`, on a node. It need not fit.
    ///
    /// # Errors
    /// If the gang is bad, or the task or the node is unknown.
    pub fn place(&mut self, gang: &Gang, task: &str, node: &str) -> Result<PlacedTask, Invalid> {
        let (task, key) = find_task(gang, task)?;
        let node_name = Name::from(node);
        let node = self.store.find(node).ok_or_else(|| Invalid::new(format!("there is no node `{node}`")))?;
        let DevicePick { devices, grants } = self.store.adopt_devices(node, &task, &Default::default(), None);
        let placement = PlacementId(1);
        let task = PlacedTask::from(Seat {
            task,
            key,
            node,
            node_name,
            devices,
            grants,
            placement,
            is_foreign: false,
        });
        self.store.add_tasks(std::slice::from_ref(&task));
        Ok(task)
    }

    /// What a call to a plugin sees.
    pub fn context(&self) -> Context<'_> {
        host::context(self.now, &self.store, &self.waker)
    }

    /// The nodes and what is on them.
    pub fn cluster(&self) -> &Cluster {
        &self.store
    }

    /// A filter's question about a task of a gang, on every node that takes tasks.
    ///
    /// # Errors
    /// If the gang is bad, or has no such task.
    pub fn ask(&self, gang: &Gang, task: &str) -> Result<Ask, Invalid> {
        Ok(Ask { task: find_task(gang, task)?.0, nodes: self.store.uncordoned().clone() })
    }

    /// A confirm's question about tasks that [`TestCluster::place`] returned.
    pub fn proposal(&self, tasks: Vec<PlacedTask>, victims: Vec<PlacedTask>) -> Proposal {
        Proposal { tasks, victims }
    }

    /// The times for which the plugin has asked to be woken. Zero stands for at once.
    pub fn wakes(&self) -> Vec<Time> {
        self.wakes.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

fn find_task(gang: &Gang, task: &str) -> Result<(TaskInfo, posse_model::spec::TaskKey), Invalid> {
    let spec = GangSpec::from(gang.clone());
    spec.check()?;
    let key = spec.find_task(task).ok_or_else(|| Invalid::new(format!("the gang has no task `{task}`")))?;
    Ok((spec.task(key), key))
}
