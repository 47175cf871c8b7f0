use crate::{Labels, Name};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Test {
    OneOf(Vec<Name>),
    Exists,
    Above(i64),
    Below(i64),
}

/// A condition on one label of a node, with the meaning that Kubernetes gives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    key: Name,
    pub(crate) test: Test,
    negated: bool,
}

impl Requirement {
    /// The label has one of these values.
    pub fn one_of<V: Into<Name>>(key: impl Into<Name>, values: impl IntoIterator<Item = V>) -> Self {
        let mut values: Vec<Name> = values.into_iter().map(Into::into).collect();
        values.sort_unstable();
        values.dedup();
        Self { key: key.into(), test: Test::OneOf(values), negated: false }
    }

    /// The label has none of these values, or is absent.
    pub fn none_of<V: Into<Name>>(key: impl Into<Name>, values: impl IntoIterator<Item = V>) -> Self {
        Self { negated: true, ..Self::one_of(key, values) }
    }

    /// The label is there, with any value.
    pub fn exists(key: impl Into<Name>) -> Self {
        Self { key: key.into(), test: Test::Exists, negated: false }
    }

    /// The label is not there.
    pub fn absent(key: impl Into<Name>) -> Self {
        Self { negated: true, ..Self::exists(key) }
    }

    /// The label is a whole number above `bound`.
    pub fn above(key: impl Into<Name>, bound: i64) -> Self {
        Self { key: key.into(), test: Test::Above(bound), negated: false }
    }

    /// The label is a whole number below `bound`.
    pub fn below(key: impl Into<Name>, bound: i64) -> Self {
        Self { key: key.into(), test: Test::Below(bound), negated: false }
    }

    /// The label that is tested.
    pub fn key(&self) -> &Name {
        &self.key
    }

    /// The values of which the label has to have one, if it was made by [`Requirement::one_of`].
    pub fn values(&self) -> Option<&[Name]> {
        self.listed().filter(|_| !self.negated)
    }

    /// Whether a node with these labels meets it.
    pub fn is_met_by(&self, labels: &Labels) -> bool {
        labels.get(&self.key).map_or(self.negated, |value| self.accepts(value))
    }

    /// In few words, for a reason.
    pub(crate) fn describe(&self) -> String {
        let (key, not) = (&self.key, if self.negated { "!" } else { "" });
        match &self.test {
            Test::OneOf(values) => format!("{key}{not}={}", values.join("|")),
            Test::Exists => format!("{not}{key}"),
            Test::Above(bound) => format!("{key}>{bound}"),
            Test::Below(bound) => format!("{key}<{bound}"),
        }
    }

    /// Whether the nodes that pass are those for which [`Self::picks`] is false.
    pub(crate) fn is_negated(&self) -> bool {
        self.negated
    }

    /// The values to look up in an index, where the test lists them.
    pub(crate) fn listed(&self) -> Option<&[Name]> {
        match &self.test {
            Test::OneOf(values) => Some(values),
            _ => None,
        }
    }

    /// Whether a node whose label has this value passes.
    pub(crate) fn accepts(&self, value: &str) -> bool {
        self.picks(value) != self.negated
    }

    pub(crate) fn picks(&self, value: &str) -> bool {
        match &self.test {
            Test::OneOf(values) => values.iter().any(|listed| listed == value),
            Test::Exists => true,
            Test::Above(bound) => value.parse().is_ok_and(|number: i64| number > *bound),
            Test::Below(bound) => value.parse().is_ok_and(|number: i64| number < *bound),
        }
    }
}
