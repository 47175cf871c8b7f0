//! Keeps a node in use that holds more of one resource than it has, as when a busy GPU fails.
//!
//! posse places nothing on such a node, and YuniKorn places whatever does not ask for that resource. So posse is told
//! that the node has exactly as much as is in use, until that is no more than it really has.

use std::collections::BTreeSet;

use posse::{Change, Name, Running};

use super::Partition;
use super::ask::needs_of;
use super::nodes::KnownNode;
use crate::amounts::{Amounts, each};

impl Partition {
    /// Adds the applications whose asks have to be told to posse again to `touched`.
    pub(super) fn follow_overbooking(&mut self, touched: &mut BTreeSet<u64>) {
        let suspects: Vec<Name> = self.cx.unsettled_nodes.union(&self.cx.overbooked_nodes).cloned().collect();
        self.cx.overbooked_nodes.clear();
        for id in suspects {
            let Some(node) = self.cx.nodes.get(&id) else { continue };
            let mut capacity = node.capacity();
            for (name, used) in self.usage(node) {
                if used > capacity.get(&name).copied().unwrap_or(0) {
                    capacity.insert(name, used);
                    self.cx.overbooked_nodes.insert(id.clone());
                }
            }
            if capacity != node.told_capacity
                && let Err(cause) = self.tell_capacity(&id, capacity)
            {
                tracing::debug!(node = %id, "it takes no ask while it holds more than it has: {cause}");
            }
        }
        for id in std::mem::take(&mut self.cx.nodes_with_fewer_devices) {
            self.book_again(&id, touched);
        }
    }

    fn usage(&self, node: &KnownNode) -> Amounts {
        let asks =
            node.asks.iter().filter_map(|(serial, number)| self.applications.get(serial)?.asks.get(number));
        let mut usage = Amounts::new();
        for (name, amount) in asks.map(|ask| &ask.resource).chain(node.foreign.values()).flat_map(each) {
            let sum = usage.entry(name.clone()).or_default();
            *sum = sum.saturating_add(amount);
        }
        usage
    }

    /// posse may have booked an allocation on a device that has gone, so all are taken off the node and put back.
    fn book_again(&mut self, id: &Name, touched: &mut BTreeSet<u64>) {
        let Some(node) = self.cx.nodes.get(id) else { return };
        let (asks, foreign) = (node.asks.clone(), node.foreign.clone());
        for (serial, number) in asks {
            self.applications.get_mut(&serial).into_iter().for_each(|own| own.withdraw(number, &mut self.cx));
            touched.insert(serial);
        }
        self.cx.changes.extend(foreign.keys().map(Change::remove_foreign));
        for (key, resource) in foreign {
            self.cx.changes.push(Change::upsert_foreign(
                key,
                needs_of(&resource).unwrap_or_default(),
                Running::on(id),
            ));
        }
    }
}
