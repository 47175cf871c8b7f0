//! Pools: sets of nodes, such as those of one GPU model, whose resources have quotas of their own.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize, Serializer};

use crate::name::scalar_schema;
use crate::{Invalid, Name, Needs, Node, Requirement, limits};

/// A label's value, or a list of values of which any will do.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AnyOf(pub Vec<Name>);

impl<'de> Deserialize<'de> for AnyOf {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let values = if value.is_array() {
            posse_input::decode(&value)
        } else {
            posse_input::decode(&value).map(|one| vec![one])
        };
        values.map(Self).map_err(|invalid| de::Error::custom(invalid.cause()))
    }
}

scalar_schema!(AnyOf, {
    "description": "A value, or a list of values of which any will do.",
    "type": ["string", "integer", "boolean", "array"]
});

/// Nodes whose resources have quotas of their own, as `"pool/resource"`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// The labels of its nodes. A node is in the first pool that it matches.
    pub selector: BTreeMap<Name, AnyOf>,
}

impl Pool {
    fn holds(&self, node: &Node) -> bool {
        self.selector
            .iter()
            .all(|(key, values)| node.labels().get(key).is_some_and(|value| values.0.contains(value)))
    }

    /// Whether a node could be in the pool and meet all these requirements.
    fn agrees_with<'a>(&self, requirements: impl Iterator<Item = &'a Requirement> + Clone) -> bool {
        self.selector.iter().all(|(key, values)| {
            let on_key = requirements.clone().filter(|requirement| requirement.key() == key);
            values.0.iter().any(|value| on_key.clone().all(|requirement| requirement.accepts(value)))
        })
    }
}

/// A pool's place in the configuration, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId(pub u8);

impl PoolId {
    /// Stands for the nodes that are in no pool.
    pub const NONE: Self = Self(0);
}

/// The pools, in the order in which they were written.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "BTreeMap<Name, Pool>"))]
pub struct Pools(Vec<(Name, Pool)>);

impl Pools {
    /// Whether none is configured.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// [`PoolId::NONE`], and then every pool.
    #[inline]
    pub fn ids(&self) -> impl ExactSizeIterator<Item = PoolId> + use<> {
        (0..self.0.len() as u8 + 1).map(PoolId)
    }

    /// A pool's name.
    pub fn name(&self, pool: PoolId) -> Option<&Name> {
        self.0.get(usize::from(pool.0).checked_sub(1)?).map(|(name, _)| name)
    }

    /// The first pool that a node matches.
    pub fn of_node(&self, node: &Node) -> PoolId {
        PoolId(self.0.iter().position(|(_, pool)| pool.holds(node)).map_or(0, |at| at as u8 + 1))
    }

    /// Whether a task's selector and affinity leave it a node in the pool, going by the pools' labels alone.
    pub fn allows(&self, pool: PoolId, needs: &Needs) -> bool {
        let allows = |term: &[Requirement]| {
            let mut requirements = needs.selector().iter().chain(term);
            match usize::from(pool.0).checked_sub(1) {
                Some(at) => self.0[at].1.agrees_with(requirements),
                None => !requirements.any(|requirement| self.confines_to_pools(requirement)),
            }
        };
        match needs.affinity_terms() {
            [] => allows(&[]),
            terms => terms.iter().any(|term| allows(term)),
        }
    }

    fn confines_to_pools(&self, requirement: &Requirement) -> bool {
        let has_pool = |value: &Name| {
            let decides =
                |(key, values): (&Name, &AnyOf)| key == requirement.key() && values.0.contains(value);
            self.0.iter().any(|(_, pool)| pool.selector.iter().all(decides))
        };
        !requirement.is_negated() && requirement.listed().is_some_and(|values| values.iter().all(has_pool))
    }

    pub(super) fn select(&mut self, name: Name, key: Name, values: Vec<Name>) {
        let at = self.0.iter().position(|(known, _)| *known == name).unwrap_or(self.0.len());
        if at == self.0.len() {
            self.0.push((name, Pool::default()));
        }
        self.0[at].1.selector.insert(key, AnyOf(values));
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        limits::count_at_most(limits::POOLS, self.0.len())?;
        self.0.iter().try_for_each(|(name, pool)| {
            // Otherwise `nvidia.com/gpu` could be read as the `gpu` of a pool.
            let checked = match name.contains(['/', '.']) {
                true => Err(Invalid::new("a pool's name has no `/` and no `.`")),
                false => name.check().and(limits::at_most(limits::ENTRIES, pool.selector.len(), "selector")),
            };
            checked.map_err(|invalid| invalid.under(name))
        })
    }
}

impl Serialize for Pools {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, pool)| (name, pool)))
    }
}

impl<'de> Deserialize<'de> for Pools {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Pools {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of pools by name")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut table: A) -> Result<Self, A::Error> {
        while let Some(entry) = table.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
