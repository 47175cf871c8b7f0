//! Finds when and where running gangs will have made room for one that waits, and what others may take meanwhile.

use foldhash::{HashMap, HashSet};
use posse_model::cluster::{Footprint, NodeRoom, PlacedTask, Seat};
use posse_model::{Needs, NodeId, Time};

use smallvec::SmallVec;

use super::Seeker;
use super::victims::{Clearing, Cost, Lifting, Severity, Suspects, Victims, doubtful_nodes};
use crate::quota::{Accounts, Amounts, IdleRoom, Payer};
use crate::state::Nodes;
use crate::trial::Trial;

/// Who gives back how much, with how many gangs.
type Refund = (Payer, Amounts, i32);

/// The room that a gang counts on.
pub(crate) struct Reservation {
    /// `None` if it waits for a gang that has no estimate, or has overrun it.
    pub(crate) start: Option<Time>,

    /// What each node that it counts on will have free at the start.
    future: HashMap<NodeId, NodeRoom>,
    /// If any such nodes will do: what one task asks for, and for how many more than it needs there will be room.
    /// Otherwise its tasks are taken out of `future` where they are to go.
    surplus: Option<(Footprint, i64)>,
    /// If it has limits to keep to: its payer, its cost, and what will have been given back.
    limits: Option<(Payer, Amounts, Vec<Refund>)>,
}

impl Reservation {
    /// The nodes that the gang counts on, in order.
    pub(crate) fn nodes(&self) -> Vec<NodeId> {
        let counts = |free: &NodeRoom| self.surplus.as_ref().is_none_or(|(asks, _)| free.slots(asks) > 0);
        let mut nodes: Vec<NodeId> =
            self.future.iter().filter(|(_, free)| counts(free)).map(|(node, _)| *node).collect();
        nodes.sort_unstable();
        nodes
    }

    /// Whether the gang could still start on time beside these tasks. If so, they are counted as there to stay.
    pub(crate) fn make_room_for(
        &mut self,
        tasks: &[PlacedTask],
        payer: &Payer,
        trial: &mut Trial<'_>,
    ) -> bool {
        let mut after: HashMap<NodeId, NodeRoom> = HashMap::default();
        for (task, node) in tasks.iter().map(|task| (task, Seat::of(task).node)) {
            if let Some(free) = self.future.get(&node) {
                after
                    .entry(node)
                    .or_insert_with(|| free.clone())
                    .take(&trial.nodes.store.footprint(task.needs().requests()), task.devices());
            }
        }
        let lost = |asks: &Footprint| {
            after.iter().map(|(node, free)| i64::from(self.future[node].slots(asks) - free.slots(asks))).sum()
        };
        let lost: i64 = self.surplus.as_ref().map_or(0, |(asks, _)| lost(asks));
        let has_room = match &self.surplus {
            Some((_, surplus)) => lost <= *surplus,
            None => !after.values().any(NodeRoom::is_overdrawn),
        };
        let is_within_limits = |(own, cost, freed): &(Payer, Amounts, Vec<Refund>)| {
            let mut trial = trial.nested();
            freed.iter().for_each(|(payer, cost, gangs)| trial.refund(payer, cost.clone(), *gangs));
            trial.charge(payer, trial.nodes.cost(tasks, &trial.accounts.dimensions), payer.starts.into());
            trial.accounts.refusal(own, cost, IdleRoom::Counts).is_none()
        };
        let is_allowed = has_room && self.limits.as_ref().is_none_or(is_within_limits);
        if is_allowed {
            self.future.extend(after);
            self.surplus.iter_mut().for_each(|(_, surplus)| *surplus -= lost);
        }
        is_allowed
    }

    /// Notes tasks that will have ended by the start, and so will have given their quota back.
    pub(crate) fn expect_end_of(
        &mut self,
        tasks: &[PlacedTask],
        payer: &Payer,
        nodes: &Nodes,
        accounts: &Accounts,
    ) {
        if let Some((.., freed)) = &mut self.limits {
            freed.push((payer.clone(), nodes.cost(tasks, &accounts.dimensions), payer.starts.into()));
        }
    }
}

/// `None` if the gang could not start even once every running gang had ended. Also returns how many tasks run.
pub(crate) fn reserve(trial: &mut Trial<'_>, seeker: Seeker<'_>) -> (Option<Reservation>, usize) {
    let mut trial = trial.nested();
    let drained_by = trial.end_drains();
    let Ends { ending, times, open_ended } = Ends::of(&trial, &seeker);
    let examined = ending.list.iter().chain(&open_ended.list).map(|victim| victim.tasks.len()).sum();
    // What a filter has against a node for now will have ended too.
    let suspects =
        doubtful_nodes(&trial, seeker.request.demand).iter().map(|node| (node, Vec::new())).collect();
    let order = times.iter().map(|(.., victim)| *victim).collect();
    let mut lifting = Lifting::new(&mut trial, seeker, &ending, &suspects, order);
    let Some(tasks) = lifting.place_with_fewest(0) else {
        return (reserve_without_start(&mut lifting.trial, seeker, &open_ended, &suspects), examined);
    };
    let start = lifting.lifted().len().checked_sub(1).map(|last| times[last].0).or(drained_by);
    lifting.lift_to(times.partition_point(|(end, ..)| Some(*end) <= start));
    (Some(reservation(&lifting.trial, &seeker, start, &tasks, &suspects)), examined)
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
        let holders = trial.gangs.values().filter(|gang| gang.is_running() || gang.promise.is_some());
        for gang in holders.filter(|gang| gang.id != seeker.gang.id) {
            let Some(queue) = trial.accounts.find(gang.spec.info.queue()) else { continue };
            let tasks: SmallVec<[PlacedTask; 1]> = gang.charged().cloned().collect();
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
    let mut clearing = Clearing::new(trial, &seeker.request, victims, suspects);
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
    let (demand, store) = (seeker.request.demand, &trial.nodes.store);
    let footprint = |task: &PlacedTask| store.footprint(task.needs().requests());
    let mut seen: HashSet<*const Needs> = HashSet::default();
    let footprints: Vec<Footprint> =
        tasks.iter().filter(|task| seen.insert(task.needs())).map(footprint).collect();
    let free = |node| store.pooled_room(node, &footprints);
    let mut future: HashMap<NodeId, NodeRoom> = HashMap::default();
    let mut surplus = None;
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
        let asks = footprints[0].clone();
        let room: i64 = future.values().map(|free| i64::from(free.slots(&asks))).sum();
        surplus = Some((asks, room - tasks.len() as i64));
    } else {
        for (task, node) in tasks.iter().map(|task| (task, Seat::of(task).node)) {
            future.entry(node).or_insert_with(|| free(node)).take(&footprint(task), task.devices());
        }
    }
    let limits = trial.accounts.is_limited(seeker.payer).then(|| {
        let mut freed: HashMap<Payer, (Amounts, i32)> = HashMap::default();
        for entry in trial.lifted_gangs().map(|gang| &trial.gangs[gang]) {
            let Some(payer) = trial.accounts.payer(&entry.spec.info, false) else { continue };
            let (sum, gangs) = freed.entry(payer).or_default();
            let cost =
                trial.nodes.cost(&entry.charged().cloned().collect::<Vec<_>>(), &trial.accounts.dimensions);
            cost.iter().for_each(|(of, amount)| sum.add(of, amount));
            *gangs += 1;
        }
        let freed = freed.into_iter().map(|(payer, (cost, gangs))| (payer, cost, gangs)).collect();
        (seeker.payer.clone(), trial.nodes.cost(tasks, &trial.accounts.dimensions), freed)
    });
    Reservation { start, future, surplus, limits }
}
