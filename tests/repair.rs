//! Gangs that lose tasks.

use posse::{Change, EvictionCause, Time};

use crate::support::{Fixture, brittle, ib_cluster};

fn damaged(loss: impl Fn(&Fixture) -> Vec<Change>) -> Fixture {
    let fixture = Fixture::new("topology.levels = ['ib']", ib_cluster("a", 2));
    fixture.submit([brittle("job", 2, 8).within("ib")]);
    fixture.apply(ib_cluster("b", 2).map(Change::upsert_node));
    fixture.advance_to(1000);
    fixture.apply(loss(&fixture));
    fixture
}

fn lose_a_node(_: &Fixture) -> Vec<Change> {
    vec![Change::remove_node("a-1")]
}

#[test]
fn a_gang_that_cannot_be_repaired_in_its_domain_moves_whole() {
    let fail_a_task = |fixture: &Fixture| {
        let cordons = ib_cluster("a", 2).map(|node| Change::upsert_node(node.cordoned(true)));
        cordons.chain([Change::fail_task("job", fixture.placement("job"), "worker-1")]).collect()
    };
    for fixture in [damaged(lose_a_node), damaged(fail_a_task)] {
        assert_eq!(fixture.0.status("job").unwrap().repair_by, Some(Time::from_millis(61_000)));
        fixture.advance_to(60_999);
        assert_eq!(fixture.nodes("job"), ["a-0"]);
        fixture.advance_to(61_000);
        let status = fixture.0.status("job").unwrap();
        assert_eq!((status.evicted.unwrap().cause, status.repair_by), (EvictionCause::RepairTimeout, None));
        assert_eq!(fixture.nodes("job"), ["b-0", "b-1"]);
    }
}

#[test]
fn a_repair_at_the_last_instant_is_in_time() {
    let fixture = damaged(lose_a_node);
    fixture.apply(
        ib_cluster("a", 2).map(Change::upsert_node).chain([Change::advance_clock(Time::from_millis(61_000))]),
    );
    assert_eq!(
        (fixture.nodes("job"), fixture.0.status("job").unwrap().evicted),
        (vec!["a-0".into(), "a-1".into()], None)
    );
}

#[test]
fn only_a_loss_starts_the_time_and_a_lower_minimum_stops_it() {
    let raised = damaged(|_| vec![Change::resize("job", "worker", 3, 3)]);
    let lowered = damaged(lose_a_node);
    lowered.apply([Change::resize("job", "worker", 2, 1)]);
    for (fixture, tasks) in [(raised, 2), (lowered, 1)] {
        fixture.advance_to(1_000_000);
        let status = fixture.0.status("job").unwrap();
        assert_eq!((status.tasks.len(), status.evicted), (tasks, None));
    }
}

#[test]
fn a_pause_puts_the_timeout_off() {
    let fixture = damaged(|_| vec![Change::remove_node("a-1"), Change::pause()]);
    fixture.advance_to(100_000);
    assert_eq!((fixture.nodes("job").len(), fixture.0.idle().wait().unwrap()), (1, None));
    fixture.apply([Change::resume()]);
    assert_eq!(fixture.nodes("job"), ["b-0", "b-1"]);
}

#[test]
fn a_host_can_start_and_stop_the_time_for_a_repair() {
    for (last_word, expected) in [(Change::expect_repair("job"), 0), (Change::waive_repair("job"), 1)] {
        let fixture = Fixture::new("", ib_cluster("a", 1));
        fixture.apply([
            Change::submit(brittle("job", 2, 8)),
            Change::adopt("job", "worker-0", posse::Running::on("a-0")),
            Change::expect_repair("job"),
        ]);
        fixture.advance_to(59_000);
        fixture.apply([last_word]);
        fixture.advance_to(60_000);
        assert_eq!(fixture.nodes("job").len(), expected);
    }
}
