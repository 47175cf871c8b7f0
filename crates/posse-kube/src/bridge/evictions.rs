//! Stops the pods that posse has evicted: through the Eviction API, or by suspending their Job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use posse::{Change, EvictionCause, Name, PlacedTask};

use super::agenda::{Agenda, Alarm};
use super::pods::Pods;
use super::suspensions::Suspensions;
use super::tracked::{Eviction, RETRY_AFTER, Tracked};
use crate::objects::{Kind, OwnerKey, key};
use crate::workloads::{Lineage, job, upkeep};
use crate::world::World;
use crate::writes::{Outcome, Write};

/// How long the API server may refuse an eviction before the pod is left running.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Evictions {
    /// The victims that nothing is under way for.
    waiting: BTreeSet<Name>,
    pub(super) suspensions: Suspensions,
}

impl Evictions {
    /// Follows posse's eviction of a task.
    pub(super) fn begin(
        &mut self,
        task: &PlacedTask,
        cause: EvictionCause,
        taker: Option<&Name>,
        pods: &mut Pods,
        world: &World,
        agenda: &mut Agenda,
    ) {
        let (gang, key, placement) = (task.gang().name(), task.name(), task.placement());
        match pods.all.get_mut(&key).filter(|pod| pod.gang.as_ref() == Some(gang)) {
            Some(pod) if pod.stands_in_for.is_some() => pods.remove(&key, world, agenda),
            Some(pod) if pod.node() == Some(task.node()) && !pod.object.has_ended() => {
                let (ask_at, give_up_at) = (Some(agenda.now), agenda.now + PATIENCE);
                let eviction = Eviction {
                    taker: taker.cloned(),
                    cause,
                    drain: Some((gang.clone(), placement)),
                    ask_at,
                    give_up_at,
                };
                (pod.seat, pod.eviction) = (None, Some(Box::new(eviction)));
                agenda.dirty.pods.insert(key.clone());
                self.waiting.insert(key);
                return;
            }
            other => other.into_iter().for_each(|pod| pod.unseat()),
        }
        // It was never bound, or is gone, so there is nothing to stop.
        agenda.changes.push(Change::release_task(gang, placement, key));
    }

    /// Asks for what is due.
    pub(super) fn advance(&mut self, pods: &mut Pods, world: &World, agenda: &mut Agenda) {
        let ask_at = |key: &Name| pods.get(key).filter(|pod| pod.is_intact())?.eviction.as_ref()?.ask_at;
        self.waiting.retain(|key| ask_at(key).is_some());
        let mut by_owner: BTreeMap<Option<OwnerKey>, Vec<Name>> = BTreeMap::new();
        for victim in self.waiting.extract_if(.., |key| ask_at(key) <= Some(agenda.now)) {
            let lineage =
                pods.get(&victim).map(|pod| Lineage::of(&pod.object.metadata, world)).unwrap_or_default();
            let owner = upkeep::suspendable(&lineage)
                .map(|(kind, owner)| (kind, key(&owner.metadata.namespace, &owner.metadata.name)));
            by_owner.entry(owner).or_default().push(victim);
        }
        for (owner, mut victims) in by_owner {
            let owner = owner.filter(|owner| take_all_pods(owner, &mut victims, pods, world, agenda));
            for key in &victims {
                let Some(pod) = pods.all.get_mut(key) else { continue };
                pod.eviction.iter_mut().for_each(|eviction| eviction.ask_at = None);
                tracing::info!(pod = %key, "{}", describe(pod));
                agenda.outbox.urgent.extend(owner.is_none().then(|| Write::evict(pod.reference())));
            }
            owner.into_iter().for_each(|owner| self.suspensions.begin(owner, &victims, pods, agenda));
        }
        self.suspensions.advance(pods, world, agenda);
    }

    pub(super) fn settle(
        &mut self,
        key: &Name,
        pod: &mut Tracked,
        outcome: Outcome,
        world: &World,
        agenda: &mut Agenda,
    ) {
        let Some(eviction) = &mut pod.eviction else { return };
        match outcome {
            Outcome::Done => {
                let suspender = upkeep::suspender(&Lineage::of(&pod.object.metadata, world));
                announce(
                    pod,
                    &suspender
                        .map(|who| format!("; its Job was not suspended, since that is up to {who}"))
                        .unwrap_or_default(),
                    agenda,
                );
            }
            _ if agenda.now < eviction.give_up_at => {
                eviction.ask_at = Some(agenda.now + RETRY_AFTER);
                agenda.set_alarm(agenda.now + RETRY_AFTER, Alarm::Writes);
                self.waiting.insert(key.clone());
            }
            Outcome::Outdated(cause) | Outcome::Refused(cause) => give_up(key, pod, &cause, agenda),
        }
    }
}

/// Whether an owner is to be suspended: if all its pods are victims, or if it would fail for those that are.
///
/// A Job that fails loses its other pods too, so they join the victims, and it lives on.
fn take_all_pods(
    owner: &OwnerKey,
    victims: &mut Vec<Name>,
    pods: &mut Pods,
    world: &World,
    agenda: &mut Agenda,
) -> bool {
    let others: Vec<Name> = pods
        .by_owner
        .get(owner)
        .filter(|key| pods.get(key).is_some_and(Tracked::is_running))
        .cloned()
        .collect();
    let evicted = || victims.iter().filter_map(|key| pods.get(key));
    let would_fail = |pod: &Tracked| {
        let of_its_job = evicted()
            .filter(|other| other.object.metadata.controller == pod.object.metadata.controller)
            .count();
        Lineage::of(&pod.object.metadata, world)
            .find(Kind::Job)
            .is_some_and(|job| !job::survives_evictions(job, of_its_job as u32))
    };
    if others.is_empty() {
        return true;
    }
    let Some(first) = evicted().find(|pod| would_fail(pod)).and_then(|pod| pod.eviction.as_deref()) else {
        return false;
    };
    let (taker, cause, give_up_at) = (first.taker.clone(), first.cause, first.give_up_at);
    for key in others {
        let eviction = Eviction { taker: taker.clone(), cause, drain: None, ask_at: None, give_up_at };
        pods.all.entry(key.clone()).and_modify(|pod| pod.eviction = Some(Box::new(eviction)));
        agenda.dirty.pods.insert(key.clone());
        victims.push(key);
    }
    true
}

/// For whom a victim goes, and why.
pub(super) fn describe(pod: &Tracked) -> String {
    match pod.eviction.as_deref() {
        Some(Eviction { taker: Some(taker), cause: EvictionCause::Reclaim, .. }) => {
            format!("evicted for {taker} (reclaim): its queue takes back its guarantee or share")
        }
        Some(Eviction { taker: Some(taker), cause: EvictionCause::Move, .. }) => {
            format!("evicted for {taker} (move): its gang has been given other nodes")
        }
        Some(Eviction { taker: Some(taker), .. }) => {
            format!("evicted for {taker} (preempt): it comes first in their queue")
        }
        _ => "evicted (repair-timeout): its gang stayed below its minimum".to_owned(),
    }
}

/// Gives a victim its event.
pub(super) fn announce(pod: &Tracked, more: &str, agenda: &mut Agenda) {
    let has_taker = pod.eviction.as_ref().is_some_and(|eviction| eviction.taker.is_some());
    agenda.warn(pod.reference(), if has_taker { "Preempted" } else { "Evicted" }, describe(pod) + more);
}

/// Lets a victim run on.
pub(super) fn give_up(key: &Name, pod: &mut Tracked, cause: &str, agenda: &mut Agenda) {
    agenda.complain((pod.reference(), format!("it runs on, since it could not be evicted: {cause}")));
    pod.release_drain(key, agenda);
    pod.eviction = None;
    agenda.dirty.pods.insert(key.clone());
}
