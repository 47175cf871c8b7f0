//! How full a node would be with a task on it: what `binpack` seeks and `spread` avoids.

use std::collections::BTreeMap;

use posse_model::cluster::Cluster;
use posse_model::{Name, NodeId, TaskInfo};
use posse_plugin::{Context, NodeScore, PluginResult};
use serde::Deserialize;

/// The score of a full node.
pub(crate) const FULL: f64 = 1_000_000.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// How much each resource counts; 1 unless it is listed.
    #[serde(default)]
    resources: BTreeMap<Name, u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Prefer {
    Fullest,
    Emptiest,
}

pub(crate) struct Fullness {
    weights: BTreeMap<Name, u32>,
    prefer: Prefer,
}

impl Fullness {
    pub(crate) fn new(arguments: Arguments, prefer: Prefer) -> Self {
        Self { weights: arguments.resources, prefer }
    }
}

impl NodeScore for Fullness {
    fn score(
        &mut self,
        cx: &Context<'_>,
        task: &TaskInfo,
        nodes: &[NodeId],
        scores: &mut [i32],
    ) -> PluginResult {
        let weight = |name: &Name| f64::from(self.weights.get(name).copied().unwrap_or(1));
        add_fullness(cx.cluster(), task, nodes, scores, weight, self.prefer);
        add_sparing(cx.cluster(), task, nodes, scores, self.prefer);
        Ok(())
    }

    fn reads_only_room(&self, _: &TaskInfo) -> bool {
        true
    }
}

/// Adds up to [`FULL`] for the weighted mean of how full, or how empty, each resource that the task asks for would be.
pub(crate) fn add_fullness(
    cluster: &Cluster,
    task: &TaskInfo,
    nodes: &[NodeId],
    scores: &mut [i32],
    weight: impl Fn(&Name) -> f64,
    prefer: Prefer,
) {
    let requests = task.needs().requests();
    let all_weights = requests.iter().map(|(name, _)| weight(name)).sum::<f64>().max(1.0);
    for (name, amount) in requests.iter() {
        let (column, scale) = (cluster.column(name), FULL * weight(name) / all_weights);
        for (node, score) in nodes.iter().zip(&mut *scores) {
            let left = column.free(*node).thousandths() - amount.thousandths();
            let empty = left as f64 / column.capacity(*node).thousandths() as f64;
            *score += (scale * if prefer == Prefer::Fullest { 1.0 - empty } else { empty }) as i32;
        }
    }
}

/// Adds more than [`FULL`] for each way in which a node spares devices that others could use.
#[inline]
pub(crate) fn add_sparing(
    cluster: &Cluster,
    task: &TaskInfo,
    nodes: &[NodeId],
    scores: &mut [i32],
    prefer: Prefer,
) {
    let mut reward = |spares: &dyn Fn(NodeId) -> bool| {
        for (node, score) in nodes.iter().zip(&mut *scores) {
            *score += if spares(*node) { FULL as i32 + 1 } else { 0 };
        }
    };
    match task.needs().main_devices() {
        // A node whose devices are all free can still take the largest task. Packing takes it last, and spreading first.
        Some((devices, _)) => {
            let column = cluster.column(devices);
            reward(&|node| (column.free(node) < column.capacity(node)) == (prefer == Prefer::Fullest));
        }
        // A task that needs no device should not strand one, however well it would fit beside it.
        None => reward(&|node| !cluster.has_devices(node)),
    }
    // A partition goes on a GPU that has others in use, so that whole GPUs stay whole.
    if prefer == Prefer::Fullest && cluster.has_named_devices() {
        reward(&|node| cluster.has_opened_device_for(node, task.needs()));
    }
}

/// Outweighs any difference in room, which is below 2^44, and leaves space for the largest weight.
pub(crate) const DEVICES_SPARED: i64 = 1 << 50;
