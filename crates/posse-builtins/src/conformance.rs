//! Protected tasks are not evicted for another gang.

use posse_model::cluster::PlacedTask;
use posse_model::{Cause, GangInfo};
use posse_plugin::{Context, NoArguments, Plugin, PluginResult, Verdict, VictimGuard};

struct Conformance;

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    Ok(Plugin::new().victim_guard(Conformance))
}

impl VictimGuard for Conformance {
    fn check(&mut self, _: &Context<'_>, _: &GangInfo, victims: &[PlacedTask]) -> PluginResult<Verdict> {
        let protected = victims.iter().find(|task| task.is_protected());
        Ok(protected
            .map_or(Verdict::Fits, |task| Verdict::Never(Cause::new("protected role").detail(task.role()))))
    }
}
