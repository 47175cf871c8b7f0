//! Counts that belong to no node: those of `[resources]`, and those that a ledger keeps.

use std::time::Duration;

use posse::plugin::{Context, Ledger, NodeId, Plugin, Verdict};
use posse::{Cause, Change, Config, Gang, GangState, Node, Outcome, PlacedTask, TaskInfo};

use crate::support::{Fixture, gang, gangs_of, gpu_node, ib_cluster, plugin, workers};

const TWO_LICENCES: &str = "resources.matlab = 2\n";

/// Each task takes one GPU and one licence.
fn licensed(name: &str, replicas: u32) -> Gang {
    Gang::new(name).role(workers(replicas, 1).request("matlab", 1))
}

fn finish(fixture: &Fixture, gang: &str) {
    fixture.apply([Change::finish(gang, fixture.placement(gang))]);
}

#[test]
fn the_count_holds_over_all_nodes_pools_and_cordons() {
    for config in ["", "pools.fast.selector.ib = 'a'"] {
        let fixture =
            Fixture::new(&format!("{TWO_LICENCES}{config}"), ib_cluster("a", 1).chain(ib_cluster("b", 1)));
        fixture.submit([
            licensed("first", 1),
            licensed("second", 1),
            licensed("third", 1),
            gang("plain", 1, 1),
        ]);
        assert_eq!(fixture.running(), ["first", "second", "plain"], "{config}");
        assert_eq!(
            fixture.reason("third"),
            "needs 1 matlab, and running and admitted gangs leave the cluster 0"
        );
        let Outcome::Waits(reason) = fixture.explain("third").outcome else { panic!("it waits") };
        assert!(!reason.would_more_nodes_help());

        let node = fixture.nodes("first").remove(0);
        fixture.apply([Change::upsert_node(gpu_node(&node, 8).label("ib", &node[..1]).cordoned(true))]);
        assert_eq!(fixture.state("third"), GangState::Pending);
        finish(&fixture, "first");
        assert_eq!(fixture.running(), ["second", "third", "plain"]);
    }
}

#[test]
fn queues_have_quotas_of_it_and_a_node_that_lists_it_has_a_bound_of_its_own() {
    let config = "resources.matlab = 4\nqueues.a.capability.matlab = 1";
    let fixture = Fixture::new(config, [gpu_node("small", 8).resource("matlab", 2)]);
    fixture.submit([licensed("over", 2).queue("a"), licensed("three", 3), licensed("two", 2)]);
    assert_eq!(fixture.running(), ["two"]);
    assert_eq!(fixture.reason("over"), "needs 2 matlab, and the capability of queue a leaves 1");
    assert!(fixture.queue("a").warnings.is_empty());
}

#[test]
fn a_gang_that_needs_more_than_the_count_never_starts_until_a_reload_raises_it() {
    let fixture = Fixture::new(TWO_LICENCES, ib_cluster("a", 1));
    fixture.submit([licensed("one", 1), licensed("three", 3)]);
    assert_eq!(fixture.reason("three"), "it would never fit: it needs 3 matlab, and the cluster has 2");
    fixture.reload("resources.matlab = 4");
    assert_eq!(fixture.running(), ["one", "three"]);

    // A lower count stops nothing that runs.
    fixture.reload("resources.matlab = 1");
    fixture.submit([licensed("next", 1)]);
    finish(&fixture, "three");
    assert_eq!(fixture.running(), ["one"]);
    finish(&fixture, "one");
    assert_eq!(fixture.running(), ["next"]);
}

#[test]
fn a_count_that_a_reload_adds_reaches_the_nodes_that_are_there() {
    let fixture = Fixture::new("", ib_cluster("a", 1));
    fixture.submit([licensed("job", 1)]);
    assert!(fixture.reason("job").contains("never"));
    fixture.reload(TWO_LICENCES);
    assert_eq!(fixture.running(), ["job"]);
}

#[test]
fn only_its_holder_is_evicted_for_it_and_keeps_it_until_the_release() {
    let fixture = Fixture::new(TWO_LICENCES, ib_cluster("a", 1));
    fixture.submit([licensed("holder", 2)]);
    fixture.advance_to(1000);
    fixture.submit([gang("cheaper", 1, 1)]);
    let placement = fixture.placement("holder");
    fixture.advance_to(2000);
    fixture.submit([licensed("high", 1).priority(1), licensed("next", 1)]);
    assert_eq!(gangs_of(&fixture.explain("high").victims), ["holder", "holder"]);
    assert_eq!(fixture.running(), ["cheaper"]);
    fixture.apply([Change::release_evicted("holder", placement)]);
    assert_eq!(fixture.running(), ["cheaper", "high", "next"]);
}

#[test]
fn devices_cannot_be_a_cluster_resource() {
    let error = Config::from_toml("[resources]\ngpu = 8").unwrap_err().to_string();
    assert!(
        error.contains(":2:") && error.contains("resources.gpu") && error.contains("devices belong to nodes"),
        "{error}"
    );
}

#[test]
fn a_name_that_cannot_be_meant_as_a_cluster_resource_is_refused() {
    for (line, cause) in [
        ("cpu = 2", "belongs to nodes"),
        ("min_runtime = \"30m\"", "move it above"),
        ("\"h/gpu\" = 2", "in no pool"),
    ] {
        let error = Config::from_toml(&format!("pools.h.selector.model = \"h100\"\n[resources]\n{line}"))
            .unwrap_err();
        assert!(error.to_string().contains(":3:") && error.to_string().contains(cause), "{error}");
    }
}

/// Two licences, of which each task with the annotation `licence` takes one.
struct Licences(u32);

fn is_licensed(task: &TaskInfo) -> bool {
    task.gang().annotations().get("licence").is_some()
}

impl Ledger for Licences {
    fn add(&mut self, task: &PlacedTask, _: &Node) {
        self.0 += u32::from(is_licensed(task));
    }

    fn remove(&mut self, task: &PlacedTask, _: &Node) {
        self.0 -= u32::from(is_licensed(task));
    }

    fn check(&self, _: &Context<'_>, task: &TaskInfo, _: NodeId) -> Verdict {
        if is_licensed(task) && self.0 >= 2 {
            Verdict::NotNow(Cause::new("no licence"))
        } else {
            Verdict::Fits
        }
    }
}

#[test]
fn a_stream_of_small_gangs_does_not_starve_one_that_needs_the_whole_count() {
    let by_ledger: fn(&str, u32) -> Gang =
        |name, replicas| gang(name, replicas, 1).annotate("licence", "matlab");
    for (config, licensed) in [
        (TWO_LICENCES, licensed as fn(&str, u32) -> Gang),
        ("tiers = [{ plugins = ['licences'] }]", by_ledger),
    ] {
        let registry = plugin("licences", || Plugin::new().ledger(Licences(0)));
        let fixture = Fixture::with_plugins(config, registry, ib_cluster("a", 4));
        let lasting = |gang: Gang, minutes| gang.estimate(Duration::from_mins(minutes));
        fixture.submit([lasting(licensed("running", 1), 60), lasting(licensed("both", 2), 60)]);
        fixture.advance_to(20 * 60_000);
        assert_eq!(fixture.explain("both").expected_start.map(|time| time.as_millis()), Some(3_600_000));

        fixture.submit([lasting(licensed("long", 1), 50), lasting(gang("plain", 1, 1), 500)]);
        assert_eq!(fixture.reason("long"), "it fits, but the room is reserved for both", "{config}");
        fixture.submit([lasting(licensed("short", 1), 30)]);
        assert_eq!(fixture.running(), ["running", "plain", "short"], "{config}");
        finish(&fixture, "short");
        finish(&fixture, "running");
        assert_eq!(fixture.running(), ["both", "plain"], "{config}");
    }
}
