//! The plugins that come with posse. They use the same traits as anyone else's.
//!
//! This crate is not an API. Name its plugins in the configuration's tiers.

mod binpack;
mod conformance;
mod disruption_budget;
mod drf;
mod fairshare;
mod fifo;
mod fragmentation;
mod fullness;
mod neighbours;
mod node_preferences;
mod nodegroup;
mod priority;
mod proportion;
mod selector;
mod shortest;
mod sla;
mod spread;
mod state_aware;
mod taints;
mod tight_fit;

use posse_model::Name;
use posse_model::config::PluginEntry;
use posse_plugin::Registry;
use serde::Deserialize;

/// The name that stands for [`PREDICATES`].
pub const PREDICATES_ALIAS: &str = "predicates";

/// The filters that no configuration turns off.
pub const PREDICATES: [&str; 3] = ["selector", "taints", "neighbours"];

/// The scores for what a task prefers. Unless the tiers list them they join the first, ahead of packing.
pub const PREFERENCES: [&str; 2] = ["node-preferences", "neighbour-preferences"];

/// The plugins that run whether or not the tiers list them.
pub const ALWAYS_ON: [&str; 7] = [
    PREDICATES[0],
    PREDICATES[1],
    PREDICATES[2],
    PREFERENCES[0],
    PREFERENCES[1],
    "proportion",
    "disruption-budget",
];

/// The first refines the second, which would leave it only the ties, so it is asked first wherever it is listed.
pub const REFINEMENT: [&str; 2] = ["fairshare", "proportion"];

/// Every built-in plugin.
pub fn registry() -> Registry {
    Registry::new()
        .register("binpack", binpack::plugin)
        .register("conformance", conformance::plugin)
        .register("disruption-budget", disruption_budget::plugin)
        .register("drf", drf::plugin)
        .register("fairshare", fairshare::plugin)
        .register("fifo", fifo::plugin)
        .register("fragmentation", fragmentation::plugin)
        .register("neighbour-preferences", neighbours::preferences::plugin)
        .register("neighbours", neighbours::plugin)
        .register("node-preferences", node_preferences::plugin)
        .register("nodegroup", nodegroup::plugin)
        .register("priority", priority::plugin)
        .register("proportion", proportion::plugin)
        .register("selector", selector::plugin)
        .register("shortest", shortest::plugin)
        .register("sla", sla::plugin)
        .register("spread", spread::plugin)
        .register("state-aware", state_aware::plugin)
        .register("strict-fifo", fifo::strict_plugin)
        .register("taints", taints::plugin)
        .register("tight-fit", tight_fit::plugin)
}

/// The keys of a built-in plugin's `queues` argument, each of which has to be a leaf queue.
pub fn queues_named_by(entry: &PluginEntry) -> Vec<Name> {
    let arguments =
        (entry.name == "nodegroup").then(|| nodegroup::Arguments::deserialize(&entry.arguments).ok());
    arguments.flatten().map(|arguments| arguments.queues.into_keys().collect()).unwrap_or_default()
}
