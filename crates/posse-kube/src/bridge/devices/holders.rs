//! The foreign tasks that hold the devices of the claims which no pod of ours bears.

use std::collections::BTreeSet;

use foldhash::HashMap;
use posse::{Change, Grant, Name, Needs, Running};

use super::claims::{Claims, Standing, TrackedClaim};
use crate::bridge::agenda::Agenda;
use crate::bridge::index::Index;
use crate::bridge::nodes::Nodes;
use crate::bridge::pods::Pods;
use crate::translate::node;
use crate::world::World;

#[derive(Default)]
pub(super) struct Holders {
    /// The node of each claim's task. It is empty for one whose devices no node reaches.
    told: HashMap<Name, Name>,
    by_node: Index<Name>,
    marked: BTreeSet<Name>,
    /// Whether those with no node are among the marked.
    are_homeless_marked: bool,
}

impl Holders {
    pub(super) fn follow_claim(&mut self, key: &Name) {
        self.marked.insert(key.clone());
    }

    pub(super) fn follow_node(&mut self, node: &Name) {
        self.marked.extend(self.by_node.get(node).cloned());
        if !std::mem::replace(&mut self.are_homeless_marked, true) {
            self.marked.extend(self.by_node.get("").cloned());
        }
    }

    pub(super) fn forget_telling(&mut self) {
        self.marked.extend(self.told.keys().cloned());
    }

    /// posse passes over a foreign task that it has already.
    pub(super) fn tell(
        &mut self,
        claims: &Claims,
        world: &World,
        pods: &Pods,
        nodes: &Nodes,
        agenda: &mut Agenda,
    ) {
        self.are_homeless_marked = false;
        for key in std::mem::take(&mut self.marked) {
            let before = self.told.remove(&key).inspect(|node| self.by_node.remove(node, &key));
            let claim = claims.all.get(&key).filter(|claim| claim.standing == Standing::Held);
            let home = claim.and_then(|claim| home(claim, world, nodes));
            let name = || format!("resourceclaim/{key}");
            if claim.is_some() {
                let node = home.as_ref().map(|(node, _)| node.clone()).unwrap_or_default();
                self.by_node.add(&node, &key);
                self.told.insert(key.clone(), node);
            }
            match home {
                Some((node, grants)) => {
                    let users = claims
                        .users
                        .get(&key)
                        .filter_map(|user| pods.get(user))
                        .filter(|pod| pod.node().is_some());
                    let stops: Option<Vec<_>> = users.map(|pod| pod.stops_by(world)).collect();
                    let running = Running::on(node).grants(grants);
                    let running =
                        stops.into_iter().flatten().max().into_iter().fold(running, Running::stops_by);
                    agenda.changes.push(Change::upsert_foreign(name(), Needs::new(), running));
                }
                None => agenda.changes.extend(before.map(|_| Change::remove_foreign(name()))),
            }
        }
    }
}

/// A node that reaches a claim's devices, with the grants of those that exist.
fn home(claim: &TrackedClaim, world: &World, nodes: &Nodes) -> Option<(Name, Vec<Grant>)> {
    let catalog = &world.devices;
    let taken = claim.grants.iter().filter(|grant| !grant.admin_access && catalog.has(&grant.device));
    let taken: Vec<&Grant> = taken.collect();
    let reached = |node: &Name| {
        let labels = node::labels(node, world).filter(|_| nodes.has(node))?;
        let reached = taken.iter().filter(|grant| catalog.reaches(&labels, &grant.device));
        Some((node.clone(), reached.map(|grant| (*grant).clone()).collect::<Vec<_>>()))
    };
    let own = taken.iter().find_map(|grant| catalog.node_of(&grant.device)).and_then(reached);
    own.or_else(|| {
        let mut all: Vec<&Name> = world.nodes.keys().filter(|_| !taken.is_empty()).collect();
        all.sort_unstable();
        let networked = taken.iter().filter(|grant| catalog.node_of(&grant.device).is_none()).count();
        all.into_iter()
            .filter(|_| networked > 0)
            .filter_map(reached)
            .find(|(_, grants)| grants.len() >= networked)
    })
}
