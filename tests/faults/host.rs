//! A host that does anything at any time, and checks everything after each step.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use posse::{Change, Error, Event, Events, GangStatus, Outcome, PlacedTask, Posse, Reason, Running, Time};
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::books::Books;
use crate::plugins::{Chaos, Hostile};
use crate::world::{Job, Machine, NODES, Policy};

const EVENT_BUFFER: usize = 100;
/// Longer than any back-off, hold or timeout.
const CALM: Duration = Duration::from_secs(200);

const STUCK_AFTER: Duration = Duration::from_secs(20);

pub struct Host {
    seed: u64,
    rng: ChaCha8Rng,
    chaos: Hostile,
    posse: Posse,
    events: Events,
    /// This runtime's events, and a reader that comes for them rarely, with the number of its next.
    log: Vec<Event>,
    slow: (Events, usize),
    books: Books,
    now: Time,
    submitted: usize,
    /// Tasks as they were once placed, for news that comes late.
    past: Vec<PlacedTask>,
    next_timer: Option<Time>,
    timer: tokio::runtime::Runtime,
}

/// Some seeds get so small an allowance that their repeated searches are put off, as those of a large cluster are.
fn start(policy: &Policy, chaos: &Hostile, seed: u64) -> (Posse, Events, Events) {
    let rate = std::mem::take(&mut chaos.lock().rate);
    let builder =
        Posse::builder().config(policy.config()).registry(chaos.registry()).event_buffer(EVENT_BUFFER);
    let builder = if seed % 4 == 3 { builder.search_allowance((seed / 4 % 8) as u32) } else { builder };
    let posse = builder.lockstep().paused().start().wait().unwrap();
    let [events, slow] = [(); 2].map(|()| posse.subscribe().wait().unwrap().1);
    let chaos = &mut *chaos.lock();
    (chaos.rate, chaos.posse) = (rate, Some(posse.clone()));
    (posse, events, slow)
}

impl Host {
    pub fn new(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let (story, stalled, sent, posse) = Default::default();
        let chaos = Chaos {
            rate: *[0.005, 0.02, 0.06].choose(&mut rng).unwrap(),
            rng: ChaCha8Rng::seed_from_u64(!seed),
            story,
            stalled,
            sent,
            posse,
        };
        let (chaos, policy) = (Hostile(Arc::new(Mutex::new(chaos))), Policy::random(&mut rng));
        let (posse, events, slow) = start(&policy, &chaos, seed);
        let (log, now, submitted, past, next_timer) = Default::default();
        let timer = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let mut host = Self {
            seed,
            timer,
            rng,
            chaos,
            posse,
            events,
            log,
            slow: (slow, 0),
            books: Books::new(policy),
            now,
            submitted,
            past,
            next_timer,
        };
        host.say(format!("{:?}", host.books.policy));
        let nodes =
            (0..NODES).map(|at| host.chaos.lock().put_node(Machine { at, ..Machine::random(&mut host.rng) }));
        let changes = nodes.chain([Change::resume()]).collect();
        host.apply(changes);
        host
    }

    pub fn step(&mut self) {
        match self.rng.random_range(0..100) {
            0..24 => self.submit(),
            24..42 => {
                let seconds = *[1, 1, 3, 15, 45, 70].choose(&mut self.rng).unwrap();
                self.advance(self.now + Duration::from_secs(seconds));
            }
            42..52 => {
                let change = self.chaos.lock().change_a_node();
                self.apply(vec![change]);
            }
            52..66 => self.tell_of_a_task(),
            66..72 => self.release_evicted(0.6),
            72..80 => self.let_answer(0.6),
            80..86 => self.edit_a_gang(),
            86..89 => self.reload(),
            89..91 => self.restart(),
            91..93 => self.say_and_apply(Change::invalidate("filter")),
            93..95 => self.send_heartbeats(),
            95..97 => self.read_slowly(),
            _ => self.ask_and_walk_away(),
        }
        self.recount();
    }

    /// The faults stop, and time passes until nothing has happened for a long while.
    pub fn recover(&mut self) {
        self.say("the faults stop");
        self.chaos.lock().rate = 0.0;
        let (mut last_event, limit) = (self.now, self.now + CALM * 20);
        while self.now < last_event + CALM {
            assert!(self.now < limit, "it never comes to rest");
            let before = self.log.len();
            self.let_answer(1.0);
            self.release_evicted(1.0);
            self.advance(
                self.next_timer
                    .into_iter()
                    .fold(last_event + CALM, Time::min)
                    .max(self.now + Duration::from_secs(1)),
            );
            last_event = if self.log.len() > before { self.now } else { last_event };
        }
        assert_eq!(self.recount(), [], "room is still promised");
        for job in self.books.jobs.keys().filter(|job| self.books.could_place(**job)) {
            let outcome = self.posse.explain(job.to_string()).wait().unwrap().outcome;
            let is_reserved = matches!(&outcome, Outcome::Waits(Reason::Reserved { gang, .. }) if !self.books.has_minimum(gang.parse().unwrap()));
            assert!(is_reserved && self.books.policy.backfills, "{job} fits, and waits: {outcome:?}");
        }
    }

    pub fn end(self) -> Vec<String> {
        let chaos = &mut *self.chaos.lock();
        (chaos.rate, chaos.posse) = (0.0, None);
        std::mem::take(&mut chaos.story)
    }

    fn say(&self, line: impl Into<String>) {
        self.chaos.lock().story.push(line.into());
    }

    fn say_and_apply(&mut self, change: Change) {
        self.say(format!("{change:?}"));
        self.apply(vec![change]);
    }

    fn apply(&mut self, changes: Vec<Change>) {
        self.posse.apply(changes).wait().unwrap();
        self.settle();
        if let Some(task) = self.books.stopping.values().next() {
            self.apply(vec![Change::release_evicted(task.gang().name(), task.placement())]);
        }
    }

    fn settle(&mut self) {
        let idle = self.timer.block_on(async { tokio::time::timeout(STUCK_AFTER, self.posse.idle()).await });
        self.next_timer = idle.expect("the rounds never end").unwrap();
        let chaos = &mut *self.chaos.lock();
        while let Some(event) = self.events.try_recv().unwrap() {
            chaos.story.push(format!("    {:?}", event.kind));
            assert_eq!(event.number as usize, self.log.len());
            self.books.follow(&event.kind, &mut chaos.sent);
            if let posse::EventKind::Placed { tasks, .. } = &event.kind {
                self.past.extend_from_slice(tasks);
            }
            self.log.push(event);
        }
    }

    /// A question starts a round, which takes in the answers that were waiting for a stalled one.
    fn recount(&mut self) -> Vec<PlacedTask> {
        let mut last = None;
        loop {
            let (before, is_stalled) = {
                let chaos = self.chaos.lock();
                (chaos.story.len(), !chaos.stalled.is_empty())
            };
            let queues = self.posse.queues().wait().unwrap();
            self.settle();
            if self.chaos.lock().story.len() == before && (!is_stalled || last.as_ref() == Some(&queues)) {
                return self.books.recount(&self.posse, &queues);
            }
            last = Some(queues);
        }
    }

    fn statuses(&self) -> Vec<GangStatus> {
        self.books.jobs.keys().map(|job| self.posse.status(&job.to_string()).unwrap()).collect()
    }

    fn advance(&mut self, to: Time) {
        self.now = to;
        self.say_and_apply(Change::advance_clock(to));
    }

    fn submit(&mut self) {
        let mut changes = Vec::new();
        for _ in 0..self.rng.random_range(1..3) {
            let job = Job::random(&mut self.rng);
            self.submitted += 1;
            self.say(format!("{} is {job:?}", self.submitted));
            changes.push(Change::submit(job.gang(self.submitted)));
            self.books.jobs.insert(self.submitted, job);
        }
        self.apply(changes);
    }

    /// The task may have stopped long ago.
    fn tell_of_a_task(&mut self) {
        let Some(task) = self.past.iter().rev().take(15).choose(&mut self.rng) else { return };
        let (gang, placement) = (task.gang().name(), task.placement());
        let kind = self.rng.random_range(0..6);
        self.say_and_apply(match kind {
            0 => Change::finish(gang, placement),
            1 => Change::release(gang, placement),
            2 => Change::release_task(gang, placement, task.name()),
            3 => Change::fail_task(gang, placement, task.name()),
            4 => Change::finish_task(gang, placement, task.name()),
            _ => Change::checkpoint(gang),
        });
    }

    fn release_evicted(&mut self, chance: f64) {
        let draining = self.statuses().into_iter().flat_map(|status| status.draining);
        for task in draining.filter(|_| self.rng.random_bool(chance)).collect::<Vec<_>>() {
            self.say_and_apply(Change::release_task(task.gang().name(), task.placement(), task.name()));
        }
    }

    fn let_answer(&mut self, chance: f64) {
        let stalled = std::mem::take(&mut self.chaos.lock().stalled);
        for call in stalled {
            if !self.rng.random_bool(chance) {
                self.chaos.lock().stalled.push(call);
                continue;
            }
            self.say("a plugin answers late");
            let _ = call.send(());
            self.settle();
        }
    }

    fn edit_a_gang(&mut self) {
        let Some((at, job)) = self.books.jobs.iter_mut().choose(&mut self.rng) else { return };
        let (at, name, replicas) = (*at, at.to_string(), self.rng.random_range(1..5));
        let change = match self.rng.random_range(0..4) {
            0 => Change::cancel(name),
            1 => Change::forget(name),
            _ => {
                (job.parts[0].replicas, job.parts[0].min) = (replicas, self.rng.random_range(1..=replicas));
                self.books.finished.retain(|id| (id.0, id.1) != (at, 0) || id.2 < replicas);
                Change::resize(name, "r0", replicas, job.parts[0].min)
            }
        };
        self.say_and_apply(change);
    }

    /// It is refused if a plugin's factory fails.
    fn reload(&mut self) {
        let policy = Policy::random(&mut self.rng);
        self.say(format!("{policy:?}"));
        let reloaded = self.posse.reload(self.books.next_policy.insert(policy).config()).wait();
        self.settle();
        assert!(matches!(
            (reloaded, self.books.next_policy.take()),
            (Ok(()), None) | (Err(Error::Plugin { .. }), Some(_))
        ));
    }

    fn restart(&mut self) {
        self.say("restart");
        let (statuses, seats, mut changes) =
            (self.statuses(), std::mem::take(&mut self.books.seats), vec![Change::advance_clock(self.now)]);
        self.stop();
        (self.posse, self.events, self.slow.0) = start(&self.books.policy, &self.chaos, self.seed);
        (self.log, self.slow.1, self.past) = Default::default();
        changes.extend(
            self.books.machines.iter().flatten().map(|machine| self.chaos.lock().put_node(machine.clone())),
        );
        for (status, (at, job)) in statuses.iter().zip(&self.books.jobs) {
            let adopt = |task: &PlacedTask, stops_by: Option<Time>| {
                Change::adopt(
                    &status.name,
                    task.name(),
                    stops_by.into_iter().fold(Running::from(task), Running::stops_by),
                )
            };
            // A task may still drain after its role has shrunk past it.
            let Job { parts, .. } = job;
            changes.extend([
                Change::submit(job.gang(*at).arrived(status.arrived)),
                Change::resize(&status.name, "r0", 4, 1),
            ]);
            changes.extend(
                status
                    .draining
                    .iter()
                    .map(|task| adopt(task, Some(self.now + Duration::from_secs(job.grace)))),
            );
            changes.extend(status.tasks.iter().map(|task| adopt(task, None)));
            let finished = self.books.finished.iter().filter(|id| id.0 == *at);
            changes
                .extend(finished.map(|(_, part, index)| {
                    Change::adopt_finished(&status.name, format!("r{part}-{index}"))
                }));
            changes.push(Change::resize(&status.name, "r0", parts[0].replicas, parts[0].min));
            changes.extend(status.repair_by.map(|_| Change::expect_repair(&status.name)));
        }
        self.apply(changes);
        assert_eq!(self.books.seats, seats, "the restart moved a task");
        self.apply(vec![Change::resume()]);
    }

    /// What the old runtime still does is never heard of, as after a crash.
    fn stop(&mut self) {
        let rate = std::mem::take(&mut self.chaos.lock().rate);
        drop(std::mem::take(&mut self.chaos.lock().stalled));
        self.posse.shutdown().wait().unwrap();
        self.chaos.lock().rate = rate;
    }

    fn send_heartbeats(&mut self) {
        let machines = self.books.machines.iter().flatten().cycle().take(EVENT_BUFFER / 2);
        let changes = machines.map(|machine| self.chaos.lock().put_node(machine.clone())).collect();
        self.apply(changes);
    }

    /// It gets every event in order, or else is told that it lagged, and only if it did.
    fn read_slowly(&mut self) {
        let behind = self.log.len() - self.slow.1;
        loop {
            match self.slow.0.try_recv() {
                Ok(Some(event)) => assert_eq!(event, self.log[self.slow.1]),
                Ok(None) => return assert_eq!(self.slow.1, self.log.len()),
                Err(error) => {
                    assert!(matches!(error, Error::Lagged) && behind > EVENT_BUFFER);
                    self.say("the slow reader lagged");
                    let (snapshot, events) = self.posse.subscribe().wait().unwrap();
                    self.slow = (events, snapshot.next_event as usize);
                    continue;
                }
            }
            self.slow.1 += 1;
        }
    }

    /// A question tries tasks on the nodes, and may have to wait for a plugin.
    fn ask_and_walk_away(&mut self) {
        let question = match self.books.jobs.keys().choose(&mut self.rng).filter(|_| self.rng.random()) {
            Some(job) => self.posse.explain(job.to_string()),
            None => self.posse.dry_run(Job::random(&mut self.rng).gang(0)),
        };
        self.say("a question");
        drop(question.into_future().now_or_never());
        self.settle();
    }
}
