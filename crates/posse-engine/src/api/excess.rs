use std::fmt;

use posse_model::{Name, Total};
use serde::Serialize;

use super::reason::short;

/// A queue's limit, and by how much a gang would break it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Excess {
    /// The limit.
    pub limit: LimitKind,
    /// The queue that sets it; for guarantees and the total, the gang's own.
    pub queue: Name,
    /// The user, if it is a user's limit.
    pub user: Option<Name>,
    /// The group, if it is a group's limit.
    pub group: Option<Name>,
    /// Whether the gang cannot be evicted, and so cannot borrow a guarantee that is lent.
    pub is_pinned: bool,
    /// The resource, unless the limit is on gangs.
    pub resource: Option<Name>,
    /// How much of the resource the gang needs at least; 0 without a resource.
    pub needed: Total,
    /// How much of it the limit leaves.
    pub left: Total,
    /// If it is a cluster resource, how much of it there is in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<Total>,
    /// Whether a limit that more nodes would not raise stops the gang too, such as a capability.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_capped: bool,
}

/// Which limit an [`Excess`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LimitKind {
    /// A `capability`.
    Capability,
    /// What is guaranteed to other queues.
    Guarantees,
    /// The cluster's total, less what runs and what is held for admitted gangs.
    Total,
    /// A `max_running`.
    MaxRunning,
    /// The queue is closed.
    Closed,
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { needed, left, .. } = self;
        let members = [("user", &self.user), ("group", &self.group)];
        let member =
            members.iter().find_map(|(what, name)| Some(format!("{what} {} in ", short(name.as_ref()?))));
        let who = format!("{}queue {}", member.unwrap_or_default(), short(&self.queue));
        let needs = format!("needs {needed:#} {}", short(self.resource.as_deref().unwrap_or_default()));
        if let Some(count) = self.count.filter(|count| count < needed) {
            return write!(f, "it would never fit: it {needs}, and the cluster has {count:#}");
        }
        match self.limit {
            LimitKind::Capability => write!(f, "{needs}, and the capability of {who} leaves {left:#}"),
            LimitKind::Guarantees if self.is_pinned => {
                write!(
                    f,
                    "{needs} that cannot be evicted, and other queues' guarantees, lent or not, leave {who} {left:#}"
                )
            }
            LimitKind::Guarantees => write!(f, "{needs}, and other queues' guarantees leave {who} {left:#}"),
            LimitKind::Total => {
                write!(f, "{needs}, and running and admitted gangs leave the cluster {left:#}")
            }
            LimitKind::MaxRunning => write!(f, "{who} runs as many gangs as max_running allows"),
            LimitKind::Closed => write!(f, "{who} is closed"),
        }
    }
}
