//! A job's life: holds, `after`, time limits, failures and retries, and what a queue allows.

use std::time::Duration;

use posse::{Change, Error, Gang, GangState, GangStatus, Running};
use posse_sim::Simulator;

use crate::support::{Fixture, brittle, gang, gpu_node, ib_cluster, workers};

const MINUTE: u64 = 60_000;

fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

impl Fixture {
    fn status(&self, gang: &str) -> GangStatus {
        self.0.status(gang).unwrap()
    }

    fn tell(&self, gang: &str, task: &str, change: fn(&str, posse::PlacementId, &str) -> Change) {
        let found = self.status(gang).tasks.into_iter().find(|of| of.name() == task).unwrap();
        self.apply([change(gang, found.placement(), task)]);
    }

    fn fail(&self, gang: &str, task: &str) {
        self.tell(gang, task, |gang, placement, task| {
            Change::fail_task_with(gang, placement, task, "exit code 1")
        });
    }

    fn finish(&self, gang: &str) {
        self.apply([Change::finish(gang, self.placement(gang))]);
    }

    fn retry_at(&self, gang: &str) -> Option<u64> {
        self.status(gang).retry_at.map(|time| time.as_millis())
    }

    fn failure(&self, gang: &str) -> String {
        self.status(gang).failure.unwrap().to_string()
    }
}

#[test]
fn a_held_gang_counts_in_no_share_and_keeps_its_place() {
    let cluster = Fixture::new("queues = { a = {}, b = {} }", ib_cluster("n", 2));
    cluster.submit([gang("held", 1, 8).queue("a").held(true), gang("wide", 2, 8).queue("b")]);
    let deserved = |queue| cluster.queue(queue).resources["gpu"].deserved.to_string();
    assert_eq!(
        (deserved("a"), deserved("b"), cluster.reason("held")),
        ("0".into(), "16".into(), "it is on hold".into())
    );
    assert_eq!(cluster.state("held"), GangState::Pending);

    cluster.submit([gang("later", 2, 8).queue("a")]);
    cluster.apply([Change::release_hold("held")]);
    cluster.finish("wide");
    assert_eq!(cluster.running(), ["held"]);
}

#[test]
fn a_hold_leaves_a_running_gang_and_its_repair_alone_and_keeps_it_from_starting_over() {
    let cluster = Fixture::new("", ib_cluster("n", 3));
    cluster.submit([gang("job", 2, 8)]);
    cluster.apply([Change::hold("job"), Change::remove_node("n-0")]);
    assert_eq!(cluster.nodes("job"), ["n-1", "n-2"]);
    cluster.apply([Change::remove_node("n-1"), Change::remove_node("n-2")]);
    cluster.apply(ib_cluster("m", 2).map(Change::upsert_node));
    assert_eq!(cluster.reason("job"), "it is on hold");
}

#[test]
fn holding_a_taker_gives_up_its_promise() {
    let cluster = Fixture::new("", [gpu_node("n", 8)]);
    cluster.submit([gang("low", 1, 8)]);
    let placement = cluster.placement("low");
    cluster.advance_to(1);
    cluster.submit([gang("high", 1, 8).priority(1)]);
    cluster.apply([Change::hold("high"), Change::release_evicted("low", placement)]);
    assert_eq!(cluster.running(), ["low"]);
}

#[test]
fn a_gang_starts_after_all_earlier_ones_have_finished() {
    let cluster = Fixture::new("", ib_cluster("n", 3));
    cluster.submit([gang("a", 1, 8), gang("b", 1, 8), gang("c", 1, 8).after("a").after("b")]);
    assert_eq!(cluster.reason("c"), "waiting for a and 1 more to finish");
    cluster.finish("a");
    // Another gang of that name is nothing to it.
    cluster.apply([Change::forget("a"), Change::submit(gang("a", 1, 1)), Change::cancel("a")]);
    assert_eq!(cluster.reason("c"), "waiting for b to finish");
    cluster.finish("b");
    cluster.submit([gang("c", 1, 8).after("b").after("a"), gang("d", 1, 8).after("b")]);
    assert_eq!(cluster.running(), ["c", "d"]);

    let unknown = cluster.0.apply([Change::submit(gang("e", 1, 1).after("typo"))]).wait().unwrap_err();
    assert_eq!(unknown.to_string(), "`e`: after: there is no gang `typo`; submit that one first");
}

#[test]
fn a_failure_cancels_a_chain_of_any_length() {
    let cluster = Fixture::new("remember_ended = 100000", [gpu_node("n", 8)]);
    let link = |at: u32| gang(&format!("g{at}"), 1, 1).after(format!("g{}", at - 1));
    cluster.submit([gang("g0", 1, 1).retries(0)].into_iter().chain((1..=20_000).map(link)));
    cluster.fail("g0", "worker-0");
    cluster.submit([link(20_001)]);
    assert_eq!(
        ["g0", "g1", "g20000", "g20001"].map(|gang| cluster.state(gang).to_string()),
        ["failed", "cancelled", "cancelled", "cancelled"]
    );
    assert_eq!(cluster.failure("g1"), "it comes after g0, which did not finish");
}

#[test]
fn a_time_limit_stops_a_gang_through_its_grace() {
    let cluster = Fixture::new("", [gpu_node("n", 8)]);
    cluster.submit([gang("job", 1, 8).time_limit(minutes(10)), gang("next", 1, 8)]);
    cluster.apply([Change::set_time_limit("job", Some(minutes(20)))]);
    cluster.advance_to(20 * MINUTE - 1);
    assert_eq!(cluster.running(), ["job"]);
    cluster.advance_to(20 * MINUTE);
    let status = cluster.status("job");
    assert_eq!((status.state, status.draining.len(), cluster.running().len()), (GangState::Failed, 1, 0));
    assert_eq!(cluster.failure("job"), "it reached its time limit of 20m");
    let times = (status.started.unwrap().as_millis(), status.ended.unwrap().as_millis());
    assert_eq!((times, status.nodes), ((0, 20 * MINUTE), vec!["n".into()]));
    cluster.advance_to(20 * MINUTE + 30_000);
    assert_eq!(cluster.running(), ["next"]);
}

#[test]
fn a_time_limit_outlasts_a_repair_and_starts_over_with_the_gang() {
    let cluster = Fixture::new("", ib_cluster("n", 6));
    cluster.submit([gang("job", 2, 8).time_limit(minutes(10))]);
    let stops_at = || cluster.status("job").stops_at.unwrap().as_millis() / MINUTE;
    for (minute, lost, expected) in [(1, vec!["n-0"], 10), (2, vec!["n-1"], 10), (3, vec!["n-2", "n-3"], 13)]
    {
        cluster.advance_to(minute * MINUTE);
        cluster.apply(lost.into_iter().map(Change::remove_node));
        assert_eq!(stops_at(), expected);
    }
}

#[test]
fn quick_failures_back_off_move_to_other_nodes_and_end_the_gang() {
    let cluster = Fixture::new("", ib_cluster("n", 2));
    cluster.submit([gang("job", 1, 8).retries(3)]);
    for (node, retry_at) in [("n-0", 10_000), ("n-1", 30_000), ("n-0", 70_000)] {
        assert_eq!(cluster.nodes("job"), [node]);
        cluster.fail("job", "worker-0");
        assert_eq!(cluster.retry_at("job"), Some(retry_at));
        cluster.advance_to(retry_at - 1);
        assert!(cluster.reason("job").starts_with("backing off after"));
        cluster.advance_to(retry_at);
    }
    cluster.fail("job", "worker-0");
    assert_eq!((cluster.state("job"), cluster.status("job").attempts), (GangState::Failed, 4));
    assert_eq!(cluster.failure("job"), "worker-0 failed on n-0: exit code 1");
}

#[test]
fn ten_minutes_of_running_reset_the_count_whatever_ends_them() {
    let cluster = Fixture::new("", ib_cluster("n", 2));
    cluster.submit([brittle("job", 1, 8).retries(1)]);
    cluster.fail("job", "worker-0");
    cluster.advance_to(10_000);
    cluster.advance_to(11 * MINUTE);
    cluster.fail("job", "worker-0");
    assert_eq!(
        (cluster.running().len(), cluster.retry_at("job")),
        (1, None),
        "a slow failure is retried at once"
    );

    cluster.fail("job", "worker-0");
    cluster.advance_to(12 * MINUTE);
    cluster.advance_to(23 * MINUTE);
    cluster.apply([Change::remove_node(cluster.nodes("job").remove(0))]);
    cluster.fail("job", "worker-0");
    assert_eq!(cluster.retry_at("job"), Some(23 * MINUTE + 10_000));
}

#[test]
fn evictions_and_lost_nodes_are_no_failures() {
    let cluster = Fixture::new("", ib_cluster("n", 2));
    cluster.submit([brittle("job", 1, 8).retries(0)]);
    cluster.apply([Change::remove_node("n-0")]);
    cluster.advance_to(1);
    cluster.submit([gang("high", 1, 8).priority(1)]);
    cluster.finish("high");
    let status = cluster.status("job");
    assert_eq!((status.state, status.attempts, status.failure), (GangState::Running, 1, None));
}

#[test]
fn tasks_that_fail_together_count_once() {
    let cluster = Fixture::new("", ib_cluster("n", 8));
    cluster.submit([gang("job", 4, 8).retries(1)]);
    for at in 0..4 {
        cluster.advance_to(at * 1000);
        cluster.fail("job", &format!("worker-{at}"));
    }
    cluster.advance_to(10_000);
    assert_eq!(
        (cluster.nodes("job"), cluster.status("job").attempts),
        (["n-4", "n-5", "n-6", "n-7"].map(String::from).into(), 2)
    );
    cluster.fail("job", "worker-2");
    assert_eq!((cluster.state("job"), cluster.status("job").draining.len()), (GangState::Failed, 3));
}

#[test]
fn nobody_takes_the_room_of_a_failed_task_during_the_back_off() {
    let cluster = Fixture::new("retry_backoff = '5m'", ib_cluster("n", 2));
    cluster.submit([gang("job", 2, 8).retries(3), gang("notebook", 1, 1)]);
    cluster.fail("job", "worker-1");
    cluster.advance_to(4 * MINUTE);
    assert_eq!((cluster.running(), cluster.nodes("job").len()), (vec!["job".to_owned()], 1));
    cluster.advance_to(5 * MINUTE);
    assert_eq!((cluster.running(), cluster.nodes("job").len()), (vec!["job".to_owned()], 2));
}

#[test]
fn failures_of_an_extra_replica_never_end_a_gang_that_has_its_minimum() {
    let cluster = Fixture::new("", ib_cluster("n", 2));
    cluster.submit([Gang::new("job").role(workers(2, 8).min(1)).retries(1)]);
    for _ in 0..4 {
        cluster.fail("job", "worker-1");
        cluster.advance_to(cluster.retry_at("job").unwrap());
    }
    assert_eq!(cluster.nodes("job").len(), 2);
}

#[test]
fn an_elastic_gang_may_be_done_when_its_running_tasks_are() {
    for (is_done, state) in [(true, GangState::Finished), (false, GangState::Running)] {
        let cluster = Fixture::new("", ib_cluster("n", 2));
        cluster.submit([Gang::new("job").role(workers(4, 8).min(1)).done_with_running(is_done)]);
        for task in ["worker-0", "worker-1"] {
            cluster.tell("job", task, |gang, placement, task| Change::finish_task(gang, placement, task));
        }
        assert_eq!(
            (cluster.state("job"), cluster.status("job").nodes.len()),
            (state, if is_done { 2 } else { 0 })
        );
    }
}

#[test]
fn a_queue_caps_priority_and_plans_with_time_limits() {
    let config = "queues.org = { max_priority = 5, max_time_limit = '4h' }
                  queues.team = { parent = 'org', default_time_limit = '1h' }";
    let cluster = Fixture::new(config, []);
    let job = |name| gang(name, 1, 1).queue("team");
    let liar = job("liar").priority(99).estimate(minutes(1));
    cluster.submit([liar.clone(), job("long").estimate(minutes(120)), gang("moved", 1, 1).priority(9), liar]);
    cluster.apply([Change::set_queue("moved", "team"), Change::set_priority("long", 7)]);
    for (name, limit) in [("liar", 60), ("long", 120), ("moved", 60)] {
        let info = cluster.status(name).info;
        assert_eq!(
            (info.priority(), info.time_limit(), info.estimate()),
            (5, Some(minutes(limit)), Some(minutes(limit)))
        );
    }
    for (change, field) in [
        (Change::submit(job("x").time_limit(minutes(241))), "time_limit"),
        (Change::submit(job("x").estimate(minutes(241))), "estimate"),
        (Change::set_time_limit("liar", Some(minutes(241))), "time_limit"),
        (Change::set_estimate("liar", Some(minutes(1))), "estimate"),
    ] {
        let Err(Error::Invalid { invalid, .. }) = cluster.0.apply([change]).wait() else { panic!("{field}") };
        assert_eq!(invalid.field(), field);
    }
    cluster.apply([Change::adopt_gang(job("old"))]);
    assert_eq!(cluster.status("old").info.time_limit(), None);
}

#[test]
fn a_task_that_is_adopted_on_a_vanished_node_is_lost_and_the_rest_are_kept() {
    let cluster = Fixture::new("", [gpu_node("n", 8)]);
    let adopt = |task, node| Change::adopt("job", task, Running::on(node));
    cluster.apply([Change::submit(gang("job", 2, 8)), adopt("worker-0", "gone"), adopt("worker-1", "n")]);
    assert_eq!(cluster.nodes("job"), ["n"]);
    assert_eq!(cluster.status("job").repair_by.map(|time| time.as_millis()), Some(MINUTE));
}

#[test]
fn a_scenario_plays_a_jobs_life() {
    let scenario = r#"
        nodes = [{ name = "n", count = 2, resources.gpu = 8 }]
        gangs = [
            { name = "prep", duration = "10m", retries = 1, roles = [{ name = "w", requests.gpu = 8 }] },
            { name = "train", after = ["prep"], time_limit = "1h", grace = 30, roles = [{ name = "w", replicas = 2, requests.gpu = 8 }] },
            { name = "eval", after = ["train"], roles = [{ name = "w" }] },
            { name = "held", held = true, duration = 60, roles = [{ name = "w", requests.gpu = 1 }] },
        ]
        events = [
            { at = 5, action = "fail", gang = "prep", message = "out of memory" },
            { at = "20m", action = "edit", gang = "train", time_limit = "2h" },
            { at = "1h", action = "release-hold", gang = "held" },
        ]"#;
    let simulator = Simulator::new();
    let report = simulator.run(&simulator.scenario_from_toml(scenario).unwrap()).unwrap();
    let row = |gang: &posse_sim::GangReport| {
        (gang.state.to_string(), gang.ended.unwrap().as_millis() / 1000, gang.waited.as_secs())
    };
    let expected =
        [("finished", 615, 10), ("failed", 7815, 0), ("cancelled", 7815, 0), ("finished", 7905, 4245)];
    assert_eq!(
        report.gangs.iter().map(row).collect::<Vec<_>>(),
        expected.map(|(state, end, wait)| (state.to_owned(), end, wait))
    );

    for (from, to, words) in [
        ("after = [\"prep\"]", "after = [\"eval\"]", "`eval` has to arrive before it"),
        ("after = [\"prep\"]", "after = [\"perp\"]", "did you mean `prep`"),
        ("\"release-hold\"", "\"release\"", "did you mean `release-hold`"),
        ("message =", "mesage =", "did you mean `message`"),
    ] {
        let error = simulator.scenario_from_toml(&scenario.replace(from, to)).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
