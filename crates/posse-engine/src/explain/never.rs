//! Finds the gangs that would not fit even an empty cluster, for which no wait would help.

use foldhash::HashMap;
use posse_input::{advice, printable};
use posse_model::cluster::Cluster;
use posse_model::{Effect, Name, Needs, NodeSet, Requirement, Taint};

use crate::api::{Outcome, Reason};
use crate::index::{ShapeId, Shapes};
use crate::search::Request;
use crate::search::demand::Demand;
use crate::search::limits::LimitedSearch;
use crate::state::Nodes;
use crate::trial::Trial;

const MAX_NAME_BYTES: usize = 48;

/// The cluster with no tasks. Lifting them all in a trial would cost far more than a copy, and outdate every view.
pub(super) struct EmptyCluster {
    as_it_is: ClusterCopy,
    /// A cordon will end, so a gang that only cordons keep out does not wait in vain. `None` if no node has one.
    without_cordons: Option<ClusterCopy>,
}

struct ClusterCopy {
    nodes: Nodes,
    shapes: Shapes,
    /// The copy of each real shape.
    copies: HashMap<ShapeId, ShapeId>,
    /// The nodes that are cordoned in the real cluster, and not here. No filter has judged them.
    uncordoned: NodeSet,
}

impl EmptyCluster {
    pub(super) fn like(nodes: &Nodes) -> Self {
        let cordoned = nodes.store.nodes().without(nodes.store.uncordoned());
        let without_cordons = (!cordoned.is_empty()).then(|| ClusterCopy::of(nodes, cordoned));
        Self { as_it_is: ClusterCopy::of(nodes, NodeSet::new()), without_cordons }
    }

    /// Why the empty cluster does not hold a demand whose verdicts are in. `None` if it does, or might.
    pub(super) fn obstacle(&mut self, trial: &mut Trial<'_>, request: Request<'_>) -> Option<Reason> {
        let obstacle = self.as_it_is.obstacle(trial, request)?;
        self.without_cordons
            .as_mut()
            .is_none_or(|copy| copy.obstacle(trial, request).is_some())
            .then_some(obstacle)
    }
}

impl ClusterCopy {
    fn of(nodes: &Nodes, uncordoned: NodeSet) -> Self {
        Self {
            nodes: nodes.emptied(&uncordoned),
            shapes: Shapes::default(),
            copies: HashMap::default(),
            uncordoned,
        }
    }

    fn obstacle(&mut self, trial: &mut Trial<'_>, request: Request<'_>) -> Option<Reason> {
        let mut demand = request.demand.clone();
        for part in &mut demand.parts {
            let copy = || {
                let copy = self.shapes.copy_for_empty_nodes(trial.shapes, part.shape, &trial.nodes);
                let shape = &mut self.shapes[copy];
                shape.eligible.union_with(&accepting(
                    &self.nodes.store,
                    shape.task.needs(),
                    &self.uncordoned,
                ));
                copy
            };
            part.shape = *self.copies.entry(part.shape).or_insert_with(copy);
        }
        let mut trial = trial.elsewhere(&mut self.nodes, &mut self.shapes);
        let hint = spelling_hint(&trial, &demand);
        let mut search = LimitedSearch::new(&mut trial, Request { demand: &demand, ..request }, None);
        let shortage = search.run().err()?;
        match search.explain(Err(&shortage), false).0.outcome {
            Outcome::Waits(Reason::NoRoom(mut shortfall)) if !shortfall.gave_up => {
                (shortfall.is_never, shortfall.hint) = (true, hint);
                Some(Reason::NoRoom(shortfall))
            }
            Outcome::Waits(reason @ Reason::NoDomain { .. }) => Some(reason),
            _ => None,
        }
    }
}

/// Those of these nodes whose labels and taints allow a task.
fn accepting(cluster: &Cluster, needs: &Needs, nodes: &NodeSet) -> NodeSet {
    let meeting = |nodes: &NodeSet, term: &[Requirement]| {
        term.iter().fold(nodes.clone(), |left, next| cluster.matching(next, &left))
    };
    let selected = meeting(nodes, needs.selector());
    let mut matched = if needs.affinity_terms().is_empty() { selected.clone() } else { NodeSet::new() };
    needs
        .affinity_terms()
        .iter()
        .filter(|term| !term.is_empty())
        .for_each(|term| matched.union_with(&meeting(&selected, term)));
    let repels = |taint: &Taint| {
        taint.effect() != Effect::PreferNoSchedule
            && !needs.tolerations().iter().any(|toleration| toleration.tolerates(taint))
    };
    matched.iter().filter(|node| !cluster.node(*node).taints().iter().any(repels)).collect()
}

/// For the first resource that the gang asks for and that no node has ever had.
fn spelling_hint(trial: &Trial<'_>, demand: &Demand) -> Option<String> {
    let store = &trial.nodes.store;
    let mut asked =
        demand.parts.iter().flat_map(|part| trial.shapes[part.shape].task.needs().requests().iter());
    let (unknown, _) = asked.find(|(name, _)| store.resource(name).is_none())?;
    let known: Vec<Name> = store.resource_names();
    let advice = (!known.is_empty()).then(|| advice(unknown, &known))?;
    Some(format!(
        "no node has `{}`; {}",
        printable(unknown, MAX_NAME_BYTES),
        printable(&advice, 2 * MAX_NAME_BYTES)
    ))
}
