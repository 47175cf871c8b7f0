//! The queues' shares over time. No event tells them, so they are sampled.

use std::collections::{BTreeMap, HashSet};

use posse::{Name, Posse, QueueStatus, Time};
use posse_wire::views::seconds;
use serde_json::{Value, json};

use super::timeline::number;
use crate::Report;

/// When there are so many, every other one goes.
const MAX_SAMPLES: usize = 1024;
/// The busiest at each sample.
const MAX_QUEUES_SAMPLED: usize = 64;

#[derive(Default)]
pub(crate) struct Shares {
    samples: Vec<(Time, Vec<QueueStatus>)>,
    instants: usize,
    thinnings: u32,
}

impl Shares {
    pub(crate) fn after_instant(&mut self, now: Time, posse: &Posse) -> posse::Result<()> {
        if self.instants.is_multiple_of(1 << self.thinnings) {
            self.add(now, posse.queues().wait()?);
        }
        self.instants += 1;
        if self.samples.len() == MAX_SAMPLES {
            self.samples = self.samples.drain(..).step_by(2).collect();
            self.thinnings += 1;
        }
        Ok(())
    }

    fn add(&mut self, now: Time, mut queues: Vec<QueueStatus>) {
        let parents: HashSet<Name> = queues.iter().filter_map(|queue| queue.parent.clone()).collect();
        queues.retain(|queue| !parents.contains(&queue.name) && queue.running + queue.waiting > 0);
        queues.sort_by_key(|queue| std::cmp::Reverse(queue.running + queue.waiting));
        queues.truncate(MAX_QUEUES_SAMPLED);
        self.samples.push((now, queues));
    }

    /// For each leaf, by the number of the sample: its usage and its share of each resource.
    pub(super) fn into_json(mut self, report: &Report, resources: &[Name]) -> Value {
        self.add(report.end, report.queues.clone());
        let mut queues: BTreeMap<&Name, BTreeMap<usize, Vec<[f64; 2]>>> = BTreeMap::new();
        for (at, (_, sample)) in self.samples.iter().enumerate() {
            for queue in sample {
                let of = |resource| {
                    queue.resources.get(resource).map_or([0.0; 2], |of| [of.usage, of.deserved].map(number))
                };
                queues.entry(&queue.name).or_default().insert(at, resources.iter().map(of).collect());
            }
        }
        json!({"times": self.samples.iter().map(|(time, _)| seconds(*time)).collect::<Vec<_>>(), "queues": queues.into_iter().collect::<Vec<_>>()})
    }
}
