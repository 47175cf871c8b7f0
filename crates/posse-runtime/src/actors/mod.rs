//! Thin shells around the engine's structs. The core actors share one thread, so their messages keep their order.

pub(crate) mod allocator;
pub(crate) mod node_cache;
mod plugin;
pub(crate) mod plugin_host;
pub(crate) mod publisher;
pub(crate) mod queue;

use actix_rt::System;

/// Held by each core actor. If one dies, the others cannot go on, so everything stops and hosts get errors.
struct StopsAll(System);

impl StopsAll {
    fn new() -> Self {
        Self(System::current())
    }
}

impl Drop for StopsAll {
    fn drop(&mut self) {
        self.0.stop();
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
