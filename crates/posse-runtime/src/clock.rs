use std::time::{Instant, SystemTime};

use posse_model::Time;

/// The Unix time at the start, carried forward by a monotonic clock so that it never goes back.
#[derive(Clone, Copy)]
pub(crate) struct WallClock {
    at_start: Time,
    started: Instant,
}

impl WallClock {
    pub(crate) fn start() -> Self {
        let at_start = Time::ZERO + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { at_start, started: Instant::now() }
    }

    pub(crate) fn now(self) -> Time {
        self.at_start + self.started.elapsed()
    }
}
