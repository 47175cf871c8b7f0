//! Refuses nodes that miss a task's selector or its affinity expressions.

use posse_model::{Cause, NodeSet};
use posse_plugin::{Ask, Context, Filter, NoArguments, Plugin, PluginResult, Verdict, Verdicts};

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    Ok(Plugin::new()
        .filter(Selector)
        .only(|task| !task.needs().selector().is_empty() || !task.needs().affinity_terms().is_empty())
        .key(|task, key| {
            key.add(task.needs().selector()).add(task.needs().affinity_terms());
        }))
}

struct Selector;

impl Filter for Selector {
    fn filter(&mut self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        let (cluster, needs) = (cx.cluster(), ask.task().needs());
        for requirement in needs.selector() {
            let missed = ask.nodes().without(&cluster.matching(requirement, ask.nodes()));
            verdicts.set_all(&missed, Verdict::Never(Cause::new("wrong label").detail(requirement.key())));
        }
        if !needs.affinity_terms().is_empty() {
            let mut matched = NodeSet::new();
            // As in Kubernetes, an empty term matches no node.
            for term in needs.affinity_terms().iter().filter(|term| !term.is_empty()) {
                matched.union_with(
                    &term.iter().fold(ask.nodes().clone(), |left, next| cluster.matching(next, &left)),
                );
            }
            verdicts
                .set_all(&ask.nodes().without(&matched), Verdict::Never(Cause::new("no affinity term met")));
        }
        Ok(())
    }
}
