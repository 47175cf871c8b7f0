//! Every node in a few bytes, for the dashboard's map.

use std::collections::BTreeMap;

use foldhash::HashMap;
use posse::plugin::{Cluster, NodeId};
use posse::{Name, Total};
use serde::Serialize;

use crate::params::Params;
use crate::problem::Answer;
use crate::site::Runtime;

#[derive(Serialize)]
struct Map {
    levels: Vec<Name>,
    resources: Vec<Name>,
    /// The one that the figures are of.
    resource: Name,
    capacity: Total,
    used: Total,
    gangs: Vec<Name>,
    domains: Vec<Domain>,
}

#[derive(Serialize)]
struct Domain {
    /// Its value on each level, as far as its nodes have them.
    path: Vec<Name>,
    nodes: Vec<Cell>,
}

/// Its name, the percentage in use if it has the resource, the gang with its largest task, and its flags.
type Cell = (Name, Option<u8>, Option<usize>, u8);

const IS_CLOSED: u8 = 1;
const IS_FOUND: u8 = 2;

pub(crate) async fn map(runtime: Runtime, params: Params) -> Answer {
    let text = runtime.read_large(move |posse| {
        let map = draw(&posse.cluster().wait()?, &params);
        Ok(serde_json::value::to_raw_value(&map).unwrap_or_default())
    });
    runtime.tell(text.await?).await
}

fn draw(cluster: &Cluster, params: &Params) -> Map {
    let mut members: BTreeMap<Vec<&Name>, Vec<NodeId>> = BTreeMap::new();
    let (mut resources, mut devices, mut last) = (std::collections::BTreeSet::new(), None, None);
    for id in cluster.nodes().iter() {
        let node = cluster.node(id);
        members
            .entry(cluster.levels().iter().map_while(|level| node.labels().get(level)).collect())
            .or_default()
            .push(id);
        if last.replace(node.resources()) != Some(node.resources()) {
            resources.extend(node.resources().iter().map(|(name, _)| name));
            devices = devices.or(node.resources().devices().map(|(name, _)| name));
        }
    }
    let named = |wanted: &str| resources.iter().copied().find(|name| *name == wanted);
    let resource =
        params.text("resource").and_then(named).or(devices).or(named("cpu")).or(resources.first().copied());
    let resource = resource.cloned().unwrap_or_default();

    let (column, matches, is_search) =
        (cluster.column(&resource), params.search(), params.text("search").is_some());
    let (mut gangs, mut places, mut sums) = (Vec::new(), HashMap::<&Name, usize>::default(), [0_u128; 2]);
    let mut cell = |id: NodeId| -> Cell {
        let (node, tasks) = (cluster.node(id), cluster.tasks_on(id));
        let [capacity, free] = [column.capacity(id), column.free(id)].map(|of| Total::from(of).thousandths());
        sums = [sums[0] + capacity, sums[1] + capacity - free];
        let largest = tasks.iter().max_by_key(|task| task.uses().get(&resource));
        let gang = largest.map(|task| task.gang().name()).map(|gang| {
            *places.entry(gang).or_insert_with(|| {
                gangs.push(gang.clone());
                gangs.len() - 1
            })
        });
        let is_found = is_search
            && (matches(node.name())
                || cluster
                    .levels()
                    .iter()
                    .filter_map(|level| node.labels().get(level))
                    .any(|domain| matches(domain))
                || tasks.iter().any(|task| matches(task.gang().name()) || matches(task.gang().queue())));
        let is_closed = !node.takes_tasks() || !node.taints().is_empty();
        let percent = (capacity > 0).then(|| ((capacity - free) * 100).div_ceil(capacity) as u8);
        (node.name().clone(), percent, gang, u8::from(is_closed) * IS_CLOSED + u8::from(is_found) * IS_FOUND)
    };
    let domain = |(path, nodes): (Vec<&Name>, Vec<NodeId>)| Domain {
        path: path.into_iter().cloned().collect(),
        nodes: nodes.into_iter().map(&mut cell).collect(),
    };
    let domains = members.into_iter().map(domain).collect();
    let [capacity, used] = sums.map(Total::from_thousandths);
    Map {
        levels: cluster.levels().to_vec(),
        resources: resources.into_iter().cloned().collect(),
        resource,
        capacity,
        used,
        gangs,
        domains,
    }
}
