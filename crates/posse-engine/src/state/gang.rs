use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use posse_model::cluster::{PlacedTask, PlacementId};
use posse_model::spec::{GangSpec, TaskKey};
use posse_model::{GangInfo, Needs, Time};
use smallvec::SmallVec;

use super::evictions::History;
use crate::api::{Evicted, GangState, GangStatus, GangSummary};
use crate::ids::GangId;

#[derive(Clone, Default)]
pub(crate) enum TaskState {
    #[default]
    Pending,
    Running(PlacedTask, Time),
    Finished(PlacementId),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TaskPhase {
    Pending,
    Running,
    Finished,
}

impl TaskState {
    fn phase(&self) -> TaskPhase {
        match self {
            Self::Pending => TaskPhase::Pending,
            Self::Running(..) => TaskPhase::Running,
            Self::Finished(_) => TaskPhase::Finished,
        }
    }
}

#[derive(Default)]
pub(crate) struct RoleState {
    /// By index. Tasks past the end are pending.
    pub(crate) slots: SmallVec<[TaskState; 1]>,
    pub(crate) running: u32,
    pub(crate) finished: u32,
}

impl RoleState {
    fn counter(&mut self, task_state: &TaskState) -> Option<&mut u32> {
        match task_state {
            TaskState::Pending => None,
            TaskState::Running(..) => Some(&mut self.running),
            TaskState::Finished(_) => Some(&mut self.finished),
        }
    }
}

/// One gang in the record.
pub(crate) struct GangRecord {
    /// Null for the gang of a dry run, which is in no record.
    pub(crate) id: GangId,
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
    pub(crate) history: Option<Box<History>>,
    pub(crate) ended: Option<GangState>,
    /// Whether its name is free again. It then stays in the record only while its tasks drain.
    pub(crate) is_forgotten: bool,
    /// How many times tasks were seated since it last had none.
    pub(crate) allocations: u32,
    /// Whether its minimum fits its queue's limits. Gangs that ask for the same share it, so that it flips for all at once.
    pub(crate) fits_limits: Option<Arc<AtomicBool>>,
    /// Whether it has been admitted on what it stated, or has started. It holds quota only once.
    pub(crate) was_admitted: bool,
    /// Whether it has ever had tasks.
    pub(crate) has_started: bool,
    /// Whether what it stated is held for it.
    pub(crate) is_booked: bool,
    pub(crate) counts_as_running: bool,
    pub(crate) counts_as_evictable: bool,
    pub(crate) are_wants_counted: bool,
    /// Whether its queue knows of it.
    pub(crate) is_queued: bool,
    pub(crate) is_touched: bool,
    pub(crate) is_dirty: bool,
}

impl GangRecord {
    pub(crate) fn new(id: GangId, spec: Arc<GangSpec>, sequence: u64, now: Time) -> Self {
        Self {
            arrived: spec.info.stated_arrival().unwrap_or(now),
            roles: spec.roles.iter().map(|_| RoleState::default()).collect(),
            id,
            spec,
            submitted: None,
            sequence,
            last_placed: u64::MAX,
            promise: None,
            history: None,
            ended: None,
            is_forgotten: false,
            allocations: 0,
            fits_limits: None,
            was_admitted: false,
            has_started: false,
            is_booked: false,
            counts_as_running: false,
            counts_as_evictable: false,
            are_wants_counted: false,
            is_queued: false,
            is_touched: false,
            is_dirty: false,
        }
    }

    pub(crate) fn task_state(&self, key: TaskKey) -> &TaskState {
        self.roles[usize::from(key.role)].slots.get(key.index as usize).unwrap_or(&TaskState::Pending)
    }

    pub(crate) fn set_task_state(&mut self, key: TaskKey, task_state: TaskState) {
        let role = &mut self.roles[usize::from(key.role)];
        if role.slots.len() <= key.index as usize {
            role.slots.resize(key.index as usize + 1, TaskState::Pending);
        }
        if let Some(count) = role.counter(&task_state) {
            *count += 1;
        }
        let before = std::mem::replace(&mut role.slots[key.index as usize], task_state);
        if let Some(count) = role.counter(&before) {
            *count -= 1;
        }
    }

    /// Whether some task of a placement still runs, drains or has finished.
    pub(crate) fn has_placement(&self, id: PlacementId) -> bool {
        self.draining().iter().any(|drain| drain.task.placement() == id)
            || self.roles.iter().flat_map(|role| &role.slots).any(|task_state| match task_state {
                TaskState::Running(task, _) => task.placement() == id,
                TaskState::Finished(placement) => *placement == id,
                TaskState::Pending => false,
            })
    }

    pub(crate) fn running_at(&self, key: TaskKey) -> Option<&PlacedTask> {
        match self.task_state(key) {
            TaskState::Running(task, _) => Some(task),
            _ => None,
        }
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &PlacedTask> {
        self.running_since().map(|(task, _)| task)
    }

    /// The tasks that its queue is charged for: those that run, and those that are promised.
    pub(crate) fn charged(&self) -> impl Iterator<Item = &PlacedTask> {
        self.running().chain(self.promise.iter().flatten())
    }

    pub(crate) fn is_running(&self) -> bool {
        self.roles.iter().any(|role| role.running > 0)
    }

    pub(crate) fn running_count(&self) -> u32 {
        self.roles.iter().map(|role| role.running).sum()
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

    /// Whether it runs below its minimum.
    pub(crate) fn needs_repair(&self) -> bool {
        self.is_running() && self.is_below_minimum()
    }

    pub(crate) fn awaits_admission(&self) -> bool {
        !self.was_admitted && self.spec.info.stated_resources().is_some()
    }

    /// Whether too few of its tasks have arrived to make up its minimum.
    pub(crate) fn lacks_tasks(&self) -> bool {
        self.spec.tasks() < self.spec.least_tasks()
            || self.spec.roles.iter().any(|role| role.tasks() < role.min())
    }

    /// What each role lacks of its minimum, and the least number of tasks that the gang lacks in all.
    #[inline]
    pub(crate) fn shortfall(&self) -> (SmallVec<[u32; 4]>, u32) {
        let roles = self.spec.roles.iter().zip(&self.roles);
        let by_role: SmallVec<[u32; 4]> =
            roles.map(|(spec, role)| spec.min().saturating_sub(role.running + role.finished)).collect();
        let in_all = self.spec.least_tasks().saturating_sub(self.present()).max(by_role.iter().sum());
        (by_role, in_all)
    }

    /// The tasks in some of the phases, as their role, their needs and how many they are.
    pub(crate) fn lots(&self, counts: fn(TaskPhase) -> bool) -> SmallVec<[(u16, &Needs, u32); 4]> {
        let mut lots: SmallVec<[(u16, &Needs, u32); 4]> = SmallVec::new();
        for ((spec, state), role) in self.spec.roles.iter().zip(&self.roles).zip(0..) {
            let Some(named) = &spec.named else {
                let pending = spec.tasks().saturating_sub(state.running + state.finished);
                let tasks = [
                    (TaskPhase::Pending, pending),
                    (TaskPhase::Running, state.running),
                    (TaskPhase::Finished, state.finished),
                ];
                let tasks =
                    tasks.into_iter().filter(|(phase, _)| counts(*phase)).map(|(_, tasks)| tasks).sum();
                lots.extend((tasks > 0).then(|| (role, &**spec.needs_of(None), tasks)));
                continue;
            };
            for (_, task) in named
                .iter()
                .filter(|(index, _)| counts(self.task_state(TaskKey { role, index: *index }).phase()))
            {
                let needs = &**spec.needs_of(Some(task));
                match lots.last_mut() {
                    Some(last) if last.0 == role && std::ptr::eq(last.1, needs) => last.2 += 1,
                    _ => lots.push((role, needs, 1)),
                }
            }
        }
        lots
    }

    /// Whether the allocator has anything to do for it.
    pub(crate) fn is_waiting(&self) -> bool {
        let awaits_tasks = || self.present() == 0 && self.spec.info.stated_resources().is_some();
        self.ended.is_none() && (self.present() < self.spec.tasks() || awaits_tasks())
    }

    pub(crate) fn state(&self) -> GangState {
        state_now(self.own_state(), self.fits_limits.as_deref())
    }

    fn own_state(&self) -> GangState {
        match self.ended {
            Some(state) => state,
            None if self.is_running() => GangState::Running,
            None if self.is_booked => GangState::Admitted,
            None => GangState::Pending,
        }
    }

    pub(crate) fn published(&self) -> Published {
        let mut tasks = SmallVec::with_capacity(self.running_count() as usize);
        tasks.extend(self.running().cloned());
        let (started, fits_limits) = (self.started().unwrap_or_default(), self.fits_limits.clone());
        let draining = || self.draining().iter().map(|drain| drain.task.clone()).collect();
        let history =
            self.history.as_ref().map(|of| Box::new((draining(), of.evicted.clone(), of.repair_by)));
        Published {
            info: self.spec.info.clone(),
            is_waiting: self.is_below_minimum(),
            state: self.own_state(),
            fits_limits,
            arrived: self.arrived,
            started,
            tasks,
            history,
        }
    }

    pub(crate) fn started(&self) -> Option<Time> {
        self.running_since().map(|(_, since)| since).min()
    }

    /// When its estimate says that it ends, or would if it started now.
    pub(crate) fn expected_end(&self, now: Time) -> Option<Time> {
        self.spec.info.estimate().map(|estimate| self.started().unwrap_or(now) + estimate)
    }

    pub(crate) fn status(&self) -> GangStatus {
        self.published().status()
    }

    pub(crate) fn running_since(&self) -> impl Iterator<Item = (&PlacedTask, Time)> {
        self.roles.iter().flat_map(|role| &role.slots).filter_map(|task_state| match task_state {
            TaskState::Running(task, since) => Some((task, *since)),
            _ => None,
        })
    }
}

fn state_now(state: GangState, fits_limits: Option<&AtomicBool>) -> GangState {
    let is_admitted =
        state == GangState::Pending && fits_limits.is_some_and(|fits| fits.load(Ordering::Relaxed));
    if is_admitted { GangState::Admitted } else { state }
}

/// What drains, the latest eviction and the time for a repair.
type PublishedHistory = (Vec<PlacedTask>, Option<Evicted>, Option<Time>);

/// A gang's status in the small form in which one is kept for every gang.
pub struct Published {
    info: Arc<GangInfo>,
    is_waiting: bool,
    state: GangState,
    fits_limits: Option<Arc<AtomicBool>>,
    arrived: Time,
    started: Time,
    tasks: SmallVec<[PlacedTask; 2]>,
    history: Option<Box<PublishedHistory>>,
}

impl Published {
    /// The short form.
    pub fn summary(&self) -> GangSummary {
        let state = state_now(self.state, self.fits_limits.as_deref());
        GangSummary { info: self.info.clone(), state, arrived: self.arrived, is_waiting: self.is_waiting }
    }

    /// The status as hosts read it.
    pub fn status(&self) -> GangStatus {
        let started = self.tasks.first().map(|_| self.started);
        let (draining, evicted, repair_by) = self.history.as_deref().cloned().unwrap_or_default();
        GangStatus {
            draining,
            evicted,
            repair_by,
            name: self.info.name().clone(),
            info: self.info.clone(),
            is_waiting: self.is_waiting,
            state: state_now(self.state, self.fits_limits.as_deref()),
            arrived: self.arrived,
            started,
            tasks: self.tasks.to_vec(),
        }
    }
}
