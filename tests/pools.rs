//! Quota for each GPU model.

use posse::{Change, Gang, GangState, Node, Role};

use crate::support::{Fixture, gang, gpu_node, workers};

const POOLS: &str = "pools.h100.selector.model = 'h100'\npools.a100.selector.model = 'a100'\n";

fn fleet(h100s: u32, a100s: u32) -> impl Iterator<Item = Node> {
    let nodes = |model: &'static str, count| {
        (0..count).map(move |at| gpu_node(&format!("{model}-{at}"), 8).label("model", model))
    };
    nodes("h100", h100s).chain(nodes("a100", a100s))
}

fn models(fixture: &Fixture, gang: &str) -> Vec<String> {
    fixture.nodes(gang).iter().map(|node| node[..4].to_owned()).collect()
}

#[test]
fn a_guarantee_of_h100s_holds_while_a100s_idle() {
    let fixture = Fixture::new(&format!("{POOLS}queues.research.guarantee.'h100/gpu' = 16"), fleet(4, 4));
    let on_h100s =
        |name: &str, queue: &str| Gang::new(name).queue(queue).role(workers(2, 8).select("model", "h100"));
    fixture.submit([on_h100s("first", "default"), on_h100s("second", "default")]);
    assert_eq!(
        fixture.reason("second"),
        "needs 16 h100/gpu, and other queues' guarantees leave queue default 0"
    );
    assert_eq!(fixture.state("second"), GangState::Pending);
    fixture.submit([on_h100s("owner", "research")]);
    assert_eq!(fixture.running(), ["first", "owner"]);
}

#[test]
fn a_gang_at_its_limit_in_one_pool_goes_to_the_other() {
    for (full, other) in [("h100", "a100"), ("a100", "h100")] {
        let fixture =
            Fixture::new(&format!("{POOLS}queues.default.capability.'{full}/gpu' = 8"), fleet(2, 2));
        fixture.submit([gang("either", 2, 8), gang("rest", 2, 8)]);
        assert_eq!(models(&fixture, "either"), [other; 2]);
        assert_eq!(
            fixture.reason("rest"),
            format!("needs 16 {full}/gpu, and the capability of queue default leaves 8")
        );
    }
}

#[test]
fn each_role_stays_in_one_pool_and_takes_the_one_that_holds_the_most() {
    let fixture = Fixture::new(POOLS, fleet(2, 3));
    fixture.submit([gang("too-wide", 4, 8), Gang::new("elastic").role(workers(5, 8).min(1))]);
    assert_eq!(models(&fixture, "elastic"), ["a100"; 3]);
    fixture.apply([Change::cancel("elastic")]);
    assert!(
        fixture.reason("too-wide").contains("pool a100 holds 3 of 4 tasks"),
        "{}",
        fixture.reason("too-wide")
    );
    fixture.submit([Gang::new("two-roles")
        .role(workers(3, 8))
        .role(Role::new("rollout").replicas(2).request("gpu", 8))]);
    assert_eq!(fixture.nodes("two-roles").len(), 5);
}

#[test]
fn a_node_is_in_the_first_pool_written_and_its_tasks_are_charged_where_it_is_now() {
    let config =
        "[pools.z]\nselector = { model = 'h100' }\n[pools.a]\nselector = { model = ['h100', 'a100'] }";
    let fixture = Fixture::new(config, fleet(1, 0));
    fixture.submit([gang("job", 1, 3)]);
    let usage = || ["z/gpu", "a/gpu"].map(|name| fixture.queue("default").resources[name].usage.to_string());
    assert_eq!(usage(), ["3", "0"]);
    fixture.apply([Change::upsert_node(gpu_node("h100-0", 8).label("model", "a100"))]);
    assert_eq!(usage(), ["0", "3"]);
}

#[test]
fn a_quota_on_a_resource_that_no_node_has_draws_a_warning_until_one_does() {
    let fixture = Fixture::new(
        &format!("{POOLS}queues.default = {{ guarantee.'h100/gpus' = 1, capability.'a100/gpu' = 1 }}"),
        fleet(1, 0),
    );
    let warnings = || fixture.queue("default").warnings.iter().map(ToString::to_string).collect::<Vec<_>>();
    assert!(warnings()[1].ends_with("no node with that resource matches the pool's selector"));
    fixture.apply(fleet(0, 1).map(Change::upsert_node));
    assert_eq!(warnings(), ["its guarantee names `h100/gpus`, which no node has; did you mean `h100/gpu`?"]);
}

#[test]
fn a_gang_that_is_barred_from_one_pool_wakes_for_a_node_in_another_and_is_told_how_near_that_comes() {
    let fixture = Fixture::new(&format!("{POOLS}queues.default.capability.'h100/gpu' = 0"), fleet(2, 0));
    fixture.submit([gang("job", 2, 8)]);
    fixture.apply(fleet(0, 1).map(Change::upsert_node));
    assert!(fixture.reason("job").starts_with("pool a100 holds 1 of 2 tasks"), "{}", fixture.reason("job"));
    assert_eq!(fixture.0.explain("job").wait().unwrap().domains[0].roles[0].room, 1);
    fixture.apply(fleet(0, 2).map(Change::upsert_node));
    assert_eq!(models(&fixture, "job"), ["a100"; 2]);
    assert_eq!(fixture.queue("default").resources["h100/gpu"].backlog.to_string(), "0");
}

#[test]
fn a_role_that_grows_a_replica_at_a_time_still_takes_the_pool_that_holds_the_most() {
    for (h100s, a100s) in [(1, 4), (4, 1)] {
        let fixture = Fixture::new(&format!("{POOLS}queues.other = {{}}"), fleet(h100s, a100s));
        let head = || Role::new("head").replicas(50).min(1);
        fixture.submit([
            Gang::new("job").role(Role::new("head")).role(workers(32, 1).min(0)),
            Gang::new("rival").queue("other").role(head()),
        ]);
        assert_eq!(fixture.nodes("job").len(), 33);
    }
}
