//! Tasks with equal requests and equal plugin keys are one shape. Verdicts and room are cached by shape.

mod cache;
mod gather;
mod heap;
mod node_states;
mod ranker;
mod ranks;
mod room_by_domain;
mod twins;
mod view;

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use posse_model::cluster::{Footprint, Store};
use posse_model::config::PoolId;
use posse_model::{NodeSet, TaskInfo};
use posse_plugin::host::{self, Purpose, shield};
use posse_plugin::{Key, Verdict};
use slotmap::SlotMap;
use smallvec::SmallVec;

use crate::ids::VerdictsId;
pub(crate) use cache::{KnownVerdicts, VerdictCache};
pub(crate) use gather::{Freshness, Readiness};
pub(crate) use node_states::Cell;
pub(crate) use ranker::NodeRanker;
use view::Basis;
pub(crate) use view::View;

use crate::api::Reason;

use crate::plugins::{GivenScores, PluginId, PluginSet, Plugins};
use crate::state::Nodes;

/// How many nodes all views may cover together, at about 28 bytes each.
const VIEW_BUDGET_NODES: usize = 8 << 20;
/// Views that only one search has used are dropped early, so that shapes which never return reuse the same memory.
const NEW_VIEWS_KEPT: usize = 4;
/// Shapes that no gang uses are dropped once there are this many more than twice those in use at the last sweep.
const IDLE_SHAPES_KEPT: usize = 1024;

slotmap::new_key_type! {
    pub(crate) struct ShapeId;
}

/// Pre-filters, filters and second-stage filters. Each stage is asked about the nodes that passed those before.
pub(crate) type Stages = [SmallVec<[VerdictsId; 2]>; 3];

pub(crate) const PRE_FILTERS: usize = 0;
pub(crate) const FILTERS: usize = 1;
pub(crate) const SECOND_STAGE: usize = 2;

pub(crate) struct Shape {
    /// The first task that had this shape. It stands for all of them.
    pub(crate) task: TaskInfo,
    /// The plugins that have something to say about it.
    pub(crate) plugins: PluginSet,
    /// The cached verdicts of those plugins, by stage.
    pub(crate) stages: Stages,
    pub(crate) footprint: Footprint,
    footprints_version: usize,
    /// The nodes that passed every filter when the verdicts were last folded.
    pub(crate) eligible: NodeSet,
    /// The scores that came with those verdicts.
    given: Vec<GivenScores>,
    fold: gather::Fold,
    view: Option<Box<View>>,
    /// Set if it is another shape kept to one pool. It then has no verdicts of its own.
    pub(crate) pool: Option<PoolId>,
    /// Set if it is another shape kept to the named devices that count as at most so many thousandths more than it asks for.
    most_surplus: Option<i64>,
    last_used: u64,
}

impl Shape {
    #[inline]
    pub(crate) fn renew_footprint(&mut self, store: &Store) {
        if self.footprints_version != store.footprints_version() {
            self.footprints_version = store.footprints_version();
            self.footprint = self.current_footprint(store);
        }
    }

    pub(crate) fn current_footprint(&self, store: &Store) -> Footprint {
        store.footprint(&self.task).with_most_surplus(self.most_surplus)
    }

    /// The shape's room. [`Shapes::open_view`] must have been called in this search.
    #[inline]
    pub(crate) fn view(&self) -> &View {
        self.view.as_deref().expect("the search opened the view")
    }

    /// Brings the room up to date outside a search. False if no search has left a view to update.
    pub(crate) fn refresh_if_viewed(&mut self, nodes: &Nodes) -> bool {
        let is_viewed = self.view.as_ref().is_some_and(|view| view.fits(nodes));
        if is_viewed {
            self.renew_footprint(&nodes.store);
            self.refresh(nodes);
        }
        is_viewed
    }

    fn set_eligible(&mut self, eligible: NodeSet) {
        if let Some(view) = &mut self.view {
            view.recheck(eligible.without(&self.eligible));
            view.recheck(self.eligible.without(&eligible));
        }
        self.eligible = eligible;
    }

    fn set_given(&mut self, given: Vec<GivenScores>) {
        let address = |(_, scores): &GivenScores| Arc::as_ptr(scores);
        if !given.iter().map(address).eq(self.given.iter().map(address)) {
            self.view.iter_mut().for_each(|view| view.ranks.forget_scores());
        }
        self.given = given;
    }

    /// Brings the room up to date with the nodes.
    #[inline]
    pub(crate) fn refresh(&mut self, nodes: &Nodes) {
        if let Some(view) = &mut self.view {
            view.refresh(Basis { nodes, eligible: &self.eligible, footprint: &self.footprint });
        }
    }
}

/// What the plugins have said of the nodes, and the way to ask them more.
pub(crate) struct Index {
    pub(crate) shapes: Shapes,
    pub(crate) plugins: Plugins,
    /// How many running tasks and nodes the searches for victims and reservations have looked at so far.
    pub(crate) examined: std::cell::Cell<usize>,
}

/// How a copy of a shape differs from it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Variant {
    InPool(PoolId),
    /// It has the nodes that victims would open too.
    Widened,
    /// See [`Shape::most_surplus`].
    Cheaper(i64),
}

#[derive(Default)]
pub(crate) struct Shapes {
    shapes: SlotMap<ShapeId, Shape>,
    by_key: HashMap<Box<[u8]>, ShapeId>,
    variants: HashMap<(ShapeId, Variant), ShapeId>,
    pub(crate) cache: VerdictCache,
    scratch: Key,
    twins: twins::Twins,
    /// The shapes with a view, but for the newcomers.
    with_view: Vec<ShapeId>,
    /// The latest shapes to get their first view, each with the number of the search that opened it.
    newcomers: VecDeque<(ShapeId, u64)>,
    /// Counts searches, to tell which views were used least recently.
    searches: u64,
    in_use_at_last_sweep: usize,
}

impl std::ops::Index<ShapeId> for Shapes {
    type Output = Shape;
    #[inline]
    fn index(&self, id: ShapeId) -> &Shape {
        &self.shapes[id]
    }
}

impl std::ops::IndexMut<ShapeId> for Shapes {
    #[inline]
    fn index_mut(&mut self, id: ShapeId) -> &mut Shape {
        &mut self.shapes[id]
    }
}

impl Shapes {
    pub(crate) fn intern(
        &mut self,
        task: &TaskInfo,
        purpose: Purpose,
        plugins: &Plugins,
        nodes: &Nodes,
    ) -> Result<ShapeId, Reason> {
        let key = &mut self.scratch;
        host::key_bytes(key).clear();
        key.add((purpose == Purpose::Reservation, task.needs().requests()));
        let (requests, rules) = (task.needs().device_requests(), task.needs().device_rules());
        if !requests.is_empty() || !rules.is_empty() {
            key.add((requests, rules, task.needs().plain_requests()));
        }
        let mut spans: SmallVec<[(PluginId, std::ops::Range<usize>); 4]> = SmallVec::new();
        for plugin in plugins.kinds.placing {
            let start = host::key_bytes(key).len();
            match shield(|| Ok(plugins.setup(plugin).scope.write_key(task, key))) {
                Ok(true) => {
                    let end = host::key_bytes(key).len();
                    key.add((plugin.0 as u8, end - start));
                    spans.push((plugin, start..end));
                }
                Err(failure) if !plugins.setup(plugin).is_ignorable => {
                    return Err(plugins.reason(plugin, Some(&failure)));
                }
                _ => host::key_bytes(key).truncate(start),
            }
        }
        let bytes = host::key_bytes(key).as_slice();
        if let Some(known) = self.by_key.get(bytes) {
            return Ok(*known);
        }
        let mut shape = Shape {
            task: task.clone(),
            plugins: PluginSet::default(),
            stages: Stages::default(),
            footprint: nodes.store.footprint(task),
            footprints_version: nodes.store.footprints_version(),
            eligible: NodeSet::new(),
            given: Vec::new(),
            fold: gather::Fold::default(),
            view: None,
            pool: None,
            most_surplus: None,
            last_used: 0,
        };
        for (plugin, span) in spans {
            shape.plugins.set(plugin, true);
            let kinds = &plugins.kinds;
            let members = [kinds.pre_filters, kinds.filters & !kinds.second_stage, kinds.second_stage];
            for stage in (0..members.len()).filter(|stage| members[*stage].contains(plugin)) {
                let key = &bytes[span.clone()];
                shape.stages[stage].push(self.cache.intern(plugin, stage == PRE_FILTERS, purpose, key, task));
            }
        }
        let id = self.shapes.insert(shape);
        self.by_key.insert(bytes.into(), id);
        Ok(id)
    }

    /// The shape as its verdicts are now, kept to the nodes of one pool.
    pub(crate) fn in_pool(&mut self, id: ShapeId, pool: PoolId, nodes: &Nodes) -> ShapeId {
        let mut eligible = self[id].eligible.clone();
        eligible.intersect_with(nodes.pools.nodes(pool));
        self.variant(id, Variant::InPool(pool), eligible)
    }

    /// The shape as its verdicts are now, kept to named devices that count as little more than it asks for.
    pub(crate) fn cheaper(&mut self, id: ShapeId, most_surplus: i64) -> ShapeId {
        if !self[id].footprint.seeks_named_devices() {
            return id;
        }
        self.variant(id, Variant::Cheaper(most_surplus), self[id].eligible.clone())
    }

    /// The shape with those of these nodes too that a filter calls "not now".
    pub(crate) fn widened(&mut self, id: ShapeId, open: &NodeSet, nodes: &Nodes) -> ShapeId {
        let mut eligible = self.hopeful_nodes(id, nodes);
        eligible.intersect_with(open);
        eligible.union_with(&self[id].eligible);
        self.variant(id, Variant::Widened, eligible)
    }

    /// The nodes that are eligible, or that only a "not now" keeps from being so.
    pub(crate) fn hopeful_nodes(&self, id: ShapeId, nodes: &Nodes) -> NodeSet {
        let mut hopeful = nodes.store.uncordoned().clone();
        let mut refused_before = NodeSet::new();
        for (stage, ids) in self[id].stages.iter().enumerate() {
            for entry in ids.iter().map(|entry| &self.cache[*entry]) {
                if stage == SECOND_STAGE {
                    // It has not been asked about these nodes, and will be before any victim goes.
                    hopeful.subtract(&hopeful.without(&entry.judged).without(&refused_before));
                } else {
                    hopeful.intersect_with(&entry.judged);
                    refused_before.union_with(entry.verdicts.refused());
                }
                let mut never = NodeSet::new();
                let refusals = entry.verdicts.refusals();
                let nevers = refusals.filter(|(verdict, _)| matches!(verdict, Verdict::Never(_)));
                nevers.for_each(|(_, refused)| never.union_with(refused));
                never.intersect_with(&entry.judged);
                hopeful.subtract(&never);
            }
        }
        hopeful.union_with(&self[id].eligible);
        hopeful
    }

    /// Adds a copy of another index's shape, for the nodes that no filter calls "never". No plugin scores it or counts it.
    pub(crate) fn copy_for_empty_nodes(&mut self, other: &Self, id: ShapeId, nodes: &Nodes) -> ShapeId {
        let Shape { task, stages, footprint, footprints_version, .. } = &other[id];
        let stages = stages
            .each_ref()
            .map(|stage| stage.iter().map(|id| self.cache.copy_nevers(&other.cache[*id])).collect());
        self.shapes.insert(Shape {
            task: task.clone(),
            plugins: PluginSet::default(),
            stages,
            footprint: footprint.clone(),
            footprints_version: *footprints_version,
            eligible: other.hopeful_nodes(id, nodes),
            given: Vec::new(),
            fold: gather::Fold::default(),
            view: None,
            pool: None,
            most_surplus: None,
            last_used: 0,
        })
    }

    fn variant(&mut self, id: ShapeId, variant: Variant, eligible: NodeSet) -> ShapeId {
        let variant = *self.variants.entry((id, variant)).or_insert_with(|| {
            let original = &self.shapes[id];
            let (pool, most_surplus) = match variant {
                Variant::InPool(pool) => (Some(pool), original.most_surplus),
                Variant::Widened => (None, original.most_surplus),
                Variant::Cheaper(most) => (original.pool, Some(most)),
            };
            self.shapes.insert(Shape {
                task: original.task.clone(),
                plugins: original.plugins,
                stages: original.stages.clone(),
                footprint: original.footprint.clone().with_most_surplus(most_surplus),
                footprints_version: original.footprints_version,
                eligible: NodeSet::new(),
                given: Vec::new(),
                fold: gather::Fold::default(),
                view: None,
                pool,
                most_surplus,
                last_used: 0,
            })
        });
        let given = self[id].given.clone();
        self[variant].set_eligible(eligible);
        self[variant].set_given(given);
        variant
    }

    /// Starts a search. Views that earlier ones opened may be dropped from now on.
    #[inline]
    pub(crate) fn begin_search(&mut self, store: &Store) {
        self.searches += 1;
        for (id, first) in self.newcomers.drain(..self.newcomers.len().saturating_sub(NEW_VIEWS_KEPT)) {
            match self.shapes.get_mut(id) {
                Some(shape) if shape.last_used == first => shape.view = None,
                Some(_) => self.with_view.push(id),
                None => {}
            }
        }
        let most = (VIEW_BUDGET_NODES / store.id_bound().max(1)).max(16);
        if self.with_view.len() > most {
            self.with_view.sort_unstable_by_key(|id| std::cmp::Reverse(self.shapes[*id].last_used));
            self.with_view.drain(most * 3 / 4..).for_each(|id| self.shapes[id].view = None);
        }
    }

    /// Makes a shape's room current, and keeps it for the length of the search.
    #[inline]
    pub(crate) fn open_view(&mut self, id: ShapeId, nodes: &Nodes, plugins: &Plugins) {
        let shape = &mut self.shapes[id];
        let is_new = std::mem::replace(&mut shape.last_used, self.searches) == 0;
        shape.renew_footprint(&nodes.store);
        let basis = Basis { nodes, eligible: &shape.eligible, footprint: &shape.footprint };
        match &mut shape.view {
            Some(view) if view.fits(nodes) => {
                view.refresh(basis);
                let kinds = &plugins.kinds;
                if !(shape.plugins & kinds.node_scores & (kinds.watch_domains | kinds.outside)).is_empty() {
                    view.ranks.forget_scores();
                }
            }
            stale => {
                match stale {
                    None if is_new => self.newcomers.push_back((id, self.searches)),
                    None => self.with_view.push(id),
                    Some(_) => {}
                }
                self.twins.follow(nodes);
                *stale = Some(Box::new(View::new(basis, &self.twins)));
            }
        }
    }

    pub(crate) fn needs_sweep(&self) -> bool {
        self.shapes.len() > 2 * self.in_use_at_last_sweep + IDLE_SHAPES_KEPT
    }

    /// Drops every other shape, and the verdicts that only those used.
    pub(crate) fn sweep(&mut self, in_use: &HashSet<ShapeId>) {
        self.shapes.retain(|id, _| in_use.contains(&id));
        self.by_key.retain(|_, id| in_use.contains(id));
        self.with_view.retain(|id| in_use.contains(id));
        self.variants.clear();
        self.in_use_at_last_sweep = self.shapes.len();
        self.cache
            .sweep(&self.shapes.values().flat_map(|shape| shape.stages.iter().flatten()).copied().collect());
    }
}
