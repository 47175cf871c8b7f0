use crate::devices::DeviceNeeds;
use crate::relations::{Peers, Relations};
use crate::resources::Flaw;
use crate::{
    DeviceRequest, DeviceRule, Invalid, Labels, Name, Port, Quantity, Requirement, Resources, Spread,
    Toleration, limits,
};

/// What one task asks of its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Needs {
    requests: Resources,
    selector: Vec<Requirement>,
    affinity: Vec<Vec<Requirement>>,
    tolerations: Vec<Toleration>,
    annotations: Labels,
    pub(crate) relations: Option<Box<Relations>>,
    named: Option<Box<DeviceNeeds>>,
    pub(crate) flaw: Flaw,
}

impl Needs {
    /// Needs that any node meets.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for an amount of a resource. Less than 1 `gpu` is a share of one device.
    pub fn request(
        mut self,
        name: impl Into<Name>,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
    ) -> Self {
        let plain = self.named.as_mut().map_or(&mut self.requests, |named| &mut named.plain);
        plain.set(name.into(), amount, "requests", &mut self.flaw);
        if self.named.is_some() { self.with_named(|_| {}) } else { self }
    }

    /// Asks for some of the node's named devices.
    pub fn device(self, request: DeviceRequest) -> Self {
        self.with_named(|named| named.requests.push(request))
    }

    /// Adds a condition on its named devices together.
    pub fn device_rule(self, rule: DeviceRule) -> Self {
        self.with_named(|named| named.rules.push(rule))
    }

    /// Accepts only nodes with this label.
    pub fn select(self, key: impl Into<Name>, value: impl Into<Name>) -> Self {
        self.require(Requirement::one_of(key, [value]))
    }

    /// Accepts only nodes that meet this requirement.
    pub fn require(mut self, requirement: Requirement) -> Self {
        self.selector.push(requirement);
        self
    }

    /// Adds an affinity term. A node must meet all requirements of at least one term.
    pub fn affinity(mut self, term: impl IntoIterator<Item = Requirement>) -> Self {
        self.affinity.push(term.into_iter().collect());
        self
    }

    /// Adds a toleration, such as `"dedicated"` or `"team=ml:NoSchedule"`.
    pub fn tolerate(mut self, toleration: impl TryInto<Toleration, Error: Into<Invalid>>) -> Self {
        self.flaw.push(&mut self.tolerations, toleration, "tolerations");
        self
    }

    /// Takes a port of the node.
    pub fn port(self, port: Port) -> Self {
        self.relate(|relations| relations.ports.push(port))
    }

    /// Gives the task a tag, by which its own and other tasks' rules of affinity and spread count it.
    pub fn tag(self, tag: impl Into<Name>) -> Self {
        let tag = tag.into();
        self.relate(|relations| {
            if let Err(at) = relations.tags.binary_search(&tag) {
                relations.tags.insert(at, tag);
            }
        })
    }

    /// Accepts only nodes that agree on `label` with the node of a task that has `tag`.
    ///
    /// While there is no such task, one that has the tag itself may take any node that has the label.
    pub fn near(self, tag: impl Into<Name>, label: impl Into<Name>) -> Self {
        self.relate(|relations| relations.near.push(Peers::new(tag, label)))
    }

    /// Keeps the task and those that have `tag` off nodes that agree on `label`, whichever comes first.
    pub fn apart_from(self, tag: impl Into<Name>, label: impl Into<Name>) -> Self {
        self.relate(|relations| relations.apart.push(Peers::new(tag, label)))
    }

    /// Accepts only nodes on which the task keeps a spread even.
    pub fn spread(self, spread: Spread) -> Self {
        self.relate(|relations| relations.spreads.push(spread.into()))
    }

    /// Prefers nodes that meet all requirements of a term. Weights add up, and a negative one avoids.
    pub fn prefer_nodes(self, weight: i32, term: impl IntoIterator<Item = Requirement>) -> Self {
        self.relate(|relations| relations.preferred_nodes.push((weight, term.into_iter().collect())))
    }

    /// Gives a node `weight` for each task with `tag` whose node agrees with it on `label`. A negative one avoids.
    pub fn prefer_near(self, weight: i32, tag: impl Into<Name>, label: impl Into<Name>) -> Self {
        self.relate(|relations| relations.preferred_peers.push((weight, Peers::new(tag, label))))
    }

    /// Attaches host data for plugins to read.
    pub fn annotate(mut self, key: impl Into<Name>, value: impl Into<Name>) -> Self {
        self.annotations.set(key.into(), value.into());
        self
    }

    /// The resources asked for, with the least that its named devices count as.
    #[inline]
    pub fn requests(&self) -> &Resources {
        &self.requests
    }

    /// The resources asked for by [`Needs::request`] alone.
    #[inline]
    pub fn plain_requests(&self) -> &Resources {
        self.named.as_ref().map_or(&self.requests, |named| &named.plain)
    }

    /// The requests for named devices.
    #[inline]
    pub fn device_requests(&self) -> &[DeviceRequest] {
        self.named.as_ref().map_or(&[], |named| &named.requests)
    }

    /// The conditions on its named devices together.
    #[inline]
    pub fn device_rules(&self) -> &[DeviceRule] {
        self.named.as_ref().map_or(&[], |named| &named.rules)
    }

    /// The resource that its devices count as, with the least amount: `gpu`, or else that of its first request.
    #[inline]
    pub fn main_devices(&self) -> Option<(&Name, Quantity)> {
        self.requests.devices().or_else(|| {
            let resource = self.device_requests().iter().find_map(|request| request.resource.as_ref())?;
            Some((resource, self.requests.get(resource)))
        })
    }

    /// Whether named devices could count as more than it asks for: a whole GPU, say, where a half would do.
    #[doc(hidden)]
    pub fn may_have_surplus(&self) -> bool {
        let is_fraction = |(_, amount): (&Name, Quantity)| amount < crate::devices::whole();
        self.plain_requests().devices().is_some_and(is_fraction)
            || self.device_requests().iter().any(DeviceRequest::may_have_surplus)
    }

    pub(crate) fn most_surplus(&self) -> Option<i64> {
        self.named.as_ref()?.most_surplus
    }

    pub(crate) fn with_most_surplus(&self, thousandths: i64) -> Self {
        self.clone().with_named(|named| named.most_surplus = Some(thousandths))
    }

    /// The requirements that a node must all meet.
    pub fn selector(&self) -> &[Requirement] {
        &self.selector
    }

    /// The affinity terms. If there are any, a node must meet one of them.
    pub fn affinity_terms(&self) -> &[Vec<Requirement>] {
        &self.affinity
    }

    /// The tolerations.
    pub fn tolerations(&self) -> &[Toleration] {
        &self.tolerations
    }

    /// The host's data.
    pub fn annotations(&self) -> &Labels {
        &self.annotations
    }

    /// Checks the needs as submitting them would.
    ///
    /// # Errors
    /// Names the first bad field.
    pub fn check(&self) -> Result<(), Invalid> {
        self.flaw.check()?;
        self.requests.check("requests")?;
        self.named.as_deref().map_or(Ok(()), DeviceNeeds::check)?;
        self.plain_requests().check_devices("requests", true)?;
        self.annotations.check("annotations")?;
        self.relations.as_deref().map_or(Ok(()), Relations::check)?;
        limits::at_most(limits::ENTRIES, self.selector.len(), "selector")?;
        limits::at_most(
            limits::ENTRIES,
            self.affinity.iter().map(|term| term.len().max(1)).sum(),
            "affinity",
        )?;
        limits::at_most(limits::ENTRIES, self.tolerations.len(), "tolerations")
    }

    fn with_named(mut self, change: impl FnOnce(&mut DeviceNeeds)) -> Self {
        let plain = || Box::new(DeviceNeeds { plain: self.requests.clone(), ..DeviceNeeds::default() });
        let named = self.named.get_or_insert_with(plain);
        change(named);
        // Past the limit it is refused anyway, and adding up after each would take quadratic time.
        if named.requests.len().max(named.rules.len()) <= limits::NAMED_DEVICES_PER_TASK {
            self.requests = named.least();
        }
        self
    }

    fn relate(mut self, change: impl FnOnce(&mut Relations)) -> Self {
        change(self.relations.get_or_insert_default());
        self
    }
}
