//! Tasks that are placed, promised, adopted and released.

use posse_model::Time;
use posse_model::cluster::{PlacedTask, PlacementId, Seat};
use posse_model::spec::TaskKey;

use super::Record;
use super::gang::TaskState;
use crate::api::change::Freed;
use crate::api::{EventKind, Origin, ReleaseCause, Running};
use crate::ids::GangId;

impl Record {
    /// An id that no placement has.
    pub(crate) fn fresh_placement(&self) -> PlacementId {
        PlacementId(self.next_placement)
    }

    /// The id of the gang's placement that hosts have not seen yet, if more tasks can join it; else a fresh one.
    pub(crate) fn open_placement(&mut self, id: GangId, origin: Origin) -> PlacementId {
        self.open_event(id, origin).map(|(placement, _)| placement).unwrap_or(self.fresh_placement())
    }

    pub(crate) fn place(&mut self, id: GangId, tasks: Vec<PlacedTask>) {
        self.nodes.add_scheduled(&tasks);
        self.commit(id, tasks);
    }

    /// Announces tasks that are on their nodes.
    pub(crate) fn commit(&mut self, id: GangId, tasks: Vec<PlacedTask>) {
        tasks.iter().for_each(|task| self.nodes.tasks.note(Seat::of(task).node));
        self.start(id, tasks, Origin::Scheduled, self.now);
        if self.is_followed(id) {
            self.tell_queue(id);
        } else {
            self.gangs[id].is_queued = self.gangs[id].is_waiting();
        }
    }

    /// Keeps the room of tasks that a search left on the nodes, without announcing them.
    pub(crate) fn promise(&mut self, id: GangId, tasks: &[PlacedTask]) {
        self.nodes.add_scheduled(tasks);
        self.next_placement += 1;
        self.gangs[id].promise = Some(tasks.into());
        self.charge(id, tasks, 1);
        self.count_running(id);
    }

    /// The promised tasks, which stay on the nodes for [`Record::commit`].
    pub(crate) fn take_promise(&mut self, id: GangId) -> Option<Box<[PlacedTask]>> {
        let tasks = self.gangs.get_mut(id)?.promise.take()?;
        self.charge(id, &tasks, -1);
        self.count_running(id);
        Some(tasks)
    }

    pub(crate) fn break_promise(&mut self, id: GangId) {
        let promise = self.take_promise(id);
        promise.iter().flatten().rev().for_each(|task| self.nodes.remove_task(task));
    }

    pub(super) fn adopt(&mut self, id: GangId, task: &str, running: &Running) {
        let entry = &self.gangs[id];
        let Some(key) = entry.spec.find_task(task) else { return };

        match entry.task_state(key) {
            TaskState::Finished(_) => return,
            TaskState::Running(task, _) if running.describes(task) => return,
            TaskState::Running(task, _) => self.take_off(id, vec![task.clone()], ReleaseCause::Returned),
            TaskState::Pending => {}
        }
        // A host that lists what runs lists what is stopping too.
        if self.gangs[id]
            .draining()
            .iter()
            .any(|drain| Seat::of(&drain.task).key == key && running.describes(&drain.task))
        {
            return;
        }
        self.touch(id);
        self.seat_running(id, key, running, Origin::Adopted);
        if let Some(until) = running.stops_by {
            self.adopt_draining(id, key, until);
        }
    }

    pub(super) fn adopt_stopped(&mut self, id: GangId, task: &str, running: &Running) {
        let entry = &self.gangs[id];
        let Some(key) = entry.spec.find_former_task(task) else { return };
        let is_known = |task: &PlacedTask| Seat::of(task).key == key && running.describes(task);
        if entry.draining().iter().any(|drain| is_known(&drain.task)) {
            return;
        }
        let cause = if entry.ended.is_some() { ReleaseCause::Cancelled } else { ReleaseCause::Resized };
        let (spec, placement) = (entry.spec.clone(), running.placement.unwrap_or(self.fresh_placement()));
        if let Some(task) = self.seat(&spec, key, running, placement).map(PlacedTask::from) {
            self.next_placement = self.next_placement.max(placement.0 + 1);
            self.nodes.add_task(&task);
            self.touch(id);
            self.drain_stopped(id, vec![task], cause);
        }
    }

    pub(super) fn adopt_finished(&mut self, id: GangId, task: &str, placement: PlacementId) {
        let entry = &mut self.gangs[id];
        if let Some(key) =
            entry.spec.find_task(task).filter(|key| matches!(entry.task_state(*key), TaskState::Pending))
        {
            entry.set_task_state(key, TaskState::Finished(placement));
            entry.has_started = true;
            self.mark_dirty(id);
            self.touch(id);
            self.settle_repair(id);
            self.end_if_all_finished(id);
        }
    }

    pub(super) fn seat_running(&mut self, id: GangId, key: TaskKey, running: &Running, origin: Origin) {
        let placement = running.placement.unwrap_or_else(|| self.open_placement(id, origin));
        let spec = self.gangs[id].spec.clone();
        if let Some(task) = self.seat(&spec, key, running, placement).map(PlacedTask::from) {
            self.nodes.add_task(&task);
            self.start(id, vec![task], origin, running.since.unwrap_or(self.now));
        }
    }

    pub(super) fn release_placed(
        &mut self,
        id: GangId,
        placement: PlacementId,
        task: Option<&str>,
        cause: ReleaseCause,
    ) {
        self.release_draining(id, placement, task);
        let entry = &self.gangs[id];
        let is_current = |task: &&PlacedTask| task.placement() == placement;
        let tasks: Vec<PlacedTask> = match task {
            Some(name) => entry
                .spec
                .find_task(name)
                .and_then(|key| entry.running_at(key))
                .filter(is_current)
                .cloned()
                .into_iter()
                .collect(),
            None => entry.running().filter(is_current).cloned().collect(),
        };
        if !tasks.is_empty() {
            self.release(id, tasks, cause);
        }
    }

    /// Frees the room of a placement's draining tasks, or of one of them.
    pub(super) fn release_draining(&mut self, id: GangId, placement: PlacementId, task: Option<&str>) {
        if !self.gangs[id].draining().is_empty() {
            // An edit may have taken a draining task out of the spec.
            let key = task.and_then(|name| self.gangs[id].spec.find_task(name));
            let is_named = |drained: &PlacedTask, name: &str| {
                key.is_none_or(|key| key == Seat::of(drained).key) && drained.name() == name
            };
            self.release_drained(id, |drained| {
                drained.placement() == placement && task.is_none_or(|name| is_named(drained, name))
            });
        }
    }

    /// Takes running tasks from their gang at the host's word.
    pub(super) fn take_from_gang(
        &mut self,
        id: GangId,
        tasks: Vec<PlacedTask>,
        cause: ReleaseCause,
        freed: Freed,
    ) {
        if freed == Freed::AtOnce || tasks.is_empty() || self.gangs[id].spec.info.grace().is_zero() {
            return self.take_off(id, tasks, cause);
        }
        self.unseat(id, &tasks, |_| TaskState::Pending);
        self.drain_stopped(id, tasks, cause);
    }

    pub(super) fn release(&mut self, id: GangId, tasks: Vec<PlacedTask>, cause: ReleaseCause) {
        self.touch(id);
        self.take_off(id, tasks, cause);
        if cause != ReleaseCause::Finished {
            self.expect_repair(id);
        }
        self.end_if_all_finished(id);
    }

    pub(super) fn take_off(&mut self, id: GangId, mut tasks: Vec<PlacedTask>, cause: ReleaseCause) {
        if tasks.is_empty() {
            return;
        }
        tasks.sort_unstable_by_key(|task| Seat::of(task).key);
        let task_state = |task: &PlacedTask| {
            if cause == ReleaseCause::Finished {
                TaskState::Finished(task.placement())
            } else {
                TaskState::Pending
            }
        };
        self.unseat(id, &tasks, task_state);
        // Last first, because a node finds its newest task soonest.
        tasks.iter().rev().for_each(|task| self.nodes.remove_task(task));
        let gang = self.gangs[id].spec.info.name().clone();
        self.announce_in_order(EventKind::Released { gang, cause, tasks });
    }

    /// Takes tasks from their gang and its queue, and leaves them on the nodes.
    pub(super) fn unseat(
        &mut self,
        id: GangId,
        tasks: &[PlacedTask],
        task_state: impl Fn(&PlacedTask) -> TaskState,
    ) {
        self.charge(id, tasks, -1);
        let entry = &mut self.gangs[id];
        tasks.iter().for_each(|task| entry.set_task_state(Seat::of(task).key, task_state(task)));
        if !entry.is_running() {
            entry.allocations = 0;
        }
        self.count_running(id);
        self.settle_repair(id);
        self.mark_dirty(id);
    }

    fn start(&mut self, id: GangId, mut tasks: Vec<PlacedTask>, origin: Origin, since: Time) {
        let Some(placement) = tasks.first().map(PlacedTask::placement) else { return };
        tasks.sort_unstable_by_key(|task| Seat::of(task).key);
        tasks.iter().for_each(|task| {
            self.gangs[id].set_task_state(Seat::of(task).key, TaskState::Running(task.clone(), since))
        });
        let entry = &mut self.gangs[id];
        (entry.allocations, entry.was_admitted, entry.fits_limits) =
            (entry.allocations.saturating_add(1), true, None);
        if !std::mem::replace(&mut entry.has_started, true) && origin == Origin::Scheduled {
            self.waits.push(self.now - entry.arrived);
        }
        self.charge(id, &tasks, 1);
        self.unbook(id);
        self.count_running(id);
        self.settle_repair(id);
        self.next_placement = self.next_placement.max(placement.0 + 1);
        self.mark_dirty(id);
        match self.open_event(id, origin) {
            Some((open, announced)) if open == placement => announced.append(&mut tasks),
            _ => {
                self.gangs[id].last_placed = self.next_event;
                let gang = self.gangs[id].spec.info.name().clone();
                self.announce(EventKind::Placed { gang, placement, origin, tasks });
            }
        }
    }

    fn open_event(&mut self, id: GangId, wanted: Origin) -> Option<(PlacementId, &mut Vec<PlacedTask>)> {
        let number = self.gangs[id].last_placed;
        if !(self.open_from..self.next_event).contains(&number) {
            return None;
        }
        let at = self.log.len() - (self.next_event - number) as usize;
        match &mut self.log[at].kind {
            EventKind::Placed { placement, origin, tasks, .. } if *origin == wanted => {
                Some((*placement, tasks))
            }
            _ => None,
        }
    }
}
