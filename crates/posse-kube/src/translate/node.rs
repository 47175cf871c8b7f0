//! A Node as posse's node.

use posse::{Labels, Name, Node, NodeTemplate, Serviced, Window};

use crate::objects::{self, Amounts, NODE_NAME, parse_time};
use crate::plugins::{ATTACH_LIMIT, OVERUSED, UNSCHEDULABLE};
use crate::world::World;

/// A label that all nodes agree on.
pub(super) const CLUSTER: &str = "posse.dev/cluster";

/// The key of the taint that keeps other schedulers off a node while it is cleared. Its value names the scheduler.
pub(crate) const CLEARING: &str = "posse.dev/clearing";

pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
/// The kubelet's default.
const PODS_PER_NODE: u32 = 110;

const MAINTENANCE: &str = "posse.dev/maintenance";

/// The window in a node's annotation, or what is wrong with that.
pub(crate) fn window(object: &objects::Node) -> Result<Option<Window>, String> {
    let Some(text) = object.metadata.annotations.get(MAINTENANCE) else { return Ok(None) };
    let times =
        text.split_once('/').and_then(|(from, until)| parse_time(from.trim()).zip(parse_time(until.trim())));
    match times {
        Some((from, until)) if from < until => {
            Ok(Some(Window::new(Serviced::node(&object.metadata.name), from, until)))
        }
        Some(_) => Err(format!("annotation {MAINTENANCE}: the second time has to be after the first")),
        None => Err(format!(
            "annotation {MAINTENANCE}: expected two times, as in 2027-03-02T08:00:00Z/2027-03-02T12:00:00Z"
        )),
    }
}

/// A node template whose nodes have what every node here has.
pub(crate) fn template(stated: NodeTemplate) -> NodeTemplate {
    let base = Node::new("template").label(CLUSTER, "").resource("pods", PODS_PER_NODE);
    stated.based_on(base).name_label(NODE_NAME).name_label(HOSTNAME)
}

/// The labels that a node selector can read of a node.
pub(crate) fn labels(name: &Name, world: &World) -> Option<Labels> {
    let own = world.nodes.get(name)?.metadata.labels.iter().map(|(key, value)| (key.as_str(), value));
    Some(own.chain([(NODE_NAME, name)]).collect())
}

pub(crate) fn is_own_taint(taint: &objects::Taint, world: &World) -> bool {
    taint.key == CLEARING && world.scheduler_names.contains(&taint.value)
}

pub(crate) fn is_overused(object: &objects::Node, used: &Amounts) -> bool {
    used.iter().any(|(resource, amount)| amount > object.status.allocatable.get(resource))
}

/// A node that posse cordons is no part of the queues' totals, but nothing can tolerate that. So `may_cordon`
/// is false while some pod would.
pub(crate) fn translate(object: &objects::Node, used: &Amounts, world: &World, may_cordon: bool) -> Node {
    let (name, allocatable) = (&object.metadata.name, &object.status.allocatable);
    let mut node = Node::new(name).cordoned(object.spec.unschedulable && may_cordon);
    for (key, value) in object.metadata.labels.iter().chain(world.topology.labels_of(&object.metadata)) {
        node = node.label(key, value);
    }
    node = node.label(NODE_NAME, name).label(CLUSTER, "");
    for (driver, limit) in world.csi_nodes.get(name).into_iter().flat_map(|node| node.spec.limits()) {
        node = node.label(format!("{ATTACH_LIMIT}{driver}"), limit.to_string());
    }
    if object.spec.unschedulable {
        node = node.label(UNSCHEDULABLE, "");
    }
    node = allocatable.iter().fold(node, |node, (resource, amount)| node.resource(resource, amount));
    // posse puts nothing on an overfull node, but Kubernetes only keeps off the pods that ask for that resource.
    for (resource, amount) in used.iter().filter(|(resource, amount)| *amount > allocatable.get(resource)) {
        node = node.resource(resource, amount).label(format!("{OVERUSED}{resource}"), "");
    }
    for taint in object.spec.taints.iter().filter(|taint| !is_own_taint(taint, world)) {
        node = node.taint(format!("{}={}:{}", taint.key, taint.value, taint.effect).as_str());
    }
    // The node controller adds the same taints, a little later.
    match object.status.ready.as_deref() {
        Some("False") => node.taint("node.kubernetes.io/not-ready:NoSchedule"),
        Some("Unknown") => node.taint("node.kubernetes.io/unreachable:NoSchedule"),
        _ => node,
    }
}
