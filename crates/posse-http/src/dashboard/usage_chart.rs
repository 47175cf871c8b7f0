//! One resource's usage over time, by queue.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use posse::{Invalid, Name, QueueStatus, Seconds, Time};
use posse_wire::views::seconds;
use serde::Serialize;

use crate::params::{Params, refuse};
use crate::problem::{Answer, Problem};
use crate::site::Runtime;

pub(super) const LONGEST_PERIOD: Duration = Duration::from_hours(30 * 24);
const SHORTEST_PERIOD: Duration = Duration::from_secs(60);
const COLUMNS: usize = 48;
/// The queues that have used less are summed up as one.
const MOST_BANDS: usize = 8;

/// Fills a chart from a store of usage. A service that has one adds it to its router as an extension.
#[derive(Clone)]
pub struct StoredUsage(
    pub Arc<dyn Fn(UsageChart) -> BoxFuture<'static, Result<UsageChart, Problem>> + Send + Sync>,
);

/// Adds up what leaf queues have used, for the queues directly below one.
pub struct UsageChart {
    resource: Name,
    from: Time,
    to: Time,
    /// For each queue that counts, the one that it counts for.
    bands: HashMap<Name, Name>,
    is_for_all: bool,
    /// By band: the resource-seconds in each column.
    used: HashMap<Name, [f64; COLUMNS]>,
}

#[derive(Serialize)]
struct Drawn {
    from: Seconds,
    to: Seconds,
    bands: Vec<Band>,
}

#[derive(Serialize)]
struct Band {
    /// `None` for all the others.
    queue: Option<Name>,
    hours: f64,
    /// The mean usage in each column.
    means: Vec<f64>,
}

impl UsageChart {
    /// `top` is `None` for the root. Each queue is followed by those below it.
    fn new(resource: Name, (from, to): (Time, Time), top: Option<&str>, queues: &[QueueStatus]) -> Self {
        let mut bands: HashMap<Name, Name> = HashMap::default();
        for QueueStatus { name, parent, .. } in queues {
            let is_band = parent.as_deref() == top || Some(name.as_str()) == top;
            let band =
                if is_band { Some(name) } else { parent.as_ref().and_then(|parent| bands.get(parent)) };
            if let Some(band) = band.cloned() {
                bands.insert(name.clone(), band);
            }
        }
        Self { resource, from, to, bands, is_for_all: top.is_none(), used: HashMap::default() }
    }

    /// The resource.
    pub fn resource(&self) -> &Name {
        &self.resource
    }

    /// The start and the end of the period.
    pub fn period(&self) -> (Time, Time) {
        (self.from, self.to)
    }

    /// Leaves out the time of which nothing is known. It comes before any usage is added.
    pub fn set_kept_from(&mut self, time: Time) {
        self.from = self.from.max(time).min(self.to);
    }

    /// Counts that a leaf has used so much for a time.
    pub fn add(&mut self, leaf: &Name, from: Time, to: Time, amount: f64) {
        let (from, to) = ((from - self.from).as_secs_f64(), (to.min(self.to) - self.from).as_secs_f64());
        // A queue that has been removed is still part of the whole.
        let Some(band) = self.bands.get(leaf).or(self.is_for_all.then_some(leaf)) else { return };
        if to <= from || amount <= 0.0 {
            return;
        }
        let width = self.column_seconds();
        let columns = self.used.entry(band.clone()).or_insert([0.0; COLUMNS]).iter_mut().enumerate();
        for (column, used) in columns.take((to / width) as usize + 1).skip((from / width) as usize) {
            let start = column as f64 * width;
            *used += amount * (to.min(start + width) - from.max(start)).max(0.0);
        }
    }

    fn column_seconds(&self) -> f64 {
        (self.to - self.from).as_secs_f64() / COLUMNS as f64
    }

    fn finish(self) -> Drawn {
        let width = self.column_seconds();
        let band = |queue, used: [f64; COLUMNS]| Band {
            queue,
            hours: used.iter().sum::<f64>() / 3600.0,
            means: used.map(|used| used / width).to_vec(),
        };
        let mut bands: Vec<Band> =
            self.used.into_iter().map(|(queue, used)| band(Some(queue), used)).collect();
        bands.sort_by(|a, b| b.hours.total_cmp(&a.hours).then_with(|| a.queue.cmp(&b.queue)));
        let others = bands.split_off(bands.len().min(MOST_BANDS));
        // By name, so that a queue keeps its place and colour as the figures change.
        bands.sort_by(|a, b| a.queue.cmp(&b.queue));
        if !others.is_empty() {
            let used = |column: usize| others.iter().map(|other| other.means[column] * width).sum();
            bands.push(band(None, std::array::from_fn(used)));
        }
        Drawn { from: seconds(self.from), to: seconds(self.to), bands }
    }
}

pub(super) async fn usage(
    runtime: Runtime,
    params: Params,
    stored: Option<Extension<StoredUsage>>,
) -> Answer {
    let period = params.text("period").unwrap_or("1d").parse::<Seconds>().ok();
    let period = period.filter(|period| (SHORTEST_PERIOD..=LONGEST_PERIOD).contains(&period.0));
    let period = period.ok_or_else(|| refuse("period", Invalid::new("expected a length from 1m to 30d")))?;
    let (now, queues) = (runtime.posse().occupancy().await?.time, runtime.posse().queues().await?);
    let (resource, from) =
        (params.text("resource").unwrap_or_default().into(), Time::ZERO + (now - Time::from(period)));
    let mut chart = UsageChart::new(resource, (from, now), params.text("queue"), &queues);
    chart = match stored {
        Some(Extension(StoredUsage(fill))) => fill(chart).await?,
        None => {
            let chronicle = runtime.chronicle().clone();
            let draw = move |_: &_| {
                chronicle.past().usage.draw(&mut chart);
                Ok(chart)
            };
            runtime.read_large(draw).await?
        }
    };
    runtime.tell(chart.finish()).await
}
