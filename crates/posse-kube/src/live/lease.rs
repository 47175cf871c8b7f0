//! Leader election by Lease. Each side goes by its own clock, so clocks need not agree.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::error::chain;

const TRY_EVERY: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Says whether this process may write now.
#[derive(Clone)]
pub(super) struct Mandate(watch::Receiver<Instant>);

impl Mandate {
    pub(super) fn holds(&self) -> bool {
        Instant::now() < *self.0.borrow()
    }
}

pub(super) struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
    /// Each time that the Lease is seen to be held by another, or by nobody.
    upsets: BoxStream<'static, ()>,
    /// Another's Lease, and since when it has been as it is.
    observed: Option<(LeaseSpec, Instant)>,
    /// A third of the duration short of when a standby could take over, so that requests have time to land.
    valid_until: watch::Sender<Instant>,
    is_in_touch: watch::Sender<bool>,
}

impl Election {
    pub(super) fn new(client: &Client, namespace: &str, name: &str, duration: Duration) -> Self {
        let api: Api<Lease> = Api::namespaced(client.clone(), namespace);
        let host = hostname::get().unwrap_or_default();
        let identity = format!("{}_{}", host.to_string_lossy(), uuid::Uuid::new_v4());
        let (own, only) = (
            identity.clone(),
            watcher::Config::default()
                .timeout(super::watch::WATCH_SECONDS)
                .fields(&format!("metadata.name={name}")),
        );
        let is_upset = move |event| match event {
            Ok(watcher::Event::Apply(lease) | watcher::Event::InitApply(lease)) => {
                holder(&lease) != Some(&own)
            }
            other => matches!(other, Ok(watcher::Event::Delete(_))),
        };
        let events = watcher(api.clone(), only).default_backoff();
        Self {
            upsets: events.filter_map(move |event| std::future::ready(is_upset(event).then_some(()))).boxed(),
            api,
            name: name.to_owned(),
            identity,
            duration,
            observed: None,
            valid_until: watch::Sender::new(Instant::now()),
            is_in_touch: watch::Sender::new(false),
        }
    }

    pub(super) fn mandate(&self) -> Mandate {
        Mandate(self.valid_until.subscribe())
    }

    pub(super) fn is_in_touch(&self) -> watch::Receiver<bool> {
        self.is_in_touch.subscribe()
    }

    /// Returns once this process leads.
    pub(super) async fn win(&mut self) {
        while self.attempt().await != Some(true) {
            self.pause().await;
        }
    }

    /// Renews the Lease for as long as it can, and then says why it could not.
    pub(super) async fn keep(&mut self) -> &'static str {
        let cause = loop {
            let deadline = *self.valid_until.borrow();
            let renewal = async {
                self.pause().await;
                self.attempt().await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Some(false)) => break "another scheduler has the Lease",
                // A process that was stopped for a while must not go on with what it knew before.
                Ok(_) if Instant::now() < deadline => {}
                _ => break "the Lease could not be renewed in time",
            }
        };
        self.valid_until.send_replace(Instant::now());
        cause
    }

    /// Lets a standby take over at once.
    pub(super) async fn resign(&mut self) {
        let release = async {
            let mut lease = self.api.get(&self.name).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.api.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<(), kube::Error>(())
        };
        if !matches!(timeout(TRY_EVERY, release).await, Ok(Ok(()))) {
            tracing::warn!("the Lease was not released, so a standby has to wait for it to run out");
        }
    }

    async fn pause(&mut self) {
        tokio::select! {
            () = sleep(TRY_EVERY.min(self.duration / 6)) => {}
            Some(()) = self.upsets.next() => {}
        }
    }

    /// Whether this process leads. `None` if there is no telling.
    async fn attempt(&mut self) -> Option<bool> {
        let started = Instant::now();
        let answer = match timeout(REQUEST_TIMEOUT, self.claim()).await {
            Ok(Ok(leads)) => Ok(Some(leads)),
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => Ok(None),
            Ok(Err(error)) => Err(chain(&error)),
            Err(_) => Err("the API server does not answer".to_owned()),
        };
        self.is_in_touch.send_replace(answer.is_ok());
        let leads = answer
            .inspect_err(|cause| tracing::warn!(lease = self.name, "cannot use the Lease: {cause}"))
            .ok()?;
        if leads == Some(true) {
            self.valid_until.send_replace(started + self.duration * 2 / 3);
        }
        leads
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        let found = self.api.get_opt(&self.name).await?;
        let mut spec = found.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let holder = found.as_ref().and_then(holder);
        let is_own = holder == Some(&self.identity);
        if holder.is_some() && !is_own {
            self.observed.take_if(|(seen, _)| *seen != spec);
            self.observed.get_or_insert_with(|| (spec.clone(), Instant::now()));
        }
        // A Lease that is deleted under its holder still has to run out, but one that is released does not.
        if let Some((seen, since)) =
            self.observed.as_ref().filter(|_| found.is_none() || (holder.is_some() && !is_own))
            && since.elapsed()
                < Duration::from_secs(seen.lease_duration_seconds.unwrap_or(0).max(0).unsigned_abs().into())
        {
            return Ok(false);
        }
        let now = Some(MicroTime(Timestamp::now()));
        if !is_own {
            // Another may have led in between, so a leader stands by and begins anew.
            if self.mandate().holds() {
                return Ok(false);
            }
            (spec.holder_identity, spec.acquire_time) = (Some(self.identity.clone()), now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.renew_time, spec.lease_duration_seconds) =
            (now, Some(self.duration.as_secs_f64().ceil() as i32));
        let (spec, params) = (Some(spec), PostParams::default());
        match found {
            Some(lease) => self.api.replace(&self.name, &params, &Lease { spec, ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                self.api.create(&params, &Lease { metadata, spec }).await?
            }
        };
        self.observed = None;
        Ok(true)
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}
