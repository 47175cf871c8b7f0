//! The record, the queues and the allocator as plain structs: no async, no I/O and no clock of their own.
//!
//! This crate is not an API. Use what the `posse` crate re-exports.

mod accounts;
mod allocator;
pub mod api;
mod backoff;
mod demand;
mod evict;
mod journal;
mod plan;
mod plugins;
mod queue;
mod record;
mod search;
mod shapes;

pub use allocator::{Allocator, Answer, Query, RoundInput, RoundOutput};
pub use plugins::{Call, Calls, PluginId, PluginSetup, Reply};
pub use queue::{Catalog, Queue, QueueLog, Report};
pub use record::{ClockStart, Policies, Published, Record, Refusal, prepare_changes};
