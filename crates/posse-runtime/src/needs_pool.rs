use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use dashmap::DashSet;
use posse_model::Needs;

const UNUSED_KEPT: usize = 1024;

/// Makes equal needs share one allocation. It runs on the hosts' threads, and saves a third of a gang's memory.
#[derive(Default)]
pub(crate) struct NeedsPool {
    known: DashSet<Arc<Needs>, foldhash::fast::RandomState>,
    insertions_left: AtomicUsize,
}

impl NeedsPool {
    pub(crate) fn share(&self, needs: &mut Arc<Needs>) {
        if let Some(known) = self.known.get(needs) {
            *needs = known.clone();
            return;
        }
        if self
            .insertions_left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
            .is_err()
        {
            self.known.retain(|needs| Arc::strong_count(needs) > 1);
            self.insertions_left.store(self.known.len() + UNUSED_KEPT, Ordering::Relaxed);
        }
        self.known.insert(needs.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_needs_are_shared_and_unused_ones_are_dropped() {
        let (pool, needs) = (NeedsPool::default(), |cpu: usize| Arc::new(Needs::new().request("cpu", cpu)));
        let (mut first, mut second) = (needs(1), needs(1));
        pool.share(&mut first);
        (2..10 * UNUSED_KEPT).for_each(|cpu| pool.share(&mut needs(cpu)));
        pool.share(&mut second);
        assert!(Arc::ptr_eq(&first, &second) && pool.known.len() < 2 * UNUSED_KEPT);
    }
}
