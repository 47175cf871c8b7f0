//! What each gang held in each node group, and from when to when.

use std::collections::{BTreeMap, HashMap, HashSet};

use posse::{EventKind, Name, Node, PlacedTask, ReleaseCause, Resources, Seconds, Time, Total};
use posse_wire::views::seconds;
use serde_json::{Value, json};

use crate::report::taken;
use crate::scenario::Happening;
use crate::{Report, Scenario};

const MAX_RESOURCES: usize = 6;

/// A gang, a group, a start, an end, the amount of each resource, and whether an eviction ended it.
type Span = (usize, usize, Seconds, Seconds, Vec<f64>, bool);

pub(super) fn number(amount: Total) -> f64 {
    amount.thousandths() as f64 / 1000.0
}

/// The nodes' resources that were used, devices first, and then the busiest.
pub(super) fn resources(scenario: &Scenario, report: &Report) -> Vec<Name> {
    let is_idle = report.usage.iter().all(|of| of.occupancy == 0.0);
    let mut usage: Vec<_> = report.usage.iter().filter(|of| is_idle || of.occupancy > 0.0).collect();
    usage.retain(|of| scenario.config.resources().all(|(name, _)| *name != of.resource));
    let is_device = |name: &Name| name.ends_with("gpu");
    let rank = |of: &crate::Usage| (is_device(&of.resource), of.occupancy);
    usage.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
    usage.iter().take(MAX_RESOURCES).map(|of| of.resource.clone()).collect()
}

struct Groups<'a> {
    resources: &'a [Name],
    /// By the label of the widest level, each with its number.
    numbers: BTreeMap<Option<Name>, usize>,
    /// Each node's group, what it has, and when it joined.
    nodes: HashMap<Name, (usize, &'a Resources, Time)>,
    /// A time, a group, and what it gains or loses of each resource.
    capacity: BTreeMap<(Seconds, usize), Vec<f64>>,
}

impl<'a> Groups<'a> {
    fn of(scenario: &'a Scenario, report: &Report, resources: &'a [Name]) -> Self {
        let mut groups =
            Self { resources, numbers: BTreeMap::new(), nodes: HashMap::new(), capacity: BTreeMap::new() };
        for batch in scenario.nodes.iter().filter(|batch| batch.at <= report.end) {
            for name in batch.names(batch.template.name()) {
                let node: &Node = report.nodes.get(&name).map_or(&batch.template, |node| node);
                let (label, next) =
                    (report.levels.first().and_then(|level| node.labels().get(level)), groups.numbers.len());
                let group = *groups.numbers.entry(label.cloned()).or_insert(next);
                groups.change(batch.at, group, batch.template.resources(), 1.0);
                groups.nodes.insert(name, (group, batch.template.resources(), batch.at));
            }
        }
        let mut left: HashMap<&Name, Time> = HashMap::new();
        for (time, happening) in &scenario.events {
            if let Happening::RemoveNode(name, _) = happening
                && groups.nodes.get(name).is_some_and(|(.., joined)| (*joined..=report.end).contains(time))
            {
                left.entry(name).and_modify(|first| *first = (*first).min(*time)).or_insert(*time);
            }
        }
        for (name, time) in left.into_iter().collect::<BTreeMap<_, _>>() {
            let (group, has, _) = groups.nodes[name];
            groups.change(time, group, has, -1.0);
        }
        groups
    }

    fn change(&mut self, time: Time, group: usize, of: &Resources, sign: f64) {
        add(self.capacity.entry((seconds(time), group)).or_default(), self.resources, of, sign);
    }
}

fn add(sums: &mut Vec<f64>, resources: &[Name], of: &Resources, sign: f64) {
    sums.resize(resources.len(), 0.0);
    for (sum, resource) in sums.iter_mut().zip(resources) {
        *sum = ((*sum + sign * number(of.get(resource).into())) * 1000.0).round() / 1000.0;
    }
}

/// The changes over time in what is held for no kept work: by lost runs, and by evicted tasks until they stop.
fn wasted(report: &Report, resources: &[Name]) -> Vec<(Seconds, Vec<f64>)> {
    let mut changes: BTreeMap<Seconds, Vec<f64>> = BTreeMap::new();
    let mut in_lost_runs = HashSet::new();
    for event in &report.events {
        let mut change = |task: &PlacedTask, sign| {
            add(changes.entry(seconds(event.time)).or_default(), resources, task.uses(), sign);
        };
        match &event.kind {
            EventKind::Placed { gang, tasks, .. } => {
                let lost_runs = &report.gangs[report.positions[gang]].lost_runs;
                if lost_runs.iter().any(|run| (run.started..run.ended).contains(&event.time)) {
                    in_lost_runs.extend(tasks.iter().map(|task| (gang, task.role(), task.index())));
                    tasks.iter().for_each(|task| change(task, 1.0));
                }
            }
            EventKind::Evicted { tasks, .. } | EventKind::Stopping { tasks, .. } => {
                tasks.iter().filter(|task| !task.gang().grace().is_zero()).for_each(|task| change(task, 1.0));
            }
            EventKind::Released { tasks, cause: ReleaseCause::Evicted | ReleaseCause::Stopped, .. } => {
                tasks
                    .iter()
                    .filter(|task| !task.gang().grace().is_zero())
                    .for_each(|task| change(task, -1.0));
            }
            _ => {}
        }
        if let Some((gang, tasks)) = taken(&event.kind) {
            let lost = tasks.iter().filter(|task| in_lost_runs.remove(&(gang, task.role(), task.index())));
            lost.for_each(|task| change(task, -1.0));
        }
    }
    changes.into_iter().collect()
}

pub(super) fn of(scenario: &Scenario, report: &Report, resources: &[Name]) -> Value {
    let groups = Groups::of(scenario, report, resources);
    let (mut spans, mut held) = (Vec::<Span>::new(), BTreeMap::<(usize, usize), (Time, Vec<f64>)>::new());
    for event in &report.events {
        let (gang, tasks, sign, is_eviction) = match &event.kind {
            EventKind::Placed { gang, tasks, .. } => (gang, tasks, 1.0, false),
            // Those that take time to stop hold their room until they are released.
            EventKind::Evicted { gang, tasks, .. }
                if tasks.iter().all(|task| task.gang().grace().is_zero()) =>
            {
                (gang, tasks, -1.0, true)
            }
            EventKind::Released { gang, tasks, cause, .. } => {
                (gang, tasks, -1.0, *cause == ReleaseCause::Evicted)
            }
            _ => continue,
        };
        for task in tasks {
            let key = (report.positions[gang], groups.nodes[task.node()].0);
            let (since, amounts) = held.entry(key).or_insert((event.time, Vec::new()));
            if *since < event.time && amounts.iter().any(|amount| *amount > 0.0) {
                spans.push((
                    key.0,
                    key.1,
                    seconds(*since),
                    seconds(event.time),
                    amounts.clone(),
                    is_eviction,
                ));
            }
            *since = event.time;
            add(amounts, resources, task.uses(), sign);
        }
    }
    let running = held.into_iter().filter(|(_, (_, amounts))| amounts.iter().any(|amount| *amount > 0.0));
    // The page lets what still runs reach its right edge.
    let running: Vec<_> =
        running.map(|((gang, group), (since, amounts))| (gang, group, seconds(since), amounts)).collect();
    let capacity: Vec<_> =
        groups.capacity.into_iter().map(|((time, group), gain)| (time, group, gain)).collect();
    json!({
        "level": report.levels.first(),
        "groups": groups.numbers.into_iter().collect::<Vec<_>>(),
        "capacity": capacity,
        "spans": spans,
        "running": running,
        "wasted": wasted(report, resources),
    })
}
