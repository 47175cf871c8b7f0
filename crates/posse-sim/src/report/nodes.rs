//! Which domains each node was in, and when. A `label` event can move a node, and must not change its past.

use std::collections::HashMap;

use posse::{Name, Node, Time};

/// A node's place from some instant until its next change.
#[derive(Clone, Debug)]
pub(crate) struct Stay {
    pub(crate) since: Time,
    /// Its label for each level, widest first. `None` once it has left the cluster.
    pub(crate) labels: Option<Vec<Option<Name>>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeHistory {
    stays: HashMap<Name, Vec<Stay>>,
}

impl NodeHistory {
    /// Notes how a node is at the end of an instant. `node` is `None` if it has left.
    pub(crate) fn note(&mut self, now: Time, name: Name, node: Option<&Node>, levels: &[Name]) {
        let labels = node.map(|node| levels.iter().map(|level| node.labels().get(level).cloned()).collect());
        let stays = self.stays.entry(name).or_default();
        if stays.last().is_none_or(|last| last.labels != labels) {
            stays.push(Stay { since: now, labels });
        }
    }

    /// In order of time. It is empty for a node that never joined.
    pub(crate) fn stays(&self, node: &Name) -> &[Stay] {
        self.stays.get(node).map_or(&[], Vec::as_slice)
    }

    /// A node's label for the level at this depth, at a time. A node that has left keeps its last labels.
    pub(crate) fn label(&self, node: &Name, depth: usize, time: Time) -> Option<&Name> {
        let earlier = self.stays(node).iter().rev().filter(|stay| stay.since <= time);
        let mut known = earlier.filter_map(|stay| stay.labels.as_ref());
        known.next()?.get(depth)?.as_ref()
    }

    /// How many nodes have joined and not left.
    pub(crate) fn present(&self) -> usize {
        self.stays.values().filter(|stays| stays.last().is_some_and(|last| last.labels.is_some())).count()
    }
}
