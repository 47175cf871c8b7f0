//! ResourceClaims: whose task holds each one's devices in posse, and the writes that allocate them.
//!
//! A claim's *bearer* is the one pod whose task asks for its devices, or holds them. [`Standing`] has the cases.

mod allocator;
mod claims;
mod holders;
mod rivals;
mod users;

pub(super) use allocator::{Allocator, planned};
pub(super) use claims::Claims;
pub(super) use users::refresh;

use posse::Name;

use super::agenda::Agenda;
use super::nodes::Nodes;
use super::pods::Pods;
use crate::world::World;
use holders::Holders;
use rivals::Rivals;

#[derive(Default)]
pub(super) struct Devices {
    pub(super) claims: Claims,
    pub(super) allocator: Allocator,
    holders: Holders,
    rivals: Rivals,
}

impl Devices {
    /// Marks the nodes and the pods that other slices, classes or selectors touch.
    pub(super) fn follow_catalog(&mut self, world: &mut World, pods: &Pods, agenda: &mut Agenda) {
        let news = world.devices.refresh();
        let nodes: Vec<&Name> = match news.nodes.contains(&None) {
            true => world.nodes.keys().collect(),
            false => news.nodes.iter().flatten().collect(),
        };
        agenda.dirty.nodes.extend(nodes.into_iter().map(|node| (node.clone(), true)));
        if news.concerns_pods {
            let waiting =
                pods.all.iter().filter(|(_, pod)| pod.node().is_none() && pod.may_use_devices(world));
            agenda.dirty.claim_users.extend(waiting.map(|(key, _)| key.clone()));
        }
    }

    /// Marks the claims on the nodes that have changed.
    pub(super) fn follow_nodes(&mut self, pods: &Pods, agenda: &mut Agenda) {
        let changed = agenda.dirty.nodes.iter().filter(|(_, is_changed)| **is_changed).map(|(node, _)| node);
        for node in changed.filter(|_| !self.claims.is_empty()) {
            let users =
                pods.by_node.get(node).filter(|key| pods.get(key).is_some_and(|pod| pod.devices.is_some()));
            agenda.dirty.claim_users.extend(users.cloned());
            self.holders.follow_node(node);
        }
    }

    /// Tells posse of the claims that no task holds.
    pub(super) fn tell_holders(&mut self, world: &World, pods: &Pods, nodes: &Nodes, agenda: &mut Agenda) {
        self.holders.tell(&self.claims, world, pods, nodes, agenda);
    }

    /// For a new runtime.
    pub(super) fn forget_telling(&mut self) {
        self.holders.forget_telling();
    }
}
