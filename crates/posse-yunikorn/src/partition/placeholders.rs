//! A gang's placeholders: when they are all there, and how real asks replace them.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use posse::{Name, Time};

use super::Partition;
use super::application::Application;
use super::ask::Ask;
use super::context::Context;
use super::rechecks::{ask_predicates, within_deadline};
use crate::amounts::{each, fits};
use crate::si::{self, TerminationType};

const RETRY_CHECK_AFTER: Duration = Duration::from_secs(1);

/// What an application said of its gang, and how far that has come.
pub(super) struct Reservation {
    total: Option<si::Resource>,
    /// Once the gang has been placed or has timed out, later placeholders wait for no others.
    pub(super) is_over: bool,
    pub(super) has_replaced: bool,
    /// When to pair again, after a check that could not be made.
    pairs_from: Time,
}

/// The resource manager's word on a replacement. `None` if it gave none.
pub(super) struct Check {
    application: u64,
    real: u64,
    placeholder: u64,
    is_allowed: Option<bool>,
}

impl Reservation {
    pub(super) fn of(request: &si::AddApplicationRequest) -> Self {
        Self {
            total: request.placeholder_ask.clone(),
            is_over: false,
            has_replaced: false,
            pairs_from: Time::ZERO,
        }
    }

    fn is_met_by<'a>(&self, asks: impl Iterator<Item = &'a Ask> + Clone) -> bool {
        each(&self.total).all(|(name, total)| {
            let amounts =
                asks.clone().flat_map(|ask| each(&ask.resource)).filter(|(other, _)| *other == name);
            amounts.fold(0_i64, |sum, (_, amount)| sum.saturating_add(amount)) >= total
        })
    }
}

impl Application {
    /// Whether its placeholders add up to what it announced, so that they can be placed together.
    pub(super) fn has_all_placeholders(&self) -> bool {
        self.reservation.is_over
            || self
                .reservation
                .is_met_by(self.asks.values().filter(|ask| ask.is_member && ask.release.is_none()))
    }

    pub(super) fn holds_all_placeholders(&self) -> bool {
        each(&self.reservation.total).any(|(_, amount)| amount > 0)
            && self
                .reservation
                .is_met_by(self.asks.values().filter(|ask| ask.is_member && ask.node.is_some()))
    }

    /// Its placeholders have their nodes, and the whole timeout to be replaced in.
    pub(super) fn note_gang_placed(&mut self) {
        if !std::mem::replace(&mut self.reservation.is_over, true) {
            self.timeout.start_over();
            self.steps = self.steps.max(1);
        }
    }

    pub(super) fn release_placeholders(&mut self, cx: &mut Context) {
        for number in self.numbers_of(|ask| ask.is_placeholder && ask.release.is_none()) {
            self.unpair(number);
            self.tell_release(number, TerminationType::Timeout, "no ask has replaced it in time", cx);
        }
    }

    /// Gives waiting real asks their placeholders. Returns the task groups whose other real asks have to wait.
    pub(super) fn pair(&mut self, cx: &mut Context) -> HashSet<Name> {
        let is_unused = |ask: &Ask| {
            ask.is_placeholder && ask.release.is_none() && ask.partner.is_none() && ask.drain.is_none()
        };
        let mut free: HashMap<Name, Vec<u64>> = HashMap::default();
        for (number, ask) in self.asks.iter().rev().filter(|(_, ask)| is_unused(ask) && ask.node.is_some()) {
            free.entry(ask.task_group.clone()).or_default().push(*number);
        }
        let may_pair = !free.is_empty() && cx.is_due(self.reservation.pairs_from, self.serial);
        let waits = |ask: &Ask| {
            may_pair
                && !ask.is_placeholder
                && ask.is_pending()
                && ask.partner.is_none()
                && ask.inherited.is_none()
        };
        for real in self.numbers_of(waits) {
            let Some(free) = free.get_mut(&self.asks[&real].task_group) else { continue };
            while !free.is_empty() {
                let is_open = |number: &u64| self.may_stay(&self.asks[&real], &self.asks[number]);
                let placeholder = free.remove(free.iter().rposition(is_open).unwrap_or(free.len() - 1));
                if fits(&self.asks[&real].resource, &self.asks[&placeholder].resource) {
                    self.begin_replacement(real, placeholder, cx);
                    break;
                }
                self.tell_release(
                    placeholder,
                    TerminationType::Timeout,
                    "the ask that is to replace it is larger",
                    cx,
                );
            }
        }
        // One that times out still holds its room, which the real ask may need.
        let is_ahead = |ask: &&Ask| {
            ask.is_placeholder && ask.partner.is_none() && (ask.release.is_none() || ask.node.is_some())
        };
        self.asks.values().filter(is_ahead).map(|ask| ask.task_group.clone()).collect()
    }

    /// Whether nothing is known against a real ask on a placeholder's node.
    fn may_stay(&self, real: &Ask, placeholder: &Ask) -> bool {
        placeholder.node.as_ref().is_some_and(|node| {
            !real.refused_nodes.contains(node)
                && real.required_node.as_ref().is_none_or(|required| required == node)
        })
    }

    fn begin_replacement(&mut self, real: u64, placeholder: u64, cx: &mut Context) {
        for (own, other) in [(real, placeholder), (placeholder, real)] {
            self.asks.get_mut(&own).into_iter().for_each(|ask| ask.partner = Some(other));
        }
        let (ask, held) = (&self.asks[&real], &self.asks[&placeholder]);
        if cx.manager.predicates().is_none() || !self.may_stay(ask, held) {
            return self.ask_to_replace(placeholder, cx);
        }
        let node_id = held.node.as_deref().unwrap_or_default().to_owned();
        let args = si::PredicatesArgs { allocation_key: ask.key.to_string(), node_id, allocate: false };
        let (manager, application) = (cx.manager.clone(), self.serial);
        let judged_after = cx.rechecks.heard();
        self.asks.get_mut(&real).into_iter().for_each(|ask| ask.judged_after = judged_after);
        cx.checks.spawn(async move {
            let is_allowed = within_deadline(ask_predicates(&*manager, args)).await;
            Check { application, real, placeholder, is_allowed }
        });
    }

    fn ask_to_replace(&mut self, placeholder: u64, cx: &mut Context) {
        self.tell_release(
            placeholder,
            TerminationType::PlaceholderReplaced,
            "a real ask takes its place",
            cx,
        );
    }

    /// The placeholder has stopped. If its successor cannot have its node, that is placed like any ask.
    pub(super) fn replace(&mut self, placeholder: u64, cx: &mut Context) {
        let Some(held) = self.asks.get(&placeholder) else { return };
        let is_replaced =
            matches!(held.release, Some((TerminationType::PlaceholderReplaced, _))) && held.drain.is_none();
        let successor = held.partner.filter(|real| {
            let real = self.asks.get(real);
            is_replaced
                && real.is_some_and(|real| self.may_stay(real, held) && fits(&real.resource, &held.resource))
        });
        let node = held.node.clone();
        self.discard(placeholder, cx);
        let Some((real, node)) = successor.zip(node) else { return };
        self.withdraw(real, cx);
        let Some(ask) = self.asks.get_mut(&real) else { return };
        (ask.is_member, ask.inherited) = (true, Some(node.clone()));
        if cx.may_announce(ask) {
            self.allocate(real, node, cx);
        }
    }

    /// An ask that may not have its placeholder's node after all is placed like any other.
    pub(super) fn disinherit(&mut self, number: u64, cx: &mut Context) {
        self.withdraw(number, cx);
        let Some(ask) = self.asks.get_mut(&number) else { return };
        ask.is_member &= ask.inherited.is_none();
        ask.refused_nodes.extend(ask.inherited.take());
    }

    pub(super) fn unpair(&mut self, number: u64) {
        let partner = self.asks.get_mut(&number).and_then(|ask| ask.partner.take());
        partner
            .and_then(|partner| self.asks.get_mut(&partner))
            .into_iter()
            .for_each(|ask| ask.partner = None);
    }
}

impl Partition {
    pub(super) fn take_check(&mut self, Check { application, real, placeholder, is_allowed }: Check) {
        let Some(application) = self.applications.get_mut(&application) else { return };
        let held = application
            .asks
            .get(&placeholder)
            .filter(|held| held.partner == Some(real) && held.release.is_none());
        let Some(node) = held.map(|held| held.node.clone()) else { return };
        self.touched.insert(application.serial);
        match is_allowed {
            Some(true) => return application.ask_to_replace(placeholder, &mut self.cx),
            Some(false) => application
                .asks
                .get_mut(&real)
                .into_iter()
                .for_each(|ask| ask.refused_nodes.extend(node.clone())),
            None => application.reservation.pairs_from = self.cx.now + RETRY_CHECK_AFTER,
        }
        application.unpair(real);
    }
}
