//! One pod, with what posse has been told of it and what has been written to it.

use std::sync::Arc;
use std::time::Duration;

use posse::{Change, EvictionCause, Grant, Name, PlacementId, Time};

use super::agenda::{Agenda, Alarm};
use crate::dra::requests::PodDevices;
use crate::objects::{Kind, OwnerKey, Pod, Reference};
use crate::translate::blueprint::Part;
use crate::world::World;

pub(super) const RETRY_AFTER: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_mins(10);
/// How long past its grace period a pod's room is still counted on.
const LATE_TO_STOP: Duration = Duration::from_secs(30);

pub(crate) struct Tracked {
    pub(crate) object: Pod,
    /// Whether it names this scheduler.
    pub(crate) is_ours: bool,
    /// Another scheduler's pod has one only if it is in a PodGroup.
    pub(crate) gang: Option<Name>,
    /// Whether it is a gang by itself.
    pub(super) is_alone: bool,
    /// The objects that its gang was worked out from.
    pub(super) links: Vec<OwnerKey>,
    /// Why it is no member for now: its owner or its node is missing, or on its way out.
    pub(super) doubt: Option<String>,
    /// Why no node may be chosen for it.
    pub(super) hold: Option<String>,
    /// Whether it ended well before anybody deleted or evicted it.
    pub(super) has_succeeded: bool,
    pub(super) is_protected: bool,
    pub(super) tolerates_cordon: bool,
    /// The tags of its own selectors.
    pub(super) selectors: Vec<Name>,
    /// That of its wishes.
    pub(super) digest: u64,
    /// What its ResourceClaims add to those.
    pub(super) devices: Option<Arc<PodDevices>>,
    /// What it was like while it last waited, if an extender is asked about it.
    pub(super) likeness: Option<u64>,
    pub(super) told: Told,
    /// Where posse has it.
    pub(crate) seat: Option<Seat>,
    pub(super) bind: Bind,
    pub(super) setbacks: Option<Box<Setbacks>>,
    pub(crate) eviction: Option<Box<Eviction>>,
    /// Set if it is no real pod, and only keeps the room of the lost pod with this key.
    pub(super) stands_in_for: Option<Name>,
}

#[derive(Default, PartialEq)]
pub(super) enum Told {
    #[default]
    Nothing,
    /// It takes up room, and is in no gang.
    Foreign {
        digest: u64,
        node: Name,
        stops_by: Option<Time>,
    },
    Task {
        digest: u64,
        part: Part,
        stance: Stance,
    },
}

#[derive(Clone, PartialEq)]
pub(super) enum Stance {
    Waiting,
    Running(Name),
    Finished,
}

pub(crate) struct Seat {
    pub(crate) node: Name,
    pub(super) placement: PlacementId,
    pub(super) grants: Vec<Grant>,
    /// The number of the event that gave it.
    pub(super) event: u64,
}

#[derive(Default)]
pub(super) enum Bind {
    #[default]
    NotSent,
    /// Its volumes have been asked for, and have until then.
    AwaitsVolumes(Time),
    /// It counts as bound. If the answer left that open, only until the time.
    Sent(Name, Option<Time>),
    /// Why, and until when, it is left alone.
    Paused(String, Time),
}

/// What has gone wrong with a pod's binds.
#[derive(Default)]
pub(super) struct Setbacks {
    failures: u32,
    /// The nodes on which its volumes could not be made. They are tried last.
    pub(super) shunned: Vec<Name>,
    /// Until then they are not tried at all.
    pub(super) shuns_until: Time,
}

pub(crate) struct Eviction {
    /// The gang that takes its room. `None` if its own could not be repaired.
    pub(crate) taker: Option<Name>,
    pub(super) cause: EvictionCause,
    /// While posse holds its room as a victim's: its gang and placement.
    pub(super) drain: Option<(Name, PlacementId)>,
    /// When to ask the API server. `None` while it has been asked and has not refused.
    pub(super) ask_at: Option<Time>,
    pub(super) give_up_at: Time,
}

impl Tracked {
    pub(super) fn new(object: Pod) -> Self {
        Self {
            has_succeeded: has_succeeded(&object),
            object,
            is_ours: false,
            gang: None,
            is_alone: false,
            links: Vec::new(),
            doubt: None,
            hold: None,
            is_protected: false,
            tolerates_cordon: false,
            selectors: Vec::new(),
            digest: 0,
            devices: None,
            likeness: None,
            told: Told::Nothing,
            seat: None,
            bind: Bind::NotSent,
            setbacks: None,
            eviction: None,
            stands_in_for: None,
        }
    }

    /// Takes on a newer version. False if nothing that is read has changed.
    pub(super) fn update(&mut self, object: Pod) -> bool {
        self.has_succeeded |= has_succeeded(&object) && self.eviction.is_none();
        std::mem::replace(&mut self.object, object) != self.object
    }

    pub(super) fn reference(&self) -> Reference {
        Reference::to(Kind::Pod, &self.object.metadata)
    }

    /// The node that it is bound to, or counts as bound to.
    pub(crate) fn node(&self) -> Option<&Name> {
        let sent = if let Bind::Sent(node, _) = &self.bind { Some(node) } else { None };
        self.object.node.as_ref().or(sent)
    }

    /// Whether it is a real pod that has neither ended nor been deleted.
    pub(crate) fn is_intact(&self) -> bool {
        !self.object.has_ended() && self.object.metadata.deleted_by.is_none() && self.stands_in_for.is_none()
    }

    /// Whether it runs for its gang, or is to.
    pub(crate) fn is_live(&self) -> bool {
        self.is_intact() && self.eviction.is_none() && (self.doubt.is_none() || self.node().is_none())
    }

    pub(super) fn is_running(&self) -> bool {
        self.is_live() && self.node().is_some()
    }

    /// Whether it is ours to find a node for, now or once nothing holds it.
    pub(crate) fn is_pending(&self) -> bool {
        self.is_ours && self.is_live() && self.node().is_none()
    }

    pub(super) fn is_unseated(&self) -> bool {
        self.is_pending() && self.seat.is_none()
    }

    /// The minimum that its gang had when posse bound it.
    pub(super) fn bound_with(&self) -> Option<usize> {
        self.object.metadata.annotations.get(crate::writes::BOUND_WITH)?.parse().ok()
    }

    /// When its room should be free, if it is on its way out.
    pub(super) fn stops_by(&self, world: &World) -> Option<Time> {
        let grace = Duration::from_secs(self.object.grace_seconds);
        let stops_by =
            self.object.metadata.deleted_by.or(self.eviction.as_ref().map(|of| of.give_up_at + grace));
        stops_by
            .filter(|_| !self.node().is_some_and(|node| world.is_silent(node)))
            .map(|time| time + LATE_TO_STOP)
    }

    /// Whether it has ResourceClaims, or may need one.
    pub(super) fn may_use_devices(&self, world: &World) -> bool {
        let Pod { device_claims, extended, extended_claim, .. } = &self.object;
        !device_claims.is_empty()
            || extended_claim.is_some()
            || self.devices.is_some()
            || (!extended.is_empty() && !world.devices.classes.is_empty())
    }

    /// On a node, with the devices that its claims have.
    pub(super) fn running_on(&self, node: &Name) -> posse::Running {
        let grants = self.devices.as_ref().and_then(|devices| devices.grants.clone());
        grants.into_iter().fold(posse::Running::on(node), posse::Running::grants)
    }

    pub(super) fn drains(&self) -> bool {
        self.eviction.as_ref().is_some_and(|eviction| eviction.drain.is_some())
    }

    /// Why it is not offered to posse, though it is pending.
    pub(crate) fn obstacle(&self) -> Option<&str> {
        let pause = if let Bind::Paused(cause, _) = &self.bind { Some(cause) } else { None };
        self.doubt.as_ref().or(self.hold.as_ref()).or(pause).map(String::as_str)
    }

    /// What it is as a task, if it can be one.
    pub(super) fn stance(&self, is_known: impl Fn(&Name) -> bool) -> Option<Stance> {
        match self.node() {
            _ if !self.is_ours => None,
            _ if self.has_succeeded => self.doubt.is_none().then_some(Stance::Finished),
            _ if !self.is_live() && self.stands_in_for.is_none() => None,
            Some(node) => is_known(node).then(|| Stance::Running(node.clone())),
            None => self.obstacle().is_none().then_some(Stance::Waiting),
        }
    }

    /// Has it taken out of its gang and put back, which gives up its seat.
    pub(super) fn unseat(&mut self) {
        self.seat = None;
        if let Bind::AwaitsVolumes(_) = self.bind {
            self.bind = Bind::NotSent;
        }
        if let Told::Task { digest, .. } = &mut self.told {
            *digest = digest.wrapping_add(1);
        }
    }

    /// Gives up its seat, and leaves it alone until then.
    pub(super) fn pause(&mut self, key: &Name, cause: &str, until: Time, agenda: &mut Agenda) {
        self.unseat();
        self.bind = Bind::Paused(cause.to_owned(), until);
        agenda.set_alarm(until, Alarm::Pod(key.clone()));
        agenda.dirty.gangs.extend(self.gang.clone());
    }

    /// Pauses it for twice as long as the last time, and returns until when.
    pub(super) fn fail(&mut self, key: &Name, cause: &str, agenda: &mut Agenda) -> Time {
        tracing::warn!(pod = %key, "{cause}");
        let failures = &mut self.setbacks.get_or_insert_default().failures;
        let until =
            agenda.now + LONGEST_BACKOFF.min(RETRY_AFTER.saturating_mul(2_u32.saturating_pow(*failures)));
        *failures += 1;
        self.pause(key, cause, until, agenda);
        until
    }

    /// Takes it from posse.
    pub(super) fn untell(&mut self, key: &Name, agenda: &mut Agenda) {
        match (std::mem::take(&mut self.told), &self.gang) {
            (Told::Foreign { .. }, _) => agenda.changes.push(Change::remove_foreign(key)),
            (Told::Task { .. }, Some(gang)) => agenda.changes.push(Change::remove_task(gang, key)),
            _ => {}
        }
    }

    /// posse has dropped its gang.
    pub(super) fn forget_telling(&mut self) {
        self.told = Told::Nothing;
        self.end_drain();
    }

    /// An eviction that posse no longer waits for is called off, unless it is too late.
    pub(super) fn end_drain(&mut self) {
        self.eviction.take_if(|eviction| eviction.ask_at.is_some());
        self.eviction.iter_mut().for_each(|eviction| eviction.drain = None);
    }

    /// Tells posse to wait no longer for this victim's room.
    pub(super) fn release_drain(&mut self, key: &Name, agenda: &mut Agenda) {
        if let Some((gang, placement)) = self.eviction.as_mut().and_then(|eviction| eviction.drain.take()) {
            agenda.changes.push(Change::release_task(&gang, placement, key));
            agenda.dirty.gangs.insert(gang);
        }
    }
}

fn has_succeeded(pod: &Pod) -> bool {
    pod.phase == "Succeeded" && pod.metadata.deleted_by.is_none()
}
