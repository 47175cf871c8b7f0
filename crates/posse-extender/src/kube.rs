//! kube-scheduler's extender protocol: its filter and prioritize calls.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use posse::plugin::{Ask, Context, Plugin, PluginResult};
use posse::{Name, TaskInfo};
use posse_input::printable;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::arguments::Arguments;
use crate::judgement::Judgement;
use crate::webhook::{CALLS_AT_ONCE, Webhook};

/// The score that weighs as much as a full node does for `binpack`. Extenders may give more.
const FULL_SCORE: f64 = 10.0;
/// Larger scores are scaled down together, so that they keep their order within a node's score of 32 bits.
const LARGEST_SCORE: f64 = 1000.0;
/// As long as kube-scheduler waits by default.
const LONGEST_WAIT_FOR_SCORES: Duration = Duration::from_secs(5);

/// A cluster's objects, as the API server sent them.
pub trait Objects: Send + Sync {
    /// Says that a task's pod may be sent for the others of its gang and role that have its needs.
    ///
    /// The host gives pods equal needs only if they are equal but for name and index.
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
    /// Scores have turns of their own, so that slow ones hold up no other pod's filter.
    score_turns: Semaphore,
}

/// Go reads a key in any case, and extenders spell them in several.
fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let mut entries = object.as_object().into_iter().flatten();
    entries.find(|(own, _)| own.eq_ignore_ascii_case(key)).map_or(&Value::Null, |(_, value)| value)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A node that is listed twice gets the sum.
fn scores(reply: &Value) -> Vec<(String, f64)> {
    let mut sums: BTreeMap<&str, f64> = BTreeMap::new();
    for entry in items(reply) {
        if let (Some(node), Some(score)) = (field(entry, "Host").as_str(), field(entry, "Score").as_f64()) {
            *sums.entry(node).or_default() += score;
        }
    }
    let largest = sums.values().fold(LARGEST_SCORE, |largest, score| largest.max(score.abs()));
    let scale = LARGEST_SCORE / largest / FULL_SCORE;
    sums.into_iter().map(|(node, score)| (node.to_owned(), score * scale)).collect()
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
            score_turns: Semaphore::new(CALLS_AT_ONCE),
        }
    }

    pub(crate) async fn ask(
        &self,
        webhook: &Webhook,
        cx: &Context<'_>,
        ask: &Ask,
    ) -> PluginResult<Judgement> {
        let (began, mut judgement) = (Instant::now(), Judgement::default());
        let mut nodes: Vec<&Name> = ask.nodes().iter().map(|node| cx.cluster().node(node).name()).collect();
        let Some(pod) = self.objects.pod(ask.task()) else {
            judgement
                .never
                .extend(nodes.iter().map(|node| (node.to_string(), "its pod has gone".to_owned())));
            return Ok(judgement);
        };
        if let Some(verb) = &self.filter_verb {
            let _turn = webhook.turn().await;
            let reply = self.post(webhook, verb, &pod, &nodes).await?;
            if let Some(error) = field(&reply, "Error").as_str().filter(|error| !error.is_empty()) {
                return Err(error.into());
            }
            let passed = self.passed(&reply, &nodes)?;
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
            // A pod goes on without scores, so they have to be given up well before the deadline fails the call.
            let left = cx.deadline().unwrap_or(Duration::MAX).saturating_sub(began.elapsed());
            let reply = timeout(LONGEST_WAIT_FOR_SCORES.min(left / 2), async {
                let _turn = self.score_turns.acquire().await;
                self.post(webhook, verb, &pod, &nodes).await
            });
            match reply.await.unwrap_or_else(|_| Err("it did not answer in time".into())) {
                Ok(reply) => judgement.scores = scores(&reply),
                Err(error) => tracing::warn!("an extender gave no scores: {error}"),
            }
        }
        Ok(judgement)
    }

    /// The nodes that a filter's reply keeps. Its names count only if names were sent, and then its objects do not.
    fn passed<'a>(&self, reply: &'a Value, sent: &[&Name]) -> PluginResult<HashSet<&'a str>> {
        let names = field(reply, "NodeNames");
        if !self.sends_names || names.is_null() {
            let nodes = items(field(field(reply, "Nodes"), "items"));
            return Ok(nodes.filter_map(|node| field(field(node, "metadata"), "name").as_str()).collect());
        }
        let sent: HashSet<&str> = sent.iter().map(|name| name.as_str()).collect();
        let known = |name: &'a Value| {
            let unknown = || format!("it kept {}, which was not sent", printable(&name.to_string(), 80));
            Ok(name.as_str().filter(|name| sent.contains(name)).ok_or_else(unknown)?)
        };
        items(names).map(known).collect()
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
