//! A host that does random things to a full cluster. What it does depends only on its seed and on the events.

use std::collections::BTreeMap;
use std::time::Duration;

use posse::{
    Change, Config, Event, EventKind, Gang, Name, Needs, Node, Posse, Queue, Role, Running, Serviced,
    Subgroup, Task, Time, Window,
};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const QUEUES: [&str; 4] = ["default", "a", "b", "made"];

pub struct Host {
    rng: ChaCha8Rng,
    now: Time,
    gangs: Vec<Name>,
    made: u32,
    /// What it will tell the runtime, by time.
    agenda: BTreeMap<Time, Vec<Change>>,
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Host {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: ChaCha8Rng::seed_from_u64(seed),
            now: Time::ZERO,
            gangs: Vec::new(),
            made: 0,
            agenda: BTreeMap::new(),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    fn sometimes(&mut self, one_in: u32) -> bool {
        self.rng.random_ratio(1, one_in)
    }

    pub fn config(&mut self) -> Config {
        let (order, score) =
            (self.pick(&["proportion", "fairshare"]), self.pick(&["binpack", "binpack", "spread"]));
        let text = format!(
            "actions = ['enqueue', 'allocate', 'preempt', 'reclaim', 'backfill'{}]
             topology.levels = ['ib', 'rack']
             reserve_after = {}
             max_hold = {}
             min_runtime = {}
             remember_ended = {}
             resources.licence = 3
             tiers = [{{ plugins = ['priority', 'conformance'] }}, {{ plugins = ['predicates', '{order}', '{score}'] }}]
             queues.a = {{ guarantee.gpu = 8, lend = true, order = ['{}'] }}
             queues.b = {{ weight = 2, max_priority = 1, max_time_limit = '1h' }}",
            self.pick(&["", ", 'defragment'"]), self.pick(&[0, 120, 900]),
            self.pick(&[300, 43_200]),
            self.pick(&[0, 0, 100]),
            self.pick(&[3, 10_000]),
            self.pick(&["priority", "drf", "fifo", "shortest"]),
        );
        Config::from_toml(&text).unwrap()
    }

    pub fn first_changes(&mut self) -> Vec<Change> {
        let nodes: Vec<Change> =
            (0..self.rng.random_range(3..10)).map(|_| Change::upsert_node(self.node())).collect();
        [Change::upsert_queue("made", Queue::new().guarantee("gpu", 4))].into_iter().chain(nodes).collect()
    }

    fn node_name(&mut self) -> String {
        format!("n{}", self.rng.random_range(0..10))
    }

    fn node(&mut self) -> Node {
        let node = Node::new(self.node_name()).resource("cpu", 16).resource("gpu", self.pick(&[4, 8, 8]));
        node.label("ib", self.pick(&["x", "y"])).label("rack", self.pick(&["1", "2"]))
    }

    fn task(&mut self) -> Task {
        self.made += 1;
        Task::new(format!("t{}", self.made)).needs(Needs::new().request("gpu", self.pick(&[1, 2])))
    }

    fn gang(&mut self) -> Gang {
        self.made += 1;
        let mut gang =
            Gang::new(format!("g{}", self.made)).queue(self.pick(&QUEUES)).priority(self.pick(&[0, 0, 1, 2]));
        gang = gang.grace(seconds(self.pick(&[0, 30, 200]))).user(self.pick(&["u", "v"]));
        let (replicas, gpus) = (self.pick(&[1, 1, 2, 4]), self.pick(&[0.5, 1.0, 2.0, 4.0, 8.0]));
        let workers = Role::new("worker").replicas(replicas).request("gpu", gpus).request("cpu", 2);
        gang = gang.role(match self.rng.random_range(0..8) {
            0 | 1 => workers.min(1),
            2 => workers.request("licence", 1),
            3 => workers.subgroups(Subgroup::of(replicas.min(2)).within("rack")),
            4 => Role::of_tasks("named", [self.task(), self.task(), self.task()]).min(1),
            _ => workers,
        });
        let (length, earlier) = (seconds(self.rng.random_range(60..3000)), self.gangs.last().cloned());
        let options: [(u32, &dyn Fn(Gang) -> Gang); 9] = [
            (2, &|gang| gang.estimate(length)),
            (3, &|gang| gang.within("ib")),
            (6, &|gang| gang.time_limit(length)),
            (2, &|gang| gang.retries(1)),
            (12, &|gang| gang.held(true)),
            (10, &|gang| gang.preemptible(false)),
            (6, &|gang| gang.done_with_running(true)),
            (6, &|gang| gang.freed_after_grace(true)),
            (8, &|gang| earlier.iter().fold(gang, Gang::after)),
        ];
        self.gangs.push(gang.info().name().clone());
        options
            .into_iter()
            .fold(gang, |gang, (one_in, set)| if self.sometimes(one_in) { set(gang) } else { gang })
    }

    fn change(&mut self, posse: &Posse) -> Change {
        let recent = &self.gangs[self.gangs.len().saturating_sub(12)..];
        let gang = recent.choose(&mut self.rng).cloned().unwrap_or_default();
        let task = posse.status(&gang).ok().and_then(|status| status.tasks.choose(&mut self.rng).cloned());
        match (self.rng.random_range(0..44), task) {
            (0, _) => Change::remove_node(self.node_name()),
            (1 | 2, _) => Change::upsert_node(self.node()),
            (3, _) => Change::cordon(self.node_name(), self.sometimes(2)),
            (4, _) => Change::stop(gang),
            (5, _) => Change::stop_and_forget(gang),
            (6, _) => Change::hold(gang),
            (7 | 8, _) => Change::release_hold(gang),
            (9, _) => Change::set_priority(gang, self.pick(&[0, 3])),
            (10, _) => Change::set_queue(gang, self.pick(&QUEUES)),
            (11, _) => Change::checkpoint(gang),
            (12, _) => {
                Change::upsert_queue("a", Queue::new().guarantee("gpu", self.pick(&[0, 16])).lend(true))
            }
            (13, _) => Change::stop_replicas(gang, "worker", 2, 2),
            (14, _) => {
                let running =
                    Running::on(self.node_name()).stops_by(self.now + seconds(self.pick(&[0, 100])));
                Change::upsert_foreign("foreign", Needs::new().request("gpu", 1), running)
            }
            (15, _) => Change::remove_foreign("foreign"),
            (16, _) => Change::add_task(gang, "named", self.task()),
            (17 | 18, Some(task)) => Change::stop_task(gang, task.name()),
            (19..=23, Some(task)) => Change::fail_task(gang, task.placement(), task.name()),
            (24..=26, Some(task)) => Change::finish_task(gang, task.placement(), task.name()),
            (27, _) => {
                let from = self.now + seconds(self.pick(&[0, 300, 2000]));
                let nodes = if self.sometimes(2) {
                    Serviced::node(self.node_name())
                } else {
                    Serviced::labels([("ib", "x")])
                };
                Change::maintain(Window::new(nodes, from, from + seconds(500)))
            }
            _ => Change::submit(self.gang()),
        }
    }

    /// Moves the clock to the next thing that happens, and returns the batches of that instant. Some are bad.
    pub fn step(&mut self, posse: &Posse) -> Vec<Vec<Change>> {
        let own = self.now + seconds(self.pick(&[1, 20, 60, 300]));
        self.now = self.agenda.keys().next().map_or(own, |first| own.min(*first));
        let mut due = vec![Change::advance_clock(self.now)];
        due.extend(self.agenda.remove(&self.now).into_iter().flatten());
        [due].into_iter().chain((self.now == own).then(|| vec![self.change(posse)])).collect()
    }

    pub fn follow(&mut self, event: &Event) {
        let (wait, change) = match &event.kind {
            EventKind::Placed { gang, placement, .. } => {
                (self.rng.random_range(30..4000), Change::finish(gang, *placement))
            }
            EventKind::Evicted { gang, tasks, .. } => {
                (self.pick(&[5, 30, 30, 400]), Change::release_evicted(gang, tasks[0].placement()))
            }
            _ => return,
        };
        self.agenda.entry(self.now + seconds(wait)).or_default().push(change);
    }
}
