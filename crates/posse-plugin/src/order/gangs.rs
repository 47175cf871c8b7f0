use std::sync::Arc;

use posse_model::spec::{GangSpec, RoleSpec};
use posse_model::{Cause, GangInfo, Name, Time, Total};

use super::QueuedTask;
use crate::PluginResult;

/// Orders the gangs of one queue, and may hold some back. The queue calls it directly: never block.
///
/// It hears of each change before the next placement, so it can keep an index of its own. Where the key follows
/// from the gang alone, [`Plugin::gang_key`](crate::Plugin::gang_key) is simpler and faster.
pub trait GangOrder: Send + 'static {
    /// Where a waiting gang stands. It is asked after each `add` and `update`, and after a `rerank`.
    fn rank(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank>;

    /// Whether any of its ranks is [held](Rank::held) or [blocking](Rank::blocking).
    ///
    /// If so, posse warns of a queue whose own `order` leaves this plugin of the tiers out.
    fn holds_gangs_back(&self) -> bool {
        true
    }

    /// A gang came to the queue, or was there when this order took over.
    fn add(&mut self, _cx: &mut OrderContext<'_>, _gang: &QueuedGang) -> PluginResult {
        Ok(())
    }

    /// Its tasks changed, it was admitted before it had any, or the host invalidated the plugin.
    fn update(&mut self, _cx: &mut OrderContext<'_>, _gang: &QueuedGang) -> PluginResult {
        Ok(())
    }

    /// It ended, or this order is being replaced.
    fn remove(&mut self, _cx: &mut OrderContext<'_>, _gang: &QueuedGang) -> PluginResult {
        Ok(())
    }
}

/// What one ordering plugin says of a waiting gang.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rank {
    pub(crate) key: i64,
    pub(crate) hold: Option<Cause>,
    pub(crate) blocks: bool,
    pub(crate) until: Option<Time>,
}

impl Rank {
    /// The lower key goes first. Ties go to the next ordering plugin, then to arrival.
    pub fn new(key: i64) -> Self {
        Self { key, hold: None, blocks: false, until: None }
    }

    /// Keeps the gang from being placed. The cause becomes its reason.
    pub fn held(self, cause: Cause) -> Self {
        Self { hold: Some(cause), ..self }
    }

    /// Keeps the gangs behind it from starting or growing, while it is below its minimum and could use its turn.
    pub fn blocking(self) -> Self {
        Self { blocks: true, ..self }
    }

    /// Has the gang ranked again at this time, if that is still to come.
    pub fn until(self, time: Time) -> Self {
        Self { until: Some(time), ..self }
    }
}

/// What each call to a gang or task order can see and ask for.
#[derive(Debug)]
pub struct OrderContext<'a> {
    pub(crate) now: Time,
    pub(crate) queue: &'a Name,
    /// The numbers of the gangs to be ranked again.
    pub(crate) reranks: &'a mut Vec<u64>,
}

impl OrderContext<'_> {
    /// The time on the runtime's clock.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The queue that this copy of the order serves.
    pub fn queue(&self) -> &Name {
        self.queue
    }

    /// From `add`, `update` or `remove`: has the gang with this [number](QueuedGang::number) ranked again.
    pub fn rerank(&mut self, gang: u64) {
        self.reranks.push(gang);
    }
}

/// A gang that has arrived and not ended, as it is now.
#[derive(Clone, Debug)]
pub struct QueuedGang(pub(crate) GangFacts);

/// The inside of a [`QueuedGang`], whose methods say what the fields mean.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "one field for each method of that name")]
pub struct GangFacts {
    pub spec: Arc<GangSpec>,
    pub awaits_tasks: bool,
    pub number: u64,
    pub arrived: Time,
    pub started: Option<Time>,
    pub running: u32,
    pub allocations: u32,
    pub is_waiting: bool,
    pub is_below_minimum: bool,
    pub usage: Vec<(Name, Total)>,
    pub dominant_share: f64,
    /// By role and index. For orders with no state, one replica stands for its role.
    pub tasks: Vec<QueuedTask>,
}

#[doc(hidden)]
impl From<GangFacts> for QueuedGang {
    #[inline]
    fn from(facts: GangFacts) -> Self {
        Self(facts)
    }
}

impl GangFacts {
    /// The inside of a gang.
    #[inline]
    pub fn of(gang: &QueuedGang) -> &Self {
        &gang.0
    }
}

impl QueuedGang {
    /// The gang.
    #[inline]
    pub fn info(&self) -> &GangInfo {
        &self.0.spec.info
    }

    /// Its place in the order of submission. No other gang has it.
    #[inline]
    pub fn number(&self) -> u64 {
        self.0.number
    }

    /// When it arrived.
    #[inline]
    pub fn arrived(&self) -> Time {
        self.0.arrived
    }

    /// When the oldest of its running tasks started.
    pub fn started(&self) -> Option<Time> {
        self.0.started
    }

    /// How many tasks it has, running or not.
    pub fn tasks(&self) -> u32 {
        self.0.spec.tasks()
    }

    /// What all its tasks together ask for of a resource.
    pub fn requests(&self, resource: &str) -> Total {
        let of_role = |role: &RoleSpec| {
            let asks = |task| Total::from(role.needs_of(task).requests().get(resource)).thousandths();
            let named = role.named.as_ref().map(|named| named.iter().map(|(_, task)| asks(Some(task))).sum());
            named.unwrap_or_else(|| asks(None) * u128::from(role.tasks()))
        };
        Total::from_thousandths(self.0.spec.roles.iter().map(of_role).sum())
    }

    /// Whether it can do nothing with a turn, because too few of its tasks have arrived.
    pub fn awaits_tasks(&self) -> bool {
        self.0.awaits_tasks
    }

    /// How many of its tasks run.
    pub fn running(&self) -> u32 {
        self.0.running
    }

    /// How many times tasks of it were placed, adopted or swapped in since it last had none.
    pub fn allocations(&self) -> u32 {
        self.0.allocations
    }

    /// Whether it has anything left to place.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.0.is_waiting
    }

    /// Whether it has fewer tasks than its minimum.
    pub fn is_below_minimum(&self) -> bool {
        self.0.is_below_minimum
    }

    /// What its running tasks use.
    pub fn usage(&self) -> impl Iterator<Item = (&Name, Total)> {
        self.0.usage.iter().map(|(resource, amount)| (resource, *amount))
    }

    /// The largest part of the cluster, from 0 to 1, that it uses of any one resource.
    pub fn dominant_share(&self) -> f64 {
        self.0.dominant_share
    }
}
