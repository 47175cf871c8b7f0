//! The plugins `tight-fit`, which is the default, and `fragmentation`.

use posse::{Gang, Node, Role};

use crate::support::{Fixture, gpu_node};

const PRESET: &str = include_str!("../config/gpu-sharing.toml");

fn task(name: &str, gpu: f64, role: impl FnOnce(Role) -> Role) -> Gang {
    Gang::new(name).role(role(Role::new("main").request("gpu", gpu)))
}

/// A cluster on whose node `past` many tasks of one kind run.
fn after(config: &str, kind: &Gang, nodes: impl IntoIterator<Item = Node>) -> Fixture {
    let fixture = Fixture::new(config, [gpu_node("past", 12).label("model", "new")]);
    (0..12).for_each(|at| fixture.submit([kind.clone().renamed(at.to_string())]));
    fixture.apply(
        [gpu_node("past", 12).label("model", "new").cordoned(true)]
            .into_iter()
            .chain(nodes)
            .map(posse::Change::upsert_node),
    );
    fixture
}

#[test]
fn a_share_passes_over_the_tightest_device_if_the_usual_task_needs_that() {
    for (config, device) in [("", 0), (PRESET, 1)] {
        let fixture = after(config, &task("usual", 0.6, |role| role), [gpu_node("n", 2)]);
        fixture.apply([posse::Change::upsert_foreign(
            "other",
            posse::Needs::new().request("gpu", 0.4),
            posse::Running::on("n"),
        )]);
        fixture.submit([task("odd", 0.3, |role| role)]);
        assert_eq!(fixture.0.status("odd").unwrap().tasks[0].devices(), [device], "{config}");
    }
}

#[test]
fn a_task_that_runs_anywhere_spares_the_model_that_others_need() {
    for (config, node) in [("", "a-new"), (PRESET, "b-old")] {
        let nodes = [gpu_node("a-new", 1).label("model", "new"), gpu_node("b-old", 2).label("model", "old")];
        let fixture = after(config, &task("picky", 1.0, |role| role.select("model", "new")), nodes);
        fixture.submit([task("any", 1.0, |role| role)]);
        assert_eq!(fixture.nodes("any"), [node], "{config}");
    }
}

/// A node of so many GPUs and cores, and what each task that runs on it asks for of those.
type UsedNode = (u32, u32, &'static [(f64, u32)]);

#[test]
fn by_default_a_task_goes_where_it_wastes_the_least() {
    let cases: [(&str, (f64, u32), UsedNode, UsedNode); 12] = [
        ("of two without a free GPU, the fuller", (0.0, 8), (8, 64, &[(8.0, 8)]), (8, 64, &[(8.0, 40)])),
        (
            "GPU tasks gather beside other work",
            (1.0, 2),
            (8, 96, &[(4.0, 8)]),
            (8, 96, &[(4.0, 8), (0.0, 32)]),
        ),
        ("the tightest device", (0.3, 1), (2, 64, &[(1.0, 1), (0.2, 1)]), (8, 64, &[(0.7, 1)])),
        ("no GPU is left without cores", (1.0, 16), (8, 64, &[(4.0, 48)]), (8, 64, &[(2.0, 2)])),
        ("cores without a GPU are taken first", (0.0, 8), (8, 64, &[(4.0, 48)]), (8, 64, &[(8.0, 8)])),
        (
            "spare cores do not draw it to the emptier node",
            (1.0, 2),
            (8, 64, &[(1.0, 2)]),
            (8, 64, &[(7.0, 14)]),
        ),
        ("a whole node stays whole", (1.0, 16), (1, 16, &[]), (8, 64, &[(4.0, 48)])),
        ("a whole node stays whole without GPUs too", (0.0, 16), (8, 64, &[]), (8, 64, &[(4.0, 48)])),
        ("even if that takes the last cores", (0.0, 56), (8, 64, &[]), (8, 64, &[(0.0, 8)])),
        ("tasks without GPUs gather", (0.0, 8), (8, 64, &[(0.0, 8)]), (8, 64, &[(0.0, 40)])),
        ("the smallest whole node is opened", (1.0, 8), (8, 64, &[]), (2, 64, &[])),
        ("without GPUs, the fullest node", (0.0, 8), (0, 64, &[(0.0, 8)]), (0, 64, &[(0.0, 40)])),
    ];
    let needs = |(gpu, cpu): (f64, u32)| posse::Needs::new().request("gpu", gpu).request("cpu", cpu);
    for (case, asked, worse, better) in cases {
        for nodes in [[("worse", worse), ("better", better)], [("better", better), ("worse", worse)]] {
            let fixture =
                Fixture::new("", nodes.map(|(name, (gpu, cpu, _))| gpu_node(name, gpu).resource("cpu", cpu)));
            for (name, (.., tasks)) in nodes {
                fixture.apply(tasks.iter().enumerate().map(|(at, task)| {
                    posse::Change::upsert_foreign(
                        format!("{name}-{at}"),
                        needs(*task),
                        posse::Running::on(name),
                    )
                }));
            }
            fixture.submit([Gang::new("new").role(Role::new("main").needs(needs(asked)))]);
            assert_eq!(fixture.nodes("new"), ["better"], "{case}");
        }
    }
}
