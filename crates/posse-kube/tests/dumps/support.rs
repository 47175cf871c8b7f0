use std::path::PathBuf;

use posse_kube::Dump;
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Files(TempDir);

impl Files {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
        self.0.path().join(name)
    }

    pub fn dump(&self, config: &str, items: &[Value]) -> Dump {
        Dump::new(self.write("dump.json", list(items))).config_file(self.write("posse.toml", config))
    }
}

pub fn list(items: &[Value]) -> String {
    serde_json::to_string_pretty(&json!({ "apiVersion": "v1", "kind": "List", "items": items })).unwrap()
}

pub fn feasible(items: &[Value], pod: &str) -> String {
    let explanation = Files::new().dump("", items).explain(pod).unwrap();
    explanation.feasible().iter().map(|node| node.as_str()).collect::<Vec<_>>().join(" ")
}

/// For recorded answers of kube-scheduler: how many cases there are, and the names of those where posse differs.
pub fn disagreements(recording: &str) -> (usize, Vec<Value>) {
    let cases: Vec<Value> = recording.lines().map(|line| line.parse().unwrap()).collect();
    let differs = |case: &&Value| {
        let lists = ["nodes", "bound", "resources"].iter().filter_map(|key| case[key].as_array());
        let items: Vec<Value> = lists.flatten().chain([&case["pod"]]).cloned().collect();
        let key = format!("{}/pending", case["pod"]["metadata"]["namespace"].as_str().unwrap());
        json!(feasible(&items, &key).split_whitespace().collect::<Vec<_>>()) != case["feasible"]
    };
    (cases.len(), cases.iter().filter(differs).map(|case| case["name"].clone()).collect())
}

pub struct Played(pub Value);

pub fn replay(config: &str, items: &[Value]) -> Played {
    Played(json!(Files::new().dump(config, items).replay().unwrap()))
}

impl Played {
    /// One field of each entry of a list, sorted and joined.
    pub fn all(&self, list: &str, field: &str) -> String {
        let values = self.0[list].as_array().unwrap().iter().map(|entry| entry[field].as_str().unwrap());
        let mut values: Vec<&str> = values.map(|value| value.trim_start_matches("default/")).collect();
        values.sort_unstable();
        values.join(" ")
    }

    pub fn reason(&self, pod: &str) -> &str {
        let mut waiting = self.0["waiting"].as_array().unwrap().iter();
        waiting
            .find(|entry| entry["pod"] == format!("default/{pod}"))
            .map_or("", |entry| entry["reason"].as_str().unwrap())
    }
}

/// A JSON merge patch.
pub fn with(mut object: Value, patch: Value) -> Value {
    match patch {
        Value::Object(fields) if object.is_object() => {
            fields.into_iter().for_each(|(key, value)| object[&key] = with(object[&key].take(), value));
            object
        }
        other => other,
    }
}

pub fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    with(json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name, "uid": name } }), rest)
}

/// With eight GPUs, in the zone of its first letter.
pub fn node(name: &str) -> Value {
    let allocatable = json!({ "cpu": "64", "pods": "110", "nvidia.com/gpu": "8" });
    let labels = json!({ "zone": &name[..1], "host": name });
    object(
        "v1",
        "Node",
        name,
        json!({ "metadata": { "labels": labels }, "status": { "allocatable": allocatable } }),
    )
}

pub fn pod(name: &str, gpus: u32) -> Value {
    let container =
        json!({ "name": "main", "resources": { "limits": { "nvidia.com/gpu": gpus.to_string() } } });
    object("v1", "Pod", name, json!({ "spec": { "schedulerName": "posse", "containers": [container] } }))
}

pub fn spec(object: Value, spec: Value) -> Value {
    with(object, json!({ "spec": spec }))
}

pub fn on(node: &str, pod: Value) -> Value {
    spec(pod, json!({ "nodeName": node }))
}

pub fn labelled(object: Value, labels: Value) -> Value {
    with(object, json!({ "metadata": { "labels": labels } }))
}

pub fn annotated(object: Value, key: &str, value: &str) -> Value {
    with(object, json!({ "metadata": { "annotations": { key: value } } }))
}

pub fn group(name: &str, spec: Value) -> Value {
    object("scheduling.volcano.sh/v1beta1", "PodGroup", name, json!({ "spec": spec }))
}

pub fn members(group: &str, pods: u32, gpus: u32) -> Vec<Value> {
    (0..pods)
        .map(|at| annotated(pod(&format!("{group}-{at}"), gpus), "scheduling.k8s.io/group-name", group))
        .collect()
}
