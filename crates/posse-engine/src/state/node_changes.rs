//! Nodes that come, change and go, and the foreign tasks on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use posse_model::cluster::{PlacedTask, PlacementId, Seat};
use posse_model::spec::{GangSpec, TaskKey};
use posse_model::{Name, Node, NodeId};

use super::Record;
use crate::api::change::FOREIGN_TASK;
use crate::api::{EventKind, ReleaseCause, Running};
use crate::ids::GangId;

impl Record {
    pub(super) fn put_node(&mut self, node: Arc<Node>) {
        let (name, store) = (node.name().clone(), &self.nodes.store);
        let before = store.find(&name).map(|id| (id, store.topology().home(id)));
        if let Some((id, _)) = before {
            if *store.node(id) == *node {
                return;
            }
            self.promised_on(id).into_iter().for_each(|gang| self.touch(gang));
        }
        let pool = self.nodes.pools.config.of_node(&node);
        // What runs there is charged to the node's new pool.
        let moving = before.filter(|(id, _)| self.nodes.pools.of(*id) != pool);
        let moving: Vec<_> = moving.into_iter().flat_map(|(id, _)| self.tasks_by_gang(id)).collect();
        moving.iter().for_each(|(gang, tasks)| self.charge(*gang, tasks, -1));
        let resources = self.nodes.store.resource_count();
        let id = self.nodes.put_node(node);
        self.needs_recount |= self.nodes.store.resource_count() != resources;
        moving.iter().for_each(|(gang, tasks)| self.charge(*gang, tasks, 1));
        if !moving.is_empty() || before.is_some_and(|(_, home)| home != self.nodes.store.topology().home(id))
        {
            self.tasks_by_gang(id).for_each(|(gang, _)| self.touch(gang));
        }
        self.announce_in_order(EventKind::NodeUpdated { node: name });
    }

    pub(super) fn remove_node(&mut self, name: Name) {
        let Some(id) = self.nodes.store.find(&name) else { return };
        for gang in self.promised_on(id) {
            self.break_promise(gang);
            self.tell_queue(gang);
        }
        let draining = self
            .nodes
            .store
            .tasks_on(id)
            .iter()
            .filter(|task| !task.is_foreign() && !self.nodes.is_charged(task));
        let owners = |name: &Name| self.find(name).into_iter().chain(self.forgotten_as(name));
        for gang in draining.flat_map(|task| owners(task.gang().name())).collect::<Vec<_>>() {
            self.release_drained(gang, |task| Seat::of(task).node == id);
        }
        for (gang, tasks) in self.tasks_by_gang(id) {
            self.release(gang, tasks, ReleaseCause::NodeLost);
        }
        for foreign in self.nodes.store.tasks_on(id).to_vec().iter().rev() {
            self.remove_foreign(foreign.gang().name());
        }
        self.nodes.remove_node(id);
        self.announce_in_order(EventKind::NodeRemoved { node: name });
    }

    pub(super) fn put_foreign(&mut self, spec: &GangSpec, running: &Running) {
        let is_same = |known: &&PlacedTask| running.describes(known) && ***known == spec.task(FOREIGN_TASK);
        if let Some(known) = self.foreign.get(spec.info.name()).filter(is_same) {
            return self.nodes.set_draining(known, running.stops_by);
        }
        self.remove_foreign(spec.info.name());
        if let Some(seat) = self.seat(spec, FOREIGN_TASK, running, PlacementId(0)) {
            let task = PlacedTask::from(Seat { is_foreign: true, ..seat });
            self.nodes.add_task(&task);
            self.nodes.set_draining(&task, running.stops_by);
            self.foreign.insert(spec.info.name().clone(), task.clone());
            self.announce_in_order(EventKind::ForeignAdded { task });
        }
    }

    pub(super) fn remove_foreign(&mut self, name: &str) {
        if let Some(task) = self.foreign.remove(name) {
            self.nodes.remove_task(&task);
            self.nodes.set_draining(&task, None);
            self.announce_in_order(EventKind::ForeignRemoved { task });
        }
    }

    /// A seat where the host says that a task runs. It comes before anything that was promised there.
    pub(super) fn seat(
        &mut self,
        spec: &GangSpec,
        key: TaskKey,
        running: &Running,
        placement: PlacementId,
    ) -> Option<Seat> {
        let node = self.nodes.store.find(&running.node)?;
        self.promised_on(node).into_iter().for_each(|gang| self.touch(gang));
        let (task, store) = (spec.task(key), &self.nodes.store);
        let devices = match running.devices.is_empty() {
            true => store.pick_devices(node, &store.footprint(task.needs().requests())),
            false => running.devices.clone(),
        };
        Some(Seat { task, key, node, node_name: running.node.clone(), devices, placement, is_foreign: false })
    }

    fn promised_on(&self, node: NodeId) -> Vec<GangId> {
        let is_promised = |gang: &GangId| {
            self.gangs[*gang].promise.iter().flatten().any(|task| Seat::of(task).node == node)
        };
        self.tasks_by_gang(node).map(|(gang, _)| gang).filter(is_promised).collect()
    }

    /// The gangs with tasks on a node, in the order of submission.
    fn tasks_by_gang(&self, node: NodeId) -> impl Iterator<Item = (GangId, Vec<PlacedTask>)> + use<> {
        let mut gangs: BTreeMap<u64, (GangId, Vec<PlacedTask>)> = BTreeMap::new();
        for task in self.nodes.store.tasks_on(node).iter().filter(|task| self.nodes.is_charged(task)) {
            if let Some(id) = self.find(task.gang().name()) {
                gangs.entry(self.gangs[id].sequence).or_insert((id, Vec::new())).1.push(task.clone());
            }
        }
        gangs.into_values()
    }
}
