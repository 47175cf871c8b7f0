//! Ports, affinity, spread and preferences, as a service that embeds posse gets them.

use posse::{Change, Gang, Needs, NoEviction, Node, Port, Requirement, Role, Running, Spread, Time};

use crate::support::{Fixture, brittle, gangs_of, ib_cluster};

/// Zone `a` has the smallest nodes, which `binpack` prefers, and too few of them for four tasks.
fn zones() -> Fixture {
    let nodes = [("a-0", 1), ("a-1", 2), ("b-0", 4), ("b-1", 5), ("c-0", 6)];
    let node = |(name, cpu): (&str, u32)| {
        Node::new(name).resource("cpu", cpu).label("host", name).label("zone", &name[..1])
    };
    Fixture::new("", nodes.map(node))
}

fn job(name: &str, replicas: u32, needs: Needs) -> Gang {
    Gang::new(name).role(Role::new("main").replicas(replicas).needs(needs.request("cpu", 1)))
}

fn resident(node: &str, needs: Needs) -> Change {
    Change::upsert_foreign(format!("on-{node}"), needs, Running::on(node))
}

#[test]
fn a_gangs_own_tasks_count_as_neighbours() {
    let web = || Needs::new().tag("web");
    for (needs, replicas, expected) in [
        (Needs::new().port(Port::new(80)), 3, "a-0 a-1 b-0"),
        (Needs::new().port(Port::new(80)), 6, ""),
        (web().apart_from("web", "zone"), 3, "a-0 b-0 c-0"),
        (web().near("web", "zone"), 4, "c-0 c-0 c-0 c-0"),
        (web().near("web", "host"), 6, "c-0 c-0 c-0 c-0 c-0 c-0"),
        (Needs::new().near("web", "zone"), 1, ""),
        (web().spread(Spread::new("web", "zone")), 6, "a-0 a-1 b-0 b-0 c-0 c-0"),
        (web().spread(Spread::new("web", "zone").min_domains(4)), 4, ""),
        (web().prefer_near(-1, "web", "host"), 5, "a-0 a-1 b-0 b-1 c-0"),
        (Needs::new().prefer_nodes(1, [Requirement::one_of("zone", ["c"])]), 1, "c-0"),
    ] {
        let fixture = zones();
        fixture.submit([job("job", replicas, needs.clone())]);
        assert_eq!(fixture.nodes("job").join(" "), expected, "{needs:?}");
    }
}

#[test]
fn a_task_that_runs_keeps_those_it_shuns_away_until_it_leaves() {
    let fixture = zones();
    fixture.apply(["a-0", "b-0", "c-0"].map(|node| resident(node, Needs::new().apart_from("web", "zone"))));
    fixture.submit([job("job", 1, Needs::new().tag("web"))]);
    assert_eq!(
        fixture.reason("job"),
        "0/5 nodes fit main: 5 break another task's anti-affinity by zone (neighbours)"
    );
    fixture.apply([Change::remove_foreign("on-b-0")]);
    assert_eq!(fixture.nodes("job"), ["b-0"]);
}

#[test]
fn a_spread_follows_nodes_that_join_and_are_relabelled() {
    let (fixture, needs) = (zones(), Needs::new().tag("web").spread(Spread::new("web", "zone")));
    fixture.submit([job("first", 3, needs.clone())]);
    fixture.apply([Change::upsert_node(Node::new("d-0").label("zone", "d"))]);
    fixture.submit([job("second", 1, needs)]);
    assert!(fixture.reason("second").contains("break its spread over zone"), "{}", fixture.reason("second"));
    fixture.apply([Change::upsert_node(Node::new("d-0").label("zone", "c"))]);
    assert_eq!(fixture.nodes("second"), ["a-1"]);
}

#[test]
fn a_soft_taint_is_avoided_unless_it_is_tolerated() {
    for (needs, expected) in [(Needs::new(), "large"), (Needs::new().tolerate("old"), "small")] {
        let small = Node::new("small").resource("cpu", 1).taint("old:PreferNoSchedule");
        let fixture = Fixture::new("", [small, Node::new("large").resource("cpu", 8)]);
        fixture.submit([job("job", 1, needs)]);
        assert_eq!(fixture.nodes("job"), [expected]);
    }
}

#[test]
fn the_victim_is_the_task_that_has_the_port() {
    let fixture = Fixture::new("", [Node::new("n").resource("cpu", 8)]);
    let serves = || Needs::new().port(Port::new(80));
    fixture.submit([job("server", 1, serves()), job("other", 1, Needs::new())]);
    fixture.advance_to(1000);
    let explanation = fixture.0.dry_run(job("high", 1, serves()).priority(1)).wait().unwrap();
    assert_eq!(gangs_of(&explanation.victims), ["server"]);
}

#[test]
fn nobody_is_evicted_for_room_that_a_stopping_foreign_task_will_free() {
    let fixture = Fixture::new("", ib_cluster("a", 2));
    let stopping = Running::on("a-0").stops_by(Time::from_millis(5000));
    fixture.apply([Change::upsert_foreign("old", Needs::new().request("gpu", 8), stopping)]);
    fixture.submit([brittle("low", 1, 8)]);
    fixture.advance_to(1000);
    fixture.submit([brittle("high", 1, 8).priority(1)]);
    assert_eq!(fixture.explain("high").no_eviction, Some(NoEviction::Draining));
    fixture.advance_to(5000);
    assert_eq!(fixture.running(), ["high"]);
}

#[test]
fn tasks_that_want_each_other_near_find_the_one_place_that_holds_them() {
    for label in ["host", "zone"] {
        let node = |at: u32| {
            let node = Node::new(format!("n-{at}")).resource("cpu", if at == 77 { 3 } else { 1 });
            node.label("host", at.to_string()).label("zone", (at / 2).to_string())
        };
        let fixture = Fixture::new("", (0..200).map(node));
        fixture.submit([job("job", 3, Needs::new().tag("job").near("job", label))]);
        assert!(fixture.nodes("job").contains(&"n-77".to_owned()), "{label}: {}", fixture.reason("job"));
    }
}
