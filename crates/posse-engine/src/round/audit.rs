//! Has a debug build check the record's invariants after its rounds.

use crate::state::Record;

/// A check takes time in the size of the record. One with more nodes, gangs and tasks than this is checked only every
/// so many rounds, so that a host's debug build stays usable on a large cluster.
const CHECKED_PER_ROUND: usize = 256;

#[derive(Default)]
pub(super) struct Audit {
    rounds_to_skip: usize,
}

impl Audit {
    pub(super) fn check(&mut self, record: &Record) {
        if self.rounds_to_skip > 0 {
            self.rounds_to_skip -= 1;
            return;
        }
        record.check_invariants();
        let tasks: usize = record.gangs.all().map(|gang| gang.running_count() as usize).sum();
        self.rounds_to_skip =
            (record.nodes.store.id_bound() + record.gangs.len() + tasks) / CHECKED_PER_ROUND;
    }
}
