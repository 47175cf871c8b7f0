//! Sorts a gang's pending tasks into kinds of unit.

use std::collections::BTreeMap;

use foldhash::HashSet;
use posse_model::cluster::{DomainId, Seat, Topology};
use posse_model::spec::{NamedTasks, RoleSpec, TaskKey};
use posse_model::{Name, Subgroup, TaskInfo};
use smallvec::SmallVec;

use super::{Anchor, Demand, Indices, Kind, Part, Picks};
use crate::api::Reason;
use crate::record::entry::{Entry, Slot};
use crate::shapes::ShapeId;

/// Each shape needs its own view of the cluster during a search.
const MAX_SHAPES: usize = 1024;
/// A search takes time in the square of the parts.
const MAX_PARTS: usize = 8192;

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
        if demand.parts.len() > MAX_SHAPES
            && demand.parts.iter().map(|part| part.shape).collect::<HashSet<_>>().len() > MAX_SHAPES
        {
            return Err(Reason::TooVaried { limit: MAX_SHAPES as u32 });
        }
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
