//! Explanations and dry runs: the deciders that a turn runs, with no commit.
//!
//! An [`Inquiry`] has only a trial, so it cannot change the record.

mod fit;
mod never;

use foldhash::HashMap;
use posse_model::cluster::PlacementId;
use posse_model::{Name, Time};
use posse_plugin::host::Purpose;

use crate::api::{Explanation, NoEviction, Outcome, Reason};
use crate::decide::{
    Blocked, Precedence, Refusals, Rules, Seeker, due_for_maintenance, idle, timeline, victims,
};
use crate::ids::GangId;
use crate::index::{Freshness, Readiness, ShapeId};
use crate::plugins::PluginId;
use crate::queue::TaskRanks;
use crate::quota::Payer;
use crate::search::Request;
use crate::search::demand::{Demand, Picks, demand_of};
use crate::state::{ClaimKind, GangRecord, charges};
use crate::trial::Trial;
pub use fit::Fit;
use never::EmptyCluster;

/// Gangs that are equal in this have the same outcome.
type Likeness = (Demand, Vec<Name>, Option<Payer>, Option<Time>);

/// A gang to explain, with what the line knows of it. For a dry run it is in no record.
#[derive(Clone, Copy)]
pub(crate) struct Examinee<'a> {
    pub(crate) gang: &'a GangRecord,
    pub(crate) ranks: Option<&'a TaskRanks>,
    pub(crate) refusals: Option<&'a Refusals>,
}

/// One pass over a host's question.
pub(crate) struct Inquiry<'a> {
    pub(crate) trial: Trial<'a>,
    rules: Rules,
    freshness: Freshness,
    /// Whether to go beyond the short reason: to the table of domains, the victims and the expected start.
    pub(crate) is_in_full: bool,
    /// Whether verdicts are on their way, so that the question should be asked again when they have come.
    pub(crate) must_wait: bool,
    /// The shapes that it has asked about.
    pub(crate) shapes: Vec<ShapeId>,
    /// Gangs with equal demands, role names and limits have equal reasons, unless their ends meet other maintenance windows.
    known: HashMap<Likeness, Outcome>,
    /// Made when the first gang needs it.
    empty: Option<EmptyCluster>,
    /// By demand and role names.
    nevers: HashMap<(Demand, Vec<Name>), Option<Reason>>,
}

impl<'a> Inquiry<'a> {
    pub(crate) fn new(trial: Trial<'a>, rules: Rules, freshness: Freshness, is_in_full: bool) -> Self {
        Self {
            trial,
            rules,
            freshness,
            is_in_full,
            must_wait: false,
            shapes: Vec::new(),
            known: HashMap::default(),
            empty: None,
            nevers: HashMap::default(),
        }
    }

    /// What a turn would do for the gang now, if there were no reservation.
    pub(crate) fn examine(&mut self, examinee: Examinee<'_>) -> Explanation {
        let Examinee { gang, ranks, refusals } = examinee;
        let (mut demand, picks) = match demand_of(&mut self.trial, gang, ranks, Purpose::Allocation) {
            Ok(found) => found,
            Err(reason) => return Explanation::waits(reason),
        };
        demand.owner = refusals.map(|_| gang.id);
        let Some(payer) = self.trial.accounts.payer(&gang.spec.info, !gang.is_running()) else {
            // Only a dry run whose queue has been removed since it was asked for gets here.
            return Explanation::waits(Reason::Paused);
        };
        let is_limited =
            self.trial.accounts.is_limited(&payer) && !self.trial.claims.has(gang.id, ClaimKind::Booking);
        let roles = gang.spec.roles.iter().map(|role| role.name.clone()).collect();
        let last_window = |end| self.trial.nodes.maintenance.last_start_before(end);
        let key = (
            demand,
            roles,
            is_limited.then(|| payer.clone()),
            gang.expected_end(self.trial.now).and_then(last_window),
        );
        if let Some(outcome) = self.known.get(&key) {
            return Explanation::of(outcome.clone());
        }
        let (demand, placement) = (&key.0, PlacementId(0));
        self.shapes.extend(demand.parts.iter().map(|part| part.shape));
        let explanation = match demand.gather_verdicts(&mut self.trial, self.freshness) {
            Readiness::Waiting(plugin) => {
                self.wait_for(plugin);
                self.blame(plugin)
            }
            Readiness::Failed(plugin, verdicts) => {
                let failure = verdicts.and_then(|id| self.trial.shapes.cache[id].failure(self.trial.now));
                Explanation::waits(self.trial.plugins.reason(plugin, failure))
            }
            // The answer will be thrown away, so the search is not worth its time.
            _ if self.must_wait => Explanation::waits(Reason::Queued),
            Readiness::Ready | Readiness::ReadyInPart => {
                let seeker = Seeker {
                    gang,
                    payer: &payer,
                    demand,
                    picks: &picks,
                    refusals,
                    placement,
                    precedence: Precedence::Ignored,
                };
                self.decide(seeker, ranks)
            }
        };
        self.known.insert(key, explanation.outcome.clone());
        explanation
    }

    /// Why a gang that has no running tasks would not fit even an empty cluster, if it would not.
    pub(crate) fn never(&mut self, gang: &GangRecord) -> Option<Reason> {
        if gang.is_running() {
            return None;
        }
        // Its tasks that drain would have gone from an empty cluster.
        let is_draining = self.trial.claims.has(gang.id, ClaimKind::Drain);
        let anew =
            is_draining.then(|| GangRecord::new(GangId::default(), gang.spec.clone(), 0, gang.arrived));
        let (demand, picks) =
            demand_of(&mut self.trial, anew.as_ref().unwrap_or(gang), None, Purpose::Allocation).ok()?;
        self.never_for(gang, demand, &picks)
    }

    fn never_for(&mut self, gang: &GangRecord, demand: Demand, picks: &Picks) -> Option<Reason> {
        let accounts = &*self.trial.accounts;
        if accounts.dimensions.has_cluster_resources()
            && let Some(payer) = accounts.payer(&gang.spec.info, true)
            && let Some(reason) =
                accounts.beyond_count(&payer, &demand.least(self.trial.shapes, &accounts.dimensions))
        {
            return Some(reason);
        }
        let key = (demand, gang.spec.roles.iter().map(|role| role.name.clone()).collect());
        if let Some(known) = self.nevers.get(&key) {
            return known.clone();
        }
        self.shapes.extend(key.0.parts.iter().map(|part| part.shape));
        let reason = match key.0.gather_verdicts(&mut self.trial, self.freshness) {
            Readiness::Ready => {
                let empty = self.empty.get_or_insert_with(|| EmptyCluster::like(&self.trial.nodes));
                let request = Request {
                    spec: &gang.spec,
                    demand: &key.0,
                    picks,
                    placement: PlacementId(0),
                    excluded: &[],
                };
                empty.obstacle(&mut self.trial, request)
            }
            Readiness::Waiting(plugin) => {
                self.wait_for(plugin);
                None
            }
            Readiness::ReadyInPart | Readiness::Failed(..) => None,
        };
        self.nevers.insert(key, reason.clone());
        reason
    }

    fn decide(&mut self, seeker: Seeker<'_>, ranks: Option<&TaskRanks>) -> Explanation {
        let mut trial = self.trial.nested();
        let mut decided = idle::place(&mut trial, seeker, u32::MAX);
        // With those nodes hidden, the search says what the others lack.
        if let (Err(Blocked::Maintenance), Some(due)) = (&decided, due_for_maintenance(&trial, seeker.gang)) {
            trial.hide_all(&due.nodes);
            decided = idle::place(&mut trial, seeker, u32::MAX);
        }

        let found = match &decided {
            Ok(placement) => Ok(placement.tasks.clone()),
            Err(Blocked::Shortage(shortage)) => Err(&**shortage),
            Err(Blocked::BrokenPlugin(plugin)) => {
                return Explanation::waits(trial.plugins.reason(*plugin, None));
            }
            // Idle room meets no other obstacle while no reservation is in force.
            Err(_) => return Explanation::waits(Reason::Queued),
        };
        let (mut explanation, broken) =
            idle::limited_search(&mut trial, seeker).explain(found, self.is_in_full);
        drop(trial);
        if let Some(plugin) = broken {
            return self.blame(plugin);
        }
        if decided.is_ok() {
            return explanation;
        }
        if !seeker.gang.is_running()
            && let Some(never) = self.never_for(seeker.gang, seeker.demand.clone(), seeker.picks)
        {
            return Explanation { outcome: Outcome::Waits(never), ..explanation };
        }
        if !self.is_in_full {
            return explanation;
        }
        self.add_victims(seeker, &mut explanation);
        if matches!(explanation.outcome, Outcome::Waits(_)) && self.trial.gangs.get(seeker.gang.id).is_none()
        {
            self.add_start(seeker, ranks, &mut explanation);
        }
        explanation
    }

    /// Adds whom a gang that finds no idle room would evict, or why it may not.
    fn add_victims(&mut self, seeker: Seeker<'_>, explanation: &mut Explanation) {
        let (gang, rules, mut trial) = (seeker.gang, self.rules.eviction, self.trial.nested());
        if trial.gangs.get(gang.id).is_none() {
            // The gang of a dry run would raise its queue's share by arriving.
            trial.want(seeker.payer.queue, charges::wants(gang, &trial.nodes, &trial.accounts));
        }
        let decided = victims::place(&mut trial, seeker, (rules, self.freshness), false);
        drop(trial);
        match decided {
            Ok(placement) => {
                explanation.victims = placement.victims();
                explanation.outcome = Outcome::Evicts(placement.tasks);
            }
            // Nothing is left to evict because it has evicted all that was in its way.
            Err(Blocked::NoVictims(findings))
                if findings.obstacle == Some(NoEviction::NoVictims)
                    && self.trial.claims.overdue_takeovers(gang.id, self.trial.now) > 0 =>
            {
                explanation.no_eviction = Some(NoEviction::Draining)
            }
            Err(Blocked::NoVictims(findings)) => explanation.no_eviction = findings.obstacle,
            Err(Blocked::Unanswered(plugin)) => self.wait_for(plugin),
            Err(_) => {}
        }
    }

    /// Adds when there should be room for the gang of a dry run. A submitted one gets its start from a forecast.
    fn add_start(&mut self, seeker: Seeker<'_>, ranks: Option<&TaskRanks>, explanation: &mut Explanation) {
        let constraints = timeline::Constraints { respected: &[], hold: None };
        match timeline::reserve(
            &mut self.trial,
            (seeker.gang, ranks, seeker.refusals),
            constraints,
            self.freshness,
        ) {
            Ok(reservation) => explanation.expected_start = reservation.time(),
            Err(Blocked::Unanswered(plugin)) => self.wait_for(plugin),
            Err(_) => {}
        }
    }

    fn wait_for(&mut self, plugin: PluginId) {
        self.must_wait |= self.trial.plugins.is_worth_waiting_for(plugin, self.trial.now);
    }

    fn blame(&self, plugin: PluginId) -> Explanation {
        Explanation::waits(self.trial.plugins.reason(plugin, None))
    }
}
