//! The life of gangs and their tasks.

use posse::{
    Change, EventKind, Gang, GangState, Needs, Node, Origin, PlacementId, Posse, Role, Running, Subgroup,
    Task, Time,
};

use crate::support::{Fixture, gang, gpu_node, ib_cluster, workers};

const IB: &str = "topology.levels = ['ib']";

fn gpus(count: u32) -> Needs {
    Needs::new().request("gpu", count)
}

#[test]
fn named_tasks_arrive_one_by_one_and_start_together() {
    let fixture = Fixture::new("", [gpu_node("big", 8), gpu_node("small", 2)]);
    fixture.submit([Gang::new("job").min_tasks(2)]);
    fixture.apply([Change::add_task("job", "chief", Task::new("pod-a").needs(gpus(2)).protected(true))]);
    assert_eq!(fixture.reason("job"), "waiting for 1 more task to arrive");
    fixture.apply([Change::add_task("job", "worker", Task::new("pod-b").needs(gpus(8)))]);

    let tasks = fixture.0.status("job").unwrap().tasks;
    let seen: Vec<_> =
        tasks.iter().map(|task| format!("{} {} {}", task.name(), task.node(), task.is_protected())).collect();
    assert_eq!(seen, ["pod-a small true", "pod-b big false"]);
    assert_eq!(tasks[0].placement(), tasks[1].placement());
    let other = Change::add_task("job", "worker", Task::new("pod-b").needs(gpus(1)));
    assert!(
        fixture.0.apply([other]).wait().unwrap_err().to_string().contains("already has another task `pod-b`")
    );

    fixture.apply([
        Change::remove_task("job", "pod-b"),
        Change::add_task("job", "worker", Task::new("pod-c").needs(gpus(7))),
    ]);
    assert_eq!(fixture.0.status("job").unwrap().tasks[1].name(), "pod-c");
}

#[test]
fn a_subgroup_spans_roles_and_waits_for_all_its_members() {
    let fixture = Fixture::new(IB, ib_cluster("a", 1).chain(ib_cluster("b", 2)));
    let member = |name| Task::new(name).needs(gpus(8)).subgroup("pair", Subgroup::of(2).within("ib"));
    fixture.submit([Gang::new("job").role(Role::of_tasks("prefill", [member("p")]))]);
    assert_eq!(fixture.reason("job"), "waiting for 1 more task to arrive");
    fixture.apply([Change::add_task("job", "decode", member("d"))]);
    assert_eq!(fixture.nodes("job"), ["b-0", "b-1"]);
}

#[test]
fn a_finished_task_counts_toward_the_minimum_and_a_failed_one_is_placed_again() {
    let fixture = Fixture::new(IB, ib_cluster("a", 2).chain(ib_cluster("b", 3)));
    fixture.submit([gang("job", 2, 8).within("ib")]);
    let first = fixture.placement("job");
    fixture.apply([Change::fail_task("job", first, "worker-1")]);
    assert_eq!(fixture.nodes("job"), ["a-0", "a-1"]);

    let retry = fixture.0.status("job").unwrap().tasks[1].placement();
    fixture.apply([
        Change::finish_task("job", first, "worker-0"),
        Change::finish_task("job", first, "worker-1"),
    ]);
    assert_eq!(
        (fixture.nodes("job"), fixture.reason("job")),
        (vec!["a-1".to_owned()], String::new()),
        "late news frees no retry"
    );
    fixture.apply([Change::finish_task("job", retry, "worker-1")]);
    assert_eq!(fixture.state("job"), GangState::Finished);
}

#[test]
fn a_placement_can_be_handed_back_whole_or_in_part_and_its_id_is_then_void() {
    let fixture = Fixture::new("", ib_cluster("a", 2));
    fixture.submit([gang("job", 2, 8)]);
    let first = fixture.placement("job");
    fixture.apply([Change::pause(), Change::release_task("job", first, "worker-0")]);
    assert_eq!(fixture.nodes("job"), ["a-1"]);
    fixture.apply([Change::release("job", first), Change::resume()]);
    fixture.apply([Change::finish("job", first), Change::release("job", first)]);
    assert_eq!(fixture.nodes("job"), ["a-0", "a-1"]);
    assert_ne!(fixture.placement("job"), first);
}

#[test]
fn running_tasks_fix_the_domain_for_repair_and_growth() {
    let fixture = Fixture::new(IB, ib_cluster("a", 2).chain(ib_cluster("b", 5)));
    fixture.submit([gang("job", 2, 8).within("ib")]);
    fixture.apply([Change::remove_node("a-1"), Change::resize("job", "worker", 3, 2)]);
    assert_eq!(fixture.nodes("job"), ["a-0"]);
    assert!(
        fixture.reason("job").contains("5 outside the domain of its running tasks"),
        "{}",
        fixture.reason("job")
    );
    let rooms =
        fixture.0.explain("job").wait().unwrap().domains.into_iter().map(|domain| domain.roles[0].room);
    assert_eq!(rooms.collect::<Vec<_>>(), [0, 0]);
    fixture.apply(ib_cluster("a", 4).map(Change::upsert_node));
    assert_eq!(fixture.nodes("job"), ["a-0", "a-1", "a-2"]);

    fixture.apply([
        Change::upsert_node(gpu_node("a-0", 8).label("ib", "b")),
        Change::resize("job", "worker", 4, 4),
    ]);
    assert_eq!(fixture.reason("job"), "its running tasks are not in one ib domain");
    fixture.apply([Change::resize("job", "worker", 1, 1)]);
    assert_eq!(fixture.nodes("job"), ["a-0"]);
}

#[test]
fn a_minimum_and_the_extras_that_follow_it_are_one_placement() {
    let fixture = Fixture::new("", ib_cluster("a", 3));
    let mut ticket = fixture.0.submit(Gang::new("job").role(workers(5, 8).min(1))).wait().unwrap();
    assert_eq!(ticket.placed().wait().unwrap().unwrap().tasks().len(), 3);
}

#[test]
fn a_task_is_swapped_in_place_if_it_asks_for_no_more() {
    let fixture = Fixture::new("", [gpu_node("n", 8)]);
    fixture.submit([
        Gang::new("job").role(Role::of_tasks("worker", [Task::new("placeholder").needs(gpus(8))])),
        gang("next", 1, 6),
    ]);
    let (_, mut events) = fixture.0.subscribe().wait().unwrap();
    let swap = |count| Change::swap_task("job", "placeholder", Task::new("real").needs(gpus(count)));
    assert!(fixture.0.apply([swap(9)]).wait().unwrap_err().to_string().contains("asks for more gpu"));
    fixture.apply([swap(2), swap(2)]);

    let real = &fixture.0.status("job").unwrap().tasks[0];
    assert_eq!((real.name().as_str(), real.devices()), ("real", &[0, 1][..]));
    assert_eq!(fixture.state("next"), GangState::Running);
    assert!(matches!(
        events.nth(1).unwrap().unwrap().kind,
        EventKind::Placed { origin: Origin::Swapped, .. }
    ));
}

#[test]
fn a_restart_adopts_running_tasks_with_their_devices_times_and_ids() {
    let fixture = Fixture(Posse::builder().manual_clock().paused().start().wait().unwrap());
    let at = Time::from_millis;
    fixture.apply([Change::advance_clock(at(900)), Change::upsert_node(gpu_node("n", 4))]);
    fixture.submit([
        gang("new", 1, 2),
        gang("old", 1, 2).arrived(at(200)),
        gang("running", 1, 2).arrived(at(100)),
    ]);
    assert!(fixture.reason("old").contains("paused"));
    let adopt = || {
        Change::adopt(
            "running",
            "worker-0",
            Running::on("n").devices([0, 3]).since(at(150)).placement(PlacementId(77)),
        )
    };
    let mut early = fixture.0.ticket("running").wait().unwrap();
    fixture.apply([adopt(), adopt(), Change::resume()]);

    let running = fixture.0.status("running").unwrap();
    assert_eq!(
        (running.arrived, running.started, running.tasks[0].devices()),
        (at(100), Some(at(150)), &[0, 3][..])
    );
    assert_eq!(fixture.0.status("old").unwrap().tasks[0].devices(), [1, 2]);
    assert!(fixture.placement("old") > PlacementId(77));
    let [mut old, mut new] = ["old", "new"].map(|gang| fixture.0.ticket(gang).wait().unwrap());
    fixture.apply([Change::finish("running", PlacementId(77))]);
    assert_eq!(fixture.0.status("new").unwrap().tasks[0].devices(), [0, 3]);
    let is_new = |ticket: &mut posse::Ticket| ticket.placed().wait().unwrap().unwrap().is_new();
    assert_eq!([is_new(&mut early), is_new(&mut old), is_new(&mut new)], [false, false, true]);
}

#[test]
fn needs_that_would_drop_an_earlier_request_are_refused() {
    let check = |role: Role| Gang::new("job").role(role).check(&posse::Config::default());
    let spot = || Needs::new().tolerate("spot");
    assert_eq!(check(Role::new("main").needs(spot()).request("gpu", 8)), Ok(()));
    assert_eq!(
        check(Role::new("main").request("gpu", 8).needs(spot())).unwrap_err().field(),
        "roles[0].needs"
    );
}

#[test]
fn foreign_tasks_take_room_even_beyond_what_the_node_has() {
    let fixture = Fixture::new("", [Node::new("n").resource("disk", "8Pi").resource("cpu", 1)]);
    let foreign = |name| Change::upsert_foreign(name, Needs::new().request("disk", "8Pi"), Running::on("n"));
    fixture.apply(["a", "b", "c", "c"].map(foreign));
    fixture.submit([Gang::new("job").role(Role::new("main").request("disk", "8Pi"))]);
    assert_eq!(fixture.reason("job"), "0/1 nodes fit main: 1 overfull");
    fixture.apply(["a", "b"].map(Change::remove_foreign));
    assert_eq!(fixture.reason("job"), "0/1 nodes fit main: 1 insufficient disk");
    fixture.apply([Change::remove_foreign("c")]);
    assert_eq!(fixture.nodes("job"), ["n"]);
}

#[test]
fn a_node_that_shrinks_below_its_use_keeps_its_tasks_and_takes_no_more() {
    let node = |gpus| gpu_node("n", gpus).resource("cpu", 8);
    let fixture = Fixture::new("", [node(8)]);
    fixture.submit([gang("big", 1, 6)]);
    fixture.apply([
        Change::upsert_node(node(4)),
        Change::submit(Gang::new("cpu").role(Role::new("main").request("cpu", 1))),
    ]);
    assert_eq!((fixture.state("big"), fixture.state("cpu")), (GangState::Running, GangState::Admitted));
    fixture.apply([
        Change::cancel("big"),
        Change::submit(gang("five", 1, 5)),
        Change::submit(gang("four", 1, 4)),
    ]);
    assert_eq!(["cpu", "five", "four"].map(|gang| fixture.nodes(gang).len()), [1, 0, 1]);
}

#[test]
fn a_gang_wakes_for_a_resource_that_no_node_had_before() {
    let fixture = Fixture::new("", [gpu_node("n", 8)]);
    fixture.submit([Gang::new("job").role(Role::new("main").request("fpga", 1))]);
    assert_eq!(
        fixture.reason("job"),
        "it would never fit these nodes, even empty: 0/1 nodes fit main: 1 insufficient fpga; no node has `fpga`; the choices are `gpu`"
    );
    fixture.apply([Change::upsert_node(gpu_node("n", 8).resource("fpga", 1))]);
    assert_eq!(fixture.nodes("job"), ["n"]);
}

#[test]
fn a_late_finish_cannot_end_a_gang_whose_tasks_have_all_been_replaced() {
    let fixture = Fixture::new("", ib_cluster("a", 2));
    fixture.submit([gang("job", 2, 8)]);
    let first = fixture.placement("job");
    fixture.apply([Change::fail_task("job", first, "worker-0")]);
    fixture.apply([Change::release("job", first)]);
    fixture.apply([Change::finish("job", first)]);
    assert_eq!(fixture.nodes("job").len(), 2);
}

#[test]
fn a_task_that_finished_before_a_restart_is_not_run_again() {
    let fixture = Fixture::new("", ib_cluster("a", 2));
    fixture.apply([Change::submit(gang("job", 2, 8)), Change::adopt_finished("job", "worker-0")]);
    let tasks = fixture.0.status("job").unwrap().tasks;
    assert_eq!(tasks.iter().map(|task| task.name()).collect::<Vec<_>>(), ["worker-1"]);
}

#[test]
fn the_status_of_a_large_gang_follows_each_task_that_ends() {
    let cluster = Fixture::new("", [Node::new("n").resource("cpu", 2000)]);
    let role = |name: &str| Role::new(name).replicas(700).request("cpu", 1);
    cluster.advance_to(5000);
    cluster.submit([Gang::new("g").role(role("a")).role(role("b"))]);
    let mut expected: Vec<String> =
        ["a", "b"].iter().flat_map(|role| (0..700).map(move |at| format!("{role}-{at}"))).collect();
    for task in ["a-699", "b-256", "a-0", "b-511"] {
        cluster.apply([Change::finish_task("g", cluster.placement("g"), task)]);
        expected.retain(|other| other != task);
        let status = cluster.0.status("g").unwrap();
        assert_eq!(status.tasks.iter().map(|task| task.name().to_string()).collect::<Vec<_>>(), expected);
        assert_eq!(status.started, Some(Time::from_millis(5000)));
    }
}
