//! Listens, and bounds what a client can hold on to.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutStream;

use crate::Tokens;
use crate::guard::guard;
use crate::problem::Problem;

/// More wait in the kernel's backlog. It is below the usual limit of 1,024 open files.
const MAX_CONNECTIONS: usize = 512;
/// For a request's head, and so also for an idle connection.
const HEAD_WITHIN: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// A client that takes no byte for so long is dropped.
const WRITE_WITHIN: Duration = Duration::from_secs(10);
const REST_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Why a [`Server`] cannot listen.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address is not loopback, and there is no token.
    #[error("{0} is not a loopback address, so it needs a token: set POSSE_TOKEN")]
    NeedsToken(SocketAddr),
    /// The token is empty, or could not be sent in a header.
    #[error("POSSE_TOKEN has to be one or more visible ASCII characters, with no spaces")]
    BadToken,
    /// The system refused.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, #[source] std::io::Error),
}

/// Serves a router over HTTP/1.1, without TLS.
///
/// With a token, every route but `/healthz` and `/readyz` needs it. A page of another origin can only read.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    token: Option<Arc<str>>,
    others: Tokens,
}

impl Server {
    /// Listens. Space around the token is dropped. It needs a tokio runtime with I/O and timers.
    ///
    /// # Errors
    /// If the address is not loopback and there is no token, or the token or the address cannot be used.
    pub async fn bind(address: SocketAddr, token: Option<&str>) -> Result<Self, Error> {
        let token = token.map(str::trim);
        match token {
            None if !address.ip().is_loopback() => return Err(Error::NeedsToken(address)),
            Some(token) if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                return Err(Error::BadToken);
            }
            _ => {}
        }
        let refused = |error| Error::Listen(address, error);
        let listener = TcpListener::bind(address).await.map_err(refused)?;
        Ok(Self {
            address: listener.local_addr().map_err(refused)?,
            listener,
            token: token.map(Arc::from),
            others: Tokens::default(),
        })
    }

    /// Also accepts a service's tokens, each within its scope, if it has a token of its own.
    #[must_use]
    pub fn accept(self, others: Tokens) -> Self {
        Self { others, ..self }
    }

    /// The address, with the port that was chosen if it was 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until the future is dropped, which closes every connection.
    pub async fn serve(self, router: Router) -> std::convert::Infallible {
        let unknown = Problem::new(StatusCode::NOT_FOUND, "there is no such path; /openapi.json lists them");
        let router = Router::new().fallback_service(router.fallback(async || unknown));
        let service =
            TowerToHyperService::new(router.layer(from_fn_with_state((self.token, self.others), guard)));
        let (mut protocol, mut connections) = (http1::Builder::new(), JoinSet::new());
        protocol.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(MAX_HEAD_BYTES);
        loop {
            let accepted = tokio::select! {
                Some(_) = connections.join_next() => continue,
                accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
            };
            match accepted {
                Ok((socket, _)) => {
                    let _ = socket.set_nodelay(true);
                    let mut socket = TimeoutStream::new(socket);
                    socket.set_write_timeout(Some(WRITE_WITHIN));
                    connections
                        .spawn(protocol.serve_connection(TokioIo::new(Box::pin(socket)), service.clone()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(REST_AFTER_FAILED_ACCEPT).await;
                }
            }
        }
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
