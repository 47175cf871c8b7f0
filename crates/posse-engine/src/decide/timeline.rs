//! Finds when and where running gangs will have made room for one that waits, and what others may take meanwhile.

use foldhash::{HashMap, HashSet};
use posse_model::cluster::{Footprint, NodeRoom, PlacedTask, PlacementId, Seat};
use posse_model::{Entitlement, Needs, NodeId, Time};
use posse_plugin::host::Purpose;
use smallvec::SmallVec;

use super::victims::{Clearing, Cost, Lifting, Severity, Suspects, Victims, doubtful_nodes};
use super::{Blocked, Precedence, Refusals, Seeker};

use crate::index::{Freshness, Readiness};
use crate::queue::TaskRanks;
use crate::quota::{Amounts, IdleRoom, Payer, QueueId};
use crate::search::demand::demand_of;
use crate::state::{FutureLedgers, FutureQuota, GangRecord, Passage, Reservation, Slack};
use crate::trial::Trial;

/// The reservation, with its gang, if it has to allow for this gang's new tasks.
#[inline]
pub(crate) fn hindrance<'a>(
    trial: &Trial<'a>,
    gang: &GangRecord,
) -> Option<(&'a GangRecord, &'a Reservation)> {
    let (owner, reservation) = trial.claims.reservation().filter(|(owner, _)| *owner != gang.id)?;
    let (owner, now) = (trial.gangs.get(owner).filter(|owner| owner.is_below_minimum())?, trial.now);
    // A repair passes, since its gang holds room anyway.
    // So does an entitlement by priority, which could take the room back at once.
    let passes = gang.needs_repair() || gang.spec.info.entitlement() == Entitlement::Priority;
    let ends_in_time =
        gang.expected_end(now).zip(reservation.start).is_some_and(|(end, start)| now < end && end <= start);
    (!passes && !ends_in_time).then_some((owner, reservation))
}

/// How these tasks get past the reservation. `None` if they would delay its gang.
#[inline]
pub(super) fn passage(trial: &mut Trial<'_>, seeker: Seeker<'_>, tasks: &[PlacedTask]) -> Option<Passage> {
    if seeker.reservation == Precedence::Ignored || trial.claims.reservation().is_none() {
        return Some(Passage::Free);
    }
    let Some((owner, reservation)) = hindrance(trial, seeker.gang) else { return Some(Passage::Exempt) };
    let ask = trial.nodes.cost(tasks, &trial.accounts.dimensions);
    if outranks(trial, (seeker.payer.queue, &ask), seeker.reservation, owner, reservation) {
        return Some(Passage::Free);
    }
    let is_allowed = reservation.has_room_beside(tasks, &trial.nodes.store)
        && reservation
            .quota
            .as_ref()
            .is_none_or(|quota| has_quota_beside(trial, quota, &reservation.cost, (seeker.payer, ask)))
        && reservation.ledgers.as_ref().is_none_or(|ledgers| ledgers_agree_beside(trial, ledgers, tasks));
    is_allowed.then_some(Passage::Beside)
}

/// Whether a gang of this leaf that asks for so much may take the reserved room, or the reservation itself.
pub(crate) fn outranks(
    trial: &mut Trial<'_>,
    (queue, ask): (QueueId, &Amounts),
    precedence: Precedence,
    owner: &GangRecord,
    reservation: &Reservation,
) -> bool {
    let Some(reserved) = trial.accounts.find(owner.spec.info.queue()) else { return true };
    if reserved == queue {
        return precedence == Precedence::Ahead;
    }
    let (own, theirs) = (trial.accounts.side(queue, reserved), trial.accounts.side(reserved, queue));
    if trial.accounts.ends_covered(&own, ask) && !trial.accounts.ends_covered(&theirs, &reservation.cost) {
        return true;
    }
    if precedence != Precedence::Ahead {
        return false;
    }
    trial.divide_shares();
    let accounts = &*trial.accounts;
    let priority = |side: &[QueueId]| side.last().map(|top| accounts[*top].settings.priority);
    let main = accounts.dimensions.main(&reservation.cost);
    let is_above_share = |queue: &QueueId| main.iter().any(|(of, _)| accounts.excess(*queue, of) > 0);
    priority(&own) > priority(&theirs) || theirs.iter().all(is_above_share)
}

/// Whether the reserved gang would be within its limits at its start, with a payer's tasks there to stay.
fn has_quota_beside(
    trial: &mut Trial<'_>,
    quota: &FutureQuota,
    cost: &Amounts,
    (payer, ask): (&Payer, Amounts),
) -> bool {
    let mut trial = trial.nested();
    quota.refunds.iter().for_each(|(payer, cost, gangs)| trial.refund(payer, cost.clone(), *gangs));
    let mut contested = cost.clone();
    contested.retain(|of| ask.get(of) > 0);
    trial.charge(payer, ask, payer.starts.into());
    trial.accounts.refusal(&quota.payer, &contested, IdleRoom::Counts).is_none()
}

/// Whether the ledgers would take the reserved gang at its start as readily with these tasks as without them.
fn ledgers_agree_beside(trial: &mut Trial<'_>, future: &FutureLedgers, tasks: &[PlacedTask]) -> bool {
    let agree_beside = |trial: &mut Trial<'_>| {
        let mut trial = trial.nested();
        trial.place_all(tasks);
        trial.ledgers_would_take(future.plugins, &future.tasks)
    };
    // Where the gang lacks only room, nobody has to be lifted to see that.
    if agree_beside(trial) {
        return true;
    }
    let (gangs, mut trial) = (trial.gangs, trial.nested());
    trial.end_drains();
    future.ending.iter().filter_map(|gang| gangs.get(*gang)).for_each(|gang| trial.lift_whole(gang));
    agree_beside(&mut trial) || !trial.ledgers_would_take(future.plugins, &future.tasks)
}

/// Where and when running gangs will have made room for a gang, on the filters' verdicts for a reservation.
pub(crate) fn reserve(
    trial: &mut Trial<'_>,
    gang: &GangRecord,
    ranks: Option<&TaskRanks>,
    refusals: Option<&Refusals>,
    freshness: Freshness,
) -> Result<Box<Reservation>, Blocked> {
    let (demand, picks) =
        demand_of(trial, gang, ranks, Purpose::Reservation).map_err(|_| Blocked::no_room())?;
    let payer = trial.accounts.payer(&gang.spec.info, !gang.is_running()).ok_or_else(Blocked::no_room)?;
    match demand.gather_verdicts(trial, freshness) {
        Readiness::Ready | Readiness::ReadyInPart => {}
        Readiness::Waiting(plugin) => return Err(Blocked::Unanswered(plugin)),
        Readiness::Failed(plugin, _) => return Err(Blocked::BrokenPlugin(plugin)),
    }
    // The tasks that it finds are never announced.
    let placement = PlacementId(0);
    let seeker = Seeker {
        gang,
        payer: &payer,
        demand: &demand,
        picks: &picks,
        refusals,
        placement,
        reservation: Precedence::Ignored,
    };
    after_ends(trial, seeker).map(Box::new).ok_or_else(Blocked::no_room)
}

/// `None` if the gang could not start even once every running gang had ended.
fn after_ends(trial: &mut Trial<'_>, seeker: Seeker<'_>) -> Option<Reservation> {
    let mut trial = trial.nested();
    let drained_by = trial.end_drains();
    let Ends { ending, times, open_ended } = Ends::of(&trial, &seeker);
    trial.count_examined(ending.list.iter().chain(&open_ended.list).map(|victim| victim.tasks.len()).sum());
    // What a filter has against a node for now will have ended too.
    let suspects = doubtful_nodes(&trial, seeker.demand).iter().map(|node| (node, Vec::new())).collect();
    let order = times.iter().map(|(.., victim)| *victim).collect();
    let mut lifting = Lifting::new(&mut trial, seeker, &ending, &suspects, order);
    let Some(tasks) = lifting.place_with_fewest(0) else {
        return reserve_without_start(&mut lifting.trial, seeker, &open_ended, &suspects);
    };
    let start = lifting
        .lifted()
        .len()
        .checked_sub(1)
        .map(|last| times[last].0)
        .or(drained_by)
        .or(Some(lifting.trial.now));
    lifting.lift_to(times.partition_point(|(end, ..)| Some(*end) <= start));
    Some(reservation(&lifting.trial, &seeker, start, &tasks, &suspects))
}

/// The other gangs that hold room, by whether it is known when they will end.
#[derive(Default)]
struct Ends {
    ending: Victims,
    /// In order: an expected end, and its gang's sequence number and place in `ending`.
    times: Vec<(Time, u64, u32)>,
    open_ended: Victims,
}

impl Ends {
    fn of(trial: &Trial<'_>, seeker: &Seeker<'_>) -> Self {
        let mut ends = Self::default();
        for gang in trial.gangs.all().filter(|gang| gang.id != seeker.gang.id) {
            let tasks: SmallVec<[PlacedTask; 1]> =
                gang.running().chain(trial.claims.promised(gang.id)).cloned().collect();
            if tasks.is_empty() {
                continue;
            }
            let Some(queue) = trial.accounts.find(gang.spec.info.queue()) else { continue };
            match gang.expected_end(trial.now).filter(|end| *end > trial.now) {
                Some(end) => {
                    ends.times.push((end, gang.sequence, ends.ending.list.len() as u32));
                    ends.ending.add_whole(gang.id, queue, tasks, Cost::default());
                }
                None => {
                    let size = tasks.iter().map(|task| ends.open_ended.size(task, &trial.accounts)).sum();
                    let severity = Severity { is_whole: true, ..Severity::default() };
                    ends.open_ended.add_whole(
                        gang.id,
                        queue,
                        tasks,
                        Cost::new(severity, size, gang.sequence),
                    );
                }
            }
        }
        ends.times.sort_unstable();
        ends
    }
}

/// Waits for the fewest and smallest of the gangs that have no known end, so that the emptiest nodes drain.
fn reserve_without_start(
    trial: &mut Trial<'_>,
    seeker: Seeker<'_>,
    victims: &Victims,
    suspects: &Suspects,
) -> Option<Reservation> {
    let mut clearing = Clearing::new(trial, &seeker.request(), victims, suspects);
    let domains = clearing.hopeful_domains();
    let lead = |sites: Vec<u32>| {
        let mut order = Vec::new();
        let cleared = clearing.clear(&sites, &mut |victim| {
            order.push(victim);
            true
        });
        (cleared.map_or(Cost::UNKNOWN, |()| victims.cost(&order)), order)
    };
    let (_, mut order) = domains.into_iter().map(lead).min_by_key(|(cost, _)| *cost)?;
    let chosen: HashSet<u32> = order.iter().copied().collect();
    let mut rest: Vec<u32> =
        (0..victims.list.len() as u32).filter(|victim| !chosen.contains(victim)).collect();
    rest.sort_by_key(|victim| victims[*victim].cost);
    let fewest = order.len();
    order.append(&mut rest);
    let mut lifting = Lifting::new(trial, seeker, victims, suspects, order);
    let tasks = lifting.place_with_fewest(fewest)?;
    Some(reservation(&lifting.trial, &seeker, None, &tasks, suspects))
}

/// Reads the future off a trial in which what will have ended is lifted.
fn reservation(
    trial: &Trial<'_>,
    seeker: &Seeker<'_>,
    start: Option<Time>,
    tasks: &[PlacedTask],
    suspects: &Suspects,
) -> Reservation {
    let (demand, store) = (seeker.demand, &trial.nodes.store);
    let footprint = |task: &PlacedTask| store.footprint(task.needs().requests());
    let mut seen: HashSet<*const Needs> = HashSet::default();
    let footprints: Vec<Footprint> =
        tasks.iter().filter(|task| seen.insert(task.needs())).map(footprint).collect();
    let free = |node| store.pooled_room(node, &footprints);
    let mut future: HashMap<NodeId, NodeRoom> = HashMap::default();
    let mut slack = None;
    if let ([part], [kind]) = (&demand.parts[..], &demand.kinds[..])
        && kind.size == 1
        && kind.depth == 0
        && footprints[0].amounts().next().is_some()
    {
        let (shape, first, depth) =
            (&trial.shapes[part.shape], Seat::of(&tasks[0]).node, demand.least_depth(kind));
        let place = |node| (store.topology().domain_of(node, depth), trial.nodes.pools.of(node));
        let nodes =
            shape.eligible.iter().chain(suspects.keys().copied()).filter(|node| place(*node) == place(first));
        future.extend(nodes.filter(|node| !store.is_overfull(*node)).map(|node| (node, free(node))));
        let task = footprints[0].clone();
        let room: i64 = future.values().map(|free| i64::from(free.slots(&task))).sum();
        slack = Some(Slack { task, tasks: room - tasks.len() as i64 });
    } else {
        for (task, node) in tasks.iter().map(|task| (task, Seat::of(task).node)) {
            future.entry(node).or_insert_with(|| free(node)).take(&footprint(task), task.devices());
        }
    }
    let quota = trial
        .accounts
        .is_limited(seeker.payer)
        .then(|| FutureQuota { payer: seeker.payer.clone(), refunds: refunds(trial) });
    let plugins = demand.plugins(trial.shapes) & trial.plugins.kinds.ledgers;
    let ledgers = (!plugins.is_empty()).then(|| FutureLedgers {
        plugins,
        tasks: tasks.to_vec(),
        ending: trial.lifted_gangs().collect(),
    });
    Reservation {
        start,
        cost: trial.nodes.cost(tasks, &trial.accounts.dimensions),
        future,
        slack,
        quota,
        ledgers,
    }
}

/// What the lifted gangs give back, by payer.
fn refunds(trial: &Trial<'_>) -> Vec<(Payer, Amounts, i32)> {
    let mut refunds: HashMap<Payer, (Amounts, i32)> = HashMap::default();
    for gang in trial.lifted_gangs().map(|gang| &trial.gangs[gang]) {
        let Some(payer) = trial.accounts.payer(&gang.spec.info, false) else { continue };
        let tasks: Vec<PlacedTask> = gang.running().chain(trial.claims.promised(gang.id)).cloned().collect();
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
