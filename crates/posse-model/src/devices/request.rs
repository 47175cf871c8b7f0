use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::whole;
use crate::resources::{DEVICE, Flaw};
use crate::{Invalid, Name, Quantity, Requirement, Resources, Toleration, limits};

/// A task's request for some of its node's named [devices](crate::Device).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct DeviceRequest {
    pub(crate) name: Option<Name>,
    pub(crate) resource: Option<Name>,
    /// `None` for all that match.
    pub(crate) count: Option<u32>,
    pub(crate) amount: Option<Quantity>,
    pub(crate) selector: Vec<Requirement>,
    pub(crate) capacities: BTreeMap<Name, Quantity>,
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) is_admin: bool,
    pub(crate) alternatives: Vec<Self>,
    pub(crate) flaw: Flaw,
}

impl DeviceRequest {
    /// One whole device of a resource. The request is named after the resource.
    pub fn new(resource: impl Into<Name>) -> Self {
        Self { resource: Some(resource.into()), count: Some(1), ..Self::default() }
    }

    /// One device of any resource and size. Its queue is charged only once it has the device.
    pub fn any(name: impl Into<Name>) -> Self {
        Self { name: Some(name.into()), count: Some(1), ..Self::default() }
    }

    /// Sets the name that [grants](crate::Grant) and [rules](DeviceRule) know it by.
    pub fn named(self, name: impl Into<Name>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets how many devices it takes.
    pub fn count(self, count: u32) -> Self {
        Self { count: Some(count), ..self }
    }

    /// Takes every device of the node that matches. There has to be one, and all have to be free.
    pub fn all(self) -> Self {
        Self { count: None, ..self }
    }

    /// Accepts devices that count as at least so much. The default is 1, or 0 if it asks for a capacity.
    pub fn amount(mut self, amount: impl TryInto<Quantity, Error: Into<Invalid>>) -> Self {
        self.amount = Some(self.flaw.read(amount, &["amount"]));
        self
    }

    /// Accepts only devices with this attribute.
    pub fn select(self, key: impl Into<Name>, value: impl Into<Name>) -> Self {
        self.require(Requirement::one_of(key, [value]))
    }

    /// Accepts only devices whose attributes meet this requirement.
    pub fn require(mut self, requirement: Requirement) -> Self {
        self.selector.push(requirement);
        self
    }

    /// Accepts only devices with at least so much of a capacity. Of a shared device it takes that much.
    pub fn capacity(
        mut self,
        name: impl Into<Name>,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
    ) -> Self {
        let name = name.into();
        let amount = self.flaw.read(amount, &[&name, "capacities"]);
        self.capacities.insert(name, amount);
        self
    }

    /// Adds a toleration for the devices' taints.
    pub fn tolerate(mut self, toleration: impl TryInto<Toleration, Error: Into<Invalid>>) -> Self {
        self.flaw.push(&mut self.tolerations, toleration, "tolerations");
        self
    }

    /// Gets devices whether or not they are in use, and leaves them free, as a monitor does.
    pub fn admin_access(self, is_admin: bool) -> Self {
        Self { is_admin, ..self }
    }

    /// Adds an alternative, for where none before it will do. Unless it has a name of its own, it has this request's.
    pub fn or_else(mut self, mut alternative: Self) -> Self {
        let later = std::mem::take(&mut alternative.alternatives);
        self.alternatives.push(alternative);
        self.alternatives.extend(later);
        self
    }

    /// Whether [`DeviceRequest::or_else`] has added any.
    pub fn has_alternatives(&self) -> bool {
        !self.alternatives.is_empty()
    }

    /// Whether the devices that meet it can count as more than the least that would.
    pub(crate) fn may_have_surplus(&self) -> bool {
        self.has_alternatives() || self.count.is_none() || self.least_amount() < whole()
    }

    /// What a plain amount of a resource asks of a node whose named devices provide that resource.
    pub(super) fn plain(resource: &Name, amount: Quantity) -> Self {
        let (count, rest) =
            (amount.thousandths() / i64::from(DEVICE), amount.thousandths() % i64::from(DEVICE));
        match rest {
            0 => Self::new(resource).count(count.try_into().unwrap_or(u32::MAX)),
            _ => Self { amount: Some(amount), ..Self::new(resource) },
        }
    }

    /// Itself and its alternatives, best first, each with its name.
    pub(super) fn options(&self) -> impl Iterator<Item = (&Name, &Self)> {
        let own = self.name.as_ref().or(self.resource.as_ref());
        let all = [self].into_iter().chain(&self.alternatives);
        all.filter_map(move |option| Some((option.name.as_ref().or(own)?, option)))
    }

    /// The least that each of its devices counts as.
    pub(super) fn least_amount(&self) -> Quantity {
        let takes_whole = self.resource.is_some() && self.capacities.is_empty();
        self.amount.unwrap_or(if takes_whole { whole() } else { Quantity::ZERO })
    }

    /// What it costs at least, whichever alternative it gets.
    pub(super) fn least(&self) -> Option<(&Name, i64)> {
        let resource = self.resource.as_ref()?;
        let cost = |(_, option): (_, &Self)| match option.resource == self.resource && !option.is_admin {
            true => option.least_amount().thousandths().saturating_mul(option.count.unwrap_or(1).into()),
            false => 0,
        };
        Some((resource, self.options().map(cost).min()?))
    }

    fn check(&self) -> Result<(), Invalid> {
        self.flaw.check()?;
        self.name.iter().try_for_each(Name::check).map_err(|invalid| invalid.under("name"))?;
        self.resource.iter().try_for_each(Name::check).map_err(|invalid| invalid.under("resource"))?;
        if self.count.is_some_and(|count| !(1..=limits::NAMED_DEVICES_PER_TASK).contains(&(count as usize))) {
            return Err(
                Invalid::new(format!("expected from 1 to {}", limits::NAMED_DEVICES_PER_TASK)).under("count")
            );
        }
        if self.least_amount() > whole() {
            return Err(
                Invalid::new("a device counts as at most 1; for more devices use `count`").under("amount")
            );
        }
        limits::at_most(limits::ENTRIES, self.selector.len(), "selector")?;
        limits::at_most(limits::ENTRIES, self.capacities.len(), "capacities")?;
        limits::at_most(limits::ENTRIES, self.tolerations.len(), "tolerations")?;
        limits::at_most(limits::DEVICE_ALTERNATIVES, self.alternatives.len(), "or")?;
        let mut alternatives = self.alternatives.iter().enumerate();
        alternatives.try_for_each(|(at, other)| other.check().map_err(|invalid| invalid.under_item("or", at)))
    }
}

/// A condition on the devices of one task together. Each device that it covers has to have the attribute.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct DeviceRule {
    /// The devices agree on this attribute.
    #[serde(skip_serializing_if = "Option::is_none")]
    same: Option<Name>,
    /// No two of the devices agree on this attribute.
    #[serde(skip_serializing_if = "Option::is_none")]
    distinct: Option<Name>,
    /// The names of the requests that it covers. Default: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requests: Vec<Name>,
}

impl DeviceRule {
    /// The devices agree on an attribute.
    pub fn same(attribute: impl Into<Name>) -> Self {
        Self { same: Some(attribute.into()), distinct: None, requests: Vec::new() }
    }

    /// No two of the devices agree on an attribute.
    pub fn distinct(attribute: impl Into<Name>) -> Self {
        Self { same: None, distinct: Some(attribute.into()), requests: Vec::new() }
    }

    /// Has it cover only the requests and alternatives of these names.
    pub fn among<N: Into<Name>>(self, requests: impl IntoIterator<Item = N>) -> Self {
        Self { requests: requests.into_iter().map(Into::into).collect(), ..self }
    }

    pub(super) fn attribute(&self) -> &str {
        self.same.as_ref().or(self.distinct.as_ref()).map_or("", Name::as_str)
    }

    pub(super) fn wants_same(&self) -> bool {
        self.same.is_some()
    }

    pub(super) fn covers(&self, request: &Name) -> bool {
        self.requests.is_empty() || self.requests.contains(request)
    }
}

/// The part of a task's needs that is about named devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct DeviceNeeds {
    pub(crate) requests: Vec<DeviceRequest>,
    pub(crate) rules: Vec<DeviceRule>,
    /// What the task asks for by amount alone.
    pub(crate) plain: Resources,
    /// Set while a search looks for cheaper devices: the most thousandths that they may count as beyond the least.
    pub(crate) most_surplus: Option<i64>,
}

impl DeviceNeeds {
    /// The plain amounts, with the least that the devices count as.
    pub(crate) fn least(&self) -> Resources {
        let mut least = self.plain.clone();
        self.requests.iter().filter_map(DeviceRequest::least).for_each(|(name, cost)| least.add(name, cost));
        least
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        limits::at_most(limits::NAMED_DEVICES_PER_TASK, self.requests.len(), "devices")?;
        limits::at_most(limits::NAMED_DEVICES_PER_TASK, self.rules.len(), "device_rules")?;
        let mut owners: HashMap<&Name, usize> = HashMap::default();
        for (at, request) in self.requests.iter().enumerate() {
            let mut names = request.options().map(|(name, _)| name);
            let checked = match names.find(|name| *owners.entry(name).or_insert(at) != at) {
                Some(name) => {
                    Err(Invalid::new(format!("two requests are called `{name}`; give one a `name`")))
                }
                None if request.options().next().is_none() => {
                    Err(Invalid::new("it needs a `resource` or a `name`"))
                }
                None => request.check(),
            };
            checked.map_err(|invalid| invalid.under_item("devices", at))?;
        }
        for (at, rule) in self.rules.iter().enumerate() {
            let known = || self.requests.iter().flat_map(DeviceRequest::options).map(|(name, _)| name);
            let is_known = |name: &&Name| owners.contains_key(name) || self.plain.get(name) > Quantity::ZERO;
            let fault = match rule.requests.iter().find(|name| !is_known(name)) {
                Some(name) => Invalid::unknown("device request", name, known()).under("requests"),
                None if rule.same.is_some() == rule.distinct.is_some() => {
                    Invalid::new("expected either `same` or `distinct`")
                }
                None => continue,
            };
            return Err(fault.under_item("device_rules", at));
        }
        Ok(())
    }
}
