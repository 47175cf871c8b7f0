//! Takes the node and the device on which a task spoils the least for the kinds of task that have come so far.

mod mix;

use foldhash::HashMap;
use posse_model::cluster::DeviceAsk;
use posse_model::{NodeId, TaskInfo};
use posse_plugin::{Context, NoArguments, NodeScore, Plugin, PluginResult};

use mix::{Mix, Room};

/// A whole device that is lost to every kind weighs at least as much as a full node does for `binpack`.
const POINTS_PER_THOUSANDTH: f64 = 1000.0;
/// The mix is counted again after a call for each so many tasks and nodes that the count reads.
const READS_PER_CALL: usize = 8;
const MAX_REMEMBERED: usize = 1 << 17;

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    // Only the requests matter, and they are part of every shape.
    Ok(Plugin::new().node_score(Fragmentation::default()).key(|_, _| {}))
}

#[derive(Default)]
struct Fragmentation {
    mix: Mix,
    calls_to_recount: usize,
    /// Most nodes are in one of few states.
    worths: HashMap<Room, f64>,
}

impl Fragmentation {
    fn worth(&mut self, room: &Room) -> f64 {
        if self.worths.len() >= MAX_REMEMBERED {
            self.worths.clear();
        }
        self.worths
            .get(room)
            .copied()
            .unwrap_or_else(|| *self.worths.entry(room.clone()).or_insert(self.mix.worth(room)))
    }

    /// The least that the node's room loses, and how much is free on the first device that the task then takes.
    fn loss(&mut self, cx: &Context<'_>, task: &TaskInfo, node: NodeId) -> (f64, u16) {
        let (cluster, requests) = (cx.cluster(), task.needs().requests());
        let mut before = Room {
            admits: self.mix.admitted_by(cluster.node(node)),
            amounts: self
                .mix
                .resources
                .iter()
                .map(|name| cluster.column(name).free(node).thousandths())
                .collect(),
            devices: cluster.free_devices(node).map(|free| free as u16).collect(),
        };
        before.devices.sort_unstable();
        let (worth, mut after) = (self.worth(&before), before.clone());
        after
            .amounts
            .iter_mut()
            .zip(&self.mix.resources)
            .for_each(|(free, name)| *free -= requests.get(name).thousandths());
        let (count, share) = DeviceAsk::of(task.needs().plain_requests()).count_and_share();
        let mut best: Option<(f64, u16)> = None;
        for (first, free) in before.devices.iter().copied().enumerate() {
            let is_new = first == 0 || (count > 0 && before.devices[first - 1] != free);
            if is_new && u32::from(free) >= share {
                after.devices.clone_from(&before.devices);
                after.devices[first..].iter_mut().take(count as usize).for_each(|free| *free -= share as u16);
                after.devices.sort_unstable();
                let loss = ((worth - self.worth(&after)) * POINTS_PER_THOUSANDTH).round();
                best = best.filter(|(least, _)| *least <= loss).or(Some((loss, free)));
            }
        }
        best.unwrap_or_default()
    }
}

impl NodeScore for Fragmentation {
    fn score(
        &mut self,
        cx: &Context<'_>,
        task: &TaskInfo,
        nodes: &[NodeId],
        scores: &mut [i32],
    ) -> PluginResult {
        self.calls_to_recount = self.calls_to_recount.checked_sub(1).unwrap_or_else(|| {
            self.worths.clear();
            // The scores that are cached were of the mix before.
            cx.waker().wake();
            (self.mix.recount(cx.cluster()) + cx.cluster().nodes().len() / READS_PER_CALL) / READS_PER_CALL
                + 2
        });
        nodes.iter().zip(scores).for_each(|(node, score)| *score = -self.loss(cx, task, *node).0 as i32);
        Ok(())
    }

    fn device(&mut self, cx: &Context<'_>, task: &TaskInfo, node: NodeId) -> Option<u16> {
        let (_, wanted) = self.loss(cx, task, node);
        cx.cluster()
            .free_devices(node)
            .zip(0..)
            .find(|(free, _)| *free == u32::from(wanted))
            .map(|(_, device)| device)
    }
}
