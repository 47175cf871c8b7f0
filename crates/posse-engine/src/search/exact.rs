//! The exact search, for when the greedy one falls short: dynamic programming over the tree of domains.
//!
//! A table lists each mix of tasks that some nodes can hold. Two tables combine by adding their mixes, and a
//! domain keeps only the mixes in which its subgroups are whole. The most numerous part is not in the mix: the
//! table holds the most of it that fit beside each mix. So a launcher, 8 servers and 512 workers make 18 entries.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use posse_model::NodeId;
use posse_model::cluster::DomainId;
use smallvec::SmallVec;

use super::budget::{Aim, spend};
use super::mix::{Counted, Field, Mix, Packing};
use super::node_table::NodeWalk;
use super::{Scope, Search, Spot, Units};

/// A node's walk recurses once for each task outside the bulk part.
const MAX_SMALL_TASKS: u32 = 512;
const MAX_TABLE_ENTRIES: usize = 1 << 16;

/// A table, by ascending mix, and how it was made.
struct Table {
    table: Vec<(Mix, u32)>,
    source: TableSource,
}

enum TableSource {
    /// A node, and the counted parts that it was offered.
    Node(NodeId, SmallVec<[usize; 4]>),
    /// Each step added a table, and notes which of its entries went into each mix.
    Domain { steps: Vec<(Table, HashMap<Mix, u32>)>, counts_itself: bool },
}

/// What to solve for.
pub(super) struct Problem<'a> {
    pub(super) scope: Scope,
    /// The most units of each kind.
    pub(super) caps: &'a [u32],
    /// The most new preferred domains.
    pub(super) most_spread: Option<u32>,
    /// Units of each kind that count toward the minimum without being placed.
    pub(super) assumed: &'a [u32],
    pub(super) aim: Aim,
}

struct Solver<'s, 'a> {
    search: &'s mut Search<'a>,
    steps: &'s mut u64,
    parts: Vec<Counted>,
    packing: Packing,
    /// Counts new preferred domains, when their number is capped.
    spread: Option<Field>,
    /// Domains below this depth make no difference.
    deepest: u8,
    top: DomainId,
}

impl Search<'_> {
    /// The layout with the most tasks that makes up the minimum.
    pub(super) fn solve(&mut self, problem: &Problem<'_>) -> Option<Vec<Spot>> {
        let (demand, tasks) = (self.demand, self.demand.tasks_in(problem.caps));
        let mut steps = *self.budget.account(tasks, problem.aim);
        let solver = (steps > 0).then(|| Solver::new(self, problem, &mut steps)).flatten();
        let solved = solver.and_then(|mut solver| {
            let solved = solver.solve_domain(solver.top)?;
            Some(solver.best_layout(&solved, |mut units| {
                units.iter_mut().zip(problem.assumed).for_each(|(units, assumed)| *units += assumed);
                demand.is_met_by(&units)
            }))
        });
        *self.budget.account(tasks, problem.aim) = steps;
        self.gave_up |= solved.is_none();
        Some(self.unit_by_unit(solved??))
    }

    /// Orders tasks so that each unit's are together and in one domain of its level.
    fn unit_by_unit(&self, mut spots: Vec<Spot>) -> Vec<Spot> {
        let home = |spot: &Spot| {
            let kind = self.kind_of(spot.part);
            (kind.parts.start, self.topology().domain_of(spot.node, kind.depth))
        };
        spots.sort_by_key(|spot| (home(spot), spot.part, spot.node));
        let mut layout = Vec::with_capacity(spots.len());
        for units in spots.chunk_by(|a, b| home(a) == home(b)) {
            for unit in 0..units.len() / self.kind_of(units[0].part).size as usize {
                for tasks in units.chunk_by(|a, b| a.part == b.part) {
                    let count = self.demand.parts[tasks[0].part].count as usize;
                    layout.extend_from_slice(&tasks[unit * count..][..count]);
                }
            }
        }
        layout
    }
}

impl<'s, 'a> Solver<'s, 'a> {
    /// `None` if the mixes would be too many.
    fn new(search: &'s mut Search<'a>, problem: &Problem<'_>, steps: &'s mut u64) -> Option<Self> {
        let Problem { scope, caps, most_spread, .. } = *problem;
        let demand = search.demand;
        let kinds = || demand.kinds.iter().enumerate().filter(|(at, _)| caps[*at] > 0);
        let bulk = kinds()
            .filter(|(_, kind)| kind.parts.len() == 1)
            .max_by_key(|(at, kind)| caps[*at] * kind.size)
            .map(|(at, _)| at);
        let (mut packing, mut parts, mut small_tasks) = (Packing::default(), Vec::new(), 0);
        for (at, kind) in kinds() {
            let reach = search.reach(kind, scope)?;
            for part in kind.parts.clone() {
                let cap = caps[at] * demand.parts[part].count;
                let field = if bulk == Some(at) { None } else { Some(packing.add_field(cap)?) };
                small_tasks += field.map_or(0, |_| cap);
                search.trial.shapes[demand.parts[part].shape]
                    .ranker(&search.trial.nodes, search.trial.plugins)
                    .rank_all();
                parts.push(Counted {
                    part,
                    kind: at,
                    cap,
                    field,
                    footprint: search.shape(part).footprint.clone(),
                    reach,
                });
            }
        }
        let spread = if let Some(most) = most_spread { Some(packing.add_field(most)?) } else { None };
        let deepest =
            kinds().map(|(_, kind)| kind.depth).chain(spread.map(|_| demand.preferred)).max().unwrap_or(0);
        let top = scope.filter(|_| kinds().all(|(_, kind)| !kind.is_anywhere)).unwrap_or(DomainId::ROOT);
        (small_tasks <= MAX_SMALL_TASKS).then_some(Self {
            search,
            steps,
            parts,
            packing,
            spread,
            deepest,
            top,
        })
    }

    fn best_layout(&self, solved: &Table, is_enough: impl Fn(Units) -> bool) -> Option<Vec<Spot>> {
        let enough = solved.table.iter().filter(|(mix, bulk)| is_enough(self.units(*mix, *bulk)));
        let spread = |mix: Mix| self.spread.map_or(0, |field| field.get(mix));
        let (mix, bulk) = enough.max_by_key(|(mix, bulk)| {
            (self.search.demand.tasks_in(&self.units(*mix, *bulk)), Reverse(spread(*mix)))
        })?;
        let mut spots = Vec::new();
        self.lay_out(solved, *mix, *bulk, &mut spots);
        Some(spots)
    }

    fn units(&self, mix: Mix, bulk: u32) -> Units {
        let demand = self.search.demand;
        let mut units: Units = smallvec::smallvec![0; demand.kinds.len()];
        self.parts
            .iter()
            .for_each(|part| units[part.kind] = part.tasks(mix, bulk) / demand.parts[part.part].count);
        units
    }

    /// The table of a domain. `None` if the budget ran out.
    fn solve_domain(&mut self, domain: DomainId) -> Option<Table> {
        let topology = self.search.topology();
        let depth = topology.depth(domain);
        let (mut nodes, mut children) = (Vec::new(), Vec::new());
        if depth < self.deepest {
            nodes.extend(&topology.domain(domain).members);
            let is_reached = |child: &DomainId, part: &Counted| {
                topology.is_within(*child, part.reach) || topology.is_within(part.reach, *child)
            };
            let has_room = |child: &DomainId| {
                self.parts.iter().any(|part| {
                    is_reached(child, part) && self.search.shape(part.part).view().room(*child) > 0
                })
            };
            children.extend(topology.domain(domain).children.iter().copied().filter(has_room));
        } else {
            topology.each_node(domain, &mut |node| nodes.push(node));
        }
        let scores = self.search.score_domains(self.search.main, children.iter().copied());
        let mut children: Vec<_> = scores.into_iter().map(Reverse).zip(children).collect();
        children.sort_unstable();

        let mut sum = Sum { table: vec![(0, 0)], steps: Vec::new(), useless: HashSet::default() };
        let mut nodes = self.candidates(&nodes).into_iter();
        let mut children = children.into_iter();
        while !self.is_complete(&sum.table) {
            let solved = match children.next() {
                Some((_, child)) => self.solve_domain(child)?,
                None => {
                    let Some((node, offered)) = nodes.next() else { break };
                    let walk = NodeWalk::new(
                        &self.search.trial.nodes.store,
                        node,
                        offered.iter().map(|at| &self.parts[*at]),
                    );
                    Table { table: walk.table(self.steps)?, source: TableSource::Node(node, offered) }
                }
            };
            self.add(&mut sum, solved)?;
        }
        let mut table = sum.table;
        self.keep_whole_units(&mut table, |kind_depth| {
            kind_depth == depth || (domain == self.top && kind_depth < depth)
        });
        let demand = self.search.demand;
        let counts_itself =
            self.spread.is_some() && depth == demand.preferred && demand.used.binary_search(&domain).is_err();
        if let Some(spread) = self.spread.filter(|_| counts_itself) {
            self.count_as_preferred(&mut table, spread);
        }
        Some(Table { table, source: TableSource::Domain { steps: sum.steps, counts_itself } })
    }

    /// The nodes worth a table, best first, each with the parts to offer it.
    ///
    /// With `n` tasks in all, a part needs only its best `n` nodes: the other tasks cannot be on all of them.
    fn candidates(&mut self, nodes: &[NodeId]) -> Vec<(NodeId, SmallVec<[usize; 4]>)> {
        const STEPS_PER_NODE: u64 = 10;
        spend(self.steps, (nodes.len() * self.parts.len()) as u64 * STEPS_PER_NODE);
        let (search, all_tasks) = (&self.search, self.parts.iter().map(|part| part.cap as usize).sum());
        let mut candidates: Vec<(NodeId, SmallVec<[usize; 4]>)> = Vec::new();
        let mut positions: HashMap<NodeId, usize> = HashMap::default();
        for (at, part) in self.parts.iter().enumerate() {
            let kind = &search.demand.kinds[part.kind];
            let depth = kind.depth.max(if self.spread.is_some() && !kind.is_anywhere {
                search.demand.preferred
            } else {
                0
            });
            let home = |node: &NodeId| search.topology().home(*node);
            let may_use = |node: &&NodeId| {
                search.topology().depth(home(node)) >= depth
                    && search.topology().is_within(home(node), part.reach)
            };
            let mut ranks: Vec<_> = nodes
                .iter()
                .filter(may_use)
                .filter_map(|node| search.shape(part.part).rank_of(*node, search.topology()))
                .collect();
            ranks.sort_unstable_by_key(|rank| Reverse(*rank));
            for node in ranks.into_iter().take(all_tasks).map(|rank| rank.node()) {
                let position = *positions.entry(node).or_insert_with(|| {
                    candidates.push((node, SmallVec::new()));
                    candidates.len() - 1
                });
                candidates[position].1.push(at);
            }
        }
        candidates
    }

    fn is_complete(&self, table: &[(Mix, u32)]) -> bool {
        table
            .iter()
            .rev()
            .any(|(mix, bulk)| self.parts.iter().all(|part| part.tasks(*mix, *bulk) >= part.cap))
    }

    fn add(&mut self, sum: &mut Sum, solved: Table) -> Option<()> {
        const STEPS_PER_PAIR: u64 = 2;
        // Adding is commutative, so a table that changed nothing once never will.
        if sum.useless.contains(&solved.table) {
            return Some(());
        }
        if !spend(self.steps, (sum.table.len() * solved.table.len()) as u64 * STEPS_PER_PAIR) {
            return None;
        }
        let most_bulk = self.parts.iter().find(|part| part.field.is_none()).map_or(0, |part| part.cap);
        let mut best: HashMap<Mix, (u32, u32)> = HashMap::default();
        for ((added, added_bulk), pick) in solved.table.iter().zip(0..) {
            for (mix, bulk) in sum.table.iter().filter(|(mix, _)| self.packing.is_within_caps(mix + added)) {
                let bulk = (bulk + added_bulk).min(most_bulk);
                let entry = best.entry(mix + added).or_insert((bulk, pick));
                *entry = if bulk > entry.0 { (bulk, pick) } else { *entry };
            }
            if best.len() > MAX_TABLE_ENTRIES {
                return None;
            }
        }
        let mut table: Vec<(Mix, u32)> = best.iter().map(|(mix, (bulk, _))| (*mix, *bulk)).collect();
        table.sort_unstable();
        if table == sum.table {
            sum.useless.insert(solved.table);
        } else {
            sum.table = table;
            sum.steps.push((solved, best.into_iter().map(|(mix, (_, pick))| (mix, pick)).collect()));
        }
        Some(())
    }

    fn keep_whole_units(&self, table: &mut Vec<(Mix, u32)>, ends_here: impl Fn(u8) -> bool) {
        let demand = self.search.demand;
        let count = |part: &Counted| demand.parts[part.part].count;
        for parts in self
            .parts
            .chunk_by(|a, b| a.kind == b.kind)
            .filter(|parts| ends_here(demand.kinds[parts[0].kind].depth))
        {
            table.retain_mut(|(mix, bulk)| {
                if parts[0].field.is_none() {
                    *bulk -= *bulk % count(&parts[0]);
                }
                let units = parts[0].tasks(*mix, *bulk) / count(&parts[0]);
                parts.iter().all(|part| part.tasks(*mix, *bulk) == units * count(part))
            });
        }
    }

    /// Using a preferred domain counts one, unless only tasks that may run anywhere use it.
    fn count_as_preferred(&self, table: &mut Vec<(Mix, u32)>, spread: Field) {
        let bound = || self.parts.iter().filter(|part| !self.search.demand.kinds[part.kind].is_anywhere);
        let is_bulk_bound = bound().any(|part| part.field.is_none());
        let unused = table.iter().filter(|(mix, _)| bound().all(|part| part.tasks(*mix, 0) == 0));
        let unused = unused.map(|(mix, bulk)| (*mix, if is_bulk_bound { 0 } else { *bulk }));
        *table = unused.chain(table.iter().map(|(mix, bulk)| (mix + spread.of(1), *bulk))).collect();
    }

    fn lay_out(&self, solved: &Table, mut mix: Mix, mut bulk: u32, spots: &mut Vec<Spot>) {
        match &solved.source {
            TableSource::Node(node, offered) => {
                NodeWalk::new(
                    &self.search.trial.nodes.store,
                    *node,
                    offered.iter().map(|at| &self.parts[*at]),
                )
                .lay_out(mix, bulk, spots);
            }
            TableSource::Domain { steps, counts_itself } => {
                mix -= self.spread.filter(|_| *counts_itself).map_or(0, |spread| spread.of(spread.get(mix)));
                let mut shares = Vec::with_capacity(steps.len());
                for (step, picks) in steps.iter().rev() {
                    shares.push((step, step.table[picks[&mix] as usize]));
                    mix -= step.table[picks[&mix] as usize].0;
                }
                // The best nodes came first, so they get the bulk.
                for (step, (share, room)) in shares.into_iter().rev() {
                    self.lay_out(step, share, room.min(bulk), spots);
                    bulk -= room.min(bulk);
                }
            }
        }
    }
}

/// A domain's table while its nodes and children are added to it.
struct Sum {
    table: Vec<(Mix, u32)>,
    steps: Vec<(Table, HashMap<Mix, u32>)>,
    useless: HashSet<Vec<(Mix, u32)>>,
}
