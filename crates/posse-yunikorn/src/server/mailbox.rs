//! Holds the messages for one kind of stream, whether or not one is open.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use tokio::sync::Notify;
use tonic::Status;

/// How much is kept for a stream that is closed or slow, as it would be on the wire.
pub(super) const MAX_KEPT_BYTES: usize = 64 << 20;

pub(super) struct Mailbox<T>(Arc<Mutex<Inner<T>>>);

struct Inner<T> {
    kept: VecDeque<(T, usize)>,
    bytes: usize,
    /// Whether messages were dropped. Only a new registration mends that.
    has_overflowed: bool,
    /// Counts registrations, so that a late message of an old one goes nowhere.
    epoch: u64,
    /// Counts streams. Only the latest is served.
    reader: u64,
    is_open: bool,
    waker: Option<Waker>,
    /// Tells those who wait for it that nothing is kept any more.
    emptied: Arc<Notify>,
}

/// Ends when a newer one is opened.
pub(super) struct Reader<T> {
    mailbox: Mailbox<T>,
    number: u64,
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        let (kept, bytes, has_overflowed, epoch, reader, is_open, waker, emptied) = Default::default();
        Self(Arc::new(Mutex::new(Inner {
            kept,
            bytes,
            has_overflowed,
            epoch,
            reader,
            is_open,
            waker,
            emptied,
        })))
    }
}

impl<T> Mailbox<T> {
    fn lock(&self) -> MutexGuard<'_, Inner<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Drops what is kept, and from now on takes only the messages of this registration.
    pub(super) fn begin(&self, epoch: u64) {
        let mut inner = self.lock();
        if inner.epoch < epoch {
            (inner.kept, inner.bytes, inner.has_overflowed, inner.epoch) = (VecDeque::new(), 0, false, epoch);
        }
    }

    /// Whether a stream is open and has little left to read.
    pub(super) fn is_keeping_up(&self) -> bool {
        let inner = self.lock();
        inner.is_open && inner.bytes < MAX_KEPT_BYTES / 2
    }

    /// Waits until a stream has taken every message that is kept.
    pub(super) async fn until_empty(&self) {
        let emptied = self.lock().emptied.clone();
        let notice = emptied.notified();
        if !self.lock().kept.is_empty() {
            notice.await;
        }
    }

    pub(super) fn open(&self) -> Reader<T> {
        let mut inner = self.lock();
        (inner.reader, inner.is_open) = (inner.reader + 1, true);
        inner.waker.take().into_iter().for_each(Waker::wake);
        Reader { mailbox: self.clone(), number: inner.reader }
    }

    pub(super) fn clear(&self) {
        let mut inner = self.lock();
        (inner.kept, inner.bytes) = (VecDeque::new(), 0);
    }

    pub(super) fn post(&self, epoch: u64, message: T)
    where
        T: prost::Message,
    {
        self.begin(epoch);
        let (bytes, mut inner) = (message.encoded_len(), self.lock());
        if inner.epoch != epoch || inner.has_overflowed {
            return;
        }
        inner.bytes += bytes;
        inner.kept.push_back((message, bytes));
        if inner.bytes > MAX_KEPT_BYTES {
            tracing::error!("the resource manager has left too much unread, and has to register again");
            (inner.kept, inner.bytes, inner.has_overflowed) = (VecDeque::new(), 0, true);
        }
        inner.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl<T> Reader<T> {
    pub(super) fn poll(&self, cx: &Context<'_>) -> Poll<Result<T, Status>> {
        let mut inner = self.mailbox.lock();
        if inner.reader != self.number {
            return Poll::Ready(Err(Status::aborted("a newer stream of this kind has taken over")));
        }
        if inner.has_overflowed {
            let cause = format!(
                "over {} MiB of answers were left unread and are lost; register again",
                MAX_KEPT_BYTES >> 20
            );
            return Poll::Ready(Err(Status::data_loss(cause)));
        }
        let Some((message, bytes)) = inner.kept.pop_front() else {
            inner.waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        inner.bytes -= bytes;
        if inner.kept.is_empty() {
            inner.emptied.notify_waiters();
        }
        Poll::Ready(Ok(message))
    }
}

impl<T> Drop for Reader<T> {
    fn drop(&mut self) {
        let mut inner = self.mailbox.lock();
        inner.is_open &= inner.reader != self.number;
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    fn read(reader: &Reader<String>) -> Poll<Result<usize, Code>> {
        let read = reader.poll(&Context::from_waker(Waker::noop()));
        read.map(|read| read.map(|text| text.len()).map_err(|status| status.code()))
    }

    #[test]
    fn what_is_left_unread_past_the_bound_is_reported_until_the_next_registration() {
        let (mailbox, mebibyte) = (Mailbox::default(), "x".repeat((1 << 20) - 4));
        (0..64).for_each(|_| mailbox.post(1, mebibyte.clone()));
        assert_eq!(read(&mailbox.open()), Poll::Ready(Ok(mebibyte.len())));
        (0..2).for_each(|_| mailbox.post(1, mebibyte.clone()));
        assert_eq!([(); 2].map(|()| read(&mailbox.open())), [Poll::Ready(Err(Code::DataLoss)); 2]);

        mailbox.begin(2);
        mailbox.post(1, "late".to_owned());
        assert_eq!(read(&mailbox.open()), Poll::Pending);
    }
}
