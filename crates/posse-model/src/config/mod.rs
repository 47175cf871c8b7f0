//! The settings of a runtime.

mod plugin_entry;
mod pools;
mod queue;
mod queue_edits;
mod queues;
mod template;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use posse_input::{Document, FileError, Source};
use serde::{Deserialize, Serialize};

pub use plugin_entry::PluginEntry;
pub use pools::{AnyOf, PoolId, Pools};
pub use queue::{Limit, LimitSettings, Queue, QueueSettings, QueueState, Quota};
pub use queue_edits::{QueueEdits, QueueKeys};
pub use queues::Queues;
pub use template::NodeTemplate;

use crate::forms::Retries;
use crate::{Invalid, Name, Quantity, Resources, Seconds, limits};

/// The queue that always exists.
pub const DEFAULT_QUEUE: &str = "default";

/// How a runtime schedules: actions, plugin tiers, topology levels, queues and pools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
#[must_use]
pub struct Config(Settings);

impl Config {
    /// Reads a TOML file.
    ///
    /// # Errors
    /// Names the line, key, value and cause. Plugins are checked later, against the registry.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::read(&Document::toml(Source::read(path.as_ref())?))
    }

    /// Reads TOML text.
    ///
    /// # Errors
    /// As for [`Config::load`].
    pub fn from_toml(text: &str) -> Result<Self, FileError> {
        Self::read(&Document::toml(Source::new("configuration", text)))
    }

    /// Sets the node label keys that make the topology, widest first.
    pub fn topology<L: Into<Name>>(mut self, levels: impl IntoIterator<Item = L>) -> Self {
        self.0.topology.levels = levels.into_iter().map(Into::into).collect();
        self
    }

    /// Sets what the allocator does.
    pub fn actions(mut self, actions: impl IntoIterator<Item = Action>) -> Self {
        self.0.actions = actions.into_iter().collect();
        self
    }

    /// Adds a plugin, with no arguments, to the first tier, unless a tier lists it.
    pub fn plugin(mut self, name: impl Into<Name>) -> Self {
        let name = name.into();
        if self.has_plugin(&name) {
            return self;
        }
        if self.0.tiers.is_empty() {
            self.0.tiers.push(Tier { plugins: Vec::new() });
        }
        self.0.tiers[0].plugins.push(PluginEntry::named(name));
        self
    }

    /// Adds a queue, or replaces the one of its name.
    pub fn queue(mut self, name: impl Into<Name>, queue: Queue) -> Self {
        self.0.queues.put(name.into(), queue);
        self
    }

    /// Takes a queue out. `default` goes back to its defaults.
    pub fn without_queue(mut self, name: &str) -> Self {
        self.0.queues.remove(name);
        self
    }

    /// A copy of one queue, which can be changed and put back.
    pub fn find_queue(&self, name: &str) -> Option<Queue> {
        self.0.queues.get(name).map(|queue| Queue(QueueSettings::clone(queue)))
    }

    /// Adds a pool of the nodes whose label `key` has one of `values`. Naming a pool again adds a condition.
    pub fn pool<V: Into<Name>>(
        mut self,
        name: impl Into<Name>,
        key: impl Into<Name>,
        values: impl IntoIterator<Item = V>,
    ) -> Self {
        self.0.pools.select(name.into(), key.into(), values.into_iter().map(Into::into).collect());
        self
    }

    /// Adds a *cluster resource*: a count that belongs to no node, such as licences. Tasks request it like any other.
    pub fn resource(mut self, name: impl Into<Name>, count: u32) -> Self {
        self.0.resources.insert(name.into(), Quantity::at_least_zero(i64::from(count) * 1000));
        self
    }

    /// Adds a kind of node that an autoscaler can add, or replaces the one of its name.
    pub fn node_template(mut self, name: impl Into<Name>, template: NodeTemplate) -> Self {
        self.0.node_templates.insert(name.into(), template);
        self
    }

    /// Each cluster resource, with how much of it there is.
    pub fn resources(&self) -> impl Iterator<Item = (&Name, Quantity)> {
        self.0.resources.iter().map(|(name, amount)| (name, *amount))
    }

    /// Whether the allocator does something.
    pub fn has_action(&self, action: Action) -> bool {
        self.0.actions.contains(&action)
    }

    /// Whether a tier lists a plugin.
    pub fn has_plugin(&self, name: &str) -> bool {
        self.0.tiers.iter().flat_map(|tier| &tier.plugins).any(|listed| listed.name == name)
    }

    /// The topology levels, widest first.
    pub fn levels(&self) -> &[Name] {
        &self.0.topology.levels
    }

    fn read(document: &Document) -> Result<Self, FileError> {
        let config: Self = document.decode()?;
        config.0.check().map_err(|invalid| document.locate(&invalid))?;
        Ok(config)
    }

    pub(crate) fn check_level(&self, level: Option<&Name>) -> Result<(), Invalid> {
        Self::check_among(self.levels(), level)
    }

    fn check_among(levels: &[Name], level: Option<&Name>) -> Result<(), Invalid> {
        match level {
            Some(level) if levels.is_empty() => {
                let level = posse_input::printable(level, 80);
                Err(Invalid::new(format!(
                    "unknown topology level `{level}`; list it in the configuration's `topology.levels`"
                )))
            }
            Some(level) if !levels.contains(level) => Err(Invalid::unknown("topology level", level, levels)),
            _ => Ok(()),
        }
    }
}

/// The configuration of a posse runtime. Every key is optional.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// What the allocator does. Default: all five.
    pub actions: Vec<Action>,
    /// The plugins. The first tier that tells two candidates apart decides.
    pub tiers: Vec<Tier>,
    /// How nodes form groups.
    pub topology: Topology,
    /// The queues by name. `default` always exists.
    pub queues: Queues,
    /// Sets of nodes whose resources have quotas of their own, as `"pool/resource"`.
    pub pools: Pools,
    /// Counts that belong to no node, such as licences. Tasks request them like any other resource.
    pub resources: BTreeMap<Name, Quantity>,
    /// The kinds of node that an autoscaler can add, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_templates: BTreeMap<Name, NodeTemplate>,
    /// How long a gang that was admitted before it had tasks holds its quota.
    pub admission_hold: Seconds,
    /// How long a gang may run below its minimum after a loss, before it is evicted and waits again.
    pub repair_timeout: Seconds,
    /// How long a gang with `retries` waits after a quick failure. It doubles with each in a row, up to 32 times this.
    pub retry_backoff: Seconds,
    /// How long a task runs before another gang may evict it.
    pub min_runtime: Seconds,
    /// For its share, a queue reclaims no whole gang that holds over so many times what the queue lacks.
    pub reclaim_ratio: f64,
    /// How long past a victim's grace time its taker waits for the release.
    pub release_timeout: Seconds,
    /// How long a gang waits before `backfill` reserves room for it.
    pub reserve_after: Seconds,
    /// How much longer than `reserve_after` room is held when no estimate says when it will be enough. At most a day.
    pub max_hold: Seconds,
    /// How many gangs may have a reservation at once. At most 64.
    pub max_reservations: usize,
    /// Threads for the built-in plugins. Default: one per core. With 1 they run beside the core actors.
    pub threads: Option<usize>,
    /// How long a gang keeps its turn while it waits for a plugin's answer.
    pub patience: Seconds,
    /// How many ended gangs keep their status and their name.
    pub remember_ended: usize,
    /// What only `posse kube` reads.
    pub kubernetes: Kubernetes,
    /// What only `posse serve` reads.
    pub serve: Serve,
}

/// What only `posse serve` reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Serve {
    /// The `retries` of a new gang that states none.
    pub retries: Retries,
    /// How long after it has missed its lease a node is lost.
    pub lost_after: Seconds,
    /// How long usage is kept.
    pub keep_usage: Seconds,
}

impl Default for Serve {
    fn default() -> Self {
        Self {
            retries: Retries(3),
            lost_after: Seconds(Duration::from_mins(5)),
            keep_usage: Seconds(Duration::from_hours(400 * 24)),
        }
    }
}

/// What only `posse kube` reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    /// Evicts a gang that is not repaired in time even if its owner would not survive that.
    pub requeue_all: bool,
    /// Asks for the nodes of each gang by a ProvisioningRequest of this class. It needs `node_templates`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioning_class: Option<Name>,
}

impl Default for Settings {
    fn default() -> Self {
        let tier = |names: &[&str]| Tier {
            plugins: names.iter().map(|name| PluginEntry::named((*name).into())).collect(),
        };
        Self {
            actions: vec![
                Action::Enqueue,
                Action::Allocate,
                Action::Preempt,
                Action::Reclaim,
                Action::Backfill,
            ],
            tiers: vec![tier(&["priority", "conformance"]), tier(&["predicates", "proportion", "tight-fit"])],
            topology: Topology::default(),
            queues: Queues::default(),
            pools: Pools::default(),
            resources: BTreeMap::new(),
            node_templates: BTreeMap::new(),
            admission_hold: Seconds(Duration::from_secs(300)),
            repair_timeout: Seconds(Duration::from_secs(60)),
            retry_backoff: Seconds(Duration::from_secs(10)),
            min_runtime: Seconds::default(),
            reclaim_ratio: 2.0,
            release_timeout: Seconds(Duration::from_secs(60)),
            reserve_after: Seconds(Duration::from_mins(15)),
            max_hold: Seconds(Duration::from_hours(12)),
            max_reservations: 8,
            threads: None,
            patience: Seconds(Duration::from_millis(100)),
            remember_ended: 10_000,
            kubernetes: Kubernetes::default(),
            serve: Serve::default(),
        }
    }
}

impl Settings {
    /// The inside of a configuration.
    pub fn of(config: &Config) -> &Self {
        &config.0
    }

    /// The inside of a configuration, to be changed.
    pub fn of_mut(config: &mut Config) -> &mut Self {
        &mut config.0
    }

    /// Refuses what is wrong whatever plugins are registered.
    pub fn check(&self) -> Result<(), Invalid> {
        let levels = &self.topology.levels;
        limits::at_most(limits::LEVELS, levels.len(), "levels")
            .map_err(|invalid| invalid.under("topology"))?;
        for (at, level) in levels.iter().enumerate() {
            let repeated = levels[..at].contains(level).then(|| Invalid::new("this level is repeated"));
            let checked = repeated.map_or_else(|| level.check(), Err);
            checked.map_err(|invalid| invalid.under_item("levels", at).under("topology"))?;
        }
        limits::at_most(limits::PLUGINS, self.tiers.iter().map(|tier| tier.plugins.len()).sum(), "tiers")?;
        self.queues.check().map_err(|invalid| invalid.under("queues"))?;
        self.pools.check().map_err(|invalid| invalid.under("pools"))?;
        limits::at_most(limits::ENTRIES, self.resources.len(), "resources")?;
        for name in self.resources.keys() {
            self.check_cluster_resource(name).map_err(|invalid| invalid.under(name).under("resources"))?;
        }
        limits::at_most(limits::NODE_TEMPLATES, self.node_templates.len(), "node_templates")?;
        for (name, template) in &self.node_templates {
            let checked = name.check().and_then(|()| template.check(levels));
            checked.map_err(|invalid| invalid.under(name).under("node_templates"))?;
        }
        if self.kubernetes.provisioning_class.is_some() && self.node_templates.is_empty() {
            let cause = Invalid::new("it needs `node_templates`, which say what can be asked for");
            return Err(cause.under("provisioning_class").under("kubernetes"));
        }
        if !(self.reclaim_ratio > 0.0 && self.reclaim_ratio.is_finite()) {
            return Err(Invalid::new("expected a number above 0").under("reclaim_ratio"));
        }
        if self.max_reservations > limits::RESERVATIONS {
            return Err(
                Invalid::new(format!("expected at most {}", limits::RESERVATIONS)).under("max_reservations")
            );
        }
        if self.max_hold.0 > Duration::from_hours(24) {
            return Err(Invalid::new("expected at most a day").under("max_hold"));
        }
        self.threads.map_or(Ok(()), check_threads)
    }

    fn check_cluster_resource(&self, name: &Name) -> Result<(), Invalid> {
        let pool = name.split_once('/').map(|(pool, _)| pool);
        let cause = if Resources::DEVICE_NAMES.contains(&name.as_str()) {
            "devices belong to nodes; list them there"
        } else if ["cpu", "memory"].contains(&name.as_str()) {
            "it belongs to nodes; list it there, or limit it with a queue's capability"
        } else if NUMERIC_KEYS.contains(&name.as_str()) {
            "it is a key of the configuration; move it above `[resources]`"
        } else if self
            .pools
            .ids()
            .filter_map(|id| self.pools.name(id))
            .any(|known| Some(known.as_str()) == pool)
        {
            "a cluster resource is in no pool; limit a pool with a queue's capability"
        } else {
            return name.check();
        };
        Err(Invalid::new(cause))
    }
}

/// The keys whose values could pass for a count, if they were written below `[resources]` by mistake.
const NUMERIC_KEYS: [&str; 12] = [
    "retry_backoff",
    "repair_timeout",
    "min_runtime",
    "reclaim_ratio",
    "reserve_after",
    "max_hold",
    "max_reservations",
    "release_timeout",
    "admission_hold",
    "patience",
    "remember_ended",
    "threads",
];

/// Refuses a number of threads that cannot be meant.
pub fn check_threads(threads: usize) -> Result<(), Invalid> {
    if !(1..=limits::THREADS).contains(&threads) {
        return Err(Invalid::new(format!("expected from 1 to {} threads", limits::THREADS)).under("threads"));
    }
    Ok(())
}

/// Something that the allocator does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Action {
    /// Admit the waiting gangs whose minimum fits their queue's limits.
    Enqueue,
    /// Place waiting gangs in idle room.
    Allocate,
    /// Evict gangs of lower priority in a gang's own queue.
    Preempt,
    /// Evict gangs of queues that are above their share.
    Reclaim,
    /// Reserve room for a gang that has waited too long, and run others around it.
    Backfill,
    /// Move small gangs, so that a large one which has waited too long starts.
    Defragment,
}

/// Plugins whose scores are added up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Tier {
    /// Each is a name, or a table with the name and arguments.
    pub plugins: Vec<PluginEntry>,
}

/// How nodes form groups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Topology {
    /// Node label keys, widest first, such as `["ib", "rack"]`.
    pub levels: Vec<Name>,
}
