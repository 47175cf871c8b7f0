//! A gang as the engine reads and edits it. Hosts see only the builders.

mod caps;
mod check;
mod edit;
mod named;

use std::sync::Arc;

use smallvec::SmallVec;

pub use caps::Caps;
pub use edit::{Edit, Setting};
pub use named::NamedTasks;

use crate::{Gang, GangInfo, Name, Needs, Subgroup, Task, TaskInfo};

/// Where a task is in its gang.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskKey {
    /// The role's place in the gang.
    pub role: u16,
    /// The task's place in the role.
    pub index: u32,
}

/// The inside of a [`Gang`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GangSpec {
    /// What holds for all tasks.
    pub info: Arc<GangInfo>,
    /// The roles, in the order given.
    pub roles: SmallVec<[RoleSpec; 1]>,
    pub(crate) min_tasks: u32,
}

/// The inside of a [`crate::Role`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoleSpec {
    /// The role's name.
    pub name: Name,
    pub(crate) needs: Arc<Needs>,
    pub(crate) replicas: u32,
    pub(crate) min: Option<u32>,
    /// How replicas are split into subgroups.
    pub subgroup: Option<Box<Subgroup>>,
    /// The tasks, if they are named and not replicas.
    pub named: Option<Box<NamedTasks>>,
    /// Whether the role is free of the gang's topology.
    pub anywhere: bool,
    pub(crate) priority: i32,
    pub(crate) protected: bool,
}

/// The inside of a [`Task`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskSpec {
    /// The task's name.
    pub name: Name,
    pub(crate) needs: Option<Arc<Needs>>,
    /// The name and rule of its subgroup.
    pub subgroup: Option<Arc<(Name, Subgroup)>>,
    pub(crate) priority: Option<i32>,
    pub(crate) protected: bool,
    pub(crate) reluctance: u8,
}

impl From<Gang> for GangSpec {
    fn from(gang: Gang) -> Self {
        gang.0
    }
}

#[doc(hidden)]
impl From<GangSpec> for Gang {
    fn from(spec: GangSpec) -> Self {
        Self(spec)
    }
}

#[doc(hidden)]
impl From<TaskSpec> for Task {
    fn from(spec: TaskSpec) -> Self {
        Self(spec)
    }
}

impl From<Task> for TaskSpec {
    fn from(task: Task) -> Self {
        task.0
    }
}

impl TaskSpec {
    /// What it asks for in place of its role's needs.
    pub fn own_needs(&self) -> Option<&Needs> {
        self.needs.as_deref()
    }
}

impl RoleSpec {
    /// How many tasks the role has.
    #[inline]
    pub fn tasks(&self) -> u32 {
        self.named.as_ref().map_or(self.replicas, |named| named.count())
    }

    /// What one of its named tasks asks for, or else each replica.
    #[inline]
    pub fn needs_of<'a>(&'a self, task: Option<&'a TaskSpec>) -> &'a Arc<Needs> {
        task.and_then(|task| task.needs.as_ref()).unwrap_or(&self.needs)
    }

    /// How many tasks the gang needs of it.
    #[inline]
    pub fn min(&self) -> u32 {
        self.min.unwrap_or_else(|| self.tasks())
    }
}

impl GangSpec {
    /// How many tasks the gang has.
    #[inline]
    pub fn tasks(&self) -> u32 {
        self.roles.iter().fold(0, |sum, role| sum.saturating_add(role.tasks()))
    }

    /// The same gang, with so many tasks of each role as its minimum.
    pub fn with_minimums(&self, minimums: impl Iterator<Item = u32>) -> Self {
        let mut spec = self.clone();
        spec.roles.iter_mut().zip(minimums).for_each(|(role, min)| role.min = Some(min));
        spec
    }

    /// Whether tasks may still be added.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.roles.is_empty() || self.roles.iter().any(|role| role.named.is_some())
    }

    /// The least number of tasks in all, apart from the roles' own minimums.
    #[inline]
    pub fn least_tasks(&self) -> u32 {
        if self.is_open() { self.min_tasks } else { self.min_tasks.min(self.tasks()) }.max(1)
    }

    /// The task at `key`.
    #[inline]
    pub fn task(&self, key: TaskKey) -> TaskInfo {
        self.task_as(key, self.named_task(key))
    }

    /// A replica or a named task at `key`, which an edit may have taken out of the gang since.
    #[inline]
    pub fn task_as(&self, key: TaskKey, named: Option<&TaskSpec>) -> TaskInfo {
        let role = &self.roles[usize::from(key.role)];
        TaskInfo {
            gang: self.info.clone(),
            needs: role.needs_of(named).clone(),
            priority: named.and_then(|task| task.priority).unwrap_or(role.priority),
            role: role.name.clone(),
            own_name: named.map(|task| task.name.clone()),
            index: key.index,
            protected: role.protected || named.is_some_and(|task| task.protected),
            reluctance: named.map_or(0, |task| task.reluctance),
        }
    }

    /// The task at `key`, unless it is a replica.
    #[inline]
    pub fn named_task(&self, key: TaskKey) -> Option<&TaskSpec> {
        self.roles[usize::from(key.role)].named.as_ref()?.get(key.index)
    }

    /// Finds a task by its own name or as `role-index`.
    pub fn find_task(&self, name: &str) -> Option<TaskKey> {
        self.roles.iter().zip(0..).find_map(|(spec, role)| {
            let index = match &spec.named {
                Some(named) => named.index_of(name),
                None => replica_index(&spec.name, name).filter(|index| *index < spec.replicas),
            };
            Some(TaskKey { role, index: index? })
        })
    }

    /// The same, but it also finds a replica that its role has shrunk past.
    pub fn find_former_task(&self, name: &str) -> Option<TaskKey> {
        let past_the_end = |(spec, role): (&RoleSpec, u16)| {
            Some(TaskKey { role, index: replica_index(&spec.name, name).filter(|_| spec.named.is_none())? })
        };
        self.find_task(name).or_else(|| self.roles.iter().zip(0..).find_map(past_the_end))
    }

    /// Visits the needs of every role and named task.
    pub fn each_needs(&mut self, visit: &mut impl FnMut(&mut Arc<Needs>)) {
        for role in &mut self.roles {
            visit(&mut role.needs);
            role.named
                .iter_mut()
                .flat_map(|named| named.tasks_mut())
                .flat_map(|task| &mut task.needs)
                .for_each(&mut *visit);
        }
    }

    /// Finds a role by name.
    pub fn find_role(&self, name: &str) -> Option<usize> {
        self.roles.iter().position(|role| role.name == name)
    }
}

fn replica_index(role: &str, task: &str) -> Option<u32> {
    let digits = task.strip_prefix(role)?.strip_prefix('-')?;
    digits.parse().ok().filter(|index: &u32| index.to_string() == digits)
}
