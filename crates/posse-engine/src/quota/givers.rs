//! Which queues could give room back for the sake of another's share.

use super::{Accounts, Amounts, QueueId};

/// A queue *could give* if it uses more than it deserves, and so does each queue down to a leaf that has work to evict.
/// This holds until the accounts change.
#[derive(Default)]
pub(crate) struct Givers {
    /// 1 for each resource that such a leaf has too much of, in the whole cluster or in some pool.
    resources: Amounts,
    /// By queue: whether it could give, and how many of its children could.
    queues: Vec<(bool, u32)>,
}

impl Accounts {
    /// Makes every share current, and finds who is above theirs.
    pub(crate) fn givers(&mut self) -> Givers {
        let mut givers = Givers::default();
        if !self.has_contenders() || self.evictable_priorities.is_empty() {
            return givers;
        }
        self.divide_all();
        givers.queues.resize(self.queues.len(), (false, 0));
        // Children come after their parents.
        for (at, account) in self.queues.iter().enumerate().rev() {
            let has_own_work = !account.evictable.is_empty() && account.settings.reclaimable;
            let Some(parent) = account.parent.filter(|_| has_own_work || givers.queues[at].1 > 0) else {
                continue;
            };
            for balance in account.balances.iter().filter(|of| of.below.usage > of.deserved) {
                givers.queues[at].0 = true;
                let whole = self.dimensions.whole(balance.dimension);
                if has_own_work {
                    givers.resources.add(whole, 1 - givers.resources.get(whole));
                }
            }
            givers.queues[parent.0].1 += u32::from(givers.queues[at].0);
        }
        givers
    }
}

impl Givers {
    pub(crate) fn is_empty(&self) -> bool {
        self.resources.is_empty()
    }

    /// Whether a side of `taker` would end within its share, and has a sibling that could give.
    pub(crate) fn could_give(&self, accounts: &Accounts, taker: QueueId, ask: &Amounts) -> bool {
        let ends_within =
            |queue: &QueueId| ask.iter().all(|(of, amount)| accounts.excess(*queue, of) + amount <= 0);
        let has_giving_sibling = |queue: QueueId| {
            let giving = |parent: QueueId| self.queues[parent.0].1;
            accounts[queue].parent.is_some_and(|parent| giving(parent) > self.queues[queue.0].0.into())
        };
        ask.iter().any(|(of, _)| self.resources.get(of) > 0)
            && accounts.path(taker).take_while(ends_within).any(has_giving_sibling)
    }
}
