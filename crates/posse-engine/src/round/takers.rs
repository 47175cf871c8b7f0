//! The turns of takers, which come before all others but repairs.

use crate::plugins::PluginId;
use posse_plugin::host::Purpose;

use super::run::Round;
use super::turn::GangTurn;
use crate::decide::Seeker;
use crate::decide::takers::{self, PromisedRoom};
use crate::explain::Examinee;
use crate::ids::GangId;
use crate::index::{Freshness, Readiness};
use crate::search::demand::{Demand, demand_of};
use crate::state::{Placement, Plan, promises};
use crate::trial::Trial;

#[derive(Clone, Copy)]
pub(super) struct TakersTurn {
    /// The tick from which verdicts are fresh enough for it.
    since: u64,
    /// How many tasks it was promised.
    promised: u32,
}

/// What a taker that has a promise does next.
enum NextStep {
    Wait,
    /// It needs a plugin's verdicts to see whether other room would do.
    Gather(PluginId),
    /// It starts on other room, which has come free first.
    StartElsewhere(Box<(Placement, Demand)>),
    StartAsPromised,
    /// Its room is free, and it is searched for again on fresh verdicts.
    Search,
}

/// Serves the first taker in the outbox. False while it waits for verdicts.
pub(super) fn serve(round: &mut Round<'_>, gang: GangId) -> bool {
    let step = match round.progress.taker {
        Some(_) => NextStep::Search,
        None if round.record.claims.promised_wait(gang).is_some() => next_step(round, gang),
        // It has lost its promise, or has been served since it was listed. It takes its turn like any other gang.
        None => NextStep::Wait,
    };
    let is_done = match step {
        NextStep::Wait => true,
        NextStep::Gather(plugin) => !round.is_worth_waiting_for(plugin),
        NextStep::StartElsewhere(found) => {
            let (placement, demand) = *found;
            promises::give_up(round.record, gang);
            round.place(placement, &demand);
            round.follow_evictions();
            true
        }
        NextStep::StartAsPromised => {
            round.line.lanes.tick += 1;
            round.commit(gang, Plan::Redeem(gang), true);
            true
        }
        NextStep::Search => search(round, gang),
    };
    if is_done {
        (round.progress.taker, round.progress.looking_since) = (None, None);
        round.record.outbox.takers.pop_front();
    }
    is_done
}

fn next_step(round: &mut Round<'_>, id: GangId) -> NextStep {
    let Round { record, index, line, progress, .. } = round;
    let placement = record.outbox.events.fresh_placement();
    let mut trial = Trial::new(record, index);
    let Examinee { gang, ranks, refusals } = line.examinee(&trial.gangs[id]);
    let found = demand_of(&mut trial, gang, ranks, Purpose::Allocation);
    let payer = trial.accounts.payer(&gang.spec.info, !gang.is_running());
    let (Ok((demand, picks)), Some(payer)) = (found, payer) else {
        // It no longer needs what it was promised. The search finds that out, once its victims have gone.
        let has_victims = trial.claims.victim_wait(id).is_some_and(|wait| wait.victims > 0);
        return if has_victims { NextStep::Wait } else { NextStep::Search };
    };
    let reservation = line.backfill.precedence();
    let seeker =
        Seeker { gang, payer: &payer, demand: &demand, picks: &picks, refusals, placement, reservation };
    match takers::promised_room(&mut trial, seeker) {
        PromisedRoom::FreeAmongOthers if trial.claims.is_promise_current(id) => NextStep::StartAsPromised,
        PromisedRoom::Free | PromisedRoom::FreeAmongOthers => NextStep::Search,
        // Extra replicas must not take idle room ahead of the minimums.
        PromisedRoom::Taken if demand.is_growth => NextStep::Wait,
        PromisedRoom::Taken => {
            let now = line.lanes.tick;
            let readiness = demand.gather_verdicts(
                &mut trial,
                Freshness { since: *progress.looking_since.get_or_insert(now), now },
            );
            if let Readiness::Waiting(plugin) = readiness {
                return NextStep::Gather(plugin);
            }
            let has_verdicts = matches!(readiness, Readiness::Ready | Readiness::ReadyInPart);
            match has_verdicts.then(|| takers::place_elsewhere(&mut trial, seeker)) {
                Some(Ok(placement)) => NextStep::StartElsewhere(Box::new((placement, demand))),
                _ => NextStep::Wait,
            }
        }
    }
}

/// Breaks a taker's promise and searches for it again. False while it waits for verdicts.
fn search(round: &mut Round<'_>, gang: GangId) -> bool {
    let TakersTurn { since, promised } = round.progress.taker.unwrap_or_else(|| {
        let promised = round.record.claims.promised(gang).len().max(1) as u32;
        let awaits_plugins = round.confirms.awaited(&round.record.claims, gang).is_some();
        if !awaits_plugins && round.line.refile_without_promise(round.record, round.index, gang) {
            round.follow_evictions();
        }
        *round.progress.taker.insert(TakersTurn { since: round.line.lanes.tick, promised })
    });
    if let Some((lane, _)) = round.line.lane_of(gang) {
        let demand = round.line.lanes.classes[round.line.lanes.lanes[lane].class].demand.clone();
        match round.gather(&demand, since) {
            // Victims have gone for it, so it keeps its turn past `patience`, until the plugin's deadline.
            Readiness::Waiting(_) => return false,
            Readiness::Ready | Readiness::ReadyInPart if demand.stated.is_none() => {
                GangTurn { round, lane, gang, demand, has_unjudged_nodes: false, is_early: false }
                    .take_cleared_room(promised);
            }
            _ => {}
        }
    }
    true
}
