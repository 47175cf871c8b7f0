//! What a gang still needs, boiled down so that equal needs compare equal.

use std::collections::BTreeMap;
use std::ops::Range;

use posse_model::cluster::{DomainId, PlacedTask, Seat, Topology};
use posse_model::spec::{NamedTasks, RoleSpec, TaskKey};
use posse_model::{Name, Subgroup, TaskInfo};
use smallvec::SmallVec;

use crate::api::Reason;
use crate::record::GangId;
use crate::record::entry::{Entry, Slot};
use crate::shapes::ShapeId;

/// Each part needs its own view of the cluster during a search.
const MAX_PARTS: usize = 1024;

/// What running tasks leave of the choice of a domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Anchor {
    Free,
    At(DomainId),
    /// Labels changed under them, and they are no longer in one domain.
    Scattered,
}

impl Anchor {
    fn of<'a>(tasks: impl Iterator<Item = &'a PlacedTask>, depth: u8, topology: &Topology) -> Self {
        tasks.take_while(|_| depth > 0).fold(Self::Free, |anchor, task| {
            match topology.domain_of(Seat::of(task).node, depth) {
                Some(domain) if anchor == Self::Free || anchor == Self::At(domain) => Self::At(domain),
                _ => Self::Scattered,
            }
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

/// Equal units. A unit is what is placed whole: one task, or what a subgroup lacks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    pub(crate) kinds: SmallVec<[Kind; 1]>,
    pub(crate) parts: SmallVec<[Part; 1]>,
    /// Tasks that each role lacks of its minimum.
    pub(crate) role_short: SmallVec<[u32; 4]>,
    /// The least number of tasks to place in all.
    pub(crate) total_short: u32,
    /// Whether the gang has its minimum, and these are extra replicas.
    pub(crate) is_growth: bool,
    pub(crate) required: u8,
    pub(crate) anchor: Anchor,
    pub(crate) preferred: u8,
    /// The preferred domains that the gang is in already.
    pub(crate) used: Vec<DomainId>,
    /// Set when confirms have refused nodes to this gang, so that no other is like it.
    pub(crate) owner: Option<GangId>,
}

impl Demand {
    #[inline]
    pub(crate) fn parts_of(&self, kind: &Kind) -> &[Part] {
        &self.parts[kind.parts.clone()]
    }

    /// Whether so many units of each kind make up the minimum.
    #[inline]
    pub(crate) fn is_met_by(&self, units: &[u32]) -> bool {
        self.toward_minimum(units) == self.total_short
    }

    /// How many tasks of these units count toward the minimum.
    #[inline]
    pub(crate) fn toward_minimum(&self, units: &[u32]) -> u32 {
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
    pub(crate) fn units_for_roles(&self, kind: &Kind, lacking: &[u32]) -> u32 {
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

/// For each part of a demand, which of one gang's tasks it stands for.
pub(crate) type Picks = SmallVec<[Indices; 1]>;

/// Works out a gang's demand, or why it has none that could be met.
pub(crate) fn demand_of(
    entry: &Entry,
    topology: &Topology,
    intern: impl FnMut(&TaskInfo) -> Result<ShapeId, Reason>,
) -> Result<(Demand, Picks), Reason> {
    let spec = &entry.spec;
    let present = entry.roles.iter().map(|role| role.running + role.finished);
    let role_short: SmallVec<[u32; 4]> =
        spec.roles.iter().zip(present).map(|(role, present)| role.min().saturating_sub(present)).collect();
    let total_short = spec.least_tasks().saturating_sub(entry.present()).max(role_short.iter().sum());
    let bound = || entry.running().filter(|task| !spec.roles[usize::from(Seat::of(task).key.role)].anywhere);
    let (required, preferred) =
        (topology.depth_of(spec.info.required_level()), topology.depth_of(spec.info.preferred_level()));
    let preferred = if preferred > required { preferred } else { 0 };
    let mut used: Vec<DomainId> = bound()
        .take_while(|_| preferred > 0)
        .filter_map(|task| topology.domain_of(Seat::of(task).node, preferred))
        .collect();
    used.sort_unstable();
    used.dedup();
    let demand = Demand {
        kinds: SmallVec::new(),
        parts: SmallVec::new(),
        role_short,
        total_short: total_short.max(1),
        is_growth: total_short == 0,
        required,
        anchor: Anchor::of(bound(), required, topology),
        preferred,
        used,
        owner: None,
    };
    let mut builder =
        Builder { entry, topology, intern, demand, picks: Picks::new(), subgroups: BTreeMap::new() };
    for (spec, role) in spec.roles.iter().zip(0..) {
        match &spec.named {
            Some(named) => builder.add_named(role, named)?,
            None => builder.add_replicas(role, spec)?,
        }
    }
    builder.finish()
}

struct Builder<'a, F> {
    entry: &'a Entry,
    topology: &'a Topology,
    intern: F,
    demand: Demand,
    picks: Picks,
    subgroups: BTreeMap<&'a Name, (&'a Subgroup, Vec<TaskKey>)>,
}

impl<'a, F: FnMut(&TaskInfo) -> Result<ShapeId, Reason>> Builder<'a, F> {
    fn add_replicas(&mut self, role: u16, spec: &RoleSpec) -> Result<(), Reason> {
        let (state, replicas) = (&self.entry.roles[usize::from(role)], spec.tasks());
        if state.running + state.finished >= replicas {
            return Ok(());
        }
        let shape = (self.intern)(&self.entry.spec.task(TaskKey { role, index: 0 }))?;
        let size = spec.subgroup.as_ref().map_or(1, |subgroup| subgroup.size());
        let depth = self.topology.depth_of(spec.subgroup.as_ref().and_then(|subgroup| subgroup.level()));
        let untouched_from = (state.slots.len() as u32).next_multiple_of(size).min(replicas);
        for first in (0..untouched_from).step_by(size as usize) {
            self.add_unit((first..first + size).map(|index| TaskKey { role, index }), depth, Some(shape))?;
        }
        if untouched_from < replicas {
            let at = self.kind_of(&[Part { shape, role, count: size }], depth, Anchor::Free)?;
            self.demand.kinds[at].units += (replicas - untouched_from) / size;
            self.picks[self.demand.kinds[at].parts.start].extend(untouched_from..replicas);
        }
        Ok(())
    }

    fn add_named(&mut self, role: u16, named: &'a NamedTasks) -> Result<(), Reason> {
        for (index, task) in named.iter() {
            let key = TaskKey { role, index };
            match task.subgroup.as_deref() {
                Some((name, rule)) => self.subgroups.entry(name).or_insert((rule, Vec::new())).1.push(key),
                None => self.add_unit([key].into_iter(), 0, None)?,
            }
        }
        Ok(())
    }

    /// Adds the members that are still pending as one unit.
    fn add_unit(
        &mut self,
        members: impl Iterator<Item = TaskKey> + Clone,
        depth: u8,
        shape: Option<ShapeId>,
    ) -> Result<(), Reason> {
        let entry = self.entry;
        let mut pending: SmallVec<[(u16, ShapeId, u32); 4]> = SmallVec::new();
        for key in members.clone().filter(|key| matches!(entry.slot(*key), Slot::Pending)) {
            pending.push((
                key.role,
                shape.map_or_else(|| (self.intern)(&entry.spec.task(key)), Ok)?,
                key.index,
            ));
        }
        if pending.is_empty() {
            return Ok(());
        }
        pending.sort_unstable();
        let groups = || pending.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1));
        let parts: SmallVec<[Part; 2]> = groups()
            .map(|group| Part { role: group[0].0, shape: group[0].1, count: group.len() as u32 })
            .collect();
        let at = self.kind_of(
            &parts,
            depth,
            Anchor::of(members.filter_map(|key| entry.running_at(key)), depth, self.topology),
        )?;
        self.demand.kinds[at].units += 1;
        for (group, part) in groups().zip(self.demand.kinds[at].parts.clone()) {
            group.iter().for_each(|(.., index)| self.picks[part].extend(*index..index + 1));
        }
        Ok(())
    }

    fn kind_of(&mut self, parts: &[Part], depth: u8, anchor: Anchor) -> Result<usize, Reason> {
        let demand = &mut self.demand;
        let is_same =
            |kind: &Kind| (kind.depth, kind.anchor) == (depth, anchor) && demand.parts_of(kind) == parts;
        if let Some(at) = demand.kinds.iter().rposition(is_same) {
            return Ok(at);
        }
        let range = demand.parts.len()..demand.parts.len() + parts.len();
        if range.end > MAX_PARTS {
            return Err(Reason::TooVaried { limit: MAX_PARTS as u32 });
        }
        let is_anywhere = parts.iter().all(|part| self.entry.spec.roles[usize::from(part.role)].anywhere);
        demand.parts.extend_from_slice(parts);
        self.picks.resize(range.end, Indices::default());
        demand.kinds.push(Kind {
            parts: range,
            size: parts.iter().map(|part| part.count).sum(),
            units: 0,
            depth,
            anchor,
            is_anywhere,
        });
        Ok(demand.kinds.len() - 1)
    }

    fn finish(mut self) -> Result<(Demand, Picks), Reason> {
        let mut absent = 0;
        for (rule, members) in std::mem::take(&mut self.subgroups).into_values() {
            match rule.size() - members.len() as u32 {
                0 => self.add_unit(members.iter().copied(), self.topology.depth_of(rule.level()), None)?,
                missing => absent += missing,
            }
        }
        let demand = &self.demand;
        let all: SmallVec<[u32; 4]> = demand.kinds.iter().map(|kind| kind.units).collect();
        if demand.is_met_by(&all) {
            return Ok((self.demand, self.picks));
        }
        let lacking =
            demand.roles_lacking(&all).into_iter().zip(&self.entry.spec.roles).find(|(lacks, _)| *lacks > 0);
        Err(match lacking {
            _ if absent > 0 => Reason::TooFewTasks { role: None, missing: absent },
            Some((missing, role)) => Reason::TooFewTasks { role: Some(role.name.clone()), missing },
            None => Reason::TooFewTasks { role: None, missing: demand.total_short - demand.tasks_in(&all) },
        })
    }
}
