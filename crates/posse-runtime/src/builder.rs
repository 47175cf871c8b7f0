use std::path::PathBuf;
use std::sync::Arc;

use posse_input::{Document, Source};
use posse_model::config::{Config, Settings, check_threads};
use posse_model::{Invalid, Name};
use posse_plugin::{Plugin, PluginResult, Registry};
use serde::de::DeserializeOwned;

use crate::boot::{self, Plan};
use crate::recipes::recipes;
use crate::{Call, Error, Posse, Result};

const DEFAULT_EVENT_BUFFER: usize = 65_536;

#[derive(Clone, Debug)]
enum ConfigSource {
    Given(Config),
    File(PathBuf),
}

/// Sets up a runtime. Get one from [`Posse::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    config: ConfigSource,
    registry: Registry,
    threads: Option<usize>,
    has_manual_clock: bool,
    is_paused: bool,
    event_buffer: usize,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            config: ConfigSource::Given(Config::default()),
            registry: Registry::new(),
            threads: None,
            has_manual_clock: false,
            is_paused: false,
            event_buffer: DEFAULT_EVENT_BUFFER,
        }
    }

    /// Uses this configuration.
    pub fn config(self, config: Config) -> Self {
        Self { config: ConfigSource::Given(config), ..self }
    }

    /// Reads the configuration from a TOML file at the start. Errors name the line.
    pub fn config_file(self, path: impl Into<PathBuf>) -> Self {
        Self { config: ConfigSource::File(path.into()), ..self }
    }

    /// Short for [`Registry::register`]. The plugin runs only if a tier lists it.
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

    /// Places nothing until [`Change::resume`](posse_engine::api::Change::resume), so that running tasks can be adopted first.
    pub fn paused(self) -> Self {
        Self { is_paused: true, ..self }
    }

    /// Sets how many unread events a subscriber may have before it lags; by default 65,536.
    pub fn event_buffer(self, events: usize) -> Self {
        Self { event_buffer: events, ..self }
    }

    /// Checks the configuration and the plugins' names and arguments, without starting anything.
    ///
    /// # Errors
    /// [`Error::File`] or [`Error::Config`].
    pub fn check(&self) -> Result<()> {
        self.plan().map(drop)
    }

    /// Starts the actors, on threads that the runtime owns.
    ///
    /// # Errors
    /// Those of [`Builder::check`], [`Error::Plugin`] and [`Error::Thread`].
    pub fn start(self) -> Call<'static, Posse> {
        Call::new(async move { boot::start(self.plan()?).await })
    }

    fn plan(&self) -> Result<Plan> {
        let (config, document) = match &self.config {
            ConfigSource::Given(config) => (config.clone(), None),
            ConfigSource::File(path) => {
                let document = Document::toml(Source::read(path)?);
                (document.decode()?, Some(document))
            }
        };
        let locate = |invalid: Invalid| match &document {
            Some(document) => Error::File(document.locate(&invalid)),
            None => Error::Config(invalid),
        };
        let settings = Settings::of(&config);
        settings.check().map_err(locate)?;
        let recipes = recipes(&config, &self.registry).map_err(locate)?;
        self.threads.map_or(Ok(()), check_threads).map_err(Error::Config)?;
        let threads = self
            .threads
            .or(settings.threads)
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let Self { has_manual_clock, is_paused, event_buffer, .. } = *self;
        Ok(Plan { config: Arc::new(config), recipes, threads, has_manual_clock, is_paused, event_buffer })
    }
}
