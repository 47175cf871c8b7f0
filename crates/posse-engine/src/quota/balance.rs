//! One queue's figures for one resource.

use posse_model::config::{QueueSettings, Quota};

use super::Dimension;

pub(super) const UNLIMITED: i128 = i128::MAX / 2;

/// The figures that add up from children to their parent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Sums {
    pub(super) usage: i128,
    /// The part of the usage that is only held for gangs without tasks.
    pub(super) booked: i128,
    /// The part of the usage that other queues cannot evict.
    pub(super) pinned: i128,
    pub(super) claim: i128,
    /// The claim if only pinned work counted, and every guarantee were held.
    pub(super) pinned_claim: i128,
    pub(super) floor: i128,
    pub(super) ceiling: i128,
}

impl Sums {
    pub(super) const ZERO: Self =
        Self { usage: 0, booked: 0, pinned: 0, claim: 0, pinned_claim: 0, floor: 0, ceiling: 0 };

    /// What running tasks add to their leaf.
    #[inline]
    pub(super) fn used(amount: i128, is_pinned: bool) -> Self {
        let pinned = if is_pinned { amount } else { 0 };
        Self { usage: amount, pinned, claim: amount, pinned_claim: pinned, floor: pinned, ..Self::ZERO }
    }

    #[inline]
    pub(super) fn add(&mut self, plus: Self, minus: Self) {
        self.usage += plus.usage - minus.usage;
        self.booked += plus.booked - minus.booked;
        self.pinned += plus.pinned - minus.pinned;
        self.claim += plus.claim - minus.claim;
        self.pinned_claim += plus.pinned_claim - minus.pinned_claim;
        self.floor += plus.floor - minus.floor;
        self.ceiling += plus.ceiling - minus.ceiling;
    }

    /// Whether a change of floor or ceiling could change the shares. It cannot if the share touches neither the old
    /// bound nor the new one.
    #[inline]
    pub(super) fn moves_share(self, after: Self, deserved: i128) -> bool {
        (self.floor != after.floor && deserved <= self.floor.max(after.floor))
            || (self.ceiling != after.ceiling && deserved >= self.ceiling.min(after.ceiling))
    }
}

pub(super) struct Balance {
    pub(super) dimension: Dimension,
    /// Whether `deserved` has to be divided among the children again.
    pub(super) is_stale: bool,
    /// The guarantee, unless it is lent.
    pub(super) held: i128,
    pub(super) guarantee: i128,
    /// The larger of the guarantee and the stated share.
    pub(super) entitled: i128,
    pub(super) capability: i128,
    /// A parent's floor is at most its capability. A leaf's is not, since its pinned work runs on.
    highest_floor: i128,
    /// For the root, what the cluster has.
    pub(super) deserved: i128,
    /// The children's figures. For a leaf the floor is its pinned usage, and the ceiling what it wants.
    pub(super) below: Sums,
}

impl Balance {
    pub(super) const fn new(dimension: Dimension) -> Self {
        let (held, entitled, deserved) = (0, 0, 0);
        Self {
            dimension,
            is_stale: false,
            held,
            entitled,
            guarantee: 0,
            highest_floor: UNLIMITED,
            capability: UNLIMITED,
            deserved,
            below: Sums::ZERO,
        }
    }

    pub(super) fn set_quotas(&mut self, queue: &QueueSettings, resource: &str, is_parent: bool) {
        let amount = |quota: &Quota| quota.get(resource).map(|amount| i128::from(amount.thousandths()));
        let guarantee = amount(&queue.guarantee).unwrap_or(0);
        self.held = if queue.lend { 0 } else { guarantee };
        self.entitled = amount(&queue.deserved).unwrap_or(0).max(guarantee);
        self.capability = amount(&queue.capability).unwrap_or(UNLIMITED);
        self.guarantee = guarantee;
        self.highest_floor = if is_parent { self.capability } else { UNLIMITED };
    }

    /// The figures as the parent counts them.
    #[inline]
    pub(super) fn outward(&self) -> Sums {
        let below = self.below;
        let floor = below.floor.max(self.held).max(self.entitled.min(below.ceiling)).min(self.highest_floor);
        Sums {
            claim: below.claim.max(self.held),
            pinned_claim: below.pinned_claim.max(self.guarantee),
            floor,
            ceiling: below.ceiling.min(self.capability).max(floor),
            ..below
        }
    }
}
