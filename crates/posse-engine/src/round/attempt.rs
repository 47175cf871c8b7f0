//! One gang's turn: idle room, then victims, then a reservation.

use posse_model::cluster::PlacedTask;

use super::{Allocator, Place, Timer};
use crate::api::Origin;
use crate::decide::victims::Ousting;
use crate::ids::GangId;
use crate::index::Readiness;
use crate::line::lanes::{LaneId, Sleeper, Trigger};
use crate::plugins::PluginSet;
use crate::quota::{Amounts, IdleRoom};
use crate::search::Request;
use crate::search::demand::Demand;
use crate::search::limits::{LimitedSearch, Shortage};
use crate::state::Record;
use crate::trial::Trial;

/// Each step of a contested growth takes time in the size of the gang, so a large one takes longer steps.
const TASKS_PER_STEP: u32 = 512;

impl Allocator {
    /// The turn of a gang that waits for its tasks, and asks only to be admitted.
    pub(super) fn admit(
        &mut self,
        record: &mut Record,
        lane: LaneId,
        gang: GangId,
        demand: &Demand,
        stated: &Amounts,
    ) {
        let breach = record.accounts.refusal(&self.line.lanes[lane].key.payer, stated, IdleRoom::Counts);
        let evicts = self.line.lanes[lane].errands.evicts;
        match breach.filter(|_| !(evicts && self.could_afford(record, lane, gang, demand))) {
            Some(breach) => {
                self.end_errands(lane);
                self.line.sleep(Sleeper::Lane(lane), vec![Trigger::Relief(breach.queue)]);
            }
            None => {
                record.admit(gang, Some(self.settings.admission_hold));
                self.refile(record, gang);
            }
        }
    }

    /// Searches for the first gang of a lane. False if its turn has to wait for verdicts.
    pub(super) fn attempt(
        &mut self,
        record: &mut Record,
        lane: LaneId,
        gang: GangId,
        demand: &Demand,
        readiness: Readiness,
    ) -> bool {
        // From here on the gang has tasks, and if no nodes can hold them it must not keep others from starting.
        if record.gangs[gang].is_booked {
            record.unbook(gang);
            self.admission.newcomers.push(gang);
        }
        // Where the order may change with each replica, gangs grow a replica at a time.
        let takes_steps = demand.is_growth
            && self.line.is_growth_contested(lane)
            && (record.accounts.has_contenders() || record.is_followed(gang));
        let step = if takes_steps { 1 + record.gangs[gang].present() / TASKS_PER_STEP } else { u32::MAX };
        // A class that sleeps is known to find no idle room.
        let is_awake = self.line.classes[self.line.lanes[lane].class].is_awake();
        let failure = match is_awake.then(|| self.find_room(record, lane, gang, demand, step, &[])) {
            Some(Ok(tasks)) => {
                match self.around_reservation(record, lane, gang, demand, tasks, step) {
                    Some(tasks) => self.place(record, gang, demand, tasks, Ousting::default()),
                    None => {
                        self.end_errands(lane);
                        self.rest(record, Sleeper::Lane(lane), demand, readiness, vec![Trigger::Reservation]);
                    }
                }
                return true;
            }
            Some(Err(failure)) => Some(failure),
            None => None,
        };
        if failure.as_ref().is_none_or(|failure| failure.broken.is_none()) {
            if self.line.lanes[lane].errands.evicts && self.evict_for(record, lane, gang, demand) {
                return true;
            }
            self.line.lanes[lane].errands.evicts = false;
            if !self.reserve(record, lane, gang) {
                return false;
            }
        }
        tracing::debug!(gang = %record.gangs[gang].spec.info.name(), "does not fit; it sleeps, with the gangs equal to it");
        self.end_errands(lane);
        failure.into_iter().for_each(|failure| self.fail(record, lane, demand, readiness, &failure));
        true
    }

    fn end_errands(&mut self, lane: LaneId) {
        self.line.lanes[lane].errands.evicts = false;
        self.line.set_roused(lane, false);
    }

    fn confirms(&self, demand: &Demand) -> PluginSet {
        demand.plugins(&self.shapes) & self.plugins.kinds.confirms & !self.plugins.not_up()
    }

    /// Leaves what it finds on the nodes.
    pub(super) fn find_room(
        &mut self,
        record: &mut Record,
        lane: LaneId,
        gang: GangId,
        demand: &Demand,
        step: u32,
        hidden: &[posse_model::NodeId],
    ) -> Result<Vec<PlacedTask>, Box<Shortage>> {
        let placement = if self.confirms(demand).is_empty() {
            record.open_placement(gang, Origin::Scheduled)
        } else {
            record.fresh_placement()
        };
        let Place::InLine(_, picks) = &self.waiters[&gang].place else { return Err(Box::default()) };
        let excluded = self.refusals.get(&gang).map_or(&[][..], |refusals| &refusals.excluded);
        let mut trial = Trial::new(record, &mut self.shapes, &mut self.plugins);
        let gangs = trial.gangs;
        let request = Request { spec: &gangs[gang].spec, demand, picks, placement, excluded };
        hidden.iter().for_each(|node| trial.hide(*node));
        let tasks = LimitedSearch::new(&mut trial, request, Some(&self.line.lanes[lane].key.payer))
            .in_steps_of(step)
            .run()?;
        let kinds = &trial.plugins.kinds;
        trial.plugins.succeed(demand.plugins(trial.shapes) & kinds.local | kinds.follow_queues);
        Ok(tasks)
    }

    /// Announces tasks that are on the nodes, or promises them if plugins or victims have to be heard first.
    pub(super) fn place(
        &mut self,
        record: &mut Record,
        gang: GangId,
        demand: &Demand,
        tasks: Vec<PlacedTask>,
        ousting: Ousting,
    ) {
        let confirms = self.confirms(demand);
        let is_final = confirms.is_empty() && ousting.evictions.is_empty();
        tracing::debug!(gang = %record.gangs[gang].spec.info.name(), tasks = tasks.len(), is_final, "placed");
        self.round.work += tasks.len();
        self.tick += 1;
        self.note_start(record, gang, demand);
        let Some(turn) = self.withdraw(record, gang) else { return };
        if is_final {
            record.place(gang, tasks);
            return self.file(record, gang, turn);
        }
        record.promise(gang, &tasks);
        self.waiters.insert(gang, super::Waiter { turn: Some(turn), place: Place::Proposed });
        self.propose(record, gang, demand, tasks, confirms, ousting);
    }

    fn fail(
        &mut self,
        record: &Record,
        lane: LaneId,
        demand: &Demand,
        readiness: Readiness,
        failure: &Shortage,
    ) {
        let class = self.line.lanes[lane].class;
        self.line.classes[class].failure =
            failure.broken.map(|plugin| Box::new(self.plugins.reason(plugin, None)));
        let reliefs = failure.limiting.iter().copied().map(Trigger::Relief).collect();
        if failure.is_for_all || failure.broken.is_some() {
            self.rest(record, Sleeper::Class(class), demand, readiness, Vec::new());
        } else if failure.concerns_room() {
            self.rest(record, Sleeper::Lane(lane), demand, readiness, reliefs);
        } else {
            self.line.sleep(Sleeper::Lane(lane), reliefs);
        }
    }

    /// Puts what found no room to sleep, until one of `triggers` or whatever else could help it.
    pub(super) fn rest(
        &mut self,
        record: &Record,
        sleeper: Sleeper,
        demand: &Demand,
        readiness: Readiness,
        mut triggers: Vec<Trigger>,
    ) {
        let is_broken = matches!(sleeper, Sleeper::Class(id) if self.line.classes[id].failure.is_some());

        let (kinds, involved) = (&self.plugins.kinds, demand.plugins(&self.shapes));
        let judges = involved & (kinds.pre_filters | kinds.filters | kinds.ledgers | kinds.group_filters);
        if let Sleeper::Class(id) = sleeper {
            // Such plugins may open nodes that have gained nothing.
            let is_counted = (judges & (kinds.outside | kinds.watch_tasks)).is_empty();
            self.line.classes[id].lack =
                if is_counted { demand.lack(&mut self.shapes, &record.nodes) } else { 0 };
        }
        match readiness {
            // It would only break the plugin again, for everyone, so it waits out its back-off.
            _ if is_broken => triggers.extend(involved.map(Trigger::Invalidation)),
            Readiness::ReadyInPart => triggers.push(Trigger::NextRound),
            _ => {
                let rooms = demand.parts.iter().map(|part| Trigger::Room(part.shape));
                triggers.extend(rooms.chain(judges.map(Trigger::Invalidation)));
                let is_restless =
                    !(judges & (kinds.watch_tasks | kinds.ledgers | kinds.group_filters)).is_empty();
                triggers.extend(is_restless.then_some(Trigger::AnyChange));
            }
        }
        if (is_broken || !(judges & kinds.outside).is_empty())
            && let Some(sleep) = self.line.sleep_of(sleeper).filter(|sleep| !sleep.has_alarm)
        {
            sleep.has_alarm = true;
            self.timers.insert((self.plugins.now + sleep.backoff.next(), Timer::Wake(sleeper)));
        }
        if let Some(gang) = demand.owner.filter(|gang| self.refusals.contains_key(gang)) {
            self.forgive_later(gang);
        }
        self.line.sleep(sleeper, triggers);
    }
}
