//! Higher priority goes first, among gangs and among a gang's tasks.

use posse_plugin::{NoArguments, Plugin, PluginResult};

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    Ok(Plugin::new()
        .gang_key(|gang| -i64::from(gang.info().priority()))
        .task_key(|task| -i64::from(task.priority())))
}
