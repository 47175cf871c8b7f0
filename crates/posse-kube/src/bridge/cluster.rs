//! Tells posse of the topology, the nodes, the queues and the disruption budgets.

use posse::{Change, Config, Invalid, Name};

use super::Bridge;
use crate::objects::{Amounts, Kind, Reference};
use crate::translate::topology::Topology;
use crate::translate::{node, queues};

#[derive(Default)]
pub(super) struct KnownNode {
    is_overused: bool,
    /// The number of the latest event after which what was placed there may no longer fit.
    pub(super) changed: u64,
}

impl Bridge {
    pub(super) fn work_out_topology(&mut self) {
        if !std::mem::take(&mut self.dirty.topology) {
            return;
        }
        let mut complaints = Vec::new();
        self.topology = match self.base.levels() {
            [] => Topology::of_hyper_nodes(self.world.hyper_nodes.values(), &mut complaints),
            levels => {
                let first = self.world.hyper_nodes.values().next();
                let cause = "HyperNodes are not used, since the configuration has topology levels";
                complaints.extend(
                    first.map(|hyper| (Reference::to(Kind::HyperNode, &hyper.metadata), cause.into())),
                );
                Topology::of_labels(levels)
            }
        };
        complaints.into_iter().for_each(|complaint| self.complain(complaint));
        self.dirty.nodes.extend(self.world.nodes.keys().map(|node| (node.clone(), true)));
        self.dirty.gangs.extend(self.groups.keys().cloned());
    }

    pub(super) fn plan_nodes(&mut self) {
        self.just_changed = self.dirty.nodes.keys().cloned().collect();
        for (name, is_changed) in std::mem::take(&mut self.dirty.nodes) {
            let (pods, mut used) = (self.pods_on.get(&name).into_iter().flatten(), Amounts::default());
            let objects = pods.clone().filter_map(|key| Some(&self.pods.get(key)?.object));
            objects.filter(|pod| !pod.has_ended()).for_each(|pod| used.add(&pod.requests));
            let (object, known) = (self.world.nodes.get(&name), self.nodes.get(&name));
            let is_overused = object.is_some_and(|object| node::is_overused(object, &used));
            if !(is_changed || is_overused || known.is_some_and(|known| known.is_overused)) {
                continue;
            }
            let node = object
                .map(|object| node::translate(object, &used, &self.topology, self.cordon_tolerators == 0));
            let refusal = node.as_ref().and_then(|node| node.check().err());
            let node = node.filter(|_| refusal.is_none());
            if node.is_some() != known.is_some() {
                self.dirty.pods.extend(pods.cloned());
            }
            if let Some(node) = node {
                self.changes.push(Change::upsert_node(node));
                self.nodes.entry(name.clone()).or_default().is_overused = is_overused;
            } else if self.nodes.remove(&name).is_some() {
                self.changes.push(Change::remove_node(&name));
            }
            if let Some(invalid) = refusal {
                self.refuse_node(&name, &invalid);
            }
        }
    }

    /// Leaves a node out until it changes. False if there is no such node.
    pub(super) fn refuse_node(&mut self, name: &Name, invalid: &Invalid) -> bool {
        let Some(node) = self.world.nodes.remove(name) else { return false };
        self.complain((Reference::to(Kind::Node, &node.metadata), invalid.to_string()));
        true
    }

    pub(super) fn plan_queues(&mut self, config: &mut Config) {
        if !std::mem::take(&mut self.dirty.queues) {
            return;
        }
        let mut complaints = Vec::new();
        let queues = queues::translate(&self.builder, &self.base, &self.world.queues, &mut complaints);
        complaints.into_iter().for_each(|complaint| self.complain(complaint));
        let gone = self.queues.keys().filter(|name| !queues.contains_key(*name));
        let changed = queues.iter().filter(|(name, queue)| self.queues.get(*name) != Some(queue));
        let changed = changed.map(|(name, queue)| (name, Some(queue.clone())));
        for (name, queue) in gone.map(|name| (name, self.base.find_queue(name))).chain(changed) {
            let before = std::mem::take(config);
            let (change, after) = match queue {
                Some(queue) => (Change::upsert_queue(name, queue.clone()), before.queue(name, queue)),
                None => (Change::remove_queue(name), before.without_queue(name)),
            };
            self.changes.push(change);
            *config = after;
        }
        self.queues = queues;
        // A gang's queue may have come or gone, or may have children or node groups now.
        self.dirty.gangs.extend(self.groups.keys().cloned());
        self.groups.values_mut().for_each(|group| group.is_checked = false);
    }

    pub(super) fn plan_budgets(&mut self) {
        for key in std::mem::take(&mut self.dirty.budgets) {
            self.changes.push(match self.world.budgets.get(&key) {
                // The API server refuses evictions until the count is for the spec as it is.
                Some(budget) if budget.status.observed_generation < budget.metadata.generation => {
                    Change::set_budget(key, 0)
                }
                Some(budget) => {
                    Change::set_budget(key, budget.status.disruptions_allowed.max(0).unsigned_abs())
                }
                None => Change::remove_budget(key),
            });
        }
    }
}
