//! Puts back every victim that a placement does not need.

use std::cmp::Reverse;

use posse_model::NodeSet;
use posse_model::cluster::{PlacedTask, Seat};
use smallvec::SmallVec;

use super::lifting::Lifting;
use super::units::{Cost, Severity, SpareTasks, Victims, reluctance, units};
use crate::decide::Seeker;
use crate::ids::GangId;
use crate::quota::{Amounts, IdleRoom, QueueId};
use crate::state::Gangs;
use crate::trial::Trial;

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

/// One gang's lifted tasks. Whichever of them do not fit back count as its extra replicas, while it keeps its minimum.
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
    fn new(gangs: &Gangs, victims: &Victims, lifted: &[u32], needed: &[u32]) -> Self {
        let (first, record) = (&victims[lifted[0]], &gangs[victims[lifted[0]].gang]);
        let (mut open, mut doomed, mut spare) = (Vec::new(), Vec::new(), SpareTasks::of(record));
        for (victim, is_needed) in lifted.iter().map(|at| (&victims[*at], needed.contains(at))) {
            spare.add(&victim.tasks, -1);
            if is_needed { &mut doomed } else { &mut open }.extend(units(
                record,
                victim.tasks.iter().cloned(),
                |task| task,
            ));
        }
        open.sort_by_key(|unit: &Tasks| (Reverse(reluctance(unit)), Seat::of(&unit[0]).key));
        let cost = victims.cost(lifted).tied_as(first.cost);
        let loss = Loss { gang: first.gang, queue: first.queue, units: open, is_whole: false, cost };
        let tasks = loss.units.iter().chain(&doomed).flatten().count();
        Self { loss, back: Vec::new(), doomed, spare, tasks }
    }

    fn gone(&self) -> impl Iterator<Item = &PlacedTask> {
        self.loss.units.iter().chain(&self.doomed).flatten()
    }

    fn keeps_minimum(&self) -> bool {
        self.gone().next().is_none() || !self.spare.lacks(self.gone())
    }
}

/// A trial with the taker's tasks placed, in which victims are put back.
struct Reprieve<'a> {
    trial: Trial<'a>,
    seeker: Seeker<'a>,
    /// The taker's tasks, with their nodes and their cost.
    tasks: &'a [PlacedTask],
    nodes: NodeSet,
    cost: Amounts,
}

/// Returns what cannot stay beside `tasks`, with the victims in `needed`.
///
/// First the dearest gangs get their minimums back, and only then does any get extra replicas.
pub(super) fn losses(lifting: &mut Lifting<'_>, tasks: &[PlacedTask], needed: &[u32]) -> Vec<Loss> {
    let (victims, gangs, mut lifted) = (lifting.victims, lifting.trial.gangs, lifting.lifted().to_vec());
    lifted.sort_unstable();
    let families = lifted.chunk_by(|a, b| victims[*a].gang == victims[*b].gang);
    let mut families: Vec<Family> =
        families.map(|family| Family::new(gangs, victims, family, needed)).collect();
    families.sort_by_key(|family| Reverse(family.loss.cost));
    let nodes = tasks.iter().map(|task| Seat::of(task).node).collect();
    let cost = lifting.trial.nodes.cost(tasks, &lifting.trial.accounts.dimensions);
    let mut reprieve = Reprieve { trial: lifting.trial.nested(), seeker: lifting.seeker, tasks, nodes, cost };
    reprieve.trial.place_all(tasks);
    for family in families.iter_mut().filter(|family| !family.keeps_minimum()) {
        reprieve.restore(family, |spare, unit| spare.lacks_role(unit));
        reprieve.restore(family, |spare, unit| spare.lacks(unit));
        reprieve.withdraw_if_short(family);
    }
    for family in &mut families {
        reprieve.restore(family, |_, _| true);
        reprieve.withdraw_if_short(family);
    }

    let mut losses = Vec::new();
    for family in families.into_iter().rev() {
        let (is_whole, part) = (!family.keeps_minimum(), family.gone().count() as f64 / family.tasks as f64);
        let Family { mut loss, mut doomed, .. } = family;
        loss.units.append(&mut doomed);

        let severity =
            Severity { reluctance: reluctance(loss.units.iter().flatten()), is_whole, ..loss.cost.severity };
        let cost = Cost::new(severity, loss.cost.work() * part, 1);
        losses.extend(Some(Loss { is_whole, cost, ..loss }).filter(|loss| !loss.units.is_empty()));
    }
    losses
}

impl Reprieve<'_> {
    /// Puts back each unit that is wanted and fits.
    fn restore(&mut self, family: &mut Family, is_wanted: fn(&SpareTasks, &Tasks) -> bool) {
        for unit in std::mem::take(&mut family.loss.units) {
            if is_wanted(&family.spare, &unit) && unit.iter().all(|task| self.may_fit(task)) {
                self.trial.put_back(family.loss.gang, &unit);
                if self.allows(&unit) {
                    family.spare.add(&unit, 1);
                    family.back.push(unit);
                    continue;
                }
                self.trial.lift(family.loss.gang, &unit);
            }
            family.loss.units.push(unit);
        }
    }

    /// A gang keeps its minimum, or loses all its tasks.
    fn withdraw_if_short(&mut self, family: &mut Family) {
        if !family.keeps_minimum() {
            for unit in std::mem::take(&mut family.back) {
                self.trial.lift(family.loss.gang, &unit);
                family.spare.add(&unit, -1);
                family.loss.units.push(unit);
            }
            family.loss.units.sort_by_key(|unit| Seat::of(&unit[0]).key);
        }
    }

    /// Most victims plainly have no room left, and this sees so without touching the accounts.
    fn may_fit(&self, task: &PlacedTask) -> bool {
        let (store, node) = (&self.trial.nodes.store, Seat::of(task).node);
        // Named devices are held by name, so only putting the task back can tell.
        !self.nodes.contains(node)
            || Seat::of(task).grants.is_some()
            || store.slots(node, &store.footprint(task)) > 0
    }

    /// Whether the taker's placement still holds, now that a unit is back.
    fn allows(&mut self, unit: &[PlacedTask]) -> bool {
        let store = &self.trial.nodes.store;
        let mut nodes = unit.iter().map(|task| Seat::of(task).node);
        if nodes.any(|node| self.nodes.contains(node) && store.is_overfull(node))
            || unit.iter().any(|task| store.overdraws_network(task))
            || (self.trial.accounts.is_limited(self.seeker.payer)
                && self.trial.accounts.refusal(self.seeker.payer, &self.cost, IdleRoom::IsSearched).is_some())
        {
            return false;
        }
        self.trial.ledgers_allow(self.seeker.demand.plugins(self.trial.shapes), self.tasks)
    }
}
