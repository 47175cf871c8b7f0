//! Takes the node on which a task leaves the least room that no other task could use.
//!
//! The score follows from the task and the node alone. So it is the same in a forecast and after a restart, and
//! equal nodes are scored once.

use posse_model::cluster::{Cluster, Column, DeviceAsk};
use posse_model::{NodeId, Quantity, TaskInfo};
use posse_plugin::{Context, NoArguments, NodeScore, Plugin, PluginResult};
use smallvec::SmallVec;

use crate::binpack::LeastRoom;
use crate::fullness::{self, FULL, Prefer};

/// What a device that stays free counts for, beside one that is wasted. Of equal nodes, the fullest so comes first.
const FREE_DEVICE: f64 = 0.01;
/// What it counts for on top of that for a task of whole devices, if all of the task's other resources would stay free beside it.
const FREE_DEVICE_WITH_RESOURCES: f64 = 0.2;
/// For a task without devices, a node counts as having so many more free. So the fullest comes first of those with none.
const NODE_ITSELF: f64 = 0.1;

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    // Only the requests matter, and they are part of every shape.
    Ok(Plugin::new().node_score(TightFit).group_score(LeastRoom).key(|_, _| {}))
}

struct TightFit;

/// A resource that a task asks for beside its devices.
struct OtherResource<'a> {
    column: Column<'a>,
    asked: f64,
    /// The task's devices for each thousandth that it asks for.
    devices_per_unit: f64,
}

/// What a task would waste on a node, counted in devices. `None` if the node has no devices that are all alike.
#[inline]
fn waste(cluster: &Cluster, node: NodeId, ask: DeviceAsk, others: &[OtherResource<'_>]) -> Option<f64> {
    let ((count, share), devices) = (ask.count_and_share(), cluster.free_devices(node));
    let all = f64::from(u32::try_from(devices.len()).ok().filter(|all| *all > 0)?);
    let free: u32 = devices.sum();
    // Tasks would otherwise spread to the nodes with the most to spare, and keep each of them from emptying.
    let part_left = part_left_free(node, others);
    let spread = |free_devices: f64| match ask {
        DeviceAsk::None => part_left * (free_devices + NODE_ITSELF),
        DeviceAsk::Whole(_) => (FREE_DEVICE + FREE_DEVICE_WITH_RESOURCES * part_left) * free_devices,
        // The tightest device matters more to a share.
        DeviceAsk::Share(_) => FREE_DEVICE * free_devices,
    };
    if free == 0 {
        return Some(spread(0.0));
    }
    let (before, after) = (in_devices(free), in_devices(free.saturating_sub(count * share)));

    // What is left on the device of which it takes a share.
    let sliver = match ask {
        DeviceAsk::Share(_) => {
            cluster.free_devices(node).filter_map(|on_device| on_device.checked_sub(share)).min()
        }
        DeviceAsk::None | DeviceAsk::Whole(_) => None,
    };
    // A node that was whole could have taken the largest task. A task without devices spoils it by taking anything.
    let is_unused = |other: &OtherResource<'_>| other.column.free(node) == other.column.capacity(node);
    let was_whole = before == all && (count > 0 || others.iter().all(is_unused));
    let spoilt = if was_whole { after } else { 0.0 };

    let (mut served_before, mut served_after) = (f64::MAX, f64::MAX);
    for OtherResource { column, asked, devices_per_unit } in others {
        let left = number(column.free(node));
        // Later tasks are taken to ask for as much with each device as this one, but for no more than the node has for each.
        let for_each_device = number(column.capacity(node)) / all;
        let devices_per_unit = devices_per_unit.max(1.0 / for_each_device);
        // A surplus is no merit, or small tasks would be drawn to the emptier of two equal nodes.
        let served = |devices: f64, left: f64| left.min(devices * for_each_device) * devices_per_unit;
        served_before = served_before.min(served(before, left));
        served_after = served_after.min(served(after, left - asked));
    }
    let stranded = at_risk(after, served_after) - at_risk(before, served_before);
    Some(sliver.map_or(0.0, in_devices) + spoilt + stranded + spread(after))
}

/// The mean part of the resources asked for that would stay free on the node, from 0 to 1.
#[inline]
fn part_left_free(node: NodeId, resources: &[OtherResource<'_>]) -> f64 {
    let part = |OtherResource { column, asked, .. }: &OtherResource<'_>| {
        (number(column.free(node)) - asked) / number(column.capacity(node))
    };
    resources.iter().map(part).sum::<f64>() / resources.len().max(1) as f64
}

/// How many free devices may be stranded, if the scarcest other resource would serve `served`: all of them if that is 0,
/// and half if it is just enough.
#[inline]
fn at_risk(free: f64, served: f64) -> f64 {
    if free > 0.0 { free * free / (free + served) } else { 0.0 }
}

#[inline]
fn in_devices(thousandths: u32) -> f64 {
    f64::from(thousandths) / 1000.0
}

#[inline]
fn number(amount: Quantity) -> f64 {
    amount.thousandths() as f64
}

impl NodeScore for TightFit {
    fn score(
        &mut self,
        cx: &Context<'_>,
        task: &TaskInfo,
        nodes: &[NodeId],
        scores: &mut [i32],
    ) -> PluginResult {
        let (cluster, requests) = (cx.cluster(), task.needs().plain_requests());
        let (devices, ask) = (requests.devices(), DeviceAsk::of(requests));
        let own_devices = devices.map_or(0.0, |(_, amount)| number(amount) / 1000.0);
        let mut others: SmallVec<[OtherResource<'_>; 4]> = SmallVec::new();
        for (name, asked) in requests.iter().filter(|(name, _)| devices.is_none_or(|(own, _)| own != *name)) {
            let (column, asked) = (cluster.column(name), number(asked));
            others.push(OtherResource { column, asked, devices_per_unit: own_devices / asked });
        }

        let (mut rest, mut places) = (Vec::new(), Vec::new());
        for (at, node) in nodes.iter().enumerate() {
            match waste(cluster, *node, ask, &others) {
                // This keeps the order of the wastes, and stays between 0 and `FULL`.
                Some(waste) => scores[at] = (FULL / 2.0 * (1.0 - waste / (1.0 + waste.abs()))) as i32,
                None => {
                    rest.push(*node);
                    places.push(at);
                }
            }
        }
        // The other nodes are packed by how full they are.
        if !rest.is_empty() {
            let mut fullness = vec![0; rest.len()];
            fullness::add_fullness(cluster, task, &rest, &mut fullness, |_| 1.0, Prefer::Fullest);
            places.into_iter().zip(fullness).for_each(|(at, score)| scores[at] = score);
        }
        fullness::add_sparing(cluster, task, nodes, scores, Prefer::Fullest);
        Ok(())
    }

    fn reads_only_room(&self, _: &TaskInfo) -> bool {
        true
    }
}
