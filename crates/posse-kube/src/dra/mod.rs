//! Dynamic Resource Allocation in posse's terms. Nothing here knows of pods' gangs, or writes anything.
//!
//! The core has no CEL. So each selector is evaluated here, and a device that it accepts gets an attribute that is
//! named after it. A request then requires those attributes.

pub(crate) mod allocation;
mod catalog;
mod cel;
pub(crate) mod extended;
mod pool;
pub(crate) mod requests;
mod selectors;

pub(crate) use catalog::Catalog;
