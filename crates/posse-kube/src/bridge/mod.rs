//! Keeps a posse runtime in step with a cluster's objects, and turns its decisions into writes. It does no I/O.
//!
//! Objects mark what they touch. `sync` compares that with what posse was last told, applies the difference as one
//! batch, and reads every event up to there. Only then is anything written, so no write rests on an old decision.

mod binding;
mod cluster;
mod gangs;
mod intake;
mod news;
mod outbox;
mod pods;
mod progress;
mod report;
mod tracked;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use posse::{Builder, Change, Config, Error, Events, Gang, Name, Posse, Queue, Role, Task, Time};
use posse_http::{Shown, Site};
use tokio::time::timeout;

pub(crate) use tracked::Tracked;

use crate::originals::{self, Originals};
use crate::plugins;
use crate::translate::queues;
use crate::translate::tags::{PodSelector, Tags};
use crate::translate::topology::Topology;
use crate::world::World;
use cluster::KnownNode;
use gangs::Group;
use outbox::Outbox;

/// A slow webhook must not keep binds waiting.
const IDLE_WITHIN: Duration = Duration::from_millis(100);

pub(crate) struct Bridge {
    scheduler_names: Vec<Name>,
    /// The configuration file's.
    base: Config,
    next_base: Option<Config>,
    builder: Builder,
    originals: Option<Arc<Originals>>,
    site: Site,
    runtime: Option<Runtime>,
    now: Time,
    world: World,
    topology: Topology,
    tags: Tags,
    pods: HashMap<Name, Box<Tracked>>,
    /// The pods that are bound to each node, whether or not there is such a node.
    pods_on: HashMap<Name, HashSet<Name>>,
    /// How many of our pods could go on a cordoned node.
    cordon_tolerators: usize,
    groups: HashMap<Name, Group>,
    /// The nodes that posse has.
    nodes: HashMap<Name, KnownNode>,
    /// The nodes that have changed, or whose pods have, in the batch at hand.
    just_changed: HashSet<Name>,
    /// The queues of Queue objects that posse has.
    queues: BTreeMap<Name, Queue>,
    dirty: Dirty,
    changes: Vec<Change>,
    /// When to look at a pod again.
    alarms: BTreeSet<(Time, Name)>,
    /// The gangs that may have something to write.
    to_review: BTreeSet<Name>,
    outbox: Outbox,
}

struct Runtime {
    posse: Posse,
    events: Events,
    /// With the queues as they are now.
    config: Config,
    /// Whether it has yet to be told anything.
    is_empty: bool,
    _shown: Shown,
}

/// What has to be worked out again.
#[derive(Default)]
struct Dirty {
    topology: bool,
    queues: bool,
    /// Each with whether more than its pods has changed.
    nodes: BTreeMap<Name, bool>,
    budgets: BTreeSet<Name>,
    pods: HashSet<Name>,
    gangs: HashSet<Name>,
    /// Pods that are in no gang, once their wishes are known.
    loners: BTreeSet<Name>,
    sweep: Sweep,
}

/// Changes whose pods are found by one pass over all.
#[derive(Default)]
struct Sweep {
    selectors: Vec<PodSelector>,
    namespaces: HashSet<Name>,
    owners: HashSet<Name>,
    storage: bool,
}

impl Dirty {
    fn is_empty(&self) -> bool {
        !(self.topology || self.queues)
            && self.nodes.len() + self.budgets.len() + self.pods.len() + self.gangs.len() == 0
            && self.sweep.is_empty()
    }
}

impl Sweep {
    fn is_empty(&self) -> bool {
        !self.storage && self.selectors.len() + self.namespaces.len() + self.owners.len() == 0
    }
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
        let (world, originals) = (World::default(), Arc::new(Originals::default()));
        let builder = builder.registry(posse_extender::registry_with(Some(originals.clone())));
        Self {
            scheduler_names,
            originals: originals::are_needed(&config).then_some(originals),
            site,
            base: config,
            next_base: None,
            builder: builder.registry(plugins::registry(&world.storage)).event_buffer(usize::MAX),
            runtime: None,
            now: Time::ZERO,
            world,
            topology: Topology::default(),
            tags: Tags::default(),
            pods: HashMap::default(),
            pods_on: HashMap::default(),
            cordon_tolerators: 0,
            groups: HashMap::default(),
            nodes: HashMap::default(),
            just_changed: HashSet::default(),
            queues: BTreeMap::new(),
            dirty: Dirty { topology: true, ..Dirty::default() },
            changes: Vec::new(),
            alarms: BTreeSet::new(),
            to_review: BTreeSet::new(),
            outbox: Outbox::default(),
        }
    }

    /// The next `sync` starts a runtime with this configuration.
    pub(crate) fn reconfigure(&mut self, config: Config) {
        self.next_base = Some(config);
    }

    /// False if it needs objects that have not been kept, so that they have to be listed again.
    pub(crate) fn can_take(&self, config: &Config) -> bool {
        self.originals.is_some() || !originals::are_needed(config)
    }

    /// Whether a pod has room that is not bound yet, or waits for victims. A new runtime would not hold it.
    pub(crate) async fn holds_room(&mut self, now: Time) -> posse::Result<bool> {
        let holds = |pod: &Tracked| {
            (pod.seat.is_some() && pod.node().is_none())
                || pod.eviction.as_ref().is_some_and(|eviction| eviction.taker.is_some())
        };
        self.sync(now).await?;
        // A taker gets its seats in the round after its last victim has gone.
        if self.pods.values().any(|pod| holds(pod))
            || timeout(IDLE_WITHIN, self.posse()?.idle()).await.is_err()
        {
            return Ok(true);
        }
        self.sync(now).await?;
        Ok(self.pods.values().any(|pod| holds(pod)))
    }

    /// Tells posse all that has changed, and takes in all that it has decided.
    pub(crate) async fn sync(&mut self, now: Time) -> posse::Result<()> {
        self.now = now;
        while let Some((_, pod)) = self.alarms.first().filter(|(time, _)| *time <= now).cloned() {
            self.alarms.pop_first();
            self.dirty.pods.insert(pod);
        }
        loop {
            self.tell().await?;
            while let Some(event) =
                self.runtime.as_mut().map_or(Ok(None), |runtime| runtime.events.try_recv())?
            {
                self.hear(event);
            }
            if self.is_settled() {
                std::mem::take(&mut self.to_review).iter().for_each(|gang| self.review(gang));
            }
            if self.is_settled() {
                return Ok(());
            }
        }
    }

    /// Returns once posse has decided something. `sync` has to follow.
    pub(crate) async fn news(&mut self) -> posse::Result<()> {
        let Some(runtime) = &mut self.runtime else { return std::future::pending().await };
        let event = runtime.events.recv().await?;
        self.hear(event);
        Ok(())
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.dirty.is_empty() && self.changes.is_empty() && self.next_base.is_none()
    }

    pub(crate) fn next_alarm(&self) -> Option<Time> {
        self.alarms.first().map(|(time, _)| *time)
    }

    pub(crate) fn posse(&self) -> posse::Result<&Posse> {
        self.runtime.as_ref().map(|runtime| &runtime.posse).ok_or(Error::Stopped)
    }

    pub(crate) fn pods(&self) -> &HashMap<Name, Box<Tracked>> {
        &self.pods
    }

    /// The latest time at which a pod or a PodGroup was made, or a pod bound.
    pub(crate) fn latest_time(&self) -> Time {
        let pods = self.pods.values().flat_map(|pod| [pod.object.metadata.created, pod.object.bound_at()]);
        pods.chain(self.world.groups.values().map(|group| group.metadata.created))
            .flatten()
            .max()
            .unwrap_or_default()
    }

    /// A pod as a gang of its own, in a queue that can hold one. `None` if no node may be chosen for it.
    pub(crate) fn alone(&self, pod: &Tracked) -> Option<Gang> {
        let (wishes, config) = (self.wishes(pod), &self.runtime.as_ref()?.config);
        let gang = Gang::new("alone")
            .evicts(false)
            .role(Role::of_tasks("pod", [Task::new(pod.reference().key()).needs(wishes.needs)]));
        let queues =
            [&Name::from(queues::DEFAULT)].into_iter().chain(self.queues.keys()).cloned().collect::<Vec<_>>();
        let mut gangs = queues.into_iter().map(|queue| gang.clone().queue(queue));
        gangs.find(|gang| gang.check(config).is_ok()).filter(|_| wishes.hold.is_none())
    }

    async fn tell(&mut self) -> posse::Result<()> {
        if let Some(config) = self.next_base.take() {
            let before = std::mem::replace(&mut self.base, config);
            self.dirty.topology = true;
            self.work_out_topology();
            match self.restart().await {
                Ok(()) => tracing::info!("the configuration was reloaded"),
                Err(error) => {
                    tracing::error!("the configuration stays as it was: {error}");
                    (self.base, self.dirty.topology) = (before, true);
                }
            }
        }
        self.work_out_topology();
        let mut is_new =
            self.runtime.as_ref().is_none_or(|runtime| runtime.config.levels() != self.topology.levels());
        loop {
            if is_new {
                self.restart().await?;
            }
            let is_in_part = self.plan().await;
            let changes = std::mem::take(&mut self.changes);
            if changes.is_empty() {
                return Ok(());
            }
            // Each object was checked by itself, so this is a limit on all together, such as on resource names.
            match self.posse()?.apply(changes).await {
                Err(Error::Invalid { name, invalid, .. }) if !is_new || self.refuse_node(&name, &invalid) => {
                    tracing::warn!(%name, "telling posse everything anew, since it refused a change: {invalid}");
                    is_new = true;
                }
                Ok(()) if is_in_part => return self.posse()?.idle().await.map(drop),
                result => return result,
            }
        }
    }

    /// True if gangs were held back, so that those which an earlier leader left half-bound have the first turn.
    async fn plan(&mut self) -> bool {
        let Some(mut runtime) = self.runtime.take() else { return false };
        self.refresh_pods().await;
        self.plan_queues(&mut runtime.config);
        self.plan_budgets();
        self.plan_nodes();
        self.refresh_pods().await;
        self.plan_loners().await;
        let mut is_in_part = false;
        if std::mem::take(&mut runtime.is_empty) {
            let has_begun = |name: &Name| {
                let mut pods = self.groups.get(name).into_iter().flat_map(|group| &group.pods);
                pods.any(|key| self.pods.get(key).is_some_and(|pod| pod.node().is_some()))
            };
            let (begun, others) = std::mem::take(&mut self.dirty.gangs).into_iter().partition(has_begun);
            self.dirty.gangs = others;
            self.plan_gangs(begun, &runtime.config).await;
            is_in_part = self.groups.values().any(|group| group.progress.is_timed());
        }
        if !is_in_part {
            let gangs = std::mem::take(&mut self.dirty.gangs);
            self.plan_gangs(gangs, &runtime.config).await;
        }
        self.runtime = Some(runtime);
        is_in_part
    }

    /// Puts a new runtime in place of the old one, and marks everything as not told.
    async fn restart(&mut self) -> posse::Result<()> {
        let config = plugins::NAMES
            .into_iter()
            .fold(self.base.clone().topology(self.topology.levels()), Config::plugin);
        let mut histories = Vec::new();
        if let Some(Runtime { posse, .. }) = self.runtime.take() {
            histories = posse.save_histories().await.unwrap_or_default();
            posse.apply([Change::pause()]).await?;
            posse.shutdown().await?;
        }
        let posse = self.builder.clone().config(config.clone()).start().await?;
        for (plugin, history) in histories {
            // The new configuration may not have the plugin.
            let _ = posse.restore_history(plugin, history).await;
        }
        let (_, events) = posse.subscribe().await?;
        self.runtime = Some(Runtime {
            _shown: self.site.show("default", &posse),
            posse,
            events,
            config,
            is_empty: true,
        });

        self.changes.clear();
        self.nodes.clear();
        self.queues.clear();
        self.pods.values_mut().for_each(|pod| pod.forget_telling());
        self.groups.values_mut().for_each(|group| group.told = None);
        self.dirty.queues = true;
        self.dirty.pods.extend(self.pods.keys().cloned());
        self.dirty.nodes.extend(self.world.nodes.keys().map(|node| (node.clone(), true)));
        self.dirty.budgets.extend(self.world.budgets.keys().cloned());
        self.dirty.gangs.extend(self.groups.keys().cloned());
        Ok(())
    }
}
