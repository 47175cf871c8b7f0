//! posse's own protocol.

use std::collections::BTreeMap;

use posse::plugin::{Ask, Context, PluginResult};
use posse::{Labels, Name, Quantity, Resources};
use serde::{Deserialize, Serialize};

use crate::judgement::Judgement;
use crate::webhook::Webhook;

const HIGHEST_SCORE: f64 = 100.0;

#[derive(Serialize)]
struct Request<'a> {
    task: Task<'a>,
    reservation: bool,
    nodes: Vec<Node<'a>>,
}

/// It holds only what a plugin's default key does, since tasks with equal keys share the answer.
#[derive(Serialize)]
struct Task<'a> {
    queue: &'a Name,
    requests: BTreeMap<&'a Name, Quantity>,
    annotations: BTreeMap<&'a Name, &'a Name>,
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a Name,
    resources: BTreeMap<&'a Name, Quantity>,
    labels: BTreeMap<&'a Name, &'a Name>,
    taints: Vec<String>,
}

/// A misspelt key would let every node pass, so it is refused. Go writes an empty map as null.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Reply {
    never: Option<BTreeMap<String, String>>,
    not_now: Option<BTreeMap<String, String>>,
    scores: Option<BTreeMap<String, f64>>,
}

fn amounts(resources: &Resources) -> BTreeMap<&Name, Quantity> {
    resources.iter().collect()
}

pub(crate) async fn ask(webhook: &Webhook, cx: &Context<'_>, ask: &Ask) -> PluginResult<Judgement> {
    let _turn = webhook.turn().await;
    let (gang, needs) = (ask.task().gang(), ask.task().needs());
    let annotations = [gang.annotations(), needs.annotations()].into_iter().flat_map(Labels::iter).collect();
    let nodes = ask.nodes().iter().map(|node| cx.cluster().node(node)).map(|node| Node {
        name: node.name(),
        resources: amounts(node.resources()),
        labels: node.labels().iter().collect(),
        taints: node.taints().iter().map(ToString::to_string).collect(),
    });
    let task = Task { queue: gang.queue(), requests: amounts(needs.requests()), annotations };
    let request = Request { task, reservation: cx.is_for_reservation(), nodes: nodes.collect() };
    let reply = posse_input::decode(&webhook.post(None, &request).await?);
    let Reply { never, not_now, scores } = reply.map_err(|invalid| format!("its reply is bad: {invalid}"))?;
    let scaled = |(node, score): (String, f64)| (node, score.clamp(0.0, HIGHEST_SCORE) / HIGHEST_SCORE);
    let scores = scores.into_iter().flatten().map(scaled).collect();
    Ok(Judgement { never: never.unwrap_or_default(), not_now: not_now.unwrap_or_default(), scores })
}
