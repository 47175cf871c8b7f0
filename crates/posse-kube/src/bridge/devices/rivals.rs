//! *Rivals* are other schedulers' pods that wait for devices.
//!
//! The API server lets two claims have one device, and kube-scheduler never takes an allocation back. So posse lets a
//! rival go first, and waits a moment between its own allocation and the bind, in case one was under way.

use std::time::Duration;

use foldhash::HashSet;
use posse::{Name, Time};

/// How long after its last cause another scheduler is taken to be allocating.
const BUSY_FOR: Duration = Duration::from_millis(1500);
/// A gang lets rivals go first for no longer.
const MOST_PATIENCE: Duration = Duration::from_secs(5);
/// How long a write that another scheduler had decided on may take to show.
const WRITE_LAG: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Rivals {
    pods: HashSet<Name>,
    busy_until: Time,
}

impl Rivals {
    pub(super) fn follow_pod(&mut self, key: &Name, is_rival: bool, now: Time) {
        if !is_rival {
            self.pods.remove(key);
        } else if self.pods.insert(key.clone()) {
            self.note_activity(now);
        }
    }

    /// For when a rival has got devices, or some have come free.
    pub(super) fn note_activity(&mut self, now: Time) {
        if !self.pods.is_empty() {
            self.busy_until = now + BUSY_FOR;
        }
    }

    /// When a gang that has been ready since a time may have its claims allocated.
    pub(super) fn allocate_at(&self, since: Time) -> Time {
        if self.pods.is_empty() { since } else { self.busy_until.min(since + MOST_PATIENCE) }
    }

    /// When a pod whose claim was allocated at a time may be bound.
    pub(super) fn bind_at(&self, allocated: Time) -> Time {
        if self.pods.is_empty() { allocated } else { allocated + WRITE_LAG }
    }
}
