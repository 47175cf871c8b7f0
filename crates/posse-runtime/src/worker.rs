use std::cell::OnceCell;
use std::io;
use std::time::Duration;

use actix_rt::{Arbiter, ArbiterHandle};
use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};

/// How long an idle thread is given to end. Only a plugin whose `Drop` blocks takes this long.
const JOIN_GRACE: Duration = Duration::from_secs(1);

thread_local! {
    /// Dropped as the thread ends, which its owner sees as a closed channel.
    static ALIVE: OnceCell<Sender<()>> = const { OnceCell::new() };
}

pub(crate) fn tokio_runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// A thread for plugin actors. Dropping it stops and joins the thread.
pub(crate) struct Worker {
    arbiter: Option<Arbiter>,
    handle: ArbiterHandle,
    alive: Receiver<()>,
}

impl Worker {
    pub(crate) fn start(name: String) -> io::Result<Self> {
        let (sender, alive) = channel::bounded(0);
        let runtime = move || {
            ALIVE.with(|slot| drop(slot.set(sender)));
            tokio_runtime()
        };
        let arbiter = Arbiter::builder().name(move |_, _| name.clone()).runtime(runtime).try_build()?;
        Ok(Self { handle: arbiter.handle(), arbiter: Some(arbiter), alive })
    }

    pub(crate) fn handle(&self) -> &ArbiterHandle {
        &self.handle
    }

    /// Tells the thread to stop, and gives up on waiting for it.
    pub(crate) fn abandon(&mut self) {
        self.handle.stop();
        self.arbiter = None;
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.alive.try_recv() == Err(TryRecvError::Disconnected)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.handle.stop();
        if let Some(arbiter) = self.arbiter.take()
            && self.alive.recv_timeout(JOIN_GRACE) == Err(RecvTimeoutError::Disconnected)
        {
            let _ = arbiter.join();
        }
    }
}
