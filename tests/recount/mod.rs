//! Random queue trees and histories. After every step, each figure is held against a recount.

mod books;
mod world;

use std::cmp::Reverse;
use std::time::Duration;

use posse::{
    Change, Config, EventKind, Events, GangState, Needs, PlacedTask, QueueResource, ReleaseCause, Running,
    Total,
};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::{Fixture, seeded};
use books::{Books, Seat};
use world::{Job, MODELS, Machine, NODES, Part, RESOURCES, Step, Team, job, machine, step, tree};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_figure_equals_a_recount_and_returns_to_zero(teams in tree(), machines in vec(machine(), NODES), steps in vec(step(), 1..12)) {
        let Some(mut model) = Model::new(teams, machines, false) else { return Err(TestCaseError::reject("a bad tree, or no GPUs")) };
        steps.into_iter().for_each(|step| model.step(step));
        (0..model.books.jobs.len()).for_each(|job| model.step(Step::Cancel(job)));
        for queue in model.fixture.0.queues().wait().unwrap() {
            assert_eq!((queue.running, queue.waiting), (0, 0));
            assert!(queue.resources.values().all(|of| [of.usage, of.held, of.backlog] == [Total::default(); 3]));
        }
    }

    #[test]
    fn with_no_new_input_evictions_stop(teams in tree(), machines in vec(machine(), NODES), steps in vec(step(), 4..16)) {
        let Some(mut model) = Model::new(teams, machines, true) else { return Err(TestCaseError::reject("a bad tree, or no GPUs")) };
        steps.into_iter().for_each(|step| model.step(step));
    }

    #[test]
    fn each_turn_goes_down_the_tree_to_the_lowest_ratio(teams in tree(), jobs in vec(job(), 4..20), cpu in 10..60_u32) {
        let machine = Machine { cpu, gpu: cpu / 2, model: 0, is_cordoned: false };
        let Some(mut model) = Model::new(teams, vec![machine], false) else { return Err(TestCaseError::reject("a bad tree, or no GPUs")) };
        let rigid = |job: Job| Job { parts: vec![Part { min: job.parts[0].replicas, model: None, ..job.parts[0] }], ..job };
        let jobs: Vec<Job> = jobs.into_iter().map(rigid).collect();
        let expected = turns(Books { jobs: jobs.iter().cloned().map(Some).collect(), ..model.books.clone() });
        model.step(Step::Submit(jobs));
        let mut placed: Vec<usize> = model.books.seats.iter().map(|seat| seat.0).collect();
        placed.dedup();
        assert_eq!(placed, expected);
    }
}

/// The jobs that start, in order, if each gets one turn.
fn turns(mut books: Books) -> Vec<usize> {
    fn next(books: &Books, queue: Option<usize>, waiting: &[usize]) -> Option<usize> {
        let own = waiting.iter().copied().filter(|job| Some(books.job(*job).queue) == queue);
        own.min_by_key(|job| (Reverse(books.job(*job).priority), *job)).or_else(|| {
            let ratio =
                |queue: usize, resource| match books.usage(resource, |job| books.is_in(job, Some(queue))) {
                    0 => u64::from(
                        books.deserved(Some(queue), resource) == 0
                            && books.bounds(queue, resource).1.min(books.total(resource)) > 0,
                    ),
                    usage => (usage as f64 / books.deserved(Some(queue), resource) as f64).to_bits(),
                };
            let bids = books.children(queue).into_iter().filter_map(|child| {
                let job = next(books, Some(child), waiting)?;
                Some((
                    Reverse(books.team(child).priority),
                    (0..RESOURCES.len())
                        .filter(|of| books.wanted(child, *of) > books.deserved(Some(child), *of))
                        .map(|of| ratio(child, of))
                        .max()
                        .unwrap_or(0),
                    job,
                ))
            });
            bids.min().map(|(.., job)| job)
        })
    }
    let (mut waiting, mut started): (Vec<usize>, Vec<usize>) = ((0..books.jobs.len()).collect(), Vec::new());
    while let Some(job) = next(&books, None, &waiting) {
        waiting.retain(|other| *other != job);
        let mut seats = Vec::new();
        if books.could_place(job, &mut seats) {
            books.seats.extend(seats);
            started.push(job);
        }
    }
    started
}

struct Model {
    fixture: Fixture,
    events: Events,
    books: Books,
    /// Whether nodes have changed their pool, which may leave a role in two.
    has_relabelled: bool,
    /// Whether gangs evict, and time passes after each step. Every other gang then has a grace time.
    evicts: bool,
    now: u64,
}

fn config(teams: &[Team], evicts: bool) -> Config {
    let more = if evicts { ", 'preempt', 'reclaim'" } else { "" };
    let text = format!("threads = 1\nactions = ['enqueue', 'allocate'{more}]");
    let config = MODELS[..2]
        .iter()
        .fold(Config::from_toml(&text).unwrap(), |config, model| config.pool(*model, "model", [*model]));
    teams.iter().enumerate().fold(config, |config, (at, team)| config.queue(format!("q{at}"), team.queue()))
}

fn seat(task: &PlacedTask) -> Seat {
    [task.gang().name(), task.role(), task.node()].map(|name| name.parse().unwrap()).into()
}

impl Model {
    fn new(teams: Vec<Team>, machines: Vec<Machine>, evicts: bool) -> Option<Self> {
        // A resource that no node has had is in no status, so its backlog could not be compared.
        machines.iter().find(|machine| machine.gpu > 0)?;
        let fixture = Fixture(
            posse::Posse::builder().config(config(&teams, evicts)).manual_clock().start().wait().ok()?,
        );
        fixture.apply(machines.iter().enumerate().map(|(at, machine)| Change::upsert_node(machine.node(at))));
        let books = Books {
            teams: teams.into_iter().map(Some).collect(),
            foreign: vec![0; machines.len()],
            machines: machines.into_iter().map(Some).collect(),
            ..Books::default()
        };
        Some(Self {
            events: fixture.0.subscribe().wait().unwrap().1,
            fixture,
            books,
            has_relabelled: false,
            evicts,
            now: 0,
        })
    }

    /// A refused change must leave everything as it was, so the books change only if it is accepted.
    fn step(&mut self, step: Step) {
        let (posse, mut books) = (&self.fixture.0, self.books.clone());
        let live = |job: usize| {
            Some(job % self.books.jobs.len().max(1))
                .filter(|job| matches!(self.books.jobs.get(*job), Some(Some(_))))
        };
        let changes: Vec<Change> = match step.clone() {
            Step::Submit(jobs) => {
                books.jobs.extend(jobs.iter().cloned().map(Some));
                jobs.iter()
                    .zip(self.books.jobs.len()..)
                    .map(|(job, at)| {
                        Change::submit(job.gang(at).grace(Duration::from_secs(at as u64 % 2 * 30)))
                    })
                    .collect()
            }
            Step::Cancel(job) => live(job).map(|job| Change::cancel(job.to_string())).into_iter().collect(),
            Step::FinishTask(job) => {
                let tasks =
                    live(job).map(|job| posse.status(&job.to_string()).unwrap().tasks).unwrap_or_default();
                let first = tasks.iter().find(|task| task.index() == 0);
                first
                    .map(|task| Change::finish_task(task.gang().name(), task.placement(), task.name()))
                    .into_iter()
                    .collect()
            }
            Step::Resize(job, replicas) => {
                let resize = |job: usize| {
                    let part = &mut books.jobs[job].as_mut().unwrap().parts[0];
                    (part.replicas, part.min) = (replicas, 1);
                    Change::resize(job.to_string(), "0", replicas, 1)
                };
                live(job).map(resize).into_iter().collect()
            }
            Step::SetNode(at, machine) => {
                self.has_relabelled |= machine
                    .as_ref()
                    .zip(books.machines[at].as_ref())
                    .is_some_and(|(new, old)| new.model != old.model);
                books.foreign[at] *= u32::from(machine.is_some());
                books.machines[at] = machine.clone();
                vec![machine.map_or(Change::remove_node(at.to_string()), |machine| {
                    Change::upsert_node(machine.node(at))
                })]
            }
            Step::Foreign(at, cpu) => {
                books.foreign[at] = cpu;
                vec![Change::upsert_foreign(
                    format!("f{at}"),
                    Needs::new().request("cpu", cpu),
                    Running::on(at.to_string()),
                )]
            }
            Step::SetQueue(at, team) => {
                books.teams[at] = team.clone();
                let name = format!("q{at}");
                vec![
                    team.map_or(Change::remove_queue(&name), |team| {
                        Change::upsert_queue(&name, team.queue())
                    }),
                ]
            }
            Step::Reload(teams) => {
                books.teams = teams.into_iter().map(Some).collect();
                Vec::new()
            }
        };
        let call = if let Step::Reload(teams) = step {
            posse.reload(config(&teams, self.evicts))
        } else {
            posse.apply(changes)
        };
        if call.wait().is_ok() {
            self.books = books;
        }
        posse.idle().wait().unwrap();
        self.follow_events();
        if self.evicts {
            self.let_time_pass();
        }
        self.check_gangs();
        self.check_queues();
    }

    /// Releases what drains, until nothing has happened for longer than any timeout.
    fn let_time_pass(&mut self) {
        let mut quiet = 0;
        for _ in 0..60 {
            let gangs = self.fixture.0.snapshot().wait().unwrap().gangs;
            let draining = gangs.iter().flat_map(|gang| &gang.draining);
            self.fixture
                .apply(draining.map(|task| Change::release_evicted(task.gang().name(), task.placement())));
            self.now += 31_000;
            self.fixture.advance_to(self.now);
            quiet = if self.follow_events() == 0 { quiet + 1 } else { 0 };
            if quiet == 3 {
                return;
            }
        }
        panic!("evictions go on");
    }

    /// Returns how many there were.
    fn follow_events(&mut self) -> usize {
        let (books, mut count) = (&mut self.books, 0);
        while let Some(event) = self.events.try_recv().unwrap() {
            count += 1;
            match event.kind {
                EventKind::Placed { tasks, .. } => {
                    let seats: Vec<Seat> = tasks.iter().map(seat).collect();
                    assert!(books.may_place(seats[0].0, &seats), "{tasks:?} break a limit");
                    books.seats.extend(&seats);
                    let model = |seat: &Seat| books.machines[seat.2].as_ref().unwrap().model;
                    let is_split = |a: &Seat| {
                        books.seats.iter().any(|b| (a.0, a.1) == (b.0, b.1) && model(a) != model(b))
                    };
                    assert!(
                        self.has_relabelled || !seats.iter().any(is_split),
                        "{tasks:?} put a role in two pools"
                    );
                }
                EventKind::Evicted { tasks, .. } => {
                    for gone in tasks.iter().map(seat) {
                        books.seats.remove(books.seats.iter().position(|seat| *seat == gone).unwrap());
                    }
                }
                EventKind::Released { cause: ReleaseCause::Evicted, .. } => {}
                EventKind::Released { tasks, cause, .. } => {
                    for gone in tasks.iter().map(seat) {
                        books.seats.remove(books.seats.iter().position(|seat| *seat == gone).unwrap());
                        books.finished.extend((cause == ReleaseCause::Finished).then_some((gone.0, gone.1)));
                    }
                }
                EventKind::Ended { gang, .. } => books.jobs[gang.parse::<usize>().unwrap()] = None,
                _ => {}
            }
        }
        let tasks = self.fixture.0.snapshot().wait().unwrap().gangs.into_iter().flat_map(|gang| gang.tasks);
        let gpus = |task: &PlacedTask| books.machines[seat(task).2].as_ref().unwrap().gpu;
        let stranded =
            tasks.filter(|task| task.devices().iter().any(|device| u32::from(*device) >= gpus(task)));
        books.stranded = stranded.map(|task| seat(&task).2).collect();
        count
    }

    fn check_gangs(&self) {
        let books = &self.books;
        for (at, job) in books.live() {
            let mut seats = Vec::new();
            assert!(!books.could_place(at, &mut seats), "{seats:?} wait needlessly");
            // Where the minimum's cost is plain, so is the state.
            if let ([Part { min: min @ 1.., cpu, gpu, model: Some(model @ ..2), .. }], false) =
                (&job.parts[..], books.runs(at))
                && job.min_tasks <= *min
                && books.present(at, 0) == 0
            {
                let asks = [(0, cpu), (1, gpu), (2 + 2 * model, cpu), (3 + 2 * model, gpu)];
                let fits = books.may_start(at)
                    && asks.iter().all(|(of, each)| books.allows(job, *of, i128::from(**each * min) * 1000));
                if fits || !self.evicts {
                    assert_eq!(
                        self.fixture.state(&at.to_string()),
                        if fits { GangState::Admitted } else { GangState::Pending }
                    );
                }
            }
        }
    }

    fn check_queues(&self) {
        let (books, statuses) = (&self.books, self.fixture.0.queues().wait().unwrap());
        assert_eq!(statuses.len(), books.teams.iter().flatten().count() + 1);
        let status = |queue: usize| {
            statuses.iter().find(|status| status.name == format!("q{queue}").as_str()).unwrap()
        };
        let figure = |queue: usize, resource: usize, pick: fn(&QueueResource) -> Total| {
            status(queue).resources.get(RESOURCES[resource]).map_or(0, |of| pick(of).thousandths() as i128)
        };
        let queues = || (0..books.teams.len()).filter(|queue| books.teams[*queue].is_some());
        for queue in queues() {
            let gangs = books.live().filter(|(_, job)| books.is_in(job, Some(queue))).count() as u32;
            assert_eq!(
                (status(queue).running, status(queue).waiting),
                (books.running_in(queue), gangs - books.running_in(queue))
            );
        }
        for resource in 0..RESOURCES.len() {
            for parent in queues().map(Some).chain([None]) {
                let children =
                    books.children(parent).into_iter().map(|child| figure(child, resource, |of| of.deserved));
                let own =
                    parent.map_or(books.total(resource), |parent| figure(parent, resource, |of| of.deserved));
                assert!(children.sum::<i128>() <= own, "the children of {parent:?} deserve more than it");
            }
            for queue in queues() {
                let usage = books.usage(resource, |job| books.is_in(job, Some(queue)));
                assert_eq!(figure(queue, resource, |of| of.usage), usage, "usage of {queue} in {resource}");
                let deserved = books.deserved(Some(queue), resource);
                assert_eq!(
                    figure(queue, resource, |of| of.deserved),
                    deserved,
                    "share of {queue} in {resource}"
                );
                if books.children(Some(queue)).is_empty() {
                    let unmet = |of| books.want(queue, of) - books.usage(of, |job| job.queue == queue);
                    assert_eq!(
                        figure(queue, resource, |of| of.backlog),
                        unmet(resource).min(unmet(resource % 2)).max(0)
                    );
                    let plain = Job {
                        queue,
                        user: None,
                        priority: 0,
                        is_preemptible: true,
                        min_tasks: 0,
                        parts: Vec::new(),
                    };
                    let headroom = figure(queue, resource, |of| of.real_capacity) - usage;
                    assert!(
                        headroom >= 0
                            && books.allows(&plain, resource, headroom)
                            && !books.allows(&plain, resource, headroom + 1)
                    );
                }
            }
        }
    }
}
