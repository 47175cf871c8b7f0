use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use posse_model::Time;
use posse_model::cluster::Cluster;

/// What every call to a plugin can see.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub(crate) now: Time,
    pub(crate) cluster: &'a Cluster,
    pub(crate) waker: &'a Waker,
    pub(crate) is_for_reservation: bool,
    pub(crate) deadline: Option<Duration>,
}

impl<'a> Context<'a> {
    /// The time on the runtime's clock, whose zero is the Unix epoch unless the clock is manual.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The cluster. It does not change during the call, however long that takes.
    #[inline]
    pub fn cluster(&self) -> &'a Cluster {
        self.cluster
    }

    /// Whether a filter or pre-filter is asked about room to wait for, and not about room to use now.
    ///
    /// Only `Never` then rules a node out. These answers are cached apart from the others.
    pub fn is_for_reservation(&self) -> bool {
        self.is_for_reservation
    }

    /// How long a pre-filter, filter or confirm may take, as its `deadline` key says. `None` in other calls.
    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    /// The way to say that earlier answers no longer hold. A plugin may clone it and keep it.
    pub fn waker(&self) -> &'a Waker {
        self.waker
    }
}

/// Drops a plugin's cached verdicts and scores, and wakes the gangs that wait on them.
#[derive(Clone)]
pub struct Waker(pub(crate) Arc<dyn Fn(Time) + Send + Sync>);

impl Waker {
    /// Does so now.
    pub fn wake(&self) {
        self.wake_at(Time::ZERO);
    }

    /// Does so at `time`. Of several times to come only the earliest is kept, so ask again when it has passed.
    pub fn wake_at(&self, time: Time) {
        (self.0)(time);
    }
}

impl fmt::Debug for Waker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Waker")
    }
}
