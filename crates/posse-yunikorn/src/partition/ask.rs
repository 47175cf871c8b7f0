//! One ask, from when it is made until it is released.

use posse::{Entitlement, Gang, Name, Needs, PlacementId, Time};

use super::context::time_of;
use super::nodes::{DRAINED, NODE_ID};
use crate::amounts::{each, quantity};
use crate::si::{self, TerminationType};

/// Whom a waiting ask may preempt. A gang of several asks has the first of these that one of them has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Terms {
    /// Those above their queues' guarantees, as far as its own queue's guarantee goes.
    Guarantee,
    NoPreemption,
    /// Those of no higher priority on the node that it requires.
    RequiredNode,
}

impl Terms {
    pub(super) fn apply(self, gang: Gang) -> Gang {
        match self {
            Self::Guarantee => gang.entitlement(Entitlement::Guarantee),
            Self::NoPreemption => gang.evicts(false),
            Self::RequiredNode => gang.entitlement(Entitlement::Priority),
        }
    }
}

pub(super) struct Ask {
    pub(super) key: Name,
    pub(super) resource: Option<si::Resource>,
    pub(super) priority: i32,
    pub(super) task_group: Name,
    pub(super) is_placeholder: bool,
    is_originator: bool,
    policy: Option<si::PreemptionPolicy>,
    pub(super) required_node: Option<Name>,
    pub(super) created: Time,
    /// The node that the resource manager has been told of.
    pub(super) node: Option<Name>,
    /// Whether it is one of the gang that starts and goes together.
    pub(super) is_member: bool,
    /// The terms on which posse has it, if it does.
    pub(super) offered: Option<Terms>,
    /// Where posse has it.
    pub(super) seat: Option<Name>,
    /// The node of the placeholder that it has replaced, until the resource manager is told of it.
    pub(super) inherited: Option<Name>,
    /// How many of the partition's allocations the resource manager knew of, at least, when it judged this ask.
    pub(super) judged_after: u64,
    /// While posse holds its room as a victim's: its placement, and the gang that takes the room.
    pub(super) drain: Option<(PlacementId, Name)>,
    /// The release that the resource manager has yet to confirm, and when it was sent.
    pub(super) release: Option<(TerminationType, Time)>,
    /// The number of the placeholder that it is to replace, or of the ask that is to replace it.
    pub(super) partner: Option<u64>,
    /// Nodes on which it may not replace a placeholder.
    pub(super) refused_nodes: Vec<Name>,
    /// Whether autoscalers have been told of it.
    pub(super) is_hinted: bool,
}

impl Ask {
    pub(super) fn new(wire: si::Allocation, now: Time) -> Self {
        let is_placeholder = wire.placeholder && !wire.task_group_name.is_empty();
        let required_node =
            wire.allocation_tags.get("yunikorn.apache.org/requiredNode").filter(|node| !node.is_empty());
        Self {
            key: wire.allocation_key.into(),
            resource: wire.resource_per_alloc,
            priority: wire.priority,
            is_member: is_placeholder || !(wire.task_group_name.is_empty() || wire.node_id.is_empty()),
            task_group: wire.task_group_name.into(),
            is_placeholder,
            is_originator: wire.originator,
            policy: wire.preemption_policy,
            required_node: required_node.map(Name::from),
            created: time_of(wire.allocation_tags.get("creationTime")).map_or(now, |time| time.min(now)),
            node: None,
            offered: None,
            seat: None,
            inherited: None,
            judged_after: 0,
            drain: None,
            release: None,
            partner: None,
            refused_nodes: Vec::new(),
            is_hinted: false,
        }
    }

    pub(super) fn is_pending(&self) -> bool {
        self.node.is_none() && self.release.is_none()
    }

    /// Whether posse has found it room that the resource manager has not been told of.
    pub(super) fn is_seated(&self) -> bool {
        self.is_pending() && self.offered.is_some() && self.seat.is_some()
    }

    pub(super) fn needs(&self) -> Needs {
        let needs = needs_of(&self.resource).unwrap_or_default();
        self.required_node.iter().fold(needs, |needs, node| needs.select(NODE_ID, node).tolerate(DRAINED))
    }

    /// YuniKorn preempts the asks that allow it before those that do not, and among each the originators last.
    pub(super) fn reluctance(&self) -> u8 {
        let allows_it = self.policy.is_some_and(|policy| policy.allow_preempt_self);
        2 * u8::from(!allows_it) + u8::from(self.is_originator)
    }

    pub(super) fn may_preempt(&self) -> bool {
        self.policy.is_some_and(|policy| policy.allow_preempt_other)
    }

    /// As YuniKorn sends it: without its partition, priority and tags.
    pub(super) fn allocation(&self, application: &str) -> si::Allocation {
        si::Allocation {
            allocation_key: self.key.to_string(),
            application_id: application.to_owned(),
            node_id: self.node.as_deref().unwrap_or_default().to_owned(),
            resource_per_alloc: self.resource.clone(),
            task_group_name: self.task_group.to_string(),
            placeholder: self.is_placeholder,
            originator: self.is_originator,
            preemption_policy: self.policy,
            ..si::Allocation::default()
        }
    }
}

/// The error is the reason for a rejection.
pub(super) fn needs_of(resource: &Option<si::Resource>) -> Result<Needs, String> {
    let mut needs = Needs::new();
    for (name, amount) in each(resource) {
        needs = needs.request(name, quantity(name, amount).map_err(|invalid| format!("{name}: {invalid}"))?);
    }
    needs.check().map_err(|invalid| invalid.to_string())?;
    if needs.requests().iter().len() == 0 { Err("it asks for no resources".to_owned()) } else { Ok(needs) }
}
