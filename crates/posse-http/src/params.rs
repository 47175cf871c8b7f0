//! The path and the query of a request.

use std::collections::BTreeMap;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use posse::{Invalid, Name};

use crate::problem::Problem;

pub(crate) const DEFAULT_LIMIT: usize = 100;
pub(crate) const MAX_LIMIT: usize = 1000;

/// The names in a path, by the names of their parameters.
pub struct Names(BTreeMap<String, String>);

impl Names {
    /// The parameter `key`, which the route has.
    pub fn get(&self, key: &str) -> Name {
        self.0.get(key).map(Name::from).unwrap_or_default()
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Names {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(names)| Self(names)).map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error))
    }
}

/// The query of a request.
pub struct Params(BTreeMap<String, String>);

impl Params {
    /// Refuses any other, since a misspelt filter would give a list that looks right.
    pub(crate) fn check(&self, known: &[&str]) -> Result<(), Problem> {
        match self.0.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => Err(refuse(key, Invalid::unknown("parameter", key, known))),
            None => Ok(()),
        }
    }

    /// A parameter, unless it is missing or empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|text| !text.is_empty())
    }

    pub(crate) fn limit(&self) -> Result<usize, Problem> {
        let limit = self.0.get("limit").map_or(Some(DEFAULT_LIMIT), |text| text.parse().ok());
        let limit = limit.filter(|limit| (1..=MAX_LIMIT).contains(limit));
        limit.ok_or_else(|| refuse("limit", Invalid::new(format!("expected from 1 to {MAX_LIMIT}"))))
    }
}

/// Refuses a parameter.
pub fn refuse(key: &str, invalid: Invalid) -> Problem {
    Problem::at(StatusCode::BAD_REQUEST, &invalid.under(key))
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = Query::try_from_uri(&parts.uri);
        query.map(|Query(params)| Self(params)).map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error))
    }
}
