use std::time::Instant;

use posse_model::Time;

/// The Unix time at the start, carried forward by a monotonic clock so that it never goes back.
#[derive(Clone, Copy)]
pub(crate) struct WallClock {
    at_start: Time,
    started: Instant,
}

impl WallClock {
    pub(crate) fn start(earliest: Time) -> Self {
        Self { at_start: Time::now().max(earliest), started: Instant::now() }
    }

    pub(crate) fn now(self) -> Time {
        self.at_start + self.started.elapsed()
    }
}
