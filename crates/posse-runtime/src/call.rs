use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use crate::Result;

/// A call to the runtime. Await it on any executor, or block on it with [`Call::wait`].
///
/// Nothing happens until then. If it is dropped on the way, its changes apply whole or not at all.
#[must_use = "a call does nothing until it is awaited or waited for"]
pub struct Call<'a, T>(BoxFuture<'a, Result<T>>);

impl<'a, T> Call<'a, T> {
    pub(crate) fn new(future: impl Future<Output = Result<T>> + Send + 'a) -> Self {
        Self(Box::pin(future))
    }

    /// Blocks the thread until the call returns.
    ///
    /// # Errors
    /// Those of the call.
    pub fn wait(self) -> Result<T> {
        // Inside a tokio task, a used-up budget would otherwise never be refilled.
        crate::guest::block_on(tokio::task::coop::unconstrained(self.0))
    }
}

impl<T> Future for Call<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> std::fmt::Debug for Call<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Call")
    }
}
