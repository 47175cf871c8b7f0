//! Small random nodes, gangs and configurations.

use std::time::Duration;

use posse::{Config, Gang, Node, Role};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

pub const NODES: usize = 6;
pub const QUEUES: usize = 3;

#[derive(Clone, Debug)]
pub struct Machine {
    pub at: usize,
    pub cpu: u32,
    pub gpus: u32,
    pub is_fast: bool,
    pub is_cordoned: bool,
    pub is_tainted: bool,
    /// The hostile filter refuses it, whenever it answers.
    pub is_sick: bool,
}

/// A node's domain follows from its number, so that running gangs never straddle two.
pub fn domain(node: usize) -> usize {
    node % 2
}

impl Machine {
    pub fn random(rng: &mut ChaCha8Rng) -> Self {
        let (at, cpu, gpus) = (rng.random_range(0..NODES), rng.random_range(2..10), rng.random_range(0..5));
        let [is_fast, is_cordoned, is_tainted, is_sick] =
            [0.6, 0.08, 0.1, 0.12].map(|chance| rng.random_bool(chance));
        Self { at, cpu, gpus, is_fast, is_cordoned, is_tainted, is_sick }
    }

    /// `serial` makes it differ from the one before, so that it always has an event.
    pub fn node(&self, serial: usize) -> Node {
        let node = Node::new(self.at.to_string())
            .resource("cpu", self.cpu)
            .resource("gpu", self.gpus)
            .cordoned(self.is_cordoned);
        let labels = [
            ("ib", domain(self.at)),
            ("fast", self.is_fast.into()),
            ("sick", self.is_sick.into()),
            ("serial", serial),
        ];
        let node = labels.into_iter().fold(node, |node, (key, value)| node.label(key, value.to_string()));
        if self.is_tainted { node.taint("spot:NoSchedule") } else { node }
    }

    pub fn takes(&self, part: &Part) -> bool {
        !self.is_cordoned
            && !self.is_sick
            && (self.is_fast || !part.needs_fast)
            && (part.tolerates || !self.is_tainted)
    }
}

#[derive(Clone, Debug)]
pub struct Part {
    pub replicas: u32,
    pub min: u32,
    pub cpu: u32,
    /// In halves of a device: none, a share, or whole ones.
    pub halves: u32,
    pub needs_fast: bool,
    pub tolerates: bool,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub queue: usize,
    pub priority: i32,
    pub is_preemptible: bool,
    pub is_within: bool,
    pub grace: u64,
    pub estimate: Option<u64>,
    pub parts: Vec<Part>,
}

impl Job {
    pub fn random(rng: &mut ChaCha8Rng) -> Self {
        let part = |rng: &mut ChaCha8Rng| {
            let (replicas, halves) = (rng.random_range(1..4), *[0, 1, 2, 2, 4].choose(rng).unwrap());
            let min = if rng.random_bool(0.7) { replicas } else { rng.random_range(1..=replicas) };
            Part {
                replicas,
                min,
                cpu: rng.random_range(1..4),
                halves,
                needs_fast: rng.random_bool(0.2),
                tolerates: rng.random(),
            }
        };
        Self {
            queue: rng.random_range(0..QUEUES),
            priority: rng.random_range(0..3),
            is_preemptible: rng.random_bool(0.85),
            is_within: rng.random(),
            grace: *[0, 10, 30].choose(rng).unwrap(),
            estimate: rng.random_bool(0.4).then(|| rng.random_range(10..300)),
            parts: (0..1 + u32::from(rng.random_bool(0.3))).map(|_| part(rng)).collect(),
        }
    }

    pub fn gang(&self, at: usize) -> Gang {
        let gang = Gang::new(at.to_string()).queue(format!("q{}", self.queue)).priority(self.priority);
        let mut gang = gang.preemptible(self.is_preemptible).grace(Duration::from_secs(self.grace));
        gang = self.estimate.map(Duration::from_secs).into_iter().fold(gang, Gang::estimate);
        gang = self.is_within.then_some("ib").into_iter().fold(gang, Gang::within);
        self.parts.iter().enumerate().fold(gang, |gang, (at, part)| {
            let needs =
                posse::Needs::new().request("cpu", part.cpu).request("gpu", f64::from(part.halves) / 2.0);
            let needs = if part.needs_fast { needs.select("fast", "1") } else { needs };
            let needs = if part.tolerates { needs.tolerate("spot") } else { needs };
            gang.role(Role::new(format!("r{at}")).replicas(part.replicas).min(part.min).needs(needs))
        })
    }
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// Each queue's weight, and its capability in cpu.
    pub queues: [(u32, Option<u32>); QUEUES],
    pub backfills: bool,
    pub has_confirm: bool,
    pub packs: bool,
    /// A reload that changes it makes the plugins anew.
    pub edition: u32,
}

impl Policy {
    pub fn random(rng: &mut ChaCha8Rng) -> Self {
        let queues = [(); QUEUES]
            .map(|()| (rng.random_range(1..4), rng.random_bool(0.3).then(|| rng.random_range(3..16))));
        Self {
            queues,
            backfills: rng.random(),
            has_confirm: rng.random_bool(0.7),
            packs: rng.random(),
            edition: rng.random_range(0..2),
        }
    }

    pub fn config(&self) -> Config {
        let own = ["filter", "local", "confirm"]
            .map(|name| format!("{{ name = '{name}', deadline = 40, edition = {} }}", self.edition));
        let (own, score) = (
            own[..2 + usize::from(self.has_confirm)].join(", "),
            if self.packs { "binpack" } else { "spread" },
        );
        let backfill = if self.backfills { ", 'backfill'" } else { "" };
        let mut text = format!(
            "actions = ['enqueue', 'allocate', 'preempt', 'reclaim'{backfill}]\ntopology.levels = ['ib']\npatience = 2\n\
             reserve_after = 60\nmax_hold = 60\ntiers = [{{ plugins = ['priority', {own}, '{score}'] }}]\n"
        );
        for (at, (weight, capability)) in self.queues.iter().enumerate() {
            let capability = capability.map(|cpu| format!(", capability.cpu = {cpu}")).unwrap_or_default();
            text += &format!("queues.q{at} = {{ weight = {weight}{capability} }}\n");
        }
        Config::from_toml(&text).unwrap()
    }
}
