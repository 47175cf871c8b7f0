//! Refuses nodes that have a taint which the task does not tolerate.

use posse_model::{Cause, Effect, Node, Taint, Toleration};
use posse_plugin::{Ask, Context, Filter, NoArguments, Plugin, PluginResult, Verdict, Verdicts};

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    Ok(Plugin::new().filter(Taints).key(|task, key| {
        key.add(task.needs().tolerations());
    }))
}

pub(crate) fn untolerated<'a>(node: &'a Node, tolerations: &[Toleration]) -> impl Iterator<Item = &'a Taint> {
    node.taints().iter().filter(|taint| !tolerations.iter().any(|toleration| toleration.tolerates(taint)))
}

/// The first taint that keeps a task off a node.
pub(crate) fn repelling<'a>(node: &'a Node, tolerations: &[Toleration]) -> Option<&'a Taint> {
    untolerated(node, tolerations).find(|taint| taint.effect() != Effect::PreferNoSchedule)
}

struct Taints;

impl Filter for Taints {
    fn filter(&mut self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        let mut tainted = cx.cluster().tainted().clone();
        tainted.intersect_with(ask.nodes());
        for node in tainted.iter() {
            if let Some(taint) = repelling(cx.cluster().node(node), ask.task().needs().tolerations()) {
                verdicts.set(node, Verdict::Never(Cause::new("untolerated taint").detail(taint.key())));
            }
        }
        Ok(())
    }
}
