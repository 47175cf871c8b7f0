//! Thin shells around the engine's structs. The core actors share one thread, so their messages keep their order.

pub(crate) mod allocator;
pub(crate) mod fleet;
pub(crate) mod node_cache;
mod plugin;
mod plugin_host;
pub(crate) mod publisher;
mod queue;

use actix_rt::System;

/// Held by each core actor. If one dies, the others cannot go on, so everything stops and hosts get errors.
struct StopsAll(Option<System>);

impl StopsAll {
    fn new() -> Self {
        Self(Some(System::current()))
    }

    /// For an actor whose work is done.
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for StopsAll {
    fn drop(&mut self) {
        self.0.iter().for_each(System::stop);
    }
}

/// Declares messages that have no reply.
macro_rules! one_way {
    ($($message:ty),+) => {$(
        impl actix::Message for $message {
            type Result = ();
        }
    )+};
}
use one_way;
