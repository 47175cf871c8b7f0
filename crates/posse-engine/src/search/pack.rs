//! Puts tasks of one shape on the best nodes of a domain, scoring again after each.

use std::collections::BinaryHeap;

use posse_model::cluster::DomainId;
use posse_model::{NodeId, limits};
use posse_plugin::Group;
use smallvec::SmallVec;

use super::Search;
use super::room::group;
use crate::index::{Cell, NodeRanker};
use crate::plugins::{GroupScores, NodeRank};

/// Where the next node may come from. A view keeps its cells' nodes in order, so wide domains need no scan.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Cell(Cell),
    Node(NodeId),
}

impl Source {
    #[inline]
    fn best(self, ranker: &mut NodeRanker<'_>) -> Option<NodeRank> {
        match self {
            Self::Cell(cell) => ranker.best_in(cell),
            Self::Node(node) => ranker.rank(node),
        }
    }
}

/// A source's best node, or with `None` the best that it could have. Greater is better.
type NextNode = (([(i64, u32); limits::SCORE_TIERS], u32), Option<NodeId>, Source);

impl Search<'_> {
    /// Places up to `count` tasks of a part, and returns how many.
    pub(super) fn pack(&mut self, part: usize, count: u32, domain: DomainId) -> u32 {
        let mut placed = 0;
        let hidden_before = self.trial.hidden_count();
        // A ledger may take a node back once other tasks are placed, so passes repeat while they make progress.
        while placed < count {
            let in_pass = self.pass(part, count - placed, domain);
            placed += in_pass;
            let is_final = in_pass == 0 || self.trial.hidden_count() == hidden_before;
            self.trial.unhide_to(hidden_before);
            if is_final {
                break;
            }
        }
        placed
    }

    fn pass(&mut self, part: usize, count: u32, domain: DomainId) -> u32 {
        let id = self.demand.parts[part].shape;
        self.trial.shapes[id].refresh(&self.trial.nodes);
        let view = self.trial.shapes[id].view();
        let mut sources: SmallVec<[Source; 8]> = SmallVec::new();
        if self.topology().depth(domain) <= 1 {
            sources.extend(view.domains.cells_in(domain, self.topology()).map(Source::Cell));
        } else {
            self.topology().each_node(domain, &mut |node| {
                sources.extend((view.slots(node) > 0).then_some(Source::Node(node)))
            });
        }
        // Inside a domain the group is settled. Across the cluster, small work should spare large room.
        let scores_groups = domain == DomainId::ROOT && sources.len() > 1;
        let mut offers = BinaryHeap::with_capacity(sources.len());
        self.offer(part, &sources, scores_groups, &mut offers);
        let mut placed = 0;
        while let Some(((tiers, _), node, source)) = offers.pop() {
            let Some(node) = node else {
                let rank =
                    source.best(&mut self.trial.shapes[id].ranker(&self.trial.nodes, self.trial.plugins));
                let group = tiers.map(|(group, _)| group);
                offers.extend(rank.map(|rank| (rank.within(group), Some(rank.node()), source)));
                continue;
            };
            if self.take(part, node, None) {
                placed += 1;
            } else {
                self.trial.hide(node);
            }
            if placed == count {
                break;
            }
            self.trial.shapes[id].refresh(&self.trial.nodes);
            self.offer(part, &[source], scores_groups, &mut offers);
        }
        placed
    }

    fn offer(
        &mut self,
        part: usize,
        sources: &[Source],
        scores_groups: bool,
        offers: &mut BinaryHeap<NextNode>,
    ) {
        let (shape, store) = (&self.trial.shapes[self.demand.parts[part].shape], &self.trial.nodes.store);
        let mut scores = SmallVec::<[GroupScores; 4]>::new();
        if scores_groups {
            let wanted = self.wanted(part);
            let cells = sources
                .iter()
                .filter_map(|source| if let Source::Cell(cell) = source { Some(*cell) } else { None });
            let groups: SmallVec<[Group<'_>; 4]> = cells
                .map(|cell| group(store, shape, cell.domain(store.topology()), Some(cell), wanted))
                .collect();
            scores = self.trial.plugins.score_groups(shape.plugins, store, &shape.task, &groups);
        }
        let mut ranker =
            self.trial.shapes[self.demand.parts[part].shape].ranker(&self.trial.nodes, self.trial.plugins);
        offers.extend(sources.iter().enumerate().filter_map(|(at, source)| {
            let group = scores.get(at).copied().unwrap_or_default();
            // Group scores put most cells out of the running, and then their nodes are never scored.
            if matches!(*source, Source::Cell(cell) if scores_groups && !ranker.knows(cell)) {
                return Some((ranker.ceiling.within(group), None, *source));
            }
            source.best(&mut ranker).map(|rank| (rank.within(group), Some(rank.node()), *source))
        }));
    }
}
