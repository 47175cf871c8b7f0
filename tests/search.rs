//! Where gangs land: filters, tiers, topology, and the search on large or awkward clusters.

use posse::{Change, Gang, Needs, Node, Requirement, Role, Subgroup, Time};

use crate::support::{Fixture, gang, gpu_node, ib_cluster, workers};

const IB: &str = "topology.levels = ['ib']";
const RACKS: &str = "topology.levels = ['ib', 'rack']";

#[test]
fn selectors_affinity_and_taints_mean_what_they_do_in_kubernetes() {
    let nodes = [
        Node::new("bare"),
        Node::new("old").label("generation", "2"),
        Node::new("new").label("generation", "10").taint("slow:PreferNoSchedule"),
        Node::new("odd").label("generation", "x"),
        Node::new("spot").label("generation", "10").taint("spot=yes:NoExecute"),
    ];
    let key = "generation";
    for (needs, expected) in [
        (Needs::new().require(Requirement::none_of(key, ["2"])), "bare new odd"),
        (Needs::new().require(Requirement::absent(key)), "bare"),
        (Needs::new().require(Requirement::exists(key)).require(Requirement::below(key, 10)), "old"),
        (
            Needs::new().affinity([Requirement::above(key, 2)]).affinity([Requirement::one_of(key, ["x"])]),
            "new odd",
        ),
        (Needs::new().affinity([]), ""),
        (Needs::new().select(key, "10").tolerate("spot=no").tolerate("spot:NoSchedule"), "new"),
        (Needs::new().select(key, "10").tolerate("*"), "new spot"),
    ] {
        let fixture = Fixture::new("", nodes.clone().map(|node| node.resource("slot", 1)));
        fixture.submit([Gang::new("job")
            .role(Role::new("main").replicas(5).min(1).needs(needs.clone().request("slot", 1)))]);
        assert_eq!(fixture.nodes("job").join(" "), expected, "{needs:?}");
    }
}

#[test]
fn the_tiers_choose_the_order_and_the_packing() {
    let tiers = |plugins: &str| format!("tiers = [{{ plugins = [{plugins}] }}]");
    for (plugins, winner) in [("'priority'", "urgent"), ("'fifo', 'priority'", "early"), ("", "early")] {
        let fixture = Fixture::new(&tiers(plugins), []);
        fixture.submit([gang("early", 1, 8)]);
        fixture.apply([
            Change::advance_clock(Time::from_millis(1)),
            Change::submit(gang("urgent", 1, 8).priority(5)),
        ]);
        fixture.apply([Change::upsert_node(gpu_node("n", 8))]);
        assert_eq!(fixture.nodes(winner), ["n"], "{plugins}");
    }
    for (plugins, nodes) in [
        ("'binpack'", "a-0 a-0 a-0"),
        ("'spread'", "a-0 a-1 a-2"),
        ("'binpack', { name = 'spread', weight = 2 }", "a-0 a-1 a-2"),
    ] {
        let fixture = Fixture::new(&tiers(plugins), ib_cluster("a", 3));
        fixture.submit([gang("job", 3, 1)]);
        assert_eq!(fixture.nodes("job").join(" "), nodes, "{plugins}");
    }
}

#[test]
fn topology_works_at_any_depth() {
    let levels = ["l0", "l1", "l2", "l3", "l4"];
    let node = |index: u32| {
        (0..5).fold(gpu_node(&format!("{index:02}"), 8), |node, depth| {
            node.label(levels[depth], (index >> (5 - depth) & 1).to_string())
        })
    };
    let fixture = Fixture::new(
        &format!("topology.levels = {levels:?}"),
        (0..64).filter(|index| index % 16 != 3 || *index == 35).map(node),
    );
    fixture
        .submit([Gang::new("job").within("l1").role(workers(16, 8).subgroups(Subgroup::of(2).within("l4")))]);
    assert_eq!(fixture.nodes("job"), (32..48).map(|index| index.to_string()).collect::<Vec<_>>());
}

#[test]
fn twelve_mixed_tasks_are_fitted_exactly_on_a_large_cluster() {
    // Only the pairings 1+12, 2+11 and so on fill six nodes of 13, and nothing fits the thousands of others.
    let snug = (0..6).map(|index| Node::new(format!("snug-{index}")).resource("cpu", 13));
    let fixture = Fixture::new(
        "tiers = [{ plugins = ['spread'] }]",
        (0..3000).map(|index| Node::new(index.to_string()).resource("cpu", 0.9)).chain(snug),
    );
    let job = |name, sizes: [u32; 12]| {
        sizes.iter().enumerate().fold(Gang::new(name), |gang, (at, cpu)| {
            gang.role(Role::new(at.to_string()).request("cpu", *cpu))
        })
    };
    fixture.submit([
        job("impossible", [7, 7, 7, 7, 7, 7, 7, 1, 2, 3, 4, 5]),
        job("exact", [5, 1, 12, 3, 9, 7, 2, 11, 4, 10, 6, 8]),
    ]);
    assert_eq!(fixture.nodes("exact").len(), 12);
    assert!(!fixture.reason("impossible").contains("gave up"));
}

#[test]
fn caches_that_are_swept_give_the_same_answers() {
    let fixture = Fixture::new(IB, [gpu_node("home", 8).label("ib", "home").resource("cpu", 10_000)]);
    fixture.submit([gang("waits", 2, 8).within("ib")]);
    // More shapes, and more domains that come and go, than are kept.
    for round in 0..3 {
        let names = || (round * 1000..(round + 1) * 1000).map(|index: u32| (index, index.to_string()));
        let job = |(index, name): (u32, String)| {
            Gang::new(&name).role(Role::new("main").request("cpu", index + 1).select("ib", name))
        };
        fixture.apply(
            names().map(|(_, name)| {
                Change::upsert_node(Node::new(&name).resource("cpu", 4000).label("ib", name))
            }),
        );
        fixture.submit(names().map(job));
        assert!(names().all(|(_, name)| fixture.nodes(&name) == [name]));
        fixture.apply(names().flat_map(|(_, name)| [Change::cancel(&name), Change::remove_node(name)]));
    }
    fixture.apply(ib_cluster("new", 2).map(Change::upsert_node));
    assert_eq!(fixture.nodes("waits"), ["new-0", "new-1"]);
}

fn racks(count: u32, cpu_each: impl Fn(u32) -> Vec<u32>) -> impl Iterator<Item = Node> {
    (0..count).flat_map(move |rack| {
        let node = move |(at, cpu): (usize, u32)| {
            Node::new(format!("{rack}-{at}"))
                .resource("cpu", cpu)
                .label("ib", "a")
                .label("rack", rack.to_string())
        };
        cpu_each(rack).into_iter().enumerate().map(node)
    })
}

fn cpu_role(cpu: u32) -> Role {
    Role::new(format!("cpu{cpu}")).request("cpu", cpu)
}

#[test]
fn many_near_misses_do_not_hide_the_one_rack_that_fits() {
    let fixture = Fixture::new(RACKS, racks(1501, |rack| vec![if rack == 1500 { 200 } else { 92 }; 2]));
    fixture.submit([(10..22).map(cpu_role).fold(Gang::new("job").within("rack"), Gang::role)]);
    assert_eq!(fixture.nodes("job"), ["1500-0"; 12]);
}

#[test]
fn a_launcher_that_may_run_anywhere_does_not_use_up_the_search() {
    // Every rack differs, and only the last holds both bound roles.
    let fixture =
        Fixture::new(RACKS, racks(3000, |rack| vec![if rack == 2999 { 11_000 } else { 6000 + rack }]));
    fixture.submit([[cpu_role(5000), cpu_role(6000), cpu_role(1).anywhere(true)]
        .into_iter()
        .fold(Gang::new("job").within("rack"), Gang::role)]);
    assert_eq!(fixture.nodes("job"), ["0-0", "2999-0", "2999-0"]);
}

#[test]
fn a_large_mixed_elastic_gang_fills_the_room() {
    let fixture = Fixture::new("", racks(12, |_| vec![64]));
    fixture
        .submit([(1..=3).map(|cpu| cpu_role(cpu).replicas(200).min(1)).fold(Gang::new("job"), Gang::role)]);
    let tasks = fixture.0.status("job").unwrap().tasks;
    let used: i64 = tasks.iter().map(|task| task.needs().requests().get("cpu").thousandths() / 1000).sum();
    // Every one-cpu task runs, so a node can be left with at most 1 cpu.
    assert!(used >= 12 * 63 && tasks.iter().filter(|task| task.role() == "cpu1").count() == 200, "{used}");
}

#[test]
fn work_without_devices_prefers_a_group_without_devices() {
    let nodes = [
        gpu_node("gpu", 8).resource("cpu", 8).label("ib", "a"),
        Node::new("cpu").resource("cpu", 16).label("ib", "b"),
    ];
    let fixture = Fixture::new(IB, nodes);
    fixture.submit([Gang::new("job").within("ib").role(cpu_role(8))]);
    assert_eq!(fixture.nodes("job"), ["cpu"]);
}

#[test]
fn subgroups_of_one_still_take_the_fewest_preferred_domains() {
    let node = |(name, ib, cpu): (&str, &str, u32)| {
        Node::new(name).resource("cpu", cpu).label("ib", ib).label("rack", "r")
    };
    let fixture = Fixture::new(RACKS, [("a", "a", 1), ("b", "b", 1), ("c", "c", 3)].map(node));
    fixture.submit([Gang::new("job")
        .prefer("rack")
        .role(cpu_role(1).replicas(3).subgroups(Subgroup::of(1).within("ib")))]);
    assert_eq!(fixture.nodes("job"), ["c"; 3]);
}

#[test]
fn more_than_a_thousand_subgroups_are_repaired_at_once() {
    let fixture = Fixture::new(RACKS, racks(1100, |_| vec![1; 3]));
    fixture.submit([
        Gang::new("job").role(cpu_role(1).replicas(2200).subgroups(Subgroup::of(2).within("rack")))
    ]);
    fixture.apply((0..1100).map(|rack| Change::remove_node(format!("{rack}-0"))));
    assert_eq!(fixture.nodes("job").len(), 2200);
}

#[test]
fn nodes_that_joined_during_a_pause_count_when_it_ends() {
    let fixture = Fixture::new("", [gpu_node("large", 8)]);
    fixture.apply([Change::pause(), Change::submit(gang("job", 1, 1))]);
    assert!(fixture.reason("job").contains("paused"));
    fixture.apply([Change::upsert_node(gpu_node("snug", 1)), Change::resume()]);
    assert_eq!(fixture.nodes("job"), ["snug"]);
}
