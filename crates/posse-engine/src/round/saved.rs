//! All that a copy needs in order to decide as the original would have.

use std::collections::BTreeMap;
use std::sync::Arc;

use posse_model::config::Config;
use posse_model::forms::is_default;
use posse_model::{Invalid, Name, Needs, Time};
use posse_plugin::host::StandIn;
use serde::{Deserialize, Serialize};

use super::Allocator;
use crate::decide::Help;
use crate::index::{Index, KnownVerdicts};
use crate::line::SavedLine;
use crate::plugins::PluginSetup;
use crate::state::{Record, SavedRecord};

/// A record, with what the allocator and the plugins remember.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    /// The record.
    pub record: SavedRecord,
    line: SavedLine,
    /// Set if nothing was left to decide: the time at which the clock alone changes that.
    #[serde(skip_serializing_if = "Option::is_none")]
    settled_until: Option<Time>,
    /// Whether any move of a manual clock changes it too. That is no timer, since only the host moves that clock.
    #[serde(default, skip_serializing_if = "is_default")]
    awaits_next_instant: bool,
    /// By plugin.
    #[serde(default, skip_serializing_if = "is_default")]
    histories: BTreeMap<Name, String>,
    /// A document does not have these, and only a forecast uses them.
    #[serde(skip)]
    left_out: Vec<(Name, StandIn, Vec<KnownVerdicts>)>,
}

/// A copy of a runtime that had nothing left to decide. Until something happens its turns are *rehearsals*: they put
/// gangs to sleep as they were in the original, and decide nothing, since that could be sooner than the original would have.
pub(super) struct Settled {
    pub(super) until: Time,
    /// Set if it holds only in this instant.
    pub(super) only_at: Option<Time>,
    revision: u64,
    /// Whether the queues have reported the gangs that were restored.
    is_filed: bool,
}

impl Settled {
    /// Whether it still holds in a round that has these inputs.
    pub(super) fn holds(&mut self, record: &Record, has_reports: bool, has_wakes: bool) -> bool {
        let has_new_reports = std::mem::replace(&mut self.is_filed, true) && has_reports;
        let has_news = has_new_reports || has_wakes || !record.outbox.invalidated.is_empty();
        let is_in_time = record.now < self.until && self.only_at.is_none_or(|time| time == record.now);
        !has_news && is_in_time && record.revision() == self.revision
    }
}

impl Saved {
    pub(super) fn of(record: &Record, allocator: &mut Allocator, settled_until: Option<Time>) -> Self {
        let later_takers: Vec<_> = allocator.progress.later_takers.iter().map(|(taker, _)| *taker).collect();
        let Index { shapes, plugins, .. } = &mut allocator.index;
        let left_out = plugins.ids().filter_map(|id| {
            let stand_in = plugins.setup(id).scope.stand_in.clone()?;
            Some((plugins.name(id), stand_in, shapes.cache.known(id, &record.nodes, plugins)))
        });
        Self {
            left_out: left_out.collect(),
            record: SavedRecord::of(record, &later_takers),
            line: SavedLine::of(&allocator.line, record),
            settled_until,
            awaits_next_instant: allocator.line.lanes.is_waiting_for(Help::NextInstant)
                || allocator.progress.settled.as_ref().is_some_and(|settled| settled.only_at.is_some()),
            histories: allocator.index.plugins.save_all(record.cluster()).into_iter().collect(),
        }
    }

    /// The plugins that a forecast must not make anew, each with what takes its place.
    pub fn stand_ins(&self) -> impl Iterator<Item = (&Name, &StandIn)> {
        self.left_out.iter().map(|(plugin, stand_in, _)| (plugin, stand_in))
    }

    /// Has the copy decide at once, as after a change.
    pub fn unsettle(&mut self) {
        self.settled_until = None;
    }

    /// Fills a new record, which has `loaded` with the saved edits of queues, and makes its allocator.
    ///
    /// The other arguments are those of [`Allocator::new`] and `prepare_changes`.
    pub fn restore(
        self,
        record: &mut Record,
        loaded: Config,
        (plugins, allowance): (Vec<PluginSetup>, Option<u32>),
        share: &mut dyn FnMut(&mut Arc<Needs>),
    ) -> Result<Allocator, Invalid> {
        let is_same_world = record.now() <= self.record.time() && loaded == *self.record.config();
        self.record.read_into(record, loaded, share).map_err(|invalid| invalid.under("record"))?;
        let mut allocator = Allocator::new(plugins, record, allowance);
        self.line.read_into(&mut allocator.line, record);
        let until = self.settled_until.filter(|_| is_same_world);
        let only_at = self.awaits_next_instant.then_some(record.now());
        allocator.progress.settled =
            until.map(|until| Settled { until, only_at, revision: record.revision(), is_filed: false });
        let Index { shapes, plugins, .. } = &mut allocator.index;
        for (plugin, _, known) in self.left_out {
            if let Some(id) = plugins.find(&plugin) {
                shapes.cache.take_over(id, known, &record.nodes, plugins);
            }
        }
        // A plugin that the configuration no longer lists has no use for its history.
        for (plugin, history) in self.histories {
            if plugins.find(&plugin).is_some() {
                let loaded = plugins.load(&plugin, record.cluster(), &history);
                loaded.map_err(|cause| Invalid::new(cause).under(&plugin).under("histories"))?;
            }
        }
        Ok(allocator)
    }
}

impl std::fmt::Debug for Saved {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Saved").finish_non_exhaustive()
    }
}
