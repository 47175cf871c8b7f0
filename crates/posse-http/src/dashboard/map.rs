//! Every node in a few bytes, for the dashboard's map and its figures of room.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use posse::plugin::{Cluster, NodeId};
use posse::{Name, PlacedTask, Seconds, TaskInfo};
use posse_engine::api::Occupancy;
use posse_wire::views::seconds;
use serde::Serialize;

use super::in_units;
use crate::params::Params;
use crate::problem::Answer;
use crate::search::Search;
use crate::site::Runtime;

/// A node names the gangs that hold the most of it, and no more than so many.
const MOST_GANGS_ON_A_NODE: usize = 8;

#[derive(Serialize)]
struct Map {
    now: Seconds,
    levels: Vec<Name>,
    resources: Vec<Name>,
    /// The one that the figures are of.
    resource: Name,
    held: Held,
    gangs: Vec<Name>,
    domains: Vec<Domain>,
}

/// What the tasks on all nodes hold. Nothing is counted twice.
#[derive(Default, Serialize)]
struct Held {
    running: f64,
    /// The promised room that is idle. Tasks that drain may still hold more of it.
    promised: f64,
    draining: f64,
    foreign: f64,
}

#[derive(Serialize)]
struct Domain {
    /// Its value on each level, as far as its nodes have them.
    path: Vec<Name>,
    nodes: Vec<Cell>,
}

/// A node's name, its capacity, what is free, its flags, and its gangs: each as a place in `gangs`, with what it holds.
type Cell = (Name, f64, f64, u8, Vec<(usize, f64)>);

const IS_CLOSED: u8 = 1;
const IS_TAINTED: u8 = 2;
const IS_FOUND: u8 = 4;
const IS_OVERFULL: u8 = 8;
const IS_RESERVED: u8 = 16;
const IS_DRAINING: u8 = 32;

pub(super) async fn map(runtime: Runtime, params: Params) -> Answer {
    let text = runtime.read_large(move |posse| {
        let (search, occupancy) = (Search::with_queues(&params, posse)?, posse.occupancy().wait()?);
        let map = draw(&occupancy, params.text("resource"), search.as_ref());
        Ok(serde_json::value::to_raw_value(&map).unwrap_or_default())
    });
    runtime.tell(text.await?).await
}

fn draw(occupancy: &Occupancy, resource: Option<&str>, search: Option<&Search>) -> Map {
    let cluster = &occupancy.cluster;
    let mut members: BTreeMap<Vec<&Name>, Vec<NodeId>> = BTreeMap::new();
    for id in cluster.nodes().iter() {
        let labels = cluster.node(id).labels();
        members
            .entry(cluster.levels().iter().map_while(|level| labels.get(level)).collect())
            .or_default()
            .push(id);
    }
    let (resources, resource) = choose_resource(cluster, resource);
    let mut cells = Cells::new(occupancy, &resource, search);
    let domain = |(path, nodes): (Vec<&Name>, Vec<NodeId>)| Domain {
        path: path.into_iter().cloned().collect(),
        nodes: nodes.into_iter().map(|id| cells.of(id)).collect(),
    };
    let domains = members.into_iter().map(domain).collect();
    let Cells { held, gangs, .. } = cells;
    Map {
        now: seconds(occupancy.time),
        levels: cluster.levels().to_vec(),
        resources,
        resource,
        held,
        gangs,
        domains,
    }
}

/// All that the nodes have, and the one that is asked for. Failing that, it is the GPUs or else the CPU.
fn choose_resource(cluster: &Cluster, wanted: Option<&str>) -> (Vec<Name>, Name) {
    let (mut all, mut devices, mut last) = (BTreeSet::new(), None, None);
    for resources in cluster.nodes().iter().map(|id| cluster.node(id).resources()) {
        if last.replace(resources) != Some(resources) {
            all.extend(resources.iter().map(|(name, _)| name));
            devices = devices.or(resources.devices().map(|(name, _)| name));
        }
    }
    let named = |wanted: &str| all.iter().copied().find(|name| *name == wanted);
    let chosen = wanted.and_then(named).or(devices).or(named("cpu")).or(all.first().copied());
    (all.iter().copied().cloned().collect(), chosen.cloned().unwrap_or_default())
}

/// Makes the cells, and sums up what they have in common.
struct Cells<'a> {
    occupancy: &'a Occupancy,
    resource: &'a Name,
    search: Option<&'a Search>,
    draining: HashSet<*const TaskInfo>,
    promised: HashSet<*const TaskInfo>,
    reserved: HashSet<NodeId>,
    held: Held,
    gangs: Vec<Name>,
    places: HashMap<&'a Name, usize>,
}

/// Clones of a placed task have one address.
fn address(task: &PlacedTask) -> *const TaskInfo {
    &raw const **task
}

impl<'a> Cells<'a> {
    fn new(occupancy: &'a Occupancy, resource: &'a Name, search: Option<&'a Search>) -> Self {
        Self {
            occupancy,
            resource,
            search,
            draining: occupancy.draining.iter().map(address).collect(),
            promised: occupancy.promised.iter().map(address).collect(),
            reserved: occupancy.reservations.iter().flat_map(|room| &room.nodes).copied().collect(),
            held: Held::default(),
            gangs: Vec::new(),
            places: HashMap::default(),
        }
    }

    fn of(&mut self, id: NodeId) -> Cell {
        let cluster = &self.occupancy.cluster;
        let (node, mut by_gang) = (cluster.node(id), BTreeMap::<&Name, f64>::new());
        let (mut present, mut promised, mut is_draining) = (0_i128, None, false);
        for task in cluster.tasks_on(id) {
            let amount = task.uses().get(self.resource);
            if self.promised.contains(&address(task)) {
                *promised.get_or_insert(0) += i128::from(amount.thousandths());
                continue;
            }
            let drains = self.draining.contains(&address(task));
            let sum = match (drains, task.is_foreign()) {
                (true, _) => &mut self.held.draining,
                (false, true) => &mut self.held.foreign,
                (false, false) => &mut self.held.running,
            };
            *sum += in_units(amount);
            is_draining |= drains;
            present += i128::from(amount.thousandths());
            *by_gang.entry(task.gang().name()).or_default() += in_units(amount);
        }
        let mut by_gang: Vec<_> = by_gang.into_iter().filter(|(_, amount)| *amount > 0.0).collect();
        by_gang.sort_by(|a, b| b.1.total_cmp(&a.1));
        let gangs =
            by_gang.into_iter().take(MOST_GANGS_ON_A_NODE).map(|(gang, amount)| (self.place(gang), amount));
        let gangs = gangs.collect();

        let capacity = node.resources().get(self.resource);
        let flags = [
            (IS_CLOSED, !node.takes_tasks() || self.occupancy.in_maintenance.contains(id)),
            (IS_TAINTED, node.taints().iter().any(|taint| taint.effect() != posse::Effect::PreferNoSchedule)),
            (IS_FOUND, self.search.is_some_and(|search| search.finds_on_map(cluster, id))),
            // A promised task stands in the room of those that drain, which is no fault of the node.
            (IS_OVERFULL, self.occupancy.overfull.contains(id) && promised.is_none()),
            (IS_RESERVED, self.reserved.contains(&id)),
            (IS_DRAINING, is_draining),
        ];
        let flags = flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum();
        let idle = (i128::from(capacity.thousandths()) - present).max(0);
        let promised_idle = promised.unwrap_or(0).min(idle);
        self.held.promised += promised_idle as f64 / 1000.0;
        let free = (idle - promised_idle) as f64 / 1000.0;
        (node.name().clone(), in_units(capacity), free, flags, gangs)
    }

    fn place(&mut self, gang: &'a Name) -> usize {
        *self.places.entry(gang).or_insert_with(|| {
            self.gangs.push(gang.clone());
            self.gangs.len() - 1
        })
    }
}
