//! The types that hosts send and receive. The `posse` crate re-exports them.

pub(crate) mod change;
mod event;
mod explanation;
mod reason;
mod status;

pub use change::{Change, Running};
pub use event::{Event, EventKind, Origin, ReleaseCause};
pub use explanation::{DomainRoom, Explanation, Outcome, RoleRoom};
pub use reason::{Obstacle, Reason, Shortfall};
pub use status::{GangState, GangStatus, Snapshot};
