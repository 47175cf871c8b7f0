//! Sorts a gang's pending tasks into kinds of unit.

use std::collections::BTreeMap;

use foldhash::HashSet;
use posse_model::cluster::{DomainId, Seat, Topology};
use posse_model::config::PoolId;
use posse_model::spec::{NamedTasks, RoleSpec, TaskKey};
use posse_model::{Name, Subgroup, TaskInfo};
use posse_plugin::host::Purpose;
use smallvec::SmallVec;

use super::{Anchor, Demand, Indices, Part, Picks, UnitKind};
use crate::api::Reason;
use crate::index::ShapeId;
use crate::queue::TaskRanks;
use crate::state::Nodes;
use crate::state::{ClaimKind, GangRecord, TaskState};
use crate::trial::Trial;

/// Each shape needs its own view of the cluster during a search.
const MAX_SHAPES: usize = 1024;
/// A search takes time in the square of the parts.
const MAX_PARTS: usize = 8192;

/// Works out a gang's demand, or why it has none that could be met.
pub(crate) fn demand_of(
    trial: &mut Trial<'_>,
    gang: &GangRecord,
    ranks: Option<&TaskRanks>,
    purpose: Purpose,
) -> Result<(Demand, Picks), Reason> {
    let nodes = &*trial.nodes;
    let intern = |task: &TaskInfo| trial.shapes.intern(task, purpose, trial.plugins, nodes);
    let spec = &gang.spec;
    let (topology, (role_short, total_short)) = (nodes.store.topology(), gang.shortfall());
    let bound = || gang.running().filter(|task| !spec.roles[usize::from(Seat::of(task).key.role)].anywhere);
    let (required, preferred) =
        (topology.depth_of(spec.info.required_level()), topology.depth_of(spec.info.preferred_level()));
    let preferred = if preferred > required { preferred } else { 0 };
    let mut used: Vec<DomainId> = Vec::new();
    if preferred > 0 {
        used.extend(bound().filter_map(|task| topology.domain_of(Seat::of(task).node, preferred)));
    }
    used.sort_unstable();
    used.dedup();
    let demand = Demand {
        kinds: SmallVec::new(),
        parts: SmallVec::new(),
        role_short,
        total_short: total_short.max(1),
        is_growth: total_short == 0,
        is_repair: trial.claims.has(gang.id, ClaimKind::Repair),
        required,
        anchor: Anchor::of(bound(), required, topology),
        preferred,
        used,
        owner: None,
        pools: pools_of(gang, nodes),
        stated: None,
    };
    let mut builder = DemandBuilder {
        gang,
        topology,
        intern,
        ranks,
        demand,
        picks: Picks::default(),
        ranked: Vec::new(),
        subgroups: BTreeMap::new(),
        draining: trial.claims.draining(gang.id).map(|task| Seat::of(task).key).collect(),
    };
    for (spec, role) in spec.roles.iter().zip(0..) {
        match &spec.named {
            Some(named) => builder.add_named(role, named)?,
            None => builder.add_replicas(role, spec)?,
        }
    }
    builder.finish()
}

/// A role whose tasks were relabelled into several pools stays with that of its first.
fn pools_of(gang: &GangRecord, nodes: &Nodes) -> Vec<Option<PoolId>> {
    let pool = |state: &TaskState| {
        if let TaskState::Running(task, _) = state { Some(nodes.pools.of(Seat::of(task).node)) } else { None }
    };
    if nodes.pools.config.is_empty() || !gang.is_running() {
        return Vec::new();
    }
    gang.roles.iter().map(|role| role.tasks.iter().find_map(pool)).collect()
}

struct DemandBuilder<'a, F> {
    gang: &'a GangRecord,
    topology: &'a Topology,
    intern: F,
    ranks: Option<&'a TaskRanks>,
    /// If there are ranks: each run of units with its rank and kind.
    ranked: Vec<(u32, usize, u32)>,
    demand: Demand,
    picks: Picks,
    subgroups: BTreeMap<&'a Name, (&'a Subgroup, Vec<TaskKey>)>,
    /// Its tasks that drain. They cannot be placed again yet.
    draining: HashSet<TaskKey>,
}

impl<'a, F: FnMut(&TaskInfo) -> Result<ShapeId, Reason>> DemandBuilder<'a, F> {
    fn add_replicas(&mut self, role: u16, spec: &RoleSpec) -> Result<(), Reason> {
        let (state, replicas) = (&self.gang.roles[usize::from(role)], spec.tasks());
        if state.running + state.finished >= replicas {
            return Ok(());
        }
        let shape = (self.intern)(&self.gang.spec.task(TaskKey { role, index: 0 }))?;
        let size = spec.subgroup.as_ref().map_or(1, |subgroup| subgroup.size());
        let depth = self.topology.depth_of(spec.subgroup.as_ref().and_then(|subgroup| subgroup.level()));
        let (rank, touched) =
            (self.ranks.map_or(Some(0), |ranks| ranks.of_role(role)), state.tasks.len() as u32);
        let untouched_from =
            if rank.is_some() { touched.next_multiple_of(size).min(replicas) } else { replicas };
        // A large gang that grows a replica at a time is not walked again for each.
        let first_gap = if state.running + state.finished == touched { touched - touched % size } else { 0 };
        let unit = |first: u32| (first..first + size).map(move |index| TaskKey { role, index });
        let mut firsts: SmallVec<[u32; 8]> = (first_gap..untouched_from).step_by(size as usize).collect();
        self.sort_by_rank(&mut firsts, |first| unit(*first));
        for first in firsts {
            self.add_unit(unit(first), depth, Some(shape))?;
        }
        if untouched_from < replicas {
            let at = self.kind_of(&[Part { shape, role, count: size }], depth, Anchor::Free)?;
            self.demand.kinds[at].units += (replicas - untouched_from) / size;
            self.picks.indices[self.demand.kinds[at].parts.start].extend(untouched_from..replicas);
            self.ranked
                .extend(self.ranks.and(rank).map(|rank| (rank, at, (replicas - untouched_from) / size)));
        }
        Ok(())
    }

    fn add_named(&mut self, role: u16, named: &'a NamedTasks) -> Result<(), Reason> {
        let mut tasks: Vec<_> = named.iter().collect();
        self.sort_by_rank(&mut tasks, |(index, _)| [TaskKey { role, index: *index }]);
        for (index, task) in tasks {
            let key = TaskKey { role, index };
            match task.subgroup.as_deref() {
                Some((name, rule)) => self.subgroups.entry(name).or_insert((rule, Vec::new())).1.push(key),
                None => self.add_unit([key].into_iter(), 0, None)?,
            }
        }
        Ok(())
    }

    /// A unit ranks as the first of its waiting tasks.
    fn rank_of(&self, members: impl IntoIterator<Item = TaskKey>) -> Option<u32> {
        let ranks = self.ranks?;
        members
            .into_iter()
            .filter(|key| matches!(self.gang.task_state(*key), TaskState::Pending))
            .map(|key| ranks.of(key))
            .min()
    }

    fn sort_by_rank<T, M: IntoIterator<Item = TaskKey>>(&self, units: &mut [T], members: impl Fn(&T) -> M) {
        if self.ranks.is_some() {
            units.sort_by_cached_key(|unit| self.rank_of(members(unit)));
        }
    }

    /// Adds the members that are still pending as one unit.
    fn add_unit(
        &mut self,
        members: impl Iterator<Item = TaskKey> + Clone,
        depth: u8,
        shape: Option<ShapeId>,
    ) -> Result<(), Reason> {
        let gang = self.gang;
        let mut pending: SmallVec<[(u16, ShapeId, u32); 4]> = SmallVec::new();
        for key in members.clone().filter(|key| matches!(gang.task_state(*key), TaskState::Pending)) {
            pending.push((
                key.role,
                shape.map_or_else(|| (self.intern)(&gang.spec.task(key)), Ok)?,
                key.index,
            ));
        }
        let drains = |(role, _, index): &(u16, ShapeId, u32)| {
            self.draining.contains(&TaskKey { role: *role, index: *index })
        };
        if pending.is_empty() || pending.iter().any(drains) {
            return Ok(());
        }
        pending.sort_unstable();
        let rank = self.rank_of(members.clone());
        let groups = || pending.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1));
        let parts: SmallVec<[Part; 2]> = groups()
            .map(|group| Part { role: group[0].0, shape: group[0].1, count: group.len() as u32 })
            .collect();
        let at = self.kind_of(
            &parts,
            depth,
            Anchor::of(members.filter_map(|key| gang.running_at(key)), depth, self.topology),
        )?;
        self.demand.kinds[at].units += 1;
        self.ranked.extend(rank.map(|rank| (rank, at, 1)));
        for (group, part) in groups().zip(self.demand.kinds[at].parts.clone()) {
            group.iter().for_each(|(.., index)| self.picks.indices[part].extend(*index..index + 1));
        }
        Ok(())
    }

    fn kind_of(&mut self, parts: &[Part], depth: u8, anchor: Anchor) -> Result<usize, Reason> {
        let demand = &mut self.demand;
        let is_same =
            |kind: &UnitKind| (kind.depth, kind.anchor) == (depth, anchor) && demand.parts_of(kind) == parts;
        if let Some(at) = demand.kinds.iter().rposition(is_same) {
            return Ok(at);
        }
        let range = demand.parts.len()..demand.parts.len() + parts.len();
        if range.end > MAX_PARTS {
            return Err(Reason::TooVaried { limit: MAX_PARTS as u32 });
        }
        let is_anywhere = parts.iter().all(|part| self.gang.spec.roles[usize::from(part.role)].anywhere);
        demand.parts.extend_from_slice(parts);
        self.picks.indices.resize(range.end, Indices::default());
        demand.kinds.push(UnitKind {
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
        let mut subgroups: Vec<_> = std::mem::take(&mut self.subgroups).into_values().collect();
        self.sort_by_rank(&mut subgroups, |(_, members)| members.clone());
        for (rule, members) in subgroups {
            match rule.size() - members.len() as u32 {
                0 => self.add_unit(members.iter().copied(), self.topology.depth_of(rule.level()), None)?,
                missing => absent += missing,
            }
        }
        self.ranked.sort_by_key(|(rank, ..)| *rank);
        let runs = self.ranked.chunk_by(|a, b| a.1 == b.1).filter(|_| self.demand.kinds.len() > 1);
        self.picks.runs = runs.map(|run| (run[0].1, run.iter().map(|(.., units)| units).sum())).collect();
        let demand = &self.demand;
        if demand.parts.len() > MAX_SHAPES
            && demand.parts.iter().map(|part| part.shape).collect::<HashSet<_>>().len() > MAX_SHAPES
        {
            return Err(Reason::TooVaried { limit: MAX_SHAPES as u32 });
        }
        let all = demand.all_units();
        if demand.is_met_by(&all) {
            return Ok((self.demand, self.picks));
        }
        let lacking =
            demand.roles_lacking(&all).into_iter().zip(&self.gang.spec.roles).find(|(lacks, _)| *lacks > 0);
        Err(match lacking {
            _ if !self.draining.is_empty() => Reason::Draining { tasks: self.draining.len() as u32 },
            _ if absent > 0 => Reason::TooFewTasks { role: None, missing: absent },
            Some((missing, role)) => Reason::TooFewTasks { role: Some(role.name.clone()), missing },
            None => Reason::TooFewTasks { role: None, missing: demand.total_short - demand.tasks_in(&all) },
        })
    }
}
