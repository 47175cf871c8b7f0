//! Refuses a node for the sake of other tasks: taken ports, affinity, anti-affinity and spread.

mod census;
pub(crate) mod preferences;

use foldhash::HashMap;
use posse_model::cluster::{Cluster, PlacedTask};
use posse_model::relations::Relations;
use posse_model::{Cause, Name, Needs, Node, NodeId, Port, TaskInfo};
use posse_plugin::{Context, Ledger, NoArguments, Plugin, PluginResult, Verdict};

use census::{Census, Scope, count};

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    let is_concerned = |Relations { tags, ports, near, apart, spreads, .. }: &Relations| {
        tags.len() + ports.len() + near.len() + apart.len() + spreads.len() > 0
    };
    Ok(Plugin::new()
        .ledger(Neighbours::default())
        .self_contained()
        .only(move |task| Relations::of(task.needs()).is_some_and(is_concerned))
        .key(|task, key| {
            key.add(Relations::of(task.needs()));
        }))
}

#[derive(Default)]
struct Neighbours {
    census: Census,
    /// By node.
    ports: HashMap<Name, Vec<Port>>,
    /// By tag, label and value: how many tasks keep that tag away.
    shunning: HashMap<Name, HashMap<Name, HashMap<Name, u32>>>,
}

impl Ledger for Neighbours {
    fn add(&mut self, task: &PlacedTask, node: &Node) {
        let Some(relations) = Relations::of(task.needs()) else { return };
        self.change(task, relations, node, 1);
        if !relations.ports.is_empty() {
            self.ports.entry(node.name().clone()).or_default().extend_from_slice(&relations.ports);
        }
    }

    fn remove(&mut self, task: &PlacedTask, node: &Node) {
        let Some(relations) = Relations::of(task.needs()) else { return };
        self.change(task, relations, node, -1);
        let Some(taken) = self.ports.get_mut(node.name()) else { return };
        for port in &relations.ports {
            let at = taken.iter().position(|other| other == port);
            at.into_iter().for_each(|at| drop(taken.swap_remove(at)));
        }
        if taken.is_empty() {
            self.ports.remove(node.name());
        }
    }

    fn check(&self, cx: &Context<'_>, task: &TaskInfo, node: NodeId) -> Verdict {
        let Some(relations) = Relations::of(task.needs()) else { return Verdict::Fits };
        let (cluster, node) = (cx.cluster(), cx.cluster().node(node));
        let mut labels = relations.near.iter().chain(relations.spreads.iter().map(|spread| &spread.peers));
        if let Some(peers) = labels.find(|peers| node.labels().get(&peers.label).is_none()) {
            return Verdict::Never(Cause::new("without the label").detail(&peers.label));
        }
        self.taken_port(relations, node)
            .or_else(|| self.missing_peer(cluster, relations, node))
            .or_else(|| self.unwanted_peer(cluster, relations, node))
            .or_else(|| self.skew(cluster, task.needs(), relations, node))
            .map_or(Verdict::Fits, Verdict::NotNow)
    }
}

impl Neighbours {
    fn change(&mut self, task: &PlacedTask, relations: &Relations, node: &Node, change: i32) {
        self.census.change(task, node, change);
        for peers in &relations.apart {
            let Some(value) = node.labels().get(&peers.label) else { continue };
            let labels = self.shunning.entry(peers.tag.clone()).or_default();
            count(labels.entry(peers.label.clone()).or_default(), value, change);
            labels.retain(|_, values| !values.is_empty());
            if labels.is_empty() {
                self.shunning.remove(&peers.tag);
            }
        }
    }

    fn taken_port(&self, relations: &Relations, node: &Node) -> Option<Cause> {
        let taken = self.ports.get(node.name())?;
        let port =
            relations.ports.iter().find(|port| taken.iter().any(|other| other.conflicts_with(port)))?;
        Some(Cause::new("with a task on port").detail(&port.number().to_string()))
    }

    fn missing_peer(&self, cluster: &Cluster, relations: &Relations, node: &Node) -> Option<Cause> {
        let missing =
            relations.near.iter().find(|peers| self.census.around(cluster, peers, node) == Some(0))?;
        // Tasks that want to be near each other could never start, unless the first may go anywhere.
        let is_first = relations.near.iter().all(|peers| {
            relations.has_tag(&peers.tag)
                && self.census.read(cluster, &peers.tag, &Scope::everywhere(peers), |tally| tally.is_empty())
        });
        (!is_first).then(|| Cause::new("miss its affinity by").detail(&missing.label))
    }

    fn unwanted_peer(&self, cluster: &Cluster, relations: &Relations, node: &Node) -> Option<Cause> {
        let shunned = relations.apart.iter().find(|peers| self.census.around(cluster, peers, node) > Some(0));
        shunned.map(|peers| Cause::new("break its anti-affinity by").detail(&peers.label)).or_else(|| {
            let shunning = relations.tags.iter().filter_map(|tag| self.shunning.get(tag)).flatten();
            let (label, _) = shunning
                .filter(|(label, values)| {
                    node.labels().get(label).is_some_and(|value| values.contains_key(value))
                })
                .min_by_key(|(label, _)| *label)?;
            Some(Cause::new("break another task's anti-affinity by").detail(label))
        })
    }

    fn skew(&self, cluster: &Cluster, needs: &Needs, relations: &Relations, node: &Node) -> Option<Cause> {
        relations.spreads.iter().find_map(|spread| {
            let (scope, peers) = (Scope::of_spread(spread, &relations.spreads, needs), &spread.peers);
            let (value, values) = (node.labels().get(&peers.label)?, self.census.values(cluster, &scope));
            let above_fewest = self.census.read(cluster, &peers.tag, &scope, |tally| {
                tally.at(value).saturating_sub(tally.fewest(values.max(spread.min_domains as usize)))
            });
            (above_fewest + u32::from(relations.has_tag(&peers.tag)) > spread.max_skew)
                .then(|| Cause::new("break its spread over").detail(&peers.label))
        })
    }
}
