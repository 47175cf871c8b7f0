//! One gang: its life, and the state of each of its tasks.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use posse_model::cluster::{PlacedTask, PlacementId, Seat};
use posse_model::spec::{GangSpec, RoleSpec, TaskKey};
use posse_model::{Name, Needs, Time};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::task_states::TaskStates;
use crate::api::{Evicted, Failures, GangState, Progress, Reason};
use crate::ids::GangId;

/// How far a gang has come. It only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Life {
    Submitted,
    /// It was admitted on the resources that it stated, before it had tasks. That happens only once.
    Admitted,
    /// It has had running tasks, whether or not it has any now.
    Started,
    Ended {
        state: GangState,
        was_admitted: bool,
    },
    /// Its name is free again. It stays in the record only while its tasks drain.
    Forgotten,
}

/// What few gangs ever have. It is boxed because a runtime holds very many.
#[derive(Default)]
pub(crate) struct History {
    /// Work from before this time would not be lost.
    pub(crate) checkpoint: Time,
    pub(crate) evicted: Option<Evicted>,
    /// Until then it is not reclaimed whole for a share, because it has waited for a reservation to exceed its own.
    pub(crate) safe_until: Time,
    pub(crate) failures: Option<Arc<Failures>>,
    /// How often room was held for it without its start.
    pub(crate) holds_in_vain: u32,
    /// The sequence numbers of the gangs that were moved for it.
    pub(crate) moved: Vec<u64>,
}

/// When and where a gang ended. The nodes of its finished tasks gather here before that.
#[derive(Clone, Default)]
pub(crate) struct Ending {
    pub(super) time: Time,
    pub(super) nodes: SmallVec<[Name; 1]>,
}

impl Ending {
    /// Sorts the nodes, and drops repeats.
    pub(super) fn tidy(&mut self) {
        self.nodes.sort_unstable();
        self.nodes.dedup();
    }

    pub(super) fn add_nodes(&mut self, tasks: &[PlacedTask]) {
        // Repeats go whenever the list is full, so that it grows with the nodes and not with the tasks.
        if self.nodes.len() + tasks.len() > self.nodes.capacity() {
            self.tidy();
            self.nodes.reserve(self.nodes.len());
        }
        self.nodes.extend(tasks.chunk_by(Seat::share_a_node).map(|neighbours| neighbours[0].node().clone()));
    }
}

/// Why a gang asks for no tasks now, though it may lack some.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standby {
    Held,
    After,
    BackingOff(Time),
    /// It is done when its running tasks are, and some have finished.
    WindingDown,
}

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
    /// The task with its start, if it runs.
    #[inline]
    pub(crate) fn running(&self) -> Option<(&PlacedTask, Time)> {
        if let Self::Running(task, since) = self { Some((task, *since)) } else { None }
    }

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
    pub(crate) tasks: TaskStates,
    pub(crate) running: u32,
    pub(crate) finished: u32,
}

impl RoleState {
    fn counter(&mut self, state: &TaskState) -> Option<&mut u32> {
        match state {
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
    pub(crate) life: Life,
    /// Its expected end, while it runs and has an estimate.
    pub(super) listed_end: Option<Time>,
    pub(crate) history: Option<Box<History>>,
    /// When it last went from no running tasks to some.
    pub(super) run_started: Option<Time>,
    pub(super) ending: Option<Arc<Ending>>,
    /// How many times it has been given tasks since it last had none.
    pub(crate) allocations: u32,
    /// How many of its running tasks have GPUs.
    pub(super) with_gpus: u32,
    /// Whether its minimum fits its queue's limits. Gangs that ask for the same share it, so that it flips for all at once.
    pub(crate) fits_limits: Option<Arc<AtomicBool>>,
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
            life: Life::Submitted,
            listed_end: None,
            history: None,
            run_started: None,
            ending: None,
            allocations: 0,
            with_gpus: 0,
            fits_limits: None,
        }
    }

    #[inline]
    pub(crate) fn name(&self) -> &Name {
        self.spec.info.name()
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.life, Life::Ended { .. } | Life::Forgotten)
    }

    /// Whether it has been admitted on what it stated, or has started.
    #[inline]
    pub(crate) fn was_admitted(&self) -> bool {
        matches!(self.life, Life::Admitted | Life::Started | Life::Ended { was_admitted: true, .. })
    }

    #[inline]
    pub(crate) fn checkpoint(&self) -> Time {
        self.history.as_ref().map_or(Time::ZERO, |history| history.checkpoint)
    }

    pub(crate) fn safe_until(&self) -> Time {
        self.history.as_ref().map_or(Time::ZERO, |history| history.safe_until)
    }

    #[inline]
    pub(super) fn listed(&self) -> crate::quota::Listed {
        (self.spec.info.priority(), self.sequence, self.id)
    }

    #[inline]
    pub(crate) fn failures(&self) -> Option<&Failures> {
        self.history.as_ref()?.failures.as_deref()
    }

    pub(super) fn failures_mut(&mut self) -> &mut Failures {
        Arc::make_mut(self.history.get_or_insert_default().failures.get_or_insert_default())
    }

    pub(super) fn progress(&self) -> Progress {
        Progress {
            started: self.run_started,
            failures: self.history.as_ref().and_then(|history| history.failures.clone()),
            ended: self.ending.as_ref().filter(|_| self.has_ended()).map(|ending| ending.time),
            nodes: self.ending.as_ref().map(|ending| ending.nodes.to_vec()).unwrap_or_default(),
        }
    }

    pub(super) fn set_progress(&mut self, Progress { started, failures, ended, nodes }: Progress) {
        self.run_started = started.or(self.run_started);
        if failures.is_some() {
            self.history.get_or_insert_default().failures = failures;
        }
        if ended.is_some() || !nodes.is_empty() {
            self.ending = Some(Arc::new(Ending { time: ended.unwrap_or_default(), nodes: nodes.into() }));
        }
    }

    /// Whether starting or stopping to run could change what it asks for.
    #[inline]
    pub(super) fn may_stand_by(&self) -> bool {
        let info = &self.spec.info;
        info.is_held() || !info.after().is_empty() || info.is_done_with_running()
    }

    #[inline]
    pub(crate) fn standby(&self) -> Option<Standby> {
        let backing_off = || self.failures()?.retry_at.map(Standby::BackingOff);
        if !self.may_stand_by() {
            return backing_off();
        }
        let (info, is_running) = (&self.spec.info, self.is_running());
        if !is_running && info.is_held() {
            Some(Standby::Held)
        } else if !is_running && !info.after().is_empty() {
            Some(Standby::After)
        } else if is_running && self.is_winding_down() {
            Some(Standby::WindingDown)
        } else {
            backing_off()
        }
    }

    /// Whether it finishes with the last of the tasks that run now.
    pub(super) fn is_winding_down(&self) -> bool {
        self.spec.info.is_done_with_running()
            && self.roles.iter().any(|role| role.finished > 0)
            && !self.is_below_minimum()
    }

    /// Why it waits, if it is on standby and has not ended.
    pub(crate) fn standby_reason(&self) -> Option<Reason> {
        let after = self.spec.info.after();
        match self.standby().filter(|_| !self.has_ended())? {
            Standby::Held => Some(Reason::OnHold),
            Standby::After => Some(Reason::After { gang: after.first()?.clone(), gangs: after.len() as u32 }),
            Standby::BackingOff(until) => {
                Some(Reason::BackingOff { failures: self.failures()?.quick_in_a_row, until })
            }
            Standby::WindingDown => None,
        }
    }

    pub(crate) fn evicted(&self) -> Option<&Evicted> {
        self.history.as_ref()?.evicted.as_ref()
    }

    pub(crate) fn task_state(&self, key: TaskKey) -> &TaskState {
        let role = self.roles.get(usize::from(key.role));
        role.and_then(|role| role.tasks.get(key.index as usize)).unwrap_or(&TaskState::Pending)
    }

    pub(crate) fn set_task_state(&mut self, key: TaskKey, state: TaskState) {
        let has_gpus = |state: &TaskState| {
            u32::from(state.running().is_some_and(|(task, _)| !task.devices().is_empty()))
        };
        self.with_gpus += has_gpus(&state);
        let role = &mut self.roles[usize::from(key.role)];
        if let Some(count) = role.counter(&state) {
            *count += 1;
        }
        let before = role.tasks.replace(key.index as usize, state);
        self.with_gpus -= has_gpus(&before);
        if let Some(count) = role.counter(&before) {
            *count -= 1;
        }
    }

    /// Whether some task of a placement, or of any, still runs or has finished.
    pub(crate) fn has_placement(&self, id: Option<PlacementId>) -> bool {
        self.roles.iter().flat_map(|role| role.tasks.iter()).any(|state| match state {
            TaskState::Running(task, _) => id.is_none_or(|id| task.placement() == id),
            TaskState::Finished(placement) => id.is_none_or(|id| *placement == id),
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

    pub(crate) fn is_running(&self) -> bool {
        self.roles.iter().any(|role| role.running > 0)
    }

    pub(crate) fn runs_on_gpus(&self) -> bool {
        self.with_gpus > 0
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
        !self.has_ended() && (is_short || self.present() < self.spec.least_tasks())
    }

    /// Whether it runs with more tasks than its minimum.
    #[inline]
    pub(crate) fn has_extra_replicas(&self) -> bool {
        let has_spare = |(role, spec): (&RoleState, &RoleSpec)| role.running + role.finished > spec.min();
        self.is_running()
            && self.roles.iter().zip(&self.spec.roles).any(has_spare)
            && self.present() > self.spec.least_tasks()
    }

    /// Whether it runs below its minimum.
    pub(crate) fn needs_repair(&self) -> bool {
        self.is_running() && self.is_below_minimum()
    }

    pub(crate) fn awaits_admission(&self) -> bool {
        !self.was_admitted() && self.spec.info.stated_resources().is_some()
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
        !self.has_ended()
            && (self.present() < self.spec.tasks() || awaits_tasks())
            && self.standby().is_none()
    }

    /// The replicas of a role, from `index` up, that have ever been placed.
    pub(super) fn replicas_from(&self, role: &str, index: u32) -> Vec<TaskKey> {
        let role = self.spec.find_role(role).filter(|role| self.spec.roles[*role].named.is_none());
        let Some(role) = role else { return Vec::new() };
        (index..self.roles[role].tasks.len() as u32)
            .map(|index| TaskKey { role: role as u16, index })
            .collect()
    }

    pub(crate) fn started(&self) -> Option<Time> {
        self.running_since().map(|(_, since)| since).min()
    }

    /// When its time limit will stop it, while it runs.
    #[inline]
    pub(crate) fn stops_at(&self) -> Option<Time> {
        let limit = self.spec.info.time_limit().filter(|_| self.is_running())?;
        Some(self.run_started? + limit)
    }

    /// When its estimate says that it ends, or would if it started now.
    pub(crate) fn expected_end(&self, now: Time) -> Option<Time> {
        let start = self.run_started.filter(|_| self.is_running()).unwrap_or(now);
        self.spec.info.estimate().map(|estimate| start + estimate)
    }

    pub(crate) fn running_since(&self) -> impl Iterator<Item = (&PlacedTask, Time)> {
        self.roles.iter().flat_map(|role| role.tasks.iter()).filter_map(TaskState::running)
    }
}
