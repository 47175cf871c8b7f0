//! Earlier arrival goes first.

use posse_plugin::{GangOrder, NoArguments, Plugin, PluginResult, WaitingGang};

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    Ok(Plugin::new().gang_order(Fifo))
}

#[derive(Clone)]
struct Fifo;

impl GangOrder for Fifo {
    fn key(&mut self, gang: &WaitingGang<'_>) -> PluginResult<i64> {
        Ok(gang.arrived().as_millis().try_into().unwrap_or(i64::MAX))
    }
}
