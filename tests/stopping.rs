//! Tasks that the host stops keep their room until they are released, or until their grace ends.

use std::time::Duration;

use posse::{Change, Gang, GangState, Needs, ReleaseCause, Role, Running, Task};

use crate::support::{Fixture, gang, gangs_of, gpu_node};

const GRACE: u64 = 30_000;

/// `old` has all eight GPUs, and `next` waits for four.
fn full(config: &str, old: Gang) -> Fixture {
    let fixture = Fixture::new(config, [gpu_node("n", 8)]);
    fixture.submit([old]);
    fixture.submit([gang("next", 1, 4)]);
    assert_eq!(fixture.running(), ["old"]);
    fixture
}

fn named() -> Gang {
    let task = |name: &str| Task::new(name).needs(Needs::new().request("gpu", 4));
    Gang::new("old").role(Role::of_tasks("worker", [task("a"), task("b")]).min(1))
}

fn stops() -> [(Gang, Change); 4] {
    [
        (gang("old", 2, 4), Change::stop("old")),
        (gang("old", 2, 4), Change::stop_and_forget("old")),
        (gang("old", 2, 4), Change::stop_replicas("old", "worker", 1, 1)),
        (named(), Change::stop_task("old", "b")),
    ]
}

#[test]
fn stopped_tasks_keep_their_room_until_a_release_or_the_end_of_the_grace() {
    for (config, is_released) in
        [("", true), ("", false), ("remember_ended = 0", true), ("remember_ended = 0", false)]
    {
        for (old, stop) in stops() {
            let fixture = full(config, old);
            let placement = fixture.placement("old");
            fixture.apply([stop.clone()]);
            fixture.advance_to(GRACE - 1);
            fixture.apply([stop.clone()]);
            assert!(fixture.nodes("next").is_empty(), "{stop:?}");
            match is_released {
                true => fixture.apply([Change::release_evicted("old", placement)]),
                false => fixture.advance_to(GRACE),
            }
            assert_eq!(fixture.nodes("next"), ["n"], "{stop:?}");
            assert_eq!(fixture.0.idle().wait().unwrap(), None);
        }
    }
}

#[test]
fn the_other_changes_free_room_at_once_even_after_a_stop() {
    for (old, changes) in [
        (gang("old", 2, 4), vec![Change::cancel("old")]),
        (gang("old", 2, 4), vec![Change::forget("old")]),
        (gang("old", 2, 4), vec![Change::resize("old", "worker", 1, 1)]),
        (named(), vec![Change::remove_task("old", "b")]),
        (gang("old", 2, 4), vec![Change::stop("old"), Change::cancel("old")]),
        (gang("old", 2, 4), vec![Change::stop("old"), Change::forget("old")]),
        (gang("old", 2, 4).grace(Duration::ZERO), vec![Change::stop("old")]),
    ] {
        let fixture = full("", old);
        fixture.apply(changes.clone());
        assert_eq!(fixture.nodes("next"), ["n"], "{changes:?}");
    }
}

#[test]
fn a_placement_hears_that_it_has_to_stop() {
    let fixture = full("", gang("old", 2, 4));
    let mut ticket = fixture.0.ticket("old").wait().unwrap();
    let placement = ticket.placed().wait().unwrap().unwrap();
    ticket.stop().wait().unwrap();
    assert_eq!(placement.interrupted().wait().unwrap(), ReleaseCause::Cancelled);
    assert_eq!(gangs_of(&placement.evicted().wait().unwrap()), ["old", "old"]);
    let status = fixture.0.status("old").unwrap();
    assert_eq!((status.state, status.tasks.len(), status.draining.len()), (GangState::Cancelled, 0, 2));
    // The next gang's promise of that room counts as usage too.
    fixture.apply([Change::cancel("next")]);
    assert_eq!(fixture.queue("default").resources["gpu"].usage.to_string(), "0");
}

#[test]
fn a_gang_that_ends_with_its_last_task_does_not_free_those_that_it_shed() {
    let fixture = full("", gang("old", 2, 4));
    let placement = fixture.placement("old");
    fixture.apply([Change::cancel("next"), Change::stop_replicas("old", "worker", 1, 1)]);
    fixture.apply([Change::finish_task("old", placement, "worker-0"), Change::submit(gang("whole", 1, 8))]);
    assert_eq!((fixture.state("old"), fixture.running().len()), (GangState::Finished, 0));
    fixture.advance_to(GRACE);
    assert_eq!(fixture.running(), ["whole"]);
}

#[test]
fn a_forgotten_gang_drains_beside_a_new_one_of_its_name_until_its_node_goes() {
    let fixture = full("", gang("old", 2, 4));
    fixture.apply([Change::stop_and_forget("old"), Change::upsert_node(gpu_node("m", 5))]);
    fixture.submit([gang("old", 1, 1)]);
    assert_eq!(gangs_of(&fixture.0.snapshot().wait().unwrap().forgotten), ["old", "old"]);
    fixture.apply([Change::remove_node("n")]);
    assert!(fixture.0.snapshot().wait().unwrap().forgotten.is_empty());
    assert_eq!((fixture.nodes("old"), fixture.0.idle().wait().unwrap()), (vec!["m".to_owned()], None));
}

#[test]
fn evicted_tasks_are_freed_by_their_grace_only_if_their_gang_says_so() {
    for is_freed in [false, true] {
        let fixture = full("", gang("old", 2, 4).freed_after_grace(is_freed));
        fixture.advance_to(1);
        fixture.submit([gang("high", 1, 8).priority(1)]);
        fixture.advance_to(GRACE);
        assert!(fixture.running().is_empty());
        fixture.advance_to(GRACE + 1);
        assert_eq!(fixture.state("high") == GangState::Running, is_freed);
    }
}

#[test]
fn a_stopped_task_is_adopted_after_a_restart() {
    let fixture = Fixture::new("", [gpu_node("n", 8)]);
    let adopt = |node: &str| Change::adopt("old", "worker-5", Running::on(node).stopped());
    fixture.apply([Change::adopt_ended(gang("old", 1, 8), GangState::Cancelled), adopt("n"), adopt("n")]);
    fixture.apply([adopt("gone")]);
    fixture.submit([gang("next", 1, 1)]);
    assert_eq!((fixture.0.status("old").unwrap().draining.len(), fixture.running().len()), (1, 0));
    fixture.advance_to(GRACE);
    assert_eq!(fixture.running(), ["next"]);
}

#[test]
fn a_task_that_only_has_a_gangs_name_is_no_part_of_it() {
    let fixture = Fixture::new("topology.levels = ['ib']", [gpu_node("n", 8)]);
    fixture.submit([gang("job", 1, 1).role(posse::Role::new("second").request("gpu", 1))]);
    fixture.apply([Change::stop_and_forget("job"), Change::submit(gang("job", 1, 6))]);
    fixture.apply([Change::upsert_node(gpu_node("n", 8).label("ib", "other"))]);
    assert_eq!(fixture.nodes("job"), ["n"]);
    assert_eq!(fixture.0.snapshot().wait().unwrap().forgotten.len(), 2);
}
