//! posse behind Apache YuniKorn's scheduler interface.
//!
//! - [`Scheduler`] is the interface in process, and [`ResourceManager`] and [`Predicates`] its callbacks.
//! - [`Server`] serves it over gRPC.
//! - [`convert`] turns a `queues.yaml` into posse's TOML.

mod amounts;
mod error;
mod manager;
mod partition;
mod plugins;
mod queues;
mod scheduler;
mod server;
mod settings;
mod users;

pub use async_trait::async_trait;
pub use error::Error;
pub use manager::{CallbackResult, Fit, Predicates, ResourceManager};
pub use queues::{Conversion, convert, is_queues_file};
pub use scheduler::{Builder, Scheduler};
pub use server::Server;

/// Generated code refers to other packages by their paths.
#[allow(missing_docs, clippy::all)]
mod generated {
    pub mod si {
        pub mod v1 {
            tonic::include_proto!("si.v1");
        }
    }

    pub mod posse {
        pub mod si {
            pub mod v1 {
                tonic::include_proto!("posse.si.v1");
            }
        }
    }
}

/// The messages of the extension service, with its client.
pub use generated::posse::si::v1 as extension;
/// The messages of `si.v1`, with its client.
pub use generated::si::v1 as si;
