//! Whom a gang may reclaim from, by a guarantee or by its share.
//!
//! A *side* is a leaf and its ancestors below the two queues' common one.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use posse_model::Entitlement;
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::config::PoolId;
use smallvec::SmallVec;

use super::reprieve::Loss;
use super::units::Victim;
use crate::api::NoEviction;
use crate::decide::blocked::NoVictims;
use crate::decide::{EvictionRules, Seeker};
use crate::ids::GangId;
use crate::quota::{Accounts, Amounts, Dimension, QueueId};
use crate::trial::Trial;

/// Every task of a Kubernetes cluster asks for one of these, so they say nothing of a gang's size.
const TASK_COUNT: &str = "pods";

/// By what right a taker reclaims from a queue.
#[derive(Clone, Copy, PartialEq)]
enum Right {
    Guarantee,
    Share,
    /// Its only right is to a cluster resource that it is guaranteed, and that the queue has borrowed.
    ClusterResource,
}

/// What the taker's side would be with its ask. It is the same against all givers that share as many ancestors with it.
#[derive(Clone, Copy)]
struct SideStatus {
    /// Whether a guarantee entitles it, whatever the shares are.
    is_covered: bool,
    is_within_share: bool,
}

/// By the length of the side.
type SideStatuses = SmallVec<[Option<SideStatus>; 8]>;

/// Judges each victim by the shares and guarantees.
///
/// It reads the accounts while no gang is lifted, so the taker's own victims count as still running.
pub(super) struct Fairness {
    taker: QueueId,
    entitlement: Entitlement,
    is_minimum: bool,
    /// The taker's wait plus `reserve_after`, in seconds.
    patience: f64,
    ask: Amounts,
    /// The part of the ask that is of cluster resources which are too scarce for it.
    scarce: Amounts,
    rules: EvictionRules,
    /// The leaves that the taker may reclaim from.
    givers: HashMap<QueueId, Right>,
    /// What the victims so far take off each queue.
    given: HashMap<QueueId, Amounts>,
    taken: HashSet<u32>,
}

/// What a gang asks for, in the whole cluster and in the pools that it runs in.
fn resources(trial: &Trial<'_>, gang: GangId) -> Amounts {
    let (record, pools, mut asked) = (&trial.gangs[gang], &trial.nodes.pools, Amounts::default());
    let mut used: SmallVec<[PoolId; 4]> = SmallVec::new();
    if !pools.config.is_empty() {
        let tasks = record.running().chain(trial.claims.promised(gang));
        used.extend(tasks.map(|task| pools.of(Seat::of(task).node)));
    }
    used.sort_unstable();
    used.dedup();
    record
        .lots(|_| true)
        .iter()
        .for_each(|(_, needs, _)| trial.accounts.dimensions.charge(&mut asked, needs.requests(), 1, &used));
    asked
}

impl Fairness {
    pub(super) fn new(trial: &Trial<'_>, seeker: &Seeker<'_>, ask: Amounts, rules: EvictionRules) -> Self {
        Self {
            taker: seeker.payer.queue,
            entitlement: seeker.gang.spec.info.entitlement(),
            is_minimum: !seeker.demand.is_growth,
            patience: (trial.now - seeker.gang.arrived + rules.reserve_after).as_secs_f64(),
            scarce: trial.accounts.scarce_cluster_resources(&ask),
            ask,
            rules,
            givers: HashMap::default(),
            given: HashMap::default(),
            taken: HashSet::default(),
        }
    }

    pub(super) fn ask(&self) -> &Amounts {
        &self.ask
    }

    pub(super) fn has_givers(&self) -> bool {
        !self.givers.is_empty()
    }

    /// The leaves that the taker may reclaim from.
    pub(super) fn givers(&mut self, trial: &mut Trial<'_>, findings: &mut NoVictims) -> Vec<QueueId> {
        if !self.rules.reclaims {
            if trial.accounts.reclaimable_leaves().any(|queue| queue != self.taker) {
                findings.note(NoEviction::ReclaimIsOff);
            }
            return Vec::new();
        }
        trial.divide_shares();
        let mut leaves: Vec<QueueId> =
            trial.accounts.reclaimable_leaves().filter(|queue| *queue != self.taker).collect();
        let accounts = &*trial.accounts;
        // Only a guarantee reaches a leaf that has too much of nothing, and most leaves are such.
        if self.scarce.is_empty()
            && !accounts.ends_covered(&accounts.side(self.taker, QueueId::ROOT), &self.ask)
        {
            leaves.retain(|giver| self.has_too_much(accounts, *giver));
        }
        let mut statuses = SideStatuses::new();
        leaves.retain(|giver| match self.right(trial, *giver, &mut statuses) {
            Ok(right) => {
                self.givers.insert(*giver, right);
                true
            }
            Err(obstacle) => {
                obstacle.into_iter().for_each(|obstacle| findings.note(obstacle));
                false
            }
        });
        leaves
    }

    /// Whether the taker reclaims from a leaf by a guarantee, and that leaf's side has none of its own.
    pub(super) fn is_plain_borrower(&self, accounts: &Accounts, giver: QueueId) -> bool {
        self.givers.get(&giver) == Some(&Right::Guarantee)
            && !accounts.side(giver, self.taker).iter().any(|queue| accounts.has_guarantee(*queue))
    }

    /// The error has no reason if the giver has nothing to give, since that is not worth telling.
    fn right(
        &self,
        trial: &mut Trial<'_>,
        giver: QueueId,
        statuses: &mut SideStatuses,
    ) -> Result<Right, Option<NoEviction>> {
        let right = self.right_to_room(trial, giver, statuses);
        right.or_else(|obstacle| {
            self.owed(&trial.accounts, giver).map(|_| Right::ClusterResource).ok_or(obstacle)
        })
    }

    /// A scarce cluster resource that the taker's side is guaranteed, and that the giver's side still borrows.
    fn owed(&self, accounts: &Accounts, giver: QueueId) -> Option<Dimension> {
        let borrows = |of: &Dimension| {
            let is_above = |queue: &QueueId| accounts.above_guarantee(*queue, *of) > self.given(*queue, *of);
            accounts.side(giver, self.taker).iter().all(is_above)
        };
        let borrowed = self.scarce.iter().map(|(of, _)| of).find(borrows)?;
        accounts.ends_covered(&accounts.side(self.taker, giver), &self.scarce).then_some(borrowed)
    }

    fn holds_what_is_owed(&self, trial: &Trial<'_>, giver: QueueId, gang: GangId) -> bool {
        self.owed(&trial.accounts, giver).is_some_and(|of| resources(trial, gang).get(of) > 0)
    }

    fn given(&self, queue: QueueId, of: Dimension) -> i128 {
        self.given.get(&queue).map_or(0, |given| given.get(of))
    }

    fn side_status(&self, accounts: &Accounts, side: &[QueueId]) -> SideStatus {
        // A guarantee of GPUs gives no right to another queue's licence.
        let owns_the_scarce = self.scarce.is_empty() || accounts.ends_covered(side, &self.scarce);
        let ends_within =
            |queue: &QueueId| self.ask.iter().all(|(of, amount)| accounts.excess(*queue, of) + amount <= 0);
        SideStatus {
            is_covered: self.entitlement == Entitlement::Share
                && owns_the_scarce
                && accounts.ends_covered(side, &self.ask),
            is_within_share: side.iter().all(ends_within),
        }
    }

    fn right_to_room(
        &self,
        trial: &mut Trial<'_>,
        giver: QueueId,
        statuses: &mut SideStatuses,
    ) -> Result<Right, Option<NoEviction>> {
        let accounts = &*trial.accounts;
        let side = accounts.side(self.taker, giver);
        statuses.resize(statuses.len().max(side.len() + 1), None);
        let side_status = *statuses[side.len()].get_or_insert_with(|| self.side_status(accounts, &side));
        if side_status.is_covered {
            return Ok(Right::Guarantee);
        }
        if !self.has_too_much(accounts, giver) {
            return Err(None);
        }
        if self.entitlement == Entitlement::Guarantee {
            return accounts
                .is_guaranteed(&side, &self.ask)
                .then_some(Right::Guarantee)
                .ok_or(Some(NoEviction::AboveShare));
        }
        if !side_status.is_within_share {
            return Err(Some(NoEviction::AboveShare));
        }
        let theirs = accounts.side(giver, self.taker);
        let could_give = |queue: &QueueId| {
            self.ask
                .iter()
                .any(|(of, _)| self.excess(accounts, *queue, of) > 0 && accounts.may_be_main_in(giver, of))
        };
        if !theirs.iter().all(could_give) {
            return Err(Some(NoEviction::WithinShare));
        }
        match (theirs.last(), side.last()) {
            (Some(theirs), Some(own)) if is_put_ahead(trial, *theirs, *own) => {
                Err(Some(NoEviction::QueueComesLater))
            }
            _ => Ok(Right::Share),
        }
    }

    #[inline]
    fn has_too_much(&self, accounts: &Accounts, queue: QueueId) -> bool {
        self.ask.iter().any(|(of, _)| self.excess(accounts, queue, of) > 0)
    }

    /// How much more a queue uses than it may keep from the taker.
    fn excess(&self, accounts: &Accounts, queue: QueueId, dimension: Dimension) -> i128 {
        match self.entitlement {
            Entitlement::Guarantee => accounts.above_guarantee(queue, dimension),
            _ => accounts.excess(queue, dimension),
        }
    }

    /// Whether a gang of another queue may go whole. A guarantee takes any, and a share spares some.
    pub(super) fn may_take_whole(
        &self,
        trial: &Trial<'_>,
        giver: QueueId,
        gang: GangId,
        findings: &mut NoVictims,
    ) -> bool {
        match self.givers.get(&giver) {
            _ if self.is_minimum && self.holds_what_is_owed(trial, giver, gang) => true,
            Some(Right::Guarantee) if self.entitlement == Entitlement::Share => true,
            Some(Right::Share) if self.is_minimum => {
                let sparing = self.sparing(trial, gang);
                if sparing == Some(NoEviction::VictimHadReservation) {
                    findings.note_evictable_from(trial.gangs[gang].safe_until());
                }
                sparing.map(|sparing| findings.note(sparing)).is_none()
            }
            _ => self.is_minimum,
        }
    }

    /// Why a share is not worth a whole gang, if it is not.
    fn sparing(&self, trial: &Trial<'_>, id: GangId) -> Option<NoEviction> {
        let (gang, accounts) = (&trial.gangs[id], &*trial.accounts);
        if gang.safe_until() > trial.now {
            return Some(NoEviction::VictimHadReservation);
        }
        let tasks: SmallVec<[PlacedTask; 2]> =
            gang.running().chain(trial.claims.promised(id)).cloned().collect();
        let held = accounts.dimensions.main(&trial.nodes.cost(&tasks, &accounts.dimensions));
        let is_size = |of: Dimension| accounts.dimensions.name(of).is_none_or(|name| name != TASK_COUNT);
        let common = || held.iter().filter(|(of, _)| is_size(*of) && self.ask.get(*of) > 0);
        common().next()?;
        let lacks = |of| -accounts.excess(self.taker, of) as f64;
        if common().all(|(of, held)| held as f64 > self.rules.reclaim_ratio * lacks(of)) {
            return Some(NoEviction::VictimTooLarge);
        }
        let has_run = (trial.now - gang.started()?.max(gang.checkpoint())).as_secs_f64();
        let is_too_much =
            common().all(|(of, held)| held as f64 * has_run > self.ask.get(of) as f64 * self.patience);
        is_too_much.then_some(NoEviction::TooMuchWork)
    }

    pub(super) fn has_taken(&self, victim: u32) -> bool {
        self.taken.contains(&victim)
    }

    /// Whether tasks of a gang may go next, after the victims so far.
    pub(super) fn may_take(&self, trial: &Trial<'_>, gang: GangId, giver: QueueId) -> bool {
        if giver == self.taker || self.entitlement == Entitlement::Priority {
            return true;
        }
        if self.holds_what_is_owed(trial, giver, gang) {
            return true;
        }
        if self.givers.get(&giver) == Some(&Right::ClusterResource) {
            return false;
        }
        let accounts = &*trial.accounts;
        let main = accounts.dimensions.main(&resources(trial, gang));
        let side = accounts.side(giver, self.taker);
        let given = |queue: &QueueId, of| self.given(*queue, of);
        if side.iter().any(|queue| accounts.is_covered(*queue, &main, |of| -given(queue, of))) {
            return false;
        }
        if self.entitlement == Entitlement::Share && self.givers.get(&giver) == Some(&Right::Guarantee) {
            return true;
        }
        let mut common: SmallVec<[Dimension; 4]> =
            main.iter().map(|(of, _)| of).filter(|of| self.ask.get(*of) > 0).collect();
        // Room in a pool comes back only from those who have too much of that pool.
        let is_in_pool = |of: &Dimension| accounts.dimensions.pool(*of) != PoolId::NONE;
        if common.iter().any(is_in_pool) {
            common.retain(|of| is_in_pool(of));
        }
        side.iter()
            .all(|queue| common.iter().any(|of| self.excess(accounts, *queue, *of) > given(queue, *of)))
    }

    pub(super) fn take(&mut self, trial: &Trial<'_>, at: u32, victim: &Victim) {
        self.taken.insert(at);
        self.give(trial, victim.queue, &victim.tasks, 1);
    }

    pub(super) fn start_over(&mut self) {
        self.given.clear();
        self.taken.clear();
    }

    fn give(&mut self, trial: &Trial<'_>, giver: QueueId, tasks: &[PlacedTask], sign: i128) {
        if giver != self.taker {
            let cost = trial.nodes.cost(tasks, &trial.accounts.dimensions);
            for queue in trial.accounts.path(giver) {
                let given = self.given.entry(queue).or_default();
                cost.iter().for_each(|(of, amount)| given.add(of, amount * sign));
            }
        }
    }

    /// Why these victims could not have been taken one by one, if they could not. It puts them back, last first.
    pub(super) fn objection(mut self, trial: &mut Trial<'_>, losses: &[Loss]) -> Option<NoEviction> {
        if self.entitlement == Entitlement::Priority {
            return None;
        }
        let (mut left, taker): (Vec<(&Loss, Vec<PlacedTask>)>, _) = (Vec::new(), self.taker);
        for loss in losses.iter().filter(|loss| loss.queue != taker) {
            match self.right(trial, loss.queue, &mut SideStatuses::new()) {
                Ok(right) => self.givers.insert(loss.queue, right),
                Err(obstacle) => return obstacle.or(Some(NoEviction::NotEnough)),
            };
            let mut findings = NoVictims::default();
            if loss.is_whole && !self.may_take_whole(trial, loss.queue, loss.gang, &mut findings) {
                return findings.obstacle.or(Some(NoEviction::NoExtras));
            }
            let victims = loss.units.chunks(if loss.is_whole { loss.units.len() } else { 1 });
            left.extend(victims.map(|units| (loss, units.iter().flatten().cloned().collect())));
        }
        left.iter().for_each(|(loss, tasks)| self.give(trial, loss.queue, tasks, 1));
        loop {
            let before = left.len();
            left.retain(|(loss, tasks)| {
                self.give(trial, loss.queue, tasks, -1);
                let could_be_last = self.may_take(trial, loss.gang, loss.queue);
                self.give(trial, loss.queue, tasks, (!could_be_last).into());
                !could_be_last
            });
            if left.len() == before {
                return left.first().map(|_| NoEviction::NotEnough);
            }
        }
    }
}

/// Whether a queue's `priority`, or a queue order that remembers the past, gives it its turn before a sibling.
fn is_put_ahead(trial: &mut Trial<'_>, queue: QueueId, sibling: QueueId) -> bool {
    let Trial { accounts, nodes, plugins, .. } = trial;
    let mut key = |queue: QueueId| {
        let keys = if plugins.kinds.follow_queues.is_empty() {
            SmallVec::new()
        } else {
            accounts.show(queue, None, |contender| plugins.queue_keys(&nodes.store, contender).0)
        };
        let remembered = keys
            .into_iter()
            .zip(&plugins.kinds.queue_orders)
            .filter(|(_, order)| plugins.kinds.follow_queues.contains(**order));
        (Reverse(accounts[queue].settings.priority), remembered.map(|(key, _)| key).collect::<Vec<i64>>())
    };
    key(queue) < key(sibling)
}
