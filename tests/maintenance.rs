//! Maintenance windows through the handle. The cases in `cases/plan` have the rule itself.

use std::time::Duration;

use posse::{Change, GangState, Serviced, Time, Window};

use crate::support::{Fixture, gang, ib_cluster};

fn window(nodes: Serviced, from: u64, until: u64) -> Window {
    Window::new(nodes, Time::from_millis(from * 1000), Time::from_millis(until * 1000))
}

#[test]
fn a_window_by_labels_holds_for_a_node_that_joins_later_until_it_is_cancelled() {
    let cluster = Fixture::new("", []);
    let rack = window(Serviced::labels([("ib", "a")]), 100, 200);
    cluster.apply([Change::maintain(rack.clone())]);
    cluster.apply(ib_cluster("a", 1).map(Change::upsert_node));
    cluster.submit([gang("long", 1, 8).estimate(Duration::from_secs(101))]);
    assert!(cluster.reason("long").contains("maintenance"), "{}", cluster.reason("long"));
    assert_eq!(cluster.0.maintenance().wait().unwrap()[0].window, rack);
    cluster.apply([Change::cancel_maintenance(rack.nodes)]);
    assert_eq!(
        (cluster.state("long"), cluster.0.maintenance().wait().unwrap()),
        (GangState::Running, vec![])
    );
}

#[test]
fn a_window_evicts_nobody_and_its_end_starts_those_that_wait() {
    let cluster = Fixture::new("", ib_cluster("a", 1));
    cluster.submit([gang("runs", 1, 4)]);
    cluster.apply([Change::maintain(window(Serviced::node("a-0"), 0, 60))]);
    cluster.submit([gang("waits", 1, 4)]);
    assert_eq!(cluster.reason("waits"), "0/1 nodes fit worker: 1 in maintenance");
    assert_eq!(cluster.0.idle().wait().unwrap(), Some(Time::from_millis(60_000)));
    cluster.advance_to(60_000);
    assert_eq!(cluster.running(), ["runs", "waits"]);
}

#[test]
fn a_window_that_ends_before_it_begins_is_refused() {
    let refused = Fixture::new("", []).0.apply([Change::maintain(window(Serviced::node("n"), 9, 9))]).wait();
    assert!(refused.unwrap_err().to_string().contains("until: it has to be after `from`"));
}

#[test]
fn nobody_is_evicted_for_a_taker_that_the_grace_would_push_into_a_window() {
    for (begins, is_evicted) in [(160, false), (161, true)] {
        let cluster = Fixture::new("", ib_cluster("a", 1));
        cluster.submit([gang("low", 1, 8).grace(Duration::from_secs(60))]);
        cluster.apply([Change::maintain(window(Serviced::node("a-0"), begins, 900))]);
        cluster.advance_to(1000);
        cluster.submit([gang("high", 1, 8).priority(1).estimate(Duration::from_secs(100))]);
        assert_eq!(cluster.running().is_empty(), is_evicted, "from {begins}");
    }
}

#[test]
fn no_gang_is_moved_to_a_node_that_goes_down_sooner_than_its_own() {
    for (own_begins, is_moved) in [(501, false), (500, true)] {
        let cluster =
            Fixture::new("actions = ['allocate', 'defragment']\nreserve_after = 10", ib_cluster("a", 1));
        cluster.submit([gang("movable", 1, 2).grace(Duration::ZERO), gang("filler", 1, 6)]);
        cluster.apply(ib_cluster("b", 1).map(Change::upsert_node));
        cluster.submit([gang("pinned", 1, 2).preemptible(false)]);
        let windows =
            [("a-0", own_begins), ("b-0", 500)].map(|(node, from)| window(Serviced::node(node), from, 900));
        cluster.apply(windows.map(Change::maintain).into_iter().chain([Change::cancel("filler")]));
        cluster.submit([gang("large", 1, 8).estimate(Duration::from_secs(100))]);
        cluster.advance_to(10_000);
        assert_eq!(cluster.state("large") == GangState::Running, is_moved, "from {own_begins}");
    }
}

#[test]
fn a_window_names_the_gangs_that_would_run_into_it() {
    let cluster = Fixture::new("", ib_cluster("a", 2));
    let lasting = |name, seconds| gang(name, 1, 1).estimate(Duration::from_secs(seconds));
    cluster.submit([
        lasting("overdue", 5),
        lasting("in-time", 100),
        lasting("long", 101),
        gang("open", 1, 1),
    ]);
    cluster.advance_to(10_000);
    cluster.apply([Change::maintain(window(Serviced::labels([("ib", "a")]), 100, 200))]);
    let status = cluster.0.maintenance().wait().unwrap().remove(0);
    assert_eq!(status.nodes, 2);
    assert_eq!(status.gangs, ["long", "open", "overdue"]);
}
