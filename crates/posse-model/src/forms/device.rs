use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::needs::{Expression, split_selector};
use super::{is_default, names};
use crate::config::AnyOf;
use crate::devices::whole;
use crate::{Device, DeviceRequest, Invalid, Name, Portions, Quantity, Requirement, limits};

/// A named device of a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct DeviceForm {
    /// Unique on its node.
    name: Name,
    /// Makes so many devices, called `name-0`, `name-1` and so on.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u32>,
    /// What it counts as, such as `gpu`.
    resource: Name,
    /// How much of that, from 0 to 1. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    amount: Option<Quantity>,
    /// What selectors and rules read.
    #[serde(default, skip_serializing_if = "is_default")]
    attributes: BTreeMap<Name, Name>,
    /// How much it has of something, such as memory.
    #[serde(default, skip_serializing_if = "is_default")]
    capacities: BTreeMap<Name, Quantity>,
    /// For a shared device, the sizes in which it gives out each capacity.
    #[serde(default, skip_serializing_if = "is_default")]
    portions: BTreeMap<Name, Portions>,
    /// Each is `key[=value]:effect`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    taints: Vec<String>,
    /// What it uses of the node's `counters` while a task holds it.
    #[serde(default, skip_serializing_if = "is_default")]
    draws: BTreeMap<Name, Quantity>,
    /// Tasks share it until its amount or a capacity runs out.
    #[serde(default, skip_serializing_if = "is_default")]
    shared: bool,
    /// Every node that lists a networked device of this name reaches one and the same device.
    #[serde(default, skip_serializing_if = "is_default")]
    networked: bool,
    /// Only a role's `devices` get it, and not its `requests`.
    #[serde(default, skip_serializing_if = "is_default")]
    on_request: bool,
    /// It is chosen only where no other device of its node will do.
    #[serde(default, skip_serializing_if = "is_default")]
    last_resort: bool,
}

impl DeviceForm {
    pub(crate) fn of(Device(spec): &Device) -> Result<Self, Invalid> {
        spec.flaw.check()?;
        Ok(Self {
            name: spec.name.clone(),
            count: None,
            resource: spec.resource.clone(),
            amount: Some(spec.amount).filter(|amount| *amount != whole()),
            attributes: spec.attributes.to_map(),
            capacities: spec.capacities.clone(),
            portions: spec.portions.clone(),
            taints: spec.taints.iter().map(ToString::to_string).collect(),
            draws: spec.draws.clone(),
            shared: spec.is_shared,
            networked: spec.is_networked,
            on_request: spec.is_on_request,
            last_resort: spec.is_last_resort,
        })
    }

    /// The devices of a node's list. An error names the entry as it was written, before any `count`.
    pub(crate) fn build_all(forms: &[Self]) -> Result<Vec<Device>, Invalid> {
        let count: usize = forms.iter().map(|form| form.count.unwrap_or(1) as usize).sum();
        limits::at_most(limits::DEVICES_PER_NODE as usize, count, "devices")?;
        let mut devices = Vec::with_capacity(count);
        for (at, form) in forms.iter().enumerate() {
            let device = form.build();
            device.0.check().map_err(|invalid| invalid.under_item("devices", at))?;
            devices.extend(names(&form.name, form.count).map(|name| device.clone().renamed(name)));
        }
        Ok(devices)
    }

    fn build(&self) -> Device {
        let mut device = Device::new(&self.name, &self.resource)
            .amount(self.amount.unwrap_or_else(whole))
            .shared(self.shared)
            .networked(self.networked)
            .on_request(self.on_request)
            .last_resort(self.last_resort);
        device = self.attributes.iter().fold(device, |device, (key, value)| device.attribute(key, value));
        device = self.capacities.iter().fold(device, |device, (name, size)| device.capacity(name, *size));
        device =
            self.portions.iter().fold(device, |device, (name, sizes)| device.portions(name, sizes.clone()));
        device = self.draws.iter().fold(device, |device, (counter, drawn)| device.draws(counter, *drawn));
        self.taints.iter().fold(device, |device, taint| device.taint(taint.as_str()))
    }
}

/// A request for some of a node's named devices.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct DeviceRequestForm {
    /// What grants and rules know it by. Default: its resource, or for an alternative the name of its request.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Name>,
    /// What the devices count as, such as `gpu`. Default: anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<Name>,
    /// How many devices. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u32>,
    /// In place of a count: every device of the node that matches.
    #[serde(default, skip_serializing_if = "is_default")]
    all: bool,
    /// The least that each device counts as. Default: 1, or 0 with `capacities`.
    #[serde(skip_serializing_if = "Option::is_none")]
    amount: Option<Quantity>,
    /// Attributes that a device must have. A list of values means any of them.
    #[serde(default, skip_serializing_if = "is_default")]
    selector: BTreeMap<Name, AnyOf>,
    /// More conditions on a device's attributes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    require: Vec<Expression>,
    /// The least that a device must have. Of a shared device the task takes that much.
    #[serde(default, skip_serializing_if = "is_default")]
    capacities: BTreeMap<Name, Quantity>,
    /// Each is `key[=value][:effect]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tolerations: Vec<String>,
    /// Gets devices whether or not they are in use, and leaves them free.
    #[serde(default, skip_serializing_if = "is_default")]
    admin_access: bool,
    /// Alternatives, best first, for where this request cannot be met.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    or: Vec<DeviceRequestForm>,
}

impl DeviceRequestForm {
    pub(super) fn of(request: &DeviceRequest) -> Result<Self, Invalid> {
        request.flaw.check()?;
        let (selector, rest) = split_selector(&request.selector);
        Ok(Self {
            name: request.name.clone(),
            resource: request.resource.clone(),
            count: request.count.filter(|count| *count != 1),
            all: request.count.is_none(),
            amount: request.amount,
            selector,
            require: rest.iter().map(Expression::of).collect::<Result<_, _>>()?,
            capacities: request.capacities.clone(),
            tolerations: request.tolerations.iter().map(ToString::to_string).collect(),
            admin_access: request.is_admin,
            or: request.alternatives.iter().map(Self::of).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn build_one(&self) -> Result<DeviceRequest, Invalid> {
        if self.all && self.count.is_some() {
            return Err(Invalid::new("expected either `all` or `count`").under("all"));
        }
        let mut request = DeviceRequest {
            name: self.name.clone(),
            resource: self.resource.clone(),
            count: Some(self.count.unwrap_or(1)).filter(|_| !self.all),
            amount: self.amount,
            selector: self.selector.iter().map(|(key, values)| Requirement::one_of(key, &values.0)).collect(),
            capacities: self.capacities.clone(),
            is_admin: self.admin_access,
            ..DeviceRequest::default()
        };
        for (at, test) in self.require.iter().enumerate() {
            request = request.require(test.build_one().map_err(|invalid| invalid.under_item("require", at))?);
        }
        for (at, other) in self.or.iter().enumerate() {
            request = request.or_else(other.build_one().map_err(|invalid| invalid.under_item("or", at))?);
        }
        Ok(self.tolerations.iter().fold(request, |request, toleration| request.tolerate(toleration.as_str())))
    }
}
