//! What a search for victims returns.

use posse_model::Time;
use posse_model::cluster::{PlacedTask, Seat};

use super::Doubt;
use super::units::Cost;
use crate::api::{EvictionCause, NoEviction};
use crate::ids::GangId;
use crate::state::gang::GangRecord;

/// Tasks of one gang that have to go.
#[derive(Clone)]
pub(crate) struct Eviction {
    pub(crate) gang: GangId,
    pub(crate) tasks: Vec<PlacedTask>,
    pub(crate) cause: EvictionCause,
    /// The gang as it was when they were chosen.
    pub(super) victim_state: VictimState,
}

/// How often a gang was given tasks, how many it has, and how many it needs.
pub(super) type VictimState = (u32, u32, u32);

pub(super) fn victim_state(entry: &GangRecord) -> VictimState {
    (entry.allocations, entry.present(), entry.spec.least_tasks())
}

impl Eviction {
    /// Whether it is still what was worked out, now that plugins have answered.
    pub(crate) fn holds_for(&self, entry: &GangRecord) -> bool {
        entry.is_running()
            && victim_state(entry) == self.victim_state
            && self.tasks.iter().all(|task| entry.running_at(Seat::of(task).key) == Some(task))
    }
}

/// What has to happen before a placement can be announced.
#[derive(Default)]
pub(crate) struct Ousting {
    pub(crate) evictions: Vec<Eviction>,
    pub(crate) doubts: Vec<Doubt>,
}

impl Ousting {
    pub(crate) fn victims(&self) -> Vec<PlacedTask> {
        self.evictions.iter().flat_map(|eviction| &eviction.tasks).cloned().collect()
    }
}

/// A placement with the victims that it needs. Neither is on the nodes.
pub(crate) struct Takeover {
    pub(crate) tasks: Vec<PlacedTask>,
    pub(crate) ousting: Ousting,
    pub(super) cost: Cost,
}

/// What a search for victims came across.
#[derive(Default)]
pub(crate) struct Findings {
    /// The weightiest reason for which no takeover was found.
    pub(crate) obstacle: Option<NoEviction>,
    /// Whether a guard refused a victim for the sake of others that were chosen.
    pub(super) has_met_budget: bool,
    /// When the first task that is too young to be evicted stops being so.
    pub(crate) evictable_from: Option<Time>,
    /// When the tasks whose room it counts on instead will be overdue.
    pub(crate) drains_by: Option<Time>,
    /// How many running tasks it looked at.
    pub(crate) examined: usize,
}

impl Findings {
    pub(super) fn note(&mut self, obstacle: NoEviction) {
        self.obstacle.get_or_insert(obstacle);
    }
}
