//! Nodes that come, change and go, and the foreign tasks on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use posse_model::cluster::{PlacedTask, PlacementId, Seat, Store};
use posse_model::spec::GangSpec;
use posse_model::{Name, Node, NodeId, Time};

use super::{adoption, gangs};
use crate::api::change::{FOREIGN_TASK, NodeEdit};
use crate::api::{EventKind, ReleaseCause, Running};
use crate::ids::GangId;
use crate::state::claims::{Claim, Drain, Terms};
use crate::state::{ClaimKind, Record, charges, drains, promises, reservations, retries};

pub(super) fn put(record: &mut Record, node: Arc<Node>) {
    let (name, store) = (node.name().clone(), &record.nodes.store);
    let before = store.find(&name).map(|id| (id, store.topology().home(id)));
    // What is charged there moves to the node's new pool.
    let mut moving = Vec::new();
    if let Some((id, _)) = before {
        if *store.node(id) == *node {
            return;
        }
        record
            .claims
            .owners_on(id, ClaimKind::Promise)
            .into_iter()
            .for_each(|gang| promises::unsettle(record, gang));
        if record.nodes.pools.of(id) != record.nodes.pools.config.of_node(&node) {
            moving = charged_by_gang(record, id);
        }
    }
    moving.iter().for_each(|(gang, tasks)| charges::post_usage(record, *gang, tasks, -1));
    let names = |store: &Store| (store.resource_count(), store.named_resources().len());
    let names_before = names(&record.nodes.store);
    let id = record.nodes.put_node(node);
    record.charges.needs_recount |= names(&record.nodes.store) != names_before;
    moving.iter().for_each(|(gang, tasks)| charges::post_usage(record, *gang, tasks, 1));
    let has_other_home = before.is_some_and(|(_, home)| home != record.nodes.store.topology().home(id));
    if has_other_home || !moving.is_empty() {
        charged_by_gang(record, id).into_iter().for_each(|(gang, _)| promises::unsettle(record, gang));
    }
    record.announce_in_order(EventKind::NodeUpdated { node: name });
}

pub(super) fn edit(record: &mut Record, name: &str, edit: &NodeEdit) {
    if let Some(id) = record.nodes.store.find(name) {
        put(record, Arc::new(edit.apply_to(record.nodes.store.node(id).clone())));
    }
}

pub(super) fn remove(record: &mut Record, name: Name) {
    let Some(id) = record.nodes.store.find(&name) else { return };
    for gang in record.claims.owners_on(id, ClaimKind::Promise) {
        promises::break_promise(record, gang);
        record.outbox.queues.changed.add(gang);
    }
    for gang in record.claims.owners_on(id, ClaimKind::Drain) {
        drains::release(record, gang, |_, task| Seat::of(task).node == id);
    }
    for gang in record.claims.owners_on(id, ClaimKind::BackOff) {
        retries::free_kept_room(record, gang, |task| Seat::of(task).node == id);
    }
    for (gang, tasks) in charged_by_gang(record, id) {
        gangs::release(record, gang, tasks, ReleaseCause::NodeLost);
    }
    let mut foreign: Vec<Name> =
        record.nodes.store.tasks_on(id).iter().map(|task| task.gang().name().clone()).collect();
    // Trials shuffle a node's tasks, and that must not show in the events.
    foreign.sort_unstable();
    foreign.iter().for_each(|name| remove_foreign(record, name));
    reservations::lose_node(record, id);
    record.nodes.remove_node(id);
    record.announce_in_order(EventKind::NodeRemoved { node: name });
}

pub(super) fn put_foreign(record: &mut Record, spec: &GangSpec, running: &Running) {
    let name = spec.info.name();
    let known = record.nodes.foreign.get(name).map(|(task, _)| task);
    if !known.is_some_and(|known| running.describes(known) && **known == spec.task(FOREIGN_TASK)) {
        remove_foreign(record, name);
        let Some(seat) = adoption::seat(record, spec, FOREIGN_TASK, running, PlacementId(0)) else {
            return tracing::warn!(task = %name, node = %running.node, "its node is not there, so the foreign task is left out");
        };
        let task = PlacedTask::from(Seat { is_foreign: true, ..seat });
        record.nodes.add_task(&task);
        record.nodes.foreign.insert(name.clone(), (task.clone(), None));
        record.announce_in_order(EventKind::ForeignAdded { task });
    }
    expect_foreign_to_stop(record, name, running.stops_by);
}

pub(super) fn remove_foreign(record: &mut Record, name: &str) {
    expect_foreign_to_stop(record, name, None);
    if let Some((task, _)) = record.nodes.foreign.remove(name) {
        record.nodes.remove_tasks(std::slice::from_ref(&task));
        record.announce_in_order(EventKind::ForeignRemoved { task });
    }
}

fn expect_foreign_to_stop(record: &mut Record, name: &str, by: Option<Time>) {
    let Some((task, claim)) = record.nodes.foreign.get_mut(name) else { return };
    let before = claim.take().and_then(|claim| record.claims.remove(claim)?.drain());
    if before.map(|drain| drain.overdue) != by {
        record.nodes.tasks.note(Seat::of(task).node);
    }
    *claim = by.map(|overdue| {
        let terms = Terms::Drain(Drain { is_stopped: true, overdue, taker: None });
        record.claims.add(Claim::new(None, terms, None).holding(vec![task.clone()]))
    });
}

/// The tasks that run on a node or are promised to go there, by gang, in the order of submission.
fn charged_by_gang(record: &Record, node: NodeId) -> Vec<(GangId, Vec<PlacedTask>)> {
    let running = record
        .nodes
        .store
        .tasks_on(node)
        .iter()
        .filter_map(|task| Some((record.gangs.running(task)?.id, task)));
    let promised =
        record.claims.on(node, ClaimKind::Promise).filter_map(|(claim, task)| Some((claim.owner?, task)));
    let mut by_sequence: BTreeMap<u64, (GangId, Vec<PlacedTask>)> = BTreeMap::new();
    for (id, task) in running.chain(promised) {
        by_sequence.entry(record.gangs[id].sequence).or_insert((id, Vec::new())).1.push(task.clone());
    }
    by_sequence.into_values().collect()
}
