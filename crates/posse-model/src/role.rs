use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::spec::{NamedTasks, RoleSpec, TaskSpec};
use crate::{DeviceRequest, DeviceRule, Invalid, Name, Needs, Quantity};

/// Tasks that are placed whole and, if it names a level, inside one domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Subgroup {
    /// `replicas` and `min` are multiples of this.
    size: u32,
    /// Each subgroup stays in one domain of this level.
    #[serde(rename = "required", skip_serializing_if = "Option::is_none")]
    level: Option<Name>,
}

impl Subgroup {
    /// A subgroup of `size` tasks.
    pub fn of(size: u32) -> Self {
        Self { size, level: None }
    }

    /// Keeps the subgroup in one domain of this topology level.
    pub fn within(self, level: impl Into<Name>) -> Self {
        Self { level: Some(level.into()), ..self }
    }

    /// How many tasks the subgroup has.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The level that it must stay within.
    pub fn level(&self) -> Option<&Name> {
        self.level.as_ref()
    }
}

/// Tasks of a gang that do the same job and have their own minimum.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Role(pub(crate) RoleSpec);

impl Role {
    /// A role of equal replicas, one unless [`Role::replicas`] says more. They are named `worker-0`, `worker-1`
    /// and so on.
    pub fn new(name: impl Into<Name>) -> Self {
        Self(RoleSpec {
            name: name.into(),
            needs: Arc::default(),
            replicas: 1,
            min: None,
            subgroup: None,
            named: None,
            anywhere: false,
            priority: 0,
            protected: false,
        })
    }

    /// A role whose tasks have names of their own, and may be added after the gang is submitted.
    pub fn of_tasks(name: impl Into<Name>, tasks: impl IntoIterator<Item = Task>) -> Self {
        let named = NamedTasks::new(tasks.into_iter().map(|task| task.0));
        Self(RoleSpec { replicas: 0, named: Some(Box::new(named)), ..Self::new(name).0 })
    }

    /// Sets the number of replicas.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.0.replicas = replicas;
        self
    }

    /// Sets how many of the tasks the gang needs to start; by default, all. The rest run when there is room.
    pub fn min(mut self, min: u32) -> Self {
        self.0.min = Some(min);
        self
    }

    /// Sets what each task asks of its node. A gang is refused if this would drop what its role had asked before.
    pub fn needs(mut self, mut needs: Needs) -> Self {
        if *self.0.needs != Needs::default() {
            needs.flaw.note(Invalid::new("call `needs` once, before `request` and `select`").under("needs"));
        }
        self.0.needs = Arc::new(needs);
        self
    }

    /// Short for [`Needs::request`].
    pub fn request(
        self,
        name: impl Into<Name>,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
    ) -> Self {
        self.also(|needs| needs.request(name, amount))
    }

    /// Short for [`Needs::device`].
    pub fn device(self, request: DeviceRequest) -> Self {
        self.also(|needs| needs.device(request))
    }

    /// Short for [`Needs::device_rule`].
    pub fn device_rule(self, rule: DeviceRule) -> Self {
        self.also(|needs| needs.device_rule(rule))
    }

    /// Short for [`Needs::select`].
    pub fn select(self, key: impl Into<Name>, value: impl Into<Name>) -> Self {
        self.also(|needs| needs.select(key, value))
    }

    /// Splits the replicas into subgroups, by index. `replicas` and `min` must be multiples of the size.
    pub fn subgroups(mut self, subgroup: Subgroup) -> Self {
        self.0.subgroup = Some(Box::new(subgroup));
        self
    }

    /// Frees the role from the gang's topology, as for a launcher.
    pub fn anywhere(mut self, anywhere: bool) -> Self {
        self.0.anywhere = anywhere;
        self
    }

    /// Marks the tasks as not to be evicted, even if the gang is preemptible.
    pub fn protected(mut self, protected: bool) -> Self {
        self.0.protected = protected;
        self
    }

    /// Where only some of a gang's tasks fit, those of higher priority are placed first.
    pub fn priority(mut self, priority: i32) -> Self {
        self.0.priority = priority;
        self
    }

    fn also(mut self, add: impl FnOnce(Needs) -> Needs) -> Self {
        let needs = Arc::make_mut(&mut self.0.needs);
        *needs = add(std::mem::take(needs));
        self
    }
}

/// A task with a name of its own, for [`Role::of_tasks`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Task(pub(crate) TaskSpec);

impl Task {
    /// A task with its role's needs. The name is unique in the gang.
    pub fn new(name: impl Into<Name>) -> Self {
        Self(TaskSpec {
            name: name.into(),
            needs: None,
            subgroup: None,
            priority: None,
            protected: false,
            reluctance: 0,
        })
    }

    /// Gives the task needs of its own, in place of its role's.
    pub fn needs(mut self, needs: Needs) -> Self {
        self.0.needs = Some(Arc::new(needs));
        self
    }

    /// Joins the subgroup called `name`, which may span roles. It waits until all its members have arrived.
    pub fn subgroup(mut self, name: impl Into<Name>, subgroup: Subgroup) -> Self {
        self.0.subgroup = Some(Arc::new((name.into(), subgroup)));
        self
    }

    /// Overrides the priority of its role.
    pub fn priority(mut self, priority: i32) -> Self {
        self.0.priority = Some(priority);
        self
    }

    /// Makes the task a last resort: it is evicted only where tasks of lower reluctance would not do. The default is 0.
    pub fn reluctance(mut self, reluctance: u8) -> Self {
        self.0.reluctance = reluctance;
        self
    }

    /// Marks the task as not to be evicted, even if the gang is preemptible.
    pub fn protected(mut self, protected: bool) -> Self {
        self.0.protected = protected;
        self
    }
}
