//! Whether new tasks may take room or quota that a reservation counts on.

use std::time::Duration;

use foldhash::HashMap;
use posse_model::Entitlement;
use posse_model::cluster::PlacedTask;
use posse_plugin::host::Purpose;

use super::{Precedence, Seeker};
use crate::api::change::NEVER;
use crate::plugins::PluginSet;
use crate::quota::{Amounts, IdleRoom, Payer, QueueId};
use crate::state::{GangRecord, Passage, Present, Reservation, Start};
use crate::trial::Trial;

/// The reservations, each with its gang, that this gang's new tasks would not be gone in time for.
pub(crate) fn hindrances<'a>(trial: &Trial<'a>, gang: &GangRecord) -> Vec<(&'a GangRecord, &'a Reservation)> {
    let with_gang = trial.claims.reservations().filter_map(|(owner, of)| Some((trial.gangs.get(owner)?, of)));
    let hinders = |(owner, reservation): &(&GangRecord, &Reservation)| {
        owner.id != gang.id && owner.is_below_minimum() && !reservation.outlasts(gang, trial.present())
    };
    with_gang.filter(hinders).collect()
}

/// How these tasks get past the reservations, or else the first whose gang they would delay.
#[inline]
pub(super) fn passage<'a>(
    trial: &mut Trial<'a>,
    seeker: Seeker<'_>,
    tasks: &[PlacedTask],
) -> Result<Passage, &'a Reservation> {
    if !trial.claims.has_reservations() {
        return Ok(Passage::Beside);
    }
    // A repair passes, since its gang holds room anyway.
    // So does an entitlement by priority, which could take the room back at once.
    if seeker.precedence == Precedence::Ignored || passes_all(seeker.gang) {
        return Ok(Passage::Over);
    }
    let (ask, mut passage) = (trial.nodes.cost(tasks, &trial.accounts.dimensions), Passage::Beside);
    for (owner, reservation) in hindrances(trial, seeker.gang) {
        let is_beside = seeker.precedence == Precedence::MovedFor(owner.id)
            || (reservation.has_room_beside(tasks, trial.present())
                && has_quota_beside(trial, (owner, reservation), (seeker.payer, &ask))
                && ledgers_agree_beside(trial, reservation, tasks));
        if !is_beside {
            if !outranks(trial, (seeker.payer.queue, &ask), seeker.precedence, owner, reservation) {
                return Err(reservation);
            }
            passage = Passage::Over;
        }
    }
    Ok(passage)
}

pub(crate) fn passes_all(gang: &GangRecord) -> bool {
    gang.needs_repair() || gang.spec.info.entitlement() == Entitlement::Priority
}

/// Whether a gang of this leaf that asks for so much may take the reserved room, or the reservation itself.
pub(crate) fn outranks(
    trial: &mut Trial<'_>,
    (queue, ask): (QueueId, &Amounts),
    precedence: Precedence<'_>,
    owner: &GangRecord,
    reservation: &Reservation,
) -> bool {
    let Some(reserved) = trial.accounts.find(owner.spec.info.queue()) else { return true };
    let is_ahead = matches!(precedence, Precedence::AheadOf(later) if later.contains(&owner.id));
    if reserved == queue {
        return is_ahead;
    }
    let cost = trial.nodes.cost(&reservation.tasks, &trial.accounts.dimensions);
    let (own, theirs) = (trial.accounts.side(queue, reserved), trial.accounts.side(reserved, queue));
    if trial.accounts.ends_covered(&own, ask) && !trial.accounts.ends_covered(&theirs, &cost) {
        return true;
    }
    if !is_ahead {
        return false;
    }
    trial.divide_shares();
    let accounts = &*trial.accounts;
    let priority = |side: &[QueueId]| side.last().map(|top| accounts[*top].settings.priority);
    let main = accounts.dimensions.main(&cost);
    let is_above_share = |queue: &QueueId| main.iter().any(|(of, _)| accounts.excess(*queue, of) > 0);
    priority(&own) > priority(&theirs) || theirs.iter().all(is_above_share)
}

/// Whether the reserved gang's guarantee would let it take its reservation back at once from a gang of this leaf.
pub(crate) fn would_take_back(
    trial: &Trial<'_>,
    (queue, ask): (QueueId, &Amounts),
    owner: &GangRecord,
    reservation: &Reservation,
) -> bool {
    let (accounts, cost) =
        (&*trial.accounts, trial.nodes.cost(&reservation.tasks, &trial.accounts.dimensions));
    accounts.find(owner.spec.info.queue()).is_some_and(|reserved| {
        reserved != queue
            && accounts.ends_covered(&accounts.side(reserved, queue), &cost)
            && !accounts.ends_covered(&accounts.side(queue, reserved), ask)
    })
}

/// The longest estimate below this one with which a gang would pass a reservation or a maintenance window that it now meets.
pub(crate) fn next_shorter(
    Present { now, nodes, claims, short, .. }: Present<'_>,
    estimate: Duration,
) -> Option<Duration> {
    let reserved = claims.reservations().map(|(_, of)| of.time().map_or(short, |start| start - now));
    let serviced = nodes.maintenance.last_start_before(now + estimate).map(|start| start - now);
    reserved.chain(serviced).filter(|length| *length < estimate && !length.is_zero()).max()
}

/// Whether the reserved gang would be within its limits at its start, with a payer's tasks there to stay.
fn has_quota_beside(
    trial: &mut Trial<'_>,
    (owner, reservation): (&GangRecord, &Reservation),
    (payer, ask): (&Payer, &Amounts),
) -> bool {
    let reserved = trial.accounts.payer(&owner.spec.info, !owner.is_running());
    let Some(reserved) = reserved.filter(|payer| trial.accounts.is_limited(payer)) else { return true };
    let mut contested = trial.nodes.cost(&reservation.tasks, &trial.accounts.dimensions);
    contested.retain(|of| ask.get(of) > 0);
    let is_allowed =
        |trial: &Trial<'_>| trial.accounts.refusal(&reserved, &contested, IdleRoom::IsSearched).is_none();
    let mut trial = trial.nested();
    trial.charge(payer, ask.clone(), payer.starts.into());
    is_allowed(&trial) || {
        let refunds = reservation.refunds.get_or_init(|| refunds(&trial, reservation));
        refunds.iter().for_each(|(payer, cost, gangs)| trial.refund(payer, cost.clone(), *gangs));
        is_allowed(&trial)
    }
}

/// The gangs that will have gone by a reservation's start. For a hold, those are all with an estimate too.
fn ending<'a>(trial: &Trial<'a>, reservation: &Reservation) -> Vec<&'a GangRecord> {
    let (gangs, by) = (trial.gangs, reservation.time().unwrap_or(NEVER));
    let mut ending: Vec<&GangRecord> = gangs.ending(trial.now, by).map(|(_, gang)| gang).collect();
    let takers = trial.claims.takers().map(|taker| &gangs[taker]);
    ending.extend(takers.filter(|taker| taker.expected_end(trial.now).is_some_and(|end| end <= by)));
    if let Start::After(awaited, _) = &reservation.start {
        ending.extend(awaited.iter().filter_map(|gang| gangs.get(*gang)));
    }
    ending.sort_unstable_by_key(|gang| gang.sequence);
    ending.dedup_by_key(|gang| gang.sequence);
    ending
}

/// What those gangs give back, by payer.
fn refunds(trial: &Trial<'_>, reservation: &Reservation) -> Vec<(Payer, Amounts, i32)> {
    let mut refunds: HashMap<Payer, (Amounts, i32)> = HashMap::default();
    for gang in ending(trial, reservation) {
        let tasks: Vec<PlacedTask> = gang.running().chain(trial.claims.promised(gang.id)).cloned().collect();
        let Some(payer) = trial.accounts.payer(&gang.spec.info, false).filter(|_| !tasks.is_empty()) else {
            continue;
        };
        let (sum, gangs) = refunds.entry(payer).or_default();
        trial
            .nodes
            .cost(&tasks, &trial.accounts.dimensions)
            .iter()
            .for_each(|(of, amount)| sum.add(of, amount));
        *gangs += 1;
    }
    refunds.into_iter().map(|(payer, (cost, gangs))| (payer, cost, gangs)).collect()
}

/// Whether the ledgers would take the reserved gang at its start as readily with these tasks as without them.
fn ledgers_agree_beside(trial: &mut Trial<'_>, reservation: &Reservation, tasks: &[PlacedTask]) -> bool {
    let ledgers = ledgers_of(trial, &reservation.tasks);
    let agree_beside = |trial: &mut Trial<'_>| {
        let mut trial = trial.nested();
        trial.place_all(tasks);
        trial.ledgers_would_take(ledgers, &reservation.tasks)
    };
    // Where the gang lacks only room, nobody has to be lifted to see that.
    if ledgers.is_empty() || agree_beside(trial) {
        return true;
    }
    let (ending, mut trial) = (ending(trial, reservation), trial.nested());
    trial.end_drains();
    ending.into_iter().for_each(|gang| trial.lift_whole(gang));
    agree_beside(&mut trial) || !trial.ledgers_would_take(ledgers, &reservation.tasks)
}

/// The ledgers that have a say on any of these tasks.
fn ledgers_of(trial: &mut Trial<'_>, tasks: &[PlacedTask]) -> PluginSet {
    let mut plugins = PluginSet::default();
    for alike in tasks.chunk_by(|a, b| std::ptr::eq(a.needs(), b.needs())) {
        if let Ok(shape) = trial.shapes.intern(&alike[0], Purpose::Reservation, trial.plugins, &trial.nodes) {
            plugins = plugins | trial.shapes[shape].plugins;
        }
    }
    plugins & trial.plugins.kinds.ledgers
}
