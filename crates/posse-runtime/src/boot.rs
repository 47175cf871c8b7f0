//! Starts the core thread, the plugin threads and the actors on them.

use std::sync::Arc;

use actix::{Actor, AsyncContext, Context};
use actix_rt::{Arbiter, System};
use crossbeam::channel;
use posse_engine::{Allocator, ClockStart, Order, PluginId, PluginSetup, Queue, Record};
use posse_model::config::Config;
use posse_model::{Invalid, limits};
use posse_plugin::host::{self, Handover};
use tokio::sync::oneshot;

use crate::actors::allocator::AllocatorActor;
use crate::actors::node_cache::{NodeCache, Wake};
use crate::actors::plugin_host::PluginHost;
use crate::actors::publisher::{Publisher, Statuses};
use crate::actors::queue::QueueActor;
use crate::clock::WallClock;
use crate::handle::CoreThread;
use crate::recipes::Recipe;
use crate::worker::{Worker, tokio_runtime};
use crate::{Error, Posse, Result};

/// The exact search recurses, most deeply in a debug build.
const CORE_STACK_BYTES: usize = 16 << 20;

/// A checked configuration, ready to start.
pub(crate) struct Plan {
    pub(crate) config: Arc<Config>,
    pub(crate) recipes: Vec<Recipe>,
    pub(crate) threads: usize,
    pub(crate) has_manual_clock: bool,
    pub(crate) is_paused: bool,
    pub(crate) event_buffer: usize,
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
    let shared = (0..if plan.threads > 1 { plan.threads.min(builtins) } else { 0 })
        .map(|at| Worker::start(format!("posse-builtin-{at}")));
    let shared = shared.collect::<Result<Vec<_>, _>>()?;
    let mut arbiters = shared.iter().map(Worker::handle).cycle();
    let mut hosts = Vec::new();
    for (plugin, recipe) in (0..).map(PluginId).zip(&plan.recipes) {
        let cache = cache.clone();
        let waker = host::waker(move |time| cache.do_send(Wake { plugin, time }));
        let arbiter = recipe.is_builtin.then(|| arbiters.next().cloned().unwrap_or_else(Arbiter::current));
        hosts.push(PluginHost::new(plugin, recipe.clone(), waker, arbiter));
    }
    let handovers = futures_util::future::join_all(hosts.iter_mut().map(PluginHost::start)).await;
    let handovers = handovers.into_iter().collect::<Result<Vec<_>>>()?;
    let orders = orders(&plan.recipes, &handovers);
    let setups = setups(&hosts, handovers)?;

    let clock = (!plan.has_manual_clock).then(WallClock::start);
    let names = plan.recipes.iter().map(|recipe| recipe.entry.name.clone()).collect();
    let start = clock.map_or(ClockStart::Manual, |clock| ClockStart::Real(clock.now()));
    let mut record = Box::new(Record::new(plan.config.clone(), names, start, plan.is_paused));
    let allocator = Allocator::new(&plan.config, setups, &mut record);
    let allocator = AllocatorActor::new(allocator, cache.clone(), hosts, shared, clock).start();
    let queue = QueueActor::new(Queue::new(orders), allocator.clone(), cache.clone()).start();
    let statuses = Arc::new(Statuses::default());
    let publisher = Publisher::new(statuses.clone(), plan.event_buffer);
    cache_context.run(NodeCache::new(record, clock, publisher, queue, allocator));
    Ok(Posse::new(cache, plan.config, statuses, thread))
}

/// The ordering plugins, in the order in which the tiers list them.
fn orders(recipes: &[Recipe], handovers: &[Handover]) -> Vec<Order> {
    let mut orders: Vec<_> = recipes
        .iter()
        .zip(handovers)
        .filter_map(|(recipe, handover)| Some((recipe, handover.order.clone()?)))
        .collect();
    orders.sort_by_key(|(recipe, _)| recipe.place);
    orders
        .into_iter()
        .map(|(recipe, make)| Order::new(recipe.entry.name.clone(), recipe.entry.ignorable, make))
        .collect()
}

fn setups(hosts: &[PluginHost], handovers: Vec<Handover>) -> Result<Vec<PluginSetup>> {
    let scorers = hosts
        .iter()
        .zip(&handovers)
        .filter(|(_, handover)| handover.jobs.node_score || handover.jobs.group_score);
    let mut score_tiers: Vec<usize> = scorers.map(|(host, _)| host.recipe.place.0).collect();
    score_tiers.sort_unstable();
    score_tiers.dedup();
    if score_tiers.len() > limits::SCORE_TIERS {
        let cause = format!("at most {} tiers may hold score plugins", limits::SCORE_TIERS);
        return Err(Error::Config(Invalid::new(cause).under("tiers")));
    }
    let setup = |(host, handover): (&PluginHost, Handover)| {
        let Recipe { entry, place, is_builtin, .. } = &host.recipe;
        PluginSetup {
            name: entry.name.clone(),
            score_tier: score_tiers.binary_search(&place.0).unwrap_or(0),
            weight: entry.weight,
            is_ignorable: entry.ignorable,
            deadline: (!is_builtin).then_some(entry.deadline),
            jobs: handover.jobs,
            scope: handover.scope,
            local: Some(handover.local),
            waker: host.waker.clone(),
        }
    };
    Ok(hosts.iter().zip(handovers).map(setup).collect())
}
