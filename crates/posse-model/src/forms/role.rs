use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::device::DeviceRequestForm;
use super::needs::{Expression, NeedsForm};
use super::{ONLY_IN_LIBRARY, is_default, refuse_keys};
use crate::config::AnyOf;
use crate::relations::Relations;
use crate::spec::{RoleSpec, TaskSpec};
use crate::{DeviceRule, Invalid, Name, Needs, Quantity, Requirement, Role, Subgroup, Task};

/// Equal tasks of a gang.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct RoleForm {
    /// Unique in the gang.
    pub name: Name,
    /// Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// How many replicas the gang needs to start. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<u32>,
    /// What each replica asks for. Less than 1 `gpu` is a share of one device.
    #[serde(default, skip_serializing_if = "is_default")]
    requests: BTreeMap<Name, Quantity>,
    /// What each replica asks of its node's named devices.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<DeviceRequestForm>,
    /// Conditions on a replica's named devices together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    device_rules: Vec<DeviceRule>,
    /// Labels that a node must have. A list of values means any of them.
    #[serde(default, skip_serializing_if = "is_default")]
    selector: BTreeMap<Name, AnyOf>,
    /// A node must meet every expression of at least one of these lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    affinity: Vec<Vec<Expression>>,
    /// Each is `key[=value][:effect]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tolerations: Vec<String>,
    /// Splits the replicas into subgroups that are placed whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    subgroup: Option<Subgroup>,
    /// Frees the role from the gang's topology, as for a launcher.
    #[serde(default, skip_serializing_if = "is_default")]
    anywhere: bool,
    /// With `conformance`, its tasks are not evicted for another gang.
    #[serde(default, skip_serializing_if = "is_default")]
    protected: bool,
    /// Where only some tasks of the gang fit, those of higher priority are placed first.
    #[serde(default, skip_serializing_if = "is_default")]
    priority: i32,
    /// Data for plugins and agents.
    #[serde(default, skip_serializing_if = "is_default")]
    annotations: BTreeMap<Name, Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    require: Vec<Requirement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    relations: Option<Box<Relations>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    tasks: Option<Vec<Task>>,
}

impl RoleForm {
    pub(super) fn of(role: &Role) -> Result<Self, Invalid> {
        Self::of_spec(&role.0)
    }

    pub(super) fn of_spec(role: &RoleSpec) -> Result<Self, Invalid> {
        let NeedsForm {
            requests,
            devices,
            device_rules,
            selector,
            require,
            affinity,
            tolerations,
            annotations,
            relations,
        } = NeedsForm::of(&role.needs)?;
        Ok(Self {
            name: role.name.clone(),
            replicas: Some(role.replicas).filter(|replicas| *replicas != u32::from(role.named.is_none())),
            min: role.min,
            requests,
            devices,
            device_rules,
            selector,
            affinity,
            tolerations,
            subgroup: role.subgroup.as_deref().cloned(),
            anywhere: role.anywhere,
            protected: role.protected,
            priority: role.priority,
            annotations,
            require,
            relations,
            tasks: role
                .named
                .as_ref()
                .map(|named| named.iter().map(|(_, task)| Task(task.clone())).collect()),
        })
    }

    pub(super) fn build_one(&self) -> Result<Role, Invalid> {
        let Self {
            requests,
            devices,
            device_rules,
            selector,
            require,
            affinity,
            tolerations,
            annotations,
            relations,
            tasks,
            ..
        } = self.clone();
        let needs = NeedsForm {
            requests,
            devices,
            device_rules,
            selector,
            require,
            affinity,
            tolerations,
            annotations,
            relations,
        };
        let role = tasks.map_or_else(|| Role::new(&self.name), |tasks| Role::of_tasks(&self.name, tasks));
        let mut role = role
            .needs(needs.build_one()?)
            .anywhere(self.anywhere)
            .protected(self.protected)
            .priority(self.priority);
        role = self.replicas.into_iter().fold(role, Role::replicas);
        role = self.min.into_iter().fold(role, Role::min);
        Ok(self.subgroup.iter().cloned().fold(role, Role::subgroups))
    }

    pub(super) fn refuse_library_keys(&self) -> Result<(), Invalid> {
        refuse_keys(
            ONLY_IN_LIBRARY,
            [
                ("require", !self.require.is_empty()),
                ("relations", self.relations.is_some()),
                ("tasks", self.tasks.is_some()),
            ],
        )
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TaskForm {
    name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    needs: Option<Arc<Needs>>,
    /// Its name and its rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    subgroup: Option<Arc<(Name, Subgroup)>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    protected: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    reluctance: u8,
}

impl TaskForm {
    pub(super) fn of(task: &Task) -> Result<Self, Invalid> {
        let TaskSpec { name, needs, subgroup, priority, protected, reluctance } = task.0.clone();
        Ok(Self { name, needs, subgroup, priority, protected, reluctance })
    }

    pub(super) fn build_one(self) -> Result<Task, Invalid> {
        let Self { name, needs, subgroup, priority, protected, reluctance } = self;
        Ok(Task(TaskSpec { name, needs, subgroup, priority, protected, reluctance }))
    }
}
