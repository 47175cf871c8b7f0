//! Admits and places a gang with the room and quota that nobody uses.

use std::sync::LazyLock;

use posse_model::Gang;
use posse_model::cluster::{PlacedTask, PlacementId};
use posse_model::spec::GangSpec;

use super::{Blocked, Seeker, timeline};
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
    let tasks = search(trial, seeker, step)?;
    past_reservation(trial, seeker, tasks)
        .or_else(|| {
            let tasks = search_off_reserved_nodes(trial, seeker, step)?;
            past_reservation(trial, seeker, tasks)
        })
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

fn search_off_reserved_nodes(
    trial: &mut Trial<'_>,
    seeker: Seeker<'_>,
    step: u32,
) -> Option<Vec<PlacedTask>> {
    let (_, reservation) = trial.claims.reservation()?;
    let (reserved, mut trial) = (reservation.nodes(), trial.nested());
    trial.count_examined(reserved.len());
    reserved.into_iter().for_each(|node| trial.hide(node));
    search(&mut trial, seeker, step).ok()
}

#[inline]
fn past_reservation(trial: &mut Trial<'_>, seeker: Seeker<'_>, tasks: Vec<PlacedTask>) -> Option<Placement> {
    let passage = timeline::passage(trial, seeker, &tasks)?;
    Some(seeker.placement_of(trial, tasks, passage))
}
