//! On a large cluster, picks the gangs that are worth reading in full: those on the nodes that look cheapest to clear.
//!
//! Each node has a bound on what its victims cost. Domains, and the nodes in each, are read in the order of their
//! bounds, until none that is left could be cheaper than what has been found.
//!
//! It knows nothing of guards, shares or limits. So if the victims that come of its shortlist are more severe than it
//! hoped, the search reads all candidates after all.

use posse_model::{NodeId, NodeSet};

use super::candidates::{Candidate, Reach};
use super::doubts::doubtful_nodes;
use super::offers::{Offer, OfferReader};
use super::usable_nodes::UsableNodes;
use crate::decide::EvictionRules;
use crate::search::Request;
use crate::state::Severity;
use crate::trial::Trial;

/// Up to so many tasks are read in full at once.
const FEW_TASKS: usize = 512;
/// The shortlist has at most this many domains. In each it has the offers that are needed, a quarter more, and `SPARE_OFFERS`.
const DOMAINS_LISTED: usize = 2;
const SPARE_OFFERS: usize = 8;
/// What has not been read is left so, if its bound is at least this part of the work that would be lost otherwise.
const NEAR_ENOUGH: f32 = 0.95;

pub(super) struct Shortlist {
    pub(super) candidates: Vec<Candidate>,
    /// The nodes that they were picked for, and those with idle room in the same domains.
    pub(super) nodes: NodeSet,
    /// No set of victims has a lower severity.
    pub(super) hope: Severity,
}

/// What it takes to give a domain the room that it lacks.
#[derive(Clone, Copy)]
struct Price {
    severity: Severity,
    work: f32,
}

impl Price {
    fn of(offer: &Offer) -> Self {
        Self { severity: offer.severity, work: offer.work }
    }

    fn key(&self) -> (Severity, u32) {
        (self.severity, self.work.to_bits())
    }

    fn could_beat(self, found: Self) -> bool {
        (self.severity, self.work) < (found.severity, found.work * NEAR_ENOUGH)
    }
}

/// A domain before any of its nodes has been read.
struct Prospect {
    bound: Price,
    /// Room for so many main tasks.
    lacking: u32,
    /// A bound for each node that has victims, as an offer of all the room that the node could gain.
    bounds: Vec<Offer>,
    with_idle_room: Vec<NodeId>,
}

/// `None` if there are few candidates, or if it cannot tell.
pub(super) fn shortlist(
    trial: &Trial<'_>,
    request: &Request<'_>,
    rules: EvictionRules,
    reach: &Reach,
) -> Option<Shortlist> {
    let mut tasks = 0;
    let are_many = reach.candidates(trial).any(|candidate| {
        tasks += trial.gangs[candidate.gang].running_count() as usize;
        tasks > FEW_TASKS
    });
    if !are_many || !trial.nodes.lifted.is_empty() || !doubtful_nodes(trial, request.demand).is_empty() {
        return None;
    }
    let usable = UsableNodes::of(trial, request, std::iter::empty());
    let mut reader = OfferReader::new(trial, &usable, reach, rules, !request.demand.is_growth)?;
    let mut leads: Vec<(Price, Vec<NodeId>)> = Vec::new();
    for prospect in prospects(trial, &usable, &reader)? {
        if leads.first().is_some_and(|(best, _)| !prospect.bound.could_beat(*best)) {
            break;
        }
        leads.extend(read(prospect, &mut reader));
        leads.sort_by_key(|(price, _)| price.key());
        leads.truncate(DOMAINS_LISTED);
    }
    let nodes: NodeSet = leads.iter().flat_map(|(_, nodes)| nodes).copied().collect();
    let gangs = nodes
        .iter()
        .flat_map(|node| trial.nodes.store.tasks_on(node))
        .filter_map(|task| trial.gangs.running(task));
    let mut gangs: Vec<_> = gangs.collect();
    gangs.sort_unstable_by_key(|gang| gang.sequence);
    gangs.dedup_by_key(|gang| gang.sequence);
    let candidates = gangs.into_iter().filter_map(|gang| reach.candidate(trial, gang)).collect();
    Some(Shortlist { candidates, nodes, hope: leads.first()?.0.severity })
}

/// The domains that could get the room, the lowest bound first. `None` if one has it, so that room is not what the gang lacks.
fn prospects(trial: &Trial<'_>, usable: &UsableNodes<'_>, reader: &OfferReader<'_>) -> Option<Vec<Prospect>> {
    let mut prospects = Vec::new();
    for (_, nodes) in usable.by_domain(trial) {
        // A bound costs a fraction of what reading a task in full does.
        trial.count_examined(nodes.len() / 16);
        let (mut bounds, mut with_idle_room, mut lacking) =
            (Vec::with_capacity(nodes.len()), Vec::new(), usable.wanted);
        for node in nodes {
            let (idle, bound) = reader.bound(node);
            lacking = lacking.saturating_sub(idle);
            with_idle_room.extend((idle > 0).then_some(node));
            bounds.extend(bound);
        }
        if lacking == 0 {
            return None;
        }
        if let Some((bound, _)) = cheapest(&mut bounds, lacking) {
            prospects.push(Prospect { bound, lacking, bounds, with_idle_room });
        }
    }
    prospects.sort_by_key(|prospect| prospect.bound.key());
    Some(prospects)
}

/// Reads a domain's nodes in batches that double. Returns its price and the nodes to list, unless it cannot get the room.
fn read(prospect: Prospect, reader: &mut OfferReader<'_>) -> Option<(Price, Vec<NodeId>)> {
    let Prospect { lacking, mut bounds, with_idle_room: mut nodes, .. } = prospect;
    let (mut offers, mut unread) = (Vec::new(), &mut bounds[..]);
    let mut batch = listed(cheapest(unread, lacking)?.1);
    let (price, taken) = loop {
        sort_first(unread, batch + 1);
        let (next, rest) = unread.split_at_mut(batch.min(unread.len()));
        next.iter().for_each(|bound| reader.add_offers(bound.node, lacking, &mut offers));
        match (cheapest(&mut offers, lacking), rest.first()) {
            (found, None) => break found?,
            (Some((price, taken)), Some(bound))
                if !Price::of(bound).could_beat(Price::of(&offers[taken - 1])) =>
            {
                break (price, taken);
            }
            _ => (unread, batch) = (rest, 2 * batch),
        }
    };
    sort_first(&mut offers, listed(taken));
    nodes.extend(offers.iter().take(listed(taken)).map(|offer| offer.node));
    Some((price, nodes))
}

/// Puts first the cheapest offers that give room for `lacking` tasks. Returns their price, and how many they are.
fn cheapest(offers: &mut [Offer], mut lacking: u32) -> Option<(Price, usize)> {
    // Each offer is of at least one task.
    sort_first(offers, lacking as usize);
    let mut work = 0.0;
    for (offer, taken) in offers.iter().zip(1..) {
        work += offer.work * offer.tasks.min(lacking) as f32;
        lacking = lacking.saturating_sub(offer.tasks);
        if lacking == 0 {
            return Some((Price { severity: offer.severity, work }, taken));
        }
    }
    None
}

fn sort_first(offers: &mut [Offer], count: usize) {
    let order = |offer: &Offer| (Price::of(offer).key(), offer.node, offer.tasks);
    super::sort_first(offers, count, |a, b| order(a).cmp(&order(b)));
}

fn listed(needed: usize) -> usize {
    needed + needed / 4 + SPARE_OFFERS
}
