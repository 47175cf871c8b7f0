//! Works out the status that pods, PodGroups and Queues should show.

use std::collections::BTreeMap;

use foldhash::HashMap;
use posse::{GangState, Name, Outcome, QueueStatus, Reason, Total};
use serde_json::{Value, json};

use super::gangs::Group;
use super::outbox::Update;
use super::{Bridge, Tracked};
use crate::objects::{Condition, Kind, PodGroup, Reference, timestamp};
use crate::translate::{digest, gang, queues};
use crate::writes::{Note, Write};

/// Autoscalers add nodes for the pods that have this reason, and for no others.
const UNSCHEDULABLE: &str = "Unschedulable";
const WAITING: &str = "Waiting";
/// Gangs whose extra pods wait are explained one by one, so only so many in each report.
const EXPLAINED_AT_ONCE: usize = 16;

/// Why pods have no node.
#[derive(Clone)]
pub(crate) struct Wait {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl Wait {
    fn of(reason: &Reason) -> Self {
        let lacks_nodes = reason.would_more_nodes_help();
        Self { reason: if lacks_nodes { UNSCHEDULABLE } else { WAITING }, message: reason.to_string() }
    }

    fn for_now(message: &str) -> Self {
        Self { reason: WAITING, message: message.to_owned() }
    }
}

/// Whether two messages differ at most in their figures.
fn is_alike(a: &str, b: &str) -> bool {
    let words = |text| str::chars(text).filter(|c| !c.is_ascii_digit());
    words(a).eq(words(b))
}

impl Bridge {
    pub(crate) fn has_news(&self) -> bool {
        self.outbox.has_news
    }

    /// Whether anything has happened since this was last asked.
    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.outbox.has_news)
    }

    /// Queues a write for each object whose status is out of date.
    pub(crate) async fn report(&mut self) -> posse::Result<()> {
        self.take_news();
        // An admission is no event, and shows once its round is over.
        self.posse()?.idle().await?;
        let gangs: Vec<Name> = std::mem::take(&mut self.outbox.unreported).into_iter().collect();
        let waits = self.waits(&gangs, EXPLAINED_AT_ONCE).await?;
        for name in gangs {
            let Some(group) = self.groups.get(&name) else { continue };
            let pods: Vec<&Tracked> =
                group.pods.iter().filter_map(|key| self.pods.get(key).map(|pod| &**pod)).collect();
            let wait = waits.get(&name);
            let mut updates: Vec<_> =
                pods.iter().map(|pod| (pod.reference(), self.pod_update(pod, wait))).collect();
            let object = self
                .world
                .groups
                .get(&name)
                .filter(|_| pods.iter().any(|pod| pod.is_ours) || pods.is_empty());
            if let Some(object) = object {
                let target = Reference::to(gang::source(&name).0, &object.metadata);
                updates.push((target.clone(), self.group_update(target, object, group, &pods, wait)));
            }
            // A reason or an admission may change with anything that happens to other gangs.
            let waits = pods.iter().any(|pod| pod.is_pending())
                || (group.told.is_some() && !group.progress.has_started());
            if waits || updates.iter().any(|(_, update)| update.is_some()) {
                self.outbox.unreported.insert(name);
            }
            self.offer_all(updates);
        }
        let queues = if self.world.queues.is_empty() { Vec::new() } else { self.posse()?.queues().await? };
        self.offer_all(self.queue_updates(&queues));
        Ok(())
    }

    fn offer_all(&mut self, updates: Vec<(Reference, Option<Update>)>) {
        for (object, update) in updates {
            match update {
                Some(update) => {
                    self.outbox.has_news = true;
                    self.outbox.offer(update, self.now);
                }
                None => self.outbox.withdraw(&object),
            }
        }
    }

    /// Why each of these gangs has pods without a seat. One that is left out is about to get them, or was not looked at.
    pub(crate) async fn waits(
        &mut self,
        gangs: &[Name],
        explained: usize,
    ) -> posse::Result<HashMap<Name, Wait>> {
        let unseated = |name: &Name| {
            let pods = self.groups.get(name).into_iter().flat_map(|group| &group.pods);
            pods.filter_map(|key| Some((key, self.pods.get(key)?)))
                .filter(|(_, pod)| pod.is_pending() && pod.seat.is_none())
        };
        let gangs: Vec<&Name> = gangs.iter().filter(|name| unseated(name).next().is_some()).collect();
        let reasons = if gangs.is_empty() { Vec::new() } else { self.posse()?.reasons().await? };
        let (mut reasons, mut waits): (HashMap<Name, Reason>, _) =
            (reasons.into_iter().collect(), HashMap::default());
        let mut elastic: Vec<&Name> = Vec::from_iter(gangs.iter().copied().filter(|name| {
            !reasons.contains_key(*name) && self.groups.get(*name).is_some_and(|group| group.told.is_some())
        }));
        // Each report takes others, so that all get their turn.
        elastic.sort_by_cached_key(|name| digest((name, self.now)));
        for name in elastic.into_iter().take(explained) {
            if let Outcome::Waits(reason) = self.posse()?.explain(name).await?.outcome {
                reasons.insert(name.clone(), reason);
            }
        }
        for name in gangs {
            let held = || {
                unseated(name).find_map(|(key, pod)| Some(format!("pod {key} waits: {}", pod.obstacle()?)))
            };
            let wait =
                match (self.groups.get(name).and_then(|group| group.trouble.as_ref()), reasons.get(name)) {
                    (Some(trouble), _) => Wait::for_now(trouble),
                    (_, Some(Reason::TooFewTasks { .. })) if let Some(held) = held() => Wait::for_now(&held),
                    (_, Some(Reason::Queued | Reason::AwaitingPlugin { .. }) | None) => continue,
                    (_, Some(reason)) => Wait::of(reason),
                };
            waits.insert(name.clone(), wait);
        }
        Ok(waits)
    }

    /// `wait` is its gang's.
    pub(crate) fn wait_of(pod: &Tracked, wait: Option<&Wait>) -> Option<Wait> {
        pod.obstacle().map(Wait::for_now).or(wait.cloned()).filter(|_| pod.is_pending() && pod.seat.is_none())
    }

    fn pod_update(&self, pod: &Tracked, wait: Option<&Wait>) -> Option<Update> {
        // The API server gives a gated pod its condition.
        let Wait { reason, message } = Self::wait_of(pod, wait).filter(|_| !pod.object.is_gated)?;
        let shown = pod.object.scheduled.as_ref().filter(|shown| shown.status == "False");
        let is_minor =
            shown.is_some_and(|shown| shown.reason == reason && is_alike(&shown.message, &message));
        if is_minor && shown.is_some_and(|shown| shown.message == message.as_str()) {
            return None;
        }
        let since = timestamp(shown.and_then(|shown| shown.since).unwrap_or(self.now));
        let condition = json!({
            "type": "PodScheduled", "status": "False", "reason": reason, "message": message, "lastTransitionTime": since,
        });
        // The version keeps this from landing after a bind.
        let version = Some(&pod.object.metadata.resource_version.0);
        Some(Update {
            write: Write::status(pod.reference(), version, json!({ "conditions": [condition] })),
            digest: digest((reason, &message)),
            note: (!is_minor).then(|| self.warning(pod.reference(), "FailedScheduling", message)),
            object: pod.reference(),
            is_minor,
        })
    }

    fn group_update(
        &self,
        target: Reference,
        object: &PodGroup,
        group: &Group,
        pods: &[&Tracked],
        wait: Option<&Wait>,
    ) -> Option<Update> {
        let in_phase = |phase: &str| pods.iter().filter(|pod| pod.object.phase == phase).count() as u32;
        let counts @ (running, succeeded, failed) =
            (in_phase("Running"), in_phase("Succeeded"), in_phase("Failed"));
        let (shown, phase) = (&object.status, self.phase(&target, object, group, pods)?);
        let mut status =
            json!({ "phase": phase, "running": running, "succeeded": succeeded, "failed": failed });
        let mut is_minor = shown.phase == phase;
        let mut is_current = is_minor && (shown.running, shown.succeeded, shown.failed) == counts;

        let condition = match wait {
            _ if target.kind != Kind::PodGroup => None,
            _ if phase == "Running" => Some(("Scheduled", "tasks in gang are ready to be scheduled", "")),
            wait => wait.map(|wait| (UNSCHEDULABLE, "NotEnoughResources", wait.message.as_str())),
        };
        let mut note = None;
        if let Some((kind, reason, message)) = condition {
            // Both types stay in the list, and the newer one counts.
            let newest = shown.conditions.iter().max_by_key(|shown| shown.since);
            let same = newest.filter(|newest| newest.r#type == kind && (is_minor || kind == UNSCHEDULABLE));
            is_minor &= same.is_some_and(|same| is_alike(&same.message, message));
            is_current &= same.is_some_and(|same| same.message == message);
            let since = same.and_then(|same| same.since).max(newest.and_then(|newest| newest.since));
            let since = since.filter(|_| same.is_some()).or(since.max(Some(self.now)));
            let new = Condition {
                r#type: kind.into(),
                status: "True".into(),
                reason: reason.into(),
                message: message.into(),
                since,
            };
            let others = shown.conditions.iter().filter(|other| other.r#type != kind);
            status["conditions"] = others.chain([&new]).map(written).collect();
            note = (kind == UNSCHEDULABLE && !is_minor)
                .then(|| self.warning(target.clone(), UNSCHEDULABLE, message.into()));
        }
        let (digest, write) =
            (digest((phase, counts, condition)), Write::status(target.clone(), None, status));
        (!is_current).then_some(Update { object: target, write, digest, is_minor, note })
    }

    /// `None` for a coscheduling PodGroup with no pods, which may be another scheduler's.
    fn phase(
        &self,
        target: &Reference,
        object: &PodGroup,
        group: &Group,
        pods: &[&Tracked],
    ) -> Option<&'static str> {
        let count = |counts: fn(&Tracked) -> bool| pods.iter().filter(|pod| counts(pod)).count();
        let (ended, min) = (count(|pod| pod.object.has_ended()), object.spec.min_member as usize);
        let scheduled = count(|pod| pod.object.has_ended() || pod.object.node.is_some());
        if target.kind == Kind::CoGroup {
            return match count(|pod| pod.object.phase == "Succeeded") {
                _ if pods.is_empty() => None,
                succeeded if succeeded >= min.max(1) && ended == scheduled => Some("Finished"),
                _ if scheduled >= min.max(1) && ended == scheduled => Some("Failed"),
                _ if group.progress.has_started() => Some("Running"),
                _ => Some("Pending"),
            };
        }
        let state = self.posse().and_then(|posse| posse.status(&gang::name(target.kind, &target.key())));
        // Without `enqueue` posse admits only the gangs that state resources, and Volcano admits all.
        let is_admitted = state.is_ok_and(|status| {
            status.state != GangState::Pending || !self.base.has_action(posse::Action::Enqueue)
        });
        Some(match pods {
            [] if min == 0 || object.status.phase == "Completed" => "Completed",
            _ if scheduled >= min.max(1) && ended == scheduled => "Completed",
            _ if scheduled >= min.max(1) => "Running",
            _ if is_admitted => "Inqueue",
            _ => "Pending",
        })
    }

    fn queue_updates(&self, queues: &[QueueStatus]) -> Vec<(Reference, Option<Update>)> {
        let mut usage: HashMap<&str, BTreeMap<&Name, u128>> = HashMap::default();
        for queue in queues {
            let root = (queue.parent.is_none() && queue.name != queues::ROOT).then_some(queues::ROOT);
            for name in root.into_iter().chain([queue.name.as_str()]) {
                for (resource, figures) in
                    queue.resources.iter().filter(|(_, figures)| figures.usage.thousandths() > 0)
                {
                    *usage.entry(name).or_default().entry(resource).or_default() +=
                        figures.usage.thousandths();
                }
            }
        }
        let update = |(name, queue): (&Name, &crate::objects::Queue)| {
            let (object, shown) = (Reference::to(Kind::Queue, &queue.metadata), &queue.status.allocated);
            let used = usage.get(name.as_str()).into_iter().flatten();
            let used: BTreeMap<Name, Name> = used
                .map(|(name, sum)| ((*name).clone(), Total::from_thousandths(*sum).to_string().into()))
                .collect();
            let update = (used != *shown).then(|| {
                let allocated: BTreeMap<_, _> =
                    shown.keys().chain(used.keys()).map(|key| (key, used.get(key))).collect();
                let write = Write::status(object.clone(), None, json!({ "allocated": allocated }));
                Update {
                    object: object.clone(),
                    write,
                    digest: digest(&used),
                    is_minor: used.len() == shown.len(),
                    note: None,
                }
            });
            (object, update)
        };
        self.world.queues.iter().map(update).collect()
    }

    fn warning(&self, about: Reference, reason: &'static str, message: String) -> Note {
        Note { about, is_warning: true, reason, message, time: self.now }
    }
}

fn written(condition: &Condition) -> Value {
    let Condition { r#type, status, reason, message, since } = condition;
    json!({ "type": r#type, "status": status, "reason": reason, "message": message, "lastTransitionTime": since.map(timestamp) })
}
