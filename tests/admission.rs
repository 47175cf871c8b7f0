//! The `enqueue` action, and gangs that are admitted before they have tasks.

use posse::GangState::{Admitted, Pending, Running};
use posse::{Change, EventKind, Gang, Needs, Task};

use crate::support::{Fixture, gang, gpu_node};

fn stating(name: &str, gpus: u32) -> Gang {
    Gang::new(name).admit_on("gpu", gpus)
}

fn pod(gang: &str, gpus: u32) -> Change {
    Change::add_task(gang, "worker", Task::new("pod").needs(Needs::new().request("gpu", gpus)))
}

#[test]
fn a_waiting_gang_is_admitted_for_as_long_as_its_minimum_fits_the_limits() {
    let fixture = Fixture::new("queues.default.capability.gpu = 10", [gpu_node("a", 6), gpu_node("b", 6)]);
    fixture.submit([gang("wide", 1, 7)]);
    assert_eq!(fixture.state("wide"), Admitted);
    fixture.submit([gang("small", 1, 4)]);
    assert_eq!((fixture.state("wide"), fixture.state("small")), (Pending, Running));
    fixture.apply([Change::cancel("small")]);
    assert_eq!(fixture.state("wide"), Admitted);
    fixture.reload("actions = ['allocate']");
    assert_eq!(fixture.state("wide"), Pending);
}

#[test]
fn stated_resources_are_held_until_the_tasks_have_had_their_turn() {
    let fixture = Fixture::new("", [gpu_node("n", 8)]);
    fixture.submit([stating("first", 6), stating("second", 6), gang("ready", 1, 4).priority(-1)]);
    assert_eq!(["first", "second", "ready"].map(|gang| fixture.state(gang)), [Admitted, Pending, Pending]);
    assert_eq!(fixture.reason("second"), "needs 6 gpu, and running and admitted gangs leave the cluster 2");
    assert_eq!(fixture.queue("default").resources["gpu"].held.to_string(), "6");
    fixture.apply([Change::submit(gang("urgent", 1, 4).priority(9)), pod("first", 6)]);
    assert_eq!(fixture.running(), ["first"]);
    fixture.apply([Change::cancel("urgent"), Change::cancel("first")]);
    assert_eq!(fixture.state("second"), Admitted);
}

#[test]
fn what_a_gang_stated_and_does_not_use_goes_to_the_next() {
    for (case, first_pod) in [("it needs less", 2), ("no node can hold it", 5)] {
        let fixture = Fixture::new("", [gpu_node("a", 4), gpu_node("b", 4)]);
        fixture.submit([stating("first", 6), stating("second", 6)]);
        fixture.apply([pod("first", first_pod)]);
        assert_eq!(fixture.state("second"), Admitted, "{case}");
    }
}

#[test]
fn quota_is_held_once_and_for_a_bounded_time() {
    let fixture = Fixture::new("admission_hold = '1m'\nqueues.default.max_running = 1", [gpu_node("n", 8)]);
    fixture.submit([stating("idle", 1), gang("ready", 1, 1)]);
    let (_, mut events) = fixture.0.subscribe().wait().unwrap();
    fixture.advance_to(59_999);
    assert_eq!((fixture.state("idle"), fixture.state("ready")), (Admitted, Pending));
    fixture.advance_to(60_000);
    assert_eq!((fixture.state("idle"), fixture.state("ready")), (Pending, Running));
    assert!(
        matches!(events.recv().wait().unwrap().kind, EventKind::HoldLapsed { gang, .. } if gang == "idle")
    );
    assert!(fixture.0.ticket("idle").wait().unwrap().admitted().wait().unwrap());
    fixture.apply([Change::cancel("ready"), Change::submit(gang("next", 1, 1))]);
    assert_eq!((fixture.running(), fixture.0.idle().wait().unwrap()), (vec!["next".to_owned()], None));
}

#[test]
fn admission_takes_turns_between_queues() {
    let fixture = Fixture::new("queues = { a = {}, b = {} }", [gpu_node("n", 8)]);
    fixture
        .submit([("a1", "a"), ("a2", "a"), ("b1", "b")].map(|(name, queue)| stating(name, 4).queue(queue)));
    assert_eq!(["a1", "a2", "b1"].map(|gang| fixture.state(gang)), [Admitted, Pending, Admitted]);
}

#[test]
fn a_ticket_waits_for_admission_with_or_without_the_enqueue_action() {
    let fixture = Fixture::new("", [gpu_node("n", 8)]);
    let [mut fits, mut too_large] = [("fits", 8), ("too-large", 9)]
        .map(|(name, gpus)| fixture.0.submit(stating(name, gpus)).wait().unwrap());
    assert!(fits.admitted().wait().unwrap());
    fixture.apply([pod("fits", 8), Change::cancel("too-large")]);
    assert!(fits.placed().wait().unwrap().is_some() && !too_large.admitted().wait().unwrap());
    fixture.reload("actions = ['allocate']");
    assert!(fixture.0.submit(stating("huge", 99)).wait().unwrap().admitted().wait().unwrap());
}
