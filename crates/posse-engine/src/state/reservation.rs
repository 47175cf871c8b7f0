//! The room that a gang counts on for later, and what that leaves to others.

use foldhash::HashMap;
use posse_model::cluster::{Footprint, NodeRoom, PlacedTask, Seat, Store};
use posse_model::{NodeId, Time};

use crate::ids::GangId;
use crate::plugins::PluginSet;
use crate::quota::{Amounts, Payer};

pub(crate) struct Reservation {
    /// `None` if it waits for a gang that has no estimate, or has overrun it.
    pub(crate) start: Option<Time>,
    /// What its gang will cost.
    pub(crate) cost: Amounts,
    /// What each node that it counts on will have free at the start.
    pub(crate) future: HashMap<NodeId, NodeRoom>,
    /// Set if any of those nodes will do. Otherwise its tasks are taken out of `future` where they are to go.
    pub(crate) slack: Option<Slack>,
    /// Set if the gang has limits to keep to.
    pub(crate) quota: Option<FutureQuota>,
    /// Set if ledgers have a say on the gang.
    pub(crate) ledgers: Option<FutureLedgers>,
}

/// What the ledgers have to take at the start, and who will have gone by then.
pub(crate) struct FutureLedgers {
    pub(crate) plugins: PluginSet,
    pub(crate) tasks: Vec<PlacedTask>,
    pub(crate) ending: Vec<GangId>,
}

/// For a gang of equal tasks: there will be room for so many more than it needs.
pub(crate) struct Slack {
    pub(crate) task: Footprint,
    pub(crate) tasks: i64,
}

/// Who pays for the gang, and what others will have given back by its start.
pub(crate) struct FutureQuota {
    pub(crate) payer: Payer,

    /// Who gives back how much, with how many running gangs.
    pub(crate) refunds: Vec<(Payer, Amounts, i32)>,
}

impl Reservation {
    /// One that was restored, and of which only the start is known yet.
    pub(super) fn to_work_out(start: Option<Time>) -> Self {
        Self {
            start,
            cost: Amounts::default(),
            future: HashMap::default(),
            slack: None,
            quota: None,
            ledgers: None,
        }
    }

    pub(crate) fn is_worked_out(&self) -> bool {
        !self.future.is_empty()
    }

    /// The nodes that the gang counts on, in order.
    pub(crate) fn nodes(&self) -> Vec<NodeId> {
        let counts = |free: &NodeRoom| self.slack.as_ref().is_none_or(|slack| free.slots(&slack.task) > 0);
        let mut nodes: Vec<NodeId> =
            self.future.iter().filter(|(_, free)| counts(free)).map(|(node, _)| *node).collect();
        nodes.sort_unstable();
        nodes
    }

    /// Whether the nodes would still hold the gang at its start, with these tasks there to stay.
    pub(crate) fn has_room_beside(&self, tasks: &[PlacedTask], store: &Store) -> bool {
        let (after, lost) = self.beside(tasks, store);
        match &self.slack {
            Some(slack) => lost <= slack.tasks,
            None => !after.values().any(NodeRoom::is_overdrawn),
        }
    }

    /// Counts these tasks as there to stay.
    pub(super) fn give_way_to(&mut self, tasks: &[PlacedTask], store: &Store) {
        let (after, lost) = self.beside(tasks, store);
        self.future.extend(after);
        if let Some(slack) = &mut self.slack {
            slack.tasks -= lost;
        }
    }

    /// The future of the nodes that these tasks are on, and how much slack that costs.
    fn beside(&self, tasks: &[PlacedTask], store: &Store) -> (HashMap<NodeId, NodeRoom>, i64) {
        let mut after: HashMap<NodeId, NodeRoom> = HashMap::default();
        for task in tasks {
            let node = Seat::of(task).node;
            if let Some(free) = self.future.get(&node) {
                let footprint = store.footprint(task.needs().requests());
                after.entry(node).or_insert_with(|| free.clone()).take(&footprint, task.devices());
            }
        }
        let lost = self.slack.as_ref().map_or(0, |Slack { task, .. }| {
            after.iter().map(|(node, free)| i64::from(self.future[node].slots(task) - free.slots(task))).sum()
        });
        (after, lost)
    }
}
