//! Tells at a glance that a gang is too large for every domain, even an empty one.

use foldhash::HashMap;
use posse_model::cluster::DomainId;

use crate::index::Shapes;
use crate::search::demand::{Demand, Part};
use crate::state::Nodes;

#[derive(Default)]
pub(super) struct SizeLimits {
    /// The position in the journal of nodes at which these were counted.
    position: u64,
    sum_of_largest: i128,
    /// The number of nodes in the largest domain, for each depth that has been asked about.
    largest_domains: HashMap<u8, u64>,
}

impl SizeLimits {
    /// True if an earlier answer may no longer hold. Most changes of nodes leave the limits as they are.
    pub(super) fn follow(&mut self, nodes: &Nodes) -> bool {
        if std::mem::replace(&mut self.position, nodes.specs.position()) == self.position {
            return false;
        }
        let mut has_changed =
            std::mem::replace(&mut self.sum_of_largest, nodes.sum_of_largest()) != self.sum_of_largest;
        for (depth, size) in &mut self.largest_domains {
            has_changed |= std::mem::replace(size, largest_domain(nodes, *depth)) != *size;
        }
        has_changed
    }

    /// Whether the largest domain, of the largest nodes, would be too small for one of a demand's roles.
    pub(super) fn rule_out(&mut self, demand: &Demand, shapes: &Shapes, nodes: &Nodes) -> bool {
        let is_too_large = |(at, part): (usize, &Part)| {
            let needed = match demand.parts.len() {
                1 => demand.total_short,
                _ if demand.parts.iter().filter(|other| other.role == part.role).count() > 1 => 0,
                _ => demand.role_short[usize::from(part.role)],
            };
            let on_a_node = nodes.most_on_a_node(shapes[part.shape].task.needs().requests());
            // What one node holds needs no count of the domains, which changes with every node that comes or goes.
            on_a_node < needed.into() && {
                let depth = if demand.kinds[demand.kind_at(at)].is_anywhere { 0 } else { demand.required };
                let size = *self.largest_domains.entry(depth).or_insert_with(|| largest_domain(nodes, depth));
                on_a_node.saturating_mul(size) < needed.into()
            }
        };
        demand.parts.iter().enumerate().any(is_too_large)
    }
}

fn largest_domain(nodes: &Nodes, depth: u8) -> u64 {
    let (topology, mut most) = (nodes.store.topology(), 0);
    topology.each_domain(DomainId::ROOT, depth, &mut |domain| most = topology.domain(domain).size.max(most));
    most.into()
}
