//! Reads a request's JSON, within bounds.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{HttpBody, to_bytes};
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use posse_http::extend::Problem;
use posse_input::{Document, Source};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_BODY_MIB: usize = 16;
const MAX_BODY: usize = MAX_BODY_MIB << 20;
const BODY_WITHIN: Duration = Duration::from_secs(10);

/// Bodies that state no more than this take no turn, so that slow large ones cannot hold them up.
const SMALL_BODY: u64 = 256 << 10;
const LARGE_BODIES: usize = 8;

/// The turns of large bodies, which bound their memory.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(LARGE_BODIES)))
    }
}

/// An empty body reads as `{}`.
pub(crate) struct Body {
    pub(crate) json: Value,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Body {
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        Ok(posse_input::decode(&self.json)?)
    }
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let too_large = || {
            Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a body has to come whole, and has at most {MAX_BODY_MIB} MiB"),
            )
        };
        let size = request.body().size_hint().upper().unwrap_or(MAX_BODY as u64);
        if size > MAX_BODY as u64 {
            return Err(too_large());
        }
        let Budget(budget) = request.extensions().get().cloned().unwrap_or_default();
        let is_busy = |_| {
            Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many large bodies are under way; state a Content-Length, or ask again",
            )
        };
        let turn = match size > SMALL_BODY {
            true => tokio::time::timeout(BODY_WITHIN, budget.acquire_owned()).await.map_err(is_busy)?.ok(),
            false => None,
        };
        let late = |_| {
            Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body did not come within {BODY_WITHIN:?}"))
        };
        let bytes =
            tokio::time::timeout(BODY_WITHIN, to_bytes(request.into_body(), MAX_BODY)).await.map_err(late)?;
        let bytes = bytes.map_err(|_| too_large())?;
        let text = if bytes.trim_ascii().is_empty() { b"{}" } else { &bytes[..] };
        let json = Document::json(Source::from_bytes("body", text)).decode();
        Ok(Self { json: json.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error))?, _turn: turn })
    }
}
