//! One POST, with a cap on the reply. The runtime keeps the deadline.

use posse::plugin::PluginResult;
use posse_input::Source;
use posse_wire::client;
use reqwest::{Certificate, Client, Url};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::arguments::Arguments;

const DEFAULT_REPLY_MIB: u16 = 64;
pub(crate) const CALLS_AT_ONCE: usize = 4;

pub(crate) struct Webhook {
    client: Client,
    url: Url,
    max_reply_bytes: usize,
    turns: Semaphore,
}

impl Webhook {
    pub(crate) fn new(arguments: &Arguments) -> PluginResult<Self> {
        let mut builder = client::builder(&arguments.url);
        if let Some(path) = &arguments.ca_file {
            let source = Source::read(path)?;
            let authorities =
                Certificate::from_pem_bundle(source.text().as_bytes()).ok().filter(|found| !found.is_empty());
            builder = builder
                .tls_certs_only(authorities.ok_or_else(|| source.error("expected certificates as PEM"))?);
        }
        Ok(Self {
            client: builder.build().map_err(client::cause)?,
            url: arguments.url.clone(),
            max_reply_bytes: usize::from(arguments.max_reply_mib.map_or(DEFAULT_REPLY_MIB, u16::from)) << 20,
            turns: Semaphore::new(CALLS_AT_ONCE),
        })
    }

    /// A thousand new shapes must not become a thousand requests at once, each with every node.
    pub(crate) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }

    /// `verb` is added to the address's path.
    pub(crate) async fn post(&self, verb: Option<&str>, request: &impl Serialize) -> PluginResult<Value> {
        let mut url = self.url.clone();
        if let Some(verb) = verb {
            url.set_path(&format!("{}/{verb}", self.url.path().trim_end_matches('/')));
        }
        let response = self.client.post(url).json(request).send().await.map_err(client::cause)?;
        if !response.status().is_success() {
            return Err(format!("the webhook answered {}", response.status()).into());
        }
        let reply = client::read_body(response, self.max_reply_bytes).await?;
        Ok(serde_json::from_slice(&reply).map_err(|error| format!("its reply is not JSON: {error}"))?)
    }
}
