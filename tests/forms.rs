//! The public types through serde, and a plugin's arguments without a runtime.

use std::time::Duration;

use posse::plugin::{Ask, Context, Filter, PluginResult, TestCluster, Verdict, Verdicts};
use posse::{
    Cause, Change, Config, Entitlement, Gang, Needs, Node, Port, Requirement, Role, Spread, Subgroup, Task,
    Time,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::support::{Fixture, gang, gpu_node};

fn assert_comes_back<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(value: &T) {
    assert_eq!(&serde_json::from_str::<T>(&serde_json::to_string(value).unwrap()).unwrap(), value);
}

#[test]
fn all_that_a_builder_can_say_comes_back_equal() {
    let none: [&str; 0] = [];
    let needs = Needs::new()
        .request("gpu", 0.25)
        .request("memory", "1234567890123")
        .select("z", "1")
        .select("a", "2")
        .require(Requirement::absent("x"))
        .affinity([Requirement::above("n", -3), Requirement::below("n", 9), Requirement::one_of("k", none)])
        .affinity([Requirement::none_of("k", ["b", "a"]), Requirement::exists("e")])
        .tolerate("*")
        .tolerate("k=:NoExecute")
        .port(Port::new(80).protocol("udp").address([10, 0, 0, 1].into()))
        .tag("web")
        .near("db", "zone")
        .apart_from("web", "host")
        .spread(Spread::new("web", "zone").max_skew(2).honour_taints(true))
        .prefer_nodes(-4, [Requirement::exists("spot")])
        .prefer_near(7, "db", "rack")
        .annotate("note", "é\n");
    let task = Task::new("t")
        .needs(needs.clone())
        .subgroup("s", Subgroup::of(1))
        .priority(2)
        .reluctance(3)
        .protected(true);
    let full = Gang::new("g")
        .role(
            Role::new("w")
                .replicas(4)
                .min(2)
                .needs(needs)
                .subgroups(Subgroup::of(2).within("rack"))
                .priority(1),
        )
        .role(Role::of_tasks("named", [task, Task::new("plain")]).anywhere(true).protected(true))
        .role(Role::new("none").replicas(0))
        .queue("q")
        .user("u")
        .group("team")
        .priority(-1)
        .preemptible(false)
        .evicts(false)
        .entitlement(Entitlement::Guarantee)
        .within("ib")
        .prefer("rack")
        .min_tasks(3)
        .grace(Duration::from_micros(1500))
        .freed_after_grace(true)
        .estimate(Duration::MAX)
        .time_limit(Duration::from_hours(1))
        .retries(u32::MAX)
        .held(true)
        .after("b")
        .after("a")
        .done_with_running(true)
        .arrived(Time::from_millis(1_798_614_293_215))
        .admit_on("cpu", 2)
        .annotate("k", "v");
    for gang in [full, Gang::new("bare").held(false)] {
        assert_comes_back(&gang);
    }
    assert_comes_back(&gpu_node("n", 8).label("ib", "a").taint("k=v:NoSchedule").cordoned(true).ready(false));
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../config")).unwrap() {
        let path = file.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "toml") {
            assert_comes_back(&Config::load(path).unwrap());
        }
    }
}

#[test]
fn a_bad_value_is_not_dropped_on_the_way() {
    let error =
        serde_json::to_string(&Gang::new("g").role(Role::new("w").request("cpu", "lots"))).unwrap_err();
    assert!(error.to_string().starts_with("requests.cpu"), "{error}");
    assert!(serde_json::to_string(&Node::new("n").taint("no effect")).is_err());
    for (change, words) in [
        (json!({"action": "cancle", "gang": "g"}), "action: unknown value `cancle`; did you mean `cancel`?"),
        (json!({"action": "cancel", "gnag": "g"}), "gnag: unknown key `gnag`; did you mean `gang`?"),
        (
            json!({"action": "submit", "spec": {"name": "g", "roles": [{"name": "w", "min": -1}]}}),
            "spec.roles[0].min: expected",
        ),
        (
            json!({"action": "submit", "spec": {"name": "g", "count": 2, "roles": []}}),
            "spec: count: only a scenario",
        ),
    ] {
        let error = serde_json::from_value::<Change>(change).unwrap_err().to_string();
        assert!(error.starts_with(words), "{error}");
    }
}

#[test]
fn statuses_events_and_explanations_are_written_with_times_in_seconds() {
    let cluster = Fixture::new("", [gpu_node("n", 1)]);
    let mut events = cluster.0.subscribe().wait().unwrap().1;
    cluster.advance_to(1500);
    cluster.submit([gang("runs", 1, 1).estimate(Duration::from_secs(60)), gang("waits", 1, 1)]);
    let task = json!({"gang": "runs", "name": "worker-0", "role": "worker", "index": 0, "node": "n", "devices": {"gpu": [0]}, "placement": 1});
    assert_eq!(
        json!(events.nth(2).unwrap().unwrap()),
        json!({"number": 3, "t": 1.5, "type": "placed", "gang": "runs", "cause": "scheduled", "tasks": [task]})
    );
    let status = json!(cluster.0.status("runs").unwrap());
    assert_eq!(
        [&status["started"], &status["tasks"][0], &status["info"]["estimate"]],
        [&json!(1.5), &task, &json!(60)]
    );
    let explanation = json!(cluster.explain("waits"));
    assert_eq!(
        [&explanation["outcome"]["waits"]["code"], &explanation["expected_start"]],
        [&json!("no-room"), &json!(61.5)]
    );
}

#[test]
fn a_filter_can_be_tested_without_a_runtime() {
    struct Alone;
    impl Filter for Alone {
        fn filter(&mut self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
            for node in ask.nodes().iter().filter(|node| !cx.cluster().tasks_on(*node).is_empty()) {
                verdicts.set(node, Verdict::NotNow(Cause::new("shared")));
            }
            cx.waker().wake_at(cx.now() + Duration::from_secs(1));
            Ok(())
        }
    }
    let mut cluster =
        TestCluster::new([gpu_node("a", 8), gpu_node("b", 8)]).unwrap().at(Time::from_millis(500));
    cluster.place(&gang("other", 1, 1), "worker-0", "b").unwrap();
    let (ask, mut verdicts) = (cluster.ask(&gang("job", 1, 1), "worker-0").unwrap(), Verdicts::default());
    Alone.filter(&cluster.context(), &ask, &mut verdicts).unwrap();
    assert_eq!(verdicts.refused().iter().collect::<Vec<_>>(), [cluster.cluster().find("b").unwrap()]);
    assert_eq!(cluster.wakes(), [Time::from_millis(1500)]);
}
