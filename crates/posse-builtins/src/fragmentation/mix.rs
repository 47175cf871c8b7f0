//! The kinds of task that have used devices, and what a node's free room is worth to them.

use std::collections::BTreeMap;

use foldhash::HashMap;
use posse_model::cluster::{Cluster, DeviceAsk};
use posse_model::{Name, Needs, Node, Requirement, Resources};
use smallvec::SmallVec;

const MAX_KINDS: usize = 512;
/// One for each bit of [`Room::admits`]. A kind with any other counts as running anywhere.
const MAX_CONSTRAINTS: usize = 64;
/// What else tasks need counts for little until it runs out nearly as fast as the devices.
const SCARCITY_POWER: i32 = 6;

/// A selector and affinity terms.
type Constraint = (Vec<Requirement>, Vec<Vec<Requirement>>);

/// What is free on a node, as far as the mix can tell nodes apart.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Room {
    /// The constraints that it meets.
    pub(super) admits: u64,
    /// Thousandths of each of [`Mix::resources`].
    pub(super) amounts: SmallVec<[i64; 4]>,
    /// Thousandths of each device, in ascending order.
    pub(super) devices: SmallVec<[u16; 8]>,
}

struct Kind {
    constraint: Option<usize>,
    amounts: SmallVec<[i64; 4]>,
    weight: f64,
}

#[derive(Default)]
pub(super) struct Mix {
    /// Each kind with how often it was counted. Every recount halves the counts before.
    counts: Vec<((Resources, Constraint), f64)>,
    /// All but the devices.
    pub(super) resources: Vec<Name>,
    constraints: Vec<Constraint>,
    /// By the number of devices, and the thousandths of each.
    kinds: BTreeMap<(u32, u32), Vec<Kind>>,
    /// From 0 to 1.
    scarcity: f64,
}

fn meets((selector, terms): &Constraint, node: &Node) -> bool {
    let all = |term: &Vec<Requirement>| term.iter().all(|requirement| requirement.is_met_by(node.labels()));
    all(selector) && (terms.is_empty() || terms.iter().any(all))
}

impl Mix {
    /// Returns how many tasks it read.
    pub(super) fn recount(&mut self, cluster: &Cluster) -> usize {
        let nodes: Vec<_> =
            cluster.nodes().iter().filter(|node| cluster.free_devices(*node).len() > 0).collect();
        let (mut running, mut tasks) = (Vec::<(&Needs, f64)>::new(), 0);
        let mut places = HashMap::default();
        for needs in nodes.iter().flat_map(|node| cluster.tasks_on(*node)).map(|task| task.needs()) {
            let at = *places
                .entry((needs.requests(), needs.selector(), needs.affinity_terms()))
                .or_insert(running.len());
            running.resize(running.len().max(at + 1), (needs, 0.0));
            (running[at].1, tasks) = (running[at].1 + 1.0, tasks + 1);
        }
        let mut counts: Vec<_> = running
            .iter()
            .map(|(needs, count)| {
                (
                    (needs.requests().clone(), (needs.selector().to_vec(), needs.affinity_terms().to_vec())),
                    *count,
                )
            })
            .collect();
        for (kind, count) in std::mem::take(&mut self.counts) {
            match places.get(&(&kind.0, &kind.1.0[..], &kind.1.1[..])) {
                Some(at) => counts[*at].1 += count / 2.0,
                None => counts.push((kind, count / 2.0)),
            }
        }
        counts.retain(|((requests, _), _)| requests.devices().is_some());
        counts.sort_by(|a, b| b.1.total_cmp(&a.1));
        counts.truncate(MAX_KINDS);
        *self = Self { counts, ..Self::default() };
        self.weigh(cluster, &nodes);
        tasks
    }

    fn weigh(&mut self, cluster: &Cluster, nodes: &[posse_model::NodeId]) {
        let mut devices = Vec::new();
        for ((requests, constraint), _) in &self.counts {
            for (name, _) in requests.iter() {
                let names = if requests.devices().is_some_and(|(device, _)| device == name) {
                    &mut devices
                } else {
                    &mut self.resources
                };
                names.extend((!names.contains(name)).then(|| name.clone()));
            }
            let is_new = self.constraints.len() < MAX_CONSTRAINTS && !self.constraints.contains(constraint);
            self.constraints.extend(is_new.then(|| constraint.clone()));
        }
        let reach = |constraint: Option<&Constraint>| {
            let open =
                nodes.iter().filter(|node| constraint.is_none_or(|of| meets(of, cluster.node(**node))));
            open.map(|node| cluster.free_devices(*node).len()).sum::<usize>().max(1) as f64
        };
        let (reaches, everywhere): (Vec<f64>, _) =
            (self.constraints.iter().map(|of| reach(Some(of))).collect(), reach(None));
        let all: f64 = self.counts.iter().map(|(_, count)| count).sum();
        for ((requests, constraint), count) in &self.counts {
            let constraint = self.constraints.iter().position(|known| known == constraint);
            // A kind that can use few devices needs each of them more.
            let weight = count / all * constraint.map_or(1.0, |at| everywhere / reaches[at]);
            let amounts = self.resources.iter().map(|name| requests.get(name).thousandths()).collect();
            self.kinds.entry(DeviceAsk::of(requests).count_and_share()).or_default().push(Kind {
                constraint,
                amounts,
                weight,
            });
        }
        let fullest = |names: &[Name]| {
            let in_use = |name: &Name| {
                let column = cluster.column(name);
                let sum = |of: &dyn Fn(posse_model::NodeId) -> i64| {
                    nodes.iter().map(|node| of(*node) as f64).sum::<f64>()
                };
                let capacity = sum(&|node| column.capacity(node).thousandths());
                (capacity - sum(&|node| column.free(node).thousandths())) / capacity.max(1.0)
            };
            names.iter().map(in_use).fold(0.0, f64::max)
        };
        self.scarcity =
            (fullest(&self.resources) / fullest(&devices).max(f64::EPSILON)).min(1.0).powi(SCARCITY_POWER);
    }

    pub(super) fn admitted_by(&self, node: &Node) -> u64 {
        self.constraints
            .iter()
            .enumerate()
            .map(|(at, constraint)| u64::from(meets(constraint, node)) << at)
            .sum()
    }

    /// The thousandths of devices that the next task could choose from. As far as other resources are scarce, also
    /// those that tasks of its kind could fill before one of them ran out.
    pub(super) fn worth(&self, room: &Room) -> f64 {
        let mut worth = 0.0;
        for ((count, share), kinds) in &self.kinds {
            let roomy = || room.devices.iter().map(|free| u32::from(*free)).filter(|free| free >= share);
            let (open, slots) =
                (roomy().sum::<u32>(), i64::from(roomy().map(|free| free / share).sum::<u32>() / count));
            for kind in kinds
                .iter()
                .filter(|kind| slots > 0 && kind.constraint.is_none_or(|at| room.admits >> at & 1 == 1))
            {
                let limits = room
                    .amounts
                    .iter()
                    .zip(&kind.amounts)
                    .filter(|(free, asked)| asked.saturating_mul(slots) > **free);
                let tasks =
                    limits.filter_map(|(free, asked)| free.checked_div(*asked)).min().unwrap_or(slots);
                if tasks > 0 {
                    worth += kind.weight
                        * (f64::from(open) + self.scarcity * tasks as f64 * f64::from(count * share));
                }
            }
        }
        worth
    }
}
