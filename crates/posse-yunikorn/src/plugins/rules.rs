//! Each queue's properties, as the partition shares them with its plugins.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use foldhash::HashMap;
use posse::Name;

use crate::queues::{Properties, QueueTree};

#[derive(Clone, Default)]
pub(crate) struct SharedRules(Arc<RwLock<HashMap<Name, Properties>>>);

impl SharedRules {
    pub(crate) fn follow(&self, tree: &QueueTree) {
        let rules =
            tree.queues.iter().map(|(path, queue)| (path.clone(), queue.properties.clone())).collect();
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = rules;
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, HashMap<Name, Properties>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}
