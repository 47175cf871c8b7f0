//! Gangs that would meet the same fate wait together, so that one try speaks for them all.
//!
//! Gangs with equal demands make a *class*, whatever their queues. One lack of room puts the whole class to sleep.
//! Those of a class with equal [`LaneKey`]s make a *lane*. One limit puts the whole lane to sleep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use posse_model::{Entitlement, Time};

use super::members::Members;
use crate::api::Reason;
use crate::backoff::Backoff;
use crate::decide::Help;
use crate::ids::GangId;
use crate::queue::Turn;
use crate::quota::{Amounts, Payer};
use crate::search::demand::Demand;

slotmap::new_key_type! {
    pub(crate) struct ClassId;
    pub(crate) struct LaneId;
}

/// What can sleep until a [`Help`] comes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sleeper {
    /// A class's search for idle room.
    Class(ClassId),
    /// A lane's search for idle room.
    Lane(LaneId),
    /// A lane's search for victims.
    Victims(LaneId),
    /// The gangs that a lane passes over, because their estimates are too long.
    Longer(LaneId),
}

#[derive(Default)]
pub(super) struct Sleep {
    /// What it waits for. Empty while it is awake.
    pub(super) helps: Vec<Help>,
    /// For a sleeper that has to try again now and then.
    pub(super) backoff: Backoff,
    pub(super) has_alarm: bool,
}

pub(crate) struct Class {
    pub(crate) demand: Arc<Demand>,
    pub(super) sleep: Sleep,
    pub(super) lanes: usize,
    pub(super) awake_lanes: usize,
    /// The lanes that came to their turn while it slept, and so left the turns.
    pub(super) unlisted: BTreeSet<LaneId>,
    /// The tick from which verdicts are fresh enough for it.
    pub(crate) since: u64,
    /// Whether it waits for verdicts that it has asked for. `since` stays as it is meanwhile.
    pub(crate) is_gathering: bool,
    pub(super) has_slept: bool,
    /// While it sleeps: the room, in tasks, that has to come free before it could fit.
    pub(super) lack: u64,
    /// Set while it sleeps because a plugin failed on it. Searching again, even to explain, would break the plugin.
    pub(crate) failure: Option<Box<Reason>>,
    /// The least that it costs, once that has been needed.
    pub(super) least: Option<Amounts>,
    /// How many of its gangs have each estimate. One that passes all reservations counts as taking no time.
    estimates: BTreeMap<Duration, u32>,
}

impl Class {
    pub(super) fn new(demand: Arc<Demand>) -> Self {
        Self {
            demand,
            sleep: Sleep::default(),
            lanes: 0,
            awake_lanes: 0,
            unlisted: BTreeSet::new(),
            since: 0,
            is_gathering: false,
            has_slept: false,
            lack: 0,
            failure: None,
            least: None,
            estimates: BTreeMap::new(),
        }
    }

    pub(crate) fn is_awake(&self) -> bool {
        self.sleep.helps.is_empty()
    }

    /// Whether it sleeps because its room is reserved.
    pub(crate) fn is_held_back(&self) -> bool {
        self.sleep.helps.contains(&Help::Reservation)
    }

    pub(super) fn shortest_estimate(&self) -> Option<Duration> {
        self.estimates.keys().next().copied()
    }

    /// Counts a gang that joins one of its lanes, or with -1 one that leaves.
    #[inline]
    pub(super) fn count_estimate(&mut self, key: &LaneKey, estimate: Option<Duration>, gangs: i32) {
        let passes_all = key.entitlement == Entitlement::Priority;
        let Some(estimate) = (if passes_all { Some(Duration::ZERO) } else { estimate }) else { return };
        let count = self.estimates.entry(estimate).or_default();
        *count = count.saturating_add_signed(gangs);
        if *count == 0 {
            self.estimates.remove(&estimate);
        }
    }

    pub(crate) fn unlisted_lanes(&self) -> usize {
        self.unlisted.len()
    }

    /// Whether, on waking, its room counts should be checked before its lanes get their turns.
    pub(crate) fn needs_hope(&self) -> bool {
        self.has_slept && self.demand.owner.is_none() && !self.demand.parts.is_empty()
    }
}

/// Gangs of one class that are equal in this meet the same limits and victims, and the same reservations if their estimates are as long.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct LaneKey {
    pub(crate) payer: Payer,
    pub(super) priority: i32,
    /// When it is expected to end, if it runs. Otherwise it is zero if it has an estimate.
    pub(super) end: Option<Time>,
    /// Set for a gang with a reservation, which needs turns of its own.
    pub(super) holder: Option<GangId>,
    pub(super) evicts: bool,
    pub(super) entitlement: Entitlement,
}

pub(crate) struct Lane {
    pub(crate) class: ClassId,
    pub(crate) key: LaneKey,
    pub(super) members: Members,
    pub(super) longer_sleep: Sleep,
    pub(super) sleep: Sleep,
    /// The turn at which it stands in the turns, if it does.
    pub(super) listed: Option<Turn>,
    pub(super) listed_as_extra: Option<Turn>,
    /// The turn at which it stands behind a barrier, if it does.
    pub(super) barred: Option<Turn>,
    /// Whether it gets a turn even while it or its class sleeps, because it might evict or reserve.
    pub(crate) has_extra_turn: bool,
    /// Whether it looks for victims on its next turn.
    pub(crate) seeks_victims: bool,
    pub(super) victims_sleep: Sleep,
    /// Whether its last search for victims came to nothing, and it has not rested since. Only then does it wait for
    /// the allowance.
    pub(super) has_found_no_victims: bool,
    /// It gets no reservation before this time.
    pub(super) reserves_from: Time,
    /// The tick at which it asked for a reservation's verdicts, if those are late.
    pub(super) reserving_since: Option<u64>,
}

impl Lane {
    pub(super) fn new(class: ClassId, key: LaneKey) -> Self {
        Self {
            class,
            key,
            members: Members::default(),
            longer_sleep: Sleep::default(),
            sleep: Sleep::default(),
            listed: None,
            listed_as_extra: None,
            barred: None,
            has_extra_turn: false,
            seeks_victims: false,
            victims_sleep: Sleep::default(),
            has_found_no_victims: false,
            reserves_from: Time::ZERO,
            reserving_since: None,
        }
    }

    /// The gang whose turn is next.
    #[inline]
    pub(crate) fn first(&self) -> Option<GangId> {
        self.members.first().map(|(_, gang)| gang)
    }

    #[inline]
    pub(super) fn first_turn(&self) -> Option<&Turn> {
        self.members.first().map(|(turn, _)| turn)
    }

    /// The first gang, even if it is being passed over.
    #[inline]
    pub(super) fn earliest(&self) -> Option<(&Turn, GangId)> {
        self.members.earliest()
    }
}
