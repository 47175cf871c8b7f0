//! Finds a placement that keeps to the queue's limits, the task order and one pool for each role.
//!
//! The search knows only room. Where what it finds breaks one of these, the choice is narrowed in each way that
//! could mend that, and searched again. Most gangs need one search.

use std::borrow::Cow;
use std::cmp::Reverse;

use foldhash::HashSet;
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::config::PoolId;
use posse_model::{Name, Quantity};
use smallvec::{SmallVec, smallvec};

use crate::api::{self, Explanation};

use crate::plugins::PluginId;
use crate::quota::{Amounts, Breach, IdleRoom, Lot, Payer, QueueId, least};
use crate::search::demand::Demand;
use crate::search::{Request, Search, Units, Worth};
use crate::trial::Trial;

/// Narrowed choices that one gang's turn may try.
const MAX_NARROWINGS: usize = 4096;
/// Fewer are tried for a large gang: at most this many over its number of tasks.
const MAX_NARROWED_TASKS: usize = 1 << 18;
const UNBOUNDED: Worth = (u32::MAX, Reverse(0));

/// A demand, narrowed by caps on its units, by pools for its roles and by what its devices may cost.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Choice {
    /// The most units of each kind.
    caps: Units,
    /// The pool of each role that is tied to one. It may be shorter than the roles.
    pools: Vec<Option<PoolId>>,
    /// The most thousandths that a task's named devices may count as beyond what it asks for.
    most_surplus: Option<i64>,
}

impl Choice {
    fn pool(&self, role: u16) -> Option<PoolId> {
        self.pools.get(usize::from(role)).copied().flatten()
    }
}

/// Why no placement was found.
#[derive(Clone, Default)]
pub(crate) struct Shortage {
    /// Whether the nodes cannot hold the demand, whoever asks.
    pub(crate) is_for_all: bool,
    /// The first limit that ruled a choice out.
    breach: Option<Breach>,
    /// The queues of all limits that ruled one out or narrowed it.
    pub(crate) limiting: SmallVec<[QueueId; 2]>,
    /// Of the choices that lacked room, the one whose room counts came nearest, with how many tasks that is.
    crowded: Option<(u32, Choice)>,
    /// Whether it was tried pool by pool, so that a node in another pool could help.
    is_pooled: bool,
    gave_up: bool,
    /// A plugin that failed and cannot be done without.
    pub(crate) broken: Option<PluginId>,
}

impl Shortage {
    /// For a demand that the room counts alone rule out.
    pub(crate) fn for_all() -> Self {
        Self { is_for_all: true, ..Self::default() }
    }

    /// Whether more room could help.
    pub(crate) fn concerns_room(&self) -> bool {
        self.crowded.is_some() || self.is_pooled || self.gave_up || self.limiting.is_empty()
    }

    fn note(&mut self, breach: &Breach) {
        if !self.limiting.contains(&breach.queue) {
            self.limiting.push(breach.queue);
        }
    }
}

enum Attempt {
    Done(Vec<PlacedTask>),
    /// The choice works, but another may be better.
    Candidate(Worth),
    /// The choices to try instead, best last, each with the most that it can be worth.
    Narrowed(Vec<(Choice, Worth)>),
}

pub(crate) struct LimitedSearch<'a> {
    trial: Trial<'a>,
    request: Request<'a>,
    /// `None` if only room can stop it.
    payer: Option<&'a Payer>,
    /// The most units of each kind to add to a gang that has its minimum.
    step: u32,
}

impl<'a> LimitedSearch<'a> {
    /// Without a payer, no limit applies.
    pub(crate) fn new(trial: &'a mut Trial<'_>, request: Request<'a>, payer: Option<&'a Payer>) -> Self {
        let payer = payer.filter(|payer| trial.accounts.is_limited(payer));
        Self { trial: trial.nested(), request, payer, step: u32::MAX }
    }

    pub(crate) fn in_steps_of(self, step: u32) -> Self {
        Self { step, ..self }
    }

    pub(crate) fn run(&mut self) -> Result<Vec<PlacedTask>, Box<Shortage>> {
        let (demand, mut shortage) = (self.request.demand, Shortage::default());
        let step = if demand.is_growth { self.step } else { u32::MAX };
        let pools = if step < u32::MAX { self.pools_for_steps() } else { demand.pools.clone() };
        for caps in self.first_in_order().into_iter().chain([demand.all_units()]) {
            let choice = Choice {
                caps: caps.iter().map(|cap| step.min(*cap)).collect(),
                pools: pools.clone(),
                most_surplus: None,
            };
            if let Some(tasks) = self.explore(choice, &mut shortage) {
                return Ok(tasks);
            }
        }
        Err(Box::new(shortage))
    }

    /// Puts in words what a run found. That is void if a plugin has broken meanwhile, which is returned too.
    pub(crate) fn explain(
        &mut self,
        found: Result<Vec<PlacedTask>, &Shortage>,
        wants_table: bool,
    ) -> (Explanation, Option<PluginId>) {
        let shortage = found.as_ref().err();
        let crowded = shortage.and_then(|shortage| shortage.crowded.as_ref());
        // If the gang may not use one pool at all and nearly fits another, the near miss is the more useful reason.
        let is_telling = |breach: &&Breach| breach.left > 0 || crowded.is_none_or(|(holds, _)| *holds == 0);
        let breach =
            shortage.filter(|shortage| !shortage.is_for_all).and_then(|shortage| shortage.breach.as_ref());
        let limit = breach
            .filter(is_telling)
            .zip(self.payer)
            .map(|(breach, payer)| self.trial.accounts.reason(breach, payer, None));
        let pools = crowded.map_or(&self.request.demand.pools, |(_, choice)| &choice.pools).clone();
        let demand =
            self.narrow(&Choice { caps: self.request.demand.all_units(), pools, most_surplus: None });
        let mut search = Search::new(&mut self.trial, Request { demand: &demand, ..self.request });
        search.gave_up = shortage.is_some_and(|shortage| shortage.gave_up);
        let outcome = match found {
            Ok(tasks) => api::Outcome::Fits(tasks),
            Err(_) => api::Outcome::Waits(limit.unwrap_or_else(|| search.reason())),
        };
        let (level, domains) = if wants_table { search.table() } else { Default::default() };
        (Explanation { level, domains, ..Explanation::of(outcome) }, search.broken_plugin())
    }

    /// The pools that all of a gang's extra replicas would go to. One step alone could not tell which is best.
    fn pools_for_steps(&mut self) -> Vec<Option<PoolId>> {
        let demand = self.request.demand;
        let mut whole = Choice { caps: demand.all_units(), pools: demand.pools.clone(), most_surplus: None };
        if self.trial.nodes.pools.config.is_empty()
            || demand.parts.iter().all(|part| whole.pool(part.role).is_some())
        {
            return whole.pools;
        }

        let tasks = self.explore(whole.clone(), &mut Shortage::default());

        for seat in tasks.iter().flatten().map(Seat::of) {
            whole.pools.resize(demand.role_short.len(), None);
            whole.pools[usize::from(seat.key.role)] = Some(self.trial.nodes.pools.of(seat.node));
        }
        whole.pools
    }

    /// What the task order would have placed: the first units that make up the minimum, or the first of one kind.
    fn first_in_order(&self) -> Vec<Units> {
        let (demand, runs) = (self.request.demand, &self.request.picks.runs);
        let Some(none): Option<Units> = runs.first().map(|_| smallvec![0; demand.kinds.len()]) else {
            return Vec::new();
        };
        if demand.is_growth {
            let mut seen = HashSet::default();
            let only = |(kind, units): &(usize, u32)| {
                (0..none.len()).map(|at| if at == *kind { *units } else { 0 }).collect()
            };
            return runs.iter().filter(|(kind, _)| seen.insert(*kind)).map(only).collect();
        }
        let mut caps = none;
        for (at, units) in runs {
            let (kind, lacking) = (&demand.kinds[*at], demand.roles_lacking(&caps));
            let any_role = demand.total_short - demand.toward_minimum(&caps) - lacking.iter().sum::<u32>();
            caps[*at] += (demand.units_for_roles(kind, &lacking) + any_role.div_ceil(kind.size)).min(*units);
        }
        let has_choice = caps != demand.useful(&demand.all_units());
        (has_choice && demand.is_met_by(&caps)).then_some(caps).into_iter().collect()
    }

    fn explore(&mut self, root: Choice, shortage: &mut Shortage) -> Option<Vec<PlacedTask>> {
        let tasks = self.request.demand.tasks_in(&root.caps).max(1) as usize;
        let mut narrowings_left = (MAX_NARROWED_TASKS / tasks).clamp(64, MAX_NARROWINGS);
        let mut stack: SmallVec<[(Choice, Worth); 1]> = smallvec![(root, UNBOUNDED)];
        let mut best: Option<(Worth, Choice)> = None;
        let mut tried: HashSet<Choice> = HashSet::default();
        while shortage.broken.is_none() {
            let (choice, bound) =
                stack.pop().or_else(|| best.take().map(|(worth, choice)| (choice, worth)))?;
            let to_beat = best.as_ref().map(|(worth, _)| *worth);
            if to_beat.is_some_and(|best| best >= bound) {
                continue;
            }
            let is_final = |worth| {
                to_beat.is_none_or(|best| worth > best) && stack.iter().all(|(_, bound)| *bound <= worth)
            };
            match self.try_choice(choice.clone(), is_final, shortage) {
                Some(Attempt::Done(tasks)) => return Some(tasks),
                Some(Attempt::Candidate(worth)) if to_beat.is_none_or(|best| worth > best) => {
                    best = Some((worth, choice))
                }
                Some(Attempt::Narrowed(choices)) if choices.len() <= narrowings_left => {
                    narrowings_left -= choices.len();
                    stack.extend(choices.into_iter().filter(|(choice, _)| tried.insert(choice.clone())));
                }
                Some(Attempt::Narrowed(_)) => shortage.gave_up = true,
                Some(Attempt::Candidate(_)) | None => {}
            }
        }
        None
    }

    fn try_choice(
        &mut self,
        mut choice: Choice,
        is_final: impl Fn(Worth) -> bool,
        shortage: &mut Shortage,
    ) -> Option<Attempt> {
        let demand = self.request.demand;
        if let Some(breach) = self.payer.and_then(|payer| self.afford(&mut choice, payer, shortage)) {
            shortage.note(&breach);
            shortage.breach.get_or_insert(breach);
            return None;
        }
        let narrowed = self.narrow(&choice);
        let mut search = Search::new(&mut self.trial, Request { demand: &narrowed, ..self.request });
        let is_found = search.run();
        (shortage.broken, shortage.gave_up) =
            (search.broken_plugin(), shortage.gave_up || (search.gave_up && !is_found));
        if !is_found || shortage.broken.is_some() {
            let is_whole = demand.useful(&choice.caps) == demand.useful(&demand.all_units())
                && choice.pools == demand.pools
                && choice.most_surplus.is_none();
            let holds = if is_whole { u32::MAX } else { search.most_held() };
            shortage.is_for_all |= is_whole;
            shortage.crowded =
                shortage.crowded.take().filter(|(nearest, _)| *nearest >= holds).or(Some((holds, choice)));
            return None;
        }
        let (Trial { nodes, accounts, .. }, worth) = (&search.trial, search.worth);
        let breach = self.payer.and_then(|payer| {
            accounts.breach(
                payer,
                &nodes.cost(search.trial.placed(), &accounts.dimensions),
                IdleRoom::IsSearched,
            )
        });
        let pool_breach = breach.as_ref().map(|breach| accounts.dimensions.pool(breach.dimension));
        let loose = loose_role(&search, &narrowed, &choice, pool_breach.filter(|pool| *pool != PoolId::NONE));
        let units = search.units();
        if loose.is_none() && breach.is_none() {
            return Some(match is_final(worth) {
                true => Attempt::Done(search.into_tasks()),
                false => Attempt::Candidate(worth),
            });
        }
        let with_grants = search.trial.placed().iter().filter(|task| !task.grants().is_empty());
        let largest_surplus = with_grants.map(surplus).max().filter(|surplus| *surplus > 0);
        drop(search);
        shortage.is_pooled |= loose.is_some();
        Some(Attempt::Narrowed(match (loose, breach) {
            (Some((role, favourite)), _) => {
                self.by_pool(&choice, role, favourite).map(|choice| (choice, worth)).collect()
            }
            (None, breach) => {
                let breach = breach?;
                shortage.note(&breach);
                // The first of these that works will do.
                let thriftier =
                    largest_surplus.map(|most| Choice { most_surplus: Some(most - 1), ..choice.clone() });
                let choices = self
                    .cheaper(&choice, &units, &breach)
                    .into_iter()
                    .chain(thriftier)
                    .map(|choice| (choice, (1, Reverse(u32::MAX))));
                shortage.breach.get_or_insert(breach);
                choices.filter(|(choice, _)| demand.is_met_by(&choice.caps)).collect()
            }
        }))
    }

    /// So many units of a kind, part by part.
    fn lots(&self, choice: &Choice, kind: usize, units: u32) -> impl Iterator<Item = Lot> {
        let demand = self.request.demand;
        demand.parts_of(&demand.kinds[kind]).iter().map(move |part| {
            let (requests, pool) =
                (self.trial.shapes[part.shape].task.needs().requests(), choice.pool(part.role));
            let price = self.trial.accounts.dimensions.price(requests, pool.unwrap_or(PoolId::NONE));
            Lot { role: part.role, tasks: part.count * units, price }
        })
    }

    fn unit_cost(&self, choice: &Choice, kind: usize) -> Amounts {
        let mut cost = Amounts::default();
        for Lot { tasks, price, .. } in self.lots(choice, kind, 1) {
            price.iter().for_each(|(dimension, amount)| cost.add(dimension, amount * i128::from(tasks)));
        }
        cost
    }

    /// Caps each kind at what the limits would allow of it alone, or says which limit rules the choice out.
    fn afford(&self, choice: &mut Choice, payer: &Payer, shortage: &mut Shortage) -> Option<Breach> {
        let (demand, accounts) = (self.request.demand, &self.trial.accounts);
        let lots: Vec<Lot> =
            (0..demand.kinds.len()).flat_map(|kind| self.lots(choice, kind, choice.caps[kind])).collect();
        let least = least(&lots, &demand.role_short, demand.total_short);
        if let Some(breach) = accounts.refusal(payer, &least, IdleRoom::IsSearched) {
            return Some(breach);
        }
        if accounts.exceeds_idle(&least) {
            return None;
        }
        let mut narrowest = None;
        for kind in 0..demand.kinds.len() {
            for (dimension, cost) in self.unit_cost(choice, kind).iter() {
                let needed = cost * i128::from(choice.caps[kind]);
                let Some(mut scarcity) =
                    accounts.scarcity(payer, dimension).filter(|limit| limit.left < needed)
                else {
                    continue;
                };
                choice.caps[kind] = (scarcity.left / cost) as u32;
                scarcity.needed = cost * i128::from(choice.caps[kind] + 1);
                shortage.note(&scarcity);
                narrowest = Some(scarcity);
            }
        }
        narrowest.filter(|_| !demand.is_met_by(&choice.caps))
    }

    /// The choice with a role tied to each pool that has a node for it. The search's own pick comes last.
    fn by_pool(&self, choice: &Choice, role: u16, favourite: PoolId) -> impl Iterator<Item = Choice> {
        let parts = self.request.demand.parts.iter().filter(move |part| part.role == role);
        let has_node = move |pool: &PoolId| {
            let nodes = self.trial.nodes.pools.nodes(*pool);
            parts.clone().any(|part| self.trial.shapes[part.shape].eligible.meets(nodes))
        };
        let mut pools: Vec<PoolId> = self.trial.nodes.pools.config.ids().filter(has_node).collect();
        pools.sort_by_key(|pool| (*pool == favourite, Reverse(*pool)));
        pools.into_iter().map(move |pool| {
            let mut choice = choice.clone();
            choice.pools.resize(self.request.spec.roles.len(), None);
            choice.pools[usize::from(role)] = Some(pool);
            choice
        })
    }

    /// The choices that could mend a breach: each has one unit fewer of a kind that costs the resource. A guess at the
    /// best comes last, so that it is tried first.
    fn cheaper(&self, choice: &Choice, units: &[u32], breach: &Breach) -> Vec<Choice> {
        let costs = (0..units.len()).map(|kind| (self.unit_cost(choice, kind).get(breach.dimension), kind));
        let mut charged: Vec<(i128, usize)> =
            costs.filter(|(cost, kind)| *cost > 0 && units[*kind] > 0).collect();
        charged.sort_unstable();
        let with = |kind: usize, cap: u32| {
            let mut choice = choice.clone();
            choice.caps[kind] = cap;
            choice
        };
        let guess = match self.request.demand.is_growth {
            // Each kind is affordable alone, and the gang gets another turn for the rest.
            true => units.iter().position(|units| *units > 0).map(|kind| Choice {
                caps: (0..units.len()).map(|at| if at == kind { units[at] } else { 0 }).collect(),
                ..choice.clone()
            }),
            false => charged.last().map(|(cost, kind)| {
                let fewer = (breach.needed - breach.left + cost - 1) / cost;
                with(*kind, units[*kind].saturating_sub(fewer.try_into().unwrap_or(u32::MAX)))
            }),
        };
        charged.iter().map(|(_, kind)| with(*kind, units[*kind] - 1)).chain(guess).collect()
    }

    /// The demand as a search should see it under a choice.
    fn narrow(&mut self, choice: &Choice) -> Cow<'a, Demand> {
        let mut demand = Cow::Borrowed(self.request.demand);
        for (at, cap) in
            choice.caps.iter().enumerate().filter(|(at, cap)| **cap < self.request.demand.kinds[*at].units)
        {
            demand.to_mut().kinds[at].units = *cap;
        }
        for (at, part) in self.request.demand.parts.iter().enumerate() {
            if let Some(pool) = choice.pool(part.role) {
                demand.to_mut().parts[at].shape =
                    self.trial.shapes.in_pool(part.shape, pool, &self.trial.nodes);
            }
        }
        match choice.most_surplus {
            Some(most) => Cow::Owned(demand.cheaper(self.trial.shapes, most)),
            None => demand,
        }
    }
}

/// The thousandths that a task's named devices count as beyond what it asks for.
fn surplus(task: &PlacedTask) -> i64 {
    let beyond = |(name, used): (&Name, Quantity)| {
        used.thousandths() - task.needs().requests().get(name).thousandths()
    };
    task.uses().iter().map(beyond).sum()
}

/// Finds a role that has to be tied to one pool, and returns it with the pool of its first task.
///
/// A role has to be if it lies in two pools, if it lies in the pool whose limit is broken, or if it has more replicas
/// to come, which another pool may hold better.
fn loose_role(
    search: &Search<'_>,
    demand: &Demand,
    choice: &Choice,
    breached: Option<PoolId>,
) -> Option<(u16, PoolId)> {
    let (pools, tasks) = (&search.trial.nodes.pools, search.trial.placed());
    if pools.config.is_empty() {
        return None;
    }
    let mut roles: SmallVec<[(Option<PoolId>, bool, u32); 4]> =
        smallvec![(None, false, 0); demand.role_short.len()];
    for seat in tasks.iter().map(Seat::of) {
        let ((first, is_split, placed), pool) = (&mut roles[usize::from(seat.key.role)], pools.of(seat.node));
        (*is_split, *placed) = (*is_split || *first.get_or_insert(pool) != pool, *placed + 1);
    }
    let waiting = |role| {
        let of_kind = |kind| {
            demand
                .parts_of(kind)
                .iter()
                .filter(move |part| part.role == role)
                .map(|part| part.count * kind.units)
        };
        demand.kinds.iter().flat_map(of_kind).sum::<u32>()
    };
    roles.into_iter().zip(0..).filter(|(_, role)| choice.pool(*role).is_none()).find_map(
        |((first, is_split, placed), role)| {
            let first = first?;
            (is_split || breached == Some(first) || (!demand.is_growth && placed < waiting(role)))
                .then_some((role, first))
        },
    )
}
