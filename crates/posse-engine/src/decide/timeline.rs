//! Finds when and where running gangs will have made room for one that waits.

use std::time::Duration;

use foldhash::HashSet;
use posse_model::cluster::{PlacedTask, PlacementId, Seat};
use posse_model::{NodeId, NodeSet, Time};
use posse_plugin::host::Purpose;
use smallvec::SmallVec;

use super::victims::{Clearing, Cost, Lifting, Severity, Suspects, Victims, doubtful_nodes, emptiest_nodes};
use super::{Blocked, Precedence, Refusals, Seeker};
use crate::api::change::NEVER;
use crate::ids::GangId;
use crate::index::{Freshness, Readiness};
use crate::queue::TaskRanks;
use crate::quota::QueueId;
use crate::search::demand::demand_of;
use crate::state::{GangRecord, Hold, Reservation, Start};
use crate::trial::Trial;

/// So many of the first ends are tried, and then four times as many each time. Few gangs wait for most of a cluster.
const FIRST_ENDS: usize = 8;
/// Between maintenance windows, so many of the first periods are tried, and then the one after the last window.
const MOST_PERIODS: usize = 32;
/// A reservation has at most so many more spare nodes than nodes of its own.
const SPARE_NODES: usize = 64;

/// What a new reservation has to allow for.
#[derive(Clone, Copy)]
pub(crate) struct Constraints<'a> {
    /// The gangs whose reserved nodes and quota it may not take.
    pub(crate) respected: &'a [GangId],
    /// The hold that it goes on with or begins, if no start is in sight. `None` if it may not hold room.
    pub(crate) hold: Option<Hold>,
}

/// Where and when running gangs will have made room for a gang, on the filters' verdicts for a reservation.
pub(crate) fn reserve(
    trial: &mut Trial<'_>,
    (gang, ranks, refusals): (&GangRecord, Option<&TaskRanks>, Option<&Refusals>),
    constraints: Constraints<'_>,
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
    let (placement, precedence) = (PlacementId(0), Precedence::Ignored);
    let seeker =
        Seeker { gang, payer: &payer, demand: &demand, picks: &picks, refusals, placement, precedence };
    let mut trial = trial.nested();
    trial.end_maintenance();
    constraints.respected.iter().for_each(|owner| respect(&mut trial, *owner));
    // What a filter has against a node for now will have ended too.
    let suspects = doubtful_nodes(&trial, seeker.demand).iter().map(|node| (node, Vec::new())).collect();
    let timeline = Timeline { seeker, suspects };
    let held = |trial: &mut Trial<'_>| timeline.without_start(trial, constraints.hold?);
    timeline.with_start(&mut trial).or_else(|| held(&mut trial)).map(Box::new).ok_or_else(Blocked::no_room)
}

/// Keeps searches off the nodes and the quota that another gang has reserved.
fn respect(trial: &mut Trial<'_>, owner: GangId) {
    let (Some(reservation), Some(gang)) = (trial.claims.reservation(owner), trial.gangs.get(owner)) else {
        return;
    };
    if reservation.needs_spare_nodes(trial.present()) {
        trial.hide_all(&reservation.all_nodes());
    } else {
        trial.hide_all(&reservation.nodes);
    }
    if let Some(payer) = trial.accounts.payer(&gang.spec.info, !gang.is_running()) {
        let cost = trial.nodes.cost(&reservation.tasks, &trial.accounts.dimensions);
        trial.charge(&payer, cost, payer.starts.into());
    }
}

struct Timeline<'a> {
    seeker: Seeker<'a>,
    suspects: Suspects,
}

impl Timeline<'_> {
    /// The first start that the estimates promise. Each period has its own nodes that are due for maintenance.
    fn with_start(&self, trial: &mut Trial<'_>) -> Option<Reservation> {
        let mut starts: Vec<Time> =
            trial.nodes.maintenance.turning_points(trial.now, self.length()).into_iter().collect();
        let ends: Vec<Time> = starts.iter().skip(1).copied().take(MOST_PERIODS).chain([NEVER]).collect();
        // The starts past `MOST_PERIODS` go, but for the last.
        starts.drain(ends.len() - 1..starts.len() - 1);
        starts.into_iter().zip(ends).find_map(|(from, before)| {
            let mut trial = trial.nested();
            trial.hide_all(&trial.nodes.maintenance.met_by(from, from + self.length()));
            self.in_period(&mut trial, from, before)
        })
    }

    /// How long its nodes have to be out of maintenance. With no estimate, it is enough that it can start.
    fn length(&self) -> Duration {
        self.seeker.gang.spec.info.estimate().unwrap_or_default().max(Duration::from_millis(1))
    }

    fn in_period(&self, trial: &mut Trial<'_>, from: Time, before: Time) -> Option<Reservation> {
        let usable = self.usable_nodes(trial)?;
        let (gangs, drained_by) = (trial.gangs, trial.end_drains());
        let mut ends = self.known_ends(trial, &usable).take_while(|(end, _)| *end < before);
        let (mut ending, mut times) = (Victims::default(), Vec::new());
        loop {
            let (tried, wanted) = (times.len(), FIRST_ENDS.max(3 * times.len()));
            for (end, gang) in ends.by_ref().take(wanted) {
                add_whole(&mut ending, trial, gang, |_, _| Cost::default());
                times.push(end);
            }
            let is_last = times.len() < tried + wanted;
            let mut lifting =
                Lifting::new(trial, self.seeker, &ending, &self.suspects, (0..times.len() as u32).collect());
            if let Some(tasks) = lifting.place_with_fewest(tried + usize::from(tried > 0)) {
                let count = lifting.lifted().len();
                let start =
                    count.checked_sub(1).map(|last| times[last]).or(drained_by).unwrap_or(from).max(from);
                let later =
                    times[count..].iter().copied().zip(ending.list[count..].iter().map(|of| &gangs[of.gang]));
                let tied = later
                    .chain(ends)
                    .take_while(|(end, _)| *end <= start)
                    .flat_map(|(_, gang)| gang.running());
                let tied: Vec<NodeId> =
                    tied.take(SPARE_NODES + tasks.len()).map(|task| Seat::of(task).node).collect();
                let reservation = Reservation::new(Start::At(start), tasks);
                return (start < before)
                    .then(|| self.with_spare_nodes(&mut lifting.trial, reservation, tied));
            }
            if is_last {
                return None;
            }
        }
    }

    /// Waits for the fewest and smallest of the gangs that have no known end, so that the emptiest nodes drain.
    fn without_start(&self, trial: &mut Trial<'_>, hold: Hold) -> Option<Reservation> {
        let due = trial.nodes.maintenance.met_by(trial.now, trial.now + self.length());
        let mut without_them = trial.nested();
        without_them.hide_all(&due);
        let found = self.after_open_ended(&mut without_them, hold);
        drop(without_them);
        found.or_else(|| (!due.is_empty()).then(|| self.after_open_ended(trial, hold))?)
    }

    fn after_open_ended(&self, trial: &mut Trial<'_>, hold: Hold) -> Option<Reservation> {
        let (usable, mut trial) = (self.usable_nodes(trial)?, trial.nested());
        trial.end_drains();
        let now = trial.now;
        for (_, gang) in self.known_ends(&trial, &usable).filter(|(end, _)| *end > now) {
            trial.lift_whole(gang);
        }
        let near = emptiest_nodes(&trial, &self.seeker.request());
        near.and_then(|near| self.after_some_on(&mut trial, Some(near), &usable, hold))
            .or_else(|| self.after_some_on(&mut trial, None, &usable, hold))
    }

    /// A hold that waits for takers, or for some gangs that run on these nodes or on any. Those with a known end have been lifted.
    fn after_some_on(
        &self,
        trial: &mut Trial<'_>,
        near: Option<NodeSet>,
        usable: &NodeSet,
        hold: Hold,
    ) -> Option<Reservation> {
        let (gangs, claims, mut victims) = (trial.gangs, trial.claims, Victims::default());
        let mut holding: Vec<&GangRecord> = match &near {
            Some(near) => {
                let tasks = near.iter().flat_map(|node| trial.nodes.store.tasks_on(node));
                tasks.filter_map(|task| gangs.running(task)).collect()
            }
            None => gangs.with_tasks().collect(),
        };
        victims.near = near;
        holding.extend(claims.takers().map(|id| &gangs[id]).filter(|gang| !gang.is_running()));
        let could_help = self.could_help(trial, usable);
        holding.retain(|gang| {
            gang.expected_end(trial.now).is_none_or(|end| end <= trial.now) && could_help(gang)
        });
        holding.sort_unstable_by_key(|gang| gang.sequence);
        holding.dedup_by_key(|gang| gang.sequence);
        for gang in holding {
            add_whole(&mut victims, trial, gang, |victims, tasks| {
                let size = tasks.iter().map(|task| victims.size(task, &trial.accounts)).sum();
                Cost::new(Severity { is_whole: true, ..Severity::default() }, size, gang.sequence)
            });
        }
        let (order, fewest) = self.cheapest_first(trial, &victims)?;
        let mut lifting = Lifting::new(trial, self.seeker, &victims, &self.suspects, order);
        let tasks = lifting.place_with_fewest(fewest)?;
        let open_ended = lifting.lifted().iter().map(|victim| victims[*victim].gang);
        let mut awaited: HashSet<GangId> = open_ended.collect();
        let reservation = Reservation::new(Start::After(HashSet::default(), hold), tasks);
        let reservation = self.with_spare_nodes(&mut lifting.trial, reservation, Vec::new());
        let nodes = reservation.all_nodes();
        let is_on_them = |gang: &GangId| {
            gangs[*gang]
                .running()
                .chain(claims.promised(*gang))
                .any(|task| nodes.contains(Seat::of(task).node))
        };
        awaited.extend(lifting.trial.lifted_gangs().filter(is_on_them));
        Some(Reservation { start: Start::After(awaited, hold), ..reservation })
    }

    /// All the victims, with those first that clear the cheapest domain, and how many those are.
    fn cheapest_first(&self, trial: &Trial<'_>, victims: &Victims) -> Option<(Vec<u32>, usize)> {
        let mut clearing = Clearing::new(trial, &self.seeker.request(), victims, &self.suspects);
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
        order.append(&mut rest);
        Some((order, chosen.len()))
    }

    /// The nodes on which some task could go. `None` if they would be too few even when empty.
    fn usable_nodes(&self, trial: &Trial<'_>) -> Option<NodeSet> {
        let mut nodes: NodeSet = self.suspects.keys().copied().collect();
        let shapes = || self.seeker.demand.parts.iter().map(|part| &trial.shapes[part.shape]);
        shapes().for_each(|shape| nodes.union_with(&shape.eligible));
        nodes.subtract(&trial.nodes.hidden);
        let most = shapes()
            .map(|shape| trial.nodes.most_on_a_node(shape.task.needs().requests()))
            .fold(0, u64::saturating_add);
        (most.saturating_mul(nodes.len() as u64) >= self.seeker.demand.total_short.into()).then_some(nodes)
    }

    /// Tells whether a gang's end could matter: for its room, or else for its quota or for what a ledger counts.
    fn could_help<'t, 'u>(
        &self,
        trial: &Trial<'t>,
        usable: &'u NodeSet,
    ) -> impl Fn(&GangRecord) -> bool + use<'t, 'u> {
        let ledgers = self.seeker.demand.plugins(trial.shapes) & trial.plugins.kinds.ledgers;
        let needs_only_room = ledgers.is_empty() && !trial.accounts.is_limited(self.seeker.payer);
        let (claims, own) = (trial.claims, self.seeker.gang.id);
        move |gang| {
            let mut tasks = gang.running().chain(claims.promised(gang.id));
            gang.id != own && (!needs_only_room || tasks.any(|task| usable.contains(Seat::of(task).node)))
        }
    }

    /// The gangs that hold room and have an estimate, the first to end first.
    fn known_ends<'t, 'u>(
        &self,
        trial: &Trial<'t>,
        usable: &'u NodeSet,
    ) -> impl Iterator<Item = (Time, &'t GangRecord)> + use<'t, 'u> {
        let (gangs, claims, now) = (trial.gangs, trial.claims, trial.now);
        let takers = claims.takers().map(|id| &gangs[id]).filter(|gang| !gang.is_running());
        let mut takers: Vec<_> = takers.filter_map(|gang| Some((gang.expected_end(now)?, gang))).collect();
        takers.sort_unstable_by_key(|(end, gang)| (*end, gang.sequence));
        let (mut takers, mut running) = (takers.into_iter().peekable(), gangs.ending(now, NEVER).peekable());
        let all = std::iter::from_fn(move || {
            let next = running.peek().map_or(NEVER, |(end, _)| *end);
            takers.next_if(|(end, _)| *end < next).or_else(|| running.next())
        });
        let could_help = self.could_help(trial, usable);
        all.filter(move |(_, gang)| could_help(gang))
    }

    /// For a gang of equal tasks, adds the other nodes that will do as well: those with room in the trial, and `tied`.
    fn with_spare_nodes(
        &self,
        trial: &mut Trial<'_>,
        reservation: Reservation,
        tied: Vec<NodeId>,
    ) -> Reservation {
        let demand = self.seeker.demand;
        let ([part], [kind]) = (&demand.parts[..], &demand.kinds[..]) else { return reservation };
        if kind.size > 1 || kind.depth > 0 || trial.shapes[part.shape].footprint.amounts().next().is_none() {
            return reservation;
        }
        trial.shapes.open_view(part.shape, &trial.nodes, trial.plugins);
        let (shape, topology) = (&trial.shapes[part.shape], trial.nodes.store.topology());
        let place = |node| (topology.domain_of(node, demand.least_depth(kind)), trial.nodes.pools.of(node));
        let mut taken = reservation.nodes.clone();
        let others = trial.claims.reservations().filter(|(owner, _)| *owner != self.seeker.gang.id);
        others.for_each(|(_, other)| taken.union_with(&other.all_nodes()));
        let home = place(Seat::of(&reservation.tasks[0]).node);
        let is_usable = |node: &NodeId| shape.eligible.contains(*node) && !trial.nodes.hidden.contains(*node);
        let will_do =
            |node: &NodeId| reservation.slots_at_start(*node, &shape.footprint, trial.present()) > 0;
        let nodes = shape.view().nodes_with_room().chain(tied.into_iter().filter(is_usable).filter(will_do));
        let spare = nodes.filter(|node| !taken.contains(*node) && place(*node) == home);
        Reservation {
            spare: Some(spare.take(SPARE_NODES + reservation.nodes.len()).collect()),
            ..reservation
        }
    }
}

/// Adds all that a gang runs or was promised.
fn add_whole(
    victims: &mut Victims,
    trial: &Trial<'_>,
    gang: &GangRecord,
    cost: impl FnOnce(&mut Victims, &[PlacedTask]) -> Cost,
) {
    let tasks: SmallVec<[PlacedTask; 1]> =
        gang.running().chain(trial.claims.promised(gang.id)).cloned().collect();
    trial.count_examined(tasks.len());
    let (queue, cost) =
        (trial.accounts.find(gang.spec.info.queue()).unwrap_or(QueueId::ROOT), cost(victims, &tasks));
    victims.add_whole(gang.id, queue, tasks, cost);
}
