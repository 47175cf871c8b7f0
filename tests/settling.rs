//! With no new input, evictions stop.

use posse::EventKind;
use posse_sim::Simulator;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::support::seeded;

const DAY: u64 = 24 * 3600;
const QUEUES: [&str; 4] = ["a", "b", "c", "d"];

fn queue() -> impl Strategy<Value = Value> {
    let guarantee =
        select(vec![json!({}), json!({}), json!({ "gpu": 4 }), json!({ "gpu": 8 }), json!({ "cpu": 8 })]);
    (1..4_u32, guarantee, select(vec!["", "", "org"]), select(vec![0, 0, 0, 1])).prop_map(|(weight, guarantee, parent, priority)| {
        json!({ "weight": weight, "guarantee": guarantee, "lend": true, "parent": parent, "priority": priority })
    })
}

/// Nothing ever finishes, so that every eviction comes of the scheduler's own decisions.
fn gang() -> impl Strategy<Value = Value> {
    let size = (1..4_u32, 0..3_u32, 1..9_u32, select(vec![0, 1, 2, 4, 8]));
    let times = (0..60_u32, select(vec![0, 0, 10, 30, 300]), proptest::option::of(60..3000_u32));
    (select(QUEUES.to_vec()), 0..3_i32, size, times).prop_map(|(queue, priority, (min, extra, cpu, gpu), (at, grace, estimate))| {
        let role = json!({ "name": "main", "min": min, "replicas": min + extra, "requests": { "cpu": cpu, "gpu": gpu } });
        let mut gang = json!({ "queue": queue, "priority": priority, "at": at, "grace": grace, "roles": [role] });
        estimate.into_iter().for_each(|estimate| gang["estimate"] = estimate.into());
        gang
    })
}

fn scenario() -> impl Strategy<Value = String> {
    let gangs = proptest::collection::vec(gang(), 3..12);
    (proptest::array::uniform4(queue()), gangs, 1..4_u32, select(vec![0, 5])).prop_map(|(queues, mut gangs, nodes, min_runtime)| {
        gangs.iter_mut().enumerate().for_each(|(at, gang)| gang["name"] = format!("g{at}").into());
        let mut queues: Value = QUEUES.into_iter().zip(queues).collect();
        queues["org"] = json!({});
        let config = json!({ "queues": queues, "min_runtime": min_runtime, "reserve_after": "2m", "max_hold": "1h" });
        let nodes = json!([{ "name": "n", "count": nodes, "resources": { "cpu": 16, "gpu": 8 } }]);
        json!({ "until": 2 * DAY, "config": config, "nodes": nodes, "gangs": gangs }).to_string()
    })
}

#[test]
fn evictions_stop_with_no_new_input_whatever_the_grace() {
    let with_evictions = std::cell::Cell::new(0);
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    let mut runner = proptest::test_runner::TestRunner::new(seeded());
    let outcome = runner.run(&scenario(), |text| {
        std::fs::write(file.path(), text).unwrap();
        let simulator = Simulator::new().threads(1);
        let report = simulator.run(&simulator.scenario(file.path()).unwrap()).unwrap();
        let last = report.events.iter().rfind(|event| matches!(event.kind, EventKind::Evicted { .. }));
        with_evictions.update(|count| count + u32::from(last.is_some()));
        prop_assert!(last.is_none_or(|event| event.time.as_millis() < DAY * 1000), "{last:?}");
        prop_assert!(report.gangs.iter().all(|gang| gang.evictions as usize <= 2 * report.gangs.len()));
        Ok(())
    });
    outcome.unwrap();
    assert!(with_evictions.get() > runner.config().cases / 2, "too few scenarios evict: {with_evictions:?}");
}
