use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use posse::{Name, Seconds, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::forecast::{ExpectedEviction, when_or_never, write_left_out};
use super::{Window, seconds};
use crate::text::{MAX_ROWS, count, rest, rounded, table};

/// How a forecast after some changes differs from the one without them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    /// The moment from which both look ahead.
    time: Seconds,
    /// How many gangs wait then, with the changes.
    waiting: usize,
    /// For `nodes_for`: the fewest nodes that do. Null if no number does.
    nodes_needed: Option<u32>,
    /// The queues in which a start moves.
    queues: Vec<QueueShift>,
    /// The gangs that the changes submit or interrupt, and then the others whose start moves, the largest move first.
    moved: Vec<Shift>,
    /// The evictions that come only with the changes.
    evicted: Vec<ExpectedEviction>,
    /// The evictions that come only without them.
    spared: Vec<ExpectedEviction>,
    /// The windows that the changes add.
    maintenance: Vec<Window>,
    /// Quotas on resources that no node has.
    warnings: Vec<String>,
    /// The plugins that were not asked.
    left_out: Vec<Name>,
}

/// A gang whose start moves. A null start is never.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Shift {
    gang: Name,
    queue: Name,
    /// Whether the changes submit it.
    new: bool,
    /// Whether it runs, and the changes take it below its minimum.
    interrupted: bool,
    before: Option<Seconds>,
    after: Option<Seconds>,
}

/// How the starts of one queue's gangs move.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct QueueShift {
    queue: Name,
    /// How many start earlier, or only with the changes.
    earlier: usize,
    /// How many start later, or only without them.
    later: usize,
    /// The mean wait from now, over its gangs that start in both forecasts.
    mean_wait_before: Option<Seconds>,
    mean_wait_after: Option<Seconds>,
}

impl Shift {
    /// A move from or to never is the largest.
    fn size(&self) -> Duration {
        self.before.zip(self.after).map_or(Duration::MAX, |(before, after)| before.0.abs_diff(after.0))
    }

    fn is_earlier(&self) -> bool {
        !self.interrupted && (self.after.is_none(), self.after) < (self.before.is_none(), self.before)
    }
}

impl Comparison {
    /// The JSON of a comparison.
    pub fn of(of: &posse::Comparison) -> Self {
        let shift = |(before, after): (Option<&posse::ExpectedStart>, &posse::ExpectedStart)| Shift {
            gang: after.gang.clone(),
            queue: after.queue.clone(),
            new: after.is_new,
            interrupted: before.is_none() && !after.is_new,
            before: before.and_then(|before| before.start).map(seconds),
            after: after.start.map(seconds),
        };
        let old_windows: BTreeSet<_> = of.before.maintenance.iter().map(|status| &status.window).collect();
        let mut moved: Vec<Shift> = of.moved().map(shift).collect();
        moved.sort_by_key(|shift| std::cmp::Reverse((shift.new, shift.interrupted, shift.size())));
        Self {
            time: seconds(of.after.time),
            waiting: of.after.gangs.len(),
            nodes_needed: of.nodes_needed,
            queues: by_queue(of, &moved),
            moved,
            evicted: of.added_evictions().map(ExpectedEviction::of).collect(),
            spared: of.spared_evictions().map(ExpectedEviction::of).collect(),
            maintenance: Window::all(
                of.after.maintenance.iter().filter(|status| !old_windows.contains(&status.window)).cloned(),
            ),
            warnings: of.after.warnings.clone(),
            left_out: of.after.left_out.clone(),
        }
    }

    /// What may be a mistake in the question.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The answer to `nodes_for`.
    pub fn nodes_needed(&self) -> Option<u32> {
        self.nodes_needed
    }
}

/// For each gang, its start before and after.
type Starts = Vec<(Time, Time)>;

fn by_queue(of: &posse::Comparison, moved: &[Shift]) -> Vec<QueueShift> {
    let mut queues: BTreeMap<&Name, (QueueShift, Starts)> = BTreeMap::new();
    for shift in moved.iter().filter(|shift| !shift.new) {
        let (queue, _) = queues.entry(&shift.queue).or_default();
        *if shift.is_earlier() { &mut queue.earlier } else { &mut queue.later } += 1;
    }
    for after in &of.after.gangs {
        let both = of.before.gang(&after.gang).and_then(|before| before.start).zip(after.start);
        queues.get_mut(&after.queue).into_iter().for_each(|(_, starts)| starts.extend(both));
    }
    let finish = |(name, (queue, starts)): (&Name, (QueueShift, Starts))| {
        let mean = |start: fn(&(Time, Time)) -> Time| {
            let sum: u128 = starts.iter().map(|both| (start(both) - of.after.time).as_millis()).sum();
            sum.checked_div(starts.len() as u128).map(|millis| Seconds(Duration::from_millis(millis as u64)))
        };
        QueueShift {
            queue: name.clone(),
            mean_wait_before: mean(|both| both.0),
            mean_wait_after: mean(|both| both.1),
            ..queue
        }
    };
    queues.into_iter().map(finish).collect()
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let now = self.time.into();
        let [earlier, later] =
            self.queues.iter().fold([0, 0], |[earlier, later], of| [earlier + of.earlier, later + of.later]);
        writeln!(
            f,
            "Of {}, {earlier} would start earlier and {later} later.",
            count(self.waiting, "waiting gang")
        )?;
        if !self.queues.is_empty() {
            let wait = |mean: Option<Seconds>| {
                mean.map_or_else(|| "-".to_owned(), |mean| rounded(mean.0).to_string())
            };
            let row = |of: &QueueShift| {
                [
                    of.queue.to_string(),
                    of.earlier.to_string(),
                    of.later.to_string(),
                    wait(of.mean_wait_before),
                    wait(of.mean_wait_after),
                ]
            };
            table(
                f,
                ["QUEUE", "EARLIER", "LATER", "MEAN WAIT BEFORE", "AFTER"],
                self.queues.iter().take(MAX_ROWS).map(row),
            )?;
            rest(f, self.queues.len(), "queues")?;
        }
        if !self.moved.is_empty() {
            let row = |of: &Shift| {
                let before = match of {
                    Shift { new: true, .. } => "(new)".to_owned(),
                    Shift { interrupted: true, .. } => "(runs)".to_owned(),
                    _ => when_or_never(of.before, now),
                };
                [of.gang.to_string(), of.queue.to_string(), before, when_or_never(of.after, now)]
            };
            table(f, ["GANG", "QUEUE", "STARTS BEFORE", "AFTER"], self.moved.iter().take(MAX_ROWS).map(row))?;
            rest(f, self.moved.len(), "gangs")?;
        }
        let interrupted = self.moved.iter().filter(|shift| shift.interrupted).count();
        if interrupted > 0 {
            writeln!(
                f,
                "\nThe changes would take {} below the minimum.",
                count(interrupted, "running gang")
            )?;
        } else if self.evicted.is_empty() {
            writeln!(f, "\nThe changes would evict nobody.")?;
        }
        ExpectedEviction::write_all(&self.evicted, "WOULD BE EVICTED", now, f)?;
        ExpectedEviction::write_all(&self.spared, "WOULD BE SPARED", now, f)?;
        Window::write_all(&self.maintenance, now, f)?;
        write_left_out(&self.left_out, f)
    }
}
