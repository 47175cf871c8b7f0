//! One queue's copies of its ordering plugins. A call that fails costs only the gang that it was about.

use std::collections::BTreeMap;
use std::sync::Arc;

use posse_model::{Name, Time};
use posse_plugin::host::{self, GangFacts, Order, Ranking, Reranks, Shielded, TaskFacts};
use posse_plugin::{OrderContext, PluginResult, QueuedGang};
use smallvec::SmallVec;

use super::{Member, Orders, TaskRanks, Turn};
use crate::api::Reason;
use crate::backoff::Backoff;

/// A new copy is told of every gang, so after this many at once an order waits out a back-off.
const RENEWALS_AT_ONCE: u32 = 8;

/// What the orders together say of a waiting gang.
#[derive(Clone, PartialEq)]
pub(super) struct Verdict {
    pub(super) turn: Turn,
    pub(super) task_ranks: Option<TaskRanks>,
    pub(super) hold: Option<Box<Reason>>,
    /// The plugin that keeps the gangs behind this one waiting.
    pub(super) blocks: Option<Name>,
    pub(super) until: Option<Time>,
}

/// The orders that failed on one gang. They hear no more of it until it is tried again.
#[derive(Default)]
pub(super) struct Failures {
    by_order: Vec<(usize, String)>,
    backoff: Backoff,
    due: Time,
}

impl Failures {
    pub(super) fn due(&self) -> Option<Time> {
        self.by_order.first().map(|_| self.due)
    }

    fn of(&self, order: usize) -> Option<&String> {
        self.by_order.iter().find(|(failed, _)| *failed == order).map(|(_, failure)| failure)
    }

    fn add(&mut self, order: usize, failure: String, now: Time) {
        if self.by_order.is_empty() {
            self.due = now + self.backoff.next();
        }
        self.by_order.push((order, failure));
    }
}

#[derive(Default)]
struct Instance {
    /// `None` before it is first made, and after a failure that may have left its state wrong.
    order: Option<Shielded<Box<dyn Order>>>,
    failure: String,
    renewals: u32,
    backoff: Backoff,
    down_until: Option<Time>,
}

pub(super) struct Instances {
    pub(super) queue: Name,
    pub(super) orders: Arc<Orders>,
    instances: Vec<Instance>,
    reranks: Reranks,
    now: Time,
}

impl Instances {
    pub(super) fn new(queue: Name, orders: Arc<Orders>) -> Self {
        let make = |order: &super::catalog::OrderSetup| Instance {
            order: order.maker.make().ok(),
            ..Instance::default()
        };
        let instances = orders.list.iter().map(make).collect();
        Self { queue, orders, instances, reranks: Reranks::default(), now: Time::ZERO }
    }

    pub(super) fn begin(&mut self, now: Time) {
        self.now = now;
        for instance in &mut self.instances {
            instance.renewals = 0;
            instance.down_until.take_if(|until| *until <= now);
        }
    }

    pub(super) fn next_due(&self) -> Option<Time> {
        self.instances.iter().filter_map(|instance| instance.down_until).min()
    }

    pub(super) fn take_reranks(&mut self) -> Reranks {
        std::mem::take(&mut self.reranks)
    }

    /// Lets the orders that failed on a gang try it again, if that is due.
    pub(super) fn retry(&mut self, failures: &mut Failures) {
        let is_due = failures.due <= self.now;
        for (at, _) in failures.by_order.extract_if(.., |_| is_due) {
            self.instances[at].order.take_if(|_| self.orders.list[at].maker.has_state);
        }
    }

    /// Makes the missing copies and tells them of every gang. True if any was missing.
    pub(super) fn renew(&mut self, members: &mut BTreeMap<u64, Member>) -> bool {
        let mut is_renewed = false;
        for at in 0..self.instances.len() {
            while self.instances[at].order.is_none() && self.instances[at].down_until.is_none() {
                let instance = &mut self.instances[at];
                (instance.renewals, is_renewed) = (instance.renewals + 1, true);
                if instance.renewals > RENEWALS_AT_ONCE {
                    instance.down_until = Some(self.now + instance.backoff.next());
                    break;
                }
                instance.order =
                    self.orders.list[at].maker.make().map_err(|failure| instance.failure = failure).ok();
                for Member { gang, failures, .. } in members.values_mut() {
                    self.call(at, gang, failures, |order, cx| order.tell(cx, None, Some(gang)));
                }
            }
        }
        is_renewed
    }

    #[inline]
    pub(super) fn tell(
        &mut self,
        before: Option<&QueuedGang>,
        after: Option<&QueuedGang>,
        failures: &mut Failures,
    ) {
        let Some(gang) = after.or(before).filter(|_| self.orders.has_state) else { return };
        for at in 0..self.instances.len() {
            self.call(at, gang, failures, |order, cx| order.tell(cx, before, after));
        }
    }

    pub(super) fn rank(&mut self, gang: &QueuedGang, failures: &mut Failures) -> Verdict {
        let turn = Turn { keys: SmallVec::new(), arrival: (gang.arrived(), gang.number()) };
        let mut verdict = Verdict { turn, task_ranks: None, hold: None, blocks: None, until: None };
        let (tasks, mut task_keys) = (&GangFacts::of(gang).tasks, Vec::new());
        for at in 0..self.instances.len() {
            if self.orders.list[at].is_of_tasks && tasks.is_empty() {
                continue;
            }
            let ranking = self.call(at, gang, failures, |order, cx| order.rank(cx, gang));
            let setup = &self.orders.list[at];
            let plugin = || setup.name.clone();
            let hold = match ranking {
                Some(Ranking::Gang { key, hold, blocks, until }) => {
                    verdict.turn.keys.push(key);
                    verdict.blocks = verdict.blocks.or((blocks && gang.is_below_minimum()).then(plugin));
                    verdict.until =
                        verdict.until.into_iter().chain(until.filter(|until| *until > self.now)).min();
                    hold.map(|cause| Reason::Held { plugin: plugin(), cause })
                }
                Some(Ranking::Tasks(keys)) => {
                    task_keys.push(keys);
                    None
                }
                None => {
                    verdict.turn.keys.extend((!setup.is_of_tasks).then_some(i64::MAX));
                    let failure = failures.of(at).unwrap_or(&self.instances[at].failure).clone();
                    (!setup.is_ignorable).then(|| Reason::PluginFailed { plugin: plugin(), failure })
                }
            };
            verdict.hold = verdict.hold.or(hold.map(Box::new));
        }
        if !task_keys.is_empty() {
            let waiting: Vec<_> =
                tasks.iter().filter(|task| task.is_waiting()).map(|task| TaskFacts::of(task).key).collect();
            verdict.task_ranks = TaskRanks::new(&waiting, &task_keys);
        }
        verdict
    }

    #[inline]
    fn call<T>(
        &mut self,
        at: usize,
        gang: &QueuedGang,
        failures: &mut Failures,
        call: impl FnOnce(&mut dyn Order, &mut OrderContext<'_>) -> PluginResult<T>,
    ) -> Option<T> {
        let (instance, setup) = (&mut self.instances[at], &self.orders.list[at]);
        let order = instance.order.as_mut().filter(|_| failures.of(at).is_none())?;
        let mut cx = host::order_context(self.now, &self.queue, &mut self.reranks);
        let failure = match host::shield(|| call(&mut ***order, &mut cx)) {
            Ok(answer) => return Some(answer),
            Err(failure) => failure,
        };
        tracing::warn!(plugin = %setup.name, gang = %gang.info().name(), failure, "an ordering plugin failed");
        instance.order.take_if(|_| setup.maker.has_state);
        instance.failure.clone_from(&failure);
        failures.add(at, failure, self.now);
        None
    }
}
