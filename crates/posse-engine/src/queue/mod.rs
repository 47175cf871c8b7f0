//! One leaf queue's gangs, and the order in which they get their turn.

mod catalog;
mod instances;
mod log;
mod task_ranks;

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use posse_model::{Name, Time};
use posse_plugin::QueuedGang;

pub use catalog::Catalog;
pub(crate) use catalog::Orders;
pub(crate) use log::{Barrier, QueueEntry, Standing, Turn};
pub use log::{QueueLog, Report};
pub(crate) use task_ranks::TaskRanks;

use crate::ids::GangId;
use instances::{Instances, OrderFailures, Ranked};

/// A gang that the queue has to remember: any, if an order has state, and otherwise one that an order failed on.
struct QueueMember {
    id: GangId,
    gang: QueuedGang,
    failures: OrderFailures,
    /// `None` unless it waits.
    ranked: Option<Ranked>,
    due: Option<Time>,
}

/// The rules of one leaf queue. It knows no nodes and no clock.
pub struct Queue {
    instances: Instances,
    /// By number.
    members: BTreeMap<u64, QueueMember>,

    /// The gangs that keep those behind them waiting, with the plugin that says so.
    blockers: BTreeMap<Turn, Name>,
    timers: BTreeSet<(Time, u64)>,
}

/// The members that one piece of news concerns.
#[derive(Default)]
struct Pass {
    to_rank: BTreeSet<u64>,
    to_report: BTreeSet<u64>,
}

impl Queue {
    /// A queue with no gangs.
    pub fn new(name: Name) -> Self {
        Self {
            instances: Instances::new(name, Arc::default()),
            members: BTreeMap::new(),
            blockers: BTreeMap::new(),
            timers: BTreeSet::new(),
        }
    }

    /// Follows the record's log.
    pub fn follow(&mut self, log: QueueLog, now: Time) -> Report {
        self.instances.now = now;
        if let Some(orders) = log.orders.filter(|orders| *orders != self.instances.orders) {
            self.replace_orders(orders, now);
        }
        let (mut pass, mut gangs) = (Pass::default(), Vec::with_capacity(log.entries.len()));

        log.entries.into_iter().for_each(|entry| self.enter(entry, &mut pass, &mut gangs));
        while let Some((_, number)) = self.timers.first().copied().filter(|(time, _)| *time <= now) {
            self.timers.pop_first();
            self.members.get_mut(&number).into_iter().for_each(|member| self.instances.retry(member));
            pass.to_rank.insert(number);
        }
        self.rank(&mut pass);

        gangs.extend(
            pass.to_report
                .iter()
                .filter_map(|number| self.members.get(number))
                .map(|member| (member.id, member.ranked.clone().map_or(Standing::Settled, standing))),
        );
        if !self.instances.orders.has_state {
            pass.to_report.into_iter().for_each(|number| self.forget_if_well(number));
        }
        let next_timer = self.timers.first().map(|(time, _)| *time);
        let barrier = self
            .blockers
            .first_key_value()
            .map(|(turn, plugin)| Barrier { turn: turn.clone(), plugin: plugin.clone() });
        Report {
            queue: self.instances.queue.clone(),
            gangs,
            barrier,
            failed: std::mem::take(&mut self.instances.failed),
            next_due: next_timer.into_iter().chain(self.instances.next_due()).min(),
        }
    }

    /// The record logs every gang anew for the new orders.
    fn replace_orders(&mut self, orders: Arc<Orders>, now: Time) {
        for member in self.members.values_mut() {
            self.instances.tell(Some(&member.gang), None, &mut member.failures);
        }
        *self = Self {
            instances: Instances::new(self.instances.queue.clone(), orders),
            ..Self::new(Name::default())
        };
        self.instances.now = now;
    }

    fn enter(&mut self, entry: QueueEntry, pass: &mut Pass, gangs: &mut Vec<(GangId, Standing)>) {
        let (id, number, gang) = match entry {
            QueueEntry::Live(id, gang) => (id, gang.number(), Some(gang)),
            QueueEntry::Gone(id, number) => (id, number, None),
        };
        let (before, mut failures) = match self.remove(number) {
            Some(member) => (Some(member.gang), member.failures),
            None => (None, OrderFailures::default()),
        };
        self.instances.tell(before.as_ref(), gang.as_ref(), &mut failures);
        let Some(gang) = gang else { return gangs.push((id, Standing::Settled)) };
        if !self.instances.orders.has_state {
            let ranked = self.instances.rank(&gang, &mut failures);
            if ranked.hold.is_none() {
                return gangs.push((id, standing(ranked)));
            }
        }
        self.members.insert(number, QueueMember { id, gang, failures, ranked: None, due: None });
        pass.to_rank.insert(number);
        pass.to_report.insert(number);
    }

    fn rank(&mut self, pass: &mut Pass) {
        let is_renewed = self.instances.renew(&mut self.members);
        pass.to_rank.extend(self.instances.take_reranks());
        if is_renewed {
            pass.to_rank.extend(self.members.keys());
        }
        for number in std::mem::take(&mut pass.to_rank) {
            let Some(mut member) = self.remove(number) else { continue };
            let ranked =
                member.gang.is_waiting().then(|| self.instances.rank(&member.gang, &mut member.failures));
            if ranked != member.ranked {
                pass.to_report.insert(number);
            }
            self.insert(QueueMember { ranked, ..member });
        }
        // What an order asks for from `rank` is dropped, or it might never finish.
        self.instances.take_reranks();
    }

    fn insert(&mut self, mut member: QueueMember) {
        let number = member.gang.number();
        if let Some(ranked) = &member.ranked {
            self.blockers.extend(ranked.blocks.clone().map(|plugin| (ranked.turn.clone(), plugin)));
        }
        member.due = member
            .ranked
            .as_ref()
            .and_then(|ranked| ranked.until)
            .into_iter()
            .chain(member.failures.due())
            .min();
        self.timers.extend(member.due.map(|time| (time, number)));
        self.members.insert(number, member);
    }

    #[inline]
    fn remove(&mut self, number: u64) -> Option<QueueMember> {
        let member = self.members.remove(&number)?;
        if let Some(ranked) = &member.ranked {
            self.blockers.remove(&ranked.turn);
        }
        member.due.map(|time| self.timers.remove(&(time, number)));
        Some(member)
    }

    /// The allocator places gangs without telling a queue that has no state, so it keeps none that may be placed.
    fn forget_if_well(&mut self, number: u64) {
        if self
            .members
            .get(&number)
            .is_some_and(|member| member.ranked.as_ref().is_none_or(|ranked| ranked.hold.is_none()))
        {
            self.remove(number);
        }
    }
}

fn standing(ranked: Ranked) -> Standing {
    ranked.hold.map_or(Standing::Ready(ranked.turn, ranked.task_ranks), Standing::Held)
}
