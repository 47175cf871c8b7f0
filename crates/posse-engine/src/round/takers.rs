//! The turns of takers, which have a promise and are in no lane.

use crate::plugins::PluginId;
use posse_plugin::host::Purpose;

use super::run::Round;
use super::turn::GangTurn;
use crate::api::EvictionCause;
use crate::decide::takers::{self, PromisedRoom};
use crate::decide::{Precedence, Seeker};
use crate::explain::Examinee;
use crate::ids::GangId;
use crate::index::{Freshness, Readiness};
use crate::line::LaneId;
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
    /// Its promise keeps its room safe, so it lets the minimums that come before it go first.
    AwaitTurn {
        has_room: bool,
    },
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
        NextStep::AwaitTurn { has_room } => {
            round.progress.later_takers.push((gang, has_room));
            true
        }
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
        round.progress.takers_in_turn.remove(&gang);
        round.record.outbox.takers.pop_front();
    }
    is_done
}

/// Lists again the takers that need not wait for `head`. False if there are none.
///
/// One whose room is free waits only for an earlier gang of its own queue, which might take over its promise. One that
/// looks for other room waits for every minimum that is not behind it in its queue.
pub(super) fn recall(round: &mut Round<'_>, head: Option<LaneId>) -> bool {
    let Round { record, line, progress, .. } = round;
    let head = head.map(|lane| &line.lanes.lanes[lane]);
    let first =
        head.filter(|lane| !line.lanes.classes[lane.class].demand.is_growth).and_then(|lane| lane.first());
    let is_next = |(taker, has_room): &mut (GangId, bool)| match first {
        None => true,
        // A victim that got its room straight back would have been evicted for nothing, again and again.
        Some(first) if *has_room => {
            !line.is_ahead_in_queue(record, first, *taker) || record.chains.was_evicted(first)
        }
        Some(first) => line.is_ahead_in_queue(record, *taker, first),
    };
    let recalled: Vec<GangId> =
        progress.later_takers.extract_if(.., is_next).map(|(taker, _)| taker).collect();
    progress.takers_in_turn.extend(&recalled);
    record.outbox.takers.extend(&recalled);
    !recalled.is_empty()
}

fn next_step(round: &mut Round<'_>, id: GangId) -> NextStep {
    let Round { record, index, line, progress, .. } = round;
    let placement = record.outbox.events.fresh_placement();
    // A gang that is being moved has its room promised while its old tasks still drain.
    if record.claims.drains_evicted(id) && !record.gangs[id].is_running() {
        return NextStep::Wait;
    }
    let later = line.later_holders(record, id);
    let is_in_turn = progress.takers_in_turn.contains(&id);
    let mut trial = Trial::new(record, index);
    let Examinee { gang, ranks, refusals } = line.examinee(&trial.gangs[id]);
    let found = demand_of(&mut trial, gang, ranks, Purpose::Allocation);
    let payer = trial.accounts.payer(&gang.spec.info, !gang.is_running());
    let (Ok((demand, picks)), Some(payer)) = (found, payer) else {
        // It no longer needs what it was promised. The search finds that out, once its victims have gone.
        let has_victims = trial.claims.victim_wait(id).is_some_and(|wait| wait.victims > 0);
        return if has_victims { NextStep::Wait } else { NextStep::Search };
    };

    let seeker = Seeker {
        gang,
        payer: &payer,
        demand: &demand,
        picks: &picks,
        refusals,
        placement,
        precedence: Precedence::AheadOf(&later),
    };
    let is_moved = gang.evicted().is_some_and(|of| of.cause == EvictionCause::Move) && !gang.is_running();
    match takers::promised_room(&mut trial, seeker) {
        // Extra replicas must not take idle room ahead of the minimums.
        PromisedRoom::Taken if demand.is_growth => NextStep::Wait,
        room if !is_in_turn => NextStep::AwaitTurn { has_room: room != PromisedRoom::Taken },
        PromisedRoom::FreeAmongOthers if trial.claims.is_promise_current(id) => NextStep::StartAsPromised,
        // A search would place only its minimum.
        PromisedRoom::Free if is_moved && trial.claims.is_promise_current(id) => NextStep::StartAsPromised,
        PromisedRoom::Free | PromisedRoom::FreeAmongOthers | PromisedRoom::InDoubt => NextStep::Search,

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
                GangTurn { round, lane, gang, demand, has_unjudged_nodes: false, is_early: true }
                    .take_cleared_room(promised);
            }
            _ => {}
        }
    }
    true
}
