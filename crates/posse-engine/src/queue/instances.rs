//! One queue's copies of its ordering plugins. A call that fails costs only the gang that it was about.

use std::collections::BTreeMap;
use std::sync::Arc;

use posse_model::{Name, Time};
use posse_plugin::host::{self, GangFacts, Order, Ranking, Shielded, TaskFacts};
use posse_plugin::{OrderContext, PluginResult, QueuedGang};
use smallvec::SmallVec;

use super::catalog::OrderSetup;
use super::{Orders, QueueMember, TaskRanks, Turn};
use crate::api::Reason;
use crate::backoff::Backoff;

/// What the orders together say of a waiting gang.
#[derive(Clone, PartialEq)]
pub(super) struct Ranked {
    pub(super) turn: Turn,
    pub(super) task_ranks: Option<TaskRanks>,
    pub(super) hold: Option<Box<Reason>>,
    /// The plugin that keeps the gangs behind this one waiting.
    pub(super) blocks: Option<Name>,
    pub(super) until: Option<Time>,
}

struct OrderFailure {
    order: usize,
    text: String,
    /// False if it was `add` that failed. The order then hears no more of the gang until it is tried again.
    is_known: bool,
}

/// The orders that failed on one gang. They are not asked about it until it is due to be tried again.
#[derive(Default)]
pub(super) struct OrderFailures {
    list: Vec<OrderFailure>,
    backoff: Backoff,
    due: Time,
}

impl OrderFailures {
    pub(super) fn due(&self) -> Option<Time> {
        self.list.first().map(|_| self.due)
    }

    fn of(&self, order: usize) -> Option<&OrderFailure> {
        self.list.iter().find(|failure| failure.order == order)
    }

    fn add(&mut self, failure: OrderFailure, now: Time) {
        if self.list.is_empty() {
            self.due = now + self.backoff.next();
        }
        self.list.retain(|known| known.order != failure.order);
        self.list.push(failure);
    }
}

struct Instance {
    /// The failure, if it could not be cloned.
    order: Result<Shielded<Box<dyn Order>>, String>,
    /// Whether it has missed a change, so that it has to be replaced.
    is_wrong: bool,
    /// A new copy is told of every gang, so one is made at once only after a first failure.
    renews_from: Time,
    backoff: Backoff,
}

pub(super) struct Instances {
    pub(super) queue: Name,
    pub(super) orders: Arc<Orders>,
    instances: Vec<Instance>,
    /// The numbers of the gangs that an order wants ranked again.
    reranks: Vec<u64>,
    pub(super) now: Time,
    /// A name for each failure since the last report.
    pub(super) failed: Vec<Name>,
}

impl Instances {
    pub(super) fn new(queue: Name, orders: Arc<Orders>) -> Self {
        let make = |setup: &OrderSetup| {
            let order = setup.maker.make();
            Instance { is_wrong: order.is_err(), order, renews_from: Time::ZERO, backoff: Backoff::default() }
        };
        let instances = orders.list.iter().map(make).collect();
        Self { queue, orders, instances, reranks: Vec::new(), now: Time::ZERO, failed: Vec::new() }
    }

    pub(super) fn next_due(&self) -> Option<Time> {
        self.instances.iter().filter(|instance| instance.is_wrong).map(|instance| instance.renews_from).min()
    }

    pub(super) fn take_reranks(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.reranks)
    }

    /// Lets the orders that failed on a gang try it again, if that is due.
    pub(super) fn retry(&mut self, QueueMember { gang, failures, .. }: &mut QueueMember) {
        if failures.due <= self.now {
            for failure in std::mem::take(&mut failures.list).into_iter().filter(|failure| !failure.is_known)
            {
                self.tell_one(failure.order, None, Some(gang), failures);
            }
        }
    }

    /// Replaces the copies that have missed a change, and tells the new ones of every gang. True if there were any.
    pub(super) fn renew(&mut self, members: &mut BTreeMap<u64, QueueMember>) -> bool {
        let mut is_renewed = false;
        for at in 0..self.instances.len() {
            let instance = &mut self.instances[at];
            if instance.is_wrong && instance.renews_from <= self.now {
                instance.order = self.orders.list[at].maker.make();
                (instance.is_wrong, instance.renews_from) =
                    (instance.order.is_err(), self.now + instance.backoff.next());
                members
                    .values_mut()
                    .for_each(|member| self.tell_one(at, None, Some(&member.gang), &mut member.failures));
                is_renewed = true;
            }
        }
        is_renewed
    }

    #[inline]
    pub(super) fn tell(
        &mut self,
        before: Option<&QueuedGang>,
        after: Option<&QueuedGang>,
        failures: &mut OrderFailures,
    ) {
        if self.orders.has_state {
            (0..self.instances.len()).for_each(|at| self.tell_one(at, before, after, failures));
        }
    }

    fn tell_one(
        &mut self,
        at: usize,
        before: Option<&QueuedGang>,
        after: Option<&QueuedGang>,
        failures: &mut OrderFailures,
    ) {
        let Some(gang) = after.or(before).filter(|_| failures.of(at).is_none_or(|failure| failure.is_known))
        else {
            return;
        };
        if let Err(text) = self.call(at, gang, |order, cx| order.tell(cx, before, after)) {
            self.instances[at].is_wrong |= before.is_some();
            failures.add(OrderFailure { order: at, text, is_known: before.is_some() }, self.now);
        }
    }

    pub(super) fn rank(&mut self, gang: &QueuedGang, failures: &mut OrderFailures) -> Ranked {
        let turn = Turn { keys: SmallVec::new(), arrival: (gang.arrived(), gang.number()) };
        let mut ranked = Ranked { turn, task_ranks: None, hold: None, blocks: None, until: None };
        let (tasks, mut task_keys) = (&GangFacts::of(gang).tasks, Vec::new());
        for at in 0..self.instances.len() {
            if self.orders.list[at].is_of_tasks && tasks.is_empty() {
                continue;
            }
            let ranking = self.ask(at, gang, failures);
            let setup = &self.orders.list[at];
            let plugin = || setup.name.clone();
            let hold = match ranking {
                Ok(Ranking::Gang { key, hold, blocks, until }) => {
                    ranked.turn.keys.push(key);
                    ranked.blocks = ranked.blocks.or(blocks.then(plugin));
                    ranked.until =
                        ranked.until.into_iter().chain(until.filter(|until| *until > self.now)).min();
                    hold.map(|cause| Reason::Held { plugin: plugin(), cause })
                }
                Ok(Ranking::Tasks(keys)) => {
                    task_keys.push(keys);
                    None
                }
                Err(failure) => {
                    ranked.turn.keys.extend((!setup.is_of_tasks).then_some(i64::MAX));

                    (!setup.is_ignorable).then(|| Reason::PluginFailed { plugin: plugin(), failure })
                }
            };
            ranked.hold = ranked.hold.or(hold.map(Box::new));
        }
        // A gang that cannot use its turn must not block: it may be waiting for one of those behind it.
        ranked.blocks.take_if(|_| ranked.hold.is_some() || !gang.is_below_minimum() || gang.awaits_tasks());
        if !task_keys.is_empty() {
            let waiting: Vec<_> =
                tasks.iter().filter(|task| task.is_waiting()).map(|task| TaskFacts::of(task).key).collect();
            ranked.task_ranks = TaskRanks::new(&waiting, &task_keys);
        }
        ranked
    }

    fn ask(&mut self, at: usize, gang: &QueuedGang, failures: &mut OrderFailures) -> Result<Ranking, String> {
        if let Some(failure) = failures.of(at) {
            return Err(failure.text.clone());
        }
        let ranking = self.call(at, gang, |order, cx| order.rank(cx, gang));
        ranking.inspect_err(|text| {
            failures.add(OrderFailure { order: at, text: text.clone(), is_known: true }, self.now)
        })
    }

    #[inline]
    fn call<T>(
        &mut self,
        at: usize,
        gang: &QueuedGang,
        call: impl FnOnce(&mut dyn Order, &mut OrderContext<'_>) -> PluginResult<T>,
    ) -> Result<T, String> {
        let order = self.instances[at].order.as_mut().map_err(|failure| failure.clone())?;
        let mut cx = host::order_context(self.now, &self.queue, &mut self.reranks);
        host::shield(|| call(&mut ***order, &mut cx)).inspect_err(|failure| {
            tracing::warn!(plugin = %self.orders.list[at].name, gang = %gang.info().name(), failure, "an ordering plugin failed");
            self.failed.push(self.orders.list[at].name.clone());
        })
    }
}
