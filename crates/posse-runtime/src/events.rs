use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam::channel::{self, Receiver, Sender, TryRecvError};
use posse_engine::api::Event;
use tokio::sync::watch;

use crate::{Call, Error, Result};

/// A batch of events, shared by all subscribers. `None` says that the reader has lagged.
type Delivery = Option<Arc<Vec<Event>>>;

/// The runtime's end of a stream.
pub(crate) struct Subscriber {
    batches: Sender<Delivery>,
    unread: Arc<AtomicUsize>,
    /// Dropped after `batches`, so that an async reader wakes to a channel that is already closed.
    bell: watch::Sender<()>,
}

impl Subscriber {
    pub(crate) fn has_reader(&self) -> bool {
        !self.bell.is_closed()
    }

    /// Never blocks. False if the reader is gone or has lagged.
    pub(crate) fn send(&self, events: &Arc<Vec<Event>>, buffer: usize) -> bool {
        let has_lagged = self.unread.fetch_add(events.len(), Ordering::Relaxed) > buffer;
        let is_sent = self.batches.send((!has_lagged).then(|| events.clone())).is_ok();
        self.bell.send_replace(());
        is_sent && !has_lagged
    }
}

pub(crate) fn channel() -> (Subscriber, Events) {
    let ((sender, batches), (ring, bell), unread) =
        (channel::unbounded(), watch::channel(()), Arc::default());
    let subscriber = Subscriber { batches: sender, unread: Arc::clone(&unread), bell: ring };
    (subscriber, Events { batches, unread, bell, current: Arc::default(), position: 0, has_lagged: false })
}

/// The runtime's events, in order and with none missing. Get one from [`Posse::subscribe`](crate::Posse::subscribe).
///
/// A slow reader never stalls scheduling. Once it has read what was kept for it, it gets [`Error::Lagged`].
/// As an iterator it blocks, and ends when the runtime has stopped.
#[derive(Debug)]
pub struct Events {
    batches: Receiver<Delivery>,
    unread: Arc<AtomicUsize>,
    bell: watch::Receiver<()>,
    current: Arc<Vec<Event>>,
    position: usize,
    has_lagged: bool,
}

impl Events {
    /// The next event. Dropping the call loses none.
    ///
    /// # Errors
    /// [`Error::Lagged`], or [`Error::Stopped`] after the last event.
    pub fn recv(&mut self) -> Call<'_, Event> {
        Call::new(async {
            loop {
                if let Some(event) = self.try_recv()? {
                    return Ok(event);
                }
                let _ = self.bell.changed().await;
            }
        })
    }

    /// The next event, if there is one now.
    ///
    /// # Errors
    /// As for [`Events::recv`].
    pub fn try_recv(&mut self) -> Result<Option<Event>> {
        self.take(Receiver::try_recv)
    }

    fn take(
        &mut self,
        receive: impl Fn(&Receiver<Delivery>) -> Result<Delivery, TryRecvError>,
    ) -> Result<Option<Event>> {
        while self.position == self.current.len() {
            match receive(&self.batches) {
                Ok(Some(batch)) => {
                    self.unread.fetch_sub(batch.len(), Ordering::Relaxed);
                    (self.current, self.position) = (batch, 0);
                }
                Err(TryRecvError::Empty) if !self.has_lagged => return Ok(None),
                Err(TryRecvError::Disconnected) if !self.has_lagged => return Err(Error::Stopped),
                _ => {
                    self.has_lagged = true;
                    return Err(Error::Lagged);
                }
            }
        }
        self.position += 1;
        Ok(Some(self.current[self.position - 1].clone()))
    }
}

impl Iterator for Events {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        if self.has_lagged {
            return None;
        }
        match self.take(|batches| batches.recv().map_err(TryRecvError::from)) {
            Err(Error::Stopped) => None,
            other => other.transpose(),
        }
    }
}
