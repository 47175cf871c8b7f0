//! What the simulator counts as lost work, as kept work and as a wait.

use posse_sim::{Page, Report, Scenario, Simulator};
use serde_json::{Value, json};

const BOTH_NODES: &str = "roles = [{ name = 'main', replicas = 2, requests.gpu = 8 }]";
const ONE_NODE: &str = "roles = [{ name = 'main', requests.gpu = 8 }]";
const ELASTIC: &str = "roles = [{ name = 'main', replicas = 2, min = 1, requests.gpu = 8 }]";

/// Ten hours on two nodes of 8 GPUs, which makes 160 GPU-hours if both stay.
fn scenario(job: &str, others: &[String], events: &str) -> Scenario {
    let text = format!(
        "until = '10h'
        config.repair_timeout = '1h'
        nodes = [{{ name = 'n', count = 2, resources.gpu = 8 }}]
        gangs = [{{ name = 'job', {job} }}, {}]
        events = [{events}]",
        others.join(", ")
    );
    Simulator::new().scenario_from_toml(&text).unwrap()
}

fn run(job: &str, others: &[String], events: &str) -> Report {
    Simulator::new().run(&scenario(job, others, events)).unwrap()
}

/// A gang that evicts `job`, and runs for an hour.
fn urgent(hour: u32, roles: &str) -> String {
    format!("{{ name = 'urgent-{hour}', at = '{hour}h', duration = '1h', priority = 1, {roles} }}")
}

fn remove(hour: u32, node: &str) -> String {
    format!("{{ at = '{hour}h', action = 'remove-node', node = '{node}' }},")
}

fn cancel(hour: u32) -> String {
    format!("{{ at = '{hour}h', action = 'cancel', gang = 'job' }},")
}

#[test]
fn work_is_lost_only_with_all_tasks_and_a_wait_is_all_the_time_below_the_minimum() {
    let resize = "{ at = '4h', action = 'resize', gang = 'job', role = 'main', replicas = 3 },
        { at = '6h', action = 'resize', gang = 'job', role = 'main', replicas = 2 }";
    let (whole, extra) = (|hour| urgent(hour, BOTH_NODES), |hour| urgent(hour, ONE_NODE));
    // The figures are the GPU-hours that there were, those kept, those lost, and the hours that `job` waited.
    for (case, job, others, events, expected) in [
        ("still running", BOTH_NODES, vec![], String::new(), [160, 160, 0, 0]),
        ("evicted", BOTH_NODES, vec![whole(2)], String::new(), [160, 128, 32, 1]),
        ("evicted twice", BOTH_NODES, vec![whole(2), whole(6)], String::new(), [160, 80, 80, 2]),
        ("an extra replica evicted", ELASTIC, vec![extra(2)], String::new(), [160, 160, 0, 0]),
        ("an extra replica, then all", ELASTIC, vec![extra(2), whole(4)], String::new(), [160, 104, 56, 1]),
        ("cancelled", BOTH_NODES, vec![], cancel(3), [160, 48, 0, 0]),
        ("evicted, then cancelled", BOTH_NODES, vec![whole(2)], cancel(5), [160, 48, 32, 1]),
        ("repair timeout", BOTH_NODES, vec![], remove(2, "n-0"), [96, 0, 40, 8]),
        ("cancelled while waiting", BOTH_NODES, vec![], remove(2, "n-0") + &cancel(5), [96, 0, 40, 3]),
        ("all nodes lost", BOTH_NODES, vec![], remove(2, "n-0") + &remove(2, "n-1"), [32, 0, 32, 8]),
        ("an extra replica's node lost", ELASTIC, vec![], remove(2, "n-0"), [96, 96, 0, 0]),
        ("a raised minimum", BOTH_NODES, vec![], resize.to_owned(), [160, 160, 0, 2]),
    ] {
        let report = run(job, &others, &events);
        let ([capacity, kept, lost, waited], usage) = (expected.map(f64::from), &report.usage[0]);
        assert_eq!(
            [usage.utilisation, usage.lost, usage.occupancy, usage.lost_hours],
            [kept / capacity, lost / capacity, (kept + lost) / capacity, lost],
            "{case}"
        );
        assert_eq!(report.gang("job").unwrap().waited.as_secs_f64(), waited * 3600.0, "{case}");
    }
}

#[test]
fn a_repair_in_time_is_a_wait_and_loses_nothing() {
    let simulator = Simulator::new();
    let text = format!(
        "nodes = [{{ name = 'n', count = 2, resources.gpu = 8 }}, {{ name = 'spare', at = 130, resources.gpu = 8 }}]
        gangs = [{{ name = 'job', duration = 200, {BOTH_NODES} }}]
        events = [{{ at = 100, action = 'remove-node', node = 'n-0' }}]"
    );
    let report = simulator.run(&simulator.scenario_from_toml(&text).unwrap()).unwrap();
    let job = report.gang("job").unwrap();
    assert_eq!((job.waited.as_secs(), job.lost_runs.len(), report.usage[0].utilisation), (30, 0, 1.0));
}

/// `job` runs for two hours, stops for one, waits for one more, and starts over.
fn evicted_with_grace() -> Scenario {
    scenario(&format!("grace = '1h', {BOTH_NODES}"), &[urgent(2, BOTH_NODES)], "")
}

#[test]
fn the_json_has_lost_runs_and_counts_a_grace_time_as_neither_kept_nor_lost() {
    let output = serde_json::to_value(Simulator::new().run(&evicted_with_grace()).unwrap()).unwrap();
    assert_eq!(
        output["summary"]["usage"][0],
        json!({
            "resource": "gpu", "capacity": "16", "allocated": "16",
            "utilisation": 0.7, "lost": 0.2, "lost_hours": 32.0, "occupancy": 1.0
        })
    );
    let job = &output["gangs"]["job"];
    assert_eq!(job["lost_runs"], json!([{ "started": 0, "ended": 7200, "hours": { "gpu": 32.0 } }]));
    assert_eq!([&job["waited"], &output["summary"]["waits"]["mean"]], [7200, 5400]);
}

#[test]
fn the_summary_and_the_explanation_show_lost_work() {
    let (simulator, scenario) = (Simulator::new(), evicted_with_grace());
    let text =
        format!("{}{}", simulator.run(&scenario).unwrap(), simulator.explain(&scenario, "job").unwrap());
    let lines: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for line in [
        "job running 0s 2h 2 n-0, n-1",
        "job 1 32 gpu-hours",
        "gpu 70.0% 20.0% (32 gpu-hours) 16 of 16",
        "It lost 1 run: 32 gpu-hours.",
    ] {
        assert!(lines.iter().any(|shown| shown == line), "no `{line}` in:\n{text}");
    }
}

#[test]
fn the_page_has_lost_work_and_whole_waits() {
    let mut page = Page::new("title");
    page.run("label", &Simulator::new(), &evicted_with_grace()).unwrap();
    let html = page.html();
    let (_, data) = html.split_once(r#"id="data">"#).unwrap();
    let data = serde_json::Deserializer::from_str(data).into_iter::<Value>().next().unwrap().unwrap();
    let column = |table: &str, key: &str| -> Value {
        let table = &data["runs"][0][table];
        let at = table["keys"].as_array().unwrap().iter().position(|known| known == key).unwrap();
        table["rows"].as_array().unwrap().iter().map(|row| row[at].clone()).collect()
    };
    assert_eq!(column("gangs", "waits"), json!([[[7200, 14400]], [[7200, 10800]]]));
    assert_eq!(column("spans", "work"), json!(["lost", "draining", "kept", "kept"]));
    assert_eq!(column("spans", "from"), json!([0, 7200, 10800, 14400]));
    assert_eq!(column("interruptions", "lostHours"), json!([[["gpu", 32.0]]]));
}
