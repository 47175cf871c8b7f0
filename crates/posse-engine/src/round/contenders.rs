//! Tells the queue orders that have state of the queues and users that contend for turns.

use std::collections::BTreeSet;

use posse_model::Name;
use posse_plugin::host::ContenderFacts;

use crate::plugins::{PluginSet, Plugins};
use crate::quota::QueueId;
use crate::state::Record;

/// A queue, or a user in it.
type Who = (Name, Option<Name>);

/// Who has been introduced to the queue orders that have state.
#[derive(Default)]
pub(super) struct Contenders {
    known: BTreeSet<Who>,
    /// The plugin instances that have not been told of the known contenders yet.
    pub(super) new_instances: PluginSet,
}

enum News {
    Add,
    Update,
    Remove,
}

impl Contenders {
    /// Introduces every contender to the new instances.
    #[inline]
    pub(super) fn introduce_all(&mut self, record: &Record, plugins: &mut Plugins) {
        let new_instances = std::mem::take(&mut self.new_instances) & plugins.kinds.follow_queues;
        if !new_instances.is_empty() {
            self.known.iter().for_each(|who| tell(record, plugins, new_instances, who, News::Add));
        }
    }

    /// After the accounts have started over, when they no longer know of those who have gone.
    pub(super) fn tell_of_departures(&mut self, record: &Record, plugins: &mut Plugins) {
        let gone: Vec<_> = self.known.iter().filter(|who| find(record, who).is_none()).cloned().collect();
        gone.into_iter().for_each(|who| self.tell_of(record, plugins, who));
    }

    pub(super) fn tell_of(&mut self, record: &Record, plugins: &mut Plugins, who: Who) {
        let known = &mut self.known;
        let news = match find(record, &who) {
            Some(_) if known.contains(&who) => Some(News::Update),
            Some(_) => known.insert(who.clone()).then_some(News::Add),
            None => known.remove(&who).then_some(News::Remove),
        };
        let among = plugins.kinds.follow_queues & !self.new_instances;
        news.into_iter().for_each(|news| tell(record, plugins, among, &who, news));
    }
}

fn tell(record: &Record, plugins: &mut Plugins, among: PluginSet, who: &Who, news: News) {
    let (queue, user) = (&who.0, who.1.as_ref());
    for plugin in among {
        if user.is_some() && !plugins.setup(plugin).jobs.queue_order.is_some_and(|turns| turns.orders_users) {
            continue;
        }
        plugins.with_queue_order(plugin, &record.nodes.store, |order, cx| match (&news, find(record, who)) {
            (News::Add, Some(id)) => record.accounts.show(id, user, |contender| order.add(cx, contender)),
            (News::Update, Some(id)) => {
                record.accounts.show(id, user, |contender| order.update(cx, contender))
            }
            _ => order.remove(cx, &ContenderFacts { queue, user, weighted_part: 0.0, shares: &[] }.into()),
        });
    }
}

fn find(record: &Record, (queue, user): &Who) -> Option<QueueId> {
    record
        .accounts
        .find(queue)
        .filter(|queue| user.as_ref().is_none_or(|user| record.accounts.has_user(*queue, user)))
}
