//! Whatever is cached, shared between equal nodes or left unscored, a task gets the best node.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use posse::plugin::{Context, NodeId, NodeScore, Plugin, PluginResult};
use posse::{Change, Gang, Needs, Node, Role, TaskInfo};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{Fixture, gang, ib_cluster, plugin};

const NODES: u32 = 150;

/// The fewest free CPUs win, and a taint counts as one more.
#[derive(Clone, Default)]
struct Tightest {
    gives_hints: bool,
    scored: Arc<AtomicUsize>,
}

impl NodeScore for Tightest {
    fn score(
        &mut self,
        cx: &Context<'_>,
        _: &TaskInfo,
        nodes: &[NodeId],
        scores: &mut [i32],
    ) -> PluginResult {
        self.scored.fetch_add(nodes.len(), SeqCst);
        for (node, score) in nodes.iter().zip(scores) {
            let free = cx.cluster().column("cpu").free(*node).thousandths() / 1000;
            *score = (1 - free as i32 - cx.cluster().node(*node).taints().len() as i32).min(0);
        }
        Ok(())
    }

    fn reads_only_room(&self, _: &TaskInfo) -> bool {
        self.gives_hints
    }

    fn ceiling(&self, _: &TaskInfo) -> i32 {
        if self.gives_hints { 0 } else { i32::MAX }
    }
}

fn fixture(tiers: &str, scorer: Tightest, nodes: impl IntoIterator<Item = Node>) -> Fixture {
    let registry = plugin("tightest", move || Plugin::new().node_score(scorer.clone()));
    Fixture::with_plugins(&format!("topology.levels = ['ib', 'rack']\ntiers = {tiers}"), registry, nodes)
}

fn random_node(index: u32, rng: &mut ChaCha8Rng) -> Node {
    let mut usually = |usual: u32, other: u32| if rng.random_bool(0.85) { usual } else { other };
    let node = Node::new(index.to_string()).resource("cpu", usually(8, 6)).resource("gpu", usually(2, 0));
    let node = node.label("ib", usually(index / 50, 0).to_string()).label("rack", (index / 10).to_string());
    let node = node.label("model", usually(0, 1).to_string());
    if usually(0, 1) == 1 { node.taint("spot:NoSchedule") } else { node }
}

/// Anything but the submission of a gang.
fn random_change(step: u32, rng: &mut ChaCha8Rng) -> Change {
    match (rng.random_range(0..6), rng.random_range(0..NODES)) {
        (0, node) => Change::remove_node(node.to_string()),
        (1 | 2, node) => Change::upsert_node(random_node(node, rng)),
        _ => Change::cancel(rng.random_range(0..=step).to_string()),
    }
}

/// Some shapes return often, and some hardly ever.
fn random_needs(rng: &mut ChaCha8Rng) -> Needs {
    let needs = Needs::new().request("cpu", rng.random_range(1..4)).request("gpu", rng.random_range(0..2));
    let needs = if rng.random() { needs } else { needs.annotate("kind", rng.random_range(0..8).to_string()) };
    if rng.random_bool(0.2) { needs.select("model", "0") } else { needs }.tolerate("spot")
}

#[test]
fn a_task_gets_the_best_of_all_nodes() {
    for seed in 0..4 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let nodes: Vec<Node> = (0..NODES).map(|index| random_node(index, rng)).collect();
        let scorer = Tightest { gives_hints: true, ..Tightest::default() };
        let fixture = fixture("[{ plugins = ['tightest'] }]", scorer, nodes);
        for step in 0..200 {
            fixture.apply([random_change(step, rng)]);
            let (needs, cluster) = (random_needs(rng), fixture.0.cluster().wait().unwrap());
            let fits = |node: &NodeId| {
                let has_room = |name: &str| {
                    let all = cluster.tasks_on(*node).iter().map(|task| task.needs()).chain([&needs]);
                    let asked: i64 = all.map(|needs| needs.requests().get(name).thousandths()).sum();
                    asked <= cluster.node(*node).resources().get(name).thousandths()
                };
                has_room("cpu")
                    && has_room("gpu")
                    && needs.selector().iter().all(|test| test.is_met_by(cluster.node(*node).labels()))
            };
            let cost = |node: &NodeId| {
                cluster.column("cpu").free(*node).thousandths() / 1000
                    + cluster.node(*node).taints().len() as i64
            };
            let best = cluster.nodes().iter().filter(fits).min_by_key(cost).unwrap();
            let name = (step + 1).to_string();
            fixture.submit([Gang::new(&name).role(Role::new("main").needs(needs))]);
            assert_eq!(
                fixture.nodes(&name),
                [cluster.node(best).name().as_str()],
                "seed {seed}, step {step}"
            );
        }
    }
}

#[test]
fn a_scorers_hints_change_no_placement() {
    let run = |seed: u64, gives_hints: bool| {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let nodes: Vec<Node> = (0..NODES).map(|index| random_node(index, rng)).collect();
        let scorer = Tightest { gives_hints, ..Tightest::default() };
        let fixture = fixture("[{ plugins = ['tightest'] }, { plugins = ['binpack'] }]", scorer, nodes);
        let step = |step: u32| {
            let role = Role::new("main").replicas(rng.random_range(1..5)).needs(random_needs(rng));
            let gang = Gang::new(step.to_string()).role(role);
            fixture.submit([if step.is_multiple_of(3) { gang.within("ib").prefer("rack") } else { gang }]);
            let nodes = fixture.nodes(&step.to_string());
            fixture.apply([random_change(step, rng)]);
            nodes
        };
        (0..120).map(step).collect::<Vec<_>>()
    };
    (0..4).for_each(|seed| assert_eq!(run(seed, true), run(seed, false), "seed {seed}"));
}

#[test]
fn equal_nodes_are_scored_as_one_and_groups_that_cannot_win_not_at_all() {
    let scored = |gives_hints| {
        let scorer = Tightest { gives_hints, ..Tightest::default() };
        let nodes = ib_cluster("a", 640).chain(ib_cluster("b", 1280));
        let fixture =
            fixture("[{ plugins = ['tightest'] }, { plugins = ['binpack'] }]", scorer.clone(), nodes);
        fixture.submit([gang("job", 1, 1)]);
        scorer.scored.load(SeqCst)
    };
    assert_eq!([scored(false), scored(true)], [1920, 1]);
}
