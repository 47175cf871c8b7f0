use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use posse::plugin::{Ask, Context, Filter, NoArguments, Plugin, PluginResult, Registry, Verdicts};
use posse::{Change, Config, Gang, GangState, Node, PlacedTask, PlacementId, Posse, QueueStatus, Role, Time};
use proptest::test_runner::{Config as ProptestConfig, RngSeed};

/// How long a test waits for something that must happen. It only keeps a failure from hanging.
pub const LIMIT: Duration = Duration::from_secs(30);

/// A runtime on a manual clock, with shortcuts that wait until it is idle.
pub struct Fixture(pub Posse);

impl Fixture {
    pub fn new(config: &str, nodes: impl IntoIterator<Item = Node>) -> Self {
        Self::with_plugins(config, Registry::new(), nodes)
    }

    pub fn with_plugins(config: &str, registry: Registry, nodes: impl IntoIterator<Item = Node>) -> Self {
        let builder = Posse::builder().config(Config::from_toml(config).unwrap()).registry(registry);
        let fixture = Self(builder.manual_clock().start().wait().unwrap());
        fixture.apply(nodes.into_iter().map(Change::upsert_node));
        fixture
    }

    pub fn apply(&self, changes: impl IntoIterator<Item = Change>) {
        self.0.apply(changes).wait().unwrap();
        self.0.idle().wait().unwrap();
    }

    pub fn submit(&self, gangs: impl IntoIterator<Item = Gang>) {
        self.apply(gangs.into_iter().map(Change::submit));
    }

    pub fn advance_to(&self, millis: u64) {
        self.apply([Change::advance_clock(Time::from_millis(millis))]);
    }

    pub fn state(&self, gang: &str) -> GangState {
        self.0.status(gang).unwrap().state
    }

    /// The node of each running task, sorted.
    pub fn nodes(&self, gang: &str) -> Vec<String> {
        let mut nodes: Vec<_> =
            self.0.status(gang).unwrap().tasks.iter().map(|task| task.node().to_string()).collect();
        nodes.sort();
        nodes
    }

    pub fn placement(&self, gang: &str) -> PlacementId {
        self.0.status(gang).unwrap().tasks[0].placement()
    }

    pub fn queue(&self, name: &str) -> QueueStatus {
        self.0.queues().wait().unwrap().into_iter().find(|queue| queue.name == name).unwrap()
    }

    /// The gangs that have tasks, in the order of submission.
    pub fn running(&self) -> Vec<String> {
        let gangs = self.0.snapshot().wait().unwrap().gangs.into_iter();
        gangs.filter(|gang| gang.state == GangState::Running).map(|gang| gang.name.to_string()).collect()
    }

    pub fn reload(&self, config: &str) {
        self.0.reload(Config::from_toml(config).unwrap()).wait().unwrap();
        self.0.idle().wait().unwrap();
    }

    pub fn explain(&self, gang: &str) -> posse::Explanation {
        self.0.explain(gang).wait().unwrap()
    }

    pub fn reason(&self, gang: &str) -> String {
        let reasons = self.0.reasons().wait().unwrap();
        reasons
            .iter()
            .find(|(name, _)| name == gang)
            .map(|(_, reason)| reason.to_string())
            .unwrap_or_default()
    }
}

pub fn seeded() -> ProptestConfig {
    let config = ProptestConfig::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..config }
}

pub fn gpu_node(name: &str, gpus: u32) -> Node {
    Node::new(name).resource("gpu", gpus)
}

/// Eight-GPU nodes `a-0`, `a-1` and so on, in the InfiniBand cluster `a`.
pub fn ib_cluster(ib: &str, nodes: u32) -> impl Iterator<Item = Node> {
    (0..nodes).map(move |index| gpu_node(&format!("{ib}-{index}"), 8).label("ib", ib))
}

pub fn workers(replicas: u32, gpus_each: u32) -> Role {
    Role::new("worker").replicas(replicas).request("gpu", gpus_each)
}

pub fn gang(name: &str, replicas: u32, gpus_each: u32) -> Gang {
    Gang::new(name).role(workers(replicas, gpus_each))
}

/// A registry of one plugin that takes no arguments.
pub fn plugin(name: &str, make: impl Fn() -> Plugin + Send + Sync + 'static) -> Registry {
    Registry::new().register(name, move |_: NoArguments| Ok(make()))
}

/// A filter written as a closure.
pub struct FilterFn<F>(pub F);

impl<F: FnMut(&Context<'_>, &Ask, &mut Verdicts) -> PluginResult + 'static> Filter for FilterFn<F> {
    fn filter(&mut self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        (self.0)(cx, ask, verdicts)
    }
}

pub fn filter(mut judge: impl FnMut(&Context<'_>, &Ask, &mut Verdicts) + 'static) -> Plugin {
    Plugin::new().filter(FilterFn(move |cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts| {
        judge(cx, ask, verdicts);
        Ok(())
    }))
}

/// Stops a plugin in the middle of a call, until the test lets it go on or drops the keeper.
#[derive(Clone)]
pub struct Gate(Sender<()>, Arc<Mutex<Receiver<()>>>);

pub struct GateKeeper(Receiver<()>, Sender<()>);

pub fn gate() -> (Gate, GateKeeper) {
    let ((arrive, arrivals), (open, openings)) = (channel(), channel());
    (Gate(arrive, Arc::new(Mutex::new(openings))), GateKeeper(arrivals, open))
}

impl Gate {
    pub fn pass(&self) {
        let _ = self.0.send(());
        let _ = self.1.lock().unwrap().recv();
    }
}

impl GateKeeper {
    pub fn await_arrival(&self) {
        self.0.recv_timeout(LIMIT).expect("the plugin is called");
    }

    pub fn let_one_pass(&self) {
        self.1.send(()).unwrap();
    }
}

/// A gang whose room is free as soon as it is evicted.
pub fn brittle(name: &str, replicas: u32, gpus_each: u32) -> Gang {
    gang(name, replicas, gpus_each).grace(Duration::ZERO)
}

/// The names of the gangs that these tasks belong to, once for each task, sorted.
pub fn gangs_of(tasks: &[PlacedTask]) -> Vec<&str> {
    let mut gangs: Vec<&str> = tasks.iter().map(|task| task.gang().name().as_str()).collect();
    gangs.sort_unstable();
    gangs
}
