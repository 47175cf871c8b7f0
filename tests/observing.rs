//! What a host reads without a ticket: lists, some gangs' reasons and the metrics.

use std::time::Duration;

use posse::plugin::Plugin;
use posse::{Change, EvictionCause, GangState};

use crate::support::{Fixture, filter, gang, ib_cluster, plugin};

#[test]
fn a_list_says_which_gangs_wait_and_only_those_have_reasons() {
    let fixture = Fixture::new("", ib_cluster("a", 2));
    fixture.submit([gang("runs", 1, 8), gang("raised", 1, 8), gang("waits", 1, 8), gang("ends", 1, 8)]);
    fixture.apply([Change::cancel("ends"), Change::resize("raised", "worker", 2, 2)]);
    let mut gangs = fixture.0.gangs().unwrap();
    gangs.sort_by(|a, b| a.info.name().cmp(b.info.name()));
    let gangs: Vec<_> = gangs
        .iter()
        .map(|gang| (gang.info.name().as_str(), gang.state == GangState::Running, gang.is_waiting))
        .collect();
    assert_eq!(
        gangs,
        [("ends", false, false), ("raised", true, true), ("runs", true, false), ("waits", false, true)]
    );
    let reasons = fixture.0.reasons_of(["runs", "waits", "unknown"]).wait().unwrap();
    assert_eq!(reasons, fixture.0.reasons().wait().unwrap()[1..]);
}

#[test]
fn a_wait_counts_once_however_often_the_gang_starts() {
    let fixture = Fixture::new("", []);
    fixture.submit([gang("low", 1, 8).grace(Duration::ZERO)]);
    fixture.advance_to(2000);
    fixture.apply(ib_cluster("a", 1).map(Change::upsert_node));
    fixture.advance_to(9000);
    fixture.submit([gang("high", 1, 8).priority(1)]);
    fixture.apply([Change::cancel("high")]);
    let metrics = fixture.0.metrics().unwrap();
    assert_eq!((metrics.placed_tasks, metrics.evicted_tasks[&EvictionCause::Preempt]), (3, 1));
    let filled: Vec<_> = metrics.waits.buckets().filter(|(_, count)| *count > 0).collect();
    assert_eq!(filled, [(Some(Duration::from_micros(10)), 1), (Some(Duration::from_secs(3)), 1)]);
    assert_eq!(metrics.waits.sum(), Duration::from_secs(2));
}

#[test]
fn a_filter_can_score_and_its_scores_follow_its_verdicts() {
    let scoring = || -> Plugin {
        let by_label = filter(|cx, ask, verdicts| {
            for node in ask.nodes().iter() {
                verdicts.set_score(
                    node,
                    cx.cluster().node(node).labels().get("score").map_or(0, |score| score.parse().unwrap()),
                );
            }
        });
        by_label.scores_in_filter()
    };
    let fixture =
        Fixture::with_plugins("tiers = [{ plugins = ['own'] }]", plugin("own", scoring), ib_cluster("a", 3));
    for (at, (scored, score, expected)) in
        [(1, "5", "a-1"), (2, "9", "a-2"), (2, "-1", "a-1")].into_iter().enumerate()
    {
        fixture.apply(
            ib_cluster("a", 3).nth(scored).map(|node| Change::upsert_node(node.label("score", score))),
        );
        fixture.submit([gang(&at.to_string(), 1, 1)]);
        assert_eq!(fixture.nodes(&at.to_string()), [expected]);
    }
    assert_eq!(fixture.0.metrics().unwrap().plugins["own"].calls.count(), 3);
}
