//! The Rust side of `benches/python.py`. For each line of input it does one run, and prints the seconds for a gang.

use std::time::Instant;

use posse::{Change, EventKind, Gang, Node, Posse, Result, Role};

const NODES: usize = 5000;
const BATCHES: usize = 80;
const BATCH: usize = 256;

fn main() -> Result<()> {
    for _ in std::io::stdin().lines() {
        println!("{}", run()?);
    }
    Ok(())
}

/// From making the first gang until the last placement has been read.
fn run() -> Result<f64> {
    let posse = Posse::builder().start().wait()?;
    let node = |at| {
        Node::new(format!("node-{at}")).resource("cpu", 96).resource("memory", "768Gi").resource("gpu", 8)
    };
    posse.upsert_nodes((0..NODES).map(node)).wait()?;
    let (_, mut events) = posse.subscribe().wait()?;
    let gang = |at: usize| {
        let role =
            Role::new("worker").request("gpu", [1.0, 2.0, 0.5, 0.0][at % 4]).request("cpu", 1 + at / 4 % 4);
        Change::submit(Gang::new(format!("job-{at}")).role(role.request("memory", "8Gi")))
    };
    let started = Instant::now();
    for first in (0..BATCHES * BATCH).step_by(BATCH) {
        posse.apply((first..first + BATCH).map(gang)).wait()?;
        let mut placed = 0;
        while placed < BATCH {
            placed += usize::from(matches!(events.recv().wait()?.kind, EventKind::Placed { .. }));
        }
    }
    let seconds = started.elapsed().as_secs_f64() / (BATCHES * BATCH) as f64;
    posse.shutdown().wait().map(|()| seconds)
}
