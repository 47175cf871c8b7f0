//! What a runtime has counted and timed since it started.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use posse_engine::api::EvictionCause;
use posse_model::Name;

const BUCKETS: usize = 21;

/// Counts and times since the start. Get them from [`Posse::metrics`](crate::Posse::metrics).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Metrics {
    /// From a gang's arrival to its first placement, on the runtime's clock.
    pub waits: Histogram,
    /// The real time for which each round kept hosts' changes waiting.
    pub rounds: Histogram,
    /// The tasks that posse has chosen nodes for.
    pub placed_tasks: u64,
    /// The tasks that were evicted.
    pub evicted_tasks: BTreeMap<EvictionCause, u64>,
    /// The plugins that have been asked in their actor or have failed.
    pub plugins: BTreeMap<Name, PluginMetrics>,
}

/// One plugin's part of the [`Metrics`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PluginMetrics {
    /// The real time that its actor took for each reply that met its deadline.
    pub calls: Histogram,
    /// Its errors, panics and missed deadlines.
    pub failures: u64,
}

/// Lengths of time, counted in buckets.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: [u64; BUCKETS + 1],
    sum: Duration,
}

impl Histogram {
    /// How many there were.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their sum.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bucket's upper bound, with how many fell in that bucket alone. The last has no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        bounds().map(Some).chain([None]).zip(self.counts)
    }

    pub(crate) fn add(&mut self, length: Duration) {
        self.counts[bounds().take_while(|bound| *bound < length).count()] += 1;
        self.sum = self.sum.saturating_add(length);
    }
}

/// 10 µs, 30 µs, 100 µs and so on, to a little over a day.
fn bounds() -> impl Iterator<Item = Duration> {
    (0..BUCKETS as u32)
        .map(|at| Duration::from_micros(10_u64.pow(1 + at / 2) * if at % 2 == 0 { 1 } else { 3 }))
}

/// The core actors write, and hosts read without a message.
#[derive(Clone, Default)]
pub(crate) struct Meters(Arc<Mutex<Metrics>>);

impl Meters {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Metrics> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
