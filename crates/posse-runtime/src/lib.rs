//! The actors, the threads that they run on, and the handle through which a host reaches them.
//!
//! This crate is not an API. Use what the `posse` crate re-exports.

mod actors;
mod boot;
mod builder;
mod call;
mod clock;
mod config_source;
mod document;
mod error;
mod events;
mod forecast;
mod guest;
mod handle;
mod lockstep;
mod metrics;
mod needs_pool;
mod quota_warnings;
mod recipes;
mod ticket;
mod usage;
mod worker;

pub use builder::Builder;
pub use call::Call;
pub use error::{Error, Result};
pub use events::Events;
pub use forecast::WhatIf;
pub use handle::Posse;
pub use metrics::{Histogram, Metrics, PluginMetrics};
pub use ticket::{Placement, Ticket};
