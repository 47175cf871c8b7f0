//! posse as a service: nodes and gangs over HTTP, with the record in SQLite.
//!
//! ```no_run
//! # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
//! let service = posse_serve::Service::builder().data("posse-data").open().await?;
//! let server = posse_http::Server::bind("127.0.0.1:7700".parse()?, None).await?;
//! tokio::spawn(server.accept(service.tokens()).serve(service.router()));
//! Ok(service.run(std::future::pending()).await?)
//! # }
//! ```

mod body;
mod desk;
mod error;
mod keeper;
mod leases;
mod nodes;
mod orders;
mod requests;
mod rights;
mod routes;
mod service;
mod store;
mod tasks;

pub use error::Error;
pub use service::{Builder, Service};
pub use store::{backup, restore, restore_without_log};
