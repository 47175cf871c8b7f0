//! Each job that a plugin can do, and when posse asks again.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use posse::plugin::{
    Ask, AsyncFilter, Candidates, Confirm, Context, Depends, Group, GroupFilter, GroupScore, Ledger, NodeId,
    NodeScore, Plugin, PluginResult, PreFilter, Proposal, Verdict, Verdicts,
};
use posse::{Cause, Change, Gang, GangState, Name, Node, PlacedTask, Requirement, TaskInfo, Time};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Fixture, filter, gang, gate, gpu_node, ib_cluster, plugin, workers};

fn no() -> Verdict {
    Verdict::Never(Cause::new("unwanted"))
}

/// Wants the InfiniBand cluster whose slowest usable node is fastest, and none with fewer than 3 usable nodes.
struct Fabric(Arc<Mutex<HashMap<Name, usize>>>);

impl GroupFilter for Fabric {
    fn check(&mut self, _: &Context<'_>, _: &TaskInfo, group: &Group<'_>) -> PluginResult<Verdict> {
        Ok(if group.nodes().len() < 3 {
            Verdict::Never(Cause::new("without a spare"))
        } else {
            Verdict::Fits
        })
    }
}

impl GroupScore for Fabric {
    fn score(
        &mut self,
        cx: &Context<'_>,
        _: &TaskInfo,
        groups: &[Group<'_>],
        scores: &mut [i64],
    ) -> PluginResult {
        for (group, score) in groups.iter().zip(scores) {
            self.0.lock().unwrap().insert(group.name(), group.nodes().len());
            let speed = |node| cx.cluster().node(node).labels().get("gbps").unwrap().parse::<i64>().unwrap();
            *score = group.nodes().into_iter().map(speed).min().unwrap();
        }
        Ok(())
    }
}

#[test]
fn a_plugin_picks_among_twelve_clusters_from_the_nodes_that_passed_all_other_filters_in_any_order() {
    let node = |(ib, index): (u32, u32)| {
        let node = gpu_node(&format!("{ib}-{index}"), 8)
            .label("ib", ib.to_string())
            .label("model", "h100")
            .label("gbps", (100 + ib).to_string());
        match (ib, index) {
            (11, 1..) => node.taint("repair:NoSchedule"),
            (10, 1..) => node.label("model", "a100"),
            (9, 2..) => node.label("sick", "yes"),
            // The slow node would rule this cluster out, if it had not been filtered away.
            (4, 3) => node.label("gbps", "1").label("sick", "yes"),
            (5..=8, 0) => node.label("gbps", "50"),
            _ => node,
        }
    };
    let mut results = Vec::new();
    for order in [
        "'fabric', 'healthy', 'predicates'",
        "'fabric', 'predicates', 'healthy'",
        "'healthy', 'fabric', 'predicates'",
        "'predicates', 'healthy', 'fabric'",
    ] {
        let seen = Arc::new(Mutex::new(HashMap::new()));
        let shared = seen.clone();
        let fabric = plugin("fabric", move || {
            Plugin::new().group_filter(Fabric(shared.clone())).group_score(Fabric(shared.clone()))
        });
        let healthy = plugin("healthy", || {
            filter(|cx, ask, verdicts| {
                verdicts.set_all(&cx.cluster().matching(&Requirement::exists("sick"), ask.nodes()), no());
            })
        });
        let config = format!(
            "topology.levels = ['ib']\ntiers = [{{ plugins = [{order}] }}, {{ plugins = ['binpack'] }}]"
        );
        let fixture = Fixture::with_plugins(
            &config,
            fabric.merge(healthy),
            (0..12).flat_map(|ib| (0..4).map(move |index| (ib, index))).map(node),
        );
        fixture.submit([Gang::new("train").within("ib").role(workers(2, 8).select("model", "h100"))]);

        let seen = seen.lock().unwrap();
        assert_eq!((seen.len(), seen["9"], seen["4"], seen["0"]), (10, 2, 3, 4));
        results.push(fixture.nodes("train"));
    }
    assert_eq!(results, [["4-0", "4-1"]; 4]);
}

#[test]
fn a_group_filters_refusal_is_the_reason_until_the_group_changes() {
    let registry = plugin("fabric", || Plugin::new().group_filter(Fabric(Arc::default())));
    let fixture = Fixture::with_plugins(
        "topology.levels = ['ib']\ntiers = [{ plugins = ['fabric'] }]",
        registry,
        ib_cluster("a", 2),
    );
    fixture.submit([gang("job", 2, 8).within("ib")]);
    assert_eq!(fixture.reason("job"), "0/2 nodes fit worker: 2 without a spare (fabric)");
    fixture.apply([Change::upsert_node(gpu_node("spare", 0).label("ib", "a"))]);
    assert_eq!(fixture.state("job"), GangState::Running);
}

/// A filter that notes how many nodes it was asked about in each call.
fn counting(calls: &Arc<Mutex<Vec<usize>>>, finish: fn(Plugin) -> Plugin) -> posse::plugin::Registry {
    let calls = calls.clone();
    plugin("counting", move || {
        let calls = calls.clone();
        finish(filter(move |_, ask, _| calls.lock().unwrap().push(ask.nodes().len())))
    })
}

#[test]
fn verdicts_are_cached_by_key_and_asked_again_only_for_what_changed() {
    type Finish = fn(Plugin) -> Plugin;
    let cases: [(Finish, &[usize]); 5] = [
        (|plugin| plugin, &[5, 5, 1]),
        (|plugin| plugin.key(|_, _| {}), &[5, 1]),
        (|plugin| plugin.key(|_, _| {}).depends_on(Depends::NodeTasks), &[5, 1, 1, 2]),
        (|plugin| plugin.key(|_, _| {}).depends_on(Depends::DomainTasks("ib".into())), &[5, 2, 2, 5]),
        (|plugin| plugin.key(|_, _| {}).depends_on(Depends::Outside), &[5, 5]),
    ];
    for (finish, expected) in cases {
        let calls = Arc::default();
        let config = "topology.levels = ['ib']\ntiers = [{ plugins = ['counting', 'binpack'] }]";
        let fixture = Fixture::with_plugins(
            config,
            counting(&calls, finish),
            ib_cluster("a", 2).chain(ib_cluster("b", 3)),
        );
        fixture.submit([gang("one", 1, 1), gang("same-shape", 1, 1), gang("other-shape", 1, 2)]);
        fixture.apply([
            Change::upsert_node(gpu_node("b-0", 8).label("ib", "b").label("new", "label")),
            Change::submit(gang("late", 1, 1)),
        ]);
        assert_eq!(*calls.lock().unwrap(), expected);
    }
}

struct Listed;

impl PreFilter for Listed {
    async fn candidates(&self, cx: &Context<'_>, task: &TaskInfo) -> PluginResult<Candidates> {
        Ok(match task.gang().annotations().get("nodes").map(Name::as_str) {
            None => Candidates::All,
            Some("") => Candidates::None(Cause::new("barred")),
            Some(names) => {
                Candidates::These(names.split(' ').filter_map(|name| cx.cluster().find(name)).collect())
            }
        })
    }
}

#[test]
fn filters_see_only_what_the_pre_filters_left() {
    let calls = Arc::default();
    let registry =
        counting(&calls, |plugin| plugin).merge(plugin("listed", || Plugin::new().pre_filter(Listed)));
    let fixture =
        Fixture::with_plugins("tiers = [{ plugins = ['counting', 'listed'] }]", registry, ib_cluster("a", 5));
    fixture.submit([
        gang("none", 1, 8).annotate("nodes", ""),
        gang("some", 2, 8).annotate("nodes", "a-3 a-4 ghost"),
        gang("all", 1, 8),
    ]);
    assert_eq!(*calls.lock().unwrap(), [2, 5]);
    assert_eq!(
        (fixture.nodes("some").join(" "), fixture.nodes("all").join(" ")),
        ("a-3 a-4".to_owned(), "a-0".to_owned())
    );
    assert_eq!(
        fixture.reason("none"),
        "it would never fit these nodes, even empty: 0/5 nodes fit worker: 5 barred (listed)"
    );
}

/// Asks a server on loopback which node is bad.
struct Webhook(std::net::SocketAddr);

impl AsyncFilter for Webhook {
    async fn filter(&self, cx: &Context<'_>, _: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let mut name = String::new();
        tokio::net::TcpStream::connect(self.0).await?.read_to_string(&mut name).await?;
        verdicts.set(cx.cluster().find(&name).ok_or("no such node")?, no());
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn async_filters_use_sockets_and_timers_and_their_calls_overlap() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        // Neither call is answered until both have connected.
        for (mut stream, _) in [listener.accept().await.unwrap(), listener.accept().await.unwrap()] {
            stream.write_all(b"a-0").await.unwrap();
        }
    });
    let registry = plugin("webhook", move || Plugin::new().async_filter(Webhook(address)));
    let fixture = Fixture::with_plugins("tiers = [{ plugins = ['webhook'] }]", registry, ib_cluster("a", 2));
    fixture.submit([gang("one", 1, 1), gang("two", 1, 2)]);
    assert_eq!([fixture.nodes("one"), fixture.nodes("two")], [["a-1"], ["a-1"]]);
}

#[test]
fn refusals_are_asked_again_on_invalidation_on_a_wake_up_or_with_back_off() {
    type Nudge = fn(&Fixture);
    let cases: [(Depends, Nudge); 3] = [
        (Depends::Node, |fixture| fixture.apply([Change::invalidate("door")])),
        (Depends::Node, |fixture| fixture.advance_to(7000)),
        (Depends::Outside, |fixture| fixture.advance_to(1000)),
    ];
    for (depends, nudge) in cases {
        let is_open = Arc::new(AtomicBool::new(false));
        let shared = is_open.clone();
        let registry = plugin("door", move || {
            let is_open = shared.clone();
            let door = filter(move |cx, ask, verdicts| {
                cx.waker().wake_at(Time::from_millis(7000).max(cx.now() + Duration::from_secs(1)));
                verdicts.set_all(ask.nodes(), if is_open.load(SeqCst) { Verdict::Fits } else { no() });
            });
            door.depends_on(depends.clone())
        });
        let fixture = Fixture::with_plugins("tiers = [{ plugins = ['door'] }]", registry, [gpu_node("n", 8)]);
        fixture.submit([gang("job", 1, 1)]);
        is_open.store(true, SeqCst);
        fixture.advance_to(999);
        assert_eq!(fixture.state("job"), GangState::Admitted);
        nudge(&fixture);
        assert_eq!(fixture.state("job"), GangState::Running);
    }
}

/// Lets each zone have one task, of any gang.
#[derive(Default)]
struct OnePerZone(HashMap<Name, i32>);

impl Ledger for OnePerZone {
    fn add(&mut self, _: &PlacedTask, node: &Node) {
        *self.0.entry(node.labels().get("zone").unwrap().clone()).or_default() += 1;
    }

    fn remove(&mut self, _: &PlacedTask, node: &Node) {
        *self.0.get_mut(node.labels().get("zone").unwrap()).unwrap() -= 1;
    }

    fn check(&self, cx: &Context<'_>, task: &TaskInfo, node: NodeId) -> Verdict {
        assert!(task.gang().annotations().get("poison").is_none(), "boom");
        match self.0.get(cx.cluster().node(node).labels().get("zone").unwrap()) {
            Some(1..) => Verdict::NotNow(Cause::new("in a taken zone")),
            _ => Verdict::Fits,
        }
    }
}

#[test]
fn a_ledger_sees_the_gangs_own_tasks_changed_labels_and_everything_again_after_a_failure() {
    let node = |name: &str, zone: &str| gpu_node(name, 8).label("zone", zone);
    let registry = plugin("zones", || Plugin::new().ledger(OnePerZone::default()));
    let fixture = Fixture::with_plugins(
        "tiers = [{ plugins = ['zones', 'binpack'] }]",
        registry,
        [node("a", "x"), node("b", "x"), node("c", "y")],
    );
    fixture.submit([gang("three", 3, 1), gang("two", 2, 1), gang("one", 1, 1)]);
    assert_eq!(fixture.nodes("two"), ["a", "c"]);
    assert_eq!(fixture.reason("one"), "0/3 nodes fit worker: 3 in a taken zone (zones)");

    fixture.submit([gang("breaks-it", 1, 1).annotate("poison", "yes")]);
    fixture.apply([Change::cancel("breaks-it"), Change::invalidate("zones")]);
    assert_eq!(fixture.state("one"), GangState::Admitted);
    fixture.apply([Change::upsert_node(node("a", "z"))]);
    assert_eq!(fixture.nodes("one"), ["b"]);
    fixture.apply(["one", "two"].map(Change::cancel));
    assert_eq!(fixture.nodes("three"), ["a", "b", "c"]);
}

pub struct ConfirmFn<F>(pub F);

impl<F: Fn(&Context<'_>, &[PlacedTask], &mut Verdicts) + 'static> Confirm for ConfirmFn<F> {
    async fn confirm(&self, cx: &Context<'_>, proposal: &Proposal, verdicts: &mut Verdicts) -> PluginResult {
        (self.0)(cx, proposal.tasks(), verdicts);
        Ok(())
    }
}

fn confirming(
    judge: impl Fn(&PlacedTask) -> Verdict + Clone + Send + Sync + 'static,
    nodes: impl Iterator<Item = Node>,
) -> Fixture {
    let registry = plugin("check", move || {
        let judge = judge.clone();
        let confirm = move |cx: &Context<'_>, tasks: &[PlacedTask], verdicts: &mut Verdicts| {
            tasks.iter().for_each(|task| verdicts.set(cx.cluster().find(task.node()).unwrap(), judge(task)));
        };
        Plugin::new().confirm(ConfirmFn(confirm)).only(|task| task.gang().name() != "unchecked")
    });
    Fixture::with_plugins(
        "topology.levels = ['ib']\ntiers = [{ plugins = ['check', 'binpack'] }]",
        registry,
        nodes,
    )
}

#[test]
fn a_confirms_refusal_excludes_those_nodes_and_the_search_repeats() {
    let is_strict = Arc::new(AtomicBool::new(true));
    let shared = is_strict.clone();
    let judge = move |task: &PlacedTask| {
        if task.node() == "a-1" && shared.load(SeqCst) { no() } else { Verdict::Fits }
    };
    let fixture = confirming(judge, ib_cluster("a", 2).chain(ib_cluster("b", 3)));
    fixture.submit([gang("first", 2, 8).within("ib")]);
    fixture.submit([gang("second", 2, 8).within("ib")]);
    assert_eq!(fixture.nodes("first"), ["b-0", "b-1"]);
    assert!(fixture.reason("second").contains("1 unwanted (check)"), "{}", fixture.reason("second"));
    is_strict.store(false, SeqCst);
    fixture.advance_to(1000);
    assert_eq!(fixture.nodes("second"), ["a-0", "a-1"]);
}

#[test]
fn a_confirm_that_refuses_node_after_node_is_asked_a_bounded_number_of_times() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let fixture = confirming(
        move |_| if counter.fetch_add(1, SeqCst) < 99 { no() } else { Verdict::Fits },
        ib_cluster("a", 100),
    );
    fixture.submit([gang("job", 1, 8)]);
    assert_eq!(
        (calls.load(SeqCst), fixture.reason("job").as_str()),
        (64, "plugin check refused 64 placements in a row")
    );
    fixture.advance_to(1000);
    assert_eq!(fixture.nodes("job"), ["a-99"]);
}

#[test]
fn room_is_promised_during_a_confirm_and_the_promise_ends_with_its_node_or_gang() {
    let cases = [
        (None, ["a-0", "a-1"]),
        (Some(Change::remove_node("a-0")), ["a-2", "a-1"]),
        (Some(Change::cancel("job")), ["", "a-1"]),
    ];
    for (change, expected) in cases {
        let (gate, keeper) = gate();
        let fixture = confirming(
            move |_| {
                gate.pass();
                Verdict::Fits
            },
            ib_cluster("a", 3),
        );
        fixture.0.apply([Change::submit(gang("job", 1, 8))]).wait().unwrap();
        keeper.await_arrival();
        fixture.0.apply([Change::advance_clock(Time::from_millis(100))]).wait().unwrap();
        fixture.0.submit(gang("unchecked", 1, 8)).wait().unwrap().placed().wait().unwrap();
        assert_eq!(fixture.state("job"), GangState::Admitted);
        fixture.0.apply(change).wait().unwrap();
        drop(keeper);
        fixture.apply([]);
        assert_eq!(["job", "unchecked"].map(|gang| fixture.nodes(gang).join("")), expected);
        fixture.submit([Gang::new("rest").role(workers(3, 8).min(1))]);
        let snapshot = fixture.0.snapshot().wait().unwrap();
        assert_eq!(
            snapshot.gangs.iter().map(|gang| gang.tasks.len()).sum::<usize>(),
            snapshot.nodes.len(),
            "no room leaks"
        );
    }
}

/// Scores a node by a label, and counts the nodes that it scores.
struct ByLabel(&'static str, Arc<AtomicUsize>);

impl NodeScore for ByLabel {
    fn score(
        &mut self,
        cx: &Context<'_>,
        _: &TaskInfo,
        nodes: &[NodeId],
        scores: &mut [i32],
    ) -> PluginResult {
        self.1.fetch_add(nodes.len(), SeqCst);
        for (node, score) in nodes.iter().zip(scores) {
            *score = cx.cluster().node(*node).labels().get(self.0).map_or(Ok(0), |value| value.parse())?;
        }
        Ok(())
    }
}

#[test]
fn the_first_tier_that_tells_nodes_apart_decides_and_a_tier_adds_by_weight() {
    let node = |name, x: &str, y: &str| gpu_node(name, 8).label("x", x).label("y", y);
    for (tiers, expected) in [
        ("['x'] }, { plugins = ['y']", "b"),
        ("['y'] }, { plugins = ['x']", "d"),
        ("['x', 'y']", "c"),
        ("[{ name = 'x', weight = 10 }, 'y']", "b"),
    ] {
        let by = |label| plugin(label, move || Plugin::new().node_score(ByLabel(label, Arc::default())));
        let nodes = [node("a", "5", "-9"), node("b", "5", "1"), node("c", "4", "7"), node("d", "-5", "8")];
        let fixture = Fixture::with_plugins(
            &format!("tiers = [{{ plugins = {tiers} }}]"),
            by("x").merge(by("y")),
            nodes,
        );
        fixture.submit([gang("job", 1, 8)]);
        assert_eq!(fixture.nodes("job"), [expected], "{tiers}");
    }
}

#[test]
fn work_follows_change_and_not_the_size_of_the_cluster() {
    let scored = Arc::new(AtomicUsize::new(0));
    let counter = scored.clone();
    let registry = plugin("x", move || Plugin::new().node_score(ByLabel("x", counter.clone())));
    let fixture = Fixture::with_plugins("tiers = [{ plugins = ['x'] }]", registry, ib_cluster("a", 1000));
    (0..50).for_each(|index| fixture.submit([gang(&index.to_string(), 1, 3)]));
    // Every node once, and then each node that a task left with room for another.
    assert_eq!(scored.load(SeqCst), 1000 + 25);
}

struct Refuser(Arc<AtomicUsize>);

impl GroupFilter for Refuser {
    fn check(&mut self, _: &Context<'_>, _: &TaskInfo, _: &Group<'_>) -> PluginResult<Verdict> {
        self.0.fetch_add(1, SeqCst);
        Ok(no())
    }
}

#[test]
fn a_gang_that_failed_sleeps_and_gangs_equal_to_it_are_not_tried() {
    let tries = Arc::new(AtomicUsize::new(0));
    let counter = tries.clone();
    let registry = plugin("refuser", move || Plugin::new().group_filter(Refuser(counter.clone())));
    let fixture = Fixture::with_plugins(
        "reserve_after = '1h'\ntopology.levels = ['ib']\ntiers = [{ plugins = ['refuser'] }]",
        registry,
        ib_cluster("a", 1),
    );
    (0..20).for_each(|index| fixture.submit([gang(&index.to_string(), 1, 1).within("ib")]));
    fixture.advance_to(1_000_000);
    assert_eq!(tries.load(SeqCst), 1);
    fixture.apply(ib_cluster("a", 2).map(Change::upsert_node));
    assert_eq!(tries.load(SeqCst), 2);
}

#[test]
fn a_large_gang_sleeps_until_all_the_room_that_it_lacks_has_come() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let count = move || {
        let counter = counter.clone();
        filter(move |_, _, _| _ = counter.fetch_add(1, SeqCst)).only(|task| task.gang().name() == "large")
    };
    let config = "reserve_after = '1h'\ntiers = [{ plugins = ['count'] }]";
    let fixture = Fixture::with_plugins(config, plugin("count", count), ib_cluster("a", 1));
    fixture.submit([gang("large", 4, 8)]);
    let join = |index: u32| {
        fixture.apply([Change::upsert_node(gpu_node(&format!("new-{index}"), 8))]);
        (calls.load(SeqCst), fixture.nodes("large").len())
    };
    assert_eq!([1, 2, 3].map(join), [(1, 0), (1, 0), (2, 4)]);
}

#[test]
fn a_promise_outlasts_repeated_calls_but_not_a_pause() {
    let repeats = || {
        [
            Change::resize("job", "worker", 1, 1),
            Change::upsert_foreign("daemon", posse::Needs::new(), posse::Running::on("a-0")),
        ]
    };
    for (changes, state) in
        [(repeats().to_vec(), GangState::Running), (vec![Change::pause()], GangState::Admitted)]
    {
        let ((gate, keeper), calls) = (gate(), Arc::new(AtomicUsize::new(0)));
        let counter = calls.clone();
        let judge = move |_: &PlacedTask| {
            counter.fetch_add(1, SeqCst);
            gate.pass();
            Verdict::Fits
        };
        let fixture = confirming(judge, ib_cluster("a", 1));
        fixture.0.apply([Change::submit(gang("job", 1, 8))].into_iter().chain(repeats())).wait().unwrap();
        keeper.await_arrival();
        fixture.0.apply(changes).wait().unwrap();
        drop(keeper);
        fixture.apply([]);
        assert_eq!((fixture.state("job"), calls.load(SeqCst)), (state, 1));
    }
}

#[test]
fn invalidating_a_confirm_gives_back_the_nodes_that_it_refused() {
    let calls = Arc::new(AtomicUsize::new(0));
    let fixture = confirming(
        move |_| if calls.fetch_add(1, SeqCst) == 0 { no() } else { Verdict::Fits },
        ib_cluster("a", 1),
    );
    fixture.submit([gang("job", 1, 8)]);
    assert_eq!(fixture.state("job"), GangState::Admitted);
    fixture.apply([Change::invalidate("check")]);
    assert_eq!(fixture.state("job"), GangState::Running);
}
