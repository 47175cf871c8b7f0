//! The room that a gang counts on for later, and what that leaves to others.

use std::cell::OnceCell;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use posse_model::cluster::{Footprint, NodeRoom, PlacedTask, Seat};
use posse_model::{Needs, NodeId, NodeSet, Time};
use serde::{Deserialize, Serialize};

use super::{ClaimKind, Claims, GangRecord, Gangs, Nodes};
use crate::ids::GangId;
use crate::quota::{Amounts, Payer};

/// It says only where and when. What the nodes will have free by then is read off the record whenever that is needed.
pub(crate) struct Reservation {
    pub(crate) start: Start,
    /// Where its gang is to go. These tasks are on no node.
    pub(crate) tasks: Vec<PlacedTask>,
    /// Their nodes.
    pub(crate) nodes: NodeSet,
    /// For a gang of equal tasks that could go on any of these too. Otherwise each task has to go where it is.
    pub(crate) spare: Option<NodeSet>,
    pub(crate) validity: Validity,
    /// Whether no other reservation came before it in the latest turns.
    pub(crate) is_first: bool,
    /// Who will have given back how much by its start, with how many running gangs. It is dropped when that changes.
    pub(crate) refunds: OnceCell<Vec<(Payer, Amounts, i32)>>,
}

pub(crate) enum Start {
    At(Time),
    /// It waits for gangs that have no estimate, or have overrun it, so its room is *held*.
    After(HashSet<GangId>, Hold),
}

/// What a hold has cost so far.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Hold {
    pub(super) since: Time,
    /// Up to `counted_at`, in milliseconds of a millionth of the cluster.
    pub(super) idled: u64,
    pub(super) counted_at: Time,
    /// The millionths of the cluster that it has idled since.
    pub(super) rate: u64,
}

/// How much has happened since a reservation was worked out. Later is worse.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Validity {
    Current,
    /// Other nodes have changed, and may now be the better ones.
    Improvable,
    /// Its own nodes have changed.
    Outdated,
    /// Its gang has changed, it has lost nodes, or its start has come.
    Void,
}

/// The record, as far as a reservation reads it.
#[derive(Clone, Copy)]
pub(crate) struct Present<'a> {
    pub(crate) now: Time,
    pub(crate) nodes: &'a Nodes,
    pub(crate) gangs: &'a Gangs,
    pub(crate) claims: &'a Claims,
    /// A gang with no longer an estimate may use held room.
    pub(crate) short: Duration,
}

impl Hold {
    pub(crate) fn starting_at(now: Time) -> Self {
        Self { since: now, idled: 0, counted_at: now, rate: 0 }
    }
}

impl Reservation {
    pub(crate) fn new(start: Start, tasks: Vec<PlacedTask>) -> Self {
        let nodes = tasks.iter().map(|task| Seat::of(task).node).collect();
        Self {
            start,
            tasks,
            nodes,
            spare: None,
            validity: Validity::Current,
            is_first: false,
            refunds: OnceCell::new(),
        }
    }

    /// `None` for a hold.
    pub(crate) fn time(&self) -> Option<Time> {
        if let Start::At(time) = self.start { Some(time) } else { None }
    }

    pub(crate) fn hold(&self) -> Option<Hold> {
        if let Start::After(_, hold) = self.start { Some(hold) } else { None }
    }

    /// Its own nodes and the spare ones.
    pub(crate) fn all_nodes(&self) -> NodeSet {
        let mut nodes = self.nodes.clone();
        self.spare.iter().for_each(|spare| nodes.union_with(spare));
        nodes
    }

    fn counts_on(&self, node: NodeId) -> bool {
        self.nodes.contains(node) || self.spare.as_ref().is_some_and(|spare| spare.contains(node))
    }

    /// Whether a gang that runs, or that started now, will be gone in time.
    pub(crate) fn outlasts(&self, gang: &GangRecord, present: Present<'_>) -> bool {
        let end = gang.expected_end(present.now).filter(|end| *end > present.now);
        match &self.start {
            Start::At(start) => end.is_some_and(|end| end <= *start),
            Start::After(awaited, _) => {
                awaited.contains(&gang.id)
                    || (end.is_some() && gang.spec.info.estimate() <= Some(present.short))
            }
        }
    }

    /// Whether the nodes would still hold the gang at its start, with these tasks there to stay.
    pub(crate) fn has_room_beside(&self, tasks: &[PlacedTask], present: Present<'_>) -> bool {
        let mut staying = tasks.iter().filter(|task| self.counts_on(Seat::of(task).node)).peekable();
        if staying.peek().is_none() {
            return true;
        }
        let (footprints, store) = (self.footprints(present.nodes), &present.nodes.store);
        let mut rooms: HashMap<NodeId, NodeRoom> = HashMap::default();
        for task in staying {
            let node = Seat::of(task).node;
            let room = rooms.entry(node).or_insert_with(|| self.room_at_start(node, &footprints, present));
            room.take(&store.placed_footprint(task), task.devices());
        }
        if self.spare.is_none() {
            for task in &self.tasks {
                let Some(room) = rooms.get_mut(&Seat::of(task).node) else { continue };
                // Any named devices that suit it will do, not only those that it was planned on.
                match Seat::of(task).grants {
                    None => room.take(&store.placed_footprint(task), task.devices()),
                    Some(_) if room.fill(&store.footprint(task), 1).is_empty() => return false,
                    Some(_) => {}
                }
            }
            return !rooms.values().any(NodeRoom::is_overdrawn);
        }
        let slots_before = |node: NodeId| self.slots_at_start(node, &footprints[0], present);
        let slots_after = |node: NodeId| {
            rooms.get(&node).map_or_else(|| slots_before(node), |room| room.slots(&footprints[0]))
        };
        // On a node of its own that holds no task by then, it has been passed, and waits to be worked out again.
        let is_unharmed = |node: &NodeId| {
            let before = slots_before(*node);
            slots_after(*node) == before && (before > 0 || !self.nodes.contains(*node))
        };
        rooms.keys().all(is_unharmed) || self.is_held_by(self.all_nodes().iter().map(slots_after))
    }

    /// Whether others have been let onto its own nodes, so that it cannot do without the spare ones.
    pub(crate) fn needs_spare_nodes(&self, present: Present<'_>) -> bool {
        self.spare.as_ref().is_some_and(|spare| !spare.is_empty()) && {
            let task = present.nodes.store.footprint(&self.tasks[0]);
            !self.is_held_by(self.nodes.iter().map(|node| self.slots_at_start(node, &task, present)))
        }
    }

    /// How many such tasks a node will hold at the start.
    pub(crate) fn slots_at_start(&self, node: NodeId, task: &Footprint, present: Present<'_>) -> u32 {
        self.room_at_start(node, std::slice::from_ref(task), present).slots(task)
    }

    fn is_held_by(&self, mut slots: impl Iterator<Item = u32>) -> bool {
        let mut sum = 0;
        slots.any(|more| {
            sum += more as usize;
            sum >= self.tasks.len()
        })
    }

    fn footprints(&self, nodes: &Nodes) -> Vec<Footprint> {
        let mut seen: HashSet<*const Needs> = HashSet::default();
        let unlike = self
            .tasks
            .iter()
            .take(if self.spare.is_some() { 1 } else { usize::MAX })
            .filter(|task| seen.insert(task.needs()));
        unlike.map(|task| nodes.store.footprint(task)).collect()
    }

    fn room_at_start(&self, node: NodeId, footprints: &[Footprint], present: Present<'_>) -> NodeRoom {
        let Present { nodes, gangs, claims, now, .. } = present;
        let mut room = nodes.store.pooled_room(node, footprints);
        let promised = claims
            .on(node, ClaimKind::Promise)
            .filter_map(|(claim, task)| Some((gangs.get(claim.owner?)?, task)));
        let running = nodes.store.tasks_on(node).iter().filter_map(|task| Some((gangs.running(task)?, task)));
        let ending = running
            .chain(promised)
            .filter(|(gang, _)| self.outlasts(gang, present) && !nodes.lifted.contains_key(&gang.id));
        let draining = claims
            .on(node, ClaimKind::Drain)
            .filter(|(claim, _)| claim.drain().is_some_and(|drain| drain.overdue > now));
        for task in ending.map(|(_, task)| task).chain(draining.map(|(_, task)| task)) {
            room.give(&nodes.store.placed_footprint(task), task.devices());
        }
        room
    }
}
