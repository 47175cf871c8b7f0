//! A resource manager at the other end of the streams.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use foldhash::HashMap;
use tokio::sync::oneshot;

use super::mailbox::Mailbox;
use crate::extension::{Answer, Call, Events, answer, call};
use crate::{CallbackResult, Fit, Predicates, ResourceManager, si};

/// The streams, which outlast a registration.
#[derive(Default)]
pub(super) struct Lines {
    pub(super) nodes: Mailbox<si::NodeResponse>,
    pub(super) applications: Mailbox<si::ApplicationResponse>,
    pub(super) allocations: Mailbox<si::AllocationResponse>,
    pub(super) calls: Mailbox<Call>,
    /// The calls that wait for an answer, each with its registration, so that a new stream can be asked again.
    open_calls: Mutex<HashMap<u64, OpenCall>>,
    last_number: AtomicU64,
}

struct OpenCall {
    epoch: u64,
    call: Call,
    reply: oneshot::Sender<Option<answer::Result>>,
}

impl Lines {
    /// For calls and for registrations.
    pub(super) fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(super) fn begin(&self, epoch: u64) {
        self.nodes.begin(epoch);
        self.applications.begin(epoch);
        self.allocations.begin(epoch);
        self.calls.begin(epoch);
    }

    /// Puts every call that has no answer to a stream that has just opened, and no other.
    pub(super) fn ask_again(&self) {
        let open_calls = self.open_calls();
        self.calls.clear();
        open_calls.values().for_each(|open| self.calls.post(open.epoch, open.call.clone()));
    }

    pub(super) fn take_answer(&self, answer: Answer) {
        self.open_calls().remove(&answer.id).map(|open| open.reply.send(answer.result));
    }

    fn open_calls(&self) -> MutexGuard<'_, HashMap<u64, OpenCall>> {
        self.open_calls.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Closes a call whose caller has given up.
struct Caller<'a>(&'a Lines, u64);

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.0.open_calls().remove(&self.1);
    }
}

pub(super) struct Remote {
    pub(super) lines: Arc<Lines>,
    pub(super) epoch: u64,
    pub(super) has_predicates: bool,
    /// How many entries of `new` it has been sent.
    pub(super) allocations: AtomicU64,
}

impl Remote {
    async fn call(&self, subject: call::Subject) -> CallbackResult<answer::Result> {
        let (lines, (reply, answer)) = (&*self.lines, oneshot::channel());
        // The streams are not ordered among themselves, and a call must not overtake the allocations before it.
        let after_allocations = self.allocations.load(Ordering::Relaxed);
        lines.allocations.until_empty().await;
        let call = Call { id: lines.next_number(), subject: Some(subject), after_allocations };
        let _caller = Caller(lines, call.id);
        {
            let mut open_calls = lines.open_calls();
            open_calls.insert(call.id, OpenCall { epoch: self.epoch, call: call.clone(), reply });
            self.post_if_heard(call);
        }
        match answer.await? {
            Some(answer::Result::Error(cause)) => Err(cause.into()),
            result => Ok(result.ok_or(WRONG_ANSWER)?),
        }
    }

    fn post_if_heard(&self, call: Call) {
        if self.lines.calls.is_keeping_up() {
            self.lines.calls.post(self.epoch, call);
        }
    }
}

const WRONG_ANSWER: &str = "the answer is not of the call's kind";

#[async_trait]
impl ResourceManager for Remote {
    async fn update_allocation(&self, response: si::AllocationResponse) {
        let count = response.new.len() as u64;
        self.lines.allocations.post(self.epoch, response);
        self.allocations.fetch_add(count, Ordering::Relaxed);
    }

    async fn update_application(&self, response: si::ApplicationResponse) {
        self.lines.applications.post(self.epoch, response);
    }

    async fn update_node(&self, response: si::NodeResponse) {
        self.lines.nodes.post(self.epoch, response);
    }

    async fn send_event(&self, records: Vec<si::EventRecord>) {
        self.post_if_heard(Call {
            subject: Some(call::Subject::Events(Events { records })),
            ..Call::default()
        });
    }

    async fn update_container_scheduling_state(&self, request: si::UpdateContainerSchedulingStateRequest) {
        self.post_if_heard(Call { subject: Some(call::Subject::ContainerState(request)), ..Call::default() });
    }

    fn predicates(&self) -> Option<&dyn Predicates> {
        self.has_predicates.then_some(self)
    }
}

#[async_trait]
impl Predicates for Remote {
    async fn pre_filter_predicates(
        &self,
        args: si::PreFilterPredicatesArgs,
    ) -> CallbackResult<si::PreFilterPredicatesResponse> {
        match self.call(call::Subject::PreFilter(args)).await? {
            answer::Result::PreFilter(response) => Ok(response),
            _ => Err(WRONG_ANSWER.into()),
        }
    }

    async fn predicates(&self, args: si::PredicatesArgs) -> CallbackResult<Fit> {
        match self.call(call::Subject::Predicates(args)).await? {
            answer::Result::Predicates(response) => {
                Ok(if response.allowed { Fit::Allowed } else { Fit::Refused(response.reason) })
            }
            _ => Err(WRONG_ANSWER.into()),
        }
    }

    async fn preemption_predicates(
        &self,
        args: si::PreemptionPredicatesArgs,
    ) -> CallbackResult<si::PreemptionPredicatesResponse> {
        match self.call(call::Subject::Preemption(args)).await? {
            answer::Result::Preemption(response) => Ok(response),
            _ => Err(WRONG_ANSWER.into()),
        }
    }
}
