//! Forecasts and what-ifs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use posse::plugin::{Ask, AsyncFilter, Context, Ledger, NodeId, Plugin, PluginResult, Verdict, Verdicts};
use posse::{
    Cause, Change, Comparison, Config, EventKind, Forecast, Gang, Node, PlacedTask, Posse, Requirement,
    Serviced, TaskInfo, Time, WhatIf, Window,
};
use posse_sim::Simulator;
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{Fixture, gang, gpu_node, ib_cluster, plugin, seeded};

fn lasting(name: &str, nodes: u32, seconds: u64) -> Gang {
    gang(name, nodes, 8).estimate(Duration::from_secs(seconds))
}

fn at(seconds: u64) -> Time {
    Time::from_millis(seconds * 1000)
}

fn starts(forecast: &Forecast) -> Vec<(&str, Option<u64>)> {
    let after = |start: Time| (start - forecast.time).as_secs_f64().round() as u64;
    forecast.gangs.iter().map(|of| (of.gang.as_str(), of.start.map(after))).collect()
}

/// Two nodes are taken for 100 s, and three gangs wait in line.
fn line() -> Fixture {
    let cluster = Fixture::new("reserve_after = 0\ntopology.levels = ['ib']", ib_cluster("a", 2));
    cluster.submit([
        lasting("runs", 2, 100),
        lasting("first", 2, 50),
        lasting("second", 1, 30),
        lasting("third", 2, 10).within("ib"),
    ]);
    cluster
}

fn what_if(cluster: &Fixture, question: WhatIf) -> Comparison {
    cluster.0.what_if(question).wait().unwrap()
}

#[test]
fn each_gang_in_line_gets_its_own_start_and_nothing_changes() {
    let cluster = line();
    let (before, mut events) = cluster.0.subscribe().wait().unwrap();
    let forecast = cluster.0.forecast().wait().unwrap();
    assert_eq!(starts(&forecast), [("first", Some(100)), ("second", Some(150)), ("third", Some(180))]);
    what_if(&cluster, WhatIf::new().changes([Change::cancel("runs")]));
    assert_eq!(
        (cluster.0.snapshot().wait().unwrap().gangs, events.try_recv().unwrap()),
        (before.gangs, None)
    );
    assert_eq!(cluster.explain("third").expected_start, Some(at(180)));
    cluster.apply([Change::cancel("first")]);
    assert_eq!(cluster.explain("third").expected_start, Some(at(130)));
}

#[test]
fn on_the_wall_clock_it_counts_graces_holds_dependencies_and_missing_estimates() {
    let cluster = Fixture(Posse::builder().start().wait().unwrap());
    cluster.apply(ib_cluster("a", 2).map(Change::upsert_node));
    cluster.submit([
        gang("endless", 1, 8).preemptible(false),
        lasting("victim", 1, 9000).grace(Duration::from_secs(600)),
    ]);
    std::thread::sleep(Duration::from_millis(5));
    cluster.submit([
        lasting("taker", 1, 1200).priority(1),
        lasting("held", 1, 5).held(true),
        lasting("follows", 1, 60).after("victim"),
    ]);
    let forecast = cluster.0.recent_forecast().wait().unwrap().unwrap();
    let minutes: Vec<_> =
        starts(&forecast).iter().map(|(gang, start)| (*gang, start.map(|start| (start + 30) / 60))).collect();
    assert_eq!(minutes, [("victim", Some(30)), ("taker", Some(10)), ("held", None), ("follows", Some(180))]);
    assert!(
        forecast.gangs.iter().all(|gang| gang.ahead_without_estimates == usize::from(gang.gang != "held"))
    );
}

#[derive(Clone)]
struct Outside(Arc<AtomicUsize>);

impl AsyncFilter for Outside {
    async fn filter(&self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        self.0.fetch_add(1, Relaxed);
        verdicts.set_all(
            &cx.cluster().matching(&Requirement::exists("sick"), ask.nodes()),
            Verdict::Never(Cause::new("sick")),
        );
        Ok(())
    }
}

impl Ledger for Outside {
    fn add(&mut self, _: &PlacedTask, _: &Node) {
        self.0.fetch_add(1, Relaxed);
    }

    fn remove(&mut self, _: &PlacedTask, _: &Node) {}

    fn check(&self, _: &Context<'_>, _: &TaskInfo, _: NodeId) -> Verdict {
        Verdict::Fits
    }
}

#[test]
fn a_plugin_that_may_reach_outside_is_not_asked_and_its_verdicts_stand() {
    for is_self_contained in [false, true] {
        let calls = Outside(Arc::default());
        let own = calls.clone();
        let make = move || {
            own.0.fetch_add(1, Relaxed);
            let plugin = Plugin::new().async_filter(own.clone()).ledger(own.clone());
            if is_self_contained { plugin.self_contained() } else { plugin }
        };
        let nodes = [gpu_node("sick", 8).label("sick", ""), gpu_node("well", 8)];
        let cluster =
            Fixture::with_plugins("tiers = [{ plugins = ['outside'] }]", plugin("outside", make), nodes);
        cluster.submit([lasting("runs", 1, 100), lasting("waits", 1, 100)]);
        let before = calls.0.load(Relaxed);
        let compared = what_if(&cluster, WhatIf::new().nodes_like("sick", 1));
        assert_eq!(starts(&compared.before), [("waits", Some(100))]);
        assert_eq!(starts(&compared.after), [("waits", Some(if is_self_contained { 100 } else { 0 }))]);
        assert_eq!(
            (calls.0.load(Relaxed) > before, compared.after.left_out.is_empty()),
            (is_self_contained, is_self_contained)
        );
    }
}

#[test]
fn a_what_if_says_whose_start_moves_and_who_is_evicted() {
    let cluster = line();
    cluster.advance_to(10_000);
    let window = Window::new(Serviced::labels([("ib", "a")]), at(155), at(500));
    let shortest =
        Config::from_toml("topology.levels = ['ib']\nqueues.default.order = ['shortest']").unwrap();
    for (question, moved, evicted) in [
        (WhatIf::new(), "", ""),
        (WhatIf::new().nodes_like("a-0", 2), "first@10 second@60 third@90", ""),
        (WhatIf::new().changes([Change::maintain(window)]), "second@500 third@530", ""),
        (WhatIf::new().config(shortest), "first@140 second@110 third@100", ""),
        (
            WhatIf::new().changes([Change::submit(lasting("urgent", 2, 5).priority(1))]),
            "first@145 second@195 third@225 urgent@40",
            "runs",
        ),
    ] {
        let compared = what_if(&cluster, question);
        let shown = compared
            .moved()
            .map(|(_, after)| format!("{}@{}", after.gang, after.start.unwrap().as_millis() / 1000));
        assert_eq!(shown.collect::<Vec<_>>().join(" "), moved);
        assert_eq!(compared.added_evictions().map(|of| of.gang.as_str()).collect::<String>(), evicted);
    }
}

#[test]
fn the_fewest_nodes_that_start_a_gang_in_time_count_the_gangs_ahead_of_it() {
    let cluster = line();
    cluster.submit([lasting("held", 1, 1).held(true)]);
    for (gang, by, nodes) in [
        ("third", 0, Some(5)),
        ("third", 30, Some(4)),
        ("first", 0, Some(2)),
        ("third", 180, Some(0)),
        ("held", 999, None),
    ] {
        let compared = what_if(&cluster, WhatIf::new().nodes_for(gang, "a-1", at(by)));
        let start = compared.after.gang(gang).unwrap().start;
        assert_eq!(
            (compared.nodes_needed, start.is_some_and(|start| start <= at(by))),
            (nodes, nodes.is_some()),
            "{gang} by {by}"
        );
    }
}

#[test]
fn the_fewest_nodes_allow_for_the_guarantees_of_other_queues() {
    let cluster = Fixture::new("queues.idle.guarantee.gpu = 32", [gpu_node("a", 8), gpu_node("b", 8)]);
    cluster.submit([gang("waits", 1, 8)]);
    assert_eq!(what_if(&cluster, WhatIf::new().nodes_for("waits", "a", at(60))).nodes_needed, Some(3));
}

#[test]
fn it_ends_without_a_gang_that_never_fits_and_goes_on_for_one_that_waits_long() {
    let cluster = Fixture::new("", [gpu_node("n", 100)]);
    let small = |index| gang(&format!("small-{index}"), 1, 1).estimate(Duration::from_secs(index));
    cluster.submit((1..=100).map(small));
    cluster.apply([Change::maintain(Window::new(Serviced::node("n"), at(50), at(500)))]);
    cluster.submit([gang("never", 1, 101), gang("whole", 1, 100)]);
    assert_eq!(starts(&cluster.0.forecast().wait().unwrap()), [("never", None), ("whole", Some(500))]);
}

#[test]
fn no_built_in_plugin_is_left_out() {
    assert_eq!(line().0.forecast().wait().unwrap().left_out, [] as [&str; 0]);
}

#[test]
fn a_gang_whose_estimate_is_above_its_limit_fails_there_and_takes_its_grace() {
    let cluster = Fixture::new("", [gpu_node("n", 8)]);
    let limited =
        lasting("limited", 1, 500).time_limit(Duration::from_secs(100)).grace(Duration::from_secs(20));
    cluster.submit([limited, lasting("after", 1, 10).after("limited"), lasting("next", 1, 10)]);
    assert_eq!(starts(&cluster.0.forecast().wait().unwrap()), [("after", None), ("next", Some(120))]);
}

#[test]
fn a_what_if_about_something_that_is_not_there_is_refused() {
    let cluster = line();
    cluster.advance_to(10_000);
    let window =
        |nodes, until| WhatIf::new().changes([Change::maintain(Window::new(nodes, at(0), at(until)))]);
    for (question, words) in [
        (WhatIf::new().nodes_like("a-9", 1), "unknown node `a-9`"),
        (WhatIf::new().nodes_like("a-0", u32::MAX), "at most 100000 nodes"),
        (WhatIf::new().changes([Change::cordon("b", true)]), "unknown node `b`"),
        (WhatIf::new().changes([Change::cancel("frist")]), "no gang `frist`"),
        (window(Serviced::labels([("ib", "z")]), 99), "no node has them all"),
        (window(Serviced::node("a-0"), 5), "it has passed"),
        (WhatIf::new().nodes_for("runs", "a-0", at(20)), "unknown waiting gang `runs`"),
        (WhatIf::new().config(Config::default()), "the gang `third` has not ended"),
    ] {
        let error = cluster.0.what_if(question).wait().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, max_shrink_time: 10_000, ..seeded() })]

    #[test]
    fn with_exact_estimates_and_no_later_input_it_comes_true(
        drawn in vec((0..60_u32, 1..4_u32, 0..4_u32, 5..200_u32, 0..3_u32, 0..2_u32), 5..25),
        (reserve_after, from) in (0..40_u32, 60..200_u32),
    ) {
        let gang = |(name, (at, replicas, size, runs, queue, priority)): (usize, &(u32, u32, u32, u32, u32, u32))| json!({
            "name": format!("g{name}"), "at": at, "duration": runs, "estimate": runs, "queue": format!("q{queue}"),
            "priority": priority, "grace": runs % 3 * 4, "roles": [{"name": "w", "replicas": replicas, "requests": {"gpu": 1 << size}}],
        });
        let text = json!({
            "config": {
                "actions": ["enqueue", "allocate", "preempt", "reclaim", "backfill", "defragment"], "reserve_after": reserve_after,
                "queues": {"q0": {}, "q1": {"guarantee": {"gpu": 8}, "lend": true}, "q2": {"order": ["shortest"]}},
            },
            "nodes": [{"name": "n", "count": 3, "resources": {"gpu": 8}}],
            "gangs": drawn.iter().enumerate().map(gang).collect::<Vec<_>>(),
            "events": [{"at": 30, "action": "maintain", "node": "n-1", "from": from, "until": from + 50}],
        });
        let simulator = Simulator::new().threads(1).forecast();
        let run = |until| simulator.run(&simulator.scenario_from_json(&text.to_string()).unwrap().until(Duration::from_secs(until))).unwrap();
        let (forecast, later) = (run(60).forecast.unwrap(), run(100_000).events);
        for expected in &forecast.gangs {
            let is_its = |kind: &EventKind| matches!(kind, EventKind::Placed { gang, .. } if *gang == expected.gang);
            let actual = later.iter().find(|event| event.time > at(60) && is_its(&event.kind));
            prop_assert_eq!(expected.start, actual.map(|event| event.time), "{}", expected.gang);
        }
    }
}
