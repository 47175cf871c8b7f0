//! The verdict cache: what one plugin said of each node, for one key.

use foldhash::{HashMap, HashSet};
use posse_model::{NodeSet, TaskInfo, Time};
use posse_plugin::host::{self, Purpose, Question};
use posse_plugin::{Depends, Verdict, Verdicts};
use slotmap::SlotMap;

use crate::backoff::Backoff;
use crate::plugins::{Call, PluginId, Plugins, Reply, Topic};
use crate::state::Nodes;

use crate::ids::VerdictsId;

struct Asking {
    serial: u64,
    tick: u64,
    /// The nodes that were asked about and have not changed since.
    nodes: NodeSet,
    is_sent: bool,
}

pub(crate) struct CachedVerdicts {
    pub(crate) plugin: PluginId,
    is_pre_filter: bool,
    purpose: Purpose,
    task: TaskInfo,
    /// The nodes whose verdict holds.
    pub(crate) judged: NodeSet,
    pub(crate) verdicts: Verdicts,
    journal_position: u64,
    asking: Option<Asking>,
    /// The serial number of the latest question that was answered, and the tick at which it was asked.
    pub(super) answered: (u64, u64),
    /// The latest failure, and the time before which the question is not put again.
    failure: Option<(String, Time)>,
    backoff: Backoff,
}

impl CachedVerdicts {
    pub(crate) fn failure(&self, now: Time) -> Option<&str> {
        self.failure.as_ref().filter(|(_, until)| now < *until).map(|(failure, _)| failure.as_str())
    }

    /// Forgets the verdicts that changes to the cluster have outdated.
    pub(super) fn follow(&mut self, nodes: &Nodes, plugins: &Plugins) {
        let watches_tasks = plugins.kinds.watch_tasks.contains(self.plugin);
        let journal = if watches_tasks { &nodes.tasks } else { &nodes.specs };
        let since = std::mem::replace(&mut self.journal_position, journal.position());
        if since == journal.position() || (self.asking.is_none() && self.judged.is_empty()) {
            return;
        }
        let mut forget = |node| {
            self.judged.set(node, false);
            self.asking.iter_mut().for_each(|asking| asking.nodes.set(node, false));
        };
        journal.each_since(since, &mut forget);
        if let Depends::DomainTasks(level) = &plugins.setup(self.plugin).scope.depends {
            let topology = nodes.store.topology();
            // The domain that a node left is no longer known, so any may be the one.
            let depth = if nodes.last_departure > since { 0 } else { topology.depth_of(Some(level)) };
            let mut domains = HashSet::default();
            journal.each_since(since, |node| domains.extend(topology.domain_of(node, depth)));
            domains.into_iter().for_each(|domain| topology.each_node(domain, &mut forget));
        }
    }
}

/// One entry, as a forecast takes it over from a plugin that it does not ask.
#[derive(Clone)]
pub(crate) struct KnownVerdicts {
    is_pre_filter: bool,
    purpose: Purpose,
    key: Box<[u8]>,
    task: TaskInfo,
    judged: NodeSet,
    verdicts: Verdicts,
}

type VerdictsKey = (PluginId, bool, Purpose, Box<[u8]>);

#[derive(Default)]
pub(crate) struct VerdictCache {
    entries: SlotMap<VerdictsId, CachedVerdicts>,
    by_key: HashMap<VerdictsKey, VerdictsId>,
    unsent: Vec<VerdictsId>,
    /// Goes up whenever a plugin's word changes an entry.
    pub(super) version: u64,
}

impl std::ops::Index<VerdictsId> for VerdictCache {
    type Output = CachedVerdicts;
    fn index(&self, id: VerdictsId) -> &CachedVerdicts {
        &self.entries[id]
    }
}

impl std::ops::IndexMut<VerdictsId> for VerdictCache {
    fn index_mut(&mut self, id: VerdictsId) -> &mut CachedVerdicts {
        &mut self.entries[id]
    }
}

impl VerdictCache {
    pub(super) fn intern(
        &mut self,
        plugin: PluginId,
        is_pre_filter: bool,
        purpose: Purpose,
        key: &[u8],
        task: &TaskInfo,
    ) -> VerdictsId {
        *self.by_key.entry((plugin, is_pre_filter, purpose, key.into())).or_insert_with(|| {
            self.entries.insert(CachedVerdicts {
                plugin,
                is_pre_filter,
                purpose,
                task: task.clone(),
                judged: NodeSet::new(),
                verdicts: Verdicts::default(),
                journal_position: 0,
                asking: None,
                answered: (0, 0),
                failure: None,
                backoff: Backoff::default(),
            })
        })
    }

    /// All that a plugin has said and that still holds.
    pub(crate) fn known(&mut self, plugin: PluginId, nodes: &Nodes, plugins: &Plugins) -> Vec<KnownVerdicts> {
        let own = self.by_key.iter().filter(|((of, ..), _)| *of == plugin);
        let known = own.map(|((_, is_pre_filter, purpose, key), id)| {
            let entry = &mut self.entries[*id];
            entry.follow(nodes, plugins);
            let (task, judged, verdicts) = (entry.task.clone(), entry.judged.clone(), entry.verdicts.clone());
            KnownVerdicts {
                is_pre_filter: *is_pre_filter,
                purpose: *purpose,
                key: key.clone(),
                task,
                judged,
                verdicts,
            }
        });
        known.filter(|known| !known.judged.is_empty()).collect()
    }

    /// Takes these as the plugin's word on the nodes as they are now.
    pub(crate) fn take_over(
        &mut self,
        plugin: PluginId,
        mut all: Vec<KnownVerdicts>,
        nodes: &Nodes,
        plugins: &Plugins,
    ) {
        // What it said of room to use now holds for room to wait for too, unless it has spoken of that.
        all.sort_by_key(|known| known.purpose == Purpose::Reservation);
        for known in &all {
            for purpose in [known.purpose, Purpose::Reservation] {
                let id = self.intern(plugin, known.is_pre_filter, purpose, &known.key, &known.task);
                let entry = &mut self.entries[id];
                entry.follow(nodes, plugins);
                (entry.judged, entry.verdicts) = (known.judged.clone(), known.verdicts.clone());
            }
        }
    }

    /// Adds a copy of cached verdicts that keeps only each "never".
    pub(super) fn copy_nevers(&mut self, other: &CachedVerdicts) -> VerdictsId {
        let mut judged = NodeSet::new();
        let nevers = other.verdicts.refusals().filter(|(verdict, _)| matches!(verdict, Verdict::Never(_)));
        nevers.for_each(|(_, refused)| judged.union_with(refused));
        judged.intersect_with(&other.judged);
        self.entries.insert(CachedVerdicts {
            task: other.task.clone(),
            judged,
            verdicts: other.verdicts.clone(),
            asking: None,
            failure: None,
            ..*other
        })
    }

    /// Adds nodes to the entry's next question and returns its serial number, unless one is already under way.
    pub(super) fn ask(
        &mut self,
        id: VerdictsId,
        nodes: &NodeSet,
        tick: u64,
        plugins: &mut Plugins,
    ) -> Option<u64> {
        let entry = &mut self.entries[id];
        let asking = entry.asking.get_or_insert_with(|| {
            self.unsent.push(id);
            let serial = plugins.open_call(entry.plugin, Topic::Verdicts(id));
            Asking { serial, tick, nodes: NodeSet::new(), is_sent: false }
        });
        (!asking.is_sent).then(|| {
            asking.nodes.union_with(nodes);
            asking.serial
        })
    }

    /// Writes out the questions of this round.
    pub(crate) fn send(&mut self, plugins: &mut Plugins) {
        for id in self.unsent.drain(..) {
            let entry = &mut self.entries[id];
            let Some(asking) = &mut entry.asking else { continue };
            asking.is_sent = true;
            let question = if entry.is_pre_filter { Question::PreFilter } else { Question::Filter };
            plugins.fill(
                entry.plugin,
                asking.serial,
                Call::Ask(question(entry.task.clone(), asking.nodes.clone(), entry.purpose)),
            );
        }
    }

    /// Takes in a reply. If it is a failure, returns the time at which the question may be put again.
    pub(crate) fn settle(&mut self, id: VerdictsId, reply: Reply, plugins: &Plugins) -> Option<Time> {
        self.version += 1;
        let entry = self.entries.get_mut(id)?;
        let asking = entry.asking.take()?;
        match reply {
            Reply::Verdicts(verdicts) => {
                if plugins.kinds.outside.contains(entry.plugin) {
                    entry.judged = NodeSet::new();
                }
                entry.judged.union_with(&asking.nodes);
                host::overwrite(&mut entry.verdicts, &asking.nodes, &verdicts);
                (entry.answered, entry.failure) = ((asking.serial, asking.tick), None);
                entry.backoff.reset();
                None
            }
            Reply::Failed(failure) => {
                Some(entry.failure.insert((failure, plugins.now + entry.backoff.next())).1)
            }
            Reply::Created(_) | Reply::Skipped => None,
        }
    }

    pub(crate) fn invalidate(&mut self, plugin: PluginId) {
        self.version += 1;
        for entry in self.entries.values_mut().filter(|entry| entry.plugin == plugin) {
            (entry.judged, entry.failure) = (NodeSet::new(), None);
            entry.asking.iter_mut().for_each(|asking| asking.nodes = NodeSet::new());
        }
    }

    pub(super) fn sweep(&mut self, in_use: &HashSet<VerdictsId>) {
        self.entries.retain(|id, _| in_use.contains(&id));
        self.by_key.retain(|_, id| in_use.contains(id));
    }
}
