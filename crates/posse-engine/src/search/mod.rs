//! Finds nodes for one demand. It knows only room, and [`limits`] holds what it finds against the queues.

mod budget;
mod choose;
pub(crate) mod demand;
mod diagnose;
mod exact;
mod fill;
mod likeness;
pub(crate) mod limits;
mod mix;
mod neighbourhoods;
mod node_table;
mod pack;
mod room;
mod tally;

use std::cmp::Reverse;

use posse_model::cluster::{DeviceAsk, DevicePick, DomainId, Footprint, PlacedTask, PlacementId, Seat};
use posse_model::spec::{GangSpec, TaskKey};
use posse_model::{NodeId, TaskInfo};
use posse_plugin::Verdicts;
use smallvec::{SmallVec, smallvec};

use crate::index::Shape;
use crate::plugins::{PluginId, PluginSet};
use crate::search::demand::{Demand, Picks};
use crate::trial::Trial;
use budget::Budget;

/// Units by kind.
pub(crate) type Units = SmallVec<[u32; 4]>;

/// How many replicas a group holds, and in how few preferred domains. Greater is better.
pub(crate) type Worth = (u32, Reverse<u32>);

/// Where the tasks that topology binds may go. With `None`, only those that may run anywhere are placed.
type Scope = Option<DomainId>;

/// One task of a layout. A layout lists whole units, one after another.
#[derive(Clone, Debug)]
struct Spot {
    part: usize,
    node: NodeId,
    devices: DevicePick,
}

/// The gang that a search is for.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) spec: &'a GangSpec,
    pub(crate) demand: &'a Demand,
    pub(crate) picks: &'a Picks,
    pub(crate) placement: PlacementId,
    /// The nodes that confirms have refused to it.
    pub(crate) excluded: &'a [(PluginId, Verdicts)],
}

/// One search for room. It places tasks in a trial of its own.
pub(crate) struct Search<'a> {
    trial: Trial<'a>,
    request: Request<'a>,
    demand: &'a Demand,
    /// The part of each task that the trial has placed.
    parts: SmallVec<[u16; 8]>,
    /// How many tasks of each part are on trial.
    taken: SmallVec<[u32; 4]>,
    /// The kinds, hardest to place first.
    order: SmallVec<[usize; 4]>,
    /// The part by which groups are judged: that of the hardest kind which topology binds.
    main: usize,
    /// The plugins that have a say on any part.
    involved: PluginSet,
    /// Whether a node with room may still refuse a task: for a ledger's sake, or because a networked device is taken.
    can_be_refused: bool,
    /// Whether a task's choice of named devices can cost the next its room.
    seeks_named_devices: bool,
    budget: Budget,
    pub(crate) gave_up: bool,
    /// How good the group is that was found.
    pub(crate) worth: Worth,
}

impl<'a> Search<'a> {
    pub(crate) fn new(trial: &'a mut Trial<'_>, request: Request<'a>) -> Self {
        let (demand, mut trial) = (request.demand, trial.nested());
        request
            .excluded
            .iter()
            .flat_map(|(_, verdicts)| verdicts.refused().iter())
            .for_each(|node| trial.hide(node));
        trial.shapes.begin_search(&trial.nodes.store);
        demand.parts.iter().for_each(|part| trial.shapes.open_view(part.shape, &trial.nodes, trial.plugins));
        let involved = demand.plugins(trial.shapes);
        let footprints = || demand.parts.iter().map(|part| &trial.shapes[part.shape].footprint);
        let seeks_named_devices = footprints().any(Footprint::seeks_named_devices);
        let mut search = Self {
            can_be_refused: !(involved & trial.plugins.kinds.ledgers).is_empty()
                || (seeks_named_devices && footprints().any(Footprint::seeks_networked_devices)),
            seeks_named_devices,
            budget: Budget::new(),
            taken: smallvec![0; demand.parts.len()],
            order: (0..demand.kinds.len()).collect(),
            trial,
            request,
            demand,
            parts: SmallVec::new(),
            main: 0,
            involved,
            gave_up: false,
            worth: Worth::default(),
        };
        if demand.kinds.len() > 1 {
            search.order_kinds();
        }
        search
    }

    /// A plugin that failed during the search and cannot be done without. What was found is then void.
    pub(crate) fn broken_plugin(&self) -> Option<PluginId> {
        (self.involved
            & self.trial.plugins.not_up()
            & !self.trial.plugins.kinds.ignorable
            & self.trial.plugins.kinds.called_on_placing)
            .next()
    }

    /// Ends the search, and returns the tasks that it found room for.
    pub(crate) fn into_tasks(mut self) -> Vec<PlacedTask> {
        self.trial.take_placed()
    }

    #[inline]
    fn shape(&self, part: usize) -> &Shape {
        &self.trial.shapes[self.demand.parts[part].shape]
    }

    #[inline]
    fn next_task(&self, part: usize) -> (TaskKey, TaskInfo) {
        let key = TaskKey {
            role: self.demand.parts[part].role,
            index: self.request.picks.indices[part].nth(self.taken[part]),
        };
        (key, self.request.spec.task(key))
    }

    /// How many whole units of each kind are on trial.
    #[inline]
    pub(crate) fn units(&self) -> Units {
        let mut units = Units::new();
        for first_part in self.demand.kinds.iter().map(|kind| kind.parts.start) {
            units.push(self.taken[first_part] / self.demand.parts[first_part].count);
        }
        units
    }

    /// Brings every part's room up to date.
    #[inline]
    fn refresh(&mut self) {
        self.demand.parts.iter().for_each(|part| self.trial.shapes[part.shape].refresh(&self.trial.nodes));
    }

    /// Puts the part's next task on a node that has room for it, unless it is refused.
    fn take(&mut self, part: usize, node: NodeId, devices: Option<&DevicePick>) -> bool {
        let (key, task) = self.next_task(part);
        let (shape, store) = (&self.trial.shapes[self.demand.parts[part].shape], &self.trial.nodes.store);
        if self.can_be_refused
            && self.trial.plugins.ledger_refusal(shape.plugins, store, &task, node).is_some()
        {
            return false;
        }
        let picked = devices.cloned().or_else(|| {
            let mut pick = store.pick_devices(node, &shape.footprint)?;
            if let (DeviceAsk::Share(share), [device]) = (shape.footprint.devices, &mut pick.devices[..]) {
                *device = self
                    .trial
                    .plugins
                    .choose_device(shape.plugins, store, &task, node, share)
                    .unwrap_or(*device);
            }
            Some(pick)
        });
        let Some(DevicePick { devices, grants }) = picked else { return false };
        let (node_name, placement) = (store.node(node).name().clone(), self.request.placement);
        let task = PlacedTask::from(Seat {
            task,
            key,
            node,
            node_name,
            devices,
            grants,
            placement,
            is_foreign: false,
        });
        self.trial.place(task, self.demand.parts[part].shape);
        self.parts.push(part as u16);
        self.taken[part] += 1;
        true
    }

    /// Takes tasks off their nodes until only the first `count` are left.
    fn undo_to(&mut self, count: usize) {
        self.trial.unplace_to(count);
        self.parts.drain(count..).for_each(|part| self.taken[usize::from(part)] -= 1);
    }

    fn start_over(&mut self) {
        self.undo_to(0);
        self.refresh();
    }

    fn layout(&self) -> Vec<Spot> {
        let spot = |(task, part): (&PlacedTask, &u16)| {
            let seat = Seat::of(task);
            Spot { part: usize::from(*part), node: seat.node, devices: seat.pick() }
        };
        self.trial.placed().iter().zip(&self.parts).map(spot).collect()
    }

    /// Places a layout. The tasks that already agree with it stay.
    fn apply(&mut self, layout: &[Spot]) -> bool {
        let agrees = |((task, part), spot): &((&PlacedTask, &u16), &Spot)| {
            let seat = Seat::of(task);
            (usize::from(**part), seat.node, &seat.devices, &seat.grants)
                == (spot.part, spot.node, &spot.devices.devices, &spot.devices.grants)
        };
        let kept = self.trial.placed().iter().zip(&self.parts).zip(layout).take_while(agrees).count();
        self.undo_to(kept);
        layout[kept..].iter().all(|spot| self.take(spot.part, spot.node, Some(&spot.devices)))
    }
}
