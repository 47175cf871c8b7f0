use std::cell::RefCell;

use futures_util::future::LocalBoxFuture;
use posse_model::{Cause, TaskInfo};

use crate::host::{Local, Remote, Turns};
use crate::order::{Keyed, Maker, Makers};
use crate::scope::Scope;
use crate::shield::Shielded;
use crate::{
    Ask, AsyncFilter, Candidates, Confirm, Contender, Context, Depends, Filter, GangOrder, GroupFilter,
    GroupScore, Key, Ledger, NodeScore, PluginResult, PreFilter, Proposal, QueueOrder, QueuedGang, TaskOrder,
    Verdict, Verdicts, VictimGuard,
};

/// The jobs that one plugin does. A factory in the [`Registry`](crate::Registry) returns it.
#[derive(Default)]
#[must_use]
pub struct Plugin {
    pub(crate) remote: Remote,
    pub(crate) local: Shielded<Local>,
    pub(crate) scope: Shielded<Scope>,
    pub(crate) orders: Makers,
    pub(crate) turns: Turns,
    pub(crate) scores_in_filter: bool,
    /// Whether it has an async job, which may call something outside the process.
    pub(crate) may_wait: bool,
    pub(crate) is_self_contained: bool,
}

impl Plugin {
    /// A plugin with no job yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes it a pre-filter.
    pub fn pre_filter(mut self, pre_filter: impl PreFilter) -> Self {
        self.remote.pre_filter = Some(Shielded::new(Box::new(PreFiltering(pre_filter))));
        Self { may_wait: true, ..self }
    }

    /// Makes it a filter.
    pub fn filter(self, filter: impl Filter) -> Self {
        Self { may_wait: self.may_wait, ..self.async_filter(Blocking(RefCell::new(filter))) }
    }

    /// Makes it a filter that may wait.
    pub fn async_filter(mut self, filter: impl AsyncFilter) -> Self {
        self.remote.filter = Some(Shielded::new(Box::new(Filtering(filter))));
        Self { may_wait: true, ..self }
    }

    /// Has its filter asked only about the nodes that passed the other filters and are large enough for the task.
    ///
    /// It is for a filter that is costly for each node. The gang waits for two answers in a row, in place of one.
    pub fn second_stage(mut self) -> Self {
        self.scope.is_second_stage = true;
        self
    }

    /// Lets it confirm placements.
    pub fn confirm(mut self, confirm: impl Confirm) -> Self {
        self.remote.confirm = Some(Shielded::new(Box::new(Confirming(confirm))));
        Self { may_wait: true, ..self }
    }

    /// Gives it a ledger.
    pub fn ledger(mut self, ledger: impl Ledger) -> Self {
        self.local.ledger = Some(Box::new(ledger));
        self
    }

    /// Lets it refuse victims.
    pub fn victim_guard(mut self, guard: impl VictimGuard) -> Self {
        self.local.victim_guard = Some(Box::new(guard));
        self
    }

    /// Lets it refuse domains.
    pub fn group_filter(mut self, filter: impl GroupFilter) -> Self {
        self.local.group_filter = Some(Box::new(filter));
        self
    }

    /// Lets it rank nodes.
    pub fn node_score(mut self, score: impl NodeScore) -> Self {
        self.local.node_score = Some(Box::new(score));
        self
    }

    /// Lets its filter rank nodes, by [`Verdicts::set_score`]. It is for scores that take I/O. They are cached with the verdicts.
    pub fn scores_in_filter(self) -> Self {
        Self { scores_in_filter: true, ..self }
    }

    /// Lets it rank groups.
    pub fn group_score(mut self, score: impl GroupScore) -> Self {
        self.local.group_score = Some(Box::new(score));
        self
    }

    /// Lets it order gangs. Each queue gets a clone.
    pub fn gang_order(mut self, order: impl GangOrder + Clone) -> Self {
        self.orders.gangs = Some(Maker::of_gangs(order, true));
        self
    }

    /// Lets it order gangs by a function. The lower key goes first. It is not asked again after a placement.
    pub fn gang_key(mut self, key: impl Fn(&QueuedGang) -> i64 + Clone + Send + 'static) -> Self {
        self.orders.gangs = Some(Maker::of_gangs(Keyed(key), false));
        self
    }

    /// Lets it order a gang's tasks. Each queue gets a clone.
    pub fn task_order(mut self, order: impl TaskOrder + Clone) -> Self {
        self.orders.tasks = Some(Maker::of_tasks(order, true));
        self
    }

    /// Lets it order a gang's tasks by a function of the task. One replica may be asked about for its whole role.
    pub fn task_key(mut self, key: impl Fn(&TaskInfo) -> i64 + Clone + Send + 'static) -> Self {
        self.orders.tasks = Some(Maker::of_tasks(Keyed(key), false));
        self
    }

    /// Lets it order queues.
    pub fn queue_order(mut self, order: impl QueueOrder) -> Self {
        self.turns = Turns { has_state: true, orders_users: order.orders_users() };
        self.local.queue_order = Some(Box::new(order));
        self
    }

    /// Lets it order queues by a function of their shares. The lower key goes first.
    pub fn queue_key(self, key: impl Fn(&Contender<'_>) -> f64 + Send + 'static) -> Self {
        Self { turns: Turns::default(), ..self.queue_order(Keyed(key)) }
    }

    /// Limits the plugin to some tasks. Other tasks never wait for it, even when it is broken.
    pub fn only(mut self, applies: impl Fn(&TaskInfo) -> bool + Send + 'static) -> Self {
        self.scope.applies = Some(Box::new(applies));
        self
    }

    /// Says which parts of a task the answers depend on.
    ///
    /// The default is the queue, the gang's annotations and the task's [`Needs`](posse_model::Needs). A plugin
    /// that reads anything else, such as a name or the priority, must add it. A smaller key means fewer calls.
    pub fn key(mut self, write: impl Fn(&TaskInfo, &mut Key) + Send + 'static) -> Self {
        self.scope.key = Some(Box::new(write));
        self
    }

    /// Says that it calls nothing outside the process, and that two instances share nothing which either changes.
    ///
    /// A forecast makes its plugins anew. It leaves out one with a ledger, an async job or [`Depends::Outside`], unless
    /// that says this. The verdicts that such a plugin has given stand, and the nodes that it has not judged pass.
    pub fn self_contained(self) -> Self {
        Self { is_self_contained: true, ..self }
    }

    /// Says what else the answers depend on; by default, only the node.
    pub fn depends_on(mut self, depends: Depends) -> Self {
        self.scope.depends = depends;
        self
    }
}

impl std::fmt::Debug for Plugin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Plugin").finish_non_exhaustive()
    }
}

/// The object-safe form of the jobs that run in the actor: each turns a question into verdicts.
pub(crate) trait Judge<Q> {
    fn judge<'a>(
        &'a self,
        cx: &'a Context<'a>,
        question: &'a Q,
        verdicts: &'a mut Verdicts,
    ) -> LocalBoxFuture<'a, PluginResult>;
}

struct Blocking<F>(RefCell<F>);

impl<F: Filter> AsyncFilter for Blocking<F> {
    async fn filter(&self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        self.0.borrow_mut().filter(cx, ask, verdicts)
    }
}

struct Filtering<F>(F);

impl<F: AsyncFilter> Judge<Ask> for Filtering<F> {
    fn judge<'a>(
        &'a self,
        cx: &'a Context<'a>,
        ask: &'a Ask,
        verdicts: &'a mut Verdicts,
    ) -> LocalBoxFuture<'a, PluginResult> {
        Box::pin(self.0.filter(cx, ask, verdicts))
    }
}

struct PreFiltering<F>(F);

impl<F: PreFilter> Judge<Ask> for PreFiltering<F> {
    fn judge<'a>(
        &'a self,
        cx: &'a Context<'a>,
        ask: &'a Ask,
        verdicts: &'a mut Verdicts,
    ) -> LocalBoxFuture<'a, PluginResult> {
        Box::pin(async move {
            match self.0.candidates(cx, &ask.task).await? {
                Candidates::All => {}
                Candidates::These(nodes) => verdicts
                    .set_all(&ask.nodes.without(&nodes), Verdict::Never(Cause::new("not a candidate"))),
                Candidates::None(cause) => verdicts.set_all(&ask.nodes, Verdict::Never(cause)),
            }
            Ok(())
        })
    }
}

struct Confirming<F>(F);

impl<F: Confirm> Judge<Proposal> for Confirming<F> {
    fn judge<'a>(
        &'a self,
        cx: &'a Context<'a>,
        proposal: &'a Proposal,
        verdicts: &'a mut Verdicts,
    ) -> LocalBoxFuture<'a, PluginResult> {
        Box::pin(self.0.confirm(cx, proposal, verdicts))
    }
}
