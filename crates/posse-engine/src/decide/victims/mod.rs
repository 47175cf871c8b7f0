//! Makes room for a gang by evicting others: `preempt` and `reclaim` as one search.
//!
//! Arithmetic on the nodes puts the victims in a promising order. They are then lifted in a trial until the
//! ordinary search finds a placement, and every one that it does not need is put back.

mod candidates;
mod clearing;
mod doubts;
mod emptiest;
mod fairness;
mod lifting;
mod moves;
mod offers;
mod reprieve;
mod search;
mod survey;
mod units;
mod usable_nodes;

use std::time::Duration;

use posse_model::cluster::Seat;
use posse_model::{NodeSet, Time};

use super::blocked::NoVictims;
use super::{Blocked, EvictionRules, Seeker, due_for_maintenance, passing};
use crate::api::NoEviction;
use crate::index::Freshness;
use crate::search::limits::LimitedSearch;
use crate::state::{ClaimKind, Eviction, Placement};
use crate::trial::Trial;
use search::{Proposal, VictimSearch};

pub(super) use clearing::Clearing;

pub(super) use doubts::{Suspects, doubtful_nodes};
pub(super) use emptiest::emptiest_nodes;
pub(super) use lifting::Lifting;
pub(super) use units::{Cost, Severity, Victims};

/// A gang waits for idle room instead of evicting whole gangs, for this part of the time that the youngest has run.
const WAIT_PER_RUNTIME: u32 = 100;
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// If the host has not released a taker's victims in time, it gets one other set. After that it waits for them.
const MOST_OVERDUE_TAKEOVERS: usize = 2;

/// Places a gang with as few victims as will do, or else by moving others. With `asks_admission`, a failure says whether
/// victims would free enough quota. `freshness` is for the verdicts on the gangs to be moved.
pub(crate) fn place(
    trial: &mut Trial<'_>,
    seeker: Seeker<'_>,
    (rules, freshness): (EvictionRules, Freshness),
    asks_admission: bool,
) -> Result<Placement, Blocked> {
    let placement = evict_or_move(trial, seeker, (rules, freshness), asks_admission)?;
    let Some(too_late) = too_late_by_then(trial, seeker, &placement) else { return Ok(placement) };
    let mut without_them = trial.nested();
    without_them.hide_all(&too_late);
    place(&mut without_them, seeker, (rules, freshness), asks_admission).map_err(note_maintenance)
}

/// The nodes that maintenance keeps from a taker by the time that its victims have stopped, if it needs any of them.
fn too_late_by_then(trial: &Trial<'_>, seeker: Seeker<'_>, placement: &Placement) -> Option<NodeSet> {
    if trial.nodes.maintenance.is_empty() {
        return None;
    }
    let grace =
        placement.evictions.iter().map(|eviction| trial.gangs[eviction.gang].spec.info.grace()).max()?;
    let start = trial.now + grace;
    let end = seeker.gang.expected_end(start).unwrap_or(start).max(start + Duration::from_millis(1));
    let too_late = trial.nodes.maintenance.met_by(start, end).without(&trial.nodes.hidden);
    placement.tasks.iter().any(|task| too_late.contains(Seat::of(task).node)).then_some(too_late)
}

fn note_maintenance(mut blocked: Blocked) -> Blocked {
    if let Blocked::NoVictims(findings) = &mut blocked {
        findings.has_met_maintenance = true;
    }
    blocked
}

fn evict_or_move(
    trial: &mut Trial<'_>,
    seeker: Seeker<'_>,
    (rules, freshness): (EvictionRules, Freshness),
    asks_admission: bool,
) -> Result<Placement, Blocked> {
    let found = match due_for_maintenance(trial, seeker.gang) {
        None => by_evicting(trial, seeker, rules, asks_admission),
        Some(due) => {
            let mut without_them = trial.nested();
            without_them.hide_all(&due.nodes);
            let found = by_evicting(&mut without_them, seeker, rules, asks_admission);
            drop(without_them);
            match found {
                Err(Blocked::NoVictims(_)) if due.are_last_resort => {
                    by_evicting(trial, seeker, rules, asks_admission)
                }
                found => found.map_err(note_maintenance),
            }
        }
    };
    match found {
        Err(Blocked::NoVictims(findings)) if moves::may_follow(trial, seeker, rules, &findings) => {
            moves::place(trial, seeker, (rules, freshness), *findings)
        }
        found => found,
    }
}

fn by_evicting(
    trial: &mut Trial<'_>,
    seeker: Seeker<'_>,
    rules: EvictionRules,
    asks_admission: bool,
) -> Result<Placement, Blocked> {
    if trial.chains.has_given_up(seeker.gang) {
        return Err(Blocked::no_victims(NoEviction::InVain));
    }
    if trial.claims.has(seeker.gang.id, ClaimKind::Takeover)
        || trial.claims.overdue_takeovers(seeker.gang.id, trial.now) >= MOST_OVERDUE_TAKEOVERS
    {
        return Err(Blocked::no_victims(NoEviction::Draining));
    }
    let mut search = VictimSearch::new(trial, seeker, rules);
    search.asks_admission = asks_admission;
    // Room that drains is as good as free, since a taker waits for its victims anyway.
    let drains_by = search.trial.end_drains();
    let Some(Proposal { tasks, evictions, doubts, .. }) = search.run(drains_by) else {
        return Err(Blocked::NoVictims(Box::new(search.findings)));
    };
    let findings = std::mem::take(&mut search.findings);
    drop(search);
    if let Some(time) = room_is_coming(trial, seeker, &evictions) {
        let obstacle = Some(NoEviction::RoomIsComing);
        return Err(Blocked::NoVictims(Box::new(NoVictims {
            obstacle,
            drains_by: Some(time),
            could_afford: true,
            ..findings
        })));
    }
    let Ok(passage) = passing::passage(trial, seeker, &tasks) else {
        return Err(Blocked::NoVictims(Box::new(NoVictims { is_reserved: true, ..findings })));
    };
    Ok(Placement { evictions, doubts, drains_by, ..seeker.placement_of(trial, tasks, passage) })
}

/// The first expected end, if idle room will hold the gang so soon that ending whole gangs is not worth it.
fn room_is_coming(trial: &mut Trial<'_>, seeker: Seeker<'_>, evictions: &[Eviction]) -> Option<Time> {
    if seeker.gang.needs_repair() {
        return None;
    }
    let (gangs, now) = (trial.gangs, trial.now);
    let whole = evictions
        .iter()
        .filter(|eviction| eviction.tasks.len() == gangs[eviction.gang].running_count() as usize);
    let youngest = whole.filter_map(|eviction| gangs[eviction.gang].started()).max()?;
    let by = now + LONGEST_WAIT.min((now - youngest) / WAIT_PER_RUNTIME);
    let ending = || gangs.ending(now, by).filter(|(_, gang)| gang.id != seeker.gang.id);
    let (first_end, _) = ending().next()?;
    let mut trial = trial.nested();
    trial.end_drains();
    ending().for_each(|(_, gang)| trial.lift_whole(gang));
    LimitedSearch::new(&mut trial, seeker.request(), Some(seeker.payer)).run().ok().map(|_| first_end)
}

/// Whether the limits would allow what a gang without tasks has stated, with all that it may evict gone.
pub(crate) fn admit(trial: &mut Trial<'_>, seeker: Seeker<'_>, rules: EvictionRules) -> Result<(), Blocked> {
    let mut search = VictimSearch::new(trial, seeker, rules);
    if search.could_afford() { Ok(()) } else { Err(Blocked::NoVictims(Box::new(search.findings))) }
}

/// Puts the first `count` in this order, and leaves the rest unsorted after them.
fn sort_first<T>(items: &mut [T], count: usize, order: impl Fn(&T, &T) -> std::cmp::Ordering) {
    let first = if items.len() > count { items.select_nth_unstable_by(count, &order).0 } else { items };
    first.sort_unstable_by(order);
}
