//! What each queue deserves. A parent's share is divided only when someone asks, and only if it could have changed.

use posse_model::Name;
use posse_plugin::host::{self, ContenderFacts};
use posse_plugin::{Contender, Share};
use smallvec::SmallVec;

use super::amounts::total;
use super::water::{Sibling, fill};
use super::{Account, Accounts, QueueId, UserOrGroup};

impl Accounts {
    /// Makes the shares of a queue and of its children current. The result changes whenever the children's do.
    pub(crate) fn divide(&mut self, queue: QueueId) -> u64 {
        if let Some(parent) = self[queue].parent {
            self.divide(parent);
        }
        self.divide_own(queue);
        self[queue].division
    }

    /// Makes every share current.
    pub(crate) fn divide_all(&mut self) {
        // Parents come before their children.
        for queue in (0..self.queues.len()).map(QueueId) {
            if !self[queue].children.is_empty() {
                self.divide_own(queue);
            }
        }
    }

    /// Divides a share that is current among the queue's children.
    #[inline]
    fn divide_own(&mut self, queue: QueueId) {
        for at in 0..self[queue].balances.len() {
            if std::mem::take(&mut self.queues[queue.0].balances[at].is_stale) {
                self.divide_balance(queue, at);
            }
        }
    }

    fn divide_balance(&mut self, queue: QueueId, at: usize) {
        let (dimension, amount) = (self[queue].balances[at].dimension, self[queue].balances[at].deserved);
        let (mut places, mut siblings) = (SmallVec::<[_; 16]>::new(), SmallVec::<[_; 16]>::new());
        for child in &self[queue].children {
            let Ok(at) = self[*child].find(dimension) else { continue };
            let bounds = self[*child].balances[at].outward();
            places.push((*child, at));
            siblings.push(Sibling {
                weight: self[*child].settings.weight.into(),
                floor: bounds.floor,
                ceiling: bounds.ceiling,
            });
        }
        for ((child, at), share) in places.into_iter().zip(fill(amount.max(0), &siblings)) {
            let balance = &mut self.queues[child.0].balances[at];
            if std::mem::replace(&mut balance.deserved, share) != share {
                balance.is_stale = true;
                self.queues[queue.0].division += 1;
            }
        }
    }

    /// Shows a queue, or one user in it, as queue orders see it.
    pub(crate) fn show<T>(
        &self,
        queue: QueueId,
        user: Option<&Name>,
        to: impl FnOnce(&Contender<'_>) -> T,
    ) -> T {
        let account = &self[queue];
        let tally = user.map(|user| account.tallies.get(&UserOrGroup::User(user.clone())));
        let balances =
            account.balances.iter().filter(|balance| balance.below.usage > 0 || balance.below.ceiling > 0);
        let shares: SmallVec<[Share<'_>; 8]> = balances
            .filter_map(|balance| {
                let dimension = balance.dimension;
                let usage = tally
                    .map_or(balance.below.usage, |tally| tally.map_or(0, |tally| tally.usage.get(dimension)));
                let amounts = [
                    usage,
                    balance.deserved,
                    balance.outward().ceiling,
                    self.total(dimension),
                    balance.below.ceiling,
                ]
                .map(total);
                Some(host::share(self.dimensions.name(dimension)?, amounts))
            })
            .collect();
        to(&ContenderFacts {
            queue: &account.name,
            user,
            weighted_part: self.weighted_part(queue),
            shares: &shares,
        }
        .into())
    }

    fn weighted_part(&self, queue: QueueId) -> f64 {
        let part = |account: &Account| {
            let weight = u64::from(account.settings.weight);
            Some(
                weight as f64
                    / (self[account.parent?].busy_weights + weight * u64::from(account.gangs == 0)) as f64,
            )
        };
        self.path(queue).filter_map(|queue| part(&self[queue])).product()
    }

    /// Whether a user runs anything in a leaf whose users take turns.
    pub(crate) fn has_user(&self, queue: QueueId, user: &Name) -> bool {
        self.splits_users
            && self[queue].children.is_empty()
            && self[queue].tallies.contains_key(&UserOrGroup::User(user.clone()))
    }
}
