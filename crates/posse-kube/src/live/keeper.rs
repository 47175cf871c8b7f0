//! Keeps the last good configuration in a ConfigMap, for a replica that starts on a bad one.

use std::fmt::Display;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use posse::Name;
use posse_input::Source;
use tokio::time::timeout;

use crate::objects::{Kind, Reference, now};
use crate::writes::{Note, Write};

const KEY: &str = "config";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Keeper {
    client: Client,
    /// The Lease, which gets the events. The ConfigMap is named after it.
    lease: Reference,
    scheduler: Name,
}

impl Keeper {
    pub(super) fn new(client: Client, namespace: &Name, lease: &Name, scheduler: Name) -> Self {
        Self { client, lease: Reference::new(Kind::Lease, namespace, lease, &Name::default()), scheduler }
    }

    /// False if it has to be tried again.
    pub(super) async fn keep(&self, text: &str) -> bool {
        let (api, name, params) = (self.api(), self.name(), PostParams::default());
        let data = Some([(KEY.to_owned(), text.to_owned())].into());
        let write = async {
            match api.get_opt(&name).await? {
                Some(found) if found.data == data => Ok(found),
                Some(found) => api.replace(&name, &params, &ConfigMap { data, ..found }).await,
                None => {
                    let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
                    api.create(&params, &ConfigMap { metadata, data, ..ConfigMap::default() }).await
                }
            }
        };
        matches!(timeout(REQUEST_TIMEOUT, write).await, Ok(Ok(_)))
    }

    pub(super) async fn last_good(&self) -> Option<Source> {
        let found = timeout(REQUEST_TIMEOUT, self.api().get(&self.name())).await.ok()?.ok()?;
        Some(Source::new(&format!("the ConfigMap {}", self.name()), found.data?.get(KEY)?))
    }

    /// Says, in the log and in an event, that a configuration was refused.
    pub(super) async fn refuse(&self, cause: &(impl Display + Sync)) {
        let message = format!("the configuration stays as it was: {cause}");
        tracing::error!("{message}");
        let note =
            Note { about: self.lease.clone(), is_warning: true, reason: "Refused", message, time: now() };
        let Ok(event) = serde_json::from_value::<Event>(Write::event(&note, &self.scheduler).body) else {
            return;
        };
        let events = Api::namespaced(self.client.clone(), &self.lease.namespace);
        if !matches!(timeout(REQUEST_TIMEOUT, events.create(&PostParams::default(), &event)).await, Ok(Ok(_)))
        {
            tracing::warn!("no event says that the configuration was refused");
        }
    }

    fn api(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &self.lease.namespace)
    }

    fn name(&self) -> String {
        format!("{}-last-good-config", self.lease.name)
    }
}
