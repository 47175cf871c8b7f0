//! Prefers the nodes that a task would rather have, those that meet its better alternatives for devices, and those
//! without a `PreferNoSchedule` taint.

use posse_model::relations::Relations;
use posse_model::{DeviceRequest, Effect, NodeId, Requirement, TaskInfo};
use posse_plugin::{Context, NoArguments, NodeScore, Plugin, PluginResult};

use crate::taints::untolerated;

/// What a weight of 1 is worth. Kubernetes' largest, 100, is then as much as a full node is to `binpack`.
pub(crate) const POINT: i32 = 10_000;
/// As in kube-scheduler, a taint outweighs the strongest preference by half.
const TAINT_WEIGHT: i32 = -150;
/// Each alternative that is passed over outweighs all that `binpack` can see in a node.
const ALTERNATIVE_WEIGHT: i32 = -400;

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
        let has_alternatives = task.needs().device_requests().iter().any(DeviceRequest::has_alternatives);
        for (node, score) in nodes.iter().zip(scores) {
            if has_alternatives {
                let passed = cluster.alternatives_passed(*node, task.needs()).unwrap_or(0) as i32;
                *score = passed.saturating_mul(ALTERNATIVE_WEIGHT * POINT);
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
