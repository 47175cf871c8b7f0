//! What the cluster has for its queues: the nodes that are not cordoned, less their foreign tasks, and what gangs use on the rest.

use posse_model::NodeId;
use posse_model::config::{PoolId, Pools, Settings};

use super::{Accounts, Amounts, Dimension, QueueId};

/// What a node brings to the totals.
#[derive(Default)]
pub(crate) struct NodeAmounts {
    /// What it has for gangs or, if it is cordoned or overfull, what they use.
    pub(crate) counted: Amounts,
    /// All that it has.
    pub(crate) capacity: Amounts,
}

#[derive(Default)]
pub(super) struct Totals {
    /// What each node adds, and whether it has the resource at all.
    nodes: Vec<Box<[(Dimension, i128, bool)]>>,
    /// How many nodes have each dimension.
    holders: Vec<u32>,
    /// The configured amount of each cluster resource.
    pub(super) counts: Amounts,
    version: u64,
    /// Whether a dimension got its first node, or lost its last.
    pub(super) have_holders_changed: bool,
}

impl Totals {
    pub(super) fn is_on_some_node(&self, dimension: Dimension) -> bool {
        self.holders.get(dimension.index()).is_some_and(|holders| *holders > 0)
    }
}

impl Accounts {
    #[inline]
    pub(crate) fn total(&self, dimension: Dimension) -> i128 {
        self[QueueId::ROOT].balance(dimension).map_or(0, |balance| balance.deserved)
    }

    /// What the nodes of a pool have of a resource, or those that are in none.
    pub(crate) fn total_in(&self, whole: Dimension, pool: PoolId, pools: &Pools) -> i128 {
        let of_pool = |pool| self.dimensions.in_pool(whole, pool).map_or(0, |part| self.total(part));
        match pool {
            PoolId::NONE => self.total(whole) - pools.ids().map(of_pool).sum::<i128>(),
            _ => of_pool(pool),
        }
    }

    /// Goes up whenever a total changes.
    #[inline]
    pub(crate) fn totals_version(&self) -> u64 {
        self.totals.version
    }

    pub(super) fn count_cluster_resources(&mut self, settings: &Settings) {
        for (name, amount) in &settings.resources {
            let Some(dimension) = self.dimensions.find(name) else { continue };
            self.totals.counts.add(dimension, amount.thousandths().into());
            self.queues[QueueId::ROOT.0].balance_mut(dimension).deserved = amount.thousandths().into();
        }
    }

    /// Counts a node as it is now, in place of what it was.
    pub(crate) fn count_node(&mut self, node: NodeId, NodeAmounts { counted, capacity }: &NodeAmounts) {
        let mut either = counted.clone();
        either.raise_to(capacity);
        let after: Box<[_]> =
            either.known().map(|(of, _)| (of, counted.get(of), capacity.get(of) > 0)).collect();
        if self.totals.nodes.len() <= node.index() {
            self.totals.nodes.resize(node.index() + 1, Box::default());
        }
        let before = std::mem::replace(&mut self.totals.nodes[node.index()], after.clone());
        if before == after {
            return;
        }
        for (contribution, sign) in [(after, 1), (before, -1)] {
            for (dimension, amount, is_holder) in contribution {
                let balance = self.queues[QueueId::ROOT.0].balance_mut(dimension);
                (balance.deserved, balance.is_stale) = (balance.deserved + amount * i128::from(sign), true);
                let holders = &mut self.totals.holders;
                holders.resize(holders.len().max(dimension.index() + 1), 0);
                let had_some = holders[dimension.index()] > 0;
                holders[dimension.index()] =
                    holders[dimension.index()].wrapping_add_signed(sign * i32::from(is_holder));
                self.totals.have_holders_changed |= had_some != (holders[dimension.index()] > 0);
            }
        }
        self.totals.version += 1;
        self.version += 1;
        self.note_relief(QueueId::ROOT);
    }
}
