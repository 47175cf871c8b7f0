//! Reasons, `explain` and `dry_run`.

use std::time::Duration;

use posse::plugin::Verdict;
use posse::{Cause, Change, Error, EventKind, Gang, GangState, Node, Outcome, Reason, Role, Subgroup};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{Fixture, filter, gang, gpu_node, ib_cluster, plugin, workers};

#[test]
fn a_reason_names_the_real_obstacle() {
    let rack =
        |name: &str, rack: &str| gpu_node(name, 8).resource("cpu", 4).label("ib", "a").label("rack", rack);
    let nodes = [rack("n1", "r1"), rack("n2", "r2"), rack("n3", "r3").cordoned(true), gpu_node("loose", 2)];
    let job = || Gang::new("job");
    for (gang, reason) in [
        (
            gang("job", 1, 9),
            "it would never fit these nodes, even empty: 0/4 nodes fit worker: 3 insufficient gpu, 1 cordoned",
        ),
        (
            gang("job", 5, 4),
            "the cluster holds 4 of 5 tasks; 2/4 nodes fit worker: 1 cordoned, 1 insufficient gpu",
        ),
        (
            gang("job", 2, 8).within("rack"),
            "it would never fit these nodes, even empty: nearest rack domain a/r1 holds 1 of 2 tasks; 2/4 nodes fit worker: 2 limited by gpu, 1 cordoned, 1 in no domain of rack",
        ),
        (
            job().role(workers(1, 1).select("model", "h100")),
            "it would never fit these nodes, even empty: 0/4 nodes fit worker: 3 wrong label model (selector), 1 cordoned",
        ),
        (
            job().role(workers(2, 8).subgroups(Subgroup::of(2).within("rack"))),
            "it would never fit these nodes, even empty: the cluster holds 0 of 2 tasks; 2/4 nodes fit worker (each subgroup in one rack): 2 with no room for a subgroup in their rack, 1 cordoned, 1 in no domain of rack",
        ),
        (
            job().role(Role::new("ps").request("cpu", 3)).role(workers(2, 8).request("cpu", 2)),
            "the cluster holds 2 of 3 tasks; 0/4 nodes fit ps beside the gang's other tasks: 3 insufficient cpu, 1 cordoned",
        ),
        (
            job().role(Role::new("main").request("nvidia.com/gpu", 1)),
            "it would never fit these nodes, even empty: 0/4 nodes fit main: 3 insufficient nvidia.com/gpu, 1 cordoned; no node has `nvidia.com/gpu`; the choices are `cpu`, `gpu`",
        ),
        (
            job().role(Role::new("ps").request("cpu", 1)).role(workers(3, 8)),
            "the cluster holds 3 of 4 tasks; 2/4 nodes fit worker: 1 cordoned, 1 insufficient gpu",
        ),
        (
            gang("job", 1, 1).within("host"),
            "it would never fit these nodes: none is in a domain of the level host, which takes its label and those of all wider levels",
        ),
    ] {
        let fixture = Fixture::new("topology.levels = ['ib', 'rack', 'host']", nodes.clone());
        fixture.submit([gang]);
        assert_eq!(fixture.reason("job"), reason);
    }
}

#[test]
fn a_reason_stays_short_whatever_plugins_and_names_do() {
    let long = |text: &str| text.repeat(500 / text.len());
    let registry = plugin(&long("p"), || {
        filter(|_, ask, verdicts| {
            let cause = |node: posse::plugin::NodeId| {
                Cause::new("refused").detail(&format!("{}\n{}", node.index(), "é".repeat(900)))
            };
            ask.nodes().iter().for_each(|node| verdicts.set(node, Verdict::NotNow(cause(node))));
        })
    });
    let config = format!("topology.levels = ['{}']\ntiers = [{{ plugins = ['{}'] }}]", long("l"), long("p"));
    let fixture = Fixture::with_plugins(
        &config,
        registry,
        (0..2000).map(|index| Node::new(index.to_string()).label(long("l"), long("é"))),
    );
    fixture.submit([Gang::new("job")
        .within(long("l"))
        .role(Role::new(long("r")).subgroups(Subgroup::of(1).within(long("l"))))]);

    let (_, reason) = fixture.0.reasons().wait().unwrap().remove(0);
    let text = reason.to_string();
    assert!(text.len() <= 512 && text.contains("1984 refused") && !text.contains('\n'), "{text}");
    let Reason::NoRoom(shortfall) = reason else { panic!("{reason:?}") };
    assert_eq!(
        (shortfall.obstacles.len(), shortfall.obstacles.iter().map(|obstacle| obstacle.nodes).sum()),
        (17, 2000)
    );
}

#[test]
fn a_search_that_is_cut_short_says_so() {
    // Forty sizes that add up to less than the nodes have, though no two share a node.
    let fixture = Fixture::new("", (0..39).map(|index| Node::new(index.to_string()).resource("cpu", 199)));
    fixture.submit([(100..140)
        .fold(Gang::new("job"), |gang, cpu| gang.role(Role::new(cpu.to_string()).request("cpu", cpu)))]);
    assert!(
        fixture.reason("job").starts_with("the search gave up; the cluster holds 39 of 40 tasks"),
        "{}",
        fixture.reason("job")
    );
}

#[test]
fn explain_has_a_row_per_domain_with_what_took_the_rest() {
    let tainted = gpu_node("b-2", 8).label("ib", "b").taint("repair:NoSchedule");
    let fixture = Fixture::new(
        "topology.levels = ['ib']",
        ib_cluster("a", 2).chain(ib_cluster("b", 2)).chain([tainted, gpu_node("loose", 8)]),
    );
    fixture.submit([gang("small", 1, 1).within("ib"), gang("train", 3, 8).within("ib")]);

    let explanation = fixture.0.explain("train").wait().unwrap();
    let row = |domain: &posse::DomainRoom| {
        let obstacles: Vec<_> = domain.roles[0]
            .obstacles
            .iter()
            .map(|obstacle| format!("{obstacle} {:?}", obstacle.plugin))
            .collect();
        format!(
            "{:?} {} {}/{} {}",
            domain.name,
            domain.nodes,
            domain.roles[0].room,
            domain.roles[0].needed,
            obstacles.join(", ")
        )
    };
    let expected = [
        r#"Some("b") 3 2/3 1 untolerated taint repair (taints) Some("taints")"#,
        r#"Some("a") 2 1/3 1 insufficient gpu None"#,
        "None 1 0/3 1 in no domain of ib None",
    ];
    assert_eq!(explanation.domains.iter().map(row).collect::<Vec<_>>(), expected);
    assert_eq!(fixture.0.explain("small").wait().unwrap().outcome, Outcome::Settled(GangState::Running));
    assert!(matches!(fixture.0.explain("ghost").wait(), Err(Error::UnknownGang(_))));
}

#[test]
fn a_dry_run_says_where_a_gang_would_go_and_changes_nothing() {
    let fixture = Fixture::new("topology.levels = ['ib']", ib_cluster("a", 3).chain(ib_cluster("b", 2)));
    let job = || gang("job", 2, 8).within("ib");
    let before = fixture.0.snapshot().wait().unwrap().next_event;
    for _ in 0..2 {
        let Outcome::Fits(tasks) = fixture.0.dry_run(job()).wait().unwrap().outcome else {
            panic!("it fits")
        };
        assert_eq!(tasks.iter().map(|task| task.node().as_str()).collect::<Vec<_>>(), ["b-0", "b-1"]);
    }
    assert!(matches!(
        fixture.0.dry_run(gang("job", 6, 8)).wait().unwrap().outcome,
        Outcome::Waits(Reason::NoRoom(_))
    ));
    assert_eq!(fixture.0.snapshot().wait().unwrap().next_event, before);
    fixture.apply([Change::submit(job())]);
    assert_eq!(fixture.nodes("job"), ["b-0", "b-1"]);
}

#[test]
fn more_nodes_would_help_only_a_gang_that_lacks_room_or_what_others_are_guaranteed() {
    let config = "[queues.capped]\ncapability = { gpu = 1 }\n[queues.idle]\nguarantee = { gpu = 6 }";
    let fixture = Fixture::new(config, [gpu_node("n", 8)]);
    for (gang, expected) in [
        (gang("no room", 1, 9).queue("idle"), true),
        (gang("guarantees", 1, 4), true),
        (gang("capability", 1, 2).queue("capped"), false),
        (gang("too few tasks", 1, 1).role(Role::of_tasks("late", []).min(1)), false),
    ] {
        let Outcome::Waits(reason) = fixture.0.dry_run(gang).wait().unwrap().outcome else {
            panic!("it fits")
        };
        assert_eq!(reason.would_more_nodes_help(), expected, "{reason}");
    }
}

/// A crowded hour with evictions, drains and reservations. With `asks`, each step is followed by every question.
fn events_of_a_crowded_hour(seed: u64, asks: bool) -> Vec<posse::Event> {
    let config = "reserve_after = 100\ntopology.levels = ['ib']\nqueues.a = { guarantee = { gpu = 8 }, lend = true }\nqueues.b = {}";
    let fixture = Fixture::new(config, ib_cluster("x", 2).chain(ib_cluster("y", 3)));
    let (mut rng, (_, mut events)) = (ChaCha8Rng::seed_from_u64(seed), fixture.0.subscribe().wait().unwrap());
    let random_gang = |rng: &mut ChaCha8Rng, name: &str| {
        let replicas = rng.random_range(1..=4);
        let role = workers(replicas, 1 << rng.random_range(0..4)).min(rng.random_range(1..=replicas));
        let gang = Gang::new(name).role(role).queue(["a", "b", "default"][rng.random_range(0..3)]);
        let gang =
            gang.priority(rng.random_range(0..3)).grace(Duration::from_secs(rng.random_range(0..2) * 30));
        if rng.random() {
            gang.within("ib").estimate(Duration::from_secs(rng.random_range(60..900)))
        } else {
            gang
        }
    };
    for step in 0..40 {
        fixture.advance_to(step * 90_000);
        let (new, imagined) = (random_gang(&mut rng, &step.to_string()), random_gang(&mut rng, "imagined"));
        let old = rng.random_range(0..=step).to_string();
        let draining = fixture.0.snapshot().wait().unwrap().gangs.into_iter().flat_map(|gang| gang.draining);
        let releases =
            draining.map(|task| Change::release_evicted(task.gang().name().clone(), task.placement()));
        fixture.apply(
            releases.chain([Change::submit(new)]).chain(rng.random_bool(0.5).then(|| Change::cancel(old))),
        );
        if asks {
            fixture.0.dry_run(imagined).wait().unwrap();
            fixture.0.reasons().wait().unwrap().iter().for_each(|(gang, _)| drop(fixture.explain(gang)));
        }
    }
    std::iter::from_fn(|| events.try_recv().unwrap()).collect()
}

#[test]
fn explanations_and_dry_runs_change_nothing_that_follows() {
    for seed in 0..12 {
        let events = events_of_a_crowded_hour(seed, false);
        assert!(events.iter().any(|event| matches!(event.kind, EventKind::Evicted { .. })), "seed {seed}");
        let asked = events_of_a_crowded_hour(seed, true);
        let first_difference = asked.iter().zip(&events).find(|(asked, quiet)| asked != quiet);
        assert_eq!((first_difference, asked.len()), (None, events.len()), "seed {seed}");
    }
}
