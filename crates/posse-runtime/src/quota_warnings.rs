//! Quotas that are valid, but that a capability higher in the tree keeps from being reached.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use posse_input::printable;
use posse_model::config::Queues;
use posse_model::{Name, Quantity, Total};

const MAX_NAME_BYTES: usize = 80;
const MAX_QUEUES_NAMED: usize = 8;

/// Guarantees of one resource, none of which is part of another.
#[derive(Default)]
struct Guarantees<'a> {
    thousandths: u128,
    count: usize,
    /// The first few by name, since a parent can have very many children.
    named: Vec<(&'a Name, Quantity)>,
}

impl<'a> Guarantees<'a> {
    fn one(queue: &'a Name, amount: Quantity) -> Self {
        Self { thousandths: Total::from(amount).thousandths(), count: 1, named: vec![(queue, amount)] }
    }

    fn add(&mut self, other: Self) {
        self.thousandths += other.thousandths;
        self.count += other.count;
        self.named.extend(other.named);
        self.named.sort_unstable();
        self.named.truncate(MAX_QUEUES_NAMED);
    }

    fn exceed(&self, amount: Quantity) -> bool {
        self.thousandths > Total::from(amount).thousandths()
    }

    fn listed(&self) -> String {
        let named = self.named.iter().map(|(queue, amount)| format!("`{}` {amount}", shown(queue)));
        let more =
            (self.count > self.named.len()).then(|| format!("and {} more", self.count - self.named.len()));
        named.chain(more).collect::<Vec<_>>().join(", ")
    }
}

/// Each warning with its queue. The tree has to be checked first, since a cycle has no end.
pub(crate) fn of(queues: &Queues) -> Vec<(Name, String)> {
    let mut warnings = guarantees_above_a_capability(queues);
    warnings.extend(capabilities_above_an_ancestors(queues));
    warnings
}

fn guarantees_above_a_capability(queues: &Queues) -> Vec<(Name, String)> {
    let mut deepest_first: Vec<_> = queues.iter().collect();
    deepest_first.sort_by_cached_key(|(name, _)| Reverse(queues.path(name).count()));
    let mut below: BTreeMap<&Name, BTreeMap<&Name, Guarantees<'_>>> = BTreeMap::new();
    let mut warnings = Vec::new();
    for (name, queue) in deepest_first {
        let mut sums = below.remove(name).unwrap_or_default();
        for (resource, capability) in &queue.capability {
            if let Some(sum) = sums.get(resource).filter(|sum| sum.exceed(*capability)) {
                let text = format!(
                    "the guarantees of {} below it add up to {}, which is more than its capability {capability}: {}",
                    shown(resource),
                    Total::from_thousandths(sum.thousandths),
                    sum.listed()
                );
                warnings.push((name.clone(), text));
            }
        }
        // A queue's guarantee includes those below it, so only the larger of the two counts higher up.
        for (resource, amount) in queue.guarantee.iter().filter(|(_, amount)| **amount > Quantity::ZERO) {
            if !sums.get(resource).is_some_and(|sum| sum.exceed(*amount)) {
                sums.insert(resource, Guarantees::one(name, *amount));
            }
        }
        if let Some(parent) = &queue.parent {
            let of_parent = below.entry(parent).or_default();
            sums.into_iter().for_each(|(resource, sum)| of_parent.entry(resource).or_default().add(sum));
        }
    }
    warnings
}

fn capabilities_above_an_ancestors(queues: &Queues) -> Vec<(Name, String)> {
    let mut warnings = Vec::new();
    for (name, queue) in queues.iter() {
        for (resource, own) in &queue.capability {
            let ancestors = queues.path(name).skip(1);
            let limits = ancestors.filter_map(|(name, above)| Some((name, above.capability.get(resource)?)));
            // The lowest is the one that binds.
            if let Some((ancestor, limit)) =
                limits.filter(|(_, limit)| *limit < own).min_by_key(|(_, limit)| *limit)
            {
                let (resource, ancestor) = (shown(resource), shown(ancestor));
                let text = format!(
                    "its capability of {resource}, {own}, is above the capability {limit} of `{ancestor}`"
                );
                warnings.push((name.clone(), text));
            }
        }
    }
    warnings
}

fn shown(name: &str) -> String {
    printable(name, MAX_NAME_BYTES)
}
