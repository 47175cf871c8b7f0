use foldhash::HashMap;

use super::{GangSpec, RoleSpec, TaskKey, TaskSpec, replica_index};
use crate::config::Config;
use crate::{Invalid, Name, Subgroup, limits};

impl GangSpec {
    /// Refuses a gang that names a topology level which `config` lacks.
    pub fn check_levels(&self, config: &Config) -> Result<(), Invalid> {
        for (key, level) in
            [("required", self.info.required_level()), ("preferred", self.info.preferred_level())]
        {
            config.check_level(level).map_err(|invalid| invalid.under(key).under("topology"))?;
        }
        let check = |subgroup: &Subgroup| {
            config
                .check_level(subgroup.level())
                .map_err(|invalid| invalid.under("required").under("subgroup"))
        };
        self.roles.iter().enumerate().try_for_each(|(at, role)| {
            let named = role.named.iter().flat_map(|named| named.iter()).try_for_each(|(index, task)| {
                let checked = task.subgroup.iter().try_for_each(|subgroup| check(&subgroup.1));
                checked.map_err(|invalid| invalid.under_item("tasks", index as usize))
            });
            role.subgroup.as_deref().map_or(named, check).map_err(|invalid| invalid.under_item("roles", at))
        })
    }

    /// Refuses a gang that is malformed under any configuration.
    pub fn check(&self) -> Result<(), Invalid> {
        self.info.check()?;
        limits::at_most(limits::ROLES_PER_GANG, self.roles.len(), "roles")?;
        let mut tasks = 0_u64;
        for (at, role) in self.roles.iter().enumerate() {
            tasks += u64::from(role.tasks().max(role.min()));
            let checked = if self.find_role(&role.name) != Some(at) {
                Err(Invalid::new(format!("the role name `{}` is repeated", role.name)).under("name"))
            } else {
                role.check().and_then(|()| check_count(tasks, "replicas"))
            };
            checked.map_err(|invalid| invalid.under_item("roles", at))?;
        }
        if self.is_open() {
            check_count(self.min_tasks.into(), "min_tasks")?;
            self.check_named_tasks()?;
        }
        Ok(())
    }

    fn check_named_tasks(&self) -> Result<(), Invalid> {
        let mut subgroups: HashMap<&Name, (&Subgroup, u32)> = HashMap::default();
        for (spec, role) in self.roles.iter().zip(0..) {
            for (index, task) in spec.named.iter().flat_map(|named| named.iter()) {
                let locate = |invalid: Invalid| {
                    invalid.under_item("tasks", index as usize).under_item("roles", role.into())
                };
                task.check().map_err(locate)?;
                let is_replica_name =
                    |role: &RoleSpec| role.named.is_none() && replica_index(&role.name, &task.name).is_some();
                if self.find_task(&task.name) != Some(TaskKey { role, index })
                    || self.roles.iter().any(is_replica_name)
                {
                    return Err(locate(
                        Invalid::new(format!("the task name `{}` is repeated", task.name)).under("name"),
                    ));
                }
                let Some((name, rule)) = task.subgroup.as_deref() else { continue };
                let (first, members) = subgroups.entry(name).or_insert((rule, 0));
                *members += 1;
                if *first != rule || *members > rule.size() {
                    let cause = format!(
                        "subgroup `{name}` needs members that agree on its rule, and at most {}",
                        first.size()
                    );
                    return Err(locate(Invalid::new(cause).under("subgroup")));
                }
            }
        }
        Ok(())
    }
}

impl RoleSpec {
    fn check(&self) -> Result<(), Invalid> {
        self.name.check().map_err(|invalid| invalid.under("name"))?;
        self.needs.check()?;
        if self.named.is_some() {
            if self.replicas > 0 || self.subgroup.is_some() {
                return Err(Invalid::new(
                    "a role of named tasks has no replicas; each task names its own subgroup",
                ));
            }
            return Ok(());
        }
        let (min, replicas) = (self.min(), self.replicas);
        if min > replicas {
            return Err(Invalid::new(format!("`min` {min} is above `replicas` {replicas}")).under("min"));
        }
        let Some(subgroup) = &self.subgroup else { return Ok(()) };
        check_subgroup(subgroup)?;
        match [("replicas", replicas), ("min", min)]
            .into_iter()
            .find(|(_, count)| count % subgroup.size() != 0)
        {
            Some((key, count)) => Err(Invalid::new(format!(
                "{count} is not a multiple of the subgroup size {}",
                subgroup.size()
            ))
            .under(key)),
            None => Ok(()),
        }
    }
}

impl TaskSpec {
    fn check(&self) -> Result<(), Invalid> {
        self.name.check().map_err(|invalid| invalid.under("name"))?;
        self.needs.iter().try_for_each(|needs| needs.check())?;
        self.subgroup.iter().try_for_each(|subgroup| check_subgroup(&subgroup.1))
    }
}

fn check_subgroup(subgroup: &Subgroup) -> Result<(), Invalid> {
    let checked = match subgroup.size() {
        0 => Err(Invalid::new("a subgroup has at least 1 task").under("size")),
        size => check_count(size.into(), "size"),
    };

    checked.map_err(|invalid| invalid.under("subgroup"))
}

pub(super) fn check_count(tasks: u64, key: &str) -> Result<(), Invalid> {
    if tasks > limits::TASKS_PER_GANG.into() {
        return Err(Invalid::new(format!("a gang has at most {} tasks", limits::TASKS_PER_GANG)).under(key));
    }
    Ok(())
}
