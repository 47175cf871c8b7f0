use actix::{Actor, Addr, Context, Handler};
use posse_engine::{Queue, QueueEntry};
use posse_model::Time;

use super::allocator::{AllocatorActor, Reported};
use super::node_cache::{NodeCache, QueueDue};
use super::{StopsAll, one_way};

/// The record's news for this queue, up to the start of a round. The round waits for the report.
pub(crate) struct Follow {
    pub(crate) log: Vec<QueueEntry>,
    pub(crate) now: Time,
}
one_way!(Follow);

pub(crate) struct QueueActor {
    queue: Queue,
    allocator: Addr<AllocatorActor>,
    cache: Addr<NodeCache>,
    next_due: Option<Time>,
    _stops_all: StopsAll,
}

impl QueueActor {
    pub(crate) fn new(queue: Queue, allocator: Addr<AllocatorActor>, cache: Addr<NodeCache>) -> Self {
        Self { queue, allocator, cache, next_due: None, _stops_all: StopsAll::new() }
    }
}

impl Actor for QueueActor {
    type Context = Context<Self>;
}

impl Handler<Follow> for QueueActor {
    type Result = ();

    fn handle(&mut self, Follow { log, now }: Follow, _: &mut Context<Self>) {
        let report = self.queue.follow(log, now);
        if std::mem::replace(&mut self.next_due, report.next_due) != report.next_due {
            self.cache.do_send(QueueDue(report.next_due));
        }
        self.allocator.do_send(Reported(report));
    }
}
