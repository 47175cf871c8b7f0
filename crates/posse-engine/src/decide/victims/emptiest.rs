//! On a large cluster, picks the gangs that a hold is likely to wait for: those on the nodes with the most free room.

use foldhash::HashMap;
use posse_model::NodeId;
use posse_model::cluster::DomainId;

use super::keep_first;
use super::usable_nodes::UsableNodes;
use crate::search::Request;
use crate::state::GangRecord;
use crate::trial::Trial;

/// Up to so many running gangs are all read.
const FEW_GANGS: usize = 1024;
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

/// Each gang once for each of its tasks there. `None` if there are few gangs, or if free amounts say too little.
pub(crate) fn gangs_on_emptiest_nodes<'a>(
    trial: &Trial<'a>,
    request: &Request<'_>,
) -> Option<Vec<&'a GangRecord>> {
    if trial.gangs.running_count() <= FEW_GANGS {
        return None;
    }
    let usable = UsableNodes::of(trial, request, std::iter::empty());
    if usable.footprint.seeks_named_devices() {
        return None;
    }
    let (store, wanted) = (&trial.nodes.store, usable.wanted as usize);
    let columns: Vec<_> =
        usable.requests.iter().map(|(name, amount)| (store.column(name), amount.thousandths())).collect();
    let mut domains: HashMap<DomainId, Vec<NodeSpace>> = HashMap::default();
    for neighbours in usable.homes.chunk_by(|a, b| a.1 == b.1) {
        let site = |&(node, _): &(NodeId, DomainId)| {
            let (mut free, mut capacity) = (f64::MAX, f64::MAX);
            for (column, amount) in &columns {
                free = free.min(column.free(node).thousandths() as f64 / *amount as f64);
                capacity = capacity.min(column.capacity(node).thousandths() as f64 / *amount as f64);
            }
            NodeSpace { node, free, capacity: capacity.min(wanted as f64) as u64 }
        };
        let sites = neighbours.iter().map(site).filter(|site| site.capacity > 0);
        domains.entry(neighbours[0].1).or_default().extend(sites);
    }
    trial.count_examined(usable.homes.len() / 8);

    let mut leads: Vec<(f64, DomainId, Vec<NodeSpace>)> = Vec::new();
    for (domain, mut sites) in domains {
        if sites.iter().map(|site| site.capacity).sum::<u64>() >= wanted as u64 {
            keep_first(&mut sites, 2 * wanted + SPARE_NODES, |a, b| {
                b.free.total_cmp(&a.free).then(a.node.cmp(&b.node))
            });
            leads.push((sites.iter().take(wanted).map(|site| site.free).sum(), domain, sites));
        }
    }
    leads.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    let (gangs, sites) = (trial.gangs, leads.iter().take(DOMAINS_LISTED).flat_map(|(.., sites)| sites));
    Some(sites.flat_map(|site| store.tasks_on(site.node)).filter_map(|task| gangs.running(task)).collect())
}
