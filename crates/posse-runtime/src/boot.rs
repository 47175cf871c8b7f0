//! Starts the core thread, the plugin threads and the actors on them.

use std::sync::{Arc, LazyLock};

use actix::{Actor, AsyncContext, Context};
use actix_rt::System;
use crossbeam::channel;
use posse_engine::{Allocator, ClockStart, Record, Saved};
use posse_model::config::Config;

use tokio::sync::oneshot;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use crate::actors::allocator::AllocatorActor;
use crate::actors::fleet::Fleet;
use crate::actors::node_cache::{NodeCache, WantRound};
use crate::actors::publisher::{Publisher, Statuses};
use crate::clock::WallClock;
use crate::forecast::{Errand, Forecasts, Original, Player};
use crate::handle::CoreThread;
use crate::lockstep::Lockstep;
use crate::metrics::Meters;
use crate::needs_pool::NeedsPool;
use crate::recipes::{Cookbook, Recipe};
use crate::usage::UsageLog;
use crate::worker::tokio_runtime;
use crate::{Error, Posse, Result, guest};

const CORE_THREAD: &str = "posse-core";
/// The exact search recurses, most deeply in a debug build.
const CORE_STACK_BYTES: usize = 16 << 20;

/// A checked configuration, ready to start.
pub(crate) struct Plan {
    pub(crate) config: Config,
    pub(crate) cookbook: Cookbook,
    pub(crate) recipes: Vec<Recipe>,
    pub(crate) threads: usize,
    pub(crate) has_manual_clock: bool,
    pub(crate) is_lockstep: bool,
    pub(crate) is_paused: bool,
    pub(crate) event_buffer: usize,
    pub(crate) search_allowance: Option<u32>,
    pub(crate) restore: Option<Restore>,
    pub(crate) keep_usage: Option<std::time::Duration>,
    /// Whether it is a copy of another runtime, in which nothing really happens.
    pub(crate) is_copy: bool,
    /// Set for a copy that makes a forecast.
    pub(crate) errand: Option<Errand>,
}

/// What a runtime starts from.
pub(crate) struct Restore {
    pub(crate) saved: Arc<Saved>,
    /// The configuration as it is before the saved changes to queues.
    pub(crate) loaded: Config,
    pub(crate) usage: Option<UsageLog>,
}

/// What happens in a copy never happens, so it stays out of the log.
static SILENCE: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::default()));

pub(crate) async fn start(plan: Plan) -> Result<Posse> {
    let (send_thread, thread) = channel::bounded::<CoreThread>(1);
    let (send_posse, posse) = oneshot::channel();
    let (alive, ended) = channel::bounded::<()>(0);
    let is_copy = plan.is_copy;
    let run = move || {
        let _alive = alive;
        let _silence = is_copy.then(|| tracing::dispatcher::set_default(&SILENCE));
        let runtime = match tokio_runtime() {
            Ok(runtime) => runtime,
            Err(error) => return drop(send_posse.send(Err(error.into()))),
        };
        let system = System::with_tokio_rt(|| runtime);
        let started = system.block_on(start_actors(plan, thread.recv().ok()));
        let is_running = started.is_ok();
        // If the host has stopped waiting, the handle is dropped here, and that shuts the runtime down.
        drop(send_posse.send(started));
        if is_running {
            let _ = system.run();
        }
    };
    let name = if is_copy { "posse-forecast" } else { CORE_THREAD };
    let handle = core_thread(name).spawn(run)?;
    let _ = send_thread.send(CoreThread { handle: Some(handle).into(), ended });
    posse.await.map_err(|_| Error::Stopped)?
}

/// Starts a runtime, runs `host` on its core thread, and shuts it down.
pub(crate) fn start_with_guest<T: Send>(plan: Plan, host: impl FnOnce(&Posse) -> T + Send) -> Result<T> {
    let run = move || {
        let runtime = tokio_runtime()?;
        let system = System::with_tokio_rt(|| runtime);
        // The host has no other thread to wait for.
        let thread = CoreThread { handle: None.into(), ended: channel::bounded(0).1 };
        let posse = system.block_on(start_actors(plan, Some(thread)))?;
        Ok(guest::visit(system, || {
            let result = host(&posse);
            posse.begin_shutdown();
            result
        }))
    };
    std::thread::scope(|scope| {
        core_thread(CORE_THREAD)
            .spawn_scoped(scope, run)?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn core_thread(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.into()).stack_size(CORE_STACK_BYTES)
}

async fn start_actors(plan: Plan, thread: Option<CoreThread>) -> Result<Posse> {
    let thread = thread.ok_or(Error::Stopped)?;
    let cache_context = Context::<NodeCache>::new();
    let cache = cache_context.address();

    let original = Original {
        cache: cache.clone(),
        cookbook: plan.cookbook.clone(),
        is_in_real_time: !plan.has_manual_clock,
        search_allowance: plan.search_allowance,
    };
    let builtins = plan.recipes.iter().filter(|recipe| recipe.is_builtin).count();
    let mut fleet = Fleet::new(
        if plan.is_lockstep { 1 } else { plan.threads.min(builtins) },
        plan.is_lockstep,
        plan.cookbook,
        cache.clone(),
    )?;
    let recruits = fleet.recruit(plan.recipes).await?;

    let saved_at = plan.restore.as_ref().map(|restore| restore.saved.record.time());
    let clock = (!plan.has_manual_clock).then(|| WallClock::start(saved_at.unwrap_or_default()));
    let copied_at = saved_at.filter(|_| plan.errand.as_ref().is_some_and(|errand| errand.is_in_real_time));
    let start = clock.map(WallClock::now).or(copied_at).map_or(ClockStart::Manual, ClockStart::Real);
    let record = Record::new(plan.config, fleet.policies(&recruits), start, plan.is_paused);
    let mut record = Box::new(record.map_err(Error::Config)?);
    let (plugins, needs) = (fleet.enlist(recruits, |_| false), NeedsPool::default());
    let (allocator, saved_usage) = match plan.restore {
        Some(Restore { saved, loaded, usage }) => {
            let restored = Arc::unwrap_or_clone(saved).restore(
                &mut record,
                loaded,
                (plugins, plan.search_allowance),
                &mut |own| needs.share(own),
            );
            (restored.map_err(Error::Restore)?, usage)
        }
        None => (Allocator::new(plugins, &mut record, plan.search_allowance), None),
    };
    let usage = plan.keep_usage.map(|keep| {
        let mut usage = saved_usage.unwrap_or_else(|| UsageLog::starting_with(&record.snapshot()));
        (usage.keep, usage.counts_from) = (keep, record.now());
        usage.open_counters();
        usage
    });
    let meters = Meters::default();
    let allocator = AllocatorActor::new(allocator, cache.clone(), fleet, clock, meters.clone()).start();
    let statuses = Arc::new(Statuses::default());
    let mut publisher = Publisher::new(statuses.clone(), meters.clone(), usage, plan.event_buffer);
    let player = plan.errand.map(|errand| Player::begin(&mut record, errand)).transpose()?;
    if player.is_none() {
        publisher.publish(&mut record);
    }
    let lockstep = plan.is_lockstep.then(Lockstep::on_this_thread);
    cache_context.run(NodeCache::new(
        record,
        clock,
        lockstep.clone(),
        publisher,
        player,
        original.clone(),
        allocator,
    ));
    if saved_at.is_some() {
        cache.do_send(WantRound);
    }
    let forecasts = Forecasts::start(original);
    Ok(Posse::new(cache, forecasts, lockstep, statuses, meters, needs, thread))
}
