//! The lanes whose first gang has waited long enough for a reservation, and which of them come first.

use foldhash::{HashMap, HashSet};

use super::lane::LaneId;
use crate::queue::Turn;
use crate::quota::QueueId;

/// So many of each queue's starving lanes get a turn.
pub(super) const STARVING_PER_QUEUE: usize = 16;
/// So many are remembered for later reviews.
const FRONT_PER_QUEUE: usize = 8 * STARVING_PER_QUEUE;

/// What one review finds.
#[derive(Default)]
pub(super) struct Starving {
    /// Each with whether it may try for a reservation now.
    by_queue: HashMap<QueueId, Vec<(Turn, LaneId, bool)>>,
    /// The lanes that will starve later.
    young: Vec<LaneId>,
}

/// The only lanes that a review has to look at while nobody could evict, however long the line is.
pub(super) struct FrontOfLine {
    pub(super) lanes: HashSet<LaneId>,
    /// For a queue that has more starving lanes: the turn after which they were left out.
    cutoffs: HashMap<QueueId, Turn>,
    /// The position in the journal of nodes. Lanes that were too large for those nodes are left out too.
    pub(super) nodes: u64,
}

impl Starving {
    pub(super) fn add(&mut self, queue: QueueId, turn: &Turn, lane: LaneId, may_try: bool) {
        self.by_queue.entry(queue).or_default().push((turn.clone(), lane, may_try));
    }

    pub(super) fn add_young(&mut self, lane: LaneId) {
        self.young.push(lane);
    }

    /// Whether it has each queue's first, though only the lanes of this front were looked at.
    pub(super) fn is_complete_within(&self, front: &FrontOfLine) -> bool {
        front.cutoffs.iter().all(|(queue, cutoff)| {
            let lanes = self.by_queue.get(queue).into_iter().flatten();
            lanes.filter(|(turn, _, may_try)| *may_try && turn <= cutoff).count() >= STARVING_PER_QUEUE
        })
    }

    /// For a review that has looked at every lane.
    pub(super) fn front(&mut self, nodes: u64) -> FrontOfLine {
        let mut front =
            FrontOfLine { lanes: self.young.iter().copied().collect(), cutoffs: HashMap::default(), nodes };
        for (queue, lanes) in &mut self.by_queue {
            if lanes.len() > FRONT_PER_QUEUE {
                let (_, (cutoff, ..), _) = lanes.select_nth_unstable(FRONT_PER_QUEUE - 1);
                front.cutoffs.insert(*queue, cutoff.clone());
            }
            front.lanes.extend(lanes.iter().take(FRONT_PER_QUEUE).map(|(_, lane, _)| *lane));
        }
        front
    }

    /// In each queue, the first that may try.
    pub(super) fn first(self) -> impl Iterator<Item = LaneId> {
        self.by_queue.into_values().flat_map(|mut lanes| {
            lanes.retain(|(.., may_try)| *may_try);
            if lanes.len() > STARVING_PER_QUEUE {
                lanes.select_nth_unstable(STARVING_PER_QUEUE);
            }
            lanes.into_iter().take(STARVING_PER_QUEUE).map(|(_, lane, _)| lane)
        })
    }
}
