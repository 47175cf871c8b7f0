//! Nodes and waiting pods as the API server sent them. They are kept only for an extender of kube-scheduler's.

mod likeness;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use posse::{Config, Name, TaskInfo};
use posse_extender::Objects;
use posse_model::config::Settings;
use serde_json::value::RawValue;

pub(crate) use likeness::{LIKENESS, likeness};

use crate::objects::Kind;

#[derive(Default)]
pub(crate) struct Originals(Mutex<HashMap<(Kind, Name), Original>>);

struct Original {
    json: Arc<RawValue>,
    /// A pod's task, once an extender has been interested in it.
    task: Option<TaskInfo>,
}

pub(crate) fn are_needed(config: &Config) -> bool {
    let mut plugins = Settings::of(config).tiers.iter().flat_map(|tier| &tier.plugins);
    plugins.any(|plugin| {
        posse_extender::NAMES.contains(&plugin.name.as_str()) && plugin.arguments["protocol"] == "kube"
    })
}

impl Originals {
    /// `None` removes it.
    pub(crate) fn set(&self, kind: Kind, key: &Name, json: Option<&str>) {
        let (mut objects, key) = (self.lock(), (kind, key.clone()));
        let task = objects.remove(&key).and_then(|old| old.task);
        let json = json.and_then(|json| RawValue::from_string(json.to_owned()).ok());
        objects.extend(json.map(|json| (key, Original { json: json.into(), task })));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<(Kind, Name), Original>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Objects for Originals {
    fn note(&self, task: &TaskInfo) {
        self.lock().entry((Kind::Pod, task.name())).and_modify(|pod| pod.task = Some(task.clone()));
    }

    fn pod(&self, task: &TaskInfo) -> Option<Arc<RawValue>> {
        let is_alike = |other: &TaskInfo| {
            (other.gang().name(), other.role(), other.needs())
                == (task.gang().name(), task.role(), task.needs())
        };
        let objects = self.lock();
        let mut own_first = objects.get(&(Kind::Pod, task.name())).into_iter().chain(objects.values());
        own_first.find(|pod| pod.task.as_ref().is_some_and(is_alike)).map(|pod| pod.json.clone())
    }

    fn node(&self, name: &str) -> Option<Arc<RawValue>> {
        self.lock().get(&(Kind::Node, name.into())).map(|node| node.json.clone())
    }
}
