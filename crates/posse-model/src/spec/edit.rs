use std::sync::Arc;
use std::time::Duration;

use super::check::check_count;
use super::{GangSpec, NamedTasks, TaskKey, TaskSpec};
use crate::{Gang, Invalid, Name, Needs, Role, Seconds, limits};

/// A change to a submitted gang. Making the same one twice changes nothing more.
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
    /// Takes on all that this gang says but for its tasks, its arrival, its time limit, its hold and whom it comes after.
    Amend(GangSpec),
    /// Sets some of what holds for all its tasks.
    Set(Setting),
}

/// New values for a submitted gang. `None` leaves one as it is.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    /// Its priority.
    pub priority: Option<i32>,
    /// Its leaf queue.
    pub queue: Option<Name>,
    /// Its estimate, which may be none.
    pub estimate: Option<Option<Duration>>,
    /// Its time limit, which may be none.
    pub time_limit: Option<Option<Duration>>,
    /// Whether it is held.
    pub is_held: Option<bool>,
    /// Whether it is done when its running tasks are.
    pub is_done_with_running: Option<bool>,
}

impl Setting {
    fn apply_to(&self, mut gang: Gang) -> Gang {
        gang = self.priority.into_iter().fold(gang, Gang::priority);
        gang = self.queue.iter().fold(gang, Gang::queue);
        gang = self.is_held.into_iter().fold(gang, Gang::held);
        gang = self.is_done_with_running.into_iter().fold(gang, Gang::done_with_running);
        gang.set_rare(|rare| {
            rare.estimate = self.estimate.unwrap_or(rare.estimate).map(Seconds::rounded);
            rare.time_limit = self.time_limit.unwrap_or(rare.time_limit).map(Seconds::rounded);
        })
    }
}

impl Edit {
    /// The queue that it puts the gang in, if it names one.
    pub fn queue(&self) -> Option<&Name> {
        match self {
            Self::Amend(spec) => Some(spec.info.queue()),
            Self::Set(setting) => setting.queue.as_ref(),
            _ => None,
        }
    }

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
                let at = self.find_or_add_role(role)?;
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
            Edit::Amend(new) => self.amend(new),
            Edit::Set(setting) => Ok(self.edit_info(|gang| setting.apply_to(gang))),
        }
    }

    /// Notes that it no longer waits for a gang that it comes after.
    pub fn stop_waiting_for(&mut self, other: &str) {
        self.edit_info(|gang| gang.set_rare(|rare| rare.after.retain(|name| name != other)));
    }

    /// Says whether that changed anything.
    pub(super) fn edit_info(&mut self, edit: impl FnOnce(Gang) -> Gang) -> bool {
        let bare = Self { info: self.info.clone(), roles: Default::default(), min_tasks: 0 };
        let info = edit(Gang(bare)).0.info;
        let is_changed = info != self.info;
        if is_changed {
            self.info = info;
        }
        is_changed
    }

    fn amend(&mut self, new: &Self) -> Result<bool, Invalid> {
        let old = self.info.clone();
        let mut is_changed = self.edit_info(|_| {
            Gang(Self { roles: Default::default(), ..new.clone() }).set_rare(|rare| {
                (rare.arrived, rare.time_limit) = (old.stated_arrival(), old.time_limit());
                (rare.is_held, rare.after) = (old.is_held(), old.after().to_vec());
            })
        });
        is_changed |= std::mem::replace(&mut self.min_tasks, new.min_tasks) != new.min_tasks;
        for role in &new.roles {
            is_changed |= self.find_role(&role.name).is_none();
            let at = self.find_or_add_role(&role.name)?;
            let own = &mut self.roles[at];
            is_changed |= (own.min, own.anywhere) != (role.min, role.anywhere);
            (own.min, own.anywhere) = (role.min, role.anywhere);
        }
        Ok(is_changed)
    }

    fn find_or_add_role(&mut self, name: &Name) -> Result<usize, Invalid> {
        let at = self.find_role(name).unwrap_or_else(|| {
            self.roles.push(Role::of_tasks(name, []).min(0).0);
            self.roles.len() - 1
        });
        limits::at_most(limits::ROLES_PER_GANG, self.roles.len(), "roles").map(|()| at)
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
        let (asked, had) = (after.needs(), before.needs());
        if (asked.device_requests(), asked.device_rules()) != (had.device_requests(), had.device_rules()) {
            return Err(Invalid::new(format!("`{}` asks for other devices than `{old}` does", task.name)));
        }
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
