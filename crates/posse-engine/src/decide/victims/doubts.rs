//! Nodes that a filter calls "not now". The search guesses which victims are why, and the filter is then asked.

use foldhash::HashMap;
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::{NodeId, NodeSet};

use super::units::Victims;
use crate::decide::Seeker;
use crate::index::{FILTERS, SECOND_STAGE, Shapes};
use crate::search::demand::Demand;
use crate::state::Doubt;
use crate::trial::Trial;

/// For each node that a filter calls "not now", the victims that have to go before it counts as open.
pub(crate) type Suspects = HashMap<NodeId, Vec<u32>>;

/// The nodes that some filter calls "not now", and none "never".
pub(crate) fn doubtful_nodes(trial: &Trial<'_>, demand: &Demand) -> NodeSet {
    let mut doubtful = NodeSet::new();
    for shape in demand.parts.iter().map(|part| part.shape) {
        let hopeful = trial.shapes.hopeful_nodes(shape, &trial.nodes);
        doubtful.union_with(&hopeful.without(&trial.shapes[shape].eligible));
    }
    doubtful
}

/// Each try suspects the next victim on a node alone, cheapest first. The last suspects them all.
pub(super) fn suspects(trial: &Trial<'_>, seeker: &Seeker<'_>, victims: &Victims) -> Suspects {
    let (doubtful, mut suspects) = (doubtful_nodes(trial, seeker.demand), Suspects::default());
    if doubtful.is_empty() {
        return suspects;
    }
    for (victim, at) in victims.list.iter().zip(0..) {
        for node in
            victim.tasks.iter().map(|task| Seat::of(task).node).filter(|node| doubtful.contains(*node))
        {
            let on_node = suspects.entry(node).or_default();
            if on_node.last() != Some(&at) {
                on_node.push(at);
            }
        }
    }
    suspects.retain(|node, on_node| {
        on_node.sort_by_key(|victim| victims[*victim].cost);
        let tries =
            seeker.refusals.and_then(|refusals| refusals.tries.get(node)).map_or(0, |tries| *tries as usize);
        if let Some(one) = on_node.get(tries) {
            *on_node = vec![*one];
            return true;
        }
        tries == on_node.len() && tries > 1
    });
    suspects
}

pub(super) fn doubts(shapes: &Shapes, tasks: &[PlacedTask], demand: &Demand) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    for part in &demand.parts {
        let shape = &shapes[part.shape];
        let own = || tasks.iter().filter(|task| Seat::of(task).key.role == part.role);
        for id in shape.stages[FILTERS..].iter().flatten() {
            let cached = &shapes.cache[*id];
            let mut nodes: NodeSet = own().map(|task| Seat::of(task).node).collect();
            // A second-stage filter has not seen the nodes that another filter refused.
            let unseen = match shape.stages[SECOND_STAGE].contains(id) {
                true => nodes.without(&cached.judged).without(&shape.eligible),
                false => NodeSet::new(),
            };
            nodes.intersect_with(cached.verdicts.refused());
            nodes.union_with(&unseen);
            if let Some(task) = own().find(|task| nodes.contains(Seat::of(task).node)) {
                doubts.push(Doubt { filter: cached.plugin, task: task.clone(), nodes });
            }
        }
    }
    doubts
}
