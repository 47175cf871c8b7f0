//! Every ResourceClaim, with its pods and the devices that it has or is being given.

use std::collections::BTreeSet;

use foldhash::HashMap;
use posse::{Grant, Name, Time};

use crate::bridge::agenda::Agenda;
use crate::bridge::index::Index;
use crate::bridge::intake::{self, Written};
use crate::dra::{Catalog, allocation};
use crate::objects::Reference;
use crate::objects::devices::DeviceClaim;

#[derive(Default)]
pub(in crate::bridge) struct Claims {
    pub(super) all: HashMap<Name, TrackedClaim>,
    /// The pods that name each claim, and have not ended. The claim need not exist.
    pub(super) users: Index<Name>,
    /// The keys of each pod's claims.
    pub(super) of_pod: HashMap<Name, Vec<Name>>,
    by_device: Index<Name>,
    /// The devices that claims have gained or lost since the last refresh.
    pub(super) touched: BTreeSet<Name>,
}

pub(super) struct TrackedClaim {
    pub(super) reference: Reference,
    pub(super) object: DeviceClaim,
    /// What it has been allocated, or else what is being written.
    pub(super) grants: Vec<Grant>,
    pub(super) standing: Standing,
    pub(super) bearer: Option<Name>,
    pub(super) bearer_gang: Option<Name>,
    /// While pods of several gangs wait for it: when the next gang gets to bear it.
    pub(super) turn_ends: Option<Time>,
    /// Whether more than one pod uses it.
    pub(super) is_shared: bool,
    /// When its allocation was first seen.
    pub(super) allocated_at: Option<Time>,
    /// A pod of it has gone. Until then, the controller is expected to take the devices back.
    pub(super) leaves_by: Option<Time>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    /// Its bearer, if it has one, asks for devices. Any that it has are free as far as posse knows: they are on their
    /// way back, or posse has allocated them itself for pods that are not bound yet.
    Open,
    /// Its bearer is on a node, and holds its devices.
    Borne,
    /// A foreign task holds its devices: they are another scheduler's, several gangs' or nobody's.
    Held,
}

impl Claims {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(in crate::bridge) fn replace(
        &mut self,
        key: &Name,
        written: Written<'_>,
        catalog: &mut Catalog,
        agenda: &mut Agenda,
    ) -> Result<(), String> {
        let new = intake::read::<DeviceClaim>(written)?;
        let old = self.all.get(key).map(|old| &old.object);
        agenda.dirty.claims.extend((old != new.as_ref()).then(|| key.clone()));
        catalog.follow_claim(old, new.as_ref());
        let (Some((reference, _)), Some(object)) = (written, new) else {
            self.set_grants(key, Vec::new());
            self.all.remove(key);
            return Ok(());
        };
        let was_allocated = old.is_some_and(|old| old.status.allocation.is_some());
        let grants =
            (was_allocated || object.status.allocation.is_some()).then(|| allocation::grants_of(&object));
        match self.all.get_mut(key) {
            Some(known) => (known.reference, known.object) = (reference.clone(), object),
            None => _ = self.all.insert(key.clone(), TrackedClaim::new(reference.clone(), object)),
        }
        grants.into_iter().for_each(|grants| self.set_grants(key, grants));
        Ok(())
    }

    pub(super) fn set_grants(&mut self, key: &Name, grants: Vec<Grant>) {
        let Some(claim) = self.all.get_mut(key).filter(|claim| claim.grants != grants) else { return };
        let old = std::mem::replace(&mut claim.grants, grants);
        old.iter().for_each(|grant| self.by_device.remove(&grant.device, key));
        claim.grants.iter().for_each(|grant| self.by_device.add(&grant.device, key));
        self.touched.extend(old.iter().chain(&claim.grants).map(|grant| grant.device.clone()));
    }

    /// The claims that have one of these devices, or one that overlaps it.
    pub(super) fn near<'a>(
        &'a self,
        devices: impl Iterator<Item = &'a Name>,
        catalog: &'a Catalog,
    ) -> BTreeSet<&'a Name> {
        devices
            .flat_map(|device| catalog.overlapping(device))
            .flat_map(|device| self.by_device.get(device))
            .collect()
    }

    /// The other claims that leave no room for a claim to have these grants. Empty if there is room.
    pub(super) fn in_the_way<'a>(
        &'a self,
        key: &Name,
        grants: &'a [Grant],
        catalog: &'a Catalog,
    ) -> Vec<&'a TrackedClaim> {
        let taking = || grants.iter().filter(|grant| !grant.admin_access);
        let near =
            self.near(taking().map(|grant| &grant.device), catalog).into_iter().filter(|other| *other != key);
        let others: Vec<&TrackedClaim> = near.filter_map(|other| self.all.get(other)).collect();
        let all: Vec<&Grant> = others.iter().flat_map(|other| &other.grants).chain(taking()).collect();
        if others.is_empty() || catalog.holds(&all) { Vec::new() } else { others }
    }
}

impl TrackedClaim {
    fn new(reference: Reference, object: DeviceClaim) -> Self {
        Self {
            reference,
            object,
            grants: Vec::new(),
            standing: Standing::Open,
            bearer: None,
            bearer_gang: None,
            turn_ends: None,
            is_shared: false,
            allocated_at: None,
            leaves_by: None,
        }
    }

    pub(super) fn is_allocated(&self) -> bool {
        self.object.status.allocation.is_some()
    }

    pub(super) fn is_reserved_for(&self, uid: &Name) -> bool {
        self.object.status.reserved_for.iter().any(|consumer| consumer.uid == *uid)
    }

    pub(super) fn version(&self) -> &Name {
        &self.object.metadata.resource_version.0
    }
}
