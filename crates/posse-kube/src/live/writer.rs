//! Sends writes, a bounded number at a time, and tries again where that is safe.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Request, StatusCode};
use kube::Client;
use kube::client::Body;
use serde::Deserialize;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::lease::Mandate;
use crate::bridge::Bridge;
use crate::error::chain;
use crate::writes::{Outcome, Purpose, Write};

/// Binds, and the writes that evictions and volumes take, in flight.
const URGENT_AT_ONCE: usize = 32;
/// Status writes and events in flight, while there are none of those. Otherwise there is one.
const CHORES_AT_ONCE: usize = 4;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// After so many answers of 500 the fault is taken to lie with the request, as with a broken webhook.
const INTERNAL_ERRORS: u32 = 6;
const MAX_CAUSE_BYTES: usize = 400;

/// Dropping it stops every request.
pub(super) struct Writer {
    line: Line,
    urgent: JoinSet<(Purpose, Outcome)>,
    chores: JoinSet<(Purpose, Outcome)>,
}

#[derive(Clone)]
struct Line {
    client: Client,
    mandate: Mandate,
    /// A 429 holds back every write, not just the one that met it.
    paused_until: Arc<Mutex<Instant>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    message: String,
}

impl Writer {
    pub(super) fn new(client: Client, mandate: Mandate) -> Self {
        let line = Line { client, mandate, paused_until: Arc::new(Mutex::new(Instant::now())) };
        Self { line, urgent: JoinSet::new(), chores: JoinSet::new() }
    }

    /// Takes as many writes from a settled bridge as there is room for.
    pub(super) fn fill(&mut self, bridge: &mut Bridge) {
        while self.urgent.len() < URGENT_AT_ONCE
            && let Some(write) = bridge.next_urgent()
        {
            self.urgent.spawn(self.line.clone().send(write));
        }
        let is_binding = self.is_binding();
        while self.chores.len() < if is_binding { 1 } else { CHORES_AT_ONCE }
            && let Some(write) = bridge.next_chore(is_binding)
        {
            self.chores.spawn(self.line.clone().send(write));
        }
    }

    pub(super) fn is_binding(&self) -> bool {
        !self.urgent.is_empty()
    }

    /// Never returns while nothing is in flight.
    pub(super) async fn answer(&mut self) -> (Purpose, Outcome) {
        tokio::select! {
            Some(Ok(answer)) = self.urgent.join_next() => answer,
            Some(Ok(answer)) = self.chores.join_next() => answer,
            else => std::future::pending().await,
        }
    }
}

impl Line {
    async fn send(self, mut write: Write) -> (Purpose, Outcome) {
        loop {
            match (self.send_one(&write).await, write.then) {
                (Outcome::Done, Some(next)) => write = *next,
                (outcome, _) => return (write.purpose, outcome),
            }
        }
    }

    async fn send_one(&self, write: &Write) -> Outcome {
        let (mut backoff, mut internal_errors) = (FIRST_BACKOFF, 0);
        // A disruption budget refuses with 429 too. The bridge asks again, so that no place here is held meanwhile.
        let is_eviction = write.path.ends_with("/eviction");
        loop {
            match timeout(REQUEST_TIMEOUT, self.try_once(write).await).await {
                Ok(Ok((status, ..))) if status.is_success() => break Outcome::Done,
                Ok(Ok((StatusCode::NOT_FOUND | StatusCode::CONFLICT, _, cause))) => {
                    break Outcome::Outdated(cause);
                }
                Ok(Ok((StatusCode::TOO_MANY_REQUESTS, wait, cause)))
                    if !(is_eviction && cause.contains("disruption budget")) =>
                {
                    let mut until = self.paused_until.lock().unwrap_or_else(PoisonError::into_inner);
                    *until = (Instant::now() + wait.unwrap_or(backoff).min(LONGEST_PAUSE)).max(*until);
                }
                Ok(Ok((StatusCode::INTERNAL_SERVER_ERROR, _, cause))) => {
                    internal_errors += 1;
                    if internal_errors == INTERNAL_ERRORS {
                        break Outcome::Refused(cause);
                    }
                }
                // An API server that is starting knows no tokens yet.
                Ok(Ok((status, _, cause)))
                    if status.is_client_error() && status != StatusCode::UNAUTHORIZED =>
                {
                    break Outcome::Refused(cause);
                }
                // It may or may not have landed, and each write is safe to repeat.
                Ok(Ok((.., cause)) | Err(cause)) => {
                    tracing::debug!(path = write.path, "trying again: {cause}")
                }
                Err(_) => tracing::debug!(path = write.path, "trying again: no answer"),
            }
            sleep(backoff).await;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    /// Waits until a write may be sent, and returns the request. That gives the status, `Retry-After` and the cause.
    async fn try_once(
        &self,
        write: &Write,
    ) -> impl Future<Output = Result<(StatusCode, Option<Duration>, String), String>> {
        let paused_until = || *self.paused_until.lock().unwrap_or_else(PoisonError::into_inner);
        while Instant::now() < paused_until() {
            sleep_until(paused_until()).await;
        }
        if !self.mandate.holds() {
            // The term is about to be dropped, and this with it.
            std::future::pending::<()>().await;
        }
        let request =
            Request::builder().method(&write.method).uri(&write.path).header(CONTENT_TYPE, write.media_type);
        let request = request.body(Body::from(write.body.to_string().into_bytes()));
        async {
            let response = self
                .client
                .send(request.map_err(|error| chain(&error))?)
                .await
                .map_err(|error| chain(&error))?;
            let wait =
                response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let status = response.status();
            // It is read to the end even if it is of no use, so that the connection serves again.
            let body = response.into_body().collect_bytes().await.map_err(|error| chain(&error))?;
            let cause = (!status.is_success()).then(|| {
                let message = serde_json::from_slice(&body)
                    .map_or_else(|_| status.to_string(), |of: Status| of.message);
                posse_input::printable(&message, MAX_CAUSE_BYTES)
            });
            Ok((status, wait.map(Duration::from_secs), cause.unwrap_or_default()))
        }
    }
}
