//! Runs rounds: takes in what changed, then gives each waiting gang its turn.

mod attempt;
mod backfill;
mod confirm;
mod contenders;
mod decide;
mod foresight;
mod queries;
mod reload;
mod rouse;
mod takeover;
mod wake;

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use posse_model::spec::GangSpec;
use posse_model::{Gang, Name, Time};
use posse_plugin::host::Purpose;

pub use queries::{Answer, Query};

use crate::api::Reason;
use crate::decide::victims::EvictionRules;
use crate::ids::GangId;
use crate::index::Shapes;
use crate::line::admission::Admission;
use crate::line::lanes::{ClassId, LaneId, LaneKey, Line, Sleeper, Trigger};
use crate::plugins::{Calls, PluginId, PluginSet, PluginSetup, Plugins, Reply, Topic};
use crate::queue::{Barrier, Report, Standing, TaskRanks, Turn};
use crate::search::demand::{Demand, Picks, demand_of};
use crate::state::Record;
use backfill::Backfill;
use confirm::{Proposal, Refusals};
use contenders::Contenders;
use decide::Stop;
use rouse::Rousing;
use takeover::{EvictionChains, Serving};

/// What a round is given besides the record.
#[derive(Default)]
pub struct RoundInput {
    /// The plugins that asked for a wake-up, and for when.
    pub wakes: Vec<(Name, Time)>,
    /// Hosts' questions, each with a number that its answer will carry.
    pub queries: Vec<(u64, Query)>,
}

/// What a round leaves to do.
pub struct RoundOutput {
    /// To be sent to the plugin actors, with the cluster as it is now.
    pub calls: Vec<Calls>,
    /// To be sent to hosts.
    pub answers: Vec<(u64, Answer)>,
    /// When the next round is due if nothing happens before.
    pub next_due: Option<Time>,
    /// Whether the round stopped at its bound on work.
    pub is_behind: bool,
    /// Whether the next round should start at once.
    pub wants_another: bool,
    /// Whether some plugin owes an answer.
    pub awaits_plugins: bool,
    /// The plugin of each failure.
    pub failed: Vec<Name>,
}

/// Where a waiting gang stands with the allocator.
enum Place {
    InLine(LaneId, Picks),
    /// It would be in line, if gangs were being placed.
    Aside,
    /// It cannot be placed until it changes, or a timer files it again.
    Held(Box<Reason>),
    /// Its room is promised, while confirms are asked or its victims drain.
    Proposed,
}

struct Waiter {
    /// `None` while its queue holds it back.
    turn: Option<Turn>,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Wake(Sleeper),
    Refile(GangId),
    News(PluginId),
    /// A lane has rested enough to look for victims again.
    Rested,
    /// A task has run for `min_runtime`, or one that drains is overdue.
    Ripe,
    /// The reservation has to be worked out again.
    Reservation,
}

/// What the configuration says of the allocator's work.
struct Rules {
    enqueues: bool,
    allocates: bool,
    admission_hold: Duration,
    eviction: EvictionRules,
    /// `None` without `backfill`.
    reserve_after: Option<Duration>,
    max_hold: Duration,
}

/// A round under way. It pauses whenever a queue has to be heard.
#[derive(Default)]
struct Round {
    /// Until it has been taken in.
    input: Option<RoundInput>,
    queries: Vec<(u64, Query)>,
    /// Whether it began with replies from plugins.
    has_news: bool,
    work: usize,
}

/// The allocator's state between rounds.
pub struct Allocator {
    settings: Rules,
    was_paused: bool,
    plugins: Plugins,
    shapes: Shapes,
    line: Line,
    /// That of the accounts which the line was built on.
    epoch: u64,
    waiters: HashMap<GangId, Waiter>,
    /// For the gangs whose tasks do not all tie.
    task_ranks: HashMap<GangId, TaskRanks>,
    /// By queue.
    barriers: HashMap<Name, Barrier>,
    proposals: HashMap<GangId, Proposal>,
    refusals: HashMap<GangId, Refusals>,
    admission: Admission,
    contenders: Contenders,
    rousing: Rousing,
    chains: EvictionChains,
    backfill: Backfill,
    serving: Serving,
    /// Rounds in a row that have begun with a deadline overdue.
    overdue_rounds: u32,
    timers: BTreeSet<(Time, Timer)>,
    queries: Vec<queries::Pending>,
    /// Classes whose verdicts are being gathered ahead of their turn.
    gathering: Vec<ClassId>,
    round: Round,
    no_gang: GangSpec,
    /// A logical clock that goes up with each round and each placement, to tell how fresh a verdict is.
    tick: u64,
    gains_position: u64,
    tasks_position: u64,
    totals_version: u64,
}

impl Allocator {
    /// An allocator with these plugins, sorted by name.
    pub fn new(plugins: Vec<PluginSetup>, record: &mut Record) -> Self {
        let mut allocator = Self {
            settings: Rules::of(record.config()),
            was_paused: record.is_paused,
            plugins: Plugins::new(Vec::new(), Duration::ZERO),
            shapes: Shapes::default(),
            line: Line::default(),
            epoch: 0,
            waiters: HashMap::default(),
            task_ranks: HashMap::default(),
            barriers: HashMap::default(),
            proposals: HashMap::default(),
            refusals: HashMap::default(),
            admission: Admission::default(),
            contenders: Contenders::default(),
            rousing: Rousing::default(),
            chains: EvictionChains::default(),
            backfill: Backfill::default(),
            serving: Serving::default(),
            overdue_rounds: 0,
            timers: BTreeSet::new(),
            queries: Vec::new(),
            gathering: Vec::new(),
            round: Round::default(),
            no_gang: Gang::new("").into(),
            tick: 0,
            gains_position: 0,
            tasks_position: 0,
            totals_version: 0,
        };
        allocator.reload(record, plugins);
        allocator
    }

    /// Keeps a plugin's reply for the next round, and says whose it is unless it came too late.
    pub fn receive(&mut self, serial: u64, reply: Reply, now: Time) -> Option<PluginId> {
        self.plugins.receive(serial, reply, now)
    }

    /// Whether the replies so far call for a round. Waiting for the rest keeps thread timing out of the result.
    pub fn has_gathered(&self, now: Time) -> bool {
        self.plugins.has_gathered(now)
    }

    /// The serial number of a plugin's oldest call under way, and its deadline.
    pub fn oldest_call(&self, plugin: PluginId) -> Option<(u64, Duration)> {
        self.plugins.oldest_call(plugin)
    }

    /// Whether a plugin's thread owes an answer, or has failed to give one.
    pub fn may_be_stuck(&self, plugin: PluginId) -> bool {
        self.plugins.may_be_stuck(plugin)
    }

    /// Treats a plugin's calls under way as overdue.
    pub fn give_up_on(&mut self, plugin: PluginId) {
        self.plugins.give_up(plugin);
    }

    /// Starts a round. [`Allocator::go_on`] runs it.
    pub fn begin_round(&mut self, input: RoundInput) {
        self.round = Round { input: Some(input), ..Round::default() };
    }

    /// Runs the round with the queues' answers to the record's logs. `None` if the record has new logs for them.
    pub fn go_on(&mut self, record: &mut Record, reports: Vec<Report>) -> Option<RoundOutput> {
        let input = self.round.input.take();
        self.tick += u64::from(input.is_some());
        self.plugins.now = record.now;
        if self.epoch != record.epoch {
            self.refile_all(record);
        }
        for Report { queue, gangs, barrier, failed, .. } in reports {
            self.plugins.failed.extend(failed);
            gangs.into_iter().for_each(|(gang, standing)| self.follow_queue(record, gang, standing));
            if self.barriers.get(&queue) != barrier.as_ref() {
                let turn = barrier.as_ref().map(|barrier| &barrier.turn);
                record
                    .accounts
                    .find(&queue)
                    .into_iter()
                    .for_each(|queue| self.line.move_barrier(queue, turn, self.tick));
                self.barriers.remove(&queue);
                self.barriers.extend(barrier.map(|barrier| (queue, barrier)));
            }
        }
        input.into_iter().for_each(|input| self.take_input(record, input));
        let stop = if record.is_paused { Stop::Done } else { self.decide(record) };
        if record.has_queue_log() {
            return None;
        }
        Some(self.end_round(record, stop == Stop::Behind))
    }

    fn take_input(&mut self, record: &mut Record, input: RoundInput) {
        self.round.queries = input.queries;
        self.line.begin_round();
        record.end_graces();
        let has_changed = self.backfill.settled != rouse::stamp(record);
        record.nodes.tell_ledgers(&mut self.plugins);
        self.round.has_news = self.take_replies(record);
        record.nodes.tell_ledgers(&mut self.plugins);
        self.wake(record, input.wakes);
        if has_changed {
            self.reopen_reservation(record);
        }
        self.rousing.is_due |= self.round.has_news || self.has_news_for_sleepers(record);
        self.enforce_deadlines_under_load(record);
        if std::mem::replace(&mut self.was_paused, record.is_paused) && !record.is_paused {
            self.line.renew_awake(self.tick);
        }
        if self.round.has_news {
            self.line.woken.append(&mut self.gathering);
        }
    }

    fn end_round(&mut self, record: &mut Record, has_work_left: bool) -> RoundOutput {
        self.follow_accounts(record);
        if record.is_paused {
            self.line.woken.clear();
        }
        let queries = std::mem::take(&mut self.round.queries);
        let answers = self.answer(record, queries);
        self.plugins.restart_those_due();
        self.shapes.cache.send(&mut self.plugins);
        self.sweep();
        self.backfill.settled = rouse::stamp(record);
        // One that is overdue waits for an answer or for a resume, and either starts a round.
        let deadline = record.next_deadline().filter(|time| *time > record.now);
        let next_timer = self.timers.first().map(|(time, _)| *time).into_iter().chain(deadline);
        let next_timer = next_timer.chain(record.next_end_of_grace()).min();
        let is_behind = has_work_left || self.line.is_waiting_for(Trigger::NextRound);
        // A round that raced the replies would make thread timing show in the result. The last reply starts it.
        let is_gathering = self.plugins.is_gathering(record.now);
        // While more placements are about to follow, the answer would not last.
        if !has_work_left && !is_gathering || self.admission.newcomers.len() > 2 * record.gangs.len() {
            let lane_of = |gang| {
                if let Place::InLine(lane, _) = self.waiters.get(&gang)?.place { Some(lane) } else { None }
            };
            self.admission.run(record, self.settings.enqueues, lane_of);
        }
        RoundOutput {
            calls: self.plugins.take_calls(),
            answers,
            next_due: next_timer.into_iter().chain(self.plugins.next_due()).chain(record.next_lapse()).min(),
            is_behind,
            wants_another: is_behind && !is_gathering,
            awaits_plugins: self.plugins.has_calls_under_way(),
            failed: std::mem::take(&mut self.plugins.failed),
        }
    }

    fn follow_queue(&mut self, record: &mut Record, gang: GangId, standing: Standing) {
        // Only its place in line has changed, since a change to its tasks breaks the promise.
        if let Standing::Ready(turn, _) = &standing
            && record.gangs.get(gang).is_some_and(|entry| entry.promise.is_some())
            && let Some(waiter) = self.waiters.get_mut(&gang)
        {
            return waiter.turn = Some(turn.clone());
        }
        self.withdraw(record, gang);
        self.task_ranks.remove(&gang);
        match standing {
            Standing::Ready(turn, ranks) => {
                self.task_ranks.extend(ranks.map(|ranks| (gang, ranks)));
                self.admission.newcomers.push(gang);
                self.file(record, gang, turn);
            }
            Standing::Held(reason) => {
                self.admission.newcomers.push(gang);
                self.waiters.insert(gang, Waiter { turn: None, place: Place::Held(reason) });
            }
            Standing::Settled => drop(self.refusals.remove(&gang)),
        }
    }

    /// The barrier that a lane's gangs have to be ahead of. A repair passes it, since its gang holds room anyway.
    #[inline]
    fn barrier_of(&self, record: &Record, lane: LaneId) -> Option<&Barrier> {
        let lane = &self.line.lanes[lane];
        let barrier = self.barriers.get(&record.accounts[lane.key.payer.queue].name)?;
        (lane.key.payer.starts || self.line.classes[lane.class].demand.is_growth).then_some(barrier)
    }

    /// Takes a gang out of wherever it waits, and returns its turn.
    fn withdraw(&mut self, record: &mut Record, gang: GangId) -> Option<Turn> {
        let Waiter { turn, place } = self.waiters.remove(&gang)?;
        let turn = turn?;

        match place {
            Place::InLine(lane, _) => self.line.leave(lane, &turn, self.tick),
            Place::Proposed => {
                self.proposals.remove(&gang);
                record.break_promise(gang);
            }
            Place::Held(_) | Place::Aside => {}
        }
        Some(turn)
    }

    /// Puts a gang in line for whatever it still lacks.
    fn file(&mut self, record: &mut Record, gang: GangId, turn: Turn) {
        let entry = record.gangs.get(gang).filter(|entry| entry.is_waiting());
        let Some((entry, payer)) = entry
            .and_then(|entry| Some((entry, record.accounts.payer(&entry.spec.info, !entry.is_running())?)))
        else {
            self.refusals.remove(&gang);
            self.task_ranks.remove(&gang);
            return;
        };
        let (nodes, asks_admission) = (&record.nodes, entry.awaits_admission() && entry.lacks_tasks());
        let demand = match asks_admission && self.settings.enqueues {
            // A repair cannot wait for that.
            _ if entry.draining().iter().any(|drain| !drain.is_stopped) && !entry.needs_repair() => {
                Err(Reason::Draining { tasks: entry.draining().len() as u32 })
            }
            true => Ok((
                Demand { stated: Some(Box::new(record.stated(entry))), ..Demand::default() },
                Picks::default(),
            )),
            false => demand_of(entry, nodes, self.task_ranks.get(&gang), |task| {
                self.shapes.intern(task, Purpose::Allocation, &self.plugins, nodes)
            }),
        };
        let place = match demand {
            Ok((demand, _)) if !self.settings.allocates && demand.stated.is_none() => Place::Aside,
            Ok((mut demand, picks)) => {
                demand.owner = (entry.is_booked || self.refusals.contains_key(&gang)).then_some(gang);
                let key = LaneKey {
                    payer,
                    priority: entry.spec.info.priority(),
                    end: self.settings.reserve_after.and_then(|_| entry.expected_end(Time::ZERO)),
                    evicts: entry.spec.info.evicts() && entry.wait().is_none(),
                    entitlement: entry.spec.info.entitlement(),
                };
                Place::InLine(self.line.join(gang, turn.clone(), demand, key, self.tick), picks)
            }
            Err(reason) => {
                if matches!(reason, Reason::PluginFailed { .. }) {
                    self.refile_later(gang);
                }
                Place::Held(Box::new(reason))
            }
        };
        if asks_admission && !self.settings.enqueues {
            record.admit(gang, None);
        }
        self.waiters.insert(gang, Waiter { turn: Some(turn), place });
    }

    fn refile(&mut self, record: &mut Record, gang: GangId) {
        if self
            .waiters
            .get(&gang)
            .is_some_and(|waiter| waiter.turn.is_some() && !matches!(waiter.place, Place::Proposed))
            && let Some(turn) = self.withdraw(record, gang)
        {
            self.file(record, gang, turn);
        }
    }

    fn take_replies(&mut self, record: &mut Record) -> bool {
        let replies = self.plugins.take_replies();
        let has_news = !replies.is_empty();
        for (plugin, _, topic, reply) in replies {
            self.line.fire(Trigger::News(plugin), self.tick);
            match (topic, reply) {
                (Topic::Verdicts(entry), reply) => {
                    let retry = self.shapes.cache.settle(entry, reply, &self.plugins);
                    self.timers.extend(retry.map(|time| (time, Timer::News(plugin))));
                }
                (Topic::Proposal(gang, placement), reply) => {
                    self.settle_proposal(record, (gang, placement), plugin, reply, false)
                }
                (Topic::Doubt(gang, placement), reply) => {
                    self.settle_proposal(record, (gang, placement), plugin, reply, true)
                }
                (Topic::Creation, Reply::Created(local)) => {
                    record.nodes.tell_ledgers(&mut self.plugins);
                    self.plugins.restore(plugin, local);
                    record.accounts.version += 1;
                    self.replay_tasks(record, plugin);
                    self.contenders.strangers.set(plugin, true);
                }
                (Topic::Creation | Topic::Outdated, _) => {}
            }
        }
        has_news
    }

    /// A new ledger starts empty.
    fn replay_tasks(&mut self, record: &Record, plugin: PluginId) {
        let (store, mut ledger) = (&record.nodes.store, PluginSet::default());
        ledger.set(plugin, self.plugins.kinds.ledgers.contains(plugin));
        for node in store.nodes().iter().take_while(|_| !ledger.is_empty()) {
            store
                .tasks_on(node)
                .iter()
                .for_each(|task| self.plugins.tell_ledgers(ledger, store, task, store.node(node), true));
        }
    }

    fn sweep(&mut self) {
        if self.shapes.needs_sweep() {
            let in_line =
                self.line.classes.values().flat_map(|class| &class.demand.parts).map(|part| part.shape);
            let in_use: HashSet<_> =
                in_line.chain(self.queries.iter().flat_map(|query| query.shapes.iter().copied())).collect();
            self.shapes.sweep(&in_use);
        }
    }
}
