//! The shape of YuniKorn's own benchmark: 10,000 asks of two applications in two queues, in process and over gRPC.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream;
use posse_yunikorn::si::scheduler_client::SchedulerClient;
use posse_yunikorn::{ResourceManager, Scheduler, Server, async_trait, si};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const ASKS: usize = 10_000;
const RUNS: usize = 9;
const RM: &str = "rm";
const QUEUES: &str = "partitions: [{queues: [{name: root, submitacl: '*', queues: [
  {name: a, resources: {guaranteed: {memory: 100000, vcore: 10000m}}},
  {name: b, resources: {guaranteed: {memory: 1000000, vcore: 10000m}}}]}]}]";

struct Requests {
    register: si::RegisterResourceManagerRequest,
    nodes: si::NodeRequest,
    applications: si::ApplicationRequest,
    asks: Vec<si::AllocationRequest>,
}

fn requests(nodes: usize, asks_per_request: usize) -> Requests {
    let room =
        |asks: usize| Some([("memory", 10 * asks as i64), ("vcore", asks as i64)].into_iter().collect());
    let node = |at| si::NodeInfo {
        node_id: format!("node-{at}"),
        action: si::node_info::ActionFromRm::Create.into(),
        schedulable_resource: room(ASKS / nodes + 1),
        ..Default::default()
    };
    let application = |name: &str| si::AddApplicationRequest {
        application_id: name.into(),
        queue_name: format!("root.{name}"),
        ugi: Some(si::UserGroupInformation { user: "user".into(), groups: Vec::new() }),
        ..Default::default()
    };
    let ask = |at: usize| si::Allocation {
        allocation_key: format!("ask-{at}"),
        application_id: if at < ASKS / 2 { "a" } else { "b" }.into(),
        resource_per_alloc: room(1),
        ..Default::default()
    };
    let request = |first: usize| {
        let allocations = (first..first + asks_per_request).map(ask).collect();
        si::AllocationRequest { rm_id: RM.into(), allocations, releases: None }
    };
    Requests {
        register: si::RegisterResourceManagerRequest {
            rm_id: RM.into(),
            config: QUEUES.into(),
            ..Default::default()
        },
        nodes: si::NodeRequest { rm_id: RM.into(), nodes: (0..nodes).map(node).collect() },
        applications: si::ApplicationRequest {
            rm_id: RM.into(),
            new: ["a", "b"].map(application).into(),
            remove: Vec::new(),
        },
        asks: (0..ASKS).step_by(asks_per_request).map(request).collect(),
    }
}

/// Sends on how many allocations or applications each response has.
struct Counter(mpsc::UnboundedSender<usize>);

#[async_trait]
impl ResourceManager for Counter {
    async fn update_allocation(&self, response: si::AllocationResponse) {
        let _ = self.0.send(response.new.len());
    }

    async fn update_application(&self, response: si::ApplicationResponse) {
        let _ = self.0.send(response.accepted.len());
    }

    async fn update_node(&self, _: si::NodeResponse) {}
}

async fn in_process(requests: Requests) -> Result<Duration> {
    let (scheduler, (sender, mut counts)) = (Scheduler::builder().build()?, mpsc::unbounded_channel());
    let mut count_to = async |mut left: usize| {
        while left > 0 {
            left -= counts.recv().await.ok_or("the scheduler has stopped")?;
        }
        Result::Ok(())
    };
    scheduler.register_resource_manager(requests.register, Arc::new(Counter(sender))).await?;
    scheduler.update_node(requests.nodes).await?;
    scheduler.update_application(requests.applications).await?;
    count_to(2).await?;

    let started = Instant::now();
    for request in requests.asks {
        scheduler.update_allocation(request).await?;
    }
    count_to(ASKS).await?;
    Ok(started.elapsed())
}

/// The server has a thread of its own, as it would have a process.
async fn over_grpc(requests: Requests) -> Result<Duration> {
    let ((tell_address, address), (_stop, stopped)) = (oneshot::channel(), oneshot::channel::<()>());
    std::thread::spawn(|| {
        runtime()?.block_on(async {
            let server = Server::bind(([127, 0, 0, 1], 0).into())?;
            let _ = tell_address.send(server.address());
            tokio::select! {
                served = server.serve(Scheduler::builder().build()?) => Result::Ok(served?),
                _ = stopped => Ok(()),
            }
        })
    });
    let mut client = SchedulerClient::connect(format!("http://{}", address.await?)).await?;
    client.register_resource_manager(requests.register).await?;
    client.update_node(stream::iter([requests.nodes])).await?.into_inner().message().await?;
    client.update_application(stream::iter([requests.applications])).await?.into_inner().message().await?;

    let (started, mut left) = (Instant::now(), ASKS);
    let mut responses = client.update_allocation(stream::iter(requests.asks)).await?.into_inner();
    while left > 0 {
        left -= responses.message().await?.ok_or("the stream has ended")?.new.len();
    }
    Ok(started.elapsed())
}

fn runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

fn main() -> Result<()> {
    for (nodes, asks_per_request) in [(500, ASKS / 2), (5000, ASKS / 2), (500, 1), (5000, 1)] {
        let mut rates = [Vec::new(), Vec::new()];
        // The two take turns, so that a slow spell of the machine does not fall on one of them.
        for _ in 0..RUNS {
            rates[0].push(runtime()?.block_on(in_process(requests(nodes, asks_per_request)))?);
            rates[1].push(runtime()?.block_on(over_grpc(requests(nodes, asks_per_request)))?);
        }
        let [inside, outside] = rates.map(|mut times| {
            times.sort();
            ASKS as f64 / times[RUNS / 2].as_secs_f64()
        });
        println!(
            "{nodes:>4} nodes, {asks_per_request:>4} asks a request: {inside:>6.0} asks/s in process, {outside:>6.0} over gRPC, {:.2}x",
            outside / inside
        );
    }
    Ok(())
}
