//! Changes to the configuration: of single queues in a batch, or of all of it in a reload.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use posse_model::config::{Config, DEFAULT_QUEUE, Queues, Settings};
use posse_model::spec::GangSpec;
use posse_model::{Invalid, Name};

use super::Record;
use super::pools::PoolMap;
use crate::api::change::ChangeKind;
use crate::api::{Change, EventKind, QueueStatus, Warning};
use crate::ids::GangId;
use crate::queue::{Catalog, Orders};

/// What the record has to know of the plugins.
pub struct Policies {
    /// Those that the tiers run.
    pub plugin_names: Vec<Name>,
    /// The leaves that a plugin's arguments name, each after its plugin.
    pub named_queues: Vec<(Name, Name)>,
    /// The gang and task orders.
    pub catalog: Catalog,
    /// Whether a queue order has the users of each queue take turns.
    pub orders_users: bool,
}

impl Policies {
    /// Refuses a tree in which a queue that a plugin names is no leaf. The field starts with the queue.
    pub(super) fn check_named_queues(&self, queues: &Queues) -> Result<(), Invalid> {
        self.named_queues.iter().try_for_each(|(plugin, queue)| {
            let cause = || format!("the plugin `{plugin}` needs it as a queue with no children");
            queues.check_leaf(queue).map_err(|_| Invalid::new(cause()).under(queue))
        })
    }
}

/// The orders of each queue that can hold gangs.
pub(super) type Leaves = HashMap<Name, Arc<Orders>>;

/// The field of a refusal starts with the queue.
pub(super) fn leaves(queues: &Queues, catalog: &mut Catalog) -> Result<Leaves, Invalid> {
    let mut leaves = catalog.resolve(queues)?;
    queues
        .iter()
        .filter_map(|(_, queue)| queue.parent.as_ref())
        .for_each(|parent| drop(leaves.remove(parent)));
    Ok(leaves)
}

/// Refuses a tree that has no place for a gang which has not ended.
pub(super) fn check_home(spec: &GangSpec, queues: &Queues, leaves: &Leaves) -> Result<(), Invalid> {
    let (gang, queue) = (spec.info.name(), spec.info.queue());
    let change = match queues.get(queue) {
        _ if leaves.contains_key(queue) => return Ok(()),
        Some(_) => "become a parent",
        None => "be removed",
    };
    let cause =
        format!("it cannot {change} while it has gangs, such as `{gang}`; close it and let it drain first");
    Err(Invalid::new(cause).under(queue))
}

impl Record {
    /// The configuration as it is now, with the queues that changes have added.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub(super) fn order_warnings(&self) -> Vec<(Name, String)> {
        self.policies.catalog.warnings(&Settings::of(&self.config).queues)
    }

    /// Every queue, each followed by those below it.
    pub(crate) fn queue_statuses(&mut self) -> Vec<QueueStatus> {
        let mut warnings: HashMap<Name, Vec<Warning>> = HashMap::default();
        for (queue, text) in self.order_warnings() {
            warnings.entry(queue).or_default().push(Warning { resource: Name::default(), text });
        }
        let mut statuses = self.accounts.statuses();
        statuses.iter_mut().for_each(|of| of.warnings.extend(warnings.remove(&of.name).unwrap_or_default()));
        statuses
    }

    /// Refuses a gang that names a queue or a topology level which is not there.
    pub fn check_gang(&self, spec: &GangSpec) -> Result<(), Invalid> {
        check_names(spec, &self.config, &self.leaves)
    }

    /// Takes on a file's checked configuration, and keeps the queues that the host made and the file does not name.
    pub fn reconfigure_from_file(
        &mut self,
        mut config: Config,
        named: &BTreeSet<Name>,
        policies: Policies,
    ) -> Result<(), Invalid> {
        let kept: BTreeSet<Name> = self.hosts_queues.difference(named).cloned().collect();
        let settings = Settings::of_mut(&mut config);
        kept.iter().for_each(|name| settings.queues.copy(name, &Settings::of(&self.config).queues));
        let parents =
            kept.iter().filter_map(|name| Some((name, settings.queues.get(name)?.parent.as_ref()?)));
        if let Some((queue, parent)) =
            parents.into_iter().find(|(_, parent)| settings.queues.get(parent).is_none())
        {
            let cause = format!(
                "`{parent}` is missing, and it is the parent of `{queue}`, which was added while posse ran; \
                 keep it, or remove `{queue}` first"
            );
            return Err(Invalid::new(cause).under("queues"));
        }
        settings.check()?;
        policies.check_named_queues(&settings.queues).map_err(|invalid| invalid.under("queues"))?;
        self.reconfigure(config, policies)?;
        self.hosts_queues = kept;
        Ok(())
    }

    /// Takes on a whole checked configuration, unless a gang that has not ended would lose its queue or level.
    pub fn reconfigure(&mut self, config: Config, mut policies: Policies) -> Result<(), Invalid> {
        let queues = &Settings::of(&config).queues;
        if self.epoch > 0 && Settings::of(&config).threads != Settings::of(&self.config).threads {
            return Err(Invalid::new("a reload cannot change this; it takes a restart").under("threads"));
        }
        policies.catalog.inherit(&self.policies.catalog);
        let leaves = leaves(queues, &mut policies.catalog).map_err(|invalid| invalid.under("queues"))?;
        for spec in self.gangs.values().filter(|entry| entry.ended.is_none()).map(|entry| &entry.spec) {
            check_home(spec, queues, &leaves).map_err(|invalid| invalid.under("queues"))?;
            spec.check_levels(&config).map_err(|invalid| {
                Invalid::new(format!("the gang `{}` has not ended, and has {invalid}", spec.info.name()))
                    .under("topology")
            })?;
        }
        let promised = self.gangs.iter().filter(|(_, entry)| entry.promise.is_some());
        promised.map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.touch(id));
        if config.levels() != self.config.levels() {
            self.nodes.store.set_levels(config.levels());
        }
        self.nodes.pools = PoolMap::new(Settings::of(&config).pools.clone(), &self.nodes.store);
        self.policies = policies;
        self.set_config(config, leaves);
        self.forget_oldest();
        self.close_accounts();
        Ok(())
    }

    /// Notes which queues a batch makes. It has to come before the batch's tree applies.
    pub(super) fn note_hosts_queues(&mut self, changes: &[Change]) {
        for Change(change) in changes {
            match change {
                ChangeKind::Queue(name, Some(_))
                    if name == DEFAULT_QUEUE || Settings::of(&self.config).queues.get(name).is_none() =>
                {
                    self.hosts_queues.insert(name.clone());
                }
                ChangeKind::Queue(name, None) if name == DEFAULT_QUEUE => _ = self.hosts_queues.remove(name),
                _ => {}
            }
        }
    }

    pub(super) fn set_config(&mut self, config: Config, leaves: Leaves) {
        self.hosts_queues.retain(|name| Settings::of(&config).queues.get(name).is_some());
        let before = std::mem::replace(&mut self.leaves, leaves);
        self.policies.catalog.prune(self.leaves.values());
        let mut reordered: Vec<Name> = before
            .into_iter()
            .filter(|(queue, orders)| self.leaves.get(queue) != Some(orders))
            .map(|(queue, _)| queue)
            .collect();
        reordered.sort_unstable();
        let is_affected = |queue: &Name| reordered.binary_search(queue).is_ok();
        let gangs = self
            .gangs
            .iter()
            .filter(|(_, entry)| entry.ended.is_none() && is_affected(entry.spec.info.queue()));
        let mut gangs: Vec<(u64, GangId)> = gangs.map(|(id, entry)| (entry.sequence, id)).collect();
        gangs.sort_unstable();
        gangs.into_iter().for_each(|(_, id)| self.tell_queue(id));
        self.reordered.append(&mut reordered);
        (self.config, self.needs_recount) = (config, true);
        if self.epoch > 0 {
            self.announce_in_order(EventKind::Reconfigured {});
        }
    }
}

pub(super) fn check_names(spec: &GangSpec, config: &Config, leaves: &Leaves) -> Result<(), Invalid> {
    if !leaves.contains_key(spec.info.queue()) {
        Settings::of(config)
            .queues
            .check_leaf(spec.info.queue())
            .map_err(|invalid| invalid.under("queue"))?;
    }
    spec.check_levels(config)
}
