//! Runs rounds: takes in what changed, then gives each waiting gang its turn.

mod admission;
mod confirm;
mod decide;
mod line;
mod queries;
mod wake;

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use posse_model::Time;
use posse_model::config::{Action, Config, Settings};

pub use queries::{Answer, Query};

use crate::api::Reason;
use crate::demand::{Picks, demand_of};
use crate::plugins::{Calls, PluginId, PluginSet, PluginSetup, Plugins, Reply, Subject};
use crate::queue::{Report, Standing, Turn};
use crate::record::{GangId, Record};
use crate::shapes::Shapes;
use admission::Admission;
use confirm::{Proposal, Refusals};
use line::{ClassId, Line, Trigger};

/// What a round is given besides the record.
#[derive(Default)]
pub struct RoundInput {
    /// The queues' news, up to the record's latest change.
    pub reports: Vec<Report>,
    /// The plugins that asked for a wake-up, and for when.
    pub wakes: Vec<(PluginId, Time)>,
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
}

/// Where a waiting gang stands with the allocator.
enum Place {
    InLine(ClassId, Picks),
    /// It cannot be placed until it changes, or a timer files it again.
    Held(Box<Reason>),
    /// Its room is promised, and confirms are being asked.
    Proposed,
}

struct Waiter {
    /// `None` while its queue holds it back.
    turn: Option<Turn>,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Wake(ClassId),
    Refile(GangId),
    News(PluginId),
}

/// The allocator's state between rounds.
pub struct Allocator {
    allocates: bool,
    was_paused: bool,
    plugins: Plugins,
    shapes: Shapes,
    line: Line,
    waiters: HashMap<GangId, Waiter>,
    proposals: HashMap<GangId, Proposal>,
    refusals: HashMap<GangId, Refusals>,
    admission: Admission,
    timers: BTreeSet<(Time, Timer)>,
    queries: Vec<queries::Pending>,
    /// Classes whose verdicts are being gathered ahead of their turn.
    gathering: Vec<ClassId>,
    /// A logical clock that goes up with each round and each placement, to tell how fresh a verdict is.
    tick: u64,
    gains_position: u64,
    tasks_position: u64,
}

impl Allocator {
    /// An allocator with these plugins, sorted by name.
    pub fn new(config: &Config, plugins: Vec<PluginSetup>, record: &mut Record) -> Self {
        let settings = Settings::of(config);
        let plugins = Plugins::new(plugins, settings.patience.0);
        record.board.moves = (!plugins.kinds.ledgers.is_empty()).then(Vec::new);
        Self {
            allocates: settings.actions.contains(&Action::Allocate),
            was_paused: record.is_paused,
            plugins,
            shapes: Shapes::default(),
            line: Line::default(),
            waiters: HashMap::default(),
            proposals: HashMap::default(),
            refusals: HashMap::default(),
            admission: Admission::default(),
            timers: BTreeSet::new(),
            queries: Vec::new(),
            gathering: Vec::new(),
            tick: 0,
            gains_position: 0,
            tasks_position: 0,
        }
    }

    /// Keeps a plugin's reply for the next round.
    pub fn receive(&mut self, plugin: PluginId, serial: u64, reply: Reply, now: Time) {
        self.plugins.receive(plugin, serial, reply, now);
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

    /// Runs one round on the record.
    pub fn round(&mut self, record: &mut Record, input: RoundInput) -> RoundOutput {
        self.tick += 1;
        self.plugins.now = record.now;
        for (gang, standing) in input.reports.into_iter().flat_map(|report| report.gangs) {
            self.follow_queue(record, gang, standing);
        }
        self.tell_ledgers(record);
        let has_news = self.take_replies(record);
        self.tell_ledgers(record);
        self.wake(record, input.wakes);
        if std::mem::replace(&mut self.was_paused, record.is_paused) && !record.is_paused {
            self.line.renew_awake(self.tick);
        }
        let has_work_left = self.allocates && !record.is_paused && self.decide(record, has_news);
        self.line.woken.clear();
        self.admission.run(record);
        let answers = self.answer(record, input.queries);
        self.plugins.restart_those_due();
        self.shapes.entries.send(&mut self.plugins);
        self.sweep();
        let next_timer = self.timers.first().map(|(time, _)| *time);
        let is_behind = has_work_left || self.line.is_waiting_for(Trigger::NextRound);
        // A round that raced the replies would make thread timing show in the result. The last reply starts it.
        let is_gathering = self.plugins.is_gathering(record.now);
        RoundOutput {
            calls: self.plugins.take_calls(),
            answers,
            next_due: next_timer.into_iter().chain(self.plugins.next_due()).min(),
            is_behind,
            wants_another: is_behind && !is_gathering,
            awaits_plugins: self.plugins.has_calls_under_way(),
        }
    }

    fn follow_queue(&mut self, record: &mut Record, gang: GangId, standing: Standing) {
        self.withdraw(record, gang);
        match standing {
            Standing::Ready(turn) => self.file(record, gang, turn),
            Standing::Held(reason) => {
                drop(self.waiters.insert(gang, Waiter { turn: None, place: Place::Held(reason) }))
            }
            Standing::Settled => drop(self.refusals.remove(&gang)),
        }
    }

    /// Takes a gang out of wherever it waits, and returns its turn.
    fn withdraw(&mut self, record: &mut Record, gang: GangId) -> Option<Turn> {
        let Waiter { turn, place } = self.waiters.remove(&gang)?;
        let turn = turn?;
        self.admission.leave(&turn);
        match place {
            Place::InLine(class, _) => self.line.leave(class, &turn),
            Place::Proposed => {
                self.proposals.remove(&gang);
                record.break_promise(gang);
            }
            Place::Held(_) => {}
        }
        Some(turn)
    }

    /// Puts a gang in line for whatever it still lacks.
    fn file(&mut self, record: &Record, gang: GangId, turn: Turn) {
        let Some(entry) = record.gangs.get(gang).filter(|entry| entry.is_waiting()) else {
            self.refusals.remove(&gang);
            return;
        };
        self.admission.join(&turn, gang, entry);
        let board = &record.board;
        let place = match demand_of(entry, board.store.topology(), |task| {
            self.shapes.intern(task, &self.plugins, board)
        }) {
            Ok((mut demand, picks)) => {
                demand.owner = self.refusals.contains_key(&gang).then_some(gang);
                Place::InLine(self.line.join(gang, turn.clone(), demand, self.tick), picks)
            }
            Err(reason) => {
                if matches!(reason, Reason::PluginFailed { .. }) {
                    self.refile_later(gang);
                }
                Place::Held(Box::new(reason))
            }
        };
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

    fn tell_ledgers(&mut self, record: &mut Record) {
        let board = &mut record.board;
        for moved in board.moves.iter_mut().flat_map(|moves| moves.drain(..)) {
            self.plugins.tell_ledgers(
                self.plugins.kinds.ledgers,
                &board.store,
                &moved.task,
                &moved.node,
                moved.is_arrival,
            );
        }
    }

    fn take_replies(&mut self, record: &mut Record) -> bool {
        let replies = self.plugins.take_replies();
        let has_news = !replies.is_empty();
        for (plugin, _, subject, reply) in replies {
            self.line.fire(Trigger::News(plugin), self.tick);
            match (subject, reply) {
                (Subject::Entry(entry), reply) => {
                    let retry = self.shapes.entries.settle(entry, reply, &self.plugins);
                    self.timers.extend(retry.map(|time| (time, Timer::News(plugin))));
                }
                (Subject::Proposal(gang, placement), reply) => {
                    self.settle_proposal(record, gang, placement, plugin, reply)
                }
                (Subject::Creation, Reply::Created(local)) => {
                    self.tell_ledgers(record);
                    self.plugins.restore(plugin, local);
                    self.replay_tasks(record, plugin);
                }
                (Subject::Creation, _) => {}
            }
        }
        has_news
    }

    /// A new ledger starts empty.
    fn replay_tasks(&mut self, record: &Record, plugin: PluginId) {
        let (store, mut ledger) = (&record.board.store, PluginSet::default());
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
