//! A call to the runtime, which Python blocks on or polls from an event loop.
//!
//! The runtime's threads never take the GIL to wake a caller, so a busy interpreter cannot hold up scheduling.

use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, unbounded};
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;
use serde::Serialize;

use crate::convert::{raise, to_python};

/// A blocked caller looks for Ctrl-C this often.
const SIGNALS_EVERY: Duration = Duration::from_millis(50);

pub(crate) type Reply = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

/// The numbers of the calls that have to be polled again.
static WOKEN: LazyLock<(Sender<u64>, Receiver<u64>)> = LazyLock::new(unbounded);

struct WakeLoop(u64);

impl Wake for WakeLoop {
    fn wake(self: Arc<Self>) {
        let _ = WOKEN.0.send(self.0);
    }
}

struct WakeThread(std::thread::Thread);

impl Wake for WakeThread {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Waits for the next calls that have to be polled again.
#[pyfunction]
pub(crate) fn next_woken(py: Python<'_>) -> Vec<u64> {
    py.detach(|| WOKEN.1.recv().into_iter().chain(WOKEN.1.try_iter()).collect())
}

type Pending = Pin<Box<dyn Future<Output = posse::Result<Reply>> + Send>>;

/// It is used once.
#[pyclass(frozen, generic)]
pub(crate) struct Call(Mutex<Option<Pending>>);

impl Call {
    pub(crate) fn with_reply(future: impl Future<Output = posse::Result<Reply>> + Send + 'static) -> Self {
        Self(Mutex::new(Some(Box::pin(future))))
    }

    pub(crate) fn of<T: Serialize + Send + 'static>(
        future: impl Future<Output = posse::Result<T>> + Send + 'static,
    ) -> Self {
        Self::with_reply(async {
            future.await.map(|value| Box::new(move |py: Python<'_>| to_python(py, &value)) as Reply)
        })
    }

    fn step(&self, waker: &Waker) -> Option<posse::Result<Reply>> {
        let mut pending = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(future) = pending.as_mut() else { return Some(Err(posse::Error::Stopped)) };
        let Poll::Ready(reply) = future.as_mut().poll(&mut Context::from_waker(waker)) else { return None };
        *pending = None;
        Some(reply)
    }
}

#[pymethods]
impl Call {
    /// Blocks without the GIL.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let timeout = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        let (waker, started) = (Waker::from(Arc::new(WakeThread(std::thread::current()))), Instant::now());
        loop {
            let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(started.elapsed()));
            let reply = py.detach(|| {
                self.step(&waker).or_else(|| {
                    std::thread::park_timeout(left.min(SIGNALS_EVERY));
                    self.step(&waker)
                })
            });
            match reply {
                Some(reply) => return reply.map_err(raise)?(py),
                None if left.is_zero() => break,
                None => py.check_signals().inspect_err(|_| self.close())?,
            }
        }
        self.close();
        Err(PyTimeoutError::new_err("nothing came in time"))
    }

    /// The result in a tuple of one. Without one yet, `next_woken` will return `number` when it is worth another try.
    fn poll(&self, py: Python<'_>, number: u64) -> PyResult<Option<(Py<PyAny>,)>> {
        let reply = py.detach(|| self.step(&Waker::from(Arc::new(WakeLoop(number)))));
        reply.map(|reply| Ok((reply.map_err(raise)?(py)?,))).transpose()
    }

    /// Gives the call up. A traceback may keep this object for long, and the call may hold a lock.
    fn close(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
