use std::fmt;
use std::sync::Arc;

use posse_input::decode;
use posse_model::{Invalid, Name};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Plugin, PluginResult};

/// The arguments of a plugin that takes none.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoArguments {}

/// Plugins by the names that tiers use. The built-in ones need no entry.
#[derive(Clone, Default)]
#[must_use]
pub struct Registry(pub(crate) Vec<(Name, Arc<dyn Factory>)>);

impl Registry {
    /// A registry with no plugins of your own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a plugin. `factory` gets the arguments from the tier, and runs on the plugin's own thread: at the
    /// start, after the plugin has failed, and when a reload changes them. For an order that only a queue names, it
    /// runs on the core thread and must not block.
    pub fn register<A, F>(mut self, name: impl Into<Name>, factory: F) -> Self
    where
        A: DeserializeOwned + 'static,
        F: Fn(A) -> PluginResult<Plugin> + Send + Sync + 'static,
    {
        self.0.push((name.into(), Arc::new(Typed(Box::new(factory)))));
        self
    }

    /// Adds every plugin of another registry.
    pub fn merge(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

/// Makes a plugin from untyped arguments.
pub trait Factory: Send + Sync {
    /// Refuses arguments that are not of the plugin's type.
    fn check(&self, arguments: &Value) -> Result<(), Invalid>;

    /// Makes the plugin.
    fn create(&self, arguments: &Value) -> PluginResult<Plugin>;
}

struct Typed<A>(Box<dyn Fn(A) -> PluginResult<Plugin> + Send + Sync>);

impl<A: DeserializeOwned> Factory for Typed<A> {
    fn check(&self, arguments: &Value) -> Result<(), Invalid> {
        decode::<A>(arguments).map(drop)
    }

    fn create(&self, arguments: &Value) -> PluginResult<Plugin> {
        (self.0)(decode(arguments)?)
    }
}
