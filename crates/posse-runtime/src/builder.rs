use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use posse_model::Name;
use posse_model::config::{Config, Settings, check_threads};
use posse_plugin::{Plugin, PluginResult, Registry};
use serde::de::DeserializeOwned;

use crate::boot::{self, Plan, Restore};
use crate::config_source::{ConfigSource, Locator};
use crate::document::Document;
use crate::recipes::Cookbook;
use crate::{Call, Error, Posse, Result};

const DEFAULT_EVENT_BUFFER: usize = 65_536;

/// It is too long for a builder's `Debug`.
#[derive(Clone)]
struct SavedText(Arc<String>);

impl std::fmt::Debug for SavedText {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

/// Sets up a runtime. Get one from [`Posse::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    config: Option<ConfigSource>,
    saved: Option<SavedText>,
    keep_usage: Option<Duration>,
    registry: Registry,
    threads: Option<usize>,
    has_manual_clock: bool,
    is_lockstep: bool,
    is_paused: bool,
    event_buffer: usize,
    search_allowance: Option<u32>,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            config: None,
            saved: None,
            keep_usage: None,
            registry: Registry::new(),
            threads: None,
            has_manual_clock: false,
            is_lockstep: false,
            is_paused: false,
            event_buffer: DEFAULT_EVENT_BUFFER,
            search_allowance: None,
        }
    }

    /// Uses this configuration.
    pub fn config(self, config: Config) -> Self {
        Self { config: Some(ConfigSource::Given(Box::new(config))), ..self }
    }

    /// Reads the configuration from a TOML file at the start. Errors name the line.
    pub fn config_file(self, path: impl Into<PathBuf>) -> Self {
        Self { config: Some(ConfigSource::File(path.into())), ..self }
    }

    /// Starts from what [`Posse::save`] returned. Register the same plugins.
    ///
    /// Without [`Builder::config`] or [`Builder::config_file`], the configuration is the saved one. With either, queues
    /// that changes had made, changed or removed stay so, unless the configuration has changed those same queues.
    pub fn restore(self, saved: impl Into<String>) -> Self {
        Self { saved: Some(SavedText(Arc::new(saved.into()))), ..self }
    }

    /// Counts what gangs use, lose and wait, for [`Posse::usage`], and keeps it for so long.
    pub fn keep_usage(self, keep: Duration) -> Self {
        Self { keep_usage: Some(keep), ..self }
    }

    /// Short for [`Registry::register`]. The plugin runs only if a tier or a queue lists it.
    pub fn register<A, F>(self, name: impl Into<Name>, factory: F) -> Self
    where
        A: DeserializeOwned + 'static,
        F: Fn(A) -> PluginResult<Plugin> + Send + Sync + 'static,
    {
        self.registry(Registry::new().register(name, factory))
    }

    /// Adds the plugins of a registry.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: self.registry.merge(registry), ..self }
    }

    /// Overrides the configuration's `threads`.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Starts the clock at zero, and moves it only by [`Change::advance_clock`](posse_engine::api::Change::advance_clock).
    pub fn manual_clock(self) -> Self {
        Self { has_manual_clock: true, ..self }
    }

    /// For tests of failures: [`Builder::manual_clock`], with every plugin on the core thread, where none may block.
    ///
    /// [`Posse::idle`] then does not wait for a plugin that awaits something else. So a test can hold an answer back,
    /// move the clock past its deadline, and get the same result on every run.
    pub fn lockstep(self) -> Self {
        Self { is_lockstep: true, ..self.manual_clock() }
    }

    /// Places nothing until [`Change::resume`](posse_engine::api::Change::resume), so that running tasks can be adopted first.
    pub fn paused(self) -> Self {
        Self { is_paused: true, ..self }
    }

    /// Sets how many unread events a subscriber may have before it lags; by default 65,536.
    pub fn event_buffer(self, events: usize) -> Self {
        Self { event_buffer: events, ..self }
    }

    /// For posse's own tests: repeated searches slow down once they have looked at so many tasks.
    #[doc(hidden)]
    pub fn search_allowance(self, tasks: u32) -> Self {
        Self { search_allowance: Some(tasks), ..self }
    }

    /// Checks the configuration and the plugins' names and arguments, without starting anything. Only the
    /// plugins that a queue lists as its orders are made, to see that they are orders.
    ///
    /// # Errors
    /// [`Error::File`] or [`Error::Config`].
    pub fn check(&self) -> Result<()> {
        let (plan, locator) = self.plan()?;
        let checked = plan.cookbook.check_orders(&plan.config, plan.recipes);
        checked.map_err(|invalid| locator.locate(Error::Config(invalid)))
    }

    /// What the configuration allows, and may still not be meant: guarantees that add up to more than an ancestor's
    /// capability, a capability above an ancestor's, and an `order` that leaves out a plugin which holds gangs back.
    /// A running posse logs the last kind itself.
    ///
    /// If a queue has its own `order`, the plugins of the tiers are made, to see which can hold gangs back.
    ///
    /// # Errors
    /// [`Error::File`] or [`Error::Config`].
    pub fn warnings(&self) -> Result<Vec<String>> {
        let (plan, _) = self.plan()?;
        Ok(plan.cookbook.warnings(&plan.config, plan.recipes))
    }

    /// Starts the actors, on threads that the runtime owns.
    ///
    /// # Errors
    /// Those of [`Builder::check`], [`Error::Restore`], [`Error::Plugin`] and [`Error::Thread`].
    pub fn start(self) -> Call<'static, Posse> {
        Call::new(async move {
            let (plan, locator) = self.plan()?;
            boot::start(plan).await.map_err(|error| locator.locate(error))
        })
    }

    /// Starts a runtime for as long as `host` runs. `host` shares the core thread, so it has to use [`Call::wait`].
    #[doc(hidden)]
    pub fn run_with<T: Send>(self, host: impl FnOnce(&Posse) -> T + Send) -> Result<T> {
        let (plan, locator) = self.plan()?;
        boot::start_with_guest(plan, host).map_err(|error| locator.locate(error))
    }

    fn plan(&self) -> Result<(Plan, Locator)> {
        let document =
            self.saved.as_ref().map(|text| Document::read(&text.0)).transpose().map_err(Error::Restore)?;
        let record = document.as_ref().map(|document| &document.saved.record);
        let otherwise = || {
            ConfigSource::Given(Box::new(record.map(|record| record.config().clone()).unwrap_or_default()))
        };
        let (loaded, locator) = self.config.clone().unwrap_or_else(otherwise).read()?;
        let (config, restore) = match document {
            Some(Document { saved, usage, .. }) => (
                saved.record.with_queue_edits(loaded.clone()),
                Some(Restore { saved: saved.into(), loaded, usage }),
            ),
            None => (loaded, None),
        };
        let cookbook = Cookbook::new(&self.registry).map_err(Error::Config)?;
        let recipes = cookbook.recipes(&config).map_err(|invalid| locator.locate(Error::Config(invalid)))?;
        self.threads.map_or(Ok(()), check_threads).map_err(Error::Config)?;

        let threads = self
            .threads
            .or(Settings::of(&config).threads)
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));

        let Self { has_manual_clock, is_lockstep, is_paused, event_buffer, search_allowance, .. } = *self;
        Ok((
            Plan {
                config,
                cookbook,
                recipes,
                threads,
                has_manual_clock,
                is_lockstep,
                is_paused,
                event_buffer,
                search_allowance,
                restore,
                keep_usage: self.keep_usage,
                is_copy: false,
                errand: None,
            },
            locator,
        ))
    }
}
