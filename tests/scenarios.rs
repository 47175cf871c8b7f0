//! The simulator: the order of an instant, events, and bad scenarios.

use posse_sim::{Report, Simulator};
use serde_json::json;

const NODE: &str = "nodes = [{ name = 'n', count = 2, resources = { cpu = 4 } }]\n";
const ROLES: &str = "roles = [{ name = 'main', replicas = 2, requests = { cpu = 4 } }]";

fn run(text: &str) -> Report {
    let simulator = Simulator::new();
    simulator.run(&simulator.scenario_from_toml(text).unwrap()).unwrap()
}

/// Each event as `time type gang tasks`.
fn log(report: &Report) -> Vec<String> {
    let line = |event: &serde_json::Value| {
        let kind = event.get("cause").unwrap_or(&event["type"]).as_str().unwrap().to_owned();
        format!(
            "{} {kind} {} {}",
            event["t"],
            event["gang"].as_str().unwrap(),
            event["tasks"].as_array().unwrap().len()
        )
    };
    serde_json::to_value(report).unwrap()["events"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn an_estimate_that_has_run_out_by_the_end_gives_no_expected_start() {
    let expected_start = |until: u32| {
        let gangs = format!("{{ name = 'a', estimate = 60, {ROLES} }}, {{ name = 'b', at = 1, {ROLES} }}");
        let simulator = Simulator::new();
        let scenario = simulator.scenario_from_toml(&format!("until = {until}\n{NODE}gangs = [{gangs}]"));
        let explanation = simulator.explain(&scenario.unwrap(), "b").unwrap().explanation.unwrap();
        explanation.expected_start.map(|time| time.as_millis())
    };
    assert_eq!([59, 61].map(expected_start), [Some(60_000), None]);
}

#[test]
fn a_run_ends_with_its_last_release_whoever_gets_the_promised_room() {
    let gang = |name: &str, at: u32| {
        format!("{{ name = '{name}', at = {at}, priority = {at}, grace = 30, {ROLES} }}")
    };
    let end = |gangs: &[String]| run(&format!("{NODE}gangs = [{}]", gangs.join(", "))).end.as_millis();
    let gangs = [gang("low", 0), gang("mid", 10), gang("top", 20)];
    assert_eq!((end(&gangs[..2]), end(&gangs)), (40_000, 40_000));
}

#[test]
fn a_reasons_times_are_seconds_like_the_rest() {
    let gangs = format!(
        "{{ name = 'low', grace = 30, {ROLES} }}, {{ name = 'high', at = 10, priority = 1, {ROLES} }}"
    );
    let report = serde_json::to_value(run(&format!("until = 20\n{NODE}gangs = [{gangs}]"))).unwrap();
    assert_eq!(
        report["gangs"]["high"]["reason_detail"],
        json!({"code": "awaiting-victims", "tasks": 2, "until": 100})
    );
}

#[test]
fn a_duration_starts_over_after_the_loss_of_all_tasks_but_not_of_some() {
    let events = |lost: &str| {
        format!(
            "events = [{lost}]\nnodes = [{{ name = 'n', count = 4, resources = {{ cpu = 4 }} }}]\n[[gangs]]\nname = 'job'\nduration = 10\n{ROLES}"
        )
    };
    let lose = |node| format!("{{ at = 2.5, action = 'remove-node', node = '{node}' }},");
    assert_eq!(
        log(&run(&events(&lose("n-0")))),
        ["0 placed job 2", "2.5 node-lost job 1", "2.5 placed job 1", "10 finished job 2"]
    );
    assert_eq!(log(&run(&events(&(lose("n-0") + &lose("n-1"))))).last().unwrap(), "12.5 finished job 2");
}

#[test]
fn events_for_what_has_not_come_or_has_gone_follow_the_contract() {
    let report = run(&format!(
        "until = 30
        nodes = [{{ name = 'n', count = 2, at = 5, resources = {{ cpu = 4 }} }}]
        gangs = [{{ name = 'job', count = 3.0, at = 10, {ROLES} }}, {{ name = 'late', at = 31, {ROLES} }}]
        events = [
          {{ at = 1, action = 'cordon', node = 'n-0' }},
          {{ at = 1, action = 'cancel', gang = 'job-0' }},
          {{ at = 2, action = 'resize', gang = 'job-1', role = 'main', replicas = 1 }},
          {{ at = 20, action = 'cancel', gang = 'job-1' }},
          {{ at = 20, action = 'resize', gang = 'job-1', role = 'main', replicas = 2 }},
          {{ at = 25, action = 'resize', gang = 'job-2', role = 'main', replicas = 1 }},
        ]"
    ));
    assert_eq!(
        log(&report),
        ["10 placed job-1 1", "20 cancelled job-1 1", "20 placed job-2 2", "25 resized job-2 1"]
    );
    let output = serde_json::to_value(&report).unwrap();
    assert_eq!(
        (&output["gangs"]["job-0"]["state"], output["gangs"].get("late")),
        (&json!("cancelled"), None)
    );
    // 4, 8 and 4 of 8 cpu, for 10, 5 and 5 seconds.
    assert_eq!(
        output["summary"]["usage"][0],
        json!({
            "resource": "cpu", "capacity": "8", "allocated": "4", "utilisation": 0.625,
            "lost": 0.0, "lost_hours": 0.0, "occupancy": 0.625
        })
    );
    assert_eq!(
        output["summary"]["waits"],
        json!({ "gangs": 2, "mean": 5, "p50": 0, "p90": 10, "p99": 10, "max": 10 })
    );
}

#[test]
fn affinity_expressions_and_unquoted_labels_work() {
    let report = run("nodes = [{ name = 'old', labels = { gen = 2 } }, { name = 'new', labels = { gen = 4 } }]
        [[gangs]]
        name = 'job'
        roles = [{ name = 'main', selector = { gen = [2, 4] }, affinity = [[{ key = 'gen', operator = 'Gt', values = [3] }]] }]");
    assert_eq!(report.gang("job").unwrap().tasks[0].node(), "new");
}

#[test]
fn a_bad_scenario_is_refused_before_anything_runs() {
    let gang = |keys: &str| format!("gangs = [{{ name = 'job', {keys} }}]");
    let event = |keys: &str| format!("events = [{{ at = 1, {keys} }}]\n{}", gang(ROLES));
    for (text, expected) in [
        (gang(&format!("duration = 0, {ROLES}")), "gangs[0].duration = 0: a duration is above 0"),
        (gang("roles = []"), "gangs[0].roles: a gang has at least one role"),
        (
            gang("roles = [{ name = 'a' }, { name = 'a' }]"),
            "gangs[0].roles[1].name = 'a': the role name `a` is repeated",
        ),
        (gang("roles = [{ name = 'a', min = 2 }]"), "min = 2: `min` 2 is above `replicas` 1"),
        (
            gang("roles = [{ name = 'a', replicas = 3, subgroup = { size = 2 } }]"),
            "replicas = 3: 3 is not a multiple of the subgroup size 2",
        ),
        (
            gang("roles = [{ name = 'a', subgroup = { size = 0 } }]"),
            "subgroup.size = 0: a subgroup has at least 1 task",
        ),
        (
            gang("roles = [{ name = 'a', tolerations = ['a:noschedule'] }]"),
            "tolerations[0] = 'a:noschedule': unknown taint effect `noschedule`; did you mean `NoSchedule`?",
        ),
        (
            gang("roles = [{ name = 'a', selector = { cuda = 12.10 } }]"),
            "selector.cuda = 12.10: expected text in quotes",
        ),
        (gang("roles = [{ name = 'a', requests = { gpu = 1, 'nvidia.com/gpu' = 1 } }]"), "not both"),
        (
            gang("roles = [{ name = 'a', affinity = [[{ key = 'k', operator = 'Lt' }]] }]"),
            "the operator Lt on `k` takes one whole number",
        ),
        (
            gang(&format!("count = 10000001, {ROLES}")),
            "count = 10000001: a scenario has at most 10000000 gangs",
        ),
        (
            event("action = 'cordon', node = 'n-2'"),
            "events[0].node = 'n-2': unknown node `n-2`; did you mean `n-0`?",
        ),
        (event("action = 'cordon'"), "events[0]: the key `node` is missing"),
        (
            event("action = 'cordon', gang = 'job'"),
            "gang = 'job': unknown key `gang`; the choices are `node`",
        ),
        (event("action = 'cancle', gang = 'job'"), "did you mean `cancel`?"),
        (
            event("action = 'resize', gang = 'job', role = 'mian', replicas = 1"),
            "unknown role `mian`; did you mean `main`?",
        ),
        (
            event("action = 'resize', gang = 'job', role = 'main', replicas = 1, min = 2"),
            "events[0].min = 2: `min` 2 is above `replicas` 1",
        ),
        (format!("until = {}", "[".repeat(10_000)), "scenario:2:"),
    ] {
        let error = Simulator::new().scenario_from_toml(&format!("{NODE}{text}")).unwrap_err().to_string();
        assert!(error.starts_with("scenario:2:") && error.contains(expected), "{error}");
    }
}

#[test]
fn json_errors_name_the_line_too() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("scenario.JSON");
    for (text, expected) in [
        (
            "\u{feff}{\r\n\"nodes\": [{\"name\": \"n\",\r\n  \"cuont\": 2}]}",
            ":3:3: nodes[0].cuont = 2: unknown key `cuont`; did you mean `count`?",
        ),
        ("{\"until\": 1,\n\"until\": 2}", ":2:1: the key `until` is repeated"),
        (&"[".repeat(10_000), "nesting depth"),
        (
            "{/* a */ config: {}, // b\n'nodes': [{name: 'm', labels: {}},\n{name: 'n\\u0041', count: -1,}]}",
            ":3:19: nodes[1].count = -1: expected a whole number",
        ),
        (
            "{\"gangs\": [{\"name\": \"g\", \"roles\": [{\"name\": \"a\",\n\"name\": \"b\"}]}]}",
            ":2:1: the key `name` is repeated",
        ),
        ("\n{\"until\": 1e999}", ":2:11: the number 1e999 is out of range"),
        ("// nothing", "the file holds no JSON value"),
    ] {
        std::fs::write(&path, text).unwrap();
        let error = Simulator::new().scenario(&path).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn toml_has_a_lower_limit_of_size_than_json() {
    let padding = " ".repeat(24 << 20);
    let error = Simulator::new().scenario_from_toml(&format!("until = 1{padding}")).unwrap_err().to_string();
    assert!(error.starts_with("scenario:1:25165825: the file is above the limit of 24 MiB for TOML"));
    assert!(Simulator::new().scenario_from_json(&format!("{{\"until\": 1}}{padding}")).is_ok());
}

#[test]
fn a_round_that_stops_at_its_bound_does_not_race_the_filters() {
    let text = "nodes = [{ name = 'n', resources = { cpu = 3000 }, labels = { a = 'b' } }]
        gangs = [
          { name = 'warm-up', roles = [{ name = 'main', requests = { cpu = 1 } }] },
          { name = 'large', at = 1, roles = [{ name = 'main', replicas = 2100, requests = { cpu = 1 } }] },
          { name = 'elastic', at = 1, roles = [{ name = 'main', replicas = 3, min = 1, requests = { cpu = 1 } }] },
          { name = 'new-key', at = 1, roles = [{ name = 'main', selector = { a = 'b' } }] },
        ]";
    for threads in [1, 2, 2, 4, 4, 4] {
        let simulator = Simulator::new().threads(threads);
        let report = simulator.run(&simulator.scenario_from_toml(text).unwrap()).unwrap();
        assert_eq!(log(&report)[2..], ["1 placed elastic 3", "1 placed new-key 1"]);
    }
}
