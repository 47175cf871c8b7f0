use std::collections::{BTreeMap, BTreeSet};

use posse::{Config, EventKind, Name, ReleaseCause, Resources, Time, Total};

use super::Usage;
use super::losses::{Work, hours};

const CAPACITY: usize = 0;
/// What tasks hold on their nodes.
const HELD: usize = 1;
/// The same, without the tasks that are stopping after an eviction.
const WORKING: usize = 2;

#[derive(Default)]
struct Level {
    thousandths: i128,
    /// Thousandths times seconds.
    integral: f64,
}

/// Adds up capacity and use over time, from the first arrival.
#[derive(Default)]
pub(crate) struct Meter {
    now: Time,
    has_started: bool,
    resources: BTreeMap<Name, [Level; 3]>,
    /// The resources whose capacity the configuration states.
    cluster_resources: BTreeSet<Name>,
}

impl Meter {
    pub(crate) fn new(config: &Config) -> Self {
        let mut meter = Self::default();
        for (name, count) in config.resources() {
            meter.resources.entry(name.clone()).or_default()[CAPACITY].thousandths =
                count.thousandths().into();
            meter.cluster_resources.insert(name.clone());
        }
        meter
    }

    pub(crate) fn start(&mut self) {
        self.has_started = true;
    }

    pub(crate) fn advance(&mut self, now: Time) {
        if now == self.now {
            return;
        }
        let seconds = if self.has_started { (now - self.now).as_secs_f64() } else { 0.0 };
        self.resources
            .values_mut()
            .flatten()
            .for_each(|level| level.integral += level.thousandths as f64 * seconds);
        self.now = now;
    }

    pub(crate) fn now(&self) -> Time {
        self.now
    }

    pub(crate) fn add_capacity(&mut self, resources: &Resources, nodes: i128) {
        self.add(&[CAPACITY], resources, nodes);
    }

    pub(crate) fn follow(&mut self, event: &EventKind) {
        let (tasks, levels, sign): (_, &[usize], _) = match event {
            EventKind::Placed { tasks, .. } => (tasks, &[HELD, WORKING], 1),
            EventKind::Evicted { tasks, .. } | EventKind::Stopping { tasks, .. } => (tasks, &[WORKING], -1),
            EventKind::Released { tasks, cause: ReleaseCause::Evicted | ReleaseCause::Stopped, .. } => {
                (tasks, &[HELD], -1)
            }
            EventKind::Released { tasks, .. } => (tasks, &[HELD, WORKING], -1),
            _ => return,
        };
        tasks.iter().for_each(|task| self.add(levels, task.uses(), sign));
    }

    pub(super) fn usage(&self, lost: &Work) -> Vec<Usage> {
        let total = |level: &Level| Total::from_thousandths(level.thousandths.unsigned_abs());
        let usage = |(resource, [capacity, held, working]): (&Name, &[Level; 3])| {
            let lost = lost.get(resource).copied().unwrap_or(0.0);
            let part = |integral: f64, at_end: i128| match capacity.integral > 0.0 {
                true => integral / capacity.integral,
                false => at_end as f64 / capacity.thousandths.max(1) as f64,
            };
            Usage {
                resource: resource.clone(),
                capacity: total(capacity),
                allocated: total(held),
                // The two sums round differently, so their difference can be just below 0.
                utilisation: part((working.integral - lost).max(0.0), working.thousandths),
                lost: part(lost, 0),
                lost_hours: hours(lost),
                occupancy: part(held.integral, held.thousandths),
            }
        };
        self.resources.iter().map(usage).collect()
    }

    fn add(&mut self, levels: &[usize], resources: &Resources, times: i128) {
        for (name, amount) in resources.iter() {
            if levels == [CAPACITY] && self.cluster_resources.contains(name) {
                continue;
            }
            let all = self.resources.entry(name.clone()).or_default();
            levels
                .iter()
                .for_each(|level| all[*level].thousandths += i128::from(amount.thousandths()) * times);
        }
    }
}
