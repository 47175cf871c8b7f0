//! Room and quota that are spoken for, but not in use by a running gang.

use std::collections::BTreeSet;

use foldhash::HashMap;
use posse_model::cluster::{PlacedTask, PlacementId, Seat};
use posse_model::{NodeId, NodeSet, Time};
use slotmap::SlotMap;
use smallvec::SmallVec;

use super::{Eviction, GangRecord, Reservation};
use crate::api::change::NEVER;
use crate::ids::{ClaimId, GangId};

pub(crate) struct Claim {
    /// `None` for a foreign task that drains.
    pub(crate) owner: Option<GangId>,
    /// The owner's place in the order of submission. Of claims that end together, the earlier gang's ends first.
    sequence: u64,
    /// The room that it holds now. These tasks are on their nodes.
    pub(crate) tasks: Vec<PlacedTask>,
    /// When it ends by itself, if it does.
    pub(crate) until: Option<Time>,
    pub(crate) terms: Terms,
}

/// What a claim is for, and what it waits for.
pub(crate) enum Terms {
    /// An admitted gang holds the quota that it stated, until its tasks come.
    Booking,
    /// A placement holds its room and quota until plugins have agreed to it, and then until its victims have gone.
    Promise(Promise),
    /// A taker waits for so many victims of its own to be released, and then for its room to be free. The wait for its
    /// own outlasts its promise, so that it evicts no others.
    Takeover { placement: PlacementId, victims: u32 },
    /// Tasks that have left their gang hold their room until the host releases them.
    Drain(Drain),
    /// A gang that has lost part of its minimum keeps the rest while it is repaired. Its time may be
    /// extended for the victims that have gone for it.
    Repair { is_extended: bool },
    /// A gang waits for its retry, and may keep the room of its failed tasks meanwhile.
    BackOff,
    /// A gang may run until its time limit.
    TimeLimit,
    /// A gang that has waited long counts on room that others will leave.
    Reservation(Box<Reservation>),
}

pub(crate) struct Promise {
    /// The evictions that still wait for the plugins.
    pub(super) evictions: Vec<Eviction>,
    /// When the tasks that drained already, and whose room it may count on, will be overdue.
    pub(super) drains_by: Option<Time>,
    /// Whether its gang or its nodes have changed since, so that the gang has to be searched for again.
    pub(super) is_unsettled: bool,
    /// The position in the journal of tasks when it was made.
    pub(super) made_at: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Drain {
    /// Whether the host is stopping the tasks for reasons of its own. Otherwise they were evicted.
    pub(crate) is_stopped: bool,
    /// From this time on, nobody counts on a release.
    pub(crate) overdue: Time,
    /// The gang that they were evicted for, with its takeover. That may have ended.
    pub(crate) taker: Option<(GangId, ClaimId)>,
}

/// [`Terms`] without their details. A gang has at most one claim of each kind, but for drains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ClaimKind {
    Booking,
    Promise,
    Repair,
    Takeover,
    Drain,
    BackOff,
    TimeLimit,
    Reservation,
}

const KINDS: usize = ClaimKind::Reservation as usize + 1;

/// A taker's wait for its victims.
#[derive(Clone, Copy)]
pub(crate) struct VictimWait {
    pub(crate) claim: ClaimId,
    pub(crate) placement: PlacementId,
    pub(crate) victims: u32,
    pub(crate) until: Time,
}

impl Claim {
    pub(super) fn new(owner: Option<&GangRecord>, terms: Terms, until: Option<Time>) -> Self {
        let sequence = owner.map_or(0, |gang| gang.sequence);
        Self { owner: owner.map(|gang| gang.id), sequence, tasks: Vec::new(), until, terms }
    }

    pub(super) fn holding(self, tasks: Vec<PlacedTask>) -> Self {
        Self { tasks, ..self }
    }

    pub(crate) fn kind(&self) -> ClaimKind {
        match self.terms {
            Terms::Booking => ClaimKind::Booking,
            Terms::Promise(_) => ClaimKind::Promise,
            Terms::Takeover { .. } => ClaimKind::Takeover,
            Terms::Drain(_) => ClaimKind::Drain,
            Terms::Repair { .. } => ClaimKind::Repair,
            Terms::BackOff => ClaimKind::BackOff,
            Terms::TimeLimit => ClaimKind::TimeLimit,
            Terms::Reservation(_) => ClaimKind::Reservation,
        }
    }

    pub(crate) fn drain(&self) -> Option<Drain> {
        if let Terms::Drain(drain) = self.terms { Some(drain) } else { None }
    }

    fn reservation(&self) -> Option<&Reservation> {
        if let Terms::Reservation(reservation) = &self.terms { Some(reservation) } else { None }
    }

    fn end(&self, id: ClaimId) -> (Time, u64, ClaimId) {
        (self.until.unwrap_or(NEVER), self.sequence, id)
    }
}

/// Every claim, by owner, by node and by end. The callers put the tasks on the nodes and charge the queues.
#[derive(Default)]
pub(crate) struct Claims {
    claims: SlotMap<ClaimId, Claim>,
    /// Oldest first.
    by_owner: HashMap<(GangId, ClaimKind), SmallVec<[ClaimId; 2]>>,
    by_node: HashMap<NodeId, Vec<(ClaimId, PlacedTask)>>,
    /// For each kind.
    by_end: [BTreeSet<(Time, u64, ClaimId)>; KINDS],
}

impl std::ops::Index<ClaimId> for Claims {
    type Output = Claim;
    #[inline]
    fn index(&self, id: ClaimId) -> &Claim {
        &self.claims[id]
    }
}

impl Claims {
    pub(super) fn add(&mut self, claim: Claim) -> ClaimId {
        let id = self.claims.insert(claim);
        let claim = &self.claims[id];
        if let Some(owner) = claim.owner {
            self.by_owner.entry((owner, claim.kind())).or_default().push(id);
        }
        for task in &claim.tasks {
            self.by_node.entry(Seat::of(task).node).or_default().push((id, task.clone()));
        }
        self.by_end[claim.kind() as usize].insert(claim.end(id));
        id
    }

    pub(super) fn remove(&mut self, id: ClaimId) -> Option<Claim> {
        let claim = self.claims.remove(id)?;
        if let Some(key) = claim.owner.map(|owner| (owner, claim.kind()))
            && let Some(owned) = self.by_owner.get_mut(&key)
        {
            owned.iter().rposition(|other| *other == id).map(|at| owned.remove(at));
            if owned.is_empty() {
                self.by_owner.remove(&key);
            }
        }
        self.unlist(&claim.tasks);
        self.by_end[claim.kind() as usize].remove(&claim.end(id));
        Some(claim)
    }

    /// Removes a gang's claim of one kind, if it has one.
    #[inline]
    pub(super) fn remove_of(&mut self, gang: GangId, kind: ClaimKind) -> Option<Claim> {
        self.remove(self.find(gang, kind)?)
    }

    /// Takes some tasks out of a claim. With its last task the claim ends.
    pub(super) fn take_tasks(
        &mut self,
        id: ClaimId,
        is_taken: impl Fn(&PlacedTask) -> bool,
    ) -> Vec<PlacedTask> {
        let tasks: Vec<PlacedTask> = self.claims[id].tasks.extract_if(.., |task| is_taken(task)).collect();
        self.unlist(&tasks);
        if self.claims[id].tasks.is_empty() {
            self.remove(id);
        }
        tasks
    }

    pub(super) fn set_end(&mut self, id: ClaimId, until: impl Into<Option<Time>>) {
        let claim = &mut self.claims[id];
        let ends = &mut self.by_end[claim.kind() as usize];
        ends.remove(&claim.end(id));
        claim.until = until.into();
        ends.insert(claim.end(id));
    }

    /// The details may be changed through this, but not the kind.
    pub(super) fn terms_mut(&mut self, id: ClaimId) -> Option<&mut Terms> {
        self.claims.get_mut(id).map(|claim| &mut claim.terms)
    }

    pub(crate) fn contains(&self, id: ClaimId) -> bool {
        self.claims.contains_key(id)
    }

    /// A gang's claims of one kind, oldest first.
    #[inline]
    pub(crate) fn of(&self, gang: GangId, kind: ClaimKind) -> &[ClaimId] {
        self.by_owner.get(&(gang, kind)).map_or(&[], |owned| owned)
    }

    #[inline]
    pub(crate) fn find(&self, gang: GangId, kind: ClaimKind) -> Option<ClaimId> {
        self.of(gang, kind).first().copied()
    }

    #[inline]
    pub(crate) fn has(&self, gang: GangId, kind: ClaimKind) -> bool {
        self.find(gang, kind).is_some()
    }

    /// Every claim of one kind, the first to end first.
    pub(crate) fn all(&self, kind: ClaimKind) -> impl Iterator<Item = &Claim> {
        self.by_end[kind as usize].iter().map(|(.., id)| &self.claims[*id])
    }

    /// The tasks on a node that claims of one kind hold, each with its claim.
    pub(crate) fn on(&self, node: NodeId, kind: ClaimKind) -> impl Iterator<Item = (&Claim, &PlacedTask)> {
        let held = self.by_node.get(&node).into_iter().flatten();
        held.map(|(id, task)| (&self.claims[*id], task)).filter(move |(claim, _)| claim.kind() == kind)
    }

    /// The gangs that hold room on a node by claims of one kind, in the order of submission.
    pub(super) fn owners_on(&self, node: NodeId, kind: ClaimKind) -> Vec<GangId> {
        let owners: BTreeSet<(u64, GangId)> =
            self.on(node, kind).filter_map(|(claim, _)| Some((claim.sequence, claim.owner?))).collect();
        owners.into_iter().map(|(_, owner)| owner).collect()
    }

    /// The claim of one kind that will be the first to end by itself, and when.
    #[inline]
    pub(crate) fn next_end(&self, kind: ClaimKind) -> Option<(Time, ClaimId)> {
        let (_, _, id) = self.by_end[kind as usize].first()?;
        Some((self.claims[*id].until?, *id))
    }

    /// The tasks that a gang has been promised.
    #[inline]
    pub(crate) fn promised(&self, gang: GangId) -> &[PlacedTask] {
        self.find(gang, ClaimKind::Promise).map_or(&[], |id| &self.claims[id].tasks)
    }

    /// A gang's tasks that drain, in the order in which they left it.
    pub(crate) fn draining(&self, gang: GangId) -> impl Iterator<Item = &PlacedTask> {
        self.of(gang, ClaimKind::Drain).iter().flat_map(|id| &self.claims[*id].tasks)
    }

    /// Whether some of those were evicted.
    #[inline]
    pub(crate) fn drains_evicted(&self, gang: GangId) -> bool {
        let mut drains = self.of(gang, ClaimKind::Drain).iter().filter_map(|id| self.claims[*id].drain());
        drains.any(|drain| !drain.is_stopped)
    }

    /// The draining tasks that are not overdue, in a fixed order, and when the last will be.
    pub(crate) fn leaving(&self, now: Time) -> Option<(Vec<PlacedTask>, Time)> {
        let (mut tasks, mut last) = (Vec::new(), None);
        for claim in self.all(ClaimKind::Drain) {
            if let Some(drain) = claim.drain().filter(|drain| drain.overdue > now) {
                tasks.extend_from_slice(&claim.tasks);
                last = last.max(Some(drain.overdue));
            }
        }
        Some((tasks, last?))
    }

    /// Whether a node has draining tasks whose release is overdue.
    pub(crate) fn is_overdue_on(&self, node: NodeId, now: Time) -> bool {
        self.on(node, ClaimKind::Drain)
            .filter_map(|(claim, _)| claim.drain())
            .any(|drain| drain.overdue <= now)
    }

    /// Whether any draining task is not overdue.
    pub(crate) fn has_leaving(&self, now: Time) -> bool {
        self.all(ClaimKind::Drain).filter_map(Claim::drain).any(|drain| drain.overdue > now)
    }

    #[inline]
    pub(crate) fn victim_wait(&self, gang: GangId) -> Option<VictimWait> {
        let claim = self.find(gang, ClaimKind::Takeover)?;
        let Terms::Takeover { placement, victims } = self.claims[claim].terms else { return None };
        Some(VictimWait { claim, placement, victims, until: self.claims[claim].until? })
    }

    /// The same, unless the promise that the victims went for has ended.
    #[inline]
    pub(crate) fn promised_wait(&self, gang: GangId) -> Option<VictimWait> {
        let wait = self.victim_wait(gang)?;
        (self.promised(gang).first()?.placement() == wait.placement).then_some(wait)
    }

    /// The draining tasks that a takeover waits for.
    pub(crate) fn victims_of(&self, takeover: ClaimId) -> Vec<PlacedTask> {
        let is_awaited = |claim: &&Claim| {
            claim.drain().and_then(|drain| drain.taker).is_some_and(|(_, of)| of == takeover)
        };
        self.all(ClaimKind::Drain).filter(is_awaited).flat_map(|claim| &claim.tasks).cloned().collect()
    }

    /// The draining tasks that a taker waits for: its own victims, or else those on the nodes that it was promised.
    pub(crate) fn awaited_by(&self, gang: GangId, wait: VictimWait) -> Vec<PlacedTask> {
        if wait.victims > 0 {
            return self.victims_of(wait.claim);
        }
        let nodes: NodeSet = self.promised(gang).iter().map(|task| Seat::of(task).node).collect();
        nodes.iter().flat_map(|node| self.on(node, ClaimKind::Drain)).map(|(_, task)| task.clone()).collect()
    }

    /// The gangs that have been promised room and wait for it.
    pub(crate) fn takers(&self) -> impl Iterator<Item = GangId> {
        self.all(ClaimKind::Takeover)
            .filter_map(|claim| claim.owner)
            .filter(|gang| self.promised_wait(*gang).is_some())
    }

    /// Whether neither a gang nor its nodes have changed since it was promised its room.
    pub(crate) fn is_promise_current(&self, gang: GangId) -> bool {
        let terms = self.find(gang, ClaimKind::Promise).map(|id| &self.claims[id].terms);
        matches!(terms, Some(Terms::Promise(promise)) if !promise.is_unsettled)
    }

    /// How many of a gang's takeovers have victims that are overdue.
    pub(crate) fn overdue_takeovers(&self, gang: GangId, now: Time) -> usize {
        let overdue =
            self.all(ClaimKind::Drain).filter_map(Claim::drain).filter(|drain| drain.overdue <= now);
        overdue
            .filter_map(|drain| drain.taker)
            .filter(|(taker, _)| *taker == gang)
            .collect::<BTreeSet<_>>()
            .len()
    }

    /// When a gang that runs below its minimum will be evicted.
    #[inline]
    pub(crate) fn repair_by(&self, gang: GangId) -> Option<Time> {
        self.claims[self.find(gang, ClaimKind::Repair)?].until
    }

    /// The tasks on a node that have left their gang, and still hold their room.
    pub(crate) fn left_on(&self, node: NodeId) -> impl Iterator<Item = &PlacedTask> {
        self.on(node, ClaimKind::Drain).chain(self.on(node, ClaimKind::BackOff)).map(|(_, task)| task)
    }

    #[inline]
    pub(crate) fn has_reservations(&self) -> bool {
        self.reservation_count() > 0
    }

    #[inline]
    pub(crate) fn reservation_count(&self) -> usize {
        self.by_end[ClaimKind::Reservation as usize].len()
    }

    /// Each with its gang.
    pub(crate) fn reservations(&self) -> impl Iterator<Item = (GangId, &Reservation)> {
        self.all(ClaimKind::Reservation).filter_map(|claim| Some((claim.owner?, claim.reservation()?)))
    }

    #[inline]
    pub(crate) fn reservation(&self, gang: GangId) -> Option<&Reservation> {
        self.claims[self.has_reservations().then(|| self.find(gang, ClaimKind::Reservation))??].reservation()
    }

    #[inline]
    pub(crate) fn reservation_mut(&mut self, gang: GangId) -> Option<&mut Reservation> {
        let claim = self.has_reservations().then(|| self.find(gang, ClaimKind::Reservation))??;
        if let Terms::Reservation(reservation) = &mut self.claims[claim].terms {
            Some(reservation)
        } else {
            None
        }
    }

    #[inline]
    pub(crate) fn edit_reservations(&mut self, mut edit: impl FnMut(GangId, &mut Reservation)) {
        for (.., id) in &self.by_end[ClaimKind::Reservation as usize] {
            if let Claim { owner: Some(owner), terms: Terms::Reservation(reservation), .. } =
                &mut self.claims[*id]
            {
                edit(*owner, reservation);
            }
        }
    }

    #[cfg(debug_assertions)]
    pub(super) fn check_indexes(&self) {
        for (id, claim) in &self.claims {
            assert!(
                self.by_end[claim.kind() as usize].contains(&claim.end(id)),
                "a claim's end is not listed"
            );
            assert!(
                claim.owner.is_none_or(|owner| self.of(owner, claim.kind()).contains(&id)),
                "a claim is not owned"
            );
        }
        assert_eq!(self.by_end.iter().map(BTreeSet::len).sum::<usize>(), self.claims.len());
        let owned = self.claims.values().filter(|claim| claim.owner.is_some()).count();
        assert_eq!(self.by_owner.values().map(SmallVec::len).sum::<usize>(), owned);
        let held: usize = self.claims.values().map(|claim| claim.tasks.len()).sum();
        assert_eq!(self.by_node.values().flatten().filter(|(id, _)| self.contains(*id)).count(), held);
    }

    /// Takes tasks out of `by_node`. The last goes first, since the newest is found soonest.
    fn unlist(&mut self, tasks: &[PlacedTask]) {
        for task in tasks.iter().rev() {
            let node = Seat::of(task).node;
            let held = self.by_node.entry(node).or_default();
            let at = held.iter().rposition(|(_, other)| other.is(task));
            debug_assert!(at.is_some(), "{task:?} is not listed on its node");
            at.map(|at| held.swap_remove(at));
            if held.is_empty() {
                self.by_node.remove(&node);
            }
        }
    }
}
