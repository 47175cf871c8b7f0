//! The handle: batches, tickets, the event stream, clocks and shutdown.

use std::sync::Arc;
use std::thread;

use posse::{Change, Error, EventKind, GangState, Node, Posse, ReleaseCause, Time};

use crate::support::{Fixture, filter, gang, gate, gpu_node, plugin};

#[test]
fn the_handle_and_what_it_returns_can_cross_threads() {
    fn crosses<T: Send + Sync + 'static>() {}
    fn is_sent<T: Send>() {}
    crosses::<(Posse, posse::Ticket, posse::Placement, posse::Events, posse::Error, posse::Builder, Change)>(
    );
    is_sent::<posse::Call<'_, ()>>();
}

#[test]
fn a_batch_applies_as_one_before_scheduling_goes_on() {
    let fixture = Fixture::new("", []);
    let (low, high) = (gang("low", 1, 8), gang("high", 1, 8).priority(1));
    fixture.apply([Change::upsert_node(gpu_node("n", 8)), Change::submit(low), Change::submit(high)]);
    assert_eq!((fixture.state("low"), fixture.state("high")), (GangState::Pending, GangState::Running));
}

#[test]
fn a_batch_with_one_bad_change_changes_nothing_and_names_the_field() {
    let fixture = Fixture::new("", [gpu_node("n", 8)]);
    fixture.submit([gang("old", 1, 1)]);
    let before = fixture.0.snapshot().wait().unwrap().next_event;
    for (bad, message) in [
        (
            Change::upsert_node(Node::new("m").resource("memory", "64GB")),
            "`m`: resources.memory: unknown unit `GB`",
        ),
        (Change::upsert_node(Node::new("m").taint("spot")), "`m`: taints[0]: a taint ends with its effect"),
        (Change::upsert_node(Node::new("m\n")), "`m `: name: a name cannot hold control characters"),
        (Change::submit(gang("g", 1, 1).within("ib")), "`g`: topology.required: unknown topology level `ib`"),
        (Change::submit(gang("g", 1_000_001, 1)), "`g`: roles[0].replicas: a gang has at most 1000000 tasks"),
        (Change::submit(gang("new", 2, 1)), "the name `new` is taken"),
        (Change::resize("old", "wroker", 2, 2), "`old`: role: unknown role `wroker`; did you mean `worker`?"),
        (Change::resize("old", "worker", 2, 3), "`old`: roles[0].min: `min` 3 is above `replicas` 2"),
        (Change::resize("ghost", "worker", 2, 2), "there is no gang `ghost`"),
        (Change::adopt("new", "worker-1", posse::Running::on("n")), "`new`: task: the gang has no task"),
        (Change::invalidate("taint"), "`taint`: unknown plugin `taint`; did you mean `taints`?"),
    ] {
        let error = fixture
            .0
            .apply([Change::remove_node("n"), Change::submit(gang("new", 1, 1)), bad])
            .wait()
            .unwrap_err();
        assert!(error.to_string().starts_with(message), "{error}");
        assert_eq!(fixture.0.snapshot().wait().unwrap().next_event, before);
    }
}

#[test]
fn repeating_a_call_is_harmless_and_a_reused_name_is_a_conflict() {
    let fixture = Fixture::new("", [gpu_node("n", 8)]);
    let batch = || {
        [
            Change::upsert_node(gpu_node("n", 8)),
            Change::submit(gang("job", 1, 1)),
            Change::resize("job", "worker", 2, 2),
        ]
    };
    fixture.apply(batch());
    let before = fixture.0.snapshot().wait().unwrap().next_event;
    fixture.apply(batch());
    assert_eq!(fixture.0.snapshot().wait().unwrap().next_event, before);

    fixture.apply([
        Change::cancel("job"),
        Change::cancel("job"),
        Change::cancel("unknown"),
        Change::submit(gang("job", 1, 1)),
    ]);
    assert_eq!(fixture.state("job"), GangState::Cancelled);
    assert!(
        matches!(fixture.0.submit(gang("job", 3, 1)).wait(), Err(Error::Conflict(name)) if name == "job")
    );
    fixture.apply([Change::forget("job"), Change::submit(gang("job", 3, 1))]);
    assert_eq!(fixture.nodes("job").len(), 3);
}

#[test]
fn ended_gangs_are_remembered_up_to_the_bound() {
    let fixture = Fixture::new("remember_ended = 2", []);
    fixture.apply(
        ["a", "b", "c"].into_iter().flat_map(|name| [Change::submit(gang(name, 1, 1)), Change::cancel(name)]),
    );
    assert!(matches!(fixture.0.status("a"), Err(Error::UnknownGang(_))));
    assert_eq!([fixture.state("b"), fixture.state("c")], [GangState::Cancelled; 2]);
}

#[test]
fn a_ticket_that_is_read_late_misses_no_placement_and_no_interruption() {
    let fixture = Fixture::new("", [gpu_node("a", 8), gpu_node("b", 8)]);
    let mut ticket = fixture.0.submit(gang("job", 1, 8)).wait().unwrap();
    fixture.apply([]);
    fixture.apply([Change::remove_node("a")]);
    let mut second_ticket = fixture.0.ticket("job").wait().unwrap();
    ticket.cancel().wait().unwrap();

    for (node, cause) in [("a", ReleaseCause::NodeLost), ("b", ReleaseCause::Cancelled)] {
        let placement = ticket.placed().wait().unwrap().unwrap();
        assert_eq!(
            (placement.tasks()[0].node().as_str(), placement.interrupted().wait().unwrap()),
            (node, cause)
        );
    }
    assert!(ticket.placed().wait().unwrap().is_none() && ticket.placed().wait().unwrap().is_none());
    assert_eq!(second_ticket.placed().wait().unwrap().unwrap().tasks()[0].node(), "b");
}

#[test]
fn a_slow_reader_is_told_that_it_lagged_and_resumes_from_a_snapshot() {
    let posse = Posse::builder().event_buffer(4).start().wait().unwrap();
    let (_, events) = posse.subscribe().wait().unwrap();
    (0..20).for_each(|index| posse.upsert_nodes([gpu_node(&index.to_string(), 1)]).wait().unwrap());

    let mut read: Vec<_> = events.collect();
    assert!(matches!(read.pop(), Some(Err(Error::Lagged))));
    assert_eq!(read.into_iter().map(|event| event.unwrap().number).collect::<Vec<_>>(), [0, 1, 2, 3, 4]);

    let (snapshot, mut events) = posse.subscribe().wait().unwrap();
    posse.apply([Change::remove_node("7")]).wait().unwrap();
    let event = events.recv().wait().unwrap();
    assert_eq!((snapshot.nodes.len(), snapshot.next_event, event.number), (20, 20, 20));
    assert!(matches!(event.kind, EventKind::NodeRemoved { node, .. } if node == "7"));
}

#[test]
fn shutdown_schedules_what_was_accepted_and_drops_every_plugin() {
    let alive = Arc::new(());
    let held = alive.clone();
    let registry = plugin("holds", move || {
        let held = held.clone();
        filter(move |_, _, _| drop(held.clone()))
    });
    let Fixture(posse) =
        Fixture::with_plugins("tiers = [{ plugins = ['holds'] }]", registry, [gpu_node("n", 4096)]);
    posse.submit(gang("first", 1, 1)).wait().unwrap().placed().wait().unwrap();
    let (_, events) = posse.subscribe().wait().unwrap();
    posse.apply((0..4000).map(|index| Change::submit(gang(&index.to_string(), 1, 1)))).wait().unwrap();

    posse.shutdown().wait().unwrap();

    assert_eq!(Arc::strong_count(&alive), 1);
    assert_eq!(
        events.filter(|event| matches!(event.as_ref().unwrap().kind, EventKind::Placed { .. })).count(),
        4000
    );
    assert!(matches!(posse.idle().wait(), Err(Error::Stopped)));
    posse.shutdown().wait().unwrap();
}

#[test]
fn dropping_the_last_handle_stops_the_runtime() {
    let posse = Posse::builder().start().wait().unwrap();
    let (_, mut events) = posse.subscribe().wait().unwrap();
    drop(posse);
    assert!(matches!(events.recv().wait(), Err(Error::Stopped)));
}

#[tokio::test(flavor = "multi_thread")]
async fn two_runtimes_share_a_process_and_stop_apart() {
    let (one, two) = (Posse::builder().start().await.unwrap(), Posse::builder().start().await.unwrap());
    for (posse, node) in [(&one, "a"), (&two, "b")] {
        posse.upsert_nodes([gpu_node(node, 8)]).await.unwrap();
    }
    one.shutdown().await.unwrap();
    let placement = two.submit(gang("job", 1, 8)).await.unwrap().placed().await.unwrap().unwrap();
    assert_eq!(placement.tasks()[0].node(), "b");
    // More blocking calls than tokio's budget allows a task between yields.
    (0..300).for_each(|_| assert_eq!(two.idle().wait().unwrap(), None));
}

#[test]
fn concurrent_hosts_never_get_the_same_device() {
    let posse = Posse::builder().start().wait().unwrap();
    posse.upsert_nodes([gpu_node("n", 3)]).wait().unwrap();
    let devices = [(); 3].map(std::sync::Mutex::new);
    thread::scope(|threads| {
        for host in 0..8 {
            let (posse, devices) = (&posse, &devices);
            threads.spawn(move || {
                for job in 0..50 {
                    let placement = posse
                        .submit(gang(&format!("{host}-{job}"), 1, 1))
                        .wait()
                        .unwrap()
                        .placed()
                        .wait()
                        .unwrap()
                        .unwrap();
                    let device = devices[usize::from(placement.tasks()[0].devices()[0])]
                        .try_lock()
                        .expect("nobody else has it");
                    thread::yield_now();
                    drop(device);
                    placement.finish().wait().unwrap();
                }
            });
        }
    });
    assert_eq!(
        posse
            .snapshot()
            .wait()
            .unwrap()
            .gangs
            .iter()
            .filter(|gang| gang.state == GangState::Finished)
            .count(),
        400
    );
}

#[test]
fn calls_push_back_when_the_runtime_is_behind_and_a_dropped_one_applies_whole_or_not_at_all() {
    let (gate, keeper) = gate();
    // A key function runs on the allocator's thread, so this holds up the whole runtime.
    let registry = plugin("slow", move || {
        let gate = gate.clone();
        filter(|_, _, _| {}).key(move |_, _| gate.pass())
    });
    let Fixture(posse) = Fixture::with_plugins("tiers = [{ plugins = ['slow'] }]", registry, []);
    posse.apply([Change::submit(gang("job", 1, 1))]).wait().unwrap();
    keeper.await_arrival();
    for batch in 0..3 {
        let mut call = posse.upsert_nodes((0..6000).map(|index| gpu_node(&format!("{batch}-{index}"), 1)));
        assert!(
            std::pin::Pin::new(&mut call)
                .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
                .is_pending()
        );
    }
    drop(keeper);
    // Two batches were let in before they were dropped. The third was still waiting for room.
    assert_eq!(posse.snapshot().wait().unwrap().nodes.len(), 12_000);
}

#[test]
fn only_a_manual_clock_can_be_advanced_and_never_backwards() {
    let fixture = Fixture::new("", []);
    fixture.advance_to(500);
    fixture.advance_to(100);
    assert_eq!(fixture.0.snapshot().wait().unwrap().time, Time::from_millis(500));
    let real = Posse::builder().start().wait().unwrap();
    assert!(matches!(real.apply([Change::advance_clock(Time::ZERO)]).wait(), Err(Error::Invalid { .. })));
}

#[test]
fn a_batch_cannot_pass_a_limit_on_its_way_to_a_legal_end() {
    let fixture = Fixture::new("", [gpu_node("n", 8)]);
    fixture.submit([gang("job", 1, 1)]);
    let far = Change::adopt("job", "worker-4000000000", posse::Running::on("n"));
    let batch = [Change::resize("job", "worker", u32::MAX, 0), far, Change::resize("job", "worker", 1, 1)];
    assert!(matches!(fixture.0.apply(batch).wait(), Err(Error::Invalid { position: 0, .. })));
}

#[test]
fn every_change_to_the_record_is_an_event() {
    let fixture = Fixture::new("remember_ended = 0", [gpu_node("n", 8)]);
    let (_, mut events) = fixture.0.subscribe().wait().unwrap();
    let foreign = || Change::upsert_foreign("daemon", posse::Needs::new(), posse::Running::on("n"));
    fixture.apply([foreign(), foreign(), Change::submit(gang("job", 1, 1))]);
    fixture.apply([
        Change::remove_node("n"),
        Change::cancel("job"),
        Change::remove_task("ghost", "late-news"),
    ]);
    let kinds = std::iter::from_fn(|| events.try_recv().unwrap())
        .map(|event| format!("{:?}", event.kind).split(' ').next().unwrap().to_owned());
    let expected = "ForeignAdded Submitted Placed Released ForeignRemoved NodeRemoved Ended Forgotten";
    assert_eq!(kinds.collect::<Vec<_>>().join(" "), expected);
}
