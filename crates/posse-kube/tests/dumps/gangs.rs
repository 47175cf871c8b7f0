//! How PodGroups, Queues and HyperNodes shape what is bound and evicted.

use posse::plugin::{NoArguments, Plugin, Registry};
use serde_json::{Value, json};

use crate::support::{
    Files, Played, annotated, group, labelled, members, node, object, on, pod, replay, spec, with,
};

const PREEMPTS: &str = "actions = ['enqueue', 'allocate', 'preempt']";

fn hyper_node(name: &str, tier: u32, kind: &str, pattern: &str) -> Value {
    let members = json!([{ "type": kind, "selector": { "regexMatch": { "pattern": pattern } } }]);
    let spec = json!({ "tier": tier, "tierName": format!("tier{tier}"), "members": members });
    object("topology.volcano.sh/v1alpha1", "HyperNode", name, json!({ "spec": spec }))
}

fn queue(name: &str, spec: Value) -> Value {
    object("scheduling.volcano.sh/v1beta1", "Queue", name, json!({ "spec": spec }))
}

#[test]
fn a_hard_tier_keeps_a_gang_under_one_hyper_node() {
    let mut cluster: Vec<Value> = ["a0", "b0", "b1", "c0", "c1", "c2", "c3"].map(node).into();
    cluster.extend(
        ["a", "b", "c"].map(|leaf| hyper_node(&format!("leaf-{leaf}"), 1, "Node", &format!("^{leaf}"))),
    );
    cluster.push(hyper_node("spine", 2, "HyperNode", "leaf-[ab]"));
    for (pods, topology, expected) in [
        (2, json!({ "highestTierAllowed": 1 }), "b0 b1"),
        (5, json!({ "highestTierAllowed": 2 }), ""),
        // `leaf-c` has no parent, and stands for its own tier 2.
        (4, json!({ "highestTierName": "tier2" }), "c0 c1 c2 c3"),
        (6, json!({ "highestTierAllowed": 3 }), "b0 b1 c0 c1 c2 c3"),
        (6, json!({ "mode": "soft", "highestTierAllowed": 1 }), "b0 b1 c0 c1 c2 c3"),
    ] {
        let job = group("job", json!({ "minMember": pods, "networkTopology": topology }));
        let played = replay("", &[cluster.clone(), vec![job], members("job", pods, 8)].concat());
        assert_eq!(played.all("bound", "node"), expected, "{topology}");
    }
}

#[test]
fn a_group_counts_its_pods_as_volcano_does() {
    let role = |pod: Value, role: &str| annotated(pod, "volcano.sh/task-spec", role);
    let [first, second, third]: [Value; 3] = members("job", 3, 4).try_into().unwrap();
    let ended = |phase: &str| with(on("a0", first.clone()), json!({ "status": { "phase": phase } }));
    let with_chief = || vec![first.clone(), second.clone(), role(third.clone(), "chief")];
    for (case, spec, pods, expected) in [
        ("too many", json!({ "minMember": 3 }), with_chief(), ""),
        (
            "a role's minimum",
            json!({ "minMember": 2, "minTaskMember": { "chief": 1 } }),
            with_chief(),
            "job-0 job-2",
        ),
        ("a role that is absent", json!({ "minMember": 2, "minTaskMember": { "ps": 1 } }), with_chief(), ""),
        (
            "roles above minMember",
            json!({ "minMember": 1, "minTaskMember": { "ps": 2 } }),
            vec![first.clone()],
            "job-0",
        ),
        ("one has succeeded", json!({ "minMember": 2 }), vec![ended("Succeeded"), second.clone()], "job-1"),
        ("one has failed", json!({ "minMember": 2 }), vec![ended("Failed"), second.clone()], ""),
    ] {
        let played = replay("", &[vec![node("a0"), group("job", spec)], pods].concat());
        assert_eq!(played.all("bound", "pod"), expected, "{case}");
    }
}

#[test]
fn an_owner_that_states_a_size_makes_a_gang_of_plain_pods() {
    let owned = |name: &str| {
        with(
            pod(name, 8),
            json!({ "metadata": { "ownerReferences": [{ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "set", "controller": true }] } }),
        )
    };
    for (size, expected) in [("1", "p"), ("2", "")] {
        let owner = annotated(
            object("apps/v1", "ReplicaSet", "set", json!({})),
            "scheduling.volcano.sh/group-min-member",
            size,
        );
        assert_eq!(replay("", &[node("a0"), owner, owned("p"), owned("q")]).all("bound", "pod"), expected);
    }
}

#[test]
fn victims_are_those_that_kubernetes_lets_go() {
    let budget = |name: &str, left: u32| {
        let rest = json!({ "spec": { "selector": { "matchLabels": { "app": "x" } } }, "status": { "disruptionsAllowed": left } });
        object("policy/v1", "PodDisruptionBudget", name, rest)
    };
    let (low, high) = (
        || on("a0", labelled(pod("low", 8), json!({ "app": "x" }))),
        || spec(pod("high", 8), json!({ "priority": 9 })),
    );
    for (case, config, items, expected) in [
        ("by default", "", vec![low(), high()], ""),
        ("with preempt", PREEMPTS, vec![low(), high()], "low"),
        ("within a budget", PREEMPTS, vec![low(), high(), budget("b", 1)], "low"),
        ("past a budget", PREEMPTS, vec![low(), high(), budget("b", 0)], ""),
        ("under two budgets", PREEMPTS, vec![low(), high(), budget("b", 1), budget("c", 1)], ""),
        ("shielded", PREEMPTS, vec![annotated(low(), "volcano.sh/preemptable", "no"), high()], ""),
        (
            "critical",
            PREEMPTS,
            vec![spec(low(), json!({ "priorityClassName": "system-node-critical" })), high()],
            "",
        ),
        ("another scheduler's", PREEMPTS, vec![spec(low(), json!({ "schedulerName": "other" })), high()], ""),
        ("a polite taker", PREEMPTS, vec![low(), spec(high(), json!({ "preemptionPolicy": "Never" }))], ""),
    ] {
        let played = replay(config, &[vec![node("a0")], items].concat());
        let taker = if expected.is_empty() { "" } else { "high" };
        assert_eq!([played.all("evicted", "pod"), played.all("bound", "pod")], [expected, taker], "{case}");
    }
}

#[test]
fn a_notebook_does_not_end_a_run_of_few_large_pods() {
    let hosts = ["a0", "a1", "a2", "a3"];
    let mut items = vec![
        queue("a", json!({})),
        queue("b", json!({})),
        group("run", json!({ "minMember": 4, "queue": "a" })),
    ];
    items.extend(
        hosts.into_iter().zip(members("run", 4, 8)).flat_map(|(host, pod)| [node(host), on(host, pod)]),
    );
    for (gpus, expected) in [(1, ""), (8, "run-0 run-1 run-2 run-3")] {
        let taker = annotated(pod("taker", gpus), "scheduling.volcano.sh/queue-name", "b");
        let played = replay(
            "actions = ['allocate', 'reclaim']\nreclaim_ratio = 8",
            &[items.clone(), vec![taker]].concat(),
        );
        assert_eq!(played.all("evicted", "pod"), expected);
    }
}

#[test]
fn a_bad_object_affects_only_itself() {
    let job = |spec: Value| group("job", with(json!({ "minMember": 1 }), spec));
    let in_queue = |spec: Value| vec![job(json!({ "queue": "q" })), queue("q", spec)];
    let gpus = |count: u32| json!({ "nvidia.com/gpu": count });
    for (objects, bound, warning) in [
        (
            vec![job(json!({ "minMember": "many" }))],
            "other",
            "PodGroup default/job: spec.minMember: invalid type",
        ),
        (vec![job(json!({ "queue": "defualt" }))], "other", "did you mean `default`?"),
        (
            vec![annotated(job(json!({})), "posse.dev/required-topology", "ib")],
            "other",
            "unknown topology level `ib`",
        ),
        (
            vec![job(json!({ "networkTopology": { "highestTierAllowed": 1 } }))],
            "other",
            "there are no HyperNodes and no topology levels",
        ),
        (in_queue(json!({ "parent": "q" })), "other", "Queue q: spec.parent: the parents make a cycle"),
        (
            in_queue(json!({ "capability": gpus(1), "deserved": gpus(2) })),
            "job-0 other",
            "deserved are ignored",
        ),
        (
            vec![job(json!({})), hyper_node("h", 1, "Node", "(")],
            "job-0 other",
            "HyperNode h: spec.members[0]",
        ),
        (
            vec![job(json!({})), with(node("b0"), json!({ "status": { "allocatable": gpus(5000) } }))],
            "job-0 other",
            "Node b0",
        ),
    ] {
        let played = replay("", &[vec![node("a0"), pod("other", 1)], members("job", 1, 1), objects].concat());
        assert_eq!(played.all("bound", "pod"), bound, "{warning}");
        assert!(played.0["warnings"].to_string().contains(warning), "{}", played.0["warnings"]);
    }
}

#[test]
fn a_queues_node_groups_and_the_roots_capability_hold() {
    let pool = |name: &str| labelled(node(name), json!({ "volcano.sh/nodegroup-name": name }));
    let affinity =
        json!({ "nodeGroupAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": ["b0", "b1"] } });
    let mut items = vec![
        pool("a0"),
        pool("b0"),
        pool("b1"),
        queue("q", json!({ "affinity": affinity, "parent": "root" })),
    ];
    items
        .extend([vec![group("job", json!({ "minMember": 1, "queue": "q" }))], members("job", 3, 8)].concat());
    assert_eq!(replay("", &items).all("bound", "node"), "b0 b1");
    items.push(queue(
        "root",
        json!({ "reclaimable": false, "capability": { "cpu": 0, "nvidia.com/gpu": 8 } }),
    ));
    let played = replay("", &items);
    assert_eq!(played.all("bound", "node"), "b0");
    assert!(played.reason("job-2").contains("root"), "{}", played.reason("job-2"));
}

#[test]
fn a_subgroup_may_span_roles() {
    let policy = json!({ "name": "pair", "subGroupSize": 2, "minSubGroups": 2, "matchLabelKeys": ["pair"], "networkTopology": { "highestTierAllowed": 1 } });
    let job = group(
        "job",
        json!({ "minMember": 4, "minTaskMember": { "lead": 2, "work": 2 }, "subGroupPolicy": [policy] }),
    );
    let pods = members("job", 4, 8).into_iter().zip(0..).map(|(pod, at): (_, usize)| {
        labelled(
            pod,
            json!({ "pair": (at / 2).to_string(), "volcano.sh/task-spec": (["lead", "work"][at % 2]) }),
        )
    });
    let items: Vec<Value> =
        ["a0", "b0", "b1", "c0", "c1"].map(node).into_iter().chain([job]).chain(pods).collect();
    assert_eq!(replay("topology.levels = ['zone']", &items).all("bound", "node"), "b0 b1 c0 c1");
}

#[test]
fn queue_objects_hold_beside_a_plugin_of_ones_own() {
    let items = [
        vec![node("a0"), queue("q", json!({})), group("job", json!({ "queue": "q" }))],
        members("job", 1, 1),
    ];
    let (files, registry) =
        (Files::new(), Registry::new().register("own", |_: NoArguments| Ok(Plugin::new())));
    let dump = files.dump("tiers = [{ plugins = ['own'] }]", &items.concat()).registry(registry);
    assert_eq!(Played(json!(dump.replay().unwrap())).all("bound", "pod"), "job-0");
}
