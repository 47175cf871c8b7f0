//! One term as leader. It begins with fresh lists, so that it knows of every bind that an earlier leader made.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::Client;
use posse::{Builder, Config, Name};
use posse_http::Site;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::keeper::Keeper;
use super::lease::Mandate;
use super::watch::{Seen, follow};
use super::writer::Writer;
use crate::Error;
use crate::bridge::Bridge;
use crate::objects::{Kind, now};

/// Objects that watches may be ahead by.
const INBOX: usize = 512;
/// Each sync reads its gangs whole, so changes are gathered for a moment while binds are under way.
const GATHER_WHILE_BINDING: Duration = Duration::from_millis(20);
const REPORT_AFTER_NEWS: Duration = Duration::from_millis(250);
/// A reason can also change with time alone.
const REPORT_ANYWAY: Duration = Duration::from_secs(15);
/// Reports take at most one part in so many of the time.
const REPORT_REST: u32 = 10;
/// How long binds may go on after the request to stop, so that gangs are left whole.
const WIND_DOWN: Duration = Duration::from_secs(10);

/// How a term ends.
#[derive(PartialEq)]
pub(super) enum End {
    /// It was asked to stop, and every bind has had its answer.
    Settled,
    /// It was asked to stop, and a bind may still land.
    Unsettled,
    /// Another term has to follow at once.
    Outdated,
}

pub(super) struct Term {
    bridge: Bridge,
    writer: Writer,
    config: watch::Receiver<Config>,
    /// Whether that is newer than the bridge's.
    has_new_config: bool,
    keeper: Keeper,
    inbox: mpsc::Receiver<Seen>,
    _watches: JoinSet<()>,
    /// Nothing is told to posse or written while any kind is among these.
    stale: BTreeSet<Kind>,
    /// When what has been gathered is next taken in.
    next_intake: Instant,
    /// When the last report ended, with its rest.
    reported: Instant,
}

impl Term {
    pub(super) fn new(
        client: &Client,
        names: Vec<Name>,
        builder: Builder,
        (mut config, keeper): (watch::Receiver<Config>, Keeper),
        mandate: Mandate,
        site: Site,
    ) -> Self {
        let ((sender, inbox), mut watches) = (mpsc::channel(INBOX), JoinSet::new());
        for kind in Kind::all() {
            let watch = follow(client.clone(), kind, sender.clone());
            watches.spawn(async { drop(watch.await) });
        }
        let bridge = Bridge::new(names, config.borrow_and_update().clone(), builder, site);
        Self {
            bridge,
            writer: Writer::new(client.clone(), mandate),
            config,
            has_new_config: false,
            keeper,
            inbox,
            _watches: watches,
            stale: Kind::all().collect(),
            next_intake: Instant::now(),
            reported: Instant::now(),
        }
    }

    pub(super) async fn serve(mut self, stop: &mut (impl Future<Output = ()> + Unpin)) -> Result<End, Error> {
        loop {
            if self.stale.is_empty() && std::mem::take(&mut self.has_new_config) {
                let config = self.config.borrow_and_update().clone();
                if !self.bridge.can_take(&config) {
                    return self.wind_down().await.map(|_| End::Outdated);
                }
                self.bridge.sync(now()).await?;
                match self.bridge.reconfigure(config).await? {
                    Ok(()) => tracing::info!("the configuration was reloaded"),
                    Err(refusal) => self.keeper.refuse(&refusal).await,
                }
            }
            self.act().await?;
            let is_open = Instant::now() >= self.next_intake;
            let wake = self.next_wake(is_open);
            tokio::select! {
                () = &mut *stop => return self.wind_down().await,
                (purpose, outcome) = self.writer.answer() => self.bridge.settle(purpose, outcome),
                Some(seen) = self.inbox.recv(), if is_open => self.take_in(seen),
                news = self.bridge.news(), if self.stale.is_empty() => news?,
                Ok(()) = self.config.changed() => self.has_new_config = true,
                () = sleep_until(wake) => {}
            }
        }
    }

    async fn act(&mut self) -> posse::Result<()> {
        if !self.stale.is_empty() {
            return Ok(());
        }
        self.fill().await?;
        if Instant::now() >= self.next_report() {
            let started = Instant::now();
            self.bridge.report().await?;
            self.reported = Instant::now() + started.elapsed() * REPORT_REST;
            self.fill().await?;
        }
        Ok(())
    }

    /// Taking a bind may show that its node has changed, and then the pod is placed again.
    async fn fill(&mut self) -> posse::Result<()> {
        loop {
            self.bridge.sync(now()).await?;
            self.writer.fill(&mut self.bridge);
            if self.bridge.is_settled() {
                return Ok(());
            }
        }
    }

    fn take_in(&mut self, first: Seen) {
        let mut next = Some(first);
        for _ in 0..=INBOX {
            match next.take().or_else(|| self.inbox.try_recv().ok()) {
                Some(Seen::Put(object, json)) => self.bridge.put(&object, json.get()),
                Some(Seen::Removed(kind, key)) => self.bridge.remove(kind, &key),
                Some(Seen::Readable(kind, is_readable)) => self.bridge.set_readable(kind, is_readable),
                Some(Seen::Current(kind, true)) => drop(self.stale.remove(&kind)),
                Some(Seen::Current(kind, false)) => drop(self.stale.insert(kind)),
                None if self.writer.is_binding() => {
                    return self.next_intake = Instant::now() + GATHER_WHILE_BINDING;
                }
                None => return,
            }
        }
    }

    fn next_report(&self) -> Instant {
        self.reported + if self.bridge.has_news() { REPORT_AFTER_NEWS } else { REPORT_ANYWAY }
    }

    fn next_wake(&self, is_open: bool) -> Instant {
        let alarm = self.bridge.next_alarm().map(|time| Instant::now() + (time - now()));
        let duties = alarm.into_iter().chain([self.next_report()]).filter(|_| self.stale.is_empty());
        let intake = (!is_open).then_some(self.next_intake);
        duties.chain(intake).min().unwrap_or(Instant::now() + REPORT_ANYWAY)
    }

    /// Finishes the binds that posse has decided, removes its taints, and takes in nothing new.
    async fn wind_down(mut self) -> Result<End, Error> {
        let deadline = Instant::now() + WIND_DOWN;
        self.bridge.close();
        if self.stale.is_empty() {
            self.fill().await?;
        }
        while self.writer.is_binding() {
            let Ok((purpose, outcome)) = tokio::time::timeout_at(deadline, self.writer.answer()).await else {
                return Ok(End::Unsettled);
            };
            self.bridge.settle(purpose, outcome);
            if self.stale.is_empty() && Instant::now() + WIND_DOWN / 2 < deadline {
                self.fill().await?;
            }
        }
        Ok(End::Settled)
    }
}
