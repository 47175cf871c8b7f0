//! The order in which a gang's tasks are placed.

use std::sync::Arc;

use posse_model::spec::TaskKey;

/// The order of a gang's waiting tasks; lower goes first. A replica with no entry ranks as the one before it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TaskRanks(Arc<[(TaskKey, u32)]>);

impl TaskRanks {
    /// From each order's keys for the tasks, which are sorted. `None` if all tie.
    pub(super) fn new(tasks: &[TaskKey], keys: &[Vec<i64>]) -> Option<Self> {
        let keys_of = |at: usize| keys.iter().map(move |keys| keys[at]);
        let mut order: Vec<usize> = (0..tasks.len()).collect();
        order.sort_by(|a, b| keys_of(*a).cmp(keys_of(*b)));
        let mut ranks: Vec<(TaskKey, u32)> = tasks.iter().map(|task| (*task, 0)).collect();
        for (tied, rank) in order.chunk_by(|a, b| keys_of(*a).eq(keys_of(*b))).zip(0..) {
            tied.iter().for_each(|at| ranks[*at].1 = rank);
        }
        ranks.iter().any(|(_, rank)| *rank > 0).then(|| Self(ranks.into()))
    }

    pub(crate) fn of(&self, task: TaskKey) -> u32 {
        self.0[..self.0.partition_point(|(key, _)| *key <= task)].last().map_or(0, |(_, rank)| *rank)
    }

    /// The rank of a role's waiting tasks, if they all have the same.
    pub(crate) fn of_role(&self, role: u16) -> Option<u32> {
        let mut ranks = self.0.iter().filter(|(key, _)| key.role == role).map(|(_, rank)| *rank);
        let first = ranks.next().unwrap_or(0);
        ranks.all(|rank| rank == first).then_some(first)
    }
}
