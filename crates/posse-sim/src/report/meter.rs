use std::collections::BTreeMap;

use posse::{EventKind, Name, Resources, Time, Total};

use super::Usage;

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
    /// Capacity and use.
    resources: BTreeMap<Name, [Level; 2]>,
}

impl Meter {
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
        self.add(0, resources, nodes);
    }

    pub(crate) fn follow(&mut self, event: &EventKind) {
        let (tasks, sign) = match event {
            EventKind::Placed { tasks, .. } => (tasks, 1),
            EventKind::Released { tasks, .. } => (tasks, -1),
            _ => return,
        };
        tasks.iter().for_each(|task| self.add(1, task.needs().requests(), sign));
    }

    pub(crate) fn usage(&self) -> Vec<Usage> {
        let total = |level: &Level| Total::from_thousandths(level.thousandths.unsigned_abs());
        let usage = |(resource, [capacity, used]): (&Name, &[Level; 2])| Usage {
            resource: resource.clone(),
            capacity: total(capacity),
            allocated: total(used),
            utilisation: match capacity.integral > 0.0 {
                true => used.integral / capacity.integral,
                false => used.thousandths as f64 / capacity.thousandths.max(1) as f64,
            },
        };
        self.resources.iter().map(usage).collect()
    }

    fn add(&mut self, level: usize, resources: &Resources, times: i128) {
        for (name, amount) in resources.iter() {
            self.resources.entry(name.clone()).or_default()[level].thousandths +=
                i128::from(amount.thousandths()) * times;
        }
    }
}
