//! The one writer. It applies requests, stores the runtime's events in their order, and answers after the commit.
//!
//! Requests that come during a commit share the next. If one fails, the runtime is ahead of the database, so it is
//! built anew from there, and stays paused until the database takes writes again.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::FutureExt;
use posse::{Change, Config, EventKind, Events, Name, Posse, Time};
use posse_http::extend::{DEFAULT, Gate, Problem, replace_tokens, show_behind};
use posse_http::{Shown, Site, Tokens};
use posse_input::printable;
use posse_model::config::{QueueEdits, Settings};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::Error;
use crate::desk::{Call, Desk, INBOX, Request, Write};
use crate::leases::{Leases, Renewal};
use crate::orders::{Orders, State};
use crate::rights::Caller;
use crate::store::{Bodies, Store};

const PROBE_EVERY: Duration = Duration::from_secs(1);
const MAX_WAIT_FOR_AGENTS: Duration = Duration::from_secs(30);
const MAX_REST: Duration = Duration::from_mins(1);
/// A crash costs a plugin what it has learnt since it was last saved.
const SAVE_HISTORY_EVERY: Duration = Duration::from_secs(30);

/// What outlasts a runtime.
struct Home {
    store: Store,
    builder: posse::Builder,
    config_file: Option<PathBuf>,
    /// As it was last read from that file.
    loaded: Config,
    tokens: Tokens,
    site: Site,
    desk: Desk,
    runtimes: u64,
}

struct Live {
    posse: Posse,
    events: Events,
    /// With the changes that requests have made to the queues.
    config: Config,
    leases: Leases,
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
        let config = self.store.queue_edits()?.apply_to(self.loaded.clone());
        // The runtime counts usage for the metrics alone. The store keeps it.
        let builder = self.builder.clone().config(config.clone()).keep_usage(Duration::ZERO);
        let posse = builder.paused().event_buffer(usize::MAX).start().await.map_err(with_stored_queues)?;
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
        let leases =
            Leases::new(self.store.leases().map_err(|error| self.store.unreadable(error))?, Instant::now());
        self.read_tokens()?;
        self.runtimes += 1;
        let (desk, number) = (self.desk.clone(), self.runtimes);
        let gate: Gate = Arc::new(move || {
            let desk = desk.clone();
            async move { desk.ask(Request::Settle(number)).await }.boxed()
        });
        Ok(Live {
            _shown: show_behind(&self.site, DEFAULT.into(), &posse, Some(gate)),
            posse,
            events,
            config,
            leases,
        })
    }

    fn read_tokens(&self) -> Result<(), Error> {
        let stored = self.store.tokens().map_err(|error| self.store.unreadable(error))?;
        replace_tokens(&self.tokens, stored.into_iter().map(|(_, digest, scope)| (digest, scope)).collect());
        Ok(())
    }
}

/// The file has been checked by itself, so such a fault comes from the queues that requests have made.
fn with_stored_queues(error: posse::Error) -> posse::Error {
    let posse::Error::Config(invalid) = error else { return error };
    posse::Error::Config(posse::Invalid::new(format!(
        "with the queues that were changed over HTTP: {invalid}. Change those before the file"
    )))
}

/// Checks the file with its plugins first, so that an error has its line.
fn load(builder: &posse::Builder, file: Option<&PathBuf>) -> posse::Result<Config> {
    file.into_iter().fold(builder.clone(), posse::Builder::config_file).check()?;
    Ok(file.map(Config::load).transpose()?.unwrap_or_default())
}

impl Keeper {
    pub(crate) async fn open(
        builder: posse::Builder,
        config_file: Option<PathBuf>,
        data: Option<PathBuf>,
        (site, tokens): (Site, Tokens),
        desk: Desk,
    ) -> Result<Self, Error> {
        let loaded = load(&builder, config_file.as_ref())?;
        let mut home =
            Home { store: Store::open(data)?, builder, config_file, loaded, tokens, site, desk, runtimes: 0 };
        let live = home.start().await?;
        // An edit of a queue that the file has changed since is dropped for good.
        home.store.begin_service(&live.posse, &QueueEdits::between(&home.loaded, &live.config))?;
        // A gang may have ended well while the server was down. Its agent gets time to say so before its limit stops it.
        let is_overdue = |gang: &posse::GangStatus| gang.stops_at.is_some_and(|time| time <= Time::now());
        let longest_lease = live.leases.longest();
        let awaits_agents =
            longest_lease.is_some() && live.posse.snapshot().await?.gangs.iter().any(is_overdue);
        let resume_at = longest_lease
            .filter(|_| awaits_agents)
            .map(|lease| Instant::now() + lease.min(MAX_WAIT_FOR_AGENTS));
        if resume_at.is_none() {
            live.posse.apply([Change::resume()]).await?;
        }
        Ok(Self {
            home,
            live,
            failure: None,
            rest: Duration::ZERO,
            resume_at,
            error: None,
            next_chore: resume_at.unwrap_or(Instant::now() + SAVE_HISTORY_EVERY),
        })
    }

    pub(crate) async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Call>,
        mut stop: oneshot::Receiver<()>,
    ) -> Result<(), Error> {
        let mut calls = Vec::new();
        loop {
            let lease_check = self.live.leases.next_check().filter(|_| self.failure.is_none());
            tokio::select! {
                _ = inbox.recv_many(&mut calls, INBOX) => {}
                event = self.live.events.recv() => {
                    let event = event?;
                    self.write(|store| store.record(&event, &Bodies::default()));
                }
                () = sleep_until(self.next_chore) => self.do_chore().await?,
                () = sleep_until(lease_check.unwrap_or(self.next_chore)), if lease_check.is_some() => self.check_leases().await?,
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
        let (mut answers, mut reads, mut must_settle, mut has_new_tokens) =
            (Vec::new(), Vec::new(), false, false);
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
                (Request::Read(read), _) => {
                    reads.push(read);
                    Ok(())
                }
                (Request::Write(_), Some(failure)) => {
                    Err(Problem::new(StatusCode::INSUFFICIENT_STORAGE, failure))
                }
                (Request::Write(Write::Apply(orders, caller)), _) => self.apply(orders, &caller).await,
                (Request::Write(Write::Reload), _) => self.reload().await,
                (Request::Write(Write::Lease(node, renewal)), _) => {
                    self.lease(&node, renewal.as_deref()).await
                }
                (Request::Write(Write::Token(name, token)), _) => {
                    has_new_tokens = true;
                    self.write(|store| store.put_token(&name, token.as_ref()));
                    Ok(())
                }
            };
            answers.push((reply, answer));
        }
        if must_settle {
            // A status shows a moment before its event is sent, and any message is answered after both.
            self.live.posse.cluster().await?;
        }
        self.record_events(&Bodies::default()).await?;
        for (node, lease) in self.live.leases.take_changed() {
            self.write(|store| match &lease {
                Some(lease) => store.put_lease(lease),
                None => store.remove_lease(&node),
            });
        }
        let posse = self.live.posse.clone();
        self.write(|store| store.write_changed_gangs(&posse));
        self.write(Store::commit);
        let refusal = match self.error.take() {
            Some(error) => Some(self.fall_back(&error).await?),
            None => None,
        };
        if has_new_tokens {
            self.home.read_tokens()?;
        }
        reads.into_iter().for_each(|read| read(&self.home.store, &self.live.leases));
        answers.into_iter().for_each(|(reply, answer)| drop(reply.send(refusal.clone().map_or(answer, Err))));
        Ok(())
    }

    async fn apply(&mut self, orders: Orders, caller: &Caller) -> Result<(), Problem> {
        // The rights of an agent are read from the store.
        self.record_events(&Bodies::default()).await?;
        let Live { posse, leases, config, .. } = &self.live;
        let state = State { posse, store: &self.home.store, leases, settings: Settings::of(config) };
        let mut done = orders.apply(caller, state).await?;
        done.bodies.cluster = Some(self.live.posse.cluster().await?);
        self.record_events(&done.bodies).await?;
        done.sizes.iter().for_each(|size| self.write(|store| store.put_size(size)));
        if done.has_changed_windows {
            let windows: Vec<_> =
                self.live.posse.maintenance().await?.into_iter().map(|status| status.window).collect();
            self.write(|store| store.put_maintenance(&windows));
        }
        for (node, is_there) in &done.nodes {
            if *is_there {
                self.live.leases.note_added(node, Instant::now())
            } else {
                self.live.leases.remove(node)
            }
        }
        Ok(())
    }

    async fn reload(&mut self) -> Result<(), Problem> {
        let no_file =
            || Problem::new(StatusCode::CONFLICT, "the service was started without a configuration file");
        let loaded = load(&self.home.builder, Some(self.home.config_file.as_ref().ok_or_else(no_file)?))?;
        let edits = QueueEdits::between(&self.home.loaded, &self.live.config);
        self.live.posse.reload(edits.apply_to(loaded.clone())).await?;
        self.home.loaded = loaded;
        Ok(self.store_queue_edits().await?)
    }

    /// A node is ready while it runs nothing whose room has been given up. A lost one comes back.
    async fn lease(&mut self, name: &Name, renewal: Option<&Renewal>) -> Result<(), Problem> {
        self.record_events(&Bodies::default()).await?;
        let cluster = self.live.posse.cluster().await?;
        let known = cluster.find(name).map(|id| cluster.node(id));
        let unknown =
            || Problem::new(StatusCode::NOT_FOUND, format!("there is no node `{}`", printable(name, 80)));
        let node = known.or(self.live.leases.lost(name)).ok_or_else(unknown)?.clone();
        let on_node = self
            .home
            .store
            .tasks_on(name)
            .map_err(|error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
        let node = node.ready(renewal.is_none_or(|renewal| renewal.strays(&on_node).is_empty()));
        let is_wanted = known.is_some() || renewal.is_some();
        if is_wanted && known != Some(&node) {
            self.change_nodes(vec![Change::upsert_node(node)]).await?;
        }
        match renewal {
            Some(renewal) => self.live.leases.renew(name, renewal.length.0, Instant::now()),
            None => self.live.leases.remove(name),
        }
        Ok(())
    }

    async fn check_leases(&mut self) -> posse::Result<()> {
        let (cluster, lost_after) =
            (self.live.posse.cluster().await?, Settings::of(&self.live.config).serve.lost_after);
        let changes = self.live.leases.check(&cluster, lost_after.0, Instant::now());
        if changes.is_empty() { Ok(()) } else { self.change_nodes(changes).await }
    }

    async fn change_nodes(&mut self, changes: Vec<Change>) -> posse::Result<()> {
        self.live.posse.apply(changes).await?;
        self.record_events(&Bodies { cluster: Some(self.live.posse.cluster().await?), ..Bodies::default() })
            .await
    }

    async fn record_events(&mut self, bodies: &Bodies) -> posse::Result<()> {
        while let Some(event) = self.live.events.try_recv()? {
            self.write(|store| store.record(&event, bodies));
            if matches!(event.kind, EventKind::Reconfigured { .. }) {
                self.store_queue_edits().await?;
            }
        }
        Ok(())
    }

    async fn store_queue_edits(&mut self) -> posse::Result<()> {
        self.live.config = self.live.posse.config().await?;
        let edits = QueueEdits::between(&self.home.loaded, &self.live.config);
        self.write(|store| store.put_queue_edits(&edits));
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
        if self.failure.is_none() {
            let keep = Settings::of(&self.live.config).serve.keep_usage;
            self.write(|store| store.drop_spells_before(Time::ZERO + (Time::now() - Time::from(keep))));
        }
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
