//! The loops that run over all nodes.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion};
use posse::Requirement;
use posse::plugin::{Cluster, NodeSet};
use posse_benches::{needs, node};
use posse_model::cluster::Store;
use posse_model::cluster::block::{BLOCK, word_of};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for nodes in [5_000, 100_000] {
        let mut store = Store::new(&["ib".into(), "rack".into()]);
        for index in 0..nodes {
            store.put_node(Arc::new(node(index)));
        }
        let mut measure = |name: &str, kernel: &dyn Fn() -> usize| {
            criterion.bench_with_input(BenchmarkId::new(name, nodes), &(), |bencher, ()| {
                bencher.iter(|| black_box(kernel()))
            });
        };

        let verdicts: Vec<NodeSet> = (2..10)
            .map(|step| store.nodes().iter().filter(|node| node.index() % (step * 7) != 0).collect())
            .collect();
        measure("fold of 8 verdicts", &|| {
            let mut eligible = store.nodes().clone();
            verdicts.iter().for_each(|verdict| eligible.intersect_with(verdict));
            eligible.len()
        });

        let selector = [
            Requirement::one_of("model", ["h100"]),
            Requirement::none_of("ib", ["ib-0", "ib-1"]),
            Requirement::one_of("rack", ["rack-60"]),
        ];
        measure("selector of 3 terms", &|| {
            selector.iter().fold(store.nodes().clone(), |left, term| store.matching(term, &left)).len()
        });

        for (name, shape) in [("room for whole GPUs", 1), ("room for GPU shares", 2)] {
            let footprint = store.footprint_for(&needs(shape).into());
            measure(name, &|| store.nodes().iter().map(|node| store.slots(node, &footprint) as usize).sum());
            measure(&format!("{name}, by blocks"), &|| {
                let count = |block| {
                    let mut slots = [0; BLOCK];
                    let with_room =
                        store.count_block(block, word_of(store.nodes(), block), &footprint, &mut slots);
                    black_box(slots);
                    with_room.count_ones() as usize
                };
                (0..store.id_bound().div_ceil(BLOCK)).map(count).sum()
            });
        }

        measure("snapshot", &|| size_of_val(&black_box(Cluster::clone(&store))));
    }
    criterion.final_summary();
}
