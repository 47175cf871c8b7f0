//! One gang's turn: idle room, then victims, then a reservation.

use std::sync::Arc;

use super::run::Round;
use crate::api::Origin;
use crate::decide::{self, Blocked, Precedence, Seeker, idle, victims};
use crate::ids::GangId;
use crate::index::Freshness;
use crate::line::backfill::Reserved;
use crate::line::{LaneId, backfill, review, waking};
use crate::quota::Amounts;
use crate::search::demand::Demand;
use crate::state::{Placement, Plan};
use crate::trial::Trial;

/// Each step of a contested growth takes time in the size of the gang, so a large one takes longer steps.
const TASKS_PER_STEP: u32 = 512;

/// The turn of a gang whose verdicts are in.
pub(super) struct GangTurn<'t, 'a> {
    pub(super) round: &'t mut Round<'a>,
    pub(super) lane: LaneId,
    pub(super) gang: GangId,
    pub(super) demand: Arc<Demand>,
    /// Whether some nodes are left out, because they changed after they were judged.
    pub(super) has_unjudged_nodes: bool,
    /// Whether it comes out of turn: for a taker, or because a guarantee puts extra replicas before a minimum.
    pub(super) is_early: bool,
}

impl GangTurn<'_, '_> {
    /// False if the turn has to be taken again once more verdicts have come.
    pub(super) fn take(mut self) -> bool {
        if self.round.progress.settled.is_some() {
            return self.rehearse();
        }
        if let Some(stated) = self.demand.stated.clone() {
            self.admit(&stated);
            return true;
        }
        self.round.line.end_booking(self.round.record, self.gang);
        backfill::renew_before(self.round.line, self.round.record, self.round.index, self.gang);
        let lanes = &self.round.line.lanes;
        // A class that sleeps is known to find no idle room.
        let class = &lanes.classes[lanes.lanes[self.lane].class];
        let (is_awake, is_held_back) = (class.is_awake(), class.is_held_back());
        let blocked = match is_awake.then(|| self.on_idle_room(self.step(), true)) {
            Some(Ok(placement)) => {
                self.round.place(placement, &self.demand);
                return true;
            }
            Some(Err(blocked)) => Some(blocked),
            None => None,
        };
        if matches!(blocked, Some(Blocked::BrokenPlugin(_))) {
            self.end(blocked.as_ref());
            return true;
        }
        // A gang that fits has no need of victims.
        let fits = is_held_back || matches!(blocked, Some(Blocked::Reserved));
        let no_victims = match (!fits).then(|| self.by_evicting()).flatten() {
            Some(Ok(placement)) => {
                self.round.place(placement, &self.demand);
                return true;
            }
            Some(Err(Blocked::Unanswered(plugin))) if self.round.is_worth_waiting_for(plugin) => {
                return false;
            }
            decided => decided.and_then(Result::err),
        };
        match self.reserve() {
            Reserved::Unanswered => return false,
            // The turn goes to the next gang of the lane.
            Reserved::Newly => self.round.line.refile(self.round.record, self.round.index, self.gang),
            Reserved::AsBefore if self.pass_to_shorter(blocked.as_ref(), no_victims.as_ref()) => {}
            Reserved::AsBefore => self.end(blocked.as_ref()),
        }
        true
    }

    /// False unless the lane has a gang with a shorter estimate, for which idle room or victims might do.
    fn pass_to_shorter(&mut self, no_room: Option<&Blocked>, no_victims: Option<&Blocked>) -> bool {
        let Round { record, index, line, .. } = self.round;
        let blocked = no_room.into_iter().chain(no_victims).find(|blocked| blocked.depends_on_estimate());
        let has_shorter =
            blocked.is_some_and(|blocked| waking::pass_to_shorter(line, record, index, self.lane, blocked));
        line.lanes.lanes[self.lane].seeks_victims |= has_shorter && no_victims.is_some();
        has_shorter
    }

    /// A gang that finds idle room now was kept from it by the reservation.
    fn rehearse(&mut self) -> bool {
        if !backfill::gather_for_reservation(self.round.line, self.round.record, self.round.index, self.gang)
        {
            return false;
        }
        let lanes = &self.round.line.lanes;
        let is_awake = lanes.classes[lanes.lanes[self.lane].class].is_awake();
        let blocked = is_awake.then(|| match self.demand.stated.clone() {
            Some(stated) => self.decide(false, |trial, seeker| idle::admit(trial, seeker, &stated)).err(),
            None => self.on_idle_room(self.step(), false).err(),
        });
        if self.round.line.lanes.lanes[self.lane].seeks_victims {
            waking::rehearse_victims(self.round.line, self.lane);
        }
        self.end(blocked.map(|blocked| blocked.unwrap_or(Blocked::Reserved)).as_ref());
        true
    }

    /// The turn of a taker whose victims have gone. It is searched for again, and takes reserved room only if no other
    /// holds it. It takes no more extra replicas than it was promised.
    pub(super) fn take_cleared_room(mut self, promised: u32) {
        let found = match self.on_idle_room(promised, true) {
            Err(Blocked::Reserved) => self.on_idle_room(promised, false),
            found => found,
        };
        if let Ok(placement) = found {
            self.round.place(placement, &self.demand);
        }
    }

    /// The turn of a gang that waits for its tasks, and asks only to be admitted.
    fn admit(&mut self, stated: &Amounts) {
        let rules = self.round.line.rules;
        if let Err(blocked) = self.decide(false, |trial, seeker| idle::admit(trial, seeker, stated))
            && !matches!(
                self.with_victims(|trial, seeker| victims::admit(trial, seeker, rules.eviction)),
                Some(Ok(()))
            )
        {
            return self.end(Some(&blocked));
        }
        let Round { record, index, line, .. } = self.round;
        record.commit(Plan::Admit { gang: self.gang, hold: Some(rules.admission_hold) });
        line.refile(record, index, self.gang);
    }

    /// How many extra units the gang may take. Where the order may change with each, gangs grow a unit at a time.
    fn step(&self) -> u32 {
        let (record, gang) = (&*self.round.record, &self.round.record.gangs[self.gang]);
        let takes_steps = self.demand.is_growth
            && self.round.line.lanes.is_growth_contested(self.lane)
            && (record.accounts.has_contenders() || record.setup.is_followed(gang));
        if self.is_early && self.demand.is_growth {
            1
        } else if takes_steps {
            1 + gang.present() / TASKS_PER_STEP
        } else {
            u32::MAX
        }
    }

    fn on_idle_room(&mut self, step: u32, heeds_reservation: bool) -> Result<Placement, Blocked> {
        let record = &*self.round.record;
        let open = record.outbox.events.open_placement(&record.gangs[self.gang], Origin::Scheduled);
        self.decide(heeds_reservation, |trial, mut seeker| {
            // Tasks that start at once can join those that the gang has just been given.
            if decide::confirms(trial, seeker.demand).is_empty() {
                seeker.placement = open;
            }
            let placement = idle::place(trial, seeker, step)?;
            let kinds = &trial.plugins.kinds;
            trial.plugins.succeed(seeker.demand.plugins(trial.shapes) & kinds.local | kinds.follow_queues);
            Ok(placement)
        })
    }

    fn by_evicting(&mut self) -> Option<Result<Placement, Blocked>> {
        let Round { record, line, .. } = self.round;
        let (rules, gang) = (line.rules, &record.gangs[self.gang]);
        let asks_admission = rules.enqueues && !gang.is_running();
        let has_given_up = record.chains.has_given_up(gang);
        let known = if has_given_up { None } else { review::known_failure(line, self.lane) };
        let class = &line.lanes.classes[line.lanes.lanes[self.lane].class];
        let freshness = Freshness { since: class.since, now: line.lanes.tick };
        self.with_victims(|trial, seeker| match known {
            Some(blocked) => Err(blocked),
            None => victims::place(trial, seeker, (rules.eviction, freshness), asks_admission),
        })
    }

    /// Runs a decider that looks for victims, if the last review has let the lane.
    fn with_victims<T>(
        &mut self,
        decider: impl FnOnce(&mut Trial<'_>, Seeker<'_>) -> Result<T, Blocked>,
    ) -> Option<Result<T, Blocked>> {
        if !self.round.line.lanes.lanes[self.lane].seeks_victims {
            return None;
        }
        let examined_before = self.round.index.examined.get();
        let blocked = match self.decide(true, decider) {
            Err(Blocked::Unanswered(plugin)) if self.round.is_worth_waiting_for(plugin) => {
                let lanes = &mut self.round.line.lanes;
                lanes.classes[lanes.lanes[self.lane].class].is_gathering = true;
                return Some(Err(Blocked::Unanswered(plugin)));
            }
            Err(blocked) => blocked,
            found => return Some(found),
        };
        let Round { record, index, line, .. } = self.round;
        review::note_no_victims(
            line,
            record,
            index,
            self.lane,
            blocked.clone(),
            index.examined.get() - examined_before,
        );
        Some(Err(blocked))
    }

    fn reserve(&mut self) -> Reserved {
        let Round { record, index, line, progress, .. } = self.round;
        let examined_before = index.examined.get();
        let reserved = backfill::reserve(line, record, index, self.lane, self.gang);
        progress.count_examined(index.examined.get() - examined_before);
        reserved
    }

    /// Runs a decider in a trial of its own.
    #[inline]
    fn decide<T>(
        &mut self,
        heeds_reservation: bool,
        decider: impl FnOnce(&mut Trial<'_>, Seeker<'_>) -> Result<T, Blocked>,
    ) -> Result<T, Blocked> {
        let Round { record, index, line, progress, .. } = self.round;
        let (_, picks) = line.lane_of(self.gang).ok_or_else(Blocked::no_room)?;
        let out_of_turn = self.is_early.then(|| line.later_holders(record, self.gang));
        let precedence = match &out_of_turn {
            _ if !heeds_reservation => Precedence::Ignored,
            Some(later) => Precedence::AheadOf(later),
            None => line.backfill.precedence(),
        };
        let (placement, examined_before) = (record.outbox.events.fresh_placement(), index.examined.get());
        let mut trial = Trial::new(record, index);
        let seeker = Seeker {
            gang: &trial.gangs[self.gang],
            payer: &line.lanes.lanes[self.lane].key.payer,
            demand: &self.demand,
            picks,
            refusals: line.retries.refusals(self.gang),
            placement,
            precedence,
        };
        let decided = decider(&mut trial, seeker);
        drop(trial);
        progress.count_examined(index.examined.get() - examined_before);
        decided
    }

    /// Ends a turn that has placed nothing. `blocked` is `None` if its class sleeps already.
    fn end(&mut self, blocked: Option<&Blocked>) {
        let Round { record, index, line, .. } = self.round;
        tracing::debug!(gang = %record.gangs[self.gang].name(), "does not fit; it sleeps, with the gangs equal to it");
        line.lanes.lanes[self.lane].seeks_victims = false;
        line.lanes.stop_passing_over(self.lane);
        line.lanes.set_extra_turn(self.lane, false);
        if let Some(blocked) = blocked {
            waking::sleep(line, record, index, self.lane, blocked, self.has_unjudged_nodes);
        }
    }
}
