//! What each domain of the widest level had, what each gang held in it, and from when to when.

use std::collections::{BTreeMap, HashMap};

use posse::{EventKind, Name, PlacedTask, PlacementId, Seconds, Time};
use posse_wire::views::seconds;
use serde::Serialize;

use super::amounts::{AmountList, Sum};
use super::interruptions::Interruption;
use crate::{Report, Scenario};

/// What tasks hold their room for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Work {
    Kept,
    Lost,
    /// They were told to stop, and are in their grace time.
    Draining,
}

/// Tasks of one gang that share a domain, a beginning and an end.
///
/// Tasks that are evicted therefore have a span of their own, apart from those that run on.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
struct Span<'a> {
    from: Seconds,
    gang: usize,
    to: Seconds,
    /// Whether the tasks are still there at the end of the run.
    is_open: bool,
    domain: Option<&'a Name>,
    queue: &'a Name,
    work: Work,
    /// The interruption that ended the tasks' work.
    interruption: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct SpanRow<'a> {
    #[serde(flatten)]
    span: Span<'a>,
    tasks: usize,
    amounts: usize,
}

/// A task that is on its node.
struct Holding<'a> {
    task: &'a PlacedTask,
    since: Time,
    work: Work,
    interruption: Option<usize>,
}

/// A task can drain while its successor already runs, so the placement is part of what tells them apart.
type TaskKey<'a> = (&'a Name, PlacementId, &'a Name, u32);

fn key_of(task: &PlacedTask) -> TaskKey<'_> {
    (task.gang().name(), task.placement(), task.role(), task.index())
}

struct Spans<'a> {
    report: &'a Report,
    /// Each with the number of its tasks, and what they hold.
    sums: BTreeMap<Span<'a>, (usize, Sum)>,
}

impl<'a> Spans<'a> {
    /// Adds a task's time on its node, which lasts past the end of the run if there is no `until`.
    fn add(&mut self, holding: &Holding<'a>, until: Option<Time>) {
        let report = self.report;
        let node = holding.task.node();
        let position = report.positions[holding.task.gang().name()];
        let gang = &report.gangs[position];

        // The time is cut wherever the node changed its domain, or the gang its queue.
        let relabelled = report.nodes.stays(node).iter().map(|stay| stay.since);
        let moved = gang.former_queues.iter().map(|(time, _)| *time);
        let is_inside = |time: &Time| holding.since < *time && until.is_none_or(|until| *time < until);
        let mut cuts: Vec<Time> = relabelled.chain(moved).filter(is_inside).collect();
        cuts.sort_unstable();

        let mut from = holding.since;
        for cut in cuts.into_iter().map(Some).chain([until]) {
            if cut == Some(from) {
                continue;
            }
            let to = cut.unwrap_or(report.end);
            let is_last = cut == until;
            let span = Span {
                from: seconds(from),
                gang: position,
                to: seconds(to),
                is_open: cut.is_none(),
                domain: report.nodes.label(node, 0, from),
                queue: gang.queue_at(from),
                work: holding.work,
                interruption: holding.interruption.filter(|_| is_last || holding.work == Work::Draining),
            };
            let (tasks, sum) = self.sums.entry(span).or_default();
            *tasks += 1;
            sum.add(holding.task.uses(), 1);
            from = to;
        }
    }
}

/// In the order of their beginnings.
pub(super) fn spans<'a>(
    report: &'a Report,
    interruptions: &[Interruption<'_>],
    amounts: &mut AmountList,
) -> Vec<SpanRow<'a>> {
    let mut spans = Spans { report, sums: BTreeMap::new() };
    let mut interruption_of_event = HashMap::new();
    for (place, interruption) in interruptions.iter().enumerate() {
        interruption_of_event.extend(interruption.events.iter().map(|event| (*event, place)));
    }
    let mut holdings: HashMap<TaskKey<'a>, Holding<'a>> = HashMap::new();
    for (at, event) in report.events.iter().enumerate() {
        let now = event.time;
        if let EventKind::Placed { gang, tasks, .. } = &event.kind {
            let lost_runs = &report.gangs[report.positions[gang]].lost_runs;
            let is_lost = lost_runs.iter().any(|run| (run.started..run.ended).contains(&now));
            let work = if is_lost { Work::Lost } else { Work::Kept };
            for task in tasks {
                holdings.insert(key_of(task), Holding { task, since: now, work, interruption: None });
            }
            continue;
        }
        let interruption = interruption_of_event.get(&at).copied();
        let is_told_to_stop = matches!(event.kind, EventKind::Evicted { .. } | EventKind::Stopping { .. });
        for task in event.kind.tasks() {
            let Some(mut holding) = holdings.remove(&key_of(task)) else { continue };
            holding.interruption = holding.interruption.or(interruption);
            spans.add(&holding, Some(now));
            if is_told_to_stop && !task.gang().grace().is_zero() {
                holdings.insert(key_of(task), Holding { since: now, work: Work::Draining, ..holding });
            }
        }
    }
    for holding in holdings.values() {
        spans.add(holding, None);
    }
    let row = |(span, (tasks, sum))| SpanRow { span, tasks, amounts: amounts.place_of(sum) };
    spans.sums.into_iter().map(row).collect()
}

/// What a domain gains at an instant. A loss is a negative gain.
#[derive(Serialize)]
pub(super) struct CapacityRow<'a> {
    time: Seconds,
    domain: Option<&'a Name>,
    nodes: i64,
    amounts: usize,
}

/// In order of time.
pub(super) fn capacity<'a>(
    scenario: &Scenario,
    report: &'a Report,
    amounts: &mut AmountList,
) -> Vec<CapacityRow<'a>> {
    let mut gains: BTreeMap<(Time, Option<&'a Name>), (i64, Sum)> = BTreeMap::new();
    for batch in &scenario.nodes {
        let mut change = |time: Time, labels: &'a [Option<Name>], sign: i64| {
            let domain = labels.first().and_then(Option::as_ref);
            let (nodes, sum) = gains.entry((time, domain)).or_default();
            *nodes += sign;
            sum.add(batch.template.resources(), sign.into());
        };
        for node in batch.names(batch.template.name()) {
            let mut before: Option<&'a [Option<Name>]> = None;
            for stay in report.nodes.stays(&node) {
                if let Some(labels) = before {
                    change(stay.since, labels, -1);
                }
                if let Some(labels) = &stay.labels {
                    change(stay.since, labels, 1);
                }
                before = stay.labels.as_deref();
            }
        }
    }
    let row = |((time, domain), (nodes, sum))| CapacityRow {
        time: seconds(time),
        domain,
        nodes,
        amounts: amounts.place_of(sum),
    };
    gains.into_iter().map(row).collect()
}
