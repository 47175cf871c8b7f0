//! Earlier arrival goes first. In the strict form, nothing starts behind a gang that waits.

use posse_model::Time;
use posse_plugin::{GangOrder, NoArguments, OrderContext, Plugin, PluginResult, QueuedGang, Rank};

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    // Tasks that tie are placed in the order in which they were given.
    Ok(Plugin::new().gang_key(|gang| key_of(gang.arrived())).task_key(|_| 0))
}

pub(crate) fn strict_plugin(_: NoArguments) -> PluginResult<Plugin> {
    Ok(Plugin::new().gang_order(Strict))
}

/// Earlier is lower.
pub(crate) fn key_of(time: Time) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

#[derive(Clone)]
struct Strict;

impl GangOrder for Strict {
    fn rank(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank> {
        Ok(Rank::new(key_of(gang.arrived())).blocking())
    }
}
