//! The one writer. It applies requests, stores the runtime's events in their order, and answers after the commit.
//!
//! Requests that come during a commit share the next. If one fails, the runtime is ahead of the database, so it is
//! built anew from there, and stays paused until the database takes writes again.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::FutureExt;
use posse::{Change, Events, Posse};
use posse_http::extend::{DEFAULT, Gate, Problem, show_behind};
use posse_http::{Shown, Site};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::Error;
use crate::orders::Orders;
use crate::store::{Bodies, Store};

const INBOX: usize = 1024;
const PROBE_EVERY: Duration = Duration::from_secs(1);
const MAX_REST: Duration = Duration::from_mins(1);
/// A crash costs a plugin what it has learnt since it was last saved.
const SAVE_HISTORY_EVERY: Duration = Duration::from_secs(30);

pub(crate) enum Request {
    Apply(Orders),
    Reload,
    /// Waits until all that the runtime of this number has done is stored.
    Settle(u64),
}

type Call = (Request, oneshot::Sender<Result<(), Problem>>);

/// The way to the keeper.
#[derive(Clone)]
pub(crate) struct Desk(mpsc::Sender<Call>);

impl Desk {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Call>) {
        let (sender, inbox) = mpsc::channel(INBOX);
        (Self(sender), inbox)
    }

    pub(crate) async fn ask(&self, request: Request) -> Result<(), Problem> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send((request, reply)).await;
        answer.await.map_err(|_| posse::Error::Stopped)?
    }
}

/// What outlasts a runtime.
struct Home {
    store: Store,
    /// With the configuration as it last was.
    builder: posse::Builder,
    config_file: Option<PathBuf>,
    site: Site,
    desk: Desk,
    runtimes: u64,
}

struct Live {
    posse: Posse,
    events: Events,
    _shown: Shown,
}

pub(crate) struct Keeper {
    home: Home,
    live: Live,
    /// Why writes are refused.
    failure: Option<String>,
    /// How long placements wait after the next good probe. What filled the disk may be a placement, which a write can call off.
    rest: Duration,
    resume_at: Option<Instant>,
    /// The first error of the open transaction.
    error: Option<rusqlite::Error>,
    next_chore: Instant,
}

impl Home {
    /// A paused runtime with all that is stored.
    async fn start(&mut self) -> Result<Live, Error> {
        let posse = self.builder.clone().paused().event_buffer(usize::MAX).start().await?;
        let (_, mut events) = posse.subscribe().await?;
        self.store.load(&posse).await?;
        while let Some(event) = events.try_recv()? {
            self.store.note_restored(&event);
        }
        for (plugin, _) in posse.save_histories().await? {
            if let Some(history) = self.store.history(&plugin)? {
                posse.restore_history(plugin, history).await?;
            }
        }
        self.builder = self.builder.clone().config(posse.config().await?);
        self.runtimes += 1;
        let (desk, number) = (self.desk.clone(), self.runtimes);
        let gate: Gate = Arc::new(move || {
            let desk = desk.clone();
            async move { desk.ask(Request::Settle(number)).await }.boxed()
        });
        Ok(Live { _shown: show_behind(&self.site, DEFAULT.into(), &posse, Some(gate)), posse, events })
    }
}

impl Keeper {
    pub(crate) async fn open(
        builder: posse::Builder,
        config_file: Option<PathBuf>,
        data: Option<PathBuf>,
        site: Site,
        desk: Desk,
    ) -> Result<Self, Error> {
        let builder = config_file.iter().fold(builder, posse::Builder::config_file);
        builder.check()?;
        let mut home = Home { store: Store::open(data)?, builder, config_file, site, desk, runtimes: 0 };
        let live = home.start().await?;
        home.store.begin_service()?;
        live.posse.apply([Change::resume()]).await?;
        Ok(Self {
            home,
            live,
            failure: None,
            rest: Duration::ZERO,
            resume_at: None,
            error: None,
            next_chore: Instant::now() + SAVE_HISTORY_EVERY,
        })
    }

    pub(crate) async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Call>,
        mut stop: oneshot::Receiver<()>,
    ) -> Result<(), Error> {
        let mut calls = Vec::new();
        loop {
            tokio::select! {
                _ = inbox.recv_many(&mut calls, INBOX) => {}
                event = self.live.events.recv() => {
                    let event = event?;
                    self.write(|store| store.record(&event, &Bodies::default()));
                }
                () = sleep_until(self.next_chore) => self.do_chore().await?,
                _ = &mut stop => break,
            }
            self.serve(&mut calls).await?;
        }
        self.save_histories().await;
        self.serve(&mut calls).await?;
        self.live.posse.shutdown().await?;
        self.home.store.close();
        Ok(())
    }

    async fn serve(&mut self, calls: &mut Vec<Call>) -> Result<(), Error> {
        let (mut answers, mut must_settle) = (Vec::new(), false);
        for (request, reply) in calls.drain(..) {
            let answer = match (request, &self.failure) {
                (Request::Settle(number), _) if number == self.home.runtimes => {
                    must_settle = true;
                    Ok(())
                }
                (Request::Settle(_), _) => Err(Problem::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the record was just read anew; ask again",
                )),
                (_, Some(failure)) => Err(Problem::new(StatusCode::INSUFFICIENT_STORAGE, failure)),
                (Request::Apply(orders), _) => self.apply(orders).await,
                (Request::Reload, _) => self.reload().await,
            };
            answers.push((reply, answer));
        }
        if must_settle {
            // A status shows a moment before its event is sent, and any message is answered after both.
            self.live.posse.cluster().await?;
        }
        self.record_events(&Bodies::default())?;
        self.write(Store::commit);
        let refusal = match self.error.take() {
            Some(error) => Some(self.fall_back(&error).await?),
            None => None,
        };
        answers.into_iter().for_each(|(reply, answer)| drop(reply.send(refusal.clone().map_or(answer, Err))));
        Ok(())
    }

    async fn apply(&mut self, orders: Orders) -> Result<(), Problem> {
        let (bodies, notes) = orders.apply(&self.live.posse, &self.home.store).await?;
        self.record_events(&bodies)?;
        notes.iter().for_each(|note| self.write(|store| store.note(note)));
        Ok(())
    }

    async fn reload(&mut self) -> Result<(), Problem> {
        let no_file =
            || Problem::new(StatusCode::CONFLICT, "the service was started without a configuration file");
        self.live.posse.reload_file(self.home.config_file.as_ref().ok_or_else(no_file)?).await?;
        self.home.builder = self.home.builder.clone().config(self.live.posse.config().await?);
        Ok(())
    }

    fn record_events(&mut self, bodies: &Bodies) -> posse::Result<()> {
        while let Some(event) = self.live.events.try_recv()? {
            self.write(|store| store.record(&event, bodies));
        }
        Ok(())
    }

    /// After an error the transaction may be gone, and a later write would be committed by itself.
    fn write(&mut self, write: impl FnOnce(&mut Store) -> rusqlite::Result<()>) {
        if self.error.is_none() {
            self.error = write(&mut self.home.store).err();
        }
    }

    async fn fall_back(&mut self, error: &rusqlite::Error) -> Result<Problem, Error> {
        let failure = format!("the data folder cannot be written, so nothing changes until it can: {error}");
        tracing::error!("{failure}");
        self.home.store.roll_back();
        self.home.site.set_trouble(Some(&failure));
        let ahead = std::mem::replace(&mut self.live, self.home.start().await?);
        ahead.posse.apply([Change::pause()]).await?;
        ahead.posse.shutdown().await?;
        (self.next_chore, self.resume_at) = (Instant::now() + PROBE_EVERY, None);
        Ok(Problem::new(StatusCode::INSUFFICIENT_STORAGE, self.failure.insert(failure)))
    }

    async fn do_chore(&mut self) -> posse::Result<()> {
        let now = Instant::now();
        match &self.failure {
            Some(_) if self.home.store.probe().is_ok() => {
                tracing::warn!("the data folder can be written again");
                (self.failure, self.resume_at) = (None, Some(now + self.rest));
                self.rest = (self.rest * 4).clamp(PROBE_EVERY * 4, MAX_REST);
            }
            None if self.resume_at.is_none() => self.rest = Duration::ZERO,
            _ => {}
        }
        if self.resume_at.take_if(|time| *time <= now).is_some() {
            self.home.site.set_trouble(None);
            self.live.posse.apply([Change::resume()]).await?;
        }
        let usual = if self.failure.is_some() { PROBE_EVERY } else { SAVE_HISTORY_EVERY };
        self.next_chore = self.resume_at.unwrap_or(now + usual);
        self.save_histories().await;
        Ok(())
    }

    async fn save_histories(&mut self) {
        if let (None, Ok(histories)) = (&self.failure, self.live.posse.save_histories().await) {
            for (plugin, history) in histories {
                self.write(|store| store.put_history(&plugin, &history));
            }
        }
    }
}
