//! A gang scheduler to embed in a service. It starts all of a job's tasks together, in the best node group.
//!
//! ```
//! use posse::{Config, Gang, Node, Posse, Role};
//!
//! # fn main() -> Result<(), posse::Error> {
//! let posse = Posse::builder().config(Config::default().topology(["ib"])).start().wait()?;
//! let nodes = [("a-0", "a"), ("b-0", "b"), ("b-1", "b")];
//! posse.upsert_nodes(nodes.map(|(name, ib)| Node::new(name).resource("gpu", 8).label("ib", ib))).wait()?;
//!
//! let workers = Role::new("worker").replicas(2).request("gpu", 8);
//! let mut job = posse.submit(Gang::new("train").within("ib").role(workers)).wait()?;
//! while let Some(placement) = job.placed().wait()? {
//!     assert!(placement.tasks().iter().all(|task| task.node().starts_with("b-")));
//!     placement.finish().wait()?;
//! }
//! posse.shutdown().wait()
//! # }
//! ```
//!
//! Every [`Call`] can be awaited in place of `.wait()`, on any executor.
//!
//! - [`Posse`] is the handle, and [`Change`] lists what a host can tell it.
//! - [`Node`], [`Gang`], [`Role`] and [`Needs`] describe the cluster and the work, and [`Queue`] how it is shared.
//! - [`Device`] and [`DeviceRequest`] are for devices that differ or overlap, such as MIG partitions.
//! - [`Ticket`], [`Events`] and [`Explanation`] report what happened, and why.
//! - [`Forecast`] says when each gang will start, and [`WhatIf`] asks what a change would do to that.
//! - [`ScaleUp`] says which nodes to add.
//! - [`plugin`] has the traits for your own filters, scores and orders.

pub use posse_engine::api::{
    Change, Comparison, DomainRoom, Event, EventKind, Evicted, EvictionCause, Excess, ExpectedEviction,
    ExpectedStart, Explanation, Failure, FailureCause, Forecast, GangNodes, GangState, GangStatus,
    GangSummary, Hopeless, LimitKind, NewNodes, NoEviction, Obstacle, Origin, Outcome, Progress,
    QueueResource, QueueStatus, Reason, ReleaseCause, RoleRoom, Running, ScaleUp, Shortfall, Snapshot, Usage,
    UsageBy, UsageQuery, UsageRow, Warning, WindowStatus,
};
pub use posse_input::{FileError, Invalid};
pub use posse_model::cluster::{PlacedTask, PlacementId};
pub use posse_model::config::{Action, Config, Limit, NodeTemplate, Queue, QueueState};
pub use posse_model::{
    Cause, Device, DeviceRequest, DeviceRule, Effect, Entitlement, Gang, GangInfo, Grant, Labels, Name,
    Needs, Node, Port, Portions, Quantity, Requirement, Resources, Role, Seconds, Serviced, Spread, Subgroup,
    Taint, Task, TaskInfo, Time, Toleration, Total, Window,
};
pub use posse_runtime::{
    Builder, Call, Error, Events, Histogram, Metrics, Placement, PluginMetrics, Posse, Result, Ticket, WhatIf,
};

/// Traits and types for writing plugins.
///
/// No plugin chooses a node or a group, and no filter sees another's answer. Each says what it knows, and the
/// allocator folds the answers.
///
/// ```
/// use posse::plugin::{Ask, Context, Filter, NoArguments, Plugin, PluginResult, Verdict, Verdicts};
/// use posse::{Cause, Config, Posse, Requirement};
///
/// struct Healthy;
///
/// impl Filter for Healthy {
///     fn filter(&mut self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
///         let sick = cx.cluster().matching(&Requirement::exists("xid-error"), ask.nodes());
///         verdicts.set_all(&sick, Verdict::Never(Cause::new("unhealthy")));
///         Ok(())
///     }
/// }
///
/// let posse = Posse::builder()
///     .register("healthy", |_: NoArguments| Ok(Plugin::new().filter(Healthy)))
///     .config(Config::default().plugin("healthy"))
///     .start()
///     .wait()?;
/// # posse.shutdown().wait()?;
/// # Ok::<(), posse::Error>(())
/// ```
pub mod plugin {
    pub use posse_model::cluster::{Cluster, Column};
    pub use posse_model::{NodeId, NodeSet};
    pub use posse_plugin::{
        Ask, AsyncFilter, Candidates, Confirm, Contender, Context, Depends, Filter, GangOrder, Group,
        GroupFilter, GroupScore, Key, Ledger, NoArguments, NodeScore, OrderContext, Plugin, PluginResult,
        PreFilter, Proposal, QueueOrder, QueueRank, QueuedGang, QueuedTask, Rank, Registry, Share, TaskOrder,
        TestCluster, Verdict, Verdicts, VictimGuard, Waker,
    };
}
