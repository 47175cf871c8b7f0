//! A resource manager for YuniKorn's interface, in process: it runs one gang, and keeps it off a node that it knows is sick.

use std::sync::Arc;

use posse_yunikorn::si::{self, TerminationType};
use posse_yunikorn::{CallbackResult, Error, Fit, Predicates, ResourceManager, Scheduler, async_trait};
use tokio::sync::mpsc;

const RM: &str = "example";
const WORKERS: i64 = 2;

struct Manager(mpsc::UnboundedSender<si::AllocationResponse>);

#[async_trait]
impl ResourceManager for Manager {
    async fn update_allocation(&self, response: si::AllocationResponse) {
        let _ = self.0.send(response);
    }

    async fn update_application(&self, response: si::ApplicationResponse) {
        response.updated.iter().for_each(|update| println!("{} is {}", update.application_id, update.state));
    }

    async fn update_node(&self, _: si::NodeResponse) {}

    fn predicates(&self) -> Option<&dyn Predicates> {
        Some(self)
    }
}

#[async_trait]
impl Predicates for Manager {
    async fn predicates(&self, args: si::PredicatesArgs) -> CallbackResult<Fit> {
        Ok(if args.node_id == "node-0" { Fit::Refused("ECC errors".into()) } else { Fit::Allowed })
    }
}

fn gpus(count: i64) -> Option<si::Resource> {
    Some([("nvidia.com/gpu", count)].into_iter().collect())
}

fn workers(prefix: &str, placeholder: bool) -> si::AllocationRequest {
    let worker = |at| si::Allocation {
        allocation_key: format!("{prefix}-{at}"),
        application_id: "train".into(),
        task_group_name: "workers".into(),
        resource_per_alloc: gpus(8),
        placeholder,
        ..Default::default()
    };
    si::AllocationRequest {
        rm_id: RM.into(),
        allocations: (0..WORKERS).map(worker).collect(),
        releases: None,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (scheduler, (sender, mut responses)) = (Scheduler::builder().build()?, mpsc::unbounded_channel());
    let config = include_str!("queues.yaml").into();
    let request = si::RegisterResourceManagerRequest { rm_id: RM.into(), config, ..Default::default() };
    scheduler.register_resource_manager(request, Arc::new(Manager(sender))).await?;

    let node = |at| si::NodeInfo {
        node_id: format!("node-{at}"),
        action: si::node_info::ActionFromRm::Create.into(),
        schedulable_resource: gpus(8),
        ..Default::default()
    };
    scheduler.update_node(si::NodeRequest { rm_id: RM.into(), nodes: (0..3).map(node).collect() }).await?;
    let train = si::AddApplicationRequest {
        application_id: "train".into(),
        queue_name: "root.research".into(),
        ugi: Some(si::UserGroupInformation { user: "trainer".into(), groups: Vec::new() }),
        placeholder_ask: gpus(8 * WORKERS),
        ..Default::default()
    };
    scheduler
        .update_application(si::ApplicationRequest { rm_id: RM.into(), new: vec![train], remove: Vec::new() })
        .await?;
    scheduler.update_allocation(workers("placeholder", true)).await?;
    // These wait for the placeholders, and then take their nodes.
    scheduler.update_allocation(workers("worker", false)).await?;

    let mut running = 0;
    while let Some(response) = responses.recv().await {
        for new in &response.new {
            println!("{} goes on {}", new.allocation_key, new.node_id);
            running += i64::from(!new.placeholder);
        }
        if running == WORKERS {
            break;
        }
        // A real one would stop these first. Sending a release back confirms it.
        let mut allocations_to_release = response.released;
        allocations_to_release.retain(|release| release.termination_type() != TerminationType::StoppedByRm);
        let releases = Some(si::AllocationReleasesRequest { allocations_to_release });
        scheduler
            .update_allocation(si::AllocationRequest { rm_id: RM.into(), allocations: Vec::new(), releases })
            .await?;
    }
    Ok(())
}
