//! What the line remembers that does not follow from the record.

use foldhash::HashMap;
use posse_model::Time;
use posse_model::forms::is_default;
use serde::{Deserialize, Serialize};

use super::Line;
use crate::state::Record;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SavedLine {
    /// When room that is held with no start in sight has to be given up, and when it may next be held.
    #[serde(skip_serializing_if = "Option::is_none")]
    hold_ends: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    holds_from: Time,
    /// Gangs, by number, whose lanes get no reservation before some time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    reserves_from: Vec<(u64, Time)>,
}

impl SavedLine {
    pub(crate) fn of(line: &Line, record: &Record) -> Self {
        let resting = line.lanes.lanes.values().filter(|lane| lane.reserves_from > record.now);
        let mut reserves_from: Vec<(u64, Time)> = resting
            .filter_map(|lane| Some((record.gangs.get(lane.first()?)?.sequence, lane.reserves_from)))
            .collect();
        reserves_from.sort_unstable();
        Self {
            hold_ends: line.backfill.gives_up_at,
            holds_from: line.backfill.holds_blindly_from,
            reserves_from,
        }
    }

    pub(crate) fn read_into(self, line: &mut Line) {
        (line.backfill.gives_up_at, line.backfill.holds_blindly_from) = (self.hold_ends, self.holds_from);
        line.restored_reserves_from = HashMap::from_iter(self.reserves_from);
    }
}
