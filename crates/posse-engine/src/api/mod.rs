//! The types that hosts send and receive. The `posse` crate re-exports them.

pub(crate) mod change;
mod event;
mod eviction;
mod excess;
mod explanation;
mod queue_status;
mod reason;
mod status;

pub use change::{Change, Running};
pub use event::{Event, EventKind, Origin, ReleaseCause};
pub use eviction::{Evicted, EvictionCause, NoEviction};
pub use excess::{Excess, LimitKind};
pub use explanation::{DomainRoom, Explanation, Outcome, RoleRoom};
pub use queue_status::{QueueResource, QueueStatus, Warning};
pub use reason::{Obstacle, Reason, Shortfall};
pub use status::{GangState, GangStatus, GangSummary, Snapshot};
