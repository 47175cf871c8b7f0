//! posse's configuration: the file's, with the cluster's topology and queues on top.

use std::collections::BTreeMap;

use posse::{Builder, Change, Config, Name, Queue, QueueState};
use posse_model::config::Settings;

use super::agenda::Agenda;
use crate::objects::{Kind, Reference};
use crate::plugins;
use crate::translate::topology::Topology;
use crate::translate::{node, queues};
use crate::world::World;

/// The ending of the closed leaf that keeps counting what ran in a queue before that had children.
const LEFTOVER: &str = "/running";

pub(super) struct Setup {
    /// It has everything but the configuration.
    pub(super) builder: Builder,
    /// The configuration file's.
    pub(super) base: Config,
    /// As posse has it.
    pub(super) config: Config,
    /// The queues of that which do not come from the file alone.
    queues: BTreeMap<Name, Queue>,
}

impl Setup {
    pub(super) fn new(builder: Builder, base: Config) -> Self {
        Self { builder, config: base.clone(), base, queues: BTreeMap::new() }
    }

    pub(super) fn settings(&self) -> &Settings {
        Settings::of(&self.config)
    }

    pub(super) fn queue_names(&self) -> impl Iterator<Item = &Name> {
        self.settings().queues.iter().map(|(name, _)| name)
    }

    pub(super) fn work_out_topology(&self, world: &mut World, agenda: &mut Agenda) {
        let mut complaints = Vec::new();
        world.topology = match self.base.levels() {
            [] => Topology::of_hyper_nodes(world.hyper_nodes.values(), &mut complaints),
            levels => {
                let cause = "HyperNodes are not used, since the configuration has topology levels";
                let first = world.hyper_nodes.values().next();
                complaints.extend(
                    first.map(|hyper| (Reference::to(Kind::HyperNode, &hyper.metadata), cause.into())),
                );
                Topology::of_labels(levels)
            }
        };
        complaints.into_iter().for_each(|complaint| agenda.complain(complaint));
        agenda.dirty.nodes.extend(world.nodes.keys().map(|node| (node.clone(), true)));
        agenda.dirty.all_gangs = true;
    }

    /// Works the whole configuration out anew, for a start or a reload.
    pub(super) fn rebuild(&mut self, world: &World, agenda: &mut Agenda) {
        self.queues = self.translate_queues(world, agenda);
        let config = plugins::NAMES
            .into_iter()
            .fold(self.base.clone().topology(world.topology.levels()), Config::plugin);
        let templates = Settings::of(&self.base).node_templates.iter();
        let config = templates
            .fold(config, |config, (name, of)| config.node_template(name, node::template(of.clone())));
        self.config =
            self.queues.iter().fold(config, |config, (name, queue)| config.queue(name, queue.clone()));
        (agenda.dirty.queues, agenda.dirty.all_gangs) = (false, true);
    }

    /// Tells posse how the queues have changed. The gangs that need a leftover queue make it again.
    pub(super) fn plan_queues(&mut self, world: &World, agenda: &mut Agenda) {
        let queues = self.translate_queues(world, agenda);
        let gone: Vec<Name> =
            self.queues.keys().filter(|name| !queues.contains_key(*name)).cloned().collect();
        gone.iter().for_each(|name| self.set_queue(name, self.base.find_queue(name), agenda));
        for (name, queue) in &queues {
            if self.queues.get(name) != Some(queue) {
                self.set_queue(name, Some(queue.clone()), agenda);
            }
        }
        self.queues = queues;
        // A gang's queue may have come or gone, or may have children or node groups now.
        agenda.dirty.all_gangs = true;
    }

    /// The leaf for the running gangs of a queue that has children. `None` if it has none.
    pub(super) fn leftover(&mut self, parent: &Name, world: &World, agenda: &mut Agenda) -> Option<Name> {
        let all = &self.settings().queues;
        if all.get(parent).is_none() || all.check_leaf(parent).is_ok() {
            return None;
        }
        let name = Name::from(format!("{parent}{LEFTOVER}"));
        if !self.queues.contains_key(&name) {
            let is_reclaimable =
                world.queues.get(parent).is_none_or(|object| object.spec.reclaimable != Some(false));
            let queue = Queue::default().parent(parent).state(QueueState::Closed).reclaimable(is_reclaimable);
            self.set_queue(&name, Some(queue.clone()), agenda);
            self.queues.insert(name.clone(), queue);
        }
        Some(name)
    }

    fn set_queue(&mut self, name: &Name, queue: Option<Queue>, agenda: &mut Agenda) {
        let (before, change) =
            (std::mem::take(&mut self.config), queue.clone().map(|queue| Change::upsert_queue(name, queue)));
        agenda.changes.push(change.unwrap_or_else(|| Change::remove_queue(name)));
        self.config = match queue {
            Some(queue) => before.queue(name, queue),
            None => before.without_queue(name),
        };
    }

    fn translate_queues(&self, world: &World, agenda: &mut Agenda) -> BTreeMap<Name, Queue> {
        let mut complaints = Vec::new();
        let queues = queues::translate(&self.builder, &self.base, &world.queues, &mut complaints);
        complaints.into_iter().for_each(|complaint| agenda.complain(complaint));
        queues
    }
}
