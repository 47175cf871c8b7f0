use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, SpawnHandle, WrapFuture};
use posse_engine::{Allocator, PluginId, Record, Reply, Report, RoundInput, RoundOutput};
use posse_model::config::Config;
use posse_model::{Name, Time};
use tokio::sync::oneshot;

use super::fleet::{Fleet, Recruit};
use super::node_cache::{NodeCache, Returned, WantRound};
use super::queue::Queues;
use super::{StopsAll, one_way};
use crate::clock::WallClock;
use crate::metrics::Meters;
use crate::{Error, Result};

/// The record, for one round.
pub(crate) struct Lend {
    pub(crate) record: Box<Record>,
    pub(crate) input: RoundInput,
}

pub(crate) struct Reported {
    pub(crate) place: usize,
    pub(crate) report: Report,
}

pub(crate) struct Replied {
    pub(crate) serial: u64,
    pub(crate) reply: Reply,
    pub(crate) took: Duration,
}

/// A new configuration. Its plugins are made while scheduling goes on, and it applies at the start of a round.
pub(crate) struct Reload {
    pub(crate) config: Config,
    /// `None` unless the configuration comes from a file.
    pub(crate) queues_in_file: Option<BTreeSet<Name>>,
    pub(crate) reply: oneshot::Sender<Result<()>>,
}
one_way!(Lend, Reported, Replied, Reload);

pub(crate) struct AllocatorActor {
    allocator: Allocator,
    cache: Addr<NodeCache>,
    fleet: Fleet,
    queues: Queues,
    clock: Option<WallClock>,
    last_round: Time,
    round_began: Instant,
    meters: Meters,
    /// While a round waits for queues.
    record: Option<Box<Record>>,
    /// The first is under way.
    reloads: VecDeque<Reload>,
    /// Its plugins, once they are made.
    recruits: Option<Vec<Recruit>>,
    /// For each plugin, the call that is being timed in real time.
    watchdogs: Vec<Option<(u64, SpawnHandle)>>,
    _stops_all: StopsAll,
}

impl AllocatorActor {
    pub(crate) fn new(
        allocator: Allocator,
        cache: Addr<NodeCache>,
        fleet: Fleet,
        clock: Option<WallClock>,
        meters: Meters,
    ) -> Self {
        Self {
            watchdogs: vec![None; fleet.hosts.len()],
            allocator,
            cache,
            fleet,
            queues: Queues::default(),
            clock,
            last_round: Time::ZERO,
            round_began: Instant::now(),
            meters,
            record: None,
            reloads: VecDeque::new(),
            recruits: None,
            _stops_all: StopsAll::new(),
        }
    }

    /// Runs the round until it ends, or has to wait for queues.
    fn go_on(&mut self, mut record: Box<Record>, ctx: &mut Context<Self>) {
        while let Some(reports) = self.queues.take_reports() {
            match self.allocator.go_on(&mut record, reports) {
                Some(output) => return self.end_round(record, output, ctx),
                None => self.queues.ask(record.take_queue_logs(), record.now(), &ctx.address()),
            }
        }
        self.record = Some(record);
    }

    fn end_round(&mut self, record: Box<Record>, mut output: RoundOutput, ctx: &mut Context<Self>) {
        self.last_round = record.now();
        if !output.calls.is_empty() {
            let (cluster, address) = (Arc::new(record.cluster().clone()), ctx.address());
            for calls in output.calls.drain(..) {
                self.fleet.hosts[calls.plugin.0].send(calls, &cluster, self.last_round, &address);
            }
        }
        (0..self.watchdogs.len()).for_each(|plugin| self.watch(PluginId(plugin), ctx));
        output.next_due = output.next_due.into_iter().chain(self.queues.next_due()).min();
        let mut metrics = self.meters.lock();
        metrics.rounds.add(self.round_began.elapsed());
        output.failed.drain(..).for_each(|plugin| metrics.plugins.entry(plugin).or_default().failures += 1);
        self.cache.do_send(Returned { record, output });
    }

    fn start_reload(&mut self, ctx: &mut Context<Self>) {
        let Some(reload) = self.reloads.front() else { return };
        let recruited =
            self.fleet.cookbook.recipes(&reload.config).map(|recipes| self.fleet.recruit(recipes));
        let recruited = async { recruited.map_err(Error::Config)?.await };
        ctx.spawn(recruited.into_actor(self).map(|recruits, actor, ctx| match recruits {
            Ok(recruits) => {
                actor.recruits = Some(recruits);
                actor.cache.do_send(WantRound);
            }
            Err(error) => actor.end_reload(Err(error), ctx),
        }));
    }

    fn commit_reload(&mut self, record: &mut Record, ctx: &mut Context<Self>) {
        let (Some(recruits), Some(reload)) = (self.recruits.take(), self.reloads.front_mut()) else { return };
        let (config, policies) = (std::mem::take(&mut reload.config), self.fleet.policies(&recruits));
        let result = match &reload.queues_in_file {
            Some(named) => record.reconfigure_from_file(config, named, policies),
            None => record.reconfigure(config, policies),
        };
        if result.is_ok() {
            let setups = self.fleet.enlist(recruits, |plugin| self.allocator.may_be_stuck(PluginId(plugin)));
            self.watchdogs.drain(..).flatten().for_each(|(_, timer)| _ = ctx.cancel_future(timer));
            self.watchdogs.resize(setups.len(), None);
            self.allocator.reload(record, setups);
        }
        self.end_reload(result.map_err(Error::Config), ctx);
    }

    fn end_reload(&mut self, result: Result<()>, ctx: &mut Context<Self>) {
        drop(self.reloads.pop_front().map(|reload| reload.reply.send(result)));
        self.start_reload(ctx);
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
        let hosts = self.fleet.hosts.iter_mut().enumerate();
        hosts
            .filter(|(plugin, _)| self.allocator.may_be_stuck(PluginId(*plugin)))
            .for_each(|(_, host)| host.abandon());
    }
}

impl Actor for AllocatorActor {
    type Context = Context<Self>;
}

impl Handler<Lend> for AllocatorActor {
    type Result = ();

    fn handle(&mut self, Lend { mut record, input }: Lend, ctx: &mut Context<Self>) {
        self.round_began = Instant::now();
        self.commit_reload(&mut record, ctx);
        self.allocator.begin_round(input);
        self.queues.ask(record.take_queue_logs(), record.now(), &ctx.address());
        self.go_on(record, ctx);
    }
}

impl Handler<Reported> for AllocatorActor {
    type Result = ();

    fn handle(&mut self, Reported { place, report }: Reported, ctx: &mut Context<Self>) {
        self.queues.receive(place, report);
        self.record.take().into_iter().for_each(|record| self.go_on(record, ctx));
    }
}

impl Handler<Replied> for AllocatorActor {
    type Result = ();

    fn handle(&mut self, Replied { serial, reply, took }: Replied, ctx: &mut Context<Self>) {
        if let Some(plugin) = self.allocator.receive(serial, reply, self.now()) {
            let name = self.fleet.hosts[plugin.0].recipe.entry.name.clone();
            self.meters.lock().plugins.entry(name).or_default().calls.add(took);
            self.watch(plugin, ctx);
        }
        self.ask_for_round_if_gathered();
    }
}

impl Handler<Reload> for AllocatorActor {
    type Result = ();

    fn handle(&mut self, reload: Reload, ctx: &mut Context<Self>) {
        self.reloads.push_back(reload);
        if self.reloads.len() == 1 {
            self.start_reload(ctx);
        }
    }
}
