//! Nodes that a filter calls "not now". The search guesses which victims are why, and the filter is then asked.

use foldhash::HashMap;
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::{NodeId, NodeSet};

use super::VictimSearch;
use super::units::Victims;
use crate::index::{FILTERS, SECOND_STAGE};
use crate::plugins::PluginId;
use crate::search::demand::Demand;

impl VictimSearch<'_> {
    /// For each node that a filter calls "not now", the victims that may be why: each in turn, and at last all.
    pub(super) fn keys(&self, victims: &Victims, demand: &Demand) -> HashMap<NodeId, Vec<u32>> {
        let doubtful = self.stage.doubtful_nodes(demand);
        let mut keys: HashMap<NodeId, Vec<u32>> = HashMap::default();
        for (victim, at) in victims.list.iter().zip(0..).take_while(|_| !doubtful.is_empty()) {
            for node in
                victim.tasks.iter().map(|task| Seat::of(task).node).filter(|node| doubtful.contains(*node))
            {
                let key = keys.entry(node).or_default();
                key.extend(Some(at).filter(|at| key.last() != Some(at)));
            }
        }
        keys.retain(|node, key| {
            key.sort_by_key(|victim| victims[*victim].cost);
            let tries = self.tries.get(node).map_or(0, |tries| *tries as usize);
            if let Some(one) = key.get(tries) {
                *key = vec![*one];
                return true;
            }
            tries == key.len() && tries > 1
        });
        keys
    }

    pub(super) fn doubts(
        &self,
        tasks: &[PlacedTask],
        demand: &Demand,
    ) -> Vec<(PluginId, PlacedTask, NodeSet)> {
        let (shapes, mut doubts) = (&*self.stage.shapes, Vec::new());
        for part in &demand.parts {
            let own = || tasks.iter().filter(|task| Seat::of(task).key.role == part.role);
            for id in shapes[part.shape].stages[FILTERS..].iter().flatten() {
                let entry = &shapes.cache[*id];
                let mut nodes: NodeSet = own().map(|task| Seat::of(task).node).collect();
                // A second-stage filter has not seen the nodes that another filter refused.
                let unseen = match shapes[part.shape].stages[SECOND_STAGE].contains(id) {
                    true => nodes.without(&entry.judged).without(&shapes[part.shape].eligible),
                    false => NodeSet::new(),
                };
                nodes.intersect_with(entry.verdicts.refused());
                nodes.union_with(&unseen);
                doubts.extend(
                    own()
                        .find(|task| nodes.contains(Seat::of(task).node))
                        .map(|task| (entry.plugin, task.clone(), nodes)),
                );
            }
        }
        doubts
    }
}
