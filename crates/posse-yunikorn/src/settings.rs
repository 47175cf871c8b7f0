//! A partition's runtime configuration: what its `queues.yaml` says, under what posse's own file does.

use std::time::Duration;

use posse::plugin::Registry;
use posse::{Action, Config, Posse};
use posse_http::Site;
use posse_input::{Document, Source};
use toml::Table;

use crate::queues::QueueTree;
use crate::{Error, plugins};

/// YuniKorn's wait before an ask that fits nowhere reserves a node.
const RESERVE_AFTER: &str = "2s";

pub(crate) struct Settings {
    /// posse's file, whose keys win.
    own: Table,
    pub(crate) registry: Registry,
    pub(crate) completing_time: Duration,
    pub(crate) site: Site,
}

impl Settings {
    pub(crate) fn new(
        source: Source,
        registry: Registry,
        completing_time: Duration,
        site: Site,
    ) -> Result<Self, Error> {
        let document = Document::toml(source);
        let config: Config = document.decode()?;
        let builder = Posse::builder().registry(registry.clone()).registry(plugins::registry(
            None,
            &Default::default(),
            &Default::default(),
        ));
        let own: Table = document.decode()?;
        let queues = own
            .contains_key("queues")
            .then(|| posse::Invalid::new("queues come from queues.yaml").under("queues"));
        match queues
            .map_or_else(|| builder.config(config).check(), |invalid| Err(posse::Error::Config(invalid)))
        {
            Err(posse::Error::Config(invalid)) => Err(document.locate(&invalid).into()),
            checked => Ok(checked.map(|()| Self { own, registry, completing_time, site })?),
        }
    }

    /// Whether asks preempt for their queues' sake. One with a required node needs no such leave.
    pub(crate) fn preempts(&self, tree: &QueueTree) -> bool {
        tree.preempts || self.own.contains_key("actions")
    }

    pub(crate) fn config(&self, tree: &QueueTree) -> Result<Config, Error> {
        let mut table = tree.table(false);
        table.insert("reserve_after".to_owned(), RESERVE_AFTER.into());
        table.extend(self.own.clone());
        let config: Config = table.try_into().map_err(|error| posse::Invalid::new(error.message()))?;
        let config = plugins::ALWAYS_LISTED.into_iter().fold(config, Config::plugin);
        Ok(match self.own.contains_key("actions") {
            true => config,
            false => config.actions([Action::Allocate, Action::Reclaim, Action::Backfill]),
        })
    }
}
