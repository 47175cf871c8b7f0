//! Refuses nodes that have a taint which the task does not tolerate.

use posse_model::{Cause, Effect, Taint};
use posse_plugin::{Ask, Context, Filter, NoArguments, Plugin, PluginResult, Verdict, Verdicts};

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    Ok(Plugin::new().filter(Taints).key(|task, key| {
        key.add(task.needs().tolerations());
    }))
}

struct Taints;

impl Filter for Taints {
    fn filter(&mut self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        let tolerations = ask.task().needs().tolerations();
        let repels = |taint: &&Taint| {
            taint.effect() != Effect::PreferNoSchedule
                && !tolerations.iter().any(|toleration| toleration.tolerates(taint))
        };
        let mut tainted = cx.cluster().tainted().clone();
        tainted.intersect_with(ask.nodes());
        for node in tainted.iter() {
            if let Some(taint) = cx.cluster().node(node).taints().iter().find(repels) {
                verdicts.set(node, Verdict::Never(Cause::new("untolerated taint").detail(taint.key())));
            }
        }
        Ok(())
    }
}
