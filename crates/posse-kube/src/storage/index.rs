//! Finds volumes without reading them all. It may be a little behind, so what it finds is checked.

use foldhash::HashMap;
use posse::{Labels, Name, Requirement};

use crate::objects::{Volume, key};

#[derive(Default)]
pub(super) struct VolumeIndex {
    /// By the key of the claim that each is kept for.
    pub(super) kept: HashMap<Name, Name>,
    /// The others, by a label and a value of which their nodes must have one.
    by_label: HashMap<Name, HashMap<Name, Vec<Name>>>,
    /// Those of the others that name no such label.
    unlabelled: Vec<Name>,
}

impl VolumeIndex {
    pub(super) fn of(volumes: &HashMap<Name, Volume>) -> Self {
        let mut index = Self::default();
        for (name, volume) in volumes {
            if let Some(claim) = &volume.spec.claim_ref {
                index.kept.insert(key(&claim.namespace, &claim.name), name.clone());
                continue;
            }
            let terms = volume.spec.node_affinity.required.as_ref().map(|selector| selector.terms.iter());
            let listed: Option<Vec<&Requirement>> = terms.and_then(|terms| {
                terms.map(|term| term.0.iter().find(|test| test.values().is_some())).collect()
            });
            index.unlabelled.extend(listed.is_none().then(|| name.clone()));
            for test in listed.into_iter().flatten() {
                let values = index.by_label.entry(test.key().clone()).or_default();
                for value in test.values().unwrap_or_default() {
                    values.entry(value.clone()).or_default().push(name.clone());
                }
            }
        }
        index
    }

    /// The volumes that no claim has, and that a node may reach.
    pub(super) fn near<'a>(&'a self, node: &'a Labels) -> impl Iterator<Item = &'a Name> {
        let labelled = self.by_label.iter().filter_map(|(label, values)| values.get(node.get(label)?));
        labelled.flatten().chain(&self.unlabelled)
    }
}
