//! Which nodes could take a pod.

use serde_json::{Value, json};

use crate::support::{disagreements, feasible, labelled, node, object, on, pod, replay, spec, with};

/// The file is what `benches/kube/oracle.py --seed 1` gets from kube-scheduler 1.34.3.
#[test]
fn feasible_nodes_are_those_of_kube_scheduler() {
    assert_eq!(disagreements(include_str!("oracle.jsonl")), (400, vec![]));
}

fn claim(name: &str, spec: Value) -> Value {
    object("v1", "PersistentVolumeClaim", name, json!({ "spec": spec }))
}

fn volume(name: &str, host: &str, size: &str) -> Value {
    let term = json!({ "matchExpressions": [{ "key": "host", "operator": "In", "values": [host] }] });
    let affinity = json!({ "required": { "nodeSelectorTerms": [term] } });
    let spec =
        json!({ "storageClassName": "late", "capacity": { "storage": size }, "nodeAffinity": affinity });
    object("v1", "PersistentVolume", name, json!({ "spec": spec }))
}

fn class(provisioner: &str, rest: Value) -> Value {
    let class = json!({ "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer" });
    object("storage.k8s.io/v1", "StorageClass", "late", with(class, rest))
}

fn mounting(pod: Value, claim: &str) -> Value {
    spec(pod, json!({ "volumes": [{ "name": "v", "persistentVolumeClaim": { "claimName": claim } }] }))
}

fn open_claim(name: &str) -> Value {
    claim(name, json!({ "storageClassName": "late", "resources": { "requests": { "storage": "10Gi" } } }))
}

#[test]
fn volumes_decide_which_nodes_will_do() {
    let (local, bound) =
        (|| class("kubernetes.io/no-provisioner", json!({})), || claim("data", json!({ "volumeName": "v" })));
    let zone_b =
        json!({ "allowedTopologies": [{ "matchLabelExpressions": [{ "key": "zone", "values": ["b"] }] }] });
    let selected = json!({ "metadata": { "annotations": { "volume.kubernetes.io/selected-node": "b1" } } });
    let exclusive = spec(bound(), json!({ "accessModes": ["ReadWriteOncePod"] }));
    for (case, objects, expected) in [
        ("no claim", vec![], ""),
        ("not bound, and immediate", vec![claim("data", json!({}))], ""),
        ("bound", vec![bound(), volume("v", "b0", "1")], "b0"),
        ("bound, and vast", vec![bound(), volume("v", "b0", "100Pi")], "b0"),
        ("bound to nothing", vec![bound()], ""),
        (
            "in use by one pod only",
            vec![exclusive, volume("v", "b0", "1"), on("b0", mounting(pod("other", 0), "data"))],
            "",
        ),
        ("made in any zone", vec![open_claim("data"), class("csi", json!({}))], "a0 b0 b1"),
        ("made in one zone", vec![open_claim("data"), class("csi", zone_b)], "b0 b1"),
        ("being made", vec![with(open_claim("data"), selected), class("csi", json!({}))], "b1"),
        (
            "local",
            vec![open_claim("data"), local(), volume("small", "a0", "1Gi"), volume("large", "b1", "1Ti")],
            "b1",
        ),
    ] {
        let items =
            [vec![node("a0"), node("b0"), node("b1"), mounting(pod("p", 1), "data")], objects].concat();
        assert_eq!(feasible(&items, "p"), expected, "{case}");
    }
}

#[test]
fn two_pods_do_not_count_on_one_local_volume() {
    let mut items = vec![node("a0"), node("b0"), class("kubernetes.io/no-provisioner", json!({}))];
    items.extend([volume("one", "a0", "10Gi"), volume("two", "b0", "10Gi")]);
    items.extend(
        ["p", "q", "r"].into_iter().flat_map(|name| [open_claim(name), mounting(pod(name, 1), name)]),
    );
    let played = replay("", &items);
    assert_eq!(played.all("bound", "node"), "a0 b0");
    assert!(played.reason("r").contains("2 with no volume for its claim"), "{}", played.reason("r"));
}

#[test]
fn what_the_oracle_leaves_out_is_judged_as_in_kubernetes() {
    let ready = |status: &str| {
        with(node("a0"), json!({ "status": { "conditions": [{ "type": "Ready", "status": status }] } }))
    };
    let cpus = |count: &str| json!({ "resources": { "requests": { "cpu": count } } });
    let busy = || {
        on("a0", spec(pod("other", 0), json!({ "containers": [with(cpus("1"), json!({ "name": "c" }))] })))
    };
    let resized = with(
        busy(),
        json!({ "status": { "containerStatuses": [with(cpus("64"), json!({ "name": "c" }))] } }),
    );
    let needs_cpu = || spec(pod("p", 0), json!({ "containers": [cpus("1")] }));
    let in_phase = |phase: &str| with(on("a0", pod("other", 8)), json!({ "status": { "phase": phase } }));
    let terminating =
        with(in_phase("Running"), json!({ "metadata": { "deletionTimestamp": "2026-01-01T00:00:00Z" } }));
    let term = json!({ "topologyKey": "zone", "labelSelector": {}, "namespaceSelector": { "matchLabels": { "team": "x" } } });
    let shuns = json!({ "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } });
    let team =
        |team: &str| labelled(object("v1", "Namespace", "default", json!({})), json!({ "team": team }));
    for (case, items, expected) in [
        ("ready", vec![ready("True"), pod("p", 1)], "a0"),
        ("not ready", vec![ready("False"), pod("p", 1)], ""),
        (
            "unreachable, and tolerated",
            vec![ready("Unknown"), spec(pod("p", 1), json!({ "tolerations": [{ "operator": "Exists" }] }))],
            "a0",
        ),
        ("gated", vec![node("a0"), spec(pod("p", 1), json!({ "schedulingGates": [{ "name": "g" }] }))], ""),
        (
            "missing device claim",
            vec![
                node("a0"),
                spec(pod("p", 1), json!({ "resourceClaims": [{ "name": "c", "resourceClaimName": "c" }] })),
            ],
            "",
        ),
        ("pod-level request", vec![node("a0"), spec(needs_cpu(), cpus("65"))], ""),
        ("beside a small pod", vec![node("a0"), busy(), needs_cpu()], "a0"),
        ("beside one that is still to shrink", vec![node("a0"), resized, needs_cpu()], ""),
        ("beside a failed pod", vec![node("a0"), in_phase("Failed"), pod("p", 1)], "a0"),
        ("beside a terminating pod", vec![node("a0"), terminating, pod("p", 1)], ""),
        ("shuns a namespace", vec![node("a0"), busy(), team("x"), spec(pod("p", 1), shuns.clone())], ""),
        ("shuns another", vec![node("a0"), busy(), team("y"), spec(pod("p", 1), shuns)], "a0"),
    ] {
        assert_eq!(feasible(&items, "p"), expected, "{case}");
    }
}

#[test]
fn preferences_outrank_packing() {
    let expression = json!({ "matchExpressions": [{ "key": "zone", "operator": "In", "values": ["b"] }] });
    let prefer = |kind: &str, rule: Value| json!({ "affinity": { kind: { "preferredDuringSchedulingIgnoredDuringExecution": [rule] } } });
    let term = json!({ "weight": 1, "podAffinityTerm": { "topologyKey": "zone", "labelSelector": {} } });
    for (wish, expected) in [
        (json!({}), "a0"),
        (prefer("nodeAffinity", json!({ "weight": 1, "preference": expression })), "b0"),
        (prefer("podAntiAffinity", term), "b0"),
    ] {
        let items = [node("a0"), node("b0"), on("a0", pod("other", 7)), spec(pod("p", 1), wish)];
        assert_eq!(replay("topology.levels = ['zone']", &items).all("bound", "node"), expected);
    }
}
