//! What the queues hear of their gangs.

use foldhash::HashMap;
use posse_model::config::PoolId;
use posse_model::spec::TaskKey;
use posse_model::{Name, Total};
use posse_plugin::host::{GangFacts, TaskFacts};
use posse_plugin::{QueuedGang, QueuedTask};

use super::Record;
use super::gang::{GangRecord, TaskPhase, TaskState};
use crate::ids::GangId;
use crate::queue::{Orders, QueueEntry, QueueLog};
use crate::quota::Amounts;

impl Record {
    /// Has the gang's queue hear of it as it then is, before the next placement.
    pub(crate) fn tell_queue(&mut self, id: GangId) {
        if !std::mem::replace(&mut self.gangs[id].is_touched, true) {
            self.touched.push(id);
        }
    }

    /// Whether an order of the gang's queue has to hear of every change.
    #[inline]
    pub(crate) fn is_followed(&self, id: GangId) -> bool {
        self.leaves.get(self.gangs[id].spec.info.queue()).is_some_and(|orders| orders.has_state)
    }

    pub(crate) fn has_followed_queues(&self) -> bool {
        self.leaves.values().any(|orders| orders.has_state)
    }

    /// Has the waiting gangs of every queue with this order ranked again.
    pub(super) fn rerank(&mut self, plugin: &str) {
        let is_ordered = |entry: &GangRecord| {
            self.leaves.get(entry.spec.info.queue()).is_some_and(|orders| orders.has(plugin))
        };
        if self.leaves.values().any(|orders| orders.has(plugin)) {
            let gangs = self.gangs.iter().filter(|(_, entry)| entry.is_waiting() && is_ordered(entry));
            gangs.map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.tell_queue(id));
        }
    }

    /// Whether a queue has news waiting.
    #[inline]
    pub fn has_queue_log(&self) -> bool {
        !(self.touched.is_empty() && self.gone.is_empty() && self.reordered.is_empty())
    }

    /// The news since the last call, for each queue that has any.
    pub fn take_queue_logs(&mut self) -> Vec<QueueLog> {
        let (mut logs, mut places) = (Vec::new(), HashMap::default());
        let mut log_of = |logs: &mut Vec<QueueLog>, queue: &Name| {
            *places.entry(queue.clone()).or_insert_with(|| {
                let orders = self.leaves.get(queue).cloned();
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
        for (queue, entry) in self.gone.drain(..) {
            let at = log_of(&mut logs, &queue);
            logs[at].entries.push(entry);
        }
        for id in std::mem::take(&mut self.touched) {
            let Some(entry) = self.gangs.get_mut(id).filter(|entry| entry.ended.is_none()) else { continue };
            let at = log_of(&mut logs, entry.spec.info.queue());
            let QueueLog { orders: Some(orders), entries, .. } = &mut logs[at] else { continue };
            let is_of_concern = orders.has_state || entry.is_waiting();
            entry.is_touched = false;
            if std::mem::replace(&mut entry.is_queued, is_of_concern) && !is_of_concern {
                entries.push(QueueEntry::Gone(id, entry.sequence));
            } else if is_of_concern {
                entries.push(QueueEntry::Live(id, self.describe(&self.gangs[id], orders)));
            }
        }
        logs
    }

    fn describe(&self, entry: &GangRecord, orders: &Orders) -> QueuedGang {
        let mut facts = GangFacts {
            spec: entry.spec.clone(),
            awaits_tasks: entry.lacks_tasks() && !entry.awaits_admission(),
            number: entry.sequence,
            arrived: entry.arrived,
            started: None,
            running: entry.running_count(),
            allocations: entry.allocations,
            is_waiting: entry.is_waiting(),
            is_below_minimum: entry.is_below_minimum(),
            usage: Vec::new(),
            dominant_share: 0.0,
            tasks: tasks(entry, orders),
        };
        if entry.is_running() {
            let (dimensions, mut usage) = (&self.accounts.dimensions, Amounts::default());
            for (_, needs, tasks) in entry.lots(|phase| phase == TaskPhase::Running) {
                dimensions.charge(&mut usage, needs.requests(), tasks, &[PoolId::NONE]);
            }
            for (dimension, amount) in usage.known() {
                let name = dimensions.name(dimension).cloned().unwrap_or_default();
                facts.usage.push((name, Total::from_thousandths(amount.unsigned_abs())));
                let share = amount as f64 / self.accounts.total(dimension).max(amount) as f64;
                facts.dominant_share = facts.dominant_share.max(share);
            }
            facts.started = entry.started();
        }
        facts.into()
    }
}

/// Orders with no state are asked only where there is a choice, and about one replica for a role.
fn tasks(entry: &GangRecord, orders: &Orders) -> Vec<QueuedTask> {
    let spec = &entry.spec;
    let has_choice = || {
        let is_one_role_of_replicas = matches!(&spec.roles[..], [role] if role.named.is_none());
        !is_one_role_of_replicas && spec.tasks() - entry.present() > entry.shortfall().1
    };
    let mut tasks = Vec::new();
    if !(orders.follows_tasks || (orders.ranks_tasks && has_choice())) {
        return tasks;
    }
    for (role, at) in spec.roles.iter().zip(0..) {
        let mut add = |index, stands_for_role: bool| {
            let key = TaskKey { role: at, index };
            let node = entry.running_at(key).map(|task| task.node().clone()).filter(|_| !stands_for_role);
            let is_waiting = stands_for_role || matches!(entry.task_state(key), TaskState::Pending);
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
