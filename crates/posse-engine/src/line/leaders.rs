//! Lets a lane sleep behind a *leader*: a lane whose turn comes earlier, and whose first gang is like its own but no larger.
//!
//! Idle room that holds the follower also holds the leader, which would take it first. So the follower needs no turn
//! until the leader has started. Without this, each end of a gang would wake a lane for every size that waits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use posse_model::Name;

use smallvec::SmallVec;

use super::lane::{LaneId, LaneKey};
use super::lanes::Lanes;
use crate::index::{Index, ShapeId, Stages};
use crate::queue::Turn;
use crate::search::demand::Demand;
use crate::state::Record;

/// A lane looks at so many of the lanes before it, and at as many of those that have no leader.
const LANES_COMPARED: usize = 32;

/// What lanes have in common that differ only in how much they ask for, and for how long.
#[derive(PartialEq, Eq, Hash)]
struct LaneKind {
    key: LaneKey,
    /// It has no shapes and, if its tasks are all alike, no counts.
    demand: Demand,
    /// For each part: the verdicts on it, and its resources.
    parts: Vec<(Stages, Vec<Name>)>,
}

struct LaneSize {
    /// The least number of tasks, and then thousandths by part and resource.
    amounts: SmallVec<[i64; 4]>,
    first_estimate: Option<Duration>,
    shortest_estimate: Option<Duration>,
}

impl LaneSize {
    fn may_lead(&self, follower: &Self) -> bool {
        self.first_estimate <= follower.shortest_estimate
            && self.amounts.iter().zip(&follower.amounts).all(|(own, theirs)| own <= theirs)
    }
}

/// What decides whether one lane could lead another.
pub(super) struct LaneFacts {
    kind: LaneKind,
    turn: Turn,
    size: LaneSize,
}

impl LaneFacts {
    /// `None` where a larger task might fit and a smaller one not, because more than room and cached verdicts decides.
    pub(super) fn of(id: LaneId, lanes: &Lanes, record: &Record, index: &Index) -> Option<Self> {
        let lane = &lanes.lanes[id];
        let (class, kinds) = (&lanes.classes[lane.class], &index.plugins.kinds);
        let (demand, (turn, first)) = (&*class.demand, lane.earliest()?);
        let judges_afresh = kinds.ledgers | kinds.group_filters | kinds.outside | kinds.watch_tasks;
        let shapes = || demand.parts.iter().map(|part| &index.shapes[part.shape]);
        let is_plain = lane.key.payer.starts
            && lane.key.holder.is_none()
            && demand.owner.is_none()
            && demand.stated.is_none()
            && (demand.plugins(&index.shapes) & judges_afresh).is_empty()
            && !shapes().any(|shape| shape.footprint.seeks_named_devices());
        if !is_plain {
            return None;
        }
        let mut shapeless = demand.clone();
        shapeless.parts.iter_mut().for_each(|part| part.shape = ShapeId::default());
        if let [_] = demand.parts[..] {
            (shapeless.kinds[0].units, shapeless.total_short) = (0, 0);
            shapeless.role_short.clear();
        }
        let amounts = shapes().flat_map(|shape| shape.footprint.amounts()).map(|(_, amount)| amount);
        let parts = shapes().map(|shape| {
            let resources = shape.task.needs().requests().iter().map(|(name, _)| name.clone()).collect();
            (shape.stages.clone(), resources)
        });
        let first_estimate = record.gangs[first].spec.info.estimate();
        Some(Self {
            kind: LaneKind { key: lane.key.clone(), demand: shapeless, parts: parts.collect() },
            turn: turn.clone(),
            size: LaneSize {
                amounts: [demand.total_short.into()].into_iter().chain(amounts).collect(),
                first_estimate,
                shortest_estimate: class.shortest_estimate().min(first_estimate),
            },
        })
    }
}

struct KnownLane {
    kind: Arc<LaneKind>,
    turn: Turn,
    size: LaneSize,
    leader: Option<LaneId>,
    followers: BTreeSet<LaneId>,
}

/// The lanes of one kind, by turn.
#[derive(Default)]
struct AlikeLanes {
    all: BTreeMap<Turn, LaneId>,
    without_leader: BTreeMap<Turn, LaneId>,
}

#[derive(Default)]
pub(super) struct Leaders {
    known: HashMap<LaneId, KnownLane>,
    by_kind: HashMap<Arc<LaneKind>, AlikeLanes>,
}

impl Leaders {
    pub(super) fn knows(&self, id: LaneId) -> bool {
        self.known.contains_key(&id)
    }

    pub(super) fn add(&mut self, id: LaneId, LaneFacts { kind, turn, size }: LaneFacts) {
        let shared = self.by_kind.get_key_value(&kind).map(|(shared, _)| shared.clone());
        let kind = shared.unwrap_or_else(|| Arc::new(kind));
        let alike = self.by_kind.entry(kind.clone()).or_default();
        alike.all.insert(turn.clone(), id);
        alike.without_leader.insert(turn.clone(), id);
        self.known.insert(id, KnownLane { kind, turn, size, leader: None, followers: BTreeSet::new() });
    }

    /// Gives a known lane the nearest leader, unless it has one. False if it finds none.
    pub(super) fn find_leader(&mut self, id: LaneId) -> bool {
        let own = &self.known[&id];
        if own.leader.is_some() {
            return true;
        }
        let Some(alike) = self.by_kind.get_mut(&own.kind) else { return false };
        let before = [&alike.all, &alike.without_leader]
            .into_iter()
            .flat_map(|lanes| lanes.range(..&own.turn).rev().take(LANES_COMPARED));
        let Some(leader) =
            before.map(|(_, lane)| *lane).find(|lane| self.known[lane].size.may_lead(&own.size))
        else {
            return false;
        };
        alike.without_leader.remove(&own.turn);
        self.known.entry(id).and_modify(|own| own.leader = Some(leader));
        self.known.entry(leader).and_modify(|leader| _ = leader.followers.insert(id));
        true
    }

    /// Forgets a lane. Returns the lanes that no longer have a leader: its followers, and itself if it had one.
    #[inline]
    pub(super) fn remove(&mut self, id: LaneId) -> BTreeSet<LaneId> {
        if self.known.is_empty() {
            return BTreeSet::new();
        }
        let Some(KnownLane { kind, turn, leader, mut followers, .. }) = self.known.remove(&id) else {
            return BTreeSet::new();
        };
        let alike = self.by_kind.entry(kind.clone()).or_default();
        alike.all.remove(&turn);
        alike.without_leader.remove(&turn);
        for follower in &followers {
            self.known.entry(*follower).and_modify(|known| {
                known.leader = None;
                alike.without_leader.insert(known.turn.clone(), *follower);
            });
        }
        if alike.all.is_empty() {
            self.by_kind.remove(&kind);
        }
        if let Some(leader) = leader {
            self.known.entry(leader).and_modify(|leader| _ = leader.followers.remove(&id));
            followers.insert(id);
        }
        followers
    }
}
