//! Whom a gang may reclaim from. A *side* is a leaf and its ancestors below the two queues' common one.

use foldhash::{HashMap, HashSet};
use posse_model::Entitlement;
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::config::PoolId;
use smallvec::SmallVec;

use super::reprieve::Loss;
use super::units::Victim;
use crate::api::NoEviction;
use crate::decide::EvictionRules;
use crate::decide::blocked::NoVictims;
use crate::ids::GangId;
use crate::quota::{Accounts, Amounts, Dimension, QueueId};
use crate::state::TaskPhase;
use crate::trial::Trial;

/// Every task of a Kubernetes cluster asks for one of these, so they say nothing of a gang's size.
const TASK_COUNT: &str = "pods";

type Side = SmallVec<[QueueId; 4]>;

/// Judges each victim by the shares and guarantees.
///
/// It reads the accounts while nothing is lifted, so the taker's own victims count as still running.
pub(super) struct Fairness {
    taker: QueueId,
    entitlement: Entitlement,
    ask: Amounts,
    rules: EvictionRules,
    /// The queues that the taker is entitled against, each with whether a guarantee covers it.
    givers: HashMap<QueueId, bool>,
    /// What the victims so far take off each queue.
    given: HashMap<QueueId, Amounts>,
    taken: HashSet<u32>,
}

fn side(accounts: &Accounts, queue: QueueId, other: QueueId) -> Side {
    accounts.path(queue).take_while(|queue| !accounts.path(other).any(|shared| shared == *queue)).collect()
}

/// All that a gang asks for, in the whole cluster and in the pools that it runs in.
fn asked(trial: &Trial<'_>, gang: GangId) -> Amounts {
    let (record, pools, mut asked) = (&trial.gangs[gang], &trial.nodes.pools, Amounts::default());
    let mut used: SmallVec<[PoolId; 4]> = SmallVec::new();
    if !pools.config.is_empty() {
        used.extend(record.running().map(|task| pools.of(Seat::of(task).node)));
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
    pub(super) fn new(taker: QueueId, entitlement: Entitlement, ask: Amounts, rules: EvictionRules) -> Self {
        Self {
            taker,
            entitlement,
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

    /// The leaves that the taker is entitled against, and that have too much of something that it asks for.
    pub(super) fn givers(&mut self, trial: &mut Trial<'_>, findings: &mut NoVictims) -> Vec<QueueId> {
        if !self.rules.reclaims {
            return Vec::new();
        }
        trial.divide_shares();
        let accounts = &*trial.accounts;
        let is_above = |queue: &QueueId| {
            self.ask.iter().any(|(dimension, _)| self.excess(accounts, *queue, dimension) > 0)
        };
        let above: Vec<QueueId> =
            accounts.reclaimable_leaves().filter(|queue| *queue != self.taker).filter(is_above).collect();
        let mut givers = Vec::new();
        for queue in above {
            match self.entitlement(accounts, queue) {
                Some(is_covered) => {
                    givers.extend(self.givers.insert(queue, is_covered).is_none().then_some(queue))
                }
                None => findings.note(NoEviction::AboveShare),
            }
        }
        givers
    }

    /// How much more a queue uses than it may keep from the taker.
    fn excess(&self, accounts: &Accounts, queue: QueueId, dimension: Dimension) -> i128 {
        match self.entitlement {
            Entitlement::Guarantee => accounts.above_guarantee(queue, dimension),
            _ => accounts.excess(queue, dimension),
        }
    }

    /// Whether the taker's side would end covered, or else `None` unless it would end within its share.
    fn entitlement(&self, accounts: &Accounts, giver: QueueId) -> Option<bool> {
        let side = side(accounts, self.taker, giver);
        if self.entitlement == Entitlement::Guarantee {
            return accounts.is_guaranteed(&side, &self.ask).then_some(true);
        }
        let is_covered =
            side.iter().any(|queue| accounts.is_covered(*queue, &self.ask, |of| self.ask.get(of)));
        let is_within =
            |queue: &QueueId| self.ask.iter().all(|(of, amount)| accounts.excess(*queue, of) + amount <= 0);
        (is_covered || side.iter().all(is_within)).then_some(is_covered)
    }

    /// Whether evicting a gang whole would be out of all proportion to what the taker asks for.
    pub(super) fn is_too_large(
        &self,
        trial: &Trial<'_>,
        queue: QueueId,
        gang: GangId,
        findings: &mut NoVictims,
    ) -> bool {
        if self.givers.get(&queue) != Some(&false) {
            return false;
        }
        let mut held = Amounts::default();
        for (_, needs, tasks) in trial.gangs[gang].lots(|phase| phase == TaskPhase::Running) {
            trial.accounts.dimensions.charge(&mut held, needs.requests(), tasks, &[]);
        }
        let is_size = |(of, _): &(Dimension, i128)| {
            trial.accounts.dimensions.name(*of).is_none_or(|name| name != TASK_COUNT)
        };
        let mut common = held
            .iter()
            .filter(is_size)
            .map(|(of, held)| (held, self.ask.get(of)))
            .filter(|(_, asked)| *asked > 0)
            .peekable();
        let is_too_large = common.peek().is_some()
            && common.all(|(held, asked)| held as f64 > self.rules.reclaim_ratio * asked as f64);
        if is_too_large {
            findings.note(NoEviction::VictimTooLarge);
        }
        is_too_large
    }

    pub(super) fn has_taken(&self, victim: u32) -> bool {
        self.taken.contains(&victim)
    }

    pub(super) fn may_take(&self, trial: &Trial<'_>, gang: GangId, giver: QueueId) -> bool {
        if giver == self.taker || self.entitlement == Entitlement::Priority {
            return true;
        }
        let (accounts, asked) = (&*trial.accounts, asked(trial, gang));
        let mut common: SmallVec<[Dimension; 4]> =
            asked.iter().map(|(of, _)| of).filter(|of| self.ask.get(*of) > 0).collect();
        // Room in a pool comes back only from those who have too much of that pool.
        let is_pooled = |of: &Dimension| accounts.dimensions.pool(*of) != PoolId::NONE;
        if common.iter().any(is_pooled) {
            common.retain(|of| is_pooled(of));
        }
        side(accounts, giver, self.taker).into_iter().all(|queue| {
            let given = |of| self.given.get(&queue).map_or(0, |given| given.get(of));
            common.iter().any(|of| self.excess(accounts, queue, *of) > given(*of))
                && !accounts.is_covered(queue, &asked, |of| -given(of))
        })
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
    pub(super) fn objection(mut self, trial: &Trial<'_>, losses: &[Loss]) -> Option<NoEviction> {
        if self.entitlement == Entitlement::Priority {
            return None;
        }
        let (mut left, taker): (Vec<(&Loss, Vec<PlacedTask>)>, _) = (Vec::new(), self.taker);
        for loss in losses.iter().filter(|loss| loss.queue != taker) {
            let Some(is_covered) = self.entitlement(&trial.accounts, loss.queue) else {
                return Some(NoEviction::AboveShare);
            };
            self.givers.insert(loss.queue, is_covered);
            if loss.is_whole && self.is_too_large(trial, loss.queue, loss.gang, &mut NoVictims::default()) {
                return Some(NoEviction::VictimTooLarge);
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
