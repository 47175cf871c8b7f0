//! The queues' shares over time. No event tells them, so they are sampled.

use std::collections::{BTreeMap, HashSet};

use posse::{Name, Posse, QueueStatus, Time};
use posse_wire::views::seconds;
use serde_json::{Value, json};

use super::timeline::number;
use crate::Report;

/// Past so many, the slices grow.
const MAX_SAMPLES: usize = 2048;
/// The busiest at each sample.
const MAX_QUEUES_SAMPLED: usize = 64;

#[derive(Default)]
pub(crate) struct Shares {
    samples: Vec<(Time, Vec<QueueStatus>)>,
    /// The run is cut into slices of this length, each with at most one sample.
    slice_millis: u64,
}

impl Shares {
    /// A slice's sample is of its last instant, since that holds until the next.
    pub(crate) fn after_instant(
        &mut self,
        now: Time,
        next: Option<Time>,
        posse: &Posse,
    ) -> posse::Result<()> {
        if next.is_none_or(|next| self.slice(next) > self.slice(now)) {
            self.add(now, posse.queues().wait()?);
        }
        while self.samples.len() > MAX_SAMPLES {
            self.slice_millis = (self.slice_millis * 2).max(2);
            let mut samples = std::mem::take(&mut self.samples);
            samples.reverse();
            samples.dedup_by_key(|(time, _)| self.slice(*time));
            self.samples.extend(samples.into_iter().rev());
        }
        Ok(())
    }

    fn slice(&self, time: Time) -> u64 {
        time.as_millis() / self.slice_millis.max(1)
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
