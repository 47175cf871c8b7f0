//! The runtimes that the routes show.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use axum::{Json, Router};
use futures_util::future::BoxFuture;
use posse::{Invalid, Name, Posse};
use serde::Serialize;
use tokio::sync::{OnceCell, Semaphore};

use crate::dashboard::Chronicle;
use crate::feed::Feed;
use crate::params::Params;
use crate::problem::{Answer, Problem};
use crate::routes;

/// The partition that a request means if it names none.
pub const DEFAULT: &str = "default";
/// Requests that read a whole cluster take turns, so that they leave the other cores to scheduling.
const LARGE_READS: usize = 2;

/// Returns once all that the runtime has done so far may be told.
pub type Gate = Arc<dyn Fn() -> BoxFuture<'static, Result<(), Problem>> + Send + Sync>;

/// The runtimes of a service, by partition. Clone it freely.
///
/// While it shows none, its status routes answer 503.
#[derive(Clone, Default)]
pub struct Site(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    runtimes: BTreeMap<Name, Runtime>,
    trouble: Option<String>,
    user_label: Option<&'static str>,
    /// Whether it has routes, and so a dashboard.
    keeps_chronicles: bool,
}

/// Keeps a runtime on its [`Site`] until it is dropped.
#[must_use = "dropping it takes the runtime off the site"]
pub struct Shown {
    site: Site,
    runtime: Runtime,
}

/// The runtime that a request is about.
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    partition: Name,
    posse: Posse,
    gate: Option<Gate>,
    feed: OnceCell<Feed>,
    chronicle: OnceLock<Arc<Chronicle>>,
    large_reads: Arc<Semaphore>,
}

impl Site {
    /// A site with no runtime.
    pub fn new() -> Self {
        Self::default()
    }

    /// Shows a runtime, in place of any other of this partition. A service that has only one calls it `default`.
    pub fn show(&self, partition: impl Into<Name>, posse: &Posse) -> Shown {
        show_behind(self, partition.into(), posse, None)
    }

    /// Says why the service is not ready, or with `None` that it is again. `/readyz` repeats it.
    pub fn set_trouble(&self, trouble: Option<&str>) {
        self.lock().trouble = trouble.map(str::to_owned);
    }

    /// Gives the label `user` of the usage counters another name, where a user stands for something else.
    #[doc(hidden)]
    pub fn call_users(&self, label: &'static str) {
        self.lock().user_label = Some(label);
    }

    pub(crate) fn user_label(&self) -> &'static str {
        self.lock().user_label.unwrap_or("user")
    }

    /// The routes. They check no token; a [`Server`](crate::Server) does.
    pub fn router(&self) -> Router {
        routes::finish(routes::api(), self)
    }

    /// Has each runtime followed from now on, so that the dashboard has a past to show when it is first opened.
    pub(crate) fn keep_chronicles(&self) {
        let mut state = self.lock();
        state.keeps_chronicles = true;
        state.runtimes.values().for_each(|runtime| _ = runtime.chronicle());
    }

    pub(crate) fn runtimes(&self) -> Vec<(Name, Posse)> {
        self.lock().runtimes.iter().map(|(name, runtime)| (name.clone(), runtime.posse().clone())).collect()
    }

    pub(crate) fn trouble(&self) -> Option<String> {
        self.lock().trouble.clone()
    }

    /// With no name: `default`, or else the first.
    pub(crate) fn find(&self, partition: Option<&str>) -> Result<Runtime, Problem> {
        let runtimes = &self.lock().runtimes;
        let Some(first) = runtimes.values().next() else {
            let cause =
                "no scheduler runs here now: it is starting, standing by, or waiting for a resource manager";
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        };
        let Some(name) = partition else { return Ok(runtimes.get(DEFAULT).unwrap_or(first).clone()) };
        let unknown = || Invalid::unknown("partition", name, runtimes.keys()).under("partition");
        runtimes.get(name).cloned().ok_or_else(|| Problem::at(StatusCode::NOT_FOUND, &unknown()))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Shows a runtime, and has every answer about it wait for a gate.
pub fn show_behind(site: &Site, partition: Name, posse: &Posse, gate: Option<Gate>) -> Shown {
    let (posse, large_reads) = (posse.clone(), Arc::new(Semaphore::new(LARGE_READS)));
    let runtime = Runtime(Arc::new(Shared {
        partition: partition.clone(),
        posse,
        gate,
        feed: OnceCell::new(),
        chronicle: OnceLock::new(),
        large_reads,
    }));
    let mut state = site.lock();
    if state.keeps_chronicles {
        runtime.chronicle();
    }
    state.runtimes.insert(partition, runtime.clone());
    Shown { site: site.clone(), runtime }
}

impl Drop for Shown {
    fn drop(&mut self) {
        let (own, runtimes) = (&self.runtime.0, &mut self.site.lock().runtimes);
        if runtimes.get(&own.partition).is_some_and(|shown| Arc::ptr_eq(&shown.0, own)) {
            runtimes.remove(&own.partition);
        }
    }
}

impl Runtime {
    /// Its handle.
    pub fn posse(&self) -> &Posse {
        &self.0.posse
    }

    /// Sends what was read, once that may be told.
    pub async fn tell(&self, read: impl Serialize) -> Answer {
        let response = Json(read).into_response();
        self.pass_gate().await.map(|()| response)
    }

    /// The same for a read that may have found nothing, which is news too.
    pub async fn tell_or_refuse(&self, read: Result<impl Serialize, Problem>) -> Answer {
        let response = read.map(|read| Json(read).into_response());
        self.pass_gate().await.and(response)
    }

    /// Has a read that copies the whole runtime wait for its turn.
    pub(crate) async fn in_turn<T>(&self, read: impl Future<Output = T>) -> T {
        let _turn = self.0.large_reads.acquire().await;
        read.await
    }

    /// Runs work that takes time in the size of the cluster off the executor's threads.
    pub(crate) async fn read_large<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Posse) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let (turn, posse) = (self.0.large_reads.clone().acquire_owned().await, self.posse().clone());
        let done = tokio::task::spawn_blocking(move || (work(&posse), turn).0).await;
        done.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
    }

    /// The first call starts it.
    pub(crate) fn chronicle(&self) -> &Arc<Chronicle> {
        self.0.chronicle.get_or_init(|| Chronicle::start(self.posse()))
    }

    pub(crate) async fn feed(&self) -> Result<&Feed, Problem> {
        self.0.feed.get_or_try_init(|| Feed::start(self.posse().clone(), self.0.gate.clone())).await
    }

    pub(crate) async fn pass_gate(&self) -> Result<(), Problem> {
        match &self.0.gate {
            Some(gate) => gate().await,
            None => Ok(()),
        }
    }
}

impl FromRequestParts<Site> for Runtime {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, site: &Site) -> Result<Self, Problem> {
        site.find(Params::from_request_parts(parts, site).await?.text("partition"))
    }
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.lock().runtimes.keys()).finish()
    }
}

impl fmt::Debug for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Shown").field(&self.runtime.0.partition).finish()
    }
}
