//! One partition: a task that owns a posse runtime, and keeps it in step with the resource manager's requests.
//!
//! Each ask is a gang of its own, but for placeholders and their successors, which are one gang together. After
//! requests have been taken in, the difference goes to posse as one batch, and every event up to there is read before
//! anything is answered. So no answer rests on an old decision.

mod application;
mod ask;
mod asks;
mod context;
mod gate;
mod hints;
mod news;
mod nodes;
mod offers;
mod outbox;
mod overbooking;
mod placeholders;
mod rechecks;
mod roster;
mod timeout;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use posse::{Change, Events, Name, Posse};
use posse_http::Shown;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval, sleep};

pub(crate) use outbox::{Delivery, Outbox};

use crate::plugins::{self, SharedPriorities, SharedRules};
use crate::queues::QueueTree;
use crate::settings::Settings;
use crate::users::Directory;
use crate::{Error, ResourceManager, si};
use application::Application;
use context::{Context, now};
use gate::Gate;

/// Requests that the partition may be behind by before calls wait.
const INBOX: usize = 1024;
const TICK: Duration = Duration::from_secs(1);
const TICKS_BETWEEN_EVENTS: u64 = 2;

pub(crate) enum Request {
    Nodes(Vec<si::NodeInfo>),
    AddApplications(Vec<si::AddApplicationRequest>),
    RemoveApplications(Vec<si::RemoveApplicationRequest>),
    Allocations(Vec<si::Allocation>),
    Releases(Vec<si::AllocationRelease>),
    /// New queues, or with `None` the partition's end. Unless it commits, it only checks that it could.
    Configure {
        tree: Option<Box<QueueTree>>,
        commits: bool,
        reply: oneshot::Sender<Result<(), Error>>,
    },
}

pub(crate) struct Partition {
    posse: Posse,
    _shown: Shown,
    events: Events,
    rules: SharedRules,
    cx: Context,
    /// By a number that no other has had, in the order of arrival.
    applications: BTreeMap<u64, Application>,
    serials: HashMap<Name, u64>,
    last_serial: u64,
    /// How many applications each leaf has.
    in_queue: HashMap<Name, u32>,
    gate: Gate,
    directory: Directory,
    /// The applications to look at again.
    touched: BTreeSet<u64>,
    /// Whether anything has happened since autoscalers were last told of what waits.
    has_news: bool,
}

impl Partition {
    /// It has a short name and a long one. The task ends when the sender is dropped.
    pub(crate) async fn start(
        (short_name, name): (&str, String),
        tree: QueueTree,
        settings: Arc<Settings>,
        manager: Arc<dyn ResourceManager>,
        deliveries: mpsc::UnboundedSender<Delivery>,
    ) -> Result<mpsc::Sender<Request>, Error> {
        let (rules, config) = (SharedRules::default(), settings.config(&tree)?);
        rules.follow(&tree);
        let priorities = SharedPriorities::default();
        let builder = Posse::builder().config(config.clone()).registry(settings.registry.clone());
        let builder = builder
            .registry(plugins::registry(Some(manager.clone()), &rules, &priorities))
            .keep_usage(std::time::Duration::ZERO)
            .event_buffer(usize::MAX);
        let posse = builder.start().await?;
        let (_, events) = posse.subscribe().await?;
        let _shown = settings.site.show(short_name, &posse);
        let cx = Context::new(name, tree, config, settings, manager, Outbox::new(deliveries), priorities);
        let (applications, serials, last_serial, in_queue, gate, touched) = Default::default();
        let partition = Self {
            posse,
            _shown,
            events,
            rules,
            cx,
            applications,
            serials,
            last_serial,
            in_queue,
            gate,
            directory: Directory::default(),
            touched,
            has_news: false,
        };
        let (sender, inbox) = mpsc::channel(INBOX);
        tokio::spawn(partition.run(inbox));
        Ok(sender)
    }

    async fn run(mut self, inbox: mpsc::Receiver<Request>) {
        if let Err(error) = self.serve(inbox).await {
            tracing::error!(
                partition = self.cx.name,
                "it has stopped, and the resource manager has to register again: {error}"
            );
        }
    }

    async fn serve(&mut self, mut inbox: mpsc::Receiver<Request>) -> posse::Result<()> {
        let (mut ticks, mut tick, mut requests) = (interval(TICK), 0_u64, Vec::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let alarm = self.cx.alarms.first().map_or(TICK, |(time, _)| *time - now());
            let mut is_tick = false;
            tokio::select! {
                count = inbox.recv_many(&mut requests, INBOX) => if count == 0 { return Ok(()) },
                event = self.events.recv() => self.hear(event?),
                Some(Ok(answer)) = self.cx.checks.join_next() => self.take_check(answer),
                Some(Ok(answer)) = self.cx.rechecks.under_way.join_next() => self.take_recheck(answer),
                _ = ticks.tick() => is_tick = true,
                () = sleep(alarm) => {}
            }
            self.cx.now = now();
            for request in requests.drain(..) {
                self.take(request).await?;
            }
            self.step().await?;
            if !self.cx.trials.is_empty() {
                self.hold_trials().await;
                self.step().await?;
            }
            self.start_recheck();
            if is_tick {
                tick += 1;
                self.send_hints().await?;
                self.cx.outbox.send_events(tick.is_multiple_of(TICKS_BETWEEN_EVENTS));
            }
            self.cx.outbox.flush();
        }
    }

    async fn take(&mut self, request: Request) -> posse::Result<()> {
        match request {
            Request::Nodes(nodes) => nodes.into_iter().for_each(|node| self.update_node(node)),
            Request::AddApplications(new) => {
                for application in new {
                    self.add_application(application).await;
                }
            }
            Request::RemoveApplications(old) => {
                old.iter().for_each(|old| self.remove_application(&old.application_id))
            }
            Request::Allocations(new) => new.into_iter().for_each(|new| self.update_allocation(new)),
            Request::Releases(releases) => releases.into_iter().for_each(|release| self.release(release)),
            Request::Configure { tree, commits, reply } => {
                self.step().await?;
                drop(reply.send(self.configure(tree, commits).await));
            }
        }
        Ok(())
    }

    /// Tells posse all that has changed, and answers with all that it has decided.
    async fn step(&mut self) -> posse::Result<()> {
        while let Some((_, serial)) = self.cx.alarms.first().copied().filter(|(time, _)| *time <= self.cx.now)
        {
            self.cx.alarms.pop_first();
            self.touched.insert(serial);
        }
        loop {
            let touched = self.plan();
            if !self.cx.changes.is_empty() {
                self.has_news = true;
                self.posse.apply(std::mem::take(&mut self.cx.changes)).await?;
            }
            while let Some(event) = self.events.try_recv()? {
                self.hear(event);
            }
            let heard = std::mem::take(&mut self.touched);
            for serial in touched.union(&heard) {
                let Some(application) = self.applications.get_mut(serial) else { continue };
                if application.announce(&mut self.cx, &mut self.gate) || heard.contains(serial) {
                    self.touched.insert(*serial);
                }
            }
            self.cx.unsettled_nodes.clear();
            if self.touched.is_empty() && self.cx.changes.is_empty() {
                return Ok(());
            }
        }
    }

    /// Works out the changes for the applications that were touched, and returns those.
    fn plan(&mut self) -> BTreeSet<u64> {
        let mut touched = std::mem::take(&mut self.touched);
        for serial in &touched {
            if self.applications.get_mut(serial).is_some_and(|application| application.advance(&mut self.cx))
            {
                self.end_application(*serial);
            }
        }
        self.follow_overbooking(&mut touched);
        if !self.cx.unsettled_nodes.is_empty() {
            // Their seats may be on those nodes.
            touched.extend(self.cx.rechecks.waiting.iter().map(|(serial, _)| *serial));
            touched.extend(self.cx.rechecks.latest);
        }
        if !touched.is_empty() {
            self.gate.review(&mut self.applications, &mut self.cx, &mut touched);
        }
        for serial in &touched {
            self.applications
                .get_mut(serial)
                .into_iter()
                .for_each(|application| application.offer(&mut self.cx));
        }
        if std::mem::take(&mut self.cx.has_new_priorities) {
            self.cx.changes.push(Change::invalidate(plugins::PRIORITY));
        }
        touched
    }
}
