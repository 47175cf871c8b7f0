//! Evicts a whole Job or JobSet by suspending it and resuming it, which costs it no retry.
//!
//! Its controller deletes the pods. One that posse evicted itself could count as failed, even after the suspension.

use std::collections::BTreeMap;

use posse::{Name, Time};
use serde_json::json;

use super::agenda::{Agenda, Alarm};
use super::evictions::{self, PATIENCE};
use super::pods::Pods;
use super::tracked::{Bind, RETRY_AFTER, Tracked};
use crate::objects::{Kind, Owner, OwnerKey, Reference};
use crate::workloads::{Lineage, upkeep};
use crate::world::World;
use crate::writes::{Outcome, Purpose, SUSPENDED_BY, Write};

const PAUSE: &str = "its Job is being suspended";

#[derive(Default)]
pub(super) struct Suspensions {
    under_way: BTreeMap<OwnerKey, Suspension>,
    /// The owners that have posse's mark, whichever leader set it.
    marked: BTreeMap<OwnerKey, Resumption>,
}

struct Suspension {
    victims: Vec<Name>,
    step: Step,
    /// How many of the step's requests have no answer yet. `None` until they are sent.
    awaited: Option<usize>,
    /// Why the last try failed.
    failure: Option<String>,
    not_before: Time,
    give_up_at: Time,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// The controller deletes pods without asking their disruption budget.
    AskBudgets,
    /// A `podFailurePolicy` judges deleted pods too, and the controller gives them no condition.
    MarkPods,
    Suspend,
    AwaitDeletion,
}

struct Resumption {
    has_cleared_start: bool,
    /// `None` while a request is under way.
    not_before: Option<Time>,
}

impl Suspensions {
    /// Follows a change of an owner.
    pub(super) fn note(&mut self, key: &OwnerKey, world: &World) {
        let mark = world.owners.get(key).and_then(|owner| owner.metadata.annotations.get(SUSPENDED_BY));
        if mark.is_some_and(|scheduler| world.scheduler_names.contains(scheduler)) {
            self.marked
                .entry(key.clone())
                .or_insert(Resumption { has_cleared_start: false, not_before: Some(Time::ZERO) });
        } else {
            self.marked.remove(key);
        }
    }

    pub(super) fn begin(&mut self, owner: OwnerKey, victims: &[Name], pods: &mut Pods, agenda: &mut Agenda) {
        let give_up_at = agenda.now + PATIENCE;
        // A pod that was bound now would be deleted without its condition.
        for key in pods.by_owner.get(&owner) {
            pods.all
                .get_mut(key)
                .filter(|pod| pod.is_pending())
                .into_iter()
                .for_each(|pod| pod.pause(key, PAUSE, give_up_at, agenda));
        }
        agenda.set_alarm(give_up_at, Alarm::Writes);
        let new = Suspension {
            victims: Vec::new(),
            step: Step::AskBudgets,
            awaited: None,
            failure: None,
            not_before: agenda.now,
            give_up_at,
        };
        self.under_way.entry(owner).or_insert(new).victims.extend_from_slice(victims);
    }

    pub(super) fn advance(&mut self, pods: &mut Pods, world: &World, agenda: &mut Agenda) {
        self.under_way.retain(|key, suspension| {
            let goes_on = suspension.advance(key, pods, world, agenda);
            for key in pods.by_owner.get(key).filter(|_| !goes_on) {
                if let Some(pod) = pods
                    .all
                    .get_mut(key)
                    .filter(|pod| matches!(&pod.bind, Bind::Paused(cause, _) if cause == PAUSE))
                {
                    pod.bind = Bind::NotSent;
                    agenda.dirty.pods.insert(key.clone());
                }
            }
            goes_on
        });
        for (key, resumption) in &mut self.marked {
            let is_due = resumption.not_before.is_some_and(|time| time <= agenda.now);
            if let Some(write) =
                world.owners.get(key).filter(|_| is_due).and_then(|owner| resumption.next(key, owner, pods))
            {
                resumption.not_before = None;
                agenda.outbox.urgent.push_back(write);
            }
        }
    }

    pub(super) fn settle_suspension(
        &mut self,
        key: &OwnerKey,
        outcome: Outcome,
        pods: &Pods,
        world: &World,
        agenda: &mut Agenda,
    ) {
        let Some(suspension) = self.under_way.get_mut(key) else { return };
        match outcome {
            Outcome::Done => {}
            // That pod has gone by itself.
            Outcome::Outdated(_) if suspension.step != Step::Suspend => {}
            Outcome::Outdated(cause) | Outcome::Refused(cause) => {
                (suspension.failure, suspension.not_before) = (Some(cause), agenda.now + RETRY_AFTER);
                agenda.set_alarm(suspension.not_before, Alarm::Writes);
            }
        }
        suspension.awaited =
            suspension.awaited.and_then(|awaited| awaited.checked_sub(1)).filter(|awaited| *awaited > 0);
        if suspension.awaited.is_none() && suspension.failure.is_none() {
            suspension.finish_step(key, pods, world, agenda);
        }
    }

    pub(super) fn settle_resumption(&mut self, key: &OwnerKey, outcome: &Outcome, agenda: &mut Agenda) {
        if let Outcome::Refused(cause) = outcome {
            tracing::warn!(owner = %key.1, "cannot resume it: {cause}");
        }
        // By then a watch has shown what came of it.
        let again = agenda.now + RETRY_AFTER;
        self.marked.get_mut(key).into_iter().for_each(|resumption| resumption.not_before = Some(again));
        agenda.set_alarm(again, Alarm::Writes);
    }
}

impl Suspension {
    fn victims<'a>(&'a self, pods: &'a Pods) -> impl Iterator<Item = &'a Tracked> {
        self.victims.iter().filter_map(|key| pods.get(key)).filter(|pod| pod.eviction.is_some())
    }

    /// False once it is over.
    fn advance(&mut self, key: &OwnerKey, pods: &mut Pods, world: &World, agenda: &mut Agenda) -> bool {
        if self.awaited.is_some() {
            return true;
        }
        let left: Vec<&Tracked> = self.victims(pods).filter(|pod| pod.is_intact()).collect();
        let Some(owner) = world.owners.get(key).filter(|_| !left.is_empty()) else { return false };
        // Whoever has suspended it, its pods are about to go.
        if owner.spec.suspend {
            return true;
        }
        if agenda.now >= self.give_up_at {
            let cause = self.failure.take().unwrap_or_else(|| format!("its {} was resumed too soon", key.0));
            for key in &self.victims {
                let pod = pods.all.get_mut(key).filter(|pod| pod.is_intact() && pod.eviction.is_some());
                pod.into_iter().for_each(|pod| evictions::give_up(key, pod, &cause, agenda));
            }
            return false;
        }
        if agenda.now < self.not_before {
            return true;
        }
        let purpose = || Purpose::Suspend(key.clone());
        let writes: Vec<Write> = match self.step {
            Step::AskBudgets => {
                left.iter().map(|pod| Write::try_eviction(pod.reference(), purpose())).collect()
            }
            Step::MarkPods => left
                .iter()
                .map(|pod| {
                    Write::mark_disrupted(pod.reference(), &evictions::describe(pod), agenda.now, purpose())
                })
                .collect(),
            Step::Suspend => {
                let (target, version) =
                    (Reference::to(key.0, &owner.metadata), &owner.metadata.resource_version.0);
                vec![Write::suspend(&target, version, world.scheduler_names.first(), purpose())]
            }
            Step::AwaitDeletion => return true,
        };
        (self.awaited, self.failure) = (Some(writes.len()), None);
        agenda.outbox.urgent.extend(writes);
        true
    }

    fn finish_step(&mut self, key: &OwnerKey, pods: &Pods, world: &World, agenda: &mut Agenda) {
        self.step = match self.step {
            Step::AskBudgets => Step::MarkPods,
            Step::MarkPods => Step::Suspend,
            Step::Suspend | Step::AwaitDeletion => Step::AwaitDeletion,
        };
        if self.step == Step::AwaitDeletion {
            let ends = self
                .victims(pods)
                .any(|pod| upkeep::ends_when_stopped(&Lineage::of(&pod.object.metadata, world)));
            let cost = if ends {
                "but its podFailurePolicy, or its lack of completions, will end it"
            } else {
                "which costs no retry"
            };
            let more = format!("; its {} is suspended and resumed, {cost}", key.0);
            self.victims(pods).for_each(|pod| evictions::announce(pod, &more, agenda));
            if let Some((owner, pod)) = world.owners.get(key).zip(self.victims(pods).next()) {
                agenda.warn(
                    Reference::to(key.0, &owner.metadata),
                    "Requeued",
                    evictions::describe(pod) + &more,
                );
            }
        }
    }
}

impl Resumption {
    /// `None` until the controller has acted on the suspension. Any sooner, it might see neither write.
    fn next(&mut self, key: &OwnerKey, owner: &Owner, pods: &Pods) -> Option<Write> {
        let has_pods = pods.by_owner.get(key).filter_map(|key| pods.get(key)).any(Tracked::is_intact);
        if owner.spec.suspend && (has_pods || !(owner.status.is_suspended || owner.status.has_ended)) {
            return None;
        }
        let (target, purpose) = (Reference::to(key.0, &owner.metadata), Purpose::Resume(key.clone()));
        // A Job that is resumed after its old deadline would fail at once.
        let has_deadline =
            key.0 == Kind::Job && owner.spec.suspend && owner.spec.active_deadline_seconds.is_some();
        if has_deadline
            && owner.status.has_start_time
            && !std::mem::replace(&mut self.has_cleared_start, true)
        {
            return Some(Write { purpose, ..Write::status(target, None, json!({ "startTime": null })) });
        }
        Some(Write::suspend(&target, &owner.metadata.resource_version.0, None, purpose))
    }
}
