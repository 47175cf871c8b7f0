//! A gang's status as hosts read it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use posse_model::cluster::PlacedTask;
use posse_model::{GangInfo, Time};
use smallvec::SmallVec;

use super::gang::Ending;
use super::task_states::TaskStates;
use super::{ClaimKind, Claims, GangRecord, Life, TaskState};
use crate::api::{Evicted, Failures, GangState, GangStatus, GangSummary, Progress};

/// A gang's status in the small form in which one is kept for every gang.
pub struct Published {
    info: Arc<GangInfo>,
    is_waiting: bool,
    /// `Pending` stands for `Admitted` too, while `fits_limits` says so.
    state: GangState,
    fits_limits: Option<Arc<AtomicBool>>,
    arrived: Time,
    run: Run,
    setbacks: Option<Box<Setbacks>>,
}

/// Its latest run. Most gangs have one task or none, and those need no second allocation.
enum Run {
    NotYet,
    /// With the start of the task, which is that of the run.
    OneTask(PlacedTask, Time),
    Other(Box<RunDetails>),
}

struct RunDetails {
    started: Option<Time>,
    ending: Option<Arc<Ending>>,
    tasks: RunningTasks,
}

impl Run {
    fn of(gang: &GangRecord) -> Self {
        let (started, ending) =
            (gang.run_started, gang.ending.as_ref().filter(|_| gang.has_ended()).cloned());
        match RunningTasks::of(gang) {
            RunningTasks::Listed(tasks, _) if tasks.is_empty() && started.is_none() && ending.is_none() => {
                Self::NotYet
            }
            RunningTasks::Listed(mut tasks, since)
                if tasks.len() == 1 && started == Some(since) && ending.is_none() =>
            {
                Self::OneTask(tasks.remove(0), since)
            }
            tasks => Self::Other(Box::new(RunDetails { started, ending, tasks })),
        }
    }

    fn started(&self) -> Option<Time> {
        match self {
            Self::NotYet => None,
            Self::OneTask(_, since) => Some(*since),
            Self::Other(details) => details.started,
        }
    }

    fn ending(&self) -> Option<&Ending> {
        if let Self::Other(details) = self { details.ending.as_deref() } else { None }
    }

    /// The running tasks, and when the oldest started.
    fn tasks(&self) -> (Vec<PlacedTask>, Time) {
        match self {
            Self::NotYet => (Vec::new(), Time::ZERO),
            Self::OneTask(task, since) => (vec![task.clone()], *since),
            Self::Other(details) => details.tasks.list(),
        }
    }
}

enum RunningTasks {
    /// With the start of the oldest.
    Listed(SmallVec<[PlacedTask; 2]>, Time),
    /// By role. A large gang's are listed only when somebody reads them.
    Shared(Vec<TaskStates>),
}

impl RunningTasks {
    fn of(gang: &GangRecord) -> Self {
        if gang.roles.iter().any(|role| role.tasks.has_shared_pages()) {
            return Self::Shared(gang.roles.iter().map(|role| role.tasks.clone()).collect());
        }
        let mut tasks = SmallVec::with_capacity(gang.running_count() as usize);
        let mut started: Option<Time> = None;
        gang.running_since().for_each(|(task, since)| {
            tasks.push(task.clone());
            started = Some(started.map_or(since, |first| first.min(since)));
        });
        Self::Listed(tasks, started.unwrap_or_default())
    }

    /// The tasks, and when the oldest started.
    fn list(&self) -> (Vec<PlacedTask>, Time) {
        match self {
            Self::Listed(tasks, started) => (tasks.to_vec(), *started),
            Self::Shared(roles) => {
                let running = || roles.iter().flat_map(TaskStates::iter).filter_map(TaskState::running);
                let started = running().map(|(_, since)| since).min();
                (running().map(|(task, _)| task.clone()).collect(), started.unwrap_or_default())
            }
        }
    }
}

/// What few gangs have.
#[derive(Clone, Default)]
struct Setbacks {
    draining: Vec<PlacedTask>,
    promised: Vec<PlacedTask>,
    evicted: Option<Evicted>,
    repair_by: Option<Time>,
    failures: Option<Arc<Failures>>,
}

impl Published {
    pub(crate) fn of(gang: &GangRecord, claims: &Claims) -> Self {
        let (evicted, repair_by) = (gang.evicted(), claims.repair_by(gang.id));
        let promised = claims.promised_wait(gang.id).map_or(&[][..], |_| claims.promised(gang.id));
        let has_setbacks = !promised.is_empty()
            || evicted.is_some()
            || gang.failures().is_some()
            || repair_by.is_some()
            || claims.has(gang.id, ClaimKind::Drain);
        let setbacks = has_setbacks.then(|| {
            let draining = claims.draining(gang.id).cloned().collect();
            let failures = gang.history.as_ref().and_then(|history| history.failures.clone());
            Box::new(Setbacks {
                draining,
                promised: promised.to_vec(),
                evicted: evicted.cloned(),
                repair_by,
                failures,
            })
        });
        let state = match gang.life {
            Life::Ended { state, .. } => state,
            _ if gang.is_running() => GangState::Running,
            _ if claims.has(gang.id, ClaimKind::Booking) => GangState::Admitted,
            _ => GangState::Pending,
        };
        Self {
            info: gang.spec.info.clone(),
            is_waiting: gang.is_below_minimum(),
            state,
            fits_limits: gang.fits_limits.clone(),
            arrived: gang.arrived,
            run: Run::of(gang),
            setbacks,
        }
    }

    pub(crate) fn state(&self) -> GangState {
        let fits_limits = self.fits_limits.as_ref().is_some_and(|fits| fits.load(Ordering::Relaxed));
        if self.state == GangState::Pending && fits_limits { GangState::Admitted } else { self.state }
    }

    /// The short form.
    pub fn summary(&self) -> GangSummary {
        GangSummary {
            info: self.info.clone(),
            state: self.state(),
            arrived: self.arrived,
            is_waiting: self.is_waiting,
        }
    }

    /// The status as hosts read it.
    pub fn status(&self) -> GangStatus {
        let Setbacks { draining, promised, evicted, repair_by, failures } =
            self.setbacks.as_deref().cloned().unwrap_or_default();
        let (tasks, started) = self.run.tasks();
        let (run_started, ending) = (self.run.started(), self.run.ending());
        let (is_running, ended) = (!tasks.is_empty(), ending.map(|ending| ending.time));
        let nodes = ending.map(|ending| ending.nodes.to_vec()).unwrap_or_default();
        let retries = failures.as_ref().map_or(0, |failures| failures.retries);
        let stops_at = run_started.zip(self.info.time_limit()).map(|(started, limit)| started + limit);
        GangStatus {
            name: self.info.name().clone(),
            info: self.info.clone(),
            is_waiting: self.is_waiting,
            state: self.state(),
            arrived: self.arrived,
            started: if is_running { Some(started) } else { ended.and(run_started) },
            tasks,
            draining,
            promised,
            evicted,
            repair_by,
            stops_at: stops_at.filter(|_| is_running),
            retry_at: failures.as_ref().and_then(|failures| failures.retry_at),
            attempts: retries.saturating_add(run_started.is_some().into()),
            failure: failures.as_ref().and_then(|failures| failures.latest.clone()),
            ended,
            nodes: nodes.clone(),
            progress: Progress { started: run_started, failures, ended, nodes },
        }
    }
}
