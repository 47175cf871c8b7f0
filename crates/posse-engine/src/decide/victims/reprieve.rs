//! Puts back every victim that a placement does not need.

use std::cmp::Reverse;

use posse_model::NodeSet;
use posse_model::cluster::{PlacedTask, Seat};
use smallvec::SmallVec;

use super::Stage;
use super::units::{Cost, Severity, SpareTasks, Victims, reluctance, units};
use crate::ids::GangId;
use crate::quota::{Amounts, IdleRoom, QueueId};

type Tasks = SmallVec<[PlacedTask; 1]>;

/// What one gang loses.
pub(super) struct Loss {
    pub(super) gang: GangId,
    pub(super) queue: QueueId,
    /// Replicas and subgroups.
    pub(super) units: Vec<Tasks>,
    pub(super) is_whole: bool,
    pub(super) cost: Cost,
}

/// One gang's lifted tasks. Any of them may turn out to be the extra replicas, whichever were thought to be.
struct Family {
    loss: Loss,
    /// Those that are back on the nodes.
    back: Vec<Tasks>,
    /// Those that have to go, whether or not they would fit.
    doomed: Vec<Tasks>,
    spare: SpareTasks,
    tasks: usize,
}

impl Family {
    fn gone(&self) -> impl Iterator<Item = &PlacedTask> {
        self.loss.units.iter().chain(&self.doomed).flatten()
    }

    fn keeps_minimum(&self) -> bool {
        self.gone().next().is_none() || !self.spare.lacks(self.gone())
    }
}

struct Taker<'a> {
    tasks: &'a [PlacedTask],
    nodes: NodeSet,
    cost: Amounts,
}

impl Stage<'_> {
    /// Leaves the nodes as it was, and returns what cannot stay beside `tasks`, with the victims in `needed`.
    ///
    /// First the dearest gangs get their minimums back, and only then does any get extra replicas.
    pub(super) fn reprieve(
        &mut self,
        victims: &Victims,
        order: &[u32],
        tasks: &[PlacedTask],
        needed: &[u32],
    ) -> Vec<Loss> {
        let mut lifted = order[..std::mem::take(&mut self.lifted)].to_vec();
        lifted.sort_unstable();
        let families = lifted.chunk_by(|a, b| victims[*a].gang == victims[*b].gang);
        let mut families: Vec<Family> = families.map(|family| self.family(victims, family, needed)).collect();
        families.sort_by_key(|family| Reverse(family.loss.cost));
        let nodes = tasks.iter().map(|task| Seat::of(task).node).collect();
        let taker = Taker { tasks, nodes, cost: self.nodes.cost(tasks, &self.accounts.dimensions) };

        self.nodes.pretend(tasks, true, self.plugins);
        for family in families.iter_mut().filter(|family| !family.keeps_minimum()) {
            self.restore(family, &taker, |spare, unit| spare.lacks_role(unit));
            self.restore(family, &taker, |spare, unit| spare.lacks(unit));
            self.withdraw_if_short(family);
        }
        for family in &mut families {
            self.restore(family, &taker, |_, _| true);
            self.withdraw_if_short(family);
        }
        self.nodes.pretend(tasks, false, self.plugins);

        let mut losses = Vec::new();
        for family in families.into_iter().rev() {
            let (is_whole, part) =
                (!family.keeps_minimum(), family.gone().count() as f64 / family.tasks as f64);
            let Family { mut loss, mut doomed, .. } = family;
            loss.units.append(&mut doomed);
            loss.units.iter().for_each(|unit| self.shift(loss.gang, unit, true));
            let severity = Severity {
                reluctance: reluctance(loss.units.iter().flatten()),
                is_whole,
                ..loss.cost.severity
            };
            let cost = Cost::new(severity, loss.cost.work() * part, 1);
            losses.extend(Some(Loss { is_whole, cost, ..loss }).filter(|loss| !loss.units.is_empty()));
        }
        losses
    }

    fn family(&self, victims: &Victims, lifted: &[u32], needed: &[u32]) -> Family {
        let (first, entry) = (&victims[lifted[0]], &self.gangs[victims[lifted[0]].gang]);
        let (mut open, mut doomed, mut spare) = (Vec::new(), Vec::new(), SpareTasks::of(entry));
        for (victim, is_needed) in lifted.iter().map(|at| (&victims[*at], needed.contains(at))) {
            spare.add(&victim.tasks, -1);
            if is_needed { &mut doomed } else { &mut open }.extend(units(
                entry,
                victim.tasks.iter().cloned(),
                |task| task,
            ));
        }
        open.sort_by_key(|unit: &Tasks| (Reverse(reluctance(unit)), Seat::of(&unit[0]).key));
        let cost = victims.cost(lifted).tied_as(first.cost);
        let loss = Loss { gang: first.gang, queue: first.queue, units: open, is_whole: false, cost };
        let tasks = loss.units.iter().chain(&doomed).flatten().count();
        Family { loss, back: Vec::new(), doomed, spare, tasks }
    }

    /// Puts back each unit that is wanted and fits.
    fn restore(
        &mut self,
        family: &mut Family,
        taker: &Taker<'_>,
        is_wanted: fn(&SpareTasks, &Tasks) -> bool,
    ) {
        for unit in std::mem::take(&mut family.loss.units) {
            if is_wanted(&family.spare, &unit) && unit.iter().all(|task| self.may_fit(taker, task)) {
                self.shift(family.loss.gang, &unit, true);
                if self.allows(taker, &unit) {
                    family.spare.add(&unit, 1);
                    family.back.push(unit);
                    continue;
                }
                self.shift(family.loss.gang, &unit, false);
            }
            family.loss.units.push(unit);
        }
    }

    /// A gang keeps its minimum, or loses all its tasks.
    fn withdraw_if_short(&mut self, family: &mut Family) {
        if !family.keeps_minimum() {
            for unit in std::mem::take(&mut family.back) {
                self.shift(family.loss.gang, &unit, false);
                family.spare.add(&unit, -1);
                family.loss.units.push(unit);
            }
            family.loss.units.sort_by_key(|unit| Seat::of(&unit[0]).key);
        }
    }

    /// Most victims plainly have no room left, and this sees so without touching the accounts.
    fn may_fit(&self, taker: &Taker<'_>, task: &PlacedTask) -> bool {
        let (store, node) = (&self.nodes.store, Seat::of(task).node);
        !taker.nodes.contains(node) || store.slots(node, &store.footprint(task.needs().requests())) > 0
    }

    /// Whether the taker's placement still holds, now that a unit is back.
    fn allows(&mut self, taker: &Taker<'_>, unit: &[PlacedTask]) -> bool {
        let store = &self.nodes.store;
        let mut nodes = unit.iter().map(|task| Seat::of(task).node);
        if nodes.any(|node| taker.nodes.contains(node) && store.is_overfull(node))
            || (self.accounts.is_limited(self.payer)
                && self.accounts.refusal(self.payer, &taker.cost, IdleRoom::IsSearched).is_some())
        {
            return false;
        }
        let (ledgers, involved) = (self.plugins.kinds.ledgers, self.request.demand.plugins(self.shapes));
        taker.tasks.iter().take_while(|_| !(ledgers & involved).is_empty()).all(|task| {
            let node = Seat::of(task).node;
            self.plugins.tell_ledgers(ledgers, store, task, store.node(node), false);
            let refusal = self.plugins.ledger_refusal(involved, store, task, node);
            self.plugins.tell_ledgers(ledgers, store, task, store.node(node), true);
            refusal.is_none()
        })
    }
}
