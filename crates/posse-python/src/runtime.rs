//! The handle.

use std::collections::HashMap;
use std::sync::Arc;

use posse::{Change, Config, Gang, Invalid, Name, Posse, Seconds};
use posse_model::config::Serve;
use posse_model::forms::{GangForm, NodeForm, names};
use posse_model::spec::GangSpec;
use posse_wire::what_if::WhatIfForm;
use posse_wire::{ChangeForm, views};
use pyo3::prelude::*;

use crate::call::{Call, Reply};
use crate::convert::{ConfigSource, UsageKeys, decode, each, raise, refuse, to_json, usage_rows};

const EVENT_BUFFER: usize = 1 << 20;
const EVENTS_AT_ONCE: usize = 4096;
const MAX_COUNT: u32 = 1_000_000;

#[pyclass(frozen)]
pub(crate) struct Runtime(Posse);

impl Runtime {
    fn call<T: serde::Serialize + Send + 'static, F>(&self, call: impl FnOnce(Posse) -> F) -> Call
    where
        F: Future<Output = posse::Result<T>> + Send + 'static,
    {
        Call::of(call(self.0.clone()))
    }

    fn apply_all(&self, changes: Vec<Change>) -> Call {
        Call::with_reply({
            let posse = self.0.clone();
            async move { posse.apply(changes).await.map(|()| none()) }
        })
    }
}

fn none() -> Reply {
    Box::new(|py: Python<'_>| Ok(py.None()))
}

/// A job that fails at once must not start again and again, so the default is that of a server.
fn with_retries(gang: Gang) -> Gang {
    if gang.info().retries().is_some() { gang } else { gang.retries(Serve::default().retries.0) }
}

/// News that quotes no placement cannot be late, so a task that its gang does not have is a mistake.
async fn check_task(posse: &Posse, gang: Name, task: &Name) -> posse::Result<()> {
    let spec = GangSpec::from(posse.spec(&gang).await?);
    if spec.find_former_task(task).is_some() {
        return Ok(());
    }
    let firsts = spec.roles.iter().map(|role| format!("{}-0", role.name));
    Err(posse::Error::invalid(gang, Invalid::unknown("task", task, firsts)))
}

fn copies(name: &Name, count: Option<u32>) -> Result<impl Iterator<Item = Name>, Invalid> {
    if count.is_some_and(|count| count > MAX_COUNT) {
        return Err(Invalid::new(format!("it is above the limit of {MAX_COUNT}")).under("count"));
    }
    Ok(names(name, count))
}

#[pymethods]
impl Runtime {
    #[new]
    fn new(
        py: Python<'_>,
        config: Option<Bound<'_, PyAny>>,
        restore: Option<String>,
        filters: HashMap<String, Py<PyAny>>,
        keep_usage: Bound<'_, PyAny>,
        has_manual_clock: bool,
        is_paused: bool,
    ) -> PyResult<Self> {
        let mut names: Vec<String> = filters.keys().cloned().collect();
        names.sort_unstable();
        let mut builder =
            Posse::builder().registry(crate::filter::registry(filters)).event_buffer(EVENT_BUFFER);
        let with_filters = |config: Config| names.iter().map(String::as_str).fold(config, Config::plugin);
        builder = match config.as_ref().map(ConfigSource::read).transpose()? {
            Some(ConfigSource::File(path)) => {
                builder.clone().config_file(&path).check().map_err(raise)?;
                builder.config(with_filters(Config::load(path).map_err(refuse)?))
            }
            Some(ConfigSource::Given(config)) => builder.config(with_filters(*config)),
            None if restore.is_some() => builder,
            None => builder.config(with_filters(Config::default())),
        };
        let keep: Option<Seconds> =
            decode(&keep_usage).map_err(|invalid| refuse(invalid.under("keep_usage")))?;
        builder = keep.into_iter().fold(builder, |builder, keep| builder.keep_usage(keep.0));
        builder = restore.into_iter().fold(builder, posse::Builder::restore);
        builder = if has_manual_clock { builder.manual_clock() } else { builder };
        builder = if is_paused { builder.paused() } else { builder };
        let start = async {
            let posse = builder.start().await?;
            // A saved configuration lacks the filters that are new since.
            let config = posse.config().await?;
            if names.iter().any(|name| !config.has_plugin(name)) {
                let cause = "a filter is new since the save; pass `config` too";
                return Err(posse::Error::Restore(Invalid::new(cause)));
            }
            Ok(posse)
        };
        py.detach(|| pollster::block_on(start)).map(Self).map_err(raise)
    }

    fn apply(&self, changes: Vec<Bound<'_, PyAny>>) -> PyResult<Call> {
        let (mut all, mut tasks) = (Vec::with_capacity(changes.len()), Vec::new());
        each("changes", &changes, |change| {
            let change = ChangeForm::read(to_json(change)?, None)?;
            if let ChangeForm::Finish { gang, task: Some(task), placement: None }
            | ChangeForm::Fail { gang, task: Some(task), placement: None, .. } = &change
            {
                tasks.push((gang.clone(), task.clone()));
            }
            all.push(match change {
                ChangeForm::Submit { spec } => Change::submit(with_retries(*spec)),
                other => other.build(true)?,
            });
            Ok(())
        })?;
        let posse = self.0.clone();
        Ok(Call::with_reply(async move {
            for (gang, task) in tasks {
                check_task(&posse, gang, &task).await?;
            }
            posse.apply(all).await.map(|()| none())
        }))
    }

    fn put_nodes(&self, nodes: Vec<Bound<'_, PyAny>>) -> PyResult<Call> {
        let mut all = Vec::with_capacity(nodes.len());
        each("nodes", &nodes, |node| {
            let form: NodeForm = decode(node)?;
            form.refuse_scenario_keys()?;
            let node = form.build();
            all.extend(
                copies(&form.name, form.count)?.map(|name| Change::upsert_node(node.clone().renamed(name))),
            );
            Ok(())
        })?;
        Ok(self.apply_all(all))
    }

    fn submit(&self, gangs: Vec<Bound<'_, PyAny>>) -> PyResult<Call> {
        let mut all = Vec::with_capacity(gangs.len());
        each("gangs", &gangs, |gang| {
            let form: GangForm = decode(gang)?;
            form.refuse_scenario_keys()?;
            let gang = with_retries(form.build()?);
            match form.count {
                None => all.push(Change::submit(gang)),
                count => all.extend(
                    copies(&form.name, count)?.map(|name| Change::submit(gang.clone().renamed(name))),
                ),
            }
            Ok(())
        })?;
        Ok(self.apply_all(all))
    }

    fn status(&self, gang: String) -> Call {
        self.call(async move |posse| {
            let reason = posse.reasons_of([gang.as_str()]).await?.pop().map(|(_, reason)| reason);
            let mut status = views::Gang::of(&posse.status(&gang)?, reason.as_ref());
            if reason.is_some() {
                status.row.foresee(posse.recent_forecast().await?.as_deref());
            }
            Ok(status)
        })
    }

    fn gangs(&self) -> Call {
        self.call(async |posse| {
            let reasons: HashMap<Name, posse::Reason> = posse.reasons().await?.into_iter().collect();
            let gangs = posse.snapshot().await?.gangs;
            Ok(gangs.iter().map(|gang| views::Gang::of(gang, reasons.get(&gang.name))).collect::<Vec<_>>())
        })
    }

    fn nodes(&self) -> Call {
        self.call(async |posse| {
            let cluster = posse.cluster().await?;
            Ok(cluster.nodes().iter().map(|node| views::Node::of(&cluster, node)).collect::<Vec<_>>())
        })
    }

    fn queues(&self) -> Call {
        self.call(async |posse| posse.queues().await)
    }

    fn spec(&self, gang: String) -> Call {
        self.call(async move |posse| posse.spec(gang).await)
    }

    fn explain(&self, gang: String) -> Call {
        let gang = Name::from(gang);
        self.call(async move |posse| Ok(views::Explanation::of(&gang, &posse.explain(&gang).await?)))
    }

    fn dry_run(&self, gang: Bound<'_, PyAny>) -> PyResult<Call> {
        let gang = decode::<GangForm>(&gang).and_then(|form| form.build_one()).map_err(refuse)?;
        let name = gang.info().name().clone();
        Ok(self.call(async move |posse| Ok(views::Explanation::of(&name, &posse.dry_run(gang).await?))))
    }

    fn forecast(&self) -> Call {
        self.call(async |posse| Ok(views::Forecast::of(&posse.forecast().await?)))
    }

    fn scale_up(&self) -> Call {
        self.call(async |posse| posse.scale_up().await)
    }

    fn what_if(&self, keys: Bound<'_, PyAny>) -> PyResult<Call> {
        let question = decode::<WhatIfForm>(&keys).and_then(|form| form.build(true)).map_err(refuse)?;
        Ok(self.call(async move |posse| Ok(views::Comparison::of(&posse.what_if(question).await?))))
    }

    fn maintenance(&self) -> Call {
        self.call(async |posse| Ok(views::Window::all(posse.maintenance().await?)))
    }

    fn placed(&self, gang: String) -> Call {
        self.call(async move |posse| {
            let mut ticket = posse.ticket(gang.as_str()).await?;
            // A placement may have gone again by now, or be one that drains.
            while ticket.placed().await?.is_some() {
                let tasks = posse.status(&gang)?.tasks;
                if !tasks.is_empty() {
                    return Ok(tasks);
                }
            }
            Ok(Vec::new())
        })
    }

    fn usage(&self, keys: Bound<'_, PyAny>) -> PyResult<Call> {
        let keys: UsageKeys = decode(&keys).map_err(refuse)?;
        let (by, query) = (keys.by, keys.query());
        Ok(self.call(async move |posse| Ok(usage_rows(&posse.usage(query).await?, by))))
    }

    fn save(&self) -> Call {
        self.call(async |posse| posse.save().await)
    }

    fn idle(&self) -> Call {
        self.call(async |posse| Ok(posse.idle().await?.map(Seconds::from)))
    }

    fn subscribe(&self, types: Option<Vec<String>>) -> PyResult<Call> {
        let unknown = types.iter().flatten().find(|word| !views::Event::TYPES.contains(&word.as_str()));
        if let Some(word) = unknown {
            return Err(refuse(Invalid::unknown("type of event", word, views::Event::TYPES)));
        }
        let posse = self.0.clone();
        Ok(Call::with_reply(async move {
            let events = Events(Arc::new((tokio::sync::Mutex::new(posse.subscribe().await?.1), types)));
            Ok(Box::new(|py: Python<'_>| Ok(Py::new(py, events)?.into_any())) as Reply)
        }))
    }

    fn close(&self) -> Call {
        let posse = self.0.clone();
        Call::with_reply(async move { posse.shutdown().await.map(|()| none()) })
    }
}

/// A subscription, with the types of event that are wanted.
#[pyclass(frozen)]
pub(crate) struct Events(Arc<(tokio::sync::Mutex<posse::Events>, Option<Vec<String>>)>);

#[pymethods]
impl Events {
    /// At least one event. None is lost if the call is given up.
    fn take(&self) -> Call {
        let shared = self.0.clone();
        Call::of(async move {
            let (mut events, types) = (shared.0.lock().await, &shared.1);
            let wanted = |event: posse::Event| views::Event::of_types(&event, types.as_deref());
            loop {
                let first = events.recv().await?;
                // An error comes again with the next call.
                let rest = std::iter::from_fn(|| events.try_recv().ok().flatten());
                let taken: Vec<_> =
                    std::iter::once(first).chain(rest).filter_map(wanted).take(EVENTS_AT_ONCE).collect();
                if !taken.is_empty() {
                    return Ok(taken);
                }
            }
        })
    }
}
