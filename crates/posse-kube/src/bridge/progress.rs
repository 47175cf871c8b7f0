//! Whether a gang that runs below its minimum is the scheduler's to mend, and so has only `repair_timeout`.
//!
//! It is, if binding it stopped half-way, or if it lost pods and their replacements wait. It is not if its minimum
//! was raised, or if its controller has made no replacements.

use std::time::Duration;

use posse::Name;

use super::Tracked;
use crate::objects::PodGroup;
use crate::translate::gang::Minimum;

/// Timestamps are in whole seconds, and come from two machines.
const CLOCK_SKEW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Progress {
    is_known: bool,
    /// Its minimum as it was before any pod was bound.
    first_minimum: Minimum,
    has_started: bool,
    has_lost_pods: bool,
    /// How many pods it had at the last look, if it was whole then.
    whole_with: Option<usize>,
    is_timed: bool,
}

impl Progress {
    pub(super) fn is_timed(&self) -> bool {
        self.is_timed
    }

    /// Whether it has been whole since it last had no pod on a node.
    pub(super) fn has_started(&self) -> bool {
        self.has_started
    }

    /// Each pod comes with its role.
    pub(super) fn update(
        &mut self,
        minimum: &Minimum,
        pods: &[(&Tracked, &Name)],
        object: Option<&PodGroup>,
    ) {
        let roles = |counts: fn(&Tracked) -> bool| {
            pods.iter().filter(move |(pod, _)| counts(pod)).map(|(_, role)| *role)
        };
        let present = roles(Tracked::is_present);
        if !pods.iter().any(|(pod, _)| pod.is_live() && pod.node().is_some()) {
            *self =
                Self { is_known: true, first_minimum: minimum.clone(), is_timed: true, ..Self::default() };
            return;
        }
        if !std::mem::replace(&mut self.is_known, true) {
            self.first_minimum = minimum.clone();
            self.has_started =
                roles(Tracked::is_pending).next().is_none() || object.is_some_and(|of| shows_start(of, pods));
        }
        let (is_whole, count) = (minimum.is_met_by(present.clone()), present.clone().count());
        self.has_started |= is_whole || self.first_minimum.is_met_by(present);
        self.has_lost_pods =
            !is_whole && (self.has_lost_pods || self.whole_with.is_some_and(|before| count < before));
        self.whole_with = is_whole.then_some(count);
        let could_be_whole = || minimum.is_met_by(roles(|pod| pod.is_present() || pod.is_live()));
        self.is_timed = !self.has_started || (self.has_lost_pods && could_be_whole());
    }
}

/// Whether an earlier scheduler saw the gang whole with the pods that run now.
fn shows_start(object: &PodGroup, pods: &[(&Tracked, &Name)]) -> bool {
    let oldest =
        pods.iter().filter(|(pod, _)| pod.is_live()).filter_map(|(pod, _)| pod.object.bound_at()).min();
    let scheduled = object.status.conditions.iter().find(|condition| condition.r#type == "Scheduled");
    object.status.phase == "Running"
        || scheduled.is_some_and(|condition| condition.since.map(|since| since + CLOCK_SKEW) >= oldest)
}
