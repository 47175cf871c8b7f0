//! Starts the core thread, the plugin threads and the actors on them.

use std::sync::Arc;

use actix::{Actor, AsyncContext, Context};
use actix_rt::System;
use crossbeam::channel;
use posse_engine::{Allocator, ClockStart, Record};
use posse_model::config::Config;

use tokio::sync::oneshot;

use crate::actors::allocator::AllocatorActor;
use crate::actors::fleet::Fleet;
use crate::actors::node_cache::NodeCache;
use crate::actors::publisher::{Publisher, Statuses};

use crate::clock::WallClock;
use crate::handle::CoreThread;
use crate::lockstep::Lockstep;
use crate::metrics::Meters;
use crate::recipes::{Cookbook, Recipe};
use crate::worker::tokio_runtime;
use crate::{Error, Posse, Result};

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
}

pub(crate) async fn start(plan: Plan) -> Result<Posse> {
    let (send_thread, thread) = channel::bounded::<CoreThread>(1);
    let (send_posse, posse) = oneshot::channel();
    let (alive, ended) = channel::bounded::<()>(0);
    let run = move || {
        let _alive = alive;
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
    let handle =
        std::thread::Builder::new().name("posse-core".into()).stack_size(CORE_STACK_BYTES).spawn(run)?;
    let _ = send_thread.send(CoreThread { handle: Some(handle).into(), ended });
    posse.await.map_err(|_| Error::Stopped)?
}

async fn start_actors(plan: Plan, thread: Option<CoreThread>) -> Result<Posse> {
    let thread = thread.ok_or(Error::Stopped)?;
    let cache_context = Context::<NodeCache>::new();
    let cache = cache_context.address();

    let builtins = plan.recipes.iter().filter(|recipe| recipe.is_builtin).count();
    let mut fleet = Fleet::new(
        if plan.is_lockstep { 1 } else { plan.threads.min(builtins) },
        plan.is_lockstep,
        plan.cookbook,
        cache.clone(),
    )?;
    let recruits = fleet.recruit(plan.recipes).await?;

    let clock = (!plan.has_manual_clock).then(WallClock::start);
    let start = clock.map_or(ClockStart::Manual, |clock| ClockStart::Real(clock.now()));
    let record = Record::new(plan.config, fleet.policies(&recruits), start, plan.is_paused);
    let mut record = Box::new(record.map_err(Error::Config)?);
    let allocator = Allocator::new(fleet.enlist(recruits, |_| false), &mut record, plan.search_allowance);
    let meters = Meters::default();
    let allocator = AllocatorActor::new(allocator, cache.clone(), fleet, clock, meters.clone()).start();
    let statuses = Arc::new(Statuses::default());
    let publisher = Publisher::new(statuses.clone(), meters.clone(), plan.event_buffer);
    let lockstep = plan.is_lockstep.then(Lockstep::on_this_thread);
    cache_context.run(NodeCache::new(record, clock, lockstep.clone(), publisher, allocator));
    Ok(Posse::new(cache, lockstep, statuses, meters, thread))
}
