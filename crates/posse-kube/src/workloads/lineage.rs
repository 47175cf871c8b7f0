//! A pod's owners, from the nearest to the top.

use posse::Name;

use super::{job_set, leader_worker_set};
use crate::objects::{Controller, Kind, Meta, Owner, OwnerKey, Reference, key};
use crate::world::World;

/// Real chains have three owners at most, and a cycle has no end.
const MAX_OWNERS: usize = 8;

#[derive(Default)]
pub(crate) struct Lineage<'a> {
    /// A Deployment stands for its ReplicaSets, which only have copies of its keys.
    pub(crate) owners: Vec<(Kind, &'a Owner)>,
    /// The owner above those, if it was not read.
    pub(crate) unread: Option<&'a Controller>,
    /// Why the pod has to wait, if an owner is missing or on its way out.
    pub(crate) doubt: Option<String>,
    /// Every object that was looked for. A change of one may change the pod's gang.
    pub(crate) links: Vec<OwnerKey>,
}

impl<'a> Lineage<'a> {
    pub(crate) fn of(pod: &'a Meta, world: &'a World) -> Self {
        let (mut lineage, mut next) = (Self::default(), pod.controller.as_deref());
        while let Some(controller) = next.take().filter(|_| lineage.links.len() < MAX_OWNERS) {
            // A JobSet is a gang without any key, so its pods must not be taken for a plain Job's.
            let kind = controller.kind.filter(|kind| *kind == Kind::JobSet || !world.unread.contains(kind));
            match kind
                .and_then(|kind| lineage.add(kind, pod, (&controller.name, Some(&controller.uid)), world))
            {
                Some(owner) => next = owner.metadata.controller.as_deref(),
                None => lineage.unread = Some(controller),
            }
        }
        // These own their pods through objects that come and go, so their labels are the surer way to them.
        for (kind, label) in [(Kind::JobSet, job_set::NAME), (Kind::LeaderWorkerSet, leader_worker_set::NAME)]
        {
            if let Some(name) = pod.labels.get(label)
                && pod.controller.is_some()
                && lineage.find(kind).is_none()
                && !world.unread.contains(&kind)
                && lineage.add(kind, pod, (name, None), world).is_some()
            {
                lineage.unread = None;
            }
        }
        lineage
    }

    pub(crate) fn find(&self, kind: Kind) -> Option<&'a Owner> {
        self.owners.iter().find(|(of, _)| *of == kind).map(|(_, owner)| *owner)
    }

    /// The owner that says how many pods there are: a JobSet or a LeaderWorkerSet, or else the nearest.
    pub(crate) fn main(&self) -> Option<(Kind, &'a Owner)> {
        let set = self.owners.iter().find(|(kind, _)| [Kind::JobSet, Kind::LeaderWorkerSet].contains(kind));
        set.or(self.owners.first()).copied()
    }

    /// The owner that answers for the workload, unless it was not read. A CronJob only starts Jobs, so it is not that.
    pub(crate) fn top(&self) -> Option<(Kind, &'a Owner)> {
        self.owners
            .iter()
            .rfind(|(kind, _)| *kind != Kind::CronJob)
            .copied()
            .filter(|_| self.unread.is_none())
    }

    /// The highest owner that can get an event.
    pub(crate) fn home(&self) -> Option<Reference> {
        self.owners.last().map(|(kind, owner)| Reference::to(*kind, &owner.metadata))
    }

    /// A gang is named after its top owner, and then after the `parts` of that which it is.
    pub(super) fn gang_name(&self, pod: &Meta, parts: &[&str]) -> Name {
        match (self.unread, self.owners.last()) {
            (Some(top), _) => {
                super::name(&top.kind_name.to_ascii_lowercase(), &pod.namespace, &top.name, parts)
            }
            (None, Some((kind, top))) => {
                super::name(&kind.prefix(), &pod.namespace, &top.metadata.name, parts)
            }
            (None, None) => super::name("pod", &pod.namespace, &pod.name, &[]),
        }
    }

    /// The same for a gang of all the pods of one of its owners.
    pub(super) fn gang_of_owner(&self, pod: &Meta, owner: &Owner, part: Option<&str>) -> Name {
        let is_top =
            self.unread.is_none() && self.owners.last().is_some_and(|(_, top)| std::ptr::eq(*top, owner));
        let own_name = (!is_top).then_some(owner.metadata.name.as_str());
        self.gang_name(pod, &own_name.into_iter().chain(part).collect::<Vec<_>>())
    }

    fn add(
        &mut self,
        kind: Kind,
        pod: &Meta,
        (name, uid): (&Name, Option<&Name>),
        world: &'a World,
    ) -> Option<&'a Owner> {
        let link = (kind, key(&pod.namespace, name));
        let owner = world.owners.get(&link).filter(|owner| uid.is_none_or(|uid| *uid == owner.metadata.uid));
        self.links.push(link);
        let fault = match owner {
            None if world.unread.contains(&kind) => Some("cannot be read"),
            None => Some("is gone, or not known yet"),
            Some(owner) => owner.metadata.deleted_by.map(|_| "is being deleted"),
        };
        self.doubt = self.doubt.take().or(fault.map(|fault| format!("its {kind} {name} {fault}")));
        if owner.is_some() && kind == Kind::Deployment {
            self.owners.retain(|(below, _)| *below != Kind::ReplicaSet);
        }
        self.owners.extend(owner.map(|owner| (kind, owner)));
        owner
    }
}
