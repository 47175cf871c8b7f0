//! Limits on how many applications run, and the sort policy `stateaware`. posse counts gangs, and here each ask is one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use posse::Name;

use super::application::{Application, State};
use super::context::Context;
use crate::queues::{QueueTree, Sort};

/// How many applications of a leaf compete for a place that is free. Those that lose are taken back from posse.
const CONTENDERS: i64 = 32;
/// One that has not started by then may never fit, so two more compete for it.
const STALLED_AFTER: Duration = Duration::from_millis(100);
const STARTING_AT_MOST: Duration = Duration::from_mins(5);

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Queue,
    User(Name),
    Group(Name),
}

#[derive(Default)]
pub(super) struct Gate {
    /// By queue, where there is a limit.
    running: HashMap<(Name, Subject), u32>,
}

/// Each limit that an application counts against, with how many it allows.
fn limits<'a>(
    application: &'a Application,
    tree: &'a QueueTree,
) -> impl Iterator<Item = ((Name, Subject), u32)> + 'a {
    let info = application.template.info();
    tree.path(application.queue()).flat_map(move |(path, queue)| {
        // Each user has the limit of `*` alone, and groups share it.
        let user =
            info.user().and_then(|user| Some((Subject::User(user.clone()), queue.users.find(user)?.1)));
        let group = info.group().and_then(|group| queue.groups.find(group));
        let group = group.map(|(name, limit)| (Subject::Group(name.clone()), limit));
        let limits = [Some((Subject::Queue, &queue.quota.limit)), user, group].into_iter().flatten();
        limits
            .filter(|(_, limit)| limit.applications > 0)
            .map(|(subject, limit)| ((path.clone(), subject), limit.applications))
    })
}

/// Whether an application that has started still counts: it may ask for more, or it holds placeholders.
fn keeps_its_place(application: &Application) -> bool {
    matches!(application.state, State::Accepted | State::Running | State::Resuming)
        || application.asks.values().any(|ask| ask.node.is_some())
}

impl Gate {
    /// Decides which applications may start, and adds those for which that changes to `touched`.
    pub(super) fn review(
        &mut self,
        applications: &mut BTreeMap<u64, Application>,
        cx: &mut Context,
        touched: &mut BTreeSet<u64>,
    ) {
        self.running.clear();
        if !cx.tree.limits_applications() {
            touched.iter().for_each(|serial| {
                applications.get_mut(serial).into_iter().for_each(|own| own.may_start = true)
            });
            return;
        }
        let is_state_aware = |cx: &Context, queue: &Name| {
            cx.tree.queues.get(queue).is_some_and(|of| of.properties.sort == Sort::StateAware)
        };
        let mut closed: HashSet<Name> = HashSet::default();
        for application in applications.values().filter(|own| keeps_its_place(own)) {
            let Some(started) = application.started else { continue };
            self.count(application, &cx.tree);
            if application.steps == 1
                && is_state_aware(cx, application.queue())
                && !cx.is_due(started + STARTING_AT_MOST, application.serial)
            {
                closed.insert(application.queue().clone());
            }
        }
        let mut contenders: HashMap<Name, i64> = HashMap::default();
        for application in applications.values_mut() {
            let (queue, is_alone) = (application.queue(), is_state_aware(cx, application.queue()));
            let is_free = application.started.is_some()
                || (!is_alone && limits(application, &cx.tree).next().is_none());
            let may_start = is_free
                || (application.asks.values().any(|ask| ask.is_pending())
                    && !closed.contains(queue)
                    && self.has_place(application, &cx.tree)
                    && {
                        let ahead = contenders.entry(queue.clone()).or_default();
                        let is_stalled = !is_alone
                            && cx.is_due(
                                application.contends_since.unwrap_or(cx.now) + STALLED_AFTER,
                                application.serial,
                            );
                        *ahead += if is_stalled { -1 } else { 1 };
                        is_stalled || *ahead <= if is_alone { 1 } else { CONTENDERS }
                    });
            application.contends_since =
                application.contends_since.or(Some(cx.now)).filter(|_| may_start && !is_free);
            touched.extend(
                (std::mem::replace(&mut application.may_start, may_start) != may_start)
                    .then_some(application.serial),
            );
        }
    }

    /// Whether an application may have the room that posse found for it. If that is its first, it takes a place.
    pub(super) fn lets_start(&mut self, application: &Application, cx: &Context) -> bool {
        let takes_place = application.started.is_none() && self.has_place(application, &cx.tree);
        if takes_place {
            self.count(application, &cx.tree);
        }
        takes_place || application.started.is_some()
    }

    fn has_place(&self, application: &Application, tree: &QueueTree) -> bool {
        limits(application, tree)
            .all(|(key, most)| self.running.get(&key).is_none_or(|running| *running < most))
    }

    fn count(&mut self, application: &Application, tree: &QueueTree) {
        limits(application, tree).for_each(|(key, _)| *self.running.entry(key).or_default() += 1);
    }
}
