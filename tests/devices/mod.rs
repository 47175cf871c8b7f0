//! Named devices: how they are chosen, counted, taken back and explained.

mod random;

use std::time::Duration;

use posse::{
    Change, Device, DeviceRequest, DeviceRule, Gang, GangState, Grant, Needs, Node, Portions, Posse, Role,
    Running, Time,
};
use serde_json::json;

use crate::support::{Fixture, gang, gpu_node};

fn gpu(at: u32) -> Device {
    Device::new(format!("gpu-{at}"), "gpu")
}

fn whole_gpus(name: &str, count: u32) -> Node {
    Node::new(name).devices((0..count).map(gpu))
}

/// Each GPU can be had whole, as two halves or as four quarters.
fn partitioned(name: &str, gpus: u32) -> Node {
    let (mut devices, mut counters) = (Vec::new(), Vec::new());
    for at in 0..gpus {
        let slice = |slice: u32| format!("gpu-{at}/slice-{slice}");
        counters.extend((0..4).map(|each| (slice(each), 1)));
        for (profile, size) in [("whole", 4), ("half", 2), ("quarter", 1)] {
            for first in (0..4).step_by(size as usize) {
                let device = Device::new(format!("gpu-{at}-{profile}-{first}"), "gpu");
                let device = device.amount(f64::from(size) / 4.0).attribute("profile", profile);
                devices.push((first..first + size).fold(device, |device, each| device.draws(slice(each), 1)));
            }
        }
    }
    Node::new(name).counters(counters).devices(devices)
}

fn part(profile: &str, amount: f64) -> DeviceRequest {
    DeviceRequest::new("gpu").amount(amount).select("profile", profile)
}

fn asking(name: &str, requests: impl IntoIterator<Item = DeviceRequest>) -> Gang {
    Gang::new(name).grace(Duration::ZERO).role(requests.into_iter().fold(Role::new("worker"), Role::device))
}

/// Each device of a gang as `node:device`, sorted.
fn held(cluster: &Fixture, gang: &str) -> Vec<String> {
    let tasks = cluster.0.status(gang).unwrap().tasks;
    let of_task = |task: &posse::PlacedTask| {
        task.grants().iter().map(|grant| format!("{}:{}", task.node(), grant.device)).collect::<Vec<_>>()
    };
    let mut held: Vec<String> = tasks.iter().flat_map(of_task).collect();
    held.sort();
    held
}

fn usage(cluster: &Fixture, queue: &str, resource: &str) -> f64 {
    cluster.queue(queue).resources[resource].usage.thousandths() as f64 / 1000.0
}

fn finish(cluster: &Fixture, gang: &str) {
    cluster.apply([Change::finish(gang, cluster.placement(gang))]);
}

#[test]
fn a_wide_request_leaves_the_only_device_that_a_narrow_one_accepts() {
    let devices = [gpu(0).attribute("model", "h100"), gpu(1).attribute("model", "a100")];
    let cluster = Fixture::new("", [Node::new("n").devices(devices)]);
    let narrow = DeviceRequest::new("gpu").named("narrow").select("model", "h100");
    cluster.submit([asking("g", [DeviceRequest::new("gpu").named("wide"), narrow])]);
    let tasks = cluster.0.status("g").unwrap().tasks;
    let grants: Vec<_> =
        tasks[0].grants().iter().map(|of| (of.request.as_str(), of.device.as_str())).collect();
    assert_eq!(grants, [("wide", "gpu-1"), ("narrow", "gpu-0")]);
}

#[test]
fn a_plain_amount_is_met_by_counts_and_by_named_devices_alike() {
    let cluster = Fixture::new("", [gpu_node("counted", 2), whole_gpus("named", 2)]);
    cluster.submit([gang("g", 2, 2), gang("late", 1, 1)]);
    assert_eq!(cluster.nodes("g"), ["counted", "named"]);
    assert_eq!(held(&cluster, "g"), ["named:gpu-0", "named:gpu-1"]);
    assert_eq!((cluster.running(), usage(&cluster, "default", "gpu")), (vec!["g".to_owned()], 4.0));
}

#[test]
fn partitions_are_packed_so_that_whole_gpus_and_halves_stay_free() {
    let cluster = Fixture::new("", [partitioned("a", 2), partitioned("b", 2)]);
    for name in ["q0", "q1"] {
        cluster.submit([asking(name, [part("quarter", 0.25)])]);
    }
    cluster.submit([asking("half", [part("half", 0.5)]), gang("whole", 3, 1)]);
    assert_eq!(cluster.running(), ["q0", "q1", "half", "whole"]);
    assert_eq!(usage(&cluster, "default", "gpu"), 4.0);
}

#[test]
fn the_first_alternative_that_any_node_has_wins_and_is_what_the_queue_pays() {
    let halves = Node::new("halves").devices((0..2).map(|at| gpu(at).amount(0.5)));
    let cluster = Fixture::new("", [halves, whole_gpus("whole", 1)]);
    let request = || DeviceRequest::new("gpu").or_else(DeviceRequest::new("gpu").named("half").amount(0.5));
    cluster.submit([asking("first", [request()]), asking("second", [request()])]);
    assert_eq!([held(&cluster, "first"), held(&cluster, "second")], [["whole:gpu-0"], ["halves:gpu-0"]]);
    assert_eq!(cluster.0.status("second").unwrap().tasks[0].grants()[0].request, "half");
    assert_eq!(usage(&cluster, "default", "gpu"), 1.5);
}

#[test]
fn a_capability_holds_for_what_the_devices_really_count_as() {
    let cluster = Fixture::new("queues.default.capability.gpu = 1.5", [whole_gpus("n", 4)]);
    let any = |name: &str| asking(name, [DeviceRequest::any("any")]);
    let small = |name: &str| asking(name, [DeviceRequest::new("gpu").amount(0.25)]);
    cluster.submit([any("a"), any("b"), small("c")]);
    assert_eq!((cluster.running(), usage(&cluster, "default", "gpu")), (vec!["a".to_owned()], 1.0));
    finish(&cluster, "a");
    assert_eq!(cluster.running(), ["b"]);
}

fn whole_or_half() -> DeviceRequest {
    DeviceRequest::new("gpu").or_else(part("half", 0.5))
}

#[test]
fn the_smallest_device_that_will_do_is_found_on_any_node() {
    let cluster = Fixture::new("", [whole_gpus("a", 1), partitioned("b", 2)]);
    cluster.submit([asking("g", [DeviceRequest::new("gpu").amount(0.1)])]);
    assert_eq!(usage(&cluster, "default", "gpu"), 0.25);
}

#[test]
fn a_limit_leads_to_cheaper_devices_and_not_to_a_wait_or_an_eviction() {
    let cluster =
        Fixture::new("queues.default.capability.gpu = 1", [partitioned("a", 1), partitioned("b", 1)]);
    cluster.submit([asking("low", [part("half", 0.5)])]);
    cluster.advance_to(1000);
    cluster.submit([asking("high", [whole_or_half()]).priority(1)]);
    assert_eq!(cluster.running(), ["low", "high"]);
}

#[test]
fn a_gang_that_can_afford_only_a_half_starts_when_one_comes_free() {
    let config = "actions = ['enqueue', 'allocate']\nqueues.small.capability.gpu = 0.5";
    let cluster = Fixture::new(config, [Node::new("n").devices([gpu(0), gpu(1).amount(0.5)])]);
    let half = |name: &str| asking(name, [DeviceRequest::new("gpu").amount(0.5)]);
    cluster.submit([half("holder")]);
    cluster.submit([half("waits").queue("small")]);
    assert_eq!(cluster.running(), ["holder"]);
    finish(&cluster, "holder");
    assert_eq!(held(&cluster, "waits"), ["n:gpu-1"]);
}

#[test]
fn a_guarantee_reclaims_the_alternative_that_it_covers() {
    let config = "queues.owner = { guarantee.gpu = 0.5, lend = true }\nqueues.borrower = {}";
    let cluster = Fixture::new(config, [partitioned("n", 1)]);
    cluster.submit([gang("whole", 1, 1).queue("borrower").grace(Duration::ZERO)]);
    cluster.advance_to(1000);
    cluster.submit([asking("owns", [whole_or_half()]).queue("owner")]);
    cluster.advance_to(2000);
    assert_eq!((cluster.running(), usage(&cluster, "owner", "gpu")), (vec!["owns".to_owned()], 0.5));
}

#[test]
fn an_alternative_is_found_behind_a_request_with_too_many_arrangements() {
    let draws = |at: u32| gpu(at).draws("power", 1).draws(format!("own-{at}"), 1);
    let counters = (0..40).map(|at| (format!("own-{at}"), 1)).chain([("power".to_owned(), 10)]);
    let cluster = Fixture::new("", [Node::new("n").counters(counters).devices((0..40).map(draws))]);
    let request = DeviceRequest::new("gpu").count(11).or_else(DeviceRequest::new("gpu").count(2));
    cluster.submit([Gang::new("g").role(Role::new("w").replicas(2).device(request))]);
    assert_eq!(held(&cluster, "g").len(), 4);
}

#[test]
fn devices_count_in_their_pool() {
    let config = "pools.h100.selector.model = 'h100'\nqueues.default.capability.'h100/gpu' = 1";
    let cluster = Fixture::new(config, [partitioned("n", 2).label("model", "h100")]);
    cluster.submit(["a", "b", "c"].map(|name| asking(name, [part("half", 0.5)])));
    assert_eq!(cluster.running(), ["a", "b"]);
    assert_eq!(usage(&cluster, "default", "h100/gpu"), 1.0);
}

#[test]
fn a_shared_device_is_given_out_in_its_portions() {
    let sizes = Portions { min: 2.try_into().unwrap(), step: 2.try_into().unwrap(), ..Portions::default() };
    let card = Device::new("eth", "nic").shared(true).capacity("gbps", 10).portions("gbps", sizes);
    let cluster = Fixture::new("", [Node::new("n").devices([card])]);
    let wanting =
        |(name, gbps): (&str, u32)| asking(name, [DeviceRequest::new("nic").capacity("gbps", gbps)]);
    cluster.submit([("a", 3), ("b", 3), ("c", 3), ("d", 1)].map(wanting));
    assert_eq!(cluster.running(), ["a", "b", "d"]);
    let grant = json!(cluster.0.status("a").unwrap().tasks[0].grants()[0]);
    assert_eq!((&grant["capacities"], &grant["amount"]), (&json!({ "gbps": "4" }), &json!("400m")));
}

#[test]
fn admin_access_takes_nothing_and_a_networked_device_is_one_for_all_nodes() {
    let licence = || Device::new("dongle", "dongle").networked(true);
    let nodes = ["a", "b"].map(|name| Node::new(name).devices([gpu(0), licence()]));
    let cluster = Fixture::new("", nodes);
    let dongle = |name: &str| asking(name, [DeviceRequest::new("dongle")]);
    let monitor = asking("monitor", [DeviceRequest::new("gpu").all().admin_access(true)]);
    cluster.submit([monitor, gang("both", 2, 1), dongle("first"), dongle("second")]);
    assert_eq!(cluster.running(), ["monitor", "both", "first"]);
    finish(&cluster, "first");
    assert_eq!(cluster.state("second"), GangState::Running);
}

#[test]
fn only_the_holders_of_what_the_taker_needs_are_evicted() {
    let cluster = Fixture::new("", [partitioned("n", 2)]);
    let names = ["q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7"];
    names.iter().for_each(|name| cluster.submit([asking(name, [part("quarter", 0.25)])]));
    cluster.advance_to(1000);
    cluster.submit([asking("taker", [part("half", 0.5)]).priority(1)]);
    cluster.advance_to(2000);
    let evicted: Vec<_> = names.iter().filter(|name| cluster.state(name) != GangState::Running).collect();
    assert_eq!((cluster.state("taker"), evicted.len()), (GangState::Running, 2), "{evicted:?}");
    assert_eq!(usage(&cluster, "default", "gpu"), 2.0);
}

#[test]
fn nobody_is_evicted_from_a_device_that_the_taker_could_not_use() {
    let devices = [gpu(0).attribute("model", "a100"), gpu(1).attribute("model", "h100")];
    let cluster = Fixture::new("", [Node::new("n").devices(devices)]);
    let model = |name: &str, model: &str| asking(name, [DeviceRequest::new("gpu").select("model", model)]);
    cluster.submit([model("old", "a100"), model("pinned", "h100").preemptible(false)]);
    cluster.advance_to(1000);
    cluster.submit([model("taker", "h100").priority(1)]);
    cluster.advance_to(2000);
    assert_eq!(cluster.running(), ["old", "pinned"]);
}

#[test]
fn a_reservation_keeps_the_partitions_of_its_gpu_and_the_forecast_knows() {
    let cluster = Fixture::new("reserve_after = 0", [partitioned("n", 1)]);
    let quarter =
        |name: &str, seconds| asking(name, [part("quarter", 0.25)]).estimate(Duration::from_secs(seconds));
    cluster.submit([quarter("runs", 100)]);
    cluster.submit([gang("whole", 1, 1).estimate(Duration::from_secs(50))]);
    cluster.submit([quarter("long", 500), quarter("short", 20)]);
    assert_eq!(cluster.running(), ["runs", "short"]);
    let starts = ["whole", "long"].map(|gang| cluster.explain(gang).expected_start);
    assert_eq!(starts, [100_000, 150_000].map(|millis| Some(Time::from_millis(millis))));
}

#[test]
fn the_reason_names_the_selector_the_taint_the_rule_or_the_counter() {
    let root = |at: u32| gpu(at).attribute("model", "a100").attribute("root", at.to_string());
    let plain = || Node::new("n").devices([root(0), root(1)]);
    let two = || Role::new("worker").device(DeviceRequest::new("gpu").count(2));
    let one = |request: DeviceRequest| Role::new("worker").device(request);
    for (node, role, expected) in [
        (plain(), one(DeviceRequest::new("gpu").select("model", "h100")), "too few devices that match model"),
        (
            plain(),
            one(DeviceRequest::new("gpu").capacity("memory", 80)),
            "too few devices that have 80 memory",
        ),
        (plain(), two().device_rule(DeviceRule::same("root")), "too few free devices that agree on root"),
        (
            plain(),
            two().device_rule(DeviceRule::distinct("model")),
            "too few free devices that differ in model",
        ),
        (
            Node::new("n").devices([gpu(0).taint("xid:NoSchedule")]),
            one(DeviceRequest::any("any")),
            "tainted xid",
        ),
        (partitioned("n", 1), one(part("half", 1.0)), "count as less than its amount, 1"),
        (gpu_node("n", 8), one(DeviceRequest::new("gpu")), "without named devices"),
        (
            partitioned("n", 1),
            one(part("whole", 0.0).named("a")).device(part("half", 0.0).named("b")),
            "short of the counter slice-",
        ),
    ] {
        let cluster = Fixture::new("", [node]);
        cluster.submit([Gang::new("g").role(role)]);
        assert!(cluster.reason("g").contains(expected), "{expected}: {}", cluster.reason("g"));
    }
}

#[test]
fn adopted_foreign_and_restored_tasks_keep_their_devices() {
    let cluster = Fixture::new("", [whole_gpus("n", 3)]);
    let on = |device: &str| Running::on("n").grants([Grant::new("gpu", device)]);
    cluster.apply([
        Change::adopt_gang(gang("adopted", 1, 1)),
        Change::adopt("adopted", "worker-0", on("gpu-2")),
        Change::upsert_foreign("other", Needs::new(), on("gpu-0")),
    ]);
    let saved = cluster.0.save().wait().unwrap();
    let copy = Fixture(Posse::builder().manual_clock().restore(&saved).start().wait().unwrap());
    for cluster in [cluster, copy] {
        cluster.submit([gang("new", 1, 1), gang("late", 1, 1)]);
        assert_eq!([held(&cluster, "adopted"), held(&cluster, "new")], [["n:gpu-2"], ["n:gpu-1"]]);
        assert_eq!(cluster.running(), ["adopted", "new"]);
    }
}

#[test]
fn a_device_that_goes_and_comes_back_is_still_its_holders() {
    let cluster = Fixture::new("", [whole_gpus("n", 1)]);
    cluster.submit([gang("holder", 1, 1), gang("next", 1, 1)]);
    cluster.apply([Change::upsert_node(Node::new("n").devices([gpu(7)]))]);
    cluster.apply([Change::upsert_node(whole_gpus("n", 1))]);
    assert_eq!(cluster.running(), ["holder"]);
    finish(&cluster, "holder");
    assert_eq!(held(&cluster, "next"), ["n:gpu-0"]);
}

#[test]
fn nodes_and_requests_come_back_from_their_forms() {
    let card = Device::new("eth", "nic").shared(true).networked(true).on_request(true).last_resort(true);
    let card = card.capacity("gbps", 10).portions("gbps", Portions::default()).taint("slow:NoSchedule");
    let request = part("half", 0.5).count(2).tolerate("slow").or_else(DeviceRequest::any("rest").all());
    let role =
        Role::new("w").request("cpu", 1).device(request).device_rule(DeviceRule::same("x").among(["rest"]));
    let gang = Gang::new("g").role(role);
    assert_eq!(serde_json::from_value::<Gang>(json!(gang)).unwrap(), gang);
    for node in [partitioned("n", 1).resource("cpu", 4), Node::new("m").devices([card])] {
        assert_eq!(serde_json::from_value::<Node>(json!(node)).unwrap(), node);
    }
}

#[test]
fn a_bad_device_or_request_is_refused_with_its_place() {
    let cluster = Fixture::new("", []);
    let node = |devices: Vec<Device>| Change::upsert_node(Node::new("n").devices(devices));
    let one = || DeviceRequest::new("gpu");
    let ruled = Role::new("w").device(one()).device_rule(DeviceRule::same("x").among(["gpus"]));
    for (change, expected) in [
        (node(vec![gpu(0), gpu(0)]), "two are called `gpu-0`"),
        (node(vec![gpu(0).amount(2)]), "at most 1"),
        (node(vec![gpu(0).draws("absent", 1)]), "absent"),
        (Change::upsert_node(whole_gpus("n", 1).resource("gpu", 8)), "gpu"),
        (Change::submit(asking("g", [one(), one()])), "two requests are called `gpu`"),
        (Change::submit(asking("g", [one().count(0)])), "count"),
        (Change::submit(Gang::new("g").role(ruled)), "did you mean `gpu`"),
    ] {
        let error = cluster.0.apply([change]).wait().unwrap_err().to_string();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}
