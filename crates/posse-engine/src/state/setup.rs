//! The configuration in force: as it was loaded, and with the queues that changes have added since.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use posse_model::config::{Config, DEFAULT_QUEUE, Queues, Settings};
use posse_model::spec::{Caps, GangSpec};
use posse_model::{Invalid, Name};

use super::{GangRecord, Nodes};
use crate::api::change::{ChangeKind, QueueChange};
use crate::api::{Change, QueueStatus, Warning};
use crate::queue::{Catalog, Orders};
use crate::quota::Accounts;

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

pub(crate) struct Setup {
    pub(super) config: Config,
    /// The configuration before any change to its queues.
    pub(super) loaded: Config,
    /// Whether any queue caps priority or limits time.
    has_caps: bool,
    pub(super) policies: Policies,
    pub(super) leaves: Leaves,
    /// The queues that changes made, and that no file has named since.
    pub(super) hosts_queues: BTreeSet<Name>,
    /// The warnings that have been logged, with their queues.
    logged: Vec<(Name, String)>,
}

impl Setup {
    /// With no queues and no plugins.
    pub(super) fn empty() -> Self {
        let catalog = Catalog::new(Vec::new(), |_| Ok(Default::default()));
        Self {
            config: Config::default(),
            loaded: Config::default(),
            has_caps: false,
            policies: Policies {
                plugin_names: Vec::new(),
                named_queues: Vec::new(),
                catalog,
                orders_users: false,
            },
            leaves: Leaves::default(),
            hosts_queues: BTreeSet::new(),
            logged: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        Settings::of(&self.config)
    }

    #[inline]
    pub(super) fn caps(&self, queue: &str) -> Caps {
        if self.has_caps { self.settings().queues.caps(queue) } else { Caps::default() }
    }

    /// Whether an order of the gang's queue has to hear of every change.
    #[inline]
    pub(crate) fn is_followed(&self, gang: &GangRecord) -> bool {
        self.leaves.get(gang.spec.info.queue()).is_some_and(|orders| orders.has_state)
    }

    pub(crate) fn has_followed_queues(&self) -> bool {
        self.leaves.values().any(|orders| orders.has_state)
    }

    /// Accounts for these queues, with nothing posted.
    pub(super) fn empty_accounts(&self, nodes: &Nodes) -> Accounts {
        let mut accounts =
            Accounts::new(self.settings(), nodes.store.resource_names(), self.policies.orders_users);
        accounts.dimensions.set_named_devices(nodes.store.named_resources());
        accounts
    }

    /// Every queue, each followed by those below it.
    pub(crate) fn queue_statuses(&self, accounts: &mut Accounts) -> Vec<QueueStatus> {
        let mut warnings: HashMap<Name, Vec<Warning>> = HashMap::default();
        for (queue, text) in self.order_warnings() {
            warnings.entry(queue).or_default().push(Warning { resource: Name::default(), text });
        }
        let mut statuses = accounts.statuses();
        statuses.iter_mut().for_each(|of| of.warnings.extend(warnings.remove(&of.name).unwrap_or_default()));
        statuses
    }

    pub(super) fn log_new_warnings(&mut self, accounts: &Accounts) {
        let of_quotas = accounts.warnings().into_iter();
        let of_quotas = of_quotas.map(|(queue, text)| (accounts[queue].name.clone(), text.to_string()));
        let warnings: Vec<_> = of_quotas.chain(self.order_warnings()).collect();
        for (queue, warning) in warnings.iter().filter(|warning| !self.logged.contains(warning)) {
            tracing::warn!(%queue, "{warning}");
        }
        self.logged = warnings;
    }

    fn order_warnings(&self) -> Vec<(Name, String)> {
        self.policies.catalog.warnings(&self.settings().queues)
    }

    /// Adds to a file's settings the queues that the host made and the file does not name. Returns their names.
    pub(super) fn keep_hosts_queues(
        &self,
        settings: &mut Settings,
        named: &BTreeSet<Name>,
    ) -> Result<BTreeSet<Name>, Invalid> {
        let kept: BTreeSet<Name> = self.hosts_queues.difference(named).cloned().collect();
        kept.iter().for_each(|name| settings.queues.copy(name, &self.settings().queues));
        let mut parents =
            kept.iter().filter_map(|name| Some((name, settings.queues.get(name)?.parent.as_ref()?)));
        if let Some((queue, parent)) = parents.find(|(_, parent)| settings.queues.get(parent).is_none()) {
            let cause = format!(
                "`{parent}` is missing, and it is the parent of `{queue}`, which was added while posse ran; \
                 keep it, or remove `{queue}` first"
            );
            return Err(Invalid::new(cause).under("queues"));
        }
        Ok(kept)
    }

    /// Notes which queues a batch makes. It has to come before the batch's tree applies.
    pub(super) fn note_hosts_queues(&mut self, changes: &[Change]) {
        for Change(change) in changes {
            match change {
                ChangeKind::Queue(name, QueueChange::Put(_) | QueueChange::SetKeys(_))
                    if name == DEFAULT_QUEUE || self.settings().queues.get(name).is_none() =>
                {
                    self.hosts_queues.insert(name.clone());
                }
                ChangeKind::Queue(name, QueueChange::Remove) if name == DEFAULT_QUEUE => {
                    _ = self.hosts_queues.remove(name)
                }
                _ => {}
            }
        }
    }

    /// Returns the queues that have other orders than before, or are no longer leaves, in order.
    pub(super) fn replace(&mut self, config: Config, leaves: Leaves) -> Vec<Name> {
        self.hosts_queues.retain(|name| Settings::of(&config).queues.get(name).is_some());
        self.has_caps = Settings::of(&config).queues.iter().any(|(_, queue)| {
            queue.max_priority.is_some() || queue.default_time_limit.or(queue.max_time_limit).is_some()
        });
        self.config = config;
        let before = std::mem::replace(&mut self.leaves, leaves);
        self.policies.catalog.prune(self.leaves.values());
        let changed = before.into_iter().filter(|(queue, orders)| self.leaves.get(queue) != Some(orders));
        let mut reordered: Vec<Name> = changed.map(|(queue, _)| queue).collect();
        reordered.sort_unstable();
        reordered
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
