//! Takes the emptiest node and the group with the most room.

use posse_model::TaskInfo;
use posse_plugin::{Context, Group, GroupScore, Plugin, PluginResult};

use crate::fullness::{Arguments, DEVICES_SPARED, Fullness, Prefer};

pub(crate) fn plugin(arguments: Arguments) -> PluginResult<Plugin> {
    // Only the requests matter, and they are part of every shape.
    Ok(Plugin::new()
        .node_score(Fullness::new(arguments, Prefer::Emptiest))
        .group_score(MostRoom)
        .key(|_, _| {}))
}

struct MostRoom;

impl GroupScore for MostRoom {
    fn score(
        &mut self,
        _: &Context<'_>,
        _: &TaskInfo,
        groups: &[Group<'_>],
        scores: &mut [i64],
    ) -> PluginResult {
        for (group, score) in groups.iter().zip(scores) {
            *score = i64::from(!group.has_devices()) * DEVICES_SPARED + group.room() as i64;
        }
        Ok(())
    }
}
