//! The usage that a runtime keeps in memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use posse_engine::api::{Event, EventKind, Meter, Spell, Usage, UsageQuery, UsageRow, UsageSum};
use posse_model::{Name, Time};
use serde::{Deserialize, Serialize};

/// Past so many counters, a new user is counted with those who have no name.
const MAX_COUNTERS: usize = 1000;

/// It is cheap to clone, so that sums are made off the core thread.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct UsageLog {
    meter: Meter,
    /// In the order in which they ended.
    spells: VecDeque<Arc<Spell>>,
    /// All that came after this time is there.
    kept_from: Time,
    #[serde(skip)]
    pub(crate) keep: Duration,
    /// Since the runtime started, by queue and user.
    #[serde(skip)]
    counters: BTreeMap<(Name, Option<Name>), UsageRow>,
    #[serde(skip)]
    pub(crate) counts_from: Time,
}

impl UsageLog {
    /// For a runtime that has these gangs, and has counted nothing for them.
    pub(crate) fn starting_with(snapshot: &posse_engine::api::Snapshot) -> Self {
        let mut log = Self { kept_from: snapshot.time, ..Self::default() };
        let live = snapshot.gangs.iter().filter(|gang| !gang.state.has_ended());
        live.for_each(|gang| log.meter.adopt(gang, snapshot.time));
        log
    }

    pub(crate) fn follow(&mut self, event: &Event) {
        if let EventKind::Submitted { info, .. } | EventKind::Edited { info, .. } = &event.kind
            && self.counters.len() < MAX_COUNTERS
        {
            self.counters.entry((info.queue().clone(), info.user().cloned())).or_default();
        }
        let mut ended = Vec::new();
        self.meter.follow(event, |spell| ended.push(spell));
        for spell in ended {
            self.count(&spell);
            self.spells.push_back(Arc::new(spell));
        }
        while let Some(old) = self.spells.pop_front_if(|spell| event.time - spell.to >= self.keep) {
            self.kept_from = self.kept_from.max(old.to);
        }
    }

    /// Gives the gangs that a restore has brought their counters.
    pub(crate) fn open_counters(&mut self) {
        let latest = Time::from_millis(u64::MAX);
        for Spell { queue, user, .. } in self.meter.open_spells(latest) {
            if self.counters.len() < MAX_COUNTERS {
                self.counters.entry((queue, user)).or_default();
            }
        }
    }

    pub(crate) fn sum(&self, query: UsageQuery, now: Time) -> Usage {
        let mut sum = UsageSum::new(query, self.kept_from, now);
        self.spells.iter().for_each(|spell| sum.add(spell));
        self.meter.open_spells(now).for_each(|spell| sum.add(&spell));
        sum.finish()
    }

    pub(crate) fn into_counters(mut self, now: Time) -> Vec<UsageRow> {
        std::mem::take(&mut self.meter).open_spells(now).for_each(|spell| self.count(&spell));
        let named = |((queue, user), mut row): ((Name, Option<Name>), UsageRow)| {
            (row.queue, row.user) = (Some(queue), user);
            row
        };
        self.counters.into_iter().map(named).collect()
    }

    fn count(&mut self, spell: &Spell) {
        let own = (spell.queue.clone(), spell.user.clone());
        let key = if self.counters.contains_key(&own) { own } else { (own.0, None) };
        let hours = (spell.to - spell.from.max(self.counts_from)).as_secs_f64() / 3600.0;
        self.counters.entry(key).or_default().add(spell, hours);
    }
}
