//! Amounts of resources. Most gangs are of a few sizes, so the page holds each distinct sum once.

use std::collections::{BTreeMap, HashMap};

use posse::{Name, PlacedTask, Resources};
use serde_json::{Value, json};

/// Thousandths by resource.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Sum(BTreeMap<Name, i128>);

impl Sum {
    pub(super) fn of_tasks<'a>(tasks: impl Iterator<Item = &'a PlacedTask>) -> Self {
        let mut sum = Self::default();
        for task in tasks {
            sum.add(task.uses(), 1);
        }
        sum
    }

    pub(super) fn add(&mut self, resources: &Resources, times: i128) {
        for (name, amount) in resources.iter() {
            *self.0.entry(name.clone()).or_default() += i128::from(amount.thousandths()) * times;
        }
    }
}

#[derive(Default)]
pub(super) struct AmountList {
    places: HashMap<Sum, usize>,
}

impl AmountList {
    /// The sum's place in the list.
    pub(super) fn place_of(&mut self, sum: Sum) -> usize {
        let next = self.places.len();
        *self.places.entry(sum).or_insert(next)
    }

    /// Each sum as pairs of a resource and an amount.
    pub(super) fn into_json(self) -> Value {
        let mut list = vec![Value::Null; self.places.len()];
        for (sum, place) in self.places {
            let pairs = sum.0.iter().map(|(name, thousandths)| json!([name, *thousandths as f64 / 1000.0]));
            list[place] = pairs.collect();
        }
        Value::Array(list)
    }
}
