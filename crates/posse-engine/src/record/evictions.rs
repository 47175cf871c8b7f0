//! Tasks that are evicted, that drain until their host releases them, and gangs whose repair runs out of time.

use posse_model::cluster::{PlacedTask, PlacementId, Seat};
use posse_model::config::Settings;
use posse_model::spec::TaskKey;
use posse_model::{NodeSet, Time};

use super::entry::{Entry, Slot};
use super::{GangId, Record};
use crate::api::change::{GangChange, Kind};
use crate::api::{EventKind, Evicted, EvictionCause, ReleaseCause};

/// An evicted task that still holds its node's room.
pub(crate) struct Drain {
    pub(crate) task: PlacedTask,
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
pub(crate) struct Troubles {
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

impl Entry {
    #[inline]
    pub(crate) fn wait(&self) -> Option<Wait> {
        self.troubles.as_ref()?.wait
    }

    /// The wait, unless the promise that it was for has ended.
    #[inline]
    pub(crate) fn promised_wait(&self) -> Option<Wait> {
        self.wait()
            .filter(|wait| self.promise.as_ref().is_some_and(|tasks| tasks[0].placement() == wait.placement))
    }

    #[inline]
    pub(crate) fn repair_by(&self) -> Option<Time> {
        self.troubles.as_ref()?.repair_by
    }

    #[inline]
    pub(crate) fn draining(&self) -> &[Drain] {
        self.troubles.as_ref().map_or(&[], |troubles| &troubles.draining)
    }
}

impl Record {
    /// Whether a change is news, and not just what an eviction leads to.
    #[inline]
    pub(super) fn is_input(&self, change: &Kind) -> bool {
        match change {
            Kind::Clock(_)
            | Kind::Gang(
                _,
                GangChange::ReleaseEvicted(_) | GangChange::Checkpoint(_) | GangChange::TimeRepair(_),
            )
            | Kind::Budget(..) => false,
            Kind::Gang(name, GangChange::Release(..)) => {
                self.find(name).is_some_and(|id| self.gangs[id].draining().is_empty())
            }
            _ => true,
        }
    }

    /// The draining tasks that a gang waits for.
    pub(crate) fn awaited_by(&self, id: GangId) -> Vec<PlacedTask> {
        let drains = self.gangs.values().flat_map(Entry::draining);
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

    fn troubles(&mut self, id: GangId) -> &mut Troubles {
        self.gangs[id].troubles.get_or_insert_default()
    }

    pub(super) fn checkpoint(&mut self, id: GangId, time: Option<Time>) {
        self.troubles(id).checkpoint = time.map_or(self.now, |time| time.min(self.now));
    }

    pub(super) fn adopt_eviction(&mut self, id: GangId, evicted: Evicted) {
        self.troubles(id).evicted = Some(evicted);
        self.gangs[id].has_started = true;
        self.mark_dirty(id);
    }

    /// Has a task that was just adopted drain, with no taker.
    pub(super) fn adopt_draining(&mut self, id: GangId, key: TaskKey, until: Time) {
        let entry = &self.gangs[id];
        let Some(task) = entry.running_at(key).cloned() else { return };
        let evicted = entry.troubles.as_ref().and_then(|troubles| troubles.evicted.clone());
        let (cause, taker) = evicted.map_or((EvictionCause::Preempt, None), |of| (of.cause, of.taker));
        let gang = entry.spec.info.name().clone();
        self.announce_in_order(EventKind::Evicted { gang, cause, taker, tasks: vec![task.clone()] });
        self.unseat(id, std::slice::from_ref(&task), |_| Slot::Pending);
        self.board.set_draining(&task, Some(until));
        self.troubles(id).draining.push(Drain { task, taker: None });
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
        self.troubles(id).evicted = Some(Evicted { cause, taker: taker_name.clone(), time: self.now });
        tasks.iter().for_each(|task| self.board.store.spend_disruption(task));
        self.announce_in_order(EventKind::Evicted { gang, cause, taker: taker_name, tasks: tasks.clone() });
        self.break_promise(id);
        self.tell_queue(id);
        if grace.is_zero() {
            return self.take_off(id, tasks, ReleaseCause::Evicted);
        }
        self.unseat(id, &tasks, |_| Slot::Pending);
        let until = self.now + grace + Settings::of(&self.config).release_timeout.0;
        if let Some((taker, placement)) = taker {
            let before = self.end_wait(taker).filter(|wait| wait.placement == placement);
            let (waited, until) = before.map_or((0, until), |wait| (wait.tasks, wait.until.max(until)));
            self.troubles(taker).wait = Some(Wait { placement, tasks: waited + tasks.len() as u32, until });
            self.deadlines.insert((until, Deadline::Release, self.gangs[taker].sequence), taker);
        }
        tasks.iter().for_each(|task| self.board.set_draining(task, Some(until)));
        self.troubles(id).draining.extend(tasks.into_iter().map(|task| Drain { task, taker }));
    }

    /// Frees the room of those of a gang's draining tasks that `is_released` picks.
    pub(super) fn release_drained(&mut self, id: GangId, is_released: impl Fn(&PlacedTask) -> bool) {
        let Some(troubles) = &mut self.gangs[id].troubles else { return };
        let drains: Vec<Drain> = troubles.draining.extract_if(.., |drain| is_released(&drain.task)).collect();
        for Drain { task, taker } in &drains {
            self.board.remove_task(task);
            self.board.set_draining(task, None);
            let Some((taker, placement)) = *taker else { continue };
            let wait = self.gangs.get_mut(taker).and_then(|entry| entry.troubles.as_mut()?.wait.as_mut());
            let Some(wait) = wait.filter(|wait| wait.placement == placement) else { continue };
            wait.tasks -= 1;
            if wait.tasks == 0 {
                self.end_wait(taker);
                self.drained.push_back(taker);
            }
        }
        if !drains.is_empty() {
            let (gang, tasks) = (
                self.gangs[id].spec.info.name().clone(),
                drains.into_iter().map(|drain| drain.task).collect(),
            );
            self.announce_in_order(EventKind::Released { gang, cause: ReleaseCause::Evicted, tasks });
            self.tell_queue(id);
            self.mark_dirty(id);
        }
    }

    pub(super) fn end_wait(&mut self, id: GangId) -> Option<Wait> {
        let wait = self.gangs[id].troubles.as_mut()?.wait.take()?;
        self.deadlines.remove(&(wait.until, Deadline::Release, self.gangs[id].sequence));
        Some(wait)
    }

    /// Starts the time for a repair, unless it runs already or the gang needs none.
    pub(super) fn expect_repair(&mut self, id: GangId) {
        let (entry, by) = (&self.gangs[id], self.now + Settings::of(&self.config).repair_timeout.0);
        if entry.needs_repair() && self.troubles(id).repair_by.is_none() {
            self.troubles(id).repair_by = Some(by);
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
            self.troubles(id).repair_by = None;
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
                    self.troubles(id).repair_by = Some(wait.until);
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
