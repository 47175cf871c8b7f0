//! What the scheduler would do with the objects in a file.

mod explanation;
mod list;
mod replay;
mod yaml;

use std::path::PathBuf;
use std::time::Duration;

use posse::plugin::Registry;
use posse::{Change, Comparison, Invalid, Name, Posse, Time, WhatIf};
use posse_input::Source;

pub use explanation::PodExplanation;
pub use replay::Replay;

use crate::bridge::Bridge;
use crate::objects::{Kind, Pod, decode};
use crate::{Error, settings};
use list::Item;

const MAX_DUMP_MIB: u64 = 4096;
/// An eviction that frees room for a gang which then evicts in turn is one more round.
const MAX_EVICTION_ROUNDS: usize = 10_000;

/// The output of `kubectl get nodes,pods,... -A -o json`, or `-o yaml`. The same file always gives the same answers.
#[derive(Clone, Debug)]
#[must_use]
pub struct Dump {
    path: PathBuf,
    names: Vec<Name>,
    config_file: Option<PathBuf>,
    registry: Registry,
    threads: Option<usize>,
}

/// A paused runtime that has a dump's objects.
struct Session {
    bridge: Bridge,
    /// Just after the latest time in the dump.
    now: Time,
    /// Each evicted pod with its node, and the gang that it went for.
    evicted: Vec<(Name, Name, Option<Name>)>,
}

impl Dump {
    /// The file is read by [`Dump::replay`] and [`Dump::explain`].
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            names: Vec::new(),
            config_file: None,
            registry: Registry::new(),
            threads: None,
        }
    }

    /// Takes the pods with this `schedulerName`. By default it stands in for every scheduler that has a pod to place.
    pub fn scheduler_name(mut self, name: impl Into<Name>) -> Self {
        self.names.push(name.into());
        self
    }

    /// Reads posse's TOML or Volcano's conf from this file.
    pub fn config_file(self, path: impl Into<PathBuf>) -> Self {
        Self { config_file: Some(path.into()), ..self }
    }

    /// Adds plugins that the configuration can list.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: self.registry.merge(registry), ..self }
    }

    /// Overrides the configuration's `threads`.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// What would be bound, evicted and left waiting. Evicted pods are taken to stop at once.
    ///
    /// # Errors
    /// [`Error::File`].
    pub fn replay(&self) -> Result<Replay, Error> {
        pollster::block_on(async { Ok(Replay::of(self.open(None).await?).await?) })
    }

    /// Which nodes could take the pod `NAMESPACE/NAME` now, whatever its scheduler, and what would become of it.
    ///
    /// # Errors
    /// [`Error::File`], or [`Error::Invalid`] if there is no such pod.
    pub fn explain(&self, pod: &str) -> Result<PodExplanation, Error> {
        let key = Name::from(if pod.contains('/') { pod.to_owned() } else { format!("default/{pod}") });
        pollster::block_on(async { PodExplanation::of(self.open(Some(&key)).await?, &key).await })
    }

    /// Asks a what-if, which is made from the dump's time. With `config_file`, the changes include that configuration.
    ///
    /// # Errors
    /// [`Error::File`], or [`Error::Invalid`] if the question is bad.
    pub fn what_if(
        &self,
        config_file: Option<PathBuf>,
        question: impl FnOnce(Time) -> Result<WhatIf, Invalid>,
    ) -> Result<Comparison, Error> {
        pollster::block_on(async {
            let is_reconfigured = config_file.is_some();
            let changed = config_file.into_iter().fold(self.clone(), Self::config_file).open(None).await?;
            let asked = changed.bridge.posse()?.what_if(question(changed.now).map_err(Error::Invalid)?).await;
            let mut comparison = asked.map_err(|error| match error {
                posse::Error::Invalid { .. } | posse::Error::Conflict(_) | posse::Error::UnknownGang(_) => {
                    Error::Invalid(Invalid::new(error))
                }
                other => other.into(),
            })?;
            if is_reconfigured {
                comparison.before = self.open(None).await?.bridge.posse()?.forecast().await?;
            }
            Ok(comparison)
        })
    }

    async fn open(&self, asked: Option<&Name>) -> Result<Session, Error> {
        let builder = Posse::builder().registry(self.registry.clone()).manual_clock().paused();
        let builder = self.threads.into_iter().fold(builder, posse::Builder::threads);
        let config = settings::load(self.config_file.as_deref().map(Source::read).transpose()?, &builder)?;
        let source = Source::read_unpacked(&self.path, MAX_DUMP_MIB)?;
        let items = list::items(&source)?;

        let mut names = self.names.clone();
        for Item { object, json, .. } in items.iter().filter(|item| item.object.kind == Kind::Pod) {
            let Ok(pod) = decode::<Pod>(json) else { continue };
            let is_pending = pod.node.is_none() && !pod.has_ended();
            if (asked == Some(&object.key()) || (self.names.is_empty() && is_pending))
                && !names.contains(&pod.scheduler)
            {
                names.push(pod.scheduler);
            }
        }
        let mut bridge = Bridge::new(names, config, builder, Default::default());
        items.iter().for_each(|item| bridge.put(&item.object, &item.json));
        // A dump need not have the owners of its pods.
        for kind in Kind::all().filter(|kind| kind.is_owner()) {
            bridge.set_readable(kind, items.iter().any(|item| item.object.kind == kind));
        }
        if let Some((item, cause)) = bridge.complaints().iter().find_map(|(object, cause)| {
            // Without one of these, every answer about room could be wrong.
            let item = items
                .iter()
                .find(|item| [Kind::Pod, Kind::Node].contains(&object.kind) && item.object == *object)?;
            Some((item, cause))
        }) {
            return Err(source.error_at(item.offset, format!("{}: {cause}", item.object)).into());
        }
        let now = bridge.latest_time() + Duration::from_secs(1);
        bridge.sync(now).await?;
        bridge.posse()?.apply([Change::advance_clock(now)]).await?;
        Ok(Session { bridge, now, evicted: Vec::new() })
    }
}

impl Session {
    /// Schedules until nothing more changes.
    async fn play(&mut self) -> posse::Result<()> {
        self.bridge.posse()?.apply([Change::resume()]).await?;
        for _ in 0..MAX_EVICTION_ROUNDS {
            self.bridge.posse()?.idle().await?;
            let had_news = self.bridge.take_news();
            self.bridge.sync(self.now).await?;
            let before = self.evicted.len();
            self.evicted.extend(self.bridge.pods().iter().filter_map(|(key, pod)| {
                Some((key.clone(), pod.node()?.clone(), pod.eviction.as_ref()?.taker.clone()))
            }));
            self.evicted[before..].sort_unstable();
            self.evicted[before..].iter().for_each(|(key, ..)| self.bridge.remove(Kind::Pod, key));
            self.bridge.sync(self.now).await?;
            if !had_news && !self.bridge.has_news() {
                break;
            }
        }
        Ok(())
    }

    async fn close(self) -> posse::Result<Vec<String>> {
        self.bridge.posse()?.shutdown().await?;
        Ok(self.bridge.complaints().iter().map(|(object, cause)| format!("{object}: {cause}")).collect())
    }
}

/// One line of text output. Names and messages are other people's text.
fn line(f: &mut std::fmt::Formatter<'_>, text: std::fmt::Arguments<'_>) -> std::fmt::Result {
    writeln!(f, "{}", posse_input::printable(&text.to_string(), 2000))
}
