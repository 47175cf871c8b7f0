//! Gives each waiting gang its turn.

use super::line::{LaneId, Sleeper, Trigger};
use super::turns::Ranker;
use super::{Allocator, Place, Timer};
use crate::accounts::{Amounts, Room};
use crate::api::Origin;
use crate::demand::{Demand, Picks};
use crate::plan::{Failure, Planner};

use crate::record::{GangId, Record};
use crate::search::{Search, Subject};
use crate::shapes::Readiness;

/// Host changes wait during a round, so one stops after this many turns, or tasks placed.
const WORK_PER_ROUND: usize = 2048;
/// Each step of a contested growth takes time in the size of the gang, so a large one takes longer steps.
const TASKS_PER_STEP: u32 = 512;
/// With more parked lanes than this, a class is worth a short wait to see whether it has any hope.
const FEW_LANES: usize = 8;

/// Why no more turns are given for now.
#[derive(PartialEq)]
pub(super) enum Stop {
    /// Nobody is ready, or the next gang waits for a plugin.
    Done,
    /// The round has done its share of work.
    Behind,
    /// A queue has to hear of the last placement before the next.
    QueueHasNews,
}

impl Allocator {
    pub(super) fn decide(&mut self, record: &mut Record) -> Stop {
        loop {
            if record.has_queue_log() {
                return Stop::QueueHasNews;
            }
            self.follow_accounts(record);
            if !self.line.has_minimums() {
                self.wake_on_any_change(record);
            }
            if !self.gather_ahead(record) {
                return Stop::Done;
            }
            let mut ranker = Ranker {
                accounts: &mut record.accounts,
                plugins: &mut self.plugins,
                cluster: &record.board.store,
            };
            let Some(lane) = self.line.head(&mut ranker) else { return Stop::Done };
            if self.round.work >= WORK_PER_ROUND {
                return Stop::Behind;
            }
            let barrier = self.barrier_of(record, lane).map(|barrier| barrier.turn.clone());
            if barrier.is_some_and(|barrier| self.line.bar(lane, &barrier)) {
                continue;
            }
            let id = self.line.lanes[lane].class;
            let demand = self.line.classes[id].demand.clone();
            if demand.is_growth && self.may_yet_refuse_a_minimum() {
                return Stop::Done;
            }
            let class = &mut self.line.classes[id];
            let involved = self.shapes.plugins_of(&demand);
            // Each placement outdates what such plugins said, so their answers have to be from this turn.
            if !class.is_gathering && !(involved & self.plugins.kinds.watch_tasks).is_empty() {
                class.since = self.tick;
            }
            let since = class.since;
            let readiness = self.prepare(record, &demand, since);
            self.line.classes[id].is_gathering = matches!(readiness, Readiness::Waiting(_));
            let Some(gang) = self.line.lanes[lane].first() else { return Stop::Done };
            match (readiness, &demand.stated) {
                (_, Some(stated)) => self.admit(record, lane, gang, stated),
                (Readiness::Waiting(plugin), _) if self.plugins.is_worth_waiting_for(plugin, record.now) => {
                    return Stop::Done;
                }
                (Readiness::Waiting(plugin) | Readiness::Failed(plugin, _), _) => {
                    self.line.sleep(Sleeper::Class(id), vec![Trigger::News(plugin)])
                }
                (Readiness::Ready | Readiness::ReadyInPart, _) => {
                    self.attempt(record, lane, gang, &demand, readiness)
                }
            }
            self.round.work += 1;
        }
    }

    /// Asks for the verdicts of every class that woke, so that they come in one batch and not turn by turn.
    /// One that still has no hope goes back to sleep, before any of its lanes has cost anything.
    ///
    /// False if the turns should wait for verdicts first.
    fn gather_ahead(&mut self, record: &mut Record) -> bool {
        if self.line.woken.is_empty() {
            return true;
        }
        let mut classes = std::mem::take(&mut self.line.woken);
        classes.sort_unstable();
        classes.dedup();
        for id in classes {
            let Some(class) = self.line.classes.get(id).filter(|class| class.is_awake()) else { continue };
            let (demand, since, parked) = (class.demand.clone(), class.since, class.parked());
            match self.prepare(record, &demand, since) {
                // A round that has answers never waits here, so that no flow of changes can starve the turns.
                Readiness::Waiting(plugin)
                    if parked > FEW_LANES
                        && !self.round.has_news
                        && self.plugins.is_worth_waiting_for(plugin, record.now) =>
                {
                    self.line.woken.push(id);
                    continue;
                }
                Readiness::Waiting(_) => self.gathering.push(id),
                readiness @ (Readiness::Ready | Readiness::ReadyInPart)
                    if record.accounts.has_contenders()
                        && self.line.is_doubtful(id)
                        && !self.has_hope(record, &demand) =>
                {
                    self.rest(Sleeper::Class(id), &demand, readiness, Vec::new());
                    continue;
                }
                _ => {}
            }
            self.line.unpark(id);
        }
        self.line.woken.is_empty()
    }

    /// No task is tried, so it needs no gang.
    fn has_hope(&mut self, record: &mut Record, demand: &Demand) -> bool {
        let (spec, picks) = (&self.no_gang, &Picks::default());
        let subject = Subject { spec, demand, picks, placement: record.fresh_placement(), excluded: &[] };
        Search::new(&mut record.board, &mut self.shapes, &mut self.plugins, subject).has_hope()
    }

    /// Asks what is missing for a search, of all plugins and for all shapes at once.
    pub(super) fn prepare(&mut self, record: &Record, demand: &Demand, since: u64) -> Readiness {
        self.plugins.restart_those_due();
        let mut readiness = Readiness::Ready;
        for part in &demand.parts {
            readiness = readiness.max(self.shapes.prepare(
                part.shape,
                since,
                self.tick,
                &record.board,
                &mut self.plugins,
            ));
            let kinds = &self.plugins.kinds;
            for plugin in self.shapes[part.shape].plugins
                & self.plugins.not_up()
                & kinds.called_on_placing
                & !kinds.ignorable
            {
                readiness = readiness.max(if self.plugins.is_starting(plugin) {
                    Readiness::Waiting(plugin)
                } else {
                    Readiness::Failed(plugin, None)
                });
            }
        }
        readiness
    }

    /// The turn of a gang that waits for its tasks, and asks only to be admitted.
    fn admit(&mut self, record: &mut Record, lane: LaneId, gang: GangId, stated: &Amounts) {
        let (accounts, payer) = (&record.accounts, &self.line.lanes[lane].payer);
        match accounts.start_breach(payer).or_else(|| accounts.breach(payer, stated, Room::Counts)) {
            Some(breach) => self.line.sleep(Sleeper::Lane(lane), vec![Trigger::Relief(breach.queue)]),
            None => {
                record.admit(gang, Some(self.settings.admission_hold));
                self.refile(record, gang);
            }
        }
    }

    /// Searches for the first gang of a lane.
    fn attempt(
        &mut self,
        record: &mut Record,
        lane: LaneId,
        gang: GangId,
        demand: &Demand,
        readiness: Readiness,
    ) {
        // From here on the gang has tasks, and if no nodes can hold them it must not keep others from starting.
        if record.gangs[gang].is_booked {
            record.unbook(gang);
            self.admission.newcomers.push(gang);
        }
        let confirms = self.shapes.plugins_of(demand) & self.plugins.kinds.confirms & !self.plugins.not_up();
        let placement = if confirms.is_empty() {
            record.open_placement(gang, Origin::Scheduled)
        } else {
            record.fresh_placement()
        };
        let Place::InLine(_, picks) = &self.waiters[&gang].place else { return };
        let excluded = self.refusals.get(&gang).map_or(&[][..], |refusals| &refusals.excluded);
        // Where the order may change with each replica, gangs grow a replica at a time.
        let takes_steps = demand.is_growth
            && self.line.is_growth_contested(lane)
            && (record.accounts.has_contenders() || record.is_followed(gang));
        let mut planner = Planner {
            subject: Subject { spec: &record.gangs[gang].spec, demand, picks, placement, excluded },
            payer: Some(&self.line.lanes[lane].payer).filter(|payer| record.accounts.is_limited(payer)),
            board: &mut record.board,
            shapes: &mut self.shapes,
            plugins: &mut self.plugins,
            accounts: &record.accounts,
            step: if takes_steps { 1 + record.gangs[gang].present() / TASKS_PER_STEP } else { u32::MAX },
            keeps: true,
        };
        let tasks = match planner.plan() {
            Ok(tasks) => tasks,
            Err(failure) => {
                tracing::debug!(gang = %record.gangs[gang].spec.info.name(), "does not fit; it sleeps, with the gangs equal to it");
                return self.fail(lane, demand, readiness, &failure);
            }
        };
        tracing::debug!(gang = %record.gangs[gang].spec.info.name(), tasks = tasks.len(), is_final = confirms.is_empty(), "placed");
        self.round.work += tasks.len();
        self.tick += 1;
        if let Some(turn) = self.withdraw(record, gang) {
            if confirms.is_empty() {
                record.commit(gang, tasks);
                self.file(record, gang, turn);
            } else {
                self.propose(record, gang, turn, demand, tasks, confirms);
            }
        }
    }

    fn fail(&mut self, lane: LaneId, demand: &Demand, readiness: Readiness, failure: &Failure) {
        let class = self.line.lanes[lane].class;
        self.line.classes[class].failure =
            failure.broken.map(|plugin| Box::new(self.plugins.reason(plugin, None)));
        let reliefs = failure.limiting.iter().copied().map(Trigger::Relief).collect();
        if failure.is_for_all || failure.broken.is_some() {
            self.rest(Sleeper::Class(class), demand, readiness, Vec::new());
        } else if failure.concerns_room() {
            self.rest(Sleeper::Lane(lane), demand, readiness, reliefs);
        } else {
            self.line.sleep(Sleeper::Lane(lane), reliefs);
        }
    }

    /// Puts what found no room to sleep, until one of `triggers` or whatever else could help it.
    fn rest(&mut self, sleeper: Sleeper, demand: &Demand, readiness: Readiness, mut triggers: Vec<Trigger>) {
        let is_broken = matches!(sleeper, Sleeper::Class(id) if self.line.classes[id].failure.is_some());
        let (kinds, involved) = (&self.plugins.kinds, self.shapes.plugins_of(demand));
        let judges = involved & (kinds.pre_filters | kinds.filters | kinds.ledgers | kinds.group_filters);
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
