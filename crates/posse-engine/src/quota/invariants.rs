//! Holds accounts that have followed every change against ones that were counted from scratch.

use super::balance::Sums;
use super::{Account, Accounts, Dimension};

impl Accounts {
    pub(crate) fn check_against(&self, recounted: &Self, with_totals: bool) {
        for (own, fresh) in self.queues.iter().zip(&recounted.queues) {
            let name = &own.name;
            assert_eq!(sums(own), sums(fresh), "the sums of queue `{name}`");
            assert_eq!(own.tallies, fresh.tallies, "the users and groups of queue `{name}`");
            assert_eq!(
                (&own.evictable, &own.elastic),
                (&fresh.evictable, &fresh.elastic),
                "the evictable gangs of queue `{name}`"
            );
            let counts = |account: &Account| {
                (account.gangs, account.running, account.without_gpus, account.busy_weights)
            };
            assert_eq!(counts(own), counts(fresh), "the gangs of queue `{name}`");
        }
        assert_eq!(self.bookings, recounted.bookings);
        assert_eq!(self.evictable_priorities, recounted.evictable_priorities);
        if !with_totals {
            return;
        }
        for (dimension, name) in self.dimensions.all() {
            assert_eq!(self.total(dimension), recounted.total(dimension), "the total of {name}");
        }
    }
}

fn sums(account: &Account) -> Vec<(Dimension, Sums)> {
    let balances = account.balances.iter().filter(|balance| balance.below != Sums::ZERO);
    balances.map(|balance| (balance.dimension, balance.below)).collect()
}
