//! Makes room for a gang by evicting others: `preempt` and `reclaim` as one search.
//!
//! Arithmetic on the nodes puts the victims in a promising order. They are then lifted off the nodes until the
//! ordinary search finds a placement, and every one that it does not need is put back.

mod clearing;
mod doubts;
mod fairness;
mod outcome;
mod reprieve;
mod reserve;
mod stage;
mod survey;
mod units;
mod usable_nodes;

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::config::PoolId;
use posse_model::{Entitlement, NodeId, NodeSet, Time};

pub(crate) use outcome::{Eviction, Findings, Ousting, Takeover};
pub(crate) use reserve::Reservation;
pub(crate) use stage::Stage;

use crate::api::{EvictionCause, NoEviction};
use crate::quota::{Amounts, IdleRoom};
use crate::search::demand::Demand;

use crate::ids::GangId;

use clearing::Clearing;
use fairness::Fairness;
use outcome::victim_state;
use survey::Shortlist;
use units::{Candidate, Cost, Victims};

/// How many of the domains that look cheapest are tried for real.
const DOMAINS_TRIED: usize = 3;

/// How often a domain is cleared again, without a node on which a share or a budget ran out half-way.
const CLEARINGS_RETRIED: usize = 4;
/// With no more victims than this, a placement is searched for without each in turn.
const VICTIMS_SECOND_GUESSED: usize = 16;

/// What the configuration allows.
#[derive(Clone, Copy)]
pub(crate) struct EvictionRules {
    pub(crate) preempts: bool,
    pub(crate) reclaims: bool,
    pub(crate) min_runtime: Duration,
    pub(crate) reclaim_ratio: f64,
}

pub(crate) struct VictimSearch<'a> {
    pub(crate) stage: Stage<'a>,
    pub(crate) rules: EvictionRules,
    /// Gangs whose evictions have led to the taker's. Reclaiming from them would close a cycle.
    pub(crate) spared: &'a HashSet<GangId>,
    /// For a node that a filter calls "not now", how many choices of victims have not changed its mind.
    pub(crate) tries: &'a HashMap<NodeId, u32>,
    /// A second promise on such a node would leave it overfull when the first taker comes for its room.
    pub(crate) being_cleared: NodeSet,
    pub(crate) findings: Findings,
}

impl VictimSearch<'_> {
    pub(crate) fn search(&mut self) -> Option<Takeover> {
        let (demand, nobody) = (self.stage.request.demand, (Victims::default(), HashMap::default()));
        let fits = |stage: &mut Stage<'_>, until: Option<Time>| {
            until.filter(|_| stage.place_without(&nobody.0, &[], 0, demand, &nobody.1).is_some())
        };
        if let Some(until) = self.stage.after_drains(fits) {
            (self.findings.obstacle, self.findings.drains_by) = (Some(NoEviction::Draining), Some(until));
            return None;
        }
        self.being_cleared.iter().for_each(|node| self.stage.nodes.set_hidden(node, true));
        let found = match demand.is_growth {
            false => self.in_best_pool(demand),
            // What the taker may have depends on how much it asks, so it asks for one kind, and not for all of it.
            true => (0..demand.kinds.len()).find_map(|kind| {
                let many = demand.kinds[kind].units.min(self.stage.running() / 4 / demand.kinds[kind].size);
                let sizes = (many > 1).then_some(many).into_iter().chain([1]);
                sizes.into_iter().find_map(|units| self.in_best_pool(&demand.only(kind, units)))
            }),
        };
        self.being_cleared.iter().for_each(|node| self.stage.nodes.set_hidden(node, false));
        if found.is_none() {
            self.findings.note(NoEviction::NotEnough);
        }
        found
    }

    /// Whether the limits would allow the gang its minimum, or what it stated, with all that it may evict gone.
    pub(crate) fn could_afford(&mut self) -> bool {
        let demand = self.stage.request.demand;
        let stated = &demand.stated.as_deref().cloned().unwrap_or_else(|| self.stage.least(demand));
        let is_allowed =
            |stage: &Stage<'_>| stage.accounts.refusal(stage.payer, stated, IdleRoom::Counts).is_none();
        if is_allowed(&self.stage) {
            return true;
        }
        let mut fairness = self.fairness_for(stated.clone());
        let candidates = self.candidates(&mut fairness);
        let victims = self.victims(&fairness, &candidates, true);
        let mut order = Vec::new();
        self.extend_order(&victims, &mut fairness, &mut order);
        let could_afford = (1..=order.len()).any(|count| {
            self.stage.lift_to(&victims, &order, count);
            is_allowed(&self.stage)
        });
        self.stage.lift_to(&victims, &order, 0);
        could_afford
    }

    fn fairness_for(&self, ask: Amounts) -> Fairness {
        Fairness::new(self.stage.payer.queue, self.stage.entitlement(), ask, self.rules)
    }

    /// Shares and guarantees are by pool, so each pool that the main role could go to is a search of its own.
    fn in_best_pool(&mut self, demand: &Demand) -> Option<Takeover> {
        let main = self.stage.main_part(demand);
        let (role, shape) = (usize::from(demand.parts[main].role), demand.parts[main].shape);
        let pools = &self.stage.nodes.pools;
        if pools.config.is_empty() || demand.pools.get(role).is_some_and(Option::is_some) {
            return self.for_demand(demand, main);
        }
        let hopeful = self.stage.shapes.hopeful_nodes(shape, self.stage.nodes);
        let choices: Vec<PoolId> =
            pools.config.ids().filter(|pool| hopeful.meets(pools.nodes(*pool))).collect();
        let in_pool = |pool| {
            let mut demand = demand.clone();
            demand.pools.resize(demand.role_short.len(), None);
            demand.pools[role] = Some(pool);
            self.for_demand(&demand, main)
        };
        choices.into_iter().filter_map(in_pool).min_by(|a, b| a.cost.cmp(&b.cost))
    }

    fn for_demand(&mut self, demand: &Demand, main: usize) -> Option<Takeover> {
        let (own, ask) = (self.stage.payer.queue, self.stage.least(demand));
        let mut fairness = self.fairness_for(ask.clone());
        let mut candidates = self.candidates(&mut fairness);
        if let Some(Shortlist { candidates, hope }) = self.survey(&candidates, demand, main)
            && let Some(found) = self.among(&candidates, &mut fairness, demand, main)
            && found.cost.severity <= hope
        {
            return Some(found);
        }
        let (found, all) = (self.among(&candidates, &mut fairness, demand, main), candidates.len());
        candidates.retain(|candidate| candidate.queue == own);
        if found.is_some() || !(1..all).contains(&candidates.len()) {
            return found;
        }
        // Reclaiming is a bounded search, and must not hide what preempting alone would find.
        self.among(&candidates, &mut self.fairness_for(ask), demand, main)
    }

    fn among(
        &mut self,
        candidates: &[Candidate],
        fairness: &mut Fairness,
        demand: &Demand,
        main: usize,
    ) -> Option<Takeover> {
        let victims = &self.victims(fairness, candidates, !demand.is_growth);
        if victims.list.is_empty() {
            let spares_whole_gangs = demand.is_growth && !candidates.is_empty();
            self.findings.note(if spares_whole_gangs { NoEviction::NoExtras } else { NoEviction::NoVictims });
            return None;
        }
        let keys = self.keys(victims, demand);
        let mut clearing = Clearing::new(&self.stage, victims, demand, main, &keys);
        let domains = clearing.hopeful_domains();
        let mut leads: Vec<_> =
            domains.iter().map(|sites| self.lead(&mut clearing, victims, fairness, sites.clone())).collect();
        if leads.iter().all(|(cost, _)| *cost == Cost::UNKNOWN)
            && (fairness.has_givers() || self.findings.has_met_budget)
        {
            clearing.is_frugal = true;
            leads.extend(domains.into_iter().map(|sites| self.lead(&mut clearing, victims, fairness, sites)));
        }
        leads.sort_by_key(|(cost, _)| *cost);
        let mut best: Option<Takeover> = None;
        for (hope, order) in leads.into_iter().take(DOMAINS_TRIED) {
            if best.as_ref().is_some_and(|best| best.cost <= hope) {
                break;
            }
            let found = self.follow(victims, fairness, order, demand, &keys);
            if found.is_none() && !fairness.has_givers() && !self.findings.has_met_budget {
                break;
            }
            best = best.into_iter().chain(found).min_by(|a, b| a.cost.cmp(&b.cost));
        }
        best
    }

    /// The victims that arithmetic picks in a domain, with their cost if they seem to be enough.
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
        demand: &Demand,
        keys: &HashMap<NodeId, Vec<u32>>,
    ) -> Option<Takeover> {
        let lead = order.len();
        let mut found =
            (lead > 0).then(|| self.stage.place_without(victims, &order, lead, demand, keys)).flatten();
        if found.is_none() {
            // Fairness is judged on the accounts as they really are.
            self.stage.lift_to(victims, &order, 0);
            self.extend_order(victims, fairness, &mut order);
            found = self.stage.place_with_fewest(victims, &order, lead + 1, demand, keys);
        }
        let Some(mut tasks) = found else {
            self.stage.lift_to(victims, &order, 0);
            return None;
        };
        self.try_without_each(victims, &mut order, &mut tasks, demand, keys);
        let nodes: NodeSet = tasks.iter().map(|task| Seat::of(task).node).collect();
        let needed: Vec<u32> = keys
            .iter()
            .filter(|(node, _)| nodes.contains(**node))
            .flat_map(|(_, key)| key)
            .copied()
            .collect();
        let (losses, own) = (self.stage.reprieve(victims, &order, &tasks, &needed), self.stage.payer.queue);
        let ask = self.stage.nodes.cost(&tasks, &self.stage.accounts.dimensions);
        let objection = self.fairness_for(ask).objection(&self.stage, &losses);
        if losses.is_empty() || objection.map(|objection| self.findings.note(objection)).is_some() {
            return None;
        }
        let cost = losses.iter().map(|loss| loss.cost).sum();
        let is_by_priority = self.stage.entitlement() == Entitlement::Priority;
        let eviction = |loss: reprieve::Loss| Eviction {
            gang: loss.gang,
            tasks: loss.units.into_iter().flatten().collect(),
            cause: if is_by_priority || loss.queue == own {
                EvictionCause::Preempt
            } else {
                EvictionCause::Reclaim
            },
            victim_state: victim_state(&self.stage.gangs[loss.gang]),
        };
        let ousting = Ousting {
            evictions: losses.into_iter().map(eviction).collect(),
            doubts: self.doubts(&tasks, demand),
        };
        Some(Takeover { cost, tasks, ousting })
    }

    /// A victim that one placement needs may be spared by another. The dearest are tried first.
    fn try_without_each(
        &mut self,
        victims: &Victims,
        order: &mut Vec<u32>,
        tasks: &mut Vec<PlacedTask>,
        demand: &Demand,
        keys: &HashMap<NodeId, Vec<u32>>,
    ) {
        order.truncate(self.stage.lifted);
        if !(2..=VICTIMS_SECOND_GUESSED).contains(&order.len()) {
            return;
        }
        let mut candidates = order.clone();
        candidates.sort_by_key(|victim| std::cmp::Reverse(victims[*victim].cost));
        for victim in candidates {
            let core = victims[victim].family.end - 1;
            if order.len() > 1 && (victim == core || !victims[core].is_core || !order.contains(&core)) {
                order.retain(|other| *other != victim);
                order.push(victim);
                match self.stage.place_without(victims, order, order.len() - 1, demand, keys) {
                    Some(found) => (*tasks, _) = (found, order.pop()),
                    None => self.stage.lift_to(victims, order, order.len()),
                }
            }
        }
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
        if !fairness.may_take(&self.stage, victims[victim].gang, victims[victim].queue) {
            return false;
        }
        let tasks: Vec<PlacedTask> =
            units.iter().flat_map(|unit| victims[*unit].tasks.iter().cloned()).collect();
        if let Some(refusal) = self.stage.guard_refusal(&tasks) {
            (self.findings.obstacle, self.findings.has_met_budget) = (Some(refusal), true);
            return false;
        }
        for unit in units {
            fairness.take(&self.stage, unit, &victims[unit]);
            self.stage.tell_guards(&victims[unit].tasks, true);
            order.push(unit);
        }
        true
    }

    fn forget_order(&mut self, victims: &Victims, fairness: &mut Fairness, order: &[u32]) {
        order.iter().for_each(|unit| self.stage.tell_guards(&victims[*unit].tasks, false));
        fairness.start_over();
    }

    /// Adds every other victim that is allowed, cheapest first. Those under a limit that is in the way come first.
    fn extend_order(&mut self, victims: &Victims, fairness: &mut Fairness, order: &mut Vec<u32>) {
        let accounts = &*self.stage.accounts;
        let limiting = accounts
            .refusal(self.stage.payer, fairness.ask(), IdleRoom::IsSearched)
            .map(|breach| breach.queue);
        let mut rest: Vec<u32> = (0..victims.list.len() as u32).collect();
        rest.sort_by_cached_key(|victim| {
            let is_elsewhere = limiting.is_some_and(|limiting| {
                !accounts.path(victims[*victim].queue).any(|queue| queue == limiting)
            });
            (is_elsewhere, victims[*victim].cost)
        });
        for victim in std::mem::take(order).into_iter().chain(rest) {
            self.admit_victim(victims, fairness, victim, order);
        }
        self.forget_order(victims, fairness, order);
    }
}
