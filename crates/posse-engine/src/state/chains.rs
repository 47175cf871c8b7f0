//! Who has evicted whom since the host last changed anything. It keeps evictions from going on for ever.

use foldhash::{HashMap, HashSet};

use super::GangRecord;
use crate::ids::GangId;

/// A gang whose promises keep ending, as when every release comes late, stops evicting after so many.
const FRUITLESS_TAKEOVERS: u32 = 3;

#[derive(Default)]
pub(crate) struct EvictionChains {
    pub(super) evicted_by: HashMap<GangId, HashSet<GangId>>,
    /// By taker: its latest placement when it evicted, and how often it has evicted since that one.
    pub(super) takeovers: HashMap<GangId, (u64, u32)>,
}

impl EvictionChains {
    #[inline]
    pub(super) fn clear(&mut self) {
        if !self.takeovers.is_empty() {
            *self = Self::default();
        }
    }

    pub(super) fn note(&mut self, taker: &GangRecord, victims: impl Iterator<Item = GangId>) {
        self.takeovers.insert(taker.id, (taker.last_placed, self.fruitless(taker) + 1));
        for victim in victims {
            self.evicted_by.entry(victim).or_default().insert(taker.id);
        }
    }

    pub(crate) fn has_given_up(&self, taker: &GangRecord) -> bool {
        self.fruitless(taker) >= FRUITLESS_TAKEOVERS
    }

    pub(crate) fn was_evicted(&self, gang: GangId) -> bool {
        self.evicted_by.contains_key(&gang)
    }

    /// The gangs that evicted this one, those that evicted them, and so on.
    pub(crate) fn behind(&self, gang: GangId) -> HashSet<GangId> {
        let (mut found, mut next) = (HashSet::default(), vec![gang]);
        while let Some(gang) = next.pop() {
            let takers = self.evicted_by.get(&gang).into_iter().flatten();
            next.extend(takers.filter(|taker| found.insert(**taker)));
        }
        found
    }

    fn fruitless(&self, taker: &GangRecord) -> u32 {
        let since_placed = self.takeovers.get(&taker.id).filter(|(placed, _)| *placed == taker.last_placed);
        since_placed.map_or(0, |(_, count)| *count)
    }
}
