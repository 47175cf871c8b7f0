//! On a large cluster, picks the nodes that a hold is likely to wait for: those with the most free room.

use posse_model::{NodeId, NodeSet};

use super::sort_first;
use super::usable_nodes::UsableNodes;
use crate::search::Request;
use crate::trial::Trial;

/// Up to so many running gangs are all read.
const FEW_GANGS: usize = 256;
/// The list has this many domains. In each it has a node for every main task, as many again, and `SPARE_NODES`.
const DOMAINS_LISTED: usize = 2;
const SPARE_NODES: usize = 8;

/// A node on which a main task could go.
struct NodeSpace {
    node: NodeId,
    /// Its free room and its whole room, in main tasks. The first has a fraction.
    free: f64,
    capacity: u64,
}

/// `None` if there are few gangs, or if free amounts say too little.
pub(crate) fn emptiest_nodes(trial: &Trial<'_>, request: &Request<'_>) -> Option<NodeSet> {
    if trial.gangs.running_count() <= FEW_GANGS {
        return None;
    }
    let usable = UsableNodes::of(trial, request, std::iter::empty());
    if usable.footprint.seeks_named_devices() {
        return None;
    }
    let (store, wanted) = (&trial.nodes.store, usable.wanted as usize);
    let columns: Vec<_> = usable
        .requests
        .iter()
        .map(|(name, amount)| (store.column(name), amount.thousandths() as f64))
        .collect();
    let space = |node: NodeId| {
        let (mut free, mut capacity) = (f64::MAX, wanted as f64);
        for (column, amount) in &columns {
            free = free.min(column.free(node).thousandths() as f64 / amount);
            capacity = capacity.min(column.capacity(node).thousandths() as f64 / amount);
        }
        NodeSpace { node, free, capacity: capacity as u64 }
    };
    let mut leads: Vec<(f64, Vec<NodeSpace>)> = Vec::new();
    for nodes in usable.by_domain(trial).into_values() {
        trial.count_examined(nodes.len() / 8);
        let mut sites: Vec<NodeSpace> = nodes.into_iter().map(space).collect();
        sites.retain(|site| site.capacity > 0);
        if sites.iter().map(|site| site.capacity).sum::<u64>() >= wanted as u64 {
            sort_first(&mut sites, wanted, emptier_first);
            leads.push((sites.iter().take(wanted).map(|site| site.free).sum(), sites));
        }
    }
    leads.sort_by(|a, b| b.0.total_cmp(&a.0));
    let listed = leads.into_iter().take(DOMAINS_LISTED).flat_map(|(_, mut sites)| {
        let count = 2 * wanted + SPARE_NODES;
        sort_first(&mut sites, count, emptier_first);
        sites.into_iter().take(count).map(|site| site.node)
    });
    Some(listed.collect())
}

#[inline]
fn emptier_first(one: &NodeSpace, other: &NodeSpace) -> std::cmp::Ordering {
    other.free.total_cmp(&one.free).then(one.node.cmp(&other.node))
}
