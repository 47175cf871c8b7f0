//! Other schedulers' pods that have been nominated for a node. Each holds its room against pods of no higher priority.
//!
//! While no pod of ours outranks one, it is a foreign task there. Otherwise its node is closed to those that do not.

use std::collections::BTreeMap;

use posse::Name;

use super::agenda::Agenda;

#[derive(Default)]
pub(super) struct Nominees(BTreeMap<Name, Nominee>);

struct Nominee {
    node: Name,
    priority: i32,
    is_outranked: bool,
}

impl Nominees {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if the pod is no nominee.
    pub(super) fn follow(&mut self, pod: &Name, nomination: Option<(&Name, i32)>, agenda: &mut Agenda) {
        if self.0.get(pod).map(|nominee| (&nominee.node, nominee.priority)) != nomination {
            agenda
                .dirty
                .nodes
                .extend(self.0.remove(pod).filter(|old| old.is_outranked).map(|old| (old.node, true)));
            self.0.extend(nomination.map(|(node, priority)| {
                (pod.clone(), Nominee { node: node.clone(), priority, is_outranked: false })
            }));
        }
    }

    /// `highest` is the priority of our first waiting pod.
    pub(super) fn rank(&mut self, highest: Option<i32>, agenda: &mut Agenda) {
        for (pod, nominee) in &mut self.0 {
            let is_outranked = highest > Some(nominee.priority);
            if std::mem::replace(&mut nominee.is_outranked, is_outranked) != is_outranked {
                agenda.dirty.nodes.insert(nominee.node.clone(), true);
                agenda.dirty.pods.insert(pod.clone());
            }
        }
    }

    /// The node on which a pod counts as a foreign task.
    pub(super) fn held_node(&self, pod: &str) -> Option<&Name> {
        self.0.get(pod).filter(|nominee| !nominee.is_outranked).map(|nominee| &nominee.node)
    }

    /// The priority up to which a node is closed.
    pub(super) fn closure(&self, node: &Name) -> Option<i32> {
        self.0
            .values()
            .filter(|nominee| nominee.is_outranked && nominee.node == *node)
            .map(|nominee| nominee.priority)
            .max()
    }
}
