//! What keeps a full cluster cheap changes no decision: lanes that sleep behind others, masks of nodes, and bounds on victims.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use posse::plugin::{
    Ask, Context, Filter, NodeId, NodeScore, Plugin, PluginResult, Verdict, Verdicts, VictimGuard,
};
use posse::{Change, Gang, GangInfo, GangState, Node, PlacedTask, Role, Running, TaskInfo, Time};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{Fixture, gang, gpu_node, plugin};

/// Counts how often nodes are scored, and how often a victim is looked at.
struct Counter(Arc<AtomicUsize>);

impl NodeScore for Counter {
    fn score(&mut self, _: &Context<'_>, _: &TaskInfo, _: &[NodeId], _: &mut [i32]) -> PluginResult {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}

impl VictimGuard for Counter {
    fn check(&mut self, _: &Context<'_>, _: &GangInfo, _: &[PlacedTask]) -> PluginResult<Verdict> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(Verdict::Fits)
    }
}

/// The second value gives the count since it was last called.
fn counted(
    config: &str,
    job: fn(Counter) -> Plugin,
    nodes: impl IntoIterator<Item = Node>,
) -> (Fixture, impl Fn() -> usize) {
    let count = Arc::new(AtomicUsize::new(0));
    let shared = count.clone();
    let registry = plugin("counter", move || job(Counter(shared.clone())).key(|_, _| {}));
    let config = format!("{config}\ntiers = [{{ plugins = ['priority', 'counter', 'tight-fit'] }}]");
    (Fixture::with_plugins(&config, registry, nodes), move || count.swap(0, Ordering::Relaxed))
}

fn sized(name: &str, cpu: u32, memory: u32) -> Gang {
    Gang::new(name).role(Role::new("main").request("cpu", cpu).request("memory", memory))
}

#[test]
fn gangs_of_many_sizes_start_as_if_each_were_tried_after_every_end() {
    for seed in 0..8 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let fixture = Fixture::new("", [Node::new("n").resource("cpu", 100).resource("memory", 100)]);
        let sizes: Vec<[u32; 2]> = (0..120).map(|_| [(); 2].map(|()| rng.random_range(1..=60))).collect();
        let (mut free, mut waiting, mut running) = ([100, 100], Vec::new(), Vec::<usize>::new());
        let mut arrivals = 0..sizes.len();
        while !(arrivals.is_empty() && running.is_empty()) {
            let mut changes = Vec::new();
            for at in arrivals.by_ref().take(3) {
                changes.push(Change::submit(sized(&at.to_string(), sizes[at][0], sizes[at][1])));
                waiting.push(at);
            }
            if !waiting.is_empty() && rng.random_range(0..4) == 0 {
                changes.push(Change::cancel(waiting.remove(rng.random_range(0..waiting.len())).to_string()));
            }
            if !running.is_empty() {
                let at = running.remove(rng.random_range(0..running.len()));
                free = [0, 1].map(|of| free[of] + sizes[at][of]);
                changes.push(Change::finish(at.to_string(), fixture.placement(&at.to_string())));
            }
            fixture.apply(changes);

            waiting.retain(|at| {
                let fits = (0..2).all(|of| sizes[*at][of] <= free[of]);
                if fits {
                    free = [0, 1].map(|of| free[of] - sizes[*at][of]);
                    running.push(*at);
                }
                !fits
            });
            running.sort_unstable();
            assert_eq!(
                fixture.running(),
                running.iter().map(usize::to_string).collect::<Vec<_>>(),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn an_end_behind_a_reservation_does_not_try_every_size_that_waits() {
    let node = Node::new("n").resource("cpu", 100).resource("memory", 100_000);
    let (fixture, searches) =
        counted("reserve_after = 0", |counter| Plugin::new().node_score(counter), [node]);
    fixture.submit([sized("first", 40, 1), sized("second", 40, 1), sized("large", 100, 1)]);
    fixture.submit((1..=500).map(|memory| sized(&format!("small-{memory}"), 10, memory)));
    assert!(searches() >= 500, "each has had a turn, and has found the idle room reserved");

    fixture.apply([Change::finish("first", fixture.placement("first"))]);

    assert_eq!(fixture.running(), ["second"]);
    assert!(searches() < 50);
}

#[test]
fn a_larger_gang_with_a_shorter_estimate_passes_a_reservation_that_holds_a_smaller_one_back() {
    let hours = |hours: u64| Duration::from_secs(3600 * hours);
    let fixture =
        Fixture::new("reserve_after = 0", [Node::new("n").resource("cpu", 10).resource("memory", 10)]);
    fixture.submit([sized("stays", 5, 1).estimate(hours(5)), sized("ends", 5, 1).estimate(hours(5))]);
    fixture.submit((11..50).map(|cpu| sized(&format!("never-{cpu}"), cpu, 1)));
    fixture.submit([
        sized("whole", 10, 1).estimate(hours(1)),
        sized("long", 2, 1).estimate(hours(9)),
        sized("short", 2, 2).estimate(hours(1)),
    ]);
    fixture.apply([Change::finish("ends", fixture.placement("ends"))]);
    assert_eq!(fixture.running(), ["stays", "short"]);
}

#[test]
fn a_gang_that_names_few_hosts_wakes_for_a_node_that_got_such_a_name_while_it_was_full() {
    let host = |name: &str, host: &str| gpu_node(name, 8).label("host", host);
    let fixture = Fixture::new("", [host("a", "wanted"), host("b", "other")]);
    fixture.submit([gang("on-a", 1, 8), gang("on-b", 1, 8)]);
    fixture.submit([Gang::new("picky").role(Role::new("main").request("gpu", 8).select("host", "wanted"))]);
    fixture.apply([Change::upsert_node(host("b", "wanted"))]);
    assert_eq!(fixture.running(), ["on-a", "on-b"]);

    fixture.apply([Change::finish("on-b", fixture.placement("on-b"))]);

    assert_eq!(fixture.nodes("picky"), ["b"]);
}

/// Fails on the tasks of gangs that have the annotation `poison`.
struct Brittle;

impl NodeScore for Brittle {
    fn score(&mut self, _: &Context<'_>, task: &TaskInfo, _: &[NodeId], _: &mut [i32]) -> PluginResult {
        task.gang().annotations().get("poison").map_or(Ok(()), |_| Err("poisoned".into()))
    }
}

impl Filter for Brittle {
    fn filter(&mut self, _: &Context<'_>, _: &Ask, _: &mut Verdicts) -> PluginResult {
        Err("poisoned".into())
    }
}

/// A plugin that is asked only about poisoned gangs.
fn with_brittle(config: &str, job: fn() -> Plugin) -> Fixture {
    let registry =
        plugin("brittle", move || job().only(|task| task.gang().annotations().get("poison").is_some()));
    Fixture::with_plugins(
        &format!("tiers = [{{ plugins = ['brittle'] }}]\n{config}"),
        registry,
        [gpu_node("n", 8)],
    )
}

#[test]
fn a_scorer_that_fails_on_a_small_gang_does_not_keep_a_larger_one_asleep() {
    let fixture = with_brittle("", || Plugin::new().node_score(Brittle));
    fixture.submit([gang("old", 1, 8)]);
    fixture.submit((2..40).map(|tasks| gang(&format!("never-{tasks}"), tasks, 8)));
    fixture.submit([gang("small", 1, 1).annotate("poison", "yes"), gang("larger", 1, 2)]);

    fixture.apply([Change::finish("old", fixture.placement("old"))]);

    assert_eq!(fixture.running(), ["larger"]);
}

#[test]
fn gangs_that_a_broken_filter_holds_back_do_not_keep_another_queue_from_reserving() {
    let fixture =
        with_brittle("queues.first.priority = 1\nqueues.second = {}", || Plugin::new().filter(Brittle));
    fixture
        .submit([gang("old", 1, 4).queue("second").preemptible(false).estimate(Duration::from_secs(7200))]);
    let stuck =
        |at: i32| gang(&format!("stuck-{at}"), 1, 8).queue("first").priority(-at).annotate("poison", "yes");
    fixture.submit((0..40).map(stuck).chain([gang("large", 1, 8).queue("second")]));
    fixture.advance_to(3_600_000);

    fixture.submit([gang("late", 1, 4).queue("second")]);

    assert!(fixture.reason("late").contains("large"), "{}", fixture.reason("late"));
}

const NODES: usize = 200;
const NOW: u64 = 100_000_000;

/// A one-GPU gang that runs, as the test counts it.
struct Victim {
    name: String,
    node: usize,
    priority: i32,
    /// In milliseconds.
    unsaved: u64,
}

/// Full nodes of 8 GPUs in four domains, with gangs of any age and of the priorities 1 to 3.
fn crowded(rng: &mut ChaCha8Rng) -> (Fixture, impl Fn() -> usize + use<>, Vec<Victim>) {
    let nodes = (0..NODES).map(|at| gpu_node(&format!("n{at}"), 8).label("ib", (at % 4).to_string()));
    let config = "topology.levels = ['ib']\nactions = ['allocate', 'preempt']";
    let (fixture, checks) = counted(config, |counter| Plugin::new().victim_guard(counter), nodes);
    let victim = |at: usize| Victim {
        name: format!("victim-{at}"),
        node: at % NODES,
        priority: rng.random_range(1..=3),
        unsaved: rng.random_range(1000..NOW),
    };
    let victims: Vec<Victim> = (0..8 * NODES).map(victim).collect();
    fixture.advance_to(NOW);
    fixture.apply(victims.iter().flat_map(|Victim { name, node, priority, unsaved }| {
        let running = Running::on(format!("n{node}")).since(Time::from_millis(NOW - unsaved));
        let gang = gang(name, 1, 1).priority(*priority).grace(Duration::ZERO).evicts(false);
        [Change::submit(gang), Change::adopt(name, "worker-0", running)]
    }));
    (fixture, checks, victims)
}

/// The highest priority and the work that the best node would lose for so many GPUs.
fn least_loss(victims: &[Victim], gpus: usize) -> (i32, u64) {
    let on_node = |node: usize| {
        let mut own: Vec<&Victim> = victims.iter().filter(|victim| victim.node == node).collect();
        own.sort_by_key(|victim| (victim.priority, victim.unsaved));
        own.get(..gpus).map(|cheapest| loss(cheapest.iter().copied()))
    };
    (0..NODES).filter_map(on_node).min().unwrap()
}

fn loss<'a>(victims: impl Iterator<Item = &'a Victim>) -> (i32, u64) {
    victims.fold((0, 0), |(priority, work), victim| (priority.max(victim.priority), work + victim.unsaved))
}

#[test]
fn on_a_large_cluster_the_cheapest_victims_go_and_few_others_are_read() {
    for seed in 0..3 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let (fixture, checks, mut victims) = crowded(&mut rng);
        for (turn, gpus) in [1, 8, 4, 2, 1, 8, 8, 1].into_iter().enumerate() {
            // Each of these makes one gang the cheapest of all, on a node whose bound has been counted.
            let at = rng.random_range(0..victims.len());
            let changed = &mut victims[at];
            match turn {
                4 => {
                    changed.priority = 0;
                    fixture.apply([Change::set_priority(&changed.name, 0)]);
                }
                7 => {
                    let changed = victims.iter_mut().rfind(|victim| victim.priority == 1).unwrap();
                    changed.unsaved = 0;
                    fixture.apply([Change::checkpoint(&changed.name)]);
                }
                _ => {}
            }
            let (priority, work) = least_loss(&victims, gpus);

            fixture.submit([gang(&format!("taker-{turn}"), 1, gpus as u32).within("ib").priority(9)]);

            let is_gone = |victim: &mut Victim| fixture.state(&victim.name) != GangState::Running;
            let gone: Vec<Victim> = victims.extract_if(.., is_gone).collect();
            let (lost_priority, lost_work) = loss(gone.iter());
            assert_eq!((gone.len(), lost_priority), (gpus, priority), "seed {seed}, turn {turn}");
            assert!(lost_work <= work + work / 16, "seed {seed}, turn {turn}: {lost_work} against {work}");
            assert!(checks() < victims.len() / 4, "seed {seed}, turn {turn}");
        }
    }
}

#[test]
fn room_that_is_not_needed_does_not_make_a_large_victim_look_cheap() {
    const HOUR: u64 = 3_600_000;
    for (replicas, gpus) in [(1, 8), (2, 4), (8, 1)] {
        let nodes = (0..600).map(|at| gpu_node(&format!("n{at}"), if at == 0 { 4 } else { 8 }));
        let fixture = Fixture::new("actions = ['allocate', 'preempt']", nodes);
        fixture.advance_to(NOW);
        // Each large gang has lost less for each GPU, and more in all.
        let large = (1..600).map(|node| (node, replicas, gpus, 2 * HOUR));
        for (node, replicas, gpus, age) in large.chain([(0, 1, 4, 3 * HOUR)]) {
            let name = format!("on-{node}");
            let running = Running::on(format!("n{node}")).since(Time::from_millis(NOW - age));
            let adopt = (0..replicas).map(|at| Change::adopt(&name, format!("worker-{at}"), running.clone()));
            let submit = Change::submit(gang(&name, replicas, gpus).grace(Duration::ZERO));
            fixture.apply([submit].into_iter().chain(adopt));
        }

        fixture.submit([gang("taker", 1, 4).priority(1)]);

        assert_eq!(fixture.nodes("taker"), ["n0"], "gangs of {replicas}");
    }
}

#[test]
fn an_old_sliver_beside_young_work_does_not_hide_the_cheapest_node() {
    const HOUR: u64 = 3_600_000;
    let fixture =
        Fixture::new("actions = ['allocate', 'preempt']", (0..600).map(|at| gpu_node(&format!("n{at}"), 1)));
    fixture.advance_to(NOW);
    let whole = (1..600).map(|node| (node, 1.0, 2 * HOUR));
    fixture.apply([(0, 0.9, 1000), (0, 0.1, 10 * HOUR)].into_iter().chain(whole).flat_map(
        |(node, gpu, age)| {
            let name = format!("{gpu}-on-{node}");
            let victim = Gang::new(&name).role(Role::new("main").request("gpu", gpu)).grace(Duration::ZERO);
            let running = Running::on(format!("n{node}")).since(Time::from_millis(NOW - age));
            [Change::submit(victim), Change::adopt(name, "main-0", running)]
        },
    ));

    fixture.submit([gang("taker", 1, 1).priority(1)]);

    assert_eq!(fixture.nodes("taker"), ["n0"]);
}

#[test]
fn of_many_queues_that_starve_the_first_in_turn_reserves() {
    let queues: String = (0..40).map(|at| format!("queues.q{at}.priority = {at}\n")).collect();
    let fixture = Fixture::new(&format!("max_reservations = 1\n{queues}"), [gpu_node("n", 8)]);
    fixture.submit([gang("old", 1, 4).preemptible(false).estimate(Duration::from_secs(7200))]);
    fixture.submit((0..40).map(|at| gang(&format!("g{at}"), 1, 8).queue(format!("q{at}"))));
    fixture.advance_to(3_600_000);

    fixture.submit([gang("late", 1, 4)]);

    assert!(fixture.reason("late").contains("g39"), "{}", fixture.reason("late"));
}
