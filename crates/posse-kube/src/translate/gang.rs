//! Draws a gang's blueprint from its pods, its workload and its keys.

use std::time::Duration;

use foldhash::HashSet;
use posse::{Gang, Name, Time};

use super::blueprint::{Blueprint, Minimum, Part};
use super::needs::is_preemptable;
use super::parts::Parts;
use super::topology::Levels;
use super::{Complaint, queues};
use crate::objects::{GroupSpec, Kind, NetworkTopology, Owner, Pod, PodGroup, QueueAffinity, Reference};
use crate::workloads::keys::{self, Keys, MinMember};
use crate::workloads::upkeep::{self, Replacement};
use crate::workloads::{self, Lineage, Statement, job};
use crate::world::World;

const LEAST_GRACE: Duration = Duration::from_secs(30);

/// One of a gang's pods.
pub(crate) struct Member<'a> {
    pub(crate) pod: &'a Pod,
    /// Whether it runs or is to run.
    pub(crate) is_live: bool,
    pub(crate) has_succeeded: bool,
    /// Whether posse is to have it as a task.
    pub(crate) is_task: bool,
    /// Whether it only keeps the room of a lost pod.
    pub(crate) is_stand_in: bool,
    /// Whether it asks for the devices of a claim that other pods use too, and so has to run if they do.
    pub(crate) bears_shared_claim: bool,
}

/// Why a gang cannot be scheduled.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Trouble {
    pub(crate) cause: String,
    /// The object that has to be mended, if one has.
    pub(crate) culprit: Option<Reference>,
}

impl From<Complaint> for Trouble {
    fn from((culprit, cause): Complaint) -> Self {
        Self { cause, culprit: Some(culprit) }
    }
}

impl From<String> for Trouble {
    fn from(cause: String) -> Self {
        Self { cause, culprit: None }
    }
}

/// What a blueprint is drawn from.
pub(crate) struct Drawing<'a> {
    pub(crate) name: &'a Name,
    pub(crate) pods: &'a [Member<'a>],
    pub(crate) before: Option<&'a Blueprint>,
    /// Whether it has had its minimum since it last had no pod on a node.
    pub(crate) has_started: bool,
    /// Whether to pass over what is wrong with its keys or its PodGroup, for the sake of the pods that run.
    pub(crate) is_lenient: bool,
    pub(crate) world: &'a World,
}

/// A gang's objects, as its newest pods lead to them.
struct Sources<'a> {
    statement: Statement,
    group: Option<&'a (Reference, PodGroup)>,
    /// One for each owner that its pods have. The first is that of its newest pod.
    lineages: Vec<Lineage<'a>>,
    keys: Keys<'a>,
    newest: Option<&'a Pod>,
}

impl<'a> Drawing<'a> {
    /// The blueprint, and each pod's part.
    pub(crate) fn finish(&self) -> Result<(Blueprint, Vec<Part>), Trouble> {
        let sources = self.sources()?;
        self.tolerate(sources.keys.check())?;
        let no_spec = GroupSpec::default();
        let spec = sources.group.map_or(&no_spec, |(_, group)| &group.spec);
        let (pods, job) = self.minimum(&sources)?;
        let mut parts =
            Parts::of(self.pods, spec, &self.world.topology).map_err(|cause| sources.blame(cause))?;
        if !sources.statement.is_alone {
            parts.split_roles(self.pods, self.before.filter(|_| self.has_started));
        }
        let gang = self.gang(&sources, spec)?.min_tasks(pods);
        let node_groups = self.world.queues.get(gang.info().queue()).map(|queue| &queue.spec.affinity);
        let is_whole = self.pods.iter().filter(|member| member.is_live && member.pod.node.is_some()).count()
            >= pods as usize;
        let (lineages, deadlock) = (&sources.lineages, sources.deadlock(pods).filter(|_| !is_whole));
        // The order of the variants is that of their certainty, and one owner that may replace a pod is enough.
        let replacement =
            lineages.iter().map(upkeep::replacement).max_by_key(|replacement| *replacement as u8);
        let blueprint = Blueprint {
            minimum: Minimum { pods: pods.max(1), roles: parts.minimums },
            anywhere: parts.anywhere,
            node_groups: node_groups
                .filter(|groups| **groups != QueueAffinity::default())
                .cloned()
                .map(Box::new),
            is_fragile: lineages.iter().any(upkeep::ends_when_stopped),
            checkpoint: self.tolerate(keys::read(sources.keys.find(keys::CHECKPOINT), keys::checkpoint))?,
            counts_finished: job.is_none(),
            is_alone: sources.statement.is_alone,
            replacement: replacement
                .filter(|_| deadlock.is_none() && !sources.statement.is_surplus)
                .unwrap_or(Replacement::Never),
            survives_requeue: lineages.iter().all(upkeep::survives_requeue),
            home: sources.home().map(Box::new),
            deadlock,
            gang,
        };
        Ok((blueprint, parts.parts))
    }

    fn tolerate<T: Default>(&self, result: Result<T, impl Into<Trouble>>) -> Result<T, Trouble> {
        result.or_else(|trouble| if self.is_lenient { Ok(T::default()) } else { Err(trouble.into()) })
    }

    fn sources(&self) -> Result<Sources<'a>, Trouble> {
        // While a template is rolled out, its newest pods say what is meant.
        let has_live = self.pods.iter().any(|member| member.is_live);
        let mut pods: Vec<&Pod> =
            self.pods.iter().filter(|member| member.is_live == has_live).map(|member| member.pod).collect();
        pods.sort_by_key(|pod| std::cmp::Reverse(pod.metadata.created));
        let mut owners = HashSet::default();
        let firsts =
            pods.iter().filter(|pod| owners.insert(pod.metadata.controller.as_ref().map(|owner| &owner.uid)));
        let mut firsts: Vec<(&Pod, Lineage<'a>)> =
            firsts.map(|pod| (*pod, Lineage::of(&pod.metadata, self.world))).collect();
        firsts.sort_by_key(|(_, lineage)| lineage.doubt.is_some());
        let group = self.world.groups.get(self.name);
        let statement = match firsts.first_mut() {
            Some((pod, lineage)) => workloads::statement(pod, lineage, self.world),
            None => Statement {
                gang: self.name.clone(),
                group: group.map(|(to, _)| to.kind),
                ..Statement::default()
            },
        };
        let (newest, doubt) = firsts.first().map(|(pod, lineage)| (*pod, lineage.doubt.clone())).unzip();
        if statement.gang != *self.name {
            return Err(doubt.flatten().unwrap_or_else(|| "its owner is gone".to_owned()).into());
        }
        let group = group.filter(|_| statement.group.is_some());
        if let Some(cause) = statement.flaw.clone().filter(|_| !self.is_lenient) {
            return Err(Trouble {
                cause,
                culprit: newest.map(|pod| Reference::to(Kind::Pod, &pod.metadata)),
            });
        }
        if !self.is_lenient
            && statement.group.is_some()
            && group.is_none_or(|(_, group)| group.metadata.deleted_by.is_some())
        {
            let key = self.name.split_once('/').map_or("", |(_, key)| key);
            let fault = if group.is_some() { "is being deleted" } else { "does not exist" };
            return Err(format!("its PodGroup {key} {fault}").into());
        }
        let lineages: Vec<Lineage<'a>> = firsts.into_iter().map(|(_, lineage)| lineage).collect();
        let near = pods
            .iter()
            .map(|pod| (Kind::Pod, &pod.metadata))
            .chain(group.map(|(to, group)| (to.kind, &group.metadata)));
        let keys = Keys::new(near, lineages.iter().flat_map(|lineage| lineage.owners.iter().copied()));
        Ok(Sources { statement, group, lineages, keys, newest })
    }

    /// The least number of pods, with the Job whose completions bound it, if the gang is one Job's.
    fn minimum(&self, sources: &Sources<'a>) -> Result<(u32, Option<&'a Owner>), Trouble> {
        let (statement, group) = (&sources.statement, sources.group.map(|(_, group)| &group.spec));
        let parse = |text: &str| match keys::minimum(text)? {
            MinMember::Pods(pods @ 2..) if statement.is_alone => {
                Err(format!("`{pods}` needs an owner or a PodGroup, and this pod has neither"))
            }
            MinMember::Pods(pods) => Ok(pods),
            MinMember::All if statement.is_alone => Ok(1),
            MinMember::All => statement
                .size
                .map(|size| size.pods)
                .ok_or_else(|| "`all` needs an owner whose size posse knows; state a number".to_owned()),
        };
        let placed = || {
            self.pods
                .iter()
                .filter(|member| member.is_task && !member.has_succeeded && member.pod.node.is_some())
        };
        let read = keys::read(sources.keys.find_over(keys::MINIMUM, group.is_some()), parse);
        // Where the minimum is not known, no pod may be taken for an extra replica.
        if self.is_lenient
            && (read.is_err() || statement.flaw.is_some() || statement.group.is_some() != group.is_some())
        {
            return Ok((placed().count() as u32, None));
        }
        let stated = read?.or(group.map(|spec| spec.min_member));
        let pods =
            stated.or(statement.first_minimum.filter(|_| !self.has_started)).unwrap_or(statement.minimum);
        let job = match &sources.lineages[..] {
            [lineage] if !statement.is_alone => {
                lineage.main().filter(|(kind, _)| *kind == Kind::Job).map(|(_, job)| job)
            }
            _ => None,
        };
        // A gang that is larger than the Job may have other owners too.
        let job = job.filter(|job| statement.is_of_job || job::size(&job.spec).pods >= pods);
        let succeeded = self.pods.iter().filter(|member| member.has_succeeded).count() as u32;
        let pods = job.map_or(pods, |job| pods.min(job::completions_left(job, succeeded)));
        let running = placed().filter(|member| !member.is_stand_in).count() as u32;
        Ok((if sources.is_indivisible(running, job) { pods.max(running) } else { pods }, job))
    }

    fn gang(&self, sources: &Sources<'a>, spec: &GroupSpec) -> Result<Gang, Trouble> {
        let pods = || self.pods.iter().map(|member| member.pod);
        let is_volcano = sources.statement.group == Some(Kind::PodGroup);
        let has_class = is_volcano || !spec.priority_class_name.is_empty();
        let class = has_class.then(|| self.world.priority_class(&spec.priority_class_name)).flatten();
        let of_pods = || pods().map(|pod| pod.priority).max().filter(|_| !has_class);
        let never_preempts =
            spec.upstream.never_preempts || class.is_some_and(|class| class.preemption_policy == "Never");
        let own = sources.group.map(|(_, group)| &group.metadata).or(sources.newest.map(|pod| &pod.metadata));
        let owners =
            sources.lineages.iter().flat_map(|lineage| &lineage.owners).map(|(_, owner)| &owner.metadata);
        // It never goes down, so that it still covers the pods that have been evicted.
        let graces = pods()
            .map(|pod| Duration::from_secs(pod.grace_seconds))
            .chain(self.before.map(|before| before.gang.info().grace()));
        let namespace = own.map(|own| own.namespace.clone()).unwrap_or_default();
        let mut gang = Gang::new(self.name)
            .queue(self.queue(sources, spec, &namespace))
            .user(namespace)
            .priority(spec.upstream.priority.or(class.map(|class| class.value)).or_else(of_pods).unwrap_or(0))
            .evicts(!never_preempts && pods().all(|pod| pod.may_preempt))
            .preemptible(own.into_iter().chain(owners).all(is_preemptable))
            .grace(graces.fold(LEAST_GRACE, Duration::max));
        gang = self.arrival(sources).into_iter().fold(gang, Gang::arrived);
        gang = self.tolerate(self.estimate(sources))?.into_iter().fold(gang, Gang::estimate);
        if let Some(found) = sources.keys.find(keys::WAITING_TIME) {
            gang = gang.annotate(keys::WAITING_TIME[0], found.value);
        }
        for (key, amount) in spec.min_resources.iter().filter(|_| is_volcano) {
            gang =
                node_resource(key).into_iter().fold(gang, |gang, resource| gang.admit_on(resource, amount));
        }
        let Levels { required, preferred } = self.tolerate(self.levels(sources, spec))?;
        Ok(preferred.into_iter().fold(required.into_iter().fold(gang, Gang::within), Gang::prefer))
    }

    fn queue(&self, sources: &Sources<'a>, spec: &GroupSpec, namespace: &Name) -> Name {
        // Volcano's CRD writes `default` where the user wrote nothing.
        let field = Some(&spec.queue).filter(|queue| !["", queues::DEFAULT].contains(&queue.as_str()));
        let of_namespace = || {
            let meta = self.world.namespace_keys.get(namespace)?;
            keys::QUEUE.iter().find_map(|key| meta.marking(key))
        };
        let key = sources.keys.find_over(keys::QUEUE, field.is_some()).map(|found| found.value);
        key.or(field).or_else(of_namespace).map_or(queues::DEFAULT, |queue| queue.trim()).into()
    }

    /// A Job keeps its place in line when all its pods are replaced. A Deployment may be far older than its wait.
    fn arrival(&self, sources: &Sources<'a>) -> Option<Time> {
        let main = sources.lineages.first().and_then(Lineage::main).filter(|_| !sources.statement.is_alone);
        let job =
            main.filter(|(kind, _)| [Kind::Job, Kind::JobSet].contains(kind)).map(|(_, job)| &job.metadata);
        let object = sources.group.map(|(_, group)| &group.metadata).or(job);
        let oldest = || {
            self.pods
                .iter()
                .filter(|member| member.is_live)
                .filter_map(|member| member.pod.metadata.created)
                .min()
        };
        let before = self.before.and_then(|before| before.gang.info().stated_arrival());
        before.or(object.and_then(|object| object.created)).or_else(oldest)
    }

    fn estimate(&self, sources: &Sources<'a>) -> Result<Option<Duration>, Trouble> {
        let of_jobs =
            sources.lineages.iter().map(|lineage| lineage.find(Kind::Job)?.spec.active_deadline_seconds);
        let of_pods =
            self.pods.iter().filter(|member| member.is_live).map(|member| member.pod.deadline_seconds);
        let longest = |deadlines: Option<Vec<u64>>| deadlines?.into_iter().max();
        let deadline = || longest(of_jobs.collect()).into_iter().chain(longest(of_pods.collect())).min();
        let stated = keys::read(sources.keys.find(keys::ESTIMATE), keys::estimate)?;
        Ok(stated.or_else(|| deadline().map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into())))))
    }

    fn levels(&self, sources: &Sources<'a>, spec: &GroupSpec) -> Result<Levels, Trouble> {
        let (topology, keys) = (&self.world.topology, &sources.keys);
        let has_field = spec.network_topology.is_some();
        let (mode, tier) =
            (keys.find_over(keys::MODE, has_field), keys.find_over(keys::HIGHEST_TIER, has_field));
        let volcano = match mode.as_ref().or(tier.as_ref()) {
            Some(found) => {
                let asked = NetworkTopology {
                    mode: mode.as_ref().map(|mode| mode.value.trim().into()).unwrap_or_default(),
                    highest_tier_allowed: keys::read(
                        keys.find_over(keys::HIGHEST_TIER, has_field),
                        keys::tier,
                    )?,
                    ..NetworkTopology::default()
                };
                topology.resolve(&asked).map_err(|cause| found.refusal(cause))?
            }
            None => {
                let levels = spec.network_topology.as_ref().map(|asked| topology.resolve(asked)).transpose();
                levels
                    .map_err(|cause| sources.blame(format!("spec.networkTopology: {cause}")))?
                    .unwrap_or_default()
            }
        };
        let upstream = spec.upstream.level.as_ref().map(|level| topology.find(level)).transpose();
        let upstream = upstream
            .map_err(|cause| sources.blame(format!("spec.schedulingConstraints.topology: {cause}")))?;
        let required =
            keys.find_over(keys::REQUIRED, (has_field && volcano.required.is_some()) || upstream.is_some());
        Ok(Levels {
            required: keys::read(required, |name| topology.find(name))?.or(upstream).or(volcano.required),
            preferred: keys::read(keys.find(keys::PREFERRED), |name| topology.find(name))?
                .or(volcano.preferred),
        })
    }
}

impl Sources<'_> {
    fn home(&self) -> Option<Reference> {
        let owner = || self.lineages.first()?.home().filter(|_| !self.statement.is_alone);
        self.group.map(|(reference, _)| reference.clone()).or_else(owner)
    }

    /// Whether the gang has to be evicted whole or not at all, though it has more pods than its minimum.
    fn is_indivisible(&self, running: u32, job: Option<&Owner>) -> bool {
        // Its controller is about to delete some pods, and may choose others than posse would.
        let is_shrinking = match &self.lineages[..] {
            [lineage] => {
                lineage.main().is_some_and(|(kind, _)| upkeep::counts_its_pods(kind))
                    && self.statement.size.is_some_and(|size| size.pods < running)
            }
            _ => false,
        };
        is_shrinking
            || job.is_some_and(|job| !job::survives_evictions(job, 1))
            || self.group.is_some_and(|(_, group)| group.spec.upstream.is_indivisible)
    }

    fn blame(&self, cause: String) -> Trouble {
        Trouble { cause, culprit: self.home() }
    }

    /// Why the gang's one owner can never make so many pods, if it cannot.
    fn deadlock(&self, minimum: u32) -> Option<String> {
        let [lineage] = &self.lineages[..] else { return None };
        let (kind, owner) = lineage.main()?;
        let name = &owner.metadata.name;
        if minimum > 1 && kind == Kind::StatefulSet && owner.spec.pod_management_policy != "Parallel" {
            return Some(format!(
                "its StatefulSet {name} makes each pod only once the last is ready; set spec.podManagementPolicy to Parallel"
            ));
        }
        // A PodGroup may have other owners, which have made no pod yet.
        let size = self.statement.size.filter(|size| size.pods < minimum && self.group.is_none())?;
        Some(format!(
            "its minimum is {minimum}, and its {kind} {name} runs {} at once; raise {}, or lower the minimum",
            size.pods, size.field
        ))
    }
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
