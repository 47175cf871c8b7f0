//! Plugins that are slow, hang, panic or return errors.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use posse::plugin::{
    Context, GangOrder, Group, GroupFilter, Ledger, NoArguments, NodeId, NodeScore, OrderContext, Plugin,
    PluginResult, QueuedGang, QueuedTask, Rank, Registry, TaskOrder, Verdict,
};
use posse::{Change, Config, Error, Gang, GangInfo, GangState, Node, PlacedTask, Posse, TaskInfo, Time};

use crate::plugin_jobs::ConfirmFn;
use crate::support::{FilterFn, Fixture, Gate, LIMIT, filter, gang, gate, gpu_node, ib_cluster, plugin};

fn is_marked(gang: &GangInfo) -> bool {
    gang.annotations().get("marked").is_some()
}

fn marked(name: &str) -> Gang {
    gang(name, 1, 1).annotate("marked", "yes")
}

fn gated(gate: Gate) -> Registry {
    plugin("slow", move || {
        let gate = gate.clone();
        filter(move |_, _, _| {
            gate.pass();
        })
        .only(|task| is_marked(task.gang()))
    })
}

#[test]
fn eight_slow_filters_are_all_under_way_at_once() {
    let barrier = Arc::new((Mutex::new(0), Condvar::new()));
    let names: Vec<String> = (0..8).map(|index| format!("slow-{index}")).collect();
    let slow = |name: &String| {
        let barrier = barrier.clone();
        plugin(name, move || {
            let barrier = barrier.clone();
            filter(move |_, _, _| {
                *barrier.0.lock().unwrap() += 1;
                barrier.1.notify_all();
                let timed_out = barrier
                    .1
                    .wait_timeout_while(barrier.0.lock().unwrap(), LIMIT, |inside| *inside < 8)
                    .unwrap()
                    .1
                    .timed_out();
                std::thread::sleep(Duration::from_millis(50));
                assert!(!timed_out, "it was alone at the barrier");
            })
        })
    };
    let registry = names.iter().map(slow).fold(Registry::new(), Registry::merge);
    let fixture = Fixture::with_plugins(
        &format!("threads = 1\ntiers = [{{ plugins = {names:?} }}]"),
        registry,
        [gpu_node("n", 8)],
    );
    fixture.submit([gang("job", 1, 8)]);
    assert_eq!((fixture.state("job"), *barrier.0.lock().unwrap()), (GangState::Running, 8));
}

#[test]
fn a_node_that_goes_or_changes_while_verdicts_are_gathered_never_gets_a_task() {
    let tainted = || gpu_node("best", 1).taint("repair:NoSchedule");
    for changes in [
        vec![Change::remove_node("best")],
        vec![Change::upsert_node(tainted())],
        // The newcomer takes over the id, and must not take over the verdict.
        vec![Change::remove_node("best"), Change::upsert_node(tainted().renamed("newcomer"))],
    ] {
        let (gate, keeper) = gate();
        let fixture = Fixture::with_plugins(
            "tiers = [{ plugins = ['slow', 'binpack'] }]",
            gated(gate),
            [gpu_node("best", 1), gpu_node("other", 8)],
        );
        fixture.0.apply([Change::submit(marked("job"))]).wait().unwrap();
        keeper.await_arrival();
        fixture.0.apply(changes).wait().unwrap();
        drop(keeper);
        fixture.apply([]);
        assert_eq!(fixture.nodes("job"), ["other"]);
    }
}

#[test]
fn nodes_that_change_faster_than_a_filter_answers_starve_no_gang() {
    let (gate, keeper) = gate();
    let fixture = Fixture::with_plugins(
        "tiers = [{ plugins = ['slow'] }]",
        gated(gate),
        [gpu_node("busy", 8), gpu_node("calm", 8)],
    );
    let mut ticket = fixture.0.submit(marked("job")).wait().unwrap();
    keeper.await_arrival();
    fixture.0.upsert_nodes([gpu_node("busy", 8).label("heartbeat", "1")]).wait().unwrap();
    keeper.let_one_pass();
    assert_eq!(ticket.placed().wait().unwrap().unwrap().tasks()[0].node(), "calm");
}

#[test]
fn a_hung_filter_stops_only_the_gangs_that_need_it_and_gets_a_new_thread() {
    let (gate, keeper) = gate();
    let is_first = Arc::new(AtomicBool::new(true));
    let registry = plugin("hangs", move || {
        let (gate, hangs) = (gate.clone(), is_first.swap(false, SeqCst));
        filter(move |_, _, _| {
            if hangs {
                gate.pass()
            }
        })
        .only(|task| is_marked(task.gang()))
    });
    let fixture = Fixture::with_plugins(
        "tiers = [{ plugins = ['priority', { name = 'hangs', deadline = '1m' }] }]",
        registry,
        [gpu_node("n", 8)],
    );
    fixture.0.apply([Change::submit(marked("needs-it").priority(9))]).wait().unwrap();
    let mut free = fixture.0.submit(gang("free", 1, 1)).wait().unwrap();
    keeper.await_arrival();
    fixture.0.snapshot().wait().unwrap();
    assert_eq!(
        fixture.state("free"),
        GangState::Pending,
        "the gang ahead keeps its turn for as long as patience lasts"
    );

    fixture.0.apply([Change::advance_clock(Time::from_millis(100))]).wait().unwrap();
    assert!(free.placed().wait().unwrap().is_some());
    assert_eq!(fixture.reason("needs-it"), "waiting for plugin hangs to answer");

    fixture.advance_to(60_000);
    assert_eq!(fixture.reason("needs-it"), "plugin hangs missed its deadline of 1m");
    fixture.advance_to(61_000);
    assert_eq!(fixture.state("needs-it"), GangState::Running);
    fixture.0.shutdown().wait().unwrap();
}

#[test]
fn a_hung_filter_holds_up_neither_a_real_clock_nor_a_simulation_nor_shutdown() {
    for has_manual_clock in [false, true] {
        let (gate, keeper) = gate();
        let config = Config::from_toml(
            "tiers = [{ plugins = [{ name = 'slow', deadline = '1s', ignorable = true }] }]",
        )
        .unwrap();
        let builder = Posse::builder().config(config).registry(gated(gate));
        let posse = if has_manual_clock { builder.manual_clock() } else { builder }.start().wait().unwrap();
        posse.upsert_nodes([gpu_node("n", 8)]).wait().unwrap();
        assert!(posse.submit(marked("job")).wait().unwrap().placed().wait().unwrap().is_some());
        keeper.await_arrival();
        posse.apply([Change::submit(marked("other").annotate("key", "new"))]).wait().unwrap();
        posse.shutdown().wait().unwrap();
    }
}

#[test]
fn stuck_threads_are_bounded() {
    let (gate, keeper) = gate();
    let fixture = Fixture::with_plugins(
        "tiers = [{ plugins = [{ name = 'slow', deadline = '1m' }] }]",
        gated(gate),
        [gpu_node("n", 8)],
    );
    fixture.0.apply([Change::submit(marked("job"))]).wait().unwrap();
    for round in 0..8 {
        keeper.await_arrival();
        fixture.advance_to(round * 120_000 + 60_000);
        fixture
            .0
            .apply([Change::advance_clock(Time::from_millis(round * 120_000 + 120_000))])
            .wait()
            .unwrap();
    }
    fixture.apply([]);
    assert_eq!(fixture.reason("job"), "plugin slow has 8 threads stuck");
}

/// Panics, in whichever job it is given, on marked gangs while it is sick.
#[derive(Clone)]
struct Fragile(Arc<AtomicBool>);

impl Fragile {
    fn touch(&self, gang: &GangInfo) {
        assert!(!(is_marked(gang) && self.0.load(SeqCst)), "boom");
    }
}

impl NodeScore for Fragile {
    fn score(&mut self, _: &Context<'_>, task: &TaskInfo, _: &[NodeId], _: &mut [i32]) -> PluginResult {
        self.touch(task.gang());
        Ok(())
    }
}

impl GroupFilter for Fragile {
    fn check(&mut self, _: &Context<'_>, task: &TaskInfo, _: &Group<'_>) -> PluginResult<Verdict> {
        self.touch(task.gang());
        Ok(Verdict::Fits)
    }
}

impl Ledger for Fragile {
    fn add(&mut self, _: &PlacedTask, _: &Node) {}
    fn remove(&mut self, _: &PlacedTask, _: &Node) {}
    fn check(&self, _: &Context<'_>, task: &TaskInfo, _: NodeId) -> Verdict {
        self.touch(task.gang());
        Verdict::Fits
    }
}

impl GangOrder for Fragile {
    fn rank(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank> {
        self.touch(gang.info());
        Ok(Rank::new(0))
    }
}

impl TaskOrder for Fragile {
    fn key(&mut self, _: &mut OrderContext<'_>, _: &QueuedTask) -> PluginResult<i64> {
        Ok(0)
    }

    fn add(&mut self, _: &mut OrderContext<'_>, task: &QueuedTask) -> PluginResult {
        self.touch(task.gang());
        Ok(())
    }
}

#[test]
fn a_panic_in_any_job_stops_only_the_gang_that_needs_the_answer() {
    type Make = fn(Fragile) -> Plugin;
    let jobs: [(&str, Make); 9] = [
        ("filter", |fragile| filter(move |_, ask, _| fragile.touch(ask.task().gang()))),
        ("confirm", |fragile| {
            Plugin::new().confirm(ConfirmFn(move |_: &Context<'_>, tasks: &[PlacedTask], _: &mut _| {
                fragile.touch(tasks[0].gang())
            }))
        }),
        ("key", |fragile| filter(|_, _, _| {}).key(move |task, _| fragile.touch(task.gang()))),
        ("score", |fragile| Plugin::new().node_score(fragile)),
        ("group filter", |fragile| Plugin::new().group_filter(fragile)),
        ("ledger", |fragile| Plugin::new().ledger(fragile)),
        ("gang order", |fragile| Plugin::new().gang_order(fragile)),
        ("task order", |fragile| Plugin::new().task_order(fragile)),
        ("gang key", |fragile| {
            Plugin::new().gang_key(move |gang| {
                fragile.touch(gang.info());
                0
            })
        }),
    ];
    for ((job, make), is_ignorable) in jobs.into_iter().flat_map(|job| [(job, false), (job, true)]) {
        println!("{job}, ignorable: {is_ignorable}");
        let is_sick = Arc::new(AtomicBool::new(true));
        let fragile = Fragile(is_sick.clone());
        let config = format!(
            "topology.levels = ['ib']\ntiers = [{{ plugins = [{{ name = 'fragile', ignorable = {is_ignorable} }}] }}]"
        );
        let fixture = Fixture::with_plugins(
            &config,
            plugin("fragile", move || make(fragile.clone())),
            ib_cluster("a", 1),
        );
        fixture.submit([marked("cursed").within("ib"), gang("innocent", 1, 1).within("ib")]);
        assert_eq!(fixture.state("innocent"), GangState::Running);
        if !is_ignorable {
            assert_eq!(fixture.reason("cursed"), "plugin fragile panicked: boom");
            is_sick.store(false, SeqCst);
            fixture.advance_to(5000);
        }
        assert_eq!(fixture.state("cursed"), GangState::Running);
    }
}

#[test]
fn a_plugin_that_keeps_failing_is_created_anew_with_back_off() {
    let created = Arc::new(AtomicUsize::new(0));
    let counter = created.clone();
    let registry = plugin("down", move || {
        counter.fetch_add(1, SeqCst);
        Plugin::new().filter(FilterFn(|_: &Context<'_>, _: &_, _: &mut _| {
            Err("connection refused\n".repeat(100).into())
        }))
    });
    let fixture = Fixture::with_plugins("tiers = [{ plugins = ['down'] }]", registry, [gpu_node("n", 8)]);
    fixture.submit([gang("job", 1, 1)]);
    (1..=300).for_each(|second| fixture.advance_to(second * 1000));
    // The first instance, one at once, then after 2, 4, 8, 16 and 32 seconds, and then each minute.
    assert_eq!(created.load(SeqCst), 10);
    let reason = fixture.reason("job");
    assert!(
        reason.starts_with("plugin down failed: connection refused connection") && reason.len() <= 512,
        "{reason}"
    );
}

#[test]
fn a_plugin_that_cannot_be_created_fails_the_start() {
    let start = |deadline: &str, factory: fn(NoArguments) -> PluginResult<Plugin>| {
        let tiers = format!("tiers = [{{ plugins = [{{ name = 'bad', deadline = '{deadline}' }}] }}]");
        let config = Config::from_toml(&tiers).unwrap();
        Posse::builder().config(config).register("bad", factory).start().wait().unwrap_err()
    };
    assert_eq!(start("1m", |_| Err("no licence".into())).to_string(), "plugin bad failed: no licence");
    assert_eq!(start("1m", |_| panic!("boom")).to_string(), "plugin bad panicked: boom");
    let hung = start("200ms", |_| {
        loop {
            std::thread::park()
        }
    });
    assert!(matches!(hung, Error::Plugin { failure, .. } if failure == "missed its deadline of 200ms"));
}

#[test]
fn a_plugin_that_panics_when_dropped_or_wakes_itself_for_ever_harms_nothing() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("boom");
        }
    }
    let registry = plugin("restless", || {
        let bomb = Bomb;
        filter(move |cx, ask, verdicts| {
            let _keeps = &bomb;
            cx.waker().wake();
            verdicts.set_all(ask.nodes(), Verdict::Never(posse::Cause::new("no")));
        })
    });
    let fixture = Fixture::with_plugins("tiers = [{ plugins = ['restless'] }]", registry, [gpu_node("n", 8)]);
    fixture.submit([gang("job", 1, 1)]);
    assert_eq!(fixture.0.idle().wait().unwrap(), Some(Time::from_millis(1000)));
    fixture.0.shutdown().wait().unwrap();
}

#[test]
fn asking_why_a_gang_waits_does_not_break_the_plugin_again() {
    let registry = plugin("fragile", || Plugin::new().node_score(Fragile(Arc::new(true.into()))));
    let fixture = Fixture::with_plugins("tiers = [{ plugins = ['fragile'] }]", registry, ib_cluster("a", 1));
    fixture.submit([marked("cursed")]);
    (0..3).for_each(|_| assert_eq!(fixture.reason("cursed"), "plugin fragile panicked: boom"));
    fixture.submit([gang("innocent", 1, 1)]);
    assert_eq!(fixture.state("innocent"), GangState::Running);
}

/// Panics on marked gangs in one of its calls, and counts its clones.
struct Picky(&'static str, Arc<AtomicUsize>);

impl Clone for Picky {
    fn clone(&self) -> Self {
        self.1.fetch_add(1, SeqCst);
        Self(self.0, self.1.clone())
    }
}

impl Picky {
    fn touch(&self, call: &str, gang: &QueuedGang) -> PluginResult {
        if call == self.0 && is_marked(gang.info()) { Err("picky".into()) } else { Ok(()) }
    }
}

impl GangOrder for Picky {
    fn rank(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult<Rank> {
        self.touch("rank", gang).map(|()| Rank::new(0))
    }

    fn add(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.touch("add", gang)
    }

    fn update(&mut self, _: &mut OrderContext<'_>, gang: &QueuedGang) -> PluginResult {
        self.touch("update", gang)
    }
}

#[test]
fn an_order_that_fails_on_many_gangs_serves_the_others_and_is_replaced_with_back_off() {
    for (call, running, clones) in [("add", 2, 1), ("rank", 2, 1), ("update", 22, 3)] {
        let made = Arc::new(AtomicUsize::new(0));
        let counter = made.clone();
        let registry = plugin("picky", move || Plugin::new().gang_order(Picky(call, counter.clone())));
        let fixture =
            Fixture::with_plugins("tiers = [{ plugins = ['picky'] }]", registry, ib_cluster("a", 4));
        fixture.submit((0..20).map(|at| marked(&at.to_string())).chain([gang("first", 1, 1)]));
        (1..=3).for_each(|minutes| fixture.advance_to(minutes * 60_000));
        fixture.submit([gang("second", 1, 1)]);
        assert_eq!((fixture.running().len(), made.load(SeqCst)), (running, clones), "{call}");
    }
}
