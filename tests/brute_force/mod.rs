//! Random histories on one runtime, held to the rules after every step. `PROPTEST_CASES` and
//! `PROPTEST_RNG_SEED` make a longer or another run.

mod oracle;
mod world;

use posse::{Change, EventKind, Events, PlacedTask};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::{Fixture, seeded};
use oracle::{Assignment, Free, Oracle};
use world::{Job, Machine, NODES, Step, job, machine, step};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nothing_is_overfilled_split_or_left_waiting(machines in vec(machine(), 2..=NODES), steps in vec(step(), 1..14), packs in any::<bool>()) {
        let mut model = Model::new(machines, if packs { "binpack" } else { "spread" });
        steps.into_iter().for_each(|step| model.step(step));
    }

    #[test]
    fn a_gang_gets_the_most_replicas_and_then_the_fewest_preferred_domains(machines in vec(machine(), NODES), jobs in vec(job(), 1..5)) {
        let mut model = Model::new(machines, "binpack");
        for job in jobs {
            model.step(Step::Submit(job));
            model.step(Step::Finish(0));
        }
    }
}

struct Model {
    fixture: Fixture,
    events: Events,
    machines: Vec<Option<Machine>>,
    /// `None` once it has ended.
    jobs: Vec<Option<(Job, Vec<PlacedTask>)>>,
}

fn number(name: &str) -> usize {
    name.parse().unwrap()
}

fn assignment(tasks: &[PlacedTask]) -> Assignment {
    tasks.iter().map(|task| ((number(task.role()), task.index()), number(task.node()))).collect()
}

impl Model {
    fn new(machines: Vec<Machine>, score: &str) -> Self {
        let config =
            format!("topology.levels = ['ib', 'rack']\ntiers = [{{ plugins = ['{score}'] }}]\nthreads = 1");
        let fixture =
            Fixture::new(&config, machines.iter().enumerate().map(|(at, machine)| machine.node(at)));
        let machines = (0..NODES).map(|at| machines.get(at).cloned()).collect();
        Self { events: fixture.0.subscribe().wait().unwrap().1, fixture, machines, jobs: Vec::new() }
    }

    fn step(&mut self, step: Step) {
        let free_before = self.free();
        let running: Vec<_> =
            self.jobs.iter().flatten().map(|(_, tasks)| tasks).filter(|tasks| !tasks.is_empty()).collect();
        let pick = |gang: usize, task: usize| {
            running.get(gang % running.len().max(1)).map(|tasks| tasks[task % tasks.len()].clone())
        };
        let change = match step.clone() {
            Step::Finish(gang) => {
                pick(gang, 0).map(|task| Change::finish(task.gang().name(), task.placement()))
            }
            Step::FailTask(gang, task) => pick(gang, task)
                .map(|task| Change::fail_task(task.gang().name(), task.placement(), task.name())),
            Step::Submit(job) => {
                let gang = job.gang(self.jobs.len());
                self.jobs.push(Some((job, Vec::new())));
                Some(Change::submit(gang))
            }
            Step::PutNode(at, new) => {
                let old = self.machines[at].take().unwrap_or_else(|| new.clone());
                Some(Change::upsert_node(
                    self.machines[at]
                        .insert(Machine { cpu: old.cpu, gpus: old.gpus, path: old.path, ..new })
                        .node(at),
                ))
            }
            Step::RemoveNode(at) => self.machines[at].take().map(|_| Change::remove_node(at.to_string())),
        };
        self.fixture.apply(change);
        while let Some(event) = self.events.try_recv().unwrap() {
            self.follow(event.kind);
        }
        self.check_that_nothing_waits_needlessly();
        if matches!(step, Step::Submit(_)) {
            self.check_best_group(&free_before);
        }
    }

    fn follow(&mut self, event: EventKind) {
        match event {
            EventKind::Placed { gang, tasks: placed, .. } => {
                let (job, tasks) = self.jobs[number(&gang)].as_mut().unwrap();
                let before = assignment(tasks);
                tasks.extend_from_slice(&placed);
                assert_eq!(assignment(tasks).len(), tasks.len(), "a task is placed twice");
                assert!(
                    Oracle { machines: &self.machines, job }.allows(&before, &assignment(tasks)),
                    "{placed:?}"
                );
                for task in &placed {
                    let role = &job.roles[number(task.role())];
                    assert!(self.machines[number(task.node())].as_ref().unwrap().accepts(role), "{task:?}");
                    assert_eq!(task.devices().len() as u32, role.gpu_thousandths.div_ceil(1000));
                }
                assert!(!self.free().iter().any(Free::is_overdrawn), "{placed:?}");
            }
            EventKind::Released { gang, tasks, .. } => {
                self.jobs[number(&gang)].as_mut().unwrap().1.retain(|task| !tasks.contains(task))
            }
            EventKind::Ended { gang, .. } => assert_eq!(self.jobs[number(&gang)].take().unwrap().1, []),
            _ => {}
        }
    }

    fn free(&self) -> Vec<Free> {
        let mut free: Vec<Free> =
            self.machines.iter().map(|machine| machine.as_ref().map(Free::of).unwrap_or_default()).collect();
        for (job, tasks) in self.jobs.iter().flatten() {
            for task in tasks {
                let devices: Vec<usize> = task.devices().iter().map(|device| usize::from(*device)).collect();
                free[number(task.node())] =
                    free[number(task.node())].after(&job.roles[number(task.role())], &devices);
            }
        }
        free
    }

    fn check_that_nothing_waits_needlessly(&self) {
        let free = self.free();
        for (name, (job, tasks)) in
            self.jobs.iter().enumerate().filter_map(|(at, job)| Some((at.to_string(), job.as_ref()?)))
        {
            let (oracle, running) = (Oracle { machines: &self.machines, job }, assignment(tasks));
            assert_eq!(
                assignment(&self.fixture.0.status(&name).unwrap().tasks),
                running,
                "the status differs from the events"
            );
            let reason = self.fixture.reason(&name);
            assert_eq!(oracle.best(&free, &running), None, "gang {name} has {tasks:?} and waits: {reason}");
            assert_eq!(reason.is_empty(), oracle.has_minimum(&running), "{reason}");
            assert!(
                reason.len() <= 512 && !reason.contains("gave up") && !reason.contains("it fits"),
                "{reason}"
            );
        }
    }

    fn check_best_group(&self, free_before: &[Free]) {
        let (job, tasks) = self.jobs.last().unwrap().as_ref().unwrap();
        let oracle = Oracle { machines: &self.machines, job };
        let Some(best) =
            oracle.best(free_before, &Assignment::new()).filter(|_| job.required + job.preferred > 0)
        else {
            return;
        };
        let got = oracle.merit(&assignment(tasks));
        assert_eq!(got.0, best.0, "replicas of {tasks:?}");
        // The rule does not say how a node that is in no preferred domain counts.
        if job.preferred > 0
            && self.machines.iter().flatten().all(|machine| machine.path.len() >= job.preferred)
        {
            assert_eq!(got.1, best.1, "preferred domains of {tasks:?}");
        }
    }
}
