//! A gang's status as hosts read it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use posse_model::cluster::PlacedTask;
use posse_model::{GangInfo, Time};
use smallvec::SmallVec;

use super::gang::Ending;
use super::{ClaimKind, Claims, GangRecord, Life};
use crate::api::{Evicted, Failures, GangState, GangStatus, GangSummary, Progress};

/// A gang's status in the small form in which one is kept for every gang.
pub struct Published {
    info: Arc<GangInfo>,
    is_waiting: bool,
    /// `Pending` stands for `Admitted` too, while `fits_limits` says so.
    state: GangState,
    fits_limits: Option<Arc<AtomicBool>>,
    arrived: Time,
    /// When its oldest running task started, and when its run did.
    started: Time,
    run_started: Option<Time>,
    ending: Option<Arc<Ending>>,
    tasks: SmallVec<[PlacedTask; 2]>,
    setbacks: Option<Box<Setbacks>>,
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
        let mut tasks = SmallVec::with_capacity(gang.running_count() as usize);
        let mut started: Option<Time> = None;
        for (task, since) in gang.running_since() {
            tasks.push(task.clone());
            started = Some(started.map_or(since, |first| first.min(since)));
        }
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
            started: started.unwrap_or_default(),
            run_started: gang.run_started,
            ending: gang.ending.as_ref().filter(|_| gang.has_ended()).cloned(),
            tasks,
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
        let (is_running, ended) = (!self.tasks.is_empty(), self.ending.as_ref().map(|ending| ending.time));
        let nodes = self.ending.as_ref().map(|ending| ending.nodes.to_vec()).unwrap_or_default();
        let retries = failures.as_ref().map_or(0, |failures| failures.retries);
        let stops_at = self.run_started.zip(self.info.time_limit()).map(|(started, limit)| started + limit);
        GangStatus {
            name: self.info.name().clone(),
            info: self.info.clone(),
            is_waiting: self.is_waiting,
            state: self.state(),
            arrived: self.arrived,
            started: if is_running { Some(self.started) } else { ended.and(self.run_started) },
            tasks: self.tasks.to_vec(),
            draining,
            promised,
            evicted,
            repair_by,
            stops_at: stops_at.filter(|_| is_running),
            retry_at: failures.as_ref().and_then(|failures| failures.retry_at),
            attempts: retries.saturating_add(self.run_started.is_some().into()),
            failure: failures.as_ref().and_then(|failures| failures.latest.clone()),
            ended,
            nodes: nodes.clone(),
            progress: Progress { started: self.run_started, failures, ended, nodes },
        }
    }
}
