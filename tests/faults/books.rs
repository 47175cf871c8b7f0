//! The cluster as the events tell it. Each event is held to the rules, and the runtime's own figures to a recount.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use posse::{EventKind, EvictionCause, Origin, PlacedTask, Posse, QueueStatus, ReleaseCause};

use crate::world::{Job, Machine, NODES, Part, Policy, QUEUES, domain};

/// A job, a part and an index.
pub type TaskId = (usize, usize, u32);

#[derive(Clone, Debug, PartialEq)]
pub struct Seat {
    pub node: usize,
    pub devices: Vec<u16>,
    pub is_draining: bool,
}

/// What is left on a node: cpu, and halves of each device.
#[derive(Clone)]
pub struct Room(pub i64, pub Vec<i64>);

pub struct Books {
    pub policy: Policy,
    /// The one that a reload under way would bring.
    pub next_policy: Option<Policy>,
    pub machines: [Option<Machine>; NODES],
    /// With their parts as resizes have left them.
    pub jobs: BTreeMap<usize, Job>,
    pub seats: BTreeMap<TaskId, Seat>,
    pub finished: BTreeSet<TaskId>,
    /// The tasks that still drain after a resize has ended their gang.
    pub stopping: BTreeMap<TaskId, PlacedTask>,
}

pub fn id(task: &PlacedTask) -> TaskId {
    (task.gang().name().parse().unwrap(), task.role()[1..].parse().unwrap(), task.index())
}

fn seat(task: &PlacedTask, is_draining: bool) -> Seat {
    Seat { node: task.node().parse().unwrap(), devices: task.devices().to_vec(), is_draining }
}

impl Books {
    pub fn new(policy: Policy) -> Self {
        let (next_policy, machines, jobs, seats, finished, stopping) = Default::default();
        Self { policy, next_policy, machines, jobs, seats, finished, stopping }
    }

    pub fn part(&self, (job, part, _): TaskId) -> &Part {
        &self.jobs[&job].parts[part]
    }

    pub fn running(&self, job: usize) -> impl Iterator<Item = (TaskId, &Seat)> {
        self.seats
            .iter()
            .filter(move |(id, seat)| id.0 == job && !seat.is_draining)
            .map(|(id, seat)| (*id, seat))
    }

    /// The tasks of a part that run or have finished.
    pub fn present(&self, job: usize, part: usize) -> u32 {
        let all = self.running(job).map(|(id, _)| id).chain(self.finished.iter().copied());
        all.filter(|id| (id.0, id.1) == (job, part)).count() as u32
    }

    pub fn has_minimum(&self, job: usize) -> bool {
        self.jobs[&job].parts.iter().enumerate().all(|(at, part)| self.present(job, at) >= part.min)
    }

    pub fn usage(&self, queue: usize) -> u32 {
        let own = self.jobs.iter().filter(|(_, job)| job.queue == queue);
        own.flat_map(|(job, _)| self.running(*job)).map(|(id, _)| self.part(id).cpu).sum()
    }

    /// `None` if the node is gone, or holds more than it has.
    pub fn room(&self, node: usize) -> Option<Room> {
        let machine = self.machines[node].as_ref()?;
        let mut room = Room(machine.cpu.into(), vec![2; machine.gpus as usize]);
        for (id, seat) in self.seats.iter().filter(|(_, seat)| seat.node == node) {
            room.0 -= i64::from(self.part(*id).cpu);
            for device in &seat.devices {
                *room.1.get_mut(usize::from(*device))? -= i64::from(self.part(*id).halves.min(2));
            }
        }
        (room.0 >= 0 && room.1.iter().all(|left| *left >= 0)).then_some(room)
    }

    pub fn follow(&mut self, event: &EventKind, sent: &mut VecDeque<Machine>) {
        match event {
            EventKind::NodeUpdated { node, .. } => {
                let machine = sent.pop_front().unwrap();
                assert_eq!(machine.at.to_string(), node.as_str());
                self.machines[node.parse::<usize>().unwrap()] = Some(machine);
            }
            EventKind::NodeRemoved { node, .. } => {
                let node: usize = node.parse().unwrap();
                assert!(
                    self.seats.values().all(|seat| seat.node != node),
                    "a task is left on a node that has gone"
                );
                self.machines[node] = None;
            }
            EventKind::Reconfigured { .. } => self.policy = self.next_policy.take().unwrap(),
            EventKind::Placed { gang, tasks, origin, .. } => {
                for task in tasks {
                    assert_eq!(
                        self.seats.insert(id(task), seat(task, false)),
                        None,
                        "{task:?} is on two nodes"
                    );
                }
                if *origin == Origin::Scheduled {
                    self.check_placement(gang.parse().unwrap(), tasks);
                }
            }
            EventKind::Evicted { gang, cause, taker, tasks, .. } => {
                let victim = &self.jobs[&gang.parse().unwrap()];
                if let Some(taker) = taker.as_ref().map(|taker| &self.jobs[&taker.parse().unwrap()]) {
                    // Of a gang of equal priority, only extra replicas go.
                    let is_whole = self.running(gang.parse().unwrap()).count() == tasks.len();
                    let outranks =
                        taker.priority > victim.priority || (taker.priority == victim.priority && !is_whole);
                    let is_preemption = taker.queue == victim.queue && outranks;
                    assert!(
                        victim.is_preemptible
                            && if *cause == EvictionCause::Preempt {
                                is_preemption
                            } else {
                                taker.queue != victim.queue
                            }
                    );
                }
                for task in tasks {
                    assert_eq!(self.seats.insert(id(task), seat(task, true)), Some(seat(task, false)));
                }
            }
            EventKind::Stopping { tasks, .. } => {
                for task in tasks {
                    assert_eq!(self.seats.remove(&id(task)), Some(seat(task, true)));
                    self.stopping.insert(id(task), task.clone());
                }
            }
            EventKind::Released { cause: ReleaseCause::Stopped, tasks, .. } => {
                tasks
                    .iter()
                    .for_each(|task| assert_eq!(self.stopping.remove(&id(task)).as_ref(), Some(task)));
            }
            EventKind::Released { cause, tasks, .. } => {
                for task in tasks {
                    assert_eq!(
                        self.seats.remove(&id(task)),
                        Some(seat(task, *cause == ReleaseCause::Evicted))
                    );
                    self.finished.extend((*cause == ReleaseCause::Finished).then(|| id(task)));
                }
            }
            EventKind::Ended { gang, .. } => {
                let job: usize = gang.parse().unwrap();
                assert!(self.seats.keys().all(|id| id.0 != job), "a gang ended with tasks on nodes");
                self.jobs.remove(&job);
                self.finished.retain(|id| id.0 != job);
            }
            _ => {}
        }
    }

    /// Fit, all or nothing, one node group, and the queue's limit.
    fn check_placement(&self, job: usize, tasks: &[PlacedTask]) {
        for task in tasks {
            let (part, node) = (self.part(id(task)), seat(task, false).node);
            assert!(
                self.machines[node].as_ref().is_some_and(|machine| machine.takes(part)),
                "{task:?} is on a node that a filter refuses"
            );
            assert!(self.room(node).is_some(), "{task:?} overfills its node");
            assert_eq!(task.devices().len() as u32, part.halves.div_ceil(2));
            assert!(
                task.index() < part.replicas && !self.finished.contains(&id(task)),
                "{task:?} was not to run"
            );
        }
        assert!(self.has_minimum(job), "{job} was placed in part");
        let domains: BTreeSet<usize> = self.running(job).map(|(_, seat)| domain(seat.node)).collect();
        assert!(domains.len() == 1 || !self.jobs[&job].is_within, "{job} is split");
        let queue = self.jobs[&job].queue;
        assert!(
            self.policy.queues[queue].1.is_none_or(|most| self.usage(queue) <= most),
            "q{queue} is above its capability"
        );
    }

    /// Returns the tasks that hold room for a placement in the making.
    pub fn recount(&self, posse: &Posse, queues: &[QueueStatus]) -> Vec<PlacedTask> {
        let statuses = self.jobs.keys().map(|job| posse.status(&job.to_string()).unwrap());
        let mut told = Vec::new();
        for (status, job) in statuses.zip(self.jobs.keys()) {
            assert_eq!(status.is_waiting, !self.has_minimum(*job), "whether {job} waits");
            told.extend(
                status
                    .tasks
                    .into_iter()
                    .map(|task| (task, false))
                    .chain(status.draining.into_iter().map(|task| (task, true))),
            );
        }
        assert_eq!(
            told.iter().map(|(task, drains)| (id(task), seat(task, *drains))).collect::<BTreeMap<_, _>>(),
            self.seats
        );

        let (cluster, mut promised) = (posse.cluster().wait().unwrap(), Vec::new());
        assert_eq!(cluster.nodes().len(), self.machines.iter().flatten().count());
        let mut on_nodes = 0;
        for node in cluster.nodes().iter() {
            let (tasks, cpu) = (cluster.tasks_on(node), cluster.column("cpu"));
            let used: i64 = tasks.iter().map(|task| task.needs().requests().get("cpu").thousandths()).sum();
            assert_eq!(cpu.free(node).thousandths(), (cpu.capacity(node).thousandths() - used).max(0));
            promised
                .extend(tasks.iter().filter(|task| told.iter().all(|(known, _)| known != *task)).cloned());
            on_nodes += tasks.len();
        }
        assert_eq!(on_nodes, told.len() + promised.len());

        for at in 0..QUEUES {
            let queue = queues.iter().find(|queue| queue.name == format!("q{at}").as_str()).unwrap();
            let held: u32 = promised
                .iter()
                .map(id)
                .filter(|id| self.jobs[&id.0].queue == at)
                .map(|id| self.part(id).cpu)
                .sum();
            let usage = queue.resources.get("cpu").map_or(0, |of| of.usage.thousandths());
            assert_eq!(usage, u128::from(self.usage(at) + held) * 1000, "the usage of q{at}");
            assert_eq!(
                (queue.running + queue.waiting) as usize,
                self.jobs.values().filter(|job| job.queue == at).count()
            );
        }
        promised
    }
}
