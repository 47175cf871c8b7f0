use crate::resources::Flaw;
use crate::{Invalid, Labels, Name, Quantity, Requirement, Resources, Toleration, limits};

/// What one task asks of its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Needs {
    requests: Resources,
    selector: Vec<Requirement>,
    affinity: Vec<Vec<Requirement>>,
    tolerations: Vec<Toleration>,
    annotations: Labels,
    flaw: Flaw,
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
        self.requests.set(name.into(), amount, "requests", &mut self.flaw);
        self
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

    /// Attaches host data for plugins to read.
    pub fn annotate(mut self, key: impl Into<Name>, value: impl Into<Name>) -> Self {
        self.annotations.set(key.into(), value.into());
        self
    }

    /// The resources asked for.
    #[inline]
    pub fn requests(&self) -> &Resources {
        &self.requests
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
        self.requests.check_devices("requests", true)?;
        self.annotations.check("annotations")?;
        limits::at_most(limits::ENTRIES, self.selector.len(), "selector")?;
        limits::at_most(
            limits::ENTRIES,
            self.affinity.iter().map(|term| term.len().max(1)).sum(),
            "affinity",
        )?;
        limits::at_most(limits::ENTRIES, self.tolerations.len(), "tolerations")
    }
}
