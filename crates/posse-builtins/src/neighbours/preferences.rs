//! Prefers the nodes that have the peers which a task would rather be near, and lack those it would rather avoid.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use posse_model::cluster::PlacedTask;
use posse_model::relations::{Peers, Relations};
use posse_model::{Name, Node, NodeId, TaskInfo};
use posse_plugin::{Context, Depends, Ledger, NoArguments, NodeScore, Plugin, PluginResult, Verdict};

use super::census::Census;
use crate::node_preferences::POINT;

pub(crate) fn plugin(_: NoArguments) -> PluginResult<Plugin> {
    let counts = Counts::default();
    Ok(Plugin::new()
        .ledger(counts.clone())
        .self_contained()
        .node_score(counts)
        .only(|task| !preferred(task).is_empty())
        .key(|task, key| {
            key.add(preferred(task));
        })
        .depends_on(Depends::DomainTasks(Name::default())))
}

fn preferred(task: &TaskInfo) -> &[(i32, Peers)] {
    Relations::of(task.needs()).map_or(&[], |relations| &relations.preferred_peers)
}

/// The ledger counts for the score, and refuses nothing.
#[derive(Clone, Default)]
struct Counts(Arc<Mutex<Census>>);

impl Counts {
    fn census(&self) -> MutexGuard<'_, Census> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, task: &PlacedTask, node: &Node, change: i32) {
        if Relations::of(task.needs()).is_some() {
            self.census().change(task, node, change);
        }
    }
}

impl Ledger for Counts {
    fn add(&mut self, task: &PlacedTask, node: &Node) {
        self.change(task, node, 1);
    }

    fn remove(&mut self, task: &PlacedTask, node: &Node) {
        self.change(task, node, -1);
    }

    fn check(&self, _: &Context<'_>, _: &TaskInfo, _: NodeId) -> Verdict {
        Verdict::Fits
    }
}

impl NodeScore for Counts {
    fn score(
        &mut self,
        cx: &Context<'_>,
        task: &TaskInfo,
        nodes: &[NodeId],
        scores: &mut [i32],
    ) -> PluginResult {
        let (cluster, census) = (cx.cluster(), self.census());
        for (node, score) in nodes.iter().zip(scores) {
            for (weight, peers) in preferred(task) {
                let peers = census.around(cluster, peers, cluster.node(*node)).unwrap_or(0);
                *score = score.saturating_add(weight.saturating_mul(POINT).saturating_mul(peers as i32));
            }
        }
        Ok(())
    }
}
