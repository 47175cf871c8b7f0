//! How full a node would be with a task on it: what `binpack` seeks and `spread` avoids.

use std::collections::BTreeMap;

use posse_model::{Name, NodeId, TaskInfo};
use posse_plugin::{Context, NodeScore, PluginResult};
use serde::Deserialize;

/// The score of a full node.
const FULL: f64 = 1_000_000.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// How much each resource counts; 1 unless it is listed.
    #[serde(default)]
    resources: BTreeMap<Name, u32>,
}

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
        let (cluster, requests) = (cx.cluster(), task.needs().requests());
        let weight = |name: &Name| f64::from(self.weights.get(name).copied().unwrap_or(1));
        let all_weights = requests.iter().map(|(name, _)| weight(name)).sum::<f64>().max(1.0);
        for (name, amount) in requests.iter() {
            let (column, scale) = (cluster.column(name), FULL * weight(name) / all_weights);
            for (node, score) in nodes.iter().zip(&mut *scores) {
                let left = column.free(*node).thousandths() - amount.thousandths();
                let empty = left as f64 / column.capacity(*node).thousandths() as f64;
                *score +=
                    (scale * if matches!(self.prefer, Prefer::Fullest) { 1.0 - empty } else { empty }) as i32;
            }
        }
        // A node whose devices are all free can still take the largest task. Packing takes it last, and spreading first.
        if let Some((devices, _)) = task.needs().main_devices() {
            let column = cluster.column(devices);
            for (node, score) in nodes.iter().zip(&mut *scores) {
                let is_partly_used = column.free(*node) < column.capacity(*node);
                *score += if is_partly_used == matches!(self.prefer, Prefer::Fullest) {
                    FULL as i32 + 1
                } else {
                    0
                };
            }
        }
        // So it is with a partition, and a GPU that has none in use.
        if matches!(self.prefer, Prefer::Fullest) && cluster.has_named_devices() {
            for (node, score) in nodes.iter().zip(&mut *scores) {
                *score +=
                    if cluster.has_opened_device_for(*node, task.needs()) { FULL as i32 + 1 } else { 0 };
            }
        }
        // A task that needs no device should not strand one, however well it would fit beside it.
        if task.needs().main_devices().is_none() {
            for (node, score) in nodes.iter().zip(scores) {
                *score += if cluster.has_devices(*node) { 0 } else { FULL as i32 + 1 };
            }
        }
        Ok(())
    }

    fn reads_only_room(&self, _: &TaskInfo) -> bool {
        true
    }
}

/// Outweighs any difference in room, which is below 2^44, and leaves space for the largest weight.
pub(crate) const DEVICES_SPARED: i64 = 1 << 50;
