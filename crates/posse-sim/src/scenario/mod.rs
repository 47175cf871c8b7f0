//! A cluster, the gangs that come to it, and what happens on the way.

mod entries;
mod event;
mod file;
mod load;
mod names;
mod queue_events;

use std::time::Duration;

use posse::{Change, Config, Gang, Name, Node, Time};

pub(crate) use load::load;

/// One table of a scenario, which stands for `count` numbered copies or, without a count, for itself.
#[derive(Clone, Debug)]
pub(crate) struct Batch<T> {
    pub(crate) template: T,
    pub(crate) count: Option<u32>,
    pub(crate) at: Time,
}

impl<T> Batch<T> {
    pub(crate) fn one(template: T, at: Time) -> Self {
        Self { template, count: None, at }
    }

    pub(crate) fn len(&self) -> usize {
        self.count.map_or(1, |count| count as usize)
    }

    pub(crate) fn names(&self, base: &Name) -> impl Iterator<Item = Name> {
        posse_model::forms::names(base, self.count)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub(crate) gang: Gang,
    /// How long it runs from its start; for ever if `None`. The scheduler never sees this.
    pub(crate) duration: Option<Duration>,
}

/// An event, with what the simulator has to know of it.
#[derive(Clone, Debug)]
pub(crate) enum Happening {
    /// With the place of the node's batch.
    RemoveNode(Name, usize),
    /// With the place of the gang's batch.
    Cancel(Name, usize, Change),
    /// It waits for its gang, if that has yet to arrive.
    Edit(Name, Change),
    /// With the place of its node's batch, unless it goes by labels.
    Maintain(posse::Window, Option<usize>),
    Other(Change),
}

/// A checked workload with its configuration. A [`Simulator`](crate::Simulator) loads and runs it.
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub(crate) config: Config,
    pub(crate) until: Option<Time>,
    pub(crate) nodes: Vec<Batch<Node>>,
    pub(crate) jobs: Vec<Batch<Job>>,
    pub(crate) events: Vec<(Time, Happening)>,
    /// What a reader of the report should know about the input.
    pub(crate) notes: Vec<String>,
}

impl Scenario {
    /// Changes its configuration.
    #[must_use]
    pub fn configured(self, change: impl FnOnce(Config) -> Config) -> Self {
        Self { config: change(self.config), ..self }
    }

    /// The instant at which a what-if is asked: its last if it states one, and otherwise that of its last arrival or event.
    pub fn present(&self) -> Time {
        let inputs = self.nodes.iter().map(|batch| batch.at).chain(self.jobs.iter().map(|batch| batch.at));
        self.until.or_else(|| inputs.chain(self.events.iter().map(|(at, _)| *at)).max()).unwrap_or_default()
    }

    /// Sets the last instant, counted from the start.
    #[must_use]
    pub fn until(self, until: Duration) -> Self {
        Self { until: Some(Time::ZERO + until), ..self }
    }
}

/// The JSON Schema of a configuration file.
pub fn config_schema() -> String {
    schema_of::<Config>("posse configuration")
}

/// The JSON Schema of a scenario file.
pub fn scenario_schema() -> String {
    schema_of::<file::ScenarioFile>("posse scenario")
}

/// Draft 7, because that is what TOML editors read.
fn schema_of<T: schemars::JsonSchema>(title: &str) -> String {
    let mut schema =
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<T>();
    schema.insert("title".into(), title.into());
    format!("{:#}\n", schema.as_value())
}
