//! Usage averaged over the past, with weights that halve every half-life.

use std::collections::BTreeMap;
use std::time::Duration;

use posse_model::{Name, Time};
use posse_plugin::{Contender, PluginResult};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
/// Usage is forgotten so many half-lives after it ended, when a thousandth of it is left.
const HALF_LIVES_REMEMBERED: f64 = 10.0;
/// Forgotten contenders are dropped once there are this many more than twice the last count.
const FORGOTTEN_KEPT: usize = 1024;

type Who = (Name, Option<Name>);

/// One contender's use of one resource, in thousandths.
#[derive(Clone, Copy, Default)]
struct Trace {
    /// The average as of `since`.
    past: f64,
    /// What it has used from then on.
    usage: f64,
    since: Time,
}

impl Trace {
    fn past(self, now: Time, half_life: Duration) -> f64 {
        let half_lives = (now - self.since).div_duration_f64(half_life);
        if self.usage == 0.0 && half_lives >= HALF_LIVES_REMEMBERED {
            return 0.0;
        }
        self.usage + (self.past - self.usage) * (-half_lives).exp2()
    }

    fn set_usage(&mut self, usage: f64, now: Time, half_life: Duration) {
        if usage != self.usage {
            *self = Self { past: self.past(now, half_life), usage, since: now };
        }
    }
}

pub(super) struct History {
    half_life: Duration,
    traces: BTreeMap<Who, BTreeMap<Name, Trace>>,
    count_at_last_sweep: usize,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    format: u32,
    usage: Vec<SavedTrace>,
}

#[derive(Serialize, Deserialize)]
struct SavedTrace {
    queue: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    user: Option<Name>,
    resource: Name,
    /// In thousandths, as of `time`.
    average: f64,
    time: Time,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

fn who(contender: &Contender<'_>) -> Who {
    (contender.queue().clone(), contender.user().cloned())
}

impl History {
    pub(super) fn new(half_life: Duration) -> Self {
        Self { half_life, traces: BTreeMap::new(), count_at_last_sweep: 0 }
    }

    /// The contender's average use of each resource.
    pub(super) fn past(&self, contender: &Contender<'_>, now: Time) -> impl Fn(&Name) -> f64 {
        let traces = self.traces.get(&who(contender));
        move |resource| {
            traces
                .and_then(|traces| traces.get(resource))
                .map_or(0.0, |trace| trace.past(now, self.half_life))
        }
    }

    /// Notes what a contender uses from now on.
    pub(super) fn note(&mut self, contender: &Contender<'_>, now: Time) {
        let (traces, shares) = (self.traces.entry(who(contender)).or_default(), contender.shares());
        for share in shares.iter().filter(|share| share.usage.thousandths() > 0) {
            traces.entry(share.resource.clone()).or_default();
        }
        for (resource, trace) in traces {
            let share = shares.iter().find(|share| share.resource == resource);
            trace.set_usage(share.map_or(0.0, |share| share.usage.thousandths() as f64), now, self.half_life);
        }
        if self.traces.len() > 2 * self.count_at_last_sweep + FORGOTTEN_KEPT {
            let is_remembered = |trace: &Trace| trace.usage > 0.0 || trace.past(now, self.half_life) > 0.0;
            self.traces.retain(|_, traces| traces.values().any(is_remembered));
            self.count_at_last_sweep = self.traces.len();
        }
    }

    pub(super) fn save(&self, now: Time) -> serde_json::Result<String> {
        let mut usage = Vec::new();
        for ((queue, user), traces) in &self.traces {
            for (resource, trace) in traces.iter().filter(|(_, trace)| trace.past(now, self.half_life) > 0.0)
            {
                let time = if trace.usage > 0.0 { now } else { trace.since };
                let (queue, user, resource) = (queue.clone(), user.clone(), resource.clone());
                usage.push(SavedTrace {
                    queue,
                    user,
                    resource,
                    average: trace.past(time, self.half_life),
                    time,
                });
            }
        }
        serde_json::to_string(&Saved { format: FORMAT, usage })
    }

    /// Replaces the past, and keeps what runs now. The time since the save counts as idle.
    pub(super) fn restore(&mut self, saved: &str, now: Time) -> PluginResult {
        let Header { format } = serde_json::from_str(saved)?;
        if format != FORMAT {
            return Err(format!("it has format {format}, and this version reads format {FORMAT}").into());
        }
        let Saved { usage, .. } = serde_json::from_str(saved)?;
        if let Some(at) = usage.iter().position(|trace| trace.average < 0.0) {
            return Err(format!("usage[{at}].average is negative").into());
        }
        for trace in self.traces.values_mut().flat_map(BTreeMap::values_mut) {
            *trace = Trace { past: 0.0, usage: trace.usage, since: now };
        }
        for SavedTrace { queue, user, resource, average, time } in usage {
            let trace = self.traces.entry((queue, user)).or_default().entry(resource).or_default();
            let usage = trace.usage;
            *trace = Trace { past: average, usage: 0.0, since: time.min(now) };
            trace.set_usage(usage, now, self.half_life);
        }
        Ok(())
    }
}
