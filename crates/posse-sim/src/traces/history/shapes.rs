//! Cuts what a job needs in all into tasks that the nodes can hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use posse::Name;
use posse_model::limits::TASKS_PER_GANG;

use super::inventory::Inventory;
use super::job::{Amounts, Demand, GPU, MEMORY, ONE};

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) tasks: u32,
    /// What each task asks for.
    pub(super) each: Amounts,
    /// So many of the tasks take one more GPU, where the GPUs do not divide evenly.
    pub(super) larger: u32,
    /// Whether a rule has to keep the tasks on different nodes, since two would fit on one.
    pub(super) needs_parting: bool,
    /// Whether one domain of the level that jobs have to stay in could hold it.
    pub(super) fits_a_domain: bool,
}

impl Shape {
    fn of(total: Amounts, tasks: u32) -> Self {
        let count = i64::from(tasks);
        let (mut each, mut larger) = (total.map(|amount| amount / count), 0);
        each[MEMORY] -= each[MEMORY] % ONE;
        if total[GPU] >= ONE {
            (each[GPU], larger) = (total[GPU] / ONE / count * ONE, (total[GPU] / ONE % count) as u32);
        }
        Self { tasks, each, larger, needs_parting: false, fits_a_domain: false }
    }

    /// What the largest task asks for.
    pub(super) fn largest(&self) -> Amounts {
        let mut largest = self.each;
        largest[GPU] += if self.larger > 0 { ONE } else { 0 };
        largest
    }

    /// Whether these nodes could hold it when idle.
    fn fits(&self, nodes: &[(&Kind, u64)], may_share_nodes: bool) -> bool {
        let room = |task: Amounts, most_on_one: u64| -> u64 {
            nodes.iter().map(|(kind, count)| count * kind.holds(task).min(most_on_one)).sum()
        };
        let (tasks, largest) = (u64::from(self.tasks), self.largest());
        (room(self.each, 1) >= tasks && room(largest, 1) >= self.larger.into())
            || (may_share_nodes && room(largest, tasks) >= tasks)
    }
}

/// Nodes that no job could tell apart.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    /// First, so that the kinds of one domain are neighbours.
    domain: Option<Vec<Name>>,
    amounts: Amounts,
    partitions: BTreeSet<Name>,
    models: BTreeSet<Name>,
}

impl Kind {
    fn serves(&self, demand: &Demand) -> bool {
        let has = |own: &BTreeSet<Name>, asked: &Option<String>| {
            own.is_empty() || asked.as_deref().is_none_or(|asked| own.contains(asked))
        };
        has(&self.partitions, &demand.partition) && has(&self.models, &demand.model)
    }

    /// How many such tasks fit on one.
    fn holds(&self, task: Amounts) -> u64 {
        let counts = self.amounts.iter().zip(task).filter_map(|(has, needs)| has.checked_div(needs));
        counts.min().map_or(u64::MAX, i64::unsigned_abs)
    }

    /// How many such nodes it takes to have this much.
    fn needed_for(&self, total: Amounts) -> Option<u32> {
        let mut most = 1;
        for (has, needs) in self.amounts.iter().zip(total).filter(|(_, needs)| *needs > 0) {
            most = ((needs - 1).checked_div(*has)? + 1).max(most);
        }
        most.try_into().ok()
    }
}

pub(super) struct Shapes {
    kinds: BTreeMap<Kind, u64>,
    known: HashMap<Demand, Option<Shape>>,
}

impl Shapes {
    /// `levels` go from the widest to the one that jobs have to stay in, and are empty if there is no such level.
    pub(super) fn new(inventory: &Inventory, levels: &[Name]) -> Self {
        let mut kinds = BTreeMap::new();
        for (_, machine) in &inventory.nodes {
            let domain = levels.iter().map(|level| machine.domains.get(level).cloned()).collect();
            let (partitions, models) = (machine.partitions.clone(), machine.models.clone());
            *kinds.entry(Kind { domain, amounts: machine.amounts, partitions, models }).or_default() += 1;
        }
        Self { kinds, known: HashMap::new() }
    }

    /// `None` if even the idle cluster could not hold it.
    pub(super) fn find(&mut self, demand: &Demand) -> Option<Shape> {
        if !self.known.contains_key(demand) {
            self.known.insert(demand.clone(), self.work_out(demand));
        }
        self.known[demand]
    }

    /// A job that does not say how many nodes it takes gets the fewest.
    fn work_out(&self, demand: &Demand) -> Option<Shape> {
        let nodes: Vec<(&Kind, u64)> = self
            .kinds
            .iter()
            .filter(|(kind, _)| kind.serves(demand))
            .map(|(kind, count)| (kind, *count))
            .collect();
        let counts: BTreeSet<u32> = match demand.nodes {
            Some(count) => [count].into(),
            None => nodes.iter().filter_map(|(kind, _)| kind.needed_for(demand.amounts)).collect(),
        };
        let may_share_nodes = demand.nodes.is_none();
        let mut shapes = counts.range(..=TASKS_PER_GANG).map(|count| Shape::of(demand.amounts, *count));
        let shape = shapes.find(|shape| shape.fits(&nodes, may_share_nodes))?;
        let mut domains =
            nodes.chunk_by(|a, b| a.0.domain == b.0.domain).filter(|nodes| nodes[0].0.domain.is_some());
        Some(Shape {
            needs_parting: !may_share_nodes
                && shape.tasks > 1
                && nodes.iter().any(|(kind, _)| kind.holds(shape.each) > 1),
            fits_a_domain: domains.any(|nodes| shape.fits(nodes, may_share_nodes)),
            ..shape
        })
    }
}
