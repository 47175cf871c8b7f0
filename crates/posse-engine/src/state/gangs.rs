//! Every gang that the record knows, by id and by name.

use std::collections::{BTreeSet, VecDeque, hash_map};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::spec::GangSpec;
use posse_model::{Name, Time};
use slotmap::SlotMap;

use super::{GangRecord, Life};
use crate::api::GangState;
use crate::ids::GangId;

#[derive(Default)]
pub(crate) struct Gangs {
    records: SlotMap<GangId, GangRecord>,
    by_name: HashMap<Name, GangId>,
    /// Forgotten gangs whose tasks still drain, by the name that they had.
    forgotten: HashMap<Name, Vec<GangId>>,
    /// In the order in which they ended. Some may have been forgotten since.
    pub(super) ended: VecDeque<GangId>,
    next_sequence: u64,
    /// The running gangs that have an estimate, by expected end.
    by_expected_end: BTreeSet<(Time, u64, GangId)>,
    with_tasks: HashSet<GangId>,
    /// For each live gang, those that come after it. Some of them may have ended.
    followers: HashMap<GangId, Vec<GangId>>,
}

impl std::ops::Index<GangId> for Gangs {
    type Output = GangRecord;
    #[inline]
    fn index(&self, id: GangId) -> &GangRecord {
        &self.records[id]
    }
}

impl std::ops::IndexMut<GangId> for Gangs {
    #[inline]
    fn index_mut(&mut self, id: GangId) -> &mut GangRecord {
        &mut self.records[id]
    }
}

impl Gangs {
    #[inline]
    pub(crate) fn get(&self, id: GangId) -> Option<&GangRecord> {
        self.records.get(id)
    }

    /// No gang so far has this sequence number, or a higher one.
    pub(crate) fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    #[inline]
    pub(crate) fn find(&self, name: &str) -> Option<GangId> {
        self.by_name.get(name).copied()
    }

    /// The gang that runs a task. A foreign task, or one of a forgotten gang, may have the name of a gang that it is no part of.
    pub(crate) fn running(&self, task: &PlacedTask) -> Option<&GangRecord> {
        let gang = &self.records[self.find(task.gang().name())?];
        gang.running_at(Seat::of(task).key)?.is(task).then_some(gang)
    }

    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &GangRecord> {
        self.records.values()
    }

    /// Those that have not ended.
    pub(crate) fn live(&self) -> impl Iterator<Item = &GangRecord> {
        self.all().filter(|gang| !gang.has_ended())
    }

    pub(crate) fn running_count(&self) -> usize {
        self.with_tasks.len()
    }

    /// Those that run, in no order.
    pub(crate) fn with_tasks(&self) -> impl Iterator<Item = &GangRecord> {
        self.with_tasks.iter().map(|id| &self.records[*id])
    }

    /// The running gangs that should end after `from` and no later than `to`, the first to end first.
    pub(crate) fn ending(&self, from: Time, to: Time) -> impl Iterator<Item = (Time, &GangRecord)> {
        let later = self.by_expected_end.range((from, u64::MAX, GangId::default())..);
        later.take_while(move |(end, ..)| *end <= to).map(|(end, _, id)| (*end, &self.records[*id]))
    }

    /// Follows a change of a gang's running tasks.
    #[inline]
    pub(super) fn list_end(&mut self, id: GangId) {
        let gang = &mut self.records[id];
        _ = if gang.is_running() { self.with_tasks.insert(id) } else { self.with_tasks.remove(&id) };
        let end = gang.expected_end(Time::ZERO).filter(|_| gang.is_running());
        if let Some(before) = std::mem::replace(&mut gang.listed_end, end) {
            self.by_expected_end.remove(&(before, gang.sequence, id));
        }
        self.by_expected_end.extend(end.map(|end| (end, gang.sequence, id)));
    }

    /// The forgotten gangs of this name whose tasks still drain.
    pub(super) fn forgotten_as(&self, name: &str) -> Vec<GangId> {
        self.forgotten.get(name).cloned().unwrap_or_default()
    }

    /// `None` if its name is taken.
    pub(super) fn add(&mut self, spec: Arc<GangSpec>, now: Time) -> Option<GangId> {
        let hash_map::Entry::Vacant(vacant) = self.by_name.entry(spec.info.name().clone()) else {
            return None;
        };
        let id = self.records.insert_with_key(|id| GangRecord::new(id, spec, self.next_sequence, now));
        self.next_sequence += 1;
        Some(*vacant.insert(id))
    }

    /// Adds a gang as it was saved. `None` if its name is taken.
    pub(super) fn restore(&mut self, gang: GangRecord) -> Option<GangId> {
        let (name, life) = (gang.name().clone(), gang.life);
        self.next_sequence = self.next_sequence.max(gang.sequence.checked_add(1)?);
        let id = self.records.insert_with_key(|id| GangRecord { id, ..gang });
        if life == Life::Forgotten {
            self.forgotten.entry(name).or_default().push(id);
        } else if self.by_name.insert(name, id).is_some() {
            return None;
        }
        Some(id)
    }

    pub(super) fn add_follower(&mut self, id: GangId, follower: GangId) {
        self.followers.entry(id).or_default().push(follower);
    }

    #[inline]
    pub(super) fn take_followers(&mut self, id: GangId) -> Vec<GangId> {
        if self.followers.is_empty() { Vec::new() } else { self.followers.remove(&id).unwrap_or_default() }
    }

    pub(super) fn end(&mut self, id: GangId, state: GangState, now: Time) {
        let gang = &mut self.records[id];
        let ending = Arc::make_mut(gang.ending.get_or_insert_default());
        ending.time = now;
        ending.tidy();
        gang.life = Life::Ended { state, was_admitted: gang.was_admitted() };
        gang.fits_limits = None;
        self.ended.push_back(id);
    }

    /// The gang that ended first, while more than `remembered` have.
    pub(super) fn take_oldest_ended(&mut self, remembered: usize) -> Option<GangId> {
        if self.ended.len() > remembered { self.ended.pop_front() } else { None }
    }

    /// Frees an ended gang's name. One whose tasks drain stays until [`Gangs::drop_forgotten`].
    pub(super) fn forget(&mut self, id: GangId, is_draining: bool) {
        let gang = &mut self.records[id];
        self.by_name.remove(gang.name());
        if is_draining {
            gang.life = Life::Forgotten;
            self.forgotten.entry(gang.name().clone()).or_default().push(id);
        } else {
            self.records.remove(id);
        }
    }

    pub(super) fn drop_forgotten(&mut self, id: GangId) {
        let Some(gang) = self.records.remove(id) else { return };
        let mut namesakes = self.forgotten.remove(gang.name()).unwrap_or_default();
        namesakes.retain(|other| *other != id);
        if !namesakes.is_empty() {
            self.forgotten.insert(gang.name().clone(), namesakes);
        }
    }
}
