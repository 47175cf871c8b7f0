//! Gangs that are edited in place, and promises and repair times that a host sets.

use std::time::Duration;

use posse::{Change, Gang, Needs, Queue, Role, Running, Task, Time};

use crate::support::{Fixture, gang, gangs_of, ib_cluster};

const TEAMS: &str = "queues.a = {}\nqueues.b = { capability.gpu = 8 }";

fn usage(fixture: &Fixture, queue: &str) -> String {
    fixture.queue(queue).resources["gpu"].usage.to_string()
}

#[test]
fn a_new_priority_changes_the_turn_and_who_may_be_evicted() {
    let fixture = Fixture::new("", ib_cluster("a", 1));
    fixture.submit([gang("running", 1, 8).priority(5), gang("first", 1, 8), gang("second", 1, 8)]);
    let placement = fixture.placement("running");
    fixture.advance_to(1000);
    fixture.apply([Change::set_priority("second", 3), Change::set_priority("running", 4)]);
    assert_eq!((fixture.explain("second").place_in_line, fixture.placement("running")), (Some(1), placement));
    assert_eq!(fixture.0.status("running").unwrap().tasks[0].gang().priority(), 4);

    fixture.apply([Change::set_priority("running", 2)]);
    assert_eq!(gangs_of(&fixture.explain("second").victims), ["running"]);
}

#[test]
fn a_gang_takes_its_usage_and_its_wait_to_another_queue() {
    let fixture = Fixture::new(TEAMS, ib_cluster("a", 3));
    fixture.submit([gang("running", 1, 8).queue("b"), gang("waiting", 1, 8).queue("b")]);
    fixture.apply([Change::set_queue("running", "a")]);
    assert_eq!(fixture.running(), ["running", "waiting"]);
    assert_eq!((usage(&fixture, "a"), usage(&fixture, "b")), ("8".into(), "8".into()));

    fixture.submit([gang("third", 1, 8).queue("b")]);
    fixture.apply([Change::set_queue("third", "a")]);
    assert_eq!(usage(&fixture, "a"), "16");
}

#[test]
fn a_queue_may_go_in_the_batch_that_moves_its_gangs_and_an_unknown_one_is_refused() {
    let fixture = Fixture::new(TEAMS, ib_cluster("a", 1));
    fixture.submit([gang("train", 1, 8).queue("a")]);
    let error = fixture.0.apply([Change::set_queue("train", "bb")]).wait().unwrap_err().to_string();
    assert!(error.contains("`bb`") && error.contains("`b`"), "{error}");

    fixture.apply([
        Change::remove_queue("a"),
        Change::upsert_queue("c", Queue::default()),
        Change::set_queue("train", "c"),
    ]);
    assert_eq!(usage(&fixture, "c"), "8");
}

#[test]
fn a_new_estimate_moves_the_expected_start_of_others() {
    let fixture = Fixture::new("", ib_cluster("a", 1));
    fixture.submit([gang("running", 1, 8), gang("next", 1, 8)]);
    for seconds in [Some(600), Some(60), None] {
        fixture.apply([Change::set_estimate("running", seconds.map(Duration::from_secs))]);
        assert_eq!(
            fixture.explain("next").expected_start,
            seconds.map(|seconds| Time::from_millis(seconds * 1000))
        );
    }
}

#[test]
fn an_edited_taker_keeps_its_promise() {
    let fixture = Fixture::new(TEAMS, ib_cluster("a", 1));
    fixture.submit([gang("victim", 1, 8).queue("a")]);
    let placement = fixture.placement("victim");
    fixture.advance_to(1000);
    fixture.submit([gang("taker", 1, 8).queue("a").priority(1)]);
    fixture.apply([Change::amend(Gang::new("taker").queue("b").priority(2))]);
    assert_eq!((fixture.0.status("taker").unwrap().promised.len(), usage(&fixture, "b")), (1, "8".into()));

    fixture.apply([Change::release_evicted("victim", placement)]);
    assert_eq!(fixture.running(), ["taker"]);
    assert_eq!(fixture.0.status("taker").unwrap().promised, []);
}

#[test]
fn an_amendment_sets_the_minimums_of_named_tasks() {
    let needs = Needs::new().request("gpu", 8);
    let tasks = ["x", "y"].map(|name| Task::new(name).needs(needs.clone()));
    let fixture = Fixture::new("", ib_cluster("a", 1));
    fixture.submit([Gang::new("train").role(Role::of_tasks("worker", tasks).min(2))]);
    assert_eq!(fixture.nodes("train").len(), 0);
    fixture.apply([Change::amend(Gang::new("train").role(Role::of_tasks("worker", []).min(1)))]);
    assert_eq!(fixture.nodes("train").len(), 1);
}

#[test]
fn an_adopted_promise_keeps_its_room_until_the_last_task_there_has_gone() {
    let fixture = Fixture::new("", ib_cluster("a", 2));
    let stopping = Running::on("a-1").stops_by(Time::from_millis(60_000));
    fixture.apply([
        Change::upsert_foreign("victim", Needs::new().request("gpu", 8), stopping),
        Change::submit(gang("small", 1, 8)),
        Change::submit(gang("taker", 2, 8)),
        Change::adopt_promise(
            "taker",
            [("worker-0", "a-0"), ("worker-1", "a-1"), ("worker-1", "a-0"), ("none", "a-0")],
        ),
    ]);
    assert_eq!((fixture.running().len(), fixture.0.status("taker").unwrap().promised.len()), (0, 2));
    fixture.apply([Change::remove_foreign("victim")]);
    assert_eq!(fixture.running(), ["taker"]);
}

#[test]
fn a_repair_with_no_time_limit_runs_on_and_still_comes_first() {
    let fixture = Fixture::new("", ib_cluster("a", 2));
    fixture.submit([gang("train", 2, 8)]);
    fixture.submit([gang("urgent", 1, 8).priority(9).evicts(false)]);
    fixture.apply([Change::remove_node("a-1"), Change::repair_by("train", None)]);
    fixture.advance_to(3_600_000);
    fixture.apply(ib_cluster("a", 2).map(Change::upsert_node));
    assert_eq!(fixture.nodes("train").len(), 2);

    fixture
        .apply([Change::remove_node("a-1"), Change::repair_by("train", Some(Time::from_millis(3_601_000)))]);
    fixture.advance_to(3_601_000);
    assert_eq!(fixture.nodes("train").len(), 0);
}
