//! Ties queues to the nodes that have certain values of one label.

use std::collections::BTreeMap;
use std::sync::Arc;

use posse_model::{Cause, Name, NodeId, Requirement, TaskInfo};
use posse_plugin::{Ask, Context, Filter, NodeScore, Plugin, PluginResult, Verdict, Verdicts};
use serde::Deserialize;

/// Twice what a full node is worth to `binpack`, so that the preference wins inside one tier.
const PREFERENCE: i32 = 2_000_000;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Arguments {
    /// The node label whose values name the groups.
    label: Name,
    /// The rule of each queue that has one.
    pub(crate) queues: BTreeMap<Name, Rule>,
}

impl Default for Arguments {
    fn default() -> Self {
        Self { label: "nodegroup".into(), queues: BTreeMap::new() }
    }
}

#[derive(Default, Hash, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Rule {
    /// If there are any, its tasks run only in these groups.
    required: Vec<Name>,
    /// They never run in these.
    excluded: Vec<Name>,
    preferred: Vec<Name>,
    avoided: Vec<Name>,
}

pub(crate) fn plugin(arguments: Arguments) -> PluginResult<Plugin> {
    let groups = NodeGroups(Arc::new(arguments));
    let (applies, keyed) = (groups.clone(), groups.clone());
    Ok(Plugin::new()
        .filter(groups.clone())
        .node_score(groups)
        .only(move |task| applies.rule(task).is_some())
        .key(move |task, key| {
            key.add(keyed.rule(task));
        }))
}

#[derive(Clone)]
struct NodeGroups(Arc<Arguments>);

impl NodeGroups {
    fn rule(&self, task: &TaskInfo) -> Option<&Rule> {
        self.0.queues.get(task.gang().queue())
    }
}

impl Filter for NodeGroups {
    fn filter(&mut self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        let Some(rule) = self.rule(ask.task()) else { return Ok(()) };
        let mut refuse = |requirement, code| {
            verdicts
                .set_all(&cx.cluster().matching(&requirement, ask.nodes()), Verdict::Never(Cause::new(code)));
        };
        refuse(Requirement::one_of(&self.0.label, &rule.excluded), "in a node group that the queue excludes");
        if !rule.required.is_empty() {
            refuse(Requirement::none_of(&self.0.label, &rule.required), "outside the queue's node groups");
        }
        Ok(())
    }
}

impl NodeScore for NodeGroups {
    fn score(
        &mut self,
        cx: &Context<'_>,
        task: &TaskInfo,
        nodes: &[NodeId],
        scores: &mut [i32],
    ) -> PluginResult {
        let Some(rule) = self.rule(task) else { return Ok(()) };
        for (node, score) in nodes.iter().zip(scores) {
            let group = cx.cluster().node(*node).labels().get(&self.0.label);
            let is_in = |groups: &[Name]| i32::from(group.is_some_and(|group| groups.contains(group)));
            *score = (is_in(&rule.preferred) - is_in(&rule.avoided)) * PREFERENCE;
        }
        Ok(())
    }
}
