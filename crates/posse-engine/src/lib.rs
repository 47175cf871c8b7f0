//! The record, the queues and the allocator as plain structs: no async, no I/O and no clock of their own.
//!
//! This crate is not an API. Use what the `posse` crate re-exports.

pub mod api;
mod backoff;
mod decide;
mod explain;
mod forecast;
mod ids;
mod index;
mod line;
mod plugins;
mod queue;
mod quota;
mod round;
mod search;
mod state;
mod trial;

pub use explain::Fit;
pub use forecast::{Foresight, Premises};
pub use plugins::{Call, Calls, PluginId, PluginSetup, Reply};
pub use queue::{Catalog, Queue, QueueLog, Report};
pub use round::{Allocator, Answer, Query, RoundInput, RoundOutput, Saved};
pub use state::{ClockStart, Policies, Published, Record, Refusal, SavedRecord, prepare_changes};
