//! The types that hosts send and receive. The `posse` crate re-exports them.

pub(crate) mod change;
mod change_form;
mod event;
mod event_form;
mod eviction;
mod excess;
mod explanation;
mod failure;
mod forecast;
mod maintenance;
mod meter;
mod queue_status;
mod reason;
mod running;
mod scale_up;
mod status;
mod usage;

pub use change::Change;
pub use change_form::ChangeForm;
pub use event::{Event, EventKind, Origin, ReleaseCause};
pub use event_form::EventForm;
pub use eviction::{Evicted, EvictionCause, NoEviction};
pub use excess::{Excess, LimitKind};
pub use explanation::{DomainRoom, Explanation, Outcome, RoleRoom};
pub(crate) use failure::Failures;
pub use failure::{Failure, FailureCause, Progress};
pub use forecast::{Comparison, ExpectedEviction, ExpectedStart, Forecast};
pub use maintenance::WindowStatus;
pub use meter::{Meter, Reading, Spell};
pub use queue_status::{QueueResource, QueueStatus, Warning};
pub use reason::{Obstacle, Reason, Shortfall};
pub use running::Running;
pub use scale_up::{GangNodes, Hopeless, NewNodes, ScaleUp};
pub use status::{GangState, GangStatus, GangSummary, Snapshot};
pub use usage::{Usage, UsageBy, UsageQuery, UsageRow, UsageSum};
