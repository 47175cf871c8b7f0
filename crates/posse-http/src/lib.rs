//! A read-only view of a posse runtime over HTTP: status, explanations, events, metrics and a dashboard.
//!
//! ```
//! # fn main() -> Result<(), posse::Error> {
//! let posse = posse::Posse::builder().start().wait()?;
//! let app: axum::Router = axum::Router::new().nest("/posse", posse_http::router(&posse));
//! # Ok(())
//! # }
//! ```
//!
//! - A [`Site`] is for a service whose runtimes come and go.
//! - A [`Server`] serves a router with a bearer token, and with bounds on connections and slow clients.

mod dashboard;
mod feed;
mod guard;
mod lists;

mod metrics;
mod openapi;
mod params;
mod problem;
mod routes;
mod search;
mod server;
mod site;
mod tokens;

pub use server::{Error, Server};
pub use site::{Shown, Site};
pub use tokens::Tokens;

/// The routes for one runtime, which they keep from stopping by itself.
pub fn router(posse: &posse::Posse) -> axum::Router {
    let site = Site::new();
    let shown = std::sync::Arc::new(site.show(site::DEFAULT, posse));
    site.router().layer(axum::Extension(shown))
}

/// What `posse-serve` and `posse-kube` make their routes with. This is not an API.
#[doc(hidden)]
pub mod extend {
    pub use crate::dashboard::{StoredUsage, UsageChart};
    pub use crate::lists::{gang, maintenance, node};
    pub use crate::openapi::{Api, Operation};
    pub use crate::params::{Names, Params, refuse};
    pub use crate::problem::{Answer, Problem};
    pub use crate::routes::{api, finish, probes};
    pub use crate::site::{DEFAULT, Gate, Runtime, show_behind};
    pub use crate::tokens::{Grant, Scope, TokenDigest, digest, new_token, replace_tokens};
}
