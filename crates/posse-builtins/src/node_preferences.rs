//! Prefers the nodes that a task would rather have, those whose named devices suit it best, and those
//! without a `PreferNoSchedule` taint.

use posse_model::relations::Relations;
use posse_model::{Effect, NodeId, Requirement, TaskInfo};
use posse_plugin::{Context, NoArguments, NodeScore, Plugin, PluginResult};

use crate::taints::untolerated;

/// What a weight of 1 is worth. Kubernetes' largest, 100, is then as much as a full node is to `binpack`.
pub(crate) const POINT: i32 = 10_000;
/// As in kube-scheduler, a taint outweighs the strongest preference by half.
const TAINT_WEIGHT: i32 = -150;
/// For each thousandth of a device that a task would be charged beyond what it asks for. A tenth of a device outweighs
/// all that `binpack` can see in a node.
const SURPLUS_WEIGHT: i32 = -4;
/// Passing over an alternative is worse than any surplus.
const MOST_SURPLUS: i64 = 2000;
const ALTERNATIVE_WEIGHT: i32 = SURPLUS_WEIGHT * (MOST_SURPLUS as i32 + 1);

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    // The tolerations are part of every shape.
    Ok(Plugin::new().node_score(NodePreferences).key(|task, key| {
        if !preferred(task).is_empty() {
            key.add(preferred(task));
        }
    }))
}

fn preferred(task: &TaskInfo) -> &[(i32, Vec<Requirement>)] {
    Relations::of(task.needs()).map_or(&[], |relations| &relations.preferred_nodes)
}

struct NodePreferences;

impl NodeScore for NodePreferences {
    fn score(
        &mut self,
        cx: &Context<'_>,
        task: &TaskInfo,
        nodes: &[NodeId],
        scores: &mut [i32],
    ) -> PluginResult {
        let (cluster, terms) = (cx.cluster(), preferred(task));
        let weighs_devices = cluster.has_named_devices() && task.needs().may_have_surplus();
        for (node, score) in nodes.iter().zip(scores) {
            if weighs_devices && let Some(fit) = cluster.device_fit(*node, task.needs()) {
                let passed = (fit.alternatives_passed as i32).saturating_mul(ALTERNATIVE_WEIGHT);
                let surplus = fit.surplus.clamp(0, MOST_SURPLUS) as i32 * SURPLUS_WEIGHT;
                *score = passed.saturating_add(surplus).saturating_mul(POINT);
            }
            if terms.is_empty() && !cluster.tainted().contains(*node) {
                continue;
            }
            let node = cluster.node(*node);
            let is_met = |term: &[Requirement]| {
                !term.is_empty() && term.iter().all(|test| test.is_met_by(node.labels()))
            };
            let met = terms.iter().filter(|(_, term)| is_met(term)).map(|(weight, _)| *weight);
            let taints = untolerated(node, task.needs().tolerations())
                .filter(|taint| taint.effect() == Effect::PreferNoSchedule);
            let weight = met.chain(taints.map(|_| TAINT_WEIGHT)).fold(0, i32::saturating_add);
            *score = score.saturating_add(weight.saturating_mul(POINT));
        }
        Ok(())
    }

    fn reads_only_room(&self, task: &TaskInfo) -> bool {
        preferred(task).is_empty()
    }

    fn ceiling(&self, task: &TaskInfo) -> i32 {
        let weights = preferred(task).iter().map(|(weight, _)| *weight.max(&0));
        weights.fold(0, i32::saturating_add).saturating_mul(POINT)
    }
}
