//! Takes in asks, recovered allocations and releases.

use posse::Name;

use super::Partition;
use super::application::State;
use super::ask::{Ask, needs_of};
use super::context::check_id;
use crate::si::event_record::{ChangeDetail, ChangeType, Type};
use crate::si::{self, TerminationType};

/// posse's limit on the tasks of a gang.
const MAX_ASKS: usize = 1_000_000;

impl Partition {
    pub(super) fn update_allocation(&mut self, allocation: si::Allocation) {
        match self.check_allocation(&allocation) {
            Ok(Some(serial)) => self.take_ask(serial, allocation),
            Ok(None) => {}
            Err(reason) => self.cx.outbox.reject_allocation(
                allocation.application_id,
                allocation.allocation_key,
                &reason,
            ),
        }
    }

    /// The application that it is of. A foreign one has none, and is taken in here.
    fn check_allocation(&mut self, allocation: &si::Allocation) -> Result<Option<u64>, String> {
        check_id("allocationKey", &allocation.allocation_key)?;
        let node = allocation.node_id.as_str();
        if !node.is_empty() && !self.cx.nodes.contains_key(node) {
            return Err(format!("there is no node `{node}`"));
        }
        if allocation.allocation_tags.contains_key("foreign") {
            return self.put_foreign(allocation).map(|()| None);
        }
        let id = allocation.application_id.as_str();
        let application = self.serials.get(id).and_then(|serial| self.applications.get(serial));
        match application.ok_or_else(|| format!("there is no application `{id}`"))? {
            application if application.state == State::Failing => {
                Err("its application is failing".to_owned())
            }
            application if application.asks.len() >= MAX_ASKS => {
                Err(format!("an application has at most {MAX_ASKS} asks"))
            }
            application => needs_of(&allocation.resource_per_alloc).map(|_| Some(application.serial)),
        }
    }

    fn take_ask(&mut self, serial: u64, wire: si::Allocation) {
        let (Some(application), cx) = (self.applications.get_mut(&serial), &mut self.cx) else { return };
        self.touched.insert(serial);
        let node = Some(Name::from(&wire.node_id)).filter(|node| !node.is_empty());
        let mut known = application.numbers.get(wire.allocation_key.as_str()).copied();
        // To ask again is as good as a confirmation, if the ask held no room.
        let has_timed_out = |ask: &Ask| ask.release.is_some() && ask.node.is_none();
        if let Some(old) = known.take_if(|number| application.asks.get(number).is_some_and(has_timed_out)) {
            application.discard(old, cx);
        }
        cx.unsettled_nodes.extend(node.clone());
        let number = match known.and_then(|number| Some((number, application.asks.get_mut(&number)?))) {
            Some((number, ask)) => {
                let is_resized =
                    std::mem::replace(&mut ask.resource, wire.resource_per_alloc) != ask.resource;
                cx.unsettled_nodes.extend(ask.node.clone().filter(|_| is_resized));
                if is_resized && ask.inherited.is_some() {
                    application.disinherit(number, cx);
                } else if is_resized || (ask.is_pending() && node.is_some()) {
                    application.withdraw(number, cx);
                }
                number
            }
            None => {
                let is_dated = wire.allocation_tags.contains_key("creationTime");
                let ask = Ask::new(wire, cx.now);
                cx.outbox.record(
                    (Type::App, &application.id),
                    (ChangeType::Add, ChangeDetail::AppRequest),
                    &ask.key,
                    &ask.resource,
                );
                // After a restart, an application has its place in line from its oldest ask.
                if is_dated && Some(ask.created) < application.template.info().stated_arrival() {
                    application.template = application.template.clone().arrived(ask.created);
                }
                application.last_number += 1;
                application.numbers.insert(ask.key.clone(), application.last_number);
                application.asks.insert(application.last_number, ask);
                application.last_number
            }
        };
        if application.state == State::New {
            application.enter(State::Accepted, "", cx);
        }
        if let Some(node) = node.filter(|_| application.asks[&number].is_pending()) {
            application.unpair(number);
            application.bind(number, node, cx);
        }
    }

    pub(super) fn release(&mut self, release: si::AllocationRelease) {
        let Ok(cause) = TerminationType::try_from(release.termination_type) else {
            let reason = format!(
                "the terminationType {} is unknown, so nothing was released",
                release.termination_type
            );
            return self.cx.outbox.reject_allocation(release.application_id, release.allocation_key, &reason);
        };
        if release.application_id.is_empty() {
            return self.remove_foreign(&release.allocation_key);
        }
        let serial = self.serials.get(release.application_id.as_str());
        let Some(application) = serial.and_then(|serial| self.applications.get_mut(serial)) else { return };
        self.touched.insert(application.serial);
        let numbers = match release.allocation_key.as_str() {
            "" => application.numbers_of(|_| true),
            key => application.numbers.get(key).copied().into_iter().collect(),
        };
        for number in numbers {
            match cause {
                TerminationType::UnknownTerminationType | TerminationType::StoppedByRm => {
                    application.stop(number, "the resource manager released it", &mut self.cx);
                }
                // One that confirms nothing may be a repeat, for a key that has been used again.
                _ if application.asks.get(&number).is_none_or(|ask| ask.release.is_none()) => {}
                TerminationType::PlaceholderReplaced => application.replace(number, &mut self.cx),
                TerminationType::Timeout | TerminationType::PreemptedByScheduler => {
                    application.discard(number, &mut self.cx)
                }
            }
        }
    }
}
