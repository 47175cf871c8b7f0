//! Chooses one gang's victims: pool by pool, and in each the domains that look cheapest.

use std::borrow::Cow;

use foldhash::HashSet;
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::{Entitlement, NodeSet, Time};

use super::candidates::{Candidate, Eligibility, guard_refusal};
use super::fairness::Fairness;
use super::reprieve::{self, Loss};
use super::survey::{self, Shortlist};
use super::units::Victim;
use super::usable_nodes::main_part;
use super::{Clearing, Cost, Lifting, Suspects, Victims, doubts};
use crate::api::{EvictionCause, NoEviction};
use crate::decide::blocked::NoVictims;
use crate::decide::{EvictionRules, Seeker};
use crate::ids::GangId;
use crate::quota::{Amounts, Breach, IdleRoom};
use crate::search::demand::{Demand, Part};
use crate::search::limits::LimitedSearch;
use crate::state::{Doubt, Eviction};
use crate::trial::Trial;

/// How many of the domains that look cheapest are tried for real.
const DOMAINS_TRIED: usize = 3;

/// How often a domain is cleared again, without a node on which a share or a budget ran out half-way.
const CLEARINGS_RETRIED: usize = 4;

/// Tasks, with the victims that they need.
pub(super) struct Proposal {
    pub(super) tasks: Vec<PlacedTask>,
    pub(super) evictions: Vec<Eviction>,
    pub(super) doubts: Vec<Doubt>,
    cost: Cost,
}

pub(super) struct VictimSearch<'a> {
    pub(super) trial: Trial<'a>,
    seeker: Seeker<'a>,
    rules: EvictionRules,
    /// Gangs whose evictions have led to the taker's. Reclaiming from them would close a cycle.
    spared: HashSet<GangId>,
    pub(super) findings: NoVictims,
    /// Whether a guard has refused a victim for the sake of others that were chosen.
    has_met_budget: bool,
    /// Whether a search that fails should find out if its victims would free enough quota.
    pub(super) asks_admission: bool,
}

impl<'a> VictimSearch<'a> {
    pub(super) fn new(trial: &'a mut Trial<'_>, seeker: Seeker<'a>, rules: EvictionRules) -> Self {
        let spared = trial.chains.behind(seeker.gang.id);
        Self {
            trial: trial.nested(),
            seeker,
            rules,
            spared,
            findings: NoVictims::default(),
            has_met_budget: false,
            asks_admission: false,
        }
    }

    /// `drains_by` is set if the trial has ended some drains.
    pub(super) fn run(&mut self, drains_by: Option<Time>) -> Option<Proposal> {
        if drains_by.is_some()
            && let Ok(tasks) =
                LimitedSearch::new(&mut self.trial, self.seeker.request(), Some(self.seeker.payer)).run()
        {
            if !self.seeker.demand.is_growth {
                return Some(Proposal {
                    tasks,
                    evictions: Vec::new(),
                    doubts: Vec::new(),
                    cost: Cost::default(),
                });
            }
            // Extra replicas are promised no such room, since a minimum may need it.
            (self.findings.obstacle, self.findings.drains_by) = (Some(NoEviction::Draining), drains_by);
            return None;
        }
        if let Some(obstacle) = self.ban() {
            self.findings.note(obstacle);
            self.findings.could_afford = self.asks_admission && self.could_afford();
            return None;
        }
        let demand = self.seeker.demand;
        let found = match demand.is_growth {
            false => self.in_best_pool(demand),
            true => (0..demand.kinds.len()).find_map(|kind| self.for_growth(kind)),
        };
        if found.is_none() {
            self.findings.note(NoEviction::NotEnough);
        }
        found
    }

    /// Why the gang evicts nobody at all, if that is so.
    fn ban(&self) -> Option<NoEviction> {
        if !self.rules.preempts && !self.rules.reclaims {
            return Some(NoEviction::Off);
        }
        (!self.seeker.gang.spec.info.evicts()).then_some(NoEviction::OptedOut)
    }

    /// What the taker may have depends on how much it asks, so it asks for some units of one kind, and not for all.
    fn for_growth(&mut self, kind: usize) -> Option<Proposal> {
        let demand = self.seeker.demand;
        let lacking = demand.kinds[kind].units;
        let many = lacking.min(self.seeker.gang.present() / 4 / demand.kinds[kind].size);
        let mut steps = (many > 1).then_some(many).into_iter().chain([1]);
        let (mut units, mut found) =
            steps.find_map(|units| Some((units, self.in_best_pool(&demand.only(kind, units))?)))?;
        // Each step would wait out a grace of its own, so it then takes all that it may at once.
        let has_grace = |of: &Eviction| !self.trial.gangs[of.gang].spec.info.grace().is_zero();
        let mut most = if found.evictions.iter().any(has_grace) { lacking } else { units };
        // Where `many` were too many, a search for each of the rest would take quadratic time.
        if many > units {
            most = most.max(many - 1);
        }
        while units < most {
            let middle = (units + most).div_ceil(2);
            match self.in_best_pool(&demand.only(kind, middle)) {
                Some(more) => (units, found) = (middle, more),
                None => most = middle - 1,
            }
        }
        Some(found)
    }

    /// Whether the limits would allow the gang its minimum, or what it stated, with all that it may evict gone.
    pub(super) fn could_afford(&mut self) -> bool {
        self.by_pool(self.seeker.demand).iter().any(|demand| self.could_afford_in_pool(demand))
    }

    fn could_afford_in_pool(&mut self, demand: &Demand) -> bool {
        let ask = demand.least(self.trial.shapes, &self.trial.accounts.dimensions);
        let is_allowed = self.trial.accounts.refusal(self.seeker.payer, &ask, IdleRoom::Counts).is_none();
        if is_allowed || self.ban().is_some() {
            return is_allowed;
        }
        let mut fairness = self.fairness_for(ask);
        let reach = self.eligibility().reach(&mut fairness);
        let candidates: Vec<Candidate> = reach.candidates(&self.trial).collect();
        let victims = self.eligibility().victims(&fairness, &candidates);
        self.could_afford_without(&victims, &mut fairness)
    }

    /// Takes the most helpful victims, until the limits allow the ask.
    fn could_afford_without(&mut self, victims: &Victims, fairness: &mut Fairness) -> bool {
        let (payer, ask) = (self.seeker.payer, fairness.ask().clone());
        let is_allowed = |trial: &Trial<'_>| trial.accounts.refusal(payer, &ask, IdleRoom::Counts).is_none();
        if is_allowed(&self.trial) {
            return true;
        }
        let (mut order, mut rest) = (Vec::new(), self.most_helpful_first(victims, &ask).into_iter());
        // The victims are judged while none is lifted, so they are lifted in batches that double.
        let mut could_afford = false;
        while !could_afford && rest.len() > 0 {
            let before = order.len();
            while order.len() <= 2 * before
                && let Some(victim) = rest.next()
            {
                self.admit_victim(victims, fairness, victim, &mut order);
            }
            let mut trial = self.trial.nested();
            could_afford = order.iter().any(|victim| {
                trial.lift(victims[*victim].gang, &victims[*victim].tasks);
                is_allowed(&trial)
            });
        }
        self.forget_order(victims, fairness, &order);
        could_afford
    }

    fn entitlement(&self) -> Entitlement {
        self.seeker.gang.spec.info.entitlement()
    }

    fn fairness_for(&self, ask: Amounts) -> Fairness {
        Fairness::new(&self.trial, &self.seeker, ask, self.rules)
    }

    fn eligibility(&mut self) -> Eligibility<'_, 'a> {
        let Self { trial, seeker, rules, spared, findings, .. } = self;
        Eligibility { trial, seeker: *seeker, rules: *rules, spared, findings }
    }

    /// Shares and guarantees are by pool, so each pool that the main role could go to is a search of its own.
    fn by_pool<'d>(&self, demand: &'d Demand) -> Vec<Cow<'d, Demand>> {
        let pools = &self.trial.nodes.pools;
        if pools.config.is_empty() || demand.parts.is_empty() {
            return vec![Cow::Borrowed(demand)];
        }
        let main = demand.parts[main_part(&self.trial, demand)];
        if demand.pool_of(main.role).is_some() {
            return vec![Cow::Borrowed(demand)];
        }
        let hopeful = self.trial.shapes.hopeful_nodes(main.shape, &self.trial.nodes);
        let choices = pools.config.ids().filter(|pool| hopeful.meets(pools.nodes(*pool)));
        choices.map(|pool| Cow::Owned(demand.in_pool(main.role, pool))).collect()
    }

    fn in_best_pool(&mut self, demand: &Demand) -> Option<Proposal> {
        let search = |search: &mut Self, demand: &Demand| {
            let pools = search.by_pool(demand);
            pools.iter().filter_map(|demand| search.for_demand(demand)).min_by_key(|found| found.cost)
        };
        search(self, demand).or_else(|| {
            let cheapest = self.on_cheapest_devices(demand)?;
            search(self, &cheapest)
        })
    }

    /// A share or a guarantee may cover the least that a gang asks for, and not the larger devices that it would rather have.
    fn on_cheapest_devices(&mut self, demand: &Demand) -> Option<Demand> {
        let may_have_surplus = |part: &Part| {
            let shape = &self.trial.shapes[part.shape];
            shape.footprint.seeks_named_devices() && shape.task.needs().may_have_surplus()
        };
        if !self.rules.reclaims || !demand.parts.iter().any(may_have_surplus) {
            return None;
        }
        Some(demand.cheaper(self.trial.shapes, 0))
    }

    fn for_demand(&mut self, demand: &Demand) -> Option<Proposal> {
        let seeker = Seeker { demand, ..self.seeker };
        let ask = demand.least(self.trial.shapes, &self.trial.accounts.dimensions);
        let mut fairness = self.fairness_for(ask.clone());
        let reach = self.eligibility().reach(&mut fairness);
        if let Some(Shortlist { candidates, nodes, hope }) =
            survey::shortlist(&self.trial, &seeker.request(), self.rules, &reach)
        {
            let mut victims = self.eligibility().victims(&fairness, &candidates);
            victims.near = Some(nodes);
            let found = self.among_victims(&victims, !candidates.is_empty(), &mut fairness, seeker);
            if found.as_ref().is_some_and(|found| found.cost.severity <= hope) {
                return found;
            }
        }
        let mut candidates: Vec<Candidate> = reach.candidates(&self.trial).collect();
        let victims = self.eligibility().victims(&fairness, &candidates);
        let found = self.among_victims(&victims, !candidates.is_empty(), &mut fairness, seeker);
        if found.is_none() && self.asks_admission && !self.findings.could_afford {
            // What stands in the way of quota alone is not why the gang evicts nobody.
            let obstacle = self.findings.obstacle.clone();
            self.findings.could_afford = self.could_afford_without(&victims, &mut fairness);
            self.findings.obstacle = obstacle;
        }
        // Taking from queues that have guarantees or shares is a bounded search. It must not hide what the others alone
        // would give, or what preempting alone would.
        let own = seeker.payer.queue;
        found
            .or_else(|| {
                let all = candidates.len();
                candidates.retain(|of| {
                    of.queue == own || fairness.is_plain_borrower(&self.trial.accounts, of.queue)
                });
                (1..all)
                    .contains(&candidates.len())
                    .then(|| self.among(&candidates, &mut fairness, seeker))?
            })
            .or_else(|| {
                let all = candidates.len();
                candidates.retain(|of| of.queue == own);
                (1..all)
                    .contains(&candidates.len())
                    .then(|| self.among(&candidates, &mut self.fairness_for(ask), seeker))?
            })
    }

    fn among(
        &mut self,
        candidates: &[Candidate],
        fairness: &mut Fairness,
        seeker: Seeker<'_>,
    ) -> Option<Proposal> {
        let victims = self.eligibility().victims(fairness, candidates);
        self.among_victims(&victims, !candidates.is_empty(), fairness, seeker)
    }

    fn among_victims(
        &mut self,
        victims: &Victims,
        has_candidates: bool,
        fairness: &mut Fairness,
        seeker: Seeker<'_>,
    ) -> Option<Proposal> {
        if victims.list.is_empty() {
            let spares_whole_gangs = seeker.demand.is_growth && has_candidates;
            self.findings.note(if spares_whole_gangs { NoEviction::NoExtras } else { NoEviction::NoVictims });
            return None;
        }
        let suspects = doubts::suspects(&self.trial, &seeker, victims);
        let mut clearing = Clearing::new(&self.trial, &seeker.request(), victims, &suspects);
        let domains = clearing.hopeful_domains();
        let mut leads: Vec<_> =
            domains.iter().map(|sites| self.lead(&mut clearing, victims, fairness, sites.clone())).collect();
        if leads.iter().all(|(cost, _)| *cost == Cost::UNKNOWN)
            && (fairness.has_givers() || self.has_met_budget)
        {
            clearing.is_frugal = true;
            leads.extend(
                domains.iter().map(|sites| self.lead(&mut clearing, victims, fairness, sites.clone())),
            );
        }
        leads.sort_by_key(|(cost, _)| *cost);
        let mut best: Option<Proposal> = None;
        for (hope, order) in leads.into_iter().take(DOMAINS_TRIED) {
            if best.as_ref().is_some_and(|best| best.cost <= hope) {
                break;
            }
            let might_suffice = |order: &[u32]| clearing.might_suffice(&domains, order);
            let found = self.follow(victims, fairness, order, seeker, &suspects, might_suffice);
            if found.is_none() && !fairness.has_givers() && !self.has_met_budget {
                break;
            }
            best = best.into_iter().chain(found).min_by_key(|found| found.cost);
        }
        if best.is_some() || !(fairness.has_givers() || self.has_met_budget) {
            return best;
        }
        // Cheap victims that were of no use may have spent a share or a budget which one dearer gang needed.
        let mut families = clearing.enough_alone(&domains);
        families.sort_by_cached_key(|family| family.clone().map(|victim| victims[victim].cost).sum::<Cost>());
        families.into_iter().find_map(|family| {
            let mut order = Vec::new();
            // The last is the whole gang, if that may go.
            for victim in [family.end - 1].into_iter().chain(family) {
                self.admit_victim(victims, fairness, victim, &mut order);
            }
            self.forget_order(victims, fairness, &order);
            self.trial.count_examined(order.len());
            self.with_all_gone(victims, order, seeker, &suspects)?
        })
    }

    /// `None` if these victims are not enough. The inner one is `None` if they are, and taking them would be unfair.
    fn with_all_gone(
        &mut self,
        victims: &Victims,
        order: Vec<u32>,
        seeker: Seeker<'_>,
        suspects: &Suspects,
    ) -> Option<Option<Proposal>> {
        let count = Some(order.len()).filter(|count| *count > 0)?;
        let mut lifting = Lifting::new(&mut self.trial, seeker, victims, suspects, order);
        let tasks = lifting.place_without(count)?;
        let (tasks, losses) = spare_the_rest(lifting, tasks, suspects);
        Some(self.propose(tasks, losses, seeker.demand))
    }

    /// A *lead*: the victims that arithmetic picks in one domain, with their cost if they seem to be enough.
    fn lead(
        &mut self,
        clearing: &mut Clearing<'_>,
        victims: &Victims,
        fairness: &mut Fairness,
        mut sites: Vec<u32>,
    ) -> (Cost, Vec<u32>) {
        let fewest_sites = sites.len().saturating_sub(CLEARINGS_RETRIED);
        loop {
            let mut order = Vec::new();
            let cleared = clearing
                .clear(&sites, &mut |victim| self.admit_victim(victims, fairness, victim, &mut order));
            self.forget_order(victims, fairness, &order);
            match cleared {
                Err(Some(wasted)) if sites.len() > fewest_sites => sites.retain(|site| *site != wasted),
                _ => return (cleared.map_or(Cost::UNKNOWN, |()| victims.cost(&order)), order),
            }
        }
    }

    /// Lifts a lead's victims, and if they are not enough, as few of the others as it takes.
    fn follow(
        &mut self,
        victims: &Victims,
        fairness: &mut Fairness,
        mut order: Vec<u32>,
        seeker: Seeker<'_>,
        suspects: &Suspects,
        might_suffice: impl Fn(&[u32]) -> bool,
    ) -> Option<Proposal> {
        let lead = order.len();
        if might_suffice(&order)
            && let Some(found) = self.with_all_gone(victims, order.clone(), seeker, suspects)
        {
            return found;
        }
        self.extend_order(victims, fairness, &mut order);
        if !might_suffice(&order) {
            return None;
        }
        let mut lifting = Lifting::new(&mut self.trial, seeker, victims, suspects, order);
        let tasks = lifting.place_with_fewest(lead + 1)?;
        let (tasks, losses) = spare_the_rest(lifting, tasks, suspects);
        self.propose(tasks, losses, seeker.demand)
    }

    /// `None` if the losses are unfair, now that it is known what the tasks really cost.
    fn propose(&mut self, tasks: Vec<PlacedTask>, losses: Vec<Loss>, demand: &Demand) -> Option<Proposal> {
        if losses.is_empty() {
            return None;
        }
        let ask = self.trial.nodes.cost(&tasks, &self.trial.accounts.dimensions);
        if let Some(objection) = self.fairness_for(ask).objection(&mut self.trial, &losses) {
            self.findings.note(objection);
            return None;
        }
        let cost = losses.iter().map(|loss| loss.cost).sum();
        let eviction = |loss: Loss| {
            let preempts =
                self.entitlement() == Entitlement::Priority || loss.queue == self.seeker.payer.queue;
            let cause = if preempts { EvictionCause::Preempt } else { EvictionCause::Reclaim };
            Eviction::new(&self.trial.gangs[loss.gang], loss.units.into_iter().flatten().collect(), cause)
        };
        let evictions = losses.into_iter().map(eviction).collect();
        Some(Proposal { doubts: doubts::doubts(self.trial.shapes, &tasks, demand), tasks, evictions, cost })
    }

    /// Adds a victim to an order, after the extra replicas that have to go before it, if it is allowed.
    fn admit_victim(
        &mut self,
        victims: &Victims,
        fairness: &mut Fairness,
        victim: u32,
        order: &mut Vec<u32>,
    ) -> bool {
        let units: Vec<u32> =
            victims.with_prerequisites(victim).filter(|unit| !fairness.has_taken(*unit)).collect();
        if units.is_empty() {
            return true;
        }
        if !fairness.may_take(&self.trial, victims[victim].gang, victims[victim].queue) {
            self.findings.note(NoEviction::WithinShare);
            return false;
        }
        let tasks: Vec<PlacedTask> =
            units.iter().flat_map(|unit| victims[*unit].tasks.iter().cloned()).collect();
        if let Some(refusal) = guard_refusal(&mut self.trial, &self.seeker, &tasks) {
            (self.findings.obstacle, self.has_met_budget) = (Some(refusal), true);
            return false;
        }
        for unit in units {
            fairness.take(&self.trial, unit, &victims[unit]);
            self.trial.plugins.tell_guards(&self.trial.nodes.store, &victims[unit].tasks, true);
            order.push(unit);
        }
        true
    }

    fn forget_order(&mut self, victims: &Victims, fairness: &mut Fairness, order: &[u32]) {
        order.iter().for_each(|unit| {
            self.trial.plugins.tell_guards(&self.trial.nodes.store, &victims[*unit].tasks, false)
        });
        fairness.start_over();
    }

    /// Adds every other victim that is allowed.
    fn extend_order(&mut self, victims: &Victims, fairness: &mut Fairness, order: &mut Vec<u32>) {
        for victim in
            std::mem::take(order).into_iter().chain(self.most_helpful_first(victims, fairness.ask()))
        {
            self.admit_victim(victims, fairness, victim, order);
        }
        self.forget_order(victims, fairness, order);
    }

    /// Those that relieve a limit which is in the way come first, and otherwise the cheapest.
    fn most_helpful_first(&self, victims: &Victims, ask: &Amounts) -> Vec<u32> {
        let accounts = &*self.trial.accounts;
        let breach = accounts.refusal(self.seeker.payer, ask, IdleRoom::IsSearched);
        let relieves = |victim: &Victim, breach: &Breach| {
            let holds_some =
                || self.trial.nodes.cost(&victim.tasks, &accounts.dimensions).get(breach.dimension) > 0;
            accounts.path(victim.queue).any(|queue| queue == breach.queue)
                && (breach.needed == 0 || holds_some())
        };
        let mut rest: Vec<u32> = (0..victims.list.len() as u32).collect();
        rest.sort_by_cached_key(|victim| {
            (
                breach.as_ref().is_some_and(|breach| !relieves(&victims[*victim], breach)),
                victims[*victim].cost,
            )
        });
        rest
    }
}

/// Ends a lifting that has found a placement. Returns the placement that needs the fewest of its victims, and what they lose.
fn spare_the_rest(
    mut lifting: Lifting<'_>,
    tasks: Vec<PlacedTask>,
    suspects: &Suspects,
) -> (Vec<PlacedTask>, Vec<Loss>) {
    let tasks = lifting.try_without_each(tasks);
    let nodes: NodeSet = tasks.iter().map(|task| Seat::of(task).node).collect();
    let on_its_nodes = suspects.iter().filter(|(node, _)| nodes.contains(**node));
    let needed: Vec<u32> = on_its_nodes.flat_map(|(_, suspects)| suspects).copied().collect();
    let losses = reprieve::losses(&mut lifting, &tasks, &needed);
    (tasks, losses)
}
