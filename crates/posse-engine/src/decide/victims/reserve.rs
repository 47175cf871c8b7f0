//! Finds when and where running gangs will have made room for one that waits, and what others may take meanwhile.

use foldhash::{HashMap, HashSet};
use posse_model::cluster::{Footprint, NodeRoom, PlacedTask, Seat};
use posse_model::{Needs, NodeId, Time};

use super::Stage;
use super::clearing::Clearing;
use super::units::{Cost, Severity, Victims};
use crate::quota::{Accounts, Amounts, IdleRoom, Payer};
use crate::state::Nodes;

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
        nodes: &Nodes,
        accounts: &mut Accounts,
    ) -> bool {
        let mut after: HashMap<NodeId, NodeRoom> = HashMap::default();
        for (task, node) in tasks.iter().map(|task| (task, Seat::of(task).node)) {
            if let Some(free) = self.future.get(&node) {
                after
                    .entry(node)
                    .or_insert_with(|| free.clone())
                    .take(&nodes.store.footprint(task.needs().requests()), task.devices());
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
            let others = nodes.cost(tasks, &accounts.dimensions);
            let mut pretend = |sign: i32| {
                freed.iter().for_each(|(payer, cost, gangs)| {
                    accounts.pretend(payer, cost, (-sign).into(), -sign * gangs)
                });
                accounts.pretend(payer, &others, sign.into(), sign * i32::from(payer.starts));
                sign > 0 && accounts.refusal(own, cost, IdleRoom::Counts).is_none()
            };
            pretend(1) | pretend(-1)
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

impl Stage<'_> {
    /// `None` if the gang could not start even once every running gang had ended. Also returns how many run.
    pub(crate) fn reserve(&mut self) -> (Option<Reservation>, usize) {
        self.after_drains(Self::reserve_after_ends)
    }

    fn reserve_after_ends(&mut self, drained_by: Option<Time>) -> (Option<Reservation>, usize) {
        let (demand, now) = (self.request.demand, self.plugins.now);
        let (mut ending, mut open_ended, mut ends) = (Victims::default(), Victims::default(), Vec::new());
        for (gang, entry) in self.gangs.iter().filter(|(gang, entry)| {
            (entry.is_running() || entry.promise.is_some()) && Some(*gang) != self.gang
        }) {
            let Some(queue) = self.accounts.find(entry.spec.info.queue()) else { continue };
            match entry.expected_end(now).filter(|end| *end > now) {
                Some(end) => {
                    ends.push((end, entry.sequence, ending.list.len() as u32));
                    ending.add_whole(gang, queue, entry, Cost::default());
                }
                None => {
                    let size = entry.charged().map(|task| open_ended.size(task, self.accounts)).sum();
                    let severity = Severity { is_whole: true, ..Severity::default() };
                    open_ended.add_whole(gang, queue, entry, Cost::new(severity, size, entry.sequence));
                }
            }
        }
        ends.sort_unstable();
        let order: Vec<u32> = ends.iter().map(|(.., victim)| *victim).collect();
        // What a filter has against a node for now will have ended too.
        let keys = self.doubtful_nodes(demand).iter().map(|node| (node, Vec::new())).collect();
        let reservation = match self.place_with_fewest(&ending, &order, 0, demand, &keys) {
            Some(tasks) => {
                let start = self.lifted.checked_sub(1).map(|last| ends[last].0).or(drained_by);
                self.lift_to(&ending, &order, ends.partition_point(|(end, ..)| Some(*end) <= start));
                Some(self.reservation(start, &tasks, &keys))
            }
            None => {
                let lifted = std::mem::take(&mut self.lifted);
                let reservation = self.reserve_without_start(&open_ended, &keys);
                self.lifted = lifted;
                reservation
            }
        };
        self.lift_to(&ending, &order, 0);
        (reservation, ending.list.iter().chain(&open_ended.list).map(|victim| victim.tasks.len()).sum())
    }

    /// Waits for the fewest and smallest of the gangs that have no known end, so that the emptiest nodes drain.
    fn reserve_without_start(
        &mut self,
        victims: &Victims,
        keys: &HashMap<NodeId, Vec<u32>>,
    ) -> Option<Reservation> {
        let demand = self.request.demand;
        let mut clearing = Clearing::new(self, victims, demand, self.main_part(demand), keys);
        let domains = clearing.hopeful_domains();
        let lead = |sites: Vec<u32>| {
            let mut order = Vec::new();
            let is_enough = clearing
                .clear(&sites, &mut |victim| {
                    order.push(victim);
                    true
                })
                .is_ok();
            (if is_enough { victims.cost(&order) } else { Cost::UNKNOWN }, order)
        };

        let (_, mut order) = domains.into_iter().map(lead).min_by_key(|(cost, _)| *cost)?;
        let (first, mut rest): (_, Vec<u32>) = (order.len(), (0..victims.list.len() as u32).collect());
        let chosen: HashSet<u32> = order.iter().copied().collect();
        rest.retain(|victim| !chosen.contains(victim));
        rest.sort_by_key(|victim| victims[*victim].cost);
        order.append(&mut rest);
        let tasks = self.place_with_fewest(victims, &order, first, demand, keys);
        let reservation = tasks.map(|tasks| self.reservation(None, &tasks, keys));
        self.lift_to(victims, &order, 0);
        reservation
    }

    /// Reads the future off the nodes, from which what will have ended is lifted.
    fn reservation(
        &self,
        start: Option<Time>,
        tasks: &[PlacedTask],
        keys: &HashMap<NodeId, Vec<u32>>,
    ) -> Reservation {
        let (demand, store) = (self.request.demand, &self.nodes.store);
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
                (&self.shapes[part.shape], Seat::of(&tasks[0]).node, demand.least_depth(kind));
            let place = |node| (store.topology().domain_of(node, depth), self.nodes.pools.of(node));
            let nodes =
                shape.eligible.iter().chain(keys.keys().copied()).filter(|node| place(*node) == place(first));
            future.extend(nodes.filter(|node| !store.is_overfull(*node)).map(|node| (node, free(node))));
            let asks = footprints[0].clone();
            let room: i64 = future.values().map(|free| i64::from(free.slots(&asks))).sum();
            surplus = Some((asks, room - tasks.len() as i64));
        } else {
            for (task, node) in tasks.iter().map(|task| (task, Seat::of(task).node)) {
                future.entry(node).or_insert_with(|| free(node)).take(&footprint(task), task.devices());
            }
        }
        let limits = self.accounts.is_limited(self.payer).then(|| {
            let mut freed: HashMap<Payer, (Amounts, i32)> = HashMap::default();
            for entry in
                self.absent.iter().filter(|(_, absent)| **absent > 0).map(|(gang, _)| &self.gangs[*gang])
            {
                let Some(payer) = self.accounts.payer(&entry.spec.info, false) else { continue };
                let (sum, gangs) = freed.entry(payer).or_default();
                let cost =
                    self.nodes.cost(&entry.charged().cloned().collect::<Vec<_>>(), &self.accounts.dimensions);
                cost.iter().for_each(|(of, amount)| sum.add(of, amount));
                *gangs += 1;
            }
            let freed = freed.into_iter().map(|(payer, (cost, gangs))| (payer, cost, gangs)).collect();
            (self.payer.clone(), self.nodes.cost(tasks, &self.accounts.dimensions), freed)
        });
        Reservation { start, future, surplus, limits }
    }
}
