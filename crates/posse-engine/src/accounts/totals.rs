//! What the cluster has for its queues: what gangs use, and what is free on the nodes that are not cordoned.

use posse_model::NodeId;
use posse_model::config::PoolId;

use super::{Accounts, Amounts, Dimension, QueueId};
use crate::record::board::Board;

#[derive(Default)]
pub(super) struct Totals {
    /// What each node adds, and whether it has the resource at all.
    nodes: Vec<Box<[(Dimension, i128, bool)]>>,
    /// How many nodes have each dimension.
    holders: Vec<u32>,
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
    pub(crate) fn total_in(&self, whole: Dimension, pool: PoolId, board: &Board) -> i128 {
        let of_pool = |pool| self.dimensions.in_pool(whole, pool).map_or(0, |part| self.total(part));
        match pool {
            PoolId::NONE => self.total(whole) - board.pools.config.ids().map(of_pool).sum::<i128>(),
            _ => of_pool(pool),
        }
    }

    /// Goes up whenever a total changes.
    #[inline]
    pub(crate) fn totals_version(&self) -> u64 {
        self.totals.version
    }

    /// Counts a node as it is now, in place of what it was.
    pub(crate) fn count_node(&mut self, node: NodeId, board: &Board) {
        let after = self.contribution(node, board);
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

    fn contribution(&self, id: NodeId, board: &Board) -> Box<[(Dimension, i128, bool)]> {
        let (store, pool) = (&board.store, [board.pools.of(id)]);
        let Some(node) = store.shared_node(id) else { return Box::default() };
        let (mut amounts, mut capacity) = (Amounts::default(), Amounts::default());
        for task in store.tasks_on(id).iter().filter(|task| board.is_charged(task)) {
            self.dimensions.charge(&mut amounts, task.needs().requests(), 1, &pool);
        }
        for (name, _) in node.resources().iter().filter(|_| !node.is_cordoned()) {
            self.dimensions.add(&mut amounts, name, store.column(name).free(id).thousandths().into(), &pool);
        }
        self.dimensions.charge(&mut capacity, node.resources(), 1, &pool);
        let mut either = amounts.clone();
        either.raise_to(&capacity);
        either
            .known()
            .map(|(dimension, _)| (dimension, amounts.get(dimension), capacity.get(dimension) > 0))
            .collect()
    }
}
