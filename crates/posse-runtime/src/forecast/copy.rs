//! Makes copies of a runtime.

use std::sync::Arc;

use actix::Addr;
use dashmap::DashSet;
use posse_engine::api::Forecast;
use posse_engine::{Answer, Premises, Query, Saved};
use posse_model::config::Config;
use posse_model::{Invalid, Name};
use posse_plugin::host::{Factory, StandIn};
use posse_plugin::{Plugin, PluginResult};
use serde_json::Value;
use tokio::sync::oneshot;

use super::Errand;
use crate::actors::node_cache::{FromHost, NodeCache, Request};
use crate::boot::{self, Plan, Restore};
use crate::recipes::Cookbook;
use crate::{Error, Posse, Result};

/// A runtime that can be copied. A handle does not keep it, since that would keep the plugins' factories after a shutdown.
#[derive(Clone)]
pub(crate) struct Original {
    pub(crate) cache: Addr<NodeCache>,
    pub(crate) cookbook: Cookbook,
    pub(crate) is_in_real_time: bool,
    pub(crate) search_allowance: Option<u32>,
}

/// A runtime as it was at one moment. Any number of forecasts can start from it.
#[derive(Clone)]
pub(crate) struct Moment {
    original: Original,
    pub(super) saved: Arc<Saved>,
}

impl Original {
    /// Scheduling waits only for this.
    pub(crate) async fn moment(&self) -> Result<Moment> {
        let (reply, answer) = oneshot::channel();
        self.cache.do_send(FromHost(Request::Query(Query::SaveEverything, reply), None));
        match answer.await.map_err(|_| Error::Stopped)?? {
            (Answer::Saved(saved), _) => Ok(Moment { original: self.clone(), saved: saved.into() }),
            _ => Err(Error::Stopped),
        }
    }
}

impl Moment {
    /// Runs a copy forward, with another configuration if one is given. Dropping the future stops the copy.
    pub(crate) async fn forecast(self, premises: Premises, config: Option<Config>) -> Result<Forecast> {
        let (reply, forecast) = oneshot::channel();
        let errand = Errand { premises, is_in_real_time: self.original.is_in_real_time, reply };
        let (_copy, left_out) = self.copy(config, Some(errand)).await?;
        let mut forecast = forecast.await.map_err(|_| Error::Stopped)?;
        forecast.left_out = left_out.iter().map(|plugin| Name::clone(&plugin)).collect();
        forecast.left_out.sort();
        Ok(forecast)
    }

    /// Starts a copy, which is paused unless it has an errand. The set gets the plugins that it leaves out.
    pub(super) async fn copy(
        self,
        config: Option<Config>,
        errand: Option<Errand>,
    ) -> Result<(Posse, Arc<DashSet<Name>>)> {
        let Self { original, saved } = self;
        let loaded = config.unwrap_or_else(|| saved.record.config().clone());
        let config = saved.record.with_queue_edits(loaded.clone());
        let left_out = Arc::new(DashSet::new());
        let cookbook = original.cookbook.with_factories(|name, own| {
            let stand_in =
                saved.stand_ins().find(|(plugin, _)| *plugin == name).map(|(_, stand_in)| stand_in.clone());
            Arc::new(InCopy { name: name.clone(), own, stand_in, left_out: left_out.clone() })
        });
        let recipes = cookbook.recipes(&config).map_err(Error::Config)?;
        let plan = Plan {
            config,
            cookbook,
            recipes,
            threads: 1,
            has_manual_clock: true,
            is_lockstep: false,
            is_paused: errand.is_none(),
            is_copy: true,
            event_buffer: 0,
            search_allowance: original.search_allowance,
            restore: Some(Restore { saved, loaded, usage: None }),
            keep_usage: None,
            errand,
        };
        let copy = boot::start(plan).await.map_err(|error| match error {
            Error::Restore(invalid) => Error::Config(Invalid::new(invalid.cause())),
            other => other,
        })?;
        Ok((copy, left_out))
    }
}

/// Makes a plugin for a copy, or else its stand-in.
struct InCopy {
    name: Name,
    own: Arc<dyn Factory>,
    /// Known if the original runs the plugin. Its factory may reset what its instances share, and is then not called.
    stand_in: Option<StandIn>,
    /// The plugins that have got a stand-in.
    left_out: Arc<DashSet<Name>>,
}

impl Factory for InCopy {
    fn check(&self, arguments: &Value) -> Result<(), Invalid> {
        self.own.check(arguments)
    }

    fn create(&self, arguments: &Value) -> PluginResult<Plugin> {
        let stand_in = match &self.stand_in {
            Some(known) => known.clone(),
            None => {
                let mut plugin = self.own.create(arguments)?;
                let Some(stand_in) = StandIn::of(&mut plugin) else { return Ok(plugin) };
                stand_in
            }
        };
        self.left_out.insert(self.name.clone());
        Ok(stand_in.plugin())
    }
}
