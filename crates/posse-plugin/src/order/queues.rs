use posse_model::{Name, Time, Total};

use crate::{Context, PluginResult};

/// Says which of several sibling queues gets the next turn. The allocator calls it directly: never block.
///
/// Where the key follows from the shares alone, [`Plugin::queue_key`](crate::Plugin::queue_key) is simpler and faster.
pub trait QueueOrder: Send + 'static {
    /// Where a contender stands. It is asked again when the contender's shares change, and after a wake-up.
    fn rank(&mut self, cx: &Context<'_>, contender: &Contender<'_>) -> PluginResult<QueueRank>;

    /// A queue exists, or a user's gangs have begun to run in one.
    fn add(&mut self, _cx: &Context<'_>, _contender: &Contender<'_>) -> PluginResult {
        Ok(())
    }

    /// Its shares may have changed.
    fn update(&mut self, _cx: &Context<'_>, _contender: &Contender<'_>) -> PluginResult {
        Ok(())
    }

    /// The queue is gone, or the user runs nothing in it any more. The contender has no shares.
    fn remove(&mut self, _cx: &Context<'_>, _contender: &Contender<'_>) -> PluginResult {
        Ok(())
    }

    /// Whether the users of each queue contend too. A user's turn then comes before the queue's gang order.
    fn orders_users(&self) -> bool {
        false
    }

    /// What it has learnt, as text that a host can store. A reload hands it to the next instance.
    fn save(&mut self, _cx: &Context<'_>) -> PluginResult<Option<String>> {
        Ok(None)
    }

    /// Takes back what `save` gave. An error refuses the text, and does not count as a failure of the plugin.
    fn restore(&mut self, _cx: &Context<'_>, _saved: &str) -> PluginResult {
        Err("it keeps no history".into())
    }
}

/// What one queue order says of a contender.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct QueueRank {
    pub(crate) key: f64,
    pub(crate) until: Option<Time>,
}

impl QueueRank {
    /// The lower key goes first. Ties go to the next queue order, then to the gang that arrived first.
    pub fn new(key: f64) -> Self {
        Self { key, until: None }
    }

    /// From this time on, the contender and its siblings are ranked again before they next contend.
    pub fn until(self, time: Time) -> Self {
        Self { until: Some(time), ..self }
    }
}

/// A queue, or one user's gangs in a queue.
#[derive(Clone, Copy, Debug)]
pub struct Contender<'a>(ContenderFacts<'a>);

/// The inside of a [`Contender`], whose methods say what the fields mean.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "one field for each method of that name")]
pub struct ContenderFacts<'a> {
    pub queue: &'a Name,
    pub user: Option<&'a Name>,
    pub weighted_part: f64,
    pub shares: &'a [Share<'a>],
}

#[doc(hidden)]
impl<'a> From<ContenderFacts<'a>> for Contender<'a> {
    #[inline]
    fn from(facts: ContenderFacts<'a>) -> Self {
        Self(facts)
    }
}

impl<'a> Contender<'a> {
    /// The queue.
    pub fn queue(&self) -> &'a Name {
        self.0.queue
    }

    /// The user, unless it is the queue as a whole. Gangs with no user share the empty name.
    pub fn user(&self) -> Option<&'a Name> {
        self.0.user
    }

    /// The part of the cluster, from 0 to 1, that the weights alone would give the queue among those with gangs.
    pub fn weighted_part(&self) -> f64 {
        self.0.weighted_part
    }

    /// Each resource that the queue uses or wants.
    #[inline]
    pub fn shares(&self) -> &'a [Share<'a>] {
        self.0.shares
    }
}

/// A contender's standing in one resource.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Share<'a> {
    /// The resource, such as `gpu` or `h100/gpu`.
    pub resource: &'a Name,
    /// What the contender uses.
    pub usage: Total,
    /// What the queue deserves. It is current in `rank`, and may lag in the other calls.
    pub deserved: Total,
    /// The most that the queue could deserve: what it wants, within its capability.
    pub ceiling: Total,
    /// What the cluster has.
    pub total: Total,
    /// What the queue wants: all unfinished tasks of its gangs, or for a parent its children's ceilings.
    pub wanted: Total,
}

impl<'a> Share<'a> {
    #[inline]
    pub(crate) fn new(resource: &'a Name, [usage, deserved, ceiling, total, wanted]: [Total; 5]) -> Self {
        Self { resource, usage, deserved, ceiling, total, wanted }
    }

    /// Whether the queue wants more than it deserves. A resource that is not contended should decide no turn.
    #[inline]
    pub fn is_contended(&self) -> bool {
        self.wanted > self.deserved
    }

    /// Usage over deserved. Where nothing is deserved it is infinite, or with no usage just above 0.
    #[inline]
    pub fn ratio(&self) -> f64 {
        match self.usage.thousandths() {
            0 if self.deserved.thousandths() == 0 && self.ceiling.min(self.total).thousandths() > 0 => {
                f64::MIN_POSITIVE
            }
            0 => 0.0,
            usage => usage as f64 / self.deserved.thousandths() as f64,
        }
    }
}
