//! Reservations, and what runs around them.

use std::time::Duration;

use posse::plugin::Verdict;
use posse::{Cause, Change, Gang, GangState, Node, Role, Time};
use posse_sim::Simulator;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::{Fixture, filter, gang, gpu_node, ib_cluster, plugin, seeded};

fn lasting(name: &str, replicas: u32, seconds: u64) -> Gang {
    gang(name, replicas, 8).estimate(Duration::from_secs(seconds))
}

/// `wide` needs all three nodes, of which `first` has one for 100 s and `second` one for 200 s.
fn reserved(fixture: Fixture) -> Fixture {
    fixture.submit([lasting("first", 1, 100), lasting("second", 1, 200), lasting("wide", 3, 50)]);
    fixture
}

#[test]
fn waiting_gangs_know_their_place_and_their_start() {
    let fixture = reserved(Fixture::new("reserve_after = 0", ib_cluster("a", 3)));
    fixture.submit([lasting("long", 1, 201), lasting("pair", 2, 50), gang("huge", 4, 8)]);
    assert_eq!(fixture.reason("long"), "it fits, but the room is reserved for wide");
    let prospects = ["wide", "long", "pair", "huge"].map(|gang| fixture.explain(gang));
    let prospects =
        prospects.map(|of| (of.place_in_line, of.expected_start.map(|time| time.as_millis() / 1000)));
    assert_eq!(
        prospects,
        [(Some(1), Some(200)), (Some(2), Some(250)), (Some(3), Some(100)), (Some(4), None)]
    );

    fixture.submit([lasting("short", 1, 200)]);
    assert_eq!(fixture.running(), ["first", "second", "short"]);
}

#[test]
fn a_gang_whose_turn_comes_first_passes_the_reservation() {
    let fixture = reserved(Fixture::new("reserve_after = 0", ib_cluster("a", 3)));
    fixture.submit([lasting("urgent", 1, 900).priority(1)]);
    assert_eq!(
        (fixture.state("urgent"), fixture.explain("wide").expected_start),
        (GangState::Running, Some(Time::from_millis(900_000)))
    );
}

#[test]
fn an_overrun_kills_nothing_and_moves_the_reservation() {
    let fixture = Fixture::new(
        "reserve_after = 0\ntopology.levels = ['ib']",
        ib_cluster("a", 2).chain(ib_cluster("b", 2)),
    );
    let on = |name: &str, ib: &str, seconds| {
        Gang::new(name)
            .estimate(Duration::from_secs(seconds))
            .role(crate::support::workers(1, 8).select("ib", ib))
    };
    fixture.submit([
        on("overruns", "a", 100),
        on("steady", "b", 500),
        lasting("wide", 2, 50).within("ib"),
        on("behind", "a", 900),
    ]);
    assert_eq!(fixture.running(), ["overruns", "steady"]);
    fixture.advance_to(100_000);
    assert_eq!(fixture.running(), ["overruns", "steady", "behind"]);
    assert_eq!(fixture.explain("wide").expected_start, Some(Time::from_millis(500_000)));
}

#[test]
fn a_cancelled_gang_or_a_reload_ends_the_reservation() {
    for reloads in [false, true] {
        let fixture = reserved(Fixture::new("reserve_after = 0", ib_cluster("a", 3)));
        fixture.submit([gang("endless", 1, 8)]);
        assert_ne!(fixture.state("endless"), GangState::Running);
        if reloads {
            fixture.reload("actions = ['allocate']")
        } else {
            fixture.apply([Change::cancel("wide")])
        }
        assert_eq!(fixture.state("endless"), GangState::Running);
    }
}

#[test]
fn filters_are_told_when_they_judge_for_a_reservation() {
    let no_waiting = || {
        filter(|cx, ask, verdicts| {
            if cx.is_for_reservation() {
                verdicts.set_all(ask.nodes(), Verdict::Never(Cause::new("not worth waiting for")));
            }
        })
    };
    let config = "reserve_after = 0\ntiers = [{ plugins = ['no-waiting'] }]";
    let fixture =
        reserved(Fixture::with_plugins(config, plugin("no-waiting", no_waiting), ib_cluster("a", 3)));
    fixture.submit([gang("endless", 1, 8)]);
    assert_eq!(fixture.running(), ["first", "second", "endless"]);
}

#[derive(Clone, Copy, Debug)]
struct Job {
    at: u64,
    size: u64,
    runs: u64,
    estimate: u64,
}

const PROCESSORS: u64 = 8;

/// Each job's start under EASY backfilling, second by second.
fn easy(jobs: &[Job]) -> Vec<Option<u64>> {
    let mut starts: Vec<Option<u64>> = vec![None; jobs.len()];
    for now in 0..1000 {
        let mut head: Option<Job> = None;
        for (at, job) in jobs.iter().enumerate().filter(|(_, job)| job.at <= now) {
            let free = |time: u64| {
                let running = jobs.iter().zip(&starts).filter_map(|(job, start)| Some((job, (*start)?)));
                let held =
                    running.filter(|(job, start)| start + job.runs > now && start + job.estimate > time);
                PROCESSORS - held.map(|(job, _)| job.size).sum::<u64>()
            };
            let spares = |head: Job| {
                let shadow = (now..).find(|time| free(*time) >= head.size).unwrap();
                now + job.estimate <= shadow || free(shadow) >= head.size + job.size
            };
            match starts[at] {
                Some(_) => {}
                None if free(now) >= job.size && head.is_none_or(spares) => starts[at] = Some(now),
                None => head = head.or(Some(*job)),
            }
        }
    }
    starts
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..seeded() })]

    #[test]
    fn on_one_node_in_arrival_order_it_is_easy_backfilling(drawn in vec((0..40_u64, 1..=PROCESSORS, 1..20_u64, 0..20_u64), 1..30)) {
        let mut jobs: Vec<Job> = drawn.into_iter().map(|(at, size, runs, slack)| Job { at, size, runs, estimate: runs + slack }).collect();
        jobs.sort_by_key(|job| job.at);
        let gangs = jobs.iter().enumerate().map(|(name, Job { at, size, runs, estimate })| {
            format!("{{ name = 'j{name}', at = {at}, duration = {runs}, estimate = {estimate}, roles = [{{ name = 'w', requests.cpu = {size} }}] }},")
        });
        let text = format!("config.reserve_after = 0\nnodes = [{{ name = 'n', resources.cpu = {PROCESSORS} }}]\ngangs = [{}]", gangs.collect::<String>());
        let simulator = Simulator::new().threads(1);
        let report = simulator.run(&simulator.scenario_from_toml(&text).unwrap()).unwrap();
        let starts: Vec<_> = report.gangs.iter().map(|gang| gang.started.map(|time| time.as_millis() / 1000)).collect();
        prop_assert_eq!(starts, easy(&jobs));
    }
}

#[test]
fn a_hold_that_a_reload_ended_does_not_count_against_a_later_gang() {
    let fixture = Fixture::new("reserve_after = 0", ib_cluster("a", 2));
    fixture.submit([gang("endless", 1, 8), gang("early", 2, 8)]);
    fixture.apply([Change::pause(), Change::cancel("early")]);
    fixture.reload("reserve_after = 0");
    fixture.apply([Change::resume()]);
    fixture.advance_to(100_000_000);
    fixture.submit([gang("late", 2, 8), gang("small", 1, 8)]);
    assert_eq!(fixture.reason("small"), "it fits, but the room is reserved for late");
}

#[test]
fn a_guarantee_and_a_queues_priority_do_not_take_a_reservation_from_each_other_for_ever() {
    let queues =
        "reserve_after = 0\nqueues = { first.priority = 1, owner = { guarantee.gpu = 8, lend = true } }";
    let fixture = Fixture::new(&format!("actions = ['allocate', 'backfill']\n{queues}"), ib_cluster("a", 1));
    fixture.submit([gang("runs", 1, 4).estimate(Duration::from_secs(100))]);
    fixture.submit([lasting("covered", 1, 50).queue("owner"), lasting("urgent", 1, 50).queue("first")]);
    fixture.submit([gang("small", 1, 1)]);
    assert_eq!(fixture.reason("small"), "it fits, but the room is reserved for covered");
}

#[test]
fn after_a_hold_none_begins_for_three_times_what_it_idled() {
    let fixture = Fixture::new("reserve_after = 0", ib_cluster("a", 2));
    fixture.submit([gang("runs", 1, 8), gang("wide", 2, 8)]);
    // Half of the cluster has idled for 200 s.
    fixture.advance_to(200_000);
    fixture.apply([Change::cancel("runs")]);
    fixture.apply([Change::cancel("wide")]);
    fixture.submit([gang("again", 1, 8), gang("wider", 2, 8)]);
    for (now, name, state) in
        [(499_000, "passes", GangState::Running), (500_000, "held", GangState::Admitted)]
    {
        fixture.advance_to(now);
        fixture.submit([gang(name, 1, 8)]);
        assert_eq!(fixture.state(name), state);
        fixture.apply([Change::cancel(name)]);
    }
}

/// 1,600 gangs of one GPU fill 200 nodes, so that a hold reads only those on the emptiest. `data` fills the node `head`.
fn crowded() -> Fixture {
    let config = "reserve_after = 0\nactions = ['enqueue', 'allocate', 'backfill']";
    let nodes = (0..200).map(|at| gpu_node(&format!("n-{at}"), 8));
    let cluster = Fixture::new(config, nodes.chain([Node::new("head").resource("cpu", 1)]));
    let small = (0..1600).map(|at| gang(&format!("small-{at}"), 1, 1));
    cluster.submit(small.chain([Gang::new("data").role(one_cpu())]));
    cluster
}

fn one_cpu() -> Role {
    Role::new("main").request("cpu", 1)
}

#[test]
fn among_many_gangs_a_hold_keeps_the_emptiest_node() {
    let cluster = crowded();
    let mut on_node = cluster.running();
    on_node.retain(|name| cluster.nodes(name) == ["n-123"]);
    cluster.apply(on_node[..5].iter().map(Change::cancel));
    cluster.submit([gang("large", 1, 8), gang("late", 1, 1)]);
    assert!(cluster.reason("late").contains("reserved for large"), "{}", cluster.reason("late"));
    cluster.apply(on_node[5..].iter().map(Change::cancel));
    assert_eq!(cluster.nodes("large"), ["n-123"]);
}

#[test]
fn among_many_gangs_a_hold_keeps_a_launchers_node_too() {
    let cluster = crowded();
    cluster.submit([gang("large", 1, 8).role(one_cpu()), Gang::new("late").role(one_cpu())]);
    cluster.apply([Change::cancel("data")]);
    assert!(cluster.reason("late").contains("reserved for large"), "{}", cluster.reason("late"));
}
