//! Runs rounds: takes in what has changed, gives each waiting gang its turn, and answers hosts' questions.

#[cfg(debug_assertions)]
mod audit;
mod confirms;
mod contenders;
mod queries;
mod run;
mod saved;
mod takers;
mod turn;

use std::cell::Cell;
use std::time::Duration;

use foldhash::HashSet;
use posse_model::{Name, Time};

pub use queries::{Answer, Query};
pub use saved::Saved;

use crate::api::change::NEVER;
use crate::decide::{Help, Rules};
use crate::index::{Index, Shapes};
use crate::line::{DEFAULT_ALLOWANCE, Line, backfill, waking};
use crate::plugins::{Calls, PluginId, PluginSet, PluginSetup, Plugins, Reply, Topic};
use crate::queue::Report;
use crate::state::{Record, deadlines, reservations};
use confirms::Confirms;
use contenders::Contenders;
use queries::Queries;
use run::{Pause, Round, RoundProgress};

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
    /// Whether extra replicas may yet join this round's placements, once answers have come that take no time. Its events
    /// should wait for the next round then, or what is cached would decide whether a gang starts in one event or in two.
    pub may_grow: bool,
    /// The plugin of each failure.
    pub failed: Vec<Name>,
}

/// The allocator's state between rounds.
pub struct Allocator {
    line: Line,
    index: Index,
    confirms: Confirms,
    contenders: Contenders,
    queries: Queries,
    progress: RoundProgress,
    /// From the start of a round until it has been taken in.
    input: Option<RoundInput>,
    /// The round's new queries, which wait until its turns are over.
    new_queries: Vec<(u64, Query)>,
    /// The accounts' epoch when the gangs were last filed. If it changes, all are filed again.
    epoch: u64,
    was_paused: bool,

    #[cfg(debug_assertions)]
    audit: audit::Audit,
}

impl Allocator {
    /// An allocator with these plugins, sorted by name. Tests lower the allowance for repeated searches, in tasks.
    pub fn new(plugins: Vec<PluginSetup>, record: &mut Record, allowance: Option<u32>) -> Self {
        let no_plugins = Plugins::new(Vec::new(), Duration::ZERO);
        let mut allocator = Self {
            line: Line::new(Rules::of(record.setup.settings()), allowance.unwrap_or(DEFAULT_ALLOWANCE)),
            index: Index { shapes: Shapes::default(), plugins: no_plugins, examined: Cell::new(0) },
            confirms: Confirms::default(),
            contenders: Contenders::default(),
            queries: Queries::default(),
            progress: RoundProgress::default(),
            input: None,
            new_queries: Vec::new(),
            epoch: 0,
            was_paused: record.is_paused,

            #[cfg(debug_assertions)]
            audit: audit::Audit::default(),
        };
        allocator.reload(record, plugins);
        allocator
    }

    /// Follows [`Record::reconfigure`], with the plugins sorted by name. The next round files every gang anew.
    pub fn reload(&mut self, record: &mut Record, setups: Vec<PluginSetup>) {
        let plugins = &mut self.index.plugins;
        plugins.now = record.now;
        record.nodes.tell_ledgers(plugins);
        let replaced = setups.iter().filter(|setup| setup.local.is_some());
        let histories: Vec<_> = replaced
            .filter_map(|setup| Some((setup.name.clone(), plugins.save(&setup.name, record.cluster())?)))
            .collect();
        let fresh = plugins.reload(setups, record.setup.settings().patience.0);
        for (plugin, history) in histories {
            if let Err(failure) = plugins.load(&plugin, record.cluster(), &history) {
                tracing::warn!(%plugin, failure, "a plugin did not take its history over a reload");
            }
        }
        record.nodes.moves = (!plugins.kinds.ledgers.is_empty()).then(Vec::new);
        fill_ledgers(record, plugins, fresh);
        self.contenders.new_instances = fresh;
        self.index.shapes = Shapes::default();
        self.line.reload(Rules::of(record.setup.settings()));
        // The record has broken the promises that waited for plugins, and their queues will file them again.
        self.confirms = Confirms::default();
        self.progress.settled = None;
    }

    /// Keeps a plugin's reply for the next round, and says whose it is unless it came too late.
    pub fn receive(&mut self, serial: u64, reply: Reply, now: Time) -> Option<PluginId> {
        self.index.plugins.receive(serial, reply, now)
    }

    /// Whether the replies so far call for a round. Waiting for the rest keeps thread timing out of the result.
    pub fn has_gathered(&self, now: Time) -> bool {
        self.index.plugins.has_gathered(now)
    }

    /// The serial number of a plugin's oldest call under way, and its deadline.
    pub fn oldest_call(&self, plugin: PluginId) -> Option<(u64, Duration)> {
        self.index.plugins.oldest_call(plugin)
    }

    /// Whether a plugin's thread owes an answer, or has failed to give one.
    pub fn may_be_stuck(&self, plugin: PluginId) -> bool {
        self.index.plugins.may_be_stuck(plugin)
    }

    /// Treats a plugin's calls under way as overdue.
    pub fn give_up_on(&mut self, plugin: PluginId) {
        self.index.plugins.give_up(plugin);
    }

    /// Starts a round. [`Allocator::go_on`] runs it.
    pub fn begin_round(&mut self, input: RoundInput) {
        self.input = Some(input);
        self.line.lanes.tick += 1;
    }

    /// Runs the round with the queues' answers to the record's logs. `None` if the record has new logs for them.
    pub fn go_on(&mut self, record: &mut Record, reports: Vec<Report>) -> Option<RoundOutput> {
        self.index.plugins.now = record.now;
        if std::mem::replace(&mut self.epoch, record.charges.epoch) != record.charges.epoch {
            self.progress.gathering.clear();
            self.contenders.tell_of_departures(record, &mut self.index.plugins);
            self.line.refile_all(record, &mut self.index);
        }
        if let Some(settled) = &mut self.progress.settled {
            let has_wakes = self.input.as_ref().is_some_and(|input| !input.wakes.is_empty());
            if !settled.holds(record, reports.iter().any(|report| !report.gangs.is_empty()), has_wakes) {
                let has_moved = settled.only_at.is_some_and(|time| time < record.now);
                self.progress.settled = None;
                waking::end_rehearsal(&mut self.line, has_moved.then_some(record.now));
            }
        }
        for mut report in reports {
            self.index.plugins.failed.append(&mut report.failed);
            self.line.follow_report(record, &mut self.index, report);
        }
        if let Some(input) = self.input.take() {
            self.take_input(record, input);
        }
        if self.progress.settled.is_some() {
            self.line.backfill.skip_pass();
        }
        let pause = if record.is_paused { Pause::Done } else { self.round(record).run() };
        (!record.has_queue_log()).then(|| self.end_round(record, pause == Pause::Behind))
    }

    fn round<'a>(&'a mut self, record: &'a mut Record) -> Round<'a> {
        let Self { line, index, confirms, contenders, progress, .. } = self;
        Round { record, index, line, confirms, contenders, progress }
    }

    fn take_input(&mut self, record: &mut Record, input: RoundInput) {
        self.new_queries = input.queries;

        self.line.lanes.begin_round();
        deadlines::end_timers(record);
        if waking::follow_record(&mut self.line, record) {
            backfill::reopen(&mut self.line, record);
        }
        record.nodes.tell_ledgers(&mut self.index.plugins);
        let has_replies = self.take_replies(record);
        waking::begin_round(&mut self.line, record, &mut self.index, input.wakes);
        if std::mem::replace(&mut self.was_paused, record.is_paused) && !record.is_paused {
            self.line.lanes.renew_awake();
        }
        self.round(record).begin(has_replies);
    }

    /// False if there were none.
    fn take_replies(&mut self, record: &mut Record) -> bool {
        let replies = self.index.plugins.take_replies();
        let has_replies = !replies.is_empty();
        for (plugin, _, topic, reply) in replies {
            waking::on_answer(&mut self.line, plugin);
            let Index { shapes, plugins, .. } = &mut self.index;
            match (topic, reply) {
                (Topic::Verdicts(id), reply) => {
                    let retry = shapes.cache.settle(id, reply, plugins);
                    retry.into_iter().for_each(|time| waking::ask_again_at(&mut self.line, plugin, time));
                }
                (Topic::Promise(_) | Topic::Doubt(_), reply) => {
                    let poll = self.confirms.settle(record, &mut self.line, plugins, (plugin, topic, reply));
                    poll.into_iter().for_each(|poll| self.round(record).conclude(poll, plugin));
                }
                (Topic::Creation, Reply::Created(local)) => {
                    record.nodes.tell_ledgers(plugins);
                    plugins.restore(plugin, local);
                    waking::on_change(&mut self.line);
                    let mut fresh = PluginSet::default();
                    fresh.set(plugin, true);
                    fill_ledgers(record, plugins, fresh);
                    self.contenders.new_instances.set(plugin, true);
                }
                (Topic::Creation | Topic::Outdated, _) => {}
            }
        }
        has_replies
    }

    fn end_round(&mut self, record: &mut Record, has_work_left: bool) -> RoundOutput {
        self.round(record).follow_accounts();
        reservations::follow_surprises(record);
        reservations::time_holds(record);
        if record.is_paused {
            self.line.lanes.woken.clear();
        }
        let saves = self.new_queries.extract_if(.., |(_, query)| matches!(query, Query::SaveEverything));
        let saves: Vec<u64> = saves.map(|(number, _)| number).collect();
        self.queries.add(std::mem::take(&mut self.new_queries), self.line.lanes.tick);
        let mut answers = self.queries.answer(record, &mut self.index, &self.line, &self.confirms);
        self.index.plugins.restart_those_due();
        self.index.shapes.cache.send(&mut self.index.plugins);
        self.sweep();
        // This marks the round's own changes as seen, so that the next does not reopen the reservation for them.
        waking::follow_record(&mut self.line, record);
        let plugins = &mut self.index.plugins;
        let is_behind = has_work_left || self.line.lanes.is_waiting_for(Help::NextRound);
        // A round that raced the replies would make thread timing show in the result. The last reply starts it.
        let is_gathering = plugins.is_gathering(record.now);
        self.line.update_admission(record, !has_work_left && !is_gathering);
        #[cfg(debug_assertions)]
        self.audit.check(record);
        let settled_until =
            self.progress.settled.as_ref().map(|settled| settled.until).filter(|until| *until < NEVER);
        let dues =
            [waking::next_alarm(&self.line), deadlines::next_due(record), plugins.next_due(), settled_until];
        let next_due = dues.into_iter().flatten().min();
        let is_settled = !is_behind && !plugins.has_calls_under_way() && !record.is_paused;
        for number in saves {
            let until = is_settled.then(|| next_due.unwrap_or(NEVER));
            answers.push((number, Answer::Saved(Box::new(Saved::of(record, self, until)))));
        }
        let plugins = &mut self.index.plugins;
        RoundOutput {
            calls: plugins.take_calls(),
            answers,
            next_due,
            is_behind,
            wants_another: is_behind && !is_gathering,
            awaits_plugins: plugins.has_calls_under_way(),
            may_grow: self.line.lanes.has_growth() && plugins.awaits_only_prompt_answers(),
            failed: std::mem::take(&mut plugins.failed),
        }
    }

    fn sweep(&mut self) {
        if self.index.shapes.needs_sweep() {
            let in_line = self.line.lanes.classes.values().flat_map(|class| &class.demand.parts);
            let in_use: HashSet<_> = in_line.map(|part| part.shape).chain(self.queries.shapes()).collect();
            self.index.shapes.sweep(&in_use);
        }
    }
}

/// Tells those of these new plugin instances that are ledgers of every task, since they start empty.
fn fill_ledgers(record: &Record, plugins: &mut Plugins, fresh: PluginSet) {
    let (store, ledgers) = (&record.nodes.store, fresh & plugins.kinds.ledgers);
    if ledgers.is_empty() {
        return;
    }
    for node in store.nodes().iter() {
        store
            .tasks_on(node)
            .iter()
            .for_each(|task| plugins.tell_ledgers(ledgers, store, task, store.node(node), true));
    }
}
