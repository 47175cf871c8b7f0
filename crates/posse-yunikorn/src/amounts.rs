//! Resources, as the wire and `queues.yaml` write them.

use std::collections::BTreeMap;

use posse::{Invalid, Quantity};

use crate::si;

/// The one resource that the wire counts in thousandths.
const VCORE: &str = "vcore";

/// In the wire's units.
pub(crate) type Amounts = BTreeMap<String, i64>;

impl<K: Into<String>> FromIterator<(K, i64)> for si::Resource {
    /// `vcore` is in thousandths of a core, and `memory` in bytes.
    fn from_iter<I: IntoIterator<Item = (K, i64)>>(amounts: I) -> Self {
        Self {
            resources: amounts
                .into_iter()
                .map(|(name, value)| (name.into(), si::Quantity { value }))
                .collect(),
        }
    }
}

pub(crate) fn each(resource: &Option<si::Resource>) -> impl Iterator<Item = (&String, i64)> {
    resource.iter().flat_map(|resource| &resource.resources).map(|(name, amount)| (name, amount.value))
}

/// A resource that is left out is 0.
pub(crate) fn fits(asked: &Option<si::Resource>, within: &Option<si::Resource>) -> bool {
    let held =
        |name| within.as_ref().and_then(|within| within.resources.get(name)).map_or(0, |held| held.value);
    each(asked).all(|(name, amount)| amount <= held(name))
}

pub(crate) fn quantity(name: &str, wire: i64) -> Result<Quantity, Invalid> {
    if name == VCORE { Quantity::from_thousandths(wire) } else { Quantity::try_from(wire) }
}

/// A quantity of `queues.yaml`, in the wire's units.
pub(crate) fn parse(name: &str, text: &str) -> Result<i64, Invalid> {
    let thousandths = text.parse::<Quantity>()?.thousandths();
    match name {
        VCORE => Ok(thousandths),
        _ if thousandths % 1000 == 0 => Ok(thousandths / 1000),
        _ => Err(Invalid::new(format!("only {VCORE} has fractions"))),
    }
}
