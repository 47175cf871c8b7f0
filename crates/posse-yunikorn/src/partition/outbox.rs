//! Gathers answers into responses, and keeps them in order.

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

use super::context::since_epoch;
use crate::si::{self, event_record};

/// Keeps a response well under the 4 MiB that gRPC clients take by default.
const ENTRIES_PER_RESPONSE: usize = 1000;
/// Past this, events are dropped until the next batch.
const EVENTS_PER_BATCH: usize = 1000;
const MAX_REASON_BYTES: usize = 1024;

pub(crate) enum Delivery {
    Nodes(si::NodeResponse),
    Applications(si::ApplicationResponse),
    Allocations(si::AllocationResponse),
    Events(Vec<si::EventRecord>),
    ContainerState(si::UpdateContainerSchedulingStateRequest),
    /// It is not for the resource manager. The number is sent back once all that came before it has been delivered.
    Receipt(watch::Sender<u64>, u64),
}

pub(crate) struct Outbox {
    deliveries: UnboundedSender<Delivery>,
    /// The response that is being filled, with its number of entries and the last list that one went in.
    open: Option<(Delivery, usize, &'static str)>,
    events: Vec<si::EventRecord>,
}

/// Adds an entry to one list of a response. Each response has one list only, so that the order of entries is clear.
macro_rules! add {
    ($outbox:ident, $kind:ident, $list:ident, $entry:expr) => {{
        let list = concat!(stringify!($kind), stringify!($list));
        if !$outbox
            .open
            .as_ref()
            .is_some_and(|(_, count, open)| *open == list && *count < ENTRIES_PER_RESPONSE)
        {
            $outbox.flush();
        }
        let open = $outbox.open.get_or_insert_with(|| (Delivery::$kind(Default::default()), 0, list));
        if let (Delivery::$kind(response), count, _) = open {
            response.$list.push($entry);
            *count += 1;
        }
    }};
}

fn short(reason: &str) -> String {
    posse_input::printable(reason, MAX_REASON_BYTES)
}

impl Outbox {
    pub(crate) fn new(deliveries: UnboundedSender<Delivery>) -> Self {
        Self { deliveries, open: None, events: Vec::new() }
    }

    pub(crate) fn flush(&mut self) {
        if let Some((response, ..)) = self.open.take() {
            self.send(response);
        }
    }

    pub(super) fn send(&self, delivery: Delivery) {
        // Nobody listens once the resource manager has registered again.
        let _ = self.deliveries.send(delivery);
    }

    pub(crate) fn answer_node(&mut self, node_id: String, answer: Result<(), String>) {
        match answer {
            Ok(()) => add!(self, Nodes, accepted, si::AcceptedNode { node_id }),
            Err(reason) => add!(self, Nodes, rejected, si::RejectedNode { node_id, reason: short(&reason) }),
        }
    }

    pub(crate) fn answer_application(&mut self, application_id: String, answer: Result<(), String>) {
        match answer {
            Ok(()) => add!(self, Applications, accepted, si::AcceptedApplication { application_id }),
            Err(reason) => {
                add!(
                    self,
                    Applications,
                    rejected,
                    si::RejectedApplication { application_id, reason: short(&reason) }
                );
            }
        }
    }

    pub(crate) fn reject_allocation(&mut self, application_id: String, allocation_key: String, reason: &str) {
        let rejected = si::RejectedAllocation { allocation_key, application_id, reason: short(reason) };
        add!(self, Allocations, rejected_allocations, rejected);
    }

    pub(super) fn update_application(&mut self, application: &str, state: &str, message: &str) {
        let updated = si::UpdatedApplication {
            application_id: application.to_owned(),
            state: state.to_owned(),
            state_transition_timestamp: since_epoch().as_nanos() as i64,
            message: message.to_owned(),
        };
        add!(self, Applications, updated, updated);
    }

    pub(super) fn allocate(&mut self, allocation: si::Allocation) {
        add!(self, Allocations, new, allocation);
    }

    pub(super) fn release(&mut self, release: si::AllocationRelease) {
        add!(self, Allocations, released, release);
    }

    pub(super) fn record(
        &mut self,
        (kind, object): (event_record::Type, &str),
        (change, detail): (event_record::ChangeType, event_record::ChangeDetail),
        reference: &str,
        resource: &Option<si::Resource>,
    ) {
        if self.events.len() < EVENTS_PER_BATCH {
            self.events.push(si::EventRecord {
                r#type: kind.into(),
                object_id: object.to_owned(),
                message: String::new(),
                timestamp_nano: since_epoch().as_nanos() as i64,
                event_change_type: change.into(),
                event_change_detail: detail.into(),
                reference_id: reference.to_owned(),
                resource: resource.clone(),
            });
        }
    }

    pub(super) fn send_events(&mut self, is_due: bool) {
        if is_due && !self.events.is_empty() {
            let events = std::mem::take(&mut self.events);
            self.send(Delivery::Events(events));
        }
    }
}
