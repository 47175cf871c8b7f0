//! What a resource manager is told and asked.

use async_trait::async_trait;

use crate::si;

/// An error means that the check could not be made. The ask then waits, and is tried again.
pub type CallbackResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The scheduler's client. Its methods are called one at a time and in order, and may call the scheduler.
#[async_trait]
pub trait ResourceManager: Send + Sync + 'static {
    /// Allocations were made, released or rejected.
    async fn update_allocation(&self, response: si::AllocationResponse);

    /// Applications were accepted or rejected, or changed state.
    async fn update_application(&self, response: si::ApplicationResponse);

    /// Nodes were accepted or rejected.
    async fn update_node(&self, response: si::NodeResponse);

    /// What has happened in the last two seconds, for the record.
    async fn send_event(&self, _events: Vec<si::EventRecord>) {}

    /// An ask is within its quotas and fits no node, so more nodes would help. It is said once for each ask.
    async fn update_container_scheduling_state(&self, _request: si::UpdateContainerSchedulingStateRequest) {}

    /// Its say in where asks go, usually `Some(self)`. Without one, equal asks share their work and are much cheaper.
    fn predicates(&self) -> Option<&dyn Predicates> {
        None
    }
}

/// What a resource manager knows of nodes that the scheduler does not.
///
/// The calls come from a plugin's actor, on a tokio runtime of its own, and several may be under way at once.
/// The last call about an ask comes after `update_allocation` has returned for every earlier allocation.
/// One that panics or takes more than 10 s counts as an error.
#[async_trait]
pub trait Predicates: Send + Sync {
    /// Which nodes are worth trying. Without `success` none is; with it and an empty map, every node is.
    async fn pre_filter_predicates(
        &self,
        _args: si::PreFilterPredicatesArgs,
    ) -> CallbackResult<si::PreFilterPredicatesResponse> {
        Ok(si::PreFilterPredicatesResponse { success: true, ..Default::default() })
    }

    /// Whether an ask may go on the node that was chosen. Without `allocate`, free room is not to be judged.
    async fn predicates(&self, _args: si::PredicatesArgs) -> CallbackResult<Fit> {
        Ok(Fit::Allowed)
    }

    /// Whether it may, once these victims have left the node. `start_index` is always the last.
    async fn preemption_predicates(
        &self,
        args: si::PreemptionPredicatesArgs,
    ) -> CallbackResult<si::PreemptionPredicatesResponse> {
        Ok(si::PreemptionPredicatesResponse { success: true, index: args.start_index })
    }
}

/// The answer about one ask on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fit {
    /// It may go there.
    Allowed,
    /// It may not, for this reason.
    Refused(String),
}
