//! Any owner is a gang if a key gives it a minimum or a topology.

use super::keys::{self, Keys};
use super::{Lineage, Size, Statement, size};
use crate::objects::{Kind, Owner, Pod};

const REPLICATED: [Kind; 3] = [Kind::Deployment, Kind::ReplicaSet, Kind::StatefulSet];

pub(super) fn statement(pod: &Pod, lineage: &Lineage<'_>) -> Option<Statement> {
    pod.metadata.controller.as_ref()?;
    let keys = Keys::new([(Kind::Pod, &pod.metadata)], lineage.owners.iter().copied());
    let is_replicated = lineage.owners.first().is_some_and(|(kind, _)| REPLICATED.contains(kind));
    let minimum = keys.find(keys::MINIMUM).filter(|found| !(is_replicated && found.value.trim() == "1"));
    let found = minimum.or_else(|| keys.find(keys::TOPOLOGY))?;
    // The gang is of the owner that has the key. A pod's key, or a CronJob's, speaks of the pod's own owner.
    let stater = lineage
        .owners
        .iter()
        .find(|(kind, owner)| *kind != Kind::CronJob && std::ptr::eq(&owner.metadata, found.object));
    let owner = stater.or(lineage.owners.first());
    let gang = match owner {
        Some((_, owner)) => lineage.gang_of_owner(&pod.metadata, owner, None),
        None => lineage.gang_name(&pod.metadata, &[]),
    };
    let size = owner.and_then(|(kind, owner)| size(*kind, owner));
    let of_ray_job = || lineage.find(Kind::RayCluster).map(super::ray::size);
    Some(Statement {
        gang,
        is_of_job: owner.is_some_and(|(kind, _)| *kind == Kind::Job),
        minimum: 1,
        size: size.or_else(of_ray_job),
        ..Statement::default()
    })
}

pub(super) fn replicas(owner: &Owner) -> Size {
    Size { pods: owner.spec.replicas.unwrap_or(1), field: "spec.replicas" }
}
