//! The nodes that posse has.

use foldhash::{HashMap, HashSet};
use posse::{Change, Invalid, Name, Window};

use super::agenda::Agenda;
use super::pods::Pods;
use super::tracked::Seat;
use crate::objects::{Amounts, Kind, Reference};
use crate::plugins::NOMINATED;
use crate::translate::node;
use crate::world::World;

#[derive(Default)]
pub(super) struct Nodes {
    known: HashMap<Name, KnownNode>,
    /// The nodes that have changed, or whose pods have, in the batch at hand.
    just_changed: HashSet<Name>,
}

#[derive(Default)]
struct KnownNode {
    is_overused: bool,
    is_silent: bool,
    window: Option<Window>,
    /// The number of the latest event after which what was placed there may no longer fit.
    changed: u64,
}

impl Nodes {
    pub(super) fn has(&self, node: &str) -> bool {
        self.known.contains_key(node)
    }

    pub(super) fn has_just_changed(&self, node: &str) -> bool {
        self.just_changed.contains(node)
    }

    /// Whether nothing has happened on a seat's node that could have made it a wrong one.
    pub(super) fn is_sound(&self, seat: &Seat) -> bool {
        self.known.get(&seat.node).is_some_and(|node| node.changed <= seat.event)
    }

    pub(super) fn note_change(&mut self, node: &Name, event: u64) {
        self.known.get_mut(node).into_iter().for_each(|node| node.changed = event);
    }

    /// Tells posse of the marked nodes.
    pub(super) fn plan(&mut self, world: &mut World, pods: &Pods, agenda: &mut Agenda) {
        self.just_changed = agenda.dirty.nodes.keys().cloned().collect();
        for (name, is_changed) in std::mem::take(&mut agenda.dirty.nodes) {
            let (keys, mut used) = (pods.by_node.get(&name), Amounts::default());
            let objects = keys.clone().filter_map(|key| Some(&pods.get(key)?.object));
            for pod in objects.filter(|pod| !pod.has_ended()) {
                match &pod.extended_claim {
                    Some(claim) => used.add(&pod.requests.without(&claim.resources)),
                    None => used.add(&pod.requests),
                }
            }
            let (object, known) = (world.nodes.get(&name), self.known.get(&name));
            let is_overused = object.is_some_and(|object| node::is_overused(object, &used));
            if !(is_changed || is_overused || known.is_some_and(|known| known.is_overused)) {
                continue;
            }
            let node = object.map(|object| {
                let bare = node::translate(object, &used, world, !pods.tolerate_cordons());
                let mut node = world.devices.equip(bare.clone());
                if let (Err(invalid), Ok(())) = (node.check(), bare.check()) {
                    agenda.complain((
                        Reference::to(Kind::Node, &object.metadata),
                        format!("posse cannot use its devices: {invalid}"),
                    ));
                    node = bare;
                }
                pods.nominees
                    .closure(&name)
                    .into_iter()
                    .fold(node, |node, priority| node.label(NOMINATED, priority.to_string()))
            });
            let refusal = node.as_ref().and_then(|node| node.check().err());
            let (node, is_silent) = (node.filter(|_| refusal.is_none()), world.is_silent(&name));
            if node.as_ref().map(|_| is_silent) != known.map(|known| known.is_silent) {
                agenda.dirty.pods.extend(keys.cloned());
            }
            let window = object.filter(|_| node.is_some()).and_then(|object| {
                let complain = |cause| agenda.complain((Reference::to(Kind::Node, &object.metadata), cause));
                node::window(object).map_err(complain).ok()?
            });
            let window_before = known.and_then(|known| known.window.clone());
            if window != window_before {
                agenda.changes.extend(
                    window_before
                        .map(Change::cancel_window)
                        .into_iter()
                        .chain(window.clone().map(Change::maintain)),
                );
            }
            if let Some(node) = node {
                agenda.changes.push(Change::upsert_node(node));
                let known = self.known.entry(name.clone()).or_default();
                (known.is_overused, known.is_silent, known.window) = (is_overused, is_silent, window);
            } else if self.known.remove(&name).is_some() {
                agenda.changes.push(Change::remove_node(&name));
            }
            if let Some(invalid) = refusal {
                refuse(&name, &invalid, world, agenda);
            }
        }
    }
}

/// Leaves a node out until it changes. False if there is no such node.
pub(super) fn refuse(name: &Name, invalid: &Invalid, world: &mut World, agenda: &mut Agenda) -> bool {
    let Some(node) = world.nodes.remove(name) else { return false };
    agenda.complain((Reference::to(Kind::Node, &node.metadata), invalid.to_string()));
    true
}
