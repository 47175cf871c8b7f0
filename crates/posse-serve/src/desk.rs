//! The way from the routes to the keeper.

use axum::http::StatusCode;
use posse::Name;
use posse_http::extend::{Problem, Scope, TokenDigest};
use tokio::sync::{mpsc, oneshot};

use crate::leases::{Leases, Renewal};
use crate::orders::Orders;
use crate::rights::Caller;
use crate::store::Store;

pub(crate) const INBOX: usize = 1024;

/// It runs after a commit, so it sees only what is stored.
type Read = Box<dyn FnOnce(&Store, &Leases) + Send>;

pub(crate) enum Request {
    Write(Write),
    Read(Read),
    /// Waits until all that the runtime of this number has done is stored.
    Settle(u64),
}

pub(crate) enum Write {
    Apply(Orders, Caller),
    Reload,
    /// `None` ends the node's lease.
    Lease(Name, Option<std::sync::Arc<Renewal>>),
    /// `None` revokes the token of this name.
    Token(Name, Option<(TokenDigest, Scope)>),
}

pub(crate) type Call = (Request, oneshot::Sender<Result<(), Problem>>);

#[derive(Clone)]
pub(crate) struct Desk(mpsc::Sender<Call>);

impl Desk {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Call>) {
        let (sender, inbox) = mpsc::channel(INBOX);
        (Self(sender), inbox)
    }

    pub(crate) async fn ask(&self, request: Request) -> Result<(), Problem> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send((request, reply)).await;
        answer.await.map_err(|_| posse::Error::Stopped)?
    }

    pub(crate) async fn write(&self, write: Write) -> Result<(), Problem> {
        self.ask(Request::Write(write)).await
    }

    pub(crate) async fn apply(&self, orders: impl Into<Orders>, caller: Caller) -> Result<(), Problem> {
        self.write(Write::Apply(orders.into(), caller)).await
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store, &Leases) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let (reply, answer) = oneshot::channel();
        self.ask(Request::Read(Box::new(|store, leases| drop(reply.send(read(store, leases)))))).await?;
        let read = answer.await.map_err(|_| posse::Error::Stopped)?;
        read.map_err(|error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, error))
    }
}
