//! What posse schedules and where: quantities, nodes, gangs, the cluster view and the settings.
//!
//! This crate is not an API. Use what the `posse` crate re-exports.

pub mod cluster;
pub mod config;
mod devices;
pub mod forms;
mod gang;
pub mod limits;
mod name;
mod needs;
mod node;
mod node_set;
mod quantity;
pub mod relations;
mod resources;
mod role;
mod selector;
pub mod spec;
mod taint;
mod task;
mod time;
mod window;

pub use devices::{Device, DeviceRequest, DeviceRule, Grant, Grants, Portions};
pub use gang::{Entitlement, Gang, GangInfo};
pub use name::{Labels, Name};
pub use needs::Needs;
pub use node::Node;
pub use node_set::{NodeId, NodeSet};
pub use posse_input::Invalid;
pub use quantity::{Quantity, Total};
pub use relations::{Port, Spread};
pub use resources::Resources;
pub use role::{Role, Subgroup, Task};
pub use selector::Requirement;
pub use taint::{Effect, Taint, Toleration};
pub use task::{Cause, TaskInfo};
pub use time::{Seconds, Time};
pub use window::{Serviced, Window};
