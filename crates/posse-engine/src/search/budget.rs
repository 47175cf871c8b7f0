//! Bounds on a search's work, in steps of a few nanoseconds each.

/// Up to this many tasks, a search has to be exact.
const EXACT_TASKS: u32 = 12;

/// What an exact search is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aim {
    /// Any layout at all, where the greedy search found none.
    First,
    /// More replicas or fewer preferred domains.
    Better,
}

/// Separate accounts, so that looking for a better layout cannot leave a gang without any.
pub(super) struct Budget {
    /// Far more than small gangs need. It is there because nothing may hang the allocator.
    small: u64,
    first: u64,
    better: u64,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self { small: 1_000_000_000, first: 20_000_000, better: 4_000_000 }
    }

    /// The steps that are left for a search among so many tasks.
    pub(super) fn account(&mut self, tasks: u32, aim: Aim) -> &mut u64 {
        match aim {
            _ if tasks <= EXACT_TASKS => &mut self.small,
            Aim::First => &mut self.first,
            Aim::Better => &mut self.better,
        }
    }
}

/// False once the steps are used up.
pub(super) fn spend(left: &mut u64, steps: u64) -> bool {
    *left = left.saturating_sub(steps);
    *left > 0
}
