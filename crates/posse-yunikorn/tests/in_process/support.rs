use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use posse_yunikorn::si::{self, TerminationType};
use posse_yunikorn::{Predicates, ResourceManager, Scheduler, async_trait};
use tokio::sync::watch;

/// It only keeps a failure from hanging.
const LIMIT: Duration = Duration::from_secs(30);
const QUEUES: &str = "partitions: [{queues: [{name: root, submitacl: '*', queues: [{name: default}]}]}]";

/// What the resource manager has been told.
#[derive(Clone, Debug, Default)]
pub struct Told {
    /// The node of each allocation that has not been released, by key.
    pub placed: BTreeMap<String, String>,
    pub released: Vec<si::AllocationRelease>,
    /// Each application's states, in order.
    pub states: BTreeMap<String, Vec<String>>,
    /// The keys in `placed` after each response.
    pub history: Vec<Vec<String>>,
}

struct Recorder(watch::Sender<Told>, Option<Arc<dyn Predicates>>);

#[async_trait]
impl ResourceManager for Recorder {
    async fn update_allocation(&self, response: si::AllocationResponse) {
        self.0.send_modify(|told| {
            told.placed.extend(response.new.into_iter().map(|new| (new.allocation_key, new.node_id)));
            response.released.iter().for_each(|release| drop(told.placed.remove(&release.allocation_key)));
            told.released.extend(response.released);
            told.history.push(told.placed.keys().cloned().collect());
        });
    }

    async fn update_application(&self, response: si::ApplicationResponse) {
        for update in response.updated {
            self.0
                .send_modify(|told| told.states.entry(update.application_id).or_default().push(update.state));
        }
    }

    async fn update_node(&self, _: si::NodeResponse) {}

    fn predicates(&self) -> Option<&dyn Predicates> {
        self.1.as_deref()
    }
}

pub struct Fixture {
    scheduler: Scheduler,
    told: watch::Receiver<Told>,
    sentinels: u32,
}

impl Fixture {
    /// Each node has so many `slot`s.
    pub async fn new(config: &str, nodes: &[(&str, i64)], predicates: Option<Arc<dyn Predicates>>) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config).unwrap();
        let builder =
            Scheduler::builder().config_file(file.path()).completing_time(Duration::from_millis(200));
        let (scheduler, (sender, told)) = (builder.build().unwrap(), watch::channel(Told::default()));
        let request = si::RegisterResourceManagerRequest {
            rm_id: "rm".into(),
            config: QUEUES.into(),
            ..Default::default()
        };
        scheduler.register_resource_manager(request, Arc::new(Recorder(sender, predicates))).await.unwrap();
        let node = |id: &str, resource: &str, amount| si::NodeInfo {
            node_id: id.into(),
            action: si::node_info::ActionFromRm::Create.into(),
            schedulable_resource: Some([(resource, amount)].into_iter().collect()),
            ..Default::default()
        };
        let nodes =
            nodes.iter().map(|(id, slots)| node(id, "slot", *slots)).chain([node("aside", "sentinel", 1000)]);
        scheduler.update_node(si::NodeRequest { rm_id: "rm".into(), nodes: nodes.collect() }).await.unwrap();
        let fixture = Self { scheduler, told, sentinels: 0 };
        fixture.add("app", 0).await;
        fixture
    }

    /// With `slots`, it is a gang.
    pub async fn add(&self, application: &str, slots: i64) {
        let new = si::AddApplicationRequest {
            application_id: application.into(),
            ugi: Some(si::UserGroupInformation { user: "user".into(), groups: Vec::new() }),
            placeholder_ask: Some([("slot", slots)].into_iter().collect()),
            ..Default::default()
        };
        let request = si::ApplicationRequest { rm_id: "rm".into(), new: vec![new], remove: Vec::new() };
        self.scheduler.update_application(request).await.unwrap();
    }

    pub async fn send(&self, allocations: impl IntoIterator<Item = si::Allocation>) {
        let allocations = allocations.into_iter().collect();
        let request = si::AllocationRequest { rm_id: "rm".into(), allocations, releases: None };
        self.scheduler.update_allocation(request).await.unwrap();
    }

    pub async fn release(&self, application: &str, key: &str, cause: TerminationType) {
        let (application_id, allocation_key) = (application.into(), key.into());
        let release = si::AllocationRelease {
            application_id,
            allocation_key,
            termination_type: cause.into(),
            ..Default::default()
        };
        let releases = Some(si::AllocationReleasesRequest { allocations_to_release: vec![release] });
        let request = si::AllocationRequest { rm_id: "rm".into(), allocations: Vec::new(), releases };
        self.scheduler.update_allocation(request).await.unwrap();
    }

    pub async fn until(&mut self, holds: impl Fn(&Told) -> bool) -> Told {
        let told =
            tokio::time::timeout(LIMIT, self.told.wait_for(holds)).await.map(|told| told.unwrap().clone());
        told.unwrap_or_else(|_| panic!("it never came: {:?}", self.told.borrow()))
    }

    /// What has been told once a later ask has its node, without that ask.
    pub async fn settled(&mut self) -> Told {
        self.sentinels += 1;
        let (key, resource) =
            (format!("sentinel-{}", self.sentinels), [("sentinel", 1)].into_iter().collect());
        self.send([si::Allocation { resource_per_alloc: Some(resource), ..ask("app", &key, 0) }]).await;
        let mut told = self.until(|told| told.placed.contains_key(&key)).await;
        told.placed.retain(|key, _| !key.starts_with("sentinel"));
        told
    }
}

pub fn ask(application: &str, key: &str, slots: i64) -> si::Allocation {
    si::Allocation {
        application_id: application.into(),
        allocation_key: key.into(),
        resource_per_alloc: Some([("slot", slots)].into_iter().collect()),
        ..Default::default()
    }
}

pub fn member(application: &str, key: &str, is_placeholder: bool) -> si::Allocation {
    si::Allocation {
        task_group_name: "workers".into(),
        placeholder: is_placeholder,
        ..ask(application, key, 1)
    }
}
