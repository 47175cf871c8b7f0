//! posse as a service: nodes and gangs over HTTP, with the record in SQLite.
//!
//! ```no_run
//! # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
//! let service = posse_serve::Service::builder().data("posse-data").open().await?;
//! let server = posse_http::Server::bind("127.0.0.1:7700".parse()?, None).await?;
//! tokio::spawn(server.serve(service.router()));
//! Ok(service.run(std::future::pending()).await?)
//! # }
//! ```

mod body;
mod error;
mod keeper;
mod nodes;
mod orders;
mod requests;
mod routes;
mod service;
mod store;
mod tasks;

pub use error::Error;
pub use service::{Builder, Service};
pub use store::{backup, restore, restore_without_log};

fn now() -> posse::Time {
    posse::Time::ZERO + std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
