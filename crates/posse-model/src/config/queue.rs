//! One queue's settings. The doc comments on the fields are the schema's descriptions.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::PluginEntry;
use crate::resources::Flaw;
use crate::{Invalid, Name, Quantity, Seconds, limits};

/// Amounts by resource name. Unlike a request, a 0 here is not the same as no entry.
pub type Quota = BTreeMap<Name, Quantity>;

/// The key of the limit for each user, or each group, that has none of its own.
const EVERYONE: &str = "*";

/// A queue's place in the tree, its share and its limits.
///
/// Building one never fails: a bad value is reported with the configuration or the change that holds it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
#[must_use]
pub struct Queue(pub(crate) QueueSettings);

impl Queue {
    /// An open queue under the root, with weight 1 and no quota.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts it under another queue, or with `""` under the root. Gangs go only in queues that have no children.
    pub fn parent(self, parent: impl Into<Name>) -> Self {
        Self(QueueSettings { parent: Some(parent.into()), ..self.0 })
    }

    /// Sets its share of its parent, against its siblings' weights.
    pub fn weight(self, weight: u32) -> Self {
        Self(QueueSettings { weight, ..self.0 })
    }

    /// Among siblings the higher priority gets its turn first, whatever their shares.
    pub fn priority(self, priority: i32) -> Self {
        Self(QueueSettings { priority, ..self.0 })
    }

    /// Holds an amount back from other queues, even while this one is idle.
    pub fn guarantee(
        mut self,
        resource: impl Into<Name>,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
    ) -> Self {
        set(&mut self.0.guarantee, resource.into(), amount, "guarantee", &mut self.0.flaw);
        self
    }

    /// Lets other queues borrow the guarantee, for work that can be evicted.
    pub fn lend(self, lend: bool) -> Self {
        Self(QueueSettings { lend, ..self.0 })
    }

    /// States a share that includes the guarantee. The part above the guarantee is always lent.
    pub fn deserved(
        mut self,
        resource: impl Into<Name>,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
    ) -> Self {
        set(&mut self.0.deserved, resource.into(), amount, "deserved", &mut self.0.flaw);
        self
    }

    /// Caps what the queue and those below it use. A resource that is left out is unlimited; 0 means none.
    pub fn capability(
        mut self,
        resource: impl Into<Name>,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
    ) -> Self {
        set(&mut self.0.capability, resource.into(), amount, "capability", &mut self.0.flaw);
        self
    }

    /// With `false`, other queues never evict its work, and so that work borrows no lent guarantee.
    pub fn reclaimable(self, reclaimable: bool) -> Self {
        Self(QueueSettings { reclaimable, ..self.0 })
    }

    /// Caps how many gangs run at once in the queue and those below it.
    pub fn max_running(self, gangs: u32) -> Self {
        Self(QueueSettings { max_running: Some(gangs), ..self.0 })
    }

    /// Lowers the priority of each gang that comes here or below to at most this.
    pub fn max_priority(self, priority: i32) -> Self {
        Self(QueueSettings { max_priority: Some(priority), ..self.0 })
    }

    /// Gives this time limit to each gang that comes here or below with none, and with no longer estimate.
    pub fn default_time_limit(self, limit: Duration) -> Self {
        Self(QueueSettings { default_time_limit: Some(Seconds(Seconds::rounded(limit))), ..self.0 })
    }

    /// Refuses a gang with a longer time limit, here and below. It is also the default, if there is no other.
    pub fn max_time_limit(self, limit: Duration) -> Self {
        Self(QueueSettings { max_time_limit: Some(Seconds(Seconds::rounded(limit))), ..self.0 })
    }

    /// Limits one user's gangs here and below. `"*"` stands for each user who has no limit of their own.
    pub fn user(mut self, user: impl Into<Name>, limit: Limit) -> Self {
        self.0.users.insert(user.into(), limit);
        self
    }

    /// Limits one group's gangs here and below. `"*"` stands for each group that has no limit of its own.
    pub fn group(mut self, group: impl Into<Name>, limit: Limit) -> Self {
        self.0.groups.insert(group.into(), limit);
        self
    }

    /// Opens or closes the queue.
    pub fn state(self, state: QueueState) -> Self {
        Self(QueueSettings { state, ..self.0 })
    }

    /// Names the plugins that order gangs here and below, in place of the tiers'.
    pub fn order<P: Into<Name>>(self, plugins: impl IntoIterator<Item = P>) -> Self {
        Self(QueueSettings { order: Some(entries(plugins)), ..self.0 })
    }

    /// Names the plugins that order a gang's tasks here and below, in place of the tiers'.
    pub fn task_order<P: Into<Name>>(self, plugins: impl IntoIterator<Item = P>) -> Self {
        Self(QueueSettings { task_order: Some(entries(plugins)), ..self.0 })
    }
}

#[doc(hidden)]
impl From<QueueSettings> for Queue {
    fn from(settings: QueueSettings) -> Self {
        Self(settings)
    }
}

fn entries<P: Into<Name>>(plugins: impl IntoIterator<Item = P>) -> Vec<PluginEntry> {
    plugins.into_iter().map(|name| PluginEntry::named(name.into())).collect()
}

fn set<Q>(quota: &mut Quota, resource: Name, amount: Q, field: &str, flaw: &mut Flaw)
where
    Q: TryInto<Quantity, Error: Into<Invalid>>,
{
    match amount.try_into() {
        Ok(amount) => drop(quota.insert(resource, amount)),
        Err(invalid) => flaw.note(invalid.into().under(&resource).under(field)),
    }
}

/// Whether a queue starts gangs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum QueueState {
    /// It does.
    #[default]
    Open,
    /// It drains: running gangs go on, and no other starts here or below.
    Closed,
}

impl fmt::Display for QueueState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What one user or group may run in a queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
#[must_use]
pub struct Limit(LimitSettings);

impl Limit {
    /// A limit that allows everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Caps the use of a resource.
    pub fn capability(
        mut self,
        resource: impl Into<Name>,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
    ) -> Self {
        set(&mut self.0.capability, resource.into(), amount, "capability", &mut self.0.flaw);
        self
    }

    /// Caps how many gangs run at once.
    pub fn max_running(self, gangs: u32) -> Self {
        Self(LimitSettings { max_running: Some(gangs), ..self.0 })
    }
}

/// What one user or group may run in a queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct LimitSettings {
    /// The most that they use. A resource that is left out is unlimited; 0 means none.
    pub capability: Quota,
    /// The most gangs that they run at once.
    pub max_running: Option<u32>,
    #[serde(skip)]
    flaw: Flaw,
}

impl LimitSettings {
    /// The inside of a limit.
    pub fn of(limit: &Limit) -> &Self {
        &limit.0
    }

    /// The limit that applies to a user or group.
    pub fn find<'a>(limits: &'a BTreeMap<Name, Limit>, name: &str) -> Option<&'a Self> {
        limits.get(name).or_else(|| limits.get(EVERYONE)).map(Self::of)
    }
}

/// A queue's place in the tree, its share and its limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct QueueSettings {
    /// The queue above it. Default: the root, which is `""`. Gangs go only in queues that have no children.
    pub parent: Option<Name>,
    /// Its share of its parent, against its siblings' weights. At least 1.
    pub weight: u32,
    /// Among siblings the higher priority gets its turn first, whatever their shares.
    pub priority: i32,
    /// Held back from other queues, even while this one is idle, unless `lend` is set.
    pub guarantee: Quota,
    /// Lets other queues borrow the guarantee, for work that can be evicted.
    pub lend: bool,
    /// A stated share that includes the guarantee. The part above the guarantee is always lent.
    pub deserved: Quota,
    /// The most that it uses. A resource that is left out is unlimited; 0 means none.
    pub capability: Quota,
    /// With false, other queues never evict its work. Only for a queue with no children.
    pub reclaimable: bool,
    /// The most gangs that run at once, here and below.
    pub max_running: Option<u32>,
    /// A higher priority of a gang is lowered to this, here and below.
    pub max_priority: Option<i32>,
    /// The time limit of a gang that states none, here and below. Gangs are then planned by their time limits.
    pub default_time_limit: Option<Seconds>,
    /// A gang with a longer time limit is refused, here and below. It is also the default, if there is no other.
    pub max_time_limit: Option<Seconds>,
    /// Limits by user. `*` stands for each user who has no limit of their own.
    pub users: BTreeMap<Name, Limit>,
    /// Limits by group. `*` stands for each group that has no limit of its own.
    pub groups: BTreeMap<Name, Limit>,
    /// A closed queue drains: running gangs go on, and no other starts.
    pub state: QueueState,
    /// The plugins that order gangs here and below, in place of the tiers'.
    pub order: Option<Vec<PluginEntry>>,
    /// The plugins that order a gang's tasks here and below, in place of the tiers'.
    pub task_order: Option<Vec<PluginEntry>>,
    #[serde(skip)]
    flaw: Flaw,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            parent: None,
            weight: 1,
            priority: 0,
            guarantee: Quota::new(),
            lend: false,
            deserved: Quota::new(),
            capability: Quota::new(),
            reclaimable: true,
            max_running: None,
            max_priority: None,
            default_time_limit: None,
            max_time_limit: None,
            users: BTreeMap::new(),
            groups: BTreeMap::new(),
            state: QueueState::Open,
            order: None,
            task_order: None,
            flaw: Flaw::default(),
        }
    }
}

impl QueueSettings {
    /// Every table of amounts, with the keys that lead to it.
    pub fn quotas(&self) -> impl Iterator<Item = (Vec<&str>, &Quota)> {
        let own =
            [("guarantee", &self.guarantee), ("deserved", &self.deserved), ("capability", &self.capability)];
        let limits =
            self.limits().map(|(key, name, limit)| (vec![key, name, "capability"], &limit.capability));
        own.into_iter().map(|(key, quota)| (vec![key], quota)).chain(limits)
    }

    /// Refuses what is wrong whatever the other queues are.
    pub(super) fn check(&self) -> Result<(), Invalid> {
        self.flaw.check()?;
        if self.weight == 0 {
            return Err(Invalid::new("a weight is at least 1").under("weight"));
        }
        let time_limits =
            [("default_time_limit", self.default_time_limit), ("max_time_limit", self.max_time_limit)];
        if let Some((key, _)) = time_limits.iter().find(|(_, limit)| *limit == Some(Seconds::default())) {
            return Err(Invalid::new("a time limit is above 0; leave it out for none").under(key));
        }
        if self.default_time_limit.zip(self.max_time_limit).is_some_and(|(default, max)| default > max) {
            return Err(Invalid::new("it is above `max_time_limit`").under("default_time_limit"));
        }
        limits::at_most(limits::LIMITS_PER_QUEUE, self.users.len(), "users")?;
        limits::at_most(limits::LIMITS_PER_QUEUE, self.groups.len(), "groups")?;
        for (key, name, limit) in self.limits() {
            name.check().and(limit.flaw.check()).map_err(|invalid| invalid.under(name).under(key))?;
        }
        for (keys, quota) in self.quotas() {
            let names = quota.keys().try_for_each(|name| name.check().map_err(|invalid| invalid.under(name)));
            let checked = limits::count_at_most(limits::ENTRIES, quota.len()).and(names);
            checked.map_err(|invalid| keys.iter().rfold(invalid, |invalid, key| invalid.under(key)))?;
        }
        for (key, plugins) in [("order", &self.order), ("task_order", &self.task_order)] {
            let plugins = plugins.as_deref().unwrap_or_default();
            limits::at_most(limits::PLUGINS, plugins.len(), key)?;
            let is_repeated = |at: &usize| plugins[..*at].iter().any(|other| other.name == plugins[*at].name);
            if let Some(at) = (0..plugins.len()).find(is_repeated) {
                return Err(Invalid::new("this plugin is listed twice").under_item(key, at));
            }
        }
        Ok(())
    }

    fn limits(&self) -> impl Iterator<Item = (&'static str, &Name, &LimitSettings)> {
        [("users", &self.users), ("groups", &self.groups)]
            .into_iter()
            .flat_map(|(key, limits)| limits.iter().map(move |(name, limit)| (key, name, &limit.0)))
    }
}
