//! `defragment`: makes room for a gang by moving small ones to other idle room.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use posse_model::NodeSet;
use posse_model::cluster::{PlacedTask, Seat};
use posse_model::config::PoolId;
use posse_plugin::host::Purpose;

use super::candidates::guard_refusal;
use super::units::reluctance;
use super::{Clearing, Cost, Lifting, NoVictims, Severity, Suspects, Victims, room_is_coming};
use crate::api::change::NEVER;
use crate::api::{EvictionCause, NoEviction};
use crate::decide::{
    Blocked, EvictionRules, Precedence, Seeker, confirms, due_for_maintenance, idle, passing,
};
use crate::ids::GangId;
use crate::index::{Freshness, Readiness};
use crate::quota::{Amounts, IdleRoom};
use crate::search::demand::demand_of;
use crate::state::{ClaimKind, Eviction, GangRecord, Placement};
use crate::trial::Trial;

/// Sets of several gangs are tried so often, each time without a gang that found no other room.
const SETS_TRIED: usize = 8;

/// Whether moves are tried after a search for victims that has found this.
pub(super) fn may_follow(
    trial: &Trial<'_>,
    seeker: Seeker<'_>,
    rules: EvictionRules,
    findings: &NoVictims,
) -> bool {
    let is_helped = matches!(
        findings.obstacle,
        Some(NoEviction::RoomIsComing | NoEviction::Draining | NoEviction::InVain)
    );
    rules.defragments
        && !is_helped
        && !seeker.demand.is_growth
        && seeker.gang.spec.info.evicts()
        && !trial.claims.has(seeker.gang.id, ClaimKind::Takeover)
}

/// A placement with the moves that it needs. A failure adds to the `findings` of the search for victims.
pub(super) fn place(
    trial: &mut Trial<'_>,
    seeker: Seeker<'_>,
    (rules, freshness): (EvictionRules, Freshness),
    findings: NoVictims,
) -> Result<Placement, Blocked> {
    let ask = seeker.demand.least(trial.shapes, &trial.accounts.dimensions);
    let mut search = MoveSearch { seeker, rules, freshness, findings, ask, stuck: HashSet::default() };
    let overdue_from = seeker.gang.arrived + rules.reserve_after;
    if trial.now < overdue_from {
        search.findings.note_evictable_from(overdue_from);
    // Moves free nothing, so the room and the quota have to be idle somewhere.
    } else if trial.accounts.refusal(seeker.payer, &search.ask, IdleRoom::Counts).is_none()
        && let Some(placement) = search.run(trial)?
    {
        match room_is_coming(trial, seeker, &placement.evictions) {
            Some(time) => search.findings.drains_by = Some(time),
            None => return Ok(placement),
        }
    }
    Err(Blocked::NoVictims(Box::new(search.findings)))
}

struct MoveSearch<'a> {
    seeker: Seeker<'a>,
    rules: EvictionRules,
    freshness: Freshness,
    findings: NoVictims,
    /// The least that the taker asks for.
    ask: Amounts,
    /// Gangs that have found no other room.
    stuck: HashSet<GangId>,
}

impl MoveSearch<'_> {
    /// Tries each gang that would be enough alone, and then sets.
    fn run(&mut self, trial: &mut Trial<'_>) -> Result<Option<Placement>, Blocked> {
        let (movable, no_suspects) = (self.movable(trial), Suspects::default());
        let mut off_due_nodes = trial.nested();
        self.hide_due_nodes(&mut off_due_nodes);
        let mut clearing = Clearing::new(&off_due_nodes, &self.seeker.request(), &movable, &no_suspects);
        drop(off_due_nodes);
        let domains = clearing.hopeful_domains();
        let mut alone: Vec<u32> =
            clearing.enough_alone(&domains).into_iter().map(|family| family.start).collect();
        alone.sort_by_key(|gang| movable[*gang].cost);
        for gang in alone {
            if let Some(placement) = self.with_set(trial, &movable, vec![gang])? {
                return Ok(Some(placement));
            }
        }
        let mut tried: HashSet<Vec<u32>> = HashSet::default();
        for _ in 0..SETS_TRIED {
            let mut sets = Vec::new();
            for is_frugal in [false, true] {
                clearing.is_frugal = is_frugal;
                for sites in &domains {
                    let mut set = Vec::new();
                    let cleared = clearing.clear(sites, &mut |gang| {
                        let may_go = !self.stuck.contains(&movable[gang].gang);
                        set.extend(may_go.then_some(gang));
                        may_go
                    });
                    let tasks: Vec<PlacedTask> =
                        set.iter().flat_map(|gang| movable[*gang].tasks.iter().cloned()).collect();
                    let is_new = cleared.is_ok() && set.len() > 1 && !tried.contains(&set);
                    sets.extend((is_new && self.is_small(trial, &tasks)).then_some(set));
                }
            }
            let Some(set) = sets.into_iter().min_by_key(|set| movable.cost(set)) else { break };
            tried.insert(set.clone());
            if let Some(placement) = self.with_set(trial, &movable, set)? {
                return Ok(Some(placement));
            }
        }
        Ok(None)
    }

    /// The gangs that may be moved, each taken by itself.
    fn movable(&mut self, trial: &mut Trial<'_>) -> Victims {
        let (gangs, taker, mut movable) = (trial.gangs, self.seeker.gang, Victims::default());
        let moved = taker.history.as_ref().map_or(&[][..], |history| &history.moved);
        let queues = trial.accounts.reclaimable_leaves();
        let listed: Vec<_> = queues
            .flat_map(|queue| trial.accounts[queue].evictable.iter().map(move |(.., gang)| (queue, *gang)))
            .collect();
        for (queue, gang) in listed.into_iter().map(|(queue, gang)| (queue, &gangs[gang])) {
            let is_whole = gang.running_count() == gang.present() && !gang.is_below_minimum();
            let has_claims =
                [ClaimKind::Promise, ClaimKind::Drain].iter().any(|kind| trial.claims.has(gang.id, *kind));
            let (Some(started), Some(latest)) =
                (gang.started(), gang.running_since().map(|(_, since)| since).max())
            else {
                continue;
            };
            let tasks: Vec<PlacedTask> = gang.running().cloned().collect();
            trial.count_examined(tasks.len());
            if !is_whole
                || has_claims
                || gang.spec.info.is_held()
                || moved.contains(&gang.sequence)
                || !self.is_small(trial, &tasks)
            {
                continue;
            }
            let movable_from = self.rules.evictable_from(latest).max(started + self.rules.reserve_after);
            if trial.now < movable_from {
                self.findings.note_evictable_from(movable_from);
            } else if guard_refusal(trial, &self.seeker, &tasks).is_none() {
                let size: f64 = tasks.iter().map(|task| movable.size(task, &trial.accounts)).sum();
                let unsaved = (trial.now - started.max(gang.checkpoint())).as_secs_f64() + 0.001;
                let severity = Severity {
                    reluctance: reluctance(&tasks),
                    is_whole: true,
                    priority: gang.spec.info.priority().into(),
                };
                movable.add_whole(
                    gang.id,
                    queue,
                    tasks.into(),
                    Cost::new(severity, size * unsaved, !gang.sequence),
                );
            }
        }
        movable
    }

    /// Whether tasks hold no more devices, and no more of the taker's main resources, than it asks for.
    fn is_small(&self, trial: &Trial<'_>, tasks: &[PlacedTask]) -> bool {
        let dimensions = &trial.accounts.dimensions;
        let held = trial.nodes.cost(tasks, dimensions);
        let devices = tasks.iter().filter_map(|task| dimensions.find(task.needs().main_devices()?.0));
        let main = dimensions.main(&self.ask);
        let main = main.iter().map(|(of, _)| of).filter(|of| dimensions.pool(*of) == PoolId::NONE);
        devices.chain(main).all(|of| held.get(of) <= self.ask.get(of))
    }

    /// Keeps the taker off the nodes whose maintenance begins before its estimate ends.
    fn hide_due_nodes(&mut self, trial: &mut Trial<'_>) {
        if let Some(due) = due_for_maintenance(trial, self.seeker.gang).filter(|due| !due.are_last_resort) {
            trial.hide_all(&due.nodes);
            self.findings.has_met_maintenance = true;
        }
    }

    /// Places the taker with these gangs gone, and then those that it needs gone, the largest first.
    fn with_set(
        &mut self,
        trial: &mut Trial<'_>,
        movable: &Victims,
        set: Vec<u32>,
    ) -> Result<Option<Placement>, Blocked> {
        let (mut off_due_nodes, no_suspects, count) = (trial.nested(), Suspects::default(), set.len());
        self.hide_due_nodes(&mut off_due_nodes);
        let mut lifting = Lifting::new(&mut off_due_nodes, self.seeker, movable, &no_suspects, set);
        let Some(tasks) = lifting.place_without(count) else { return Ok(None) };
        let tasks = lifting.try_without_each(tasks);
        let mut set: Vec<_> = lifting.lifted().iter().map(|gang| &movable[*gang]).collect();
        drop(lifting);
        drop(off_due_nodes);
        let leaving: Vec<PlacedTask> = set.iter().flat_map(|of| of.tasks.iter().cloned()).collect();
        if guard_refusal(trial, &self.seeker, &leaving).is_some() {
            return Ok(None);
        }
        let mut trial = trial.nested();
        set.iter().for_each(|of| trial.lift(of.gang, &of.tasks));
        let Ok(passage) = passing::passage(&mut trial, self.seeker, &tasks) else {
            self.findings.is_reserved = true;
            return Ok(None);
        };
        occupy(&mut trial, self.seeker, &tasks);
        set.sort_by_key(|of| {
            Reverse(of.tasks.iter().map(|task| task.needs().main_devices().map(|(_, amount)| amount)).max())
        });
        let mut evictions = Vec::new();
        for of in set {
            let gang = &trial.gangs[of.gang];
            let Some(destination) = self.destination(&mut trial, gang)? else {
                self.stuck.insert(of.gang);
                return Ok(None);
            };
            let mut eviction = Eviction::new(gang, of.tasks.to_vec(), EvictionCause::Move);
            eviction.destination = destination;
            evictions.push(eviction);
        }
        Ok(Some(Placement { evictions, ..self.seeker.placement_of(&trial, tasks, passage) }))
    }

    /// Idle room for as many tasks as a lifted gang runs. They stay on it in the trial.
    fn destination(
        &self,
        trial: &mut Trial<'_>,
        gang: &GangRecord,
    ) -> Result<Option<Vec<PlacedTask>>, Blocked> {
        let spec = gang.spec.with_minimums(gang.roles.iter().map(|role| role.running));
        let anew = GangRecord::new(GangId::default(), Arc::new(spec), gang.sequence, gang.arrived);
        let found = demand_of(trial, &anew, None, Purpose::Allocation)
            .ok()
            .zip(trial.accounts.payer(&gang.spec.info, true));
        // A confirm could refuse the new room once the gang had lost the old.
        let Some(((demand, picks), payer)) =
            found.filter(|((demand, _), _)| confirms(trial, demand).is_empty())
        else {
            return Ok(None);
        };
        match demand.gather_verdicts(trial, self.freshness) {
            Readiness::Ready | Readiness::ReadyInPart => {}
            Readiness::Waiting(plugin) => return Err(Blocked::Unanswered(plugin)),
            Readiness::Failed(..) => return Ok(None),
        }
        let precedence = if self.seeker.precedence == Precedence::Ignored {
            Precedence::Ignored
        } else {
            Precedence::MovedFor(self.seeker.gang.id)
        };
        let seeker = Seeker {
            gang: &anew,
            payer: &payer,
            demand: &demand,
            picks: &picks,
            refusals: None,
            precedence,
            ..self.seeker
        };
        let mut on_safe_nodes = trial.nested();
        on_safe_nodes.hide_all(&unsafe_destinations(&on_safe_nodes, gang));
        let tasks = idle::place(&mut on_safe_nodes, seeker, u32::MAX).ok().map(|placement| placement.tasks);
        drop(on_safe_nodes);
        tasks.iter().for_each(|tasks| occupy(trial, seeker, tasks));
        Ok(tasks)
    }
}

/// The nodes to which a gang is not moved: it would run into their maintenance, or without an estimate sooner than where it is.
fn unsafe_destinations(trial: &Trial<'_>, gang: &GangRecord) -> NodeSet {
    let (maintenance, start) = (&trial.nodes.maintenance, trial.now + gang.spec.info.grace());
    let own_window = || maintenance.first_start_on(&gang.running().map(|task| Seat::of(task).node).collect());
    let end = gang.spec.info.estimate().map(|estimate| start + estimate).or_else(own_window);
    maintenance.met_by(trial.now, end.unwrap_or(NEVER).max(start + Duration::from_millis(1)))
}

fn occupy(trial: &mut Trial<'_>, seeker: Seeker<'_>, tasks: &[PlacedTask]) {
    trial.place_all(tasks);
    trial.charge(
        seeker.payer,
        trial.nodes.cost(tasks, &trial.accounts.dimensions),
        seeker.payer.starts.into(),
    );
}
