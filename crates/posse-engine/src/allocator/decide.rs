//! Gives each waiting gang its turn.

use super::line::{ClassId, Trigger};
use super::{Allocator, Place, Timer};
use crate::api::Origin;
use crate::demand::Demand;
use crate::plugins::PluginSet;
use crate::record::Record;
use crate::search::{Search, Subject};
use crate::shapes::Readiness;

/// Host changes wait during a round, so one stops after this many turns, or tasks placed.
const WORK_PER_ROUND: usize = 2048;

impl Allocator {
    /// True if it stopped with work left.
    pub(super) fn decide(&mut self, record: &mut Record, has_news: bool) -> bool {
        self.gather_ahead(record, has_news);
        let mut work = 0;
        loop {
            if self.line.head().is_none_or(|head| self.line.classes[head].demand.is_growth) {
                self.wake_on_any_change(record);
            }
            let Some(id) = self.line.head() else { return false };
            if work >= WORK_PER_ROUND {
                return true;
            }
            let class = &mut self.line.classes[id];
            let demand = class.demand.clone();
            if demand.is_growth && self.may_yet_refuse_a_minimum() {
                return false;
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
            match readiness {
                Readiness::Waiting(plugin) if self.plugins.is_worth_waiting_for(plugin, record.now) => {
                    return false;
                }
                Readiness::Waiting(plugin) | Readiness::Failed(plugin, _) => {
                    self.line.sleep(id, vec![Trigger::News(plugin)])
                }
                Readiness::Ready | Readiness::ReadyInPart => {
                    work += self.attempt(record, id, &demand, involved, readiness)
                }
            }
            work += 1;
        }
    }

    /// Asks for the verdicts of every gang that woke, so that they come in one batch and not turn by turn.
    fn gather_ahead(&mut self, record: &Record, has_news: bool) {
        let mut classes = std::mem::take(&mut self.line.woken);
        if has_news {
            classes.append(&mut self.gathering);
        }
        classes.sort_unstable();
        classes.dedup();
        for id in classes {
            let Some((demand, since)) =
                self.line.classes.get(id).map(|class| (class.demand.clone(), class.since))
            else {
                continue;
            };
            if matches!(self.prepare(record, &demand, since), Readiness::Waiting(_)) {
                self.gathering.push(id);
            }
        }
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

    /// Searches for the first gang of a class. Returns how many tasks it placed.
    fn attempt(
        &mut self,
        record: &mut Record,
        id: ClassId,
        demand: &Demand,
        involved: PluginSet,
        readiness: Readiness,
    ) -> usize {
        let Some(gang) = self.line.classes[id].first() else { return 0 };
        let confirms = involved & self.plugins.kinds.confirms & !self.plugins.not_up();
        let placement = if confirms.is_empty() {
            record.open_placement(gang, Origin::Scheduled)
        } else {
            record.fresh_placement()
        };
        let Place::InLine(_, picks) = &self.waiters[&gang].place else { return 0 };
        let excluded = self.refusals.get(&gang).map_or(&[][..], |refusals| &refusals.excluded);
        let subject = Subject { spec: &record.gangs[gang].spec, demand, picks, placement, excluded };
        let mut search = Search::new(&mut record.board, &mut self.shapes, &mut self.plugins, subject);
        let (is_found, broken) = (search.run(), search.broken_plugin());
        if !is_found || broken.is_some() {
            drop(search);
            tracing::debug!(gang = %record.gangs[gang].spec.info.name(), "does not fit; it sleeps, with the gangs equal to it");
            self.line.classes[id].failure = broken.map(|plugin| Box::new(self.plugins.reason(plugin, None)));
            self.rest(id, demand, involved, readiness);
            return 0;
        }
        let tasks = search.keep();
        let placed = tasks.len();
        tracing::debug!(gang = %record.gangs[gang].spec.info.name(), tasks = placed, is_final = confirms.is_empty(), "placed");
        self.tick += 1;
        if let Some(turn) = self.withdraw(record, gang) {
            if confirms.is_empty() {
                record.commit(gang, tasks);
                self.file(record, gang, turn);
            } else {
                self.propose(record, gang, turn, demand, tasks, confirms);
            }
        }
        placed
    }

    /// Puts a class that failed to sleep, until whatever could help it.
    fn rest(&mut self, id: ClassId, demand: &Demand, involved: PluginSet, readiness: Readiness) {
        let is_broken = self.line.classes[id].failure.is_some();
        let kinds = &self.plugins.kinds;
        let judges = involved & (kinds.pre_filters | kinds.filters | kinds.ledgers | kinds.group_filters);
        let mut triggers = Vec::new();
        match readiness {
            // It would only break the plugin again, for everyone, so it waits out its back-off.
            _ if is_broken => triggers.extend(involved.map(Trigger::Invalidation)),
            Readiness::ReadyInPart => triggers.push(Trigger::NextRound),
            _ => {
                triggers.extend(
                    demand
                        .parts
                        .iter()
                        .map(|part| Trigger::Room(part.shape))
                        .chain(judges.map(Trigger::Invalidation)),
                );
                let is_restless =
                    !(judges & (kinds.watch_tasks | kinds.ledgers | kinds.group_filters)).is_empty();
                triggers.extend(is_restless.then_some(Trigger::AnyChange));
            }
        }
        let class = &mut self.line.classes[id];
        if (is_broken || !(judges & kinds.outside).is_empty())
            && !std::mem::replace(&mut class.has_alarm, true)
        {
            self.timers.insert((self.plugins.now + class.backoff.next(), Timer::Wake(id)));
        }
        if let Some(gang) = demand.owner {
            self.forgive_later(gang);
        }
        self.line.sleep(id, triggers);
    }
}
