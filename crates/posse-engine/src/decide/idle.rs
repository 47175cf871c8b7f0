//! Admits and places a gang with the room and quota that nobody uses.

use std::sync::LazyLock;

use posse_model::Gang;
use posse_model::cluster::{PlacedTask, PlacementId, Seat};
use posse_model::config::PoolId;
use posse_model::spec::GangSpec;

use super::{Blocked, Seeker, due_for_maintenance, passing};
use crate::quota::{Amounts, IdleRoom};
use crate::search::demand::{Demand, Picks};
use crate::search::limits::LimitedSearch;
use crate::search::{Request, Search};
use crate::state::{ClaimKind, Placement};
use crate::trial::Trial;

/// Whether the limits allow what a gang without tasks has stated.
pub(crate) fn admit(trial: &Trial<'_>, seeker: Seeker<'_>, stated: &Amounts) -> Result<(), Blocked> {
    let breach = trial.accounts.refusal(seeker.payer, stated, IdleRoom::Counts);
    breach.map_or(Ok(()), |breach| Err(Blocked::Limit(Box::new(breach))))
}

/// Places a gang's minimum or, if it has that, up to `step` more units of each kind.
pub(crate) fn place(trial: &mut Trial<'_>, seeker: Seeker<'_>, step: u32) -> Result<Placement, Blocked> {
    let Some(due) = due_for_maintenance(trial, seeker.gang) else {
        return on_open_nodes(trial, seeker, step);
    };
    let mut without_them = trial.nested();
    without_them.hide_all(&due.nodes);
    let found = on_open_nodes(&mut without_them, seeker, step);
    drop(without_them);
    match found {
        Err(Blocked::Shortage(_) | Blocked::Reserved) if due.are_last_resort => {
            on_open_nodes(trial, seeker, step)
        }
        Err(Blocked::Shortage(_)) => search(trial, seeker, step).and(Err(Blocked::Maintenance)),
        found => found,
    }
}

#[inline]
fn on_open_nodes(trial: &mut Trial<'_>, seeker: Seeker<'_>, step: u32) -> Result<Placement, Blocked> {
    off_failed_nodes(trial, seeker, step).map_or_else(|| on_any_node(trial, seeker, step), Ok)
}

/// A retry keeps off the nodes on which the gang has failed, or else off those on which it failed first.
#[inline]
fn off_failed_nodes(trial: &mut Trial<'_>, seeker: Seeker<'_>, step: u32) -> Option<Placement> {
    let failures = seeker.gang.failures().filter(|_| seeker.gang.spec.info.retries().is_some())?;
    let fewer = Some(&failures.first_nodes).filter(|first| first.len() < failures.nodes.len());
    [&failures.nodes].into_iter().chain(fewer).filter(|names| !names.is_empty()).find_map(|names| {
        let nodes: Vec<_> = names.iter().filter_map(|name| trial.nodes.store.find(name)).collect();
        let mut trial = trial.nested();
        nodes.into_iter().for_each(|node| trial.hide(node));
        on_any_node(&mut trial, seeker, step).ok()
    })
}

fn on_any_node(trial: &mut Trial<'_>, seeker: Seeker<'_>, step: u32) -> Result<Placement, Blocked> {
    let tasks = search(trial, seeker, step)?;
    in_own_pool(trial, seeker, &tasks)
        .or_else(|| around_reservations(trial, seeker, step, tasks))
        .or_else(|| {
            let could_take_fewer = seeker.demand.is_growth && step > 1;
            let tasks = could_take_fewer.then(|| search(trial, seeker, 1))?.ok()?;
            past_reservation(trial, seeker, tasks)
        })
        .ok_or(Blocked::Reserved)
}

/// Whether the room counts leave a demand any chance. It tries no task, so it needs no gang.
pub(crate) fn has_hope(trial: &mut Trial<'_>, demand: &Demand) -> bool {
    static NO_GANG: LazyLock<GangSpec> = LazyLock::new(|| Gang::new("").into());
    let picks = &Picks::default();
    Search::new(trial, Request { spec: &NO_GANG, demand, picks, placement: PlacementId(0), excluded: &[] })
        .has_hope()
}

/// The search for a gang within its limits. One that has a booking is already charged for what it needs.
pub(crate) fn limited_search<'a>(trial: &'a mut Trial<'_>, seeker: Seeker<'a>) -> LimitedSearch<'a> {
    let is_booked = trial.claims.has(seeker.gang.id, ClaimKind::Booking);
    LimitedSearch::new(trial, seeker.request(), (!is_booked).then_some(seeker.payer))
}

fn search(trial: &mut Trial<'_>, seeker: Seeker<'_>, step: u32) -> Result<Vec<PlacedTask>, Blocked> {
    limited_search(trial, seeker).in_steps_of(step).run().map_err(|shortage| match shortage.broken {
        Some(plugin) => Blocked::BrokenPlugin(plugin),
        None => Blocked::Shortage(shortage),
    })
}

/// How well a pool suits a gang. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PoolFit {
    /// A guarantee of that pool covers it.
    Covered,
    BorrowsNothing,
    /// It would use another queue's guarantee, and could be evicted for that.
    Borrows,
}

/// A placement in a pool that suits the gang better than that of `found` does, if there is one.
fn in_own_pool(trial: &mut Trial<'_>, seeker: Seeker<'_>, found: &[PlacedTask]) -> Option<Placement> {
    let (demand, pools, accounts) = (seeker.demand, &trial.nodes.pools, &*trial.accounts);
    // The pool that holds the most replicas comes first, and the search has found it.
    let has_choice = !demand.is_growth && demand.tasks_in(&demand.all_units()) == demand.total_short;
    if pools.config.is_empty() || !accounts.has_guarantees() || !has_choice {
        return None;
    }
    let main = found.iter().max_by_key(|task| task.devices().len() + task.grants().len()).map(Seat::of)?;
    if demand.pool_of(main.key.role).is_some() {
        return None;
    }
    let fit = |pool: PoolId| {
        let mut ask = Amounts::default();
        for task in found.iter().filter(|task| Seat::of(task).key.role == main.key.role) {
            accounts.dimensions.charge(&mut ask, task.uses(), 1, &[pool]);
        }
        let mut of_pool = accounts.dimensions.main(&ask);
        of_pool.retain(|of| accounts.dimensions.pool(of) != PoolId::NONE);
        if accounts
            .path(seeker.payer.queue)
            .any(|queue| accounts.is_covered(queue, &of_pool, |of| of_pool.get(of)))
        {
            PoolFit::Covered
        } else if of_pool.iter().all(|(of, amount)| amount <= accounts.unpromised(of)) {
            PoolFit::BorrowsNothing
        } else {
            PoolFit::Borrows
        }
    };
    let to_beat = Some(fit(pools.of(main.node))).filter(|fit| *fit > PoolFit::Covered)?;
    let mut better: Vec<(PoolFit, PoolId)> =
        pools.config.ids().map(|pool| (fit(pool), pool)).filter(|(fit, _)| *fit < to_beat).collect();
    better.sort_unstable();
    better.into_iter().find_map(|(_, pool)| {
        let demand = demand.in_pool(main.key.role, pool);
        let tasks = search(trial, Seeker { demand: &demand, ..seeker }, u32::MAX).ok()?;
        past_reservation(trial, seeker, tasks)
    })
}

/// Searches again without the nodes of each reservation that is in the way.
#[inline]
fn around_reservations(
    trial: &mut Trial<'_>,
    seeker: Seeker<'_>,
    step: u32,
    tasks: Vec<PlacedTask>,
) -> Option<Placement> {
    let reservation = match passing::passage(trial, seeker, &tasks) {
        Ok(passage) => return Some(seeker.placement_of(trial, tasks, passage)),
        Err(reservation) => reservation,
    };
    let (reserved, mut trial) = (reservation.all_nodes(), trial.nested());
    // What else is in the way, such as the reserved gang's quota, is the same on any nodes.
    if !tasks.iter().any(|task| reserved.contains(Seat::of(task).node)) {
        return None;
    }
    trial.hide_all(&reserved);
    let tasks = search(&mut trial, seeker, step).ok()?;
    around_reservations(&mut trial, seeker, step, tasks)
}

#[inline]
fn past_reservation(trial: &mut Trial<'_>, seeker: Seeker<'_>, tasks: Vec<PlacedTask>) -> Option<Placement> {
    let passage = passing::passage(trial, seeker, &tasks).ok()?;
    Some(seeker.placement_of(trial, tasks, passage))
}
