use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Handler, SpawnHandle};
use posse_engine::{Allocator, PluginId, Record, Reply, Report, RoundInput};
use posse_model::Time;

use super::node_cache::{NodeCache, Returned, WantRound};
use super::plugin_host::PluginHost;
use super::{StopsAll, one_way};
use crate::clock::WallClock;
use crate::worker::Worker;

/// The record, for one round. The round starts once so many queues have reported.
pub(crate) struct Lend {
    pub(crate) record: Box<Record>,
    pub(crate) input: RoundInput,
    pub(crate) queues: usize,
}

pub(crate) struct Reported(pub(crate) Report);

pub(crate) struct Replied {
    pub(crate) plugin: PluginId,
    pub(crate) serial: u64,
    pub(crate) reply: Reply,
}
one_way!(Lend, Reported, Replied);

pub(crate) struct AllocatorActor {
    allocator: Allocator,
    cache: Addr<NodeCache>,
    hosts: Vec<PluginHost>,
    _shared_workers: Vec<Worker>,
    clock: Option<WallClock>,
    last_round: Time,
    lent: Option<Lend>,
    reports: Vec<Report>,
    /// For each plugin, the call that is being timed in real time.
    watchdogs: Vec<Option<(u64, SpawnHandle)>>,
    _stops_all: StopsAll,
}

impl AllocatorActor {
    pub(crate) fn new(
        allocator: Allocator,
        cache: Addr<NodeCache>,
        hosts: Vec<PluginHost>,
        shared_workers: Vec<Worker>,
        clock: Option<WallClock>,
    ) -> Self {
        Self {
            watchdogs: vec![None; hosts.len()],
            allocator,
            cache,
            hosts,
            _shared_workers: shared_workers,
            clock,
            last_round: Time::ZERO,
            lent: None,
            reports: Vec::new(),
            _stops_all: StopsAll::new(),
        }
    }

    fn run_round_if_ready(&mut self, ctx: &mut Context<Self>) {
        let Some(Lend { mut record, input, .. }) =
            self.lent.take_if(|lent| self.reports.len() >= lent.queues)
        else {
            return;
        };
        let mut output = self
            .allocator
            .round(&mut record, RoundInput { reports: std::mem::take(&mut self.reports), ..input });
        self.last_round = record.now();
        if !output.calls.is_empty() {
            let (cluster, address) = (Arc::new(record.cluster().clone()), ctx.address());
            for calls in output.calls.drain(..) {
                self.hosts[calls.plugin.0].send(calls, &cluster, self.last_round, &address);
            }
        }
        (0..self.hosts.len()).for_each(|plugin| self.watch(PluginId(plugin), ctx));
        self.cache.do_send(Returned { record, output });
    }

    /// A manual clock may never reach a deadline, so that a hung plugin would hang a simulation. Real time does.
    fn watch(&mut self, plugin: PluginId, ctx: &mut Context<Self>) {
        let oldest = self.allocator.oldest_call(plugin).filter(|_| self.clock.is_none());
        let watchdog = &mut self.watchdogs[plugin.0];
        if let Some((_, timer)) =
            watchdog.take_if(|(watched, _)| oldest.is_none_or(|(serial, _)| serial != *watched))
        {
            ctx.cancel_future(timer);
        }
        if let (None, Some((serial, deadline))) = (&watchdog, oldest) {
            let give_up = move |actor: &mut Self, _: &mut Context<Self>| {
                actor.watchdogs[plugin.0] = None;
                actor.allocator.give_up_on(plugin);
                actor.ask_for_round_if_gathered();
            };
            *watchdog = Some((serial, ctx.run_later(deadline, give_up)));
        }
    }

    fn now(&self) -> Time {
        self.clock.map_or(self.last_round, WallClock::now)
    }

    fn ask_for_round_if_gathered(&self) {
        if self.allocator.has_gathered(self.now()) {
            self.cache.do_send(WantRound);
        }
    }
}

impl Drop for AllocatorActor {
    fn drop(&mut self) {
        // A plugin that owes an answer may be stuck, and must not delay the shutdown.
        let busy = self
            .hosts
            .iter_mut()
            .enumerate()
            .filter(|(plugin, _)| self.allocator.may_be_stuck(PluginId(*plugin)));
        busy.for_each(|(_, host)| host.abandon());
    }
}

impl Actor for AllocatorActor {
    type Context = Context<Self>;
}

impl Handler<Lend> for AllocatorActor {
    type Result = ();

    fn handle(&mut self, lent: Lend, ctx: &mut Context<Self>) {
        self.lent = Some(lent);
        self.run_round_if_ready(ctx);
    }
}

impl Handler<Reported> for AllocatorActor {
    type Result = ();

    fn handle(&mut self, Reported(report): Reported, ctx: &mut Context<Self>) {
        self.reports.push(report);
        self.run_round_if_ready(ctx);
    }
}

impl Handler<Replied> for AllocatorActor {
    type Result = ();

    fn handle(&mut self, Replied { plugin, serial, reply }: Replied, ctx: &mut Context<Self>) {
        self.allocator.receive(plugin, serial, reply, self.now());
        self.watch(plugin, ctx);
        self.ask_for_round_if_gathered();
    }
}
