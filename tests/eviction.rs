//! Who is evicted for whom, and what hosts are told of it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use posse::plugin::{
    Confirm, Context, Depends, Plugin, PluginResult, Proposal, Verdict, Verdicts, VictimGuard,
};
use posse::{
    Cause, Change, Entitlement, EvictionCause, Gang, GangInfo, GangState, NoEviction, Outcome, PlacedTask,
    Role, Running, Task, Time,
};

use crate::support::{Fixture, brittle, filter, gangs_of, gpu_node, ib_cluster, plugin, workers};

/// Four nodes, each with one gang. `low-0` has run longest.
fn fill(fixture: &Fixture, change: impl Fn(u64, Gang) -> Gang) {
    for at in 0..4 {
        fixture.submit([change(at, brittle(&format!("low-{at}"), 1, 8))]);
        fixture.advance_to(1000 * (at + 1));
    }
}

fn full(config: &str, change: impl Fn(u64, Gang) -> Gang) -> Fixture {
    let fixture = Fixture::new(config, ib_cluster("a", 4));
    fill(&fixture, change);
    fixture
}

fn high(replicas: u32) -> Gang {
    brittle("high", replicas, 8).priority(1)
}

#[test]
fn the_least_work_is_lost_and_a_checkpoint_saves_it() {
    let fixture = full("", |_, gang| gang);
    assert_eq!(gangs_of(&fixture.0.dry_run(high(1)).wait().unwrap().victims), ["low-3"]);
    fixture.apply([Change::checkpoint("low-1"), Change::submit(high(1))]);
    assert_eq!(fixture.running(), ["low-0", "low-2", "low-3", "high"]);

    let evicted = fixture.0.status("low-1").unwrap().evicted.unwrap();
    assert_eq!((evicted.cause, evicted.time), (EvictionCause::Preempt, Time::from_millis(4000)));
    assert_eq!(evicted.to_string(), "preempted by high, which comes first in its queue");
}

#[test]
fn an_entitlement_decides_how_much_a_gang_may_take_from_other_queues() {
    let owed = "[queues.a]\n[queues.b]\nguarantee = { gpu = 8 }\nlend = true";
    let covered = "[queues.a]\nguarantee = { gpu = 32 }\nlend = true\n[queues.b]";
    let capped = "[queues.a]\n[queues.b]\ncapability = { gpu = 4 }";
    for (case, config, entitlement, priority, replicas, victims) in [
        ("up to the share", owed, Entitlement::Share, 0, 2, 2),
        ("up to the guarantee", owed, Entitlement::Guarantee, 0, 1, 1),
        ("past the guarantee", owed, Entitlement::Guarantee, 0, 2, 0),
        ("with no guarantee", "[queues.a]\n[queues.b]", Entitlement::Guarantee, 0, 1, 0),
        ("from a covered queue by share", covered, Entitlement::Share, 0, 1, 0),
        ("from a covered queue by priority", covered, Entitlement::Priority, 0, 1, 1),
        ("from a higher priority", covered, Entitlement::Priority, -1, 1, 0),
        ("past its own limit", capped, Entitlement::Priority, 0, 1, 0),
    ] {
        let fixture = full(config, |_, gang| gang.queue("a"));
        fixture.submit([high(replicas).queue("b").priority(priority).entitlement(entitlement)]);
        let spared = fixture.running().iter().filter(|gang| gang.starts_with("low")).count();
        assert_eq!(4 - spared, victims, "{case}");
    }
}

#[test]
fn a_reluctant_task_goes_only_where_no_other_would_do() {
    let fixture = Fixture::new("", ib_cluster("a", 3));
    // The most reluctant has the lowest priority and the least work to lose.
    for reluctance in 0..3_u8 {
        let role = Role::of_tasks("worker", [Task::new("task").reluctance(reluctance)]).request("gpu", 8);
        fixture.submit([Gang::new(format!("low-{reluctance}")).priority(-i32::from(reluctance)).role(role)]);
        fixture.advance_to(1000 * (u64::from(reluctance) + 1));
    }
    for replicas in 1..=3 {
        let victims = fixture.0.dry_run(high(replicas)).wait().unwrap().victims;
        assert_eq!(gangs_of(&victims), ["low-0", "low-1", "low-2"][..replicas as usize]);
    }
}

#[test]
fn a_dry_run_names_victims_and_evicts_nobody() {
    let fixture = full("", |at, gang| gang.priority(-(at as i32 % 2)));
    let explanation = fixture.0.dry_run(high(2)).wait().unwrap();
    assert!(matches!(&explanation.outcome, Outcome::Evicts(tasks) if tasks.len() == 2));
    assert_eq!(gangs_of(&explanation.victims), ["low-1", "low-3"]);
    assert_eq!(fixture.running().len(), 4);
}

#[test]
fn an_explanation_says_why_a_gang_may_not_evict() {
    let teams = "[queues.a]\n[queues.b]";
    let small = || brittle("high", 1, 1).queue("b");
    let cases = [
        ("actions = ['allocate']", "default", high(1), NoEviction::Off),
        ("", "default", high(1).evicts(false), NoEviction::OptedOut),
        ("", "default", high(1).priority(0), NoEviction::NoVictims),
        ("min_runtime = '1h'", "default", high(1), NoEviction::TooYoung),
        ("", "default", high(4), NoEviction::NotEnough),
        (teams, "a", high(3).queue("b"), NoEviction::AboveShare),
        (&format!("reclaim_ratio = 7.5\n{teams}"), "a", small(), NoEviction::VictimTooLarge),
    ];
    for (config, queue, gang, why) in cases {
        let fixture =
            full(config, |at, gang| gang.queue(queue).preemptible(at > 0 || why != NoEviction::NotEnough));
        fixture.submit([gang]);
        assert_eq!((fixture.explain("high").no_eviction, fixture.running().len()), (Some(why), 4));
    }
}

#[test]
fn extra_replicas_say_that_they_spare_whole_gangs() {
    let fixture = Fixture::new("", ib_cluster("a", 3));
    fixture.submit([brittle("low", 2, 8)]);
    fixture.advance_to(1000);
    fixture.submit([Gang::new("high").priority(2).role(workers(3, 8).min(1))]);
    assert_eq!(fixture.explain("high").no_eviction, Some(NoEviction::NoExtras));
}

#[test]
fn a_dry_run_counts_what_the_gang_would_add_to_its_queues_share() {
    let fixture = full("[queues.a]\n[queues.b]", |_, gang| gang.queue("a"));
    let before = fixture.0.queues().wait().unwrap();
    assert_eq!(gangs_of(&fixture.0.dry_run(high(2).queue("b")).wait().unwrap().victims), ["low-2", "low-3"]);
    assert_eq!(fixture.0.queues().wait().unwrap(), before);
}

#[test]
fn conformance_spares_protected_tasks() {
    let protect = |at: u64, gang: Gang| {
        Gang::new(gang.info().name()).grace(gang.info().grace()).role(workers(1, 8).protected(at > 0))
    };
    let fixture = full("", protect);
    fixture.submit([high(2)]);
    assert_eq!(
        fixture.explain("high").no_eviction.unwrap().to_string(),
        "conformance refuses: protected role worker"
    );
    fixture.apply([Change::resize("high", "worker", 1, 1)]);
    assert_eq!(fixture.running(), ["low-1", "low-2", "low-3", "high"]);
}

#[test]
fn a_budget_limits_all_victims_together_and_is_spent() {
    let fixture = full("", |at, gang| if at > 0 { gang.annotate("disruption-budget", "web") } else { gang });
    fixture.apply([Change::set_budget("web", 1), Change::submit(high(3))]);
    assert_eq!(fixture.running().len(), 4);
    assert!(fixture.explain("high").no_eviction.unwrap().to_string().ends_with("budget web"));

    fixture.apply([Change::resize("high", "worker", 2, 2)]);
    assert_eq!(fixture.running(), ["low-1", "low-2", "high"]);
    fixture.submit([high(1).renamed("next")]);
    assert_eq!(fixture.running(), ["low-1", "low-2", "high"]);
    fixture.apply([Change::remove_budget("web")]);
    assert_eq!(fixture.running(), ["low-1", "high", "next"]);
}

struct Panicking;

impl VictimGuard for Panicking {
    fn check(&mut self, _: &Context<'_>, _: &GangInfo, _: &[PlacedTask]) -> PluginResult<Verdict> {
        panic!("broken guard")
    }
}

#[test]
fn a_broken_guard_stops_evictions_unless_it_is_ignorable() {
    for is_ignorable in [false, true] {
        let config = format!("tiers = [{{ plugins = [{{ name = 'guard', ignorable = {is_ignorable} }}] }}]");
        let fixture = Fixture::with_plugins(
            &config,
            plugin("guard", || Plugin::new().victim_guard(Panicking)),
            ib_cluster("a", 4),
        );
        fill(&fixture, |_, gang| gang);
        fixture.submit([high(1)]);
        assert_eq!(fixture.state("high") == GangState::Running, is_ignorable);
    }
}

#[test]
fn a_filter_that_said_not_now_is_asked_again_without_the_victims() {
    let apart = || {
        let judge = filter(|cx, ask, verdicts| {
            let is_noisy =
                |node: &_| cx.cluster().tasks_on(*node).iter().any(|task| task.gang().name() == "noisy");
            ask.nodes()
                .iter()
                .filter(is_noisy)
                .for_each(|node| verdicts.set(node, Verdict::NotNow(Cause::new("noise"))));
        });
        judge.depends_on(Depends::NodeTasks).only(|task| task.gang().name() == "high")
    };
    let fixture = Fixture::with_plugins(
        "tiers = [{ plugins = ['apart'] }]",
        plugin("apart", apart),
        [gpu_node("n", 8)],
    );
    fixture.submit([brittle("noisy", 1, 2), brittle("quiet", 1, 1)]);
    fixture.advance_to(1000);
    fixture.submit([brittle("high", 1, 1).priority(1)]);
    let was_evicted = ["noisy", "quiet"].map(|gang| fixture.0.status(gang).unwrap().evicted.is_some());
    assert_eq!((fixture.state("high"), was_evicted), (GangState::Running, [true, false]));
}

#[test]
fn nobody_is_evicted_where_a_filter_would_still_refuse() {
    for verdict in [Verdict::NotNow, Verdict::Never] {
        let refuse = move || {
            filter(move |_, ask, verdicts| verdicts.set_all(ask.nodes(), verdict(Cause::new("no"))))
                .only(|task| task.gang().name() == "high")
        };
        let fixture =
            Fixture::with_plugins("tiers = [{ plugins = ['no'] }]", plugin("no", refuse), ib_cluster("a", 4));
        fill(&fixture, |_, gang| gang);
        fixture.submit([high(1)]);
        assert_eq!(fixture.running(), ["low-0", "low-1", "low-2", "low-3"]);
    }
}

/// Refuses the node of `low-3`, and notes each proposal's victims.
struct Sparing(Arc<Mutex<Vec<String>>>);

impl Confirm for Sparing {
    async fn confirm(&self, cx: &Context<'_>, proposal: &Proposal, verdicts: &mut Verdicts) -> PluginResult {
        for victim in proposal.victims() {
            self.0.lock().unwrap().push(victim.gang().name().to_string());
            if victim.gang().name() == "low-3" {
                verdicts.set(cx.cluster().find(victim.node()).unwrap(), Verdict::NotNow(Cause::new("no")));
            }
        }
        Ok(())
    }
}

#[test]
fn a_confirm_sees_the_victims_before_they_go() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let shared = seen.clone();
    let registry = plugin("sparing", move || Plugin::new().confirm(Sparing(shared.clone())));
    let fixture = Fixture::with_plugins("tiers = [{ plugins = ['sparing'] }]", registry, ib_cluster("a", 4));
    fill(&fixture, |_, gang| gang);
    fixture.submit([high(1)]);
    assert_eq!(*seen.lock().unwrap(), ["low-3", "low-2"]);
    assert_eq!(fixture.running(), ["low-0", "low-1", "low-3", "high"]);
}

#[test]
fn a_lent_guarantee_of_a_pool_comes_back_from_that_pool() {
    let config =
        "pools.h100.selector = { ib = 'h' }\nqueues.owner = { guarantee = { 'h100/gpu' = 16 }, lend = true }";
    let fixture = Fixture::new(config, ib_cluster("h", 2));
    fixture.submit([brittle("on-h-0", 1, 8), brittle("on-h-1", 1, 8)]);
    fixture.advance_to(1000);
    fixture
        .apply(ib_cluster("a", 2).map(Change::upsert_node).chain([Change::submit(brittle("cheaper", 2, 8))]));
    fixture.advance_to(1001);
    fixture.submit([Gang::new("owed").queue("owner").role(workers(2, 8).select("ib", "h"))]);
    assert_eq!(fixture.running(), ["cheaper", "owed"]);
    assert_eq!(fixture.0.status("on-h-0").unwrap().evicted.unwrap().cause, EvictionCause::Reclaim);
}

#[test]
fn a_gang_is_admitted_on_what_it_could_evict() {
    let fixture = full("", |_, gang| gang);
    let stating = |name: &str, priority| {
        Gang::new(name)
            .priority(priority)
            .admit_on("gpu", 16)
            .role(posse::Role::of_tasks("worker", []).min(2))
    };
    let picky = Gang::new("picky").priority(1).role(workers(1, 8).select("model", "none"));
    fixture.submit([stating("equal", 0), stating("higher", 1), picky]);
    let states = ["equal", "higher", "picky"].map(|gang| fixture.state(gang));
    assert_eq!(states, [GangState::Pending, GangState::Admitted, GangState::Admitted]);
    assert_eq!(fixture.running().len(), 4);
}

#[test]
fn a_victim_is_spared_if_another_placement_does_without_it() {
    let fixture = Fixture::new("", [gpu_node("small", 4)]);
    fixture.submit([brittle("cheap", 1, 4).priority(-1)]);
    fixture.apply([Change::upsert_node(gpu_node("large", 8)), Change::submit(brittle("wide", 1, 8))]);
    fixture.advance_to(1000);
    let victims = fixture.0.dry_run(brittle("high", 2, 4).priority(1)).wait().unwrap().victims;
    assert_eq!(gangs_of(&victims), ["wide"]);
}

/// On so many tasks, only the gangs on the nodes that look cheapest are read in full.
#[test]
fn a_large_cluster_gives_up_the_same_victims_as_a_small_one() {
    // The marked nodes' tasks have the lowest priority, or are the youngest, or only look cheap.
    let cases: [(&str, i32, u64, bool, &[&str]); 3] = [
        ("lowest priority", -1, 0, false, &["b-150", "b-7", "b-99"]),
        ("least work", 0, 5000, false, &["b-150", "b-7", "b-99"]),
        ("protected", -1, 0, true, &["a-1", "a-2", "a-3"]),
    ];
    for (case, priority, since, is_protected, expected) in cases {
        let nodes: Vec<_> =
            ib_cluster("a", 160).chain(ib_cluster("b", 160)).chain(ib_cluster("c", 160)).collect();
        let fixture = Fixture::new("[topology]\nlevels = ['ib']", nodes.clone());
        fixture.advance_to(10_000);
        let residents = nodes.iter().flat_map(|node| (0..8).map(move |gpu| (node.name(), gpu)));
        fixture.apply(residents.flat_map(|(node, gpu)| {
            let is_marked = ["b-7", "b-99", "b-150", "c-1", "c-2"].contains(&node.as_str())
                || (is_protected && !node.starts_with('a'));
            let (priority, since) = match node.as_str() {
                _ if is_marked => (priority, since),
                "a-1" | "a-2" | "a-3" => (0, 1000),
                _ => (0, 0),
            };
            let name = format!("{node}/{gpu}");
            let gang = Gang::new(&name).role(workers(1, 1).protected(is_marked && is_protected));
            [
                Change::submit(gang.priority(priority).grace(Duration::ZERO).evicts(false)),
                Change::adopt(name, "worker-0", Running::on(node).since(Time::from_millis(since))),
            ]
        }));
        fixture.submit([high(3).within("ib")]);
        assert_eq!(fixture.nodes("high"), expected, "{case}");
        assert_eq!(fixture.running().len(), 477 * 8 + 1, "{case}");
    }
}
