//! Counts the tasks that have a tag by the values of a node label. A count is kept current once it has been asked for.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::{HashMap, HashSet};
use posse_model::cluster::{Cluster, PlacedTask};
use posse_model::relations::{Peers, Relations, SpreadRule};
use posse_model::{Name, Needs, Node, Requirement, Toleration};

use crate::taints::repelling;

/// Past these, what was worked out is dropped.
const TALLIES_PER_TAG: usize = 64;
const SCOPES_SIZED: usize = 1024;

/// Which nodes count, and by which label.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Scope {
    label: Name,
    selector: Vec<Requirement>,
    affinity: Vec<Vec<Requirement>>,
    /// `None` if taints do not matter.
    tolerations: Option<Vec<Toleration>>,
}

impl Scope {
    pub(crate) fn everywhere(peers: &Peers) -> Self {
        Self { label: peers.label.clone(), ..Self::default() }
    }

    /// A node counts for one of a task's spreads only if it has the labels of all of them.
    pub(crate) fn of_spread(spread: &SpreadRule, all: &[SpreadRule], needs: &Needs) -> Self {
        let mut scope = Self::everywhere(&spread.peers);
        let others = all.iter().map(|other| &other.peers.label).filter(|label| **label != spread.peers.label);
        scope.selector.extend(others.map(Requirement::exists));
        if spread.honours_selector {
            scope.selector.extend_from_slice(needs.selector());
            scope.affinity = needs.affinity_terms().to_vec();
        }
        Self { tolerations: spread.honours_taints.then(|| needs.tolerations().to_vec()), ..scope }
    }

    fn value<'a>(&self, node: &'a Node) -> Option<&'a Name> {
        let meets =
            |term: &[Requirement]| term.iter().all(|requirement| requirement.is_met_by(node.labels()));
        let counts = meets(&self.selector)
            && (self.affinity.is_empty() || self.affinity.iter().any(|term| !term.is_empty() && meets(term)))
            && self.tolerations.as_ref().is_none_or(|tolerations| repelling(node, tolerations).is_none());
        node.labels().get(&self.label).filter(|_| counts)
    }
}

/// Changes a count, and keeps no entry for 0. Returns the count as it was.
pub(crate) fn count<K: Clone + Eq + Hash>(counts: &mut HashMap<K, u32>, key: &K, change: i32) -> u32 {
    let before = counts.remove(key).unwrap_or(0);
    counts.extend(Some((key.clone(), before.saturating_add_signed(change))).filter(|(_, count)| *count > 0));
    before
}

#[derive(Default)]
pub(crate) struct Tally {
    by_value: HashMap<Name, u32>,
    /// How many values have each count above 0.
    values_by_count: BTreeMap<u32, u32>,
}

impl Tally {
    pub(crate) fn at(&self, value: &Name) -> u32 {
        self.by_value.get(value).copied().unwrap_or(0)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_value.is_empty()
    }

    /// The lowest count, if the label has so many values.
    pub(crate) fn fewest(&self, values: usize) -> u32 {
        self.values_by_count.keys().next().copied().filter(|_| self.by_value.len() >= values).unwrap_or(0)
    }

    fn change(&mut self, value: &Name, change: i32) {
        let before = count(&mut self.by_value, value, change);
        for (count, change) in [(before, -1), (before.saturating_add_signed(change), 1)] {
            let values = self.values_by_count.remove(&count).unwrap_or(0).saturating_add_signed(change);
            self.values_by_count.extend((count > 0 && values > 0).then_some((count, values)));
        }
    }
}

#[derive(Default)]
struct Tagged {
    by_node: HashMap<Name, u32>,
    tallies: RefCell<Vec<(Scope, Tally)>>,
}

#[derive(Default)]
pub(crate) struct Census {
    by_tag: HashMap<Name, Tagged>,
    /// How many values each scope had, at a revision of the cluster.
    sizes: RefCell<(u64, HashMap<Scope, usize>)>,
}

impl Census {
    pub(crate) fn change(&mut self, task: &PlacedTask, node: &Node, change: i32) {
        for tag in Relations::of(task.needs()).into_iter().flat_map(|relations| &relations.tags) {
            let tagged = self.by_tag.entry(tag.clone()).or_default();
            count(&mut tagged.by_node, node.name(), change);
            for (scope, tally) in tagged.tallies.get_mut() {
                scope.value(node).into_iter().for_each(|value| tally.change(value, change));
            }
            if tagged.by_node.is_empty() {
                self.by_tag.remove(tag);
            }
        }
    }

    pub(crate) fn read<T>(
        &self,
        cluster: &Cluster,
        tag: &Name,
        scope: &Scope,
        read: impl FnOnce(&Tally) -> T,
    ) -> T {
        let Some(tagged) = self.by_tag.get(tag) else { return read(&Tally::default()) };
        let mut tallies = tagged.tallies.borrow_mut();
        if let Some((_, tally)) = tallies.iter().find(|(known, _)| known == scope) {
            return read(tally);
        }
        let mut tally = Tally::default();
        for (node, tasks) in &tagged.by_node {
            let value = cluster.find(node).and_then(|node| scope.value(cluster.node(node)));
            value.into_iter().for_each(|value| tally.change(value, *tasks as i32));
        }
        let answer = read(&tally);
        if tallies.len() == TALLIES_PER_TAG {
            tallies.clear();
        }
        tallies.push((scope.clone(), tally));
        answer
    }

    /// How many peers a node has. `None` if it lacks their label.
    pub(crate) fn around(&self, cluster: &Cluster, peers: &Peers, node: &Node) -> Option<u32> {
        let value = node.labels().get(&peers.label)?;
        Some(self.read(cluster, &peers.tag, &Scope::everywhere(peers), |tally| tally.at(value)))
    }

    /// How many values the label has on the nodes of a scope.
    pub(crate) fn values(&self, cluster: &Cluster, scope: &Scope) -> usize {
        let (revision, sizes) = &mut *self.sizes.borrow_mut();
        if std::mem::replace(revision, cluster.revision()) != cluster.revision() || sizes.len() > SCOPES_SIZED
        {
            sizes.clear();
        }
        sizes.get(scope).copied().unwrap_or_else(|| {
            let values: HashSet<&Name> =
                cluster.nodes().iter().filter_map(|node| scope.value(cluster.node(node))).collect();
            *sizes.entry(scope.clone()).or_insert(values.len())
        })
    }
}
