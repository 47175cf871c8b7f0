//! The scheduler interface in process. It sends each part of a request to its partition.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use posse::Invalid;
use posse::plugin::Registry;
use posse_http::Site;
use posse_input::Source;
use tokio::sync::{RwLock, mpsc, oneshot};
use tokio::task::JoinSet;

use crate::partition::{Delivery, Outbox, Partition, Request};
use crate::queues::{DEFAULT_FILE, Partitions, QueueTree};
use crate::settings::Settings;
use crate::{Error, ResourceManager, si};

/// Sets up a [`Scheduler`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    config_file: Option<PathBuf>,
    queues_file: Option<PathBuf>,
    registry: Registry,
    completing_time: Duration,
    site: Site,
}

impl Builder {
    /// Reads posse's TOML from this file: the topology's levels, and whatever else is to differ. It has no `queues`.
    pub fn config_file(self, path: impl Into<PathBuf>) -> Self {
        Self { config_file: Some(path.into()), ..self }
    }

    /// Uses this `queues.yaml` for a resource manager that sends none.
    pub fn queues_file(self, path: impl Into<PathBuf>) -> Self {
        Self { queues_file: Some(path.into()), ..self }
    }

    /// Adds plugins that the configuration can list.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: self.registry.merge(registry), ..self }
    }

    /// Sets how long an application with nothing left is `Completing`; by default 30 s.
    pub fn completing_time(self, completing_time: Duration) -> Self {
        Self { completing_time, ..self }
    }

    /// Shows each partition's runtime on this site.
    pub fn site(self, site: Site) -> Self {
        Self { site, ..self }
    }

    /// Reads and checks the files. Nothing runs until a resource manager registers.
    ///
    /// # Errors
    /// [`Error::File`].
    pub fn build(self) -> Result<Scheduler, Error> {
        let read = |path: Option<PathBuf>, default| {
            path.map_or(Ok(Source::new("the default", default)), |path| Source::read(&path))
        };
        let settings =
            Settings::new(read(self.config_file, "")?, self.registry, self.completing_time, self.site)?;
        let queues = read(self.queues_file, DEFAULT_FILE)?;
        Partitions::read(&queues)?;
        Ok(Scheduler(Arc::new(Shared { settings: Arc::new(settings), queues, session: RwLock::default() })))
    }
}

/// YuniKorn's scheduler interface, for one resource manager. Clone it freely. It needs a tokio runtime with timers.
///
/// The `update` calls return once their request is queued. The answers go to the [`ResourceManager`].
#[derive(Clone)]
pub struct Scheduler(Arc<Shared>);

struct Shared {
    settings: Arc<Settings>,
    queues: Source,
    session: RwLock<Option<Session>>,
}

/// One registration.
struct Session {
    rm_id: String,
    manager: Arc<dyn ResourceManager>,
    partitions: BTreeMap<String, mpsc::Sender<Request>>,
    deliveries: mpsc::UnboundedSender<Delivery>,
    courier: JoinSet<()>,
}

impl Scheduler {
    /// Sets one up.
    pub fn builder() -> Builder {
        Builder {
            config_file: None,
            queues_file: None,
            registry: Registry::new(),
            completing_time: Duration::from_secs(30),
            site: Site::new(),
        }
    }

    /// Starts a runtime for each partition of the request's `config`.
    ///
    /// Registering again drops every node, application and allocation, and all that has not been delivered.
    ///
    /// # Errors
    /// [`Error::File`], [`Error::Invalid`] or [`Error::Taken`], and then nothing has changed.
    pub async fn register_resource_manager(
        &self,
        request: si::RegisterResourceManagerRequest,
        manager: Arc<dyn ResourceManager>,
    ) -> Result<(), Error> {
        if request.rm_id.is_empty() {
            return Err(Invalid::new("it cannot be empty").under("rmID").into());
        }
        let mut current = self.0.session.write().await;
        if let Some(other) = current.as_ref().filter(|session| session.rm_id != request.rm_id) {
            return Err(Error::Taken(other.rm_id.clone()));
        }
        let (deliveries, inbox) = mpsc::unbounded_channel();
        let mut session = Session {
            rm_id: request.rm_id,
            manager,
            partitions: BTreeMap::new(),
            deliveries,
            courier: JoinSet::new(),
        };
        for (name, tree) in self.trees(&request.config)? {
            session.start(name, tree, &self.0.settings).await?;
        }
        session.courier.spawn(deliver(session.manager.clone(), inbox));
        *current = Some(session);
        Ok(())
    }

    /// Adds, changes, drains and removes nodes.
    ///
    /// # Errors
    /// [`Error::NotRegistered`].
    pub async fn update_node(&self, request: si::NodeRequest) -> Result<(), Error> {
        let partition =
            |node: &si::NodeInfo| node.attributes.get("si/node-partition").cloned().unwrap_or_default();
        let reject =
            |outbox: &mut Outbox, node: si::NodeInfo, reason| outbox.answer_node(node.node_id, Err(reason));
        self.route(&request.rm_id, request.nodes, partition, reject, Request::Nodes).await
    }

    /// Adds applications, and then removes others.
    ///
    /// # Errors
    /// [`Error::NotRegistered`].
    pub async fn update_application(&self, request: si::ApplicationRequest) -> Result<(), Error> {
        let reject = |outbox: &mut Outbox, new: si::AddApplicationRequest, reason| {
            outbox.answer_application(new.application_id, Err(reason))
        };
        self.route(
            &request.rm_id,
            request.new,
            |new| new.partition_name.clone(),
            reject,
            Request::AddApplications,
        )
        .await?;
        self.route(
            &request.rm_id,
            request.remove,
            |old| old.partition_name.clone(),
            |_, _, _| (),
            Request::RemoveApplications,
        )
        .await
    }

    /// Takes asks, recovered and foreign allocations, and then releases.
    ///
    /// # Errors
    /// [`Error::NotRegistered`].
    pub async fn update_allocation(&self, request: si::AllocationRequest) -> Result<(), Error> {
        let reject = |outbox: &mut Outbox, new: si::Allocation, reason: String| {
            outbox.reject_allocation(new.application_id, new.allocation_key, &reason);
        };
        self.route(
            &request.rm_id,
            request.allocations,
            |new| new.partition_name.clone(),
            reject,
            Request::Allocations,
        )
        .await?;
        let releases = request.releases.map(|releases| releases.allocations_to_release).unwrap_or_default();
        self.route(
            &request.rm_id,
            releases,
            |old| old.partition_name.clone(),
            |_, _, _| (),
            Request::Releases,
        )
        .await
    }

    /// Replaces the queues. One that has applications and is no longer there drains.
    ///
    /// # Errors
    /// [`Error::NotRegistered`], [`Error::File`] or [`Error::Invalid`], and then nothing has changed.
    pub async fn update_configuration(&self, request: si::UpdateConfigurationRequest) -> Result<(), Error> {
        let mut current = self.0.session.write().await;
        let session = current.as_mut().filter(|session| session.rm_id == request.rm_id);
        let session = session.ok_or_else(|| Error::NotRegistered(request.rm_id.clone()))?;
        let mut trees: BTreeMap<String, QueueTree> = self.trees(&request.config)?.into_iter().collect();
        for commits in [false, true] {
            for (name, partition) in &session.partitions {
                let ((reply, answer), tree) = (oneshot::channel(), trees.get(name).cloned().map(Box::new));
                let _ = partition.send(Request::Configure { tree, commits, reply }).await;
                answer.await.map_err(|_| posse::Error::Stopped)??;
            }
        }
        session.partitions.retain(|name, _| trees.remove(name).is_some());
        for (name, tree) in trees {
            session.start(name, tree, &self.0.settings).await?;
        }
        Ok(())
    }

    /// Drops the registration with all that it has, so that any resource manager may register.
    pub async fn stop(&self) {
        *self.0.session.write().await = None;
    }

    fn trees(&self, config: &str) -> Result<Vec<(String, QueueTree)>, Error> {
        let sent = (!config.trim().is_empty()).then(|| Source::new("config", config));
        let Partitions { trees, warnings } = Partitions::read(sent.as_ref().unwrap_or(&self.0.queues))?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(trees)
    }

    async fn route<T>(
        &self,
        rm_id: &str,
        items: Vec<T>,
        partition: impl Fn(&T) -> String,
        reject: impl Fn(&mut Outbox, T, String),
        request: fn(Vec<T>) -> Request,
    ) -> Result<(), Error> {
        let current = self.0.session.read().await;
        let session = current.as_ref().filter(|session| session.rm_id == rm_id);
        let session = session.ok_or_else(|| Error::NotRegistered(rm_id.to_owned()))?;
        let mut parts: BTreeMap<String, Vec<T>> = BTreeMap::new();
        for item in items {
            parts.entry(short_name(&partition(&item))).or_default().push(item);
        }
        for (name, items) in parts {
            let Some(partition) = session.partitions.get(&name) else {
                let mut outbox = Outbox::new(session.deliveries.clone());
                let reason = Invalid::unknown("partition", &name, session.partitions.keys()).to_string();
                items.into_iter().for_each(|item| reject(&mut outbox, item, reason.clone()));
                outbox.flush();
                continue;
            };
            partition.send(request(items)).await.map_err(|_| posse::Error::Stopped)?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scheduler").finish_non_exhaustive()
    }
}

impl Session {
    async fn start(&mut self, name: String, tree: QueueTree, settings: &Arc<Settings>) -> Result<(), Error> {
        let long_name = format!("[{}]{name}", self.rm_id);
        let partition = Partition::start(
            (&name, long_name),
            tree,
            settings.clone(),
            self.manager.clone(),
            self.deliveries.clone(),
        );
        let partition = partition.await?;
        self.partitions.insert(name, partition);
        Ok(())
    }
}

/// A partition may be named as `[rmID]name`, in any case, or not at all.
fn short_name(name: &str) -> String {
    let name = name.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')).map_or(name, |(_, name)| name);
    if name.is_empty() { "default".to_owned() } else { name.to_lowercase() }
}

async fn deliver(manager: Arc<dyn ResourceManager>, mut inbox: mpsc::UnboundedReceiver<Delivery>) {
    while let Some(delivery) = inbox.recv().await {
        let call = async {
            match delivery {
                Delivery::Nodes(response) => manager.update_node(response).await,
                Delivery::Applications(response) => manager.update_application(response).await,
                Delivery::Allocations(response) => manager.update_allocation(response).await,
                Delivery::Events(events) => manager.send_event(events).await,
                Delivery::ContainerState(request) => manager.update_container_scheduling_state(request).await,
                Delivery::Receipt(sender, number) => drop(sender.send_replace(number)),
            }
        };
        if AssertUnwindSafe(call).catch_unwind().await.is_err() {
            tracing::error!("a callback of the resource manager panicked, and is not repeated");
        }
    }
}
