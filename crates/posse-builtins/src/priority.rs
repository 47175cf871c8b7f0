//! Higher priority goes first.

use posse_plugin::{GangOrder, NoArguments, Plugin, PluginResult, WaitingGang};

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    Ok(Plugin::new().gang_order(Priority))
}

#[derive(Clone)]
struct Priority;

impl GangOrder for Priority {
    fn key(&mut self, gang: &WaitingGang<'_>) -> PluginResult<i64> {
        Ok(-i64::from(gang.info().priority()))
    }
}
