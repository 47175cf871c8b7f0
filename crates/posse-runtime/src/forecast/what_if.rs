//! A forecast after some changes, beside the one without them.

use std::sync::Arc;

use posse_engine::api::{Change, Comparison, Forecast};
use posse_engine::{Premises, prepare_changes};
use posse_model::cluster::Cluster;
use posse_model::config::Config;
use posse_model::{Invalid, Name, Node, Time};

use super::Moment;
use crate::error::refused;
use crate::{Error, Result};

/// A question adds at most so many nodes like others.
const MAX_ADDED_NODES: u32 = 100_000;

/// Other queues' guarantees may take new nodes first. The search for the fewest nodes allows for so many.
const NODES_FOR_GUARANTEES: u32 = 4096;

/// A question for [`Posse::what_if`](crate::Posse::what_if). Nothing in it reaches the real cluster.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WhatIf {
    changes: Vec<Change>,
    config: Option<Config>,
    more_nodes: Vec<(Name, u32)>,
    goal: Option<Goal>,
}

#[derive(Clone, Debug)]
struct Goal {
    gang: Name,
    like: Name,
    by: Time,
}

impl WhatIf {
    /// One that changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds changes, which apply as one batch.
    pub fn changes(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.changes.extend(changes);
        self
    }

    /// Replaces the configuration, as [`Builder::restore`](crate::Builder::restore) does with another one.
    pub fn config(self, config: Config) -> Self {
        Self { config: Some(config), ..self }
    }

    /// Adds nodes that have this one's resources, labels and taints, and so are in its domain.
    pub fn nodes_like(mut self, node: impl Into<Name>, count: u32) -> Self {
        self.more_nodes.push((node.into(), count));
        self
    }

    /// Also adds the fewest nodes like `like` with which a gang starts by a time, and says how many those are.
    pub fn nodes_for(self, gang: impl Into<Name>, like: impl Into<Name>, by: Time) -> Self {
        Self { goal: Some(Goal { gang: gang.into(), like: like.into(), by }), ..self }
    }

    pub(crate) async fn answer(mut self, mut moment: Moment, cluster: Cluster) -> Result<Comparison> {
        let mut twins = Twins { cluster, made: 0 };
        for (node, count) in &self.more_nodes {
            let added = twins.of(node, *count)?;
            self.changes.extend(added);
            twins.made += count;
        }
        prepare_changes(&mut self.changes, |_| {}).map_err(refused)?;
        // Both copies have a round at once, so that they differ by the changes alone.
        Arc::make_mut(&mut moment.saved).unsettle();
        let mut after = self.forecast(&moment, Vec::new(), None).await?;
        let mut nodes_needed = None;
        if let Some(goal) = &self.goal {
            nodes_needed = self.fewest_nodes(&moment, &twins, goal, &after).await?;
            if let Some(count @ 1..) = nodes_needed {
                after = self.forecast(&moment, twins.of(&goal.like, count)?, None).await?;
            }
        }
        let mut comparison = Comparison::of(moment.forecast(Premises::default(), None).await?, after);
        comparison.nodes_needed = nodes_needed;
        Ok(comparison)
    }

    async fn forecast(&self, moment: &Moment, nodes: Vec<Change>, goal: Option<&Goal>) -> Result<Forecast> {
        let changes = self.changes.iter().cloned().chain(nodes).collect();
        let goal = goal.map(|goal| (goal.gang.clone(), goal.by));
        moment.clone().forecast(Premises { changes, goal, ..Premises::default() }, self.config.clone()).await
    }

    /// Doubles the number until it is enough, and then halves the gap to the last that was not.
    async fn fewest_nodes(
        &self,
        moment: &Moment,
        twins: &Twins,
        goal: &Goal,
        with_none: &Forecast,
    ) -> Result<Option<u32>> {
        let refuse = |invalid: Invalid| Error::invalid(goal.gang.clone(), invalid);
        twins.of(&goal.like, 0).map(drop)?;
        if with_none.gang(&goal.gang).is_none() {
            let waiting = with_none.gangs.iter().map(|expected| &expected.gang);
            return Err(refuse(Invalid::unknown("waiting gang", &goal.gang, waiting)));
        }
        if goal.by < with_none.time {
            return Err(refuse(Invalid::new("it has passed").under("by")));
        }
        let is_in_time = |forecast: &Forecast| {
            forecast
                .gang(&goal.gang)
                .and_then(|expected| expected.start)
                .is_some_and(|start| start <= goal.by)
        };
        if is_in_time(with_none) {
            return Ok(Some(0));
        }
        // With as many nodes as tasks, each waiting task could have its own.
        let tasks = with_none.gangs.iter().fold(0, |sum: u32, expected| sum.saturating_add(expected.tasks));
        let most = tasks.saturating_add(NODES_FOR_GUARANTEES).min(MAX_ADDED_NODES - twins.made);
        let (mut too_few, mut enough) = (0, None);
        loop {
            let count = match enough {
                None if too_few >= most => return Ok(None),
                None => (2 * too_few).clamp(1, most),
                Some(enough) if enough == too_few + 1 => return Ok(Some(enough)),
                Some(enough) => u32::midpoint(too_few, enough),
            };
            if is_in_time(&self.forecast(moment, twins.of(&goal.like, count)?, Some(goal)).await?) {
                enough = Some(count);
            } else {
                too_few = count;
            }
        }
    }
}

/// Makes nodes that are like those of a cluster.
struct Twins {
    cluster: Cluster,
    /// How many are part of the question already.
    made: u32,
}

impl Twins {
    fn of(&self, name: &Name, count: u32) -> Result<Vec<Change>> {
        let refuse = |invalid| Error::invalid(name.clone(), invalid);
        let names = || self.cluster.nodes().iter().map(|node| self.cluster.node(node).name());
        let found = self.cluster.find(name).ok_or_else(|| refuse(Invalid::unknown("node", name, names())))?;
        if count > MAX_ADDED_NODES - self.made {
            return Err(refuse(Invalid::new(format!(
                "a what-if adds at most {MAX_ADDED_NODES} nodes like others"
            ))));
        }
        let node = self.cluster.node(found);
        // A label that holds the node's name, such as its host name, tells one node from another.
        let naming: Vec<&Name> =
            node.labels().iter().filter(|(_, value)| *value == name).map(|(key, _)| key).collect();
        let twin = |number: u32| {
            let own = Name::from(format!("what-if.{number}"));
            let twin = node.clone().renamed(&own).cordoned(false).ready(true);
            Change::upsert_node(naming.iter().fold(twin, |twin: Node, key| twin.label(*key, &own)))
        };
        Ok((self.made..self.made + count).map(twin).collect())
    }
}
