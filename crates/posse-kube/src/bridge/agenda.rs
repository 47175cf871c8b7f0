//! What the parts of the bridge leave for each other to do.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use posse::{Change, Name, Time};

use super::outbox::Outbox;
use crate::objects::{OwnerKey, Reference};
use crate::translate::Complaint;
use crate::translate::tags::PodSelector;
use crate::writes::Note;

#[derive(Default)]
pub(super) struct Agenda {
    pub(super) now: Time,
    pub(super) dirty: Dirty,
    /// The next batch for posse.
    pub(super) changes: Vec<Change>,
    /// The gangs that may have something to write.
    pub(super) to_review: BTreeSet<Name>,
    pub(super) outbox: Outbox,
    alarms: BTreeSet<(Time, Alarm)>,
}

/// What to look at again.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    Pod(Name),
    Gang(Name),
    /// A gang whose writes wait for their time.
    Review(Name),
    /// A ResourceClaim.
    Claim(Name),
    /// The writes that wait for their time.
    Writes,
}

/// What has to be worked out again.
#[derive(Default)]
pub(super) struct Dirty {
    pub(super) topology: bool,
    pub(super) queues: bool,
    /// The devices, or what claims ask of them.
    pub(super) catalog: bool,
    /// Each with whether more than its pods has changed.
    pub(super) nodes: BTreeMap<Name, bool>,
    pub(super) budgets: BTreeSet<Name>,
    /// Each with whether more than its count of completions has changed.
    pub(super) owners: BTreeMap<OwnerKey, bool>,
    pub(super) pods: HashSet<Name>,
    pub(super) gangs: HashSet<Name>,
    pub(super) all_gangs: bool,
    /// Pods that are in no gang, once their wishes are known.
    pub(super) loners: BTreeSet<Name>,
    /// ResourceClaims, and the pods that have or may need some.
    pub(super) claims: BTreeSet<Name>,
    pub(super) claim_users: BTreeSet<Name>,
    pub(super) sweep: Sweep,
}

/// Changes whose pods are found by one pass over all.
#[derive(Default)]
pub(super) struct Sweep {
    pub(super) selectors: Vec<PodSelector>,
    pub(super) namespaces: HashSet<Name>,
    pub(super) storage: bool,
    /// Whether a driver has got its first attach limit, which concerns bound pods too.
    pub(super) attach_limits: bool,
    pub(super) everyone: bool,
}

impl Agenda {
    pub(super) fn is_settled(&self) -> bool {
        let Dirty {
            topology,
            queues,
            nodes,
            budgets,
            owners,
            pods,
            gangs,
            all_gangs,
            loners,
            claims,
            claim_users,
            sweep,
            catalog,
        } = &self.dirty;
        !(*topology || *queues || *all_gangs || *catalog)
            && claims.len() + claim_users.len() == 0
            && nodes.len() + budgets.len() + owners.len() + pods.len() + gangs.len() + loners.len() == 0
            && sweep.is_empty()
            && self.changes.is_empty()
    }

    pub(super) fn set_alarm(&mut self, time: Time, alarm: Alarm) {
        self.alarms.insert((time, alarm));
    }

    pub(super) fn next_alarm(&self) -> Option<Time> {
        self.alarms.first().map(|(time, _)| *time)
    }

    /// Moves the time on, and marks what its alarms name.
    pub(super) fn advance(&mut self, now: Time) {
        self.now = now;
        while self.next_alarm().is_some_and(|time| time <= now) {
            match self.alarms.pop_first() {
                Some((_, Alarm::Pod(pod))) => _ = self.dirty.pods.insert(pod),
                Some((_, Alarm::Gang(gang))) => _ = self.dirty.gangs.insert(gang),
                Some((_, Alarm::Review(gang))) => _ = self.to_review.insert(gang),
                Some((_, Alarm::Claim(claim))) => _ = self.dirty.claims.insert(claim),
                _ => {}
            }
        }
    }

    pub(super) fn note(&mut self, about: Reference, reason: &'static str, message: String) {
        self.outbox.add_note(Note { about, is_warning: false, reason, message, time: self.now });
    }

    pub(super) fn warn(&mut self, about: Reference, reason: &'static str, message: String) {
        self.outbox.add_note(Note { about, is_warning: true, reason, message, time: self.now });
    }

    /// Says it once, in an event.
    pub(super) fn complain(&mut self, complaint: Complaint) {
        if self.outbox.is_new_complaint(&complaint) {
            let (object, cause) = complaint;
            tracing::info!(%object, "{}", posse_input::printable(&cause, 1024));
            self.warn(object, "Refused", cause);
        }
    }
}

impl Sweep {
    pub(super) fn is_empty(&self) -> bool {
        !(self.storage || self.attach_limits || self.everyone)
            && self.selectors.len() + self.namespaces.len() == 0
    }
}
