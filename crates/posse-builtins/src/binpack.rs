//! Takes the fullest node and the group with the least room, so that large room stays whole.

use posse_model::TaskInfo;
use posse_plugin::{Context, Group, GroupScore, Plugin, PluginResult};

use crate::fullness::{Arguments, DEVICES_SPARED, Fullness, Prefer};

/// Outweighs any difference in room, as [`DEVICES_SPARED`] does.
const WHOLE_NODE_SPARED: i64 = DEVICES_SPARED / 2;

pub(crate) fn plugin(arguments: Arguments) -> PluginResult<Plugin> {
    // Only the requests matter, and they are part of every shape.
    Ok(Plugin::new()
        .node_score(Fullness::new(arguments, Prefer::Fullest))
        .group_score(LeastRoom)
        .key(|_, _| {}))
}

pub(crate) struct LeastRoom;

impl GroupScore for LeastRoom {
    fn score(
        &mut self,
        _: &Context<'_>,
        task: &TaskInfo,
        groups: &[Group<'_>],
        scores: &mut [i64],
    ) -> PluginResult {
        let uses_devices = task.needs().main_devices().is_some();
        for (group, score) in groups.iter().zip(scores) {
            // A node in no domain is the smallest room there is.
            let room = if group.level().is_some() { group.room() as i64 } else { 0 };
            *score = i64::from(!group.has_devices()) * DEVICES_SPARED - room;
            if uses_devices && group.has_partly_used_node() {
                *score += WHOLE_NODE_SPARED;
            }
        }
        Ok(())
    }
}
