//! Gives extra turns to the lanes that find no idle room, and might evict or reserve.
//!
//! Almost any change could help them, and a search for victims is costly. So a *review* looks the lanes over with
//! quick tests, and only those that pass get a turn.

use std::time::Duration;

use foldhash::HashMap;
use posse_model::{Entitlement, Time};

use super::allowance::Allowance;
use super::lane::{Class, ClassId, Lane, LaneId, LaneKey};
use super::roster::{Bounds, Roster};
use super::turns::KeyReader;
use super::{Line, waking};
use crate::api::NoEviction;
use crate::decide::{Blocked, EvictionRules, Rules};
use crate::index::{Index, Shapes};
use crate::queue::Turn;
use crate::quota::{Accounts, Givers, Payer, QueueId};
use crate::state::Record;

/// So many starving lanes get a turn in one review. Another review follows when half of them have had it.
const STARVING_PER_REVIEW: usize = 16;

/// Lanes that are equal in this may evict the same gangs.
type VictimsKey = (ClassId, Payer, i32, Entitlement, bool);

/// A review may take time in the number of lanes. So while gangs are placed on idle room it is put off, until no lane
/// is ready or extra replicas are next. Other changes [hurry](Review::hurry) it.
pub(crate) struct Review {
    pub(super) roster: Roster,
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
            roster: Roster::default(),
            is_outdated: true,
            is_due: false,
            has_placed_minimums: false,
            starving_turns: 0,
            next_starving: None,
            failures: HashMap::default(),
            allowance,
        }
    }

    /// Forgets every lane, since queue ids have lost their meaning.
    pub(super) fn start_over(&mut self, accounts: &Accounts) {
        *self = Self { roster: Roster::new(accounts), ..Self::new(self.allowance) };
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
        if self.starving_turns >= STARVING_PER_REVIEW / 2 {
            self.outdate();
            self.hurry();
        }
    }
}

/// Notes that a barrier or a plugin has cut a lane's turn short. If it is starving, others get its place in the next review.
pub(crate) fn note_skipped(line: &mut Line, lane: LaneId) {
    if line.review.roster.set_aside(lane) {
        line.review.outdate();
        line.review.note_starving_turn();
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

/// The roster is updated in every round too. No review runs during a pause, and the list of changed lanes would grow.
pub(super) fn begin_round(line: &mut Line, record: &Record, shapes: &Shapes) {
    line.review.roster.begin_round();
    line.review.roster.update(&mut line.lanes, record, shapes, starves_after(&line.rules));
    line.review.hurry();
}

#[inline]
pub(crate) fn run_if_due(line: &mut Line, record: &mut Record, index: &mut Index) {
    if std::mem::take(&mut line.review.is_due) {
        run(line, record, index);
    }
}

fn run(line: &mut Line, record: &mut Record, index: &mut Index) {
    let review = &mut line.review;
    (review.is_outdated, review.has_placed_minimums, review.starving_turns) = (false, false, 0);
    review.roster.update(&mut line.lanes, record, &index.shapes, starves_after(&line.rules));
    review.next_starving = review.roster.next_starving();

    // A gang keeps its reservation only by having its turn.
    let holders = line.backfill.later.iter().filter_map(|gang| line.waiters.get(gang)?.lane());
    holders.for_each(|lane| line.lanes.set_extra_turn(lane, true));

    let (starving, evicting) =
        (starving_lanes(line, record, index), evicting_lanes(line, record, &index.shapes));
    evicting.iter().for_each(|id| line.lanes.lanes[*id].seeks_victims = true);
    for id in starving.into_iter().chain(evicting) {
        line.lanes.stop_passing_over(id);
        line.lanes.set_extra_turn(id, true);
    }
}

/// The first lanes that may try for a reservation.
fn starving_lanes(line: &mut Line, record: &mut Record, index: &mut Index) -> Vec<LaneId> {
    if line.backfill.starves_before(record, &line.rules).is_none() {
        return Vec::new();
    }
    let (accounts, cluster) = (&mut record.accounts, &record.nodes.store);
    let mut reader = KeyReader { accounts, plugins: &mut index.plugins, cluster };
    let may_try = |id| line.lanes.lanes[id].barred.is_none() && !line.backfill.has_failed(id);
    line.review.roster.first_starving(STARVING_PER_REVIEW, &mut reader, may_try)
}

/// The lanes whose search for victims is worth making now. Those that could evict nobody are no longer admitted for that.
fn evicting_lanes(line: &mut Line, record: &mut Record, shapes: &Shapes) -> Vec<LaneId> {
    let rules = line.rules.eviction;
    let may_reclaim = rules.reclaims && line.review.roster.hopeful().next().is_some();
    let givers = if may_reclaim { record.accounts.givers() } else { Givers::default() };
    let tests =
        QuickTests { record, shapes, rules, givers, has_leaving: record.claims.has_leaving(record.now) };
    let mut evicting = Vec::new();
    if tests.might_any_evict(&line.review.roster.bounds) {
        let mut bounds = Bounds::default();
        for id in line.review.roster.hopeful() {
            let lane = &line.lanes.lanes[id];
            bounds.include(&lane.key);
            evicting.extend(tests.pass(lane, &mut line.lanes.classes[lane.class]).then_some(id));
        }
        line.review.roster.bounds = bounds;
    }

    let is_lost = |id: &&LaneId| evicting.binary_search(id).is_err();
    let lost_admission: Vec<LaneId> = line.admission.by_evicting.iter().filter(is_lost).copied().collect();
    lost_admission.into_iter().for_each(|id| line.admission.set_by_evicting(&line.lanes, id, false));

    evicting.retain(|id| line.lanes.lanes[*id].victims_sleep.helps.is_empty());
    if let Some(until) = line.review.allowance.overdrawn_until(record.now) {
        let repeating: Vec<LaneId> =
            evicting.extract_if(.., |id| line.lanes.lanes[*id].has_found_no_victims).collect();
        repeating.into_iter().for_each(|id| waking::rest(line, id, until));
    }
    evicting
}

/// How long a gang waits before it may reserve, or have others moved. `None` if it may do neither.
fn starves_after(rules: &Rules) -> Option<Duration> {
    rules.reserve_after.or(rules.eviction.defragments.then_some(rules.eviction.reserve_after))
}

/// Tests that rule out most lanes without a search.
struct QuickTests<'a> {
    record: &'a Record,
    shapes: &'a Shapes,
    rules: EvictionRules,
    givers: Givers,
    /// Whether some tasks drain.
    has_leaving: bool,
}

impl QuickTests<'_> {
    fn might_any_evict(&self, bounds: &Bounds) -> bool {
        let (accounts, rules) = (&self.record.accounts, self.rules);
        let outranks_some = accounts.lowest_evictable().is_some_and(|lowest| lowest < bounds.top_priority);
        self.has_leaving
            || (rules.preempts && (outranks_some || accounts.has_elastic_gangs()))
            || !self.givers.is_empty()
            || (rules.reclaims && accounts.has_guarantees() && accounts.lowest_evictable().is_some())
            || rules.defragments
            || bounds.has_other_entitlements
    }

    fn pass(&self, lane: &Lane, class: &mut Class) -> bool {
        let has_waited = |(turn, _): (&Turn, _)| turn.arrival.0 + self.rules.reserve_after <= self.record.now;
        let might_move = self.rules.defragments && lane.key.evicts && lane.earliest().is_some_and(has_waited);
        // Room that drains goes to the minimums in turn, whether or not they have anyone to evict.
        (class.demand.lacks_minimum() && (self.has_leaving || might_move))
            || self.might_evict(&lane.key, class)
    }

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
            _ => !self.givers.is_empty() && self.might_reclaim_its_share(queue, class, accounts),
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
        self.givers.could_give(accounts, queue, ask)
    }
}
