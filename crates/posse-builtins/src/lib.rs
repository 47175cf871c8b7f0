//! The plugins that come with posse. They use the same traits as anyone else's.
//!
//! This crate is not an API. Name its plugins in the configuration's tiers.

mod binpack;
mod fifo;
mod fullness;
mod priority;
mod selector;
mod spread;
mod taints;

use posse_plugin::Registry;

/// The name that stands for [`PREDICATES`].
pub const PREDICATES_ALIAS: &str = "predicates";

/// The filters that run whether or not the tiers list them.
pub const PREDICATES: [&str; 2] = ["selector", "taints"];

/// Every built-in plugin.
pub fn registry() -> Registry {
    Registry::new()
        .register("binpack", binpack::plugin)
        .register("fifo", fifo::plugin)
        .register("priority", priority::plugin)
        .register("selector", selector::plugin)
        .register("spread", spread::plugin)
        .register("taints", taints::plugin)
}
