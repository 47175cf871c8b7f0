//! What a simulation found, as data, as JSON and as text.

mod explained;
mod json;
mod losses;
mod meter;
mod nodes;
mod queue_tree;
mod recorder;
mod text;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use posse::{Event, Evicted, GangState, Name, PlacedTask, QueueStatus, Reason, Seconds, Time, Total};
use posse_wire::views::seconds;
use serde::Serialize;

pub use explained::Explained;
pub(crate) use losses::taken;
pub(crate) use meter::Meter;
use nodes::NodeHistory;
pub(crate) use recorder::{Recorder, WaitChange};

/// The outcome of a scenario. It displays as a summary, and serializes to what `--output json` prints.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The last instant.
    pub end: Time,
    /// Every placement, eviction and release, in order.
    pub events: Vec<Event>,
    /// The gangs, in the order of arrival.
    pub gangs: Vec<GangReport>,
    /// The queues at the end, each followed by those below it.
    pub queues: Vec<QueueStatus>,
    /// The use of each resource.
    pub usage: Vec<Usage>,
    /// The real time that was spent waiting for the runtime.
    pub scheduling: Duration,
    /// When the gangs that wait at the end would start, if the simulator was [asked for that](crate::Simulator::forecast).
    pub forecast: Option<posse::Forecast>,
    pub(crate) notes: Vec<String>,
    pub(crate) positions: HashMap<Name, usize>,
    pub(crate) levels: Vec<Name>,
    pub(crate) nodes: NodeHistory,
    pub(crate) wait_changes: Vec<WaitChange>,
}

/// How one gang fared.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GangReport {
    /// The gang.
    pub name: Name,
    /// Its queue.
    pub queue: Name,
    /// Its state at the end.
    pub state: GangState,
    /// When it arrived.
    pub arrived: Time,
    /// When it first had tasks.
    pub started: Option<Time>,
    /// When it ended.
    pub ended: Option<Time>,
    /// Its running tasks, or those that it had when it ended.
    pub tasks: Vec<PlacedTask>,
    /// Why it is below its minimum at the end.
    pub reason: Option<Reason>,
    /// Its latest failure.
    pub failure: Option<posse::Failure>,
    /// How many times tasks of it were evicted.
    pub evictions: u32,
    /// The last of those times.
    pub evicted: Option<Evicted>,
    /// All the time that it spent below its minimum, from its arrival until it or the scenario ended.
    pub waited: Duration,
    /// The runs after which it had to start over, in order.
    pub lost_runs: Vec<LostRun>,
    /// The queues that edits have moved it out of, each with the time of the move.
    pub(crate) former_queues: Vec<(Time, Name)>,
}

impl GangReport {
    /// The queue that it was in at the end of this instant.
    pub(crate) fn queue_at(&self, time: Time) -> &Name {
        let former = self.former_queues.iter().find(|(moved, _)| time < *moved);
        former.map_or(&self.queue, |(_, queue)| queue)
    }
}

/// A run that came to nothing, because its gang lost all its tasks.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LostRun {
    /// When the gang got its first tasks.
    pub started: Time,
    /// When it lost its last.
    pub ended: Time,
    /// By resource, what its tasks held times the hours for which they ran.
    pub hours: BTreeMap<Name, f64>,
}

/// The use of one resource.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// The resource.
    pub resource: Name,
    /// What the nodes have at the end.
    pub capacity: Total,
    /// What tasks use at the end.
    pub allocated: Total,
    /// Kept work over capacity from the first arrival to the end, from 0 to 1. If no time passed, that at the end.
    pub utilisation: f64,
    /// The same for the work of [lost runs](LostRun).
    pub lost: f64,
    /// That work as an amount times hours, such as GPU-hours.
    pub lost_hours: f64,
    /// The part that tasks held at all: for kept work, for lost work, or while they stopped after an eviction.
    pub occupancy: f64,
}

/// The time spent below the minimum, over the gangs that started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Waits {
    /// How many gangs started.
    pub gangs: usize,
    /// The mean.
    pub mean: Seconds,
    /// The median.
    pub p50: Seconds,
    /// The 90th percentile, by nearest rank.
    pub p90: Seconds,
    /// The 99th.
    pub p99: Seconds,
    /// The longest.
    pub max: Seconds,
}

impl Waits {
    /// `None` if there are no waits.
    pub(crate) fn of(waits: impl Iterator<Item = Duration>) -> Option<Self> {
        let mut waits: Vec<Duration> = waits.collect();
        waits.sort_unstable();
        let (max, gangs) = (Seconds(*waits.last()?), waits.len());
        let [p50, p90, p99] = [50, 90, 99].map(|percent| Seconds(waits[(gangs * percent).div_ceil(100) - 1]));
        let mean = waits.iter().map(Duration::as_millis).sum::<u128>() / gangs as u128;
        Some(Self { gangs, mean: Seconds(Duration::from_millis(mean as u64)), p50, p90, p99, max })
    }
}

impl Report {
    /// One gang, if it arrived.
    pub fn gang(&self, name: &str) -> Option<&GangReport> {
        self.positions.get(name).map(|at| &self.gangs[*at])
    }

    /// One queue, if it is there at the end.
    pub fn queue(&self, name: &str) -> Option<&QueueStatus> {
        self.queues.iter().find(|queue| queue.name == name)
    }

    /// The waits, if any gang started.
    pub fn waits(&self) -> Option<Waits> {
        Waits::of(self.gangs.iter().filter(|gang| gang.started.is_some()).map(|gang| gang.waited))
    }
}
