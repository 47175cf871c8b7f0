//! What the line remembers that does not follow from the record.

use std::collections::BTreeSet;

use posse_model::Time;
use posse_model::forms::is_default;
use serde::{Deserialize, Serialize};

use super::allowance::Credit;
use super::lanes::Alarm;
use super::{LaneId, Line};
use crate::state::Record;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SavedLine {
    #[serde(default, skip_serializing_if = "is_default")]
    credit: Credit,
    /// The times at which waiting gangs are looked at again. One may be for a gang that has started since, and still
    /// decides when the others next have a turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    looks_at: Vec<Time>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    passes_at: BTreeSet<Time>,
    /// Each by the number of its first gang.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lanes: Vec<(u64, SavedLane)>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SavedLane {
    /// It gets no reservation before this time.
    #[serde(default, skip_serializing_if = "is_default")]
    reserves_from: Time,
    /// Whether victims would free enough quota for its gangs.
    #[serde(default, skip_serializing_if = "is_default")]
    is_admitted: bool,
}

impl SavedLine {
    pub(crate) fn of(line: &Line, record: &Record) -> Self {
        let mut lanes = Vec::new();
        for (id, lane) in &line.lanes.lanes {
            let reserves_from = if lane.reserves_from > record.now { lane.reserves_from } else { Time::ZERO };
            let saved = SavedLane { reserves_from, is_admitted: line.admission.by_evicting.contains(&id) };
            let first = lane
                .earliest()
                .map(|(_, gang)| gang)
                .filter(|_| !is_default(&saved))
                .and_then(|gang| record.gangs.get(gang));
            lanes.extend(first.map(|gang| (gang.sequence, saved)));
        }
        lanes.sort_unstable_by_key(|(number, _)| *number);
        let times = |wanted| {
            line.lanes.alarms.iter().filter(move |(_, alarm)| *alarm == wanted).map(|(time, _)| *time)
        };
        let passes_at = times(Alarm::Pass).chain(line.review.next_starving).collect();
        Self { credit: line.backfill.credit, looks_at: times(Alarm::Change).collect(), passes_at, lanes }
    }

    pub(crate) fn read_into(self, line: &mut Line, record: &Record) {
        // The nodes have been there all along, so a taker has no new room to look at.
        line.seen.gains = record.nodes.gains.position();
        line.backfill.credit = self.credit;
        line.lanes.alarms.extend(self.looks_at.into_iter().map(|time| (time, Alarm::Change)));
        line.lanes.alarms.extend(self.passes_at.into_iter().map(|time| (time, Alarm::Pass)));
        line.saved_lanes = self.lanes.into_iter().collect();
    }
}

/// Gives a lane what was saved of it, once the gang of this number has joined it.
#[inline]
pub(super) fn restore_lane(line: &mut Line, lane: LaneId, number: u64) {
    if !line.saved_lanes.is_empty()
        && let Some(saved) = line.saved_lanes.remove(&number)
    {
        line.lanes.lanes[lane].reserves_from = saved.reserves_from;
        line.admission.set_by_evicting(&line.lanes, lane, saved.is_admitted);
    }
}
