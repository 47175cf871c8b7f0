//! What a pod's owners do when it is lost or evicted.

use super::{Lineage, job, kueue};
use crate::objects::{Kind, Owner};

/// The kinds that make new pods for those that go, however many do.
const RENEWING: [Kind; 6] =
    [Kind::Job, Kind::JobSet, Kind::Deployment, Kind::ReplicaSet, Kind::StatefulSet, Kind::LeaderWorkerSet];

/// Whether a lost pod gets a replacement.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Replacement {
    /// Its owner has ended, is suspended, is going away or has shrunk.
    #[default]
    Never,
    /// Its owner is an operator, which may give up instead, or it has none.
    Maybe,
    Surely,
}

/// Whether a kind deletes the pods that are more than its size.
pub(crate) fn counts_its_pods(kind: Kind) -> bool {
    [Kind::Job, Kind::Deployment, Kind::ReplicaSet, Kind::StatefulSet].contains(&kind)
}

pub(crate) fn replacement(lineage: &Lineage<'_>) -> Replacement {
    let is_idle = |(kind, owner): (Kind, &Owner)| {
        owner.metadata.deleted_by.is_some()
            || owner.spec.replicas == Some(0)
            || owner.status.has_ended
            || (owner.spec.suspend && kind != Kind::CronJob)
    };
    match lineage.main() {
        Some(main) if is_idle(main) || lineage.top().is_some_and(is_idle) => Replacement::Never,
        // These replace the very objects through which they own their pods.
        Some((Kind::JobSet | Kind::LeaderWorkerSet, _)) => Replacement::Surely,
        _ if lineage.doubt.is_some() => Replacement::Never,
        Some((kind, _)) if RENEWING.contains(&kind) => Replacement::Surely,
        _ => Replacement::Maybe,
    }
}

/// Whether the workload goes on if all its pods are evicted.
pub(crate) fn survives_requeue(lineage: &Lineage<'_>) -> bool {
    match lineage.top() {
        Some((Kind::Job | Kind::JobSet, _)) => suspendable(lineage).is_some() && !ends_when_stopped(lineage),
        top => top.is_some_and(|(kind, _)| RENEWING.contains(&kind)),
    }
}

pub(crate) fn ends_when_stopped(lineage: &Lineage<'_>) -> bool {
    lineage.find(Kind::Job).is_some_and(job::ends_when_stopped)
}

/// The top owner, if it is a Job or a JobSet whose `suspend` is nobody else's.
pub(crate) fn suspendable<'a>(lineage: &Lineage<'a>) -> Option<(Kind, &'a Owner)> {
    lineage.top().filter(|(kind, _)| [Kind::Job, Kind::JobSet].contains(kind) && suspender(lineage).is_none())
}

/// The controller that sets `suspend` for the pod's Job or JobSet, if there is one.
pub(crate) fn suspender(lineage: &Lineage<'_>) -> Option<String> {
    let (kind, owner) = lineage.main().filter(|(kind, _)| [Kind::Job, Kind::JobSet].contains(kind))?;
    let is_own = |name: &&posse::Name| {
        ["kubernetes.io/job-controller", "jobset.sigs.k8s.io/jobset-controller"].contains(&name.as_str())
    };
    let above = match lineage.top() {
        Some((top, _)) => (top != kind).then(|| format!("its {top}")),
        None => lineage.unread.map(|top| format!("its {}", top.kind_name)),
    };
    let manager = owner.spec.managed_by.as_ref().filter(|name| !is_own(name)).map(ToString::to_string);
    kueue::manages(&owner.metadata).then(|| "Kueue".to_owned()).or(manager).or(above)
}

/// The kind of the pod's owner, if it makes no replacement for a pod that still terminates.
pub(crate) fn awaits_termination(lineage: &Lineage<'_>) -> Option<Kind> {
    let (kind, owner) = *lineage.owners.first()?;
    (kind == Kind::StatefulSet || (kind == Kind::Job && job::awaits_termination(&owner.spec))).then_some(kind)
}

/// Why a pending pod must not be bound for now.
pub(crate) fn pause(lineage: &Lineage<'_>) -> Option<String> {
    let is_suspended =
        |(kind, owner): &&(Kind, &Owner)| [Kind::Job, Kind::JobSet].contains(kind) && owner.spec.suspend;
    lineage
        .owners
        .iter()
        .find(is_suspended)
        .map(|(kind, owner)| format!("its {kind} {} is suspended", owner.metadata.name))
}
