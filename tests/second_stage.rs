//! A second-stage filter is asked only about the nodes that the others leave.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use posse::Cause;
use posse::plugin::{Depends, Registry, Verdict};

use crate::support::{Fixture, brittle, filter, gang, gpu_node, plugin};

type Seen = Arc<Mutex<BTreeSet<String>>>;

/// `costly` refuses the nodes whose names start with "bad". `alone` wants a node to itself.
fn plugins(seen: &Seen) -> Registry {
    let seen = seen.clone();
    let costly = plugin("costly", move || {
        let seen = seen.clone();
        let judge = filter(move |cx, ask, verdicts| {
            for node in ask.nodes().iter() {
                let name = cx.cluster().node(node).name().to_string();
                if name.starts_with("bad") && ask.task().gang().priority() >= 0 {
                    verdicts.set(node, Verdict::Never(Cause::new("bad")));
                }
                seen.lock().unwrap().insert(name);
            }
        });
        judge.second_stage().key(|task, key| _ = key.add((task.gang().priority(), task.needs())))
    });
    let alone = plugin("alone", || {
        let judge = filter(|cx, ask, verdicts| {
            let used = ask.nodes().iter().filter(|node| !cx.cluster().tasks_on(*node).is_empty());
            used.for_each(|node| verdicts.set(node, Verdict::NotNow(Cause::new("in use"))));
        });
        judge.depends_on(Depends::NodeTasks)
    });
    costly.merge(alone)
}

const CONFIG: &str = "tiers = [{ plugins = ['priority', 'costly', 'alone'] }]";

#[test]
fn it_is_spared_the_nodes_that_are_refused_or_too_small() {
    let seen = Seen::default();
    let nodes = [
        gpu_node("tainted", 8).taint("x:NoSchedule"),
        gpu_node("small", 4),
        gpu_node("bad", 8),
        gpu_node("good", 8),
    ];
    let fixture = Fixture::with_plugins(CONFIG, plugins(&seen), nodes);
    fixture.submit([gang("job", 2, 8)]);
    assert_eq!(Vec::from_iter(seen.lock().unwrap().clone()), ["bad", "good"]);
    for cause in ["1 bad (costly)", "1 insufficient gpu", "1 untolerated taint x"] {
        assert!(fixture.reason("job").contains(cause), "{}", fixture.reason("job"));
    }
    fixture.apply([posse::Change::upsert_node(gpu_node("small", 8))]);
    assert_eq!(fixture.nodes("job"), ["good", "small"]);
}

#[test]
fn it_is_asked_about_a_node_before_victims_are_evicted_from_it() {
    let fixture = Fixture::with_plugins(CONFIG, plugins(&Seen::default()), [gpu_node("bad", 8)]);
    fixture.submit([brittle("cheap", 1, 1).priority(-2)]);
    fixture.apply([posse::Change::upsert_node(gpu_node("good", 8))]);
    fixture.submit([brittle("dear", 1, 1).priority(-1).evicts(false)]);
    fixture.advance_to(1000);
    fixture.submit([gang("high", 1, 1).priority(1)]);
    assert_eq!(
        (fixture.nodes("cheap"), fixture.nodes("high")),
        (vec!["bad".to_owned()], vec!["good".to_owned()])
    );
}
