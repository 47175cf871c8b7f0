//! Gives extra turns to the lanes that find no idle room, and might evict or reserve.
//!
//! Almost any change could help them, and a search for victims is costly. So a *review* looks the lanes over with
//! quick tests, and only those that pass get a turn.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use posse_model::cluster::DomainId;
use posse_model::{Entitlement, Time};

use super::Line;
use super::lane::{Class, ClassId, Lane, LaneId, LaneKey};
use super::lanes::Alarm;
use crate::api::NoEviction;
use crate::decide::{Blocked, EvictionRules};
use crate::ids::GangId;
use crate::index::Shapes;
use crate::queue::Turn;
use crate::quota::{Accounts, Amounts, Payer, QueueId};
use crate::search::demand::Part;
use crate::state::{Nodes, Record};

const REST_PER_TASK: Duration = Duration::from_micros(25);
const RESTING_LANES: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(60);
/// So many of each queue's starving lanes get a turn, and after half as many turns they are reviewed again.
const STARVING_PER_QUEUE: usize = 16;

pub(super) type Stamp = (u64, u64);

pub(crate) fn stamp(record: &Record) -> Stamp {
    (record.accounts.version, record.nodes.tasks.position())
}

pub(super) fn rest_after(record: &Record, examined: usize) -> Duration {
    if record.has_manual_clock { Duration::ZERO } else { REST_PER_TASK * examined as u32 }
}

/// Lanes that are equal in this may evict the same gangs.
type VictimsKey = (ClassId, Payer, i32, Entitlement);

/// Searches that have come to nothing since anything last changed. They speak for lanes that differ only in their
/// estimates.
#[derive(Default)]
pub(super) struct Failures {
    to_evict: HashMap<VictimsKey, Blocked>,
    pub(super) to_reserve: HashSet<(ClassId, Payer)>,
}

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

#[derive(Default)]
pub(crate) struct Review {
    bounds: Bounds,
    /// Whether it has to come before the next turn.
    is_due: bool,
    has_placed_minimums: bool,
    seen: Option<(Stamp, u64)>,
    /// Turns since the last review that could have changed who starves first.
    starving_turns: usize,
    resting: u32,
    failures: (Stamp, Failures),
}

impl Review {
    #[inline]
    pub(super) fn note_join(&mut self, key: &LaneKey, turn: &Turn) {
        self.bounds.include(key, turn);
    }

    pub(crate) fn hurry(&mut self) {
        self.is_due = true;
    }

    pub(super) fn note_placed_minimum(&mut self) {
        self.has_placed_minimums = true;
    }

    /// Notes that a gang which has waited long enough has had its turn, and has no reservation.
    pub(super) fn note_starving_turn(&mut self) {
        self.starving_turns += 1;
        self.is_due |= self.starving_turns >= STARVING_PER_QUEUE / 2;
    }

    pub(super) fn failures(&mut self, record: &Record) -> &mut Failures {
        if self.failures.0 != stamp(record) {
            self.failures = (stamp(record), Failures::default());
        }
        &mut self.failures.1
    }
}

/// Has a review come before the next turn if anything has changed since the last. False if nothing has.
pub(crate) fn hurry_if_outdated(line: &mut Line, record: &Record) -> bool {
    let is_outdated = line.review.seen != Some((stamp(record), line.lanes.joins));
    line.review.is_due |= is_outdated;
    is_outdated
}

/// What the last minimums changed may let another evict, and that comes before any extra replica.
pub(crate) fn hurry_before_growth(line: &mut Line) -> bool {
    line.review.is_due |= line.review.has_placed_minimums;
    line.review.has_placed_minimums
}

/// What stopped the last search for victims of a lane like this one, if nothing has changed since.
pub(crate) fn known_failure(line: &mut Line, record: &Record, lane: LaneId) -> Option<Blocked> {
    line.review.failures(record).to_evict.get(&victims_key(&line.lanes.lanes[lane])).cloned()
}

/// Notes that a lane's first gang looked at so many tasks for victims, and did not get any.
pub(crate) fn note_no_victims(
    line: &mut Line,
    record: &Record,
    id: LaneId,
    gang: GangId,
    blocked: Blocked,
    examined: usize,
) {
    let (lane, review) = (&mut line.lanes.lanes[id], &mut line.review);
    review.resting += 1;
    let rest = LONGEST_REST.min(rest_after(record, examined) * review.resting.div_ceil(RESTING_LANES));
    (lane.tried, lane.rests_until) = (Some(stamp(record)), record.now + rest);
    let (key, has_tasks) = (victims_key(lane), line.lanes.classes[lane.class].demand.stated.is_none());
    let Blocked::NoVictims(findings) = &blocked else { return };
    // On a manual clock an instant has no length, and the next may be hours away.
    let has_length = !record.has_manual_clock || line.rules.eviction.min_runtime > Duration::ZERO;
    let changes = findings.evictable_from.filter(|_| has_length).into_iter().chain(findings.drains_by);
    line.lanes.alarms.extend(changes.map(|time| (time, Alarm::Ripe)));
    if has_tasks && findings.obstacle != Some(NoEviction::InVain) {
        line.admission.set_by_evicting(&line.lanes, id, findings.could_afford);
        // A gang that has been evicted may have to spare some whom its equals need not.
        if !record.chains.was_evicted(gang) {
            review.failures(record).to_evict.insert(key, blocked);
        }
    }
}

fn victims_key(Lane { class, key, .. }: &Lane) -> VictimsKey {
    (*class, key.payer.clone(), key.priority, key.entitlement)
}

#[inline]
pub(crate) fn run_if_due(line: &mut Line, record: &mut Record, shapes: &Shapes) {
    if std::mem::take(&mut line.review.is_due) {
        run(line, record, shapes);
    }
}

fn run(line: &mut Line, record: &mut Record, shapes: &Shapes) {
    let (review, rules) = (&mut line.review, line.rules.eviction);
    (review.seen, review.starving_turns) = (Some((stamp(record), line.lanes.joins)), 0);
    review.has_placed_minimums = false;
    let starves_before =
        line.backfill.starves_before(record.now, &line.rules).filter(|time| review.bounds.oldest <= *time);
    let may_reclaim = rules.reclaims && !line.lanes.lanes.is_empty();
    let surplus = if may_reclaim { record.accounts.surplus() } else { Amounts::default() };
    let outranks_some =
        record.accounts.lowest_evictable().is_some_and(|lowest| lowest < review.bounds.top_priority);
    let could_evict =
        (rules.preempts && outranks_some) || !surplus.is_empty() || review.bounds.has_other_entitlements;
    if starves_before.is_none() && !could_evict && line.admission.by_evicting.is_empty() {
        return;
    }

    let mut tests = QuickTests { record, shapes, rules, surplus, widest: HashMap::default() };
    let mut starving: HashMap<QueueId, Vec<(&Turn, LaneId)>> = HashMap::default();
    let (mut evicting, mut lost_admission) = (Vec::new(), line.admission.by_evicting.clone());
    let (mut next_due, mut resting) = (None, 0);
    review.bounds = Bounds::default();
    for (id, lane) in &line.lanes.lanes {
        let (class, Some(turn)) = (&mut line.lanes.classes[lane.class], lane.first_turn()) else { continue };
        review.bounds.include(&lane.key, turn);
        let is_starving = starves_before.is_some_and(|time| turn.arrival.0 <= time)
            && !class.demand.is_growth
            && class.demand.stated.is_none()
            && lane.reserves_from <= record.now;
        let might_evict = tests.might_evict(&lane.key, class);
        if !(might_evict || is_starving) || tests.is_too_large(class) {
            continue;
        }
        if is_starving {
            starving.entry(lane.key.payer.queue).or_default().push((turn, id));
        }
        if might_evict {
            lost_admission.remove(&id);
            resting += u32::from(lane.tried.is_some());
            match lane.rests_until {
                _ if lane.tried == Some(stamp(record)) => {}
                until if until <= record.now => evicting.push(id),
                until => next_due = next_due.into_iter().chain([until]).min(),
            }
        }
    }
    let first_starving = starving.into_values().flat_map(|mut lanes| {
        lanes.sort_unstable();
        lanes.into_iter().take(STARVING_PER_QUEUE).map(|(_, id)| id)
    });
    let mut chosen: Vec<LaneId> = first_starving.chain(evicting.iter().copied()).collect();
    chosen.sort_unstable();
    review.resting = resting;
    evicting.into_iter().for_each(|id| line.lanes.lanes[id].seeks_victims = true);
    chosen.into_iter().for_each(|id| line.lanes.set_extra_turn(id, true));
    lost_admission.into_iter().for_each(|id| line.admission.set_by_evicting(&line.lanes, id, false));
    line.lanes.alarms.extend(next_due.map(|time| (time, Alarm::Rested)));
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
            accounts[queue].evictable.first().is_some_and(|(lowest, _)| *lowest < key.priority);
        let mut is_entitled = || match key.entitlement {
            Entitlement::Guarantee => self.rules.reclaims && accounts.has_unused_guarantee(queue),
            Entitlement::Priority => self.rules.preempts || self.rules.reclaims,
            _ => !self.surplus.is_empty() && self.might_reclaim_its_share(queue, class, accounts),
        };
        key.evicts && ((self.rules.preempts && outranks_some) || is_entitled())
    }

    /// Whether some queue has too much of what a class asks for, and this one could end within its share or a guarantee.
    fn might_reclaim_its_share(&self, queue: QueueId, class: &mut Class, accounts: &Accounts) -> bool {
        let ask = class.least.get_or_insert_with(|| class.demand.least(self.shapes, &accounts.dimensions));
        let ends_within_share = || ask.iter().all(|(of, amount)| accounts.excess(queue, of) + amount <= 0);
        ask.iter().any(|(of, _)| self.surplus.get(of) > 0)
            && (ends_within_share() || accounts.has_unused_guarantee(queue))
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
