//! Which gang a pod is in, and what a PodGroup, or the lack of one, makes of that gang.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use posse::{Gang, Name, Needs, Requirement, Role, Subgroup, Task};

use super::needs::is_preemptable;
use super::queues;
use super::topology::{Levels, Topology};
use crate::objects::{GroupSpec, Kind, Meta, NetworkTopology, Pod, PodGroup, QueueAffinity, key};
use crate::world::World;

const NODE_GROUP: &str = "volcano.sh/nodegroup-name";
const QUEUE_NAME: &str = "scheduling.volcano.sh/queue-name";
/// The role of a pod that names none.
const PLAIN_ROLE: &str = "pod";
const LEAST_GRACE: Duration = Duration::from_secs(30);
const PREFIXES: [(Kind, &str); 3] =
    [(Kind::PodGroup, "podgroup/"), (Kind::CoGroup, "coscheduling/"), (Kind::Pod, "pod/")];

/// The gang of a PodGroup, or of a pod that is in none.
pub(crate) fn name(kind: Kind, key: &str) -> Name {
    let prefix = PREFIXES.iter().find(|(of, _)| *of == kind).map_or("", |(_, prefix)| prefix);
    format!("{prefix}{key}").into()
}

/// The inverse of [`name`].
pub(crate) fn source(gang: &str) -> (Kind, &str) {
    PREFIXES
        .iter()
        .find_map(|(kind, prefix)| Some((*kind, gang.strip_prefix(prefix)?)))
        .unwrap_or((Kind::Pod, gang))
}

/// The gang of a pod's PodGroup, if it is in one.
pub(crate) fn group_of(pod: &Meta, world: &World) -> Option<Name> {
    let named = |kind, group: &str| name(kind, &key(&pod.namespace, group));
    let volcano = pod.annotations.get("scheduling.k8s.io/group-name").filter(|group| !group.is_empty());
    let coscheduling = pod.labels.get("scheduling.x-k8s.io/pod-group").filter(|group| !group.is_empty());
    let owner = pod.controller.as_ref().filter(|owner| world.gang_sizes.contains_key(*owner));
    (volcano.map(|group| named(Kind::PodGroup, group)))
        .or_else(|| coscheduling.map(|group| named(Kind::CoGroup, group)))
        // Volcano's controller makes a PodGroup of this name, which then takes over.
        .or_else(|| owner.map(|owner| named(Kind::PodGroup, &format!("podgroup-{owner}"))))
}

/// How many pods a gang needs, in all and by role.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Minimum {
    pods: u32,
    roles: BTreeMap<Name, u32>,
}

impl Minimum {
    pub(crate) fn is_met_by<'a>(&self, roles: impl Iterator<Item = &'a Name> + Clone) -> bool {
        roles.clone().count() >= self.pods as usize
            && self
                .roles
                .iter()
                .all(|(role, min)| roles.clone().filter(|own| *own == role).count() >= *min as usize)
    }
}

/// A pod's place in its gang.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    pub(crate) role: Name,
    subgroup: Option<Box<(Name, Subgroup)>>,
}

/// All that posse is told of a gang, but for its tasks. It cannot be edited, so a change submits the gang anew.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Blueprint {
    pub(crate) gang: Gang,
    pub(crate) minimum: Minimum,
    node_groups: Option<Box<QueueAffinity>>,
}

/// What a blueprint is drawn from.
pub(crate) struct Drawing<'a> {
    pub(crate) name: &'a Name,
    pub(crate) pods: &'a [&'a Pod],
    /// Whether each of those is to be a task.
    pub(crate) are_tasks: &'a [bool],
    pub(crate) before: Option<&'a Blueprint>,
    pub(crate) world: &'a World,
    pub(crate) topology: &'a Topology,
}

impl Drawing<'_> {
    /// The blueprint and each pod's part, or why the gang cannot be scheduled.
    pub(crate) fn finish(&self) -> Result<(Blueprint, Vec<Part>), String> {
        let (implied, kind) = (self.implied_group(), source(self.name).0);
        let object = self.world.groups.get(self.name);
        let missing = || format!("its PodGroup {} does not exist", source(self.name).1);
        let PodGroup { metadata, spec, .. } = object.or(implied.as_ref()).ok_or_else(missing)?;
        let annotated = self.pods.iter().map(|pod| &pod.metadata).chain([metadata]);
        let annotated = annotated.rev().find_map(|meta| meta.annotations.get(QUEUE_NAME));
        let queue = Some(&spec.queue)
            .filter(|queue| !queue.is_empty())
            .or(annotated.filter(|_| kind != Kind::PodGroup || object.is_none()));
        let queue = queue.map_or(queues::DEFAULT, Name::as_str);

        let class = object
            .filter(|_| kind == Kind::PodGroup)
            .map(|_| self.world.priority_class(&spec.priority_class_name));
        let priority = match class {
            Some(class) => class.map(|class| class.value),
            None => self.pods.iter().map(|pod| pod.priority).max(),
        };
        let evicts = class.flatten().is_none_or(|class| class.preemption_policy != "Never")
            && self.pods.iter().all(|pod| pod.may_preempt);
        // It never goes down, or the gang would be submitted anew just as its evicted pods leave.
        let graces = self.pods.iter().map(|pod| Duration::from_secs(pod.grace_seconds));
        let grace = graces
            .chain(self.before.map(|before| before.gang.info().grace()))
            .fold(LEAST_GRACE, Duration::max);

        let mut gang = Gang::new(self.name)
            .queue(queue)
            .user(&metadata.namespace)
            .priority(priority.unwrap_or(0))
            .evicts(evicts)
            .preemptible(is_preemptable(metadata))
            .grace(grace)
            .min_tasks(spec.min_member);
        let arrived =
            self.before.and_then(|before| before.gang.info().stated_arrival()).filter(|_| object.is_none());
        gang = arrived.or(metadata.created).into_iter().fold(gang, Gang::arrived);
        let waiting_time =
            ["volcano.sh/sla-waiting-time", "sla-waiting-time"].map(|key| metadata.annotations.get(key));
        gang = waiting_time
            .into_iter()
            .flatten()
            .fold(gang, |gang, time| gang.annotate("sla-waiting-time", time));
        let stated = spec.min_resources.iter().filter(|_| kind == Kind::PodGroup);
        for (resource, amount) in stated.filter_map(|(key, amount)| Some((node_resource(key)?, amount))) {
            gang = gang.admit_on(resource, amount);
        }
        let Levels { required, preferred } = self.levels(metadata, spec)?;
        gang = preferred.into_iter().fold(required.into_iter().fold(gang, Gang::within), Gang::prefer);

        let (minimum, parts) = self.parts(spec)?;
        let node_groups = self.world.queues.get(queue).map(|queue| &queue.spec.affinity);
        let node_groups =
            node_groups.filter(|groups| **groups != QueueAffinity::default()).cloned().map(Box::new);
        Ok((Blueprint { gang, minimum, node_groups }, parts))
    }

    /// What Volcano's controller would make for a pod that is alone, or whose owner states a gang size.
    fn implied_group(&self) -> Option<PodGroup> {
        let metadata = &self.pods.first()?.metadata;
        let size = metadata.controller.as_ref().filter(|owner| self.name.ends_with(owner.as_str()));
        let size = size.and_then(|owner| self.world.gang_sizes.get(owner)).copied();
        let annotation = |key| metadata.annotations.get(key);
        let network_topology = annotation("volcano.sh/network-topology-mode").map(|mode| NetworkTopology {
            mode: mode.clone(),
            highest_tier_allowed: annotation("volcano.sh/network-topology-highest-tier")
                .and_then(|tier| tier.parse().ok()),
            ..NetworkTopology::default()
        });
        let min_member = size.or((source(self.name).0 == Kind::Pod).then_some(1))?;
        let spec = GroupSpec { min_member, network_topology, ..GroupSpec::default() };
        Some(PodGroup { metadata: metadata.clone(), spec, ..PodGroup::default() })
    }

    fn levels(&self, metadata: &Meta, spec: &GroupSpec) -> Result<Levels, String> {
        let asked = spec.network_topology.as_ref().map(|asked| self.topology.resolve(asked));
        let levels =
            asked.transpose().map_err(|cause| format!("spec.networkTopology: {cause}"))?.unwrap_or_default();
        let annotated = |key: &str| {
            let level = metadata.annotations.get(key).map(|name| self.topology.find(name));
            level.transpose().map_err(|cause| format!("annotation {key}: {cause}"))
        };
        Ok(Levels {
            required: annotated("posse.dev/required-topology")?.or(levels.required),
            preferred: annotated("posse.dev/preferred-topology")?.or(levels.preferred),
        })
    }

    fn parts(&self, spec: &GroupSpec) -> Result<(Minimum, Vec<Part>), String> {
        let mut roles = spec.min_task_member.clone();
        // As in Volcano.
        if roles.values().copied().map(u64::from).sum::<u64>() > spec.min_member.into() {
            roles.clear();
        }
        let role = |pod: &&Pod| {
            pod.metadata.marking("volcano.sh/task-spec").filter(|role| !role.is_empty()).cloned()
        };
        let part = |pod| Part { role: role(pod).unwrap_or_else(|| PLAIN_ROLE.into()), subgroup: None };
        let mut parts: Vec<Part> = self.pods.iter().map(part).collect();
        for (index, policy) in spec.sub_group_policy.iter().enumerate() {
            let asked =
                policy.network_topology.as_ref().map(|asked| self.topology.resolve(asked)).transpose();
            let asked =
                asked.map_err(|cause| format!("spec.subGroupPolicy[{index}].networkTopology: {cause}"))?;
            let mut subgroups: HashMap<Vec<&str>, Vec<usize>> = HashMap::default();
            for (at, pod) in self.pods.iter().enumerate().filter(|(at, _)| self.are_tasks[*at]) {
                let labels = &pod.metadata.labels;
                let values = policy.match_label_keys.iter().map(|key| labels.get(key).map(Name::as_str));
                if let Some(values) = values.collect::<Option<_>>()
                    && parts[at].subgroup.is_none()
                    && policy.label_selector.matches(labels)
                {
                    subgroups.entry(values).or_default().push(at);
                }
            }
            // The least number of subgroups is a role's minimum: their pods' own if that has one, or else a new one.
            // Pods of several roles that have minimums are held to those alone.
            let own: BTreeSet<&Name> = subgroups.values().flatten().map(|at| &parts[*at].role).collect();
            let role = match own.iter().find(|role| roles.contains_key(**role)) {
                Some(role) => (own.len() == 1).then(|| (*role).clone()),
                None => Some(policy.name.clone()),
            };
            let role = role.filter(|_| policy.min_sub_groups > 0);
            let (size, level) = (policy.sub_group_size.max(1), asked.and_then(|levels| levels.required));
            for (values, members) in subgroups {
                let rule = level.iter().fold(Subgroup::of(size.max(members.len() as u32)), Subgroup::within);
                let name = Name::from(format!("{}/{}", policy.name, values.join("/")));
                for at in members {
                    parts[at].subgroup = Some(Box::new((name.clone(), rule.clone())));
                    if let Some(role) = &role {
                        parts[at].role = role.clone();
                    }
                }
            }
            if let Some(min) = role.map(|role| roles.entry(role).or_default()) {
                *min = policy.min_sub_groups.saturating_mul(size).max(*min);
            }
        }
        roles.retain(|_, min| *min > 0);
        Ok((Minimum { pods: spec.min_member.max(1), roles }, parts))
    }
}

impl Blueprint {
    pub(crate) fn task(&self, name: &Name, wishes: super::needs::Wishes, part: &Part) -> Task {
        let needs = self.node_groups.iter().fold(wishes.needs, |needs, groups| in_node_groups(needs, groups));
        let task = Task::new(name).needs(needs).protected(wishes.is_protected).priority(wishes.priority);
        part.subgroup.iter().fold(task, |task, subgroup| task.subgroup(&subgroup.0, subgroup.1.clone()))
    }

    pub(crate) fn with_tasks(&self, tasks: impl Iterator<Item = (Name, Task)>) -> Gang {
        let mut roles: BTreeMap<Name, Vec<Task>> =
            self.minimum.roles.keys().map(|role| (role.clone(), Vec::new())).collect();
        tasks.for_each(|(role, task)| roles.entry(role).or_default().push(task));
        roles.into_iter().fold(self.gang.clone(), |gang, (role, tasks)| {
            let min = self.minimum.roles.get(&role).copied().unwrap_or(0);
            gang.role(Role::of_tasks(role, tasks).min(min))
        })
    }
}

fn in_node_groups(mut needs: Needs, groups: &QueueAffinity) -> Needs {
    let (wanted, unwanted) = (&groups.node_group_affinity, &groups.node_group_anti_affinity);
    if !wanted.required.is_empty() {
        needs = needs.require(Requirement::one_of(NODE_GROUP, &wanted.required));
    }
    needs
        .require(Requirement::none_of(NODE_GROUP, &unwanted.required))
        .prefer_nodes(50, [Requirement::one_of(NODE_GROUP, &wanted.preferred)])
        .prefer_nodes(-1, [Requirement::one_of(NODE_GROUP, &unwanted.preferred)])
}

/// The resource of a node that a key of `minResources` stands for. Controllers put a quota's keys there too.
fn node_resource(key: &str) -> Option<&str> {
    let resource = key.strip_prefix("requests.").unwrap_or(key);
    let is_of_quota = resource.starts_with("count/")
        || resource.starts_with("limits.")
        || resource.contains(".storageclass.");
    let is_native = ["cpu", "memory", "ephemeral-storage", "pods"].contains(&resource)
        || resource.starts_with("hugepages-");
    (is_native || (resource.contains('/') && !is_of_quota)).then_some(resource)
}
