use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::whole;
use crate::resources::Flaw;
use crate::{Effect, Invalid, Labels, Name, Quantity, Taint, Toleration, limits};

/// One device of a node, such as a GPU, a partition of one, or a network card. It is cheap to clone.
///
/// Building one never fails: a bad value is reported when its node is added.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Device(pub(crate) Arc<DeviceSpec>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DeviceSpec {
    pub(crate) name: Name,
    pub(crate) resource: Name,
    pub(crate) amount: Quantity,
    pub(crate) attributes: Labels,
    pub(crate) capacities: BTreeMap<Name, Quantity>,
    pub(crate) portions: BTreeMap<Name, Portions>,
    pub(crate) taints: Vec<Taint>,
    pub(crate) draws: BTreeMap<Name, Quantity>,
    pub(crate) is_shared: bool,
    pub(crate) is_networked: bool,
    pub(crate) is_on_request: bool,
    pub(crate) is_last_resort: bool,
    pub(crate) flaw: Flaw,
}

impl Device {
    /// A device that counts as 1 of a resource, such as `gpu`. Its name is unique on its node.
    pub fn new(name: impl Into<Name>, resource: impl Into<Name>) -> Self {
        let (name, resource) = (name.into(), resource.into());
        Self(Arc::new(DeviceSpec { name, resource, amount: whole(), ..DeviceSpec::default() }))
    }

    /// Sets how much of its resource it counts as, from 0 to 1. A partition counts as its part of the whole.
    pub fn amount(self, amount: impl TryInto<Quantity, Error: Into<Invalid>>) -> Self {
        self.with(|spec| spec.amount = spec.flaw.read(amount, &["amount"]))
    }

    /// Sets an attribute. Selectors and rules read attributes.
    pub fn attribute(self, key: impl Into<Name>, value: impl Into<Name>) -> Self {
        self.with(|spec| spec.attributes.set(key.into(), value.into()))
    }

    /// Sets how much it has of something, such as memory.
    pub fn capacity(
        self,
        name: impl Into<Name>,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
    ) -> Self {
        let name = name.into();
        self.with(|spec| {
            _ = spec.capacities.insert(name.clone(), spec.flaw.read(amount, &[&name, "capacities"]))
        })
    }

    /// Sets the sizes in which a shared device gives out one of its capacities.
    pub fn portions(self, capacity: impl Into<Name>, portions: Portions) -> Self {
        self.with(|spec| _ = spec.portions.insert(capacity.into(), portions))
    }

    /// Adds a taint, such as `"xid=79:NoSchedule"`. Only a request that tolerates it gets the device.
    pub fn taint(self, taint: impl TryInto<Taint, Error: Into<Invalid>>) -> Self {
        self.with(|spec| spec.flaw.push(&mut spec.taints, taint, "taints"))
    }

    /// Has it use so much of one of its node's [counters](crate::Node::counters) while any task holds it.
    pub fn draws(
        self,
        counter: impl Into<Name>,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
    ) -> Self {
        let counter = counter.into();
        self.with(|spec| _ = spec.draws.insert(counter.clone(), spec.flaw.read(amount, &[&counter, "draws"])))
    }

    /// Lets tasks share it until its amount or one of its capacities runs out.
    pub fn shared(self, is_shared: bool) -> Self {
        self.with(|spec| spec.is_shared = is_shared)
    }

    /// Says that every node which lists a networked device of this name reaches one and the same device.
    pub fn networked(self, is_networked: bool) -> Self {
        self.with(|spec| spec.is_networked = is_networked)
    }

    /// Keeps it from tasks that ask only for an amount of its resource. It takes a [`DeviceRequest`](crate::DeviceRequest).
    pub fn on_request(self, is_on_request: bool) -> Self {
        self.with(|spec| spec.is_on_request = is_on_request)
    }

    /// Has it chosen only where no other device of its node will do.
    pub fn last_resort(self, is_last_resort: bool) -> Self {
        self.with(|spec| spec.is_last_resort = is_last_resort)
    }

    /// The name.
    pub fn name(&self) -> &Name {
        &self.0.name
    }

    /// The resource that it counts as.
    pub fn resource(&self) -> &Name {
        &self.0.resource
    }

    /// The attributes.
    pub fn attributes(&self) -> &Labels {
        &self.0.attributes
    }

    pub(crate) fn untainted(&self) -> Self {
        self.clone().with(|spec| spec.taints.clear())
    }

    pub(crate) fn renamed(self, name: Name) -> Self {
        self.with(|spec| spec.name = name)
    }

    fn with(mut self, change: impl FnOnce(&mut DeviceSpec)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl DeviceSpec {
    /// The first taint that keeps it from a request with these tolerations.
    pub(super) fn untolerated(&self, tolerations: &[Toleration]) -> Option<&Taint> {
        let mut binding = self.taints.iter().filter(|taint| taint.effect() != Effect::PreferNoSchedule);
        binding.find(|taint| !tolerations.iter().any(|toleration| toleration.tolerates(taint)))
    }

    /// What a shared device counts as for a task that consumes so much of each of its capacities: the smallest part.
    pub(super) fn amount_for(&self, consumed: impl Iterator<Item = i64>) -> i64 {
        let parts = self.capacities.values().zip(consumed).filter_map(|(capacity, consumed)| {
            let scaled =
                i128::from(consumed.min(capacity.thousandths())) * i128::from(self.amount.thousandths());
            scaled.checked_div(capacity.thousandths().into())
        });
        parts.min().unwrap_or(0) as i64
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        self.flaw.check()?;
        self.name.check().map_err(|invalid| invalid.under("name"))?;
        self.resource.check().map_err(|invalid| invalid.under("resource"))?;
        self.attributes.check("attributes")?;
        limits::at_most(limits::ENTRIES, self.capacities.len(), "capacities")?;
        limits::at_most(limits::ENTRIES, self.taints.len(), "taints")?;
        limits::at_most(limits::ENTRIES, self.draws.len(), "draws")?;
        if self.amount > whole() {
            return Err(Invalid::new("a device counts as at most 1").under("amount"));
        }
        if !self.is_shared && !self.portions.is_empty() {
            return Err(Invalid::new("only a `shared` device is given out in portions").under("portions"));
        }
        for (name, portions) in &self.portions {
            let checked = match self.capacities.contains_key(name) {
                true => limits::at_most(limits::ENTRIES, portions.sizes.len(), "sizes"),
                false => Err(Invalid::unknown("capacity", name, self.capacities.keys())),
            };
            checked.map_err(|invalid| invalid.under(name).under("portions"))?;
        }
        Ok(())
    }
}

/// The sizes in which a shared device gives out a capacity. What a task asks for is rounded up to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Portions {
    /// What a task gets that does not name the capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Quantity>,
    /// If there are any, the only sizes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<Quantity>,
    /// The smallest size.
    pub min: Quantity,
    /// The largest size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Quantity>,
    /// Unless it is 0, the sizes are `min` and so many more each.
    pub step: Quantity,
}

impl Portions {
    /// `None` if no size is large enough.
    pub(super) fn round_up(&self, asked: Quantity) -> Option<i64> {
        if !self.sizes.is_empty() {
            return self.sizes.iter().filter(|size| **size >= asked).min().map(|size| size.thousandths());
        }
        let (min, step) = (self.min.thousandths(), self.step.thousandths().max(1));
        let steps = (asked.thousandths() - min).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
        let size = min.saturating_add(step.saturating_mul(steps as i64));
        self.max.is_none_or(|max| size <= max.thousandths()).then_some(size)
    }
}
