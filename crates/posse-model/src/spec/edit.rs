use std::sync::Arc;

use super::check::check_count;
use super::{GangSpec, NamedTasks, TaskKey, TaskSpec};
use crate::{Invalid, Name, Needs, Role, limits};

/// A change to the tasks of a submitted gang. Making the same one twice changes nothing more.
#[derive(Clone, Debug)]
pub enum Edit {
    /// Sets a role's replicas and minimum. A role of named tasks takes only the minimum.
    Resize {
        /// The role.
        role: Name,
        /// The new number of replicas.
        replicas: u32,
        /// The new minimum.
        min: u32,
    },
    /// Adds a task to the role of this name, which is made if need be.
    Add(Name, TaskSpec),
    /// Removes the named task.
    Remove(Name),
    /// Puts a task in the place of the named one.
    Swap(Name, TaskSpec),
}

impl Edit {
    /// Visits the needs of the task that it brings, if any.
    pub fn each_needs(&mut self, visit: &mut impl FnMut(&mut Arc<Needs>)) {
        if let Self::Add(_, task) | Self::Swap(_, task) = self {
            task.needs.iter_mut().for_each(visit);
        }
    }
}

impl GangSpec {
    /// Makes an edit, and says whether it changed anything. The result still has to pass [`GangSpec::check`].
    ///
    /// Sizes are checked here too, since later changes of the batch act on the result before it is checked.
    pub fn edit(&mut self, edit: &Edit) -> Result<bool, Invalid> {
        match edit {
            Edit::Resize { role, replicas, min } => {
                let unknown =
                    || Invalid::unknown("role", role, self.roles.iter().map(|role| &role.name)).under("role");
                let at = self.find_role(role).ok_or_else(unknown)?;
                let role = &mut self.roles[at];
                let replicas = if role.named.is_some() { 0 } else { *replicas };
                check_count(replicas.into(), "replicas")?;
                let before = (role.replicas, role.min);
                (role.replicas, role.min) = (replicas, Some(*min));
                Ok(before != (role.replicas, role.min))
            }
            Edit::Add(role, task) => {
                let at = self.find_role(role).unwrap_or_else(|| {
                    self.roles.push(Role::of_tasks(role, []).min(0).0);
                    self.roles.len() - 1
                });
                limits::at_most(limits::ROLES_PER_GANG, self.roles.len(), "roles")?;
                let is_new = !self.has_task(task, Some(at))?;
                if is_new {
                    self.named_mut(at)?.insert(task.clone());
                }
                Ok(is_new)
            }
            Edit::Remove(name) => {
                let Some(key) = self.find_task(name) else { return Ok(false) };
                self.named_mut(key.role.into())?.remove(name);
                Ok(true)
            }
            Edit::Swap(old, task) => match self.find_task(old) {
                Some(key) => self.swap(key, old, task).map(|()| true),
                None if self.has_task(task, None)? => Ok(false),
                None => Err(Invalid::new(format!("the gang has no task `{old}`"))),
            },
        }
    }

    fn swap(&mut self, key: TaskKey, old: &str, task: &TaskSpec) -> Result<(), Invalid> {
        if self.find_task(&task.name).is_some() {
            return Err(Invalid::new(format!("the gang already has a task `{}`", task.name)));
        }
        let (before, subgroup) = (self.task(key), self.named_task(key).and_then(|old| old.subgroup.clone()));
        let named = self.named_mut(key.role.into())?;
        named.remove(old);
        named.insert(TaskSpec { subgroup, ..task.clone() });
        // A task that asks for no more than the old one is sure to fit in its place.
        let after = self.task(key);
        match after
            .needs()
            .requests()
            .iter()
            .find(|(name, amount)| *amount > before.needs().requests().get(name))
        {
            Some((name, _)) => {
                Err(Invalid::new(format!("`{}` asks for more {name} than `{old}` does", task.name)))
            }
            None => Ok(()),
        }
    }

    /// Whether this very task is there. Another one of its name is an error.
    fn has_task(&self, task: &TaskSpec, role: Option<usize>) -> Result<bool, Invalid> {
        let Some(key) = self.find_task(&task.name) else { return Ok(false) };
        let is_same = self.named_task(key).is_some_and(|there| match role {
            Some(role) => role == usize::from(key.role) && there == task,
            None => there.needs == task.needs,
        });
        if is_same {
            Ok(true)
        } else {
            Err(Invalid::new(format!("the gang already has another task `{}`", task.name)))
        }
    }

    fn named_mut(&mut self, role: usize) -> Result<&mut NamedTasks, Invalid> {
        let role = &mut self.roles[role];
        let cause = || {
            Invalid::new(format!("the role `{}` has replicas, not named tasks; resize it instead", role.name))
        };
        role.named.as_deref_mut().ok_or_else(cause)
    }
}
