//! Gives a turn to lanes that find no idle room, and could evict or reserve. They get it even while they sleep.
//!
//! Too much could help an eviction to wait for all of it by name. So these lanes are looked over whenever anything
//! has changed, and one whose search was long and came to nothing rests in proportion.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use posse_model::cluster::DomainId;
use posse_model::{Entitlement, Time};

use super::{Allocator, Timer};
use crate::index::Shapes;
use crate::line::lanes::{Class, ClassId, Errands, Lane, LaneId};
use crate::queue::Turn;
use crate::quota::{Accounts, Amounts, Payer, QueueId};
use crate::search::demand::Demand;
use crate::state::Nodes;
use crate::state::Record;

/// A search that came to nothing is not repeated for this long for each task that it looked at.
const REST_PER_TASK: Duration = Duration::from_micros(25);
/// Past this many lanes that rest, each rests longer, so that together they take no more time.
const RESTING_LANES: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(60);
/// So many of each queue's starving lanes get a turn, and after half as many turns they are looked over again.
const STARVING_PER_QUEUE: usize = 16;

/// It differs whenever a search could come to something else.
pub(super) type Stamp = (u64, u64);

pub(super) fn stamp(record: &Record) -> Stamp {
    (record.accounts.version, record.nodes.tasks.position())
}

/// How long to go without repeating a search over so many tasks. On a manual clock a search takes no time.
pub(super) fn rest_after(record: &Record, examined: usize) -> Duration {
    if record.has_manual_clock { Duration::ZERO } else { REST_PER_TASK * examined as u32 }
}

#[derive(Default)]
pub(super) struct Rousing {
    /// Whether the lanes have to be looked over before the next turn.
    pub(super) is_due: bool,
    pub(super) has_placed_minimums: bool,
    /// When they last were, and how many gangs had joined the line by then.
    seen: Option<(Stamp, u64)>,
    /// Turns that could have changed who starves first.
    turns: usize,
    resting: u32,
    failures: (Stamp, Failures),
}

/// Searches that came to nothing. They speak for lanes that differ only in their estimates.
#[derive(Default)]
pub(super) struct Failures {
    /// By priority and entitlement too, with whether victims would at least free enough quota.
    pub(super) to_evict: HashMap<(ClassId, Payer, i32, Entitlement), bool>,
    pub(super) to_reserve: HashSet<(ClassId, Payer)>,
}

impl Rousing {
    /// Those since anything last changed.
    pub(super) fn failures(&mut self, record: &Record) -> &mut Failures {
        if self.failures.0 != stamp(record) {
            self.failures = (stamp(record), Failures::default());
        }
        &mut self.failures.1
    }

    pub(super) fn note_failure(&mut self, errands: &mut Errands, record: &Record, examined: usize) {
        self.resting += 1;
        let rest = LONGEST_REST.min(rest_after(record, examined) * self.resting.div_ceil(RESTING_LANES));
        (errands.tried, errands.rests_until) = (Some(stamp(record)), record.now + rest);
    }

    pub(super) fn note_turn_without_reservation(&mut self) {
        self.turns += 1;
        self.is_due |= self.turns >= STARVING_PER_QUEUE / 2;
    }
}

impl Allocator {
    /// Whether anything has changed since the lanes were last looked over.
    pub(super) fn has_news_for_sleepers(&self, record: &Record) -> bool {
        self.rousing.seen != Some((stamp(record), self.line.joins))
    }

    pub(super) fn rouse(&mut self, record: &mut Record) {
        let (now, stamp, powers) = (record.now, stamp(record), self.settings.eviction);
        (self.rousing.is_due, self.rousing.seen, self.rousing.turns) =
            (false, Some((stamp, self.line.joins)), 0);
        self.rousing.has_placed_minimums = false;
        let starves_before = self
            .backfill
            .starves_before(now, self.settings.reserve_after)
            .filter(|time| self.line.oldest <= *time);
        let surplus = if powers.reclaims && !self.line.lanes.is_empty() {
            record.accounts.surplus()
        } else {
            Amounts::default()
        };
        let could_preempt = powers.preempts
            && record.accounts.lowest_evictable().is_some_and(|lowest| lowest < self.line.top_priority);
        let mut lost_admission = self.admission.by_evicting.clone();
        let could_evict = could_preempt || !surplus.is_empty() || self.line.has_other_entitlements;
        if starves_before.is_none() && !could_evict && lost_admission.is_empty() {
            return;
        }
        let (mut evicting, mut starving) = (Vec::new(), HashMap::<QueueId, Vec<(&Turn, LaneId)>>::default());
        let (mut widest, mut next_due, mut resting) = (HashMap::default(), None, 0);
        let (mut oldest, mut top_priority) = (Time::from_millis(u64::MAX), i32::MIN);
        self.line.has_other_entitlements = false;
        for (id, lane) in &self.line.lanes {
            let (class, Some(turn)) = (&mut self.line.classes[lane.class], lane.first_turn()) else {
                continue;
            };
            let (account, key) = (&record.accounts[lane.key.payer.queue], &lane.key);
            (oldest, top_priority) = (oldest.min(turn.arrival.0), top_priority.max(key.priority));
            let preempts = powers.preempts
                && account.evictable.first().is_some_and(|(lowest, _)| *lowest < key.priority);
            let is_starving = starves_before.is_some_and(|time| turn.arrival.0 <= time)
                && !class.demand.is_growth
                && class.demand.stated.is_none()
                && lane.errands.reserves_from <= now;
            self.line.has_other_entitlements |= key.entitlement != Entitlement::Share;
            let is_entitled = match key.entitlement {
                Entitlement::Guarantee => {
                    powers.reclaims && record.accounts.has_unused_guarantee(key.payer.queue)
                }
                Entitlement::Priority => powers.preempts || powers.reclaims,
                _ => !surplus.is_empty(),
            };
            let may_evict = key.evicts && (preempts || is_entitled);
            if !(may_evict || is_starving) || is_too_large(class, &self.shapes, &record.nodes, &mut widest) {
                continue;
            }
            if is_starving {
                starving.entry(key.payer.queue).or_default().push((turn, id));
            }
            if may_evict
                && (preempts
                    || key.entitlement != Entitlement::Share
                    || could_reclaim(lane, class, &self.shapes, &record.accounts, &surplus))
            {
                lost_admission.remove(&id);
                resting += u32::from(lane.errands.tried.is_some());
                match lane.errands.rests_until {
                    _ if lane.errands.tried == Some(stamp) => {}
                    until if until <= now => evicting.push(id),
                    until => next_due = next_due.into_iter().chain([until]).min(),
                }
            }
        }
        let first = starving.into_values().flat_map(|mut lanes| {
            lanes.sort_unstable();
            lanes.into_iter().take(STARVING_PER_QUEUE).map(|(_, id)| id)
        });
        let mut roused: Vec<LaneId> = first.chain(evicting.iter().copied()).collect();
        roused.sort_unstable();
        (self.line.oldest, self.line.top_priority, self.rousing.resting) = (oldest, top_priority, resting);
        evicting.into_iter().for_each(|id| self.line.lanes[id].errands.evicts = true);
        roused.into_iter().for_each(|id| self.line.set_roused(id, true));
        lost_admission.into_iter().for_each(|id| self.set_admitted_by_evicting(id, false));
        self.timers.extend(next_due.map(|time| (time, Timer::Rested)));
    }
}

/// Whether the largest domain, of the largest nodes, would be too small for one of its roles even when empty.
fn is_too_large(class: &mut Class, shapes: &Shapes, nodes: &Nodes, widest: &mut HashMap<u8, u64>) -> bool {
    if class.too_large.0 != nodes.specs.position() + 1 {
        let (demand, topology) = (&class.demand, nodes.store.topology());
        let is_too_large = |(at, part): (usize, &crate::search::demand::Part)| {
            let depth = if demand.kinds[demand.kind_at(at)].is_anywhere { 0 } else { demand.required };
            let size = *widest.entry(depth).or_insert_with(|| {
                let mut most = 0;
                topology.each_domain(DomainId::ROOT, depth, &mut |domain| {
                    most = topology.domain(domain).size.max(most)
                });
                most.into()
            });
            let needed = match demand.parts.len() {
                1 => demand.total_short,
                _ if demand.parts.iter().filter(|other| other.role == part.role).count() > 1 => 0,
                _ => demand.role_short[usize::from(part.role)],
            };
            nodes.most_on_a_node(shapes[part.shape].task.needs().requests()).saturating_mul(size)
                < needed.into()
        };
        class.too_large = (nodes.specs.position() + 1, demand.parts.iter().enumerate().any(is_too_large));
    }
    class.too_large.1
}

/// Whether some queue has too much of what the lane asks for, and its own could end within its share or a guarantee.
fn could_reclaim(
    lane: &Lane,
    class: &mut Class,
    shapes: &Shapes,
    accounts: &Accounts,
    surplus: &Amounts,
) -> bool {
    let demand: &Demand = &class.demand;
    let ask = class.least.get_or_insert_with(|| {
        demand.stated.as_deref().cloned().unwrap_or_else(|| demand.least(shapes, &accounts.dimensions))
    });
    let queue = lane.key.payer.queue;
    ask.iter().any(|(of, _)| surplus.get(of) > 0)
        && (ask.iter().all(|(of, amount)| accounts.excess(queue, of) + amount <= 0)
            || accounts.has_unused_guarantee(queue))
}
