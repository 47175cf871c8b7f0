//! Bounds the work of searches that are repeated, so that a stream of changes cannot keep the allocator searching.
//!
//! Work is counted in tasks that were looked at, and never measured, so it is the same on every machine and clock.

use std::time::Duration;

use posse_model::Time;
use serde::{Deserialize, Serialize};

use crate::state::Record;

/// How many tasks searches may look at before they have to slow down.
pub(crate) const DEFAULT_ALLOWANCE: u32 = 200_000;
/// After that, the allowance comes back at one task in this time.
const TIME_PER_TASK: Duration = Duration::from_micros(10);
const LONGEST_REST: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) struct Allowance {
    /// The whole allowance, as the time that it takes to come back.
    whole: Duration,
    /// When all that has been spent will have come back, counted from time zero.
    full_at: Duration,
}

impl Allowance {
    pub(super) fn of(tasks: u32) -> Self {
        Self { whole: TIME_PER_TASK * tasks, full_at: Duration::ZERO }
    }

    /// A search is never cut short, so this may overdraw it.
    pub(super) fn spend(&mut self, now: Time, tasks: usize) {
        let (now, cost) = (now - Time::ZERO, TIME_PER_TASK * tasks.try_into().unwrap_or(u32::MAX));
        self.full_at = (self.full_at.max(now) + cost).min(now + self.whole + LONGEST_REST);
    }

    /// Until when no search should be repeated. `None` unless it is overdrawn.
    pub(super) fn overdrawn_until(&self, now: Time) -> Option<Time> {
        let millis = self.full_at.checked_sub(self.whole)?.as_micros().div_ceil(1000);
        Some(Time::from_millis(millis as u64)).filter(|until| *until > now)
    }

    pub(super) fn refill(&mut self) {
        self.full_at = Duration::ZERO;
    }
}

/// Bounds the work on reservations that could be left undone, by what happens and not by the clock. So the work of a
/// simulation grows only with its events. It is the count of tasks at which all that was spent will have been earned.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Credit(u64);

impl Credit {
    /// In tasks looked at.
    const PER_EVENT: u64 = 32;
    const MOST: u64 = 50_000;

    fn earned(record: &Record) -> u64 {
        record.event_count().saturating_mul(Self::PER_EVENT)
    }

    #[inline]
    pub(super) fn is_left(self, record: &Record) -> bool {
        self.0 < Self::earned(record).saturating_add(Self::MOST)
    }

    pub(super) fn spend(&mut self, record: &Record, tasks: usize) {
        self.0 = self.0.max(Self::earned(record)).saturating_add(tasks as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_rest_only_for_the_work_beyond_the_allowance() {
        let start = Time::from_millis(5000);
        for (case, searches, rest_millis) in [
            ("within it", vec![(0, 600), (0, 400)], None),
            ("one task beyond", vec![(0, 1001)], Some(1)),
            ("debts add up", vec![(0, 1500), (0, 1500)], Some(20)),
            ("time gives it back", vec![(0, 1000), (10, 1000)], None),
            ("idle time is not saved up", vec![(0, 1), (900, 2000)], Some(10)),
            ("a minute at most", vec![(0, usize::MAX)], Some(60_000)),
        ] {
            let (mut allowance, mut now) = (Allowance::of(1000), start);
            for (millis, tasks) in searches {
                now = start + Duration::from_millis(millis);
                allowance.spend(now, tasks);
            }
            let expected = rest_millis.map(|millis| now + Duration::from_millis(millis));
            assert_eq!(allowance.overdrawn_until(now), expected, "{case}");
            assert_eq!(allowance.overdrawn_until(expected.unwrap_or(now)), None, "{case}");
        }
    }
}
