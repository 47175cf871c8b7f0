//! Eviction in two steps: victims hold their room until the host releases them.

use std::time::Duration;

use posse::{Change, Gang, GangState, NoEviction, Posse, ReleaseCause, Time};
use posse_sim::Simulator;

use crate::support::{Fixture, gang, gangs_of, gpu_node, ib_cluster, workers};

/// `high` has evicted `low-1` and `low-2`, which have not stopped yet. `low-0` runs on.
fn draining() -> Fixture {
    let fixture = Fixture::new("", ib_cluster("a", 3));
    fixture.submit((0..3).map(|at| gang(&format!("low-{at}"), 1, 8)));
    fixture.advance_to(1000);
    fixture.submit([gang("high", 2, 8).priority(2)]);
    assert_eq!(fixture.running(), ["low-0"]);
    fixture
}

fn release(fixture: &Fixture, gang: &str) {
    fixture.apply([Change::release_evicted(gang, fixture.0.status(gang).unwrap().draining[0].placement())]);
}

#[test]
fn the_room_is_the_takers_until_the_last_victim_is_released() {
    let fixture = draining();
    assert_eq!(gangs_of(&fixture.explain("high").victims), ["low-1", "low-2"]);
    assert_eq!(
        fixture.reason("low-1"),
        "waiting for the release of its own evicted or stopped tasks (1 left)"
    );

    release(&fixture, "low-1");
    fixture.submit([gang("small", 1, 1).priority(1).evicts(false)]);
    fixture.apply(ib_cluster("a", 3).map(|node| Change::upsert_node(node.label("beat", "1"))));
    fixture.reload("min_runtime = 0.5");
    fixture.advance_to(20_000);
    assert_eq!(fixture.running(), ["low-0"]);
    assert_eq!(fixture.reason("high"), "waiting for the release of its victims (1 left)");
    assert!(fixture.reason("small").contains("1 being cleared of victims"), "{}", fixture.reason("small"));

    release(&fixture, "low-2");
    assert_eq!(fixture.running(), ["low-0", "high"]);
}

#[test]
fn a_cancelled_taker_gives_the_room_back() {
    let fixture = draining();
    release(&fixture, "low-1");
    fixture.apply([Change::cancel("high")]);
    assert_eq!(fixture.running(), ["low-0", "low-1"]);
    release(&fixture, "low-2");
    assert_eq!(fixture.running(), ["low-0", "low-1", "low-2"]);
    assert_eq!(fixture.queue("default").resources["gpu"].deserved.to_string(), "24");
}

#[test]
fn a_lost_node_ends_the_promise_and_the_taker_evicts_again_only_after_the_drain() {
    let fixture = draining();
    let node = fixture.0.status("low-2").unwrap().draining[0].node().clone();
    fixture.apply([Change::remove_node(node)]);
    assert_eq!(
        (fixture.running(), fixture.explain("high").no_eviction),
        (vec!["low-0".to_owned()], Some(NoEviction::Draining))
    );
    release(&fixture, "low-1");
    release(&fixture, "low-0");
    assert_eq!(fixture.running(), ["high"]);
}

#[test]
fn a_release_that_never_comes_ends_the_promise() {
    let fixture = draining();
    release(&fixture, "low-1");
    assert_eq!(fixture.0.idle().wait().unwrap(), Some(Time::from_millis(91_000)));
    fixture.advance_to(91_000);
    release(&fixture, "low-0");
    assert_eq!(fixture.running(), ["high"]);
    assert!(
        !fixture.nodes("high").contains(&fixture.0.status("low-2").unwrap().draining[0].node().to_string())
    );
}

#[test]
fn a_victim_that_finishes_or_is_cancelled_frees_its_room() {
    let fixture = draining();
    let placement = fixture.0.status("low-1").unwrap().draining[0].placement();
    fixture.apply([Change::finish("low-1", placement), Change::cancel("low-2")]);
    assert_eq!((fixture.state("low-1"), fixture.state("high")), (GangState::Finished, GangState::Running));
}

#[test]
fn a_ticket_hears_of_each_eviction_on_the_wall_clock() {
    let posse = Posse::builder().start().wait().unwrap();
    posse.upsert_nodes([gpu_node("n", 3)]).wait().unwrap();
    let placement = posse
        .submit(Gang::new("elastic").role(workers(3, 1).min(1)))
        .wait()
        .unwrap()
        .placed()
        .wait()
        .unwrap()
        .unwrap();
    for (name, index) in [("first", 2), ("second", 1)] {
        let mut taker = posse.submit(gang(name, 1, 1).priority(1)).wait().unwrap();
        let evicted = placement.evicted().wait().unwrap();
        assert_eq!(evicted.iter().map(|task| task.index()).collect::<Vec<_>>(), [index]);
        assert!(posse.status(name).unwrap().tasks.is_empty());
        placement.release_evicted().wait().unwrap();
        assert_eq!(taker.placed().wait().unwrap().unwrap().tasks()[0].devices(), evicted[0].devices());
    }
    assert_eq!(placement.interrupted().wait().unwrap(), ReleaseCause::Evicted);
    placement.finish().wait().unwrap();
    assert_eq!(placement.evicted().wait().unwrap(), []);
}

#[test]
fn a_scenario_plays_out_the_grace_time() {
    let simulator = Simulator::new();
    let scenario = simulator.scenario_from_toml(
        "nodes = [{ name = 'n', resources = { gpu = 8 } }]
         gangs = [
           { name = 'low', grace = 45, duration = 100, roles = [{ name = 'w', replicas = 2, requests = { gpu = 4 } }] },
           { name = 'high', at = 90, priority = 1, duration = 10, roles = [{ name = 'w', requests = { gpu = 8 } }] },
         ]",
    );
    let report = simulator.run(&scenario.unwrap()).unwrap();
    let json = serde_json::to_value(&report).unwrap();
    let events = json["events"].as_array().unwrap().iter();
    let events: Vec<String> = events
        .map(|event| format!("{} {} {}", event["t"], event["type"], event["gang"]).replace('"', ""))
        .collect();
    let expected = [
        "0 placed low",
        "90 evicted low",
        "135 drained low",
        "135 placed high",
        "145 released high",
        "145 placed low",
        "245 released low",
    ];
    assert_eq!(events, expected);
    assert_eq!(["low", "high"].map(|gang| report.gang(gang).unwrap().waited.as_secs()), [55, 45]);
    assert_eq!(report.waits().unwrap().max.0, Duration::from_secs(55));
}

#[test]
fn small_takers_share_the_room_of_one_victim() {
    let fixture = Fixture::new("", ib_cluster("a", 3));
    fixture.submit((0..3).map(|at| gang(&format!("low-{at}"), 1, 8)));
    fixture.advance_to(1000);
    fixture.submit((0..3).map(|at| gang(&format!("small-{at}"), 1, 1).priority(1)));
    release(&fixture, "low-2");
    assert_eq!(fixture.running(), ["low-0", "low-1", "small-0", "small-1", "small-2"]);
}

#[test]
fn a_taker_that_is_resized_keeps_its_promise() {
    let fixture = draining();
    release(&fixture, "low-1");
    fixture.apply([Change::resize("high", "worker", 3, 2)]);
    assert_eq!(fixture.running(), ["low-0"]);
}

#[test]
fn a_repair_gets_the_time_that_its_victims_take() {
    let fixture = Fixture::new("", ib_cluster("a", 3));
    fixture.submit([gang("big", 2, 8).priority(1), gang("low", 1, 8).grace(Duration::from_secs(120))]);
    fixture.advance_to(1000);
    fixture.apply([Change::remove_node(fixture.nodes("big").remove(0))]);
    fixture.advance_to(100_000);
    release(&fixture, "low");
    assert_eq!((fixture.nodes("big").len(), fixture.0.status("big").unwrap().evicted), (2, None));
}

#[test]
fn a_drain_does_not_end_a_reservation() {
    let fixture = Fixture::new("reserve_after = 0", ib_cluster("a", 2));
    let on_first =
        |name: &str| Gang::new(name).estimate(Duration::from_secs(100)).role(workers(1, 8).select("ib", "a"));
    fixture.submit([on_first("low")]);
    fixture.advance_to(1000);
    fixture.apply(ib_cluster("b", 1).map(Change::upsert_node));
    let takers = [on_first("mid").priority(2), on_first("high").priority(2)];
    fixture.submit(takers.into_iter().chain([gang("wide", 3, 8).priority(1), gang("endless", 1, 8)]));
    assert_eq!(fixture.reason("endless"), "it fits, but the room is reserved for wide");
}

#[test]
fn a_ticket_that_is_opened_during_a_drain_hears_of_it() {
    let fixture = draining();
    let placement = fixture.0.ticket("low-1").wait().unwrap().placed().wait().unwrap().unwrap();
    assert_eq!(gangs_of(&placement.evicted().wait().unwrap()), ["low-1"]);
}

#[test]
fn a_gang_is_repaired_while_an_extra_replica_drains() {
    let fixture = Fixture::new("", ib_cluster("a", 3));
    fixture.submit([Gang::new("elastic").role(workers(3, 8).min(2))]);
    fixture.advance_to(1000);
    fixture.submit([gang("high", 1, 8).priority(1)]);
    let lost = fixture.nodes("elastic").remove(0);
    fixture.apply([Change::remove_node(lost), Change::upsert_node(gpu_node("spare", 8))]);
    let status = fixture.0.status("elastic").unwrap();
    assert_eq!((status.tasks.len(), status.draining.len(), status.repair_by), (2, 1, None));
}

#[test]
fn a_task_that_drains_is_not_placed_again_even_in_a_repair() {
    let fixture = Fixture::new("", []);
    let stopping = posse::Running::on("a-0").stops_by(Time::from_millis(30_000));
    let adopted = [
        Change::submit(gang("job", 2, 8)),
        Change::adopt("job", "worker-0", stopping),
        Change::adopt("job", "worker-1", posse::Running::on("a-1")),
    ];
    fixture.apply(ib_cluster("a", 3).map(Change::upsert_node).chain(adopted));
    assert_eq!(fixture.nodes("job"), ["a-1"]);
    assert_eq!(fixture.reason("job"), "waiting for the release of its own evicted or stopped tasks (1 left)");
    release(&fixture, "job");
    assert_eq!(fixture.nodes("job").len(), 2);
}

#[test]
fn a_host_that_never_releases_costs_two_sets_of_victims_and_no_more() {
    let fixture = Fixture::new("actions = ['allocate', 'preempt']", ib_cluster("a", 6));
    fixture.submit((0..6).map(|at| gang(&format!("low-{at}"), 1, 8)));
    fixture.advance_to(1000);
    fixture.submit([gang("high", 1, 8).priority(2)]);
    for step in 1..10 {
        fixture.advance_to(step * 120_000);
        // New input does not start the count again.
        fixture.submit([gang(&format!("other-{step}"), 1, 9)]);
    }
    assert_eq!(fixture.running().len(), 4);
    let explanation = fixture.explain("high");
    assert_eq!((explanation.no_eviction, explanation.victims.len()), (Some(NoEviction::Draining), 0));
    release(&fixture, "low-5");
    assert_eq!(fixture.state("high"), GangState::Running);
}

#[test]
fn a_second_taker_does_not_cost_the_first_its_room() {
    let fixture = Fixture::new("", [gpu_node("n", 8)]);
    fixture.submit([gang("low-0", 1, 4), gang("low-1", 1, 4).priority(1)]);
    fixture.advance_to(1000);
    fixture.submit([gang("first", 1, 4).priority(2)]);
    fixture.submit([gang("second", 1, 4).priority(2)]);
    release(&fixture, "low-0");
    assert_eq!(fixture.running(), ["first"]);
    release(&fixture, "low-1");
    assert_eq!(fixture.running(), ["first", "second"]);
}

#[test]
fn a_taker_whose_victims_are_never_released_is_told_so() {
    let fixture = Fixture::new("release_timeout = 10", ib_cluster("a", 2));
    fixture.submit([gang("low", 2, 8).grace(std::time::Duration::from_secs(5))]);
    fixture.advance_to(1000);
    fixture.submit([gang("high", 2, 8).priority(1)]);
    fixture.advance_to(60_000);
    let expected = "0/2 nodes fit worker: 2 insufficient gpu, 2 with tasks whose release is overdue";
    assert_eq!(fixture.reason("high"), expected);
    assert_eq!(fixture.explain("high").no_eviction, Some(posse::NoEviction::Draining));
}
