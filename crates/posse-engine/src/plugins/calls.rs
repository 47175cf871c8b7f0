//! Calls to plugin actors: what is under way, and what is overdue.

use std::time::Duration;

use posse_model::cluster::PlacementId;
use posse_model::{Seconds, Time};
use posse_plugin::Verdicts;
use posse_plugin::host::{Local, Question, Shielded};

use super::{Health, PluginId, Plugins, Slot};
use crate::record::GangId;
use crate::shapes::EntryId;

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
pub(crate) enum Subject {
    Entry(EntryId),
    Proposal(GangId, PlacementId),
    /// Whether a filter's "not now" gives way with a proposal's victims gone.
    Doubt(GangId, PlacementId),
    Creation,
    /// It was made before a reload, and only a failure still matters.
    Outdated,
}

impl Slot {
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
    pub(crate) fn open_call(&mut self, plugin: PluginId, subject: Subject) -> u64 {
        let (slot, serial) = (&mut self.slots[plugin.0], self.next_serial);
        self.next_serial += 1;
        if slot.outstanding.is_empty() {
            slot.oldest_since = self.now;
        }
        slot.outstanding.insert(serial, (self.now, subject));
        serial
    }

    pub(crate) fn fill(&mut self, plugin: PluginId, serial: u64, call: Call) {
        self.slots[plugin.0].unsent.push((serial, call));
    }

    pub(crate) fn take_calls(&mut self) -> Vec<Calls> {
        let slots = (0..).map(PluginId).zip(&mut self.slots).filter(|(_, slot)| !slot.unsent.is_empty());
        let take = |(plugin, slot): (PluginId, &mut Slot)| {
            let mut calls = std::mem::take(&mut slot.unsent);
            calls.sort_unstable_by_key(|(serial, _)| *serial);
            Calls { plugin, needs_new_thread: std::mem::take(&mut slot.is_hung), calls }
        };
        slots.map(take).collect()
    }

    /// Keeps a reply for the next round, and says whose it is. One that comes after its deadline is dropped.
    pub(crate) fn receive(&mut self, serial: u64, reply: Reply, now: Time) -> Option<PluginId> {
        let plugin = self.ids().find(|plugin| self.slots[plugin.0].outstanding.contains_key(&serial))?;
        let slot = &mut self.slots[plugin.0];
        if slot.outstanding.first_key_value().is_some_and(|(oldest, _)| *oldest == serial) {
            slot.oldest_since = now;
        }
        let (asked, subject) = slot.outstanding.remove(&serial)?;
        self.has_late_reply |= slot.setup.deadline.is_some() && asked + self.patience <= now;
        self.inbox.push((plugin, serial, subject, reply));
        Some(plugin)
    }

    /// The oldest call under way, if the plugin has a deadline.
    pub(crate) fn oldest_call(&self, plugin: PluginId) -> Option<(u64, Duration)> {
        let slot = &self.slots[plugin.0];
        Some((*slot.outstanding.first_key_value()?.0, slot.setup.deadline?))
    }

    pub(crate) fn may_be_stuck(&self, plugin: PluginId) -> bool {
        self.slots[plugin.0].is_hung || self.oldest_call(plugin).is_some()
    }

    /// Fails every call under way.
    pub(crate) fn give_up(&mut self, plugin: PluginId) {
        let slot = &mut self.slots[plugin.0];
        let failure = slot.missed_deadline();
        (slot.is_hung, self.has_late_reply) = (true, true);
        for (serial, (_, subject)) in std::mem::take(&mut slot.outstanding) {
            self.inbox.push((plugin, serial, subject, Reply::Failed(failure.clone())));
        }
    }

    /// The replies so far and the calls that are overdue, in an order that does not depend on threads.
    pub(crate) fn take_replies(&mut self) -> Vec<(PluginId, u64, Subject, Reply)> {
        for plugin in self.ids() {
            if self.slots[plugin.0].overdue_at().is_some_and(|time| time <= self.now) {
                self.give_up(plugin);
            }
        }
        self.has_late_reply = false;
        let mut replies = std::mem::take(&mut self.inbox);
        replies.sort_unstable_by_key(|(plugin, serial, ..)| (*plugin, *serial));
        for (plugin, _, subject, reply) in &mut replies {
            let slot = &mut self.slots[plugin.0];
            // The thread that the new instance lives on is about to be abandoned.
            if slot.is_hung && matches!(reply, Reply::Created(_)) {
                *reply = Reply::Failed(slot.missed_deadline());
            }
            let is_of_this_instance = match subject {
                Subject::Creation => slot.health == Health::Starting,
                _ => slot.health == Health::Up,
            };
            match reply {
                Reply::Failed(failure) if is_of_this_instance => self.fail(*plugin, failure),
                Reply::Verdicts(_) if is_of_this_instance => slot.backoff.reset(),
                _ => {}
            }
        }
        replies
    }

    pub(crate) fn restart_those_due(&mut self) {
        for plugin in self.not_up {
            if matches!(self.slots[plugin.0].health, Health::DownUntil(time) if time <= self.now) {
                self.slots[plugin.0].health = Health::Starting;
                let serial = self.open_call(plugin, Subject::Creation);
                self.fill(plugin, serial, Call::Create);
            }
        }
    }

    /// Whether an answer is under way that is still worth holding the line for.
    pub(crate) fn is_worth_waiting_for(&self, plugin: PluginId, now: Time) -> bool {
        let slot = &self.slots[plugin.0];
        !slot.outstanding.is_empty() && slot.patient_until(self.patience).is_none_or(|until| now < until)
    }

    pub(crate) fn is_gathering(&self, now: Time) -> bool {
        self.ids().any(|plugin| self.is_worth_waiting_for(plugin, now))
    }

    /// A reply waits for the others that are still worth waiting for, unless its gang has lost its turn anyway.
    pub(crate) fn has_gathered(&self, now: Time) -> bool {
        self.has_late_reply || (!self.inbox.is_empty() && !self.is_gathering(now))
    }

    pub(crate) fn has_calls_under_way(&self) -> bool {
        self.slots.iter().any(|slot| !slot.outstanding.is_empty())
    }
}
