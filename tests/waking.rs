//! Gangs that find no victims sleep, and try again only when that could help and the allowance lets them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use posse::plugin::{Context, Plugin, PluginResult, Verdict, VictimGuard};
use posse::{Cause, Change, Config, GangInfo, PlacedTask, Posse, Running, Time};

use crate::support::{Fixture, LIMIT, gang, gpu_node, plugin};

const CONFIG: &str = "[[tiers]]\nplugins = ['priority', 'predicates', 'guard']";

/// Refuses every victim until the host sets the budget `open` or the node `tiny` has a task. It counts how often it is asked.
struct Guard(Arc<AtomicU32>);

impl VictimGuard for Guard {
    fn check(&mut self, cx: &Context<'_>, _: &GangInfo, _: &[PlacedTask]) -> PluginResult<Verdict> {
        self.0.fetch_add(1, Ordering::Relaxed);
        let cluster = cx.cluster();
        let is_tiny_used = cluster.find("tiny").is_some_and(|node| !cluster.tasks_on(node).is_empty());
        Ok(if is_tiny_used || cluster.budget("open").is_some() {
            Verdict::Fits
        } else {
            Verdict::NotNow(Cause::new("shut"))
        })
    }
}

/// A full node, and a gang of higher priority that has looked for victims once.
fn blocked_by_a_guard(builder: posse::Builder) -> (Fixture, impl Fn() -> u32) {
    let checks = Arc::new(AtomicU32::new(0));
    let counted = checks.clone();
    let registry = plugin("guard", move || Plugin::new().victim_guard(Guard(counted.clone())));
    let builder = builder.config(Config::from_toml(CONFIG).unwrap()).registry(registry);
    let fixture = Fixture(builder.start().wait().unwrap());
    fixture.apply([
        Change::upsert_node(gpu_node("n", 8)),
        Change::submit(gang("low", 1, 8).grace(Duration::ZERO)),
        Change::adopt("low", "worker-0", Running::on("n").since(Time::ZERO)),
    ]);
    fixture.submit([gang("high", 1, 8).priority(1)]);
    (fixture, move || checks.load(Ordering::Relaxed))
}

#[test]
fn time_alone_repeats_no_search_unless_a_victim_was_too_young() {
    let (fixture, checks) = blocked_by_a_guard(Posse::builder().manual_clock());
    assert_eq!(checks(), 0, "the victim has started in this instant");
    fixture.advance_to(1000);
    let in_one_search = checks();
    assert!(in_one_search > 0);
    (2..10).for_each(|second| fixture.advance_to(second * 1000));
    assert_eq!(checks(), in_one_search);
    fixture.apply([Change::set_budget("open", 1)]);
    assert_eq!(fixture.running(), ["high"]);
}

#[test]
fn on_a_manual_clock_a_search_that_is_put_off_still_comes_in_its_instant() {
    let (fixture, _) = blocked_by_a_guard(Posse::builder().manual_clock().search_allowance(0));
    fixture.advance_to(1000);
    // The search of `high` comes first, and overdraws the allowance. Only then does `small` open the guard.
    fixture.apply([Change::upsert_node(gpu_node("tiny", 1)), Change::submit(gang("small", 1, 1))]);
    assert_eq!(fixture.running(), ["high", "small"]);
}

#[test]
fn on_the_wall_clock_a_search_that_is_put_off_comes_with_no_further_change() {
    let (fixture, checks) = blocked_by_a_guard(Posse::builder().search_allowance(0));
    let mut high = fixture.0.ticket("high").wait().unwrap();
    // Each change wakes the search, and each search overdraws the allowance.
    (0..50).for_each(|left| fixture.apply([Change::set_budget("other", left)]));
    assert!(checks() > 0);
    fixture.apply([Change::set_budget("open", 1)]);
    let timer = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let placed = timer.block_on(async { tokio::time::timeout(LIMIT, high.placed()).await });
    assert!(placed.unwrap().unwrap().is_some());
}
