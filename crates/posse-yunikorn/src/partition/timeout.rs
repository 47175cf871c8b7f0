//! When a gang's placeholders time out.
//!
//! YuniKorn starts the time when it places the first of them. posse places all or none, so it also starts the time
//! when it could have placed one. A gang that waits for quota, or on a full cluster, waits for as long as that takes.

use std::time::Duration;

use foldhash::HashSet;
use posse::{Gang, LimitKind, Outcome, Posse, Reason, Role, Task, Time};

use super::Partition;
use super::application::{Application, State};
use super::ask::Ask;
use super::context::Context;
use crate::plugins;
use crate::si::{self, TerminationType};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(15);
/// Most gangs are placed by then, and need no trial.
const FIRST_TRIAL_AFTER: Duration = Duration::from_millis(100);
const TRIALS_PER_TIMEOUT: u32 = 10;
const LEAST_PAUSE_BETWEEN_TRIALS: Duration = Duration::from_secs(1);

pub(super) struct Timeout {
    length: Duration,
    is_hard: bool,
    clock: Clock,
}

#[derive(Clone, Copy, PartialEq)]
enum Clock {
    Stopped,
    /// At this time, a trial is to show whether a placeholder could be placed.
    AwaitsTrial(Time),
    RunsUntil(Time),
    /// The time is up, and a last trial has shown that the gang is not merely waiting its turn.
    Expired,
}

impl Timeout {
    /// `age` is how long ago the application was created.
    pub(super) fn of(request: &si::AddApplicationRequest, age: Duration) -> Self {
        let millis = u64::try_from(request.execution_timeout_milli_seconds).ok().filter(|millis| *millis > 0);
        let length = millis.map_or(DEFAULT_TIMEOUT, Duration::from_millis);
        Self {
            length: length.saturating_sub(age).max(Duration::from_millis(1)),
            is_hard: request.gang_scheduling_style == "Hard",
            clock: Clock::Stopped,
        }
    }

    pub(super) fn start_over(&mut self) {
        self.clock = Clock::Stopped;
    }

    fn note_trial(&mut self, could_place_one: bool, now: Time) {
        self.clock = match self.clock {
            Clock::AwaitsTrial(_) if could_place_one => Clock::RunsUntil(now + self.length),
            Clock::RunsUntil(_) if could_place_one => Clock::Expired,
            _ => Clock::AwaitsTrial(now + LEAST_PAUSE_BETWEEN_TRIALS.max(self.length / TRIALS_PER_TIMEOUT)),
        };
    }
}

impl Application {
    fn placeholders(&self) -> impl Iterator<Item = &Ask> {
        self.asks.values().filter(|ask| ask.is_placeholder && ask.release.is_none())
    }

    fn holds_a_placeholder(&self) -> bool {
        self.placeholders().any(|ask| ask.node.is_some())
    }

    /// Starts or stops the time, and asks for a trial where one is due.
    pub(super) fn time_placeholders(&mut self, cx: &mut Context) {
        let (is_timed, holds_one) =
            (self.may_start && self.placeholders().next().is_some(), self.holds_a_placeholder());
        self.timeout.clock = match self.timeout.clock {
            _ if !is_timed => Clock::Stopped,
            Clock::Stopped | Clock::AwaitsTrial(_) if holds_one => {
                Clock::RunsUntil(cx.now + self.timeout.length)
            }
            Clock::Stopped => Clock::AwaitsTrial(cx.now + FIRST_TRIAL_AFTER),
            clock => clock,
        };
        if self.is_trial_due(cx) {
            cx.trials.insert(self.serial);
        }
    }

    fn is_trial_due(&self, cx: &mut Context) -> bool {
        let (Clock::AwaitsTrial(time) | Clock::RunsUntil(time)) = self.timeout.clock else { return false };
        cx.is_due(time, self.serial) && !self.holds_a_placeholder()
    }

    pub(super) fn time_out_placeholders(&mut self, cx: &mut Context) {
        match self.timeout.clock {
            Clock::RunsUntil(time) if time <= cx.now && self.holds_a_placeholder() => {}
            Clock::Expired => {}
            _ => return,
        }
        self.timeout.start_over();
        self.reservation.is_over = true;
        if self.state != State::Accepted {
            return self.release_placeholders(cx);
        }
        let state = if self.timeout.is_hard { State::Failing } else { State::Resuming };
        self.enter(state, "ResourceReservationTimeout", cx);
        for number in
            self.numbers_of(|ask| ask.release.is_none() && (ask.is_placeholder || ask.node.is_none()))
        {
            self.unpair(number);
            self.tell_release(number, TerminationType::Timeout, "its gang was not placed in time", cx);
        }
    }

    /// Whether the quotas have room for all its placeholders, and some node for one of them.
    async fn could_place_one(&self, posse: &Posse) -> bool {
        // A trial sees neither another gang's reservation nor a resource manager that does not answer.
        let reasons = posse.reasons_of([self.own_gang()]).await.unwrap_or_default();
        if let [(_, Reason::Reserved { .. } | Reason::PluginFailed { .. })] = reasons[..] {
            return false;
        }
        match self.try_out(self.placeholders().collect(), posse).await {
            Some(Outcome::Fits(_)) => return true,
            Some(Outcome::Waits(Reason::QueueLimit(excess))) if excess.limit != LimitKind::Total => {
                return false;
            }
            _ => {}
        }
        let mut groups = HashSet::default();
        let firsts: Vec<&Ask> = self.placeholders().filter(|ask| groups.insert(&ask.task_group)).collect();
        for first in firsts {
            if matches!(self.try_out(vec![first], posse).await, Some(Outcome::Fits(_))) {
                return true;
            }
        }
        false
    }

    async fn try_out(&self, asks: Vec<&Ask>, posse: &Posse) -> Option<Outcome> {
        let task = |ask: &Ask| Task::new(&ask.key).needs(ask.needs().annotate(plugins::TRIAL, "true"));
        let role = Role::of_tasks(plugins::TRIAL, asks.into_iter().map(task));
        let gang: Gang = self.template.clone().renamed(plugins::TRIAL).evicts(false).role(role);
        posse.dry_run(gang).await.ok().map(|explanation| explanation.outcome)
    }
}

impl Partition {
    /// posse has to have heard of every change.
    pub(super) async fn hold_trials(&mut self) {
        for serial in std::mem::take(&mut self.cx.trials) {
            let Some(application) = self.applications.get_mut(&serial) else { continue };
            if application.is_trial_due(&mut self.cx) {
                let could_place_one = application.could_place_one(&self.posse).await;
                application.timeout.note_trial(could_place_one, self.cx.now);
                self.touched.insert(serial);
            }
        }
    }
}
