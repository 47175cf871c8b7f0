//! posse without async: a plain thread submits gangs in a batch and follows the event stream.

use posse::{Change, EventKind, Gang, Node, Posse, Role};

fn main() -> Result<(), posse::Error> {
    let posse = Posse::builder().start().wait()?;
    let (_, events) = posse.subscribe().wait()?;
    posse.upsert_nodes([Node::new("box").resource("cpu", 16).resource("gpu", 1)]).wait()?;

    // Two notebooks share the one GPU, and the third waits for a turn.
    let notebook = |name| Gang::new(name).role(Role::new("main").request("cpu", 2).request("gpu", 0.5));
    let names = ["etl", "plots", "eval"];
    posse.apply(names.map(notebook).map(Change::submit)).wait()?;
    for (gang, reason) in posse.reasons().wait()? {
        println!("{gang} waits: {reason}");
    }

    let mut left = names.len();
    for event in events {
        match event?.kind {
            EventKind::Placed { gang, placement, tasks, .. } => {
                println!("{gang} runs on {}, device {:?}", tasks[0].node(), tasks[0].devices());
                posse.apply([Change::finish(gang, placement)]).wait()?;
            }
            EventKind::Ended { .. } if left == 1 => break,
            EventKind::Ended { .. } => left -= 1,
            _ => {}
        }
    }
    posse.shutdown().wait()
}
