//! Resources, as the wire and `queues.yaml` write them.

use std::collections::BTreeMap;

use posse::{Invalid, Quantity};

use crate::si;

/// The one resource that the wire counts in thousandths.
const VCORE: &str = "vcore";
const UNITS: [&str; 12] = ["k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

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

/// An amount in the wire's units, as `queues.yaml` would have it.
pub(crate) fn show(name: &str, wire: i64) -> String {
    quantity(name, wire).map_or_else(|_| wire.to_string(), |quantity| quantity.to_string())
}

/// A quantity of `queues.yaml`, in the wire's units. YuniKorn allows fewer forms than posse's own files do.
pub(crate) fn parse(name: &str, text: &str) -> Result<i64, Invalid> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim_start();
    if number.is_empty() || !unit.chars().all(char::is_alphabetic) {
        let shown = posse_input::printable(text, 40);
        return Err(Invalid::new(format!(
            "`{shown}` is not a whole number with an optional unit, such as 500m or 4Gi"
        )));
    }
    match unit {
        "m" if name != VCORE => return Err(Invalid::new(format!("only {VCORE} has fractions"))),
        "" | "m" => {}
        _ if UNITS.contains(&unit) => {}
        _ => return Err(Invalid::unknown("unit", unit, UNITS)),
    }
    let thousandths = format!("{number}{unit}").parse::<Quantity>()?.thousandths();
    Ok(if name == VCORE { thousandths } else { thousandths / 1000 })
}
