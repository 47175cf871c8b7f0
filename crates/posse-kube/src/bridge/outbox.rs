//! What waits to be written. Status and events are written on change only, and behind everything else.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use posse::{Name, Time};

use crate::objects::{Kind, Reference};
use crate::translate::Complaint;
use crate::writes::{Note, Outcome, Write};

/// Past this, the oldest event is dropped.
const MAX_NOTES: usize = 10_000;
/// How long the same status is not written again, whether the watch is slow or the write was refused.
const REPEAT_AFTER: Duration = Duration::from_secs(30);
/// How long a status stands before one that differs only in its figures replaces it.
const FIGURES_STAND: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Outbox {
    pub(super) urgent: VecDeque<Write>,
    /// The gangs that have pods to bind.
    pub(super) binding: VecDeque<Name>,
    /// The gangs whose status may be out of date.
    pub(super) unreported: BTreeSet<Name>,
    /// Whether anything has happened since the last report.
    pub(super) has_news: bool,
    /// Each object's next status write, with the event that goes with it.
    statuses: HashMap<Reference, (Write, Option<Note>)>,
    order: VecDeque<Reference>,
    /// The digest of each object's last status write, and its time.
    written: HashMap<(Kind, Name), (u64, Time)>,
    notes: VecDeque<Note>,
    complaints: HashMap<(Kind, Name), Complaint>,
}

/// A status that differs from the object's.
pub(super) struct Update {
    pub(super) object: Reference,
    pub(super) write: Write,
    /// Of what it says, without its timestamps.
    pub(super) digest: u64,
    /// Whether only figures differ.
    pub(super) is_minor: bool,
    pub(super) note: Option<Note>,
}

impl Outbox {
    pub(super) fn report_on(&mut self, gang: &Name) {
        self.unreported.insert(gang.clone());
        self.has_news = true;
    }

    pub(super) fn forget(&mut self, kind: Kind, key: &Name) {
        self.written.remove(&(kind, key.clone()));
        self.complaints.remove(&(kind, key.clone()));
    }

    pub(super) fn offer(&mut self, Update { object, write, digest, is_minor, note }: Update, now: Time) {
        let key = (object.kind, object.key());
        let is_too_soon = |(last, time): &(u64, Time)| {
            (*last == digest && now < *time + REPEAT_AFTER) || (is_minor && now < *time + FIGURES_STAND)
        };
        if self.written.get(&key).is_some_and(is_too_soon) {
            return;
        }
        self.written.insert(key, (digest, now));
        if self.statuses.insert(object.clone(), (write, note)).is_none() {
            self.order.push_back(object);
        }
    }

    /// The object is as it should be, so what waits for it is out of date.
    pub(super) fn withdraw(&mut self, object: &Reference) {
        if self.statuses.remove(object).is_some() {
            self.written.remove(&(object.kind, object.key()));
        }
    }

    pub(super) fn settle_status(&mut self, object: &Reference, outcome: &Outcome) {
        match outcome {
            Outcome::Done => {}
            Outcome::Outdated(_) => {
                self.written.remove(&(object.kind, object.key()));
                self.has_news = true;
            }
            Outcome::Refused(cause) => tracing::warn!(%object, "cannot write its status: {cause}"),
        }
    }

    pub(super) fn add_note(&mut self, note: Note) {
        if self.notes.len() == MAX_NOTES {
            self.notes.pop_front();
        }
        self.notes.push_back(note);
    }

    /// The next status to write. Controllers wait for those of PodGroups, so only these go on beside binds.
    pub(super) fn next_status(&mut self, is_binding: bool) -> Option<Write> {
        loop {
            let at = self
                .order
                .iter()
                .take(MAX_NOTES)
                .position(|object| !is_binding || object.kind == Kind::PodGroup)?;
            if let Some((write, note)) =
                self.order.remove(at).and_then(|object| self.statuses.remove(&object))
            {
                note.into_iter().for_each(|note| self.add_note(note));
                return Some(write);
            }
        }
    }

    pub(super) fn next_note(&mut self) -> Option<Note> {
        self.notes.pop_front()
    }

    /// What is wrong with each object that something is, in order.
    pub(super) fn complaints(&self) -> Vec<&Complaint> {
        let mut complaints: Vec<&Complaint> = self.complaints.values().collect();
        complaints.sort_unstable();
        complaints
    }

    /// Remembers it. False if it is what was last said of its object.
    pub(super) fn is_new_complaint(&mut self, complaint: &Complaint) -> bool {
        let key = (complaint.0.kind, complaint.0.key());
        self.complaints.insert(key, complaint.clone()).as_ref() != Some(complaint)
    }
}
