//! Works out the status that pods, PodGroups and Queues should show.

mod groups;
mod provisioning;
mod queues;
mod scale_ups;
mod starts;
mod waits;

use std::time::Duration;

use foldhash::HashMap;
use posse::{Name, Posse, Time};
use serde_json::json;

pub(crate) use waits::Wait;
pub(super) use waits::waits;

use super::agenda::Agenda;
use super::gangs::Gangs;
use super::outbox::Update;
use super::pods::Pods;
use super::progress::Progress;
use super::setup::Setup;
use super::tracked::Tracked;
use crate::objects::{Kind, Reference, timestamp};
use crate::translate::digest;
use crate::world::World;
use crate::writes::{Note, Write};
use provisioning::Provisioning;
use queues::QueueReporter;
use scale_ups::ScaleUps;
use starts::Starts;
use waits::{UNSCHEDULABLE, gist};

/// An explanation takes a search, so each report asks for only so many of each kind.
const EXPLAINED_AT_ONCE: usize = 16;
/// How long a gang's details stand while its reason stays the same.
const DETAILS_STAND: Duration = Duration::from_secs(30);

/// All that a report reads.
pub(super) struct View<'a> {
    pub(super) world: &'a World,
    pub(super) pods: &'a Pods,
    pub(super) gangs: &'a Gangs,
    pub(super) setup: &'a Setup,
    pub(super) posse: &'a Posse,
}

impl<'a> View<'a> {
    pub(super) fn new(
        world: &'a World,
        pods: &'a Pods,
        gangs: &'a Gangs,
        setup: &'a Setup,
        posse: &'a Posse,
    ) -> Self {
        Self { world, pods, gangs, setup, posse }
    }
}

#[derive(Default)]
pub(super) struct Reporter {
    /// For the gangs that wait.
    said: HashMap<Name, Said>,
    queues: QueueReporter,
    starts: Starts,
    scale_ups: ScaleUps,
    provisioning: Provisioning,
}

#[derive(Default)]
struct Said {
    /// The gist of its last reason.
    gist: u64,
    details: String,
    /// When those were worked out. `None` if not for this reason.
    explained: Option<Time>,
    /// Whether its owner has had an event for this reason.
    is_noted: bool,
}

impl Reporter {
    /// Queues a write for each object whose status is out of date. Returns the gangs that have a promise.
    pub(super) async fn report(&mut self, view: &View<'_>, agenda: &mut Agenda) -> posse::Result<Vec<Name>> {
        // An admission is no event, and shows once its round is over.
        view.posse.idle().await?;
        let gangs: Vec<Name> = std::mem::take(&mut agenda.outbox.unreported).into_iter().collect();
        let mut waits = waits(view, &gangs, EXPLAINED_AT_ONCE, agenda.now).await?;
        self.add_details(view, &mut waits, agenda).await?;
        self.add_starts(view, &mut waits, agenda);
        self.add_nodes(view, &mut waits, agenda);
        for name in gangs {
            self.report_gang(view, &name, waits.get(&name), agenda);
        }
        if !view.world.queues.is_empty() {
            offer_all(self.queues.updates(view, &view.posse.queues().await?), agenda);
        }
        Ok(waits.into_iter().filter(|(_, wait)| wait.has_promise).map(|(name, _)| name).collect())
    }

    async fn add_details(
        &mut self,
        view: &View<'_>,
        waits: &mut HashMap<Name, Wait>,
        agenda: &mut Agenda,
    ) -> posse::Result<()> {
        self.said.retain(|name, _| waits.contains_key(name));
        let mut due = Vec::new();
        for (name, wait) in &*waits {
            let (said, gist) = (self.said.entry(name.clone()).or_default(), gist(&wait.message));
            if said.gist != gist {
                *said = Said { gist, ..Said::default() };
            }
            if wait.has_details && said.explained.is_none_or(|time| time + DETAILS_STAND <= agenda.now) {
                due.push((said.explained, name.clone()));
            }
        }
        due.sort_unstable();
        agenda.outbox.has_news |=
            due.get(EXPLAINED_AT_ONCE).is_some_and(|(explained, _)| explained.is_none());
        for (_, name) in due.into_iter().take(EXPLAINED_AT_ONCE) {
            let details = waits::details(&view.posse.explain_without_forecast(&name).await?);
            self.said
                .entry(name)
                .and_modify(|said| (said.details, said.explained) = (details, Some(agenda.now)));
        }
        waits.iter_mut().for_each(|(name, wait)| wait.message += &self.said[name].details);
        Ok(())
    }

    fn add_starts(&mut self, view: &View<'_>, waits: &mut HashMap<Name, Wait>, agenda: &mut Agenda) {
        for (gang, start) in self.starts.follow(view.posse, waits) {
            let told = view.gangs.all.get(&gang).and_then(|group| group.told.as_ref());
            if let Some(home) = told.and_then(|told| told.home.as_deref()) {
                agenda.note(
                    home.clone(),
                    "ExpectedStart",
                    format!("{gang} is expected to start at {}", timestamp(start).0),
                );
            }
        }
        agenda.outbox.has_news |= self.starts.is_asking();
        waits.iter_mut().for_each(|(gang, wait)| wait.message += &self.starts.detail(gang));
    }

    fn add_nodes(&mut self, view: &View<'_>, waits: &mut HashMap<Name, Wait>, agenda: &mut Agenda) {
        if !view.setup.settings().node_templates.is_empty() {
            agenda.outbox.has_news |= self.scale_ups.follow(view.posse, waits);
            waits.iter_mut().for_each(|(gang, wait)| self.scale_ups.apply(gang, wait));
        }
        self.provisioning.follow(view, &self.scale_ups.verdicts, waits, agenda);
    }

    fn report_gang(&mut self, view: &View<'_>, name: &Name, wait: Option<&Wait>, agenda: &mut Agenda) {
        let Some(group) = view.gangs.all.get(name) else { return };
        let pods: Vec<&Tracked> =
            view.pods.of_gang(name).map(|(_, pod)| pod).filter(|pod| pod.stands_in_for.is_none()).collect();
        let mut updates: Vec<_> =
            pods.iter().map(|pod| (pod.reference(), pod_update(pod, wait, agenda.now))).collect();
        let is_ours = pods.iter().any(|pod| pod.is_ours) || (pods.is_empty() && !view.gangs.is_shared);
        if let Some((target, object)) = view.world.groups.get(name).filter(|_| is_ours) {
            let sight = groups::Sight { name, target, object, group, pods: &pods, wait, now: agenda.now };
            updates.push((target.clone(), sight.update(view)));
        }
        // The other kinds of PodGroup get their event with their condition.
        let home = group.told.as_ref().and_then(|told| told.home.as_deref());
        if let Some(home) = home.filter(|home| ![Kind::PodGroup, Kind::UpstreamGroup].contains(&home.kind))
            && let Some((wait, said)) = wait.zip(self.said.get_mut(name))
            && !std::mem::replace(&mut said.is_noted, true)
        {
            agenda.warn(home.clone(), UNSCHEDULABLE, format!("{name} waits: {}", wait.message));
        }
        // A reason or an admission may change with anything that happens to other gangs.
        let is_short = group.told.is_some() && !matches!(group.progress, Progress::Running);
        if is_short
            || pods.iter().any(|pod| pod.is_pending())
            || updates.iter().any(|(_, update)| update.is_some())
        {
            agenda.outbox.unreported.insert(name.clone());
        }
        offer_all(updates, agenda);
    }
}

fn offer_all(updates: Vec<(Reference, Option<Update>)>, agenda: &mut Agenda) {
    for (object, update) in updates {
        match update {
            Some(update) => {
                agenda.outbox.has_news = true;
                agenda.outbox.offer(update, agenda.now);
            }
            None => agenda.outbox.withdraw(&object),
        }
    }
}

fn pod_update(pod: &Tracked, wait: Option<&Wait>, now: Time) -> Option<Update> {
    // The API server gives a gated pod its condition.
    let Wait { reason, message, provisioning, .. } =
        Wait::of_pod(pod, wait).filter(|_| !pod.object.is_gated)?;
    let shown = pod.object.scheduled.as_ref().filter(|shown| shown.status == "False");
    let is_minor =
        shown.is_some_and(|shown| shown.reason == reason && gist(&shown.message) == gist(&message));
    if is_minor && shown.is_some_and(|shown| shown.message == message.as_str()) {
        return None;
    }
    let since = timestamp(shown.and_then(|shown| shown.since).unwrap_or(now));
    let condition = json!({ "type": "PodScheduled", "status": "False", "reason": reason, "message": message, "lastTransitionTime": since });
    // The version keeps this from landing after a bind.
    let version = Some(&pod.object.metadata.resource_version.0);
    let mut write = Write::status(pod.reference(), version, json!({ "conditions": [condition] }));
    // In the same write, so that no autoscaler sees the pod as one to add a node for by itself.
    if let Some((request, class)) = provisioning {
        write.body["metadata"]["annotations"] = json!({
            "autoscaling.x-k8s.io/consume-provisioning-request": request,
            "autoscaling.x-k8s.io/provisioning-class-name": class,
        });
    }
    Some(Update {
        write,
        digest: digest((reason, &message)),
        note: (!is_minor).then(|| warning(pod.reference(), "FailedScheduling", message, now)),
        object: pod.reference(),
        is_minor,
    })
}

fn warning(about: Reference, reason: &'static str, message: String, time: Time) -> Note {
    Note { about, is_warning: true, reason, message, time }
}
