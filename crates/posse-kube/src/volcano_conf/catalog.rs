//! Volcano's actions, plugins, switches and arguments, and what each is in posse.

use super::arguments::Arguments;
use super::scores::{self, Pull};
use Becomes::{Implied, Lost, Named, Score};

pub(super) enum Becomes {
    /// This action or plugin of posse.
    Named(&'static str),
    /// Part of the choice between `binpack` and `spread`.
    Score(fn(&mut Arguments<'_>) -> Vec<Pull>),
    /// Nothing, since posse does it under any configuration.
    Implied,
    /// Nothing, with what the warning says about it.
    Lost(&'static str),
}

pub(super) struct Known {
    pub(super) name: &'static str,
    pub(super) becomes: Becomes,
    /// Words of the form `key`, `start*`, or `key=value` where posse always behaves as that value says.
    pub(super) arguments: &'static str,
    /// With all of these switches off, the plugin is left out.
    pub(super) needs: &'static [&'static str],
    /// The switches where posse behaves as the opposite of Volcano's default.
    pub(super) inverts: &'static [&'static str],
}

const fn row(name: &'static str, becomes: Becomes, arguments: &'static str) -> Known {
    Known { name, becomes, arguments, needs: &[], inverts: &[] }
}

const fn score(
    name: &'static str,
    read: fn(&mut Arguments<'_>) -> Vec<Pull>,
    arguments: &'static str,
) -> Known {
    Known { needs: &["enableNodeOrder"], ..row(name, Score(read), arguments) }
}

pub(super) fn find(table: &'static [Known], name: &str) -> Option<&'static Known> {
    table.iter().find(|known| known.name == name)
}

pub(super) fn names(table: &'static [Known]) -> impl Iterator<Item = &'static str> {
    table.iter().map(|known| known.name)
}

/// In the order in which posse tries them. Its `backfill` reserves room, which nothing in a conf asks for.
pub(super) const POSSE_ACTIONS: [&str; 4] = ["enqueue", "allocate", "preempt", "reclaim"];

pub(super) const ACTIONS: &[Known] = &[
    row("enqueue", Named("enqueue"), ""),
    row("allocate", Named("allocate"), "predicateErrorCacheEnable=true"),
    row("backfill", Implied, "predicateErrorCacheEnable=true"),
    row("preempt", Named("preempt"), PREEMPT),
    row("reclaim", Named("reclaim"), "predicateErrorCacheEnable=true"),
    row("gangpreempt", Named("preempt"), "maxDomains allowWholeBundle=true"),
    row("gangreclaim", Named("reclaim"), "maxDomains allowWholeBundle=true"),
    row("shuffle", Lost("posse evicts no pod to even out load"), "*"),
];

pub(super) const PLUGINS: &[Known] = &[
    Known { needs: &["enableJobOrder", "enableTaskOrder"], ..row("priority", Named("priority"), "") },
    Known { inverts: &["enablePreemptable", "enableReclaimable"], ..row("gang", Implied, "") },
    row("conformance", Implied, ""),
    Known { needs: &["enableJobOrder"], inverts: &["enablePreemptable"], ..row("drf", Named("drf"), "") },
    row("proportion", Named("proportion"), ""),
    Known { inverts: &["enableHierarchy"], ..row("capacity", Named("proportion"), CAPACITY) },
    Known { needs: &["enableJobOrder"], ..row("sla", Named("sla"), "sla-waiting-time") },
    Known { needs: &["enableJobOrder"], ..row("fairshare", Named("fairshare"), "*") },
    row("predicates", Implied, PREDICATES),
    row("nodegroup", Implied, "strict=false enablePreferredOrder=false"),
    row("pdb", Implied, ""),
    score("nodeorder", scores::nodeorder, NODEORDER),
    score("binpack", scores::binpack, "binpack.weight binpack.cpu binpack.memory binpack.resources"),
    score("resource-strategy-fit", scores::strategy_fit, STRATEGY_FIT),
    Known {
        needs: &["enableNodeOrder", "enabledHyperNodeOrder"],
        ..score(TOPOLOGY, scores::topology, HYPERNODE)
    },
    row("overcommit", Lost("a PodGroup is admitted only within its queue's limits"), "*"),
    row("resourcequota", Lost("admission does not read ResourceQuotas"), "*"),
    row("task-topology", Lost("use pod affinity and anti-affinity"), "*"),
    row("deviceshare", Lost("posse assigns no shared GPUs or NPUs"), "*"),
    row("numa-aware", Lost("posse does not see NUMA nodes"), "*"),
    row("usage", Lost("posse counts requests, not measured load"), "*"),
    row("rescheduling", Lost("posse evicts no pod to even out load"), "*"),
    row("tdm", Lost("revocable nodes take any pod at any hour"), "*"),
    row("cdp", Lost("`min_runtime` sets one cooldown for all pods"), "*"),
    row("extender", Lost("it is never called, since posse's own `extender` speaks other protocols"), "*"),
];

pub(super) const TOPOLOGY: &str = "network-topology-aware";

const PREEMPT: &str = "predicateErrorCacheEnable=true enableTopologyAwarePreemption=true \
    topologyAwarePreemptWorkerNum minCandidateNodesPercentage minCandidateNodesAbsolute \
    maxCandidateNodesAbsolute";
const CAPACITY: &str = "ancestorReclaimLevel capacity.DynamicResourceAllocationEnable=false \
    capacity.DRAConsumableCapacityEnable=false";
const PREDICATES: &str = "predicate.NodeAffinityEnable=true predicate.NodePortsEnable=true \
    predicate.TaintTolerationEnable=true predicate.PodAffinityEnable=true predicate.VolumeZoneEnable=true \
    predicate.PodTopologySpreadEnable=true predicate.VolumeBindingEnable=true \
    predicate.NodeVolumeLimitsEnable=true predicate.CacheEnable=false volumebinding.weight \
    volumebinding.bindTimeoutSeconds volumebinding.shape dynamicresources.filterTimeoutSeconds";
const NODEORDER: &str = "leastrequested.weight mostrequested.weight balancedresource.weight=0 \
    imagelocality.weight=0 nodeaffinity.weight=2 podaffinity.weight=2 tainttoleration.weight=3 \
    podtopologyspread.weight=2";
const STRATEGY_FIT: &str = "resourceStrategyFitWeight resources resources.NAME.type resources.NAME.weight \
    sra.enable=true sra.resources sra.weight sra.resourceWeight* \
    proportional.enable=false proportional.resources proportional.resourceProportion*";
const HYPERNODE: &str = "weight hypernode.binpack.cpu hypernode.binpack.memory hypernode.binpack.resources* \
    hypernode.binpack.normal-pod.enable=true hypernode.binpack.normal-pod.fading \
    hypernode.gradient.evict.max-hypernodes";

/// Each with its default. The two spellings are Volcano's.
pub(super) const SWITCHES: &[(&str, bool)] = &[
    ("enableJobOrder", true),
    ("enableJobReady", true),
    ("enableJobPipelined", true),
    ("enableJobEnqueued", true),
    ("enableJobStarving", true),
    ("enableTaskOrder", true),
    ("enableQueueOrder", true),
    ("enablePreemptable", true),
    ("enableReclaimable", true),
    ("enablePreemptive", true),
    ("enablePredicate", true),
    ("enableBestNode", true),
    ("enableNodeOrder", true),
    ("enableTargetJob", true),
    ("enableReservedNodes", true),
    ("enableHierarchy", false),
    ("enabledVictim", true),
    ("enabledOverused", true),
    ("enabledAllocatable", true),
    ("enabledHyperNodeOrder", true),
    ("enabledHyperNodeGradient", true),
    ("enabledSubJobReady", true),
    ("enabledSubJobPipelined", true),
    ("enabledSubJobOrder", true),
    ("enabledClusterOrder", false),
];
