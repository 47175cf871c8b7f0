//! A gang's life: submitted, admitted, edited, ended and forgotten.

use std::sync::Arc;

use posse_model::cluster::{DeviceAsk, PlacedTask, PlacementId};
use posse_model::config::Settings;
use posse_model::spec::{Edit, GangSpec, TaskKey};

use super::Record;
use super::gang::{GangRecord, TaskState};
use crate::api::change::Freed;
use crate::api::{EventKind, GangState, Origin, ReleaseCause, Running};
use crate::ids::GangId;
use crate::queue::QueueEntry;

impl Record {
    pub(super) fn submit(&mut self, spec: Arc<GangSpec>) {
        let gang = spec.info.name().clone();
        let std::collections::hash_map::Entry::Vacant(vacant) = self.by_name.entry(gang.clone()) else {
            return;
        };
        let id = *vacant
            .insert(self.gangs.insert_with_key(|id| GangRecord::new(id, spec, self.next_sequence, self.now)));
        self.next_sequence += 1;
        self.uncounted.push(id);
        self.touch(id);
        self.mark_dirty(id);
        self.announce(EventKind::Submitted { gang });
    }

    pub(super) fn adopt_ended(&mut self, spec: Arc<GangSpec>, state: GangState) {
        let gang = spec.info.name().clone();
        if self.find(&gang).is_none() {
            let id = self.gangs.insert_with_key(|id| GangRecord {
                ended: Some(state),
                ..GangRecord::new(id, spec, self.next_sequence, self.now)
            });
            self.next_sequence += 1;
            self.by_name.insert(gang.clone(), id);
            self.ended.push_back(id);
            self.mark_dirty(id);
            self.announce(EventKind::Submitted { gang: gang.clone() });
            self.announce(EventKind::Ended { gang, state });
        }
    }

    pub(super) fn finish(&mut self, id: GangId, placement: PlacementId) {
        if self.gangs[id].has_placement(placement) {
            self.end(id, GangState::Finished, Freed::AtOnce);
        }
    }

    pub(super) fn end(&mut self, id: GangId, state: GangState, freed: Freed) {
        self.uncount_wants(id);
        if self.gangs[id].ended.is_some() {
            return self.release_drained(id, |_| freed == Freed::AtOnce);
        }
        self.gangs[id].ended = Some(state);
        self.break_promise(id);
        self.unbook(id);
        self.end_wait(id);
        let is_finished = state == GangState::Finished;
        match freed {
            Freed::AtOnce => self.release_drained(id, |_| true),
            Freed::OnceStopped if is_finished => self.stop_evicted(id, ReleaseCause::Resized),
            Freed::OnceStopped => self.stop_evicted(id, ReleaseCause::Cancelled),
        }
        let cause = if is_finished { ReleaseCause::Finished } else { ReleaseCause::Cancelled };
        self.take_from_gang(id, self.gangs[id].running().cloned().collect(), cause, freed);
        self.mark_dirty(id);
        let entry = &mut self.gangs[id];
        entry.roles.iter_mut().for_each(|role| *role = Default::default());
        if std::mem::take(&mut entry.is_queued) {
            self.gone.push((entry.spec.info.queue().clone(), QueueEntry::Gone(id, entry.sequence)));
        }
        entry.fits_limits = None;
        let gang = entry.spec.info.name().clone();
        self.ended.push_back(id);
        self.announce_in_order(EventKind::Ended { gang, state });
    }

    /// A gang of named tasks may get more of them, so only its host can end it.
    pub(super) fn end_if_all_finished(&mut self, id: GangId) {
        let entry = &self.gangs[id];
        if !entry.spec.is_open() && !entry.is_running() && entry.present() >= entry.spec.tasks().max(1) {
            // Replicas that a role has shrunk past may still drain.
            self.end(id, GangState::Finished, Freed::OnceStopped);
        }
    }

    pub(super) fn forget_oldest(&mut self) {
        while self.ended.len() > Settings::of(&self.config).remember_ended
            && let Some(oldest) = self.ended.pop_front()
        {
            self.forget(oldest, Freed::OnceStopped);
        }
    }

    pub(super) fn forget(&mut self, id: GangId, freed: Freed) {
        if self.gangs.get(id).is_none_or(|entry| entry.is_forgotten) {
            return;
        }
        self.end(id, GangState::Cancelled, freed);
        let gang = self.gangs[id].spec.info.name().clone();
        self.by_name.remove(&gang);
        self.forgotten.push(gang.clone());
        if self.gangs[id].draining().is_empty() {
            self.gangs.remove(id);
        } else {
            self.gangs[id].is_forgotten = true;
            self.forgotten_draining.entry(gang.clone()).or_default().push(id);
        }
        self.announce(EventKind::Forgotten { gang });
    }

    /// Takes a forgotten gang out of the record once its last task has drained.
    pub(super) fn drop_if_forgotten(&mut self, id: GangId) {
        let entry = &self.gangs[id];
        if entry.is_forgotten && entry.draining().is_empty() {
            let name = entry.spec.info.name();
            let mut namesakes = self.forgotten_draining.remove(name).unwrap_or_default();
            namesakes.retain(|other| *other != id);
            if !namesakes.is_empty() {
                self.forgotten_draining.insert(name.clone(), namesakes);
            }
            self.gangs.remove(id);
        }
    }

    /// The forgotten gangs of this name whose tasks still drain.
    pub(super) fn forgotten_as(&self, name: &str) -> Vec<GangId> {
        self.forgotten_draining.get(name).cloned().unwrap_or_default()
    }

    pub(super) fn edit(&mut self, id: GangId, edit: &Edit, freed: Freed) {
        let entry = &mut self.gangs[id];
        let (leaving, cause) = match edit {
            Edit::Swap(old, _) => (entry.spec.find_task(old).into_iter().collect(), ReleaseCause::Swapped),
            Edit::Remove(task) => (entry.spec.find_task(task).into_iter().collect(), ReleaseCause::Resized),
            Edit::Resize { role, replicas, .. } => {
                (entry.replicas_from(role, *replicas), ReleaseCause::Resized)
            }
            Edit::Add(..) => (Vec::new(), ReleaseCause::Resized),
        };
        entry.submitted.get_or_insert_with(|| entry.spec.clone());
        // A host that repeats itself must not keep breaking a placement in the making.
        if Arc::make_mut(&mut entry.spec).edit(edit) != Ok(true) {
            return;
        }
        entry.roles.resize_with(entry.spec.roles.len(), Default::default);
        let running: Vec<PlacedTask> =
            leaving.iter().filter_map(|key| entry.running_at(*key).cloned()).collect();
        let swapped = running.first().filter(|_| cause == ReleaseCause::Swapped).cloned();
        let is_loss = matches!(edit, Edit::Remove(_)) && !running.is_empty();
        self.touch(id);
        self.mark_dirty(id);
        self.take_from_gang(id, running, cause, freed);
        leaving.iter().for_each(|key| self.gangs[id].set_task_state(*key, TaskState::Pending));
        if let Some(old) = swapped {
            let count =
                DeviceAsk::of(self.gangs[id].spec.task(leaving[0]).needs().requests()).count_and_share().0;
            let running = Running::on(old.node()).devices(old.devices().iter().copied().take(count as usize));
            self.seat_running(id, leaving[0], &running, Origin::Swapped);
        }
        self.settle_repair(id);
        if is_loss {
            self.expect_repair(id);
        }
        self.end_if_all_finished(id);
    }
}

impl GangRecord {
    /// The replicas of a role, from `index` up, that have ever been placed.
    fn replicas_from(&self, role: &str, index: u32) -> Vec<TaskKey> {
        let Some(role) = self.spec.find_role(role).filter(|role| self.spec.roles[*role].named.is_none())
        else {
            return Vec::new();
        };
        (index..self.roles[role].slots.len() as u32)
            .map(|index| TaskKey { role: role as u16, index })
            .collect()
    }
}
