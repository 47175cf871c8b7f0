use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use super::{GangForm, is_default};
use crate::cluster::PlacedTask;
use crate::spec::GangSpec;
use crate::{GangInfo, Grant, Name};

/// A task on its node.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Task"))]
pub struct PlacedTaskForm {
    /// Its gang.
    #[serde(default)]
    pub gang: Name,
    /// Its own name, or `role-index`.
    pub name: Name,
    /// Its role.
    pub role: Name,
    /// Its place in that role, from 0.
    pub index: u32,
    /// Its node.
    pub node: Name,
    /// The indices of its devices, by resource.
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: BTreeMap<Name, Vec<u16>>,
    /// Its named devices.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// The id that news of this run of the task quotes.
    pub placement: u64,
}

impl PlacedTaskForm {
    /// The form of a task.
    pub fn of(task: &PlacedTask) -> Self {
        let devices = task.device_resource().map(|name| (name.clone(), task.devices().to_vec()));
        Self {
            gang: task.gang().name().clone(),
            name: task.name(),
            role: task.role().clone(),
            index: task.index(),
            node: task.node().clone(),
            devices: devices.into_iter().collect(),
            grants: task.grants().to_vec(),
            placement: task.placement().0,
        }
    }

    /// The form of each.
    pub fn all(tasks: &[PlacedTask]) -> Vec<Self> {
        tasks.iter().map(Self::of).collect()
    }
}

impl Serialize for PlacedTask {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        PlacedTaskForm::of(self).serialize(serializer)
    }
}

/// As a gang with no roles.
impl Serialize for GangInfo {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bare = GangSpec { info: self.clone().into(), roles: Default::default(), min_tasks: 0 };
        GangForm::of_spec(&bare).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}
