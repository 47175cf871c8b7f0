//! Works out each claim's standing, and what its pods ask for or hold because of it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use posse::{Grant, Name, Requirement};

use super::Devices;
use super::claims::{Claims, Standing, TrackedClaim};
use crate::bridge::agenda::{Agenda, Alarm};
use crate::bridge::pods::Pods;
use crate::bridge::tracked::Tracked;
use crate::dra::requests::{DeviceWishes, PodDevices};
use crate::dra::{Catalog, extended};
use crate::objects::{ClaimSource, Kind};
use crate::translate::node;
use crate::world::World;

/// How long the controller may take to deallocate the claim of a pod that has gone.
const CONTROLLER_LAG: Duration = Duration::from_secs(30);
/// A bearer that finds no room hands its claim on after so long, if pods of other gangs wait for it.
const BEARERS_TURN: Duration = Duration::from_secs(30);
/// The API server reserves a claim for no more pods.
const MAX_RESERVATIONS: usize = 256;

/// Follows the marked claims and pods. A pod whose devices change is marked in turn.
pub(in crate::bridge) fn refresh(devices: &mut Devices, pods: &mut Pods, world: &World, agenda: &mut Agenda) {
    let mut users = std::mem::take(&mut agenda.dirty.claim_users);
    let changed = std::mem::take(&mut agenda.dirty.claims);
    let mut claims = changed.clone();
    for key in &users {
        let pod = pods.get(key).filter(|pod| is_user(pod));
        link(&mut devices.claims, key, pod, world, &mut claims, agenda);
        let is_rival = pod.is_some_and(|pod| !pod.is_ours && pod.node().is_none() && !pod.object.is_gated);
        devices.rivals.follow_pod(key, is_rival && devices.claims.of_pod.contains_key(key), agenda.now);
    }
    for key in &claims {
        let is_news = judge(&mut devices.claims, key, pods, world, agenda);
        if is_news || changed.contains(key) {
            users.extend(devices.claims.users.get(key).cloned());
        }
        devices.holders.follow_claim(key);
    }
    for key in &users {
        let Some(pod) = pods.all.get_mut(key).filter(|pod| is_user(pod)) else { continue };
        let new = PodReader { key, pod, claims: &devices.claims, world }.read();
        update(key, pod, new, world, agenda);
    }
    super::allocator::follow_claims(devices, &claims, pods, world, agenda);
}

/// The controller takes a claim from any other pod.
fn is_user(pod: &Tracked) -> bool {
    pod.stands_in_for.is_none() && !pod.object.has_ended() && (pod.is_intact() || pod.node().is_some())
}

/// The claims that a pod names, each once, with the name that it knows it by.
pub(super) fn named_claims(pod: &Tracked) -> Vec<(&Name, &Name)> {
    let mut claims: Vec<(&Name, &Name)> = Vec::new();
    for (name, source) in &pod.object.device_claims {
        if let ClaimSource::Named(key) | ClaimSource::Made(key) = source
            && claims.iter().all(|(_, known)| *known != key)
        {
            claims.push((name, key));
        }
    }
    claims
}

/// The key of its claim for extended resources, if it has one or may need one.
pub(super) fn extended_claim(pod: &Tracked, catalog: &Catalog) -> Option<Name> {
    let may_need = || pod.object.extended.iter().any(|ask| catalog.class_for(&ask.resource).is_some());
    (pod.object.extended_claim.is_some() || may_need()).then(|| extended::claim_key(&pod.object))
}

fn link(
    claims: &mut Claims,
    key: &Name,
    pod: Option<&Tracked>,
    world: &World,
    marked: &mut BTreeSet<Name>,
    agenda: &mut Agenda,
) {
    let named = pod.into_iter().flat_map(named_claims).map(|(_, claim)| claim.clone());
    let new: Vec<Name> = named.chain(pod.and_then(|pod| extended_claim(pod, &world.devices))).collect();
    for old in claims.of_pod.remove(key).into_iter().flatten().filter(|old| !new.contains(old)) {
        claims.users.remove(&old, key);
        if let Some(claim) = claims.all.get_mut(&old).filter(|claim| !claim.grants.is_empty()) {
            claim.leaves_by = Some(agenda.now + CONTROLLER_LAG);
            agenda.set_alarm(agenda.now + CONTROLLER_LAG, Alarm::Claim(old.clone()));
        }
        marked.insert(old);
    }
    new.iter().for_each(|claim| claims.users.add(claim, key));
    marked.extend(new.iter().cloned());
    claims.of_pod.extend((!new.is_empty()).then(|| (key.clone(), new)));
}

/// Sets a claim's standing and its bearer. True if its pods have to hear of it.
fn judge(claims: &mut Claims, key: &Name, pods: &Pods, world: &World, agenda: &mut Agenda) -> bool {
    let Some(claim) = claims.all.get_mut(key) else { return false };
    let users: Vec<(&Name, &Tracked)> =
        claims.users.get(key).filter_map(|key| Some((key, pods.get(key)?))).collect();
    let bound: Vec<&Tracked> = users.iter().map(|(_, pod)| *pod).filter(|pod| pod.node().is_some()).collect();
    let is_leaving = claim.leaves_by.is_some_and(|time| agenda.now < time);
    let reserved = &claim.object.status.reserved_for;
    let is_passing = |uid: &Name| match users.iter().find(|(_, pod)| pod.object.metadata.uid == *uid) {
        Some((_, pod)) => pod.is_ours,
        None => is_leaving,
    };
    let is_placed = |pod: &&Tracked| {
        pod.is_ours
            && pod.gang == bound[0].gang
            && pod.node().is_some_and(|node| world.nodes.contains_key(node))
    };
    let standing = match bound.first() {
        _ if !claim.is_allocated() => Standing::Open,
        None if !reserved.is_empty() && reserved.iter().all(|consumer| is_passing(&consumer.uid)) => {
            Standing::Open
        }
        Some(_) if bound.iter().all(is_placed) => Standing::Borne,
        _ => Standing::Held,
    };
    let candidates = users.iter().filter(|(_, pod)| pod.is_ours && standing != Standing::Held);
    let has_had_its_turn = claim.turn_ends.is_some_and(|time| time <= agenda.now)
        && candidates.clone().all(|(_, pod)| pod.seat.is_none());
    let best = candidates.min_by_key(|(key, pod)| {
        // The gangs take turns in the order of their names.
        let comes_later = match has_had_its_turn {
            true => pod.gang <= claim.bearer_gang,
            false => claim.bearer.as_ref() != Some(*key),
        };
        (pod.node().is_none(), !pod.is_live(), pod.object.is_gated, comes_later, &pod.gang)
    });
    let is_contested = standing == Standing::Open && users.iter().any(|(_, pod)| pod.gang != users[0].1.gang);
    claim.turn_ends = claim.turn_ends.filter(|time| is_contested && agenda.now < *time);
    if is_contested && claim.turn_ends.is_none() {
        agenda.set_alarm(*claim.turn_ends.insert(agenda.now + BEARERS_TURN), Alarm::Claim(key.clone()));
    }
    let (bearer, gang) = (best.map(|(key, _)| (*key).clone()), best.and_then(|(_, pod)| pod.gang.clone()));
    claim.allocated_at = claim.allocated_at.or(Some(agenda.now)).filter(|_| claim.is_allocated());
    let verdict = (standing, bearer, gang, users.len() > 1);
    let is_news = verdict != (claim.standing, claim.bearer.take(), claim.bearer_gang.take(), claim.is_shared);
    (claim.standing, claim.bearer, claim.bearer_gang, claim.is_shared) = verdict;
    is_news
}

fn update(key: &Name, pod: &mut Tracked, new: PodDevices, world: &World, agenda: &mut Agenda) {
    let old = pod.devices.clone().unwrap_or_default();
    // The controller may be seen to take a claim back before its pod is seen to end.
    let is_outlived =
        pod.node().is_some() && old.grants.is_some() && new.grants.is_none() && new.hold.is_some();
    if *old != new && !is_outlived {
        let is_wrong = pod.seat.as_ref().is_some_and(|seat| match &new.grants {
            Some(grants) => names(grants) != names(&seat.grants),
            None => pod.node().is_none() && !can_stay(&old.wishes, &new.wishes, &seat.node, world),
        });
        if is_wrong {
            pod.unseat();
        }
        pod.devices = (new != PodDevices::default()).then(|| Arc::new(new));
        agenda.dirty.pods.insert(key.clone());
    }
}

fn names(grants: &[Grant]) -> BTreeSet<&Name> {
    grants.iter().filter(|grant| Catalog::is_of_slice(grant)).map(|grant| &grant.device).collect()
}

/// Whether a seat that was found for a pod's old wishes meets its new ones.
fn can_stay(old: &DeviceWishes, new: &DeviceWishes, node: &Name, world: &World) -> bool {
    let meets = |test: &Requirement| node::labels(node, world).is_some_and(|labels| test.is_met_by(&labels));
    (&old.requests, &old.rules) == (&new.requests, &new.rules)
        && new.shared.iter().all(|shared| old.shared.contains(shared))
        && new.confinement.iter().all(meets)
}

struct PodReader<'a> {
    key: &'a Name,
    pod: &'a Tracked,
    claims: &'a Claims,
    world: &'a World,
}

impl PodReader<'_> {
    fn read(&self) -> PodDevices {
        let (object, mut devices) = (&self.pod.object, PodDevices::default());
        let met = object.extended_claim.iter().flat_map(|claim| claim.resources.iter().cloned());
        if !self.pod.is_ours {
            devices.wishes.replaced.extend(met);
            return devices;
        }
        for (name, key) in named_claims(self.pod) {
            if let Err(fault) = self.add_claim(name, key, &mut devices) {
                devices.hold.get_or_insert(format!("its ResourceClaim {key} {fault}"));
            }
        }
        for (_, source) in &object.device_claims {
            match source {
                ClaimSource::Awaited(template) => {
                    devices.hold = Some(format!(
                        "its claim has not been made from the ResourceClaimTemplate {template} yet"
                    ));
                }
                ClaimSource::Made(key) if self.claims.all.get(key).is_some_and(|claim| !self.owns(claim)) => {
                    devices.hold = Some(format!("the ResourceClaim {key} was made for another pod"));
                }
                _ => {}
            }
        }
        // A pod on a node has got its extended resources from a claim only if its status says so.
        if self.pod.node().is_none() || object.extended_claim.is_some() {
            devices.wishes.add_extended(object, &self.world.devices);
        }
        let claim = object.extended_claim.as_ref().and_then(|claim| self.claims.all.get(&claim.key));
        if let Some(claim) = claim.filter(|claim| claim.standing == Standing::Borne)
            && !self.add_grants(claim, &mut devices)
        {
            // The node may no longer have that resource at all.
            devices.wishes.replaced.extend(met);
        }
        devices
    }

    fn owns(&self, claim: &TrackedClaim) -> bool {
        claim
            .object
            .metadata
            .controller
            .as_ref()
            .is_some_and(|owner| owner.uid == self.pod.object.metadata.uid)
    }

    fn add_claim(&self, name: &Name, key: &Name, devices: &mut PodDevices) -> Result<(), String> {
        let Some(claim) = self.claims.all.get(key) else {
            let is_unread = self.world.unread.contains(&Kind::DeviceClaim);
            return Err(
                if is_unread { "is one that posse may not list" } else { "does not exist" }.to_owned()
            );
        };
        let (catalog, is_bearer) = (&self.world.devices, claim.bearer.as_ref() == Some(self.key));
        let mut fault = None;
        if is_bearer {
            devices.bears_shared_claim |= claim.is_shared;
            fault = devices.wishes.add_claim(name, &claim.object, catalog).err();
        }
        match claim.standing {
            Standing::Open if self.pod.node().is_some() => fault = Some("is not allocated".to_owned()),
            Standing::Open if claim.is_shared => {
                let labels = catalog.reach_labels(&claim.object);
                devices.wishes.shared.extend(labels.into_iter().map(|label| (key.clone(), label)));
                fault = fault.or(self.awaited_bearer(claim));
            }
            Standing::Open => {}
            Standing::Borne if is_bearer => _ = self.add_grants(claim, devices),
            _ if self.pod.node().is_some() => {}
            _ => {
                let selector =
                    claim.object.status.allocation.as_ref().and_then(|of| of.node_selector.as_ref());
                devices.wishes.confinement.extend(
                    selector.and_then(|of| of.terms.first()).into_iter().flat_map(|term| term.0.clone()),
                );
            }
        }
        let is_full = claim.object.status.reserved_for.len() >= MAX_RESERVATIONS;
        if is_full && !claim.is_reserved_for(&self.pod.object.metadata.uid) {
            fault = Some(format!("is reserved for {MAX_RESERVATIONS} pods, which is the most"));
        }
        if claim.object.metadata.deleted_by.is_some() {
            fault = Some("is being deleted".to_owned());
        }
        fault.map_or(Ok(()), Err)
    }

    /// A claim is allocated with its bearer's gang. Pods of other gangs have to know where that goes.
    fn awaited_bearer(&self, claim: &TrackedClaim) -> Option<String> {
        let bearer = claim.bearer.as_ref().filter(|_| claim.bearer_gang != self.pod.gang)?;
        Some(format!("is to be allocated for pod {bearer} first"))
    }

    /// False if some of the claim's devices are no longer to be had on the pod's node.
    fn add_grants(&self, claim: &TrackedClaim, devices: &mut PodDevices) -> bool {
        let labels = self.pod.node().and_then(|node| node::labels(node, self.world)).unwrap_or_default();
        let present = claim.grants.iter().filter(|grant| self.world.devices.reaches(&labels, &grant.device));
        let grants = devices.grants.get_or_insert_default();
        let before = grants.len();
        grants.extend(present.cloned());
        grants.len() - before == claim.grants.len()
    }
}
