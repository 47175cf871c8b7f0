//! Errors as `application/problem+json`.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use posse::{Error, Invalid};
use posse_wire::views;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

/// What a handler returns.
pub type Answer = Result<Response, Problem>;

/// A refusal.
#[derive(Clone, Debug)]
pub struct Problem {
    status: StatusCode,
    detail: String,
    field: Option<String>,
}

impl Problem {
    /// One that is about no field.
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self { status, detail: detail.to_string(), field: None }
    }

    /// One that is about a field, if the refusal names any.
    pub fn at(status: StatusCode, invalid: &Invalid) -> Self {
        Self { field: Some(invalid.field()).filter(|field| !field.is_empty()), ..Self::new(status, invalid) }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::at(StatusCode::UNPROCESSABLE_ENTITY, &invalid)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid { invalid, .. } | Error::Config(invalid) => return invalid.into(),
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::UnknownGang(_) => StatusCode::NOT_FOUND,
            Error::File(_) | Error::Plugin { .. } => StatusCode::UNPROCESSABLE_ENTITY,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, detail, field } = self;
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let body = views::Problem { status: status.as_u16(), title, detail, field };
        (status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(body)).into_response()
    }
}
