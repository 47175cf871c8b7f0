//! One pod, with what posse has been told of it and what has been written to it.

use posse::{Name, PlacementId, Time};

use crate::objects::{Kind, Pod, Reference};
use crate::translate::gang::Part;

pub(crate) struct Tracked {
    pub(crate) object: Pod,
    /// Whether it names this scheduler.
    pub(crate) is_ours: bool,
    /// Another scheduler's pod has one only if it is in a PodGroup.
    pub(crate) gang: Option<Name>,
    /// Why no node may be chosen for it.
    pub(crate) hold: Option<String>,
    pub(super) tolerates_cordon: bool,
    /// The tags of its own selectors.
    pub(super) selectors: Vec<Name>,
    /// That of its wishes.
    pub(super) digest: u64,
    /// What it was like while it last waited, if an extender is asked about it.
    pub(super) likeness: Option<u64>,
    pub(super) told: Told,
    /// Where posse has it.
    pub(crate) seat: Option<Seat>,
    pub(super) bind: Bind,
    /// How many binds of it have failed.
    pub(super) refusals: u32,
    pub(crate) eviction: Option<Box<Eviction>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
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

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stance {
    Waiting,
    Running(Name),
    Finished,
}

pub(crate) struct Seat {
    pub(crate) node: Name,
    pub(super) placement: PlacementId,
    /// The number of the event that gave it.
    pub(super) event: u64,
}

#[derive(Debug, Default)]
pub(super) enum Bind {
    #[default]
    NotSent,
    /// Its volumes have been asked for, and have until then.
    AwaitsVolumes(Time),
    /// It counts as bound. If the answer left that open, only until the time.
    Sent(Name, Option<Time>),
    /// Why, and until when it is left alone.
    Failed(String, Time),
}

pub(crate) struct Eviction {
    /// The gang that takes its room. `None` if its own could not be repaired.
    pub(crate) taker: Option<Name>,
    /// While posse holds its room as a victim's: its gang and placement.
    pub(super) drain: Option<(Name, PlacementId)>,
    /// When to ask the API server. `None` while it has been asked and has not refused.
    pub(super) ask_at: Option<Time>,
    pub(super) give_up_at: Time,
}

impl Tracked {
    pub(super) fn new(object: Pod) -> Self {
        Self {
            object,
            is_ours: false,
            gang: None,
            hold: None,
            tolerates_cordon: false,
            selectors: Vec::new(),
            digest: 0,
            likeness: None,
            told: Told::Nothing,
            seat: None,
            bind: Bind::NotSent,
            refusals: 0,
            eviction: None,
        }
    }

    pub(super) fn reference(&self) -> Reference {
        Reference::to(Kind::Pod, &self.object.metadata)
    }

    /// The node that it is bound to, or counts as bound to.
    pub(crate) fn node(&self) -> Option<&Name> {
        let sent = if let Bind::Sent(node, _) = &self.bind { Some(node) } else { None };
        self.object.node.as_ref().or(sent)
    }

    /// Whether it runs or is to run.
    pub(crate) fn is_live(&self) -> bool {
        !self.object.has_ended() && self.object.metadata.deleted_by.is_none() && self.eviction.is_none()
    }

    /// Whether it is ours to find a node for, now or once nothing holds it.
    pub(crate) fn is_pending(&self) -> bool {
        self.is_ours && self.is_live() && self.node().is_none()
    }

    /// Whether the API server shows it as counting toward its gang's minimum.
    pub(super) fn is_present(&self) -> bool {
        (self.is_live() && self.object.node.is_some()) || self.object.phase == "Succeeded"
    }

    pub(super) fn drains(&self) -> bool {
        self.eviction.as_ref().is_some_and(|eviction| eviction.drain.is_some())
    }

    /// Why it is not offered to posse, though it is pending.
    pub(crate) fn obstacle(&self) -> Option<&str> {
        let failure = if let Bind::Failed(cause, _) = &self.bind { Some(cause) } else { None };
        self.hold.as_ref().or(failure).map(String::as_str)
    }

    /// What it is as a task, if it can be one.
    pub(super) fn stance(&self, is_known: impl Fn(&Name) -> bool) -> Option<Stance> {
        match self.node() {
            _ if !self.is_ours => None,
            _ if self.object.phase == "Succeeded" => Some(Stance::Finished),
            _ if !self.is_live() => None,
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
            *digest = !self.digest;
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
}
