//! All that a copy needs in order to decide as the original would have.

use std::collections::BTreeMap;
use std::sync::Arc;

use posse_model::config::Config;
use posse_model::forms::is_default;
use posse_model::{Invalid, Name, Needs};
use serde::{Deserialize, Serialize};

use super::Allocator;
use crate::line::{Line, SavedLine};
use crate::plugins::{PluginSetup, Plugins};
use crate::state::{Record, SavedRecord};

/// A record, with what the allocator and the plugins remember.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    /// The record.
    pub record: SavedRecord,
    line: SavedLine,
    /// By plugin.
    #[serde(default, skip_serializing_if = "is_default")]
    histories: BTreeMap<Name, String>,
}

impl Saved {
    pub(super) fn of(record: &Record, line: &Line, plugins: &mut Plugins) -> Self {
        let histories = plugins.save_all(record.cluster()).into_iter().collect();
        Self { record: SavedRecord::of(record), line: SavedLine::of(line, record), histories }
    }

    /// Fills a new record, which has `loaded` with the saved edits of queues, and makes its allocator.
    ///
    /// The other arguments are those of [`Allocator::new`] and [`prepare_changes`](crate::prepare_changes).
    pub fn restore(
        self,
        record: &mut Record,
        loaded: Config,
        (plugins, allowance): (Vec<PluginSetup>, Option<u32>),
        share: &mut dyn FnMut(&mut Arc<Needs>),
    ) -> Result<Allocator, Invalid> {
        self.record.read_into(record, loaded, share).map_err(|invalid| invalid.under("record"))?;
        let mut allocator = Allocator::new(plugins, record, allowance);
        self.line.read_into(&mut allocator.line);
        let plugins = &mut allocator.index.plugins;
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
