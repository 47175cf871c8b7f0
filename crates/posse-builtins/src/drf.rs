//! Dominant resource fairness: the gang that uses the smallest part of the cluster goes first.

use posse_plugin::{GangOrder, NoArguments, OrderContext, Plugin, PluginResult, QueuedGang, Rank};

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    Ok(Plugin::new().gang_order(Drf))
}

#[derive(Clone)]
struct Drf;

impl GangOrder for Drf {
    fn rank(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank> {
        // The bits of numbers that are not negative sort as the numbers do.
        Ok(Rank::new(gang.dominant_share().to_bits() as i64))
    }

    fn holds_gangs_back(&self) -> bool {
        false
    }
}
