//! Follows a runtime's events, so that the dashboard can tell what happened before anyone opened it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use posse::{Error, Posse};

use super::history::Histories;
use super::past_usage::PastUsage;

/// What has been gathered so far.
#[derive(Default)]
pub(super) struct Past {
    pub(super) histories: Histories,
    pub(super) usage: PastUsage,
}

/// Its thread ends with the runtime, or at the first event after the chronicle is dropped.
pub(crate) struct Chronicle {
    posse: Posse,
    past: Mutex<Past>,
}

impl Chronicle {
    pub(crate) fn start(posse: &Posse) -> Arc<Self> {
        let chronicle = Arc::new(Self { posse: posse.clone(), past: Mutex::default() });
        let weak = Arc::downgrade(&chronicle);
        // A thread needs no executor, which a host may not have started yet.
        let thread = std::thread::Builder::new().name("chronicle".into()).spawn(move || _ = follow(&weak));
        if let Err(error) = thread {
            tracing::warn!("the dashboard will show no history: {error}");
        }
        chronicle
    }

    pub(super) fn past(&self) -> MutexGuard<'_, Past> {
        self.past.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// It holds the chronicle only while it writes, so that it keeps no runtime from stopping.
fn follow(chronicle: &Weak<Chronicle>) -> Option<()> {
    loop {
        let (snapshot, mut events) = chronicle.upgrade()?.posse.subscribe().wait().ok()?;
        {
            let chronicle = chronicle.upgrade()?;
            let mut past = chronicle.past();
            past.histories.start_from(&snapshot);
            past.usage.start_from(&snapshot);
        }
        drop(snapshot);
        loop {
            let event = match events.next()? {
                Err(Error::Lagged) => break,
                event => event.ok()?,
            };
            let chronicle = chronicle.upgrade()?;
            let mut past = chronicle.past();
            past.histories.follow(&event);
            past.usage.follow(&event);
        }
    }
}
