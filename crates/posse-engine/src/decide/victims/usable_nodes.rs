//! Where a gang's main tasks could go, and how many of them have to.
//!
//! The *main* tasks are those that are hardest to find room for. Victims are first chosen for them alone.

use std::collections::BTreeMap;

use posse_model::cluster::{DomainId, Footprint, Topology};
use posse_model::{NodeId, NodeSet, Resources};

use crate::search::Request;
use crate::search::demand::{Anchor, Demand};
use crate::trial::Trial;

pub(super) struct UsableNodes<'a> {
    /// What one main task asks for.
    pub(super) requests: &'a Resources,
    pub(super) footprint: Footprint,
    /// Some may be in no domain in which the gang could go.
    pub(super) nodes: NodeSet,
    /// The depth of the domains that are cleared, and the domains that they have to lie in.
    depth: u8,
    anchors: [Anchor; 2],
    /// How many main tasks the gang could use, and how many it must have.
    pub(super) wanted: u32,
    pub(super) needed: u32,
}

impl<'a> UsableNodes<'a> {
    /// `opened` are nodes that a filter calls "not now", and that count all the same.
    pub(super) fn of(
        trial: &'a Trial<'_>,
        request: &Request<'_>,
        opened: impl Iterator<Item = NodeId>,
    ) -> Self {
        let (demand, main) = (request.demand, main_part(trial, request.demand));
        let (part, at) = (demand.parts[main], demand.kind_at(main));
        let (shape, kind) = (&trial.shapes[part.shape], &demand.kinds[at]);
        let mut nodes = shape.eligible.clone();
        opened.for_each(|node| nodes.set(node, true));
        if let Some(pool) = demand.pool_of(part.role) {
            nodes.intersect_with(trial.nodes.pools.nodes(pool));
        }
        nodes.subtract(&trial.nodes.hidden);
        request.excluded.iter().for_each(|(_, verdicts)| nodes.subtract(verdicts.refused()));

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
        let wanted = units * part.count;
        let needed = if demand.kinds.iter().filter(|kind| kind.units > 0).count() == 1 {
            wanted
        } else if demand.parts.iter().filter(|other| other.role == part.role).count() == 1 {
            demand.role_short[usize::from(part.role)]
        } else {
            0
        };

        Self {
            requests: shape.task.needs().requests(),
            footprint: shape.current_footprint(&trial.nodes.store),
            nodes,
            depth,
            anchors,
            wanted,
            needed,
        }
    }

    /// The domain in which a node would be cleared.
    #[inline]
    pub(super) fn home(&self, node: NodeId, topology: &Topology) -> Option<DomainId> {
        let is_within = |anchor: &Anchor| match anchor {
            Anchor::At(domain) => topology.is_within(topology.home(node), *domain),
            Anchor::Free => true,
            Anchor::Scattered => false,
        };
        topology.domain_of(node, self.depth).filter(|_| self.anchors.iter().all(is_within))
    }

    /// The nodes of each such domain, both by ascending id.
    pub(super) fn by_domain(&self, trial: &Trial<'_>) -> BTreeMap<DomainId, Vec<NodeId>> {
        let (topology, nodes): (_, Vec<NodeId>) = (trial.nodes.store.topology(), self.nodes.iter().collect());
        let mut domains: BTreeMap<DomainId, Vec<NodeId>> = BTreeMap::new();
        for neighbours in nodes.chunk_by(|a, b| topology.home(*a) == topology.home(*b)) {
            if let Some(domain) = self.home(neighbours[0], topology) {
                domains.entry(domain).or_default().extend_from_slice(neighbours);
            }
        }
        domains
    }
}

/// The part that is hardest to find room for: bound by the topology, and with the most devices.
pub(super) fn main_part(trial: &Trial<'_>, demand: &Demand) -> usize {
    let useful = demand.useful(&demand.all_units());
    let weight = |part: &usize| {
        let at = demand.kind_at(*part);
        let shape = &trial.shapes[demand.parts[*part].shape];
        let size = trial.accounts.dominant_share(shape.task.needs().requests()) * f64::from(useful[at]);
        (useful[at] > 0, !demand.kinds[at].is_anywhere, shape.footprint.device_rank(), size.to_bits())
    };
    (0..demand.parts.len()).max_by_key(weight).unwrap_or(0)
}
