//! Quotas that are valid, and still cannot do what they seem to be meant for.

use posse_input::{advice, printable};
use posse_model::Name;

use super::amounts::total;
use super::{Accounts, Dimension, QueueId};
use crate::api::Warning;

/// Each warning compares a name with that of every resource, so their number is bounded.
const MAX_WARNINGS: usize = 100;
const MAX_NAME_BYTES: usize = 80;

impl Accounts {
    /// Whether [`Accounts::warnings`] may have changed since this was last asked.
    pub(crate) fn has_new_warnings(&mut self) -> bool {
        std::mem::take(&mut self.totals.have_holders_changed)
    }

    /// Quotas on resources that no node has. A cluster with no resources at all draws none.
    pub(crate) fn warnings(&self) -> Vec<(QueueId, Warning)> {
        let exists = |of| self.totals.is_on_some_node(of) || self.dimensions.is_cluster_resource(of);
        let choices: Vec<&Name> =
            self.dimensions.all().filter(|(of, _)| exists(*of)).map(|(_, name)| name).collect();
        let mut warnings = Vec::new();
        if !self.dimensions.all().any(|(of, _)| self.totals.is_on_some_node(of)) {
            return warnings;
        }
        for queue in self.ids() {
            for (keys, quota) in self[queue].settings.quotas() {
                let absent = quota.keys().filter(|name| !self.dimensions.find(name).is_some_and(exists));
                for name in absent.take(MAX_WARNINGS - warnings.len()) {
                    let is_elsewhere = |part: Dimension| exists(self.dimensions.whole(part));
                    let advice = match self.dimensions.find(name).is_some_and(is_elsewhere) {
                        true => "no node with that resource matches the pool's selector".to_owned(),
                        false => advice(name, &choices),
                    };
                    let (field, shown) =
                        (printable(&keys.join("."), MAX_NAME_BYTES), printable(name, MAX_NAME_BYTES));
                    let text = format!("its {field} names `{shown}`, which no node has; {advice}");
                    warnings.push((queue, Warning { resource: name.clone(), text }));
                }
            }
        }
        warnings
    }

    /// Held guarantees that add up to more than there is. Every share has to be current.
    pub(super) fn unmet_guarantees(&self) -> impl Iterator<Item = (QueueId, Warning)> {
        let balances =
            self.ids().flat_map(|queue| self[queue].balances.iter().map(move |balance| (queue, balance)));
        let exists = |of| self.totals.is_on_some_node(of) || self.dimensions.is_cluster_resource(of);
        balances.filter(move |(_, balance)| exists(balance.dimension)).filter_map(|(queue, balance)| {
            let (resource, below) = (self.dimensions.name(balance.dimension)?.clone(), balance.below);
            let shown = printable(&resource, MAX_NAME_BYTES);
            let text = if below.claim - below.usage > balance.capability {
                format!("the guarantees below it hold back more {shown} than its capability lets them use")
            } else if balance.deserved < balance.held {
                format!(
                    "its guarantee of {shown} cannot be met: there is {:#} for it",
                    total(balance.deserved)
                )
            } else {
                return None;
            };
            Some((queue, Warning { resource, text }))
        })
    }
}
