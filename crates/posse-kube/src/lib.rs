//! posse as a Kubernetes scheduler, for Jobs, JobSets, PodGroups and other workloads.
//!
//! - [`Scheduler`] runs against an API server.
//! - [`Dump`] says what it would do with the objects in a file.
//! - [`convert`] turns Volcano's configuration into posse's.

mod bridge;
mod dra;
mod error;
mod live;
mod objects;
mod offline;
mod originals;
mod plugins;
mod settings;
mod storage;
mod translate;
mod volcano_conf;
mod workloads;
mod world;
mod writes;

pub use error::Error;
pub use live::Scheduler;
pub use offline::{Dump, PodExplanation, Replay};
pub use settings::{check, convert};
pub use volcano_conf::Conversion;
