use std::collections::BTreeMap;

use posse::plugin::{Cluster, NodeId};
use posse::{Name, Total};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Amounts, count_by_gang};

/// A node, and what is on it.
#[derive(Serialize, JsonSchema)]
pub struct Node {
    name: Name,
    resources: Amounts,
    /// What its tasks ask for, with those that drain and those that it is promised to.
    allocated: Amounts,
    labels: BTreeMap<Name, Name>,
    taints: Vec<String>,
    cordoned: bool,
    /// False while its lease is late, or its agent runs tasks that it should not.
    ready: bool,
    /// How many tasks each gang has here. A foreign task counts as a gang of its own.
    gangs: BTreeMap<Name, usize>,
}

impl Node {
    /// One of the cluster's nodes.
    pub fn of(cluster: &Cluster, id: NodeId) -> Self {
        let (node, tasks) = (cluster.node(id), cluster.tasks_on(id));
        let mut allocated: BTreeMap<&Name, u128> = BTreeMap::new();
        for (name, amount) in tasks.iter().flat_map(|task| task.uses().iter()) {
            *allocated.entry(name).or_default() += Total::from(amount).thousandths();
        }
        Self {
            name: node.name().clone(),
            resources: node
                .resources()
                .iter()
                .map(|(name, amount)| (name.clone(), amount.to_string()))
                .collect(),
            allocated: allocated
                .into_iter()
                .map(|(name, sum)| (name.clone(), Total::from_thousandths(sum).to_string()))
                .collect(),
            labels: node.labels().iter().map(|(key, value)| (key.clone(), value.clone())).collect(),
            taints: node.taints().iter().map(ToString::to_string).collect(),
            cordoned: node.is_cordoned(),
            ready: node.is_ready(),
            gangs: count_by_gang(tasks),
        }
    }
}
