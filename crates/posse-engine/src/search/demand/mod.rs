//! What a gang still needs, boiled down so that equal needs compare equal.
//!
//! A *unit* is what is placed whole: one task, or what a subgroup lacks. Equal units are one *kind*. A kind's tasks of
//! one shape and role are one *part*. A launcher and 16 workers in subgroups of 4 are two kinds: one unit of 1 task,
//! and four units of 4.

mod build;

use std::ops::Range;

use posse_model::cluster::{DomainId, PlacedTask, Seat, Topology};
use posse_model::config::PoolId;
use smallvec::SmallVec;

pub(crate) use build::demand_of;

use crate::ids::GangId;
use crate::index::{Freshness, Readiness, ShapeId, Shapes};
use crate::plugins::PluginSet;
use crate::quota::{Amounts, Dimensions, Lot, least};
use crate::state::Nodes;
use crate::trial::Trial;

/// The domain that running tasks tie the rest to, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Anchor {
    #[default]
    Free,
    At(DomainId),
    /// Labels changed under them, and they are no longer in one domain.
    Scattered,
}

impl Anchor {
    fn of<'a>(tasks: impl Iterator<Item = &'a PlacedTask>, depth: u8, topology: &Topology) -> Self {
        if depth == 0 {
            return Self::Free;
        }
        tasks.fold(Self::Free, |anchor, task| match topology.domain_of(Seat::of(task).node, depth) {
            Some(domain) if anchor == Self::Free || anchor == Self::At(domain) => Self::At(domain),
            _ => Self::Scattered,
        })
    }
}

/// The tasks of one shape and role in each unit of a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Part {
    pub(crate) shape: ShapeId,
    pub(crate) role: u16,
    pub(crate) count: u32,
}

/// Equal units.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct UnitKind {
    pub(crate) parts: Range<usize>,
    /// Tasks in one unit.
    pub(crate) size: u32,
    pub(crate) units: u32,
    /// The depth of the one domain that a unit must lie in.
    pub(crate) depth: u8,
    pub(crate) anchor: Anchor,
    pub(crate) is_anywhere: bool,
}

/// Gangs with equal demands meet the same fate, so one failure speaks for all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    pub(crate) kinds: SmallVec<[UnitKind; 1]>,
    pub(crate) parts: SmallVec<[Part; 1]>,
    /// Tasks that each role lacks of its minimum.
    pub(crate) role_short: SmallVec<[u32; 4]>,
    /// The least number of tasks to place in all.
    pub(crate) total_short: u32,
    /// Whether the gang has its minimum, and these are extra replicas.
    pub(crate) is_growth: bool,
    /// Whether the gang runs, and has lost these tasks of its minimum.
    pub(crate) is_repair: bool,
    pub(crate) required: u8,
    pub(crate) anchor: Anchor,
    pub(crate) preferred: u8,
    /// The preferred domains that the gang is in already.
    pub(crate) used: Vec<DomainId>,
    /// Set when confirms have refused nodes to this gang, or quota is held for it, so that no other is like it.
    pub(crate) owner: Option<GangId>,
    /// By role, the pool that its running tasks are in. Empty if none is tied to one.
    pub(crate) pools: Vec<Option<PoolId>>,
    /// For a gang that asks only to be admitted, what it stated. It has no kinds.
    pub(crate) stated: Option<Box<Amounts>>,
}

impl Demand {
    /// Whether it asks for the tasks of a minimum, and not for extra replicas or for admission.
    #[inline]
    pub(crate) fn lacks_minimum(&self) -> bool {
        !self.is_growth && self.stated.is_none()
    }

    #[inline]
    pub(crate) fn parts_of(&self, kind: &UnitKind) -> &[Part] {
        &self.parts[kind.parts.clone()]
    }

    /// The place of the kind that a part belongs to.
    #[inline]
    pub(crate) fn kind_at(&self, part: usize) -> usize {
        self.kinds.partition_point(|kind| kind.parts.end <= part)
    }

    /// The depth down to which a node must be in a domain to take a task of this kind.
    pub(crate) fn least_depth(&self, kind: &UnitKind) -> u8 {
        kind.depth.max(if kind.is_anywhere { 0 } else { self.required })
    }

    /// Exactly so many extra units of one kind.
    pub(crate) fn only(&self, kind: usize, units: u32) -> Self {
        let mut demand = Self { total_short: units * self.kinds[kind].size, ..self.clone() };
        demand
            .kinds
            .iter_mut()
            .enumerate()
            .for_each(|(at, own)| own.units = if at == kind { units } else { 0 });
        demand
    }

    /// The pool that a role is tied to.
    pub(crate) fn pool_of(&self, role: u16) -> Option<PoolId> {
        self.pools.get(usize::from(role)).copied().flatten()
    }

    /// The same demand with a role tied to a pool.
    pub(crate) fn in_pool(&self, role: u16, pool: PoolId) -> Self {
        let mut demand = self.clone();
        demand.pools.resize(demand.role_short.len(), None);
        demand.pools[usize::from(role)] = Some(pool);
        demand
    }

    /// The same demand on named devices that count as at most so many thousandths more than each task asks for.
    pub(crate) fn cheaper(&self, shapes: &mut Shapes, most_surplus: i64) -> Self {
        let mut demand = self.clone();
        demand.parts.iter_mut().for_each(|part| part.shape = shapes.cheaper(part.shape, most_surplus));
        demand
    }

    /// The least that placing it costs, or what it stated.
    pub(crate) fn least(&self, shapes: &Shapes, dimensions: &Dimensions) -> Amounts {
        if let Some(stated) = &self.stated {
            return (**stated).clone();
        }
        let lot = |(at, part): (usize, &Part)| {
            let pool = self.pool_of(part.role).unwrap_or(PoolId::NONE);
            let price = dimensions.price(shapes[part.shape].task.needs().requests(), pool);
            Lot { role: part.role, tasks: part.count * self.kinds[self.kind_at(at)].units, price }
        };
        least(&self.parts.iter().enumerate().map(lot).collect::<Vec<_>>(), &self.role_short, self.total_short)
    }

    /// The plugins that have a say on any part.
    #[inline]
    pub(crate) fn plugins(&self, shapes: &Shapes) -> PluginSet {
        self.parts.iter().fold(PluginSet::default(), |all, part| all | shapes[part.shape].plugins)
    }

    /// Asks what is missing for a search, of all plugins and for all shapes at once.
    pub(crate) fn gather_verdicts(&self, trial: &mut Trial<'_>, freshness: Freshness) -> Readiness {
        let Trial { nodes, shapes, plugins, .. } = trial;
        plugins.restart_those_due();
        let mut readiness = Readiness::Ready;
        for part in &self.parts {
            readiness = readiness.max(shapes.prepare(part.shape, freshness, nodes, plugins));
            let needed =
                shapes[part.shape].plugins & plugins.kinds.called_on_placing & !plugins.kinds.ignorable;
            for plugin in needed & plugins.not_up() {
                let is_starting = plugins.is_starting(plugin);
                readiness = readiness.max(if is_starting {
                    Readiness::Waiting(plugin)
                } else {
                    Readiness::Failed(plugin, None)
                });
            }
        }
        readiness
    }

    /// Room for at least so many more tasks has to come free in one domain. The verdicts must be in.
    pub(crate) fn lack(&self, shapes: &mut Shapes, nodes: &Nodes) -> u64 {
        if !self.parts.iter().all(|part| shapes[part.shape].refresh_if_viewed(nodes)) {
            return 0;
        }
        let depth = if self.kinds.iter().any(|kind| kind.is_anywhere) { 0 } else { self.required };
        let mut most = 0;
        nodes.store.topology().each_domain(DomainId::ROOT, depth, &mut |domain| {
            most = most.max(self.parts.iter().map(|part| shapes[part.shape].view().room(domain)).sum());
        });
        u64::from(self.total_short).saturating_sub(most)
    }

    /// How many units of each kind there are.
    #[inline]
    pub(crate) fn all_units(&self) -> SmallVec<[u32; 4]> {
        let mut units = SmallVec::new();
        self.kinds.iter().for_each(|kind| units.push(kind.units));
        units
    }

    /// The most of these units of each kind that could be part of a minimum.
    pub(crate) fn useful(&self, units: &[u32]) -> SmallVec<[u32; 4]> {
        let any_role = self.total_short - self.role_short.iter().sum::<u32>();
        let useful = |kind| self.units_for_roles(kind, &self.role_short) + any_role.div_ceil(kind.size);
        self.kinds.iter().zip(units).map(|(kind, units)| useful(kind).min(*units)).collect()
    }

    /// Whether so many units of each kind make up the minimum.
    #[inline]
    pub(crate) fn is_met_by(&self, units: &[u32]) -> bool {
        self.toward_minimum(units) == self.total_short
    }

    /// How many tasks of these units count toward the minimum.
    #[inline]
    pub(crate) fn toward_minimum(&self, units: &[u32]) -> u32 {
        // Most gangs have one role, and this is asked for every domain.
        if let [short] = self.role_short[..] {
            return self.tasks_in(units).min(self.total_short - short.saturating_sub(self.tasks_in(units)));
        }
        let lacking: u32 = self.roles_lacking(units).iter().sum();
        self.tasks_in(units).min(self.total_short - lacking)
    }

    #[inline]
    pub(crate) fn tasks_in(&self, units: &[u32]) -> u32 {
        self.kinds.iter().zip(units).map(|(kind, units)| kind.size * units).sum()
    }

    /// What each role would still lack beside these units.
    #[inline]
    pub(crate) fn roles_lacking(&self, units: &[u32]) -> SmallVec<[u32; 4]> {
        let mut lacking = SmallVec::from_slice(&self.role_short);
        for (kind, units) in self.kinds.iter().zip(units) {
            for part in self.parts_of(kind) {
                let lacks = &mut lacking[usize::from(part.role)];
                *lacks = u32::saturating_sub(*lacks, part.count * units);
            }
        }
        lacking
    }

    /// How many units of a kind it takes to give its roles what they lack.
    #[inline]
    pub(crate) fn units_for_roles(&self, kind: &UnitKind, lacking: &[u32]) -> u32 {
        let parts = self.parts_of(kind);
        let of_role = |role| parts.iter().filter(|part| part.role == role).map(|part| part.count).sum();
        parts
            .iter()
            .map(|part| lacking[usize::from(part.role)].div_ceil(of_role(part.role)))
            .max()
            .unwrap_or(0)
    }
}

/// The indices of one part's tasks, unit after unit, as runs of consecutive ones.
#[derive(Clone, Debug, Default)]
pub(crate) struct Indices {
    /// For each run, how many indices come before it, and its first.
    runs: SmallVec<[(u32, u32); 2]>,
    count: u32,
}

impl Indices {
    #[inline]
    pub(crate) fn nth(&self, n: u32) -> u32 {
        let (before, first) = self.runs[self.runs.partition_point(|(before, _)| *before <= n) - 1];
        first + n - before
    }

    fn extend(&mut self, indices: Range<u32>) {
        if self.runs.last().is_none_or(|(before, first)| first + self.count - before != indices.start) {
            self.runs.push((self.count, indices.start));
        }
        self.count += indices.len() as u32;
    }
}

/// Which of one gang's tasks a demand stands for.
#[derive(Clone, Default)]
pub(crate) struct Picks {
    /// By part.
    pub(crate) indices: SmallVec<[Indices; 1]>,
    /// The units in their task order, as runs of one kind with their lengths. Empty if there is no such order.
    pub(crate) runs: Vec<(usize, u32)>,
}
