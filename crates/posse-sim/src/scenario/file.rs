//! A scenario as files spell it. The doc comments here are the schema's descriptions.

use posse::{Config, Seconds};
use posse_model::forms::{GangForm, NodeForm};
use schemars::JsonSchema;
use serde::Deserialize;

use super::entries::Entries;
use super::event::EventTable;

/// A cluster, the gangs that come to it, and what happens on the way.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ScenarioFile {
    /// For editors. posse does not read it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// The last instant. Default: when no arrival, event, finish, release, retry, time limit, maintenance or repair timeout is left.
    pub(super) until: Option<Seconds>,
    /// The scheduler's configuration. `--config` replaces it.
    pub(super) config: Option<Config>,
    #[serde(default)]
    #[schemars(with = "Vec<NodeForm>")]
    pub(super) nodes: Entries<NodeForm>,
    #[serde(default)]
    #[schemars(with = "Vec<GangForm>")]
    pub(super) gangs: Entries<GangForm>,
    /// Changes on the way. Those of one instant happen in file order.
    #[serde(default)]
    #[schemars(with = "Vec<EventTable>")]
    pub(super) events: Entries<EventTable>,
}
