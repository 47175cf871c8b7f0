//! The queues' shares over time. No event tells them, so they are sampled.

use std::collections::{BTreeMap, HashSet};

use posse::{Name, Posse, QueueStatus, Seconds, Time};
use posse_wire::views::seconds;
use serde::Serialize;

use crate::Report;

/// Past so many, the slices grow.
const MAX_SAMPLES: usize = 2048;
/// The busiest at each sample.
const MAX_QUEUES_SAMPLED: usize = 64;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Deserved {
    series: Vec<Series>,
    /// How many queues a sample holds, if some were left out of one.
    queue_limit: Option<usize>,
}

#[derive(Serialize)]
struct Series {
    queue: Name,
    resource: Name,
    /// Each is a time, and the share from then on.
    points: Vec<(Seconds, f64)>,
}

#[derive(Default)]
pub(super) struct Shares {
    samples: Vec<(Time, Vec<QueueStatus>)>,
    /// The run is cut into slices of this length, each with at most one sample.
    slice_millis: u64,
    has_left_out: bool,
}

impl Shares {
    /// A slice's sample is of its last instant, since that holds until the next.
    pub(super) fn after_instant(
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
        self.has_left_out |= queues.len() > MAX_QUEUES_SAMPLED;
        queues.truncate(MAX_QUEUES_SAMPLED);
        self.samples.push((now, queues));
    }

    /// The changes in each leaf queue's deserved share of each resource.
    pub(super) fn finish(mut self, report: &Report) -> Deserved {
        self.add(report.end, report.queues.clone());
        let mut series: BTreeMap<(&Name, &Name), Vec<(Seconds, f64)>> = BTreeMap::new();
        let mut before: BTreeMap<(&Name, &Name), f64> = BTreeMap::new();
        for (time, queues) in &self.samples {
            // A queue that is missing from a sample has no gangs, and so deserves nothing.
            let mut now: BTreeMap<_, f64> = before.keys().map(|key| (*key, 0.0)).collect();
            for queue in queues {
                for (resource, figures) in &queue.resources {
                    now.insert((&queue.name, resource), figures.deserved.thousandths() as f64 / 1000.0);
                }
            }
            for (key, share) in &now {
                if *share != before.get(key).copied().unwrap_or(0.0) {
                    series.entry(*key).or_default().push((seconds(*time), *share));
                }
            }
            now.retain(|_, share| *share > 0.0);
            before = now;
        }
        let series = series.into_iter().map(|((queue, resource), points)| Series {
            queue: queue.clone(),
            resource: resource.clone(),
            points,
        });
        Deserved { series: series.collect(), queue_limit: self.has_left_out.then_some(MAX_QUEUES_SAMPLED) }
    }
}
