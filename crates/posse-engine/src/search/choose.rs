//! Picks the domain: the most replicas, then the fewest preferred domains, then the best score.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashSet;
use posse_model::Cause;
use posse_model::cluster::DomainId;
use smallvec::{SmallVec, smallvec};

use super::budget::{Aim, spend};
use super::exact::Problem;
use super::neighbourhoods::NEIGHBOURHOODS_TRIED;
use super::room::group;
use super::{Scope, Search, Spot, Units};
use crate::plugins::{GroupScores, PluginId};
use crate::search::demand::Anchor;

/// What trying one task on the nodes costs, in steps.
const STEPS_PER_TASK: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    Minimum,
    Most,
}

/// Greater is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    holds: u32,
    spread: Reverse<u32>,
    scores: GroupScores,
    /// Ties go to the older domain. No domain comes last.
    domain: Option<Reverse<DomainId>>,
}

impl Merit {
    fn scope(self) -> Scope {
        self.domain.map(|Reverse(domain)| domain)
    }
}

struct TriedLayout {
    holds: u32,
    spread: u32,
    layout: Vec<Spot>,
}

impl Search<'_> {
    /// Puts the gang's minimum on the nodes, or for a gang that has it, all the extra replicas that fit.
    pub(crate) fn run(&mut self) -> bool {
        let demand = self.demand;
        if !demand.is_met_by(&self.capacity(Some(DomainId::ROOT))) {
            return false;
        }
        // Room counts give each domain its best case. Only those that could beat the best so far are tried.
        let mut hopes = self.hopes();
        let mut best: Option<(Merit, Vec<Spot>)> = None;
        let (mut tried, mut last) = (HashSet::default(), None);
        while let Some(hope) = hopes.pop().filter(|hope| best.as_ref().is_none_or(|(merit, _)| hope > merit))
        {
            if best.is_some()
                && !spend(
                    self.budget.account(hope.holds, Aim::Better),
                    u64::from(hope.holds) * STEPS_PER_TASK,
                )
            {
                break;
            }
            self.start_over();
            if self.group_refusal(hope.scope()).is_some() {
                continue;
            }
            if self.is_uniform() && (demand.kinds[0].size == 1 || demand.kinds[0].depth >= demand.preferred) {
                self.worth = (hope.holds, hope.spread);
                return self.fill(
                    hope.scope(),
                    &[0],
                    if demand.is_growth { Goal::Most } else { Goal::Minimum },
                );
            }
            // Most searches end with their first scope, so likenesses are worked out only from the second on.
            if let Some(first) = last.replace(hope.scope()) {
                if tried.is_empty() {
                    tried.extend(self.likeness(first));
                }
                if self.likeness(hope.scope()).is_some_and(|likeness| !tried.insert(likeness)) {
                    continue;
                }
            }
            if let Some(TriedLayout { holds, spread, layout }) = self.try_scope(hope.scope()) {
                let merit = Merit { holds, spread: Reverse(spread), ..hope };
                if best.as_ref().is_none_or(|(best, _)| merit >= *best) {
                    self.worth = (if self.goal() == Goal::Most { holds } else { hope.holds }, merit.spread);
                }
                best = best.filter(|(best, _)| *best > merit).or(Some((merit, layout)));
            }
        }
        let Some((_, layout)) = best else { return false };
        self.apply(&if demand.is_growth { layout } else { self.trim(&layout) })
    }

    /// Whether the room counts leave any scope a chance. It tries no task.
    pub(crate) fn has_hope(&self) -> bool {
        let is_enough = |scope| self.demand.is_met_by(&self.capacity(scope));
        is_enough(Some(DomainId::ROOT)) && self.scopes().into_iter().any(is_enough)
    }

    /// How much of the minimum the room counts give the best scope.
    pub(crate) fn most_held(&mut self) -> u32 {
        self.start_over();
        self.scopes()
            .into_iter()
            .map(|scope| self.demand.toward_minimum(&self.capacity(scope)))
            .max()
            .unwrap_or(0)
    }

    /// The scopes that the gang may be given.
    pub(super) fn scopes(&self) -> SmallVec<[Scope; 4]> {
        let demand = self.demand;
        let mut scopes = SmallVec::new();
        match demand.anchor {
            Anchor::Free => self
                .topology()
                .each_domain(DomainId::ROOT, demand.required, &mut |domain| scopes.push(Some(domain))),
            Anchor::At(domain) => scopes.push(Some(domain)),
            Anchor::Scattered => return scopes,
        }
        if demand.required > 0 && demand.kinds.iter().any(|kind| kind.is_anywhere) {
            scopes.push(None);
        }
        scopes
    }

    fn hopes(&mut self) -> BinaryHeap<Merit> {
        let scopes = self.scopes();
        let hope = |scope: &Scope| {
            let units = self.capacity(*scope);
            self.demand.is_met_by(&units).then(|| Merit {
                holds: self.demand.tasks_in(&units),
                spread: Reverse(if scopes.len() > 1 || !self.trial.nodes.pools.config.is_empty() {
                    self.least_spread(*scope, &units)
                } else {
                    0
                }),
                scores: [i64::MIN; _],
                domain: scope.map(Reverse),
            })
        };
        let mut hopes: Vec<Merit> = scopes.iter().filter_map(hope).collect();
        if hopes.len() > 1 {
            let scores = self.score_domains(self.main, hopes.iter().filter_map(|hope| hope.scope()));
            hopes.iter_mut().zip(scores).for_each(|(hope, scores)| hope.scores = scores);
        }
        hopes.into()
    }

    pub(super) fn group_refusal(&mut self, scope: Scope) -> Option<(PluginId, Cause)> {
        let domain = scope.filter(|_| self.demand.required > 0)?;
        (self.involved & self.trial.plugins.kinds.group_filters).find_map(|plugin| {
            // A filter may be about one role only, and that need not be the main one.
            let parts = self.order.iter().map(|at| &self.demand.kinds[*at]).filter(|kind| !kind.is_anywhere);
            let part = parts
                .flat_map(|kind| kind.parts.clone())
                .find(|part| self.shape(*part).plugins.contains(plugin))?;
            let (shape, store) = (&self.trial.shapes[self.demand.parts[part].shape], &self.trial.nodes.store);
            let group = group(store, shape, domain, None, self.wanted(part));
            Some((plugin, self.trial.plugins.group_refusal(plugin, store, &shape.task, &group)?))
        })
    }

    fn goal(&self) -> Goal {
        let demand = self.demand;
        if demand.is_growth || demand.required > 0 || demand.preferred > 0 {
            Goal::Most
        } else {
            Goal::Minimum
        }
    }

    /// The best layout in a scope: greedy first, and exact where that falls short of the room counts.
    fn try_scope(&mut self, scope: Scope) -> Option<TriedLayout> {
        let demand = self.demand;
        let capacity = self.capacity(scope);
        let goal = self.goal();
        let enough = if goal == Goal::Most { demand.tasks_in(&capacity) } else { demand.total_short };
        let mut best: Option<TriedLayout> = None;
        let is_enough = |best: &Option<TriedLayout>| best.as_ref().is_some_and(|best| best.holds >= enough);
        let mut order = self.order.clone();
        for _ in 0..order.len().min(2) {
            if !is_enough(&best) {
                self.start_over();
                if self.fill(scope, &order, goal) {
                    self.improve(&mut best);
                }
                order.reverse();
            }
        }
        // The exact search counts on room alone, so it has nothing to add where a node may refuse a task.
        if self.can_be_refused {
            return best.or_else(|| self.try_neighbourhoods(scope, goal));
        }
        if best.is_none() && self.may_hold_bound_tasks(scope, &capacity) {
            self.try_exact(scope, &self.demand.useful(&capacity), None, &mut best);
        }
        if goal == Goal::Most && best.is_some() && !is_enough(&best) {
            self.try_exact(scope, &capacity, None, &mut best);
        }
        while let Some(spread) = best.as_ref().map(|best| best.spread).filter(|spread| *spread > 0) {
            self.start_over();
            let is_least = is_enough(&best) && spread <= self.least_spread(scope, &capacity);
            if is_least || !self.try_exact(scope, &capacity, Some(spread - 1), &mut best) {
                break;
            }
        }
        best
    }

    /// Tasks that want to be near each other are tied to wherever the first goes, so each neighbourhood is tried by itself.
    fn try_neighbourhoods(&mut self, scope: Scope, goal: Goal) -> Option<TriedLayout> {
        let (mut best, order, neighbourhoods) = (None, self.order.clone(), self.neighbourhoods(scope));
        for neighbourhood in neighbourhoods.roomy.iter().take(NEIGHBOURHOODS_TRIED) {
            let hidden_before = self.trial.hidden_count();
            neighbourhoods.nodes.without(neighbourhood).iter().for_each(|node| self.trial.hide(node));
            self.start_over();
            let is_found = self.fill(scope, &order, goal) && self.improve(&mut best);
            self.trial.unhide_to(hidden_before);
            self.refresh();
            if is_found {
                return best;
            }
        }
        self.gave_up |= neighbourhoods.roomy.len() > NEIGHBOURHOODS_TRIED;
        None
    }

    fn try_exact(
        &mut self,
        scope: Scope,
        caps: &[u32],
        most_spread: Option<u32>,
        best: &mut Option<TriedLayout>,
    ) -> bool {
        self.start_over();
        let aim = if best.is_some() { Aim::Better } else { Aim::First };
        let problem = Problem { scope, caps, most_spread, aim, assumed: &[] };
        let is_whole = |search: &Self| search.demand.is_met_by(&search.units());
        self.solve(&problem).is_some_and(|layout| self.apply(&layout) && is_whole(self) && self.improve(best))
    }

    /// Tasks that may run anywhere make a search walk the whole cluster, so the others are tried alone first.
    fn may_hold_bound_tasks(&mut self, scope: Scope, capacity: &[u32]) -> bool {
        let kinds = || self.demand.kinds.iter().zip(self.demand.useful(capacity));
        let only = |is_anywhere| {
            kinds().map(|(kind, units)| if kind.is_anywhere == is_anywhere { units } else { 0 }).collect()
        };
        let (caps, assumed): (Units, Units) = (only(false), only(true));
        self.start_over();
        assumed.iter().all(|units| *units == 0)
            || self
                .solve(&Problem { scope, caps: &caps, most_spread: None, aim: Aim::First, assumed: &assumed })
                .is_some()
    }

    /// Keeps the layout on trial as `best`, if it is better.
    fn improve(&self, best: &mut Option<TriedLayout>) -> bool {
        let (holds, spread) = (self.trial.placed().len() as u32, self.spread());
        let is_better =
            best.as_ref().is_none_or(|best| (holds, Reverse(spread)) > (best.holds, Reverse(best.spread)));
        if is_better {
            *best = Some(TriedLayout { holds, spread, layout: self.layout() });
        }
        is_better
    }

    /// Drops units, last first, for as long as the rest make up the minimum. Extra replicas wait until other gangs have had their turns.
    fn trim(&self, layout: &[Spot]) -> Vec<Spot> {
        let demand = self.demand;
        let mut all: Vec<(usize, &[Spot])> = Vec::new();
        let mut units: Units = smallvec![0; demand.kinds.len()];
        let mut rest = layout;
        while let Some(first) = rest.first() {
            let kind = demand.kind_at(first.part);
            let (unit, tail) = rest.split_at(demand.kinds[kind].size as usize);
            all.push((kind, unit));
            units[kind] += 1;
            rest = tail;
        }
        let mut is_needed: SmallVec<[bool; 4]> = smallvec![false; units.len()];
        for (kind, unit) in all.iter_mut().rev() {
            if !is_needed[*kind] {
                units[*kind] -= 1;
                is_needed[*kind] = !demand.is_met_by(&units);
                if is_needed[*kind] { units[*kind] += 1 } else { *unit = &[] }
            }
        }
        all.into_iter().flat_map(|(_, unit)| unit).cloned().collect()
    }
}
