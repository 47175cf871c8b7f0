//! The plugin `fragmentation`.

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
