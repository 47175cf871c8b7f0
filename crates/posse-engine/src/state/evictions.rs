//! Tasks that are evicted, that drain until their host releases them, and gangs whose repair runs out of time.

use posse_model::cluster::{PlacedTask, PlacementId, Seat};
use posse_model::config::Settings;
use posse_model::spec::TaskKey;
use posse_model::{NodeSet, Time};

use super::Record;
use super::gang::{GangRecord, TaskState};
use crate::api::change::{ChangeKind, GangChange};
use crate::api::{EventKind, Evicted, EvictionCause, ReleaseCause};
use crate::ids::GangId;

/// An evicted or stopped task that still holds its node's room.
pub(crate) struct Drain {
    pub(crate) task: PlacedTask,
    /// Whether the host is stopping it for reasons of its own.
    pub(crate) is_stopped: bool,
    /// When its room is free even without a release.
    freed_at: Option<Time>,
    /// The gang that waits for the room, and the placement that it was promised.
    pub(crate) taker: Option<(GangId, PlacementId)>,
}

/// A taker's wait for its victims.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    placement: PlacementId,
    pub(crate) tasks: u32,
    pub(crate) until: Time,
}

/// What few gangs ever have. It is boxed because a runtime holds very many.
#[derive(Default)]
pub(crate) struct History {
    /// Work from before this time would not be lost.
    pub(crate) checkpoint: Time,
    pub(crate) evicted: Option<Evicted>,
    pub(crate) repair_by: Option<Time>,
    pub(crate) draining: Vec<Drain>,
    pub(crate) wait: Option<Wait>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Deadline {
    Repair,
    Release,
}

impl GangRecord {
    #[inline]
    pub(crate) fn wait(&self) -> Option<Wait> {
        self.history.as_ref()?.wait
    }

    /// The wait, unless the promise that it was for has ended.
    #[inline]
    pub(crate) fn promised_wait(&self) -> Option<Wait> {
        self.wait()
            .filter(|wait| self.promise.as_ref().is_some_and(|tasks| tasks[0].placement() == wait.placement))
    }

    #[inline]
    pub(crate) fn repair_by(&self) -> Option<Time> {
        self.history.as_ref()?.repair_by
    }

    #[inline]
    pub(crate) fn draining(&self) -> &[Drain] {
        self.history.as_ref().map_or(&[], |history| &history.draining)
    }
}

impl Record {
    /// Whether a change is news, and not just what an eviction leads to.
    #[inline]
    pub(super) fn is_input(&self, change: &ChangeKind) -> bool {
        match change {
            ChangeKind::Clock(_)
            | ChangeKind::Gang(
                _,
                GangChange::ReleaseEvicted(_) | GangChange::Checkpoint(_) | GangChange::TimeRepair(_),
            )
            | ChangeKind::Budget(..) => false,
            ChangeKind::Gang(name, GangChange::Release(..)) => {
                self.find(name).is_some_and(|id| self.gangs[id].draining().is_empty())
            }
            _ => true,
        }
    }

    /// The draining tasks that a gang waits for.
    pub(crate) fn awaited_by(&self, id: GangId) -> Vec<PlacedTask> {
        let drains = self.gangs.values().flat_map(GangRecord::draining);
        drains
            .filter(|drain| drain.taker.is_some_and(|(taker, _)| taker == id))
            .map(|drain| drain.task.clone())
            .collect()
    }

    /// The nodes that are promised to gangs which wait for their victims.
    pub(crate) fn nodes_being_cleared(&self) -> NodeSet {
        let takers = self
            .deadlines
            .values()
            .map(|id| &self.gangs[*id])
            .filter(|entry| entry.promised_wait().is_some());
        takers.flat_map(|entry| entry.promise.iter().flatten()).map(|task| Seat::of(task).node).collect()
    }

    fn history(&mut self, id: GangId) -> &mut History {
        self.gangs[id].history.get_or_insert_default()
    }

    pub(super) fn checkpoint(&mut self, id: GangId, time: Option<Time>) {
        self.history(id).checkpoint = time.map_or(self.now, |time| time.min(self.now));
    }

    pub(super) fn adopt_eviction(&mut self, id: GangId, evicted: Evicted) {
        self.history(id).evicted = Some(evicted);
        self.gangs[id].has_started = true;
        self.mark_dirty(id);
    }

    /// Has a task that was just adopted drain, with no taker.
    pub(super) fn adopt_draining(&mut self, id: GangId, key: TaskKey, until: Time) {
        let entry = &self.gangs[id];
        let Some(task) = entry.running_at(key).cloned() else { return };
        let evicted = entry.history.as_ref().and_then(|history| history.evicted.clone());
        let (cause, taker) = evicted.map_or((EvictionCause::Preempt, None), |of| (of.cause, of.taker));
        let gang = entry.spec.info.name().clone();
        self.announce_in_order(EventKind::Evicted { gang, cause, taker, tasks: vec![task.clone()] });
        self.unseat(id, std::slice::from_ref(&task), |_| TaskState::Pending);
        self.drain_evicted(id, vec![task], None, until);
    }

    fn drain_evicted(
        &mut self,
        id: GangId,
        tasks: Vec<PlacedTask>,
        taker: Option<(GangId, PlacementId)>,
        until: Time,
    ) {
        let info = &self.gangs[id].spec.info;
        let freed_at = info.is_freed_after_grace().then(|| self.now + info.grace());
        self.graces.extend(freed_at.map(|time| (time, id)));
        tasks.iter().for_each(|task| self.nodes.set_draining(task, Some(until)));
        let drain = |task| Drain { task, is_stopped: false, freed_at, taker };
        self.history(id).draining.extend(tasks.into_iter().map(drain));
    }

    /// Has tasks that are on the nodes, and no longer in their gang, drain until the gang's grace ends.
    pub(super) fn drain_stopped(&mut self, id: GangId, tasks: Vec<PlacedTask>, cause: ReleaseCause) {
        let info = self.gangs[id].spec.info.clone();
        let freed_at = self.now + info.grace();
        self.graces.insert((freed_at, id));
        for task in &tasks {
            self.nodes.set_draining(task, Some(freed_at));
            let drain = Drain { task: task.clone(), is_stopped: true, freed_at: Some(freed_at), taker: None };
            self.history(id).draining.push(drain);
        }
        self.mark_dirty(id);
        self.announce_in_order(EventKind::Stopping { gang: info.name().clone(), cause, tasks });
    }

    /// The host of a gang that has ended may never release its evicted tasks, so they too go when its grace ends.
    pub(super) fn stop_evicted(&mut self, id: GangId, cause: ReleaseCause) {
        let entry = &mut self.gangs[id];
        let (gang, end_of_grace) = (entry.spec.info.name().clone(), self.now + entry.spec.info.grace());
        let drains = entry.history.iter_mut().flat_map(|history| &mut history.draining);
        let mut tasks = Vec::new();
        for drain in drains.filter(|drain| !drain.is_stopped) {
            drain.is_stopped = true;
            self.graces.insert((*drain.freed_at.get_or_insert(end_of_grace), id));
            tasks.push(drain.task.clone());
        }
        if !tasks.is_empty() {
            self.announce_in_order(EventKind::Stopping { gang, cause, tasks });
        }
    }

    /// When the next grace ends that frees room by itself.
    pub(crate) fn next_end_of_grace(&self) -> Option<Time> {
        self.graces.first().map(|(time, _)| *time).filter(|_| !self.is_paused)
    }

    /// Frees the room of the tasks whose grace has ended.
    pub(crate) fn end_graces(&mut self) {
        let now = self.now;
        while self.next_end_of_grace().is_some_and(|time| time <= now)
            && let Some((_, id)) = self.graces.pop_first()
        {
            self.release_drains(id, |drain| drain.freed_at.is_some_and(|time| time <= now));
            self.count_nodes();
        }
    }

    /// Evicts those of the tasks that still run. If they take time to stop, the taker begins to wait for them.
    pub(crate) fn evict(
        &mut self,
        id: GangId,
        mut tasks: Vec<PlacedTask>,
        cause: EvictionCause,
        taker: Option<(GangId, PlacementId)>,
    ) {
        let Some(entry) = self.gangs.get(id) else { return };
        tasks.retain(|task| entry.running_at(Seat::of(task).key) == Some(task));
        tasks.sort_unstable_by_key(|task| Seat::of(task).key);
        if tasks.is_empty() {
            return;
        }
        let (gang, grace) = (entry.spec.info.name().clone(), entry.spec.info.grace());
        let taker_name = taker.map(|(taker, _)| self.gangs[taker].spec.info.name().clone());
        self.history(id).evicted = Some(Evicted { cause, taker: taker_name.clone(), time: self.now });
        tasks.iter().for_each(|task| self.nodes.store.spend_disruption(task));
        self.announce_in_order(EventKind::Evicted { gang, cause, taker: taker_name, tasks: tasks.clone() });
        self.break_promise(id);
        self.tell_queue(id);
        if grace.is_zero() {
            return self.take_off(id, tasks, ReleaseCause::Evicted);
        }
        self.unseat(id, &tasks, |_| TaskState::Pending);
        let until = self.now + grace + Settings::of(&self.config).release_timeout.0;
        if let Some((taker, placement)) = taker {
            let before = self.end_wait(taker).filter(|wait| wait.placement == placement);
            let (waited, until) = before.map_or((0, until), |wait| (wait.tasks, wait.until.max(until)));
            self.history(taker).wait = Some(Wait { placement, tasks: waited + tasks.len() as u32, until });
            self.deadlines.insert((until, Deadline::Release, self.gangs[taker].sequence), taker);
        }
        self.drain_evicted(id, tasks, taker, until);
    }

    /// Frees the room of those of a gang's draining tasks that `is_released` picks.
    pub(super) fn release_drained(&mut self, id: GangId, is_released: impl Fn(&PlacedTask) -> bool) {
        self.release_drains(id, |drain| is_released(&drain.task));
    }

    fn release_drains(&mut self, id: GangId, is_released: impl Fn(&Drain) -> bool) {
        let Some(history) = self.gangs.get_mut(id).and_then(|entry| entry.history.as_mut()) else { return };
        let drains: Vec<Drain> = history.draining.extract_if(.., |drain| is_released(drain)).collect();
        if drains.is_empty() {
            return;
        }
        let mut graces: Vec<Time> = drains.iter().filter_map(|drain| drain.freed_at).collect();
        graces.dedup();
        graces.retain(|time| history.draining.iter().all(|left| left.freed_at != Some(*time)));
        graces.into_iter().for_each(|time| _ = self.graces.remove(&(time, id)));
        for Drain { task, taker, .. } in &drains {
            self.nodes.remove_task(task);
            self.nodes.set_draining(task, None);
            let Some((taker, placement)) = *taker else { continue };
            let wait = self.gangs.get_mut(taker).and_then(|entry| entry.history.as_mut()?.wait.as_mut());
            let Some(wait) = wait.filter(|wait| wait.placement == placement) else { continue };
            wait.tasks -= 1;
            if wait.tasks == 0 {
                self.end_wait(taker);
                self.drained.push_back(taker);
            }
        }
        for alike in drains.chunk_by(|a, b| a.is_stopped == b.is_stopped) {
            let cause = if alike[0].is_stopped { ReleaseCause::Stopped } else { ReleaseCause::Evicted };
            let gang = self.gangs[id].spec.info.name().clone();
            let tasks = alike.iter().map(|drain| drain.task.clone()).collect();
            self.announce_in_order(EventKind::Released { gang, cause, tasks });
        }
        self.tell_queue(id);
        self.mark_dirty(id);
        self.drop_if_forgotten(id);
    }

    pub(super) fn end_wait(&mut self, id: GangId) -> Option<Wait> {
        let wait = self.gangs[id].history.as_mut()?.wait.take()?;
        self.deadlines.remove(&(wait.until, Deadline::Release, self.gangs[id].sequence));
        Some(wait)
    }

    /// Starts the time for a repair, unless it runs already or the gang needs none.
    pub(super) fn expect_repair(&mut self, id: GangId) {
        let (entry, by) = (&self.gangs[id], self.now + Settings::of(&self.config).repair_timeout.0);
        if entry.needs_repair() && self.history(id).repair_by.is_none() {
            self.history(id).repair_by = Some(by);
            self.deadlines.insert((by, Deadline::Repair, self.gangs[id].sequence), id);
            self.mark_dirty(id);
        }
    }

    /// Stops that time, if the gang has its minimum again or nothing left to lose.
    #[inline]
    pub(super) fn settle_repair(&mut self, id: GangId) {
        let entry = &self.gangs[id];
        if entry.repair_by().is_some() && !entry.needs_repair() {
            self.waive_repair(id);
        }
    }

    pub(super) fn waive_repair(&mut self, id: GangId) {
        let entry = &self.gangs[id];
        if let Some(by) = entry.repair_by() {
            self.deadlines.remove(&(by, Deadline::Repair, entry.sequence));
            self.history(id).repair_by = None;
            self.mark_dirty(id);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first_key_value().map(|((time, ..), _)| *time)
    }

    /// Evicts the gangs whose repair is overdue, and ends the promises whose release never came. True if any did.
    pub(crate) fn enforce_deadlines(&mut self) -> bool {
        let mut has_acted = false;
        while let Some(due) = self.deadlines.first_entry().filter(|due| due.key().0 <= self.now) {
            match due.remove_entry() {
                // Its victims have gone for this repair, so it gets the time that they take.
                ((_, Deadline::Repair, sequence), id)
                    if let Some(wait) =
                        self.gangs[id].promised_wait().filter(|wait| wait.until > self.now) =>
                {
                    self.history(id).repair_by = Some(wait.until);
                    self.deadlines.insert((wait.until, Deadline::Repair, sequence), id);
                    self.mark_dirty(id);
                }
                ((_, Deadline::Repair, _), id) => {
                    self.evict(
                        id,
                        self.gangs[id].running().cloned().collect(),
                        EvictionCause::RepairTimeout,
                        None,
                    );
                }
                ((_, Deadline::Release, _), id) => {
                    tracing::warn!(gang = %self.gangs[id].spec.info.name(), "its victims were not released in time, so its promise ends");
                    self.end_wait(id);
                    self.touch(id);
                }
            }
            has_acted = true;
        }
        has_acted
    }
}
