//! Which queues could give room back for the sake of another's share.

use super::{Accounts, Amounts, QueueId};

/// Which gangs a queue could give. One on GPUs goes only for an excess of GPUs, and another for any excess.
#[derive(Clone, Copy, Default)]
struct Giving {
    on_gpus: u32,
    others: u32,
}

/// A queue *could give* if it uses more than it deserves, and so does each queue down to a leaf that has work to evict.
/// This holds until the accounts change.
#[derive(Default)]
pub(crate) struct Givers {
    /// 1 for each resource that such a leaf has too much of, in the whole cluster or in some pool.
    resources: Amounts,
    /// By queue: 1 for what it could give.
    own: Vec<Giving>,
    /// By queue: the sums of its children's.
    children: Vec<Giving>,
}

impl Accounts {
    /// Makes every share current, and finds who is above theirs.
    pub(crate) fn givers(&mut self) -> Givers {
        let mut givers = Givers::default();
        if !self.has_contenders() || self.evictable_priorities.is_empty() {
            return givers;
        }
        self.divide_all();
        givers.own.resize(self.queues.len(), Giving::default());
        givers.children.resize(self.queues.len(), Giving::default());
        // Children come after their parents.
        for (at, account) in self.queues.iter().enumerate().rev() {
            let has_own_work = !account.evictable.is_empty() && account.settings.reclaimable;
            let below = match has_own_work {
                true => Giving { on_gpus: 1, others: account.without_gpus },
                false => givers.children[at],
            };
            let Some(parent) = account.parent.filter(|_| below.on_gpus + below.others > 0) else { continue };
            let own = &mut givers.own[at];
            for balance in account.balances.iter().filter(|of| of.below.usage > of.deserved) {
                own.on_gpus |= u32::from(below.on_gpus > 0 && self.dimensions.is_gpu(balance.dimension));
                own.others |= u32::from(below.others > 0);
                let whole = self.dimensions.whole(balance.dimension);
                if has_own_work && self.may_be_main_in(QueueId(at), whole) {
                    givers.resources.add(whole, 1 - givers.resources.get(whole));
                }
            }
            givers.children[parent.0].on_gpus += own.on_gpus;
            givers.children[parent.0].others += own.others;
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
        let asks_for_gpus = ask.iter().any(|(of, _)| accounts.dimensions.is_gpu(of));
        let has_giving_sibling = |queue: QueueId| {
            accounts[queue].parent.is_some_and(|parent| {
                let (all, own) = (self.children[parent.0], self.own[queue.0]);
                (asks_for_gpus && all.on_gpus > own.on_gpus) || all.others > own.others
            })
        };
        ask.iter().any(|(of, _)| self.resources.get(of) > 0)
            && accounts.path(taker).take_while(ends_within).any(has_giving_sibling)
    }
}
