//! What the configuration allows the allocator to do.

use std::time::Duration;

use posse_model::Time;
use posse_model::config::{Action, Settings};

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) enqueues: bool,
    pub(crate) allocates: bool,
    pub(crate) admission_hold: Duration,
    pub(crate) eviction: EvictionRules,
    /// `None` without `backfill`.
    pub(crate) reserve_after: Option<Duration>,
    pub(crate) max_reservations: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct EvictionRules {
    pub(crate) preempts: bool,
    pub(crate) reclaims: bool,
    pub(crate) defragments: bool,
    pub(crate) min_runtime: Duration,
    pub(crate) reclaim_ratio: f64,
    /// It adds to a taker's wait where that is weighed against lost work, with or without `backfill`.
    pub(crate) reserve_after: Duration,
}

impl Rules {
    pub(crate) fn of(settings: &Settings) -> Self {
        let has = |action| settings.actions.contains(&action);
        Self {
            enqueues: has(Action::Enqueue),
            allocates: has(Action::Allocate),
            admission_hold: settings.admission_hold.0,
            eviction: EvictionRules {
                preempts: has(Action::Preempt),
                reclaims: has(Action::Reclaim),
                defragments: has(Action::Defragment),
                min_runtime: settings.min_runtime.0,
                reclaim_ratio: settings.reclaim_ratio,
                reserve_after: settings.reserve_after.0,
            },
            reserve_after: (has(Action::Backfill) && settings.max_reservations > 0)
                .then_some(settings.reserve_after.0),
            max_reservations: settings.max_reservations,
        }
    }
}

impl EvictionRules {
    /// When a task that started at `since` is old enough to be evicted.
    pub(super) fn evictable_from(&self, since: Time) -> Time {
        since + self.min_runtime.max(Duration::from_millis(1))
    }
}
