//! Gives gang orders, task orders and plain key functions one form for the queues to call.

use std::sync::{Arc, Mutex, PoisonError};

use posse_model::{Cause, TaskInfo, Time};

use super::{
    Contender, GangOrder, OrderContext, QueueOrder, QueueRank, QueuedGang, QueuedTask, Rank, TaskOrder,
};
use crate::shield::{Shielded, shield};
use crate::{Context, PluginResult};

/// What one order says of a waiting gang.
pub enum Ranking {
    /// The parts of a [`Rank`].
    #[expect(missing_docs, reason = "one field for each method of `Rank`")]
    Gang { key: i64, hold: Option<Cause>, blocks: bool, until: Option<Time> },
    /// A key for each of its waiting tasks.
    Tasks(Vec<i64>),
}

/// A gang order or a task order.
pub trait Order: Send {
    /// Tells of a gang that came, changed or went.
    fn tell(
        &mut self,
        cx: &mut OrderContext<'_>,
        before: Option<&QueuedGang>,
        after: Option<&QueuedGang>,
    ) -> PluginResult;

    /// Asks about a waiting gang.
    fn rank(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Ranking>;
}

type Make = dyn Fn() -> Box<dyn Order> + Send + Sync;

/// Makes each queue's copy of an order. Two are equal if they come from one instance of a plugin.
#[derive(Clone)]
pub struct Maker {
    make: Arc<Shielded<Box<Make>>>,
    /// Whether it has to hear of every change. Otherwise its keys follow from what never changes.
    pub has_state: bool,
    /// See [`GangOrder::holds_gangs_back`].
    pub holds_gangs_back: bool,
}

/// The orders of one plugin that queues call.
#[derive(Clone, Default)]
pub struct Makers {
    /// For gangs.
    pub gangs: Option<Maker>,
    /// For a gang's tasks.
    pub tasks: Option<Maker>,
}

impl Maker {
    pub(crate) fn of_gangs(order: impl GangOrder + Clone, has_state: bool) -> Self {
        Self {
            holds_gangs_back: has_state && order.holds_gangs_back(),
            ..Self::new(OfGangs(order), has_state)
        }
    }

    pub(crate) fn of_tasks(order: impl TaskOrder + Clone, has_state: bool) -> Self {
        Self::new(OfTasks(order), has_state)
    }

    fn new(order: impl Order + Clone + 'static, has_state: bool) -> Self {
        let order = Mutex::new(order);
        let make =
            move || Box::new(order.lock().unwrap_or_else(PoisonError::into_inner).clone()) as Box<dyn Order>;
        Self { make: Arc::new(Shielded::new(Box::new(make))), has_state, holds_gangs_back: false }
    }

    /// Equal for equal makers, for as long as one of them lives.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.make).addr()
    }

    /// A fresh copy.
    pub fn make(&self) -> Result<Shielded<Box<dyn Order>>, String> {
        shield(|| Ok(Shielded::new((self.make)())))
    }
}

impl PartialEq for Maker {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

#[derive(Clone)]
struct OfGangs<O>(O);

impl<O: GangOrder> Order for OfGangs<O> {
    fn tell(
        &mut self,
        cx: &mut OrderContext<'_>,
        before: Option<&QueuedGang>,
        after: Option<&QueuedGang>,
    ) -> PluginResult {
        match (before, after) {
            (None, Some(gang)) => self.0.add(cx, gang),
            (Some(_), Some(gang)) => self.0.update(cx, gang),
            (Some(gang), None) => self.0.remove(cx, gang),
            (None, None) => Ok(()),
        }
    }

    fn rank(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Ranking> {
        let Rank { key, hold, blocks, until } = self.0.rank(cx, gang)?;
        Ok(Ranking::Gang { key, hold, blocks, until })
    }
}

#[derive(Clone)]
struct OfTasks<O>(O);

impl<O: TaskOrder> Order for OfTasks<O> {
    fn tell(
        &mut self,
        cx: &mut OrderContext<'_>,
        before: Option<&QueuedGang>,
        after: Option<&QueuedGang>,
    ) -> PluginResult {
        let [before, after] = [before, after].map(|gang| gang.map_or(&[][..], |gang| &gang.0.tasks));
        // A named task may take the index of one that has left.
        let find = |among: &[QueuedTask], task: &QueuedTask| {
            let at = among.binary_search_by_key(&task.0.key, |other| other.0.key).ok();
            at.filter(|at| among[*at].0.info == task.0.info)
        };
        for task in before.iter().filter(|task| find(after, task).is_none()) {
            self.0.remove(cx, task)?;
        }
        after.iter().try_for_each(|task| match find(before, task).map(|at| &before[at]) {
            None => self.0.add(cx, task),
            Some(old) if (old.node(), old.is_waiting()) == (task.node(), task.is_waiting()) => Ok(()),
            Some(_) => self.0.update(cx, task),
        })
    }

    fn rank(&mut self, cx: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Ranking> {
        let waiting = gang.0.tasks.iter().filter(|task| task.is_waiting());
        waiting.map(|task| self.0.key(cx, task)).collect::<PluginResult<_>>().map(Ranking::Tasks)
    }
}

/// An order that is only a function.
#[derive(Clone)]
pub(crate) struct Keyed<F>(pub(crate) F);

impl<F: Fn(&QueuedGang) -> i64 + Send + 'static> GangOrder for Keyed<F> {
    fn rank(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank> {
        Ok(Rank::new(self.0(gang)))
    }
}

impl<F: Fn(&TaskInfo) -> i64 + Send + 'static> TaskOrder for Keyed<F> {
    fn key(&mut self, _: &mut OrderContext<'_>, task: &QueuedTask) -> PluginResult<i64> {
        Ok(self.0(task))
    }
}

impl<F: Fn(&Contender<'_>) -> f64 + Send + 'static> QueueOrder for Keyed<F> {
    fn rank(&mut self, _: &Context<'_>, contender: &Contender<'_>) -> PluginResult<QueueRank> {
        Ok(QueueRank::new(self.0(contender)))
    }
}
