//! Plugins that panic, err, stall, refuse, and change nodes while a round is under way.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::FutureExt;
use posse::plugin::{
    Ask, AsyncFilter, Confirm, Context, NodeId, NodeScore, Plugin, PluginResult, Proposal, Registry, Verdict,
    Verdicts, VictimGuard,
};
use posse::{Cause, Change, GangInfo, PlacedTask, Posse, Requirement, TaskInfo};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde::de::IgnoredAny;
use tokio::sync::oneshot;

use crate::world::Machine;

/// The host touches it only while the runtime is idle.
pub struct Chaos {
    pub rng: ChaCha8Rng,
    /// The chance of each fault.
    pub rate: f64,
    pub story: Vec<String>,
    pub stalled: Vec<oneshot::Sender<()>>,
    /// The nodes that were sent, until their events come.
    pub sent: VecDeque<Machine>,
    pub posse: Option<Posse>,
}

impl Chaos {
    pub fn put_node(&mut self, machine: Machine) -> Change {
        self.story.push(format!("{machine:?}"));
        self.sent.push_back(machine.clone());
        Change::upsert_node(machine.node(self.story.len()))
    }

    pub fn change_a_node(&mut self) -> Change {
        let machine = Machine::random(&mut self.rng);
        if self.rng.random_bool(0.25) {
            Change::remove_node(machine.at.to_string())
        } else {
            self.put_node(machine)
        }
    }
}

#[derive(Clone)]
pub struct Hostile(pub Arc<Mutex<Chaos>>);

impl Hostile {
    pub fn lock(&self) -> MutexGuard<'_, Chaos> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn registry(&self) -> Registry {
        let add = |registry: Registry, name: &'static str, make: fn(Self) -> Plugin| {
            let own = self.clone();
            registry.register(name, move |_: IgnoredAny| own.may_break("factory").map(|()| make(own.clone())))
        };
        let registry = add(Registry::new(), "filter", |own| Plugin::new().async_filter(own));
        add(add(registry, "confirm", |own| Plugin::new().confirm(own)), "local", |own| {
            let plugin = Plugin::new().node_score(own.clone()).victim_guard(own.clone());
            plugin.gang_key(move |_| own.may_break("order").map_or(0, |()| 0))
        })
    }

    fn strikes(&self, who: &str, what: &str) -> bool {
        let chaos = &mut *self.lock();
        let strikes = chaos.rate > 0.0 && chaos.rng.random_bool(chaos.rate);
        chaos.story.extend(strikes.then(|| format!("  {who} {what}")));
        strikes
    }

    fn may_break(&self, who: &str) -> PluginResult {
        if self.strikes(who, "panics") {
            // This prints nothing.
            std::panic::resume_unwind(Box::new("as planned"));
        }
        if self.strikes(who, "errs") { Err("as planned".into()) } else { Ok(()) }
    }

    fn may_meddle(&self, who: &str) {
        if self.strikes(who, "changes a node in mid-round") {
            let chaos = &mut *self.lock();
            if let Some(posse) = chaos.posse.clone() {
                // One poll sends it.
                drop(
                    tokio::task::unconstrained(posse.apply([chaos.change_a_node()]).into_future())
                        .now_or_never(),
                );
            }
        }
    }

    async fn may_stall(&self, who: &str) -> PluginResult {
        self.may_meddle(who);
        if self.strikes(who, "stalls") || self.strikes(who, "stalls") {
            let (sender, release) = oneshot::channel();
            self.lock().stalled.push(sender);
            release.await?;
        }
        self.may_break(who)
    }
}

impl AsyncFilter for Hostile {
    async fn filter(&self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        let sick = cx.cluster().matching(&Requirement::one_of("sick", ["1"]), ask.nodes());
        verdicts.set_all(&sick, Verdict::Never(Cause::new("sick")));
        self.may_stall("filter").await
    }
}

impl Confirm for Hostile {
    async fn confirm(&self, cx: &Context<'_>, proposal: &Proposal, verdicts: &mut Verdicts) -> PluginResult {
        for task in proposal.tasks().iter().filter(|_| self.strikes("confirm", "refuses")) {
            cx.cluster()
                .find(task.node())
                .inspect(|node| verdicts.set(*node, Verdict::Never(Cause::new("refused"))));
        }
        self.may_stall("confirm").await
    }
}

impl NodeScore for Hostile {
    fn score(&mut self, _: &Context<'_>, _: &TaskInfo, _: &[NodeId], _: &mut [i32]) -> PluginResult {
        self.may_meddle("score");
        self.may_break("score")
    }
}

impl VictimGuard for Hostile {
    fn check(&mut self, _: &Context<'_>, _: &GangInfo, _: &[PlacedTask]) -> PluginResult<Verdict> {
        self.may_break("guard").map(|()| Verdict::Fits)
    }
}
