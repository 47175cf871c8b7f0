//! Gathers a shape's verdicts from all plugins at once, and folds them into one set of nodes.
//!
//! Nodes may change faster than a plugin answers, so a shape cannot wait until every node is judged. It waits
//! for answers to questions asked after its gang became ready, and nodes that changed again are left out.

use posse_model::{NodeId, NodeSet};
use posse_plugin::host;
use smallvec::SmallVec;

use super::{FILTERS, SECOND_STAGE, Shape, ShapeId, Shapes, VerdictCache, VerdictsId};
use crate::plugins::{PluginId, Plugins};
use crate::state::Nodes;

/// Whether a search can run. The worse of two is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    Ready,
    /// Some nodes changed after they were judged, so a failure is not final.
    ReadyInPart,
    Waiting(PluginId),
    /// The cached verdicts, if any are named, hold the text of the failure.
    Failed(PluginId, Option<VerdictsId>),
}

/// How new verdicts have to be, in ticks: a count that goes up with each round and each placement.
#[derive(Clone, Copy)]
pub(crate) struct Freshness {
    /// Answers to questions from this tick on will do.
    pub(crate) since: u64,
    pub(crate) now: u64,
}

/// The state of the caches from which `eligible` was folded.
#[derive(Clone, Copy, PartialEq)]
struct FoldStamp {
    verdicts: u64,
    specs: u64,
    tasks: u64,
}

struct Gather {
    started: u64,
    /// The stage whose answers it waits for.
    stage: usize,
    /// For each entry of this stage, the question that was asked on this shape's behalf.
    serials: SmallVec<[Option<u64>; 2]>,
}

#[derive(Default)]
pub(super) struct Fold {
    stamp: Option<FoldStamp>,
    /// Whether some candidate node was left out for want of a verdict.
    has_unjudged: bool,
    /// Whether some candidate node was let in without the verdict of an ignorable plugin.
    has_ignored: bool,
    /// The tick at which the latest finished gather started.
    gathered_at: u64,
    gather: Option<Gather>,
}

impl Shape {
    /// The nodes that the filters accept, if they have judged every node as it is now.
    pub(crate) fn accepted_nodes(&self, nodes: &Nodes) -> Option<&NodeSet> {
        let is_current = self.fold.stamp.is_some_and(|stamp| stamp.specs == nodes.specs.position());
        (is_current && !self.fold.has_unjudged).then_some(&self.eligible)
    }

    /// Whether the filters are known to refuse the node as it is now.
    pub(crate) fn is_ruled_out(&self, node: NodeId, nodes: &Nodes) -> bool {
        let is_current =
            |stamp: FoldStamp| !self.fold.has_unjudged && !nodes.specs.has_changed(node, stamp.specs);
        !self.eligible.contains(node) && self.fold.stamp.is_some_and(is_current)
    }
}

impl Shapes {
    /// Asks what is missing for a search with this shape.
    #[inline]
    pub(crate) fn prepare(
        &mut self,
        id: ShapeId,
        Freshness { since, now: tick }: Freshness,
        nodes: &Nodes,
        plugins: &mut Plugins,
    ) -> Readiness {
        let (shape, cache) = (&mut self.shapes[id], &mut self.cache);
        let kinds = &plugins.kinds;
        let judges = shape.plugins & (kinds.filters | kinds.pre_filters);
        let tasks = if (judges & kinds.watch_tasks).is_empty() { 0 } else { nodes.tasks.position() };
        let is_cacheable = (judges & kinds.outside).is_empty();
        loop {
            let stamp = FoldStamp { verdicts: cache.version, specs: nodes.specs.position(), tasks };
            if shape.fold.stamp != Some(stamp) {
                shape.fold_verdicts(cache, nodes, plugins);
                shape.fold.stamp = Some(stamp);
            }
            let fold = &mut shape.fold;
            if is_cacheable && !fold.has_unjudged && !fold.has_ignored {
                fold.gather = None;
                return Readiness::Ready;
            }
            if fold.gathered_at >= since {
                return if fold.has_unjudged { Readiness::ReadyInPart } else { Readiness::Ready };
            }
            let mut gather =
                fold.gather.take().unwrap_or(Gather { started: tick, stage: 0, serials: SmallVec::new() });
            match shape.advance(&mut gather, cache, tick, nodes, plugins) {
                Readiness::Ready => (shape.fold.gathered_at, shape.fold.stamp) = (gather.started, None),
                waiting @ Readiness::Waiting(_) => {
                    shape.fold.gather = Some(gather);
                    return waiting;
                }
                failed => return failed,
            }
        }
    }
}

impl Shape {
    fn advance(
        &self,
        gather: &mut Gather,
        cache: &mut VerdictCache,
        tick: u64,
        nodes: &Nodes,
        plugins: &mut Plugins,
    ) -> Readiness {
        let mut candidates = nodes.store.uncordoned().clone();
        for (stage, ids) in self.stages.iter().enumerate() {
            if stage == gather.stage {
                if stage == SECOND_STAGE {
                    candidates.subtract(&self.too_small(&candidates, nodes));
                }
                let readiness = gather.poll(ids, &candidates, cache, tick, plugins);
                if readiness != Readiness::Ready {
                    return readiness;
                }
                (gather.stage, gather.serials) = (stage + 1, SmallVec::new());
            }
            ids.iter().for_each(|id| _ = narrow(&mut candidates, cache, *id, plugins));
        }
        Readiness::Ready
    }

    /// The nodes that a second-stage filter is spared, since even when empty they could not hold a task.
    fn too_small(&self, candidates: &NodeSet, nodes: &Nodes) -> NodeSet {
        let mut too_small = NodeSet::new();
        if !self.stages[SECOND_STAGE].is_empty() {
            for (resource, amount) in self.task.needs().requests().iter() {
                let column = nodes.store.column(resource);
                candidates
                    .iter()
                    .filter(|node| column.capacity(*node) < amount)
                    .for_each(|node| too_small.set(node, true));
            }
        }
        too_small
    }

    fn fold_verdicts(&mut self, cache: &mut VerdictCache, nodes: &Nodes, plugins: &Plugins) {
        self.stages.iter().flatten().for_each(|id| cache[*id].follow(nodes, plugins));
        let mut eligible = nodes.store.uncordoned().clone();
        (self.fold.has_unjudged, self.fold.has_ignored) = (false, false);
        for (stage, ids) in self.stages.iter().enumerate().filter(|(_, ids)| !ids.is_empty()) {
            // These stay eligible, so that a reason names the resource that they lack.
            let too_small =
                if stage == SECOND_STAGE { self.too_small(&eligible, nodes) } else { NodeSet::new() };
            // Each entry is held against the same candidates, so that their order is of no account.
            let candidates = eligible.without(&too_small);
            for id in ids {
                let is_ignored = narrow(&mut eligible, cache, *id, plugins);
                let gap = if is_ignored { &mut self.fold.has_ignored } else { &mut self.fold.has_unjudged };
                *gap |= !candidates.without(&cache[*id].judged).is_empty();
            }
            eligible.union_with(&too_small);
        }
        self.set_eligible(eligible);
        let scoring = self.stages[FILTERS..]
            .iter()
            .flatten()
            .map(|id| &cache[*id])
            .filter(|entry| plugins.kinds.node_scores.contains(entry.plugin));
        self.set_given(
            scoring
                .filter_map(|entry| Some((entry.plugin, host::scores(&entry.verdicts)?.clone())))
                .collect(),
        );
    }
}

/// Keeps the nodes that an entry lets in. True if its plugin is ignorable and broken, so that unjudged ones stay.
fn narrow(nodes: &mut NodeSet, cache: &VerdictCache, id: VerdictsId, plugins: &Plugins) -> bool {
    let entry = &cache[id];
    let is_ignored = plugins.kinds.ignorable.contains(entry.plugin) && is_broken(cache, id, plugins);
    let mut refused = entry.verdicts.refused().clone();
    refused.intersect_with(&entry.judged);
    nodes.subtract(&refused);
    if !is_ignored {
        nodes.intersect_with(&entry.judged);
    }
    is_ignored
}

fn is_broken(cache: &VerdictCache, id: VerdictsId, plugins: &Plugins) -> bool {
    let plugin = cache[id].plugin;
    cache[id].failure(plugins.now).is_some()
        || (plugins.not_up().contains(plugin) && !plugins.is_starting(plugin))
}

impl Gather {
    fn poll(
        &mut self,
        ids: &[VerdictsId],
        candidates: &NodeSet,
        cache: &mut VerdictCache,
        tick: u64,
        plugins: &mut Plugins,
    ) -> Readiness {
        self.serials.resize(ids.len(), None);
        let mut readiness = Readiness::Ready;
        for (id, serial) in ids.iter().zip(&mut self.serials) {
            let entry = &cache[*id];
            let (plugin, (answered, asked_at)) = (entry.plugin, entry.answered);
            let is_outside = plugins.kinds.outside.contains(plugin);
            let missing = if is_outside && asked_at < self.started {
                candidates.clone()
            } else {
                candidates.without(&entry.judged)
            };
            if missing.is_empty() || serial.is_some_and(|serial| answered >= serial) {
                continue;
            }
            if is_broken(cache, *id, plugins) {
                if !plugins.kinds.ignorable.contains(plugin) {
                    readiness = readiness.max(Readiness::Failed(plugin, Some(*id)));
                }
                continue;
            }
            if !plugins.is_starting(plugin) {
                // An answer from outside replaces the one before, so it has to cover every candidate.
                *serial =
                    cache.ask(*id, if is_outside { candidates } else { &missing }, tick, plugins).or(*serial);
            }
            readiness = readiness.max(Readiness::Waiting(plugin));
        }
        readiness
    }
}
