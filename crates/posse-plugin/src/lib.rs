//! The jobs that a plugin can do, and the registry that names plugins.
//!
//! This crate is not an API. Use what the `posse` crate re-exports.

mod context;
mod group;
pub mod host;
mod jobs;
mod order;
mod plugin;
mod registry;
mod scope;
mod shield;
mod stand_in;
mod test_cluster;
mod verdict;

pub use context::{Context, Waker};
pub use group::Group;
pub use jobs::{
    Ask, AsyncFilter, Confirm, Filter, GroupFilter, GroupScore, Ledger, NodeScore, PluginResult, PreFilter,
    Proposal, VictimGuard,
};
pub use order::{
    Contender, GangOrder, OrderContext, QueueOrder, QueueRank, QueuedGang, QueuedTask, Rank, Share, TaskOrder,
};
pub use plugin::Plugin;
pub use registry::{NoArguments, Registry};
pub use scope::{Depends, Key};
pub use test_cluster::TestCluster;
pub use verdict::{Candidates, Verdict, Verdicts};
