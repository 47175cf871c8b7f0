//! Counts what keeps a part's tasks off each node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use posse_model::{Cause, Name, NodeId, NodeSet, Quantity};

use super::Search;
use crate::api::Obstacle;
use crate::plugins::PluginId;
use crate::state::{ClaimKind, Nodes};

const LIMITED: &str = "limited by";

/// Nodes by what is in the way.
#[derive(Default)]
pub(super) struct ObstacleCounts {
    /// The nodes that have room for a task.
    pub(super) fitting: Vec<NodeId>,
    counts: BTreeMap<(Cause, Option<PluginId>), u32>,
    /// Resources that nothing has taken, with the nodes that are too small in them for more tasks.
    ceilings: Vec<(Name, usize)>,
}

impl ObstacleCounts {
    /// Counts the `ceilings` as obstacles too. A reason needs them to name a resource, and a table does not.
    pub(super) fn add_ceilings(&mut self) {
        for (resource, nodes) in std::mem::take(&mut self.ceilings) {
            self.add(None, Cause::new(LIMITED).detail(&resource), nodes);
        }
    }

    pub(super) fn add(&mut self, plugin: Option<PluginId>, cause: Cause, nodes: usize) {
        if nodes > 0 {
            *self.counts.entry((cause, plugin)).or_default() += nodes as u32;
        }
    }
}

impl Search<'_> {
    pub(super) fn obstacles(&self, tally: ObstacleCounts) -> Vec<Obstacle> {
        let obstacle = |((cause, plugin), nodes): ((Cause, Option<PluginId>), u32)| Obstacle {
            plugin: plugin.map(|plugin| self.trial.plugins.name(plugin)),
            cause,
            nodes,
        };
        let mut obstacles: Vec<Obstacle> = tally.counts.into_iter().map(obstacle).collect();
        obstacles.sort_by_key(|obstacle| Reverse(obstacle.nodes));
        obstacles
    }

    /// Goes through the stages that a node must pass. Each stage sees only the nodes that passed the ones before.
    pub(super) fn tally(&mut self, part: usize, mut nodes: Vec<NodeId>) -> ObstacleCounts {
        let mut tally = ObstacleCounts::default();
        let (shape, store) = (&self.trial.shapes[self.demand.parts[part].shape], &self.trial.nodes.store);
        let not_ready = nodes
            .extract_if(.., |node| !store.uncordoned().contains(*node) && !store.node(*node).is_ready())
            .count();
        tally.add(None, Cause::new("not ready"), not_ready);
        tally.add(
            None,
            Cause::new("cordoned"),
            nodes.extract_if(.., |node| !store.uncordoned().contains(*node)).count(),
        );
        let Nodes { maintenance, hidden, .. } = &*self.trial.nodes;
        let serviced = nodes.extract_if(.., |node| maintenance.under_way.contains(*node)).count();
        tally.add(None, Cause::new("in maintenance"), serviced);
        for stage in &shape.stages {
            let entries = || stage.iter().map(|id| &self.trial.shapes.cache[*id]);
            for entry in entries() {
                for (cause, refused) in entry
                    .verdicts
                    .refusals()
                    .filter_map(|(verdict, refused)| Some((verdict.cause()?, refused)))
                {
                    let is_refused =
                        |node: &&NodeId| refused.contains(**node) && entry.judged.contains(**node);
                    tally.add(Some(entry.plugin), cause.clone(), nodes.iter().filter(is_refused).count());
                }
            }
            nodes.retain(|node| {
                !entries()
                    .any(|entry| entry.verdicts.refused().contains(*node) && entry.judged.contains(*node))
            });
        }
        if let Some(pool) = shape.pool {
            let pools = &self.trial.nodes.pools;
            let cause = match pools.config.name(pool) {
                Some(name) => Cause::new("outside pool").detail(name),
                None => Cause::new("in a pool"),
            };
            tally.add(None, cause, nodes.extract_if(.., |node| pools.of(*node) != pool).count());
        }
        tally.add(
            None,
            Cause::new("not judged yet"),
            nodes.extract_if(.., |node| !shape.eligible.contains(*node)).count(),
        );
        for (plugin, verdicts) in self.request.excluded {
            for (cause, refused) in
                verdicts.refusals().filter_map(|(verdict, refused)| Some((verdict.cause()?, refused)))
            {
                tally.add(
                    Some(*plugin),
                    cause.clone(),
                    nodes.extract_if(.., |node| refused.contains(*node)).count(),
                );
            }
        }
        let due = nodes.extract_if(.., |node| !maintenance.is_empty() && hidden.contains(*node)).count();
        tally.add(None, Cause::new("due for maintenance before it would end"), due);
        for node in nodes.extract_if(.., |node| store.is_overfull(*node)) {
            // A taker's room is promised while its victims still hold it.
            let mut draining = self.trial.claims.on(node, ClaimKind::Drain);
            let code = if draining.any(|(_, task)| !task.is_foreign()) {
                "being cleared of victims"
            } else {
                "overfull"
            };
            tally.add(None, Cause::new(code), 1);
        }
        if self.trial.claims.all(ClaimKind::Drain).next().is_some() {
            // These count for the resource that they lack too. On a copy of the cluster that is empty, nothing drains.
            let is_stuck = |node: &&NodeId| {
                shape.view().slots(**node) == 0
                    && !store.tasks_on(**node).is_empty()
                    && self.trial.claims.is_overdue_on(**node, self.trial.now)
            };
            tally.add(
                None,
                Cause::new("with tasks whose release is overdue"),
                nodes.iter().filter(is_stuck).count(),
            );
        }
        // The nodes whose named devices are in the way. What those count as is not named a second time.
        let mut explained = NodeSet::new();
        if shape.footprint.seeks_named_devices() {
            nodes.retain(|node| {
                let has_room = shape.view().slots(*node) > 0;
                let may_lack = !has_room || shape.footprint.seeks_networked_devices();
                let Some(cause) = may_lack.then(|| store.device_obstacle(*node, &shape.footprint)).flatten()
                else {
                    return true;
                };
                tally.add(None, cause, 1);
                explained.set(*node, true);
                !has_room
            });
        }
        if self.can_be_refused {
            nodes.retain(|node| {
                let has_room = shape.view().slots(*node) > 0;
                let refusal = has_room
                    .then(|| self.trial.plugins.ledger_refusal(shape.plugins, store, &shape.task, *node))
                    .flatten();
                refusal.map(|(plugin, cause)| tally.add(Some(plugin), cause, 1)).is_none()
            });
        }
        tally.fitting = nodes.iter().copied().filter(|node| shape.view().slots(*node) > 0).collect();
        let kind = self.kind_of(part);
        if let Some(level) = self.level(kind.depth) {
            let is_cramped = |node: &mut NodeId| {
                let domain = store.topology().domain_of(*node, kind.depth);
                shape.view().slots(*node) > 0
                    && domain.is_some_and(|domain| self.unit_room(kind, domain) == 0)
            };
            tally.add(
                None,
                Cause::new("with no room for a subgroup in their").detail(&level),
                nodes.extract_if(.., is_cramped).count(),
            );
        }
        let requests = shape.task.needs().requests();
        for ((name, _), (resource, amount)) in requests.iter().zip(shape.footprint.amounts()) {
            let plain = shape.task.needs().plain_requests();
            let is_device = plain.devices().is_some_and(|(device, _)| device == name);
            let (column, mut insufficient, mut limiting, mut unused) = (store.column(name), 0, 0, 0);
            for node in &nodes {
                let is_named = shape.footprint.seeks_named_devices()
                    && (store.node(*node).provides(name) || plain.get(name) == Quantity::ZERO);
                if is_named && explained.contains(*node) {
                    continue;
                }
                let (slots, free) = (i64::from(shape.view().slots(*node)), store.free(*node, resource));
                let binds = free < amount.saturating_mul(slots + 1)
                    || (is_device
                        && !is_named
                        && i64::from(shape.footprint.device_slots(store.free_devices(*node))) <= slots);
                let count = match slots {
                    0 => &mut insufficient,
                    _ if free < column.capacity(*node).thousandths() => &mut limiting,
                    _ => &mut unused,
                };
                *count += usize::from(binds);
            }
            tally.add(None, Cause::new("insufficient").detail(name), insufficient);
            tally.add(None, Cause::new(LIMITED).detail(name), limiting);
            if insufficient + limiting == 0 {
                tally.ceilings.push((name.clone(), unused));
            }
        }
        tally
    }
}
