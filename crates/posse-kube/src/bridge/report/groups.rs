//! The status of a PodGroup, in the terms of its kind.

use posse::{Action, GangState, Name, Time};
use serde_json::{Value, json};

use super::waits::{UNSCHEDULABLE, gist};
use super::{View, Wait, warning};
use crate::bridge::Tracked;
use crate::bridge::gangs::Group;
use crate::bridge::outbox::Update;
use crate::bridge::progress::Progress;
use crate::objects::{Condition, Kind, PodGroup, Reference, timestamp};
use crate::translate::digest;
use crate::workloads::volcano;
use crate::writes::Write;

/// A PodGroup and its gang, as they are now.
pub(super) struct Sight<'a> {
    pub(super) name: &'a Name,
    pub(super) target: &'a Reference,
    pub(super) object: &'a PodGroup,
    pub(super) group: &'a Group,
    pub(super) pods: &'a [&'a Tracked],
    pub(super) wait: Option<&'a Wait>,
    pub(super) now: Time,
}

impl Sight<'_> {
    /// `None` if it shows what it should.
    pub(super) fn update(&self, view: &View<'_>) -> Option<Update> {
        if self.target.kind == Kind::UpstreamGroup {
            self.upstream_update()
        } else {
            self.phased_update(view)
        }
    }

    /// Kubernetes' own kind has one condition, and no phase.
    fn upstream_update(&self) -> Option<Update> {
        let is_once = self.target.version != "v1alpha2";
        let kind = if is_once { "PodGroupInitiallyScheduled" } else { "PodGroupScheduled" };
        let (all, has_started) = (&self.object.status.conditions, self.group.progress.has_started());
        let shown = all.iter().find(|shown| shown.r#type == kind);
        let (status, reason, message) = match self.wait {
            _ if has_started => ("True", "Scheduled", ""),
            Some(wait) if !(is_once && shown.is_some_and(|shown| shown.status == "True")) => {
                ("False", UNSCHEDULABLE, wait.message.as_str())
            }
            _ => return None,
        };
        let same = shown.filter(|shown| shown.status == status);
        if same.is_some_and(|same| same.message == message) {
            return None;
        }
        let since = same.and_then(|same| same.since).or(Some(self.now));
        let new = Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            since,
        };
        let conditions: Value =
            all.iter().filter(|other| other.r#type != kind).chain([&new]).map(written).collect();
        let is_minor = same.is_some_and(|same| gist(&same.message) == gist(message));
        Some(Update {
            object: self.target.clone(),
            write: Write::status(self.target.clone(), None, json!({ "conditions": conditions })),
            digest: digest((status, message)),
            note: (!has_started && !is_minor)
                .then(|| warning(self.target.clone(), UNSCHEDULABLE, message.into(), self.now)),
            is_minor,
        })
    }

    fn phased_update(&self, view: &View<'_>) -> Option<Update> {
        let Self { target, object, group, pods, wait, .. } = *self;
        let in_phase = |phase: &str| pods.iter().filter(|pod| pod.object.phase == phase).count() as u32;
        let counts @ (running, succeeded, failed) =
            (in_phase("Running"), in_phase("Succeeded"), in_phase("Failed"));
        let (shown, phase) = (&object.status, self.phase(view)?);
        let mut status =
            json!({ "phase": phase, "running": running, "succeeded": succeeded, "failed": failed });
        let mut is_minor = shown.phase == phase;
        let mut is_current = is_minor && (shown.running, shown.succeeded, shown.failed) == counts;

        let is_short = view.posse.status(self.name).is_ok_and(|status| status.is_waiting)
            || matches!(group.progress, Progress::Lost(_));
        let condition = match wait {
            _ if target.kind != Kind::PodGroup => None,
            _ if phase == "Running" && (wait.is_none() || !is_short) => {
                Some(("Scheduled", "tasks in gang are ready to be scheduled", ""))
            }
            wait => wait.map(|wait| (UNSCHEDULABLE, "NotEnoughResources", wait.message.as_str())),
        };
        let mut note = None;
        if let Some((kind, reason, message)) = condition {
            // Both types stay in the list, and the newer one counts.
            let newest = shown.conditions.iter().max_by_key(|shown| shown.since);
            let same = newest.filter(|newest| newest.r#type == kind && (is_minor || kind == UNSCHEDULABLE));
            is_minor &= same.is_some_and(|same| gist(&same.message) == gist(message));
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
                .then(|| warning(target.clone(), UNSCHEDULABLE, message.into(), self.now));
        }
        let (digest, write) =
            (digest((phase, counts, condition)), Write::status(target.clone(), None, status));
        (!is_current).then_some(Update { object: target.clone(), write, digest, is_minor, note })
    }

    /// `None` for a PodGroup with no pods that may be another scheduler's, or that posse passes over.
    fn phase(&self, view: &View<'_>) -> Option<&'static str> {
        let Self { target, object, group, pods, .. } = *self;
        if pods.is_empty() && (target.kind == Kind::CoGroup || volcano::is_automatic(&target.name)) {
            return None;
        }
        let count = |counts: fn(&Tracked) -> bool| pods.iter().filter(|pod| counts(pod)).count();
        let (ended, min) = (count(|pod| pod.object.has_ended()), object.spec.min_member as usize);
        let scheduled = count(|pod| pod.object.has_ended() || pod.object.node.is_some());
        // Pods that have failed may be about to be replaced.
        let is_lost = matches!(group.progress, Progress::Lost(_));
        let is_over =
            scheduled >= min.max(1) && ended == scheduled && !is_lost && count(Tracked::is_pending) == 0;
        if target.kind == Kind::CoGroup {
            return Some(match count(|pod| pod.object.phase == "Succeeded") {
                succeeded if succeeded >= min.max(1) && ended == scheduled => "Finished",
                _ if is_over => "Failed",
                _ if group.progress.has_started() => "Running",
                _ => "Pending",
            });
        }
        // Without `enqueue` posse admits only the gangs that state resources, and Volcano admits all.
        let is_admitted = view.posse.status(self.name).is_ok_and(|status| {
            status.state != GangState::Pending || !view.setup.config.has_action(Action::Enqueue)
        });
        let runs =
            count(|pod| pod.has_succeeded || (pod.is_live() && pod.object.node.is_some())) >= min.max(1);
        Some(match pods {
            [] if min == 0 || object.status.phase == "Completed" => "Completed",
            _ if is_over => "Completed",
            _ if group.is_broken => "Unknown",
            _ if runs || group.progress.has_started() => "Running",
            _ if is_admitted => "Inqueue",
            _ => "Pending",
        })
    }
}

fn written(condition: &Condition) -> Value {
    let Condition { r#type, status, reason, message, since } = condition;
    json!({ "type": r#type, "status": status, "reason": reason, "message": message, "lastTransitionTime": since.map(timestamp) })
}
