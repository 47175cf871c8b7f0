use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use actix::Addr;
use crossbeam::channel::{Receiver, RecvTimeoutError};
use posse_engine::api::{
    Change, Comparison, Explanation, Forecast, GangStatus, GangSummary, Occupancy, QueueStatus, Reason,
    ScaleUp, Snapshot, Usage, UsageQuery, UsageRow, WindowStatus,
};
use posse_engine::{Answer, Premises, Query, prepare_changes};
use posse_model::cluster::Cluster;
use posse_model::config::Config;
use posse_model::spec::GangSpec;
use posse_model::{Gang, Invalid, Name, Node, Time};
use tokio::sync::{Semaphore, oneshot};

use crate::actors::allocator::Reload;
use crate::actors::node_cache::{FromHost, NodeCache, Request};
use crate::actors::publisher::Statuses;
use crate::config_source::ConfigSource;
use crate::document::Document;
use crate::error::refused;
use crate::forecast::{Forecasts, Moment};
use crate::lockstep::Lockstep;
use crate::metrics::{Meters, Metrics};
use crate::needs_pool::NeedsPool;
use crate::usage::UsageLog;
use crate::{Builder, Call, Error, Events, Result, Ticket, WhatIf};

/// Changes that the runtime may be behind by before calls wait.
const BACKLOG: u32 = 16_384;
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(30);

pub(crate) struct CoreThread {
    pub(crate) handle: Mutex<Option<JoinHandle<()>>>,
    /// Closes when the thread has stopped every actor and joined the plugin threads.
    pub(crate) ended: Receiver<()>,
}

struct Shared {
    cache: Addr<NodeCache>,
    forecasts: Forecasts,
    lockstep: Option<Lockstep>,
    statuses: Arc<Statuses>,
    meters: Meters,
    permits: Arc<Semaphore>,
    needs: NeedsPool,
    thread: CoreThread,
}

impl Shared {
    fn begin_shutdown(&self) {
        self.permits.close();
        self.cache.do_send(FromHost(Request::Shutdown, None));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.begin_shutdown();
    }
}

/// A running scheduler. Clone it freely, and call it from any thread or executor.
///
/// Every call fails with [`Error::Stopped`] once the runtime has stopped. It stops by itself when the last
/// handle, ticket and placement are dropped.
#[derive(Clone)]
pub struct Posse(Arc<Shared>);

impl Posse {
    pub(crate) fn new(
        cache: Addr<NodeCache>,
        forecasts: Forecasts,
        lockstep: Option<Lockstep>,
        statuses: Arc<Statuses>,
        meters: Meters,
        needs: NeedsPool,
        thread: CoreThread,
    ) -> Self {
        Self(Arc::new(Shared {
            cache,
            forecasts,
            lockstep,
            statuses,
            meters,
            permits: Arc::new(Semaphore::new(BACKLOG as usize)),
            needs,
            thread,
        }))
    }

    /// Sets up a runtime.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Applies changes as one, in order, before scheduling goes on. Their effect is visible when this returns.
    ///
    /// # Errors
    /// [`Error::Invalid`], [`Error::Conflict`] or [`Error::UnknownGang`], and then nothing has changed.
    pub fn apply(&self, changes: impl IntoIterator<Item = Change>) -> Call<'_, ()> {
        let mut changes: Vec<Change> = changes.into_iter().collect();
        Call::new(async move {
            self.prepare(&mut changes)?;
            self.request(changes.len(), |reply| Request::Apply(changes, reply)).await?
        })
    }

    /// Short for applying [`Change::upsert_node`] to each node.
    pub fn upsert_nodes(&self, nodes: impl IntoIterator<Item = Node>) -> Call<'_, ()> {
        self.apply(nodes.into_iter().map(Change::upsert_node))
    }

    /// Applies [`Change::submit`] and returns a ticket on which to wait for the gang's placements.
    ///
    /// # Errors
    /// [`Error::Invalid`] or [`Error::Conflict`].
    pub fn submit(&self, gang: Gang) -> Call<'_, Ticket> {
        self.ticket_for(gang.info().name().clone(), Some(Change::submit(gang)))
    }

    /// A ticket for a gang that was submitted before. It starts with the placements that the gang has now.
    ///
    /// # Errors
    /// [`Error::UnknownGang`].
    pub fn ticket(&self, gang: impl Into<Name>) -> Call<'_, Ticket> {
        self.ticket_for(gang.into(), None)
    }

    /// A gang's state and running tasks, read without a message to the actors.
    ///
    /// # Errors
    /// [`Error::UnknownGang`].
    pub fn status(&self, gang: &str) -> Result<GangStatus> {
        self.check_alive()?;
        self.0
            .statuses
            .get(gang)
            .map(|entry| entry.value().status())
            .ok_or_else(|| Error::UnknownGang(gang.into()))
    }

    /// A gang as it is now: with its edits, and with what its queue has set.
    ///
    /// # Errors
    /// [`Error::UnknownGang`].
    pub fn spec(&self, gang: impl Into<Name>) -> Call<'_, Gang> {
        let gang = gang.into();
        Call::new(async move {
            let spec = self.request(1, |reply| Request::Spec(gang.clone(), reply)).await?;
            Ok(Arc::unwrap_or_clone(spec.ok_or(Error::UnknownGang(gang))?).into())
        })
    }

    /// What gangs have used, lost and waited.
    ///
    /// # Errors
    /// [`Error::Config`] without [`Builder::keep_usage`].
    pub fn usage(&self, query: UsageQuery) -> Call<'_, Usage> {
        Call::new(async move {
            let query = if query.is_for_one_queue() { query.within(&self.queues().await?) } else { query };
            self.usage_log().await.map(|(log, now)| log.sum(query, now))
        })
    }

    /// The same since the runtime started, by queue and user, for counters that only go up.
    #[doc(hidden)]
    pub fn usage_counters(&self) -> Call<'_, Vec<UsageRow>> {
        Call::new(async move { self.usage_log().await.map(|(log, now)| log.into_counters(now)) })
    }

    /// All that the runtime knows, as a JSON document for [`Builder::restore`]. Later releases read it too.
    ///
    /// Scheduling waits only for a copy to be made. The text is written on a thread of its own.
    pub fn save(&self) -> Call<'_, String> {
        Call::new(async {
            let answered = self.request(1, |reply| Request::Query(Query::SaveEverything, reply)).await??;
            let (Answer::Saved(saved), usage) = answered else { return Err(Error::Stopped) };
            let (done, written) = oneshot::channel();
            let writer = std::thread::Builder::new().name("posse-save".into());
            writer.spawn(move || drop(done.send(Document::write(saved, usage))))?;
            written.await.map_err(|_| Error::Stopped)?.map_err(Error::Config)
        })
    }

    /// The live and the remembered gangs, in no order. They are read without a message, and so not all at one moment.
    ///
    /// # Errors
    /// [`Error::Stopped`].
    pub fn gangs(&self) -> Result<Vec<GangSummary>> {
        self.check_alive()?;
        let mut gangs = Vec::with_capacity(self.0.statuses.len());
        gangs.extend(self.0.statuses.iter().map(|entry| entry.value().summary()));
        Ok(gangs)
    }

    /// Waits, latencies and counts since the start, read without a message.
    ///
    /// # Errors
    /// [`Error::Stopped`].
    pub fn metrics(&self) -> Result<Metrics> {
        self.check_alive().map(|()| self.0.meters.lock().clone())
    }

    /// The nodes and what is on them, as plugins see it. It costs a pointer for each 256 nodes.
    pub fn cluster(&self) -> Call<'_, Cluster> {
        Call::new(self.request(1, Request::Cluster))
    }

    /// The same with the claims on it, for the dashboard.
    #[doc(hidden)]
    pub fn occupancy(&self) -> Call<'_, Occupancy> {
        Call::new(self.request(1, Request::Occupancy))
    }

    /// Why a gang waits, with a table of what each domain has for it, and its start in [`Posse::recent_forecast`].
    ///
    /// # Errors
    /// [`Error::UnknownGang`].
    pub fn explain(&self, gang: impl Into<Name>) -> Call<'_, Explanation> {
        let gang = gang.into();
        Call::new(async move {
            let explanation = self.explain_without_forecast(&gang).await?;
            let is_waiting = self.status(&gang).is_ok_and(|status| status.is_waiting);
            let forecast = if is_waiting { self.recent_forecast().await? } else { None };
            Ok(forecast
                .iter()
                .fold(explanation, |explanation, forecast| explanation.with_forecast(&gang, forecast)))
        })
    }

    /// The same with no expected start, for adapters that cannot wait for a forecast.
    #[doc(hidden)]
    pub fn explain_without_forecast(&self, gang: impl Into<Name>) -> Call<'_, Explanation> {
        let gang = gang.into();
        Call::new(self.explanation(Query::Explain(gang.clone()), gang))
    }

    /// When each waiting gang will start, if every gang runs for just its estimate and nothing else happens.
    ///
    /// It runs a copy of the runtime forward on a thread of its own. Scheduling waits only for the copy to be made.
    ///
    /// # Errors
    /// [`Error::Plugin`] if a plugin cannot be made for the copy.
    pub fn forecast(&self) -> Call<'_, Forecast> {
        self.forecast_from(Time::ZERO, None)
    }

    /// The same for a simulator, whose present may be past its last instant, and which may have planned its next.
    #[doc(hidden)]
    pub fn forecast_from(&self, now: Time, next_instant: Option<Time>) -> Call<'_, Forecast> {
        let premises = Premises { now, next_instant, ..Premises::default() };
        Call::new(async { self.moment().await?.forecast(premises, None).await })
    }

    /// A forecast that all callers share, so that any number may ask. Its `time` says how old it is.
    ///
    /// New ones take at most 4% of one thread's time, and nobody waits over a second for one. It is `None` until the
    /// first is complete, and if the latest failed. On a manual clock it is never out of date.
    pub fn recent_forecast(&self) -> Call<'_, Option<Arc<Forecast>>> {
        Call::new(self.0.forecasts.recent(self.request(1, Request::Original)))
    }

    /// A forecast after some changes, beside the one without them. Nothing changes.
    ///
    /// # Errors
    /// Those of [`Posse::apply`] and [`Posse::reload`]. A change about a node or a gang that is not there is refused too.
    pub fn what_if(&self, question: WhatIf) -> Call<'_, Comparison> {
        Call::new(async { question.answer(self.moment().await?, self.cluster().await?).await })
    }

    /// The fewest nodes of the configuration's [templates](posse_model::config::Config::node_template) that would
    /// start each waiting gang, and in which domain. Like a forecast, it is worked out on a copy.
    ///
    /// # Errors
    /// [`Error::Config`] if there are no templates.
    pub fn scale_up(&self) -> Call<'_, ScaleUp> {
        Call::new(async { crate::forecast::scale_up::answer(self.moment().await?).await })
    }

    /// The maintenance windows that have not ended, each with the gangs that would run into it.
    pub fn maintenance(&self) -> Call<'_, Vec<WindowStatus>> {
        Call::new(self.request(1, Request::Maintenance))
    }

    /// Whether a gang would fit its queue's limits and the room that is idle now, and where. Nothing changes.
    ///
    /// # Errors
    /// [`Error::Invalid`].
    pub fn dry_run(&self, gang: Gang) -> Call<'_, Explanation> {
        Call::new(async move {
            let name = gang.info().name().clone();
            let spec = GangSpec::from(gang);
            spec.check().map_err(|invalid| Error::Invalid { position: 0, name: name.clone(), invalid })?;
            self.explanation(Query::DryRun(Arc::new(spec)), name).await
        })
    }

    /// Every gang that is below its minimum, with its reason, in the order of submission.
    pub fn reasons(&self) -> Call<'_, Vec<(Name, Reason)>> {
        Call::new(self.reasons_among(None))
    }

    /// [`Posse::reasons`] for some gangs only. A name that is unknown has none.
    pub fn reasons_of<N: Into<Name>>(
        &self,
        gangs: impl IntoIterator<Item = N>,
    ) -> Call<'_, Vec<(Name, Reason)>> {
        Call::new(self.reasons_among(Some(gangs.into_iter().map(Into::into).collect())))
    }

    /// Every queue, each followed by those below it.
    pub fn queues(&self) -> Call<'_, Vec<QueueStatus>> {
        Call::new(async {
            match self.query(Query::Queues).await? {
                Answer::Queues(queues) => Ok(queues),
                _ => Err(Error::Stopped),
            }
        })
    }

    /// The configuration as it is now, with the changes that were made to its queues.
    pub fn config(&self) -> Call<'_, Config> {
        Call::new(self.request(1, Request::Config))
    }

    /// Replaces the whole configuration, queues included, between two rounds. What runs is left running.
    ///
    /// Only the plugins that are new or have other arguments are made, and scheduling goes on meanwhile.
    ///
    /// # Errors
    /// [`Error::Config`] or [`Error::Plugin`], and then nothing has changed. A reload cannot change `threads`, or
    /// take away a queue or a topology level from a gang that has not ended.
    pub fn reload(&self, config: Config) -> Call<'_, ()> {
        Call::new(self.reload_from(ConfigSource::Given(Box::new(config))))
    }

    /// [`Posse::reload`] from a TOML file. The queues that [`Change::upsert_queue`] made stay, unless the file names them.
    ///
    /// # Errors
    /// [`Error::File`], which names the line, or [`Error::Plugin`]. A file is refused if it lacks such a queue's parent.
    pub fn reload_file(&self, path: impl Into<PathBuf>) -> Call<'_, ()> {
        Call::new(self.reload_from(ConfigSource::File(path.into())))
    }

    /// What a queue order such as `fairshare` has learnt, as text to be stored.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the tiers do not list the plugin, or it keeps no history.
    pub fn save_history(&self, plugin: impl Into<Name>) -> Call<'_, String> {
        let plugin = plugin.into();
        Call::new(self.history(Query::Save(plugin.clone()), plugin))
    }

    /// Every plugin that keeps a history, by name, with what [`Posse::save_history`] would return for it.
    pub fn save_histories(&self) -> Call<'_, Vec<(Name, String)>> {
        Call::new(async {
            match self.query(Query::SaveAll).await? {
                Answer::Histories(histories) => Ok(histories),
                _ => Err(Error::Stopped),
            }
        })
    }

    /// Gives a queue order what [`Posse::save_history`] returned. Start paused, so that it comes before any turn.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the tiers do not list the plugin, or it refuses the text.
    pub fn restore_history(&self, plugin: impl Into<Name>, history: impl Into<String>) -> Call<'_, ()> {
        let plugin = plugin.into();
        let restored = self.history(Query::Restore(plugin.clone(), history.into()), plugin);
        Call::new(async { restored.await.map(drop) })
    }

    /// A copy of the whole record.
    pub fn snapshot(&self) -> Call<'_, Snapshot> {
        Call::new(self.request(1, Request::Snapshot))
    }

    /// A copy of the whole record, and every event from there on.
    pub fn subscribe(&self) -> Call<'_, (Snapshot, Events)> {
        Call::new(self.request(1, Request::Subscribe))
    }

    /// Returns once no change, verdict or due timer is outstanding, with the time of the next timer if one is set.
    pub fn idle(&self) -> Call<'_, Option<Time>> {
        Call::new(self.request(1, Request::Idle))
    }

    /// Refuses new calls, finishes scheduling what was accepted, then stops and joins the runtime's threads.
    ///
    /// A plugin that owes an answer gets 100 ms, and then its thread is abandoned.
    ///
    /// # Errors
    /// [`Error::Stuck`] after 30 seconds.
    pub fn shutdown(&self) -> Call<'_, ()> {
        Call::new(async {
            self.0.begin_shutdown();
            let (shared, (done, joined)) = (self.0.clone(), oneshot::channel());
            // Joining blocks, and the caller's executor must not.
            let joiner = std::thread::Builder::new().name("posse-shutdown".into()).spawn(move || {
                let has_ended = shared.thread.ended.recv_timeout(SHUTDOWN_DEADLINE)
                    == Err(RecvTimeoutError::Disconnected);
                let handle = shared
                    .thread
                    .handle
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .take_if(|_| has_ended);
                drop(handle.map(JoinHandle::join));
                let _ = done.send(has_ended);
            })?;
            let has_ended = joined.await == Ok(true);
            let _ = joiner.join();
            if has_ended { Ok(()) } else { Err(Error::Stuck) }
        })
    }

    async fn moment(&self) -> Result<Moment> {
        self.request(1, Request::Original).await?.0.moment().await
    }

    fn check_alive(&self) -> Result<()> {
        if self.0.cache.connected() { Ok(()) } else { Err(Error::Stopped) }
    }

    async fn reasons_among(&self, gangs: Option<Vec<Name>>) -> Result<Vec<(Name, Reason)>> {
        match self.query(Query::Reasons(gangs)).await? {
            Answer::Reasons(reasons) => Ok(reasons),
            _ => Err(Error::Stopped),
        }
    }

    /// Does on the host's thread whatever needs no record.
    fn prepare(&self, changes: &mut [Change]) -> Result<()> {
        prepare_changes(changes, |needs| self.0.needs.share(needs)).map_err(refused)
    }

    fn ticket_for(&self, gang: Name, mut submission: Option<Change>) -> Call<'_, Ticket> {
        Call::new(async move {
            self.prepare(submission.as_mut_slice())?;
            let notices = self.request(1, |reply| Request::Ticket(gang.clone(), submission, reply)).await??;
            Ok(Ticket::new(self.clone(), gang, notices))
        })
    }

    async fn explanation(&self, query: Query, gang: Name) -> Result<Explanation> {
        match self.query(query).await? {
            Answer::Explained(Some(explanation)) => Ok(explanation),
            _ => Err(Error::UnknownGang(gang)),
        }
    }

    async fn history(&self, query: Query, name: Name) -> Result<String> {
        match self.query(query).await? {
            Answer::History(history) => {
                history.map_err(|invalid| Error::Invalid { position: 0, name, invalid })
            }
            _ => Err(Error::Stopped),
        }
    }

    pub(crate) async fn query(&self, query: Query) -> Result<Answer> {
        self.request(1, |reply| Request::Query(query, reply)).await?.map(|(answer, _)| answer)
    }

    async fn usage_log(&self) -> Result<(UsageLog, Time)> {
        let is_off =
            || Error::Config(Invalid::new("usage is not kept; set `keep_usage` when the runtime starts"));
        self.request(1, Request::Usage).await?.ok_or_else(is_off)
    }

    async fn reload_from(&self, source: ConfigSource) -> Result<()> {
        let (config, locator) = source.read()?;
        let queues_in_file = locator.named_queues()?;
        let reload = |reply| Request::Reload(Box::new(Reload { config, queues_in_file, reply }));
        let reloaded = self.request(1, reload).await?;
        reloaded.map_err(|error| locator.locate(error))
    }

    pub(crate) fn begin_shutdown(&self) {
        self.0.begin_shutdown();
    }

    async fn request<T>(
        &self,
        weight: usize,
        request: impl FnOnce(oneshot::Sender<T>) -> Request,
    ) -> Result<T> {
        let permits = self.0.permits.clone().acquire_many_owned(weight.clamp(1, BACKLOG as usize) as u32);
        let permit = permits.await.map_err(|_| Error::Stopped)?;
        let (reply, answer) = oneshot::channel();
        let message = FromHost(request(reply), Some(permit));
        match (&message.0, &self.0.lockstep) {
            (Request::Idle(_), Some(lockstep)) => {
                let cache = self.0.cache.clone();
                lockstep.once_quiet(move || cache.do_send(message));
            }
            _ => self.0.cache.do_send(message),
        }
        answer.await.map_err(|_| Error::Stopped)
    }
}

impl std::fmt::Debug for Posse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Posse").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use posse_model::Role;

    use super::*;

    #[test]
    fn when_a_core_actor_dies_every_call_and_ticket_returns_an_error() {
        let posse = Posse::builder().start().wait().unwrap();
        let gang = |name: &str| Gang::new(name).role(Role::new("main").request("cpu", 1));
        posse.upsert_nodes([Node::new("n").resource("cpu", 1)]).wait().unwrap();
        let placement = posse.submit(gang("runs")).wait().unwrap().placed().wait().unwrap().unwrap();
        let mut ticket = posse.submit(gang("waits")).wait().unwrap();
        let (_, mut events) = posse.subscribe().wait().unwrap();

        posse.0.cache.do_send(FromHost(Request::Crash, None));

        assert!(matches!(ticket.placed().wait(), Err(Error::Stopped)));
        assert!(matches!(placement.interrupted().wait(), Err(Error::Stopped)));
        assert!(matches!(events.recv().wait(), Err(Error::Stopped)));
        assert!(matches!(posse.submit(gang("late")).wait(), Err(Error::Stopped)));
        assert!(matches!(posse.status("runs"), Err(Error::Stopped)));
        posse.shutdown().wait().unwrap();
    }
}
