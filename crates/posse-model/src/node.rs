use std::collections::BTreeMap;
use std::sync::Arc;

use crate::devices::{DeviceSet, NamedRoom};
use crate::resources::Flaw;
use crate::{Device, Grant, Invalid, Labels, Name, Quantity, Resources, Taint, limits};

/// A machine that runs tasks.
///
/// Building one never fails: a bad value is reported when the node is added, or by [`Node::check`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Node {
    name: Name,
    resources: Resources,
    labels: Labels,
    taints: Vec<Taint>,
    cordoned: bool,
    is_ready: bool,
    pub(crate) flaw: Flaw,
    pub(crate) named: Option<Arc<DeviceSet>>,
}

impl Node {
    /// A node with no resources.
    pub fn new(name: impl Into<Name>) -> Self {
        let (resources, labels, taints, flaw) = Default::default();
        Self {
            name: name.into(),
            resources,
            labels,
            taints,
            cordoned: false,
            is_ready: true,
            flaw,
            named: None,
        }
    }

    /// The same node under another name.
    pub fn renamed(self, name: impl Into<Name>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets how much of a resource tasks may use in all.
    pub fn resource(
        mut self,
        name: impl Into<Name>,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
    ) -> Self {
        let name = name.into();
        if self.provides(&name) {
            self.flaw.note(listed_twice(&name));
        }
        self.resources.set(name, amount, "resources", &mut self.flaw);
        self
    }

    /// Sets its named devices. What they count as is added to its resources.
    pub fn devices(self, devices: impl IntoIterator<Item = Device>) -> Self {
        let counters = self.named.as_ref().map(|set| set.counters.clone()).unwrap_or_default();
        self.with_named(devices.into_iter().collect(), counters)
    }

    /// Sets the budgets that its devices [draw on](Device::draws), such as the slices of a GPU.
    pub fn counters<N: Into<Name>, Q: TryInto<Quantity, Error: Into<Invalid>>>(
        mut self,
        counters: impl IntoIterator<Item = (N, Q)>,
    ) -> Self {
        let read = |(name, size): (N, Q)| {
            let name = name.into();
            (name.clone(), self.flaw.read(size, &[&name, "counters"]))
        };
        let (counters, devices) = (counters.into_iter().map(read).collect(), self.named_devices().to_vec());
        self.with_named(devices, counters)
    }

    /// Sets a label. Selectors and topology levels read labels.
    pub fn label(mut self, key: impl Into<Name>, value: impl Into<Name>) -> Self {
        self.labels.set(key.into(), value.into());
        self
    }

    /// Adds a taint, such as `"dedicated=infer:NoSchedule"`.
    pub fn taint(mut self, taint: impl TryInto<Taint, Error: Into<Invalid>>) -> Self {
        self.flaw.push(&mut self.taints, taint, "taints");
        self
    }

    /// Removes every taint.
    #[doc(hidden)]
    pub fn untainted(self) -> Self {
        Self { taints: Vec::new(), ..self }
    }

    /// A cordoned node keeps its tasks and takes no more.
    pub fn cordoned(self, cordoned: bool) -> Self {
        Self { cordoned, ..self }
    }

    /// A node that is not ready counts as cordoned. This is for its health, so that a cordon is left to people.
    pub fn ready(self, is_ready: bool) -> Self {
        Self { is_ready, ..self }
    }

    /// The name, unique in the cluster.
    #[inline]
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// See [`Node::devices`].
    pub fn named_devices(&self) -> &[Device] {
        self.named.as_ref().map_or(&[], |set| &set.devices)
    }

    /// Whether its named devices could be given out in all these grants at once.
    pub fn holds<'a>(&self, grants: impl IntoIterator<Item = &'a Grant>) -> bool {
        let mut room = NamedRoom::idle(self.named.clone().unwrap_or_default());
        room.hold(grants, 1) && !room.is_overdrawn()
    }

    /// Whether it has a resource from its named devices.
    pub fn provides(&self, resource: &str) -> bool {
        self.named.as_ref().is_some_and(|set| set.provides(resource))
    }

    /// What tasks may use in all, with what its named devices count as.
    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    /// The labels.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The taints.
    pub fn taints(&self) -> &[Taint] {
        &self.taints
    }

    /// See [`Node::cordoned`].
    pub fn is_cordoned(&self) -> bool {
        self.cordoned
    }

    /// See [`Node::ready`].
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Whether it is ready and not cordoned.
    pub fn takes_tasks(&self) -> bool {
        self.is_ready && !self.cordoned
    }

    /// Checks the node as adding it would.
    ///
    /// # Errors
    /// Names the first bad field.
    pub fn check(&self) -> Result<(), Invalid> {
        self.flaw.check()?;
        self.name.check().map_err(|invalid| invalid.under("name"))?;
        self.resources.check("resources")?;
        self.named.iter().try_for_each(|set| set.check())?;
        let are_named = self.resources.devices().is_some_and(|(resource, _)| self.provides(resource));
        if are_named {
            self.resources.check_one_kind("resources")?
        } else {
            self.resources.check_devices("resources", false)?
        }
        self.labels.check("labels")?;
        limits::at_most(limits::ENTRIES, self.taints.len(), "taints")
    }

    /// The same node with no taint on any device.
    pub(crate) fn with_sound_devices(self) -> Self {
        match self.named_devices().iter().map(Device::untainted).collect::<Vec<_>>() {
            devices if devices.is_empty() => self,
            devices => self.devices(devices),
        }
    }

    pub(crate) fn unlabelled(&self, keys: &[Name]) -> Self {
        Self { labels: self.labels.iter().filter(|(key, _)| !keys.contains(key)).collect(), ..self.clone() }
    }

    fn with_named(mut self, devices: Vec<Device>, counters: BTreeMap<Name, Quantity>) -> Self {
        for (resource, _) in self.named.take().iter().flat_map(|old| old.totals.iter()) {
            self.resources.remove(resource);
        }
        let set = DeviceSet::new(devices, counters);
        for (resource, total) in set.totals.iter() {
            if self.resources.get(resource) > Quantity::ZERO {
                self.flaw.note(listed_twice(resource));
            }
            self.resources.add(resource, total.thousandths());
        }
        Self { named: (set != DeviceSet::default()).then(|| Arc::new(set)), ..self }
    }
}

fn listed_twice(resource: &str) -> Invalid {
    Invalid::new("the node's `devices` give it this resource; leave it out here")
        .under(resource)
        .under("resources")
}
