//! Gives the waiting gangs their turns, and commits what comes of them.

use super::confirms::{self, Confirms, Poll};
use super::contenders::Contenders;
use super::takers::{self, TakersTurn};
use super::turn::GangTurn;
use crate::decide::{Blocked, Help, idle};
use crate::ids::GangId;
use crate::index::{Freshness, Index, Readiness};
use crate::line::{ClassId, LaneId, Line, backfill, review, waking};
use crate::plugins::PluginId;
use crate::search::demand::Demand;
use crate::state::{Passage, Placement, Plan, Record, can_proceed, charges, deadlines};
use crate::trial::Trial;

/// Host changes wait during a round, so one stops after this many turns, or tasks placed.
const WORK_PER_ROUND: usize = 2048;
/// Looking at so many running tasks counts as one turn.
const EXAMINED_PER_TURN: usize = 64;
/// A repair gets its turn before its time runs out, unless the turns go on for so many rounds.
const MAX_OVERDUE_ROUNDS: u32 = 256;
/// If a woken class has more lanes than this out of the turns, the round waits for its verdicts before it puts them back.
const FEW_LANES: usize = 8;
/// After so many refused placements in a row, a gang pauses before the next.
const REFUSALS_BEFORE_PAUSE: u32 = 64;

/// Why no more turns are given for now.
#[derive(PartialEq)]
pub(super) enum Pause {
    /// Nobody is ready, or the next gang waits for a plugin.
    Done,
    /// The round has done its share of work.
    Behind,
    /// A queue has to hear of the last placement before the next.
    QueueHasNews,
}

/// How far the turns have come. Some of it carries over from one round to the next.
#[derive(Default)]
pub(super) struct RoundProgress {
    /// In this round.
    work: usize,
    /// Whether this round began with replies from plugins.
    has_replies: bool,
    /// Rounds in a row that have begun with a deadline overdue.
    overdue_rounds: u32,
    /// Set while the turns only put gangs to sleep, and decide nothing.
    pub(super) settled: Option<super::saved::Settled>,
    /// Classes whose verdicts are being gathered ahead of their turn.
    pub(super) gathering: Vec<ClassId>,
    /// Set once the turn of the first taker whose room is free has begun. It may take several rounds.
    pub(super) taker: Option<TakersTurn>,
    /// The tick at which the first taker asked for verdicts in order to look for other room.
    pub(super) looking_since: Option<u64>,
    /// Takers that wait for their turn, each with whether its room is free.
    pub(super) later_takers: Vec<(GangId, bool)>,
    /// Those that have been recalled from there.
    pub(super) takers_in_turn: foldhash::HashSet<GangId>,
}

impl RoundProgress {
    #[inline]
    pub(super) fn count_examined(&mut self, tasks: usize) {
        self.work += tasks / EXAMINED_PER_TURN;
    }
}

/// The allocator's parts, with the record that it has been lent.
pub(super) struct Round<'a> {
    pub(super) record: &'a mut Record,
    pub(super) index: &'a mut Index,
    pub(super) line: &'a mut Line,
    pub(super) confirms: &'a mut Confirms,
    pub(super) contenders: &'a mut Contenders,
    pub(super) progress: &'a mut RoundProgress,
}

impl Round<'_> {
    /// Resets the count of work, and enforces deadlines that have long been overdue. It follows [`waking::begin_round`].
    pub(super) fn begin(&mut self, has_replies: bool) {
        (self.progress.work, self.progress.has_replies) = (0, has_replies);
        let is_overdue = !self.record.is_paused && deadlines::is_overdue(self.record);
        self.progress.overdue_rounds = if is_overdue { self.progress.overdue_rounds + 1 } else { 0 };
        if self.progress.overdue_rounds > MAX_OVERDUE_ROUNDS {
            self.enforce_deadlines();
        }
        if has_replies {
            self.line.lanes.woken.append(&mut self.progress.gathering);
        }
    }

    pub(super) fn run(&mut self) -> Pause {
        loop {
            if self.record.has_queue_log() {
                return Pause::QueueHasNews;
            }
            self.follow_accounts();
            waking::follow_record(self.line, self.record);
            // A taker's room is safe while it waits. Once it has given up its promise to search again, it is not.
            if let Some(taker) = self.record.outbox.takers.front().copied()
                && (self.progress.taker.is_some() || !self.line.lanes.has_repairs())
            {
                if !takers::serve(self, taker) {
                    return Pause::Done;
                }
                continue;
            }

            review::run_if_due(self.line, self.record, self.index);
            if !self.line.lanes.has_minimums() {
                waking::on_task_change(self.line, self.record);
            }
            if !self.gather_ahead() {
                return Pause::Done;
            }
            let head = self.line.head(self.record, self.index);
            if !self.progress.later_takers.is_empty() && takers::recall(self, head) {
                continue;
            }
            let goes_on = match head {
                Some(_) if self.progress.work >= WORK_PER_ROUND => return Pause::Behind,
                Some(lane) => match self.line.guaranteed_before(self.record, self.index, lane) {
                    Some(early) => self.give_turn(
                        early,
                        self.line.lanes.classes[self.line.lanes.lanes[early].class].demand.is_growth,
                    ),
                    None => self.give_turn(lane, false),
                },
                None => self.progress.settled.is_none() && self.wind_up(),
            };
            if !goes_on {
                return Pause::Done;
            }
        }
    }

    /// Passes on what has changed in the accounts: to the lanes that met a limit, to the turns and to queue orders.
    #[inline]
    pub(super) fn follow_accounts(&mut self) {
        let Self { record, index, line, contenders, .. } = self;
        while let Some(queue) = record.accounts.take_relieved() {
            line.lanes.wake_all(Help::Quota(queue));
        }
        while let Some((queue, user)) = record.accounts.take_changed() {
            line.touch(queue, user.as_ref());
            if !index.plugins.kinds.follow_queues.is_empty() {
                contenders.tell_of(record, &mut index.plugins, (record.accounts[queue].name.clone(), user));
            }
        }
        contenders.introduce_all(record, &mut index.plugins);
    }

    /// False if the turns have to wait for a plugin. `is_early` is for extra replicas that go before a minimum.
    fn give_turn(&mut self, lane: LaneId, is_early: bool) -> bool {
        if self.line.stops_at_barrier(self.record, lane) {
            review::note_skipped(self.line, lane);
            return true;
        }
        let class = self.line.lanes.lanes[lane].class;
        let demand = self.line.lanes.classes[class].demand.clone();
        if demand.is_growth && self.confirms.may_yet_refuse_a_minimum(self.record, &self.index.plugins) {
            return false;
        }
        if demand.is_growth && self.line.review.hurry_before_growth() {
            return true;
        }
        if self.line.lanes.classes[class].failure.is_some() {
            self.line.lanes.set_extra_turn(lane, false);
            review::note_skipped(self.line, lane);
            return true;
        }
        let Some(gang) = self.line.lanes.lanes[lane].first() else { return false };
        match self.gather_for_turn(lane, &demand) {
            Readiness::Waiting(plugin) if self.is_worth_waiting_for(plugin) => return false,
            Readiness::Waiting(plugin) | Readiness::Failed(plugin, _) => {
                self.line.lanes.set_extra_turn(lane, false);
                review::note_skipped(self.line, lane);
                waking::sleep(self.line, self.record, self.index, lane, &Blocked::Unanswered(plugin), false);
            }
            readiness => {
                let has_unjudged_nodes = readiness == Readiness::ReadyInPart;
                let turn = GangTurn { round: self, lane, gang, demand, has_unjudged_nodes, is_early };
                if !turn.take() {
                    return false;
                }
            }
        }
        self.progress.work += 1;
        true
    }

    fn gather_for_turn(&mut self, lane: LaneId, demand: &Demand) -> Readiness {
        let (lanes, kinds) = (&mut self.line.lanes, &self.index.plugins.kinds);
        let (id, involved) = (lanes.lanes[lane].class, demand.plugins(&self.index.shapes));
        // Each placement outdates what such plugins said, so their answers have to be from this turn.
        let watches_tasks = !(involved & kinds.watch_tasks).is_empty();
        // On an extra turn the class may have slept while nodes changed. If a plugin depends on the outside world, an
        // alarm renews the verdicts instead.
        let may_have_missed_nodes = lanes.lanes[lane].has_extra_turn && (involved & kinds.outside).is_empty();
        let class = &mut lanes.classes[id];
        if !class.is_gathering && (watches_tasks || may_have_missed_nodes) {
            class.since = lanes.tick;
        }
        let since = class.since;
        let readiness = self.gather(demand, since);
        self.line.lanes.classes[id].is_gathering = matches!(readiness, Readiness::Waiting(_));
        readiness
    }

    /// Asks for the verdicts of every class that woke, so that they come in one batch and not turn by turn.
    /// One that still has no hope goes back to sleep, before any of its lanes has cost anything.
    ///
    /// False if the turns should wait for verdicts first.
    fn gather_ahead(&mut self) -> bool {
        if self.line.lanes.woken.is_empty() {
            return true;
        }
        let mut classes = std::mem::take(&mut self.line.lanes.woken);
        classes.sort_unstable();
        classes.dedup();
        for id in classes {
            let Some(class) = self.line.lanes.classes.get(id).filter(|class| class.is_awake()) else {
                continue;
            };
            let (demand, since) = (class.demand.clone(), class.since);
            // A round that has answers never waits here, so that no flow of changes can starve the turns.
            let is_worth_a_wait = class.unlisted_lanes() > FEW_LANES && !self.progress.has_replies;
            let needs_hope = self.record.accounts.has_contenders() && class.needs_hope();
            match self.gather(&demand, since) {
                Readiness::Waiting(plugin) if is_worth_a_wait && self.is_worth_waiting_for(plugin) => {
                    self.line.lanes.woken.push(id);
                    continue;
                }
                Readiness::Waiting(_) => self.progress.gathering.push(id),
                readiness @ (Readiness::Ready | Readiness::ReadyInPart)
                    if needs_hope && !idle::has_hope(&mut Trial::new(self.record, self.index), &demand) =>
                {
                    // Its verdicts have come. Were it to wake as still gathering, it would never ask for newer ones.
                    self.line.lanes.classes[id].is_gathering = false;
                    waking::sleep_without_hope(
                        self.line,
                        self.record,
                        self.index,
                        id,
                        readiness == Readiness::ReadyInPart,
                    );
                    continue;
                }
                _ => {}
            }
            self.line.lanes.list_lanes_of(id);
        }
        self.line.lanes.woken.is_empty()
    }

    #[inline]
    pub(super) fn gather(&mut self, demand: &Demand, since: u64) -> Readiness {
        let freshness = Freshness { since, now: self.line.lanes.tick };
        demand.gather_verdicts(&mut Trial::new(self.record, self.index), freshness)
    }

    pub(super) fn is_worth_waiting_for(&self, plugin: PluginId) -> bool {
        self.index.plugins.is_worth_waiting_for(plugin, self.record.now)
    }

    /// Commits a placement, and asks the plugins that have to agree to it.
    pub(super) fn place(&mut self, placement: Placement, demand: &Demand) {
        let (gang, tasks, awaits_plugins) =
            (placement.gang, placement.tasks.len(), placement.awaits_plugins());
        let is_final = placement.starts_at_once();
        tracing::debug!(gang = %self.record.gangs[gang].name(), tasks, is_final, "placed");
        self.progress.work += tasks;
        self.line.lanes.tick += 1;
        let had_reservation = backfill::note_start(self.line, self.record, gang, demand.is_growth);
        let moves_reservations = had_reservation || placement.passage == Passage::Over;
        let drafts = awaits_plugins.then(|| confirms::drafts(&placement));
        self.commit(gang, Plan::Place(placement), !is_final);
        if moves_reservations {
            backfill::reopen(self.line, self.record);
            self.line.review.hurry();
        }
        if let Some(drafts) = drafts {
            self.confirms.ask(self.record, &mut self.index.plugins, gang, demand.is_growth, drafts);
        }
    }

    /// Goes on with a promise that all plugins have answered on, or else breaks it. `last` gave the last answer.
    pub(super) fn conclude(&mut self, Poll { gang, is_refused, mut failure, .. }: Poll, last: PluginId) {
        let is_agreed = !is_refused && failure.is_none();
        if is_agreed && !self.record.is_paused && can_proceed(self.record, gang) {
            self.line.retries.note_agreement(gang);
            return self.commit(gang, Plan::Proceed(gang), true);
        }
        if !is_agreed {
            let in_a_row = self.line.retries.count_refused(gang);
            if in_a_row.is_multiple_of(REFUSALS_BEFORE_PAUSE) {
                failure.get_or_insert((last, format!("refused {in_a_row} placements in a row")));
            }
        }
        match failure {
            Some((plugin, failure)) => {
                self.line.hold_for_retry(
                    self.record,
                    gang,
                    self.index.plugins.reason(plugin, Some(&failure)),
                );
            }
            None => _ = self.line.refile_without_promise(self.record, self.index, gang),
        }
    }

    pub(super) fn commit(&mut self, gang: GangId, plan: Plan, is_promised: bool) {
        let has_evicted = self.record.commit(plan);
        self.record.nodes.tell_ledgers(&mut self.index.plugins);
        self.line.follow_plan(self.record, self.index, gang, is_promised);
        if has_evicted {
            self.follow_evictions();
        }
    }

    pub(super) fn follow_evictions(&mut self) {
        charges::count_nodes(self.record);
        self.record.nodes.tell_ledgers(&mut self.index.plugins);
        waking::after_evictions(self.line, self.record, self.index);
    }

    /// When no lane is ready: does the first of these things that is left to do. False if none is.
    fn wind_up(&mut self) -> bool {
        self.line.review.hurry()
            || backfill::end_unclaimed(self.line, self.record)
            || waking::end_rests_on_a_manual_clock(self.line, self.record)
            || (!self.index.plugins.is_gathering(self.record.now) && self.enforce_deadlines())
    }

    /// False if none was overdue.
    fn enforce_deadlines(&mut self) -> bool {
        let is_overdue = deadlines::is_overdue(self.record);
        if is_overdue {
            deadlines::enforce(self.record);
            self.progress.overdue_rounds = 0;
            self.follow_evictions();
        }
        is_overdue
    }
}
