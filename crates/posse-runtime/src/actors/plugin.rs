use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Addr, Context, Handler, Message};
use posse_engine::{Call, Reply};
use posse_model::Time;
use posse_model::cluster::Cluster;
use posse_plugin::Waker;
use posse_plugin::host::{self, Handover, Question, Remote};

use super::allocator::{AllocatorActor, Replied};
use super::one_way;
use crate::recipes::Recipe;

/// Makes the first instance.
pub(super) struct Start;

impl Message for Start {
    type Result = Result<Handover, String>;
}

/// One round's calls, with the cluster as the round left it.
pub(super) struct Work {
    pub(super) calls: Vec<(u64, Call)>,
    pub(super) cluster: Arc<Cluster>,
    pub(super) now: Time,
    pub(super) deadline: Duration,
    pub(super) allocator: Addr<AllocatorActor>,
}
one_way!(Work);

struct Instance {
    remote: Remote,
    /// After a failure its state cannot be trusted, so it is asked nothing more.
    is_broken: Cell<bool>,
}

impl Instance {
    async fn answer(&self, cx: &posse_plugin::Context<'_>, question: Question) -> Reply {
        if self.is_broken.get() {
            return Reply::Skipped;
        }
        let answer = self.remote.answer(cx, question).await;
        self.is_broken.update(|is_broken| is_broken || answer.is_err());
        answer.map_or_else(Reply::Failed, Reply::Verdicts)
    }
}

pub(super) struct PluginActor {
    recipe: Recipe,
    waker: Waker,
    instance: Option<Rc<Instance>>,
}

impl PluginActor {
    pub(super) fn new(recipe: Recipe, waker: Waker) -> Self {
        Self { recipe, waker, instance: None }
    }

    fn create(&mut self) -> Result<Handover, String> {
        self.instance = None;
        let (remote, handover) =
            host::split(host::shield(|| self.recipe.factory.create(&self.recipe.entry.arguments))?);
        self.instance = Some(Rc::new(Instance { remote, is_broken: Cell::new(false) }));
        Ok(handover)
    }
}

impl Actor for PluginActor {
    type Context = Context<Self>;
}

impl Handler<Start> for PluginActor {
    type Result = Result<Handover, String>;

    fn handle(&mut self, _: Start, _: &mut Context<Self>) -> Self::Result {
        self.create()
    }
}

impl Handler<Work> for PluginActor {
    type Result = ();

    fn handle(&mut self, Work { calls, cluster, now, deadline, allocator }: Work, _: &mut Context<Self>) {
        for (serial, call) in calls {
            let (allocator, began) = (allocator.clone(), Instant::now());
            let send = move |reply| allocator.do_send(Replied { serial, reply, took: began.elapsed() });
            match (call, self.instance.clone()) {
                (Call::Create, _) => {
                    send(self.create().map_or_else(Reply::Failed, |handover| Reply::Created(handover.local)))
                }
                (Call::Ask(_), None) => send(Reply::Failed("could not be created".to_owned())),
                (Call::Ask(question), Some(instance)) => {
                    let (cluster, waker) = (cluster.clone(), self.waker.clone());
                    actix_rt::spawn(async move {
                        let cx = host::with_deadline(host::context(now, &cluster, &waker), deadline);
                        let reply = instance.answer(&cx, question).await;
                        // While a snapshot lives, every page that the next round writes has to be copied.
                        drop(cluster);
                        send(reply);
                    });
                }
            }
        }
    }
}
