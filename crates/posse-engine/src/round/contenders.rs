//! Passes on what changed in the accounts: to the turns, to the lanes that met a limit, and to queue orders.

use std::collections::BTreeSet;

use posse_model::Name;
use posse_plugin::host::ContenderFacts;

use super::Allocator;
use crate::line::lanes::Trigger;
use crate::plugins::PluginSet;
use crate::quota::QueueId;
use crate::state::Record;

/// Who has been introduced to the queue orders that have state.
#[derive(Default)]
pub(super) struct Contenders {
    /// Queues, and users in them.
    known: BTreeSet<(Name, Option<Name>)>,
    /// New instances, which have yet to hear of those.
    pub(super) strangers: PluginSet,
}

enum News {
    Add,
    Update,
    Remove,
}

impl Allocator {
    #[inline]
    pub(super) fn follow_accounts(&mut self, record: &mut Record) {
        while let Some(queue) = record.accounts.take_relieved() {
            self.line.fire(Trigger::Relief(queue), self.tick);
        }
        let followers = self.plugins.kinds.follow_queues;
        while let Some((queue, user)) = record.accounts.take_changed() {
            self.line.touch(queue, user.as_ref());
            if !followers.is_empty() {
                self.tell_of(record, (record.accounts[queue].name.clone(), user));
            }
        }
        let strangers = std::mem::take(&mut self.contenders.strangers) & followers;
        if !strangers.is_empty() {
            self.contenders.known.clone().iter().for_each(|who| self.tell(record, strangers, who, News::Add));
        }
    }

    /// After the accounts have started over, when they no longer know of those who have gone.
    pub(super) fn tell_of_departures(&mut self, record: &Record) {
        let gone: Vec<_> =
            self.contenders.known.iter().filter(|who| find(record, who).is_none()).cloned().collect();
        gone.into_iter().for_each(|who| self.tell_of(record, who));
    }

    fn tell_of(&mut self, record: &Record, who: (Name, Option<Name>)) {
        let known = &mut self.contenders.known;
        let news = match find(record, &who) {
            Some(_) if known.contains(&who) => Some(News::Update),
            Some(_) => known.insert(who.clone()).then_some(News::Add),
            None => known.remove(&who).then_some(News::Remove),
        };
        let plugins = self.plugins.kinds.follow_queues & !self.contenders.strangers;
        news.into_iter().for_each(|news| self.tell(record, plugins, &who, news));
    }

    fn tell(&mut self, record: &Record, plugins: PluginSet, who: &(Name, Option<Name>), news: News) {
        let (queue, user) = (&who.0, who.1.as_ref());
        for plugin in plugins {
            if user.is_some()
                && !self.plugins.setup(plugin).jobs.queue_order.is_some_and(|turns| turns.orders_users)
            {
                continue;
            }
            self.plugins.with_queue_order(plugin, &record.nodes.store, |order, cx| {
                match (&news, find(record, who)) {
                    (News::Add, Some(id)) => {
                        record.accounts.show(id, user, |contender| order.add(cx, contender))
                    }
                    (News::Update, Some(id)) => {
                        record.accounts.show(id, user, |contender| order.update(cx, contender))
                    }
                    _ => order
                        .remove(cx, &ContenderFacts { queue, user, weighted_part: 0.0, shares: &[] }.into()),
                }
            });
        }
    }
}

fn find(record: &Record, (queue, user): &(Name, Option<Name>)) -> Option<QueueId> {
    record
        .accounts
        .find(queue)
        .filter(|queue| user.as_ref().is_none_or(|user| record.accounts.has_user(*queue, user)))
}
