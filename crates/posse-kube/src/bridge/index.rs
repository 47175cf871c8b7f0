//! Finds pods by something that they have in common.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::hash::Hash;

use foldhash::HashMap;
use posse::Name;

/// Sets of pods' keys. An empty set takes no room.
pub(super) struct Index<K>(HashMap<K, BTreeSet<Name>>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq + Clone> Index<K> {
    pub(super) fn get<Q: Hash + Eq + ?Sized>(
        &self,
        common: &Q,
    ) -> impl Iterator<Item = &Name> + Clone + use<'_, K, Q>
    where
        K: Borrow<Q>,
    {
        self.0.get(common).into_iter().flatten()
    }

    pub(super) fn add(&mut self, common: &K, pod: &Name) {
        self.0.entry(common.clone()).or_default().insert(pod.clone());
    }

    pub(super) fn take(&mut self, common: &K) -> BTreeSet<Name> {
        self.0.remove(common).unwrap_or_default()
    }

    pub(super) fn remove(&mut self, common: &K, pod: &Name) {
        if self.0.get_mut(common).is_some_and(|pods| pods.remove(pod) && pods.is_empty()) {
            self.0.remove(common);
        }
    }
}
