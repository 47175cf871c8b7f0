//! Calls to plugin actors: what is under way, and what is overdue.

use std::time::Duration;

use posse_model::{Seconds, Time};
use posse_plugin::Verdicts;
use posse_plugin::host::{Local, Question, Shielded};

use super::{Health, PluginId, PluginState, Plugins};
use crate::ids::ClaimId;
use crate::ids::VerdictsId;

/// What the allocator wants of a plugin's actor.
#[derive(Debug)]
pub enum Call {
    /// An answer.
    Ask(Question),
    /// A new instance of the plugin.
    Create,
}

/// One round's calls to one plugin, each with the serial number that its reply must carry.
#[derive(Debug)]
pub struct Calls {
    /// The plugin.
    pub plugin: PluginId,
    /// Whether its thread may be stuck, so that the calls must go to a new one.
    pub needs_new_thread: bool,
    /// The calls.
    pub calls: Vec<(u64, Call)>,
}

/// What a plugin's actor sends back.
pub enum Reply {
    /// The answer.
    Verdicts(Verdicts),
    /// The new instance's local objects.
    Created(Shielded<Local>),
    /// The plugin panicked or returned an error.
    Failed(String),
    /// The question was not put, because an earlier one had broken the plugin.
    Skipped,
}

/// What a call is about.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Topic {
    Verdicts(VerdictsId),
    /// Whether a confirm agrees to a promised placement.
    Promise(ClaimId),
    /// Whether a filter's "not now" gives way with a promise's victims gone.
    Doubt(ClaimId),
    Creation,
    /// It was made before a reload, and only a failure still matters.
    Outdated,
}

impl PluginState {
    pub(super) fn patient_until(&self, patience: Duration) -> Option<Time> {
        self.setup.deadline?;
        self.outstanding.first_key_value().map(|(_, (asked, _))| *asked + patience)
    }

    fn missed_deadline(&self) -> String {
        format!("missed its deadline of {}", Seconds(self.setup.deadline.unwrap_or_default()))
    }

    pub(super) fn overdue_at(&self) -> Option<Time> {
        self.setup
            .deadline
            .filter(|_| !self.outstanding.is_empty())
            .map(|deadline| self.oldest_since + deadline)
    }
}

impl Plugins {
    /// Registers a call. Its content follows through [`Plugins::fill`] before the round ends.
    pub(crate) fn open_call(&mut self, plugin: PluginId, topic: Topic) -> u64 {
        let (state, serial) = (&mut self.states[plugin.0], self.next_serial);
        self.next_serial += 1;
        if state.outstanding.is_empty() {
            state.oldest_since = self.now;
        }
        state.outstanding.insert(serial, (self.now, topic));
        serial
    }

    pub(crate) fn fill(&mut self, plugin: PluginId, serial: u64, call: Call) {
        self.states[plugin.0].unsent.push((serial, call));
    }

    pub(crate) fn take_calls(&mut self) -> Vec<Calls> {
        let states = (0..).map(PluginId).zip(&mut self.states).filter(|(_, state)| !state.unsent.is_empty());
        let take = |(plugin, state): (PluginId, &mut PluginState)| {
            let mut calls = std::mem::take(&mut state.unsent);
            calls.sort_unstable_by_key(|(serial, _)| *serial);
            Calls { plugin, needs_new_thread: std::mem::take(&mut state.is_hung), calls }
        };
        states.map(take).collect()
    }

    /// Keeps a reply for the next round, and says whose it is. One that comes after its deadline is dropped.
    pub(crate) fn receive(&mut self, serial: u64, reply: Reply, now: Time) -> Option<PluginId> {
        let plugin = self.ids().find(|plugin| self.states[plugin.0].outstanding.contains_key(&serial))?;
        let state = &mut self.states[plugin.0];
        if state.outstanding.first_key_value().is_some_and(|(oldest, _)| *oldest == serial) {
            state.oldest_since = now;
        }
        let (asked, topic) = state.outstanding.remove(&serial)?;
        self.has_late_reply |= state.setup.deadline.is_some() && asked + self.patience <= now;
        self.inbox.push((plugin, serial, topic, reply));
        Some(plugin)
    }

    /// The oldest call under way, if the plugin has a deadline.
    pub(crate) fn oldest_call(&self, plugin: PluginId) -> Option<(u64, Duration)> {
        let state = &self.states[plugin.0];
        Some((*state.outstanding.first_key_value()?.0, state.setup.deadline?))
    }

    pub(crate) fn may_be_stuck(&self, plugin: PluginId) -> bool {
        self.states[plugin.0].is_hung || self.oldest_call(plugin).is_some()
    }

    /// Fails every call under way.
    pub(crate) fn give_up(&mut self, plugin: PluginId) {
        let state = &mut self.states[plugin.0];
        let failure = state.missed_deadline();
        (state.is_hung, self.has_late_reply) = (true, true);
        for (serial, (_, topic)) in std::mem::take(&mut state.outstanding) {
            self.inbox.push((plugin, serial, topic, Reply::Failed(failure.clone())));
        }
    }

    /// The replies so far and the calls that are overdue, in an order that does not depend on threads.
    pub(crate) fn take_replies(&mut self) -> Vec<(PluginId, u64, Topic, Reply)> {
        for plugin in self.ids() {
            if self.states[plugin.0].overdue_at().is_some_and(|time| time <= self.now) {
                self.give_up(plugin);
            }
        }
        self.has_late_reply = false;
        let mut replies = std::mem::take(&mut self.inbox);
        replies.sort_unstable_by_key(|(plugin, serial, ..)| (*plugin, *serial));
        for (plugin, _, topic, reply) in &mut replies {
            let state = &mut self.states[plugin.0];
            // The thread that the new instance lives on is about to be abandoned.
            if state.is_hung && matches!(reply, Reply::Created(_)) {
                *reply = Reply::Failed(state.missed_deadline());
            }
            let is_of_this_instance = match topic {
                Topic::Creation => state.health == Health::Starting,
                _ => state.health == Health::Up,
            };
            match reply {
                Reply::Failed(failure) if is_of_this_instance => self.fail(*plugin, failure),
                Reply::Verdicts(_) if is_of_this_instance => state.backoff.reset(),
                _ => {}
            }
        }
        replies
    }

    pub(crate) fn restart_those_due(&mut self) {
        for plugin in self.not_up {
            if matches!(self.states[plugin.0].health, Health::DownUntil(time) if time <= self.now) {
                self.states[plugin.0].health = Health::Starting;
                let serial = self.open_call(plugin, Topic::Creation);
                self.fill(plugin, serial, Call::Create);
            }
        }
    }

    /// Whether an answer is under way that is still worth holding the line for.
    pub(crate) fn is_worth_waiting_for(&self, plugin: PluginId, now: Time) -> bool {
        let state = &self.states[plugin.0];
        !state.outstanding.is_empty() && state.patient_until(self.patience).is_none_or(|until| now < until)
    }

    pub(crate) fn is_gathering(&self, now: Time) -> bool {
        self.ids().any(|plugin| self.is_worth_waiting_for(plugin, now))
    }

    /// A reply waits for the others that are still worth waiting for, unless its gang has lost its turn anyway.
    pub(crate) fn has_gathered(&self, now: Time) -> bool {
        self.has_late_reply || (!self.inbox.is_empty() && !self.is_gathering(now))
    }

    /// Whether calls are under way, and all to plugins that need no deadline.
    pub(crate) fn awaits_only_prompt_answers(&self) -> bool {
        self.has_calls_under_way() && self.ids().all(|plugin| self.oldest_call(plugin).is_none())
    }

    pub(crate) fn has_calls_under_way(&self) -> bool {
        self.states.iter().any(|state| !state.outstanding.is_empty())
    }
}
