//! Gathers a shape's verdicts from all plugins at once, and folds them into one set of nodes.
//!
//! Nodes may change faster than a plugin answers, so a shape cannot wait until every node is judged. It waits
//! for answers to questions asked after its gang became ready, and nodes that changed again are left out.

use posse_model::{NodeId, NodeSet};
use posse_plugin::host;
use smallvec::SmallVec;

use super::{Entries, EntryId, Shape, ShapeId, Shapes};
use crate::plugins::{PluginId, Plugins};
use crate::record::board::Board;

/// Whether a search can run. The worse of two is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    Ready,
    /// Some nodes changed after they were judged, so a failure is not final.
    ReadyInPart,
    Waiting(PluginId),
    /// The entry, if there is one, holds the failure.
    Failed(PluginId, Option<EntryId>),
}

/// The state of the caches from which `eligible` was folded.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    verdicts: u64,
    specs: u64,
    tasks: u64,
}

struct Gather {
    started: u64,
    is_past_pre_filters: bool,
    /// For each entry of this phase, the question that was asked on this shape's behalf.
    serials: SmallVec<[Option<u64>; 2]>,
}

#[derive(Default)]
pub(super) struct Fold {
    stamp: Option<Stamp>,
    /// Whether some candidate node was left out for want of a verdict.
    has_unjudged: bool,
    /// Whether some candidate node was let in without the verdict of an ignorable plugin.
    has_ignored: bool,
    /// The tick at which the latest finished gather started.
    gathered_at: u64,
    gather: Option<Gather>,
}

impl Shape {
    /// Whether the filters are known to refuse the node as it is now.
    pub(crate) fn is_ruled_out(&self, node: NodeId, board: &Board) -> bool {
        let is_current =
            |stamp: Stamp| !self.fold.has_unjudged && !board.specs.has_changed(node, stamp.specs);
        !self.eligible.contains(node) && self.fold.stamp.is_some_and(is_current)
    }
}

impl Shapes {
    /// Asks what is missing for a gang that became ready at tick `since`.
    #[inline]
    pub(crate) fn prepare(
        &mut self,
        id: ShapeId,
        since: u64,
        tick: u64,
        board: &Board,
        plugins: &mut Plugins,
    ) -> Readiness {
        let (shape, entries) = (&mut self.shapes[id], &mut self.entries);
        let kinds = &plugins.kinds;
        let judges = shape.plugins & (kinds.filters | kinds.pre_filters);
        let tasks = if (judges & kinds.watch_tasks).is_empty() { 0 } else { board.tasks.position() };
        let is_cacheable = (judges & kinds.outside).is_empty();
        loop {
            let stamp = Stamp { verdicts: entries.version, specs: board.specs.position(), tasks };
            if shape.fold.stamp != Some(stamp) {
                shape.fold_verdicts(entries, board, plugins);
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
            let mut gather = fold.gather.take().unwrap_or(Gather {
                started: tick,
                is_past_pre_filters: false,
                serials: SmallVec::new(),
            });
            match shape.advance(&mut gather, entries, tick, board, plugins) {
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
        entries: &mut Entries,
        tick: u64,
        board: &Board,
        plugins: &mut Plugins,
    ) -> Readiness {
        let mut candidates = board.store.uncordoned().clone();
        if !gather.is_past_pre_filters {
            let readiness = gather.poll(&self.pre_filters, &candidates, entries, tick, plugins);
            if readiness != Readiness::Ready {
                return readiness;
            }
            (gather.is_past_pre_filters, gather.serials) = (true, SmallVec::new());
        }
        for id in &self.pre_filters {
            narrow(&mut candidates, entries, *id, plugins);
        }
        gather.poll(&self.filters, &candidates, entries, tick, plugins)
    }

    fn fold_verdicts(&mut self, entries: &mut Entries, board: &Board, plugins: &Plugins) {
        self.pre_filters.iter().chain(&self.filters).for_each(|id| entries[*id].follow(board, plugins));
        let mut eligible = board.store.uncordoned().clone();
        (self.fold.has_unjudged, self.fold.has_ignored) = (false, false);
        for phase in [&self.pre_filters[..], &self.filters[..]] {
            // Each entry is held against the same candidates, so that their order is of no account.
            let candidates = eligible.clone();
            for id in phase {
                let is_ignored = narrow(&mut eligible, entries, *id, plugins);
                let gap = if is_ignored { &mut self.fold.has_ignored } else { &mut self.fold.has_unjudged };
                *gap |= !candidates.without(&entries[*id].judged).is_empty();
            }
        }
        self.set_eligible(eligible);
        let scoring = self
            .filters
            .iter()
            .map(|id| &entries[*id])
            .filter(|entry| plugins.kinds.node_scores.contains(entry.plugin));
        self.set_given(
            scoring
                .filter_map(|entry| Some((entry.plugin, host::scores(&entry.verdicts)?.clone())))
                .collect(),
        );
    }
}

/// Keeps the nodes that an entry lets in. True if its plugin is ignorable and broken, so that unjudged ones stay.
fn narrow(nodes: &mut NodeSet, entries: &Entries, id: EntryId, plugins: &Plugins) -> bool {
    let entry = &entries[id];
    let is_ignored = plugins.kinds.ignorable.contains(entry.plugin) && is_broken(entries, id, plugins);
    let mut refused = entry.verdicts.refused().clone();
    refused.intersect_with(&entry.judged);
    nodes.subtract(&refused);
    if !is_ignored {
        nodes.intersect_with(&entry.judged);
    }
    is_ignored
}

fn is_broken(entries: &Entries, id: EntryId, plugins: &Plugins) -> bool {
    let plugin = entries[id].plugin;
    entries[id].failure(plugins.now).is_some()
        || (plugins.not_up().contains(plugin) && !plugins.is_starting(plugin))
}

impl Gather {
    fn poll(
        &mut self,
        ids: &[EntryId],
        candidates: &NodeSet,
        entries: &mut Entries,
        tick: u64,
        plugins: &mut Plugins,
    ) -> Readiness {
        self.serials.resize(ids.len(), None);
        let mut readiness = Readiness::Ready;
        for (id, serial) in ids.iter().zip(&mut self.serials) {
            let entry = &entries[*id];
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
            if is_broken(entries, *id, plugins) {
                if !plugins.kinds.ignorable.contains(plugin) {
                    readiness = readiness.max(Readiness::Failed(plugin, Some(*id)));
                }
                continue;
            }
            if !plugins.is_starting(plugin) {
                // An answer from outside replaces the one before, so it has to cover every candidate.
                *serial = entries
                    .ask(*id, if is_outside { candidates } else { &missing }, tick, plugins)
                    .or(*serial);
            }
            readiness = readiness.max(Readiness::Waiting(plugin));
        }
        readiness
    }
}
