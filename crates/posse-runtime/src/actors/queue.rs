//! One actor for each leaf queue that has had a gang, and the directory through which they are reached.

use std::collections::BTreeSet;

use actix::{Actor, ActorContext, Addr, Context, Handler};
use foldhash::HashMap;
use posse_engine::{Queue, QueueLog, Report};
use posse_model::{Name, Time};

use super::allocator::{AllocatorActor, Reported};
use super::{StopsAll, one_way};

/// The record's news for one queue. The round waits for the report, which quotes `place`.
struct Follow {
    log: QueueLog,
    now: Time,
    place: usize,
}
one_way!(Follow);

struct QueueActor {
    queue: Queue,
    allocator: Addr<AllocatorActor>,
    stops_all: StopsAll,
}

impl Actor for QueueActor {
    type Context = Context<Self>;
}

impl Handler<Follow> for QueueActor {
    type Result = ();

    fn handle(&mut self, Follow { log, now, place }: Follow, ctx: &mut Context<Self>) {
        let is_last = log.is_last;
        self.allocator.do_send(Reported { place, report: self.queue.follow(log, now) });
        if is_last {
            self.stops_all.disarm();
            ctx.stop();
        }
    }
}

#[derive(Default)]
pub(super) struct Queues {
    /// Each with the time at which it next has to be asked.
    actors: HashMap<Name, (Addr<QueueActor>, Option<Time>)>,
    timers: BTreeSet<(Time, Name)>,
    /// The queues that were asked, and what they have answered so far.
    asked: Vec<(Name, Option<Report>)>,
    awaited: usize,
}

impl Queues {
    /// Sends out the logs, and the time to any other queue that waits for it.
    pub(super) fn ask(&mut self, mut logs: Vec<QueueLog>, now: Time, allocator: &Addr<AllocatorActor>) {
        if self.next_due().is_some_and(|due| due <= now) {
            logs.iter().for_each(|log| self.set_timer(&log.queue, None));
            let due = self.timers.iter().take_while(|(time, _)| *time <= now);
            logs.extend(due.map(|(_, queue)| QueueLog::empty(queue.clone())));
        }
        self.awaited = logs.len();
        for (place, log) in logs.into_iter().enumerate() {
            let (name, is_last) = (log.queue.clone(), log.is_last);
            let start = || {
                let (queue, allocator) = (Queue::new(name.clone()), allocator.clone());
                (QueueActor { queue, allocator, stops_all: StopsAll::new() }.start(), None)
            };
            self.actors.entry(name.clone()).or_insert_with(start).0.do_send(Follow { log, now, place });
            if is_last {
                self.set_timer(&name, None);
                self.actors.remove(&name);
            }
            self.asked.push((name, None));
        }
    }

    pub(super) fn receive(&mut self, place: usize, report: Report) {
        self.set_timer(&self.asked[place].0.clone(), report.next_due);
        self.asked[place].1 = Some(report);
        self.awaited -= 1;
    }

    /// The reports in the order of the logs, once all are in.
    pub(super) fn take_reports(&mut self) -> Option<Vec<Report>> {
        (self.awaited == 0).then(|| self.asked.drain(..).filter_map(|(_, report)| report).collect())
    }

    pub(super) fn next_due(&self) -> Option<Time> {
        self.timers.first().map(|(time, _)| *time)
    }

    fn set_timer(&mut self, queue: &Name, time: Option<Time>) {
        if let Some((_, due)) = self.actors.get_mut(queue).filter(|(_, due)| *due != time) {
            std::mem::replace(due, time).map(|before| self.timers.remove(&(before, queue.clone())));
            self.timers.extend(time.map(|time| (time, queue.clone())));
        }
    }
}
