//! Runs each file in `cases/` and holds it to its `[expect]` tables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use posse::{EventKind, GangState, Name, Quantity, QueueResource, Total};
use posse_sim::{Report, Simulator};
use serde_json::Value;

#[test]
fn every_case_has_its_expected_outcome_with_any_number_of_threads() {
    let folders = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("cases")).unwrap();
    let paths: Vec<_> = folders
        .flat_map(|folder| std::fs::read_dir(folder.unwrap().path()).unwrap())
        .map(|file| file.unwrap().path())
        .collect();
    assert!(paths.len() >= 123);
    for path in paths {
        println!("{}", path.display());
        let text = std::fs::read_to_string(&path).unwrap();
        let scenario = &text[..text.find("\n[expect").unwrap() + 1];
        let whole: Value = toml::from_str(text.trim_start_matches('\u{feff}')).unwrap();
        let run = |threads| {
            let simulator = Simulator::new().threads(threads).forecast();
            simulator.scenario_from_toml(scenario).and_then(|scenario| simulator.run(&scenario))
        };
        match whole["expect"].get("error") {
            Some(words) => check_error(&run(1).unwrap_err().to_string(), words, &whole["expect"]["line"]),
            None => {
                let report = run(1).unwrap();
                assert_eq!(report.events, run(4).unwrap().events);
                check_report(&report, &whole);
            }
        }
    }
}

fn has_words(text: &str, words: &Value) -> bool {
    words.as_array().unwrap().iter().all(|word| text.contains(word.as_str().unwrap()))
}

fn check_error(error: &str, words: &Value, line: &Value) {
    let first_line = error.lines().next().unwrap();
    assert!(has_words(first_line, words), "{error}");
    assert!(first_line.starts_with(&format!("scenario:{}:", line.as_u64().unwrap_or(1))), "{error}");
}

fn check_report(report: &Report, case: &Value) {
    let entries = |value: &Value| value.as_object().cloned().unwrap_or_default();
    for (table, figure) in
        [("allocated", (|of| of.usage) as fn(&QueueResource) -> Total), ("deserved", |of| of.deserved)]
    {
        for (queue, amounts) in entries(&case["expect"][table]) {
            for (resource, amount) in entries(&amounts) {
                let found = figure(&report.queue(&queue).unwrap().resources[resource.as_str()]);
                let expected =
                    serde_json::from_value::<Quantity>(amount.clone()).map(|amount| amount.to_string());
                assert_eq!(
                    found.to_string(),
                    expected.unwrap_or_else(|_| amount.as_str().unwrap().to_owned()),
                    "{table} of {queue}"
                );
            }
        }
    }
    if let Some(expected) = case["expect"].get("evicted") {
        let mut lost: BTreeMap<&Name, usize> = BTreeMap::new();
        for event in &report.events {
            if let EventKind::Evicted { gang, tasks, .. } = &event.kind {
                *lost.entry(gang).or_default() += tasks.len();
            }
        }
        assert_eq!(serde_json::to_value(lost).unwrap(), *expected);
    }
    for (name, expected) in entries(&case["expect"]["gangs"]) {
        let gang = report.gang(&name).unwrap();
        let nodes: BTreeSet<&str> = gang.tasks.iter().map(|task| task.node().as_str()).collect();
        let started = gang.started.map(|time| time.as_millis() / 1000);
        let labels = || nodes.iter().map(|node| labels_of(case, node));
        for (key, value) in entries(&expected) {
            let holds = match key.as_str() {
                "state" if value == "waiting" => {
                    matches!(gang.state, GangState::Pending | GangState::Admitted)
                }
                "state" => value == gang.state.to_string(),
                "tasks" => value == gang.tasks.len(),
                "started" => started == value.as_u64(),
                "started_from" => started >= value.as_u64(),
                "started_by" => started.is_some() && started <= value.as_u64(),
                "expected_start" => {
                    let start = report.forecast.as_ref().unwrap().gang(&name).unwrap().start;
                    start.map(|time| time.as_millis() / 1000) == value.as_u64()
                }
                "restarted" => last_start(report, &name) == value.as_u64(),
                "nodes" => {
                    nodes == value.as_array().unwrap().iter().map(|node| node.as_str().unwrap()).collect()
                }
                "labels" => {
                    !nodes.is_empty()
                        && labels()
                            .all(|labels| entries(&value).iter().all(|(key, value)| labels[key] == *value))
                }
                "domains" => {
                    value["rack"]
                        == labels()
                            .map(|labels| format!("{}{}", labels["ib"], labels["rack"]))
                            .collect::<BTreeSet<_>>()
                            .len()
                }
                "reason" => has_words(&gang.reason.as_ref().unwrap().to_string(), &value),
                _ => panic!("unknown expectation {key} = {value}"),
            };
            assert!(holds, "{name}: expected {key} = {value}, got {gang:?}");
        }
    }
}

/// The second at which a gang last came up from no tasks.
fn last_start(report: &Report, name: &str) -> Option<u64> {
    let since = report.gang(name).unwrap().lost_runs.last().map_or(posse::Time::ZERO, |run| run.ended);
    let is_its = |kind: &EventKind| matches!(kind, EventKind::Placed { gang, .. } if gang == name);
    let placed = report.events.iter().find(|event| event.time >= since && is_its(&event.kind));
    placed.map(|event| event.time.as_millis() / 1000)
}

fn labels_of<'a>(case: &'a Value, node: &str) -> &'a Value {
    let tables = || case["nodes"].as_array().unwrap().iter();
    let base = Name::from(node.rsplit_once('-').map_or(node, |(base, _)| base));
    &tables()
        .find(|table| table["name"] == node)
        .or_else(|| tables().find(|table| table["name"] == base.as_str()))
        .unwrap()["labels"]
}
