//! Gangs that have been evicted for a move, and go to the room that was found for them.

use posse_model::NodeSet;
use posse_model::cluster::{PlacedTask, Seat};

use super::claims::Promise;
use super::{ClaimKind, Eviction, Record, drains, plan, promises};
use crate::ids::GangId;

/// Whether the nodes that a gang is to move to are as they were at this position in the journal of tasks.
pub(super) fn is_still_free(record: &Record, eviction: &Eviction, since: u64) -> bool {
    let nodes: NodeSet = eviction.destination.iter().map(|task| Seat::of(task).node).collect();
    let mut is_free = true;
    if !nodes.is_empty() {
        record.nodes.tasks.each_since(since, |node| is_free &= !nodes.contains(node));
    }
    is_free
}

/// Starts a moved gang's new tasks, or promises them their room until its own and all others in their way have drained.
pub(super) fn arrive(record: &mut Record, id: GangId, tasks: Vec<PlacedTask>, taker: GangId) {
    let sequence = record.gangs[id].sequence;
    record.gangs[taker].history.get_or_insert_default().moved.push(sequence);
    let placement = record.outbox.events.fresh_placement();
    let tasks: Vec<_> =
        tasks.iter().map(|task| PlacedTask::from(Seat { placement, ..Seat::of(task).clone() })).collect();
    record.nodes.add_scheduled(&tasks);
    record.nodes.note_surprise(&tasks);
    let claims = &record.claims;
    let crowded =
        tasks.iter().map(|task| Seat::of(task).node).filter(|node| record.nodes.store.is_overfull(*node));
    let in_the_way = crowded.flat_map(|node| claims.on(node, ClaimKind::Drain)).map(|(claim, _)| claim);
    let own = claims.of(id, ClaimKind::Drain).iter().map(|claim| &claims[*claim]);
    let drains_by = own.chain(in_the_way).filter_map(|claim| Some(claim.drain()?.overdue)).max();
    let Some(overdue) = drains_by else { return plan::start(record, id, tasks) };
    let terms = Promise { evictions: Vec::new(), drains_by, is_unsettled: false, made_at: 0 };
    promises::promise(record, id, tasks, terms);
    drains::await_victims(record, id, placement, 0, overdue);
}
