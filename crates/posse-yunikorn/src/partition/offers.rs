//! Tells posse which of an application's asks to place, and which are placed.

use std::time::Duration;

use foldhash::HashMap;
use posse::{Action, Change, Name, Role, Running, Task};

use super::application::Application;
use super::ask::{Ask, Terms};
use super::context::Context;
use crate::plugins::{self, Priorities};

/// Its minimum is all its tasks, however many that is.
const MEMBER: &str = "member";
const ASK: &str = "ask";
/// A larger gang has one placeholder of each task group pre-filtered for all, since each answer is a shape to posse.
const PRE_FILTERED_ONE_BY_ONE: usize = 256;

/// The application that a gang is of, and the ask unless it is the application's own gang.
pub(super) fn owner(gang: &str) -> Option<(u64, Option<&str>)> {
    let (name, serial) = gang.rsplit_once(['@', '#'])?;
    Some((serial.parse().ok()?, gang[name.len()..].starts_with('@').then_some(name)))
}

impl Application {
    /// Whether an ask is in the application's gang. With a topology all are, so that they stay in one domain.
    pub(super) fn is_in_gang(&self, ask: &Ask) -> bool {
        let info = self.template.info();
        ask.is_member || info.required_level().or(info.preferred_level()).is_some()
    }

    fn gang_of(&self, ask: &Ask) -> Name {
        if self.is_in_gang(ask) { self.own_gang() } else { format!("{}@{}", ask.key, self.serial).into() }
    }

    pub(super) fn own_gang(&self) -> Name {
        format!("{}#{}", self.id, self.serial).into()
    }

    pub(super) fn offer(&mut self, cx: &mut Context) {
        self.time_placeholders(cx);
        let has_lost_its_node = |ask: &Ask| {
            let has_lost_seat = ask.offered.is_some() && ask.seat.is_none();
            ask.inherited.as_ref().is_some_and(|node| has_lost_seat || !cx.nodes.contains_key(node))
        };
        self.numbers_of(has_lost_its_node).into_iter().for_each(|number| self.disinherit(number, cx));
        let (waiting_groups, has_all) = (self.pair(cx), self.has_all_placeholders());
        let delay = self.preemption_delay(cx);
        let (mut changed, mut needs_gang, mut leaders) = (Vec::new(), false, None::<(i32, Terms)>);
        for (number, ask) in &self.asks {
            let may_go = if ask.is_placeholder {
                has_all
            } else {
                ask.partner.is_none() && !waiting_groups.contains(&ask.task_group)
            };
            let is_held = ask.node.is_some() || (ask.is_pending() && ask.inherited.is_some());
            let terms = if is_held {
                ask.drain.is_none().then_some(ask.offered.unwrap_or(Terms::NoPreemption))
            } else if !(ask.is_pending() && self.may_start && may_go) {
                None
            } else if ask.is_seated() {
                ask.offered
            } else {
                Some(self.terms_of(ask, delay, cx))
            };
            if self.is_in_gang(ask) {
                needs_gang |= terms.is_some() || ask.drain.is_some();
                let seeks_room = !is_held && !ask.is_seated();
                if let Some(terms) = terms.filter(|_| seeks_room || self.gang.is_none()) {
                    let (priority, others) = leaders.unwrap_or((ask.priority, terms));
                    leaders = Some((priority.max(ask.priority), others.min(terms)));
                }
            }
            changed.extend((terms != ask.offered).then_some((*number, terms)));
        }
        changed.iter().for_each(|(number, _)| self.withdraw(*number, cx));
        let mut offers: Vec<(u64, Terms)> =
            changed.into_iter().filter_map(|(number, terms)| Some((number, terms?))).collect();

        let gang = leaders.map(|(priority, terms)| {
            terms.apply(self.template.clone().renamed(self.own_gang()).priority(priority))
        });
        if !needs_gang {
            offers.extend(
                self.asks
                    .iter()
                    .filter(|(_, ask)| self.is_in_gang(ask))
                    .filter_map(|(number, ask)| Some((*number, ask.offered?))),
            );
            offers.sort_unstable();
            self.forget_gang(cx);
        }
        if let Some(gang) = gang.filter(|gang| self.gang.as_ref() != Some(gang)) {
            cx.changes.push(match self.gang {
                Some(_) => Change::amend(gang.clone()),
                None => Change::adopt_gang(
                    gang.clone().role(Role::of_tasks(MEMBER, [])).role(Role::of_tasks(ASK, []).min(0)),
                ),
            });
            self.gang = Some(gang);
        }
        self.submit(&offers, cx);
        // Its members come and go at the resource manager's word, and none is to be repaired.
        cx.changes.extend(self.gang.as_ref().map(|_| Change::waive_repair(self.own_gang())));
        self.report_priorities(cx);
    }

    /// How long its asks wait before they preempt for their queue. `None` if they never do.
    fn preemption_delay(&self, cx: &Context) -> Option<Duration> {
        // YuniKorn preempts only for a queue that has a guarantee.
        let is_entitled = cx.tree.path(self.queue()).any(|(_, queue)| !queue.quota.guaranteed.is_empty());
        let preempts =
            cx.settings.preempts(&cx.tree) && (is_entitled || cx.config.has_action(Action::Preempt));
        cx.tree.queues.get(self.queue()).filter(|_| preempts).map(|queue| queue.properties.preemption_delay)
    }

    fn terms_of(&self, ask: &Ask, delay: Option<Duration>, cx: &mut Context) -> Terms {
        if ask.required_node.is_some() {
            Terms::RequiredNode
        } else if ask.may_preempt() && delay.is_some_and(|delay| cx.is_due(ask.created + delay, self.serial))
        {
            Terms::Guarantee
        } else {
            Terms::NoPreemption
        }
    }

    /// Tells the order of queues what has changed among the asks that posse has, on nodes or not.
    pub(super) fn report_priorities(&mut self, cx: &mut Context) {
        let mut priorities = Priorities::new();
        for ask in self.asks.values().filter(|ask| ask.offered.is_some() || ask.drain.is_some()) {
            *priorities.entry(ask.priority).or_default() += 1;
        }
        if priorities != self.priorities {
            priorities
                .iter()
                .for_each(|(priority, asks)| cx.priorities.count(self.queue(), *priority, *asks));
            self.priorities
                .iter()
                .for_each(|(priority, asks)| cx.priorities.count(self.queue(), *priority, -asks));
            self.priorities = priorities;
            cx.has_new_priorities = true;
        }
    }

    fn submit(&mut self, offers: &[(u64, Terms)], cx: &mut Context) {
        let is_large = offers.iter().filter(|(number, _)| self.asks[number].is_placeholder).count()
            > PRE_FILTERED_ONE_BY_ONE;
        let (has_predicates, mut firsts) =
            (cx.manager.predicates().is_some(), HashMap::<Name, Name>::default());
        let heard = cx.rechecks.heard();
        for (number, terms) in offers {
            let ask = &self.asks[number];
            let mut needs = ask.needs();
            if has_predicates && ask.node.is_none() {
                let stands_in = (is_large && ask.is_placeholder)
                    .then(|| &*firsts.entry(ask.task_group.clone()).or_insert(ask.key.clone()));
                needs = needs.annotate(plugins::ASKED_ABOUT, stands_in.unwrap_or(&ask.key));
            }
            let task = Task::new(&ask.key)
                .needs(needs)
                .priority(ask.priority)
                .reluctance(ask.reluctance())
                .protected(ask.required_node.is_some());
            let name = self.gang_of(ask);
            cx.changes.push(if self.is_in_gang(ask) {
                Change::add_task(&name, if ask.is_member { MEMBER } else { ASK }, task)
            } else {
                let gang = terms.apply(self.template.clone().renamed(&name).priority(ask.priority));
                Change::adopt_gang(gang.role(Role::of_tasks(ASK, [task])))
            });
            cx.changes.extend(
                ask.node
                    .as_ref()
                    .or(ask.inherited.as_ref())
                    .map(|node| Change::adopt(&name, &ask.key, Running::on(node).since(ask.created))),
            );
            let Some(ask) = self.asks.get_mut(number) else { continue };
            ask.offered = Some(*terms);
            match &ask.inherited {
                Some(node) => ask.seat = Some(node.clone()),
                None => ask.judged_after = heard,
            }
        }
    }

    /// Takes an ask from posse. A victim's room stays held.
    pub(super) fn withdraw(&mut self, number: u64, cx: &mut Context) {
        let Some(ask) = self.asks.get(&number) else { return };
        if ask.offered.is_some() {
            let (gang, is_alone) = (self.gang_of(ask), !self.is_in_gang(ask) && ask.drain.is_none());
            cx.changes.push(if is_alone {
                Change::forget(gang)
            } else {
                Change::remove_task(gang, &ask.key)
            });
        }
        self.asks.get_mut(&number).into_iter().for_each(|ask| (ask.offered, ask.seat) = (None, None));
    }

    /// Gives a victim's room to the gang that waits for it.
    pub(super) fn end_drain(&self, ask: &Ask, cx: &mut Context) {
        if let Some((placement, _)) = ask.drain {
            cx.changes.push(Change::release_task(self.gang_of(ask), placement, &ask.key));
            cx.changes.extend((!self.is_in_gang(ask)).then(|| Change::forget(self.gang_of(ask))));
        }
    }

    pub(super) fn forget_gang(&mut self, cx: &mut Context) {
        if self.gang.take().is_some() {
            cx.changes.push(Change::forget(self.own_gang()));
            for number in self.numbers_of(|ask| self.is_in_gang(ask)) {
                self.asks.get_mut(&number).into_iter().for_each(|ask| (ask.offered, ask.seat) = (None, None));
            }
        }
    }
}
