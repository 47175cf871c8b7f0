use posse::{Name, QueueResource, QueueStatus, Total};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amounts, word};

/// A queue's figures. A resource that is left out of a table is 0, or for `capability`, unlimited.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    /// The queue above it, unless that is the root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Name>,
    /// Whether it takes new gangs.
    pub state: String,
    /// The gangs that have tasks on nodes, or hold quota.
    pub running: u32,
    /// The other gangs that have not ended.
    pub waiting: u32,
    /// What its tasks use.
    pub allocated: Amounts,
    /// What its gangs want and do not have.
    pub backlog: Amounts,
    /// As configured.
    pub capability: Amounts,
    /// Its fair share now.
    pub deserved: Amounts,
    /// As configured.
    pub guarantee: Amounts,
    /// The most that it could use now.
    pub real_capacity: Amounts,
}

impl Queue {
    /// The figures of a status.
    pub fn of(queue: &QueueStatus) -> Self {
        let stated = |figure: &dyn Fn(&QueueResource) -> Option<Total>| -> Amounts {
            queue
                .resources
                .iter()
                .filter_map(|(name, of)| Some((name.clone(), figure(of)?.to_string())))
                .collect()
        };
        let table = |figure: fn(&QueueResource) -> Total| {
            stated(&|of| Some(figure(of)).filter(|amount| *amount > Total::default()))
        };
        Self {
            parent: queue.parent.clone(),
            state: word(queue.state),
            running: queue.running,
            waiting: queue.waiting,
            allocated: table(|of| of.usage),
            backlog: table(|of| of.backlog),
            capability: stated(&|of| of.capability),
            deserved: table(|of| of.deserved),
            guarantee: table(|of| of.guarantee),
            real_capacity: table(|of| of.real_capacity),
        }
    }
}

/// A queue in a list, where each is followed by those below it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NamedQueue {
    /// Its name.
    pub name: Name,
    /// How many queues are above it.
    pub depth: usize,
    /// Its weight among its siblings.
    pub weight: u32,
    /// Its quotas that cannot do what they seem to be meant for.
    pub warnings: Vec<String>,
    /// Its figures.
    #[serde(flatten)]
    pub figures: Queue,
}

impl NamedQueue {
    /// A status, at a depth in the tree.
    pub fn of(queue: &QueueStatus, depth: usize) -> Self {
        let warnings = queue.warnings.iter().map(ToString::to_string).collect();
        Self { name: queue.name.clone(), depth, weight: queue.weight, warnings, figures: Queue::of(queue) }
    }
}
