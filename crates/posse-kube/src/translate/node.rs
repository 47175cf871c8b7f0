//! A Node as posse's node.

use posse::Node;

use super::topology::Topology;
use crate::objects::{self, Amounts, NODE_NAME};
use crate::plugins::{OVERUSED, UNSCHEDULABLE};

/// A label that all nodes agree on.
pub(super) const CLUSTER: &str = "posse.dev/cluster";

pub(crate) fn is_overused(object: &objects::Node, used: &Amounts) -> bool {
    used.iter().any(|(resource, amount)| amount > object.status.allocatable.get(resource))
}

/// A node that posse cordons is no part of the queues' totals, but nothing can tolerate that. So `may_cordon`
/// is false while some pod would.
pub(crate) fn translate(
    object: &objects::Node,
    used: &Amounts,
    topology: &Topology,
    may_cordon: bool,
) -> Node {
    let (name, allocatable) = (&object.metadata.name, &object.status.allocatable);
    let mut node = Node::new(name).cordoned(object.spec.unschedulable && may_cordon);
    for (key, value) in object.metadata.labels.iter().chain(topology.labels_of(&object.metadata)) {
        node = node.label(key, value);
    }
    node = node.label(NODE_NAME, name).label(CLUSTER, "");
    if object.spec.unschedulable {
        node = node.label(UNSCHEDULABLE, "");
    }
    node = allocatable.iter().fold(node, |node, (resource, amount)| node.resource(resource, amount));
    // posse puts nothing on an overfull node, but Kubernetes only keeps off the pods that ask for that resource.
    for (resource, amount) in used.iter().filter(|(resource, amount)| *amount > allocatable.get(resource)) {
        node = node.resource(resource, amount).label(format!("{OVERUSED}{resource}"), "");
    }
    for taint in &object.spec.taints {
        node = node.taint(format!("{}={}:{}", taint.key, taint.value, taint.effect).as_str());
    }
    // The node controller adds the same taints, a little later.
    match object.status.ready.as_deref() {
        Some("False") => node.taint("node.kubernetes.io/not-ready:NoSchedule"),
        Some("Unknown") => node.taint("node.kubernetes.io/unreachable:NoSchedule"),
        _ => node,
    }
}
