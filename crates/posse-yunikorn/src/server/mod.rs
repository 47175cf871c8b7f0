//! The scheduler over gRPC.

mod mailbox;
mod remote;
mod service;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use posse::Invalid;
use posse_input::Source;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use crate::extension::extension_server::ExtensionServer;
use crate::si::scheduler_server::SchedulerServer;
use crate::{Error, Scheduler};
use service::Service;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
const MAX_REQUEST_BYTES: usize = 64 << 20;
const STREAMS_PER_CONNECTION: u32 = 64;
/// A peer that has vanished is noticed, so that answers are kept for its next stream.
const PING_EVERY: Duration = Duration::from_secs(20);

/// Serves `si.v1.Scheduler` and the extension, with gRPC's health and reflection.
pub struct Server {
    builder: tonic::transport::Server,
    incoming: TcpIncoming,
    address: SocketAddr,
}

impl Server {
    /// Listens on a loopback address, in the clear. It needs a tokio runtime.
    ///
    /// # Errors
    /// [`Error::Invalid`] for any other address, or [`Error::Serve`].
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        if !address.ip().is_loopback() {
            let cause =
                format!("{address} is not a loopback address, so it needs TLS with client certificates");
            return Err(Invalid::new(cause).into());
        }
        Self::listen(tonic::transport::Server::builder(), address)
    }

    /// Listens on any address, for clients whose certificate `client_ca` has signed. The files are PEM.
    ///
    /// # Errors
    /// [`Error::File`], [`Error::Invalid`] or [`Error::Serve`].
    pub fn bind_tls(
        address: SocketAddr,
        certificate: &Path,
        key: &Path,
        client_ca: &Path,
    ) -> Result<Self, Error> {
        let identity = Identity::from_pem(Source::read(certificate)?.text(), Source::read(key)?.text());
        let tls = ServerTlsConfig::new()
            .identity(identity)
            .client_ca_root(Certificate::from_pem(Source::read(client_ca)?.text()));
        let builder = tonic::transport::Server::builder().tls_config(tls).map_err(|error| {
            let cause =
                std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            Invalid::new(format!("the TLS files cannot be used: {cause}"))
        });
        Self::listen(builder?, address)
    }

    /// The address, with the port that was chosen if it was 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until the future is dropped.
    ///
    /// # Errors
    /// [`Error::Serve`].
    pub async fn serve(self, scheduler: Scheduler) -> Result<(), Error> {
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_serving::<SchedulerServer<Service>>().await;
        health.set_serving::<ExtensionServer<Service>>().await;
        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS);
            builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let service = Service::new(scheduler);
        let router = (self
            .builder
            .http2_keepalive_interval(Some(PING_EVERY))
            .max_concurrent_streams(STREAMS_PER_CONNECTION))
        .add_service(SchedulerServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(ExtensionServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(health_service)
        .add_service(reflection().build_v1().map_err(failed)?)
        .add_service(reflection().build_v1alpha().map_err(failed)?);
        router.serve_with_incoming(self.incoming).await.map_err(failed)
    }

    fn listen(builder: tonic::transport::Server, address: SocketAddr) -> Result<Self, Error> {
        let incoming = TcpIncoming::bind(address).map_err(|error| failed(format!("{address}: {error}")))?;
        Ok(Self {
            builder,
            address: incoming.local_addr().map_err(failed)?,
            incoming: incoming.with_nodelay(Some(true)),
        })
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

fn failed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Serve(error.into())
}
