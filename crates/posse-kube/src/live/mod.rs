//! The scheduler as it runs against an API server.

mod config_file;
mod health;
mod keeper;
mod lease;
mod term;
mod watch;
mod writer;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use kube::Client;
use kube::config::{KubeConfigOptions, Kubeconfig};
use posse::plugin::Registry;
use posse::{Invalid, Name, Posse};
use posse_http::Site;
use tokio::task::JoinSet;

use crate::Error;
use crate::error::chain;
use config_file::ConfigFile;
use keeper::Keeper;
use lease::Election;
use term::{End, Term};

pub(crate) const DEFAULT_NAME: &str = "posse";
/// A connection that is silent for longer than a watch lasts is dead.
const READ_TIMEOUT: Duration = Duration::from_secs(watch::WATCH_SECONDS as u64 + 10);
const LEASE_DURATIONS: std::ops::RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_hours(24);

/// Sets up the scheduler, and runs it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scheduler {
    kubeconfig: Option<PathBuf>,
    names: Vec<Name>,
    config_file: Option<PathBuf>,
    registry: Registry,
    lease_name: Option<Name>,
    lease_namespace: Option<Name>,
    lease_duration: Duration,
    health: Option<SocketAddr>,
    site: Site,
}

impl Default for Scheduler {
    fn default() -> Self {
        let (kubeconfig, names, config_file, registry, lease_name, lease_namespace, health, site) =
            Default::default();
        let lease_duration = Duration::from_secs(15);
        Self {
            kubeconfig,
            names,
            config_file,
            registry,
            lease_name,
            lease_namespace,
            lease_duration,
            health,
            site,
        }
    }
}

impl Scheduler {
    /// The scheduler `posse`, for the cluster that `kubectl` would use, or else the one that it runs in.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses the current context of this file.
    pub fn kubeconfig(self, path: impl Into<PathBuf>) -> Self {
        Self { kubeconfig: Some(path.into()), ..self }
    }

    /// Takes the pods with this `schedulerName`, in place of `posse`. It may be called for several.
    pub fn scheduler_name(mut self, name: impl Into<Name>) -> Self {
        self.names.push(name.into());
        self
    }

    /// Reads posse's TOML or Volcano's conf from this file, and again whenever it changes.
    pub fn config_file(self, path: impl Into<PathBuf>) -> Self {
        Self { config_file: Some(path.into()), ..self }
    }

    /// Adds plugins that the configuration can list.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: self.registry.merge(registry), ..self }
    }

    /// Names the Lease; by default as the first scheduler name.
    pub fn lease_name(self, name: impl Into<Name>) -> Self {
        Self { lease_name: Some(name.into()), ..self }
    }

    /// Sets the Lease's namespace; by default the client's.
    pub fn lease_namespace(self, namespace: impl Into<Name>) -> Self {
        Self { lease_namespace: Some(namespace.into()), ..self }
    }

    /// Sets how long a standby waits for a silent leader: from 2 s to a day, by default 15 s.
    pub fn lease_duration(self, lease_duration: Duration) -> Self {
        Self { lease_duration, ..self }
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` on this address.
    pub fn health(self, address: SocketAddr) -> Self {
        Self { health: Some(address), ..self }
    }

    /// Shows its runtime on this site while it leads, and says there whether it is ready.
    pub fn site(self, site: Site) -> Self {
        Self { site, ..self }
    }

    /// Schedules whenever it holds the Lease, until `stop` is ready. It needs a tokio runtime with I/O and timers.
    ///
    /// An API server that cannot be reached is no error: it is logged and tried again.
    ///
    /// # Errors
    /// If a setting is bad, or posse's runtime stops.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        if self.names.is_empty() {
            self.names.push(DEFAULT_NAME.into());
        }
        // Usage is counted for the metrics alone.
        let builder = Posse::builder().registry(self.registry.clone()).keep_usage(Duration::ZERO);
        let (file, config) = ConfigFile::open(self.config_file.clone(), builder.clone())?;
        let (client, config) = match (self.client().await, config) {
            (Err(_), Err(refusal)) => return Err(refusal),
            (client, config) => (client?, config),
        };
        let (namespace, lease) = self.lease(&client)?;
        let keeper = Keeper::new(client.clone(), &namespace, &lease, self.names[0].clone());
        let mut election = Election::new(&client, &namespace, &lease, self.lease_duration);
        let (current, config) = tokio::sync::watch::channel(match config {
            Ok(config) => config,
            Err(refusal) => file.fall_back(refusal, &keeper).await?,
        });
        // They end with this call, however it ends.
        let mut helpers = JoinSet::new();
        helpers.spawn(file.follow(current, keeper.clone()));
        helpers.spawn(health::follow(self.site.clone(), election.is_in_touch()));
        if let Some(address) = self.health {
            let listener = tokio::net::TcpListener::bind(address).await.map_err(Error::Listen)?;
            helpers.spawn(health::serve(listener, self.site.clone()));
        }

        let mut stop = pin!(stop);
        loop {
            tokio::select! {
                () = election.win() => {}
                () = &mut stop => return Ok(()),
            }
            tracing::info!("leading");
            let term = Term::new(
                &client,
                self.names.clone(),
                builder.clone(),
                (config.clone(), keeper.clone()),
                election.mandate(),
                self.site.clone(),
            );
            tokio::select! {
                biased;
                cause = election.keep() => tracing::warn!("standing by: {cause}"),
                ended = term.serve(&mut stop) => match ended? {
                    End::Outdated => tracing::info!("listing everything again, for the new configuration"),
                    // The next leader may begin at once only if no bind can still land.
                    End::Settled => {
                        election.resign().await;
                        return Ok(());
                    }
                    End::Unsettled => return Ok(()),
                },
            }
        }
    }

    async fn client(&self) -> Result<Client, Invalid> {
        let refuse = |error: &dyn std::error::Error| {
            Invalid::new(format!("no cluster to connect to: {}", chain(error)))
        };
        let config = match &self.kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path).map_err(|error| refuse(&error))?;
                let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
                config.map_err(|error| refuse(&error))?
            }
            None => kube::Config::infer().await.map_err(|error| refuse(&error))?,
        };
        // The writer retries, since it knows whether it still may.
        let mut config = config;
        config.default_retry = false;
        config.read_timeout = Some(READ_TIMEOUT);
        Client::try_from(config).map_err(|error| refuse(&error))
    }

    /// The namespace and the name of the Lease.
    fn lease(&self, client: &Client) -> Result<(Name, Name), Invalid> {
        if !LEASE_DURATIONS.contains(&self.lease_duration) {
            return Err(Invalid::new("a Lease lasts from 2 s to a day"));
        }
        let name = self.lease_name.as_ref().unwrap_or(&self.names[0]);
        let namespace = self.lease_namespace.as_deref().unwrap_or(client.default_namespace());
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || ['-', '.'].contains(&c);
        match [name.as_str(), namespace]
            .into_iter()
            .find(|name| name.is_empty() || !name.chars().all(is_allowed))
        {
            Some(bad) => Err(Invalid::new(format!(
                "`{}` cannot name a Lease or its namespace: use small letters, digits, `-` and `.`",
                posse_input::printable(bad, 80)
            ))),
            None => Ok((namespace.into(), name.clone())),
        }
    }
}
