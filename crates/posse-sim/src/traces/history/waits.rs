//! The waits that a log recorded, beside those under posse.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use posse::Name;
use posse_wire::text::{MAX_ROWS, count, rest, rounded, table};
use serde::Serialize;

use crate::{Report, Waits};

/// A job whose real wait is known.
#[derive(Clone, Debug)]
pub(super) struct Recorded {
    pub(super) gang: Name,
    pub(super) nodes: u32,
    pub(super) waited: Duration,
}

/// The waits of the same jobs, in the log and under posse.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WaitPair {
    /// Which jobs, such as `2-4 nodes` or a queue's name.
    pub group: String,
    /// As the log has them.
    pub recorded: Waits,
    /// In the replay.
    pub posse: Waits,
}

/// Recorded waits beside posse's, over the jobs that started in both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ComparedWaits {
    /// All those jobs.
    pub all: WaitPair,
    /// By their count of nodes, smallest first.
    pub by_size: Vec<WaitPair>,
    /// By queue, with the most jobs first.
    pub by_queue: Vec<WaitPair>,
    /// The jobs that are not compared, since the log has no start for them or posse never started them.
    pub not_compared: usize,
}

/// The recorded wait of a job, and its wait under posse.
type Both = [Duration; 2];

impl ComparedWaits {
    pub(super) fn of(recorded: &[Recorded], report: &Report) -> Option<Self> {
        let mut all: Vec<Both> = Vec::new();
        let (mut sizes, mut queues) =
            (BTreeMap::<u32, Vec<Both>>::new(), BTreeMap::<&Name, Vec<Both>>::new());
        for job in recorded {
            let Some(gang) = report.gang(&job.gang).filter(|gang| gang.started.is_some()) else { continue };
            let both = [job.waited, gang.waited];
            all.push(both);
            sizes.entry(size_class(job.nodes)).or_default().push(both);
            queues.entry(&gang.queue).or_default().push(both);
        }
        let mut by_queue: Vec<WaitPair> =
            queues.iter().filter_map(|(queue, waits)| pair(queue, waits)).collect();
        by_queue.sort_by_key(|pair| std::cmp::Reverse(pair.recorded.gangs));
        Some(Self {
            all: pair("all", &all)?,
            by_size: sizes.iter().filter_map(|(most, waits)| pair(&size_name(*most), waits)).collect(),
            by_queue,
            not_compared: report.gangs.len() - all.len(),
        })
    }
}

/// The most nodes in a job's class: 1, 4, 16 and so on.
fn size_class(nodes: u32) -> u32 {
    1 << nodes.next_power_of_two().ilog2().next_multiple_of(2)
}

fn size_name(most: u32) -> String {
    if most == 1 { "1 node".to_owned() } else { format!("{}-{most} nodes", most / 4 + 1) }
}

fn pair(group: &str, waits: &[Both]) -> Option<WaitPair> {
    let [recorded, posse] = [0, 1].map(|side| Waits::of(waits.iter().map(|both| both[side])));
    Some(WaitPair { group: group.to_owned(), recorded: recorded?, posse: posse? })
}

impl fmt::Display for ComparedWaits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = |pair: &WaitPair| {
            let row = |group: String, jobs: String, side: &str, waits: Waits| {
                let [mean, p50, p90, max] =
                    [waits.mean, waits.p50, waits.p90, waits.max].map(|wait| rounded(wait.0).to_string());
                [group, jobs, side.to_owned(), mean, p50, p90, max]
            };
            [
                row(pair.group.clone(), pair.recorded.gangs.to_string(), "recorded", pair.recorded),
                row(String::new(), String::new(), "posse", pair.posse),
            ]
        };
        let header = |group| [group, "JOBS", "WAITS", "MEAN", "P50", "P90", "MAX"];
        let sizes = self.by_size.iter().filter(|_| self.by_size.len() > 1);
        table(f, header("SIZE"), [&self.all].into_iter().chain(sizes).flat_map(rows))?;
        if self.by_queue.len() > 1 {
            table(f, header("QUEUE"), self.by_queue.iter().take(MAX_ROWS).flat_map(rows))?;
            rest(f, self.by_queue.len(), "queues")?;
        }
        if self.not_compared > 0 {
            writeln!(
                f,
                "Not compared, for want of a start in the log or under posse: {}.",
                count(self.not_compared, "job")
            )?;
        }
        Ok(())
    }
}
