//! Keeps a posse runtime in step with a cluster's objects, and turns its decisions into writes. It does no I/O.
//!
//! Objects mark what they touch on the [`Agenda`]. `sync` compares that with what posse was last told, applies the
//! difference as one batch, and reads every event up to there. Only then is anything written, so no write rests on an
//! old decision. The [`Bridge`] only calls its parts in that order.

mod agenda;
mod binding;
mod devices;
mod evictions;
mod gangs;
mod index;
mod intake;
mod link;
mod members;
mod news;
mod nodes;
mod nominees;
mod outbox;
mod pods;
mod progress;
mod promises;
mod report;
mod setup;
mod stand_ins;
mod suspensions;
mod taints;
mod tracked;

use std::sync::Arc;

use foldhash::HashMap;
use posse::{Builder, Change, Config, Error, Event, EventKind, Gang, Name, Posse, Role, Task, Time};
use posse_http::Site;

pub(crate) use report::Wait;
pub(crate) use tracked::Tracked;

use crate::objects::{Kind, Reference};
use crate::originals::{self, Originals, likeness};
use crate::plugins;
use crate::translate::{Complaint, queues};
use crate::world::World;
use crate::writes::{Outcome, Purpose, Write};
use agenda::Agenda;
use devices::Devices;
use evictions::Evictions;
use gangs::{Gangs, Planner};
use link::Link;
use nodes::Nodes;
use pods::Pods;
use progress::Progress;
use promises::Promises;
use report::{Reporter, View};
use setup::Setup;

pub(crate) struct Bridge {
    world: World,
    /// Kept only for an extender.
    originals: Option<Arc<Originals>>,
    setup: Setup,
    link: Link,
    nodes: Nodes,
    pods: Pods,
    gangs: Gangs,
    devices: Devices,
    promises: Promises,
    evictions: Evictions,
    reporter: Reporter,
    agenda: Agenda,
}

/// Lets the Lease be renewed in the middle of a long list.
async fn breathe(step: usize) {
    if step % 512 == 511 {
        tokio::task::yield_now().await;
    }
}

impl Bridge {
    /// `builder` has everything but the configuration and the plugins of this crate.
    pub(crate) fn new(scheduler_names: Vec<Name>, config: Config, builder: Builder, site: Site) -> Self {
        let (world, originals) =
            (World { scheduler_names, ..World::default() }, Arc::new(Originals::default()));
        let builder = builder
            .registry(posse_extender::registry_with(Some(originals.clone())))
            .registry(plugins::registry(&world.storage));
        let (nodes, pods, gangs, promises, evictions, reporter, mut agenda): (_, _, _, _, _, _, Agenda) =
            Default::default();
        agenda.dirty.topology = true;
        Self {
            originals: originals::are_needed(&config).then_some(originals),
            setup: Setup::new(builder.event_buffer(usize::MAX), config),
            link: Link::new(site),
            devices: Devices::default(),
            world,
            nodes,
            pods,
            gangs,
            promises,
            evictions,
            reporter,
            agenda,
        }
    }

    /// An object that cannot be read counts as absent.
    pub(crate) fn put(&mut self, object: &Reference, json: &str) {
        let key = object.key();
        if let Err(cause) = self.replace(object.kind, &key, Some((object, json))) {
            let _ = self.replace(object.kind, &key, None);
            self.agenda.complain((object.clone(), cause));
        }
        if let (Some(originals), Kind::Node | Kind::Pod) = (&self.originals, object.kind) {
            let waiting = self
                .pods
                .all
                .get_mut(&key)
                .filter(|pod| object.kind == Kind::Pod && pod.object.node.is_none());
            originals.set(
                object.kind,
                &key,
                (object.kind == Kind::Node || waiting.is_some()).then_some(json),
            );
            if let Some(pod) = waiting.filter(|pod| pod.node().is_none()) {
                let likeness = likeness(json);
                self.agenda
                    .dirty
                    .pods
                    .extend((pod.likeness.replace(likeness) != Some(likeness)).then_some(key));
            }
        }
    }

    pub(crate) fn remove(&mut self, kind: Kind, key: &Name) {
        let _ = self.replace(kind, key, None);
        self.agenda.outbox.forget(kind, key);
        self.originals.iter().for_each(|originals| originals.set(kind, key, None));
    }

    /// Says whether the owners of a kind can be read. Pods do not wait for those that cannot.
    pub(crate) fn set_readable(&mut self, kind: Kind, is_readable: bool) {
        let unread = &mut self.world.unread;
        self.agenda.dirty.sweep.everyone |=
            if is_readable { unread.remove(&kind) } else { unread.insert(kind) };
    }

    /// False if it needs objects that have not been kept, so that they have to be listed again.
    pub(crate) fn can_take(&self, config: &Config) -> bool {
        self.originals.is_some() || !originals::are_needed(config)
    }

    /// Has posse reload its configuration. If that refuses it, the old one stays and the inner error says why.
    pub(crate) async fn reconfigure(&mut self, base: Config) -> posse::Result<Result<(), Error>> {
        let before = std::mem::replace(&mut self.setup.base, base);
        let Err(refusal) = self.reload().await else { return Ok(Ok(())) };
        self.setup.base = before;
        self.reload().await.map(|()| Err(refusal))
    }

    /// Tells posse all that has changed, and takes in all that it has decided.
    pub(crate) async fn sync(&mut self, now: Time) -> posse::Result<()> {
        self.agenda.advance(now);
        let is_shared = self.world.is_shared_with_volcano(now);
        self.agenda.dirty.all_gangs |= std::mem::replace(&mut self.gangs.is_shared, is_shared) != is_shared;
        loop {
            self.tell().await?;
            while let Some(event) = self.link.try_event()? {
                self.hear(event);
            }
            if self.is_settled() {
                self.queue_writes()?;
            }
            if self.is_settled() {
                return Ok(());
            }
        }
    }

    /// Returns once posse has decided something. `sync` has to follow.
    pub(crate) async fn news(&mut self) -> posse::Result<()> {
        let event = self.link.event().await?;
        self.hear(event);
        Ok(())
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.agenda.is_settled()
    }

    pub(crate) fn next_alarm(&self) -> Option<Time> {
        self.agenda.next_alarm()
    }

    /// The next bind, or write that an eviction, a volume or a device takes. The bridge has to be settled.
    pub(crate) fn next_urgent(&mut self) -> Option<Write> {
        self.agenda
            .outbox
            .urgent
            .pop_front()
            .or_else(|| binding::next(&mut self.gangs, &mut self.pods, &self.nodes, &mut self.agenda))
            .or_else(|| self.devices.next(&mut self.pods, &self.nodes, &self.world, &mut self.agenda))
    }

    /// The next status or event. While binds are under way, only what controllers wait for is written.
    pub(crate) fn next_chore(&mut self, is_binding: bool) -> Option<Write> {
        let (outbox, scheduler) = (&mut self.agenda.outbox, self.world.scheduler_names.first()?);
        outbox
            .next_status(is_binding)
            .or_else(|| if is_binding { None } else { Some(Write::event(&outbox.next_note()?, scheduler)) })
    }

    pub(crate) fn settle(&mut self, purpose: Purpose, outcome: Outcome) {
        let Self { world, pods, devices, promises, evictions, agenda, .. } = self;
        let key =
            if let Purpose::Bind(pod) | Purpose::Evict(pod) = &purpose { pod.key() } else { Name::default() };
        let same = |pod: &Reference| pods.get(&key).is_some_and(|own| own.object.metadata.uid == pod.uid);
        match (purpose, outcome) {
            (Purpose::Bind(pod) | Purpose::Evict(pod), _) if !same(&pod) => {}
            (Purpose::Bind(_), outcome) => {
                pods.all.get_mut(&key).map_or((), |pod| binding::settle(&key, pod, outcome, agenda))
            }
            (Purpose::Evict(_), outcome) => {
                pods.all.get_mut(&key).map_or((), |pod| evictions.settle(&key, pod, outcome, world, agenda))
            }
            (Purpose::Claim(claim, pick), Outcome::Outdated(cause) | Outcome::Refused(cause)) => {
                tracing::warn!(%claim, "cannot ask for its volume: {cause}");
                world.storage.lock().assume(&claim, &pick, false);
                agenda.dirty.sweep.storage = true;
            }
            (Purpose::Devices(claim), outcome) => devices.allocator.settle(&claim, outcome, pods, agenda),
            (Purpose::Provision(home), Outcome::Outdated(cause) | Outcome::Refused(cause)) => {
                agenda.complain((home, format!("its ProvisioningRequest could not be made: {cause}")))
            }
            (Purpose::CleanUp, Outcome::Refused(cause)) => tracing::warn!("cannot clean up: {cause}"),
            (Purpose::Nominate, _) => promises.settle_nomination(),
            (Purpose::Taint(node), outcome) => promises.taints.settle(&node, &outcome, agenda),
            (Purpose::Suspend(owner), outcome) => {
                evictions.suspensions.settle_suspension(&owner, outcome, pods, world, agenda)
            }
            (Purpose::Resume(owner), outcome) => {
                evictions.suspensions.settle_resumption(&owner, &outcome, agenda)
            }
            (Purpose::Status(object), outcome) => agenda.outbox.settle_status(&object, &outcome),
            (Purpose::Event, Outcome::Refused(cause)) => tracing::debug!("an event was refused: {cause}"),
            (Purpose::Claim(..) | Purpose::Provision(_) | Purpose::CleanUp | Purpose::Event, _) => {}
        }
    }

    /// Has the taints of this leader removed, since no other may follow.
    pub(crate) fn close(&mut self) {
        self.promises.taints.close();
        self.devices.allocator.is_closed = true;
    }

    /// Whether anything has happened since the last report.
    pub(crate) fn has_news(&self) -> bool {
        self.agenda.outbox.has_news
    }

    /// The same, since this was last asked.
    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.agenda.outbox.has_news)
    }

    /// Queues a write for each object whose status is out of date.
    pub(crate) async fn report(&mut self) -> posse::Result<()> {
        self.take_news();
        let view = View::new(&self.world, &self.pods, &self.gangs, &self.setup, self.link.posse()?);
        let takers = self.reporter.report(&view, &mut self.agenda).await?;
        // A promise comes and goes without an event unless somebody is evicted for it.
        takers.into_iter().for_each(|gang| self.promises.follow(gang, false));
        self.promises.has_news = true;
        Ok(())
    }

    /// Why each of these gangs waits. One that is left out is about to get its seats.
    pub(crate) async fn waits(&self, gangs: &[Name]) -> posse::Result<HashMap<Name, Wait>> {
        let view = View::new(&self.world, &self.pods, &self.gangs, &self.setup, self.link.posse()?);
        report::waits(&view, gangs, usize::MAX, self.agenda.now).await
    }

    /// What is wrong with each object that something is, in order.
    pub(crate) fn complaints(&self) -> Vec<&Complaint> {
        self.agenda.outbox.complaints()
    }

    pub(crate) fn posse(&self) -> posse::Result<&Posse> {
        self.link.posse()
    }

    pub(crate) fn pods(&self) -> &HashMap<Name, Box<Tracked>> {
        &self.pods.all
    }

    /// The devices that a seated pod's claims are to get, each with its claim's key.
    pub(crate) fn devices_of(&self, pod: &Tracked) -> Vec<(Name, posse::Grant)> {
        devices::planned(pod, &self.world.devices)
    }

    /// The latest time at which a pod or a PodGroup was made, or a pod bound.
    pub(crate) fn latest_time(&self) -> Time {
        let pods =
            self.pods.all.values().flat_map(|pod| [pod.object.metadata.created, pod.object.bound_at()]);
        pods.chain(self.world.groups.values().map(|(_, group)| group.metadata.created))
            .flatten()
            .max()
            .unwrap_or_default()
    }

    /// A pod as a gang of its own, in a queue that can hold one. `None` if no node may be chosen for it.
    pub(crate) fn alone(&self, pod: &Tracked) -> Option<Gang> {
        let wishes = self.pods.wishes(pod, &self.world, self.agenda.now);
        let role = Role::of_tasks("pod", [Task::new(pod.reference().key()).needs(wishes.needs)]);
        let gang = Gang::new("alone").priority(pod.object.priority).evicts(false).role(role);
        let queues = [queues::DEFAULT].into_iter().chain(self.setup.queue_names().map(Name::as_str));
        let mut gangs = queues.map(|queue| gang.clone().queue(queue));
        gangs.find(|gang| gang.check(&self.setup.config).is_ok()).filter(|_| wishes.hold.is_none())
    }

    fn replace(&mut self, kind: Kind, key: &Name, written: intake::Written<'_>) -> Result<(), String> {
        match kind {
            Kind::Pod => self.pods.replace(key, intake::read(written)?, &self.world, &mut self.agenda),
            Kind::DeviceClaim => {
                self.devices.claims.replace(key, written, &mut self.world.devices, &mut self.agenda)?
            }
            _ => intake::replace(&mut self.world, &mut self.agenda.dirty, kind, key, written)?,
        }
        self.agenda.dirty.catalog |= (Kind::DeviceClass..=Kind::DeviceTaintRule).contains(&kind);
        self.agenda.outbox.has_news |= kind == Kind::ProvisioningRequest;
        if kind.is_owner() {
            self.evictions.suspensions.note(&(kind, key.clone()), &self.world);
        }
        Ok(())
    }

    fn hear(&mut self, event: Event) {
        let Self { world, nodes, pods, promises, evictions, agenda, .. } = self;
        (agenda.outbox.has_news, promises.has_news) = (true, true);
        match event.kind {
            EventKind::NodeUpdated { node, .. } => nodes.note_change(&node, event.number),
            EventKind::ForeignAdded { task, .. } => nodes.note_change(task.node(), event.number),
            EventKind::Placed { gang, origin, tasks, .. } => {
                tasks.iter().for_each(|task| news::placed(task, origin, event.number, pods, nodes));
                agenda.to_review.insert(gang);
            }
            EventKind::Evicted { gang, cause, taker, tasks, .. } => {
                tasks
                    .iter()
                    .for_each(|task| evictions.begin(task, cause, taker.as_ref(), pods, world, agenda));
                taker.into_iter().for_each(|taker| promises.follow(taker, true));
                agenda.dirty.gangs.insert(gang);
            }
            EventKind::Released { gang, cause, tasks, .. } => {
                tasks.iter().for_each(|task| news::released(task, cause, pods, agenda));
                agenda.to_review.insert(gang);
            }
            _ => {}
        }
    }

    /// A taker's room shows on its pods and its nodes before any victim is asked to stop.
    fn queue_writes(&mut self) -> posse::Result<()> {
        let Self { world, link, pods, gangs, devices, promises, evictions, agenda, .. } = self;
        gangs.nominated.drain(..).for_each(|gang| promises.follow(gang, false));
        promises.has_news |= !agenda.to_review.is_empty();
        for gang in std::mem::take(&mut agenda.to_review) {
            binding::review(&gang, gangs, pods, world, link.posse()?, devices, agenda);
        }
        promises.advance(pods, link.posse()?, agenda);
        promises.taints.advance(world, agenda);
        if !promises.is_writing() {
            evictions.advance(pods, world, agenda);
        }
        Ok(())
    }

    async fn tell(&mut self) -> posse::Result<()> {
        if std::mem::take(&mut self.agenda.dirty.topology) {
            self.setup.work_out_topology(&mut self.world, &mut self.agenda);
            if self.setup.config.levels() != self.world.topology.levels() {
                self.reload().await?;
            }
        }
        let mut is_new = self.link.posse().is_err();
        loop {
            if is_new {
                self.restart().await?;
            }
            let is_in_part = self.plan(is_new).await;
            let changes = std::mem::take(&mut self.agenda.changes);
            if changes.is_empty() {
                return Ok(());
            }
            // Each object was checked by itself, so this is a limit on all together, such as on resource names.
            match self.posse()?.apply(changes).await {
                Err(Error::Invalid { name, invalid, .. })
                    if !is_new || nodes::refuse(&name, &invalid, &mut self.world, &mut self.agenda) =>
                {
                    tracing::warn!(%name, "telling posse everything anew, since it refused a change: {invalid}");
                    is_new = true;
                }
                Ok(()) if is_in_part => return self.posse()?.idle().await.map(drop),
                result => return result,
            }
        }
    }

    /// True if gangs were held back, so that those which an earlier leader left half-bound have the first turn.
    async fn plan(&mut self, is_first: bool) -> bool {
        let Self { world, setup, nodes, pods, gangs, devices, promises, agenda, .. } = self;
        if std::mem::take(&mut agenda.dirty.catalog) {
            devices.follow_catalog(world, pods, agenda);
        }
        let has_new_pods = !agenda.dirty.pods.is_empty() || !agenda.dirty.gangs.is_empty();
        pods.refresh(world, agenda).await;
        if has_new_pods && !pods.nominees.is_empty() {
            let highest =
                pods.all.values().filter(|pod| pod.is_pending()).map(|pod| pod.object.priority).max();
            pods.nominees.rank(highest, agenda);
        }
        if std::mem::take(&mut agenda.dirty.queues) {
            setup.plan_queues(world, agenda);
        }
        for key in std::mem::take(&mut agenda.dirty.budgets) {
            let allowance =
                world.budgets.get(&key).map(|budget| Change::set_budget(&key, budget.allowance()));
            agenda.changes.push(allowance.unwrap_or_else(|| Change::remove_budget(key)));
        }
        for node in agenda
            .dirty
            .nodes
            .iter()
            .filter(|(_, is_changed)| **is_changed)
            .map(|(node, _)| node.clone())
            .collect::<Vec<_>>()
        {
            promises.taints.note(&node, world, agenda);
        }
        devices.follow_nodes(pods, agenda);
        nodes.plan(world, pods, agenda);
        pods.refresh(world, agenda).await;
        // A pod's claims depend on its gang, and its wishes on its claims.
        while !(agenda.dirty.claims.is_empty() && agenda.dirty.claim_users.is_empty()) {
            devices::refresh(devices, pods, world, agenda);
            pods.refresh(world, agenda).await;
        }
        devices.tell_holders(world, pods, nodes, agenda);
        for (at, key) in std::mem::take(&mut agenda.dirty.loners).into_iter().enumerate() {
            breathe(at).await;
            if let Some(mut pod) = pods.all.remove(&key) {
                pods.tell_as_foreign(&key, &mut pod, |node| nodes.has(node), world, agenda);
                pods.all.insert(key, pod);
            }
        }
        if std::mem::take(&mut agenda.dirty.all_gangs) {
            gangs.mark_all(agenda);
        }
        let mut names = std::mem::take(&mut agenda.dirty.gangs);
        if is_first {
            let has_begun = |name: &Name| pods.of_gang(name).any(|(_, pod)| pod.node().is_some());
            let is_taker = |name: &Name| pods.of_gang(name).any(|(_, pod)| pod.object.nominated.is_some());
            let begun = names.extract_if(|name| has_begun(name) || is_taker(name)).collect();
            gangs.plan(begun, Planner { world, pods, nodes, setup, agenda }).await;
            if gangs
                .all
                .values()
                .any(|group| matches!(group.progress, Progress::Starting(..) | Progress::Lost(_)))
            {
                agenda.dirty.gangs.extend(names);
                return true;
            }
        }
        gangs.plan(names, Planner { world, pods, nodes, setup, agenda }).await;
        false
    }

    /// Gives posse the configuration as it is now. It stays paused until the next batch has told it of all gangs.
    async fn reload(&mut self) -> posse::Result<()> {
        let Self { world, setup, link, pods, gangs, agenda, .. } = self;
        setup.work_out_topology(world, agenda);
        let Ok(posse) = link.posse() else { return Ok(()) };
        setup.rebuild(world, agenda);
        gangs.forget_misfits(&setup.config, pods, agenda);
        let changes: Vec<Change> = [Change::pause()].into_iter().chain(agenda.changes.drain(..)).collect();
        agenda.changes.push(Change::resume());
        posse.apply(changes).await?;
        posse.reload(setup.config.clone()).await
    }

    /// Puts a new runtime in place of the old one, and marks everything as not told.
    async fn restart(&mut self) -> posse::Result<()> {
        let Self { world, setup, link, nodes, pods, gangs, devices, agenda, .. } = self;
        setup.rebuild(world, agenda);
        link.restart(setup).await?;
        agenda.changes.clear();
        *nodes = Nodes::default();
        devices.forget_telling();
        pods.all.values_mut().for_each(|pod| pod.forget_telling());
        gangs.all.values_mut().for_each(|group| group.told = None);
        agenda.dirty.sweep.everyone = true;
        agenda.dirty.nodes.extend(world.nodes.keys().map(|node| (node.clone(), true)));
        agenda.dirty.budgets.extend(world.budgets.keys().cloned());
        Ok(())
    }
}
