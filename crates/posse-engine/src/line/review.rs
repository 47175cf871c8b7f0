//! Gives extra turns to the lanes that find no idle room, and might evict or reserve.
//!
//! Almost any change could help them, and a search for victims is costly. So a *review* looks the lanes over with
//! quick tests, and only those that pass get a turn.

use std::time::Duration;

use foldhash::HashMap;
use posse_model::cluster::DomainId;
use posse_model::{Entitlement, Time};

use super::allowance::Allowance;
use super::lane::{Class, ClassId, Lane, LaneId, LaneKey};
use super::starving::{FrontOfLine, STARVING_PER_QUEUE, Starving};
use super::{Line, waking};
use crate::api::NoEviction;
use crate::decide::{Blocked, EvictionRules, Rules};
use crate::index::{Index, Shapes};
use crate::queue::Turn;
use crate::quota::{Accounts, Amounts, Payer, QueueId};
use crate::search::demand::Part;
use crate::state::{Nodes, Record};

const LONGEST_FRONT: usize = 4096;

/// Lanes that are equal in this may evict the same gangs.
type VictimsKey = (ClassId, Payer, i32, Entitlement, bool);

/// Bounds on the gangs in the lanes, by which most reviews end at once.
struct Bounds {
    /// No gang arrived earlier, or has a higher priority.
    oldest: Time,
    top_priority: i32,
    /// Whether a gang may have an entitlement that holds even while no queue is above its share.
    has_other_entitlements: bool,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { oldest: Time::from_millis(u64::MAX), top_priority: i32::MIN, has_other_entitlements: false }
    }
}

impl Bounds {
    #[inline]
    fn include(&mut self, key: &LaneKey, turn: &Turn) {
        self.oldest = self.oldest.min(turn.arrival.0);
        self.top_priority = self.top_priority.max(key.priority);
        self.has_other_entitlements |= key.entitlement != Entitlement::Share;
    }
}

/// A review takes time in the number of lanes. So while gangs are placed on idle room it is put off, until no lane
/// is ready or extra replicas are next. Other changes [hurry](Review::hurry) it.
pub(crate) struct Review {
    bounds: Bounds,
    front: Option<FrontOfLine>,
    /// Whether anything has happened that the last review did not see.
    is_outdated: bool,
    /// Whether it comes before the next turn.
    is_due: bool,
    /// Since the last review: whether a minimum was placed, and how many turns could have changed who starves first.
    has_placed_minimums: bool,
    starving_turns: usize,
    /// When the next gang will have waited long enough for one.
    pub(super) next_starving: Option<Time>,
    /// Searches for victims that have come to nothing since anything last changed. They speak for the lanes of equal gangs.
    failures: HashMap<VictimsKey, Blocked>,
    pub(super) allowance: Allowance,
}

impl Review {
    pub(super) fn new(allowance: Allowance) -> Self {
        Self {
            bounds: Bounds::default(),
            front: None,
            is_outdated: true,
            is_due: false,
            has_placed_minimums: false,
            starving_turns: 0,
            next_starving: None,
            failures: HashMap::default(),
            allowance,
        }
    }

    #[inline]
    pub(super) fn outdate(&mut self) {
        self.is_outdated = true;
    }

    /// If the review is outdated, makes it due before the next turn and returns true.
    pub(crate) fn hurry(&mut self) -> bool {
        self.is_due = self.is_outdated;
        self.is_due
    }

    /// What the last minimums changed may let another evict, and that comes before any extra replica.
    pub(crate) fn hurry_before_growth(&mut self) -> bool {
        self.has_placed_minimums && self.hurry()
    }

    #[inline]
    pub(super) fn note_join(&mut self, lane: LaneId, key: &LaneKey, turn: &Turn) {
        if let Some(front) = &mut self.front {
            front.lanes.insert(lane);
            // Lanes come and go while no review needs the list.
            self.front.take_if(|front| front.lanes.len() > LONGEST_FRONT);
        }
        self.bounds.include(key, turn);
        self.outdate();
    }

    /// Forgets the searches that came to nothing.
    #[inline]
    pub(super) fn note_change(&mut self) {
        if !self.failures.is_empty() {
            self.failures = HashMap::default();
        }
        self.outdate();
    }

    pub(super) fn note_placed_minimum(&mut self) {
        self.has_placed_minimums = true;
    }

    /// Notes that a gang which has waited long enough has had its turn, and has no reservation.
    pub(super) fn note_starving_turn(&mut self) {
        self.starving_turns += 1;
        if self.starving_turns >= STARVING_PER_QUEUE / 2 {
            self.outdate();
            self.hurry();
        }
    }
}

/// What stopped the last search for victims of a lane like this one, if nothing has changed since.
pub(crate) fn known_failure(line: &Line, lane: LaneId) -> Option<Blocked> {
    line.review.failures.get(&victims_key(&line.lanes.lanes[lane])).cloned()
}

/// Notes that a lane's first gang looked at so many tasks for victims, and did not get any.
pub(crate) fn note_no_victims(
    line: &mut Line,
    record: &Record,
    index: &Index,
    id: LaneId,
    blocked: Blocked,
    examined: usize,
) {
    line.review.allowance.spend(record.now, examined);
    waking::sleep_without_victims(line, record, index, id, &blocked);
    let lane = &mut line.lanes.lanes[id];
    (lane.seeks_victims, lane.has_found_no_victims) = (false, true);
    let (key, has_tasks) = (victims_key(lane), line.lanes.classes[lane.class].demand.stated.is_none());
    let (Blocked::NoVictims(findings), Some(gang)) = (&blocked, lane.first()) else { return };
    if has_tasks && !findings.is_reserved && findings.obstacle != Some(NoEviction::InVain) {
        line.admission.set_by_evicting(&line.lanes, id, findings.could_afford);
        // An evicted gang may not reclaim from those who evicted it, so its failure does not speak for other gangs.
        // Nor does one that depends on its estimate, or on how long it has waited.
        if !record.chains.was_evicted(gang)
            && !blocked.depends_on_estimate()
            && !line.rules.eviction.defragments
        {
            line.review.failures.insert(key, blocked);
        }
    }
}

fn victims_key(Lane { class, key, .. }: &Lane) -> VictimsKey {
    (*class, key.payer.clone(), key.priority, key.entitlement, key.evicts)
}

#[inline]
pub(crate) fn run_if_due(line: &mut Line, record: &mut Record, shapes: &Shapes) {
    if std::mem::take(&mut line.review.is_due) {
        run(line, record, shapes);
    }
}

fn run(line: &mut Line, record: &mut Record, shapes: &Shapes) {
    let (review, rules) = (&mut line.review, line.rules.eviction);
    (review.is_outdated, review.has_placed_minimums, review.starving_turns) = (false, false, 0);
    let starves_before =
        line.backfill.starves_before(record, &line.rules).filter(|time| review.bounds.oldest <= *time);
    let may_reclaim = rules.reclaims && !line.lanes.lanes.is_empty();
    let surplus = if may_reclaim { record.accounts.surplus() } else { Amounts::default() };
    let outranks_some =
        record.accounts.lowest_evictable().is_some_and(|lowest| lowest < review.bounds.top_priority);
    let has_leaving = record.claims.has_leaving(record.now);
    let could_evict = has_leaving
        || (rules.preempts && (outranks_some || record.accounts.has_elastic_gangs()))
        || !surplus.is_empty()
        || (rules.reclaims
            && record.accounts.has_guarantees()
            && record.accounts.lowest_evictable().is_some())
        || rules.defragments
        || review.bounds.has_other_entitlements;
    let reserve_after = starves_after(&line.rules);
    // A gang keeps its reservation only by having its turn.
    let holders = line.backfill.later.iter().filter_map(|gang| line.waiters.get(gang)?.lane());
    holders.for_each(|lane| line.lanes.set_extra_turn(lane, true));
    if starves_before.is_none() && !could_evict && line.admission.by_evicting.is_empty() {
        // If the oldest has waited long enough, the first review of this pass has found the next.
        let oldest_starves =
            reserve_after.filter(|_| !line.lanes.lanes.is_empty()).map(|wait| review.bounds.oldest + wait);
        if oldest_starves.is_none_or(|time| time > record.now) {
            review.next_starving = oldest_starves;
        }
        return;
    }

    let mut tests = QuickTests { record, shapes, rules, surplus, widest: HashMap::default() };
    let only_reserves = !could_evict && line.admission.by_evicting.is_empty();
    let front =
        review.front.take().filter(|list| only_reserves && list.nodes == record.nodes.specs.position());
    let among_few = front.and_then(|mut front| {
        front.lanes.retain(|lane| line.lanes.lanes.contains_key(*lane));
        let found = look_over(line, &mut tests, front.lanes.iter().copied(), starves_before.is_some());
        found.starving.is_complete_within(&front).then(|| {
            line.review.front = Some(front);
            found
        })
    });
    let Candidates { starving, mut evicting } = among_few.unwrap_or_else(|| {
        let all: Vec<LaneId> = line.lanes.lanes.keys().collect();
        line.review.bounds = Bounds::default();
        let mut found = look_over(line, &mut tests, all.into_iter(), starves_before.is_some());
        line.review.front = only_reserves.then(|| found.starving.front(record.nodes.specs.position()));
        found
    });
    let mut lost_admission = line.admission.by_evicting.clone();
    evicting.iter().for_each(|id| _ = lost_admission.remove(id));
    evicting.retain(|id| line.lanes.lanes[*id].victims_sleep.helps.is_empty());
    let mut chosen: Vec<LaneId> = starving.first().collect();
    let review = &line.review;
    if let Some(until) = review.allowance.overdrawn_until(record.now) {
        let repeating: Vec<LaneId> =
            evicting.extract_if(.., |id| line.lanes.lanes[*id].has_found_no_victims).collect();
        repeating.into_iter().for_each(|id| waking::rest(line, id, until));
    }
    chosen.extend(&evicting);
    chosen.sort_unstable();

    evicting.into_iter().for_each(|id| line.lanes.lanes[id].seeks_victims = true);
    for id in chosen {
        line.lanes.stop_passing_over(id);
        line.lanes.set_extra_turn(id, true);
    }
    lost_admission.into_iter().for_each(|id| line.admission.set_by_evicting(&line.lanes, id, false));
}

/// How long a gang waits before it may reserve, or have others moved. `None` if it may do neither.
fn starves_after(rules: &Rules) -> Option<Duration> {
    rules.reserve_after.or(rules.eviction.defragments.then_some(rules.eviction.reserve_after))
}

/// The lanes that pass the quick tests.
#[derive(Default)]
struct Candidates {
    starving: Starving,
    evicting: Vec<LaneId>,
}

fn look_over(
    line: &mut Line,
    tests: &mut QuickTests<'_>,
    lanes: impl Iterator<Item = LaneId>,
    may_reserve: bool,
) -> Candidates {
    let (record, review, wait) = (tests.record, &mut line.review, starves_after(&line.rules));
    let (mut found, has_leaving) = (Candidates::default(), record.claims.has_leaving(record.now));
    review.next_starving = None;
    for id in lanes {
        let lane = &line.lanes.lanes[id];
        let (class, Some((turn, _))) = (&mut line.lanes.classes[lane.class], lane.earliest()) else {
            continue;
        };
        review.bounds.include(&lane.key, turn);
        let lacks_minimum = !class.demand.is_growth && class.demand.stated.is_none();
        let starves_at = wait.map(|wait| turn.arrival.0 + wait).filter(|_| lacks_minimum);
        let has_waited = starves_at.is_some_and(|time| time <= record.now);
        if let Some(time) = starves_at.filter(|_| !has_waited) {
            review.next_starving = review.next_starving.into_iter().chain([time]).min();
            found.starving.add_young(id);
        }
        let is_starving = may_reserve && has_waited && lane.key.holder.is_none();
        let might_move = tests.rules.defragments && has_waited && lane.key.evicts;
        // Room that drains goes to the minimums in turn, whether or not they have anyone to evict.
        let might_evict = (has_leaving && lacks_minimum) || might_move || tests.might_evict(&lane.key, class);
        if !(might_evict || is_starving) || tests.is_too_large(class) {
            continue;
        }
        if is_starving {
            let may_try = lane.reserves_from <= record.now && !line.backfill.has_failed(id);
            found.starving.add(lane.key.payer.queue, turn, id, may_try);
        }
        found.evicting.extend(might_evict.then_some(id));
    }
    found
}

/// Tests that rule out most lanes without a search.
struct QuickTests<'a> {
    record: &'a Record,
    shapes: &'a Shapes,
    rules: EvictionRules,
    /// Above 0 for each resource that some queue has too much of.
    surplus: Amounts,
    /// By depth, the number of nodes in the largest domain.
    widest: HashMap<u8, u64>,
}

impl QuickTests<'_> {
    fn might_evict(&self, key: &LaneKey, class: &mut Class) -> bool {
        let (accounts, queue) = (&self.record.accounts, key.payer.queue);
        let outranks_some =
            accounts[queue].evictable.first().is_some_and(|(lowest, ..)| *lowest < key.priority);
        let has_elastic_equals = !class.demand.is_growth
            && accounts[queue].elastic.first().is_some_and(|(lowest, ..)| *lowest <= key.priority);
        let mut is_entitled = || match key.entitlement {
            Entitlement::Guarantee => self.rules.reclaims && accounts.has_unused_guarantee(queue),
            Entitlement::Priority => self.rules.preempts || self.rules.reclaims,
            _ if self.rules.reclaims && self.might_be_covered(queue, class, accounts) => true,
            _ => !self.surplus.is_empty() && self.might_reclaim_its_share(queue, class, accounts),
        };
        key.evicts && ((self.rules.preempts && (outranks_some || has_elastic_equals)) || is_entitled())
    }

    /// Whether a guarantee of a queue, or of an ancestor, could cover what a class asks for.
    fn might_be_covered(&self, queue: QueueId, class: &mut Class, accounts: &Accounts) -> bool {
        // In these cases the search asks for something other than the least of the whole demand.
        let may_ask_otherwise = class.demand.is_growth
            || !self.record.nodes.pools.config.is_empty()
            || accounts.dimensions.has_cluster_resources();
        accounts.has_unused_guarantee(queue)
            && (may_ask_otherwise || {
                let ask =
                    class.least.get_or_insert_with(|| class.demand.least(self.shapes, &accounts.dimensions));
                accounts.ends_covered(&accounts.side(queue, QueueId::ROOT), ask)
            })
    }

    /// Whether some queue has too much of what a class asks for, and this one could end within its share.
    fn might_reclaim_its_share(&self, queue: QueueId, class: &mut Class, accounts: &Accounts) -> bool {
        let ask = class.least.get_or_insert_with(|| class.demand.least(self.shapes, &accounts.dimensions));
        let ends_within_share = || ask.iter().all(|(of, amount)| accounts.excess(queue, of) + amount <= 0);
        ask.iter().any(|(of, _)| self.surplus.get(of) > 0) && ends_within_share()
    }

    /// Whether the largest domain, of the largest nodes, would be too small for one of its roles even when empty.
    fn is_too_large(&mut self, class: &mut Class) -> bool {
        let (nodes, demand) = (&self.record.nodes, &class.demand);
        if let Some((_, known)) =
            class.is_too_large.filter(|(position, _)| *position == nodes.specs.position())
        {
            return known;
        }
        let is_too_large = |(at, part): (usize, &Part)| {
            let depth = if demand.kinds[demand.kind_at(at)].is_anywhere { 0 } else { demand.required };
            let size = *self.widest.entry(depth).or_insert_with(|| largest_domain(nodes, depth));
            let needed = match demand.parts.len() {
                1 => demand.total_short,
                _ if demand.parts.iter().filter(|other| other.role == part.role).count() > 1 => 0,
                _ => demand.role_short[usize::from(part.role)],
            };
            nodes.most_on_a_node(self.shapes[part.shape].task.needs().requests()).saturating_mul(size)
                < needed.into()
        };
        let is_too_large = demand.parts.iter().enumerate().any(is_too_large);
        class.is_too_large = Some((nodes.specs.position(), is_too_large));
        is_too_large
    }
}

fn largest_domain(nodes: &Nodes, depth: u8) -> u64 {
    let (topology, mut most) = (nodes.store.topology(), 0);
    topology.each_domain(DomainId::ROOT, depth, &mut |domain| most = topology.domain(domain).size.max(most));
    most.into()
}
