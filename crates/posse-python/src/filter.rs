//! A filter that is a Python function. Like any plugin that is not built in, it has a thread of its own.

use std::collections::HashMap;
use std::sync::Arc;

use posse::plugin::{
    Ask, AsyncFilter, Context, NoArguments, Plugin, PluginResult, Registry, Verdict, Verdicts,
};
use posse::{Cause, Name};
use pyo3::prelude::*;
use serde::Serialize;

use crate::convert::to_python;

struct PythonFilter(Arc<Py<PyAny>>);

/// An answer serves all tasks that are equal in this, so a filter is shown nothing else.
#[derive(Serialize)]
struct Task<'a> {
    queue: &'a Name,
    gang_annotations: HashMap<&'a Name, &'a Name>,
    requests: HashMap<&'a Name, f64>,
    annotations: HashMap<&'a Name, &'a Name>,
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a Name,
    resources: HashMap<&'a Name, f64>,
    labels: HashMap<&'a Name, &'a Name>,
    taints: Vec<String>,
}

fn numbers(resources: &posse::Resources) -> HashMap<&Name, f64> {
    resources.iter().map(|(name, amount)| (name, amount.thousandths() as f64 / 1000.0)).collect()
}

/// A forecast leaves an async filter out. So the function, which may keep state or call a service, is only ever
/// called from one thread, and about real nodes.
impl AsyncFilter for PythonFilter {
    async fn filter(&self, cx: &Context<'_>, ask: &Ask, verdicts: &mut Verdicts) -> PluginResult {
        let (gang, needs) = (ask.task().gang(), ask.task().needs());
        let task = Task {
            queue: gang.queue(),
            gang_annotations: gang.annotations().iter().collect(),
            requests: numbers(needs.requests()),
            annotations: needs.annotations().iter().collect(),
        };
        let describe = |id| {
            let node = cx.cluster().node(id);
            let taints = node.taints().iter().map(ToString::to_string).collect();
            Node {
                name: node.name(),
                resources: numbers(node.resources()),
                labels: node.labels().iter().collect(),
                taints,
            }
        };
        let nodes: Vec<Node<'_>> = ask.nodes().iter().map(describe).collect();
        let call = |py: Python<'_>| -> PyResult<Option<HashMap<String, String>>> {
            self.0.call1(py, (to_python(py, &task)?, to_python(py, &nodes)?))?.extract(py)
        };
        let refused = Python::try_attach(|py| call(py).map_err(|error| error.to_string()))
            .ok_or("Python has stopped")??;
        for (node, why) in refused.into_iter().flatten() {
            if let Some(node) = cx.cluster().find(&node).filter(|node| ask.nodes().contains(*node)) {
                verdicts.set(node, Verdict::Never(Cause::new("refused:").detail(&why)));
            }
        }
        Ok(())
    }
}

pub(crate) fn registry(filters: HashMap<String, Py<PyAny>>) -> Registry {
    filters.into_iter().fold(Registry::new(), |registry, (name, function)| {
        let function = Arc::new(function);
        registry.register(name, move |_: NoArguments| {
            Ok(Plugin::new().async_filter(PythonFilter(function.clone())))
        })
    })
}
