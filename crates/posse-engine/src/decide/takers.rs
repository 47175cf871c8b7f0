//! What a taker does while it waits for the room that it was promised.

use posse_model::NodeSet;
use posse_model::cluster::{PlacedTask, Seat};

use super::{Blocked, Seeker, idle};
use crate::ids::GangId;
use crate::quota::IdleRoom;
use crate::state::{ClaimKind, Placement};
use crate::trial::Trial;

/// The state of a taker's promised room.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PromisedRoom {
    /// Tasks that drain are still in its way.
    Taken,
    /// It is free, and no other promise is in the way of a new search.
    Free,
    /// It is free, while other takers still wait for theirs. A search would find their promises in its way.
    FreeAmongOthers,
    /// Nothing is left to wait for, so a new search has to find out what else is in the way.
    InDoubt,
}

pub(crate) fn promised_room(trial: &mut Trial<'_>, seeker: Seeker<'_>) -> PromisedRoom {
    let (id, claims) = (seeker.gang.id, trial.claims);
    if claims.victim_wait(id).is_some_and(|wait| wait.victims > 0) {
        return PromisedRoom::Taken;
    }
    let tasks = claims.promised(id);
    let nodes: NodeSet = tasks.iter().map(|task| Seat::of(task).node).collect();
    let is_crowded = |trial: &Trial<'_>| nodes.iter().any(|node| trial.nodes.store.is_overfull(node));
    if !is_crowded(trial) && is_allowed(&mut trial.nested(), seeker, tasks) {
        return PromisedRoom::Free;
    }
    // Other takers wait for room of their own: on the same nodes, or for a limit or a ledger on any.
    let mut others: Vec<GangId> = if is_crowded(trial) && !trial.accounts.dimensions.has_cluster_resources() {
        let promises = nodes.iter().flat_map(|node| claims.on(node, ClaimKind::Promise));
        promises.filter_map(|(claim, _)| claim.owner).collect()
    } else {
        claims.takers().collect()
    };
    others.retain(|other| *other != id && claims.promised_wait(*other).is_some());
    others.sort_unstable();
    others.dedup();
    let mut trial = trial.nested();
    others.into_iter().for_each(|other| trial.lift(other, claims.promised(other)));
    if !is_crowded(&trial) && is_allowed(&mut trial, seeker, tasks) {
        PromisedRoom::FreeAmongOthers
    } else if claims.has_leaving(trial.now) {
        PromisedRoom::Taken
    } else {
        PromisedRoom::InDoubt
    }
}

/// Places a taker on room that is idle now, in place of the room that it waits for.
pub(crate) fn place_elsewhere(trial: &mut Trial<'_>, seeker: Seeker<'_>) -> Result<Placement, Blocked> {
    let mut trial = trial.nested();
    trial.lift(seeker.gang.id, trial.claims.promised(seeker.gang.id));
    idle::place(&mut trial, seeker, u32::MAX)
}

/// Whether the limits and the ledgers allow a gang's promised tasks. It leaves them lifted.
fn is_allowed(trial: &mut Trial<'_>, seeker: Seeker<'_>, tasks: &[PlacedTask]) -> bool {
    let ledgers_agree = trial.ledgers_allow(seeker.demand.plugins(trial.shapes), tasks);
    trial.lift(seeker.gang.id, tasks);
    let cost = trial.nodes.cost(tasks, &trial.accounts.dimensions);
    ledgers_agree && trial.accounts.refusal(seeker.payer, &cost, IdleRoom::Counts).is_none()
}
