use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::forms::is_default;
use crate::{Name, Needs, Quantity, Resources};

/// A named [device](crate::Device) that a task has been given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Grant {
    /// The name of the device.
    pub device: Name,
    /// The name of the request or the alternative that it meets. For a plain amount, that of the resource.
    #[serde(default)]
    pub request: Name,
    /// The resource that the task is charged for it.
    #[serde(default)]
    pub resource: Name,
    /// How much of that.
    #[serde(default)]
    pub amount: Quantity,
    /// What it takes of each capacity of a shared device.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capacities: BTreeMap<Name, Quantity>,
    /// Whether the device is still free for others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub admin_access: bool,
    /// Whether other nodes reach the device too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub networked: bool,
}

impl Grant {
    /// For a task that runs already. posse fills in what the node says of the device.
    pub fn new(request: impl Into<Name>, device: impl Into<Name>) -> Self {
        Self { request: request.into(), device: device.into(), ..Self::default() }
    }
}

/// All the named devices of one task.
#[derive(Debug, PartialEq, Eq)]
pub struct Grants {
    pub(crate) list: Vec<Grant>,
    /// What the task uses in all, now that its devices are known.
    pub(crate) uses: Resources,
}

impl Grants {
    /// The grants of a task with these needs.
    pub fn new(list: Vec<Grant>, needs: &Needs) -> Self {
        let mut uses = needs.plain_requests().clone();
        let charged = || list.iter().filter(|grant| !grant.resource.is_empty());
        charged().for_each(|grant| uses.remove(&grant.resource));
        charged().for_each(|grant| uses.add(&grant.resource, grant.amount.thousandths()));
        Self { list, uses }
    }
}
