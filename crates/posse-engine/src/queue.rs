//! One queue's gangs, and the order in which they get their turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use posse_model::{GangInfo, Name, Time};
use posse_plugin::GangOrder;
use posse_plugin::host::{self, MakeOrder, Shielded};
use smallvec::SmallVec;

use crate::api::Reason;
use crate::backoff::Backoff;
use crate::record::GangId;

/// A gang as its queue knows it.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub(crate) info: Arc<GangInfo>,
    pub(crate) time: Time,
    pub(crate) sequence: u64,
}

/// What the record tells a queue.
#[derive(Debug)]
pub enum QueueEntry {
    /// The gang has tasks to place, and they may differ from before.
    Waiting(GangId, Arrival),
    /// It no longer has.
    Settled(GangId),
}

/// A gang's place in line. Lower goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    keys: SmallVec<[i64; 2]>,
    arrived: Time,
    sequence: u64,
}

/// What a queue tells the allocator about one gang.
#[derive(Debug)]
pub enum Standing {
    /// It may be placed, in this turn.
    Ready(Turn),
    /// It may not be placed for now.
    Held(Box<Reason>),
    /// It has nothing to place.
    Settled,
}

/// A queue's news for one round.
#[derive(Debug, Default)]
pub struct Report {
    /// The gangs whose standing changed.
    pub gangs: Vec<(GangId, Standing)>,
    /// When the queue next needs a round, without any news.
    pub next_due: Option<Time>,
}

/// An ordering plugin, as a queue holds it.
pub struct Order {
    name: Name,
    is_ignorable: bool,
    make: MakeOrder,
    /// `None` after a failure, until it is next needed.
    instance: Option<Shielded<Box<dyn GangOrder>>>,
}

impl Order {
    /// One queue's copy of a plugin's order.
    pub fn new(name: Name, is_ignorable: bool, make: MakeOrder) -> Self {
        Self { name, is_ignorable, make, instance: None }
    }

    fn key(&mut self, arrival: &Arrival) -> Result<i64, String> {
        let mut instance = self.instance.take().map_or_else(|| host::make_order(&self.make), Ok)?;
        let key = host::shield(|| instance.key(&host::waiting_gang(&arrival.info, arrival.time)))?;
        self.instance = Some(instance);
        Ok(key)
    }
}

struct Retry {
    arrival: Arrival,
    backoff: Backoff,
    due: Time,
}

/// The rules of one leaf queue. It knows no nodes and no clock.
pub struct Queue {
    orders: Vec<Order>,
    /// Gangs on which an ordering plugin failed.
    retries: BTreeMap<GangId, Retry>,
}

impl Queue {
    /// A queue with these ordering plugins, strongest first.
    pub fn new(orders: Vec<Order>) -> Self {
        Self { orders, retries: BTreeMap::new() }
    }

    /// Follows the record's log.
    pub fn follow(&mut self, log: Vec<QueueEntry>, now: Time) -> Report {
        let mut gangs = Vec::with_capacity(log.len());
        for entry in log {
            let (QueueEntry::Waiting(id, _) | QueueEntry::Settled(id)) = entry;
            let backoff = self.retries.remove(&id).map(|retry| retry.backoff).unwrap_or_default();
            gangs.push(match entry {
                QueueEntry::Waiting(_, arrival) => (id, self.rank(id, arrival, backoff, now)),
                QueueEntry::Settled(_) => (id, Standing::Settled),
            });
        }
        let due: Vec<_> = self.retries.extract_if(.., |_, retry| retry.due <= now).collect();
        for (id, retry) in due {
            gangs.push((id, self.rank(id, retry.arrival, retry.backoff, now)));
        }
        Report { gangs, next_due: self.retries.values().map(|retry| retry.due).min() }
    }

    fn rank(&mut self, id: GangId, arrival: Arrival, mut backoff: Backoff, now: Time) -> Standing {
        let mut keys = SmallVec::new();
        for order in &mut self.orders {
            let key = order.key(&arrival);
            if let Err(failure) = &key {
                tracing::warn!(plugin = %order.name, gang = %arrival.info.name(), failure, "an ordering plugin failed");
            }
            keys.push(match key {
                Ok(key) => key,
                Err(_) if order.is_ignorable => i64::MAX,
                Err(failure) => {
                    let due = now + backoff.next();
                    self.retries.insert(id, Retry { arrival, backoff, due });
                    return Standing::Held(Box::new(Reason::PluginFailed {
                        plugin: order.name.clone(),
                        failure,
                    }));
                }
            });
        }
        Standing::Ready(Turn { keys, arrived: arrival.time, sequence: arrival.sequence })
    }
}
