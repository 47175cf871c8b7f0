//! Tells when actors that share one thread have nothing left to do, without a message that would change their turns.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use actix_rt::{Arbiter, ArbiterHandle};

/// More than the messages between a plugin's answer and the round that it starts.
const QUIET_TURNS: usize = 12;

#[derive(Clone)]
pub(crate) struct Lockstep {
    /// Goes up with each message to the node cache, and is odd while a round is due or under way.
    activity: Arc<AtomicU64>,
    thread: ArbiterHandle,
}

impl Lockstep {
    pub(crate) fn on_this_thread() -> Self {
        Self { activity: Arc::default(), thread: Arbiter::current() }
    }

    pub(crate) fn note_message(&self, is_busy: bool) {
        self.activity.store((self.activity.load(Relaxed) | 1) + 1 + u64::from(is_busy), Relaxed);
    }

    /// If the actors' turns bring no message, nothing more can happen without the host.
    pub(crate) fn once_quiet(&self, then: impl FnOnce() + Send + 'static) {
        let activity = self.activity.clone();
        self.thread.spawn(async move {
            let (mut seen, mut turns) = (0, 0);
            while turns < QUIET_TURNS {
                tokio::task::yield_now().await;
                let before = std::mem::replace(&mut seen, activity.load(Relaxed));
                turns = if seen == before && seen % 2 == 0 { turns + 1 } else { 0 };
            }
            then();
        });
    }
}
