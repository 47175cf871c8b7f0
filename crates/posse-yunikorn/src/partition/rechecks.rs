//! Sees to it that the resource manager has judged each allocation with all earlier ones in mind.
//!
//! posse puts many asks to `Predicates` at once, so two that exclude each other can both pass. An ask that has its
//! room is therefore announced only if no other has been since it was judged. Otherwise it keeps the room, and is
//! judged again once the resource manager has heard of the others. These rechecks go one at a time.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use posse::Name;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::ask::Ask;
use super::context::Context;
use super::{Delivery, Partition};
use crate::{Fit, ResourceManager, plugins, si};

#[derive(Default)]
pub(super) struct Rechecks {
    /// How many of its own choices the partition has announced.
    announced: u64,
    /// How many of those it has sent a receipt after.
    receipted: u64,
    /// How many of those the resource manager has heard of.
    heard: watch::Sender<u64>,
    /// The asks that have room and wait for their recheck, by application and number.
    pub(super) waiting: BTreeSet<(u64, u64)>,
    /// The application whose recheck was started last.
    pub(super) latest: Option<u64>,
    /// There is at most one.
    pub(super) under_way: JoinSet<Recheck>,
}

/// The resource manager's last word on an ask's node.
pub(super) struct Recheck {
    application: u64,
    number: u64,
    node: Name,
    judged_after: u64,
    is_allowed: bool,
}

impl Rechecks {
    /// How many allocations the resource manager will know of in any call that is made from now on.
    pub(super) fn heard(&self) -> u64 {
        *self.heard.borrow()
    }

    pub(super) fn note_announcement(&mut self) {
        self.announced += 1;
    }
}

impl Context {
    pub(super) fn may_announce(&self, ask: &Ask) -> bool {
        // An announcement would outdate the recheck that is under way, and could do so for ever.
        let is_current = ask.judged_after == self.rechecks.announced && self.rechecks.under_way.is_empty();
        is_current || self.manager.predicates().is_none()
    }
}

/// Whether an ask may go on a node. `None` if the resource manager gives no answer.
pub(super) async fn ask_predicates(manager: &dyn ResourceManager, args: si::PredicatesArgs) -> Option<bool> {
    Some(manager.predicates()?.predicates(args).await.ok()? == Fit::Allowed)
}

/// The pre-filter is asked again too, since its answer, or what it works out for `Predicates`, is as much out of date.
async fn judge_again(manager: &dyn ResourceManager, args: si::PredicatesArgs) -> Option<bool> {
    let subject =
        si::PreFilterPredicatesArgs { allocation_key: args.allocation_key.clone(), allocate: args.allocate };
    let answer = manager.predicates()?.pre_filter_predicates(subject).await.ok()?;
    let is_feasible = answer.feasible_nodes.is_empty() || answer.feasible_nodes.contains_key(&args.node_id);
    Some(answer.success && is_feasible && ask_predicates(manager, args).await?)
}

/// A panic or a late answer is the same as none.
pub(super) async fn within_deadline(answer: impl Future<Output = Option<bool>>) -> Option<bool> {
    tokio::time::timeout(plugins::DEADLINE, AssertUnwindSafe(answer).catch_unwind()).await.ok()?.ok()?
}

impl Partition {
    /// Follows what was announced with a receipt, and starts the next recheck if none is under way.
    pub(super) fn start_recheck(&mut self) {
        let Context { rechecks, outbox, manager, .. } = &mut self.cx;
        if std::mem::replace(&mut rechecks.receipted, rechecks.announced) != rechecks.announced {
            outbox.flush();
            outbox.send(Delivery::Receipt(rechecks.heard.clone(), rechecks.announced));
        }
        while rechecks.under_way.is_empty()
            && let Some((application, number)) = rechecks.waiting.pop_first()
        {
            let ask =
                self.applications.get(&application).and_then(|application| application.asks.get(&number));
            let Some((ask, node)) =
                ask.filter(|ask| ask.is_seated()).and_then(|ask| Some((ask, ask.seat.clone()?)))
            else {
                continue;
            };
            let args = si::PredicatesArgs {
                allocation_key: ask.key.to_string(),
                node_id: node.to_string(),
                // The resource manager may still count the placeholder's room as taken.
                allocate: ask.inherited.is_none(),
            };
            let judged_after = rechecks.announced;
            rechecks.latest = Some(application);
            let (manager, mut heard) = (manager.clone(), rechecks.heard.subscribe());
            let answer = within_deadline(async move {
                heard.wait_for(|heard| *heard >= judged_after).await.ok()?;
                judge_again(&*manager, args).await
            });
            rechecks.under_way.spawn(async move {
                Recheck { application, number, node, judged_after, is_allowed: answer.await == Some(true) }
            });
        }
    }

    pub(super) fn take_recheck(
        &mut self,
        Recheck { application, number, node, judged_after, is_allowed }: Recheck,
    ) {
        let Some(application) = self.applications.get_mut(&application) else { return };
        self.touched.insert(application.serial);
        match application.asks.get_mut(&number).filter(|ask| ask.is_seated() && ask.seat == Some(node)) {
            Some(ask) if is_allowed => ask.judged_after = judged_after,
            // It goes back to posse, whose own calls now meet the same refusal.
            Some(_) => application.disinherit(number, &mut self.cx),
            None => {}
        }
    }
}
