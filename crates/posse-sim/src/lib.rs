//! Runs scenarios, logs of jobs and public traces through the real posse runtime, on a virtual clock.
//!
//! ```
//! use posse_sim::{Scenario, Simulator};
//!
//! let text = r#"
//!     nodes = [{ name = "n", count = 2, resources = { gpu = 8 } }]
//!     gangs = [{ name = "job", roles = [{ name = "worker", replicas = 2, requests = { gpu = 8 } }] }]
//! "#;
//! let simulator = Simulator::new();
//! let report = simulator.run(&simulator.scenario_from_toml(text)?)?;
//! assert_eq!(report.gang("job").map(|gang| gang.tasks.len()), Some(2));
//! # Ok::<(), posse_sim::Error>(())
//! ```
//!
//! Give the [`Simulator`] a registry to try your own plugins on the same workloads.

mod error;
mod page;
mod report;
mod run;
mod scenario;
mod simulator;
pub mod traces;

pub use error::Error;
pub use page::Page;
pub use report::{Explained, GangReport, LostRun, Report, Usage, Waits};
pub use scenario::{Scenario, config_schema, scenario_schema};
pub use simulator::Simulator;
