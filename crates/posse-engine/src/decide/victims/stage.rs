//! Takes running tasks off the nodes and puts them back, so that the ordinary search can try a cluster without them.
//!
//! Nothing here is journalled as a change, so it wakes nobody and outdates no verdict.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use posse_model::cluster::{PlacedTask, Seat};

use posse_model::{Entitlement, NodeId, NodeSet, Time};
use slotmap::SlotMap;

use super::units::Victims;
use crate::api::NoEviction;
use crate::ids::GangId;
use crate::index::Shapes;
use crate::plugins::Plugins;
use crate::quota::{Accounts, Amounts, Payer};
use crate::search::Request;
use crate::search::demand::Demand;
use crate::search::limits::LimitedSearch;
use crate::state::Nodes;
use crate::state::gang::GangRecord;

pub(crate) struct Stage<'a> {
    pub(crate) nodes: &'a mut Nodes,
    pub(crate) shapes: &'a mut Shapes,
    pub(crate) plugins: &'a mut Plugins,
    pub(crate) accounts: &'a mut Accounts,
    pub(crate) gangs: &'a SlotMap<GangId, GangRecord>,
    pub(crate) request: Request<'a>,
    pub(crate) payer: &'a Payer,
    /// `None` for a dry run.
    pub(crate) gang: Option<GangId>,
    /// How many victims of the order at hand are lifted.
    pub(crate) lifted: usize,
    /// How many tasks of each gang are.
    pub(crate) absent: HashMap<GangId, u32>,
}

impl Stage<'_> {
    pub(super) fn running(&self) -> u32 {
        self.gang.map_or(0, |gang| self.gangs[gang].present())
    }

    pub(super) fn entitlement(&self) -> Entitlement {
        self.request.spec.info.entitlement()
    }

    /// The part that is hardest to find room for: bound by the topology, and with the most devices.
    pub(super) fn main_part(&self, demand: &Demand) -> usize {
        let useful = demand.useful(&demand.all_units());
        let weight = |part: &usize| {
            let at = demand.kind_at(*part);
            let shape = &self.shapes[demand.parts[*part].shape];
            let size = self.accounts.dominant_share(shape.task.needs().requests()) * f64::from(useful[at]);
            (useful[at] > 0, !demand.kinds[at].is_anywhere, shape.footprint.devices, size.to_bits())
        };
        (0..demand.parts.len()).max_by_key(weight).unwrap_or(0)
    }

    pub(super) fn least(&self, demand: &Demand) -> Amounts {
        demand.least(self.shapes, &self.accounts.dimensions)
    }

    /// The nodes that some filter calls "not now", and none "never".
    pub(super) fn doubtful_nodes(&self, demand: &Demand) -> NodeSet {
        let mut doubtful = NodeSet::new();
        for shape in demand.parts.iter().map(|part| part.shape) {
            doubtful.union_with(
                &self.shapes.hopeful_nodes(shape, self.nodes).without(&self.shapes[shape].eligible),
            );
        }
        doubtful
    }

    pub(super) fn guard_refusal(&mut self, tasks: &[PlacedTask]) -> Option<NoEviction> {
        let (plugin, cause) =
            self.plugins.guard_refusal(&self.nodes.store, &self.request.spec.info, tasks)?;
        Some(NoEviction::Guarded { plugin: self.plugins.name(plugin), cause })
    }

    pub(super) fn tell_guards(&mut self, tasks: &[PlacedTask], is_chosen: bool) {
        self.plugins.tell_guards(&self.nodes.store, tasks, is_chosen);
    }

    /// Takes tasks of a running gang off the nodes and the accounts, or puts them back.
    pub(super) fn shift(&mut self, gang: GangId, tasks: &[PlacedTask], is_back: bool) {
        self.nodes.pretend(tasks, is_back, self.plugins);
        let (entry, sign) = (&self.gangs[gang], if is_back { 1 } else { -1 });
        let Some(payer) = self.accounts.payer(&entry.spec.info, false) else { return };
        let promised = entry.promise.as_ref().map_or(0, |tasks| tasks.len() as u32);
        let running = promised + entry.running_count();
        let absent = self.absent.entry(gang).or_default();
        let was_gone = *absent == running;
        *absent = absent.wrapping_add_signed(-sign * tasks.len() as i32);
        let gangs = i32::from(was_gone) - i32::from(*absent == running);
        self.accounts.pretend(&payer, &self.nodes.cost(tasks, &self.accounts.dimensions), sign.into(), gangs);
        for task in tasks.iter().filter(|task| !self.nodes.store.uncordoned().contains(Seat::of(task).node)) {
            self.accounts.pretend_total(
                &self.nodes.cost(std::slice::from_ref(task), &self.accounts.dimensions),
                sign.into(),
            );
        }
    }

    /// Runs `work` as if draining tasks had gone, with the time by which they should have.
    pub(super) fn after_drains<T>(&mut self, work: impl FnOnce(&mut Self, Option<Time>) -> T) -> T {
        let (tasks, until) = self.nodes.leaving(self.plugins.now).unzip();
        let tasks = tasks.unwrap_or_default();
        let shift = |stage: &mut Self, sign: i128| {
            stage.nodes.pretend(&tasks, sign < 0, stage.plugins);
            stage.accounts.pretend_total(&stage.nodes.cost(&tasks, &stage.accounts.dimensions), sign);
        };
        shift(self, 1);
        let result = work(self, until);
        shift(self, -1);
        result
    }

    /// Leaves the first so many victims of an order lifted.
    pub(super) fn lift_to(&mut self, victims: &Victims, order: &[u32], count: usize) {
        let (from, to, is_back) = (self.lifted.min(count), self.lifted.max(count), count < self.lifted);
        order[from..to]
            .iter()
            .for_each(|victim| self.shift(victims[*victim].gang, &victims[*victim].tasks, is_back));
        self.lifted = count;
    }

    /// A placement with the first so many victims gone. `keys` open nodes that a filter calls "not now".
    pub(super) fn place_without(
        &mut self,
        victims: &Victims,
        order: &[u32],
        count: usize,
        demand: &Demand,
        keys: &HashMap<NodeId, Vec<u32>>,
    ) -> Option<Vec<PlacedTask>> {
        self.lift_to(victims, order, count);
        let mut demand = Cow::Borrowed(demand);
        if !keys.is_empty() {
            let gone: HashSet<u32> = order[..count].iter().copied().collect();
            let open = keys.iter().filter(|(_, key)| key.iter().all(|victim| gone.contains(victim)));
            let open: NodeSet = open.map(|(node, _)| *node).collect();
            demand
                .to_mut()
                .parts
                .iter_mut()
                .for_each(|part| part.shape = self.shapes.widened(part.shape, &open, self.nodes));
        }
        let mut search = LimitedSearch {
            nodes: self.nodes,
            shapes: self.shapes,
            plugins: self.plugins,
            accounts: self.accounts,
            request: Request { demand: &demand, ..self.request },
            payer: Some(self.payer).filter(|payer| self.accounts.is_limited(payer)),
            step: u32::MAX,
            keeps: false,
        };
        search.run().ok()
    }

    /// A placement with as few of the first victims gone as will do, and at least `fewest`. They stay lifted.
    pub(super) fn place_with_fewest(
        &mut self,
        victims: &Victims,
        order: &[u32],
        fewest: usize,
        demand: &Demand,
        keys: &HashMap<NodeId, Vec<u32>>,
    ) -> Option<Vec<PlacedTask>> {
        let (mut low, mut stride) = (fewest, 1);
        let (mut high, mut found) = loop {
            let count = (low <= order.len()).then(|| order.len().min(low + stride - 1))?;
            match self.place_without(victims, order, count, demand, keys) {
                Some(tasks) => break (count, tasks),
                None => (low, stride) = (count + 1, stride * 2),
            }
        };
        while low < high {
            let middle = low.midpoint(high);
            match self.place_without(victims, order, middle, demand, keys) {
                Some(tasks) => (high, found) = (middle, tasks),
                None => low = middle + 1,
            }
        }
        self.lift_to(victims, order, high);
        Some(found)
    }
}
