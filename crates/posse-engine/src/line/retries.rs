//! Gangs that plugins have refused or failed on, and when they get another try.

use foldhash::HashMap;
use posse_model::Time;

use super::lanes::{Alarm, Lanes};
use crate::backoff::Backoff;
use crate::decide::Refusals;
use crate::ids::GangId;
use crate::plugins::PluginId;

#[derive(Default)]
struct Retry {
    refusals: Refusals,
    refused_in_a_row: u32,
    backoff: Backoff,
    has_alarm: bool,
    /// Whether the refused nodes get another chance at the alarm.
    forgives: bool,
}

#[derive(Default)]
pub(crate) struct Retries(HashMap<GangId, Retry>);

impl Retries {
    #[inline]
    pub(crate) fn refusals(&self, gang: GangId) -> Option<&Refusals> {
        self.0.get(&gang).map(|retry| &retry.refusals)
    }

    pub(crate) fn refusals_mut(&mut self, gang: GangId) -> &mut Refusals {
        &mut self.0.entry(gang).or_default().refusals
    }

    /// Counts a placement that was not agreed to, and returns how many in a row that makes.
    pub(crate) fn count_refused(&mut self, gang: GangId) -> u32 {
        let count = &mut self.0.entry(gang).or_default().refused_in_a_row;
        *count += 1;
        *count
    }

    /// Its victims have changed the filters' minds. The nodes that confirms refused stay refused, since a taker that
    /// has to wait is searched for again.
    pub(crate) fn note_agreement(&mut self, gang: GangId) {
        self.0.get_mut(&gang).into_iter().for_each(|retry| retry.refusals.tries.clear());
    }

    #[inline]
    pub(super) fn forget(&mut self, gang: GangId) {
        if !self.0.is_empty() {
            self.0.remove(&gang);
        }
    }

    pub(super) fn retry_later(&mut self, gang: GangId, now: Time, lanes: &mut Lanes) {
        let retry = self.0.entry(gang).or_default();
        if !std::mem::replace(&mut retry.has_alarm, true) {
            lanes.alarms.insert((now + retry.backoff.next(), Alarm::Retry(gang)));
        }
    }

    /// A confirm's refusal cannot be cached for good, so a gang that ran out of nodes gets them back after a while.
    pub(super) fn forgive_later(&mut self, gang: GangId, now: Time, lanes: &mut Lanes) {
        if let Some(retry) = self.0.get_mut(&gang) {
            retry.forgives = true;
            self.retry_later(gang, now, lanes);
        }
    }

    /// Takes a gang's alarm. False if the gang no longer needs it.
    pub(super) fn take_alarm(&mut self, gang: GangId) -> bool {
        let Some(retry) = self.0.get_mut(&gang) else { return false };
        retry.has_alarm = false;
        if std::mem::take(&mut retry.forgives) {
            retry.refusals = Refusals::default();
        }
        true
    }

    /// Gives back the nodes that a plugin refused, since it may now say otherwise. Returns the gangs, in order.
    pub(super) fn forgive_all_by(&mut self, plugin: PluginId) -> Vec<GangId> {
        let mut gangs = Vec::new();
        for (gang, retry) in &mut self.0 {
            if retry.refusals.excluded.extract_if(.., |(by, _)| *by == plugin).count() > 0 {
                gangs.push(*gang);
            }
        }
        gangs.sort_unstable();
        gangs
    }
}
