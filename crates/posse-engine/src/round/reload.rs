//! Takes on a new configuration between rounds, and new accounts whenever the record has started them over.

use posse_model::config::{Action, Config, Settings};

use super::{Allocator, Place, Rules, Timer};
use crate::decide::victims::EvictionRules;
use crate::ids::GangId;
use crate::index::Shapes;
use crate::line::lanes::Line;
use crate::plugins::PluginSetup;
use crate::state::Record;

impl Rules {
    pub(super) fn of(config: &Config) -> Self {
        let settings = Settings::of(config);
        Self {
            enqueues: settings.actions.contains(&Action::Enqueue),
            allocates: settings.actions.contains(&Action::Allocate),
            admission_hold: settings.admission_hold.0,
            eviction: EvictionRules {
                preempts: settings.actions.contains(&Action::Preempt),
                reclaims: settings.actions.contains(&Action::Reclaim),
                min_runtime: settings.min_runtime.0,
                reclaim_ratio: settings.reclaim_ratio,
            },
            reserve_after: settings.actions.contains(&Action::Backfill).then_some(settings.reserve_after.0),
            max_hold: settings.max_hold.0,
        }
    }
}

impl Allocator {
    /// Follows [`Record::reconfigure`], with the plugins sorted by name. The next round files every gang anew.
    pub fn reload(&mut self, record: &mut Record, plugins: Vec<PluginSetup>) {
        self.plugins.now = record.now;
        record.nodes.tell_ledgers(&mut self.plugins);
        let replaced = plugins.iter().filter(|setup| setup.local.is_some());
        let histories: Vec<_> = replaced
            .filter_map(|setup| Some((setup.name.clone(), self.plugins.save(&setup.name, record.cluster())?)))
            .collect();
        let fresh = self.plugins.reload(plugins, Settings::of(record.config()).patience.0);
        for (plugin, history) in histories {
            if let Err(failure) = self.plugins.load(&plugin, record.cluster(), &history) {
                tracing::warn!(%plugin, failure, "a plugin did not take its history over a reload");
            }
        }
        record.nodes.moves = (!self.plugins.kinds.ledgers.is_empty()).then(Vec::new);
        fresh.for_each(|plugin| self.replay_tasks(record, plugin));
        self.contenders.strangers = fresh;
        (self.settings, self.shapes) = (Rules::of(record.config()), Shapes::default());
        self.refusals.clear();
        self.timers.clear();
        // The record has broken their promises, and their queues will file them again.
        for (gang, _) in self.proposals.drain() {
            self.waiters.remove(&gang);
        }
        self.queries.iter_mut().for_each(|query| query.shapes.clear());
    }

    /// Queue ids and dimensions have lost their meaning, so the line starts over.
    pub(super) fn refile_all(&mut self, record: &mut Record) {
        (self.line, self.admission, self.epoch) =
            (Line::new(&record.accounts), Default::default(), record.epoch);
        self.gathering.clear();
        self.rousing.is_due = true;
        // Its room is in ids that have lost their meaning. The time for which room has been held goes on.
        self.backfill.hold = None;
        self.timers.retain(|(_, timer)| !matches!(timer, Timer::Wake(_)));
        self.tell_of_departures(record);
        let mut gangs: Vec<GangId> = self.waiters.keys().copied().collect();
        gangs.sort_by_cached_key(|gang| record.gangs.get(*gang).map(|entry| entry.sequence));
        for gang in gangs {
            self.admission.newcomers.push(gang);
            let Some(waiter) = self.waiters.get_mut(&gang) else { continue };
            if matches!(waiter.place, Place::InLine(..)) {
                waiter.place = Place::Aside;
            }
            self.refile(record, gang);
        }
    }
}
