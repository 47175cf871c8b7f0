//! `defragment`, while the moved gangs take time to stop.

use std::time::Duration;

use posse::{Change, EvictionCause, GangState};

use crate::support::{Fixture, gang, gpu_node};

const CONFIG: &str = "actions = ['enqueue', 'allocate', 'defragment']\nreserve_after = 10";

/// Each of three nodes has a small gang, and `large` has just had one of them evicted. Returns that one.
fn moving() -> (Fixture, String) {
    let cluster = Fixture::new(CONFIG, []);
    for name in ["a", "b", "c"] {
        cluster.apply([Change::upsert_node(gpu_node(name, 8))]);
        cluster.submit([
            gang(&format!("small-{name}"), 1, 2).grace(Duration::from_secs(30)),
            gang(&format!("filler-{name}"), 1, 6),
        ]);
    }
    cluster.apply(["a", "b", "c"].map(|name| Change::cancel(format!("filler-{name}"))));
    cluster.submit([gang("large", 1, 8)]);
    cluster.advance_to(10_000);
    let gangs = cluster.0.snapshot().wait().unwrap().gangs;
    let moved: Vec<_> = gangs.iter().filter(|gang| !gang.draining.is_empty()).collect();
    assert_eq!((moved.len(), moved[0].evicted.as_ref().unwrap().cause), (1, EvictionCause::Move));
    (cluster, moved[0].name.to_string())
}

fn release(cluster: &Fixture, gang: &str) {
    let draining = cluster.0.status(gang).unwrap().draining;
    cluster.apply(draining.first().map(|task| Change::release_evicted(gang, task.placement())));
}

#[test]
fn the_room_of_both_gangs_is_kept_until_the_moved_one_has_stopped() {
    let (cluster, moved) = moving();
    cluster.submit((0..3).map(|index| gang(&format!("late-{index}"), 1, 6)));
    release(&cluster, &moved);
    assert_eq!(cluster.running(), ["small-a", "small-b", "small-c", "large", "late-0"]);
}

#[test]
fn a_moved_gang_runs_again_whatever_happens_half_way() {
    type Mishap = fn(&Fixture, &str) -> Change;
    let mishaps: [Mishap; 3] = [
        |_, _| Change::cancel("large"),
        |cluster, moved| Change::remove_node(cluster.0.status(moved).unwrap().draining[0].node()),
        |cluster, moved| Change::remove_node(cluster.0.status(moved).unwrap().promised[0].node()),
    ];
    for mishap in mishaps {
        let (cluster, moved) = moving();
        cluster.apply([mishap(&cluster, &moved)]);
        release(&cluster, &moved);
        assert_eq!(cluster.state(&moved), GangState::Running);
    }
}

#[test]
fn the_taker_starts_if_the_moved_gang_is_cancelled_half_way() {
    let (cluster, moved) = moving();
    cluster.apply([Change::cancel(&moved)]);
    cluster.submit([gang("late", 2, 6)]);
    assert_eq!([cluster.state("large"), cluster.state("late")], [GangState::Running; 2]);
}
