//! The expected starts that are shown. Each stands until the forecast has moved it far enough to matter.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::FutureExt;
use posse::{Forecast, Name, Posse, Time};
use tokio::task::JoinHandle;

use super::Wait;
use super::waits::BEFORE_DETAIL;
use crate::objects::timestamp;

const WORTH_SAYING: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Starts {
    /// A report does not wait for a forecast, since binds would wait with it.
    asking: Option<JoinHandle<posse::Result<Option<Arc<Forecast>>>>>,
    shown: HashMap<Name, Time>,
}

impl Starts {
    /// Takes in a forecast that has come, or else asks for one. Returns the gangs whose start is new, with that start.
    pub(super) fn follow(&mut self, posse: &Posse, waits: &HashMap<Name, Wait>) -> Vec<(Name, Time)> {
        self.shown.retain(|gang, _| waits.contains_key(gang));
        let Some(answered) = self.asking.take_if(|asking| asking.is_finished()) else {
            if self.asking.is_none() && !waits.is_empty() {
                let posse = posse.clone();
                self.asking = Some(tokio::spawn(async move { posse.recent_forecast().await }));
            }
            return Vec::new();
        };
        let Some(Ok(Ok(Some(forecast)))) = tokio::task::unconstrained(answered).now_or_never() else {
            return Vec::new();
        };
        let mut moved = Vec::new();
        for expected in waits.keys().filter_map(|gang| forecast.gang(gang)) {
            let is_near = |start: Time, shown: &Time| (start - *shown).max(*shown - start) <= WORTH_SAYING;
            match expected.start {
                None => _ = self.shown.remove(&expected.gang),
                Some(start) if self.shown.get(&expected.gang).is_some_and(|shown| is_near(start, shown)) => {}
                Some(start) => moved.push((expected.gang.clone(), start)),
            }
        }
        self.shown.extend(moved.iter().cloned());
        moved
    }

    /// Whether a later report has a forecast to take in.
    pub(super) fn is_asking(&self) -> bool {
        self.asking.is_some()
    }

    /// What follows a gang's reason.
    pub(super) fn detail(&self, gang: &Name) -> String {
        self.shown
            .get(gang)
            .map(|start| format!("{BEFORE_DETAIL}Expected start: {}", timestamp(*start).0))
            .unwrap_or_default()
    }
}
