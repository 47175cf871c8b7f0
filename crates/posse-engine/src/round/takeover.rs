//! Carries out what the search for victims found, and places the taker once they have drained.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::{Allocator, Place, Timer};
use crate::decide::victims::{Eviction, Findings, Ousting, Takeover, VictimSearch};
use crate::line::lanes::{Lane, LaneId};
use crate::quota::Payer;
use crate::search::demand::{Demand, Picks};

use crate::ids::GangId;
use crate::index::Readiness;
use crate::search::Request;
use crate::state::Record;
use crate::trial::Trial;

/// A gang whose promises keep ending, as when every release comes late, stops evicting after so many.
const FRUITLESS_TAKEOVERS: u32 = 3;

/// Who has evicted whom since the host last changed anything.
#[derive(Default)]
pub(super) struct EvictionChains {
    evicted_by: HashMap<GangId, HashSet<GangId>>,
    /// By taker: its latest placement when it evicted, and how often it has evicted since that one.
    takeovers: HashMap<GangId, (u64, u32)>,
    inputs: u64,
}

impl EvictionChains {
    fn follow(&mut self, inputs: u64) {
        if std::mem::replace(&mut self.inputs, inputs) != inputs {
            self.evicted_by.clear();
            self.takeovers.clear();
        }
    }

    fn fruitless(&mut self, gang: GangId, record: &Record) -> u32 {
        self.follow(record.inputs);
        let since = self.takeovers.get(&gang).filter(|(placed, _)| *placed == record.gangs[gang].last_placed);
        since.map_or(0, |(_, count)| *count)
    }

    pub(super) fn has_given_up(&mut self, gang: GangId, record: &Record) -> bool {
        self.fruitless(gang, record) >= FRUITLESS_TAKEOVERS
    }

    /// The gangs whose evictions have led to this one's.
    fn behind(&mut self, gang: Option<GangId>, inputs: u64) -> HashSet<GangId> {
        self.follow(inputs);
        let (mut found, mut next) = (HashSet::default(), Vec::from_iter(gang));
        while let Some(gang) = next.pop() {
            next.extend(
                self.evicted_by.get(&gang).into_iter().flatten().filter(|taker| found.insert(**taker)),
            );
        }
        found
    }
}

/// The turn of the first taker whose victims have drained. It may take several rounds.
#[derive(Default)]
pub(super) struct Serving {
    is_begun: bool,
    /// The tick from which verdicts are fresh enough for it.
    since: u64,
    /// How many tasks it was promised.
    promised: u32,
}

/// The gang that a search for victims, or for a reservation, is for.
pub(super) struct Applicant<'a> {
    /// `None` for a dry run.
    pub(super) gang: Option<GangId>,
    pub(super) imagined: Option<&'a crate::state::gang::GangRecord>,
    pub(super) demand: &'a Demand,
    pub(super) picks: &'a Picks,
    pub(super) payer: &'a Payer,
}

impl Allocator {
    pub(super) fn with_stage<T>(
        &mut self,
        record: &mut Record,
        seeker: &Applicant<'_>,
        work: impl FnOnce(VictimSearch<'_>) -> T,
    ) -> T {
        let Applicant { gang, imagined, demand, picks, payer } = *seeker;
        let refusals = gang.and_then(|gang| self.refusals.get(&gang));
        let excluded = refusals.map_or(&[][..], |refusals| &refusals.excluded);
        let (being_cleared, placement, spared) =
            (record.nodes_being_cleared(), record.fresh_placement(), self.chains.behind(gang, record.inputs));
        let trial = Trial::new(record, &mut self.shapes, &mut self.plugins);
        let gangs = trial.gangs;
        let gang = imagined.unwrap_or_else(|| &gangs[gang.unwrap_or_default()]);
        let request = Request { spec: &gang.spec, demand, picks, placement, excluded };
        let seeker =
            crate::decide::Seeker { gang, payer, request, tries: refusals.map(|refusals| &refusals.tries) };
        work(VictimSearch {
            trial,
            seeker,
            rules: self.settings.eviction,
            spared,
            being_cleared,
            findings: Findings::default(),
        })
    }

    /// Runs `work` for the first gang of a lane, and notes what it came across.
    fn seek<T>(
        &mut self,
        record: &mut Record,
        lane: LaneId,
        gang: GangId,
        demand: &Demand,
        work: impl FnOnce(&mut VictimSearch<'_>) -> Option<T>,
    ) -> Option<T> {
        let Place::InLine(_, picks) = &self.waiters.get(&gang)?.place else { return None };
        let (picks, payer) = (picks.clone(), self.line.lanes[lane].key.payer.clone());
        let seeker = Applicant { gang: Some(gang), imagined: None, demand, picks: &picks, payer: &payer };
        let (found, findings) =
            self.with_stage(record, &seeker, |mut evictor| (work(&mut evictor), evictor.findings));
        self.round.work += findings.examined / 64;
        if found.is_none() {
            self.rousing.note_failure(&mut self.line.lanes[lane].errands, record, findings.examined);
            // On a manual clock an instant has no length, and the next may be hours away.
            let has_length = !record.has_manual_clock || self.settings.eviction.min_runtime > Duration::ZERO;
            let changes =
                findings.evictable_from.filter(|_| has_length).into_iter().chain(findings.drains_by);
            self.timers.extend(changes.map(|time| (time, Timer::Ripe)));
        }
        found
    }

    /// Whether a gang's minimum would be within its limits, with all that it may evict gone.
    pub(super) fn could_afford(
        &mut self,
        record: &mut Record,
        lane: LaneId,
        gang: GangId,
        demand: &Demand,
    ) -> bool {
        self.seek(record, lane, gang, demand, |evictor| evictor.could_afford().then_some(())).is_some()
    }

    /// Looks for victims for the first gang of a lane, and takes their room. False if there are none.
    pub(super) fn evict_for(
        &mut self,
        record: &mut Record,
        lane: LaneId,
        gang: GangId,
        demand: &Demand,
    ) -> bool {
        let Lane { class, key, errands, .. } = &mut self.line.lanes[lane];
        if self.chains.has_given_up(gang, record) {
            self.rousing.note_failure(errands, record, 0);
            return false;
        }
        let search_key = (*class, key.payer.clone(), key.priority, key.entitlement);
        // A gang that has been evicted may have to spare some whom its equals need not.
        let is_typical = !self.chains.evicted_by.contains_key(&gang);
        if let Some(affords) = self.rousing.failures(record).to_evict.get(&search_key).copied() {
            self.rousing.note_failure(errands, record, 0);
            self.set_admitted_by_evicting(lane, affords);
            return false;
        }
        let (mut affords, asks_admission) =
            (false, self.settings.enqueues && !record.gangs[gang].is_running());
        let search = |evictor: &mut VictimSearch<'_>| {
            let found = evictor.search();
            affords = found.is_some() || (asks_admission && evictor.could_afford());
            found
        };
        let found = self.seek(record, lane, gang, demand, search);
        let Some(Takeover { tasks, ousting, .. }) = found else {
            self.rousing.failures(record).to_evict.extend(is_typical.then_some((search_key, affords)));
            self.set_admitted_by_evicting(lane, affords);
            return false;
        };
        if !self.passes_reservation(record, lane, gang, &tasks) {
            self.rousing.note_failure(&mut self.line.lanes[lane].errands, record, tasks.len());
            return false;
        }

        self.place(record, gang, demand, tasks, ousting);
        true
    }

    pub(super) fn set_admitted_by_evicting(&mut self, lane: LaneId, is_admitted: bool) {
        let lanes = &mut self.admission.by_evicting;
        if if is_admitted { lanes.insert(lane) } else { lanes.remove(&lane) } {
            self.admission
                .newcomers
                .extend(self.line.lanes.get(lane).into_iter().flat_map(|lane| lane.gangs()));
        }
    }

    /// Evicts for a gang whose promise is on the nodes. It is placed now, or when the victims have drained.
    pub(super) fn take_over(&mut self, record: &mut Record, gang: GangId, evictions: Vec<Eviction>) {
        let Some(placement) = record.gangs[gang].promise.as_ref().map(|tasks| tasks[0].placement()) else {
            return;
        };
        let has_victims = !evictions.is_empty();
        if has_victims {
            let count = self.chains.fruitless(gang, record) + 1;
            self.chains.takeovers.insert(gang, (record.gangs[gang].last_placed, count));
        }
        for Eviction { gang: victim, tasks, cause, .. } in evictions {
            self.chains.evicted_by.entry(victim).or_default().insert(gang);
            record.evict(victim, tasks, cause, Some((gang, placement)));
        }
        if has_victims && record.gangs[gang].wait().is_some() {
            self.admission.newcomers.push(gang);
        } else if let (Some(tasks), Some(turn)) = (record.take_promise(gang), self.withdraw(record, gang)) {
            self.refusals.remove(&gang);
            record.commit(gang, tasks.into());
            self.file(record, gang, turn);
        }
        if has_victims {
            // Extra replicas are no part of what the victims went for.
            record.close_events();
            self.follow_evictions(record);
        }
    }

    /// Room that evictions leave over is there for others at once.
    pub(super) fn follow_evictions(&mut self, record: &mut Record) {
        record.count_nodes();
        record.nodes.tell_ledgers(&mut self.plugins);
        self.wake_on_gains(record);
        self.reopen_reservation(record);
        self.rousing.is_due = true;
    }

    /// Gives the first taker whose victims have drained the next turn, on fresh verdicts. False while it waits for those.
    pub(super) fn serve_taker(&mut self, record: &mut Record) -> bool {
        let Some(gang) = record.drained.front().copied() else { return true };
        let promised =
            record.gangs.get(gang).and_then(|entry| entry.promise.as_ref()).map(|tasks| tasks.len() as u32);
        if !std::mem::replace(&mut self.serving.is_begun, true) {
            let has_turn = self.waiters.get(&gang).is_some_and(|waiter| waiter.turn.is_some());
            if has_turn
                && !self.proposals.contains_key(&gang)
                && let Some(turn) = self.withdraw(record, gang)
            {
                self.file(record, gang, turn);
                self.follow_evictions(record);
            }
            (self.serving.since, self.serving.promised) = (self.tick, promised.unwrap_or(1));
        }
        if let Some(Place::InLine(lane, _)) = self.waiters.get(&gang).map(|waiter| &waiter.place) {
            let (lane, demand) = (*lane, self.line.classes[self.line.lanes[*lane].class].demand.clone());
            match self.prepare(record, &demand, self.serving.since) {
                // Victims have gone for it, so it keeps its turn past `patience`, until the plugin's deadline.
                Readiness::Waiting(_) => return false,
                Readiness::Ready | Readiness::ReadyInPart if demand.stated.is_none() => {
                    if let Ok(tasks) = self.find_room(record, lane, gang, &demand, self.serving.promised, &[])
                    {
                        self.place(record, gang, &demand, tasks, Ousting::default());
                    }
                }
                _ => {}
            }
        }
        self.serving.is_begun = false;
        record.drained.pop_front();
        true
    }
}
