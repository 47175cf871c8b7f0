//! Owns the record. It applies hosts' changes, lends the record for each round, and announces what comes back.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, SpawnHandle};
use foldhash::HashMap;
use posse_engine::api::{Change, Occupancy, Snapshot, WindowStatus};
use posse_engine::{Answer, Query, Record, RoundInput, RoundOutput};
use posse_model::cluster::Cluster;
use posse_model::config::Config;
use posse_model::spec::GangSpec;
use posse_model::{Name, Time};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::allocator::{AllocatorActor, Lend, Reload};
use super::publisher::Publisher;
use super::{StopsAll, one_way};
use crate::clock::WallClock;
use crate::error::refused;
use crate::forecast::{Original, Player, Version};
use crate::lockstep::Lockstep;
use crate::ticket::Notice;
use crate::usage::UsageLog;
use crate::{Error, Events, Result};

/// How long a shutdown waits for plugins that owe an answer.
const DRAIN_PATIENCE: Duration = Duration::from_millis(100);

/// A copy of everything comes with the usage of that same moment, if that is kept.
pub(crate) type Answered = (Answer, Option<UsageLog>);

pub(crate) enum Request {
    Apply(Vec<Change>, oneshot::Sender<Result<()>>),
    /// Submits the gang first if a change is given.
    Ticket(Name, Option<Change>, oneshot::Sender<Result<mpsc::UnboundedReceiver<Notice>>>),
    Query(Query, oneshot::Sender<Result<Answered>>),
    Spec(Name, oneshot::Sender<Option<Arc<GangSpec>>>),
    /// With the time.
    Usage(oneshot::Sender<Option<(UsageLog, Time)>>),
    Reload(Box<Reload>),
    Config(oneshot::Sender<Config>),
    Maintenance(oneshot::Sender<Vec<WindowStatus>>),
    Original(oneshot::Sender<(Original, Version)>),
    Cluster(oneshot::Sender<Cluster>),
    Occupancy(oneshot::Sender<Occupancy>),
    Snapshot(oneshot::Sender<Snapshot>),
    Subscribe(oneshot::Sender<(Snapshot, Events)>),
    Idle(oneshot::Sender<Option<Time>>),
    Shutdown,
    #[cfg(test)]
    Crash,
}

/// The permit is given back when the runtime has caught up with the request.
pub(crate) struct FromHost(pub(crate) Request, pub(crate) Option<OwnedSemaphorePermit>);

pub(crate) struct Returned {
    pub(crate) record: Box<Record>,
    pub(crate) output: RoundOutput,
}

pub(crate) struct Wake {
    pub(crate) plugin: Name,
    pub(crate) time: Time,
}

pub(crate) struct WantRound;

struct StartRound;
one_way!(FromHost, Returned, Wake, WantRound, StartRound);

#[derive(PartialEq)]
enum Life {
    Open,
    Draining,
    /// It no longer waits for plugins.
    Closing,
}

pub(crate) struct NodeCache {
    /// `None` while the allocator has it.
    record: Option<Box<Record>>,
    clock: Option<WallClock>,
    publisher: Publisher,
    /// In a copy that makes a forecast, it takes the place of hosts and of the publisher.
    player: Option<Box<Player>>,
    original: Original,
    /// How many batches and wake-ups there have been.
    inputs: u64,
    allocator: Addr<AllocatorActor>,
    /// Requests that came while the record was lent.
    held: Vec<FromHost>,
    permits: Vec<OwnedSemaphorePermit>,
    input: RoundInput,
    askers: HashMap<u64, oneshot::Sender<Result<Answered>>>,
    next_query: u64,
    idlers: Vec<oneshot::Sender<Option<Time>>>,
    lockstep: Option<Lockstep>,
    needs_round: bool,
    is_round_posted: bool,
    awaits_plugins: bool,
    /// Whether the last round's events wait for the next. See [`RoundOutput::may_grow`].
    has_held_events: bool,
    next_due: Option<Time>,
    alarm: Option<(Time, SpawnHandle)>,
    life: Life,
    _stops_all: StopsAll,
}

impl NodeCache {
    pub(crate) fn new(
        record: Box<Record>,
        clock: Option<WallClock>,
        lockstep: Option<Lockstep>,
        publisher: Publisher,
        player: Option<Box<Player>>,
        original: Original,
        allocator: Addr<AllocatorActor>,
    ) -> Self {
        Self {
            record: Some(record),
            clock,
            publisher,
            player,
            original,
            inputs: 0,
            allocator,
            held: Vec::new(),
            permits: Vec::new(),
            input: RoundInput::default(),
            askers: HashMap::default(),
            next_query: 0,
            idlers: Vec::new(),
            lockstep,
            needs_round: false,
            is_round_posted: false,
            awaits_plugins: false,
            has_held_events: false,
            next_due: None,
            alarm: None,
            life: Life::Open,
            _stops_all: StopsAll::new(),
        }
    }

    fn serve(&mut self, FromHost(request, permit): FromHost, ctx: &mut Context<Self>) {
        let Some(record) = &mut self.record else { return self.held.push(FromHost(request, permit)) };
        if !matches!(request, Request::Idle(_)) && std::mem::take(&mut self.has_held_events) {
            self.publisher.publish(record);
        }
        self.clock.inspect(|clock| record.advance(clock.now()));
        let mut apply = |changes: Vec<Change>| {
            record.apply(changes).map_err(refused)?;
            self.publisher.publish(record);
            self.inputs += 1;
            self.needs_round = true;
            Ok(())
        };
        // A host that has stopped waiting is no reason to stop.
        match request {
            Request::Apply(changes, reply) => drop(reply.send(apply(changes))),
            Request::Ticket(gang, submission, reply) => {
                let known = match submission {
                    Some(change) => apply(vec![change]).map(|()| record.status(&gang)),
                    None => record.status(&gang).map(Some).ok_or_else(|| Error::UnknownGang(gang.clone())),
                };
                let was_admitted = record.was_admitted(&gang);
                drop(reply.send(known.map(|status| self.publisher.watch(gang, status, was_admitted))));
            }
            Request::Spec(gang, reply) => drop(reply.send(record.spec(&gang))),
            Request::Usage(reply) => {
                drop(reply.send(self.publisher.usage.clone().map(|log| (log, record.now()))))
            }
            Request::Reload(reload) => self.allocator.do_send(*reload),
            Request::Config(reply) => drop(reply.send(record.config().clone())),
            Request::Maintenance(reply) => drop(reply.send(record.maintenance())),
            Request::Original(reply) => {
                drop(reply.send((self.original.clone(), (self.inputs, record.event_count()))))
            }
            Request::Cluster(reply) => drop(reply.send(record.cluster().clone())),
            Request::Occupancy(reply) => drop(reply.send(record.occupancy())),
            Request::Query(query, reply) => match as_accepted(record, query) {
                Ok(query) => {
                    self.next_query += 1;
                    self.askers.insert(self.next_query, reply);
                    self.input.queries.push((self.next_query, query));
                    self.needs_round = true;
                }
                Err(error) => drop(reply.send(Err(error))),
            },
            Request::Snapshot(reply) => drop(reply.send(record.snapshot())),
            Request::Subscribe(reply) => drop(reply.send((record.snapshot(), self.publisher.subscribe()))),
            Request::Idle(reply) => {
                self.idlers.retain(|idler| !idler.is_closed());
                self.idlers.push(reply);
            }
            Request::Shutdown if self.life == Life::Open => {
                self.life = Life::Draining;
                ctx.run_later(DRAIN_PATIENCE, |cache, ctx| {
                    cache.life = Life::Closing;
                    cache.go_on(ctx);
                });
            }
            Request::Shutdown => {}
            #[cfg(test)]
            Request::Crash => panic!("the test asked for it"),
        }
        self.permits.extend(permit.filter(|_| self.needs_round));
    }

    /// Does whatever comes next: a round, or else waiting for a timer, reporting idleness or stopping.
    fn go_on(&mut self, ctx: &mut Context<Self>) {
        let Some(record) = &mut self.record else { return };
        let now = self.clock.map_or(record.now(), WallClock::now);
        let next_due = self.next_due;
        self.needs_round |= self.life == Life::Open && next_due.is_some_and(|due| due <= now);
        if !self.needs_round
            && !self.awaits_plugins
            && let Some(mut player) = self.player.take()
        {
            self.player = match player.question() {
                Some(query) => {
                    self.input.queries.push((0, query));
                    Some(player)
                }
                None => player.play_on(record, next_due),
            };
            self.needs_round = self.player.is_some();
        }
        self.lockstep.iter().for_each(|lockstep| lockstep.note_message(self.needs_round));
        if self.needs_round {
            // It goes to the back of the mailbox, so that the changes which are already there share the round.
            if !std::mem::replace(&mut self.is_round_posted, true) {
                ctx.address().do_send(StartRound);
            }
            return;
        }
        // In lockstep the question comes only once all is quiet, so a plugin that owes an answer has stalled.
        if !self.awaits_plugins || self.lockstep.is_some() {
            self.idlers.drain(..).for_each(|idler| idler.send(next_due).unwrap_or(()));
        }
        if self.life == Life::Closing || (self.life == Life::Draining && !self.awaits_plugins) {
            return ctx.stop();
        }
        if let Some((_, timer)) = self.alarm.take_if(|(time, _)| Some(*time) != next_due) {
            ctx.cancel_future(timer);
        }
        if let (None, Some(due), Some(_)) = (&self.alarm, next_due, self.clock) {
            let ring = |cache: &mut Self, ctx: &mut Context<Self>| {
                cache.alarm = None;
                cache.go_on(ctx);
            };
            self.alarm = Some((due, ctx.run_later(due - now, ring)));
        }
    }
}

/// A dry run is about its gang as the queue would take it.
fn as_accepted(record: &Record, query: Query) -> Result<Query> {
    let Query::DryRun(spec) = query else { return Ok(query) };
    let refuse = |invalid| Error::Invalid { position: 0, name: spec.info.name().clone(), invalid };
    Ok(Query::DryRun(Arc::new(record.as_accepted(&spec).map_err(refuse)?)))
}

impl Actor for NodeCache {
    type Context = Context<Self>;
}

impl Handler<FromHost> for NodeCache {
    type Result = ();

    fn handle(&mut self, request: FromHost, ctx: &mut Context<Self>) {
        self.serve(request, ctx);
        self.go_on(ctx);
    }
}

impl Handler<StartRound> for NodeCache {
    type Result = ();

    fn handle(&mut self, _: StartRound, _: &mut Context<Self>) {
        let Some(mut record) = self.record.take() else { return };
        (self.needs_round, self.is_round_posted) = (false, false);
        self.clock.inspect(|clock| record.advance(clock.now()));
        self.allocator.do_send(Lend { record, input: std::mem::take(&mut self.input) });
    }
}

impl Handler<Returned> for NodeCache {
    type Result = ();

    fn handle(&mut self, Returned { mut record, output }: Returned, ctx: &mut Context<Self>) {
        self.has_held_events =
            output.may_grow && output.answers.is_empty() && self.life == Life::Open && self.player.is_none();
        match &mut self.player {
            Some(player) => player.follow(&mut record, &output.answers),
            None if self.has_held_events => {}
            None => self.publisher.publish(&mut record),
        }
        self.record = Some(record);
        for (number, answer) in output.answers {
            if let Some(asker) = self.askers.remove(&number) {
                let usage =
                    self.publisher.usage.as_ref().filter(|_| matches!(answer, Answer::Saved(_))).cloned();
                let _ = asker.send(Ok((answer, usage)));
            }
        }
        (self.next_due, self.awaits_plugins) = (output.next_due, output.awaits_plugins);
        self.needs_round |= output.wants_another;
        if !output.is_behind {
            self.permits.clear();
        }
        std::mem::take(&mut self.held).into_iter().for_each(|request| self.serve(request, ctx));
        self.go_on(ctx);
    }
}

impl Handler<WantRound> for NodeCache {
    type Result = ();

    fn handle(&mut self, _: WantRound, ctx: &mut Context<Self>) {
        self.needs_round |= self.life != Life::Closing;
        self.go_on(ctx);
    }
}

impl Handler<Wake> for NodeCache {
    type Result = ();

    fn handle(&mut self, Wake { plugin, time }: Wake, ctx: &mut Context<Self>) {
        self.input.wakes.push((plugin, time));
        self.inputs += 1;
        self.needs_round |= self.life == Life::Open;
        self.go_on(ctx);
    }
}
