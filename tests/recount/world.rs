//! Small random queue trees, clusters and histories.

use posse::{Gang, Limit, Node, Queue, QueueState, Role};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;

pub const NODES: usize = 4;
pub const QUEUES: usize = 6;
pub const MODELS: [&str; 3] = ["h100", "a100", "other"];
/// The last model has no pool.
pub const RESOURCES: [&str; 6] = ["cpu", "gpu", "h100/cpu", "h100/gpu", "a100/cpu", "a100/gpu"];

/// Thousandths by resource.
pub type Amounts = [i128; RESOURCES.len()];

#[derive(Clone, Debug)]
pub struct Team {
    pub parent: Option<usize>,
    pub weight: u32,
    pub priority: i32,
    /// Each is a resource and an amount.
    pub guarantee: Option<(usize, u32)>,
    pub deserved: Option<(usize, u32)>,
    pub capability: Option<(usize, u32)>,
    pub user_capability: Option<(usize, u32)>,
    pub max_running: Option<u32>,
    pub lend: bool,
    pub is_closed: bool,
}

impl Team {
    pub fn queue(&self) -> Queue {
        let state = if self.is_closed { QueueState::Closed } else { QueueState::Open };
        let queue = Queue::new().weight(self.weight).priority(self.priority).lend(self.lend).state(state);
        let queue = self.parent.iter().fold(queue, |queue, parent| queue.parent(format!("q{parent}")));
        let queue = self.guarantee.iter().fold(queue, |queue, (of, n)| queue.guarantee(RESOURCES[*of], *n));
        let queue = self.deserved.iter().fold(queue, |queue, (of, n)| queue.deserved(RESOURCES[*of], *n));
        let queue = self.capability.iter().fold(queue, |queue, (of, n)| queue.capability(RESOURCES[*of], *n));
        let limit = |(of, n): &(usize, u32)| Limit::new().capability(RESOURCES[*of], *n);
        let queue = self.user_capability.iter().fold(queue, |queue, cap| queue.user("*", limit(cap)));
        self.max_running.into_iter().fold(queue, Queue::max_running)
    }
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub cpu: u32,
    pub gpu: u32,
    pub model: usize,
    pub is_cordoned: bool,
}

impl Machine {
    pub fn node(&self, at: usize) -> Node {
        let node = Node::new(at.to_string()).resource("cpu", self.cpu).resource("gpu", self.gpu);
        node.label("model", MODELS[self.model]).cordoned(self.is_cordoned)
    }
}

#[derive(Clone, Debug)]
pub struct Part {
    pub replicas: u32,
    pub min: u32,
    pub cpu: u32,
    pub gpu: u32,
    pub model: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub queue: usize,
    pub user: Option<u8>,
    pub priority: i32,
    pub is_preemptible: bool,
    pub min_tasks: u32,
    pub parts: Vec<Part>,
}

impl Job {
    pub fn gang(&self, at: usize) -> Gang {
        let gang = Gang::new(at.to_string()).queue(format!("q{}", self.queue)).priority(self.priority);
        let gang = gang.preemptible(self.is_preemptible).min_tasks(self.min_tasks);
        let gang = self.user.iter().fold(gang, |gang, user| gang.user(user.to_string()));
        self.parts.iter().enumerate().fold(gang, |gang, (at, part)| {
            let role = Role::new(at.to_string()).replicas(part.replicas).min(part.min);
            let role = role.request("cpu", part.cpu).request("gpu", part.gpu);
            gang.role(part.model.iter().fold(role, |role, model| role.select("model", MODELS[*model])))
        })
    }
}

/// Numbers that stand for gangs are taken modulo how many there are.
#[derive(Clone, Debug)]
pub enum Step {
    Submit(Vec<Job>),
    Cancel(usize),
    FinishTask(usize),
    Resize(usize, u32),
    SetNode(usize, Option<Machine>),
    /// So many cpu of a node, or none.
    Foreign(usize, u32),
    SetQueue(usize, Option<Team>),
    Reload(Vec<Team>),
}

fn quota(chance: f64, amounts: std::ops::Range<u32>) -> impl Strategy<Value = Option<(usize, u32)>> {
    weighted(chance, (prop::sample::select(vec![0, 0, 1, 1, 3, 5]), amounts))
}

pub fn team() -> impl Strategy<Value = Team> {
    let quotas = (quota(0.3, 0..6), quota(0.15, 5..9), quota(0.3, 4..14), quota(0.15, 0..6));
    let flags = (any::<bool>(), prop::bool::weighted(0.04), prop::bool::weighted(0.1));
    (weighted(0.6, 0..2_usize), 1..5_u32, quotas, weighted(0.15, 0..4_u32), flags).prop_map(
        |(
            parent,
            weight,
            (guarantee, deserved, capability, user_capability),
            max_running,
            (lend, is_closed, is_first),
        )| {
            let priority = is_first.into();
            Team {
                parent,
                weight,
                priority,
                guarantee,
                deserved,
                capability,
                user_capability,
                max_running,
                lend,
                is_closed,
            }
        },
    )
}

/// Up to three deep. The first two queues are the only parents.
pub fn tree() -> impl Strategy<Value = Vec<Team>> {
    vec(team(), QUEUES).prop_map(|mut teams| {
        (teams[0].parent, teams[1].parent) = (None, teams[1].parent.filter(|parent| *parent == 0));
        teams
    })
}

pub fn machine() -> impl Strategy<Value = Machine> {
    (2..12_u32, 0..5_u32, 0..MODELS.len(), prop::bool::weighted(0.15))
        .prop_map(|(cpu, gpu, model, is_cordoned)| Machine { cpu, gpu, model, is_cordoned })
}

pub fn job() -> impl Strategy<Value = Job> {
    let part = (1..4_u32, 0..5_u32, 1..4_u32, 0..3_u32, weighted(0.3, 0..MODELS.len())).prop_map(
        |(replicas, min, cpu, gpu, model)| Part { replicas, min: min.min(replicas), cpu, gpu, model },
    );
    (2..QUEUES, weighted(0.6, 0..2_u8), 0..2, prop::bool::weighted(0.75), 0..4_u32, vec(part, 1..3)).prop_map(
        |(queue, user, priority, is_preemptible, min_tasks, parts)| Job {
            queue,
            user,
            priority,
            is_preemptible,
            min_tasks,
            parts,
        },
    )
}

pub fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => vec(job(), 1..4).prop_map(Step::Submit),
        3 => any::<usize>().prop_map(Step::Cancel),
        1 => any::<usize>().prop_map(Step::FinishTask),
        1 => (any::<usize>(), 1..5_u32).prop_map(|(gang, replicas)| Step::Resize(gang, replicas)),
        3 => (0..NODES, weighted(0.8, machine())).prop_map(|(at, machine)| Step::SetNode(at, machine)),
        1 => (0..NODES, 0..4_u32).prop_map(|(at, cpu)| Step::Foreign(at, cpu)),
        2 => (0..QUEUES, weighted(0.85, team())).prop_map(|(at, team)| Step::SetQueue(at, team)),
        1 => tree().prop_map(Step::Reload),
    ]
}
