//! Among sibling queues, the one whose waiting asks have the highest priority goes first.
//!
//! The partition counts the asks that it gives to posse, and a ledger counts those that are on nodes. So a queue
//! loses an ask's priority the moment that the ask is placed, and not only when the partition hears of it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use posse::plugin::{
    Contender, Context, Ledger, NodeId, Plugin, PluginResult, QueueOrder, QueueRank, Verdict,
};
use posse::{Name, Node, PlacedTask, TaskInfo};

use super::SharedRules;
use crate::queues::{parent_of, upward};

/// How many asks have each priority.
pub(crate) type Priorities = BTreeMap<i32, i64>;

/// A count of asks, by leaf.
#[derive(Clone, Default)]
pub(crate) struct SharedPriorities(Arc<Mutex<BTreeMap<Name, Priorities>>>);

impl SharedPriorities {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<Name, Priorities>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts more asks, or with a negative number fewer.
    pub(crate) fn count(&self, leaf: &Name, priority: i32, asks: i64) {
        let mut leaves = self.lock();
        let priorities = leaves.entry(leaf.clone()).or_default();
        let count = priorities.entry(priority).or_default();
        *count += asks;
        if *count == 0 {
            priorities.remove(&priority);
        }
        if priorities.is_empty() {
            leaves.remove(leaf);
        }
    }
}

struct Order {
    rules: SharedRules,
    offered: SharedPriorities,
    on_nodes: SharedPriorities,
}

pub(super) fn plugin(rules: SharedRules, offered: SharedPriorities) -> Plugin {
    let on_nodes = SharedPriorities::default();
    // The ledger only listens, so it judges no task.
    Plugin::new()
        .ledger(on_nodes.clone())
        .queue_order(Order { rules, offered, on_nodes })
        .only(|_| false)
        .self_contained()
}

impl Ledger for SharedPriorities {
    fn add(&mut self, task: &PlacedTask, _: &Node) {
        if !task.is_foreign() {
            self.count(task.gang().queue(), task.priority(), 1);
        }
    }

    fn remove(&mut self, task: &PlacedTask, _: &Node) {
        if !task.is_foreign() {
            self.count(task.gang().queue(), task.priority(), -1);
        }
    }

    fn check(&self, _: &Context<'_>, _: &TaskInfo, _: NodeId) -> Verdict {
        Verdict::Fits
    }
}

impl QueueOrder for Order {
    fn rank(&mut self, _: &Context<'_>, contender: &Contender<'_>) -> PluginResult<QueueRank> {
        let (queue, rules) = (contender.queue(), self.rules.read());
        let parent = parent_of(queue).and_then(|parent| rules.get(parent));
        if parent.is_some_and(|parent| !parent.is_priority_first) {
            return Ok(QueueRank::new(0.0));
        }
        let (leaves, on_nodes) = (self.offered.lock(), self.on_nodes.lock());
        let prefix = format!("{queue}.");
        let from_prefix = leaves.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        let below = from_prefix.take_while(|(leaf, _)| leaf.starts_with(&prefix));
        let shown = below.chain(leaves.get_key_value(queue)).filter_map(|(leaf, priorities)| {
            let placed = |priority| on_nodes.get(leaf).and_then(|placed| placed.get(priority)).unwrap_or(&0);
            let (highest, _) = priorities.iter().rfind(|(priority, asks)| *asks > placed(*priority))?;
            let path =
                upward(leaf).take_while(|path| path.len() >= queue.len()).filter_map(|path| rules.get(path));
            Some(path.fold(i64::from(*highest), |priority, queue| queue.shown_priority(priority)))
        });
        Ok(QueueRank::new(-shown.max().unwrap_or(0) as f64))
    }
}
