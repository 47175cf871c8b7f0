//! The engine's side of the plugin types. Plugins and hosts never see this.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use posse_model::cluster::{Cluster, PlacedTask, Store};
use posse_model::{Name, NodeSet, TaskInfo, Time, Total};

pub use crate::group::GroupFacts;
pub use crate::order::{ContenderFacts, GangFacts, Maker, Makers, Order, Ranking, TaskFacts};
pub use crate::registry::Factory;
pub use crate::scope::Scope;
pub use crate::shield::{Shielded, shield};
pub use crate::stand_in::StandIn;

use crate::plugin::Judge;
use crate::shield::describe_panic;
use crate::{
    Ask, Context, GroupFilter, GroupScore, Key, Ledger, NodeScore, OrderContext, Plugin, Proposal,
    QueueOrder, QueueRank, Registry, Share, Verdicts, VictimGuard, Waker,
};

/// The jobs that the allocator calls directly.
#[derive(Default)]
pub struct Local {
    /// See [`Ledger`].
    pub ledger: Option<Box<dyn Ledger>>,
    /// See [`VictimGuard`].
    pub victim_guard: Option<Box<dyn VictimGuard>>,
    /// See [`GroupFilter`].
    pub group_filter: Option<Box<dyn GroupFilter>>,
    /// See [`NodeScore`].
    pub node_score: Option<Box<dyn NodeScore>>,
    /// See [`GroupScore`].
    pub group_score: Option<Box<dyn GroupScore>>,
    /// See [`QueueOrder`].
    pub queue_order: Option<Box<dyn QueueOrder>>,
}

/// The jobs that stay in the plugin's actor.
#[derive(Default)]
pub struct Remote {
    pub(crate) pre_filter: Option<Shielded<Box<dyn Judge<Ask>>>>,
    pub(crate) filter: Option<Shielded<Box<dyn Judge<Ask>>>>,
    pub(crate) confirm: Option<Shielded<Box<dyn Judge<Proposal>>>>,
}

/// Which jobs a plugin does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "one flag for each trait of that name")]
pub struct Jobs {
    pub pre_filter: bool,
    pub filter: bool,
    pub confirm: bool,
    pub ledger: bool,
    pub victim_guard: bool,
    pub group_filter: bool,
    pub node_score: bool,
    pub group_score: bool,
    pub queue_order: Option<Turns>,
}

/// What a queue order needs of the allocator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turns {
    /// Whether it has to hear of every change.
    pub has_state: bool,
    /// See [`QueueOrder::orders_users`].
    pub orders_users: bool,
}

/// What a plugin's actor hands to the core actors once it has made the plugin.
pub struct Handover {
    /// Which jobs the plugin does.
    pub jobs: Jobs,
    /// For the allocator to call.
    pub local: Shielded<Local>,
    /// For the allocator to sort tasks into shapes.
    pub scope: Shielded<Scope>,
    /// For the queues.
    pub orders: Makers,
}

/// A question for a plugin's actor.
#[derive(Debug)]
pub enum Question {
    /// Which of these nodes are candidates?
    PreFilter(TaskInfo, NodeSet, Purpose),
    /// Which of these nodes fit?
    Filter(TaskInfo, NodeSet, Purpose),
    /// Would they fit without these tasks?
    FilterWithout(TaskInfo, NodeSet, Vec<PlacedTask>),
    /// May this placement go ahead, with these victims?
    Confirm(Vec<PlacedTask>, Vec<PlacedTask>),
}

/// What nodes are judged for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// Room to use now.
    Allocation,
    /// Room to wait for.
    Reservation,
}

impl Remote {
    /// Runs the job that the question is for, and turns an error or a panic into a short message.
    pub async fn answer(&self, cx: &Context<'_>, question: Question) -> Result<Verdicts, String> {
        async fn ask<Q>(
            job: &Option<Shielded<Box<dyn Judge<Q>>>>,
            cx: &Context<'_>,
            question: Q,
        ) -> Result<Verdicts, String> {
            let mut verdicts = Verdicts::default();
            if let Some(job) = job {
                let call = AssertUnwindSafe(async { job.judge(cx, &question, &mut verdicts).await });
                let result = call.catch_unwind().await.map_err(describe_panic)?;
                shield(|| result)?;
            }
            Ok(verdicts)
        }
        let with = |purpose| Context { is_for_reservation: purpose == Purpose::Reservation, ..*cx };
        match question {
            Question::PreFilter(task, nodes, purpose) => {
                ask(&self.pre_filter, &with(purpose), Ask { task, nodes }).await
            }
            Question::Filter(task, nodes, purpose) => {
                ask(&self.filter, &with(purpose), Ask { task, nodes }).await
            }
            Question::FilterWithout(task, nodes, absent) => {
                let cluster = &Store::without(cx.cluster, &absent);
                ask(&self.filter, &Context { cluster, ..*cx }, Ask { task, nodes }).await
            }
            Question::Confirm(tasks, victims) => ask(&self.confirm, cx, Proposal { tasks, victims }).await,
        }
    }
}

/// Splits a plugin into what its actor keeps and what it hands over.
pub fn split(mut plugin: Plugin) -> (Remote, Handover) {
    plugin.scope.stand_in = StandIn::of(&mut plugin);
    let Plugin { remote, local, scope, orders, turns, scores_in_filter, .. } = plugin;
    let jobs = Jobs {
        pre_filter: remote.pre_filter.is_some(),
        filter: remote.filter.is_some(),
        confirm: remote.confirm.is_some(),
        ledger: local.ledger.is_some(),
        victim_guard: local.victim_guard.is_some(),
        group_filter: local.group_filter.is_some(),
        node_score: local.node_score.is_some() || scores_in_filter,
        group_score: local.group_score.is_some(),
        queue_order: local.queue_order.is_some().then_some(turns),
    };
    (remote, Handover { jobs, local, scope, orders })
}

/// A registry's entries, in the order in which they were added.
pub fn factories(registry: &Registry) -> &[(Name, Arc<dyn Factory>)] {
    &registry.0
}

/// A registry with each factory replaced.
pub fn map_factories(
    registry: &Registry,
    map: impl Fn(&Name, Arc<dyn Factory>) -> Arc<dyn Factory>,
) -> Registry {
    Registry(registry.0.iter().map(|(name, factory)| (name.clone(), map(name, factory.clone()))).collect())
}

/// The context for a call.
#[inline]
pub fn context<'a>(now: Time, cluster: &'a Cluster, waker: &'a Waker) -> Context<'a> {
    Context { now, cluster, waker, is_for_reservation: false, deadline: None }
}

/// The context for a call in a plugin's actor.
pub fn with_deadline(cx: Context<'_>, deadline: Duration) -> Context<'_> {
    Context { deadline: Some(deadline), ..cx }
}

/// A waker that calls `wake_at`.
pub fn waker(wake_at: impl Fn(Time) + Send + Sync + 'static) -> Waker {
    Waker(Arc::new(wake_at))
}

/// The context for a call to a gang or task order.
#[inline]
pub fn order_context<'a>(now: Time, queue: &'a Name, reranks: &'a mut Vec<u64>) -> OrderContext<'a> {
    OrderContext { now, queue, reranks }
}

/// A share with this usage, deserved amount, ceiling, total and want.
#[inline]
pub fn share(resource: &Name, amounts: [Total; 5]) -> Share<'_> {
    Share::new(resource, amounts)
}

/// A rank's key, and when it expires.
#[inline]
pub fn queue_rank(rank: QueueRank) -> (f64, Option<Time>) {
    (rank.key, rank.until)
}

/// The bytes of a key.
#[inline]
pub fn key_bytes(key: &mut Key) -> &mut Vec<u8> {
    &mut key.0
}

/// The scores among verdicts, by node. Whoever holds them keeps them as they are.
#[inline]
pub fn scores(verdicts: &Verdicts) -> Option<&Arc<Vec<i32>>> {
    verdicts.scores.as_ref()
}

/// Replaces what `known` says of `nodes` with what `answer` says of them.
pub fn overwrite(known: &mut Verdicts, nodes: &NodeSet, answer: &Verdicts) {
    if known.scores.is_some() || answer.scores.is_some() {
        nodes.iter().for_each(|node| known.set_score(node, answer.score(node)));
    }
    known.refused.subtract(nodes);
    known.refusals.retain_mut(|(_, refused)| {
        refused.subtract(nodes);
        !refused.is_empty()
    });
    for (verdict, refused) in answer.refusals() {
        let mut asked = refused.clone();
        asked.intersect_with(nodes);
        known.set_all(&asked, verdict.clone());
    }
}
