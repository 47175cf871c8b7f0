//! posse inside a tokio service: one task per job, which runs it wherever it lands and survives a lost node.

use std::time::Duration;

use posse::{Change, Config, Gang, Node, PlacedTask, Posse, Role};
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt::init();
    let posse = Posse::builder().config(Config::default().topology(["ib"])).start().await?;
    let node = |ib: &str, index: u32| Node::new(format!("{ib}-{index}")).resource("gpu", 8).label("ib", ib);
    posse.upsert_nodes((0..4).flat_map(|index| [node("east", index), node("west", index)])).await?;

    let (launched, mut launches) = mpsc::unbounded_channel();
    let jobs =
        ["bert", "llama", "resnet"].map(|name| tokio::spawn(train(posse.clone(), name, launched.clone())));

    // The first job to start loses a node.
    if let Some(node) = launches.recv().await {
        println!("{node} fails");
        posse.apply([Change::remove_node(node)]).await?;
    }
    for job in jobs {
        job.await??;
    }
    Ok(posse.shutdown().await?)
}

async fn train(posse: Posse, name: &str, launched: mpsc::UnboundedSender<posse::Name>) -> posse::Result<()> {
    let workers = Role::new("worker").replicas(4).request("gpu", 8);
    let mut job = posse.submit(Gang::new(name).within("ib").role(workers)).await?;
    while let Some(placement) = job.placed().await? {
        let _ = launched.send(placement.tasks()[0].node().clone());
        tokio::select! {
            () = launch(name, placement.tasks()) => placement.finish().await?,
            cause = placement.interrupted() => {
                // This job cannot take a replacement worker, so it hands back the rest and starts over.
                println!("{name} is interrupted: {:?}", cause?);
                placement.release().await?;
            }
        }
    }
    println!("{name} is done");
    Ok(())
}

async fn launch(name: &str, tasks: &[PlacedTask]) {
    println!("{name} runs on {:?}", tasks.iter().map(PlacedTask::node).collect::<Vec<_>>());
    tokio::time::sleep(Duration::from_millis(50)).await;
}
