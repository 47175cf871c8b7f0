use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::{Config, DEFAULT_QUEUE, Settings};
use crate::resources::Flaw;
use crate::spec::GangSpec;
use crate::{Invalid, Labels, Name, Quantity, Resources, Role, Seconds, Time, limits};

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

/// What entitles a gang to the room of other queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Entitlement {
    /// Its queue's share. It takes from queues that are above theirs.
    #[default]
    Share,
    /// Its queue's guarantee, and no more than that. It takes from queues that no guarantee covers.
    Guarantee,
    /// Its priority. It takes gangs of no higher priority in any queue, its own too, whatever their guarantees.
    ///
    /// This is for work that a node cannot do without. Do not let a cluster's users choose it.
    Priority,
}

/// Tasks that start together or not at all.
///
/// Building one never fails: a bad value is reported when the gang is submitted, or by [`Gang::check`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Gang(pub(crate) GangSpec);

impl Gang {
    /// A gang in the queue `default`, with no roles yet.
    pub fn new(name: impl Into<Name>) -> Self {
        let info = GangInfo {
            name: name.into(),
            queue: DEFAULT_QUEUE.into(),
            priority: 0,
            preemptible: true,
            evicts: true,
            entitlement: Entitlement::Share,
            levels: None,
            rare: None,
        };
        Self(GangSpec { info: Arc::new(info), roles: Default::default(), min_tasks: 0 })
    }

    /// The same gang under another name.
    pub fn renamed(self, name: impl Into<Name>) -> Self {
        self.set(|info| info.name = name.into())
    }

    /// Adds a role.
    pub fn role(mut self, role: Role) -> Self {
        self.0.roles.push(role.0);
        self
    }

    /// Keeps the gang inside one domain of this topology level.
    pub fn within(self, level: impl Into<Name>) -> Self {
        self.set(|info| info.levels.get_or_insert_default().required = Some(level.into()))
    }

    /// Spreads the gang over as few domains of this level as will hold it.
    pub fn prefer(self, level: impl Into<Name>) -> Self {
        self.set(|info| info.levels.get_or_insert_default().preferred = Some(level.into()))
    }

    /// Sets the least number of tasks in all; each role's minimum holds too.
    ///
    /// A gang with fewer replicas needs them all. A gang of named tasks waits for more to arrive.
    pub fn min_tasks(mut self, min_tasks: u32) -> Self {
        self.0.min_tasks = min_tasks;
        self
    }

    /// Sets the queue.
    pub fn queue(self, queue: impl Into<Name>) -> Self {
        self.set(|info| info.queue = queue.into())
    }

    /// Names the user, for a queue's limits and for `fairshare`.
    pub fn user(self, user: impl Into<Name>) -> Self {
        self.set_rare(|rare| rare.user = Some(user.into()))
    }

    /// Names the user's group that the gang is charged to, for a queue's limits.
    pub fn group(self, group: impl Into<Name>) -> Self {
        self.set_rare(|rare| rare.group = Some(group.into()))
    }

    /// Sets the priority. Higher goes first.
    pub fn priority(self, priority: i32) -> Self {
        self.set(|info| info.priority = priority)
    }

    /// Says whether the gang may be evicted; by default it may.
    pub fn preemptible(self, preemptible: bool) -> Self {
        self.set(|info| info.preemptible = preemptible)
    }

    /// Says whether the gang may evict others; by default it may.
    pub fn evicts(self, evicts: bool) -> Self {
        self.set(|info| info.evicts = evicts)
    }

    /// Says what entitles the gang to the room of other queues; by default, its queue's share.
    pub fn entitlement(self, entitlement: Entitlement) -> Self {
        self.set(|info| info.entitlement = entitlement)
    }

    /// Says how long evicted tasks may take to stop; by default 30 s. They hold their room until the host releases them.
    ///
    /// With zero, their room is free as soon as they are evicted, and there is nothing to release.
    pub fn grace(self, grace: Duration) -> Self {
        self.set_rare(|rare| rare.grace = Some(Seconds::rounded(grace)))
    }

    /// Frees the room of evicted tasks when their grace ends, even if the host has not released them; by default not.
    pub fn freed_after_grace(self, is_freed: bool) -> Self {
        self.set_rare(|rare| rare.is_freed_after_grace = is_freed)
    }

    /// Says how long the gang is expected to run.
    pub fn estimate(self, estimate: Duration) -> Self {
        self.set_rare(|rare| rare.estimate = Some(Seconds::rounded(estimate)))
    }

    /// Ends the gang as failed once it has run for so long without starting over. Its tasks drain through its grace.
    ///
    /// It stands in for an estimate that is longer or missing.
    pub fn time_limit(self, limit: Duration) -> Self {
        self.set_rare(|rare| rare.time_limit = Some(Seconds::rounded(limit)))
    }

    /// Ends the gang as failed when one more quick failure follows so many in a row. `u32::MAX` is no limit.
    ///
    /// Each retry then waits for a back-off, and prefers other nodes. By default a failed task is placed again at once.
    pub fn retries(self, retries: u32) -> Self {
        self.set_rare(|rare| rare.retries = Some(retries))
    }

    /// Keeps the gang from starting until the hold is released.
    pub fn held(self, is_held: bool) -> Self {
        self.set_rare(|rare| rare.is_held = is_held)
    }

    /// Keeps the gang from starting until another, submitted before it, has finished.
    ///
    /// If that one fails or is cancelled, this one is cancelled. Call it once for each gang.
    pub fn after(self, gang: impl Into<Name>) -> Self {
        let gang = gang.into();
        self.set_rare(|rare| {
            if let Err(at) = rare.after.binary_search(&gang) {
                rare.after.insert(at, gang);
            }
        })
    }

    /// Says that an elastic gang is done when its running tasks are. Once one has finished, it gets no more extra replicas.
    pub fn done_with_running(self, is_done: bool) -> Self {
        self.set_rare(|rare| rare.is_done_with_running = is_done)
    }

    /// Keeps the gang's place in line over a restart. By default a gang arrives when it is submitted.
    pub fn arrived(self, arrived: Time) -> Self {
        self.set_rare(|rare| rare.arrived = Some(arrived))
    }

    /// States how much of a resource the gang's minimum will need, so that it can be admitted before it has tasks.
    pub fn admit_on(
        self,
        name: impl Into<Name>,
        amount: impl TryInto<Quantity, Error: Into<Invalid>>,
    ) -> Self {
        self.set_rare(|rare| rare.stated.set(name.into(), amount, "admit_on", &mut rare.flaw))
    }

    /// Attaches host data for plugins to read.
    pub fn annotate(self, key: impl Into<Name>, value: impl Into<Name>) -> Self {
        self.set_rare(|rare| rare.annotations.set(key.into(), value.into()))
    }

    /// What was set so far, apart from the roles.
    pub fn info(&self) -> &GangInfo {
        &self.0.info
    }

    /// Checks the gang as submitting it under `config` would.
    ///
    /// # Errors
    /// Names the first bad field.
    pub fn check(&self, config: &Config) -> Result<(), Invalid> {
        self.0.check()?;
        let queue = Settings::of(config).queues.check_leaf(self.info().queue());
        queue.map_err(|invalid| invalid.under("queue"))?;
        self.0.check_levels(config)?;
        self.0.clone().take_time_limits(&Settings::of(config).queues.caps(self.info().queue()))
    }

    fn set(mut self, change: impl FnOnce(&mut GangInfo)) -> Self {
        change(Arc::make_mut(&mut self.0.info));
        self
    }

    pub(crate) fn set_rare(self, change: impl FnOnce(&mut Rare)) -> Self {
        self.set(|info| {
            change(info.rare.get_or_insert_default());
            // Gangs that say the same are equal, whichever calls made them.
            info.rare.take_if(|rare| **rare == Rare::default());
        })
    }
}

/// What most gangs leave unset. It is boxed because a runtime holds very many gangs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rare {
    pub(crate) estimate: Option<Duration>,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) grace: Option<Duration>,
    retries: Option<u32>,
    is_freed_after_grace: bool,
    pub(crate) is_held: bool,
    is_done_with_running: bool,
    /// Sorted.
    pub(crate) after: Vec<Name>,
    pub(crate) arrived: Option<Time>,
    user: Option<Name>,
    group: Option<Name>,
    stated: Resources,
    annotations: Labels,
    pub(crate) flaw: Flaw,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Levels {
    required: Option<Name>,
    preferred: Option<Name>,
}

/// The facts about a gang that hold for all its tasks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GangInfo {
    name: Name,
    queue: Name,
    priority: i32,
    preemptible: bool,
    evicts: bool,
    entitlement: Entitlement,
    levels: Option<Box<Levels>>,
    pub(crate) rare: Option<Box<Rare>>,
}

impl GangInfo {
    /// The name, unique in the runtime.
    #[inline]
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The queue.
    pub fn queue(&self) -> &Name {
        &self.queue
    }

    /// The name given to [`Gang::user`].
    #[inline]
    pub fn user(&self) -> Option<&Name> {
        self.rare.as_ref()?.user.as_ref()
    }

    /// The name given to [`Gang::group`].
    #[inline]
    pub fn group(&self) -> Option<&Name> {
        self.rare.as_ref()?.group.as_ref()
    }

    /// The priority. Higher goes first.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// Whether the gang may be evicted.
    pub fn is_preemptible(&self) -> bool {
        self.preemptible
    }

    /// Whether the gang may evict others.
    pub fn evicts(&self) -> bool {
        self.evicts
    }

    /// What entitles the gang to the room of other queues.
    pub fn entitlement(&self) -> Entitlement {
        self.entitlement
    }

    /// How long its evicted tasks may take to stop.
    pub fn grace(&self) -> Duration {
        self.rare.as_ref().and_then(|rare| rare.grace).unwrap_or(DEFAULT_GRACE)
    }

    /// See [`Gang::freed_after_grace`].
    pub fn is_freed_after_grace(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.is_freed_after_grace)
    }

    /// The level given to [`Gang::within`].
    pub fn required_level(&self) -> Option<&Name> {
        self.levels.as_ref()?.required.as_ref()
    }

    /// The level given to [`Gang::prefer`].
    pub fn preferred_level(&self) -> Option<&Name> {
        self.levels.as_ref()?.preferred.as_ref()
    }

    /// How long the gang is expected to run: the shorter of its estimate and its time limit.
    #[inline]
    pub fn estimate(&self) -> Option<Duration> {
        let rare = self.rare.as_ref()?;
        rare.estimate.into_iter().chain(rare.time_limit).min()
    }

    /// Whether its own estimate says that it is stopped before it has finished.
    #[doc(hidden)]
    pub fn outlasts_time_limit(&self) -> bool {
        let both = self.rare.as_ref().and_then(|rare| rare.estimate.zip(rare.time_limit));
        both.is_some_and(|(estimate, limit)| estimate > limit)
    }

    /// See [`Gang::time_limit`]. Its queue may have set it.
    #[inline]
    pub fn time_limit(&self) -> Option<Duration> {
        self.rare.as_ref()?.time_limit
    }

    /// See [`Gang::retries`].
    pub fn retries(&self) -> Option<u32> {
        self.rare.as_ref()?.retries
    }

    /// See [`Gang::held`].
    #[inline]
    pub fn is_held(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.is_held)
    }

    /// Those of the gangs given to [`Gang::after`] that have yet to finish.
    #[inline]
    pub fn after(&self) -> &[Name] {
        self.rare.as_ref().map_or(&[], |rare| &rare.after)
    }

    /// See [`Gang::done_with_running`].
    #[inline]
    pub fn is_done_with_running(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.is_done_with_running)
    }

    /// The time given to [`Gang::arrived`].
    pub fn stated_arrival(&self) -> Option<Time> {
        self.rare.as_ref()?.arrived
    }

    /// The resources given to [`Gang::admit_on`], if any.
    pub fn stated_resources(&self) -> Option<&Resources> {
        self.rare.as_ref().map(|rare| &rare.stated).filter(|stated| stated.iter().len() > 0)
    }

    /// The host's data.
    pub fn annotations(&self) -> &Labels {
        static NONE: std::sync::LazyLock<Labels> = std::sync::LazyLock::new(Labels::default);
        self.rare.as_ref().map_or(&NONE, |rare| &rare.annotations)
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        self.name.check().map_err(|invalid| invalid.under("name"))?;

        let Some(rare) = &self.rare else { return Ok(()) };
        rare.flaw.check()?;
        for (key, name) in [("user", &rare.user), ("group", &rare.group)] {
            name.iter().try_for_each(Name::check).map_err(|invalid| invalid.under(key))?;
        }
        if rare.time_limit.is_some_and(|limit| limit.is_zero()) {
            return Err(Invalid::new("a time limit is above 0; leave it out for none").under("time_limit"));
        }
        limits::at_most(limits::ENTRIES, rare.after.len(), "after")?;
        if rare.after.contains(&self.name) {
            return Err(Invalid::new("a gang cannot come after itself").under("after"));
        }
        rare.stated.check("admit_on")?;
        rare.annotations.check("annotations")
    }
}
