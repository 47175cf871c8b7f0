//! Gives each waiting gang its turn.

use super::Allocator;
use crate::index::Readiness;
use crate::line::lanes::{Sleeper, Trigger};
use crate::line::turns::KeyReader;
use crate::search::demand::{Demand, Picks};
use crate::search::{Request, Search};
use crate::state::Record;
use crate::trial::Trial;

/// Host changes wait during a round, so one stops after this many turns, or tasks placed.
const WORK_PER_ROUND: usize = 2048;
const MAX_OVERDUE_ROUNDS: u32 = 256;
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
            if !record.drained.is_empty() {
                if !self.serve_taker(record) {
                    return Stop::Done;
                }
                continue;
            }
            if self.rousing.is_due {
                self.rouse(record);
            }
            if !self.line.has_minimums() {
                self.wake_on_any_change(record);
            }
            if !self.gather_ahead(record) {
                return Stop::Done;
            }
            let mut reader = KeyReader {
                accounts: &mut record.accounts,
                plugins: &mut self.plugins,
                cluster: &record.nodes.store,
            };
            let Some(lane) = self.line.head(&mut reader) else {
                if self.wind_up(record) {
                    continue;
                }
                return Stop::Done;
            };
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
            // What the last minimums changed may let another evict, and that comes before any extra replica.
            if demand.is_growth && std::mem::take(&mut self.rousing.has_placed_minimums) {
                self.rousing.is_due = true;
                continue;
            }
            let class = &mut self.line.classes[id];
            if class.failure.is_some() {
                self.line.set_roused(lane, false);
                continue;
            }
            let involved = demand.plugins(&self.shapes);
            // Each placement outdates what such plugins said, so their answers have to be from this turn.
            let watches_tasks = !(involved & self.plugins.kinds.watch_tasks).is_empty();
            // A class that sleeps has not heard of new nodes. Plugins with outside answers have alarms of their own.
            let has_slept_on =
                self.line.lanes[lane].is_roused && (involved & self.plugins.kinds.outside).is_empty();
            if !class.is_gathering && (watches_tasks || has_slept_on) {
                class.since = self.tick;
            }
            let since = class.since;
            let readiness = self.prepare(record, &demand, since);
            self.line.classes[id].is_gathering = matches!(readiness, Readiness::Waiting(_));
            let Some(gang) = self.line.lanes[lane].first() else { return Stop::Done };
            match (readiness, &demand.stated) {
                (_, Some(stated)) => self.admit(record, lane, gang, &demand, stated),
                (Readiness::Waiting(plugin), _) if self.plugins.is_worth_waiting_for(plugin, record.now) => {
                    return Stop::Done;
                }
                (Readiness::Waiting(plugin) | Readiness::Failed(plugin, _), _) => {
                    self.line.set_roused(lane, false);
                    self.line.sleep(Sleeper::Class(id), vec![Trigger::News(plugin)]);
                }
                (Readiness::Ready | Readiness::ReadyInPart, _) => {
                    if !self.attempt(record, lane, gang, &demand, readiness) {
                        return Stop::Done;
                    }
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
                    // Its verdicts have come. Were it to wake as still gathering, it would never ask for newer ones.
                    self.line.classes[id].is_gathering = false;
                    self.rest(record, Sleeper::Class(id), &demand, readiness, Vec::new());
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
        let request = Request { spec, demand, picks, placement: record.fresh_placement(), excluded: &[] };
        Search::new(&mut Trial::new(record, &mut self.shapes, &mut self.plugins), request).has_hope()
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
                &record.nodes,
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

    /// What follows the last turn. False if it changed nothing.
    fn wind_up(&mut self, record: &mut Record) -> bool {
        if self.has_news_for_sleepers(record) {
            self.rousing.is_due = true;
            return true;
        }
        self.drop_unclaimed_reservation()
            || (!self.plugins.is_gathering(record.now) && self.enforce_deadlines(record))
    }

    /// A repair gets its turn before its time runs out, unless the turns never end.
    pub(super) fn enforce_deadlines_under_load(&mut self, record: &mut Record) {
        let is_overdue = !record.is_paused && record.next_deadline().is_some_and(|time| time <= record.now);
        self.overdue_rounds = if is_overdue { self.overdue_rounds + 1 } else { 0 };
        if self.overdue_rounds > MAX_OVERDUE_ROUNDS {
            self.enforce_deadlines(record);
        }
    }

    fn enforce_deadlines(&mut self, record: &mut Record) -> bool {
        let has_acted = record.enforce_deadlines();
        if has_acted {
            self.overdue_rounds = 0;
            self.follow_evictions(record);
        }
        has_acted
    }
}
