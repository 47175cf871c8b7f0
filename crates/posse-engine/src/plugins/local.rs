//! Direct calls to plugins' local objects. A call that fails takes its plugin out of service.

use std::sync::Arc;

use posse_model::cluster::{Cluster, PlacedTask, Store};
use posse_model::{Cause, GangInfo, Node, NodeId, TaskInfo, Time, limits};
use posse_plugin::host::{self, Local};
use posse_plugin::{Contender, Context, Group, PluginResult, QueueOrder};
use smallvec::{SmallVec, smallvec};

use super::{PluginId, PluginSet, Plugins};

const TIERS: usize = limits::SCORE_TIERS;

/// A group's weighted score in each tier.
pub(crate) type GroupScores = [i64; TIERS];

/// The plugins that have a say on a shape, and the scores that their filters have given to each node.
pub(crate) struct Scorers<'a> {
    pub(crate) plugins: PluginSet,
    pub(crate) given: &'a [GivenScores],
    pub(crate) cluster: &'a Cluster,
    pub(crate) task: &'a TaskInfo,
}

pub(crate) type GivenScores = (PluginId, Arc<Vec<i32>>);

/// A node with its weighted score in each tier, packed so that one comparison ranks two nodes.
/// Higher is better, and ties go to the lower id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeRank(u128);

impl NodeRank {
    #[inline]
    fn new(scores: [i64; TIERS], node: NodeId) -> Self {
        let unsigned =
            |score: i64| (score.clamp(i32::MIN.into(), i32::MAX.into()) - i64::from(i32::MIN)) as u128;
        Self(
            scores.into_iter().fold(0, |packed, score| packed << 32 | unsigned(score)) << 32
                | u128::from(!(node.index() as u32)),
        )
    }

    #[inline]
    pub(crate) fn node(self) -> NodeId {
        Store::node_id(!(self.0 as u32))
    }

    /// Ranks nodes of different groups: in each tier the group's score comes before the node's.
    #[inline]
    pub(crate) fn within(self, group: GroupScores) -> ([(i64, u32); TIERS], u32) {
        (std::array::from_fn(|tier| (group[tier], (self.0 >> (32 * (TIERS - tier))) as u32)), self.0 as u32)
    }
}

impl Plugins {
    #[inline]
    fn call<T>(
        &mut self,
        plugin: PluginId,
        cluster: &Cluster,
        call: impl FnOnce(&mut Local, &Context<'_>) -> PluginResult<Option<T>>,
    ) -> Option<T> {
        let setup = &mut self.states[plugin.0].setup;
        let (local, cx) = (setup.local.as_mut()?, host::context(self.now, cluster, &setup.waker));
        host::shield(|| call(local, &cx)).unwrap_or_else(|failure| {
            self.fail(plugin, &failure);
            None
        })
    }

    /// A rank that no node will exceed, and whether some scorer may tell twins apart.
    pub(crate) fn score_outlook(&mut self, scorers: &Scorers<'_>) -> (NodeRank, bool) {
        let (mut ceilings, mut tells_twins_apart) = ([0; TIERS], false);
        for plugin in scorers.plugins & self.kinds.node_scores {
            let said = self.call(plugin, scorers.cluster, |local, _| {
                let scorer = local.node_score.as_ref();
                Ok(scorer.map(|scorer| (scorer.ceiling(scorers.task), scorer.reads_only_room(scorers.task))))
            });
            let is_given = scorers.given.iter().any(|(giver, _)| *giver == plugin);
            let (ceiling, reads_only_room) =
                if is_given { (i32::MAX, false) } else { said.unwrap_or((0, true)) };
            // A scorer that fails later on gives every node 0.
            let setup = self.setup(plugin);
            ceilings[setup.score_tier] += i64::from(ceiling.max(0)) * i64::from(setup.weight);
            tells_twins_apart |= !reads_only_room;
        }
        (NodeRank::new(ceilings, Store::node_id(0)), tells_twins_apart)
    }

    pub(crate) fn rank_nodes(
        &mut self,
        scorers: &Scorers<'_>,
        nodes: &[NodeId],
        mut visit: impl FnMut(NodeRank),
    ) {
        let Scorers { cluster, task, .. } = scorers;
        let mut sums: SmallVec<[[i64; TIERS]; 8]> = smallvec![[0; TIERS]; nodes.len()];
        for (plugin, scores) in scorers.given {
            let setup = self.setup(*plugin);
            for (sum, node) in sums.iter_mut().zip(nodes) {
                sum[setup.score_tier] +=
                    i64::from(*scores.get(node.index()).unwrap_or(&0)) * i64::from(setup.weight);
            }
        }
        for plugin in scorers.plugins & self.kinds.node_scores {
            let mut scores: SmallVec<[i32; 32]> = smallvec![0; nodes.len()];
            let called = self.call(plugin, cluster, |local, cx| {
                local.node_score.as_mut().map(|scorer| scorer.score(cx, task, nodes, &mut scores)).transpose()
            });
            if called.is_none() {
                continue;
            }
            let setup = self.setup(plugin);
            for (sum, score) in sums.iter_mut().zip(scores) {
                sum[setup.score_tier] += i64::from(score) * i64::from(setup.weight);
            }
        }
        sums.iter().zip(nodes).for_each(|(sum, node)| visit(NodeRank::new(*sum, *node)));
    }

    /// The first device with room for a share that a scorer names.
    pub(crate) fn choose_device(
        &mut self,
        among: PluginSet,
        cluster: &Cluster,
        task: &TaskInfo,
        node: NodeId,
        share: u32,
    ) -> Option<u16> {
        (among & self.kinds.node_scores).find_map(|plugin| {
            let named = self.call(plugin, cluster, |local, cx| {
                Ok(local.node_score.as_mut().and_then(|scorer| scorer.device(cx, task, node)))
            });
            named.filter(|device| {
                cluster.free_devices(node).nth((*device).into()).is_some_and(|free| free >= share)
            })
        })
    }

    pub(crate) fn score_groups(
        &mut self,
        among: PluginSet,
        cluster: &Cluster,
        task: &TaskInfo,
        groups: &[Group<'_>],
    ) -> SmallVec<[GroupScores; 4]> {
        let mut sums: SmallVec<[GroupScores; 4]> = smallvec![[0; TIERS]; groups.len()];
        for plugin in among & self.kinds.group_scores {
            let mut scores: SmallVec<[i64; 16]> = smallvec![0; groups.len()];
            let called = self.call(plugin, cluster, |local, cx| {
                local
                    .group_score
                    .as_mut()
                    .map(|scorer| scorer.score(cx, task, groups, &mut scores))
                    .transpose()
            });
            if called.is_none() {
                continue;
            }
            let (tier, weight) = (self.setup(plugin).score_tier, i64::from(self.setup(plugin).weight));
            for (sum, score) in sums.iter_mut().zip(scores) {
                sum[tier] = sum[tier].saturating_add(score.saturating_mul(weight));
            }
        }
        sums
    }

    pub(crate) fn group_refusal(
        &mut self,
        plugin: PluginId,
        cluster: &Cluster,
        task: &TaskInfo,
        group: &Group<'_>,
    ) -> Option<Cause> {
        let verdict = self.call(plugin, cluster, |local, cx| {
            local.group_filter.as_mut().map(|filter| filter.check(cx, task, group)).transpose()
        });
        verdict?.cause().cloned()
    }

    pub(crate) fn ledger_refusal(
        &mut self,
        among: PluginSet,
        cluster: &Cluster,
        task: &TaskInfo,
        node: NodeId,
    ) -> Option<(PluginId, Cause)> {
        (among & self.kinds.ledgers).find_map(|plugin| {
            let verdict = self.call(plugin, cluster, |local, cx| {
                Ok(local.ledger.as_ref().map(|ledger| ledger.check(cx, task, node)))
            });
            Some((plugin, verdict?.cause()?.clone()))
        })
    }

    /// A guard that is out of service refuses everything, unless it is ignorable.
    #[inline]
    pub(crate) fn guard_refusal(
        &mut self,
        cluster: &Cluster,
        taker: &GangInfo,
        victims: &[PlacedTask],
    ) -> Option<(PluginId, Cause)> {
        let mut guards = self.kinds.guards;
        guards.find_map(|plugin| {
            let verdict = self.call(plugin, cluster, |local, cx| {
                local.victim_guard.as_mut().map(|guard| guard.check(cx, taker, victims)).transpose()
            });
            match verdict {
                Some(verdict) => Some((plugin, verdict.cause()?.clone())),
                None => {
                    (!self.kinds.ignorable.contains(plugin)).then(|| (plugin, Cause::new("it has failed")))
                }
            }
        })
    }

    pub(crate) fn tell_guards(&mut self, cluster: &Cluster, victims: &[PlacedTask], are_chosen: bool) {
        for plugin in self.kinds.guards {
            self.call(plugin, cluster, |local, _| {
                Ok(local
                    .victim_guard
                    .as_mut()
                    .map(|guard| if are_chosen { guard.add(victims) } else { guard.remove(victims) }))
            });
        }
    }

    /// Calls a queue order, unless it is out of service.
    #[inline]
    pub(crate) fn with_queue_order<T>(
        &mut self,
        plugin: PluginId,
        cluster: &Cluster,
        call: impl FnOnce(&mut dyn QueueOrder, &Context<'_>) -> PluginResult<T>,
    ) -> Option<T> {
        self.call(plugin, cluster, |local, cx| {
            local.queue_order.as_deref_mut().map(|order| call(order, cx)).transpose()
        })
    }

    /// Each queue order's key, as a whole number that sorts as the key does, and when the first expires.
    /// One that is out of service ties.
    pub(crate) fn queue_keys(
        &mut self,
        cluster: &Cluster,
        contender: &Contender<'_>,
    ) -> (SmallVec<[i64; 2]>, Option<Time>) {
        let mut until = None;
        let count = self.kinds.queue_orders.len();
        let key = |at: usize| {
            let plugin = self.kinds.queue_orders[at];
            let is_asked = contender.user().is_none()
                || self.setup(plugin).jobs.queue_order.is_some_and(|turns| turns.orders_users);
            let key = is_asked
                .then(|| self.with_queue_order(plugin, cluster, |order, cx| order.rank(cx, contender)));
            let (key, expiry) = key.flatten().map_or((0.0, None), host::queue_rank);
            until = until.into_iter().chain(expiry).min();
            let key = if key.is_nan() { f64::INFINITY } else { key };
            if key < 0.0 { -((-key).to_bits() as i64) } else { key.abs().to_bits() as i64 }
        };
        ((0..count).map(key).collect(), until)
    }

    /// Tells ledgers that a task came or went.
    #[inline]
    pub(crate) fn tell_ledgers(
        &mut self,
        ledgers: PluginSet,
        cluster: &Cluster,
        task: &PlacedTask,
        node: &Node,
        is_arrival: bool,
    ) {
        for plugin in ledgers {
            self.call(plugin, cluster, |local, _| {
                Ok(local.ledger.as_mut().map(|ledger| {
                    if is_arrival { ledger.add(task, node) } else { ledger.remove(task, node) }
                }))
            });
        }
    }
}
