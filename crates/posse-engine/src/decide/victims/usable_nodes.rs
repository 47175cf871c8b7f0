//! Where a gang's main tasks could go, and how many of them have to.

use posse_model::cluster::DomainId;
use posse_model::{NodeId, NodeSet, Resources};

use super::Stage;
use crate::search::demand::{Anchor, Demand};

pub(super) struct UsableNodes<'a> {
    /// What one main task asks for.
    pub(super) requests: &'a Resources,
    pub(super) nodes: NodeSet,
    /// The same nodes in order, each with the domain in which it would be cleared.
    pub(super) homes: Vec<(NodeId, DomainId)>,
    /// How many main tasks the gang could use, and how many it must have.
    pub(super) wanted: u32,
    pub(super) needed: u32,
}

impl Stage<'_> {
    /// `opened` are nodes that a filter calls "not now", and that count all the same.
    pub(super) fn usable_nodes(
        &self,
        demand: &Demand,
        main: usize,
        opened: impl Iterator<Item = NodeId>,
    ) -> UsableNodes<'_> {
        let (part, at) = (demand.parts[main], demand.kind_at(main));
        let (shape, kind) = (&self.shapes[part.shape], &demand.kinds[at]);
        let mut nodes = shape.eligible.clone();
        opened.for_each(|node| nodes.set(node, true));
        if let Some(pool) = demand.pools.get(usize::from(part.role)).copied().flatten() {
            nodes.intersect_with(self.nodes.pools.nodes(pool));
        }
        self.request.excluded.iter().for_each(|(_, verdicts)| nodes.subtract(verdicts.refused()));

        let units = if demand.is_growth { kind.units } else { demand.useful(&demand.all_units())[at] };
        // A lone subgroup is best cleared for inside one domain of its own level.
        let depth = if units == 1 {
            demand.least_depth(kind)
        } else if kind.is_anywhere {
            0
        } else {
            demand.required
        };
        let anchors = [kind.anchor, if kind.is_anywhere { Anchor::Free } else { demand.anchor }];
        let topology = self.nodes.store.topology();
        let home = |node| {
            let is_within = |anchor: &Anchor| match anchor {
                Anchor::At(domain) => topology.is_within(topology.home(node), *domain),
                Anchor::Free => true,
                Anchor::Scattered => false,
            };
            Some((node, topology.domain_of(node, depth).filter(|_| anchors.iter().all(is_within))?))
        };
        let homes: Vec<(NodeId, DomainId)> = nodes.iter().filter_map(home).collect();

        let wanted = units * part.count;
        let needed = if demand.kinds.iter().filter(|kind| kind.units > 0).count() == 1 {
            wanted
        } else if demand.parts.iter().filter(|other| other.role == part.role).count() == 1 {
            demand.role_short[usize::from(part.role)]
        } else {
            0
        };
        let nodes = homes.iter().map(|(node, _)| *node).collect();
        UsableNodes { requests: shape.task.needs().requests(), nodes, homes, wanted, needed }
    }
}
