use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{ONLY_IN_LIBRARY, ONLY_IN_LISTS, ONLY_IN_SCENARIOS, RoleForm, is_default, refuse_keys};
use crate::config::DEFAULT_QUEUE;
use crate::name::scalar_schema;
use crate::spec::GangSpec;
use crate::{Entitlement, Gang, Invalid, Name, Quantity, Seconds};

/// Tasks that start together or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct GangForm {
    /// Unique among the gangs.
    pub name: Name,
    /// Makes so many gangs, called `name-0`, `name-1` and so on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// Default: `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<Name>,
    /// For a queue's limits, for `fairshare` and for usage.
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<Name>,
    /// The user's group, for a queue's limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<Name>,
    /// Higher goes first.
    #[serde(default, skip_serializing_if = "is_default")]
    priority: i32,
    /// Whether it may be evicted. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    preemptible: Option<bool>,
    /// Whether it may evict others. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    evicts: Option<bool>,
    /// How long its tasks take to stop. They hold their room meanwhile. Default: 0 in a scenario, and else 30 s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace: Option<Seconds>,
    /// When it arrives.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at: Seconds,
    /// How long it runs, from its start. Default: for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<Seconds>,
    /// What the scheduler is told of its duration.
    #[serde(skip_serializing_if = "Option::is_none")]
    estimate: Option<Seconds>,
    /// It is stopped, and fails, once it has run for so long.
    #[serde(skip_serializing_if = "Option::is_none")]
    time_limit: Option<Seconds>,
    /// How many quick failures in a row are retried. Default: 3 on a server and in Python, and else no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<Retries>,
    /// It does not start until the hold is released.
    #[serde(default, skip_serializing_if = "is_default")]
    held: bool,
    /// It starts once these gangs have finished, and is cancelled if one of them fails or is cancelled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    after: Vec<Name>,
    /// An elastic gang is done when its running tasks are, though other replicas have not run.
    #[serde(default, skip_serializing_if = "is_default")]
    done_with_running: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    topology: TopologyForm,
    /// The least number of tasks in all. Each role's `min` holds too.
    #[serde(default, skip_serializing_if = "is_default")]
    min_tasks: u32,
    /// Data for plugins and agents.
    #[serde(default, skip_serializing_if = "is_default")]
    annotations: BTreeMap<Name, Name>,
    /// Whether its evicted tasks need no release.
    #[serde(default, skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    pub freed_after_grace: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    entitlement: Entitlement,
    /// When it arrived, if that was before it was submitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    pub arrived: Option<Seconds>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "schema", schemars(skip))]
    admit_on: BTreeMap<Name, Quantity>,
    /// At least one.
    pub roles: Vec<RoleForm>,
}

#[derive(Default, PartialEq, Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct TopologyForm {
    /// The gang stays in one domain of this level.
    #[serde(skip_serializing_if = "Option::is_none")]
    required: Option<Name>,
    /// The gang uses as few domains of this level as it can.
    #[serde(skip_serializing_if = "Option::is_none")]
    preferred: Option<Name>,
}

impl GangForm {
    /// The form of a gang.
    pub fn of(gang: &Gang) -> Result<Self, Invalid> {
        Self::of_spec(&gang.0)
    }

    /// The same for its inside.
    pub fn of_spec(GangSpec { info, roles, min_tasks }: &GangSpec) -> Result<Self, Invalid> {
        let rare = info.rare.as_deref();
        rare.iter().try_for_each(|rare| rare.flaw.check())?;
        let stated = info.stated_resources().into_iter().flat_map(|stated| stated.iter());
        Ok(Self {
            name: info.name().clone(),
            count: None,
            queue: Some(info.queue().clone()).filter(|queue| queue != DEFAULT_QUEUE),
            user: info.user().cloned(),
            group: info.group().cloned(),
            priority: info.priority(),
            preemptible: (!info.is_preemptible()).then_some(false),
            evicts: (!info.evicts()).then_some(false),
            grace: rare.and_then(|rare| rare.grace).map(Seconds),
            at: Seconds::default(),
            duration: None,
            estimate: rare.and_then(|rare| rare.estimate).map(Seconds),
            time_limit: info.time_limit().map(Seconds),
            retries: info.retries().map(Retries),
            held: info.is_held(),
            after: info.after().to_vec(),
            done_with_running: info.is_done_with_running(),
            topology: TopologyForm {
                required: info.required_level().cloned(),
                preferred: info.preferred_level().cloned(),
            },
            min_tasks: *min_tasks,
            annotations: info.annotations().to_map(),
            freed_after_grace: info.is_freed_after_grace(),
            entitlement: info.entitlement(),
            arrived: info.stated_arrival().map(Seconds::from),
            admit_on: stated.map(|(name, amount)| (name.clone(), amount)).collect(),
            roles: roles.iter().map(RoleForm::of_spec).collect::<Result<_, _>>()?,
        })
    }

    /// The gang, not yet checked.
    pub fn build(&self) -> Result<Gang, Invalid> {
        let length = |seconds: Option<Seconds>| seconds.map(|seconds| seconds.0).into_iter();
        let mut gang = Gang::new(&self.name)
            .priority(self.priority)
            .min_tasks(self.min_tasks)
            .entitlement(self.entitlement);
        gang = self.held.then_some(true).into_iter().fold(gang, Gang::held);
        gang = self.done_with_running.then_some(true).into_iter().fold(gang, Gang::done_with_running);
        gang = self.freed_after_grace.then_some(true).into_iter().fold(gang, Gang::freed_after_grace);
        gang = self.evicts.into_iter().fold(gang, Gang::evicts);
        gang = self.queue.iter().fold(gang, Gang::queue);
        gang = self.user.iter().fold(gang, Gang::user);
        gang = self.group.iter().fold(gang, Gang::group);
        gang = self.preemptible.into_iter().fold(gang, Gang::preemptible);
        gang = length(self.grace).fold(gang, Gang::grace);
        gang = length(self.estimate).fold(gang, Gang::estimate);
        gang = length(self.time_limit).fold(gang, Gang::time_limit);
        gang = self.retries.into_iter().fold(gang, |gang, retries| gang.retries(retries.0));
        gang = self.arrived.into_iter().fold(gang, |gang, arrived| gang.arrived(arrived.into()));
        crate::limits::at_most(crate::limits::ENTRIES, self.after.len(), "after")?;
        gang = self.after.iter().fold(gang, Gang::after);
        gang = self.topology.required.iter().fold(gang, Gang::within);
        gang = self.topology.preferred.iter().fold(gang, Gang::prefer);
        gang = self.annotations.iter().fold(gang, |gang, (key, value)| gang.annotate(key, value));
        gang = self.admit_on.iter().fold(gang, |gang, (name, amount)| gang.admit_on(name, *amount));
        let add = |gang: Gang, (at, role): (usize, &RoleForm)| {
            Ok(gang.role(role.build_one().map_err(|invalid| invalid.under_item("roles", at))?))
        };
        self.roles.iter().enumerate().try_fold(gang, add)
    }

    /// The same, where the form has to stand for one gang that arrives now.
    pub fn build_one(&self) -> Result<Gang, Invalid> {
        refuse_keys(ONLY_IN_LISTS, [("count", self.count.is_some())])?;
        self.refuse_scenario_keys().and_then(|()| self.build())
    }

    /// Refuses what only a simulation can do.
    pub fn refuse_scenario_keys(&self) -> Result<(), Invalid> {
        refuse_keys(ONLY_IN_SCENARIOS, [("at", !self.at.0.is_zero()), ("duration", self.duration.is_some())])
    }

    /// Refuses what neither a simulation nor a server can do.
    pub fn refuse_library_keys(&self) -> Result<(), Invalid> {
        if self.roles.is_empty() {
            return Err(Invalid::new("a gang has at least one role").under("roles"));
        }
        refuse_keys(
            ONLY_IN_LIBRARY,
            [
                ("freed_after_grace", self.freed_after_grace),
                ("entitlement", self.entitlement != Entitlement::Share),
                ("arrived", self.arrived.is_some()),
                ("admit_on", !self.admit_on.is_empty()),
            ],
        )?;
        let check = |(at, role): (usize, &RoleForm)| {
            role.refuse_library_keys().map_err(|invalid| invalid.under_item("roles", at))
        };
        self.roles.iter().enumerate().try_for_each(check)
    }
}

/// A number of retries. The highest is spelled `"unlimited"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retries(pub u32);

const UNLIMITED: &str = "unlimited";

impl Serialize for Retries {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0 == u32::MAX {
            serializer.serialize_str(UNLIMITED)
        } else {
            serializer.serialize_u32(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Retries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let count = if value == UNLIMITED { Ok(u32::MAX) } else { posse_input::decode(&value) };
        count.map(Self).map_err(|_| de::Error::custom("expected a whole number, 0 or more, or \"unlimited\""))
    }
}

scalar_schema!(Retries, {
    "anyOf": [{ "type": "integer", "minimum": 0, "maximum": 4_294_967_295_u32 }, { "const": "unlimited" }]
});
