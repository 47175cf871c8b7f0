//! Small random clusters, gangs and histories, as plain data that shares nothing with posse.

use posse::{Gang, Needs, Node, Quantity, Role, Subgroup, Task};
use proptest::prelude::*;
use proptest::sample::select;

pub const LEVELS: [&str; 2] = ["ib", "rack"];
pub const NODES: usize = 6;

#[derive(Clone, Debug)]
pub struct Machine {
    pub cpu: u32,
    pub gpus: u32,
    /// Its labels for the first so many levels.
    pub path: Vec<u8>,
    pub is_new_model: bool,
    pub is_tainted: bool,
    pub is_cordoned: bool,
}

#[derive(Clone, Debug)]
pub struct Crew {
    pub replicas: u32,
    pub min: u32,
    pub cpu: u32,
    pub gpu_thousandths: u32,
    pub wants_new_model: bool,
    pub tolerates: bool,
    pub is_anywhere: bool,
    /// The depth of the domain that each pair of replicas must share.
    pub pairs: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub roles: Vec<Crew>,
    pub required: usize,
    pub preferred: usize,
    pub min_tasks: u32,
    /// If set, tasks are named, and those of equal index in the first two roles share a domain of this depth.
    pub crosswise: Option<usize>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Submit(Job),
    Finish(usize),
    FailTask(usize, usize),
    /// Adds a node, or changes all of it but its size and place.
    PutNode(usize, Machine),
    RemoveNode(usize),
}

fn sometimes() -> impl Strategy<Value = bool> {
    proptest::bool::weighted(0.15)
}

pub fn machine() -> impl Strategy<Value = Machine> {
    let path = (0..2_u8, 0..3_u8, select(&[2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 0]))
        .prop_map(|(ib, rack, depth)| [ib, rack][..depth].to_vec());
    (
        2..12_u32,
        select(&[0, 1, 2, 2, 4]),
        path,
        proptest::bool::weighted(0.7),
        sometimes(),
        proptest::bool::weighted(0.05),
    )
        .prop_map(|(cpu, gpus, path, is_new_model, is_tainted, is_cordoned)| Machine {
            cpu,
            gpus,
            path,
            is_new_model,
            is_tainted,
            is_cordoned,
        })
}

fn crew(most_units: u32) -> impl Strategy<Value = Crew> {
    let size = (
        1..=most_units,
        select(&[0, 0, 0, 1, 3]),
        select(&[None, None, None, None, None, Some(1), Some(2), Some(2)]),
    );
    (size, 1..6_u32, select(&[0, 0, 0, 300, 400, 700, 1000, 2000]), sometimes(), any::<bool>(), sometimes())
        .prop_map(|((units, spare, pairs), cpu, gpu_thousandths, wants_new_model, tolerates, is_anywhere)| {
            let (units, size) = if pairs.is_some() { (units.div_ceil(2), 2) } else { (units, 1) };
            let (replicas, min) = (units * size, units.saturating_sub(spare) * size);
            Crew { replicas, min, cpu, gpu_thousandths, wants_new_model, tolerates, is_anywhere, pairs }
        })
}

pub fn job() -> impl Strategy<Value = Job> {
    let roles = prop_oneof![
        proptest::collection::vec(crew(6), 1),
        proptest::collection::vec(crew(4), 2),
        proptest::collection::vec(crew(2), 3..=4)
    ];
    let topology = select(&[(0, 0), (1, 0), (2, 0), (0, 1), (0, 2), (1, 2)]);
    (roles, topology, select(&[0, 0, 0, 3, 5]), select(&[None, None, None, None, Some(1), Some(2)])).prop_map(
        |(mut roles, (required, preferred), min_tasks, crosswise)| {
            let crosswise = crosswise.filter(|_| roles.len() > 1);
            for role in roles.iter_mut().filter(|_| crosswise.is_some()) {
                (role.pairs, role.is_anywhere) = (None, false);
            }
            let min_tasks = roles.iter().map(|role| role.replicas).sum::<u32>().min(min_tasks);
            Job { roles, required, preferred, min_tasks, crosswise }
        },
    )
}

pub fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => job().prop_map(Step::Submit),
        3 => (0..16_usize).prop_map(Step::Finish),
        1 => (0..16_usize, 0..8_usize).prop_map(|(gang, task)| Step::FailTask(gang, task)),
        2 => (0..NODES, machine()).prop_map(|(at, machine)| Step::PutNode(at, machine)),
        1 => (0..NODES).prop_map(Step::RemoveNode),
    ]
}

impl Machine {
    pub fn node(&self, at: usize) -> Node {
        let node = Node::new(at.to_string())
            .resource("cpu", self.cpu)
            .resource("gpu", self.gpus)
            .cordoned(self.is_cordoned);
        let node = LEVELS
            .iter()
            .zip(&self.path)
            .fold(node, |node, (level, value)| node.label(*level, value.to_string()));
        let node = node.label("model", if self.is_new_model { "new" } else { "old" });
        if self.is_tainted { node.taint("spot:NoSchedule") } else { node }
    }

    pub fn accepts(&self, role: &Crew) -> bool {
        !self.is_cordoned
            && (self.is_new_model || !role.wants_new_model)
            && (role.tolerates || !self.is_tainted)
    }
}

impl Job {
    /// The subgroup of a task, and the depth of the domain that it must stay in.
    pub fn subgroup(&self, role: usize, index: u32) -> Option<((usize, u32), usize)> {
        match self.crosswise {
            Some(depth) => (role < 2 && index < self.roles[0].replicas.min(self.roles[1].replicas))
                .then_some(((0, index), depth)),
            None => self.roles[role].pairs.map(|depth| ((role, index / 2), depth)),
        }
    }

    pub fn gang(&self, name: usize) -> Gang {
        let level = |depth: usize| depth.checked_sub(1).map(|at| LEVELS[at]);
        let pair = |depth| level(depth).into_iter().fold(Subgroup::of(2), Subgroup::within);
        let mut gang = Gang::new(name.to_string()).min_tasks(self.min_tasks);
        gang = level(self.required).into_iter().fold(gang, Gang::within);
        gang = level(self.preferred).into_iter().fold(gang, Gang::prefer);
        for (at, crew) in self.roles.iter().enumerate() {
            let gpu = Quantity::from_thousandths(crew.gpu_thousandths.into()).unwrap();
            let needs = Needs::new().request("cpu", crew.cpu).request("gpu", gpu);
            let needs = if crew.wants_new_model { needs.select("model", "new") } else { needs };
            let needs = if crew.tolerates { needs.tolerate("spot") } else { needs };
            let task = |index| {
                let task = Task::new(format!("{at}.{index}"));
                self.subgroup(at, index)
                    .into_iter()
                    .fold(task, |task, (_, depth)| task.subgroup(index.to_string(), pair(depth)))
            };
            let role = match self.crosswise {
                Some(_) => Role::of_tasks(at.to_string(), (0..crew.replicas).map(task)),
                None => crew
                    .pairs
                    .map(pair)
                    .into_iter()
                    .fold(Role::new(at.to_string()).replicas(crew.replicas), Role::subgroups),
            };
            gang = gang.role(role.needs(needs).min(crew.min).anywhere(crew.is_anywhere));
        }
        gang
    }
}
