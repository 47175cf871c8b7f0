//! What the queues hear of their gangs.

use foldhash::HashMap;
use posse_model::config::PoolId;
use posse_model::spec::TaskKey;
use posse_model::{Name, Total};
use posse_plugin::host::{GangFacts, TaskFacts};
use posse_plugin::{QueuedGang, QueuedTask};
use slotmap::SecondaryMap;

use super::outbox::GangList;
use super::{GangRecord, Gangs, Setup, TaskPhase, TaskState};
use crate::ids::GangId;
use crate::queue::{Orders, QueueEntry, QueueLog};
use crate::quota::{Accounts, Amounts};

#[derive(Default)]
pub(crate) struct QueueNews {
    /// Gangs that their queue has to hear of, as they then are, before the next placement.
    pub(crate) changed: GangList,
    /// The gangs that their queue knows of.
    known: SecondaryMap<GangId, ()>,
    ended: Vec<(Name, QueueEntry)>,
    /// Queues that have other orders than before, or are no longer leaves.
    pub(super) reordered: Vec<Name>,
}

impl QueueNews {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.changed.is_empty() && self.ended.is_empty() && self.reordered.is_empty()
    }

    /// A queue whose orders have no state is not told of a placement, which saves a message for each.
    pub(super) fn note_placed(&mut self, gang: &GangRecord, setup: &Setup) {
        if setup.is_followed(gang) {
            self.changed.add(gang.id);
        } else if gang.is_waiting() {
            self.known.insert(gang.id, ());
        } else {
            self.known.remove(gang.id);
        }
    }

    pub(super) fn note_ended(&mut self, gang: &GangRecord) {
        if self.known.remove(gang.id).is_some() {
            self.ended.push((gang.spec.info.queue().clone(), QueueEntry::Gone(gang.id, gang.sequence)));
        }
    }

    /// The news since the last call, for each queue that has any.
    pub(super) fn take(&mut self, gangs: &Gangs, setup: &Setup, accounts: &Accounts) -> Vec<QueueLog> {
        let (mut logs, mut places) = (Vec::new(), HashMap::default());
        let mut log_of = |logs: &mut Vec<QueueLog>, queue: &Name| {
            *places.entry(queue.clone()).or_insert_with(|| {
                let orders = setup.leaves.get(queue).cloned();
                let is_last = orders.is_none();
                logs.push(QueueLog {
                    is_last,
                    orders: Some(orders.unwrap_or_default()),
                    ..QueueLog::empty(queue.clone())
                });
                logs.len() - 1
            })
        };
        self.reordered.drain(..).for_each(|queue| _ = log_of(&mut logs, &queue));
        for (queue, entry) in self.ended.drain(..) {
            let at = log_of(&mut logs, &queue);
            logs[at].entries.push(entry);
        }
        for gang in self.changed.drain().filter_map(|id| gangs.get(id)).filter(|gang| !gang.has_ended()) {
            let at = log_of(&mut logs, gang.spec.info.queue());
            let QueueLog { orders: Some(orders), entries, .. } = &mut logs[at] else { continue };
            if orders.has_state || gang.is_waiting() {
                self.known.insert(gang.id, ());
                entries.push(QueueEntry::Live(gang.id, describe(accounts, gang, orders)));
            } else if self.known.remove(gang.id).is_some() {
                entries.push(QueueEntry::Gone(gang.id, gang.sequence));
            }
        }
        logs
    }
}

fn describe(accounts: &Accounts, gang: &GangRecord, orders: &Orders) -> QueuedGang {
    let mut facts = GangFacts {
        spec: gang.spec.clone(),
        awaits_tasks: gang.lacks_tasks() && !gang.awaits_admission(),
        number: gang.sequence,
        arrived: gang.arrived,
        started: None,
        running: gang.running_count(),
        allocations: gang.allocations,
        is_waiting: gang.is_waiting(),
        is_below_minimum: gang.is_below_minimum(),
        usage: Vec::new(),
        dominant_share: 0.0,
        tasks: tasks(gang, orders),
    };
    if gang.is_running() {
        let (dimensions, mut usage) = (&accounts.dimensions, Amounts::default());
        if dimensions.has_named_devices() {
            gang.running().for_each(|task| dimensions.charge(&mut usage, task.uses(), 1, &[PoolId::NONE]));
        } else {
            for (_, needs, tasks) in gang.lots(|phase| phase == TaskPhase::Running) {
                dimensions.charge(&mut usage, needs.requests(), tasks, &[PoolId::NONE]);
            }
        }
        for (dimension, amount) in usage.known() {
            let name = dimensions.name(dimension).cloned().unwrap_or_default();
            facts.usage.push((name, Total::from_thousandths(amount.unsigned_abs())));
            let share = amount as f64 / accounts.total(dimension).max(amount) as f64;
            facts.dominant_share = facts.dominant_share.max(share);
        }
        facts.started = gang.started();
    }
    facts.into()
}

/// Orders with no state are asked only where there is a choice, and about one replica for a role.
fn tasks(gang: &GangRecord, orders: &Orders) -> Vec<QueuedTask> {
    let spec = &gang.spec;
    let has_choice = || {
        let is_one_role_of_replicas = matches!(&spec.roles[..], [role] if role.named.is_none());
        !is_one_role_of_replicas && spec.tasks() - gang.present() > gang.shortfall().1
    };
    let mut tasks = Vec::new();
    if !(orders.follows_tasks || (orders.ranks_tasks && has_choice())) {
        return tasks;
    }
    for (role, at) in spec.roles.iter().zip(0..) {
        let mut add = |index, stands_for_role: bool| {
            let key = TaskKey { role: at, index };
            let node = gang.running_at(key).map(|task| task.node().clone()).filter(|_| !stands_for_role);
            let is_waiting = stands_for_role || matches!(gang.task_state(key), TaskState::Pending);
            tasks.push(TaskFacts { key, info: spec.task(key), node, is_waiting }.into());
        };
        match &role.named {
            Some(named) => named.iter().for_each(|(index, _)| add(index, false)),
            None if orders.follows_tasks => (0..role.tasks()).for_each(|index| add(index, false)),
            None => (0..role.tasks().min(1)).for_each(|index| add(index, true)),
        }
    }
    tasks
}
