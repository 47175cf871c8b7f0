use serde_json::{Value, json};

use crate::support::{Played, annotated, disagreements, group, node, object, on, pod, replay, spec, with};

const DRIVER: &str = "gpu.nvidia.com";
const PREEMPT: &str = "actions = ['enqueue', 'allocate', 'preempt']";

/// The file has the first cases that `benches/kube/dra_oracle.py --seed 1` gets from kube-scheduler 1.34.3.
#[test]
fn feasible_nodes_for_claims_are_those_of_kube_scheduler() {
    assert_eq!(disagreements(include_str!("dra_oracle.jsonl")), (60, vec![]));
}

fn dra(kind: &str, name: &str, spec: Value) -> Value {
    object("resource.k8s.io/v1", kind, name, json!({ "spec": spec }))
}

fn cel(expression: &str) -> Value {
    json!([{ "cel": { "expression": expression } }])
}

fn class() -> Value {
    let selectors = cel(&format!("device.driver == '{DRIVER}'"));
    dra("DeviceClass", "gpu", json!({ "selectors": selectors, "extendedResourceName": "nvidia.com/gpu" }))
}

fn gpu(at: u32, memory: &str) -> Value {
    json!({ "name": format!("gpu-{at}"), "capacity": { "memory": { "value": memory } } })
}

/// The class, and a node whose GPUs are only in its slice.
fn cluster(name: &str, devices: Vec<Value>) -> Vec<Value> {
    let mut node = node(name);
    node["status"]["allocatable"].as_object_mut().unwrap().remove("nvidia.com/gpu");
    let pool = json!({ "name": name, "generation": 1, "resourceSliceCount": 1 });
    let slice = json!({ "driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices });
    vec![class(), node, dra("ResourceSlice", name, slice)]
}

fn claim(name: &str, exactly: Value) -> Value {
    let request = json!({ "name": "gpu", "exactly": with(json!({ "deviceClassName": "gpu" }), exactly) });
    dra("ResourceClaim", name, json!({ "devices": { "requests": [request] } }))
}

fn user(name: &str, claim: &str) -> Value {
    spec(pod(name, 0), json!({ "resourceClaims": [{ "name": "c", "resourceClaimName": claim }] }))
}

/// A pod and its claim, which has the same name.
fn claiming(name: &str, exactly: Value) -> Vec<Value> {
    vec![user(name, name), claim(name, exactly)]
}

fn holding(name: &str, node: &str, device: &str) -> Vec<Value> {
    let result = json!({ "request": "gpu", "driver": DRIVER, "pool": node, "device": device });
    let consumer = json!({ "resource": "pods", "name": name, "uid": name });
    let status = json!({ "allocation": { "devices": { "results": [result] } }, "reservedFor": [consumer] });
    vec![on(node, user(name, name)), with(claim(name, json!({})), json!({ "status": status }))]
}

/// Each as `pod=device`, sorted.
fn devices(played: &Played) -> String {
    let mut all = Vec::new();
    for bound in played.0["bound"].as_array().unwrap() {
        let pod = bound["pod"].as_str().unwrap().trim_start_matches("default/");
        let own = bound["devices"].as_array().into_iter().flatten();
        all.extend(own.map(|of| format!("{pod}={}", of["device"].as_str().unwrap())));
    }
    all.sort();
    all.join(" ")
}

#[test]
fn a_gang_gets_all_its_claims_or_none() {
    let member = |name: &str| {
        vec![annotated(user(name, name), "scheduling.k8s.io/group-name", "g"), claim(name, json!({}))]
    };
    let gang = [vec![group("g", json!({ "minMember": 2 }))], member("a"), member("b")].concat();
    let played = |gpus| {
        replay("", &[cluster("n", (0..gpus).map(|at| gpu(at, "80Gi")).collect()), gang.clone()].concat())
    };
    assert_eq!(played(1).all("bound", "pod"), "");
    let chosen = devices(&played(2));
    assert!(["a=gpu-0 b=gpu-1", "a=gpu-1 b=gpu-0"].contains(&chosen.as_str()), "{chosen}");
}

#[test]
fn an_extended_resource_and_a_claim_draw_on_the_same_devices_and_one_quota() {
    let nodes = cluster("n", (0..4).map(|at| gpu(at, "80Gi")).collect());
    let items =
        [nodes, holding("old", "n", "gpu-0"), vec![pod("plain", 2)], claiming("waits", json!({}))].concat();
    let played = replay("queues.default.capability.'nvidia.com/gpu' = 3", &items);
    let chosen = devices(&played);
    assert!(chosen.matches("plain=").count() == 2 && !chosen.contains("gpu-0"), "{chosen}");
    assert!(played.reason("waits").contains("capability"), "{}", played.reason("waits"));
}

#[test]
fn a_device_with_consumable_capacity_is_shared_until_that_runs_out() {
    let shared = with(gpu(0, "80Gi"), json!({ "allowMultipleAllocations": true }));
    let asking = |name| claiming(name, json!({ "capacity": { "requests": { "memory": "30Gi" } } }));
    let played = replay("", &[cluster("n", vec![shared]), asking("a"), asking("b"), asking("c")].concat());
    assert_eq!((devices(&played).as_str(), played.all("waiting", "pod").as_str()), ("a=gpu-0 b=gpu-0", "c"));
}

#[test]
fn the_reason_quotes_a_selector_that_matches_nothing_or_fails() {
    let large = "device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('100Gi'))";
    let broken = "device.attributes['gpu.nvidia.com'].colour == 'green'";
    let selecting = |name, expression| claiming(name, json!({ "selectors": cel(expression) }));
    let pods = [selecting("large", large), selecting("broken", broken), claiming("fine", json!({}))].concat();
    let played = replay("", &[cluster("n", vec![gpu(0, "80Gi"), gpu(1, "80Gi")]), pods].concat());
    assert_eq!(played.all("bound", "pod"), "fine");
    assert!(played.reason("large").contains(large), "{}", played.reason("large"));
    assert!(played.reason("broken").contains("colour"), "{}", played.reason("broken"));
}

#[test]
fn it_preempts_the_pod_that_has_the_device_and_not_its_neighbour() {
    let nodes = cluster("n", vec![gpu(0, "40Gi"), gpu(1, "80Gi")]);
    let large = cel("device.capacity['gpu.nvidia.com'].memory == quantity('80Gi')");
    let taker = vec![
        spec(user("taker", "taker"), json!({ "priority": 9 })),
        claim("taker", json!({ "selectors": large })),
    ];
    let played = replay(
        PREEMPT,
        &[nodes, holding("small", "n", "gpu-0"), holding("large", "n", "gpu-1"), taker].concat(),
    );
    assert_eq!(
        (played.all("evicted", "pod"), devices(&played)),
        ("large".to_owned(), "taker=gpu-1".to_owned())
    );
}

#[test]
fn pods_that_share_a_claim_are_on_the_node_of_its_device() {
    let second = cluster("m", vec![gpu(0, "80Gi")]).split_off(1);
    let member = |name| annotated(user(name, "shared"), "scheduling.k8s.io/group-name", "g");
    let gang =
        vec![group("g", json!({ "minMember": 2 })), claim("shared", json!({})), member("a"), member("b")];
    let played = replay(
        "tiers = [{ plugins = ['spread'] }]",
        &[cluster("n", vec![gpu(0, "80Gi")]), second, gang].concat(),
    );
    assert!(["m m", "n n"].contains(&played.all("bound", "node").as_str()), "{}", played.0);
}

#[test]
fn no_pod_of_a_shared_claim_is_bound_without_its_devices() {
    let member = |name| annotated(user(name, "shared"), "scheduling.k8s.io/group-name", "g");
    let gang = vec![
        group("g", json!({ "minMember": 2 })),
        claim("shared", json!({ "count": 2 })),
        member("a"),
        member("b"),
        member("c"),
    ];
    let played = replay("", &[cluster("n", vec![gpu(0, "80Gi")]), gang].concat());
    assert_eq!(played.all("bound", "pod"), "");
}
