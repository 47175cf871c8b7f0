//! Where one plugin's actor runs, and the threads that it has left stuck.

use std::sync::Arc;

use actix::{Actor, Addr};
use actix_rt::ArbiterHandle;
use posse_engine::{Calls, Reply};
use posse_model::cluster::Cluster;
use posse_model::{Seconds, Time};
use posse_plugin::Waker;
use posse_plugin::host::{Handover, Jobs, Makers};

use super::allocator::{AllocatorActor, Replied};
use super::plugin::{PluginActor, Start, Work};
use crate::recipes::Recipe;
use crate::worker::Worker;
use crate::{Error, Result};

/// A thread cannot be killed. With this many stuck, the plugin stays down until one of them ends.
const MAX_STUCK_THREADS: usize = 8;

pub(crate) struct PluginHost {
    pub(crate) recipe: Recipe,
    /// What its first instance turned out to do.
    pub(crate) jobs: Jobs,
    pub(crate) orders: Makers,
    pub(crate) waker: Waker,
    /// Built-in plugins share threads. Any other gets its own.
    shared_arbiter: Option<ArbiterHandle>,
    own: Option<Worker>,
    stuck: Vec<Worker>,
    actor: Option<Addr<PluginActor>>,
}

impl PluginHost {
    pub(crate) fn new(recipe: Recipe, waker: Waker, shared_arbiter: Option<ArbiterHandle>) -> Self {
        Self {
            recipe,
            jobs: Jobs::default(),
            orders: Makers::default(),
            waker,
            shared_arbiter,
            own: None,
            stuck: Vec::new(),
            actor: None,
        }
    }

    pub(crate) async fn start(&mut self) -> Result<Handover> {
        let (plugin, deadline) = (self.recipe.entry.name.clone(), self.recipe.entry.deadline);
        let failed = |failure| Error::Plugin { plugin: plugin.clone(), failure };
        let started = self.actor().map_err(failed)?.send(Start);
        let started = if self.recipe.is_builtin {
            Ok(started.await)
        } else {
            tokio::time::timeout(deadline, started).await
        };
        let Ok(reply) = started else {
            self.abandon();
            return Err(failed(format!("missed its deadline of {}", Seconds(deadline))));
        };
        reply.map_err(|_| Error::Stopped)?.map_err(failed)
    }

    pub(super) fn send(
        &mut self,
        calls: Calls,
        cluster: &Arc<Cluster>,
        now: Time,
        allocator: &Addr<AllocatorActor>,
    ) {
        if calls.needs_new_thread {
            self.abandon();
        }
        let deadline = self.recipe.entry.deadline;
        match self.actor() {
            Ok(actor) => actor.do_send(Work {
                calls: calls.calls,
                cluster: cluster.clone(),
                now,
                deadline,
                allocator: allocator.clone(),
            }),
            Err(failure) => {
                for (serial, _) in calls.calls {
                    allocator.do_send(Replied {
                        serial,
                        reply: Reply::Failed(failure.clone()),
                        took: Default::default(),
                    });
                }
            }
        }
    }

    pub(super) fn abandon(&mut self) {
        if let Some(mut worker) = self.own.take() {
            worker.abandon();
            self.stuck.push(worker);
            self.actor = None;
        }
    }

    fn actor(&mut self) -> Result<Addr<PluginActor>, String> {
        if let Some(actor) = &self.actor {
            return Ok(actor.clone());
        }
        self.stuck.retain(|worker| !worker.has_ended());
        let arbiter = match &self.shared_arbiter {
            Some(shared) => shared,
            None if self.stuck.len() >= MAX_STUCK_THREADS => {
                return Err(format!("has {MAX_STUCK_THREADS} threads stuck"));
            }
            None => {
                let worker = Worker::start(format!("posse-plugin-{}", self.recipe.entry.name));
                self.own.insert(worker.map_err(|error| format!("got no thread: {error}"))?).handle()
            }
        };
        let (recipe, waker) = (self.recipe.clone(), self.waker.clone());
        Ok(self
            .actor
            .insert(PluginActor::start_in_arbiter(arbiter, move |_| PluginActor::new(recipe, waker)))
            .clone())
    }
}
