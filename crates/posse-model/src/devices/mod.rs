//! Named devices: what a node has, what a task asks for, and how the two are matched.
//!
//! A plain count of `gpu` stands for devices that are all alike. These are for devices that differ, or overlap.

mod device;
mod grant;
mod obstacle;
mod request;
mod room;
mod set;
mod solver;
mod ways;

pub use device::{Device, Portions};
pub use grant::{Grant, Grants};
pub(crate) use request::DeviceNeeds;
pub use request::{DeviceRequest, DeviceRule};
pub(crate) use room::NamedRoom;
pub(crate) use set::DeviceSet;
pub use solver::DeviceFit;

use crate::Quantity;
use crate::resources::DEVICE;

/// What a whole device counts as.
pub(crate) fn whole() -> Quantity {
    Quantity::at_least_zero(DEVICE.into())
}
