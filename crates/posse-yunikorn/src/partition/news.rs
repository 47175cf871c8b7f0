//! Follows posse's events, and passes on what still holds once all have been read.

use posse::{Change, Event, EventKind, Name, PlacedTask};

use super::Partition;
use super::application::Application;
use super::ask::Ask;
use super::context::Context;
use super::gate::Gate;
use super::offers::owner;
use crate::si::TerminationType;

impl Partition {
    pub(super) fn hear(&mut self, event: Event) {
        match event.kind {
            EventKind::Placed { gang, tasks, .. } => {
                self.each_ask(&gang, &tasks, |ask, task| {
                    ask.into_iter().for_each(|ask| ask.seat = Some(task.node().clone()))
                });
            }
            EventKind::Released { gang, tasks, .. } => self.each_ask(&gang, &tasks, |ask, task| {
                let Some(ask) = ask else { return };
                ask.seat = None;
                // It was put back before the resource manager heard of the eviction.
                ask.drain.take_if(|(placement, _)| *placement == task.placement());
            }),
            EventKind::Evicted { gang, taker, tasks, .. } => {
                let mut stopped = Vec::new();
                self.each_ask(&gang, &tasks, |ask, task| {
                    match ask.filter(|ask| ask.node.as_ref() == Some(task.node())) {
                        Some(ask) => ask.drain = Some((task.placement(), taker.clone().unwrap_or_default())),
                        None => stopped.push(task.clone()),
                    }
                });
                // What was never announced has nothing to stop.
                self.each_ask(&gang, &stopped, |ask, _| ask.into_iter().for_each(|ask| ask.seat = None));
                self.cx.changes.extend(
                    stopped.iter().map(|task| Change::release_task(&gang, task.placement(), task.name())),
                );
            }
            _ => {}
        }
    }

    fn each_ask(
        &mut self,
        gang: &Name,
        tasks: &[PlacedTask],
        mut visit: impl FnMut(Option<&mut Ask>, &PlacedTask),
    ) {
        let Some(application) = owner(gang).and_then(|(serial, _)| self.applications.get_mut(&serial)) else {
            return;
        };
        self.touched.insert(application.serial);
        for task in tasks {
            visit(
                application.numbers.get(&task.name()).and_then(|number| application.asks.get_mut(number)),
                task,
            );
        }
    }
}

impl Application {
    /// True if it has changed anything.
    pub(super) fn announce(&mut self, cx: &mut Context, gate: &mut Gate) -> bool {
        let victims = self.numbers_of(|ask| ask.drain.is_some() && ask.release.is_none());
        for number in &victims {
            let taker = self.asks[number].drain.as_ref().and_then(|(_, taker)| taker.rsplit_once(['@', '#']));
            let message = format!("preempted for {}", taker.map_or("another application", |(name, _)| name));
            self.unpair(*number);
            self.tell_release(*number, TerminationType::PreemptedByScheduler, &message, cx);
        }
        let has_withdrawn = self.withdraw_stale(cx);
        self.announce_seated(cx, gate) || has_withdrawn || !victims.is_empty()
    }

    /// Takes back the asks whose nodes have gone or filled up since posse chose them. True if there are any.
    fn withdraw_stale(&mut self, cx: &mut Context) -> bool {
        let holds = |ask: &Ask| ask.seat.as_ref().is_some_and(|node| !cx.unsettled_nodes.contains(node));
        // Until the first placeholder is announced, they are all placed anew if one has changed or lost its seat.
        let is_in_new_gang = |ask: &Ask| {
            !self.reservation.is_over && ask.is_placeholder && ask.is_pending() && ask.offered.is_some()
        };
        let new_gang = || self.asks.values().filter(|ask| is_in_new_gang(ask));
        let is_gang_stale = new_gang().any(Ask::is_seated) && !new_gang().all(holds);
        let stale = self.numbers_of(|ask| {
            (is_gang_stale && is_in_new_gang(ask))
                || (ask.is_seated() && ask.inherited.is_none() && !holds(ask))
        });
        stale.iter().for_each(|number| self.withdraw(*number, cx));
        !stale.is_empty()
    }

    /// Announces the asks that have room, or lines them up for a recheck. True if it has changed anything.
    fn announce_seated(&mut self, cx: &mut Context, gate: &mut Gate) -> bool {
        let (seated, mut has_announced) = (self.numbers_of(Ask::is_seated), false);
        for number in seated.iter().copied() {
            let ask = &self.asks[&number];
            if !cx.may_announce(ask) {
                cx.rechecks.waiting.insert((self.serial, number));
                continue;
            }
            // This can refuse only an application that has had no allocation yet.
            if !gate.lets_start(self, cx) {
                self.may_start = false;
                seated.iter().for_each(|number| self.withdraw(*number, cx));
                return true;
            }
            let (node, is_placeholder) = (ask.seat.clone().unwrap_or_default(), ask.is_placeholder);
            self.allocate(number, node, cx);
            if is_placeholder {
                self.note_gang_placed();
            }
            has_announced = true;
        }
        has_announced
    }
}
