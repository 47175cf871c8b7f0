use std::sync::Arc;

use posse_model::cluster::{PlacedTask, PlacementId};
use posse_model::spec::{GangSpec, TaskKey};
use posse_model::{Name, Time};
use smallvec::SmallVec;

use crate::api::{GangState, GangStatus};

#[derive(Clone, Default)]
pub(crate) enum Slot {
    #[default]
    Pending,
    Running(PlacedTask, Time),
    Finished(PlacementId),
}

#[derive(Default)]
pub(crate) struct RoleState {
    /// By index. Tasks past the end are pending.
    pub(crate) slots: SmallVec<[Slot; 1]>,
    pub(crate) running: u32,
    pub(crate) finished: u32,
}

impl RoleState {
    fn counter(&mut self, slot: &Slot) -> Option<&mut u32> {
        match slot {
            Slot::Pending => None,
            Slot::Running(..) => Some(&mut self.running),
            Slot::Finished(_) => Some(&mut self.finished),
        }
    }
}

/// One gang in the record.
pub(crate) struct Entry {
    pub(crate) spec: Arc<GangSpec>,
    /// The spec as it was submitted, once edits have made the two differ.
    pub(crate) submitted: Option<Arc<GangSpec>>,
    pub(crate) sequence: u64,
    pub(crate) arrived: Time,
    pub(crate) roles: SmallVec<[RoleState; 1]>,
    /// The number of its latest `Placed` event.
    pub(crate) last_placed: u64,
    /// Tasks that hold room while confirms are asked.
    pub(crate) promise: Option<Box<[PlacedTask]>>,
    pub(crate) ended: Option<GangState>,
    pub(crate) is_admitted: bool,
    /// Whether its queue was told that it waits.
    pub(crate) is_queued: bool,
    pub(crate) is_touched: bool,
    pub(crate) is_dirty: bool,
}

impl Entry {
    pub(crate) fn new(spec: Arc<GangSpec>, sequence: u64, now: Time) -> Self {
        Self {
            arrived: spec.info.stated_arrival().unwrap_or(now),
            roles: spec.roles.iter().map(|_| RoleState::default()).collect(),
            spec,
            submitted: None,
            sequence,
            last_placed: u64::MAX,
            promise: None,
            ended: None,
            is_admitted: false,
            is_queued: false,
            is_touched: false,
            is_dirty: false,
        }
    }

    pub(crate) fn slot(&self, key: TaskKey) -> &Slot {
        self.roles[usize::from(key.role)].slots.get(key.index as usize).unwrap_or(&Slot::Pending)
    }

    pub(crate) fn set_slot(&mut self, key: TaskKey, slot: Slot) {
        let role = &mut self.roles[usize::from(key.role)];
        if role.slots.len() <= key.index as usize {
            role.slots.resize(key.index as usize + 1, Slot::Pending);
        }
        if let Some(count) = role.counter(&slot) {
            *count += 1;
        }
        let before = std::mem::replace(&mut role.slots[key.index as usize], slot);
        if let Some(count) = role.counter(&before) {
            *count -= 1;
        }
    }

    /// Whether some task of a placement still runs, or has finished.
    pub(crate) fn has_placement(&self, id: PlacementId) -> bool {
        self.roles.iter().flat_map(|role| &role.slots).any(|slot| match slot {
            Slot::Running(task, _) => task.placement() == id,
            Slot::Finished(placement) => *placement == id,
            Slot::Pending => false,
        })
    }

    pub(crate) fn running_at(&self, key: TaskKey) -> Option<&PlacedTask> {
        match self.slot(key) {
            Slot::Running(task, _) => Some(task),
            _ => None,
        }
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &PlacedTask> {
        self.running_since().map(|(task, _)| task)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.roles.iter().any(|role| role.running > 0)
    }

    /// How many tasks run or have finished. Both count toward the minimum.
    pub(crate) fn present(&self) -> u32 {
        self.roles.iter().map(|role| role.running + role.finished).sum()
    }

    pub(crate) fn is_below_minimum(&self) -> bool {
        let is_short = self
            .roles
            .iter()
            .zip(&self.spec.roles)
            .any(|(role, spec)| role.running + role.finished < spec.min());
        self.ended.is_none() && (is_short || self.present() < self.spec.least_tasks())
    }

    pub(crate) fn awaits_admission(&self) -> bool {
        self.state() == GangState::Pending && self.spec.info.stated_resources().is_some()
    }

    /// Whether the allocator has anything to do for it.
    pub(crate) fn is_waiting(&self) -> bool {
        self.ended.is_none() && (self.present() < self.spec.tasks() || self.awaits_admission())
    }

    pub(crate) fn state(&self) -> GangState {
        match self.ended {
            Some(state) => state,
            None if self.is_running() => GangState::Running,
            None if self.is_admitted => GangState::Admitted,
            None => GangState::Pending,
        }
    }

    pub(crate) fn published(&self) -> Published {
        let mut tasks = SmallVec::with_capacity(self.roles.iter().map(|role| role.running as usize).sum());
        tasks.extend(self.running().cloned());
        let started = self.running_since().map(|(_, since)| since).min().unwrap_or_default();
        Published { state: self.state(), arrived: self.arrived, started, tasks }
    }

    pub(crate) fn status(&self) -> GangStatus {
        self.published().status(self.spec.info.name())
    }

    fn running_since(&self) -> impl Iterator<Item = (&PlacedTask, Time)> {
        self.roles.iter().flat_map(|role| &role.slots).filter_map(|slot| match slot {
            Slot::Running(task, since) => Some((task, *since)),
            _ => None,
        })
    }
}

/// A gang's status in the small form in which one is kept for every gang.
pub struct Published {
    state: GangState,
    arrived: Time,
    started: Time,
    tasks: SmallVec<[PlacedTask; 2]>,
}

impl Published {
    /// The status as hosts read it.
    pub fn status(&self, name: &Name) -> GangStatus {
        let started = self.tasks.first().map(|_| self.started);
        GangStatus {
            name: name.clone(),
            state: self.state,
            arrived: self.arrived,
            started,
            tasks: self.tasks.to_vec(),
        }
    }
}
