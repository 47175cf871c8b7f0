//! Lets a host be a *guest* on the core thread. The actors then run only while it waits for a call.
//!
//! A simulation waits at every instant, and waking another thread for each took about half of its time.

use std::cell::Cell;
use std::pin::pin;

use actix_rt::SystemRunner;
use futures_util::future::{Either, select};

thread_local! {
    /// Set while a guest's own code runs.
    static ACTORS: Cell<Option<SystemRunner>> = const { Cell::new(None) };
}

/// Stops the actors if the guest panics, while the thread can still run their drops.
struct Visit;

impl Drop for Visit {
    fn drop(&mut self) {
        ACTORS.take();
    }
}

/// Runs a guest, and then the actors until they stop.
pub(crate) fn visit<T>(actors: SystemRunner, guest: impl FnOnce() -> T) -> T {
    let _visit = Visit;
    ACTORS.set(Some(actors));
    let result = guest();
    drop(ACTORS.take().map(SystemRunner::run));
    result
}

/// Blocks the thread on a future. For a guest it runs the actors meanwhile.
pub(crate) fn block_on<T>(mut future: impl Future<Output = T> + Unpin) -> T {
    if let Some(actors) = ACTORS.try_with(Cell::take).ok().flatten()
        && let Either::Left((result, _)) = actors.block_on(select(&mut future, pin!(actors.stop_future())))
    {
        ACTORS.set(Some(actors));
        return result;
    }
    // Actors that have stopped have been dropped by now, so a call to them ends with an error.
    pollster::block_on(future)
}
