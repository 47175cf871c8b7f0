//! One application and its states.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use posse::{Gang, Name, Time};

use super::ask::Ask;
use super::context::Context;
use super::placeholders::Reservation;
use super::timeout::Timeout;
use crate::plugins::Priorities;
use crate::si::event_record::{ChangeDetail, ChangeType, Type};
use crate::si::{self, TerminationType};

/// How long the release of an ask that held no room waits for its confirmation.
const CONFIRM_ASK_WITHIN: Duration = Duration::from_secs(5);

/// The names are those on the wire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    New,
    Accepted,
    Running,
    Completing,
    Completed,
    Failing,
    Failed,
    Resuming,
}

pub(super) struct Application {
    pub(super) id: Name,
    pub(super) serial: u64,
    /// What all its gangs have in common.
    pub(super) template: Gang,
    /// Its user's groups.
    pub(super) groups: Vec<String>,
    pub(super) state: State,
    pub(super) state_since: Time,
    /// By number, in the order of arrival.
    pub(super) asks: BTreeMap<u64, Ask>,
    pub(super) numbers: HashMap<Name, u64>,
    pub(super) last_number: u64,
    pub(super) reservation: Reservation,
    pub(super) timeout: Timeout,
    /// Those of the asks that posse has, as they were last reported to the order of queues.
    pub(super) priorities: Priorities,
    /// Its own gang, as posse has it.
    pub(super) gang: Option<Gang>,
    /// When it was first given room.
    pub(super) started: Option<Time>,
    /// For `stateaware`: how often it has been since, unless that policy is to pass it over.
    pub(super) steps: u32,
    /// Whether its queues' limits on applications let it start.
    pub(super) may_start: bool,
    /// Since when they have, if it has not started.
    pub(super) contends_since: Option<Time>,
    /// Whether anything has been released since its state was last looked at, and whether a real allocation.
    pub(super) released: Option<bool>,
}

impl Application {
    pub(super) fn queue(&self) -> &Name {
        self.template.info().queue()
    }

    pub(super) fn enter(&mut self, state: State, message: &str, cx: &mut Context) {
        (self.state, self.state_since) = (state, cx.now);
        cx.outbox.update_application(&self.id, &format!("{state:?}"), message);
        let detail =
            ChangeDetail::from_str_name(&format!("APP_{state:?}").to_uppercase()).unwrap_or_default();
        cx.outbox.record((Type::App, &self.id), (ChangeType::Set, detail), "", &None);
    }

    /// Follows its timers and moves it to the state that it is now in. True if that is its last.
    pub(super) fn advance(&mut self, cx: &mut Context) -> bool {
        self.time_out_placeholders(cx);
        let serial = self.serial;
        let unconfirmed = self.numbers_of(|ask| {
            ask.node.is_none()
                && ask.release.is_some_and(|(_, sent)| cx.is_due(sent + CONFIRM_ASK_WITHIN, serial))
        });
        unconfirmed.into_iter().for_each(|number| self.discard(number, cx));

        let any = |asks: &BTreeMap<u64, Ask>, test: fn(&Ask) -> bool| asks.values().any(test);
        let is_timing_out =
            || any(&self.asks, |ask| matches!(ask.release, Some((TerminationType::Timeout, _))));
        let is_real = |ask: &Ask| !ask.is_placeholder && ask.node.is_some();
        let is_busy = self.asks.values().any(|ask| ask.is_pending() || is_real(ask));
        let next = match (self.state, self.released.take()) {
            (State::Failing, _) => (!is_timing_out()).then_some(State::Failed),
            (State::Resuming, _) => (!is_timing_out()).then_some(State::Accepted),
            (State::Accepted, _) if self.asks.values().any(is_real) || self.holds_all_placeholders() => {
                Some(State::Running)
            }
            (State::Accepted | State::Running, Some(was_real))
                if !is_busy && (was_real || self.asks.is_empty()) =>
            {
                Some(State::Completing)
            }
            (State::Completing, _) if is_busy => Some(State::Running),
            (State::Completing, _) if cx.is_due(self.state_since + cx.settings.completing_time, serial) => {
                self.release_placeholders(cx);
                self.asks.is_empty().then_some(State::Completed)
            }
            _ => None,
        };
        let Some(next) = next else { return false };
        self.enter(next, "", cx);
        matches!(next, State::Completed | State::Failed) || self.advance(cx)
    }

    pub(super) fn numbers_of(&self, mut test: impl FnMut(&Ask) -> bool) -> Vec<u64> {
        self.asks.iter().filter(|(_, ask)| test(ask)).map(|(number, _)| *number).collect()
    }

    /// Gives an ask the node that was chosen for it, and says so.
    pub(super) fn allocate(&mut self, number: u64, node: Name, cx: &mut Context) {
        cx.rechecks.note_announcement();
        self.bind(number, node, cx);
    }

    /// The same for any node, also one that the resource manager has named and so knows of.
    pub(super) fn bind(&mut self, number: u64, node: Name, cx: &mut Context) {
        let Some(ask) = self.asks.get_mut(&number) else { return };
        cx.nodes.get_mut(&node).map(|node| node.asks.insert((self.serial, number)));
        ask.node = Some(node);
        let is_replacement = ask.inherited.take().is_some();
        cx.outbox.allocate(ask.allocation(&self.id));
        cx.outbox.record(
            (Type::App, &self.id),
            (ChangeType::Add, ChangeDetail::AppAlloc),
            &ask.key,
            &ask.resource,
        );
        // A gang's first replacement is no new step: its placeholders were the first.
        let is_first_replacement =
            is_replacement && !std::mem::replace(&mut self.reservation.has_replaced, true);
        self.steps = self.steps.saturating_add(u32::from(!ask.is_placeholder && !is_first_replacement));
        self.started.get_or_insert(cx.now);
    }

    /// Sends a release. Unless the ask is discarded, that then waits for its confirmation.
    pub(super) fn tell_release(
        &mut self,
        number: u64,
        cause: TerminationType,
        message: &str,
        cx: &mut Context,
    ) {
        let Some(ask) = self.asks.get_mut(&number) else { return };
        ask.release = Some((cause, cx.now));
        cx.outbox.release(si::AllocationRelease {
            partition_name: cx.name.clone(),
            application_id: self.id.to_string(),
            termination_type: cause.into(),
            message: message.to_owned(),
            allocation_key: ask.key.to_string(),
        });
    }

    /// Frees an ask's room, and forgets it.
    pub(super) fn discard(&mut self, number: u64, cx: &mut Context) {
        self.unpair(number);
        self.withdraw(number, cx);
        let Some(ask) = self.asks.remove(&number) else { return };
        self.end_drain(&ask, cx);
        self.numbers.remove(&ask.key);
        ask.node
            .as_ref()
            .and_then(|node| cx.nodes.get_mut(node))
            .map(|node| node.asks.remove(&(self.serial, number)));
        // The asks of a gang that timed out do not complete it.
        if ask.node.is_some() || ask.release.is_none() || self.state == State::Running {
            self.released = self.released.max(Some(ask.node.is_some() && !ask.is_placeholder));
        }
        let detail = match ask.release.map(|(cause, _)| cause) {
            Some(TerminationType::Timeout) => ChangeDetail::AllocTimeout,
            Some(TerminationType::PreemptedByScheduler) => ChangeDetail::AllocPreempt,
            Some(TerminationType::PlaceholderReplaced) => ChangeDetail::AllocReplaced,
            _ if ask.node.is_none() => ChangeDetail::RequestCancel,
            _ => ChangeDetail::AllocCancel,
        };
        cx.outbox.record((Type::App, &self.id), (ChangeType::Remove, detail), &ask.key, &ask.resource);
    }

    /// Frees an ask's room as the resource manager wishes, and echoes that if it had any.
    pub(super) fn stop(&mut self, number: u64, message: &str, cx: &mut Context) {
        if self.asks.get(&number).is_some_and(|ask| ask.node.is_some()) {
            self.tell_release(number, TerminationType::StoppedByRm, message, cx);
        }
        self.discard(number, cx);
    }
}
