//! kube-scheduler's extender protocol: its filter and prioritize calls.

use std::collections::HashSet;
use std::sync::Arc;

use posse::plugin::{Ask, Context, Plugin, PluginResult};
use posse::{Name, TaskInfo};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::arguments::Arguments;
use crate::judgement::Judgement;
use crate::webhook::Webhook;

const HIGHEST_SCORE: f64 = 10.0;

/// A cluster's objects, as the API server sent them.
pub trait Objects: Send + Sync {
    /// Says that a task's pod may be sent for the others of its gang and role that have its needs.
    fn note(&self, task: &TaskInfo);

    /// The task's pod if that waits, or else one that may be sent for it.
    fn pod(&self, task: &TaskInfo) -> Option<Arc<RawValue>>;

    /// A node.
    fn node(&self, name: &str) -> Option<Arc<RawValue>>;
}

/// An extender may read anything in a pod, so no two gangs share an answer.
pub(crate) fn keyed(plugin: Plugin, objects: Arc<dyn Objects>) -> Plugin {
    plugin.key(move |task, key| {
        objects.note(task);
        key.add((task.gang().name(), task.role(), task.needs()));
    })
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Request<'a> {
    pod: &'a RawValue,
    nodes: Option<NodeList>,
    node_names: Option<&'a [&'a Name]>,
}

#[derive(Serialize)]
struct NodeList {
    items: Vec<Arc<RawValue>>,
}

pub(crate) struct Caller {
    objects: Arc<dyn Objects>,
    filter_verb: Option<String>,
    prioritize_verb: Option<String>,
    sends_names: bool,
}

/// Go reads a key in any case, and extenders spell them in several.
fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let mut entries = object.as_object().into_iter().flatten();
    entries.find(|(own, _)| own.eq_ignore_ascii_case(key)).map_or(&Value::Null, |(_, value)| value)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Caller {
    pub(crate) fn new(arguments: &Arguments, objects: Arc<dyn Objects>) -> Self {
        let Arguments { filter_verb, prioritize_verb, .. } = arguments;
        let filter_verb = filter_verb.clone().or(prioritize_verb.is_none().then(|| "filter".to_owned()));
        Self {
            objects,
            filter_verb,
            prioritize_verb: prioritize_verb.clone(),
            sends_names: arguments.node_cache_capable,
        }
    }

    pub(crate) async fn ask(
        &self,
        webhook: &Webhook,
        cx: &Context<'_>,
        ask: &Ask,
    ) -> PluginResult<Judgement> {
        let mut judgement = Judgement::default();
        let mut nodes: Vec<&Name> = ask.nodes().iter().map(|node| cx.cluster().node(node).name()).collect();
        let Some(pod) = self.objects.pod(ask.task()) else {
            judgement
                .never
                .extend(nodes.iter().map(|node| (node.to_string(), "its pod has gone".to_owned())));
            return Ok(judgement);
        };
        if let Some(verb) = &self.filter_verb {
            let reply = self.post(webhook, verb, &pod, &nodes).await?;
            if let Some(error) = field(&reply, "Error").as_str().filter(|error| !error.is_empty()) {
                return Err(error.into());
            }
            let objects = items(field(field(&reply, "Nodes"), "items")).map(|node| &node["metadata"]["name"]);
            let passed: HashSet<&str> =
                items(field(&reply, "NodeNames")).chain(objects).filter_map(Value::as_str).collect();
            let [failed, unresolvable] =
                ["FailedNodes", "FailedAndUnresolvableNodes"].map(|key| field(&reply, key));
            for node in nodes.extract_if(.., |node| !passed.contains(node.as_str())) {
                let (refused, text) = match unresolvable[node.as_str()].as_str() {
                    Some(text) => (&mut judgement.never, text),
                    None => (&mut judgement.not_now, failed[node.as_str()].as_str().unwrap_or_default()),
                };
                refused.insert(node.to_string(), text.to_owned());
            }
        }
        if let Some(verb) =
            self.prioritize_verb.as_ref().filter(|_| !nodes.is_empty() && !cx.is_for_reservation())
        {
            // As in kube-scheduler, a pod does not wait for scores.
            let reply = self
                .post(webhook, verb, &pod, &nodes)
                .await
                .inspect_err(|error| tracing::warn!("an extender gave no scores: {error}"));
            let score = |of: &Value| {
                Some((field(of, "Host").as_str()?.to_owned(), field(of, "Score").as_f64()? / HIGHEST_SCORE))
            };
            judgement.scores = items(&reply.unwrap_or_default()).filter_map(score).collect();
        }
        Ok(judgement)
    }

    async fn post(
        &self,
        webhook: &Webhook,
        verb: &str,
        pod: &RawValue,
        names: &[&Name],
    ) -> PluginResult<Value> {
        let nodes = (!self.sends_names)
            .then(|| NodeList { items: names.iter().filter_map(|name| self.objects.node(name)).collect() });
        webhook.post(Some(verb), &Request { pod, nodes, node_names: self.sends_names.then_some(names) }).await
    }
}
