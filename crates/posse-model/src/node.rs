use crate::resources::Flaw;
use crate::{Invalid, Labels, Name, Quantity, Resources, Taint, limits};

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
}

impl Node {
    /// A node with no resources.
    pub fn new(name: impl Into<Name>) -> Self {
        let (resources, labels, taints, flaw) = Default::default();
        Self { name: name.into(), resources, labels, taints, cordoned: false, is_ready: true, flaw }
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
        self.resources.set(name.into(), amount, "resources", &mut self.flaw);
        self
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

    /// What tasks may use in all.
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
        self.resources.check_devices("resources", false)?;
        self.labels.check("labels")?;
        limits::at_most(limits::ENTRIES, self.taints.len(), "taints")
    }
}
